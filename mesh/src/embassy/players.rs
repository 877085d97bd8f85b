//! Whose avatars are here, and finding the avatar of a client that has connected to another node than its own.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tickmesh_shard_workers::abroad::{Decree, Order, Summons};
use tickmesh_sim::engine::{IdMap, Owner};
use tickmesh_sim::{EntityId, Game};

use super::Embassy;
use super::item::{Item, Note};
use super::whereabouts::{Place, Whereabouts};
use crate::NodeId;

/// How long after it is safe elsewhere an avatar still counts as known here. A search asks the nodes at slightly
/// different times, and must not miss one that moves meanwhile.
const AFTERGLOW: Duration = Duration::from_secs(1);

struct Search {
    awaited: Vec<NodeId>,
    is_known: bool,
}

#[derive(Default)]
pub struct Players {
    /// The client of each avatar that is here.
    clients: IdMap<u64>,
    /// By client: its avatar, which is here or has just left.
    avatars: BTreeMap<u64, EntityId>,
    released: VecDeque<(Duration, Owner)>,
    searches: BTreeMap<u64, Search>,
}

impl Players {
    pub fn count(&self) -> u32 {
        self.clients.len() as u32
    }

    pub fn add(&mut self, Owner { client_id, avatar }: Owner) {
        self.clients.insert(avatar, client_id);
        self.avatars.insert(client_id, avatar);
    }

    pub fn remove(&mut self, avatar: EntityId) {
        if let Some(client_id) = self.clients.remove(&avatar) {
            self.unlist(Owner { client_id, avatar });
        }
    }

    /// Returns the client of an entity that leaves, if it has one.
    pub fn depart(&mut self, avatar: EntityId) -> Option<u64> {
        self.clients.remove(&avatar)
    }

    pub fn release(&mut self, now: Duration, owner: Owner) {
        self.released.push_back((now + AFTERGLOW, owner));
    }

    pub fn forget_departed(&mut self, now: Duration, whereabouts: &Whereabouts) {
        while let Some((_, owner)) = self.released.pop_front_if(|(until, _)| *until <= now) {
            if !matches!(whereabouts.place(owner.avatar), Some(Place::Here | Place::Sending(_))) {
                self.unlist(owner);
            }
        }
    }

    fn unlist(&mut self, Owner { client_id, avatar }: Owner) {
        if self.avatars.get(&client_id) == Some(&avatar) {
            self.avatars.remove(&client_id);
        }
    }

    /// The nodes have changed. A session that still waits asks again.
    pub fn abandon_searches(&mut self) {
        self.searches.clear();
    }
}

impl<G: Game> Embassy<G> {
    /// Has the client's avatar sent `to` a node, if it is here. Returns whether it is known here.
    fn summon(&mut self, client_id: u64, to: NodeId, is_return: bool) -> bool {
        let Some(&avatar) = self.players.avatars.get(&client_id) else { return false };
        if self.players.clients.contains_key(&avatar) {
            self.orders.push(Order::Decree(Decree::Summons(Summons { avatar, to, is_return })));
        }
        true
    }

    pub(super) fn seek(&mut self, client_id: u64, is_return: bool) {
        if self.players.searches.contains_key(&client_id) {
            return;
        }
        let is_known = self.summon(client_id, self.me, is_return);
        let ask = |peer: &mut super::Peer<G>| {
            peer.send(&Item::Note(Note::Seek(client_id, is_return)));
            peer.id
        };
        self.players
            .searches
            .insert(client_id, Search { awaited: self.peers.tenants().map(ask).collect(), is_known });
        self.take_answer(self.me, client_id, is_known);
    }

    pub(super) fn answer_seek(&mut self, asker: NodeId, client_id: u64, is_return: bool) {
        let answer = Item::Note(Note::Sought(client_id, self.summon(client_id, asker, is_return)));
        self.peers.find_mut(asker).into_iter().for_each(|peer| peer.send(&answer));
    }

    pub(super) fn take_answer(&mut self, from: NodeId, client_id: u64, is_known: bool) {
        let has_estates = self.has_estates();
        let Some(search) = self.players.searches.get_mut(&client_id) else { return };
        search.awaited.retain(|&node| node != from);
        search.is_known |= is_known;
        if search.awaited.is_empty() {
            // An avatar that no living node has may yet be restored.
            if search.is_known || !has_estates {
                self.orders.push(Order::Found(client_id, search.is_known));
            }
            self.players.searches.remove(&client_id);
        }
    }
}
