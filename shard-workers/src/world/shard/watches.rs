//! Entities that players watch from any distance. A worker that watches one gets its ghost, as a neighbour does.
//!
//! Every worker holds the whole table, and changes it when a tick is settled. So an entity's last and next owner agree
//! on who has its ghosts.

use tickmesh_sim::engine::{IdMap, Shard};
use tickmesh_sim::{EntityId, Game};

/// The ticks between two looks at what a worker's avatars watch.
const PERIOD: u64 = 8;

/// A worker, or with `None` the other nodes, has begun or ceased to watch an entity.
#[derive(Clone, Copy, Debug)]
pub struct WatchChange {
    pub id: EntityId,
    pub worker: Option<usize>,
    pub is_watched: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Subscribers {
    workers: u64,
    has_peer: bool,
}

#[derive(Default)]
pub struct Watches {
    subscribers: IdMap<Subscribers>,
    /// What this worker watches, in order, and what it did before.
    own: Vec<EntityId>,
    before: Vec<EntityId>,
    /// The changes of this exchange.
    pub incoming: Vec<WatchChange>,
    /// The entities whose ghosts must be looked at in the next exchange.
    pub changed: Vec<EntityId>,
}

impl Watches {
    /// The workers that need a ghost of `id`. The one at `for_peers` stands for the other nodes.
    #[inline]
    pub fn workers(&self, id: EntityId, for_peers: usize) -> u64 {
        let found = (!self.subscribers.is_empty()).then(|| self.subscribers.get(&id)).flatten();
        found.map_or(0, |it| it.workers | u64::from(it.has_peer) << for_peers)
    }

    /// Announces how what `worker` watches has changed. Ghosts of avatars count, so that a player who is handed over
    /// finds what they watch already there.
    pub fn look<G: Game>(&mut self, shard: &Shard<G>, worker: usize, mut announce: impl FnMut(WatchChange)) {
        if !shard.tick().0.is_multiple_of(PERIOD) {
            return;
        }
        std::mem::swap(&mut self.own, &mut self.before);
        self.own.clear();
        let avatars = shard.store().players().filter_map(|slot| shard.store().state(slot));
        self.own.extend(avatars.flat_map(|avatar| shard.rules().watched(avatar)));
        self.own.sort_unstable();
        self.own.dedup();
        for (ids, others, is_watched) in [(&self.own, &self.before, true), (&self.before, &self.own, false)] {
            for &id in ids.iter().filter(|id| others.binary_search(id).is_err()) {
                announce(WatchChange { id, worker: Some(worker), is_watched });
            }
        }
    }

    /// Applies this exchange's changes. Tells `node_watches` when the node as a whole begins or ceases to watch.
    pub fn settle(&mut self, mut node_watches: impl FnMut(EntityId, bool)) {
        for WatchChange { id, worker, is_watched } in self.incoming.drain(..) {
            let subscribers = self.subscribers.entry(id).or_default();
            let was_watched = subscribers.workers != 0;
            match worker {
                Some(worker) => {
                    subscribers.workers =
                        subscribers.workers & !(1 << worker) | u64::from(is_watched) << worker
                }
                None => subscribers.has_peer = is_watched,
            }
            if was_watched != (subscribers.workers != 0) {
                node_watches(id, is_watched);
            }
            if *subscribers == Subscribers::default() {
                self.subscribers.remove(&id);
            }
            self.changed.push(id);
        }
    }
}
