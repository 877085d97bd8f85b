//! The raw packet generator: a set rate, size mix and number of flows, and what an echo returns of them.
//!
//! ```text
//! payload   sequence ^ tag u64, nanoseconds at sending u64, zeros
//! ```

mod sizes;

use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU64};
use std::time::Duration;

use hdrhistogram::Histogram;
pub use sizes::SizeMix;
use tickmesh_pmd::{BURST, Flow, Packet, Port, Received};

const STAMP_BYTES: usize = 16;
/// How many of the latest datagrams are remembered: four seconds' worth at 15 Mpps.
const WINDOW: u64 = 1 << 26;
/// How long past its end a paced run may go on, to make up for a stall.
const CATCH_UP: Duration = Duration::from_millis(100);
/// More than one, so that echoes never queue up behind our own sending.
const RECEIVES_PER_POLL: usize = 4;
const LONGEST_ROUND_TRIP_NS: u64 = 3_600_000_000_000;

/// What to send.
#[derive(Clone, Debug)]
pub struct BlastConfig {
    /// Where to.
    pub target: SocketAddr,
    /// Datagrams a second, or `None` for as many as possible.
    pub pps: Option<NonZeroU64>,
    /// Their payload sizes.
    pub sizes: SizeMix,
    /// How many of the port's endpoints take turns.
    pub flows: NonZeroU16,
    /// How long to send.
    pub duration: Duration,
    /// How long to listen after that.
    pub linger: Duration,
    /// A random number, which tells this run's datagrams from any other's.
    pub tag: u64,
}

/// What was sent, and what came back.
#[derive(Clone, Debug)]
pub struct BlastReport {
    /// The time spent sending.
    pub elapsed: Duration,
    /// Datagrams that the generator tried to send.
    pub offered: u64,
    /// Those that the device or kernel took.
    pub sent: u64,
    /// Their payload bytes.
    pub sent_bytes: u64,
    /// Those that came back, each counted once.
    pub echoed: u64,
    /// Further copies of those.
    pub duplicates: u64,
    /// Arrivals that are no datagram of this run, on its own flow and at its own size, or are too old to tell.
    pub strays: u64,
    /// The round trip of each that was echoed, in nanoseconds.
    pub round_trips: Histogram<u64>,
}

impl BlastReport {
    /// Datagrams that never left, for want of a buffer or of room in the device.
    pub fn refused(&self) -> u64 {
        self.offered - self.sent
    }

    /// Datagrams that left and did not come back.
    pub fn lost(&self) -> u64 {
        self.sent.saturating_sub(self.echoed)
    }
}

/// A generator on one port. Its run starts at the first poll.
pub struct Blast<P: Port> {
    config: BlastConfig,
    port: P,
    burst: Vec<Received<P::Packet>>,
    start: Option<Duration>,
    /// A bit for each sequence in the window, set once it is echoed.
    seen: Vec<u64>,
    report: BlastReport,
}

impl<P: Port> Blast<P> {
    /// A generator on `port`, which has sent nothing and has an endpoint for each flow.
    pub fn new(config: BlastConfig, port: P) -> Self {
        let report = BlastReport {
            elapsed: Duration::ZERO,
            offered: 0,
            sent: 0,
            sent_bytes: 0,
            echoed: 0,
            duplicates: 0,
            strays: 0,
            round_trips: Histogram::new_with_max(LONGEST_ROUND_TRIP_NS, 3).expect("the bounds are valid"),
        };
        let seen = vec![0; (WINDOW / 64) as usize];
        Self { config, port, burst: Vec::with_capacity(BURST), start: None, seen, report }
    }

    /// Takes in echoes and sends up to a burst of what is due. Returns whether there was any work.
    pub fn poll(&mut self, now: Duration) -> bool {
        let elapsed = now - *self.start.get_or_insert(now);
        let received = self.receive(now);
        let count = self.due(elapsed).saturating_sub(self.report.offered).min(BURST as u64);
        (0..count).for_each(|_| self.send(now));
        self.port.flush(now);
        let sending = if count > 0 { elapsed } else { elapsed.min(self.config.duration) };
        self.report.elapsed = self.report.elapsed.max(sending);
        received || count > 0
    }

    /// Stops sending early. The run still lingers.
    pub fn stop(&mut self, now: Duration) {
        self.config.duration = self.config.duration.min(now - self.start.unwrap_or(now));
    }

    /// Whether the sending and the lingering are both over.
    pub fn is_finished(&self, now: Duration) -> bool {
        let end = self.report.elapsed.max(self.config.duration) + self.config.linger;
        self.start.is_some_and(|start| now - start >= end)
    }

    /// How long after `now` the next datagram is due, if any is.
    pub fn until_next(&self, now: Duration) -> Option<Duration> {
        let next = u128::from(self.report.offered) * 1_000_000_000 / u128::from(self.config.pps?.get());
        let (next, start) = (Duration::from_nanos(next as u64), self.start?);
        (next.max(now - start) < self.config.duration).then(|| next.saturating_sub(now - start))
    }

    /// The totals so far.
    pub fn report(&mut self) -> &BlastReport {
        let counters = self.port.counters();
        (self.report.sent, self.report.sent_bytes) = (counters.tx_packets, counters.tx_bytes);
        &self.report
    }

    /// The port, to wait on or to read the counters of.
    pub fn port(&mut self) -> &mut P {
        &mut self.port
    }

    /// How many should have been offered by now. Counting from the start keeps rounding from adding up.
    fn due(&self, elapsed: Duration) -> u64 {
        let duration = self.config.duration;
        match self.config.pps {
            None if elapsed < duration => u64::MAX,
            Some(pps) if elapsed < duration + CATCH_UP => {
                let span = (elapsed.as_nanos() + 1).min(duration.as_nanos());
                span.saturating_mul(pps.get().into()).div_ceil(1_000_000_000).try_into().unwrap_or(u64::MAX)
            }
            _ => 0,
        }
    }

    fn send(&mut self, now: Duration) {
        let sequence = self.report.offered;
        self.report.offered += 1;
        let (word, bit) = place(sequence);
        self.seen[word] &= !bit;
        let Some(mut packet) = self.port.allocate() else { return };
        let size = self.config.sizes.size(sequence);
        let (stamp, rest) = packet.payload_mut()[..size].split_at_mut(STAMP_BYTES);
        stamp[..8].copy_from_slice(&(sequence ^ self.config.tag).to_le_bytes());
        stamp[8..].copy_from_slice(&(now.as_nanos() as u64).to_le_bytes());
        // A buffer holds whatever was last in it, which is not ours to send.
        rest.fill(0);
        self.port.send(now, packet, size, &Flow::to(self.config.target, self.config.endpoint(sequence)));
    }

    fn receive(&mut self, now: Duration) -> bool {
        let Self { config, port, burst, seen, report, .. } = self;
        let polls = (0..RECEIVES_PER_POLL).take_while(|_| {
            let worked = port.receive(now, burst);
            for Received { flow, packet } in burst.drain(..) {
                let Some((sequence, round_trip)) =
                    config.recognise(now, report.offered, &flow, packet.payload())
                else {
                    report.strays += 1;
                    continue;
                };
                let (word, bit) = place(sequence);
                if seen[word] & bit == 0 {
                    seen[word] |= bit;
                    report.echoed += 1;
                    report.round_trips.saturating_record(round_trip);
                } else {
                    report.duplicates += 1;
                }
            }
            worked
        });
        polls.count() > 0
    }
}

impl BlastConfig {
    #[inline]
    fn endpoint(&self, sequence: u64) -> u32 {
        (sequence % u64::from(self.flows.get())) as u32
    }

    /// The sequence and round trip of an echo of one of the latest of `offered` datagrams.
    #[inline]
    fn recognise(&self, now: Duration, offered: u64, flow: &Flow, payload: &[u8]) -> Option<(u64, u64)> {
        let ([sequence, sent_at, ..], _) = payload.as_chunks() else { return None };
        let sequence = u64::from_le_bytes(*sequence) ^ self.tag;
        let round_trip = (now.as_nanos() as u64).checked_sub(u64::from_le_bytes(*sent_at))?;
        let is_ours = (offered.saturating_sub(WINDOW)..offered).contains(&sequence)
            && (flow.remote, flow.endpoint) == (self.target, self.endpoint(sequence))
            && payload.len() == self.sizes.size(sequence);
        is_ours.then_some((sequence, round_trip))
    }
}

/// The word and bit that remember `sequence`.
#[inline]
fn place(sequence: u64) -> (usize, u64) {
    ((sequence % WINDOW / 64) as usize, 1 << (sequence % 64))
}
