//! A world that is spread over several nodes, as one node's shards see it.
//!
//! Another node's entity is here as a *proxy*: it is read like any other, but takes no turn. All that comes from
//! another node is a command, so each node's log replays alone.

use tickmesh_bits::{BitReader, BitSink, Malformed};

use super::{Action, Command, Record, Role, Rules, Slot, Store, Vitals};
use crate::{Data, EntityId, Game, State, Tick, Vec3};

/// In a checkpoint, the value in place of a role that says a custody and a generation follow.
const MIGRATED: u64 = 3;
/// The value in place of a role and a custody that says a stride follows.
const MOVING: u64 = 15;

/// Whose an entity is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub enum Custody {
    /// This node's.
    #[default]
    Ours,
    /// A proxy, kept whole until the node that it was sent to is known to have it.
    Leaving,
    /// A proxy that follows another node's word.
    Theirs,
}

/// An entity on its way to another node.
#[derive(Clone, Debug, PartialEq)]
pub struct MigratingEntity<E> {
    /// Its id.
    pub id: EntityId,
    /// What it is to the engine.
    pub role: Role,
    /// The engine's state for it.
    pub vitals: Vitals,
    /// Higher after every change of node, so that old news of it can be told from new.
    pub generation: u64,
    /// The client whose avatar it is.
    pub client_id: Option<u64>,
    /// The game's state for it.
    pub state: E,
}

impl<E: Data> MigratingEntity<E> {
    /// Writes it, with its state last.
    pub fn pack(&self, out: &mut impl BitSink) {
        self.id.pack(out);
        self.role.pack(out);
        self.vitals.pack(out);
        self.generation.pack(out);
        self.client_id.pack(out);
        self.state.pack(out);
    }

    /// Reads what [`MigratingEntity::pack`] wrote.
    pub fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        let (id, role, vitals) = (Data::unpack(input)?, Data::unpack(input)?, Data::unpack(input)?);
        let (generation, client_id) = (Data::unpack(input)?, Data::unpack(input)?);
        Ok(Self { id, role, vitals, generation, client_id, state: Data::unpack(input)? })
    }
}

/// What a checkpoint holds of an entity besides its state.
pub(super) struct EntityHeader {
    pub id: EntityId,
    pub role: Role,
    pub custody: Custody,
    pub generation: u64,
    pub vitals: Vitals,
    /// How far it moved in the checkpoint's tick, in a game whose entities may ride on it.
    pub stride: Vec3,
}

impl EntityHeader {
    #[inline]
    pub fn of<E>(&Record { id, role, custody, generation, vitals, .. }: &Record<E>) -> Self {
        Self { id, role, custody, generation, vitals, stride: Vec3::ZERO }
    }

    #[inline]
    pub fn pack(&self, out: &mut impl BitSink) {
        self.id.pack(out);
        if self.stride != Vec3::ZERO {
            out.put(MOVING, 4);
            self.stride.pack(out);
        }
        if self.custody != Custody::Ours || self.generation > 0 {
            out.put(MIGRATED, Role::MAX_BITS as u32);
            self.custody.pack(out);
            self.generation.pack(out);
        }
        self.role.pack(out);
        self.vitals.pack(out);
    }

    pub fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        let (id, (mut custody, mut generation, mut stride)) = (Data::unpack(input)?, Default::default());
        if input.clone().take(4)? == MOVING {
            input.take(4)?;
            stride = Data::unpack(input)?;
        }
        let mut ahead = input.clone();
        if ahead.take(Role::MAX_BITS as u32)? == MIGRATED {
            *input = ahead;
            (custody, generation) = (Data::unpack(input)?, Data::unpack(input)?);
        }
        Ok(Self { id, custody, generation, stride, role: Data::unpack(input)?, vitals: Data::unpack(input)? })
    }

    /// The entity, appearing at `tick`.
    pub fn record<E: State>(self, state: E, tick: Tick) -> Record<E> {
        let mut record = Record::new(self.id, state, self.role, self.vitals, tick);
        (record.custody, record.generation, record.moved) = (self.custody, self.generation, self.stride);
        record.hash = record.compute_hash();
        record
    }
}

/// Turns the entity in `slot` into a proxy of itself, and returns what goes to the next node.
pub(super) fn depart<E: State>(store: &mut Store<E>, slot: Slot, tick: Tick) -> MigratingEntity<E> {
    let record = store.record(slot);
    let entity = record.to_migrating();
    replace(store, EntityHeader { custody: Custody::Leaving, ..EntityHeader::of(record) }, None, tick);
    entity
}

/// Applies a command about a proxy, once every turn of `tick` is committed. Returns the values that it clamped.
pub(super) fn import<G: Game>(
    rules: &Rules<G>,
    store: &mut Store<G::Entity>,
    command: Command<G>,
    tick: Tick,
) -> u32 {
    let (id, slot) = (command.entity, store.find(command.entity));
    if slot.is_some_and(|slot| !store.record(slot).is_proxy()) {
        return 0;
    }
    let (header, mut state) =
        match (command.action, slot.map(|slot| (slot, EntityHeader::of(store.record(slot))))) {
            (Action::PutProxy(_, state), Some((_, header))) => (header, Some(state)),
            (Action::PutProxy(role, state), None) => {
                let vitals = Vitals { wake: Tick::NEVER, ..Vitals::default() };
                (
                    EntityHeader {
                        id,
                        role,
                        custody: Custody::Theirs,
                        generation: 0,
                        vitals,
                        stride: Vec3::ZERO,
                    },
                    Some(state),
                )
            }
            (Action::Release, Some((_, header))) => {
                let vitals = Vitals { wake: Tick::NEVER, ..header.vitals };
                (EntityHeader { custody: Custody::Theirs, vitals, ..header }, None)
            }
            (Action::Arrive(entity), _) => {
                let MigratingEntity { role, vitals, generation, state, .. } = *entity;
                (
                    EntityHeader { id, role, custody: Custody::Ours, generation, vitals, stride: Vec3::ZERO },
                    Some(state),
                )
            }
            (Action::RemoveProxy, Some((slot, _))) => {
                store.despawn(slot);
                return 0;
            }
            _ => return 0,
        };
    let clamped = state.as_mut().map_or(0, |state| rules.conform(state));
    replace(store, header, state, tick);
    clamped
}

/// Stores an entity under a new `header`, and with `state` unless it keeps its own. It counts as changed.
fn replace<E: State>(store: &mut Store<E>, header: EntityHeader, state: Option<E>, tick: Tick) {
    let Some(slot) = store.find(header.id) else {
        return store.insert(header.record(state.expect("a new entity comes with its state"), tick));
    };
    let mut record = store.record(slot).clone();
    if let Some(state) = state.or_else(|| (record.changed != tick).then(|| record.state.clone())) {
        record.change(state, tick);
    }
    (record.role, record.custody) = (header.role, header.custody);
    (record.generation, record.vitals) = (header.generation, header.vitals);
    record.hash = record.compute_hash();
    store.insert(record);
}
