//! Taking datagrams from the port and from other workers, and bringing each to its session.
//!
//! RSS knows flows, not places, so the worker that polls a datagram is usually not its session's owner. The
//! buffer then crosses a ring, still sealed.

use std::time::Duration;

use tickmesh_pmd::{BURST, Flow, Packet, Port, Received};
use tickmesh_sim::Game;
use tickmesh_wire::cache::prefetch;
use tickmesh_wire::{Class, ClientIndex, Incoming, classify};

use super::exchange::Parcel;
use super::turnstile::Lane;
use super::{PARKING, Worker, transmit};
use crate::session::{Session, Standing};
use crate::{Clock, Phase};

/// How many datagrams ahead a session's memory is asked for.
const LOOKAHEAD: usize = 4;

/// A datagram whose addressee is known.
pub struct Inbound<B> {
    received: Received<B>,
    /// `None` for the gate.
    client: Option<ClientIndex>,
    /// When it was polled, so that the hop between workers does not count as ping.
    arrived: Duration,
}

impl<G: Game, P: Port> Worker<G, P> {
    /// Handles one burst from the port and from each ring. Returns whether there was anything.
    #[inline]
    pub(super) fn receive(&mut self, clock: &impl Clock) -> bool {
        let polled = self.port.receive(self.watch.now, &mut self.burst);
        if polled {
            let (mut burst, mut listed) = (std::mem::take(&mut self.burst), [None; BURST]);
            let mut places = listed.iter_mut();
            let note = |client: Option<u32>| {
                places.next().into_iter().for_each(|place| *place = client.map(ClientIndex))
            };
            self.addresses.lookup_burst(burst.iter().map(|received| received.flow.remote), note);
            listed.iter().flatten().for_each(|&index| self.roster.prefetch_entry(index));
            burst.drain(..).zip(listed).for_each(|(received, listed)| self.address(received, listed));
            self.burst = burst;
            self.flush_forwards();
        }
        let own = self.inbound.len();
        self.forward.collect(BURST, &mut self.inbound);
        for Inbound { received, client, .. } in &self.inbound[own..] {
            // These were last in another core's cache.
            received.packet.payload().first_chunk::<32>().into_iter().for_each(prefetch);
            client.iter().for_each(|&index| self.roster.prefetch_entry(index));
        }
        if !polled && self.inbound.is_empty() {
            return false;
        }
        self.watch.lap(clock, Phase::Receive);
        self.open_inbound(clock);
        true
    }

    /// Looks again at the datagrams that came before their sessions did.
    pub(super) fn unpark(&mut self, clock: &impl Clock) {
        let mut waiting = self.parked.len();
        while waiting > 0 {
            self.inbound.extend(self.parked.drain(..waiting.min(BURST)));
            waiting -= waiting.min(BURST);
            self.open_inbound(clock);
        }
    }

    #[inline]
    fn address(&mut self, received: Received<P::Packet>, listed: Option<ClientIndex>) {
        let class = classify(received.packet.payload());
        let client = match class {
            _ if self.is_embassy(listed) => listed,
            Ok(Class::Request | Class::Response) => None,
            Ok(Class::Disconnect) => listed,
            Ok(Class::Rebind(index)) if self.is_embassy(Some(index)) => {
                return self.totals.counters.no_session += 1;
            }
            Ok(Class::Rebind(index)) => Some(index),
            Ok(Class::Session) => match listed {
                None => return self.totals.counters.no_session += 1,
                client => client,
            },
            Err(reject) => return self.totals.rejects.count(reject),
        };
        let lane = match (class, client) {
            (Ok(Class::Request), None) => Some(Lane::Request),
            (_, None) => Some(Lane::Handshake),
            _ => (client != listed).then_some(Lane::Rebind),
        };
        if lane.is_some_and(|lane| !self.turnstile.admits(self.watch.now, lane)) {
            return self.totals.counters.handshake_budget += 1;
        }
        let inbound = Inbound { received, client, arrived: self.watch.now };
        let owner = |index: ClientIndex| {
            self.roster.get(index).map(|_| self.me).or_else(|| self.addresses.owner(index.0))
        };
        match client.map_or(Some(0), owner) {
            Some(owner) if owner == self.me => self.inbound.push(inbound),
            owner => self.pass_on(owner, inbound),
        }
    }

    #[inline]
    fn pass_on(&mut self, owner: Option<usize>, inbound: Inbound<P::Packet>) {
        match owner {
            None => self.totals.counters.no_session += 1,
            Some(owner) if owner != self.me => {
                self.totals.counters.forwarded += 1;
                self.forward.stage(owner, inbound);
            }
            Some(_) if self.parked.len() < PARKING => self.parked.push_back(inbound),
            Some(_) => self.totals.counters.parking_full += 1,
        }
    }

    #[inline]
    fn flush_forwards(&mut self) {
        self.forward.flush();
        self.totals.counters.forward_ring_full += self.forward.discard_staged();
    }

    fn open_inbound(&mut self, clock: &impl Clock) {
        let mut batch = std::mem::take(&mut self.inbound);
        let sessions = || batch.iter().filter_map(|inbound| self.roster.get(inbound.client?));
        // As for serving, the pages of a whole burst are translated side by side.
        sessions().for_each(|session| session.intent.prefetch_head());
        sessions().for_each(|session| session.link.prefetch());
        sessions().take(LOOKAHEAD).for_each(Session::prefetch_for_opening);
        let mut waiting = batch.drain(..);
        while let Some(inbound) = waiting.next() {
            let ahead = |places: usize| self.roster.get(waiting.as_slice().get(places)?.client?);
            ahead(LOOKAHEAD - 1).into_iter().for_each(Session::prefetch_for_opening);
            ahead(1).inspect(|session| session.intent.inputs.prefetch_vacancy());
            match inbound.client {
                Some(index) if self.roster.get(index).is_some() => self.open(index, inbound),
                Some(index) if self.lobby.as_ref().is_some_and(|lobby| lobby.has_guest(index)) => {
                    self.handle_guest(index, inbound.received);
                }
                client if self.is_embassy(client) => self.pass_to_embassy(inbound.arrived, inbound.received),
                Some(index) => self.pass_on(self.addresses.owner(index.0), inbound),
                None => self.handle_handshake(clock, inbound.received),
            }
        }
        drop(waiting);
        self.inbound = batch;
        self.flush_forwards();
        if self.stage != super::Stage::Replicating {
            self.port.flush(self.watch.now);
        }
        self.watch.lap(clock, Phase::Open);
    }

    #[inline]
    fn open(&mut self, index: ClientIndex, inbound: Inbound<P::Packet>) {
        let Inbound { received: Received { flow, mut packet }, arrived, .. } = inbound;
        let (Some(session), counters) = (self.roster.get_mut(index), &mut self.totals.counters) else {
            return;
        };
        match session.link.handle_datagram(arrived, flow.remote, packet.payload_mut()) {
            Ok(Incoming::Data { sequence, body }) => {
                follow(&mut session.flow, flow);
                if self.rooms.is_some() {
                    return self.take_upload(index, arrived, sequence, body);
                }
                if let Some(check) =
                    session.take_inputs(arrived, self.region.shard.tick(), sequence, body, counters)
                {
                    self.judge_check(index, check);
                }
            }
            Ok(Incoming::KeepAlive) => follow(&mut session.flow, flow),
            Ok(Incoming::Hello(_)) if self.rooms.is_some() => self.welcome_to_room(index),
            Ok(Incoming::Hello(_)) => self.welcome(index),
            Ok(Incoming::Reply(reply)) => transmit::copy(&mut self.port, self.watch.now, &flow, reply),
            Ok(Incoming::Moved { to, .. } | Incoming::Reverted { to, .. }) => {
                session.flow = flow;
                counters.rebinds += 1;
                self.exchange.stage(0, Parcel::Moved(index, to));
            }
            Ok(Incoming::Disconnect | Incoming::Farewell { .. }) => {
                counters.disconnects += u64::from(!std::mem::replace(&mut session.has_left, true));
                // The gate already counts the replaced session as gone, so this one must stay to end it.
                if !matches!(session.standing, Standing::Arriving { replaces: Some(_), .. }) {
                    self.end_session(index, None);
                }
            }
            Ok(Incoming::Welcome(_)) => counters.bad_payload += 1,
            Err(reject) => self.totals.rejects.count(reject),
        }
    }
}

/// Replies go to the next hop that the client's authentic packets last came through.
#[inline]
fn follow(known: &mut Flow, authentic: Flow) {
    if known.remote == authentic.remote {
        *known = authentic;
    }
}
