//! Entities that leave this node and that come to it. One that leaves is held until the next node has it on its disk.

use tickmesh_shard_workers::abroad::{Order, Passage};
use tickmesh_sim::Game;
use tickmesh_sim::engine::{Action, Command, Owner, Traveller};

use super::Embassy;
use super::item::{Arrival, Item};
use super::whereabouts::Place;
use crate::NodeId;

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
        // The workers hear a tick late that a node has gone. What they sent it meanwhile comes straight back.
        let to = match self.peers.tenants().find(|peer| peer.id == node) {
            Some(peer) => {
                peer.held.push_back((self.now, traveller.clone()));
                peer.send(&Item::Arrival(Arrival { traveller, last_input, heard }));
                node
            }
            None => {
                self.arrivals.push_back(Arrival { traveller, last_input, heard });
                self.me
            }
        };
        self.whereabouts.note(id, generation, Place::Sending(to));
    }

    pub(super) fn admit(&mut self, Arrival { traveller, last_input, heard }: Arrival<G::Entity>) {
        let id = traveller.id;
        if self.whereabouts.place(id) == Some(Place::Here) || traveller.generation >= 1 << 62 {
            return self.status.malformed += 1;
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

    /// An entity that left is no longer this node's concern.
    pub(super) fn confirm(&mut self, traveller: &Traveller<G::Entity>) {
        if self.whereabouts.confirm(traveller.id, traveller.generation) {
            self.orders.push(Order::Command(Command { entity: traveller.id, action: Action::Release }));
        }
        if let Some(client_id) = traveller.client_id {
            self.players.release(self.now, Owner { client_id, avatar: traveller.id });
        }
    }
}
