use std::fmt;

use super::operators::operators;
use super::{Fixed, Vec3};

/// A direction, in 65,536ths of a turn, anticlockwise from +x. It wraps.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Angle(u16);

const QUARTER: u16 = 1 << 14;
const TABLE_STEP_BITS: u32 = 6;
const TABLE_STEPS: usize = (QUARTER >> TABLE_STEP_BITS) as usize;

/// A quarter of a sine wave, from its Taylor series in integers, and one more entry to interpolate toward.
static SINES: [i32; TABLE_STEPS + 2] = {
    const HALF_PI_Q40: i128 = 1_727_108_826_179;
    let mut table = [0; TABLE_STEPS + 2];
    let mut step = 0;
    while step < table.len() {
        let x = HALF_PI_Q40 * step as i128 / TABLE_STEPS as i128;
        let (mut sum, mut term, mut power) = (0, x, 1);
        while power < 20 {
            sum += term;
            term = -((((term * x) >> 40) * x) >> 40) / ((power + 1) * (power + 2));
            power += 2;
        }
        table[step] = ((sum + (1 << 23)) >> 24) as i32;
        step += 1;
    }
    table
};

impl Angle {
    /// Along +x.
    pub const ZERO: Self = Self(0);

    /// The angle that is `raw` 65,536ths of a turn.
    #[inline]
    pub const fn from_raw(raw: u16) -> Self {
        Self(raw)
    }

    /// The angle in 65,536ths of a turn.
    #[inline]
    pub const fn raw(self) -> u16 {
        self.0
    }

    /// An angle of whole degrees, of either sign.
    pub const fn degrees(degrees: i32) -> Self {
        Self(((degrees.rem_euclid(360) * 65_536 + 180) / 360) as u16)
    }

    /// The direction of the point (`x`, `y`) from the origin; zero for the origin itself.
    pub fn toward(x: Fixed, y: Fixed) -> Self {
        let (run, rise) = (i64::from(x.raw()).abs(), i64::from(y.raw()).abs());
        let mut found = 0;
        for bit in (0..=QUARTER.ilog2()).rev() {
            let trial = Self(found | 1 << bit);
            let below = i64::from(trial.sin().raw()) * run <= i64::from(trial.cos().raw()) * rise;
            if rise > 0 && trial.0 <= QUARTER && below {
                found = trial.0;
            }
        }
        let upper = if x < Fixed::ZERO { Self(2 * QUARTER) - Self(found) } else { Self(found) };
        if y < Fixed::ZERO { -upper } else { upper }
    }

    /// The sine.
    #[inline]
    pub fn sin(self) -> Fixed {
        let in_half = self.0 % (2 * QUARTER);
        let folded = in_half.min(2 * QUARTER - in_half);
        let (step, between) = (usize::from(folded >> TABLE_STEP_BITS), folded % (1 << TABLE_STEP_BITS));
        let size = SINES[step] + (((SINES[step + 1] - SINES[step]) * i32::from(between)) >> TABLE_STEP_BITS);
        Fixed::from_raw(if self.0 < 2 * QUARTER { size } else { -size })
    }

    /// The cosine.
    #[inline]
    pub fn cos(self) -> Fixed {
        (self + Self(QUARTER)).sin()
    }

    /// The level vector of length 1 that points this way.
    #[inline]
    pub fn direction(self) -> Vec3 {
        Vec3::new(self.cos(), self.sin(), Fixed::ZERO)
    }

    /// This angle at `fraction` 0, `other` at 1, the short way round.
    pub fn lerp(self, other: Self, fraction: Fixed) -> Self {
        let turn = i64::from((other - self).0.cast_signed());
        self + Self(((turn * i64::from(fraction.raw())) >> Fixed::FRACTION_BITS) as u16)
    }
}

operators! {
    Angle {
        Add::add(a, b: Angle) => Self(a.0.wrapping_add(b.0)),
        Sub::sub(a, b: Angle) => Self(a.0.wrapping_sub(b.0)),
        -a => Self(a.0.wrapping_neg()),
        AddAssign::add_assign => +,
    }
}

impl fmt::Debug for Angle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.3}°", f64::from(self.0) * 360.0 / 65_536.0)
    }
}
