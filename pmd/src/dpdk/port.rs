//! One worker's share of a device.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use tickmesh_rss::Steering;

use super::append::append;
use super::flow_rules::Requests;
use super::gateway::Gateway;
use super::interfaces::Interfaces;
use super::mbuf::Mbuf;
use super::neighbours::Neighbours;
use super::next_hop::{NO_MAC, NextHop};
use super::queue::RxQueue;
use super::transmit::Outlet;
use super::{Eal, Error, Pool};
use crate::frame::{Checksums, HEADERS, Inbound, Mac, Plain};
use crate::{DropReason, Flow, MAX_PAYLOAD, Packet, Port, PortCounters, Received};

const LONGEST_FRAME: usize = u8::MAX as usize + HEADERS + MAX_PAYLOAD;
const SOLICIT_EVERY: Duration = Duration::from_millis(100);
const RESOLVE_POLL: Duration = Duration::from_micros(200);

/// What the control plane may ask of the next port that polls, as bits.
pub(super) const ANNOUNCE: u8 = 1;
pub(super) const ASK_GATEWAYS: u8 = 2;

/// A datagram in an mbuf. Room for its headers comes first, so one that was received can be sent on as it is.
///
/// The window always starts [`HEADERS`] before the payload. Longer headers widen it as they are written.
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

    fn truncate(&mut self, length: usize) {
        self.0.narrow(0..HEADERS + length);
    }
}

/// What all ports of a device have in common.
pub(super) struct Shared {
    pub eal: Eal,
    pub interfaces: Interfaces,
    pub plain: Option<Plain>,
    pub pool: Pool,
    pub tx_checksums: Checksums,
    /// From a flow to its home worker.
    pub workers: Steering,
    /// From a flow to a transmit queue, for a port that has several.
    pub queues: Steering,
    pub next_hop: NextHop,
    pub gateways: Vec<Gateway>,
    pub neighbours: Option<Neighbours>,
    pub requests: AtomicU8,
    /// Set once a thread makes flow rules.
    pub rule_requests: OnceLock<Requests>,
    /// Whether `workers` says where the device puts a flow that has no rule.
    pub is_rss_known: bool,
}

impl Shared {
    /// Takes an answer to a question of ours.
    pub fn learn(&self, peer: IpAddr, mac: Mac) {
        self.next_hop.learn(peer, mac);
        for gateway in &self.gateways {
            gateway.next_hop.learn(peer, mac);
        }
        if let Some(neighbours) = &self.neighbours {
            neighbours.learn(peer, mac);
        }
    }

    /// The station that a datagram along `flow` goes to, unless a neighbour must be found.
    #[inline(always)]
    fn next_hop(&self, flow: &Flow) -> Option<Mac> {
        if flow.mac == NO_MAC {
            return self.next_hop.get();
        }
        let peer = flow.remote.ip();
        let gateway = self.gateways.iter().find(|gateway| !gateway.is_bypassed_for(peer));
        gateway.and_then(|gateway| gateway.mac_for(peer)).or(Some(flow.mac))
    }
}

/// One worker's queues on a DPDK device. Move it to the worker's thread, and pin that before the first call.
///
/// A port without a queue receives nothing, and its datagrams are counted by the port that transmits them.
pub struct DpdkPort {
    shared: Arc<Shared>,
    inlets: Vec<RxQueue>,
    next_inlet: usize,
    /// By how much our longest headers exceed [`HEADERS`].
    longer_headers: u8,
    outlet: Outlet,
    counters: PortCounters,
}

impl DpdkPort {
    pub(super) fn new(shared: Arc<Shared>, inlets: Vec<RxQueue>, outlet: Outlet) -> Self {
        let longer_headers =
            shared.interfaces.iter().map(|it| it.headers() - HEADERS).max().unwrap_or(0) as u8;
        Self { shared, inlets, next_inlet: 0, longer_headers, outlet, counters: PortCounters::default() }
    }

    /// Asks by ARP or neighbour discovery for `peer`, the server or the router to it, and makes it the device's
    /// next hop: where flows made by [`Flow::to`] go. It blocks, so call it before traffic starts. On a device with
    /// several workers the others must be polling, since the reply may come to any of them.
    ///
    /// # Errors
    /// If `peer` has the other version of IP, or no reply comes within `timeout`.
    pub fn resolve(&mut self, peer: IpAddr, timeout: Duration) -> Result<Mac, Error> {
        let interface = self.shared.interfaces.towards(peer);
        let ours = interface.address.ip();
        let question = interface.solicitation(peer).ok_or_else(|| {
            Error::Config(format!("{ours} cannot reach {peer}: give both the same version of IP"))
        })?;
        self.shared.next_hop.set(NO_MAC);
        self.shared.next_hop.want(peer);
        let (start, mut next_request) = (Instant::now(), Duration::ZERO);
        let mut early = Vec::new();
        loop {
            let elapsed = start.elapsed();
            if elapsed >= next_request {
                next_request = elapsed + SOLICIT_EVERY;
                self.send_control(elapsed, &question);
            }
            self.receive(elapsed, &mut early);
            self.counters.count_drops(DropReason::Resolving, early.drain(..).count());
            match self.shared.next_hop.get() {
                Some(mac) => return Ok(mac),
                None if elapsed >= timeout => return Err(Error::NoNeighbour { peer, timeout }),
                None => thread::sleep(RESOLVE_POLL),
            }
        }
    }

    fn send_control(&mut self, now: Duration, frame: &[u8]) {
        match self.shared.pool.copy_of(frame) {
            Some(frame) => self.send_at_once(now, frame),
            None => self.counters.count_drop(DropReason::PoolEmpty),
        }
    }

    fn solicit(&mut self, now: Duration, peer: IpAddr) {
        if let Some(question) = self.shared.interfaces.towards(peer).solicitation(peer) {
            self.send_control(now, &question);
        }
    }

    #[cold]
    fn serve_requests(&mut self, now: Duration) {
        let (requests, shared) = (self.shared.requests.swap(0, Relaxed), Arc::clone(&self.shared));
        if requests & ANNOUNCE != 0 {
            for frame in shared.interfaces.iter().flat_map(|interface| interface.announcements()) {
                self.send_control(now, &frame);
            }
        }
        if requests & ASK_GATEWAYS != 0 {
            shared.gateways.iter().for_each(|gateway| self.solicit(now, gateway.address));
        }
    }

    /// Sends a frame that is no datagram. It has no flow to steer by, so takes the first queue, as on a NIC.
    #[cold]
    fn send_at_once(&mut self, now: Duration, frame: Mbuf) {
        self.outlet.push(now, 0, frame, &mut self.counters);
        self.outlet.flush(now, &mut self.counters);
    }

    #[inline(always)]
    fn accept_plain(
        &mut self,
        plain: &Plain,
        now: Duration,
        frame: Mbuf,
        burst: &mut Vec<Received<DpdkPacket>>,
    ) {
        match plain.accept(frame.bytes(), frame.checksums()) {
            Some((flow, length)) if !frame.is_multi_segment() => {
                self.counters.count_received(length);
                // Narrowed after the move, which would otherwise wait for the narrowing's stores.
                let received = append(burst, || Received { flow, packet: DpdkPacket(frame) });
                received.packet.0.narrow(0..HEADERS + length);
            }
            _ => self.accept_unusual(now, frame, burst),
        }
    }

    #[cold]
    fn accept_unusual(&mut self, now: Duration, frame: Mbuf, burst: &mut Vec<Received<DpdkPacket>>) {
        self.accept(now, frame, burst);
    }

    #[inline(never)]
    fn accept(&mut self, now: Duration, mut frame: Mbuf, burst: &mut Vec<Received<DpdkPacket>>) {
        if frame.is_multi_segment() {
            return self.counters.count_drop(DropReason::MultiSegment);
        }
        let checksums = frame.checksums();
        match self.shared.interfaces.accept(frame.bytes_mut(), checksums) {
            Ok(Inbound::Datagram { flow, payload }) => {
                self.counters.count_received(payload.len());
                let received = append(burst, || Received { flow, packet: DpdkPacket(frame) });
                received.packet.0.narrow(payload.start - HEADERS..payload.end);
            }
            Ok(Inbound::Question(answer)) => {
                self.counters.arp_replies += 1;
                // Freed first, so that even an empty pool has an mbuf for the answer.
                drop(frame);
                self.send_control(now, &answer);
            }
            Ok(Inbound::PingAnswer(answer)) => {
                self.counters.ping_replies += 1;
                frame.narrow(answer);
                self.send_at_once(now, frame);
            }
            Ok(Inbound::Neighbour(peer, mac)) => self.shared.learn(peer, mac),
            Err(reason) => self.counters.count_drop(reason),
        }
    }

    /// The MAC of `host` if it has answered, or else the gateway's.
    #[cold]
    fn find_neighbour(&mut self, now: Duration, host: IpAddr) -> Option<Mac> {
        let (mac, is_due) = self.shared.neighbours.as_ref()?.find(now, host);
        if is_due {
            self.solicit(now, host);
        }
        mac.or_else(|| self.shared.gateways.iter().find_map(|gateway| gateway.mac_for(host)))
    }

    /// Out of line, so that a plain reply pays nothing for it.
    #[inline(never)]
    fn send_by_next_hop(&mut self, now: Duration, frame: Mbuf, length: usize, flow: &Flow) {
        match self.shared.next_hop(flow).or_else(|| self.find_neighbour(now, flow.remote.ip())) {
            Some(mac) => self.send_to_mac(now, frame, length, &Flow { mac, ..*flow }),
            None => self.counters.count_drop(DropReason::NoRoute),
        }
    }

    #[inline(always)]
    fn send_to_mac(&mut self, now: Duration, mut frame: Mbuf, length: usize, flow: &Flow) {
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

    /// Cuts `frame` to a payload of `length` bytes and writes its headers.
    #[inline(always)]
    fn address(&self, frame: &mut Mbuf, length: usize, flow: &Flow) -> Result<(), DropReason> {
        if length > frame.len() - HEADERS {
            return Err(DropReason::Oversized);
        }
        frame.cut_to_datagram(HEADERS + length);
        match &self.shared.plain {
            Some(plain) if flow.remote.is_ipv4() => {
                plain.write_datagram(frame.bytes_mut(), flow, self.shared.tx_checksums)
            }
            _ => self.write_long_headers(frame, flow),
        }
    }

    #[inline(never)]
    fn write_long_headers(&self, frame: &mut Mbuf, flow: &Flow) -> Result<(), DropReason> {
        let interface = self.shared.interfaces.towards(flow.remote.ip());
        if !frame.widen(interface.headers() - HEADERS) {
            return Err(DropReason::Oversized);
        }
        if flow.remote.is_ipv6() {
            frame.mark_ipv6();
        }
        interface.write_datagram(frame.bytes_mut(), flow, self.shared.tx_checksums)
    }

    #[inline]
    fn local_address(&self, flow: &Flow) -> SocketAddr {
        let interface = self.shared.interfaces.towards(flow.remote.ip());
        interface.endpoint(flow.endpoint).unwrap_or(interface.address)
    }
}

impl Port for DpdkPort {
    type Packet = DpdkPacket;

    fn receive(&mut self, now: Duration, burst: &mut Vec<Received<DpdkPacket>>) -> bool {
        self.shared.eal.register_thread();
        if self.shared.requests.load(Relaxed) != 0 {
            self.serve_requests(now);
        }
        let worked = self.outlet.poll(now, &mut self.counters);
        // One burst from the next queue that has any, so that a busy queue starves no other.
        for _ in 0..self.inlets.len() {
            let mut frames = self.inlets[self.next_inlet].receive();
            self.next_inlet = if self.next_inlet + 1 < self.inlets.len() { self.next_inlet + 1 } else { 0 };
            if !frames.is_empty() {
                match self.shared.plain {
                    Some(plain) => {
                        frames.drain(..).for_each(|frame| self.accept_plain(&plain, now, frame, burst))
                    }
                    None => frames.drain(..).for_each(|frame| self.accept(now, frame, burst)),
                }
                return true;
            }
        }
        worked
    }

    #[inline]
    fn allocate(&mut self) -> Option<DpdkPacket> {
        self.shared.eal.register_thread();
        let Some(mut frame) = self.shared.pool.allocate(LONGEST_FRAME) else {
            self.counters.count_drop(DropReason::PoolEmpty);
            return None;
        };
        // With its headers, the frame then starts where the mbuf's data does: on a cache line.
        let start = usize::from(self.longer_headers);
        frame.narrow(start..start + HEADERS + MAX_PAYLOAD);
        Some(DpdkPacket(frame))
    }

    #[inline]
    fn send(&mut self, now: Duration, DpdkPacket(frame): DpdkPacket, length: usize, flow: &Flow) {
        if flow.mac == NO_MAC || !self.shared.gateways.is_empty() {
            self.send_by_next_hop(now, frame, length, flow);
        } else {
            self.send_to_mac(now, frame, length, flow);
        }
    }

    fn flush(&mut self, now: Duration) {
        self.outlet.flush(now, &mut self.counters);
    }

    fn wait(&mut self, _timeout: Duration) {
        std::hint::spin_loop();
    }

    fn steer(&mut self, flow: &Flow, is_wanted: bool) {
        if let Some(requests) = self.shared.rule_requests.get() {
            let is_needed =
                |&queue: &u16| !self.shared.is_rss_known || self.home_worker(flow) != usize::from(queue);
            let queue = self.inlets.first().and_then(RxQueue::number).filter(|_| is_wanted);
            requests.push(flow.remote, queue.filter(is_needed), !is_wanted);
        }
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
        write!(formatter, "DpdkPort({}, {} queues)", self.shared.interfaces.first.address, self.inlets.len())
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
        let mac = link.server.info().mac;
        let (bots, server) = (&mut link.bots_port, &mut link.server_ports[0]);
        let frame = |bots: &mut DpdkPort| {
            let DpdkPacket(mut frame) = bots.allocate().unwrap();
            bots.address(&mut frame, 10, &Flow { mac, ..Flow::to(config.server.address, 0) }).unwrap();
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
}
