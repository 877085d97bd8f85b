//! Fake lag: one direction of a worse network than the real one.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_sim::Random;

use crate::options::LagOptions;

/// Datagrams held. Any more are lost, and the netgraph counts them as it does the others.
const HELD: usize = 4_096;

/// A datagram, and the server's address.
pub struct Datagram {
    pub peer: SocketAddr,
    pub bytes: Vec<u8>,
}

pub struct Lag {
    latency: Duration,
    jitter: Duration,
    loss: f64,
    random: Random,
    /// In order of the time at which each is due.
    held: VecDeque<(Duration, Datagram)>,
}

impl Lag {
    pub fn new(options: &LagOptions, seed: u64) -> Self {
        let [latency, jitter] = [options.latency_ms, options.jitter_ms].map(Duration::from_millis);
        Self { latency, jitter, loss: options.loss, random: Random::new(seed), held: VecDeque::new() }
    }

    pub fn push(&mut self, now: Duration, datagram: Datagram) {
        if self.chance() >= self.loss && self.held.len() < HELD {
            let due = now + self.latency + self.jitter.mul_f64(self.chance());
            self.held.insert(self.held.partition_point(|(other, _)| *other <= due), (due, datagram));
        }
    }

    /// The next datagram that has got through by `now`, and when it did.
    pub fn pop(&mut self, now: Duration) -> Option<(Duration, Datagram)> {
        self.held.pop_front_if(|(due, _)| *due <= now)
    }

    fn chance(&mut self) -> f64 {
        f64::from(self.random.below(1 << 20)) / f64::from(1 << 20)
    }
}
