//! Handshakes, client indices, addresses, and the connections whose clients have yet to say hello.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use crossbeam_channel::Receiver;
use tickmesh_pmd::Flow;
use tickmesh_sim::Join;
use tickmesh_sim::engine::SpentToken;
use tickmesh_wire::{
    Admission, ClientIndex, FarewellReason, Gate, GateOutcome, Hello, Incoming, MessageLimits, PrivateKey,
    Reject, Reservations, WIRE_VERSION,
};

use super::{Connection, Farewell, Io, RouteChange};
use crate::mesh::Purpose;

/// How long after its expiry a token still counts as spent. A gate checks the expiry only at the request, the mesh
/// is asked later, and the nodes' clocks may differ.
const SPENT_TOKEN_MARGIN_S: u64 = 300;

/// Room for the gate's longest reply.
const REPLY_BYTES: usize = 384;

pub const TOKEN_SPENT: &str = "the token has been used before: ask the backend for a new one";

/// What a client must match, and may send.
#[derive(Clone, Copy)]
pub struct AcceptorConfig {
    pub game: &'static str,
    /// That of a client of the shared world, and that of a client of a room.
    pub hello_hashes: [u64; 2],
    pub max_message_bytes: usize,
    /// A join and its first view cost as much as many snapshots, so in a rush the other clients wait their turn.
    pub joins_per_tick: u32,
}

/// A connection whose hello has been accepted.
pub struct Accepted {
    pub connection: Box<Connection>,
    pub join: Box<Join>,
    pub hello: Hello,
    /// The same client's earlier connection.
    pub replaces: Option<ClientIndex>,
    /// Its token, if that is the backend's.
    pub token: Option<SpentToken>,
}

/// A connection whose client has not said hello, or waits for its turn to join.
struct Pending {
    connection: Box<Connection>,
    join: Box<Join>,
    admitted: Duration,
    token: SpentToken,
    is_of_first_key: bool,
    hello: Option<Hello>,
}

pub struct Acceptor {
    /// For the world or the rooms to take.
    pub accepted: Vec<Accepted>,
    /// The fingerprints of the tokens that earlier runs on this state directory have spent.
    pub spent_before: BTreeSet<u64>,
    /// On a node of a mesh the first key is the mesh's own, which seals redirect and failover tokens and no others.
    pub is_meshed: bool,
    pub is_stopping: bool,
    /// The datagrams handled since the balancer last asked.
    pub handled: u64,
    cannot_save: bool,
    config: AcceptorConfig,
    gate: Gate,
    pending: BTreeMap<u32, Pending>,
    /// The pending connections that wait for their turn, each with the number of ticks before its hello.
    queue: BTreeSet<(u64, u32)>,
    ticks: u64,
    /// By client index: its address, and the one that it last moved from.
    listed: Vec<[Option<SocketAddr>; 2]>,
    new_keys: Receiver<Vec<PrivateKey>>,
}

impl Acceptor {
    pub fn new(config: AcceptorConfig, gate: Gate, new_keys: Receiver<Vec<PrivateKey>>) -> Self {
        Self {
            accepted: Vec::new(),
            spent_before: BTreeSet::new(),
            is_meshed: false,
            is_stopping: false,
            handled: 0,
            cannot_save: false,
            queue: BTreeSet::new(),
            ticks: 0,
            config,
            pending: BTreeMap::new(),
            listed: vec![[None; 2]; gate.index_limit() as usize],
            gate,
            new_keys,
        }
    }

    /// From now on denies new clients, as a draining node does.
    pub fn deny_all(&mut self) {
        self.gate.close();
    }

    /// The work of one tick. Nobody joins while the node `cannot_save`.
    pub fn tick(&mut self, unix_seconds: u64, cannot_save: bool, io: &mut Io) {
        self.cannot_save = cannot_save;
        self.gate.expire(io.now, unix_seconds);
        let mut silent = Vec::new();
        for Pending { connection, admitted, hello, .. } in self.pending.values_mut() {
            io.send_control(connection);
            // Keep-alives do not put this off: without a hello, the token's timeout runs from admission.
            let waited = connection.link.last_heard() + io.now.saturating_sub(*admitted);
            if connection.link.timed_out(if hello.is_some() { io.now } else { waited }) {
                silent.push(connection.index());
            }
        }
        io.counters.timeouts += silent.len() as u64;
        for index in silent {
            self.close(index, Some((FarewellReason::Refused, "no hello came")), io);
        }
        self.ticks += 1;
        for _ in 0..self.config.joins_per_tick {
            let Some((_, index)) = self.queue.pop_first() else { break };
            if let Some(hello) = self.pending.get_mut(&index).and_then(|pending| pending.hello.take()) {
                self.accept(ClientIndex(index), hello, io);
            }
        }
    }

    pub fn close_pending(&mut self, io: &mut Io) {
        while let Some(&index) = self.pending.keys().next() {
            self.close(ClientIndex(index), Some((FarewellReason::Shutdown, "")), io);
        }
    }

    pub fn is_pending(&self, index: ClientIndex) -> bool {
        self.pending.contains_key(&index.0)
    }

    /// Handles a request, a response, or a disconnect from an address without a connection.
    pub(super) fn handle_handshake(
        &mut self,
        unix_seconds: u64,
        reserved: &dyn Reservations,
        flow: Flow,
        datagram: &mut [u8],
        io: &mut Io,
    ) {
        if self.is_stopping {
            io.counters.handshake_budget += 1;
            return;
        }
        self.handled += 1;
        // Not left to the tick, since a request can come before a node's first.
        self.new_keys.try_iter().for_each(|keys| self.gate.set_keys(keys));
        let mut reply = [0; REPLY_BYTES];
        match self.gate.handle_datagram_with(
            reserved,
            io.now,
            unix_seconds,
            flow.remote,
            datagram,
            &mut reply,
        ) {
            Ok(GateOutcome::Reply(length)) => io.send_copy(&flow, &reply[..length]),
            Ok(GateOutcome::Denied(length)) => {
                io.counters.denied += 1;
                io.send_copy(&flow, &reply[..length]);
            }
            Ok(GateOutcome::Admitted(admission)) => self.admit(admission, flow, io),
            Ok(GateOutcome::Abandoned) => io.counters.disconnects += 1,
            Err(reject) => io.rejects.count(reject),
        }
    }

    fn admit(&mut self, admission: Admission, flow: Flow, io: &mut Io) {
        let Admission { mut link, client_index: index, client_id, user_data, is_of_first_key, .. } =
            admission;
        io.counters.tokens_without_issue_time += u64::from(!admission.has_issue_time);
        io.routes.set_owner(index.0, Some(io.worker));
        if self.is_pending(index) {
            self.change_route(RouteChange::Moved(index, flow.remote), io);
        } else {
            self.listed[index.as_usize()] = [Some(flow.remote), None];
            io.list(flow.remote, index);
        }
        let inbound =
            MessageLimits { max_message_bytes: self.config.max_message_bytes, ..MessageLimits::default() };
        link.set_message_limits(MessageLimits::default(), inbound);
        let join = Box::new(Join { client_id, user_data });
        let mut connection = Connection::new(link, flow, &join);
        io.send_control(&mut connection);
        let expires = admission.token_expires.saturating_add(SPENT_TOKEN_MARGIN_S);
        let token = SpentToken { fingerprint: admission.token_fingerprint, expires };
        self.pending.insert(
            index.0,
            Pending { connection, join, admitted: io.now, token, is_of_first_key, hello: None },
        );
    }

    pub(super) fn handle_pending(
        &mut self,
        index: ClientIndex,
        flow: Flow,
        datagram: &mut [u8],
        io: &mut Io,
    ) {
        let connection = &mut self.pending.get_mut(&index.0).expect("the connection is pending").connection;
        let incoming = connection.link.handle_datagram(io.now, flow.remote, datagram);
        if incoming.is_ok() {
            self.gate.mark_heard(index);
        }
        match incoming {
            Ok(Incoming::Hello(hello)) => self.handle_hello(index, hello, io),
            Ok(Incoming::Disconnect | Incoming::Farewell { .. }) => {
                io.counters.disconnects += 1;
                self.close(index, None, io);
            }
            Ok(Incoming::KeepAlive) => {}
            Ok(Incoming::Reply(reply)) => io.send_copy(&flow, reply),
            Ok(Incoming::Moved { to, .. } | Incoming::Reverted { to, .. }) => {
                connection.flow = flow;
                io.counters.rebinds += 1;
                self.change_route(RouteChange::Moved(index, to), io);
            }
            Ok(_) => io.counters.bad_payload += 1,
            Err(reject) => io.rejects.count(reject),
        }
    }

    fn handle_hello(&mut self, index: ClientIndex, hello: Hello, io: &mut Io) {
        let pending = self.pending.get_mut(&index.0).expect("the connection is pending");
        // A client that follows its avatar from another node is in play already, and does not wait.
        if Purpose::of(&pending.join) == Purpose::Redirect {
            self.accept(index, hello, io);
        } else if pending.hello.replace(hello).is_none() {
            self.queue.insert((self.ticks, index.0));
        }
    }

    fn accept(&mut self, index: ClientIndex, hello: Hello, io: &mut Io) {
        if let Some((reason, text)) = self.refusal(index, &hello) {
            io.counters.refused += 1;
            return self.close(index, Some((reason, &text)), io);
        }
        let pending = &self.pending[&index.0];
        let is_join = Purpose::of(&pending.join) == Purpose::Join;
        // A client that has been replaced still holds the mesh's tokens, which must not win its avatar back.
        if !is_join
            && self.gate.incumbent(index).is_some_and(|address| address != pending.connection.flow.remote)
        {
            return io.rejects.count(Reject::ClientConnected);
        }
        let Pending { connection, join, token, .. } = self.pending.remove(&index.0).expect("it is pending");
        let (replaces, token) = (self.gate.confirm(index), (is_join || !self.is_meshed).then_some(token));
        self.accepted.push(Accepted { connection, join, hello, replaces, token });
    }

    /// Why the client of a pending connection may not play, if it may not.
    fn refusal(&self, index: ClientIndex, hello: &Hello) -> Option<(FarewellReason, String)> {
        let (AcceptorConfig { game, hello_hashes, .. }, pending) = (self.config, &self.pending[&index.0]);
        let is_from_node = self.is_meshed && Purpose::of(&pending.join) != Purpose::Join;
        let refused = |text: &str| Some((FarewellReason::Refused, text.to_owned()));
        if hello.wire_version != WIRE_VERSION {
            let text = format!("the server speaks version {WIRE_VERSION}, the client {}", hello.wire_version);
            Some((FarewellReason::WireVersion, text))
        } else if !hello_hashes.contains(&hello.schema_hash) {
            let (ours, theirs) = (hello_hashes[0], hello.schema_hash);
            let text = format!(
                "the server runs {game} with schema {ours:016x}, the client has {theirs:016x}: its types or its version differ"
            );
            Some((FarewellReason::Schema, text))
        } else if self.is_meshed && is_from_node != pending.is_of_first_key {
            refused(
                "the token is sealed with the wrong key: the backend's key is for joins, and the mesh's for its nodes",
            )
        } else if self.spent_before.contains(&pending.token.fingerprint) {
            refused(TOKEN_SPENT)
        } else if self.cannot_save && !is_from_node && self.gate.incumbent(index).is_none() {
            refused("the server cannot save its world just now: try again later")
        } else {
            None
        }
    }

    fn close(&mut self, index: ClientIndex, farewell: Option<Farewell>, io: &mut Io) {
        // The index is released only in the next exchange, and the gate must not admit to it meanwhile.
        self.gate.mark_heard(index);
        io.close(&mut self.pending.remove(&index.0).expect("the connection is pending").connection, farewell);
    }

    pub(super) fn change_route(&mut self, change: RouteChange, io: &mut Io) {
        match change {
            RouteChange::Closed(index) => {
                self.gate.release(index);
                for address in std::mem::take(&mut self.listed[index.as_usize()]).into_iter().flatten() {
                    self.unlist(index, address, io);
                }
            }
            RouteChange::Moved(index, address) => {
                // The connection may have ended since, on another worker whose word came first.
                let [Some(current), previous] = self.listed[index.as_usize()] else { return };
                self.gate.rebound(index, address);
                if let Some(previous) = previous {
                    self.unlist(index, previous, io);
                }
                // The last address stays listed, so that traffic from it can undo the move.
                self.listed[index.as_usize()] = [Some(address), Some(current)];
                io.list(address, index);
            }
        }
    }

    fn unlist(&self, index: ClientIndex, address: SocketAddr, io: &mut Io) {
        match self.gate.holder(address) {
            Some(holder) => io.list(address, holder),
            None => io.routes.remove(address, index.0),
        }
    }
}
