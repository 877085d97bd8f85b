//! One direction of one network path: what it does to each datagram.

use std::time::Duration;

use fastrand::Rng;

/// The IPv4 and UDP headers, which count against an MTU and a bandwidth limit.
const HEADER_BYTES: usize = 28;

/// How a link treats datagrams. The default is perfect. Chances are fractions from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Conditions {
    /// The chance that a datagram is lost, independently of the others.
    pub loss: f64,
    /// The one-way delay.
    pub latency: Duration,
    /// The most that is added to the latency, uniformly at random. Datagrams may overtake each other.
    pub jitter: Duration,
    /// The chance that a datagram arrives twice.
    pub duplication: f64,
    /// The chance that a datagram is held back, by up to [`REORDER_DELAY`](Self::REORDER_DELAY).
    pub reordering: f64,
    /// Runs of consecutive losses, besides `loss`.
    pub burst_loss: Option<BurstLoss>,
    /// A bottleneck with a queue before it.
    pub bandwidth: Option<Bandwidth>,
    /// The largest IP packet that passes: the payload and 28 bytes of headers.
    pub mtu: Option<usize>,
}

impl Conditions {
    /// The longest that a reordered datagram is held back: three packets' time at 30 Hz.
    pub const REORDER_DELAY: Duration = Duration::from_millis(100);
}

/// Losses that come in runs, as on a radio link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BurstLoss {
    /// The chance that a datagram starts a run.
    pub chance: f64,
    /// The mean number of datagrams in a run. Lengths are geometric.
    pub mean_length: f64,
}

/// A bottleneck, which delays datagrams and drops those that its queue has no room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bandwidth {
    /// The rate, headers included.
    pub bytes_per_s: u64,
    /// The most bytes that may wait, the one in transmission included.
    pub queue_bytes: u64,
}

/// Why a link did not deliver a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lost {
    AtRandom,
    InBurst,
    QueueFull,
    OverMtu,
}

/// What a link remembers between datagrams.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Link {
    in_burst: bool,
    busy_until: Duration,
}

impl Link {
    /// When a datagram sent at `now` arrives.
    pub fn carry(
        &mut self,
        conditions: &Conditions,
        rng: &mut Rng,
        now: Duration,
        payload_bytes: usize,
    ) -> Result<Duration, Lost> {
        let bytes = payload_bytes + HEADER_BYTES;
        if conditions.mtu.is_some_and(|mtu| bytes > mtu) {
            return Err(Lost::OverMtu);
        }
        let departure = match conditions.bandwidth {
            Some(bandwidth) => self.pass_bottleneck(bandwidth, now, bytes as u64)?,
            None => now,
        };
        if let Some(burst) = conditions.burst_loss
            && (self.in_burst || happens(rng, burst.chance))
        {
            self.in_burst = !happens(rng, 1.0 / burst.mean_length.max(1.0));
            return Err(Lost::InBurst);
        }
        if happens(rng, conditions.loss) {
            return Err(Lost::AtRandom);
        }
        let mut arrival = departure + conditions.latency + up_to(rng, conditions.jitter);
        if happens(rng, conditions.reordering) {
            arrival += up_to(rng, Conditions::REORDER_DELAY);
        }
        Ok(arrival)
    }

    fn pass_bottleneck(&mut self, limit: Bandwidth, now: Duration, bytes: u64) -> Result<Duration, Lost> {
        let time_for =
            |bytes: u64| Duration::from_nanos(bytes.saturating_mul(1_000_000_000) / limit.bytes_per_s.max(1));
        let departure = self.busy_until.max(now) + time_for(bytes);
        if departure - now > time_for(limit.queue_bytes) {
            return Err(Lost::QueueFull);
        }
        self.busy_until = departure;
        Ok(departure)
    }
}

pub(crate) fn happens(rng: &mut Rng, chance: f64) -> bool {
    chance > 0.0 && rng.f64() < chance
}

pub(crate) fn up_to(rng: &mut Rng, most: Duration) -> Duration {
    if most.is_zero() { most } else { Duration::from_nanos(rng.u64(..=most.as_nanos() as u64)) }
}
