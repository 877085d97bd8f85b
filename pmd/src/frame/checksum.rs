//! The Internet checksum (RFC 1071).

/// A running one's-complement sum.
///
/// The sum does not depend on byte order, so words are added as little-endian and the result is stored the
/// same way. They are 64 bits wide, and their carries collect in the upper half.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum(u128);

impl Sum {
    /// Adds `bytes`, which start at an even offset in the packet.
    #[inline(always)]
    #[must_use]
    pub fn over(self, bytes: &[u8]) -> Self {
        let widen = |word: &[u8; 8]| u128::from(u64::from_le_bytes(*word));
        let (words, rest) = bytes.as_chunks::<8>();
        let (blocks, words) = words.as_chunks::<4>();
        // Two sums, so that one's carry does not hold up the other.
        let (mut sum, mut other) = (self.0, 0);
        for [a, b, c, d] in blocks {
            sum += widen(a) + widen(b);
            other += widen(c) + widen(d);
        }
        if let [a, b, ..] = words {
            other += widen(a) + widen(b);
        }
        if let [last] | [_, _, last] = words {
            sum += widen(last);
        }
        // One load that overlaps the last word, so that mixed lengths cost no mispredicted branches.
        let tail = match bytes.last_chunk() {
            Some(last) => u64::from_le_bytes(*last) >> 8 >> (56 - 8 * rest.len()),
            None => rest.iter().rfold(0, |tail, &byte| tail << 8 | u64::from(byte)),
        };
        Self(sum + other + u128::from(tail))
    }

    /// The sum itself, as a device that finishes a checksum wants to find it.
    #[inline]
    pub fn folded(self) -> [u8; 2] {
        let (sum, carry) = (self.0 as u64).overflowing_add((self.0 >> 64) as u64);
        let sum = sum + u64::from(carry);
        // Adding a word to its own rotation leaves the sum of its halves, carry included, in the upper one.
        let sum = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
        ((sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16).to_le_bytes()
    }

    /// The value for a checksum field that was summed as zero.
    #[inline]
    pub fn checksum(self) -> [u8; 2] {
        self.folded().map(|byte| !byte)
    }

    /// Whether bytes that were summed with their checksum are intact.
    #[inline]
    pub fn verifies(self) -> bool {
        self.folded() == [0xff; 2]
    }
}
