//! State hashes: FNV-1a over the packed fields, finalised with a mixer so that sums of them are sound.

use std::hash::Hasher;

use fnv::FnvHasher;
use tickmesh_bits::BitSink;

use crate::Data;
use crate::math::mix;

/// Hashes what is packed into it, each field as its fewest little-endian bytes.
#[derive(Default)]
pub struct BitHasher(FnvHasher);

impl BitHasher {
    /// Starts from `label`, so that equal contents under two labels hash apart.
    #[inline]
    pub fn labelled(label: u64) -> Self {
        Self(FnvHasher::with_key(mix(label) | 1))
    }

    /// The hash.
    #[inline]
    pub fn finish(&self) -> u64 {
        mix(self.0.finish())
    }
}

impl BitSink for BitHasher {
    #[inline]
    fn put(&mut self, value: u64, bits: u32) {
        self.0.write(&value.to_le_bytes()[..bits.div_ceil(8) as usize]);
    }
}

/// The hash of `value` under `label`.
#[inline]
pub fn hash_of(label: u64, value: &impl Data) -> u64 {
    let mut hasher = BitHasher::labelled(label);
    value.pack(&mut hasher);
    hasher.finish()
}
