//! Entities that leave this node and that come to it.
//!
//! An entity leaves once the tick of its departure is on the disk, so no crash can undo what it takes along. This node
//! then holds it until the next node has it on its own disk.

use std::time::Duration;

use tickmesh_shard_workers::abroad::{Order, Passage};
use tickmesh_sim::engine::{Action, Command, Owner, Packed, Pending, PendingChange, PendingKey, Traveller};
use tickmesh_sim::{EntityId, Game, Tick};

use super::Embassy;
use super::item::{Arrival, Transfer};
use super::whereabouts::Place;
use crate::NodeId;

/// An entity that has waited this long for the disk, or for its backlog, comes back and tries again later.
const DEPARTURE_LIMIT: Duration = Duration::from_secs(2);

/// An entity that has left this node's world, and waits to be sent.
pub struct Departure<E> {
    pub arrival: Arrival<E>,
    to: NodeId,
    tick: Tick,
    since: Duration,
}

impl<G: Game> Embassy<G> {
    pub(super) fn send_off(
        &mut self,
        Passage { mut traveller, last_input }: Passage<G::Entity>,
        node: NodeId,
    ) {
        traveller.generation += 1;
        traveller.client_id = self.players.depart(traveller.id);
        let heard = last_input.map(|_| self.talk.heard_by(traveller.id)).unwrap_or_default();
        let (id, generation) = (traveller.id, traveller.generation);
        self.ghosts.let_fade(id, generation, self.now);
        self.whereabouts.note(id, generation, Place::Sending(self.me));
        self.changes
            .push(PendingChange::Put(Pending::Departed(id, Packed::new(&traveller.state, self.entity_type))));
        let arrival = Arrival { traveller, last_input, heard };
        self.departures.push(Departure { arrival, to: node, tick: self.tick.back(1), since: self.now });
    }

    pub(super) fn send_departures(&mut self, durable: Tick) {
        let is_ready =
            |it: &Departure<G::Entity>| it.tick <= durable && !self.backlog.has(it.arrival.traveller.id);
        for departure in
            self.departures.extract_if(.., |it| is_ready(it) || self.now >= it.since + DEPARTURE_LIMIT)
        {
            let Traveller { id, generation, .. } = departure.arrival.traveller;
            // The workers hear late that a node has gone. What they sent it meanwhile comes straight back.
            match self.peers.tenants().find(|peer| peer.id == departure.to).filter(|_| is_ready(&departure)) {
                Some(peer) => {
                    self.whereabouts.note(id, generation, Place::Sending(peer.id));
                    peer.send_entity(self.now, departure.arrival);
                }
                None => self.arrivals.push_back(departure.arrival),
            }
        }
    }

    /// An entity has despawned here.
    pub(super) fn note_end(&mut self, id: EntityId) {
        if let Some(trace) = self.whereabouts.get(id).filter(|trace| trace.place == Place::Here) {
            self.leave_tombstone(id, trace.generation + 1);
        }
        self.players.remove(id, self.tick.back(1));
    }

    /// Notes, in the log too, that every copy of `id` below `generation` is stale.
    pub(super) fn leave_tombstone(&mut self, id: EntityId, generation: u64) {
        self.whereabouts.note(id, generation, Place::Ended);
        self.changes.push(PendingChange::Put(Pending::Tombstone { id, generation }));
    }

    pub(super) fn admit(&mut self, Arrival { traveller, last_input, heard }: Arrival<G::Entity>) {
        let id = traveller.id;
        if self.whereabouts.place(id) == Some(Place::Here) || traveller.generation >= 1 << 62 {
            return self.status.malformed += 1;
        }
        if self.whereabouts.is_sending(id) {
            self.changes.push(PendingChange::Remove(PendingKey::Id(id)));
        }
        self.whereabouts.note(id, traveller.generation, Place::Here);
        self.ghosts.adopt(id);
        self.empty_censuses = 0;
        if let Some(client_id) = traveller.client_id {
            self.players.add(Owner { client_id, avatar: id });
        }
        if last_input.is_some() {
            self.talk.catch_up(self.now, id, heard, &mut self.orders);
        }
        self.orders.push(Order::Admit(Box::new(Passage { traveller, last_input })));
    }

    /// An entity or effect that left is no longer this node's concern.
    pub(super) fn confirm(&mut self, transfer: &Transfer<G>) {
        let traveller = match transfer {
            Transfer::Entity(traveller) => traveller,
            Transfer::Effect(letter) => return self.release_letter(letter),
        };
        if self.whereabouts.confirm(traveller.id, traveller.generation) {
            self.orders.push(Order::Command(Command { entity: traveller.id, action: Action::Release }));
            self.changes.push(PendingChange::Remove(PendingKey::Id(traveller.id)));
        }
        if let Some(client_id) = traveller.client_id {
            self.players.release(self.now, Owner { client_id, avatar: traveller.id });
        }
    }
}
