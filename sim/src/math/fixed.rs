use std::fmt;

use super::operators::operators;

/// A number from -32,768 to 32,767 in steps of 1/65,536. Lengths are in metres.
///
/// Every operation saturates, division by zero included, so none can panic or wrap.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fixed(i32);

impl Fixed {
    /// Bits after the binary point.
    pub const FRACTION_BITS: u32 = 16;
    /// 0.
    pub const ZERO: Self = Self(0);
    /// 1.
    pub const ONE: Self = Self(1 << Self::FRACTION_BITS);
    /// The smallest positive value.
    pub const EPSILON: Self = Self(1);
    /// The largest value.
    pub const MAX: Self = Self(i32::MAX);

    /// A whole number.
    #[inline]
    pub const fn int(value: i32) -> Self {
        Self::saturate((value as i64) << Self::FRACTION_BITS)
    }

    /// `numerator / denominator`, rounded toward zero.
    #[inline]
    pub const fn ratio(numerator: i32, denominator: i32) -> Self {
        Self::quotient((numerator as i64) << Self::FRACTION_BITS, denominator)
    }

    /// The number that is `raw` 65,536ths.
    #[inline]
    pub const fn from_raw(raw: i32) -> Self {
        Self(raw)
    }

    /// The number in 65,536ths.
    #[inline]
    pub const fn raw(self) -> i32 {
        self.0
    }

    /// The largest whole number that is not above this one.
    #[inline]
    pub const fn floor(self) -> i32 {
        self.0 >> Self::FRACTION_BITS
    }

    /// The number without its sign.
    #[inline]
    pub const fn abs(self) -> Self {
        Self(self.0.saturating_abs())
    }

    /// The square root, or zero for a negative number.
    pub fn sqrt(self) -> Self {
        Self((i64::from(self.0.max(0)) << Self::FRACTION_BITS).isqrt() as i32)
    }

    /// This number at `fraction` 0, `other` at 1.
    #[inline]
    pub fn lerp(self, other: Self, fraction: Self) -> Self {
        let span = i64::from(other.0) - i64::from(self.0);
        Self::saturate(i64::from(self.0) + (span.saturating_mul(fraction.0.into()) >> Self::FRACTION_BITS))
    }

    /// For display. A float must never come back into the simulation.
    pub fn to_f64(self) -> f64 {
        f64::from(self.0) / f64::from(Self::ONE.0)
    }

    #[inline]
    pub(crate) const fn saturate(raw: i64) -> Self {
        Self(if raw > i32::MAX as i64 {
            i32::MAX
        } else if raw < i32::MIN as i64 {
            i32::MIN
        } else {
            raw as i32
        })
    }

    #[inline]
    const fn quotient(numerator: i64, denominator: i32) -> Self {
        Self::saturate(if denominator == 0 {
            numerator.signum() << 32
        } else {
            numerator / denominator as i64
        })
    }
}

operators! {
    Fixed {
        Add::add(a, b: Fixed) => Self(a.0.saturating_add(b.0)),
        Sub::sub(a, b: Fixed) => Self(a.0.saturating_sub(b.0)),
        // Rounding toward zero keeps motion the same in both directions.
        Mul::mul(a, b: Fixed) => Self::saturate(i64::from(a.0) * i64::from(b.0) / i64::from(Self::ONE.0)),
        Mul::mul(a, factor: i32) => Self(a.0.saturating_mul(factor)),
        Div::div(a, b: Fixed) => Self::ratio(a.0, b.0),
        Div::div(a, divisor: i32) => Self::quotient(a.0.into(), divisor),
        -a => Self(a.0.saturating_neg()),
        AddAssign::add_assign => +,
        SubAssign::sub_assign => -,
    }
}

impl fmt::Debug for Fixed {
    /// Five decimals tell any two values apart.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(format!("{:.5}", self.to_f64()).trim_end_matches('0').trim_end_matches('.'))
    }
}

impl fmt::Display for Fixed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
