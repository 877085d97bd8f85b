//! The receiving half of the reliable stream.
//!
//! One buffer holds the bytes that are in order and, packed after them with no gaps, the islands
//! that came early. So memory follows what has arrived, never an offset or a length that the peer
//! names, and a message is handed over as a slice of that buffer.

use std::ops::Range;

use super::{INITIAL_BYTES, KEPT_BYTES, MAX_SEGMENTS, WINDOW_BYTES};
use crate::Reject;

/// An honest sender leaves at most one island for every two segments, and has at most three times
/// `MAX_SEGMENTS` after splitting.
const MAX_ISLANDS: usize = 2 * MAX_SEGMENTS;

pub(super) struct InboundStream {
    bytes: Vec<u8>,
    /// The part of `bytes` that is in order and not yet taken. It ends at stream position `received`.
    ready: Range<usize>,
    received: u64,
    /// Stream positions past `received`: ascending, and with gaps between them.
    islands: Vec<Range<u64>>,
    /// What remains of an oversized message.
    to_skip: usize,
    /// The peer may send up to this position. It never falls.
    credit: u64,
    pub max_message_bytes: usize,
    pub oversized: u64,
}

impl InboundStream {
    pub fn new(max_message_bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(INITIAL_BYTES),
            ready: 0..0,
            received: 0,
            islands: Vec::with_capacity(8),
            to_skip: 0,
            credit: WINDOW_BYTES,
            max_message_bytes,
            oversized: 0,
        }
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn credit(&self) -> u64 {
        self.credit
    }

    /// Checks a segment that comes after `earlier` others in its packet, each of which may add an island.
    pub fn check(&self, offset: u64, len: usize, earlier: usize) -> Result<(), Reject> {
        let may_scatter = offset > self.received && self.islands.len() + earlier >= MAX_ISLANDS;
        if may_scatter || offset + len as u64 > self.credit { Err(Reject::FlowControl) } else { Ok(()) }
    }

    /// Stores what is new in a checked segment, and returns whether all of it was.
    pub fn insert(&mut self, offset: u64, segment: &[u8]) -> bool {
        let end = offset + segment.len() as u64;
        let start = offset.max(self.received);
        if start >= end {
            return false;
        }
        self.reclaim();
        // The segment and the islands that it touches become one island. Of those, only what
        // sticks out at either side is kept; the segment replaces the rest.
        let first = self.islands.partition_point(|island| island.end < start);
        let last = self.islands.partition_point(|island| island.start <= end);
        let touched = &self.islands[first..last];
        let merged_start = touched.first().map_or(start, |island| island.start.min(start));
        let merged_end = touched.last().map_or(end, |island| island.end.max(end));
        let replaced = total_len(touched) - (start - merged_start) as usize - (merged_end - end) as usize;
        let at = self.ready.end + total_len(&self.islands[..first]) + (start - merged_start) as usize;
        let new = &segment[(start - offset) as usize..];

        let old_len = self.bytes.len();
        self.bytes.resize(old_len + new.len() - replaced, 0);
        self.bytes.copy_within(at + replaced..old_len, at + new.len());
        self.bytes[at..at + new.len()].copy_from_slice(new);

        self.islands.drain(first..last);
        if merged_start == self.received {
            self.ready.end += (merged_end - merged_start) as usize;
            self.received = merged_end;
            self.settle();
        } else {
            self.islands.insert(first, merged_start..merged_end);
        }
        new.len() - replaced == segment.len()
    }

    /// Takes the next whole message, as a range for [`Self::slice`].
    pub fn pop(&mut self) -> Option<Range<usize>> {
        self.reclaim();
        self.settle();
        let message = self.head().filter(|message| message.end <= self.ready.end)?;
        self.ready.start = message.end;
        self.settle();
        Some(message)
    }

    pub fn slice(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[range]
    }

    /// Where the first message lies or will lie, once its length has arrived.
    fn head(&self) -> Option<Range<usize>> {
        let low_bits = |byte: u8| usize::from(byte & 0x7f);
        let (prefix_len, len) = match self.bytes[self.ready.clone()] {
            [first @ 0..0x80, ..] => (1, low_bits(first)),
            [first, second @ 0..0x80, ..] => (2, low_bits(first) | low_bits(second) << 7),
            [first, second, third, ..] => {
                (3, low_bits(first) | low_bits(second) << 7 | usize::from(third) << 14)
            }
            _ => return None,
        };
        let start = self.ready.start + prefix_len;
        Some(start..start + len)
    }

    /// Skips oversized messages at the head, and extends the credit.
    fn settle(&mut self) {
        let head = loop {
            let skipped = self.to_skip.min(self.ready.len());
            self.ready.start += skipped;
            self.to_skip -= skipped;
            match self.head() {
                Some(message) if message.len() > self.max_message_bytes => {
                    self.oversized += 1;
                    self.to_skip = message.end - self.ready.start;
                }
                head => break head,
            }
        };
        // Whole messages that wait for the application count against the window. An unfinished
        // one does not, or none could be longer than the window.
        let is_waiting = head.is_some_and(|message| message.end <= self.ready.end);
        let waiting = if is_waiting { self.ready.len() as u64 } else { 0 };
        self.credit = self.credit.max(self.received - waiting + WINDOW_BYTES);
    }

    /// Drops taken bytes once they outweigh the rest, so that each byte is moved once on average.
    fn reclaim(&mut self) {
        if self.ready.start == 0 || self.ready.start < self.bytes.len() / 2 {
            return;
        }
        self.bytes.drain(..self.ready.start);
        self.ready = 0..self.ready.len();
        if self.bytes.len() <= KEPT_BYTES / 4 && self.bytes.capacity() > KEPT_BYTES {
            self.bytes.shrink_to(KEPT_BYTES / 4);
        }
    }
}

fn total_len(islands: &[Range<u64>]) -> usize {
    islands.iter().map(|island| (island.end - island.start) as usize).sum()
}
