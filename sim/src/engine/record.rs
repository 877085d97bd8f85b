//! One entity, with all that the engine keeps for it.

use super::{Custody, MigratingEntity, hash_of};
use crate::{Data, EntityId, Geometry, State, Tick, Vec3};

/// What an entity is to the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub enum Role {
    /// Nobody's avatar.
    Thing,
    /// A player's avatar.
    Player,
    /// A viewpoint, hidden from everyone else.
    Spectator,
}

/// The part of an entity's state that the engine keeps for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub struct Vitals {
    /// It sleeps before this tick.
    pub wake: Tick,
    /// How many entities it has spawned.
    pub spawned: u64,
    /// Whether messages to its player are piling up.
    pub backlogged: bool,
}

impl Vitals {
    /// For an id that may have been used before `tick`. The ids of its spawns must differ from the earlier ones.
    pub(super) fn of_reused_id(tick: Tick) -> Self {
        Self { spawned: tick.0 << 12, ..Self::default() }
    }
}

/// One entity, as it is stored and as it crosses between workers.
#[derive(Clone, Debug)]
pub struct Record<E> {
    /// Its id.
    pub id: EntityId,
    /// The game's state for it.
    pub state: E,
    /// What it is to the engine.
    pub role: Role,
    /// Which node it belongs to.
    pub custody: Custody,
    /// Zero, unless it has come from another node.
    pub generation: u64,
    /// The engine's state for it. Not kept current in a ghost.
    pub vitals: Vitals,
    /// Its part of the world hash. Not kept current in a ghost.
    pub hash: u64,
    /// When `state` last changed.
    pub changed: Tick,
    /// When a cold field that everyone gets last changed.
    pub cold_changed: Tick,
    /// When it last spawned, teleported, or changed its kind or layer.
    pub appeared: Tick,
    /// How far it moved in the tick `changed`; zero for a teleport.
    pub moved: Vec3,
}

impl<E: State> Record<E> {
    /// An entity that appears at `tick`.
    pub(super) fn new(id: EntityId, state: E, role: Role, vitals: Vitals, tick: Tick) -> Self {
        let (changed, cold_changed, appeared) = (tick, tick, tick);
        let mut record = Self {
            id,
            state,
            role,
            custody: Custody::Ours,
            generation: 0,
            vitals,
            hash: 0,
            changed,
            cold_changed,
            appeared,
            moved: Vec3::ZERO,
        };
        record.hash = record.compute_hash();
        record
    }

    /// Takes the state that the step of `tick` gave it.
    pub(super) fn change(&mut self, state: E, tick: Tick) {
        let stride = match (self.state.position(), state.position()) {
            (Some(from), Some(to)) => from.is_within(Geometry::TELEPORT, to).then(|| to - from),
            _ => Some(Vec3::ZERO),
        };
        let stride =
            stride.filter(|_| (self.state.kind(), self.state.layer()) == (state.kind(), state.layer()));
        if stride.is_none() {
            self.appeared = tick;
        }
        if !self.state.same_part(&state, crate::schema::Part::Cold) {
            self.cold_changed = tick;
        }
        (self.state, self.changed, self.moved) = (state, tick, stride.unwrap_or(Vec3::ZERO));
    }

    /// Whether it stands in for another node's entity.
    #[inline]
    pub fn is_proxy(&self) -> bool {
        self.custody != Custody::Ours
    }

    /// A copy that names no client.
    pub fn to_migrating(&self) -> MigratingEntity<E> {
        let Self { id, role, vitals, generation, .. } = *self;
        MigratingEntity { id, role, vitals, generation, client_id: None, state: self.state.clone() }
    }

    /// How far it moved in `tick`.
    #[inline]
    pub fn stride(&self, tick: Tick) -> Vec3 {
        if self.changed == tick { self.moved } else { Vec3::ZERO }
    }

    pub(super) fn compute_hash(&self) -> u64 {
        let Vitals { wake, spawned, backlogged } = self.vitals;
        let flags = (self.role as u64) << 1 | u64::from(backlogged);
        let travels = (self.generation << 2 | self.custody as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        hash_of(self.id.child(wake.0).0 ^ (spawned << 3 | flags) ^ travels, &self.state)
    }
}
