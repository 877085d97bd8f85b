//! Effects whose targets are on other nodes.
//!
//! A letter is never copied, so it lands once. It follows the addressee's trail, on the same streams that carried the
//! addressee. Where there is none it visits every node, and then looks for its source in the same way.

use std::collections::BTreeMap;

use tickmesh_shard_workers::abroad::{Decree, Order};
use tickmesh_sim::engine::Envelope;
use tickmesh_sim::{Game, Tick};

use super::Embassy;
use super::item::{Item, Letter};
use super::whereabouts::Place;
use crate::NodeId;

pub struct Letters<G: Game> {
    /// By number, those that the workers have been offered, each with the tick of that.
    offered: BTreeMap<u64, (Tick, Letter<G::Effect>)>,
    offers: u64,
    /// Those from this tick's step, which wait until all of its departures are known.
    collected: Vec<Letter<G::Effect>>,
}

impl<G: Game> Default for Letters<G> {
    fn default() -> Self {
        Self { offered: BTreeMap::new(), offers: 0, collected: Vec::new() }
    }
}

impl<G: Game> Letters<G> {
    pub fn collect(&mut self, envelope: Envelope<G::Effect>, me: NodeId) {
        self.collected.push(Letter { envelope, returned: false, followed: None, visited: vec![me.0] });
    }

    pub fn taken(&mut self, number: u64) {
        self.offered.remove(&number);
    }

    pub fn is_idle(&self) -> bool {
        self.offered.is_empty()
    }
}

impl<G: Game> Embassy<G> {
    /// Sends on the strays of `tick`, and the offers that no worker took in it.
    pub(super) fn route_the_untaken(&mut self, tick: Tick) {
        while let Some(offer) = self.letters.offered.first_entry().filter(|offer| offer.get().0 < tick) {
            let (_, letter) = offer.remove();
            self.route(letter);
        }
        let mut collected = std::mem::take(&mut self.letters.collected);
        collected.drain(..).for_each(|letter| self.route(letter));
        self.letters.collected = collected;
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
            return peer.send(&Item::Letter(letter));
        }
        if !letter.visited.contains(&self.me.0) {
            return self.offer(letter);
        }
        let unvisited = self.peers.tenants().filter(|peer| !letter.visited.contains(&peer.id.0));
        match unvisited.min_by_key(|peer| !peer.is_open) {
            Some(peer) => peer.send(&Item::Letter(letter)),
            None => self.turn_back(letter),
        }
    }

    fn offer(&mut self, mut letter: Letter<G::Effect>) {
        if !letter.visited.contains(&self.me.0) {
            letter.visited.push(self.me.0);
        }
        self.letters.offers += 1;
        self.orders.push(Order::Decree(Decree::Offer(
            self.letters.offers,
            letter.envelope.clone(),
            letter.returned,
        )));
        self.letters.offered.insert(self.letters.offers, (self.tick, letter));
    }

    /// The addressee does not exist. If that is the source, both ends of the effect are gone.
    fn turn_back(&mut self, letter: Letter<G::Effect>) {
        if !letter.returned {
            self.route(Letter { returned: true, followed: None, visited: Vec::new(), ..letter });
        }
    }
}
