//! One operation of a snapshot, ready to be appended.

use std::hint::select_unpredictable;

use tickmesh_bits::{BitSink, MAX_FIELD_BITS, Run};

use crate::codec::snapshot::{Operation, SKIP_ORDER};

/// Up to 56 bits, or the place of more. The low six bits are the length, or a mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u64);

/// The code of skipping each number of members within a block.
pub static SKIPS: [Code; 64] = {
    let (mut skips, mut gap) = ([Code::UNKNOWN; 64], 1);
    while gap < 64 {
        skips[gap] = Code::skip(gap);
        gap += 1;
    }
    skips
};

impl Code {
    /// Not made yet.
    pub const UNKNOWN: Self = Self(0);
    /// There is no such code, or whether to send it depends on the viewer.
    pub const NONE: Self = Self(63);
    /// The entity is as it was at the baseline, so the snapshot says nothing of it.
    pub const UNCHANGED: Self = Self::inline(0, 0);
    pub const INLINE_BITS: u32 = MAX_FIELD_BITS;
    /// Set in every code but `UNKNOWN` and `NONE`.
    pub const READY: u64 = 1 << 6;
    const SPILLED: u64 = 62;

    #[inline]
    pub const fn inline(value: u64, bits: u32) -> Self {
        Self(value << 7 | Self::READY | bits as u64)
    }

    #[inline]
    pub fn spilled(place: usize, bits: usize) -> Self {
        Self(((place as u64) << 16 | bits as u64) << 7 | Self::READY | Self::SPILLED)
    }

    /// An operation without a body.
    pub const fn bare(operation: Operation) -> Self {
        Self::inline(1 << operation as u32, operation as u32 + 1)
    }

    /// This update with its baseline's age spelled out, if that fits in a word.
    #[inline]
    pub fn aged(self, age: u32, age_bits: u32) -> Option<Self> {
        let (operation, operation_bits) = (1 << Operation::Aged as u32, Operation::Aged as u32 + 1);
        let (value, bits) = self.as_inline()?;
        let (body, bits) = (value >> 1 << age_bits | u64::from(age), bits - 1 + age_bits + operation_bits);
        (bits <= Self::INLINE_BITS).then(|| Self::inline(body << operation_bits | operation, bits))
    }

    /// Passes over `gap` members, of which there may be none.
    #[inline]
    pub const fn skip(gap: usize) -> Self {
        if gap == 0 {
            return Self::inline(0, 0);
        }
        let biased = gap as u64 - 1 + (1 << SKIP_ORDER);
        let (top, zeros) = (biased.ilog2(), biased.ilog2() - SKIP_ORDER);
        let golomb = 1 << zeros | (biased - (1 << top)) << (zeros + 1);
        Self::inline(golomb << 2 | 1 << Operation::Skip as u32, 2 + zeros + 1 + top)
    }

    /// The length of [`Code::skip`], without a branch.
    #[inline]
    pub fn skip_bits(gap: usize) -> usize {
        usize::from(gap > 0) * (3 + 2 * (gap + (1 << SKIP_ORDER) - 1).ilog2() - SKIP_ORDER) as usize
    }

    #[inline]
    fn as_inline(self) -> Option<(u64, u32)> {
        (self.0 & 63 < Self::SPILLED).then_some((self.0 >> 7, (self.0 & 63) as u32))
    }

    /// The length and the ready bit, which tell the special codes apart.
    #[inline]
    pub fn mark(self) -> u8 {
        self.0 as u8 & 0x7f
    }

    #[inline]
    pub fn is_ready(self) -> bool {
        self.0 & Self::READY != 0
    }

    #[inline]
    pub fn bits(self) -> usize {
        select_unpredictable(self.0 & 63 < Self::SPILLED, self.0 & 63, self.0 >> 7 & 0xffff) as usize
    }

    /// Returns whether there was room.
    #[inline(always)]
    pub fn append(self, spill: &[u8], run: &mut Run) -> bool {
        match self.as_inline() {
            Some((value, bits)) => run.put(value, bits),
            None => run.put_stream(&spill[(self.0 >> 23) as usize..], self.bits() as u32),
        }
    }
}

/// Collects a short code in a register.
#[derive(Default)]
pub struct Word {
    value: u64,
    bits: u32,
}

impl Word {
    /// `None` if what was put does not fit.
    #[inline]
    pub fn code(&self) -> Option<Code> {
        (self.bits <= Code::INLINE_BITS).then(|| Code::inline(self.value, self.bits))
    }
}

impl BitSink for Word {
    #[inline(always)]
    fn put(&mut self, value: u64, bits: u32) {
        self.value |= value.wrapping_shl(self.bits);
        self.bits += bits;
    }
}
