use std::fmt;
use std::ops::{Add, AddAssign, Mul, Neg, Sub};

use super::Fixed;

/// A point or a displacement. The ground is the x-y plane, and z is up.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Vec3 {
    /// East.
    pub x: Fixed,
    /// North.
    pub y: Fixed,
    /// Up.
    pub z: Fixed,
}

impl Vec3 {
    /// The origin.
    pub const ZERO: Self = Self::int(0, 0, 0);

    /// A vector from its parts.
    #[inline]
    pub const fn new(x: Fixed, y: Fixed, z: Fixed) -> Self {
        Self { x, y, z }
    }

    /// A vector of whole metres.
    pub const fn int(x: i32, y: i32, z: i32) -> Self {
        Self::new(Fixed::int(x), Fixed::int(y), Fixed::int(z))
    }

    /// The parts, as x, y, z.
    #[inline]
    pub const fn axes(self) -> [Fixed; 3] {
        [self.x, self.y, self.z]
    }

    /// The dot product.
    #[inline]
    pub fn dot(self, other: Self) -> Fixed {
        self.x * other.x + self.y * other.y + self.z * other.z
    }

    /// The length.
    pub fn length(self) -> Fixed {
        Fixed::saturate(self.length_squared_raw().isqrt().cast_signed())
    }

    /// The distance to `other`.
    pub fn distance(self, other: Self) -> Fixed {
        (other - self).length()
    }

    /// Whether `other` is at most `radius` away. Exact, and cheaper than [`Vec3::distance`].
    #[inline]
    pub fn is_within(self, radius: Fixed, other: Self) -> bool {
        (other - self).length_squared_raw() <= u64::from(radius.raw().max(0).cast_unsigned()).pow(2)
    }

    /// The same direction at length 1. Zero stays zero.
    pub fn normalised(self) -> Self {
        let length = self.length().max(Fixed::EPSILON);
        Self::new(self.x / length, self.y / length, self.z / length)
    }

    /// This point at `fraction` 0, `other` at 1.
    #[inline]
    pub fn lerp(self, other: Self, fraction: Fixed) -> Self {
        Self::new(
            self.x.lerp(other.x, fraction),
            self.y.lerp(other.y, fraction),
            self.z.lerp(other.z, fraction),
        )
    }

    /// The squared length with 32 fractional bits, which orders vectors exactly.
    #[inline]
    pub fn length_squared_raw(self) -> u64 {
        self.axes().iter().map(|axis| u64::from(axis.raw().unsigned_abs()).pow(2)).sum()
    }
}

impl From<[Fixed; 3]> for Vec3 {
    #[inline]
    fn from([x, y, z]: [Fixed; 3]) -> Self {
        Self { x, y, z }
    }
}

impl Add for Vec3 {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        Self::new(self.x + other.x, self.y + other.y, self.z + other.z)
    }
}

impl Sub for Vec3 {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        Self::new(self.x - other.x, self.y - other.y, self.z - other.z)
    }
}

impl Mul<Fixed> for Vec3 {
    type Output = Self;
    #[inline]
    fn mul(self, factor: Fixed) -> Self {
        Self::new(self.x * factor, self.y * factor, self.z * factor)
    }
}

impl Neg for Vec3 {
    type Output = Self;
    #[inline]
    fn neg(self) -> Self {
        Self::new(-self.x, -self.y, -self.z)
    }
}

impl AddAssign for Vec3 {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl fmt::Debug for Vec3 {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "({}, {}, {})", self.x, self.y, self.z)
    }
}
