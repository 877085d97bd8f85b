//! A recovery round: restoring what failed nodes had saved, so that nothing is lost and nothing exists twice.
//!
//! A failed node's log holds entities and effects that it had since passed on. The successor therefore asks every
//! living node which generations it has seen, and leaves out what has outlived the log. A node answers once it has
//! stopped listening to the failed ones, and adds what it had sent there without a confirmation. All failed nodes are
//! restored in one round, since the newest copy may be in any of their logs.

use std::collections::{BTreeMap, BTreeSet};

use tickmesh_sim::engine::{IdMap, Pending, PendingChange, hash_of};
use tickmesh_sim::{EntityId, Game, Tick};

use super::Embassy;
use super::item::{Arrival, Claim, Item, Letter, Note, Question, Transfer};
use super::whereabouts::Place;
use crate::{NodeId, SavedNode};

/// Entities and effects restored in one tick, so that the successor misses none.
const RESTORED_PER_TICK: usize = 256;
const CLAIMS_PER_NOTE: usize = 1_024;

struct Round<G: Game> {
    failed: Vec<NodeId>,
    /// The newest known copy of each entity and effect.
    copies: BTreeMap<EntityId, Transfer<G>>,
    claims: IdMap<u64>,
    /// The failed nodes' pending rows.
    rows: Vec<(NodeId, Pending)>,
    awaited: Vec<NodeId>,
    /// Whether a copy has been judged. From then on the answers stand.
    has_begun: bool,
    /// The tick in which the last copy came in.
    ended: Option<Tick>,
}

impl<G: Game> Round<G> {
    fn add_copy(&mut self, copy: Transfer<G>) {
        let Claim { id, generation } = copy.claim();
        if self.copies.get(&id).is_none_or(|other| other.claim().generation < generation) {
            self.copies.insert(id, copy);
        }
    }

    fn add_claim(&mut self, Claim { id, generation }: Claim) {
        let highest = self.claims.entry(id).or_default();
        *highest = generation.max(*highest);
    }

    fn add_node(
        &mut self,
        node: NodeId,
        SavedNode { entities, effects, pending }: SavedNode<G>,
        effect_type: u64,
    ) {
        self.failed.push(node);
        entities.into_iter().for_each(|entity| self.add_copy(Transfer::Entity(entity)));
        // These had no id yet. If the round must be repeated, they get the same again.
        for (place, envelope) in (0u64..).zip(effects) {
            self.add_copy(Transfer::Effect(Letter::new(EntityId(hash_of(!node.0, &place)), 0, envelope)));
        }
        for row in pending.rows() {
            if let Pending::Effect(effect) = row {
                let envelope = effect.envelope(effect_type).expect("a restored table has been checked");
                self.add_copy(Transfer::Effect(Letter::new(effect.id, effect.generation, envelope)));
                continue;
            }
            if let &Pending::Tombstone { id, generation } = row {
                self.add_claim(Claim { id, generation });
            }
            self.rows.push((node, row.clone()));
        }
    }
}

/// Another node's question.
struct Asked {
    by: NodeId,
    question: Question,
    /// The tick by which this node had stopped listening to the failed nodes.
    closed: Option<Tick>,
}

pub struct Inquests<G: Game> {
    asked: Vec<Asked>,
    /// The serial of this node's last question.
    serial: u64,
    round: Option<Round<G>>,
    /// The failed nodes whose pending rows this node has taken over.
    inherited: BTreeSet<NodeId>,
}

impl<G: Game> Default for Inquests<G> {
    fn default() -> Self {
        Self { asked: Vec::new(), serial: 0, round: None, inherited: BTreeSet::new() }
    }
}

impl<G: Game> Inquests<G> {
    pub fn is_executing(&self) -> bool {
        self.round.is_some()
    }

    pub fn take_question(&mut self, by: NodeId, question: Question) {
        self.asked.push(Asked { by, question, closed: None });
    }

    pub fn take_orphan(&mut self, serial: u64, orphan: Transfer<G>) {
        if let Some(round) = self.round.as_mut().filter(|_| serial == self.serial) {
            round.add_copy(orphan);
        }
    }

    pub fn take_claims(&mut self, from: NodeId, serial: u64, claims: &[Claim], is_last: bool) {
        let Some(round) = self.round.as_mut().filter(|_| serial == self.serial) else { return };
        claims.iter().for_each(|&claim| round.add_claim(claim));
        round.awaited.retain(|&node| !(is_last && node == from));
    }
}

impl<G: Game> Embassy<G> {
    pub(super) fn open_inquest(&mut self, saved: Vec<(NodeId, SavedNode<G>)>) {
        let (failed, copies, claims, rows, awaited) = Default::default();
        let mut round = Round { failed, copies, claims, rows, awaited, has_begun: false, ended: None };
        saved.into_iter().for_each(|(node, saved)| round.add_node(node, saved, self.letters.effect_type));
        // An entity's items may be in several logs, and must be stored in order.
        round.rows.sort_by_key(|(_, row)| row.key());
        self.inquests.round = Some(round);
        self.reopen_inquest();
    }

    /// Asks every node. An entity can go round the answers through a node that comes or goes, so then all are asked again.
    pub(super) fn reopen_inquest(&mut self) {
        let (Some(round), Some(survey)) = (&mut self.inquests.round, &self.survey) else { return };
        if round.has_begun {
            return;
        }
        self.inquests.serial += 1;
        let failed = round.failed.iter().map(|node| node.0).collect();
        let question =
            Item::Note(Note::Inquest(Question { serial: self.inquests.serial, failed, epoch: survey.epoch }));
        self.peers.iter_mut().for_each(|peer| peer.send(&question));
        round.awaited = self.peers.iter().map(|peer| peer.id).collect();
        let orphans = self.orphans.iter().filter(|(node, _)| round.failed.contains(node));
        let orphans: Vec<_> = orphans.flat_map(|(_, orphans)| orphans).cloned().collect();
        orphans.into_iter().for_each(|orphan| round.add_copy(orphan));
    }

    /// The successor drops its copy of whatever this node claims, so the answer waits until that is on the disk.
    pub(super) fn answer_inquests(&mut self, durable: Tick) {
        let epoch = self.survey.as_ref().map_or(0, |survey| survey.epoch);
        for asked in
            self.inquests.asked.iter_mut().filter(|it| it.closed.is_none() && it.question.epoch <= epoch)
        {
            (asked.closed, self.wants_sync) = (Some(self.tick), true);
        }
        for Asked { by, question, .. } in
            self.inquests.asked.extract_if(.., |it| it.closed.is_some_and(|tick| tick <= durable))
        {
            let (Some(peer), serial) = (self.peers.find_mut(by), question.serial) else { continue };
            for orphan in question.failed.iter().filter_map(|&node| self.orphans.get(&NodeId(node))).flatten()
            {
                peer.send(&Item::Orphan(serial, orphan.clone()));
            }
            let claims: Vec<_> = self.whereabouts.claims().collect();
            for part in claims.chunks(CLAIMS_PER_NOTE) {
                peer.send(&Item::Note(Note::Claims(serial, part.to_vec(), false)));
            }
            peer.send(&Item::Note(Note::Claims(serial, Vec::new(), true)));
        }
    }

    pub(super) fn execute_estate(&mut self, durable: Tick) {
        let Some(survey) = &self.survey else { return };
        // If one more node has failed before its answer came, the next round has its log too.
        let is_ready = |round: &mut Round<G>| {
            round.has_begun || (round.awaited.is_empty() && round.failed == survey.restorable)
        };
        let Some(mut round) = self.inquests.round.take_if(is_ready) else { return };
        if round.ended.is_some_and(|tick| tick <= durable) {
            self.status.settled = round.failed;
            return;
        }
        // Above every generation and every count of spawns that a failed node can have reached.
        let rank = survey.epoch << 32;
        round.has_begun = true;
        for (node, row) in round.rows.drain(..) {
            if !self.inquests.inherited.contains(&node) {
                self.inherit(row);
            }
        }
        self.inquests.inherited.extend(&round.failed);
        for _ in 0..RESTORED_PER_TICK {
            let Some((id, copy)) = round.copies.pop_first() else {
                self.wants_sync |= round.ended.is_none();
                round.ended.get_or_insert(self.tick);
                break;
            };
            let known_here = self.whereabouts.get(id);
            let highest = known_here.map(|trace| trace.generation).max(round.claims.get(&id).copied());
            let is_stale = highest > Some(copy.claim().generation)
                || known_here.is_some_and(|it| it.place == Place::Here);
            match copy {
                Transfer::Entity(_) if is_stale => self.status.outlived += 1,
                Transfer::Entity(mut traveller) => {
                    traveller.generation = rank.max(traveller.generation + 1);
                    traveller.vitals.spawned = rank.max(traveller.vitals.spawned);
                    self.status.restored += 1;
                    self.admit(Arrival { traveller, last_input: None, heard: Vec::new() });
                }
                Transfer::Effect(_) if is_stale => {}
                Transfer::Effect(letter) => {
                    let letter = self.take_letter(letter);
                    self.letters.parked.push(letter);
                }
            }
        }
        self.inquests.round = Some(round);
    }

    /// Takes over a row of a failed node's pending table.
    fn inherit(&mut self, row: Pending) {
        match row {
            Pending::Item(id, _) => self.backlog.add_item(id.source(), self.tick),
            Pending::Account(client_id) => self.players.await_saves(client_id, self.tick),
            Pending::Token(token) => self.players.spend(token),
            Pending::Tombstone { id, generation } => {
                if self.whereabouts.get(id).is_none_or(|it| {
                    it.generation < generation && !matches!(it.place, Place::Here | Place::Sending(_))
                }) {
                    self.leave_tombstone(id, generation);
                }
                return;
            }
            // These are restored as copies.
            Pending::Effect(_) | Pending::Departed(..) => return,
        }
        self.changes.push(PendingChange::Put(row));
    }
}
