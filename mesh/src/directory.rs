//! What this node knows of entities that have changed node. It finds effects their targets, keeps old news out, and
//! tells a recovery round what has outlived a dead node.

use std::collections::VecDeque;
use std::time::Duration;

use tickmesh_sim::engine::{IdMap, PendingChange, PendingKey};
use tickmesh_sim::{Data, EntityId};

use crate::NodeId;

/// How long an entity's move is remembered: longer than a dead node's log can be behind, plus the longest lease.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Here,
    /// An entity that has despawned, or an effect that has been here.
    Ended,
    /// It was sent to that node, which has yet to confirm it.
    Sending(NodeId),
    Sent(NodeId),
}

#[derive(Clone, Copy, Debug)]
pub struct Trace {
    pub place: Place,
    pub generation: u64,
    noted: Duration,
}

/// The highest generation that a node knows an entity or an effect to have reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub struct Claim {
    pub id: EntityId,
    pub generation: u64,
}

#[derive(Default)]
pub struct EntityDirectory {
    /// The moves of entities that their proxy workers have yet to hear of.
    pub moves: Vec<(EntityId, u64, Place)>,
    traces: IdMap<Trace>,
    /// The changes that are remembered, oldest first.
    recent: VecDeque<(Duration, EntityId)>,
    /// It stands still while the mesh is in doubt.
    clock: Duration,
}

impl EntityDirectory {
    pub fn get(&self, id: EntityId) -> Option<Trace> {
        self.traces.get(&id).copied()
    }

    pub fn place(&self, id: EntityId) -> Option<Place> {
        self.get(id).map(|trace| trace.place)
    }

    pub fn is_sending(&self, id: EntityId) -> bool {
        matches!(self.place(id), Some(Place::Sending(_)))
    }

    pub fn note(&mut self, id: EntityId, generation: u64, place: Place) {
        let before = self.traces.insert(id, Trace { place, generation, noted: self.clock });
        // An effect is only ever ended.
        if before.map_or(Place::Ended, |trace| trace.place) != place {
            self.moves.push((id, generation, place));
        }
        if before.is_none_or(|trace| trace.noted != self.clock) {
            self.recent.push_back((self.clock, id));
        }
    }

    /// Notes that the entity is safe with the node that it was sent to, unless there has been news of it since.
    /// Returns whether it did.
    pub fn confirm(&mut self, id: EntityId, generation: u64) -> bool {
        if let Some(Trace { place: Place::Sending(node), .. }) =
            self.get(id).filter(|it| it.generation == generation)
        {
            self.note(id, generation, Place::Sent(node));
            return true;
        }
        false
    }

    /// Forgets what is old, and adds the removal of its tombstone to `changes`.
    pub fn age(&mut self, passed: Duration, changes: &mut Vec<PendingChange>) {
        self.clock += passed;
        while let Some((noted, id)) = self.recent.pop_front_if(|(noted, _)| *noted + MEMORY <= self.clock) {
            match self.get(id).filter(|trace| trace.noted == noted) {
                Some(Trace { place: place @ (Place::Ended | Place::Sent(_)), .. }) => {
                    self.traces.remove(&id);
                    changes
                        .extend((place == Place::Ended).then_some(PendingChange::Remove(PendingKey::Id(id))));
                }
                Some(Trace { place: place @ Place::Sending(_), generation, .. }) => {
                    self.note(id, generation, place)
                }
                _ => {}
            }
        }
    }

    pub fn claims(&self) -> impl Iterator<Item = Claim> {
        self.recent.iter().filter_map(|&(noted, id)| {
            self.get(id)
                .filter(|trace| trace.noted == noted)
                .map(|trace| Claim { id, generation: trace.generation })
        })
    }
}
