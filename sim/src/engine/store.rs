//! A shard's entities: those it owns, and ghosts of its neighbours'.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use tickmesh_wire::cache::prefetch;

use super::{Cells, Custody, Point, hash_of};
use crate::{Data, EntityId, Geometry, State, Tick, Vec3};

/// Where an entity is in one store. A slot is reused, at the earliest, in the tick after its entity went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub u32);

impl Slot {
    /// The slot as an index into arrays kept beside the store.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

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
    /// When it last spawned, teleported or became another kind.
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
        let stride = stride.filter(|_| self.state.kind() == state.kind());
        if stride.is_none() {
            self.appeared = tick;
        }
        if !self.state.same_part(&state, crate::schema::Part::Cold) {
            self.cold_changed = tick;
        }
        (self.state, self.changed, self.moved) = (state, tick, stride.unwrap_or(Vec3::ZERO));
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

/// Ids are already well mixed, and clients cannot choose them.
#[derive(Default)]
pub struct IdHasher(u64);

impl Hasher for IdHasher {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("an id hashes as one u64")
    }

    fn write_u64(&mut self, id: u64) {
        self.0 = id;
    }
}

/// A map from ids. Its order must never show in the world.
pub type IdMap<V> = HashMap<EntityId, V, BuildHasherDefault<IdHasher>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Presence {
    Vacant,
    Ghost,
    Owned,
}

/// The cell of what the grid leaves out.
const NOWHERE: u32 = u32::MAX;

/// Entities by slot. What whole-store passes read is kept in dense arrays beside the records.
#[derive(Debug)]
pub struct Store<E> {
    cells: Cells,
    records: Vec<Record<E>>,
    presence: Vec<Presence>,
    /// When each owned entity next steps; never, for the other slots.
    wake: Vec<Tick>,
    places: Vec<(u32, Vec3)>,
    slots: IdMap<Slot>,
    globals: Vec<(EntityId, Slot)>,
    vacant: Vec<Slot>,
    touched: Vec<Slot>,
    removed: Vec<Slot>,
    owned: usize,
    growths: u64,
}

impl<E: State> Store<E> {
    pub(super) fn new(cells: Cells, capacity: usize) -> Self {
        Self {
            cells,
            records: Vec::with_capacity(capacity),
            presence: Vec::with_capacity(capacity),
            wake: Vec::with_capacity(capacity),
            places: Vec::with_capacity(capacity),
            // Under half full, the map clears its tombstones in place and does not allocate.
            slots: IdMap::with_capacity_and_hasher(2 * capacity, Default::default()),
            globals: Vec::new(),
            vacant: Vec::with_capacity(capacity),
            touched: Vec::with_capacity(capacity),
            removed: Vec::with_capacity(capacity),
            owned: 0,
            growths: 0,
        }
    }

    /// One more than the highest slot ever used.
    pub fn slots(&self) -> usize {
        self.records.len()
    }

    /// How many entities this shard owns.
    pub fn owned_count(&self) -> usize {
        self.owned
    }

    /// How many ghosts it holds.
    pub fn ghost_count(&self) -> usize {
        self.slots.len() - self.owned
    }

    /// The slot of the entity `id`, owned or ghost.
    #[inline]
    pub fn find(&self, id: EntityId) -> Option<Slot> {
        self.slots.get(&id).copied()
    }

    /// The slot of the entity `id`, if this shard owns it.
    #[inline]
    pub fn find_owned(&self, id: EntityId) -> Option<Slot> {
        self.find(id).filter(|&slot| self.owns(slot))
    }

    /// Whether this shard owns the entity in `slot`.
    #[inline]
    pub fn owns(&self, slot: Slot) -> bool {
        self.presence[slot.index()] == Presence::Owned
    }

    /// Whether there is an entity in `slot`.
    #[inline]
    pub fn holds(&self, slot: Slot) -> bool {
        self.presence[slot.index()] != Presence::Vacant
    }

    /// Whether there is an entity in `slot` that the grid lists: one with a position, and no spectator.
    #[inline]
    pub fn is_placed(&self, slot: Slot) -> bool {
        self.places[slot.index()].0 != NOWHERE
    }

    /// The entity in `slot`, or the last one that was.
    #[inline]
    pub fn record(&self, slot: Slot) -> &Record<E> {
        &self.records[slot.index()]
    }

    /// The state in `slot`, if there is such a slot.
    #[inline]
    pub fn state(&self, slot: Slot) -> Option<&E> {
        self.records.get(slot.index()).map(|record| &record.state)
    }

    /// The entities that this shard owns, in no set order.
    pub fn owned(&self) -> impl Iterator<Item = (Slot, &Record<E>)> {
        (0..).map(Slot).zip(&self.records).filter(|&(slot, _)| self.owns(slot))
    }

    /// The entities without a position, in order of id.
    pub fn globals(&self) -> &[(EntityId, Slot)] {
        &self.globals
    }

    /// The slots written in this tick, some perhaps twice or since removed.
    pub fn touched(&self) -> &[Slot] {
        &self.touched
    }

    /// The slots vacated in this tick.
    pub fn removed(&self) -> &[Slot] {
        &self.removed
    }

    /// Starts loading what [`Store::put`] will write for the entity `id`.
    #[inline]
    pub fn prefetch_for_put(&self, id: EntityId) {
        if let Some(slot) = self.find(id) {
            prefetch(self.record(slot));
            prefetch(&self.places[slot.index()].0);
            prefetch(&self.wake[slot.index()]);
        }
    }

    /// Stores `record`, over an earlier copy if there is one.
    pub fn put(&mut self, record: Record<E>, owned: bool) -> Slot {
        let id = record.id;
        let slot = if let Some(slot) = self.find(id).or_else(|| self.vacant.pop()) {
            self.records[slot.index()] = record;
            slot
        } else {
            self.growths += u64::from(self.records.len() == self.records.capacity());
            self.records.push(record);
            self.presence.push(Presence::Vacant);
            self.wake.push(Tick::NEVER);
            self.places.push((NOWHERE, Vec3::ZERO));
            Slot(self.records.len() as u32 - 1)
        };
        if !self.holds(slot) {
            self.slots.insert(id, slot);
        }
        self.set_presence(slot, if owned { Presence::Owned } else { Presence::Ghost });
        self.touch(slot);
        slot
    }

    /// Keeps as a ghost an entity that has been handed off.
    pub fn demote(&mut self, slot: Slot) {
        self.set_presence(slot, Presence::Ghost);
    }

    /// Forgets the entity in `slot`. Its record stays readable until the next tick.
    pub fn remove(&mut self, slot: Slot) {
        let id = self.record(slot).id;
        self.slots.remove(&id);
        self.list_global(id, None);
        self.set_presence(slot, Presence::Vacant);
        self.places[slot.index()].0 = NOWHERE;
        self.removed.push(slot);
    }

    /// Takes an owned entity's step. Returns the change in its hash.
    pub(super) fn commit(&mut self, slot: Slot, state: Option<E>, vitals: Vitals, tick: Tick) -> u64 {
        let record = &mut self.records[slot.index()];
        let (before, changed) = (record.hash, state.is_some());
        record.vitals = vitals;
        if let Some(state) = state {
            record.change(state, tick);
        }
        record.hash = record.compute_hash();
        let difference = record.hash.wrapping_sub(before);
        self.wake[slot.index()] = vitals.wake;
        if changed {
            self.touch(slot);
        }
        difference
    }

    pub(super) fn begin_tick(&mut self) {
        self.touched.clear();
        self.vacant.append(&mut self.removed);
    }

    pub(super) fn wake_ticks(&self) -> &[Tick] {
        &self.wake
    }

    /// Makes an owned entity step in the coming tick.
    pub(super) fn rouse(&mut self, slot: Slot) {
        self.wake[slot.index()] = Tick::default();
    }

    pub(super) fn places(&self) -> impl Iterator<Item = (u32, Point)> + Clone {
        let placed = (0..).map(Slot).zip(&self.places).filter(|(_, (code, _))| *code != NOWHERE);
        placed.map(|(slot, &(code, position))| (code, Point { position, slot }))
    }

    /// Names every field, so that a new one cannot be left out of a rollback.
    pub(super) fn copy_from(&mut self, other: &Self) {
        let Self {
            cells: _,
            records,
            presence,
            wake,
            places,
            slots,
            globals,
            vacant,
            touched,
            removed,
            owned,
            growths: _,
        } = other;
        self.records.clone_from(records);
        self.presence.clone_from(presence);
        self.wake.clone_from(wake);
        self.places.clone_from(places);
        self.slots.clone_from(slots);
        self.globals.clone_from(globals);
        self.vacant.clone_from(vacant);
        self.touched.clone_from(touched);
        self.removed.clone_from(removed);
        self.owned = *owned;
    }

    pub(super) fn growths(&self) -> u64 {
        self.growths
    }

    fn set_presence(&mut self, slot: Slot, presence: Presence) {
        let owned = presence == Presence::Owned;
        self.owned = self.owned + usize::from(owned) - usize::from(self.owns(slot));
        self.presence[slot.index()] = presence;
        self.wake[slot.index()] = if owned { self.record(slot).vitals.wake } else { Tick::NEVER };
    }

    fn touch(&mut self, slot: Slot) {
        let record = &self.records[slot.index()];
        let (id, position, hidden) = (record.id, record.state.position(), record.role == Role::Spectator);
        let place =
            position.filter(|_| !hidden).map_or((NOWHERE, Vec3::ZERO), |at| (self.cells.code(at), at));
        let was_nowhere = std::mem::replace(&mut self.places[slot.index()], place).0 == NOWHERE;
        if was_nowhere || position.is_none() {
            self.list_global(id, (position.is_none() && !hidden).then_some(slot));
        }
        self.touched.push(slot);
    }

    fn list_global(&mut self, id: EntityId, slot: Option<Slot>) {
        match (self.globals.binary_search_by_key(&id, |&(id, _)| id), slot) {
            (Err(index), Some(slot)) => self.globals.insert(index, (id, slot)),
            (Ok(index), None) => drop(self.globals.remove(index)),
            _ => {}
        }
    }
}
