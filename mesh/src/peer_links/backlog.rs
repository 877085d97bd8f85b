//! Which entities must stay on this node for now, so that what they have made keeps its order.
//!
//! On another node, an entity's later outbox items could be stored before its earlier ones. An entity that has just
//! come could also reach a third node before the messages that it sent from its last.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use tickmesh_sim::engine::IdMap;
use tickmesh_sim::{EntityId, Tick};

use crate::NodeId;

/// An item that has waited this many ticks is slow. The workers are told as often.
const SLOW_TICKS: u64 = 15;

#[derive(Default)]
pub struct Backlog {
    /// The tick of each entity's newest outbox item that the game has yet to store.
    newest: IdMap<Tick>,
    items: VecDeque<(Tick, EntityId)>,
    /// Entities whose last message from their previous node, which has this serial, some node still lacks.
    senders: Vec<(EntityId, NodeId, u64)>,
    has_new_sender: bool,
    /// What the workers were last told.
    staying: Arc<BTreeSet<EntityId>>,
}

impl Backlog {
    pub fn add_item(&mut self, source: EntityId, tick: Tick) {
        self.newest.insert(source, tick);
        self.items.push_back((tick, source));
    }

    pub fn add_sender(&mut self, source: EntityId, node: NodeId, serial: u64) {
        self.senders.push((source, node, serial));
        self.has_new_sender = true;
    }

    /// Forgets the items up to the tick `stored`, and the senders whose message `is_delivered`.
    pub fn advance(&mut self, stored: Tick, is_delivered: impl Fn(NodeId, u64) -> bool) {
        while let Some((made, source)) = self.items.pop_front_if(|(made, _)| *made <= stored) {
            if self.newest.get(&source) == Some(&made) {
                self.newest.remove(&source);
            }
        }
        self.senders.retain(|&(_, node, serial)| !is_delivered(node, serial));
    }

    pub fn has(&self, source: EntityId) -> bool {
        self.newest.contains_key(&source) || self.senders.iter().any(|&(sender, ..)| sender == source)
    }

    /// The entities that must stay in `tick`, if the workers should be told of a change.
    pub fn poll_staying(&mut self, tick: Tick) -> Option<Arc<BTreeSet<EntityId>>> {
        if !std::mem::take(&mut self.has_new_sender) && !tick.0.is_multiple_of(SLOW_TICKS) {
            return None;
        }
        let slow = self.items.iter().take_while(|(made, _)| tick.since(*made) >= SLOW_TICKS);
        let senders = self.senders.iter().map(|&(sender, ..)| sender);
        let staying: BTreeSet<_> = slow.map(|&(_, source)| source).chain(senders).collect();
        (staying != *self.staying).then(|| {
            self.staying = Arc::new(staying);
            Arc::clone(&self.staying)
        })
    }
}
