//! Restoring a dead node's entities, so that none exists twice.
//!
//! Its log ends a little before it did, and holds entities that it had since passed on. The heir therefore asks every
//! living node which generations it has seen, and leaves out what has outlived the log. A node answers once it has
//! stopped listening to the dead one, and adds what it had sent there without a confirmation.

use tickmesh_sim::engine::{IdMap, Traveller};
use tickmesh_sim::{EntityId, Game, Tick};

use super::Embassy;
use super::item::{Arrival, Claim, Item, Note, Question};
use super::whereabouts::Place;
use crate::NodeId;

/// Entities restored in one tick, so that the heir misses none.
const RESTORED_PER_TICK: usize = 256;
const CLAIMS_PER_NOTE: usize = 1_024;

struct Execution<E> {
    estate: NodeId,
    saved: Vec<Traveller<E>>,
    orphans: IdMap<Traveller<E>>,
    claims: IdMap<u64>,
    awaited: Vec<NodeId>,
    /// Whether an entity has been judged. From then on the answers stand.
    has_begun: bool,
    /// The tick in which the last entity came in.
    ended: Option<Tick>,
}

pub struct Inquests<G: Game> {
    /// Other nodes' questions, until they can be answered.
    pub asked: Vec<(NodeId, Question)>,
    /// The serial of this node's last question.
    serial: u64,
    execution: Option<Execution<G::Entity>>,
}

impl<G: Game> Default for Inquests<G> {
    fn default() -> Self {
        Self { asked: Vec::new(), serial: 0, execution: None }
    }
}

impl<G: Game> Inquests<G> {
    pub fn is_executing(&self) -> bool {
        self.execution.is_some()
    }

    pub fn take_orphan(&mut self, serial: u64, orphan: Traveller<G::Entity>) {
        let Some(execution) = self.execution.as_mut().filter(|_| serial == self.serial) else { return };
        if execution.orphans.get(&orphan.id).is_none_or(|other| other.generation < orphan.generation) {
            execution.orphans.insert(orphan.id, orphan);
        }
    }

    pub fn take_claims(&mut self, from: NodeId, serial: u64, claims: &[Claim], is_last: bool) {
        let Some(execution) = self.execution.as_mut().filter(|_| serial == self.serial) else { return };
        for &Claim { id, generation } in claims {
            let highest = execution.claims.entry(id).or_default();
            *highest = generation.max(*highest);
        }
        execution.awaited.retain(|&node| !(is_last && node == from));
    }
}

impl<E> Execution<E> {
    /// The newest known copy of another of the dead node's entities.
    fn next(&mut self) -> Option<Traveller<E>> {
        let Some(saved) = self.saved.pop() else {
            let id: EntityId = *self.orphans.keys().next()?;
            return self.orphans.remove(&id);
        };
        Some(
            self.orphans
                .remove(&saved.id)
                .filter(|orphan| orphan.generation > saved.generation)
                .unwrap_or(saved),
        )
    }
}

impl<G: Game> Embassy<G> {
    pub(super) fn open_inquest(&mut self, estate: NodeId, saved: Vec<Traveller<G::Entity>>) {
        let (orphans, claims, awaited) = Default::default();
        self.inquests.execution =
            Some(Execution { estate, saved, orphans, claims, awaited, has_begun: false, ended: None });
        self.reopen_inquest();
    }

    /// Asks every node. An entity can go round the answers through a node that comes or goes, so then all are asked again.
    pub(super) fn reopen_inquest(&mut self) {
        let (Some(execution), Some(survey)) = (&mut self.inquests.execution, &self.survey) else { return };
        if execution.has_begun {
            return;
        }
        self.inquests.serial += 1;
        let question =
            Question { serial: self.inquests.serial, estate: execution.estate.0, epoch: survey.epoch };
        self.peers.iter_mut().for_each(|peer| peer.send(&Item::Note(Note::Inquest(question))));
        execution.awaited = self.peers.iter().map(|peer| peer.id).collect();
        for orphan in self.orphans.get(&NodeId(question.estate)).into_iter().flatten() {
            self.inquests.take_orphan(question.serial, orphan.clone());
        }
    }

    pub(super) fn answer_inquests(&mut self) {
        let epoch = self.survey.as_ref().map_or(0, |survey| survey.epoch);
        for (asker, Question { serial, estate, .. }) in
            self.inquests.asked.extract_if(.., |(_, it)| it.epoch <= epoch)
        {
            let Some(peer) = self.peers.find_mut(asker) else { continue };
            for orphan in self.orphans.get(&NodeId(estate)).into_iter().flatten() {
                peer.send(&Item::Orphan(serial, orphan.clone()));
            }
            let claims: Vec<_> = self.whereabouts.claims().collect();
            for part in claims.chunks(CLAIMS_PER_NOTE) {
                peer.send(&Item::Note(Note::Claims(serial, part.to_vec(), false)));
            }
            peer.send(&Item::Note(Note::Claims(serial, Vec::new(), true)));
        }
    }

    pub(super) fn execute_estate(&mut self) {
        let Some(mut execution) = self.inquests.execution.take_if(|it| it.awaited.is_empty()) else { return };
        if execution.ended.is_some_and(|tick| tick <= self.gauges.durable()) {
            return self.status.settled = Some(execution.estate);
        }
        // Above every generation and every count of spawns that the dead node can have reached.
        let rank = self.survey.as_ref().map_or(0, |survey| survey.epoch) << 32;
        execution.has_begun = true;
        for _ in 0..RESTORED_PER_TICK {
            let Some(mut traveller) = execution.next() else {
                execution.ended.get_or_insert(self.tick);
                break;
            };
            let known_here = self.whereabouts.get(traveller.id);
            let highest =
                known_here.map(|trace| trace.generation).max(execution.claims.get(&traveller.id).copied());
            if highest > Some(traveller.generation)
                || known_here.is_some_and(|trace| trace.place == Place::Here)
            {
                self.status.outlived += 1;
                continue;
            }
            traveller.generation = rank.max(traveller.generation + 1);
            traveller.vitals.spawned = rank.max(traveller.vitals.spawned);
            self.status.restored += 1;
            self.admit(Arrival { traveller, last_input: None, heard: Vec::new() });
        }
        self.inquests.execution = Some(execution);
    }
}
