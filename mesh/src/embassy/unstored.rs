//! Which entities have outbox items that this node has yet to store. None of them may go to another node, where its
//! later items could be stored first.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use tickmesh_sim::engine::IdMap;
use tickmesh_sim::{EntityId, Tick};

/// An item that has waited this many ticks shows that the storage is slow. The workers are told as often.
const SLOW_TICKS: u64 = 15;

#[derive(Default)]
pub struct Unstored {
    /// The tick of each entity's newest item.
    newest: IdMap<Tick>,
    items: VecDeque<(Tick, EntityId)>,
    /// What the workers were last told.
    slow: Arc<BTreeSet<EntityId>>,
}

impl Unstored {
    pub fn add(&mut self, source: EntityId, tick: Tick) {
        self.newest.insert(source, tick);
        self.items.push_back((tick, source));
    }

    pub fn has(&self, source: EntityId) -> bool {
        self.newest.contains_key(&source)
    }

    /// Forgets the items up to the tick `stored`. Returns the entities with slow items, if those have changed.
    pub fn update(&mut self, tick: Tick, stored: Tick) -> Option<Arc<BTreeSet<EntityId>>> {
        while let Some((made, source)) = self.items.pop_front_if(|(made, _)| *made <= stored) {
            if self.newest.get(&source) == Some(&made) {
                self.newest.remove(&source);
            }
        }
        tick.0.is_multiple_of(SLOW_TICKS).then_some(())?;
        let slow = self.items.iter().take_while(|(made, _)| tick.since(*made) >= SLOW_TICKS);
        let slow: BTreeSet<_> = slow.map(|&(_, source)| source).collect();
        (slow != *self.slow).then(|| {
            self.slow = Arc::new(slow);
            Arc::clone(&self.slow)
        })
    }
}
