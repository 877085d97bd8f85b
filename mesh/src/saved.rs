//! Reading what failed nodes had saved, for the leader to restore.

use std::collections::BTreeMap;
use std::task::Poll;
use std::time::Duration;

use tickmesh_sim::engine::{
    Custody, Envelope, IdMap, MigratingEntity, Owner, Packed, Pending, PendingKey, PendingTable, Record,
    Rules,
};
use tickmesh_sim::{Downtime, Game, Tick};

use crate::{Member, NodeId};

/// A log that has failed to read this many times in a row counts as unreadable, and holds up only its own accounts.
const ATTEMPTS: u32 = 3;
/// The time between those attempts, and between later ones.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LATER_RETRY: Duration = Duration::from_secs(15);

/// What a node leaves if it fails.
pub struct SavedNode<G: Game> {
    /// Its own entities, and those that may not have arrived elsewhere.
    pub entities: Vec<MigratingEntity<G::Entity>>,
    /// The effects that were in flight within it.
    pub effects: Vec<Envelope<G::Effect>>,
    /// Its pending table, which has passed [`PendingTable::check`].
    pub pending: PendingTable,
}

impl<G: Game> SavedNode<G> {
    /// From a node's world and pending table at the end of one tick.
    pub fn new<'a>(
        records: impl Iterator<Item = &'a Record<G::Entity>>,
        effects: impl Iterator<Item = &'a Envelope<G::Effect>>,
        owners: &[Owner],
        pending: &PendingTable,
    ) -> Self {
        let clients: IdMap<_> = owners.iter().map(|owner| (owner.avatar, owner.client_id)).collect();
        let own = records.filter(|record| record.custody != Custody::Theirs);
        let entity_type = Packed::type_hash::<G::Entity>();
        let entities = own.map(|record| {
            let mut entity =
                MigratingEntity { client_id: clients.get(&record.id).copied(), ..record.to_migrating() };
            if let Some(Pending::Departed(_, state)) = pending.get(PendingKey::Id(record.id)) {
                entity.state = state.read(entity_type).expect("a restored table has been checked");
            }
            entity
        });
        Self { entities: entities.collect(), effects: effects.cloned().collect(), pending: pending.clone() }
    }

    /// Lets the game make up for the time since the node's last tick, and wakes the entities that it changes.
    #[must_use]
    pub fn resumed(mut self, rules: &Rules<G>, down: Duration) -> Self {
        for entity in &mut self.entities {
            if let Some(state) = rules.resumed(&entity.state, Downtime::new(down, 0)) {
                (entity.state, entity.vitals.wake) = (state, Tick::default());
            }
        }
        self
    }
}

impl<G: Game> Default for SavedNode<G> {
    fn default() -> Self {
        Self { entities: Vec::new(), effects: Vec::new(), pending: PendingTable::default() }
    }
}

impl<G: Game> Clone for SavedNode<G> {
    fn clone(&self) -> Self {
        Self { entities: self.entities.clone(), effects: self.effects.clone(), pending: self.pending.clone() }
    }
}

/// Where failed nodes' logs are read from.
pub trait CheckpointStore<G: Game> {
    /// What `node` last saved. It is asked until it is ready, and must not block.
    ///
    /// # Errors
    /// A sentence for the operator. It is asked again later.
    fn fetch(&mut self, node: NodeId) -> Poll<Result<SavedNode<G>, String>>;

    /// Deletes what `node` saved.
    fn discard(&mut self, node: NodeId);
}

enum Log<G: Game> {
    Read(SavedNode<G>),
    Failed { problem: String, attempts: u32, retry_at: Duration },
}

/// The failed nodes' logs, as far as the leader has read them.
pub(crate) struct FailedLogs<G: Game> {
    logs: BTreeMap<NodeId, Log<G>>,
    /// The node whose log is being read. The store reads one at a time.
    reading: Option<NodeId>,
    /// The nodes of the last recovery round.
    restoring: Vec<NodeId>,
}

impl<G: Game> Default for FailedLogs<G> {
    fn default() -> Self {
        Self { logs: BTreeMap::new(), reading: None, restoring: Vec::new() }
    }
}

impl<G: Game> FailedLogs<G> {
    /// Goes on reading. Returns the logs for a new recovery round, once all `failed` nodes are read or unreadable.
    pub fn poll(
        &mut self,
        now: Duration,
        failed: &[Member],
        store: &mut dyn CheckpointStore<G>,
    ) -> Option<Vec<(NodeId, SavedNode<G>)>> {
        self.logs.retain(|&id, _| failed.iter().any(|node| node.id == id));
        self.reading = self.reading.filter(|&id| failed.iter().any(|node| node.id == id));
        for node in failed {
            let attempts = match self.logs.get(&node.id) {
                _ if self.reading.is_some_and(|id| id != node.id) => continue,
                Some(&Log::Failed { attempts, retry_at, .. }) if now >= retry_at => attempts + 1,
                Some(_) => continue,
                None => 1,
            };
            let outcome = store.fetch(node.id);
            self.reading = outcome.is_pending().then_some(node.id);
            let Poll::Ready(outcome) = outcome else { break };
            let failure = |problem| Log::Failed {
                problem: format!(
                    "the entities of {} cannot be restored: {problem}",
                    node.name.escape_debug()
                ),
                attempts,
                retry_at: now + if attempts < ATTEMPTS { FIRST_RETRY } else { LATER_RETRY },
            };
            self.logs.insert(node.id, outcome.map_or_else(failure, Log::Read));
        }
        let restorable: Vec<_> =
            failed.iter().filter(|node| !node.is_unreadable).map(|node| node.id).collect();
        if restorable.is_empty() || restorable == self.restoring {
            return None;
        }
        let saved = restorable.iter().map(|id| match self.logs.get(id)? {
            Log::Read(saved) => Some((*id, saved.clone())),
            Log::Failed { .. } => None,
        });
        saved.collect::<Option<_>>().inspect(|_| self.restoring = restorable)
    }

    /// Notes in the cluster map which of the `failed` nodes' logs cannot be read.
    pub fn mark_unreadable(&self, failed: &mut [Member]) {
        for node in failed {
            match self.logs.get(&node.id) {
                Some(Log::Read(_)) => node.is_unreadable = false,
                Some(&Log::Failed { attempts, .. }) => node.is_unreadable |= attempts >= ATTEMPTS,
                None => {}
            }
        }
    }

    /// A sentence for the operator, if a log cannot be read.
    pub fn problem(&self) -> Option<&str> {
        self.logs.values().find_map(|log| match log {
            Log::Failed { problem, .. } => Some(problem.as_str()),
            Log::Read(_) => None,
        })
    }
}
