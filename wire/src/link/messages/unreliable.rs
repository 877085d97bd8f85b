//! The queues of unreliable messages, one for each direction.

use std::time::Duration;

use super::INITIAL_BYTES;
use super::frame::FrameWriter;

/// A message that has waited this long is stale news.
const MAX_WAIT: Duration = Duration::from_millis(250);
/// Counted against a queue's limit for each message, so that empty ones cannot pile up.
const BOOKKEEPING_BYTES: usize = 8;
const INITIAL_MESSAGES: usize = 16;

#[derive(Clone, Copy)]
struct Waiting {
    len: u16,
    /// Wrapping milliseconds. Queueing takes no time argument, so the link's next call fills this in.
    since_ms: Option<u16>,
}

pub(super) struct Outbox {
    bytes: Vec<u8>,
    waiting: Vec<Waiting>,
    /// When `observe` last ran, which bounds how far the 16-bit stamps can have wrapped.
    observed: Duration,
    pub dropped: u64,
}

impl Outbox {
    pub fn new() -> Self {
        Self {
            bytes: Vec::with_capacity(INITIAL_BYTES),
            waiting: Vec::with_capacity(INITIAL_MESSAGES),
            observed: Duration::ZERO,
            dropped: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Returns whether there was room.
    pub fn push(&mut self, message: &[u8], queue_limit: usize) -> bool {
        if self.bytes.len() + message.len() + (self.waiting.len() + 1) * BOOKKEEPING_BYTES > queue_limit {
            self.dropped += 1;
            return false;
        }
        self.bytes.extend_from_slice(message);
        self.waiting.push(Waiting { len: message.len() as u16, since_ms: None });
        true
    }

    /// Starts the clock for new messages, and drops stale ones.
    pub fn observe(&mut self, now: Duration) {
        let now = now.max(self.observed);
        let all_are_stale = now - std::mem::replace(&mut self.observed, now) > MAX_WAIT;
        let now_ms = now.as_millis() as u16;
        let is_stale =
            |since_ms| all_are_stale || u128::from(now_ms.wrapping_sub(since_ms)) > MAX_WAIT.as_millis();
        let stale = self.waiting.iter().take_while(|message| message.since_ms.is_some_and(is_stale)).count();
        let stale_bytes: usize = self.waiting.drain(..stale).map(|message| usize::from(message.len)).sum();
        self.bytes.drain(..stale_bytes);
        self.dropped += stale as u64;
        for message in self.waiting.iter_mut().rev().take_while(|message| message.since_ms.is_none()) {
            message.since_ms = Some(now_ms);
        }
    }

    /// Writes every message that fits. A large one that does not fit holds no other back.
    pub fn write(&mut self, frames: &mut FrameWriter<'_>) {
        let (mut read, mut kept) = (0, 0);
        self.waiting.retain(|message| {
            let range = read..read + usize::from(message.len);
            read = range.end;
            let stays = !frames.unreliable(&self.bytes[range.clone()]);
            if stays {
                self.bytes.copy_within(range, kept);
                kept += usize::from(message.len);
            }
            stays
        });
        self.bytes.truncate(kept);
    }
}

/// Holds each message as a u16 length and its bytes.
pub(super) struct Inbox {
    bytes: Vec<u8>,
    taken: usize,
    pub dropped: u64,
}

impl Inbox {
    pub fn new() -> Self {
        Self { bytes: Vec::with_capacity(INITIAL_BYTES), taken: 0, dropped: 0 }
    }

    pub fn push(&mut self, message: &[u8], size_limit: usize, queue_limit: usize) {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        if message.len() > size_limit || self.bytes.len() + 2 + message.len() > queue_limit {
            self.dropped += 1;
            return;
        }
        self.bytes.extend_from_slice(&(message.len() as u16).to_le_bytes());
        self.bytes.extend_from_slice(message);
    }

    pub fn pop(&mut self) -> Option<&[u8]> {
        let len = u16::from_le_bytes(*self.bytes[self.taken..].first_chunk()?);
        let start = self.taken + 2;
        self.taken = start + usize::from(len);
        Some(&self.bytes[start..self.taken])
    }
}
