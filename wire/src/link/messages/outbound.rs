//! The sending half of the reliable stream.
//!
//! ```text
//! stream   for each message: its length, then its bytes
//! length   seven bits a byte, low ones first, 0x80 if more follow; a third byte is all value
//! ```
//!
//! The stream is cut into segments to fit whatever room each packet has. Only segments whose
//! packets go missing are sent again.

use std::collections::VecDeque;
use std::time::Duration;

use super::frame::FrameWriter;
use super::{INITIAL_BYTES, KEPT_BYTES, MAX_SEGMENTS, SendError, WINDOW_BYTES};
use crate::link::sent::{Fate, SentPackets};

const INITIAL_SEGMENTS: usize = 8;
const KEPT_SEGMENTS: usize = 64;
/// A silent peer is retried at a quarter of the usual pace, at the slowest.
const MAX_BACKOFF_SHIFT: u8 = 2;

#[derive(Clone, Copy)]
struct Segment {
    offset: u64,
    len: u16,
    /// The packet that last carried it, and when.
    sequence: u64,
    sent_at: Duration,
    timeouts: u8,
    acknowledged: bool,
}

impl Segment {
    fn end(&self) -> u64 {
        self.offset + u64::from(self.len)
    }

    fn is_due(&self, now: Duration, sent: &SentPackets) -> bool {
        let patience =
            sent.ping.resend_after() * (1 << self.timeouts.saturating_sub(1).min(MAX_BACKOFF_SHIFT));
        !self.acknowledged && (sent.fate(self.sequence) == Fate::Lost || now >= self.sent_at + patience)
    }
}

pub(super) struct OutboundStream {
    /// The stream from `base` on. All before it has arrived.
    bytes: VecDeque<u8>,
    base: u64,
    /// Tiles `base..sent_end`, in order.
    segments: VecDeque<Segment>,
    sent_end: u64,
    /// The peer takes nothing at or past this position.
    credit: u64,
    pub bytes_resent: u64,
}

impl OutboundStream {
    pub fn new() -> Self {
        Self {
            bytes: VecDeque::with_capacity(INITIAL_BYTES),
            base: 0,
            segments: VecDeque::with_capacity(INITIAL_SEGMENTS),
            sent_end: 0,
            credit: WINDOW_BYTES,
            bytes_resent: 0,
        }
    }

    pub fn backlog(&self) -> usize {
        self.bytes.len()
    }

    pub fn sent_end(&self) -> u64 {
        self.sent_end
    }

    /// An empty queue takes any message, so that none is refused for ever.
    pub fn push(&mut self, message: &[u8], queue_limit: usize) -> Result<(), SendError> {
        let len = message.len();
        let prefix: &[u8] = match len {
            0..0x80 => &[len as u8],
            0x80..0x4000 => &[len as u8 | 0x80, (len >> 7) as u8],
            _ => &[len as u8 | 0x80, (len >> 7) as u8 | 0x80, (len >> 14) as u8],
        };
        if !self.bytes.is_empty() && self.bytes.len() + prefix.len() + len > queue_limit {
            return Err(SendError::Full);
        }
        self.bytes.extend(prefix);
        self.bytes.extend(message);
        Ok(())
    }

    pub fn is_due(&self, now: Duration, sent: &SentPackets) -> bool {
        self.sendable() > 0 || self.segments.iter().any(|segment| segment.is_due(now, sent))
    }

    /// Fills the packet about to be sent: repeats first, since the peer's delivery waits on them.
    pub fn write(&mut self, now: Duration, sent: &SentPackets, frames: &mut FrameWriter<'_>) {
        let sequence = sent.next_sequence();
        let mut index = 0;
        while index < self.segments.len() && frames.segment_room() > 0 {
            if self.segments[index].is_due(now, sent) && self.cut_to_fit(index, frames.segment_room()) {
                let segment = &mut self.segments[index];
                let timed_out = sent.fate(segment.sequence) != Fate::Lost;
                segment.timeouts = segment.timeouts.saturating_add(timed_out.into());
                (segment.sequence, segment.sent_at) = (sequence, now);
                self.bytes_resent += u64::from(segment.len);
                self.write_segment(index, frames);
            }
            index += 1;
        }

        let len = self.sendable().min(frames.segment_room()) as u16;
        if len > 0 {
            let offset = self.sent_end;
            self.segments.push_back(Segment {
                offset,
                len,
                sequence,
                sent_at: now,
                timeouts: 0,
                acknowledged: false,
            });
            self.sent_end += u64::from(len);
            self.write_segment(self.segments.len() - 1, frames);
        }
    }

    /// Marks the segments whose packets have been acknowledged.
    pub fn review(&mut self, sent: &SentPackets) {
        for segment in &mut self.segments {
            segment.acknowledged |= sent.fate(segment.sequence) == Fate::Acknowledged;
        }
        self.release();
    }

    /// `received` must not be past [`Self::sent_end`].
    pub fn apply_progress(&mut self, received: u64, credit: u64) {
        self.credit = self.credit.max(credit);
        for segment in self.segments.iter_mut().take_while(|segment| segment.end() <= received) {
            segment.acknowledged = true;
        }
        self.release();
    }

    /// How many new bytes may go out.
    fn sendable(&self) -> usize {
        if self.segments.len() >= MAX_SEGMENTS {
            return 0;
        }
        // Our own window binds too, whatever credit the peer claims to give.
        let end = (self.base + WINDOW_BYTES.min(self.bytes.len() as u64)).min(self.credit);
        (end - self.sent_end) as usize
    }

    /// Splits a segment that is longer than `room`, and returns whether it now fits.
    fn cut_to_fit(&mut self, index: usize, room: usize) -> bool {
        let segment = self.segments[index];
        if usize::from(segment.len) <= room {
            return true;
        }
        // The first segment may always be split: what comes off it is released when acknowledged.
        if self.segments.len() >= 2 * MAX_SEGMENTS + if index == 0 { MAX_SEGMENTS } else { 0 } {
            return false;
        }
        self.segments[index].len = room as u16;
        let rest =
            Segment { offset: segment.offset + room as u64, len: segment.len - room as u16, ..segment };
        self.segments.insert(index + 1, rest);
        true
    }

    fn write_segment(&self, index: usize, frames: &mut FrameWriter<'_>) {
        let segment = &self.segments[index];
        let (start, end) = ((segment.offset - self.base) as usize, (segment.end() - self.base) as usize);
        let (front, back) = self.bytes.as_slices();
        let seam = front.len();
        let parts =
            [&front[start.min(seam)..end.min(seam)], &back[start.max(seam) - seam..end.max(seam) - seam]];
        frames.segment(segment.offset, parts);
    }

    fn release(&mut self) {
        while let Some(segment) = self.segments.pop_front_if(|segment| segment.acknowledged) {
            self.bytes.drain(..usize::from(segment.len));
            self.base = segment.end();
        }
        if self.bytes.len() <= KEPT_BYTES / 4 && self.bytes.capacity() > KEPT_BYTES {
            self.bytes.shrink_to(KEPT_BYTES / 4);
            self.segments.shrink_to(KEPT_SEGMENTS);
        }
    }
}
