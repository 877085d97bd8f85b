//! The header of a data payload, which tells the peer what we have stored.
//!
//! ```text
//! lead u8       run << 2 | has bitmap << 1 | has messages
//! if run > 0:
//!   newest u16  low bits of the newest sequence acknowledged; so are the run - 1 before it
//!   held u8     half milliseconds since that packet arrived; 255: unknown or longer
//! if has bitmap:
//!   length u8, then as many bytes: bit n stands for sequence newest - run - n
//! ```
//!
//! The run is at most 62, which leaves leads from 0xfc up for greetings. An acknowledgement is
//! repeated until a packet that carried it is itself acknowledged, so a header reaches back about
//! two round trips, and is four bytes unless something in that span is missing.

use std::time::Duration;

use crate::Reject;
use crate::cursor::{Reader, Writer};
use crate::sequence::Window;

pub(super) const HAS_MESSAGES: u8 = 1;
const HAS_BITMAP: u8 = 2;
const MAX_RUN: u64 = 62;
const MAX_BITMAP_BYTES: usize = Window::WIDTH as usize / 8;
pub(super) const MAX_HEADER_BYTES: usize = 5 + MAX_BITMAP_BYTES;

const HELD_UNIT_US: u32 = 500;
const HELD_UNKNOWN: u8 = u8::MAX;
/// Past this age nothing is reported, lest the peer's counter run so far that 16 bits are ambiguous.
const STALE_AFTER: Duration = Duration::from_secs(4);

/// The peer's packets that we have acknowledged, and how many of those it may not know of.
pub(super) struct Acknowledged {
    window: Window,
    /// The highest sequence that has arrived, and when.
    latest_arrival: (u64, Duration),
    /// When the newest acknowledged packet arrived; a later time if `newest_is_timed` is false.
    newest_arrived: Duration,
    newest_is_timed: bool,
    /// The peer knows of every acknowledgement below this.
    floor: u64,
    /// Our first packet of the current round. It and all after it report whatever came before it.
    round_began: Option<u64>,
    /// The lowest sequence acknowledged since then: the floor, once one of those packets gets through.
    lowest_of_round: u64,
}

impl Acknowledged {
    pub fn new() -> Self {
        Self {
            window: Window::default(),
            latest_arrival: (0, Duration::ZERO),
            newest_arrived: Duration::ZERO,
            newest_is_timed: false,
            floor: u64::MAX,
            round_began: None,
            lowest_of_round: u64::MAX,
        }
    }

    pub fn note_arrival(&mut self, now: Duration, sequence: u64) {
        if sequence >= self.latest_arrival.0 {
            self.latest_arrival = (sequence, now);
        }
    }

    pub fn insert(&mut self, sequence: u64) {
        if !self.window.admits(sequence) {
            return;
        }
        self.window.insert(sequence);
        if self.window.newest() == Some(sequence) {
            self.newest_arrived = self.latest_arrival.1;
            self.newest_is_timed = self.latest_arrival.0 == sequence;
        }
        self.floor = self.floor.min(sequence);
        self.lowest_of_round = self.lowest_of_round.min(sequence);
    }

    /// Notes that the peer has read the header of our data packet `sequence`.
    pub fn header_arrived(&mut self, sequence: u64) {
        if self.round_began.is_some_and(|began| sequence >= began) {
            self.floor = self.lowest_of_round;
            self.round_began = None;
        }
    }

    /// Writes the header of our packet `sequence`, with the messages flag clear.
    pub fn write_header(&mut self, now: Duration, sequence: u64, out: &mut [u8]) -> usize {
        if self.round_began.is_none() {
            self.round_began = Some(sequence);
            self.lowest_of_round = u64::MAX;
        }
        let mut writer = Writer::new(out);
        let held = now.saturating_sub(self.newest_arrived);
        let Some(newest) = self.window.newest().filter(|_| held < STALE_AFTER) else {
            return writer.u8(0).len();
        };
        let span = newest.saturating_sub(self.floor).min(Window::WIDTH - 1) + 1;
        let is_acknowledged = |back: &u64| self.window.contains(newest - back);
        let run = (0..span.min(MAX_RUN)).take_while(is_acknowledged).count() as u64;
        let held_units = (held.as_micros() as u32 + HELD_UNIT_US / 2) / HELD_UNIT_US;
        let held = u8::try_from(held_units).ok().filter(|_| self.newest_is_timed).unwrap_or(HELD_UNKNOWN);
        writer.u8((run as u8) << 2).u16(newest as u16).u8(held);

        let mut bitmap = [0; MAX_BITMAP_BYTES];
        let mut bitmap_len = 0;
        for bit in (run..span).filter(is_acknowledged).map(|back| (back - run) as usize) {
            bitmap[bit / 8] |= 1 << (bit % 8);
            bitmap_len = bit / 8 + 1;
        }
        if bitmap_len > 0 {
            writer.u8(bitmap_len as u8).put(&bitmap[..bitmap_len]).set_flags(0, HAS_BITMAP);
        }
        writer.len()
    }
}

/// The acknowledgements in one of the peer's headers, all of them of packets that we have sent.
pub(super) struct AckReport<'a> {
    pub newest: u64,
    pub held: Option<Duration>,
    run: u64,
    bitmap: &'a [u8],
}

impl<'a> AckReport<'a> {
    /// Reads what follows `lead`. `next_sequence` is the first that we have not used.
    pub fn read(lead: u8, reader: &mut Reader<'a>, next_sequence: u64) -> Result<Option<Self>, Reject> {
        let run = u64::from(lead >> 2);
        let has_bitmap = lead & HAS_BITMAP != 0;
        match run {
            0 if !has_bitmap => return Ok(None),
            1..=MAX_RUN => {}
            _ => return Err(Reject::Malformed),
        }
        let (low_bits, held) = (reader.u16()?, reader.u8()?);
        let bitmap_len = if has_bitmap { usize::from(reader.u8()?) } else { 0 };
        let bitmap = reader.take(bitmap_len)?;
        if has_bitmap && (bitmap_len > MAX_BITMAP_BYTES || bitmap.last().is_none_or(|&last| last == 0)) {
            return Err(Reject::Malformed);
        }

        let last_sent = next_sequence.checked_sub(1).ok_or(Reject::AckOfUnsent)?;
        let behind = (last_sent as u16).wrapping_sub(low_bits) as i16;
        let bitmap_bits =
            bitmap.last().map_or(0, |last| 8 * bitmap_len as u64 - u64::from(last.leading_zeros()));
        let newest = u64::try_from(behind)
            .ok()
            .and_then(|behind| last_sent.checked_sub(behind))
            .filter(|&newest| newest >= run + bitmap_bits - 1)
            .ok_or(Reject::AckOfUnsent)?;
        let held =
            (held != HELD_UNKNOWN).then(|| Duration::from_micros((u32::from(held) * HELD_UNIT_US).into()));
        Ok(Some(Self { newest, held, run, bitmap }))
    }

    /// Newest first.
    pub fn sequences(&self) -> impl Iterator<Item = u64> {
        let scattered = (0..8 * self.bitmap.len()).filter(|bit| self.bitmap[bit / 8] >> (bit % 8) & 1 != 0);
        (0..self.run).chain(scattered.map(|bit| self.run + bit as u64)).map(|back| self.newest - back)
    }
}
