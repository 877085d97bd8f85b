use super::{Angle, Fixed};

const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64's finaliser: a bijection in which every input bit moves half the output bits.
#[inline]
pub(crate) const fn mix(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// Repeatable random numbers (SplitMix64). Recordings depend on the exact sequence, so it never changes.
#[derive(Clone, Debug)]
pub struct Random(u64);

impl Random {
    /// The sequence that `seed` names.
    #[inline]
    pub const fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// An unrelated sequence for each `label`. This one does not advance.
    #[inline]
    pub const fn fork(&self, label: u64) -> Self {
        Self(mix(mix(self.0.wrapping_add(GOLDEN_GAMMA)) ^ label))
    }

    /// 64 random bits.
    #[inline]
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN_GAMMA);
        mix(self.0)
    }

    /// A number below `bound`, or zero if that is zero.
    #[inline]
    pub fn below(&mut self, bound: u32) -> u32 {
        ((u128::from(self.bits()) * u128::from(bound)) >> 64) as u32
    }

    /// True once in `times`, on average.
    #[inline]
    pub fn one_in(&mut self, times: u32) -> bool {
        self.below(times) == 0
    }

    /// A number from `low` up to but not including `high`.
    pub fn between(&mut self, low: Fixed, high: Fixed) -> Fixed {
        let span = if high > low { high.raw().abs_diff(low.raw()) } else { 0 };
        Fixed::from_raw(low.raw().wrapping_add_unsigned(self.below(span)))
    }

    /// Any direction.
    pub fn angle(&mut self) -> Angle {
        Angle::from_raw(self.bits() as u16)
    }
}
