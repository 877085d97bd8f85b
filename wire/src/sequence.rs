//! Packet numbers, and a sliding set of the most recent ones.

/// A packet's netcode sequence: its nonce, and its name in acknowledgements. It never wraps.
///
/// Control packets draw on the same counter, so data packets' numbers rise but may skip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sequence(pub u64);

/// Which of the 256 sequences up to the newest have been inserted.
#[derive(Default)]
pub(crate) struct Window {
    newest: u64,
    /// A ring: sequence `n` is bit `n % 256`.
    bits: [u64; 4],
}

impl Window {
    pub const WIDTH: u64 = 256;

    pub fn newest(&self) -> Option<u64> {
        self.contains(self.newest).then_some(self.newest)
    }

    pub fn contains(&self, sequence: u64) -> bool {
        let (word, mask) = Self::locate(sequence);
        sequence <= self.newest && !self.is_behind(sequence) && self.bits[word] & mask != 0
    }

    /// Whether `sequence` is known never to have been inserted.
    pub fn admits(&self, sequence: u64) -> bool {
        !self.is_behind(sequence) && !self.contains(sequence)
    }

    pub fn insert(&mut self, sequence: u64) {
        if self.is_behind(sequence) {
            return;
        }
        if sequence.saturating_sub(self.newest) >= Self::WIDTH {
            self.bits = [0; 4];
        } else {
            for passed in self.newest..sequence {
                let (word, mask) = Self::locate(passed + 1);
                self.bits[word] &= !mask;
            }
        }
        self.newest = self.newest.max(sequence);
        let (word, mask) = Self::locate(sequence);
        self.bits[word] |= mask;
    }

    /// Subtracts, because adding the width to a peer's number could overflow.
    fn is_behind(&self, sequence: u64) -> bool {
        self.newest.saturating_sub(sequence) >= Self::WIDTH
    }

    fn locate(sequence: u64) -> (usize, u64) {
        ((sequence / 64 % 4) as usize, 1 << (sequence % 64))
    }
}
