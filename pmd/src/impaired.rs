//! A wide-area network's delay and loss, added to a real port.

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;

use crate::delay_queue::DelayQueue;
use crate::link::{Conditions, Link, up_to};
use crate::{BURST, DropReason, Flow, Packet, Port, PortCounters, Received};

/// The datagrams a second that one endpoint may have delayed in each direction.
const RATE_PER_ENDPOINT: f64 = 240.0;
const HELD_AT_LEAST: usize = 4096;

/// What [`Impaired`] adds.
#[derive(Clone, Debug, PartialEq)]
pub struct Impairment {
    /// Each endpoint gets one round-trip time, drawn uniformly from this range, half of it each way.
    pub round_trip: RangeInclusive<Duration>,
    /// The most that is added to the delay in each direction, uniformly at random.
    pub jitter: Duration,
    /// The chance that a datagram is lost, in each direction.
    pub loss: f64,
}

impl Impairment {
    /// Players across a continent: round trips of 20 to 150 ms, and 1% loss.
    pub const WAN: Self = Self {
        round_trip: Duration::from_millis(20)..=Duration::from_millis(150),
        jitter: Duration::ZERO,
        loss: 0.01,
    };

    /// The longest that a datagram is held in one direction.
    pub fn longest_delay(&self) -> Duration {
        *self.round_trip.end() / 2 + self.jitter
    }
}

struct Outgoing<P> {
    packet: P,
    length: usize,
    flow: Flow,
}

/// A port whose endpoints each sit behind a slow, lossy path.
///
/// Delayed packets keep their buffers, so the pools at both ends must cover the delay. Each direction holds
/// 240 a second for each endpoint, or 4,096 if that is more; the excess is dropped and counted.
pub struct Impaired<P: Port> {
    outgoing: DelayQueue<Outgoing<P::Packet>>,
    incoming: DelayQueue<Received<P::Packet>>,
    arrived: Vec<Received<P::Packet>>,
    inner: P,
    latencies: Box<[Duration]>,
    /// What every endpoint's path has, besides its latency.
    conditions: Conditions,
    capacity: usize,
    rng: Rng,
    now: Duration,
    counters: PortCounters,
}

impl<P: Port> Impaired<P> {
    /// Wraps `inner`, which has `endpoints` endpoints. The same seed gives them the same round trips.
    pub fn new(inner: P, endpoints: usize, impairment: &Impairment, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let shortest = *impairment.round_trip.start();
        let spread = impairment.round_trip.end().saturating_sub(shortest);
        let per_endpoint = (impairment.longest_delay().as_secs_f64() * RATE_PER_ENDPOINT) as usize;
        let capacity = (endpoints * per_endpoint).max(HELD_AT_LEAST);
        Self {
            outgoing: DelayQueue::with_capacity(capacity),
            incoming: DelayQueue::with_capacity(capacity),
            arrived: Vec::with_capacity(BURST),
            inner,
            latencies: (0..endpoints).map(|_| (shortest + up_to(&mut rng, spread)) / 2).collect(),
            conditions: Conditions {
                jitter: impairment.jitter,
                loss: impairment.loss,
                ..Conditions::default()
            },
            capacity,
            rng,
            now: Duration::ZERO,
            counters: PortCounters::default(),
        }
    }

    /// When a datagram comes out of a queue that already holds `held`, or `None`, counted, if never.
    fn due(&mut self, flow: &Flow, length: usize, held: usize) -> Option<Duration> {
        let reason = match self.latencies.get(flow.endpoint as usize) {
            None => DropReason::NoRoute,
            Some(_) if held >= self.capacity => DropReason::DelayQueueFull,
            Some(&latency) => {
                let conditions = Conditions { latency, ..self.conditions };
                match Link::default().carry(&conditions, &mut self.rng, self.now, length) {
                    Ok(due) => return Some(due),
                    Err(_) => DropReason::InjectedLoss,
                }
            }
        };
        self.counters.count_drop(reason);
        None
    }

    /// Passes on the outgoing datagrams that are due, and returns whether there were any.
    fn release_outgoing(&mut self) -> bool {
        let held = self.outgoing.len();
        while let Some(Outgoing { packet, length, flow }) = self.outgoing.pop_due(self.now) {
            self.inner.send(self.now, packet, length, &flow);
        }
        self.outgoing.len() < held
    }
}

impl<P: Port> Port for Impaired<P> {
    type Packet = P::Packet;

    fn receive(&mut self, now: Duration, burst: &mut Vec<Received<P::Packet>>) -> bool {
        self.now = now;
        let mut worked = self.release_outgoing();
        if worked {
            self.inner.flush(now);
        }
        let mut arrived = std::mem::take(&mut self.arrived);
        worked |= self.inner.receive(now, &mut arrived);
        for received in arrived.drain(..) {
            if let Some(due) = self.due(&received.flow, received.packet.payload().len(), self.incoming.len())
            {
                self.incoming.push(due, received);
            }
        }
        self.arrived = arrived;
        for received in std::iter::from_fn(|| self.incoming.pop_due(now)).take(BURST) {
            self.counters.count_received(received.packet.payload().len());
            burst.push(received);
            worked = true;
        }
        worked
    }

    fn allocate(&mut self) -> Option<P::Packet> {
        self.inner.allocate()
    }

    fn send(&mut self, now: Duration, packet: P::Packet, length: usize, flow: &Flow) {
        self.now = now;
        if let Some(due) = self.due(flow, length, self.outgoing.len()) {
            self.outgoing.push(due, Outgoing { packet, length, flow: *flow });
        }
    }

    fn flush(&mut self, now: Duration) {
        self.now = now;
        self.release_outgoing();
        self.inner.flush(now);
    }

    fn wait(&mut self, timeout: Duration) {
        let due = [self.outgoing.next_due(), self.incoming.next_due()].into_iter().flatten();
        self.inner.wait(due.map(|due| due.saturating_sub(self.now)).fold(timeout, Duration::min));
    }

    fn home_worker(&self, flow: &Flow) -> usize {
        self.inner.home_worker(flow)
    }

    fn counters(&self) -> PortCounters {
        let mut counters = self.inner.counters();
        // Only what came out of the delay counts as received.
        (counters.rx_packets, counters.rx_bytes) = (0, 0);
        counters += self.counters;
        counters
    }
}
