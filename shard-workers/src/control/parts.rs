//! One worker's share of a checkpoint.

use tickmesh_bits::BitWriter;

/// The parts of a checkpoint that one worker has written. Their memory is used again for the next.
#[derive(Debug, Default)]
pub struct Parts {
    /// All of it has been written to once, so that using it costs no page fault.
    memory: Vec<u8>,
    ends: Vec<usize>,
}

impl Parts {
    /// How many parts a worker may write ahead of a checkpoint's tick.
    pub(crate) const MOST_AHEAD: usize = 16;

    /// Each part.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.ends.iter().scan(0, |start, &end| Some(&self.memory[std::mem::replace(start, end)..end]))
    }

    /// Forgets the parts, and makes room for `bytes`.
    pub(crate) fn reset(&mut self, bytes: usize) {
        self.ends.clear();
        self.ends.reserve(Self::MOST_AHEAD + 1);
        self.grow(bytes);
    }

    /// Adds what `write` writes. If there is too little room, that is called a second time.
    pub(crate) fn add(&mut self, write: impl Fn(&mut BitWriter)) {
        let start = self.ends.last().copied().unwrap_or(0);
        loop {
            let mut writer = BitWriter::new(&mut self.memory[start..]);
            write(&mut writer);
            let end = start + writer.bits().div_ceil(8);
            if writer.finish().is_some() {
                return self.ends.push(end);
            }
            self.grow(end + end / 4);
        }
    }

    fn grow(&mut self, bytes: usize) {
        // Zeros could be left to the system, which would then supply each page on first use.
        self.memory.resize(bytes.max(self.memory.len()), 0xff);
    }
}

#[cfg(test)]
mod tests {
    use tickmesh_bits::BitSink;

    use super::*;

    #[test]
    fn parts_that_outgrow_the_memory_are_whole_and_padded_with_zeros() {
        let mut parts = Parts::default();
        parts.reset(3);
        parts.add(|out| out.put(0x155, 9));
        parts.add(|out| out.put_stream(&[7; 40], 8 * 39 + 2));
        assert_eq!(parts.iter().collect::<Vec<_>>(), [&[0x55, 1], &[&[7; 39][..], &[3]].concat()[..]]);
        parts.reset(0);
        assert_eq!(parts.iter().count(), 0);
    }
}
