//! A port on the simulated network.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use super::{Network, SimPacket};
use crate::{BURST, DropReason, Flow, Port, PortCounters, Received};

/// One queue of a simulated server, or a range of simulated clients. It sends at once, without a flush.
pub struct SimPort {
    pub(super) network: Network,
    /// This port's part of the network's endpoints.
    pub(super) endpoints: Range<usize>,
    pub(super) inbox: usize,
    pub(super) counters: PortCounters,
}

impl SimPort {
    /// The address at which the rest of the network now sees `endpoint`.
    ///
    /// # Panics
    /// If the port has no such endpoint.
    pub fn address(&self, endpoint: u32) -> SocketAddr {
        self.network.state.borrow().address(self.index_of(endpoint).expect("no such endpoint"))
    }

    fn index_of(&self, endpoint: u32) -> Option<usize> {
        self.endpoints.clone().nth(endpoint as usize)
    }
}

impl Port for SimPort {
    type Packet = SimPacket;

    fn receive(&mut self, now: Duration, burst: &mut Vec<Received<SimPacket>>) -> bool {
        let inbox = &mut self.network.state.borrow_mut().inboxes[self.inbox];
        let before = burst.len();
        for received in std::iter::from_fn(|| inbox.pop_due(now)).take(BURST) {
            self.counters.count_received(received.packet.length);
            burst.push(received);
        }
        burst.len() > before
    }

    fn allocate(&mut self) -> Option<SimPacket> {
        Some(self.network.pool.take())
    }

    fn send(&mut self, now: Duration, mut packet: SimPacket, length: usize, flow: &Flow) {
        let Some(sender) = self.index_of(flow.endpoint) else {
            return self.counters.count_drop(DropReason::NoRoute);
        };
        if length > packet.length {
            return self.counters.count_drop(DropReason::Oversized);
        }
        packet.length = length;
        self.counters.count_sent(length);
        self.network.state.borrow_mut().transmit(now, sender, flow.remote, packet);
    }

    fn flush(&mut self, _now: Duration) {}

    fn wait(&mut self, _timeout: Duration) {}

    fn home_worker(&self, flow: &Flow) -> usize {
        self.network.state.borrow().queue(flow.remote, self.endpoints.start)
    }

    fn counters(&self) -> PortCounters {
        self.counters
    }
}
