//! The entities of one frame as scripts see them, and which of them have entered and exited.

use std::collections::BTreeMap;

use godot::prelude::*;
use tickmesh_sim::schema::BitReader;
use tickmesh_sim::schema::reflect::Type;

use crate::reports::Signals;
use crate::values::entity_to_godot;

struct Entity {
    /// An entity is converted again only when these bytes change.
    packed: Vec<u8>,
    kind: GString,
    state: VarDictionary,
    is_shown: bool,
}

/// What to draw, the avatar included.
#[derive(Default)]
pub struct View {
    entities: BTreeMap<i64, Entity>,
    pub avatar: i64,
    pub tick: f64,
}

impl View {
    /// Adds an entity to this frame. One that has changed its kind exits, and enters again.
    pub fn show(&mut self, id: i64, ty: &Type, packed: &[u8], signals: &mut Signals) {
        if let Some(known) = self.entities.get_mut(&id).filter(|known| known.packed == packed) {
            known.is_shown = true;
            return;
        }
        let (kind, state) = entity_to_godot(ty, &mut BitReader::new(packed));
        let state = state.into_read_only();
        let earlier_kind = self.entities.get(&id).map(|known| &known.kind);
        if earlier_kind != Some(&kind) {
            if earlier_kind.is_some() {
                signals.push("entity_exited", vslice![id]);
            }
            signals.push("entity_entered", vslice![id, kind, state]);
        }
        self.entities.insert(id, Entity { packed: packed.to_vec(), kind, state, is_shown: true });
    }

    /// Removes the entities that have not been shown since the last call.
    pub fn end_frame(&mut self, signals: &mut Signals) {
        self.entities.retain(|id, entity| {
            if !entity.is_shown {
                signals.push("entity_exited", vslice![*id]);
            }
            std::mem::take(&mut entity.is_shown)
        });
    }

    /// Removes every entity.
    pub fn clear(&mut self, signals: &mut Signals) {
        for id in std::mem::take(self).entities.into_keys() {
            signals.push("entity_exited", vslice![id]);
        }
    }

    /// The entity's fields, or none if it is not in view.
    pub fn state(&self, id: i64) -> VarDictionary {
        self.entities.get(&id).map(|entity| entity.state.clone()).unwrap_or_default()
    }

    pub fn states(&self) -> VarDictionary {
        self.entities.iter().map(|(id, entity)| (id.to_variant(), entity.state.to_variant())).collect()
    }
}
