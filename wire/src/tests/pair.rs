//! A client and a server joined by a seeded, faulty network.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use super::server::{PROTOCOL_ID, address, ms, server_address, written};
use crate::link::{Established, Side};
use crate::netcode::crypto::{Key, KeyPair, Purpose, Random};
use crate::netcode::packet::Kind;
use crate::*;

pub const TICK: Duration = ms(10);
pub const NOW: Duration = Duration::ZERO;

/// A client's link and a server's, as if after a handshake, both counting from `first_sequence`.
pub fn links_at(now: Duration, first_sequence: u64) -> (Link, Link) {
    let link = |side, remote| {
        let keys = KeyPair { to_server: Key([1; 32]), to_client: Key([2; 32]) };
        let (client_index, timeout) = (ClientIndex(3), Some(ms(5000)));
        let next_sequence = first_sequence;
        Link::new(
            now,
            Established {
                side,
                protocol_id: PROTOCOL_ID,
                keys,
                remote,
                client_index,
                max_clients: 8,
                timeout,
                next_sequence,
            },
        )
    };
    (
        link(Side::Client { admitted_by: 0 }, server_address()),
        link(Side::Server { rebind_secret: [3; 16] }, address(1)),
    )
}

pub fn links() -> (Link, Link) {
    links_at(NOW, 1)
}

pub fn data(link: &mut Link, now: Duration, body: &[u8]) -> Vec<u8> {
    written(|out| link.write_data(now, out, usize::MAX, |_, room| cursor::Writer::new(room).put(body).len()))
}

pub fn control(link: &mut Link, now: Duration) -> Vec<u8> {
    written(|out| link.write_control(now, out).unwrap())
}

/// An authentic payload of any contents.
pub fn raw(link: &mut Link, payload: &[u8]) -> Vec<u8> {
    written(|out| link.write_packet(NOW, Kind::Payload, &[], payload, out))
}

/// Hands a link a datagram from its peer's address, and acknowledges any data.
pub fn deliver(link: &mut Link, now: Duration, datagram: &[u8]) -> Result<(), Reject> {
    if let Incoming::Data { sequence, .. } =
        link.handle_datagram(now, link.remote(), &mut datagram.to_vec())?
    {
        link.acknowledge(sequence);
    }
    Ok(())
}

#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub latency_ms: u64,
    pub jitter_ms: u64,
    pub loss_percent: u64,
    pub duplicate_percent: u64,
}

pub const ROUGH: Faults = Faults { latency_ms: 30, jitter_ms: 60, loss_percent: 20, duplicate_percent: 10 };

pub struct End {
    pub link: Link,
    /// Ticks between data packets.
    pub interval: u64,
    pub message_budget: usize,
    /// Message-only packets that it may add each tick.
    pub extra_packets: usize,
    pub acknowledges: bool,
    pub polls: bool,
    pub stored: Vec<Sequence>,
    pub acked: Vec<Sequence>,
    pub reliable: Vec<Vec<u8>>,
    pub unreliable: Vec<Vec<u8>>,
}

impl End {
    fn new(link: Link) -> Self {
        let (stored, acked, reliable, unreliable) = Default::default();
        Self {
            link,
            interval: 3,
            message_budget: 200,
            extra_packets: 8,
            acknowledges: true,
            polls: true,
            stored,
            acked,
            reliable,
            unreliable,
        }
    }

    fn transmit(&mut self, now: Duration, tick: u64) -> Vec<Vec<u8>> {
        self.acked.extend(std::iter::from_fn(|| self.link.poll_acked()));
        while let Some((delivery, message)) = self.polls.then(|| self.link.poll_message()).flatten() {
            let inbox =
                if delivery == Delivery::Reliable { &mut self.reliable } else { &mut self.unreliable };
            inbox.push(message.to_vec());
        }
        let mut datagrams = Vec::new();
        if tick.is_multiple_of(self.interval) {
            let body = |_, room: &mut [u8]| cursor::Writer::new(room).put(b"body").len();
            datagrams.push(written(|out| self.link.write_data(now, out, self.message_budget, body)));
        }
        while datagrams.len() < self.extra_packets && self.link.has_messages_due(now) {
            datagrams.push(data(&mut self.link, now, &[]));
        }
        while self.link.wants_control(now) {
            datagrams.push(control(&mut self.link, now));
        }
        datagrams
    }
}

pub struct Pair {
    pub now: Duration,
    pub client: End,
    pub server: End,
    pub client_address: SocketAddr,
    pub faults: Faults,
    pub dropped_from_server: u64,
    tick: u64,
    random: Random,
    /// By arrival time and a tie-breaker: source, destination and bytes.
    in_flight: BTreeMap<(Duration, u64), (SocketAddr, SocketAddr, Vec<u8>)>,
}

impl Pair {
    pub fn new(seed: u8, faults: Faults) -> Self {
        Self::starting_at(seed, faults, NOW, 1)
    }

    pub fn starting_at(seed: u8, faults: Faults, now: Duration, first_sequence: u64) -> Self {
        let (client, server) = links_at(now, first_sequence);
        let (client, server, random) =
            (End::new(client), End::new(server), Random::new([seed; 32], Purpose::Gate));
        Self {
            now,
            client,
            server,
            client_address: address(1),
            faults,
            dropped_from_server: 0,
            tick: 0,
            random,
            in_flight: BTreeMap::new(),
        }
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        u64::from_le_bytes(self.random.bytes()) % limit
    }

    pub fn run(&mut self, time: Duration) {
        (0..time.as_millis() / TICK.as_millis()).for_each(|_| self.step());
    }

    pub fn step(&mut self) {
        for datagram in self.client.transmit(self.now, self.tick) {
            self.send(self.client_address, server_address(), datagram);
        }
        for datagram in self.server.transmit(self.now, self.tick) {
            self.send(server_address(), self.server.link.remote(), datagram);
        }
        self.now += TICK;
        self.tick += 1;
        while let Some(entry) = self.in_flight.first_entry().filter(|entry| entry.key().0 <= self.now) {
            let (from, to, datagram) = entry.remove();
            self.receive(from, to, datagram);
        }
    }

    fn send(&mut self, from: SocketAddr, to: SocketAddr, datagram: Vec<u8>) {
        assert!(datagram.len() <= MAX_DATAGRAM_BYTES);
        if self.below(100) < self.faults.loss_percent {
            self.dropped_from_server += u64::from(from == server_address());
            return;
        }
        for _ in 0..1 + u64::from(self.below(100) < self.faults.duplicate_percent) {
            let arrival = self.now + ms(self.faults.latency_ms + self.below(self.faults.jitter_ms + 1));
            let order = self.below(u64::MAX);
            self.in_flight.insert((arrival, order), (from, to, datagram.clone()));
        }
    }

    fn receive(&mut self, from: SocketAddr, to: SocketAddr, mut datagram: Vec<u8>) {
        let end = match to {
            _ if to == server_address() => &mut self.server,
            _ if to == self.client_address => &mut self.client,
            _ => return,
        };
        match end.link.handle_datagram(self.now, from, &mut datagram) {
            Ok(Incoming::Data { sequence, .. }) if end.acknowledges => {
                end.link.acknowledge(sequence);
                end.stored.push(sequence);
            }
            Ok(Incoming::Reply(reply)) => self.send(to, from, reply.to_vec()),
            Ok(_)
            | Err(Reject::Replayed | Reject::WrongAddress | Reject::RebindTooSoon | Reject::WrongChallenge) =>
                {}
            Err(reject) => panic!("an honest packet was rejected: {reject}"),
        }
    }
}
