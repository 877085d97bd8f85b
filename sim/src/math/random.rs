use std::fmt;

use siphasher::sip::SipHasher13;

use super::{Angle, Fixed};

const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64's finaliser: a bijection in which every input bit moves half the output bits.
#[inline]
pub(crate) const fn mix(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// SipHash-1-3 of `words`, each as its little-endian bytes.
pub(crate) fn keyed_hash<const N: usize>([low, high]: [u64; 2], words: [u64; N]) -> u64 {
    SipHasher13::new_with_keys(low, high).hash(words.map(u64::to_le_bytes).as_flattened())
}

/// Repeatable random numbers. Recordings depend on the exact sequences, so they never change.
///
/// [`Random::new`] gives SplitMix64, which is fast and can be predicted from its output.
/// [`Context::random`](crate::Context::random) gives a keyed generator, which cannot.
#[derive(Clone)]
pub struct Random {
    counter: u64,
    key: Option<[u64; 2]>,
}

impl fmt::Debug for Random {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Random").field("counter", &self.counter).finish_non_exhaustive()
    }
}

impl Random {
    /// The sequence that `seed` names.
    #[inline]
    pub const fn new(seed: u64) -> Self {
        Self { counter: seed, key: None }
    }

    /// SipHash-1-3 of a counter, under `key`.
    pub(crate) const fn keyed(key: [u64; 2]) -> Self {
        Self { counter: 0, key: Some(key) }
    }

    /// An unrelated sequence for each `label`. This one does not advance.
    #[inline]
    pub const fn fork(&self, label: u64) -> Self {
        Self { counter: mix(mix(self.counter.wrapping_add(GOLDEN_GAMMA)) ^ label), key: self.key }
    }

    /// 64 random bits.
    #[inline]
    pub fn bits(&mut self) -> u64 {
        self.counter = self.counter.wrapping_add(GOLDEN_GAMMA);
        match self.key {
            Some(key) => keyed_hash(key, [self.counter]),
            None => mix(self.counter),
        }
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
