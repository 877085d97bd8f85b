//! A worker's port with WebTransport's flows added, and the rings that bring those.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arrayvec::ArrayVec;
use rtrb::{Consumer, Producer, RingBuffer};
use tickmesh_pmd::{BURST, Flow, Packet, Port, PortCounters, Received};
use tickmesh_wire::MAX_DATAGRAM_BYTES;

use crate::drops::{Drops, Reason};

/// While there are sessions, each side looks at its rings this often. To wake the other side would take a system call.
pub(crate) const POLL_PERIOD: Duration = Duration::from_millis(1);

/// What the workers and the QUIC thread share, besides the rings.
#[derive(Debug, Default)]
pub(crate) struct Shared {
    pub drops: Drops,
    pub has_sessions: AtomicBool,
}

pub(crate) struct Datagram {
    pub flow: Flow,
    pub bytes: ArrayVec<u8, MAX_DATAGRAM_BYTES>,
}

/// One side's ends of the two rings between a worker and the QUIC thread.
pub(crate) struct Rings {
    outgoing: Producer<Datagram>,
    pub incoming: Consumer<Datagram>,
    shared: Arc<Shared>,
}

impl Rings {
    /// Both sides, with room for two datagrams of each of so many `sessions`, within limits.
    pub fn pair(sessions: usize, shared: &Arc<Shared>) -> (Self, Self) {
        let [one, other] = [(); 2].map(|()| RingBuffer::new((2 * sessions).clamp(1_024, 16_384)));
        let side = |outgoing, incoming| Self { outgoing, incoming, shared: Arc::clone(shared) };
        (side(one.0, other.1), side(other.0, one.1))
    }

    /// Copies `bytes` to the other side, or counts the drop. Returns whether they went.
    pub fn send(&mut self, flow: Flow, bytes: &[u8]) -> bool {
        let sent = ArrayVec::try_from(bytes)
            .map_err(|_| Reason::Oversized)
            .and_then(|bytes| self.outgoing.push(Datagram { flow, bytes }).map_err(|_| Reason::RingFull));
        sent.map_err(|reason| self.shared.drops.count(reason)).is_ok()
    }
}

/// The worker whose rings carry what comes from `flow`.
pub(crate) fn home_worker(flow: &Flow, workers: usize) -> usize {
    usize::from(flow.remote.port()) % workers
}

struct Bridge {
    rings: Rings,
    /// Flows with this endpoint or a higher one are WebTransport's.
    first_endpoint: u32,
    workers: usize,
    /// Whether the inner port filled the last burst, so that the next burst is the ring's.
    has_next_burst: bool,
    counters: PortCounters,
}

/// A port that carries WebTransport's flows too, in the inner port's buffers.
pub struct Bridged<P> {
    inner: P,
    bridge: Option<Box<Bridge>>,
}

impl<P> Bridged<P> {
    /// A port without WebTransport, which only passes each call on.
    pub fn plain(inner: P) -> Self {
        Self { inner, bridge: None }
    }

    pub(crate) fn new(inner: P, rings: Rings, first_endpoint: u32, workers: usize) -> Self {
        let counters = PortCounters::default();
        let bridge = Bridge { rings, first_endpoint, workers, has_next_burst: false, counters };
        Self { inner, bridge: Some(Box::new(bridge)) }
    }

    fn bridge_of(&self, flow: &Flow) -> Option<&Bridge> {
        self.bridge.as_deref().filter(|bridge| flow.endpoint >= bridge.first_endpoint)
    }
}

impl<P: Port> Port for Bridged<P> {
    type Packet = P::Packet;

    #[inline]
    fn receive(&mut self, now: Duration, burst: &mut Vec<Received<P::Packet>>) -> bool {
        let Some(bridge) = &mut self.bridge else { return self.inner.receive(now, burst) };
        let (full, waiting) = (burst.len() + BURST, bridge.rings.incoming.slots());
        let worked = !bridge.has_next_burst && self.inner.receive(now, burst);
        let room = full - burst.len();
        bridge.has_next_burst = room == 0 && waiting > 0;
        for Datagram { flow, bytes } in std::iter::from_fn(|| bridge.rings.incoming.pop().ok()).take(room) {
            // The inner port counts an empty pool.
            let Some(mut packet) = self.inner.allocate() else { break };
            packet.truncate(bytes.len());
            packet.payload_mut().copy_from_slice(&bytes);
            bridge.counters.rx_packets += 1;
            bridge.counters.rx_bytes += bytes.len() as u64;
            burst.push(Received { flow, packet });
        }
        worked || waiting > 0 || burst.len() + room > full
    }

    #[inline]
    fn allocate(&mut self) -> Option<P::Packet> {
        self.inner.allocate()
    }

    #[inline]
    fn send(&mut self, now: Duration, packet: P::Packet, length: usize, flow: &Flow) {
        let Some(bridge) = self.bridge.as_mut().filter(|bridge| flow.endpoint >= bridge.first_endpoint)
        else {
            return self.inner.send(now, packet, length, flow);
        };
        if bridge.rings.send(*flow, &packet.payload()[..length]) {
            bridge.counters.tx_packets += 1;
            bridge.counters.tx_bytes += length as u64;
        }
    }

    #[inline]
    fn flush(&mut self, now: Duration) {
        self.inner.flush(now);
    }

    fn wait(&mut self, timeout: Duration) {
        let has_sessions = self.bridge.as_ref().is_some_and(|it| it.rings.shared.has_sessions.load(Relaxed));
        self.inner.wait(if has_sessions { timeout.min(POLL_PERIOD) } else { timeout });
    }

    fn home_worker(&self, flow: &Flow) -> usize {
        self.bridge_of(flow).map_or_else(|| self.inner.home_worker(flow), |it| home_worker(flow, it.workers))
    }

    fn steer(&mut self, flow: &Flow, is_wanted: bool) {
        if self.bridge_of(flow).is_none() {
            self.inner.steer(flow, is_wanted);
        }
    }

    fn counters(&self) -> PortCounters {
        self.bridge.iter().map(|bridge| bridge.counters).chain([self.inner.counters()]).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tickmesh_pmd::sim::Network;

    use super::*;

    const NOW: Duration = Duration::ZERO;

    #[test]
    fn a_busy_inner_port_and_the_ring_take_turns_and_a_full_ring_counts_its_drops() {
        let (network, shared) = (Network::new(1), Arc::new(Shared::default()));
        let (server, player) = (SocketAddr::from(([198, 18, 0, 1], 1)), ([198, 18, 0, 2], 1).into());
        let (mut native, (ours, mut quic)) = (network.clients(player, 1), Rings::pair(1, &shared));
        let mut port = Bridged::new(network.server(server, 1).remove(0), ours, 9, 1);
        for _ in 0..2 * BURST {
            let packet = native.allocate().unwrap();
            native.send(NOW, packet, 1, &Flow::to(server, 0));
        }
        let browser = Flow::to(player, 9);
        assert!(quic.send(browser, b"hi") && !quic.send(browser, &[0; MAX_DATAGRAM_BYTES + 1]));
        let bursts = [(); 3].map(|()| {
            let mut burst = Vec::new();
            assert!(port.receive(NOW, &mut burst));
            (burst.len(), burst[0].flow.endpoint, burst[0].packet.payload().len())
        });
        assert_eq!(bursts, [(BURST, 0, 1), (1, 9, 2), (BURST, 0, 1)]);

        for _ in 0..1_030 {
            let packet = port.allocate().unwrap();
            port.send(NOW, packet, 3, &browser);
        }
        assert_eq!((quic.incoming.slots(), port.counters().tx_packets), (1_024, 1_024));
        let drops: Vec<_> = shared.drops.list().into_iter().filter(|(_, count)| *count > 0).collect();
        assert_eq!(drops, [("webtransport.oversized".into(), 1), ("webtransport.ring_full".into(), 6)]);
    }
}
