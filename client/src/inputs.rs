//! Inputs from when they are given until the server has them, and for prediction until it has applied them.

use std::collections::VecDeque;
use std::collections::vec_deque::Iter;

use tickmesh_aoi::{INPUT_WINDOW, InputNumber, StampedInput, mark_checked, write_inputs};
use tickmesh_bits::BitWriter;
use tickmesh_bits::cache::prefetch;
use tickmesh_sim::Data;
use tickmesh_wire::Sequence;

/// The most inputs kept: a second's worth at the highest tick rate.
const KEPT: usize = 256;
/// The most unacknowledged packets remembered.
const REMEMBERED: usize = 64;

#[derive(Debug)]
pub struct Inputs<I> {
    /// Up to and including `newest`.
    kept: VecDeque<StampedInput<I>>,
    newest: u64,
    acked: u64,
    /// Packets in flight, each with the newest input that it carried.
    sent: VecDeque<(Sequence, u64)>,
}

impl<I: Data> Inputs<I> {
    pub fn new() -> Self {
        Self { kept: VecDeque::new(), newest: 0, acked: 0, sent: VecDeque::new() }
    }

    #[inline]
    pub fn push(&mut self, input: StampedInput<I>) {
        if self.kept.len() == KEPT {
            self.kept.pop_front();
        }
        self.kept.push_back(input);
        self.newest += 1;
    }

    #[inline]
    pub fn prefetch(&self) {
        [self.kept.front(), self.kept.back()].into_iter().flatten().for_each(prefetch);
        [self.sent.front(), self.sent.back()].into_iter().flatten().for_each(prefetch);
    }

    /// The number that the next input gets.
    pub fn next(&self) -> InputNumber {
        InputNumber(self.newest + 1)
    }

    /// The inputs after `number`, as far as they are kept.
    #[inline]
    pub fn after(&self, number: InputNumber) -> Iter<'_, StampedInput<I>> {
        let count = self.newest.saturating_sub(number.0).min(self.kept.len() as u64);
        self.kept.range(self.kept.len() - count as usize..)
    }

    /// Forgets the inputs up to `number`.
    #[inline]
    pub fn forget(&mut self, number: InputNumber) {
        let needed = self.after(number).len();
        self.kept.drain(..self.kept.len() - needed);
    }

    #[inline]
    pub fn acknowledge(&mut self, sequence: Sequence) {
        while let Some((sent, newest)) = self.sent.pop_front_if(|(sent, _)| *sent <= sequence) {
            self.acked = if sent == sequence { newest } else { self.acked };
        }
    }

    /// Forgets what was sent and acknowledged: another node is to have the inputs from now on.
    pub fn change_node(&mut self) {
        self.acked = 0;
        self.sent.clear();
    }

    /// The most bytes that [`Inputs::write`] needs.
    pub fn most_bytes() -> usize {
        (INPUT_WINDOW * (I::MAX_BITS + 64)).div_ceil(8).min(1_100)
    }

    /// Writes the newest unacknowledged inputs that fit as the body of packet `sequence`, and, if there are any,
    /// the check that `append` may add in `extra_bytes`.
    #[inline]
    pub fn write(
        &mut self,
        sequence: Sequence,
        out: &mut [u8],
        extra_bytes: usize,
        append: impl FnOnce(&mut BitWriter),
    ) -> usize {
        if self.sent.len() == REMEMBERED {
            self.sent.pop_front();
        }
        self.sent.push_back((sequence, self.newest));
        let mut writer = BitWriter::new(out);
        self.write_after(self.acked, &mut writer);
        let input_bits = writer.bits();
        if input_bits > 0 && extra_bytes > 0 && writer.room() >= 8 * extra_bytes {
            append(&mut writer);
        }
        let (has_check, length) = (writer.bits() > input_bits, writer.finish().unwrap_or(0));
        if has_check {
            mark_checked(out);
        }
        length
    }

    /// Writes the newest inputs that fit, acknowledged or not, for a node that is about to have the avatar.
    pub fn write_unapplied(&self, out: &mut [u8]) -> usize {
        let mut writer = BitWriter::new(out);
        self.write_after(0, &mut writer);
        writer.finish().unwrap_or(0)
    }

    #[inline]
    fn write_after(&self, number: u64, out: &mut BitWriter) {
        let room = (out.room() / (I::MAX_BITS + 64)).min(INPUT_WINDOW) as u64;
        let inputs = self.after(InputNumber(number.max(self.newest.saturating_sub(room))));
        write_inputs(InputNumber(self.newest), inputs, out);
    }
}
