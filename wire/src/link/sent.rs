//! What became of each packet that we sent.
//!
//! Loss is judged here, from acknowledgements, and never by the timers that resend messages. An
//! acknowledgement that comes after a packet counts as lost takes that back, so the totals stay true.

use std::time::Duration;

use super::acks::AckReport;
use super::ping::Ping;
use crate::{LinkStats, Sequence};

const INITIAL_RECORDS: usize = 256;
const MAX_RECORDS: usize = 2048;
/// A packet is given up for lost at this age even if the peer has acknowledged nothing since.
const GIVE_UP_US: u32 = 3_000_000;
/// The weight of one packet in the smoothed loss: about a second's memory at 30 Hz.
const LOSS_GAIN: f32 = 1.0 / 32.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Fate {
    /// Not a data packet, or no longer on record.
    #[default]
    Untracked,
    InFlight,
    Lost,
    Acknowledged,
}

/// Eight to a cache line.
#[derive(Clone, Copy, Default)]
struct Record {
    /// Wraps every 71 minutes; only differences are used.
    sent_us: u32,
    bytes: u16,
    fate: Fate,
    unpolled: bool,
}

#[derive(Clone, Copy, Default)]
struct Total {
    packets: u64,
    bytes: u64,
}

impl Total {
    fn add(&mut self, bytes: u16) {
        self.packets += 1;
        self.bytes += u64::from(bytes);
    }

    fn remove(&mut self, bytes: u16) {
        self.packets -= 1;
        self.bytes -= u64::from(bytes);
    }
}

pub(super) struct SentPackets {
    /// A ring, a power of two long, that holds the sequences `oldest..next`.
    records: Box<[Record]>,
    oldest: u64,
    next: u64,
    /// No packet below this is in flight.
    unjudged: u64,
    /// No packet outside `poll_from..acknowledged_end` waits to be polled.
    poll_from: u64,
    /// One past the newest packet acknowledged.
    acknowledged_end: u64,
    pub ping: Ping,
    loss: f32,
    bytes_in_flight: u32,
    sent: Total,
    acknowledged: Total,
    lost: Total,
    acks_unpolled: u64,
}

impl SentPackets {
    pub fn new(first_sequence: u64) -> Self {
        Self {
            records: vec![Record::default(); INITIAL_RECORDS].into(),
            oldest: first_sequence,
            next: first_sequence,
            unjudged: first_sequence,
            poll_from: first_sequence,
            acknowledged_end: first_sequence,
            ping: Ping::default(),
            loss: 0.0,
            bytes_in_flight: 0,
            sent: Total::default(),
            acknowledged: Total::default(),
            lost: Total::default(),
            acks_unpolled: 0,
        }
    }

    #[inline]
    pub fn prefetch(&self) {
        for sequence in [self.poll_from.wrapping_sub(4), self.next] {
            tickmesh_bits::cache::prefetch(&self.records[sequence as usize & (self.records.len() - 1)]);
        }
    }

    /// The send counter: the nonce of the next packet, which [`Self::push`] must then record.
    pub fn next_sequence(&self) -> u64 {
        self.next
    }

    pub fn push(&mut self, now: Duration, bytes: usize, is_data: bool) {
        let (sent_us, bytes) = (wrapping_micros(now), bytes as u16);
        self.judge(sent_us, None);
        if self.next - self.oldest == self.records.len() as u64 {
            self.make_room();
        }
        let fate = if is_data { Fate::InFlight } else { Fate::Untracked };
        *self.record_mut(self.next) = Record { sent_us, bytes, fate, unpolled: false };
        self.next += 1;
        self.sent.add(bytes);
        self.bytes_in_flight += if is_data { u32::from(bytes) } else { 0 };
    }

    /// Returns the newest data packet that the report is the first to acknowledge.
    pub fn apply(&mut self, now: Duration, report: &AckReport<'_>) -> Option<u64> {
        let now_us = wrapping_micros(now);
        if report.newest >= self.acknowledged_end.max(self.oldest) {
            self.acknowledged_end = report.newest + 1;
            if let Some(held) = report.held {
                let round_trip_us = age_us(now_us, self.record(report.newest));
                self.ping.record(now, round_trip_us.saturating_sub(held.as_micros() as u32));
            }
        }
        let oldest = self.oldest;
        let mut newest_data = None;
        for sequence in report.sequences().take_while(|&sequence| sequence >= oldest) {
            if self.acknowledge(sequence) {
                newest_data = newest_data.or(Some(sequence));
            }
        }
        self.judge(now_us, Some(report.newest));
        newest_data
    }

    pub fn fate(&self, sequence: u64) -> Fate {
        if (self.oldest..self.next).contains(&sequence) {
            self.record(sequence).fate
        } else {
            Fate::Untracked
        }
    }

    #[inline]
    pub fn poll_acked(&mut self) -> Option<Sequence> {
        for sequence in self.poll_from.max(self.oldest)..self.acknowledged_end {
            self.poll_from = sequence + 1;
            if std::mem::take(&mut self.record_mut(sequence).unpolled) {
                return Some(Sequence(sequence));
            }
        }
        None
    }

    /// The figures that are known here; the rest are zero.
    #[inline]
    pub fn stats(&self) -> LinkStats {
        let micros = |value: u32| Duration::from_micros(value.into());
        LinkStats {
            ping: micros(self.ping.smoothed_us),
            min_ping: micros(self.ping.minimum_us()),
            latest_ping: micros(self.ping.latest_us),
            jitter: micros(self.ping.jitter_us),
            ping_samples: self.ping.samples,
            loss: self.loss,
            bytes_in_flight: self.bytes_in_flight.into(),
            packets_sent: self.sent.packets,
            bytes_sent: self.sent.bytes,
            packets_acked: self.acknowledged.packets,
            bytes_acked: self.acknowledged.bytes,
            packets_lost: self.lost.packets,
            bytes_lost: self.lost.bytes,
            acks_unpolled: self.acks_unpolled,
            ..LinkStats::default()
        }
    }

    /// Returns whether this is news.
    fn acknowledge(&mut self, sequence: u64) -> bool {
        let record = self.record(sequence);
        match record.fate {
            Fate::Untracked | Fate::Acknowledged => return false,
            Fate::InFlight => self.bytes_in_flight -= u32::from(record.bytes),
            Fate::Lost => {
                self.lost.remove(record.bytes);
                // Takes back what is left of the loss's weight.
                let later =
                    (sequence + 1..self.unjudged).filter(|&later| self.fate(later) != Fate::Untracked);
                let weight = later.fold(LOSS_GAIN, |weight, _| weight * (1.0 - LOSS_GAIN));
                self.loss = (self.loss - weight).max(0.0);
            }
        }
        *self.record_mut(sequence) = Record { fate: Fate::Acknowledged, unpolled: true, ..record };
        self.acknowledged.add(record.bytes);
        self.poll_from = self.poll_from.min(sequence);
        true
    }

    /// Judges packets in order of sending, up to the first packet that may still be acknowledged.
    fn judge(&mut self, now_us: u32, newest_reported: Option<u64>) {
        while self.unjudged < self.next {
            let record = self.record(self.unjudged);
            let patience_us = match newest_reported {
                Some(newest) if self.unjudged < newest => self.ping.overtaken_after_us(),
                _ => GIVE_UP_US.max(2 * self.ping.smoothed_us),
            };
            if record.fate == Fate::InFlight && age_us(now_us, record) <= patience_us {
                return;
            }
            self.judge_one();
        }
    }

    fn judge_one(&mut self) {
        let record = self.record(self.unjudged);
        match record.fate {
            Fate::InFlight => {
                self.record_mut(self.unjudged).fate = Fate::Lost;
                self.bytes_in_flight -= u32::from(record.bytes);
                self.lost.add(record.bytes);
                self.loss += LOSS_GAIN * (1.0 - self.loss);
            }
            // Decaying for ever would end in subnormal numbers, which are slow.
            Fate::Acknowledged if self.loss < 1e-6 => self.loss = 0.0,
            Fate::Acknowledged => self.loss -= LOSS_GAIN * self.loss,
            Fate::Untracked | Fate::Lost => {}
        }
        self.unjudged += 1;
    }

    /// Drops the oldest record, unless it is still in flight and the ring may grow instead.
    fn make_room(&mut self) {
        if self.unjudged == self.oldest {
            if self.records.len() < MAX_RECORDS {
                // Each record lands in both halves, one of which is its place under the wider mask.
                self.records = self.records.repeat(2).into();
                return;
            }
            self.judge_one();
        }
        self.acks_unpolled += u64::from(self.record(self.oldest).unpolled);
        self.oldest += 1;
    }

    fn record(&self, sequence: u64) -> Record {
        self.records[sequence as usize & (self.records.len() - 1)]
    }

    fn record_mut(&mut self, sequence: u64) -> &mut Record {
        &mut self.records[sequence as usize & (self.records.len() - 1)]
    }
}

fn wrapping_micros(time: Duration) -> u32 {
    time.as_micros() as u32
}

/// Zero for a record from the future: after a handoff, the next worker's clock may lag a little.
fn age_us(now_us: u32, record: Record) -> u32 {
    (now_us.wrapping_sub(record.sent_us) as i32).max(0) as u32
}
