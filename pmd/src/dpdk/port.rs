//! One worker's share of a device.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use tickmesh_rss::Steering;

use super::append::append;
use super::ethdev::RxQueue;
use super::mbuf::Mbuf;
use super::transmit::Outlet;
use super::{Eal, Error, Pool};
use crate::frame::{ARP_FRAME, Checksums, HEADERS, Inbound, Interface, Mac};
use crate::{DropReason, Flow, MAX_PAYLOAD, Packet, Port, PortCounters, Received};

const NO_MAC: Mac = [0; 6];
const ARP_RETRY: Duration = Duration::from_millis(100);
const ARP_POLL: Duration = Duration::from_micros(200);

/// A datagram in an mbuf. Room for its headers comes first, so one that was received can be sent on as it is.
#[derive(Debug)]
pub struct DpdkPacket(Mbuf);

impl Packet for DpdkPacket {
    #[inline]
    fn payload(&self) -> &[u8] {
        &self.0.bytes()[HEADERS..]
    }

    #[inline]
    fn payload_mut(&mut self) -> &mut [u8] {
        &mut self.0.bytes_mut()[HEADERS..]
    }
}

/// Where flows without a MAC of their own go. It is shared, since an ARP reply may arrive on any queue.
#[derive(Default)]
pub(super) struct NextHop {
    wanted: AtomicU32,
    mac: AtomicU64,
}

impl NextHop {
    pub fn set(&self, [a, b, c, d, e, f]: Mac) {
        self.mac.store(u64::from_ne_bytes([a, b, c, d, e, f, 0, 0]), Relaxed);
    }

    #[inline]
    fn get(&self) -> Option<Mac> {
        let [mac @ .., _, _] = self.mac.load(Relaxed).to_ne_bytes();
        (mac != NO_MAC).then_some(mac)
    }

    fn want(&self, peer: Ipv4Addr) {
        self.set(NO_MAC);
        self.wanted.store(peer.to_bits(), Relaxed);
    }

    /// Takes only the first answer to our own question, so that an unasked reply redirects nothing.
    fn learn(&self, peer: Ipv4Addr, mac: Mac) {
        if !peer.is_unspecified() && self.wanted.compare_exchange(peer.to_bits(), 0, Relaxed, Relaxed).is_ok()
        {
            self.set(mac);
        }
    }
}

/// What all ports of a device have in common.
pub(super) struct Shared {
    pub eal: Eal,
    pub interface: Interface,
    pub pool: Pool,
    pub tx_checksums: Checksums,
    /// From a flow to its home worker.
    pub workers: Steering,
    /// From a flow to a transmit queue, for a port that has several.
    pub queues: Steering,
    pub next_hop: NextHop,
}

/// One worker's queues on a DPDK device. Move it to the worker's thread, and pin that before the first call.
///
/// A port without a queue receives nothing, and its datagrams are counted by the port that transmits them.
pub struct DpdkPort {
    shared: Arc<Shared>,
    inlets: Vec<RxQueue>,
    next_inlet: usize,
    outlet: Outlet,
    counters: PortCounters,
}

impl DpdkPort {
    pub(super) fn new(shared: Arc<Shared>, inlets: Vec<RxQueue>, outlet: Outlet) -> Self {
        Self { shared, inlets, next_inlet: 0, outlet, counters: PortCounters::default() }
    }

    /// Asks by ARP for `peer`, the server or the router to it, and makes it the device's next hop: where
    /// flows made by [`Flow::to`] go. It blocks, so call it before traffic starts. On a device with several
    /// workers the others must be polling, since the reply may come to any of them.
    ///
    /// # Errors
    /// If no reply comes within `timeout`.
    pub fn resolve(&mut self, peer: Ipv4Addr, timeout: Duration) -> Result<Mac, Error> {
        self.shared.next_hop.want(peer);
        let (start, mut next_request) = (Instant::now(), Duration::ZERO);
        let mut early = Vec::new();
        loop {
            let elapsed = start.elapsed();
            if elapsed >= next_request {
                next_request = elapsed + ARP_RETRY;
                self.request_mac(elapsed, peer);
            }
            self.receive(elapsed, &mut early);
            self.counters.count_drops(DropReason::Resolving, early.drain(..).count());
            match self.shared.next_hop.get() {
                Some(mac) => return Ok(mac),
                None if elapsed >= timeout => return Err(Error::NoArpReply { peer, timeout }),
                None => thread::sleep(ARP_POLL),
            }
        }
    }

    fn request_mac(&mut self, now: Duration, peer: Ipv4Addr) {
        let Some(mut frame) = self.shared.pool.allocate(ARP_FRAME) else {
            return self.counters.count_drop(DropReason::PoolEmpty);
        };
        frame.bytes_mut().copy_from_slice(&self.shared.interface.arp_request(peer));
        self.send_at_once(now, frame);
    }

    /// Sends ARP or a ping's reply. They have no flow to steer by, so take the first queue, as on a NIC.
    #[cold]
    fn send_at_once(&mut self, now: Duration, frame: Mbuf) {
        self.outlet.push(now, 0, frame, &mut self.counters);
        self.outlet.flush(now, &mut self.counters);
    }

    #[inline(always)]
    fn accept(&mut self, now: Duration, frame: Mbuf, burst: &mut Vec<Received<DpdkPacket>>) {
        match self.shared.interface.accept_plain(frame.bytes(), frame.checksums()) {
            Some((flow, length)) if !frame.is_multi_segment() => {
                self.counters.count_received(length);
                // Narrowed after the move, which would otherwise wait for the narrowing's stores.
                append(burst, || Received { flow, packet: DpdkPacket(frame) })
                    .packet
                    .0
                    .narrow(0..HEADERS + length);
            }
            _ => self.accept_unusual(now, frame, burst),
        }
    }

    #[cold]
    fn accept_unusual(&mut self, now: Duration, mut frame: Mbuf, burst: &mut Vec<Received<DpdkPacket>>) {
        if frame.is_multi_segment() {
            return self.counters.count_drop(DropReason::MultiSegment);
        }
        let checksums = frame.checksums();
        let answer = match self.shared.interface.accept(frame.bytes_mut(), checksums) {
            Ok(Inbound::Datagram { flow, payload }) => {
                self.counters.count_received(payload.len());
                frame.narrow(payload.start - HEADERS..payload.end);
                return burst.push(Received { flow, packet: DpdkPacket(frame) });
            }
            Ok(Inbound::ArpAnswer(answer)) => {
                self.counters.arp_replies += 1;
                answer
            }
            Ok(Inbound::PingAnswer(answer)) => {
                self.counters.ping_replies += 1;
                answer
            }
            Ok(Inbound::Neighbour(peer, mac)) => return self.shared.next_hop.learn(peer, mac),
            Err(reason) => return self.counters.count_drop(reason),
        };
        frame.narrow(answer);
        self.send_at_once(now, frame);
    }

    /// Cuts `frame` to a payload of `length` bytes and writes its headers.
    #[inline(always)]
    fn address(&self, frame: &mut Mbuf, length: usize, flow: &Flow) -> Result<(), DropReason> {
        if length > frame.len() - HEADERS {
            return Err(DropReason::Oversized);
        }
        let mac = if flow.mac == NO_MAC {
            self.shared.next_hop.get().ok_or(DropReason::NoRoute)?
        } else {
            flow.mac
        };
        frame.cut_to_datagram(HEADERS + length);
        self.shared.interface.write_datagram(
            frame.bytes_mut(),
            &Flow { mac, ..*flow },
            self.shared.tx_checksums,
        )
    }

    #[inline]
    fn local_address(&self, flow: &Flow) -> SocketAddr {
        let interface = &self.shared.interface;
        interface.endpoint(flow.endpoint).unwrap_or(interface.address).into()
    }
}

impl Port for DpdkPort {
    type Packet = DpdkPacket;

    fn receive(&mut self, now: Duration, burst: &mut Vec<Received<DpdkPacket>>) -> bool {
        self.shared.eal.register_thread();
        let worked = self.outlet.poll(now, &mut self.counters);
        // One burst from the next queue that has any, so that a busy queue starves no other.
        for _ in 0..self.inlets.len() {
            let mut frames = self.inlets[self.next_inlet].receive();
            self.next_inlet = if self.next_inlet + 1 < self.inlets.len() { self.next_inlet + 1 } else { 0 };
            if !frames.is_empty() {
                frames.drain(..).for_each(|frame| self.accept(now, frame, burst));
                return true;
            }
        }
        worked
    }

    #[inline]
    fn allocate(&mut self) -> Option<DpdkPacket> {
        self.shared.eal.register_thread();
        let frame = self.shared.pool.allocate(HEADERS + MAX_PAYLOAD);
        if frame.is_none() {
            self.counters.count_drop(DropReason::PoolEmpty);
        }
        frame.map(DpdkPacket)
    }

    #[inline]
    fn send(&mut self, now: Duration, DpdkPacket(mut frame): DpdkPacket, length: usize, flow: &Flow) {
        if let Err(reason) = self.address(&mut frame, length, flow) {
            return self.counters.count_drop(reason);
        }
        let queue = match self.outlet.queues() {
            1 => 0,
            // The far end of a ring link has no NIC to spread flows, so the sender does it.
            _ => self.shared.queues.queue(self.local_address(flow), flow.remote),
        };
        self.outlet.push(now, queue, frame, &mut self.counters);
    }

    fn flush(&mut self, now: Duration) {
        self.outlet.flush(now, &mut self.counters);
    }

    fn wait(&mut self, _timeout: Duration) {
        std::hint::spin_loop();
    }

    #[inline]
    fn home_worker(&self, flow: &Flow) -> usize {
        self.shared.workers.queue(flow.remote, self.local_address(flow))
    }

    fn counters(&self) -> PortCounters {
        self.counters
    }
}

impl fmt::Debug for DpdkPort {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "DpdkPort({}, {} queues)", self.shared.interface.address, self.inlets.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dpdk::{EalConfig, RingLink, RingLinkConfig};

    #[test]
    fn chained_and_damaged_frames_are_counted_and_freed() {
        let config = RingLinkConfig::new(1, 1);
        let mut link = RingLink::open(Eal::start(&EalConfig::default()).unwrap(), &config).unwrap();
        let (bots, server) = (&mut link.bots_port, &mut link.server_ports[0]);
        let frame = |bots: &mut DpdkPort| {
            let DpdkPacket(mut frame) = bots.allocate().unwrap();
            bots.address(&mut frame, 10, &Flow::to(config.server.address.into(), 0)).unwrap();
            frame
        };
        let (mut chained, mut damaged, mut burst) = (frame(bots), frame(bots), Vec::new());
        chained.mark_multi_segment();
        server.accept(Duration::ZERO, chained, &mut burst);
        damaged.bytes_mut()[HEADERS] ^= 1;
        bots.send_at_once(Duration::ZERO, damaged);
        assert!(server.receive(Duration::ZERO, &mut burst));

        assert!(burst.is_empty());
        assert_eq!(server.counters.dropped(DropReason::MultiSegment), 1);
        assert_eq!(server.counters.dropped(DropReason::BadChecksum), 1);
        assert_eq!(link.bots.pool().free(), link.bots.pool().capacity());
    }

    #[test]
    fn only_the_first_reply_to_our_own_question_sets_the_next_hop() {
        let (next_hop, peer) = (NextHop::default(), Ipv4Addr::new(198, 18, 0, 1));
        next_hop.learn(Ipv4Addr::UNSPECIFIED, [2; 6]);
        assert_eq!(next_hop.get(), None);
        next_hop.want(peer);
        next_hop.learn(Ipv4Addr::new(198, 18, 0, 9), [4; 6]);
        next_hop.learn(peer, [6; 6]);
        next_hop.learn(peer, [8; 6]);
        assert_eq!(next_hop.get(), Some([6; 6]));
    }
}
