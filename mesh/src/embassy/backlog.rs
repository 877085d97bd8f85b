//! Which entities must stay on this node for now, so that what they have made keeps its order.
//!
//! On another node, an entity's later outbox items could be stored before its earlier ones, and its later reliable
//! messages could reach a third node first.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use tickmesh_sim::engine::IdMap;
use tickmesh_sim::{EntityId, Tick};

/// Whatever has waited this many ticks is slow. The workers are told as often.
const SLOW_TICKS: u64 = 15;

/// Items or messages that are under way, by their entities.
#[derive(Default)]
pub struct Queue {
    /// The tick of each entity's newest.
    newest: IdMap<Tick>,
    all: VecDeque<(Tick, EntityId)>,
}

impl Queue {
    pub fn add(&mut self, source: EntityId, tick: Tick) {
        self.newest.insert(source, tick);
        self.all.push_back((tick, source));
    }

    /// Forgets those of the ticks up to `done`.
    pub fn advance(&mut self, done: Tick) {
        while let Some((made, source)) = self.all.pop_front_if(|(made, _)| *made <= done) {
            if self.newest.get(&source) == Some(&made) {
                self.newest.remove(&source);
            }
        }
    }

    fn slow(&self, tick: Tick) -> impl Iterator<Item = EntityId> {
        self.all
            .iter()
            .take_while(move |(made, _)| tick.since(*made) >= SLOW_TICKS)
            .map(|&(_, source)| source)
    }
}

#[derive(Default)]
pub struct Backlog {
    /// Outbox items that the game has yet to store.
    pub items: Queue,
    /// Reliable messages that some node has yet to read.
    pub messages: Queue,
    /// What the workers were last told.
    slow: Arc<BTreeSet<EntityId>>,
}

impl Backlog {
    pub fn has(&self, source: EntityId) -> bool {
        self.items.newest.contains_key(&source) || self.messages.newest.contains_key(&source)
    }

    /// The entities that have waited long in `tick`, if the workers should be told of a change.
    pub fn poll_slow(&mut self, tick: Tick) -> Option<Arc<BTreeSet<EntityId>>> {
        tick.0.is_multiple_of(SLOW_TICKS).then_some(())?;
        let slow: BTreeSet<_> = self.items.slow(tick).chain(self.messages.slow(tick)).collect();
        (slow != *self.slow).then(|| {
            self.slow = Arc::new(slow);
            Arc::clone(&self.slow)
        })
    }
}
