use std::fmt;

use super::Fixed;
use super::operators::operators;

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

operators! {
    Vec3 {
        Add::add(a, b: Vec3) => Self::new(a.x + b.x, a.y + b.y, a.z + b.z),
        Sub::sub(a, b: Vec3) => Self::new(a.x - b.x, a.y - b.y, a.z - b.z),
        Mul::mul(a, factor: Fixed) => Self::new(a.x * factor, a.y * factor, a.z * factor),
        -a => Self::new(-a.x, -a.y, -a.z),
        AddAssign::add_assign => +,
    }
}

impl fmt::Debug for Vec3 {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "({}, {}, {})", self.x, self.y, self.z)
    }
}
