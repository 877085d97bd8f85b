//! A field's declared range and precision.

use tickmesh_bits::{BitReader, BitSink, Malformed, bits_for};

use super::reflect::{Number, Scalar, Type};
use crate::{Angle, Data, Fixed, Vec3};

/// A type that can be given a `range` or `precision_bits`: one number, or three.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot have a `range` or `precision_bits`",
    note = "they apply to integers of up to 32 bits, `Fixed`, `Vec3` and `Angle`"
)]
pub trait Numeric: Data {
    /// How many numbers it holds.
    const AXES: usize = 1;
    /// The least and the greatest raw value of each.
    const LIMITS: (i64, i64);
    /// Bits after the binary point.
    const FRACTION_BITS: u32 = 0;
    /// Whether the greatest value is next to the least.
    const WRAPS: bool = false;

    /// One of its numbers, raw.
    fn axis(&self, axis: usize) -> i64;

    /// Sets one of its numbers from a raw value within [`Numeric::LIMITS`].
    fn set_axis(&mut self, axis: usize, raw: i64);
}

macro_rules! numeric_integers {
    ($($ty:ty)*) => {$(
        impl Numeric for $ty {
            const LIMITS: (i64, i64) = (<$ty>::MIN as i64, <$ty>::MAX as i64);

            #[inline]
            fn axis(&self, _: usize) -> i64 {
                (*self).into()
            }

            #[inline]
            fn set_axis(&mut self, _: usize, raw: i64) {
                *self = raw as $ty;
            }
        }
    )*};
}

numeric_integers!(u8 u16 u32 i8 i16 i32);

impl Numeric for Fixed {
    const LIMITS: (i64, i64) = i32::LIMITS;
    const FRACTION_BITS: u32 = Self::FRACTION_BITS;

    #[inline]
    fn axis(&self, _: usize) -> i64 {
        self.raw().into()
    }

    #[inline]
    fn set_axis(&mut self, _: usize, raw: i64) {
        *self = Self::from_raw(raw as i32);
    }
}

impl Numeric for Vec3 {
    const AXES: usize = 3;
    const LIMITS: (i64, i64) = Fixed::LIMITS;
    const FRACTION_BITS: u32 = Fixed::FRACTION_BITS;

    #[inline]
    fn axis(&self, axis: usize) -> i64 {
        self.axes()[axis].raw().into()
    }

    #[inline]
    fn set_axis(&mut self, axis: usize, raw: i64) {
        [&mut self.x, &mut self.y, &mut self.z][axis].set_axis(0, raw);
    }
}

impl Numeric for Angle {
    const LIMITS: (i64, i64) = u16::LIMITS;
    const FRACTION_BITS: u32 = 16;
    const WRAPS: bool = true;

    #[inline]
    fn axis(&self, _: usize) -> i64 {
        self.raw().into()
    }

    #[inline]
    fn set_axis(&mut self, _: usize, raw: i64) {
        *self = Self::from_raw(raw as u16);
    }
}

/// Maps the raw values from `min` to `max` onto the steps from zero up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quantiser {
    min: i64,
    max: i64,
    dropped_bits: u32,
    wraps: bool,
}

impl Quantiser {
    /// For `range` in whole units, keeping `precision_bits` after the binary point.
    ///
    /// # Panics
    /// If they do not suit `T`. The derive calls this in a constant, which makes that a compile error.
    #[track_caller]
    pub const fn new<T: Numeric>(range: Option<(i64, i64)>, precision_bits: Option<u32>) -> Self {
        let (min, max) = match range {
            Some((low, high)) => {
                assert!(!T::WRAPS, "an `Angle` wraps, so it has no `range`: give `precision_bits` alone");
                assert!(low <= high, "the `range` is empty: write the lower end first");
                (low.saturating_mul(1 << T::FRACTION_BITS), high.saturating_mul(1 << T::FRACTION_BITS))
            }
            None => T::LIMITS,
        };
        assert!(T::LIMITS.0 <= min && max <= T::LIMITS.1, "the `range` is wider than the field's type");
        let dropped_bits = match precision_bits {
            Some(bits) => {
                assert!(T::FRACTION_BITS > 0, "an integer has no fraction, so it has no `precision_bits`");
                assert!(bits <= T::FRACTION_BITS, "`precision_bits` is at most 16");
                T::FRACTION_BITS - bits
            }
            None => 0,
        };
        Self { min, max, dropped_bits, wraps: T::WRAPS }
    }

    /// The least and the greatest raw value, and the low bits that packing drops.
    pub const fn steps(self) -> (i64, i64, u32) {
        (self.min, self.max, self.dropped_bits)
    }

    /// From what [`Quantiser::steps`] gave, if that suits `scalar`.
    pub fn from_steps(scalar: Scalar, (min, max, dropped_bits): (i64, i64, u32)) -> Option<Self> {
        let (least, most) = Number::plain(scalar).limits();
        let fits = scalar.bits() <= 32 && least <= min.into() && min <= max && most >= max.into();
        (fits && dropped_bits <= 16).then_some(Self {
            min,
            max,
            dropped_bits,
            wraps: scalar == Scalar::Angle,
        })
    }

    /// The same range at full precision.
    pub const fn exact(self) -> Self {
        Self { dropped_bits: 0, ..self }
    }

    pub(super) const fn limits(self) -> (i64, i64) {
        (self.min, self.max)
    }

    const fn last_step(self) -> u32 {
        ((self.max - self.min) >> self.dropped_bits) as u32
    }

    /// Bits per number.
    pub(super) const fn bits(self) -> u32 {
        bits_for(self.last_step() as u64)
    }

    /// Bits per `T`.
    pub const fn packed_bits<T: Numeric>(self) -> usize {
        self.bits() as usize * T::AXES
    }

    /// The nearest step.
    #[inline]
    pub(super) fn step_of(self, raw: i64) -> u32 {
        let step =
            (raw.clamp(self.min, self.max) - self.min + (1 << self.dropped_bits >> 1)) >> self.dropped_bits;
        if self.wraps { step as u32 & self.last_step() } else { step.min(self.last_step().into()) as u32 }
    }

    #[inline]
    pub(super) fn raw_of(self, step: u32) -> Result<i64, Malformed> {
        (step <= self.last_step()).then(|| self.min + (i64::from(step) << self.dropped_bits)).ok_or(Malformed)
    }

    /// Writes the nearest step of each number.
    #[inline]
    pub fn pack<T: Numeric>(self, value: &T, out: &mut impl BitSink) {
        for axis in 0..T::AXES {
            out.put(self.step_of(value.axis(axis)).into(), self.bits());
        }
    }

    /// Reads what [`Quantiser::pack`] wrote.
    #[inline]
    pub fn unpack<T: Numeric + Default>(self, input: &mut BitReader) -> Result<T, Malformed> {
        let mut value = T::default();
        for axis in 0..T::AXES {
            value.set_axis(axis, self.raw_of(input.take(self.bits())? as u32)?);
        }
        Ok(value)
    }

    /// Moves each number to its nearest step, and returns how many were out of range.
    #[inline]
    pub fn conform<T: Numeric>(self, value: &mut T) -> u32 {
        let mut clamped = 0;
        for axis in 0..T::AXES {
            let raw = value.axis(axis);
            clamped += u32::from(raw < self.min || raw > self.max);
            value.set_axis(axis, self.min + (i64::from(self.step_of(raw)) << self.dropped_bits));
        }
        clamped
    }

    /// Describes what [`Quantiser::pack`] writes.
    pub fn reflect<T: Numeric>(self) -> Type {
        match (T::reflect(), T::AXES) {
            (Type::Number(number), 1) => Type::Number(Number { quantiser: Some(self), ..number }),
            (Type::Vec3(axis), 3) => Type::Vec3(Number { quantiser: Some(self), ..axis }),
            _ => Type::Opaque(std::any::type_name::<T>().to_owned()),
        }
    }

    /// Appends the range and precision to a schema text.
    pub fn describe(self, out: &mut String) {
        out.push_str(&format!(" {}..={} by {}", self.min, self.max, 1 << self.dropped_bits));
    }
}
