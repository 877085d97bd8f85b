//! A recovery round: restoring what failed nodes had saved, so that nothing is lost and nothing exists twice.
//!
//! A failed node's log holds entities and effects that it had since passed on. The successor therefore asks every
//! living node which generations it has seen, and leaves out what has outlived the log. A node answers once it has
//! stopped listening to the failed ones, and adds what it had sent there without a confirmation. All failed nodes are
//! restored in one round, since the newest copy may be in any of their logs.

use std::collections::BTreeMap;

use tickmesh_sim::engine::{IdMap, Packed, Pending, Receipt, hash_of};
use tickmesh_sim::{EntityId, Game, Tick};

use super::MeshState;
use super::item::{Item, Note, Question, RemoteEffect, Transfer};
use crate::directory::{Claim, Place};
use crate::{NodeId, SavedNode};

/// Entities and effects restored in one tick, so that the successor misses none.
const RESTORED_PER_TICK: usize = 256;
const RECEIPTS_PER_TICK: usize = 2_048;
const CLAIMS_PER_NOTE: usize = 1_024;

struct Round<G: Game> {
    failed: Vec<NodeId>,
    /// The newest known copy of each entity and effect.
    copies: BTreeMap<EntityId, Transfer<G>>,
    claims: IdMap<u64>,
    /// The failed nodes' pending rows, other than their receipts.
    rows: Vec<(NodeId, Pending)>,
    receipts: Vec<Receipt>,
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

    fn add_node(&mut self, node: NodeId, SavedNode { entities, effects, pending }: SavedNode<G>) {
        let effect_type = Packed::type_hash::<G::Effect>();
        self.failed.push(node);
        entities.into_iter().for_each(|entity| self.add_copy(Transfer::Entity(entity)));
        // These had no id yet. If the round must be repeated, they get the same again.
        for (place, envelope) in (0u64..).zip(effects) {
            let id = EntityId(hash_of(!node.0, &place));
            self.add_copy(Transfer::Effect(RemoteEffect::new(id, 0, envelope)));
        }
        for row in pending.rows() {
            if let Pending::Effect(effect) = row {
                let envelope = effect.envelope(effect_type).expect("a restored table has been checked");
                self.add_copy(Transfer::Effect(RemoteEffect::new(effect.id, effect.generation, envelope)));
                continue;
            }
            if let &Pending::Tombstone { id, generation } = row {
                self.add_claim(Claim { id, generation });
            }
            match row {
                Pending::Receipt(receipt) => self.receipts.push(receipt.clone()),
                _ => self.rows.push((node, row.clone())),
            }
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

pub struct Recovery<G: Game> {
    asked: Vec<Asked>,
    /// The serial of this node's last question.
    serial: u64,
    round: Option<Round<G>>,
}

impl<G: Game> Default for Recovery<G> {
    fn default() -> Self {
        Self { asked: Vec::new(), serial: 0, round: None }
    }
}

impl<G: Game> Recovery<G> {
    pub fn is_running(&self) -> bool {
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

    pub fn open_round(&mut self, mesh: &mut MeshState<G>, saved: Vec<(NodeId, SavedNode<G>)>) {
        let (failed, copies, claims, rows, receipts, awaited) = Default::default();
        let mut round =
            Round { failed, copies, claims, rows, receipts, awaited, has_begun: false, ended: None };
        for (node, saved) in saved {
            round.add_node(node, saved);
        }
        // An entity's items may be in several logs, and must be stored in order.
        round.rows.sort_by_key(|(_, row)| row.key());
        self.round = Some(round);
        self.ask_again(mesh);
    }

    /// Asks every node. An entity can go round the answers through a node that comes or goes, so then all are asked again.
    pub fn ask_again(&mut self, mesh: &mut MeshState<G>) {
        let (Some(round), Some(topology)) = (&mut self.round, &mesh.topology) else { return };
        if round.has_begun {
            return;
        }
        self.serial += 1;
        let failed = round.failed.iter().map(|node| node.0).collect();
        let question =
            Item::Note(Note::Recovery(Question { serial: self.serial, failed, epoch: topology.epoch }));
        mesh.peers.iter_mut().for_each(|peer| peer.send(&question));
        round.awaited = mesh.peers.iter().map(|peer| peer.id).collect();
        let orphans = mesh.orphans.iter().filter(|(node, _)| round.failed.contains(node));
        let orphans: Vec<_> = orphans.flat_map(|(_, orphans)| orphans).cloned().collect();
        orphans.into_iter().for_each(|orphan| round.add_copy(orphan));
    }

    /// The successor drops its copy of whatever this node claims, so the answer waits until that is on the disk.
    pub fn answer_recovery(&mut self, mesh: &mut MeshState<G>, durable: Tick) {
        let epoch = mesh.topology.as_ref().map_or(0, |topology| topology.epoch);
        for asked in self.asked.iter_mut().filter(|it| it.closed.is_none() && it.question.epoch <= epoch) {
            (asked.closed, mesh.wants_sync) = (Some(mesh.tick), true);
        }
        for Asked { by, question, .. } in
            self.asked.extract_if(.., |it| it.closed.is_some_and(|tick| tick <= durable))
        {
            let (Some(peer), serial) = (mesh.peers.find_mut(by), question.serial) else { continue };
            for orphan in question.failed.iter().filter_map(|&node| mesh.orphans.get(&NodeId(node))).flatten()
            {
                peer.send(&Item::Orphan(serial, orphan.clone()));
            }
            let claims: Vec<_> = mesh.directory.claims().collect();
            for part in claims.chunks(CLAIMS_PER_NOTE) {
                peer.send(&Item::Note(Note::Claims { serial, claims: part.to_vec(), is_last: false }));
            }
            peer.send(&Item::Note(Note::Claims { serial, claims: Vec::new(), is_last: true }));
        }
    }

    /// Adds what this node takes over in this tick to `rows` and `copies`, once all answers are in.
    pub fn restore(
        &mut self,
        mesh: &mut MeshState<G>,
        (durable, unix_s): (Tick, u64),
        rows: &mut Vec<Pending>,
        copies: &mut Vec<Transfer<G>>,
    ) {
        let (Some(topology), Some(round)) = (&mesh.topology, &mut self.round) else { return };
        // If one more node has failed before its answer came, the next round has its log too.
        if !(round.has_begun || (round.awaited.is_empty() && round.failed == topology.restorable)) {
            return;
        } else if round.ended.is_some_and(|tick| tick <= durable) {
            mesh.status.settled = std::mem::take(&mut round.failed);
            self.round = None;
            return;
        }
        // Above every generation and every count of spawns that a failed node can have reached.
        let rank = topology.epoch << 32;
        if !std::mem::replace(&mut round.has_begun, true) {
            // The node that takes a failed node's rows logs a tombstone with them. A later round then leaves those rows
            // out, or the game's storage would answer their items twice.
            let mark = |node: NodeId| EntityId(hash_of(node.0, &u64::MAX));
            let is_taken =
                |node| mesh.directory.get(mark(node)).is_some() || round.claims.contains_key(&mark(node));
            rows.extend(round.rows.drain(..).filter(|&(node, _)| !is_taken(node)).map(|(_, row)| row));
            round.failed.iter().for_each(|&node| mesh.leave_tombstone(mark(node), 1));
        }
        let receipts = round.receipts.drain(round.receipts.len().saturating_sub(RECEIPTS_PER_TICK)..);
        // An expired receipt could outrank that of a later use of its key.
        rows.extend(receipts.filter(|it| it.expires > Some(unix_s)).map(Pending::Receipt));
        for _ in 0..RESTORED_PER_TICK {
            let Some((id, copy)) = round.copies.pop_first() else {
                if round.receipts.is_empty() && round.ended.is_none() {
                    (mesh.wants_sync, round.ended) = (true, Some(mesh.tick));
                }
                break;
            };
            let known_here = mesh.directory.get(id);
            let highest = known_here.map(|trace| trace.generation).max(round.claims.get(&id).copied());
            let is_stale = highest > Some(copy.claim().generation)
                || known_here.is_some_and(|it| it.place == Place::Here);
            match copy {
                Transfer::Entity(_) if is_stale => mesh.status.outlived += 1,
                Transfer::Effect(_) if is_stale => {}
                Transfer::Entity(mut entity) => {
                    entity.generation = rank.max(entity.generation + 1);
                    entity.vitals.spawned = rank.max(entity.vitals.spawned);
                    mesh.status.restored += 1;
                    copies.push(Transfer::Entity(entity));
                }
                effect => copies.push(effect),
            }
        }
    }
}
