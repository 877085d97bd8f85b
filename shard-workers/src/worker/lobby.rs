//! The first worker's other job: handshakes, client indices, the address table, and clients before their hello.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use crossbeam_channel::Receiver;
use tickmesh_aoi::max_testimony_bytes;
use tickmesh_pmd::{Flow, Packet, Port, Received};
use tickmesh_rss::AddressTable;
use tickmesh_sim::engine::{SpentToken, schema_hash};
use tickmesh_sim::{Data, Game, Join};
use tickmesh_wire::{
    Admission, ClientIndex, FarewellReason, Gate, GateConfig, Hello, Incoming, Link, MAX_MESSAGE_BYTES,
    MessageLimits, PrivateKey, Reject, Reservations, Verdict, WIRE_VERSION,
};

use super::exchange::Parcel;
use super::unclaimed::Unclaimed;
use super::{Worker, transmit};
use crate::session::{Purpose, Session};
use crate::{Access, Clock, Counters, Settings};

/// How long after its expiry a token still counts as spent. A gate checks the expiry only at the request, the mesh
/// is asked later, and the nodes' clocks may differ.
const SPENT_TOKEN_MARGIN_S: u64 = 300;

/// Room for the gate's longest reply.
const REPLY_BYTES: usize = 384;

pub const TOKEN_SPENT: &str = "the token has been used before: ask the backend for a new one";

/// A connected client that has not said hello.
struct Guest {
    link: Link,
    flow: Flow,
    join: Box<Join>,
    admitted: Duration,
    token: SpentToken,
    is_of_first_key: bool,
}

/// An avatar that waits for its player keeps that player's place.
impl Reservations for Unclaimed {
    fn count(&self) -> usize {
        self.waiting()
    }

    fn contains(&self, client_id: u64) -> bool {
        self.avatar_of(client_id).is_some()
    }
}

pub struct Lobby {
    gate: Gate,
    guests: BTreeMap<u32, Guest>,
    /// By client index: its address, and the one that it last moved from.
    listed: Vec<[Option<SocketAddr>; 2]>,
    /// The fingerprints of the tokens that earlier runs on this state directory have spent.
    pub spent_before: BTreeSet<u64>,
    schema_hash: Option<u64>,
    stop_requests: Receiver<()>,
    new_keys: Receiver<Vec<PrivateKey>>,
}

impl Lobby {
    pub fn new(
        settings: &Settings,
        access: &Access,
        seed: [u8; 32],
        stop_requests: Receiver<()>,
        new_keys: Receiver<Vec<PrivateKey>>,
    ) -> Self {
        let config = GateConfig {
            key: access.key.clone(),
            protocol_id: access.protocol_id,
            public_addresses: access.addresses.clone(),
            max_clients: settings.max_clients,
            takeover: settings.takeover,
        };
        let mut gate = Gate::new(config, seed);
        gate.refuse_issued_before(settings.tokens_since);
        let listed = vec![[None; 2]; gate.index_limit() as usize];
        Self {
            gate,
            guests: BTreeMap::new(),
            listed,
            spent_before: BTreeSet::new(),
            schema_hash: None,
            stop_requests,
            new_keys,
        }
    }

    pub fn index_limit(&self) -> usize {
        self.listed.len()
    }

    pub fn close(&mut self) {
        self.gate.close();
    }

    pub fn has_guest(&self, index: ClientIndex) -> bool {
        self.guests.contains_key(&index.0)
    }

    /// Why the token of a guest does not let it play, if it does not. On a node of a mesh the first key is the
    /// mesh's own, which seals the tokens for crossings and failover, and no others.
    fn token_refusal(&self, index: ClientIndex, is_meshed: bool, cannot_save: bool) -> Option<&'static str> {
        let guest = self.guests.get(&index.0)?;
        let is_from_node = is_meshed && Purpose::of(&guest.join) != Purpose::Join;
        if is_meshed && is_from_node != guest.is_of_first_key {
            Some(
                "the token is sealed with the wrong key: the backend's key is for joins, and the mesh's for its nodes",
            )
        } else if self.spent_before.contains(&guest.token.fingerprint) {
            Some(TOKEN_SPENT)
        } else if cannot_save && !is_from_node && self.gate.incumbent(index).is_none() {
            Some("the server cannot save its world just now: try again later")
        } else {
            None
        }
    }

    /// Frees the index and the addresses of a session that has ended.
    pub fn release(&mut self, index: ClientIndex, addresses: &AddressTable, counters: &mut Counters) {
        self.gate.release(index);
        for address in std::mem::take(&mut self.listed[index.as_usize()]).into_iter().flatten() {
            self.unlist(index, address, addresses, counters);
        }
    }

    /// Lists a session at the address that it has moved to. The last stays, so that traffic from it can undo the move.
    pub fn relist(
        &mut self,
        index: ClientIndex,
        address: SocketAddr,
        addresses: &AddressTable,
        counters: &mut Counters,
    ) {
        // The session may have ended since, on another worker whose word came first.
        let [Some(current), previous] = self.listed[index.as_usize()] else { return };
        self.gate.rebound(index, address);
        if let Some(previous) = previous {
            self.unlist(index, previous, addresses, counters);
        }
        self.list(index, [Some(address), Some(current)], addresses, counters);
    }

    fn list(
        &mut self,
        index: ClientIndex,
        listing: [Option<SocketAddr>; 2],
        addresses: &AddressTable,
        counters: &mut Counters,
    ) {
        self.listed[index.as_usize()] = listing;
        counters.address_table_full +=
            u64::from(listing[0].is_some_and(|address| addresses.insert(address, index.0).is_err()));
    }

    fn unlist(
        &self,
        index: ClientIndex,
        address: SocketAddr,
        addresses: &AddressTable,
        counters: &mut Counters,
    ) {
        match self.gate.holder(address) {
            Some(heir) => {
                counters.address_table_full += u64::from(addresses.insert(address, heir.0).is_err())
            }
            None => addresses.remove(address, index.0),
        }
    }
}

impl<G: Game, P: Port> Worker<G, P> {
    /// The lobby's work of one tick. Returns whether the node has been asked to stop.
    pub(super) fn tend_lobby(&mut self, clock: &impl Clock) -> bool {
        let Some(lobby) = &mut self.lobby else { return false };
        let now = self.watch.now;
        lobby.gate.expire(now, clock.unix_seconds());
        lobby.new_keys.try_iter().for_each(|keys| lobby.gate.set_keys(keys));
        let mut silent = Vec::new();
        for guest in lobby.guests.values_mut() {
            transmit::control(&mut self.port, now, &mut guest.link, &guest.flow);
            // Keep-alives do not put this off: without a hello, the token's timeout runs from admission.
            if guest.link.timed_out(guest.link.last_heard() + now.saturating_sub(guest.admitted)) {
                silent.push(guest.link.client_index());
            }
        }
        let stop = lobby.stop_requests.try_recv().is_ok();
        for index in silent {
            self.totals.counters.timeouts += 1;
            self.turn_away(index, Some((FarewellReason::Refused, "no hello came")));
        }
        stop
    }

    /// Handles a request, a response, or a disconnect from an address without a session.
    pub(super) fn handle_handshake(
        &mut self,
        clock: &impl Clock,
        Received { flow, mut packet }: Received<P::Packet>,
    ) {
        let (lobby, counters) =
            (self.lobby.as_mut().expect("handshakes go to the first worker"), &mut self.totals.counters);
        if self.closing || self.verdict.stop {
            counters.handshake_budget += 1;
            return;
        }
        let (now, mut reply) = (self.watch.now, [0; REPLY_BYTES]);
        match lobby.gate.handle_datagram_with(
            &self.unclaimed,
            now,
            clock.unix_seconds(),
            flow.remote,
            packet.payload_mut(),
            &mut reply,
        ) {
            Ok(ref verdict @ (Verdict::Reply(length) | Verdict::Denied(length))) => {
                counters.denied += u64::from(matches!(verdict, Verdict::Denied(_)));
                transmit::copy(&mut self.port, now, &flow, &reply[..length]);
            }
            Ok(Verdict::Admitted(Admission {
                mut link,
                client_index,
                client_id,
                user_data,
                token_fingerprint,
                token_expires,
                is_of_first_key,
                has_issue_time,
            })) => {
                counters.tokens_without_issue_time += u64::from(!has_issue_time);
                self.addresses.set_owner(client_index.0, Some(self.me));
                if lobby.has_guest(client_index) {
                    lobby.relist(client_index, flow.remote, &self.addresses, counters);
                } else {
                    lobby.list(client_index, [Some(flow.remote), None], &self.addresses, counters);
                }
                // In a room, the one message that a client sends is its whole world.
                let largest = match self.rooms {
                    Some(_) => MAX_MESSAGE_BYTES,
                    None => self
                        .settings
                        .max_message_bytes
                        .min((G::Message::MAX_BITS / 8).saturating_add(64))
                        .max(max_testimony_bytes::<G::Entity>()),
                };
                link.set_message_limits(
                    MessageLimits::default(),
                    MessageLimits { max_message_bytes: largest, ..MessageLimits::default() },
                );
                transmit::control(&mut self.port, now, &mut link, &flow);
                let join = Box::new(Join { client_id, user_data });
                let expires = token_expires.saturating_add(SPENT_TOKEN_MARGIN_S);
                let token = SpentToken { fingerprint: token_fingerprint, expires };
                lobby.guests.insert(
                    client_index.0,
                    Guest { link, flow, join, admitted: now, token, is_of_first_key },
                );
            }
            Ok(Verdict::Abandoned) => counters.disconnects += 1,
            Err(reject) => self.totals.rejects.count(reject),
        }
    }

    /// Handles a datagram for a client that has not said hello.
    pub(super) fn handle_guest(
        &mut self,
        index: ClientIndex,
        Received { flow, mut packet }: Received<P::Packet>,
    ) {
        let Some(lobby) = &mut self.lobby else { return };
        let Some(guest) = lobby.guests.get_mut(&index.0) else { return };
        let incoming = guest.link.handle_datagram(self.watch.now, flow.remote, packet.payload_mut());
        if incoming.is_ok() {
            lobby.gate.mark_heard(index);
        }
        match incoming {
            Ok(Incoming::Hello(hello)) => self.greet(index, &hello),
            Ok(Incoming::Disconnect | Incoming::Farewell { .. }) => {
                self.totals.counters.disconnects += 1;
                self.turn_away(index, None);
            }
            Ok(Incoming::KeepAlive) => {}
            Ok(Incoming::Reply(reply)) => transmit::copy(&mut self.port, self.watch.now, &flow, reply),
            Ok(Incoming::Moved { to, .. } | Incoming::Reverted { to, .. }) => {
                guest.flow = flow;
                self.totals.counters.rebinds += 1;
                lobby.relist(index, to, &self.addresses, &mut self.totals.counters);
            }
            Ok(_) => self.totals.counters.bad_payload += 1,
            Err(reject) => self.totals.rejects.count(reject),
        }
    }

    fn greet(&mut self, index: ClientIndex, hello: &Hello) {
        let Some(lobby) = &mut self.lobby else { return };
        let schema_hash = *lobby.schema_hash.get_or_insert_with(schema_hash::<G>);
        let refusal = if hello.wire_version != WIRE_VERSION {
            Some((
                FarewellReason::WireVersion,
                format!("the server speaks version {WIRE_VERSION}, the client {}", hello.wire_version),
            ))
        } else if hello.schema_hash != schema_hash {
            let theirs = hello.schema_hash;
            Some((
                FarewellReason::Schema,
                format!(
                    "the server runs {} with schema {schema_hash:016x}, the client has {theirs:016x}",
                    G::NAME
                ),
            ))
        } else {
            let cannot_save = self.reporter.progress.cannot_save();
            lobby
                .token_refusal(index, self.border.is_some(), cannot_save)
                .map(|text| (FarewellReason::Refused, text.to_owned()))
        };
        if let Some((reason, text)) = refusal {
            self.totals.counters.refused += 1;
            return self.turn_away(index, Some((reason, &text)));
        }
        // A client that has been replaced still holds the mesh's tokens, which must not win its avatar back.
        if let Some((guest, incumbent)) = lobby.guests.get(&index.0).zip(lobby.gate.incumbent(index))
            && Purpose::of(&guest.join) != Purpose::Join
            && guest.flow.remote != incumbent
        {
            return self.totals.rejects.count(Reject::ClientConnected);
        }
        let Some(Guest { link, flow, join, token, .. }) = lobby.guests.remove(&index.0) else { return };
        let is_from_backend = self.border.is_none() || Purpose::of(&join) == Purpose::Join;
        let mut session = Session::new(link, flow, join, lobby.gate.confirm(index), hello, &self.settings);
        session.token = is_from_backend.then_some(token);
        if self.rooms.is_some() {
            return self.send_to_room(Box::new(session), hello.audit);
        }
        self.send_session(self.port.home_worker(&flow), Box::new(session));
    }

    fn turn_away(&mut self, index: ClientIndex, farewell: Option<(FarewellReason, &str)>) {
        let Some(lobby) = &mut self.lobby else { return };
        let Some(mut guest) = lobby.guests.remove(&index.0) else { return };
        // The index is released only in the next exchange, and the gate must not admit to it meanwhile.
        lobby.gate.mark_heard(index);
        if let Some((reason, text)) = farewell {
            transmit::farewell(&mut self.port, self.watch.now, &mut guest.link, &guest.flow, reason, text);
        }
        self.addresses.set_owner(index.0, None);
        self.exchange.stage(0, Parcel::Released(index));
    }

    pub(super) fn dismiss_guests(&mut self) {
        while let Some(&index) = self.lobby.as_ref().and_then(|lobby| lobby.guests.keys().next()) {
            self.turn_away(ClientIndex(index), Some((FarewellReason::Shutdown, "")));
        }
    }
}
