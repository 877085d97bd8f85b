//! The Internet checksum (RFC 1071).

/// A running one's-complement sum.
///
/// The sum does not depend on byte order, so words are added as they lie in memory and the result is stored
/// the same way. Adding 32-bit words to 64 bits leaves no carry to handle, so the loop vectorises.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum(u64);

impl Sum {
    /// Adds `bytes`, which start at an even offset in the packet.
    #[inline]
    pub fn add(self, bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks::<4>();
        let last = match *rest {
            [a] => [a, 0, 0, 0],
            [a, b] => [a, b, 0, 0],
            [a, b, c] => [a, b, c, 0],
            _ => [0; 4],
        };
        let widen = |word: &[u8; 4]| u64::from(u32::from_ne_bytes(*word));
        Self(self.0 + words.iter().map(widen).sum::<u64>() + widen(&last))
    }

    /// The sum itself, as a device that finishes a checksum wants to find it.
    #[inline]
    pub fn folded(self) -> [u8; 2] {
        let (sum, carry) = (self.0 as u32).overflowing_add((self.0 >> 32) as u32);
        let sum = sum + u32::from(carry);
        let (sum, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
        (sum + u16::from(carry)).to_ne_bytes()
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
