//! Effects whose targets are on other nodes.
//!
//! A remote effect follows its addressee's trail, on the same streams that carried the addressee. Where there is no
//! trail it visits every node, and then looks for its source in the same way.
//!
//! It lands once, also through crashes. It first leaves once its tick is on the disk, so no crash can undo its cause.
//! Each node that takes it logs it, and keeps it until the next node has it on its own disk. Its generation grows
//! with each node, so a recovery round finds the one copy that counts.

use std::collections::{BTreeMap, VecDeque};

use tickmesh_shard_workers::abroad::{Decree, Order};
use tickmesh_sim::engine::{Envelope, Packed, Pending, PendingChange, PendingEffect, hash_of};
use tickmesh_sim::{EntityId, Game, Tick};

use super::Embassy;
use super::item::Letter;
use super::whereabouts::Place;

pub struct Letters<G: Game> {
    pub effect_type: u64,
    /// How many have started from this node.
    started: u64,
    /// Those from this node's steps, until their tick is on the disk.
    unsynced: VecDeque<Letter<G::Effect>>,
    /// By number, those that the workers have been offered, each with the tick of that.
    offered: BTreeMap<u64, (Tick, Letter<G::Effect>)>,
    offers: u64,
    /// Those whose addressee may be among a failed node's entities, until these are restored.
    pub parked: Vec<Letter<G::Effect>>,
}

impl<G: Game> Default for Letters<G> {
    fn default() -> Self {
        let (unsynced, offered, parked) = Default::default();
        Self {
            effect_type: Packed::type_hash::<G::Effect>(),
            started: 0,
            unsynced,
            offered,
            offers: 0,
            parked,
        }
    }
}

impl<G: Game> Letters<G> {
    pub fn waits_for_disk(&self) -> bool {
        !self.unsynced.is_empty()
    }

    /// All but those that have been sent.
    pub fn iter(&self) -> impl Iterator<Item = &Letter<G::Effect>> {
        self.unsynced.iter().chain(self.offered.values().map(|(_, letter)| letter)).chain(&self.parked)
    }
}

impl<G: Game> Embassy<G> {
    /// Takes an effect that found no target in the step of `tick`.
    pub(super) fn collect(&mut self, envelope: Envelope<G::Effect>, tick: Tick) {
        self.letters.started += 1;
        let id = EntityId(hash_of(self.me.0, &self.letters.started));
        let (visited, epoch) = (vec![self.me.0], self.steady_epoch());
        let letter = self.take_letter(Letter { born: tick, visited, epoch, ..Letter::new(id, 0, envelope) });
        self.letters.unsynced.push_back(letter);
    }

    /// Makes this node the holder of `letter`, in its log too.
    pub(super) fn take_letter(&mut self, mut letter: Letter<G::Effect>) -> Letter<G::Effect> {
        letter.generation = letter.generation.saturating_add(1);
        self.whereabouts.note(letter.id, letter.generation, Place::Ended);
        let row =
            PendingEffect::new(letter.id, letter.generation, &letter.envelope, self.letters.effect_type);
        self.changes.push(PendingChange::Put(Pending::Effect(row)));
        letter
    }

    /// This node's copy has been applied, has been dropped, or is safe on another node.
    pub(super) fn release_letter(&mut self, &Letter { id, generation, .. }: &Letter<G::Effect>) {
        // It may have come back meanwhile, and the row is then the newer copy's.
        if self.whereabouts.get(id).is_some_and(|trace| trace.generation == generation) {
            self.leave_tombstone(id, generation);
        }
    }

    pub(super) fn note_taken(&mut self, offer: u64) {
        if let Some((_, letter)) = self.letters.offered.remove(&offer) {
            self.release_letter(&letter);
        }
    }

    /// Sends on those that have waited for the disk, or for a failed node to be restored.
    pub(super) fn route_the_waiting(&mut self, durable: Tick) {
        while let Some(letter) = self.letters.unsynced.pop_front_if(|letter| letter.born <= durable) {
            self.route(letter);
        }
        if !self.is_restoring() {
            let mut parked = std::mem::take(&mut self.letters.parked);
            parked.sort_by_key(|letter| (letter.born, letter.envelope.source, letter.envelope.order));
            parked.into_iter().for_each(|letter| self.search_again(letter));
        }
    }

    /// Sends on the offers that no worker took in `tick`.
    pub(super) fn route_the_untaken(&mut self, tick: Tick) {
        while let Some(offer) = self.letters.offered.first_entry().filter(|offer| offer.get().0 < tick) {
            let (_, letter) = offer.remove();
            self.route(letter);
        }
    }

    pub(super) fn route(&mut self, mut letter: Letter<G::Effect>) {
        let addressee = if letter.returned { letter.envelope.source } else { letter.envelope.target };
        let sent = match self.whereabouts.get(addressee).map(|trace| (trace.place, trace.generation)) {
            Some((Place::Here, _)) => return self.offer(letter),
            Some((Place::Sending(node), _)) if node == self.me => return self.offer(letter),
            Some((Place::Sending(node) | Place::Sent(node), generation)) => Some((generation, node)),
            Some((Place::Ended, _)) => return self.turn_back(letter),
            None => None,
        };
        // On a tie, the stream that carried the addressee is the one on which the letter cannot overtake it.
        let trail =
            self.ghosts.source(addressee).into_iter().chain(sent).max_by_key(|&(generation, _)| generation);
        if let Some((generation, node)) = trail.filter(|&(generation, _)| Some(generation) > letter.followed)
            && let Some(peer) = self.peers.tenants().find(|peer| peer.id == node)
        {
            letter.followed = Some(generation);
            return peer.send_letter(self.now, letter);
        }
        if !letter.visited.contains(&self.me.0) {
            return self.offer(letter);
        }
        let (is_restoring, epoch) = (self.is_restoring(), self.steady_epoch());
        let unvisited = self.peers.tenants().filter(|peer| !letter.visited.contains(&peer.id.0));
        match unvisited.min_by_key(|peer| !peer.is_open) {
            Some(peer) => peer.send_letter(self.now, letter),
            None if is_restoring => self.letters.parked.push(letter),
            // A restore or a new node may have put the addressee where the search had already been.
            None if letter.epoch != epoch => self.search_again(letter),
            None => self.turn_back(letter),
        }
    }

    fn offer(&mut self, mut letter: Letter<G::Effect>) {
        if !letter.visited.contains(&self.me.0) {
            letter.visited.push(self.me.0);
        }
        letter.epoch = letter.epoch.filter(|&epoch| Some(epoch) == self.steady_epoch());
        self.letters.offers += 1;
        self.orders.push(Order::Decree(Decree::Offer(
            self.letters.offers,
            letter.envelope.clone(),
            letter.returned,
        )));
        self.letters.offered.insert(self.letters.offers, (self.tick, letter));
    }

    fn search_again(&mut self, letter: Letter<G::Effect>) {
        self.route(Letter { followed: None, visited: Vec::new(), epoch: self.steady_epoch(), ..letter });
    }

    /// The addressee does not exist. If that is the source, both ends of the effect are gone.
    fn turn_back(&mut self, letter: Letter<G::Effect>) {
        if letter.returned {
            self.status.effects_dropped += 1;
            self.release_letter(&letter);
        } else {
            self.search_again(Letter { returned: true, ..letter });
        }
    }
}
