//! A worker's side of the network: a burst comes in, is routed and opened, and datagrams go out. It knows no game.
//!
//! RSS knows flows, not places, so the worker that polls a datagram is usually not the one that holds its connection.
//! The buffer then crosses a ring, still sealed.

mod acceptor;
mod connection;
mod device;
mod io;
mod rate_limiter;
mod tap;

use std::time::Duration;

use arrayvec::ArrayVec;
use tickmesh_bits::cache::prefetch;
use tickmesh_pmd::{BURST, Flow, Packet, Port, Received};
use tickmesh_wire::{Class, ClientIndex, Incoming, Reservations, Sequence, classify};

pub use self::acceptor::{Accepted, Acceptor, AcceptorConfig, TOKEN_SPENT};
pub use self::connection::{Connection, Farewell, Label};
pub use self::device::{Device, Inbound, Transmit};
pub use self::io::{Io, RouteChange};
use self::rate_limiter::Lane;
pub use self::rate_limiter::RateLimiter;
pub use self::tap::{Captured, Tap};
use crate::Clock;
use crate::table::ClientTable;

/// What an opened datagram means to the world or the rooms.
pub enum Event<'a> {
    Data(Data<'a>),
    /// The client still lacks its welcome.
    Hello(ClientIndex),
    Disconnect(ClientIndex),
    /// From another node of the mesh, still sealed.
    Peer {
        arrived: Duration,
        flow: Flow,
        datagram: &'a mut [u8],
    },
}

impl Event<'_> {
    pub fn client(&self) -> Option<ClientIndex> {
        match *self {
            Self::Data(Data { client, .. }) | Self::Hello(client) | Self::Disconnect(client) => Some(client),
            Self::Peer { .. } => None,
        }
    }
}

/// The body of a client's data packet.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub client: ClientIndex,
    pub arrived: Duration,
    pub sequence: Sequence,
    pub body: &'a [u8],
}

/// The world and the rooms see it without its port's type, so they are compiled once for all ports.
pub struct Endpoint<D: ?Sized = dyn Transmit> {
    pub connections: ClientTable<Connection>,
    /// Only the first worker has one.
    pub acceptor: Option<Box<Acceptor>>,
    pub io: Io<D>,
}

impl Endpoint {
    /// Takes over a connection that another worker, or the acceptor, has sent here.
    pub fn adopt(&mut self, connection: Box<Connection>) -> ClientIndex {
        let index = connection.index();
        self.io.device.steer(&connection.flow, true);
        self.connections.insert(index, connection);
        index
    }

    /// Ends a connection, with a `farewell` if its client may be listening. Its last messages can still be read.
    pub fn close(&mut self, index: ClientIndex, farewell: Option<Farewell>) -> Box<Connection> {
        let mut connection = self.connections.remove(index);
        self.io.close(&mut connection, farewell);
        self.io.device.steer(&connection.flow, false);
        connection.count_message_drops(&mut self.io.counters);
        self.io.counters.message_bytes_abandoned += connection.link.reliable_backlog() as u64;
        connection
    }

    /// Sends a keep-alive if one is due. Returns whether the client is still there.
    pub fn keep_alive(&mut self, index: ClientIndex) -> bool {
        let connection = &mut self.connections[index];
        self.io.send_control(connection);
        !connection.link.timed_out(self.io.now)
    }

    pub fn welcome(&mut self, index: ClientIndex, welcome: &[u8]) {
        let (Connection { link, flow, .. }, now) = (&mut self.connections[index], self.io.now);
        self.io.send(flow, |out| Some(link.write_welcome(now, out, welcome)));
    }

    /// On the first worker, applies a change that any worker has made.
    pub fn change_route(&mut self, change: RouteChange) {
        self.acceptor
            .as_mut()
            .expect("route changes go to the first worker")
            .change_route(change, &mut self.io);
    }

    /// Decrypts one datagram in place, and handles what concerns only its connection.
    #[inline]
    fn open<'a>(
        &mut self,
        client: ClientIndex,
        arrived: Duration,
        flow: Flow,
        datagram: &'a mut [u8],
    ) -> Option<Event<'a>> {
        let (connection, io) = (&mut self.connections[client], &mut self.io);
        match connection.link.handle_datagram(arrived, flow.remote, datagram) {
            Ok(Incoming::Data { sequence, body }) => {
                connection.follow(flow);
                return Some(Event::Data(Data { client, arrived, sequence, body }));
            }
            Ok(Incoming::Hello(_)) => return Some(Event::Hello(client)),
            Ok(Incoming::Disconnect | Incoming::Farewell { .. }) => return Some(Event::Disconnect(client)),
            Ok(Incoming::KeepAlive) => connection.follow(flow),
            Ok(Incoming::Reply(reply)) => io.send_copy(&flow, reply),
            Ok(Incoming::Moved { to, .. } | Incoming::Reverted { to, .. }) => {
                io.device.steer(&std::mem::replace(&mut connection.flow, flow), false);
                io.device.steer(&flow, true);
                io.counters.rebinds += 1;
                io.route_changes.push(RouteChange::Moved(client, to));
            }
            Ok(Incoming::Welcome(_)) => io.counters.bad_payload += 1,
            Err(reject) => io.rejects.count(reject),
        }
        None
    }
}

impl<P: Port> Endpoint<Device<P>> {
    /// Takes one burst from the port and one from each ring that has any. Returns whether there was anything.
    #[inline]
    pub fn receive(&mut self) -> bool {
        let device = &mut self.io.device;
        let (arrived, length) = (device.receive(self.io.now), device.burst.len());
        if let Some(arrived) = arrived {
            let (mut burst, mut listed) = (std::mem::take(&mut device.burst), ArrayVec::<_, BURST>::new());
            let remotes = burst.iter().map(|received| received.flow.remote);
            self.io.routes.lookup_burst(remotes, |client| listed.push(client.map(ClientIndex)));
            listed.iter().filter_map(|&client| self.connections.get(client?)).for_each(prefetch);
            burst.drain(..).zip(listed).for_each(|(received, listed)| self.route(received, arrived, listed));
            self.io.device.burst = burst;
        }
        let has_forwarded = self.io.device.flush_forwards(length);
        self.io.device.collect_forwards();
        arrived.is_some() || has_forwarded || !self.io.device.inbound.is_empty()
    }

    /// Keeps a datagram for this worker, or forwards it. `listed` is the client at its source address.
    #[inline]
    fn route(&mut self, received: Received<P::Packet>, arrived: Duration, listed: Option<ClientIndex>) {
        let (io, class) = (&mut self.io, classify(received.packet.payload()));
        let client = match class {
            _ if listed == Some(io.peer_index) => listed,
            Ok(Class::Request | Class::Response) => None,
            Ok(Class::Disconnect) => listed,
            Ok(Class::Rebind(index)) if index.0 < io.peer_index.0 => Some(index),
            Ok(Class::Session) if listed.is_some() => listed,
            Ok(Class::Rebind(_) | Class::Session) => return io.counters.no_session += 1,
            Err(reject) => return io.rejects.count(reject),
        };
        let lane = match (class, client) {
            (Ok(Class::Request), None) => Some(Lane::Request),
            (_, None) => Some(Lane::Handshake),
            _ => (client != listed).then_some(Lane::Rebind),
        };
        if lane.is_some_and(|lane| !io.device.limiter.admits(io.now, lane)) {
            io.counters.handshake_budget += 1;
            return;
        }
        let owner = match client {
            None => Some(0),
            // Another node names the worker in the first byte.
            Some(index) if index == io.peer_index => {
                let named = received.packet.payload().first().map(|&worker| usize::from(worker));
                named.filter(|&worker| worker < io.device.workers())
            }
            Some(index) => self.connections.get(index).map(|_| io.worker).or_else(|| io.owner(index)),
        };
        let inbound = Inbound { received, client, arrived };
        match owner {
            Some(owner) if owner == io.worker => io.device.inbound.push(inbound),
            owner => io.device.forward(owner, io.worker, inbound, &mut io.counters),
        }
    }

    /// Handles the received datagrams that have no connection here: it gives handshakes to the acceptor, and
    /// forwards or parks the others. `reserved` keeps places for clients that are expected back.
    pub fn sort_inbound(&mut self, clock: &dyn Clock, reserved: &dyn Reservations) {
        let (mut inbound, io) = (std::mem::take(&mut self.io.device.inbound), &mut self.io);
        let peer_index = io.peer_index;
        let is_stranger = |it: &mut Inbound<_>| {
            it.client.is_none_or(|index| index != peer_index && self.connections.get(index).is_none())
        };
        for mut it in inbound.extract_if(.., is_stranger) {
            let (flow, datagram) = (it.received.flow, it.received.packet.payload_mut());
            match (it.client, self.acceptor.as_deref_mut()) {
                (None, acceptor) => acceptor.expect("handshakes go to the first worker").handle_handshake(
                    clock.unix_seconds(),
                    reserved,
                    flow,
                    datagram,
                    io,
                ),
                (Some(index), Some(acceptor)) if acceptor.is_pending(index) => {
                    acceptor.handle_pending(index, flow, datagram, io);
                }
                (Some(index), _) => io.device.forward(io.owner(index), io.worker, it, &mut io.counters),
            }
        }
        io.device.inbound = inbound;
    }

    /// The clients of the datagrams that wait to be opened.
    pub fn inbound_clients(&self) -> impl Iterator<Item = ClientIndex> {
        self.io.device.inbound.iter().filter_map(|it| it.client)
    }

    /// Opens the datagrams that [`Self::sort_inbound`] has left, and gives `handle` their events, a burst at a time.
    pub fn open_inbound(&mut self, mut handle: impl FnMut(&mut Endpoint, ArrayVec<Event, BURST>)) {
        let mut inbound = std::mem::take(&mut self.io.device.inbound);
        let endpoint: &mut Endpoint = self;
        for burst in inbound.chunks_mut(BURST) {
            burst
                .iter()
                .filter_map(|it| endpoint.connections.get(it.client?))
                .for_each(|it| it.link.prefetch());
            let events = burst.iter_mut().filter_map(|Inbound { received, client, arrived }| {
                let (client, flow, datagram) = ((*client)?, received.flow, received.packet.payload_mut());
                if client == endpoint.io.peer_index {
                    Some(Event::Peer { arrived: *arrived, flow, datagram })
                } else if endpoint.connections.get(client).is_some() {
                    endpoint.open(client, *arrived, flow, datagram)
                } else {
                    // The burst before has ended its connection.
                    endpoint.io.counters.no_session += 1;
                    None
                }
            });
            let events = events.collect();
            handle(endpoint, events);
        }
        inbound.clear();
        self.io.device.inbound = inbound;
    }
}
