//! A shard's entities: those it owns, and ghosts of its neighbours'.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use arrayvec::ArrayVec;
use tickmesh_bits::cache::prefetch;
use tickmesh_bits::ones;

use super::{Classes, Index, Record, Role, Vitals};
use crate::{EntityId, Fixed, Geometry, State, Tick, Vec3};

/// Slots are looked at for waking in blocks of this many.
const WAKE_BLOCK: usize = 64;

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

/// Ids are already well mixed, and clients cannot choose them.
#[derive(Default)]
pub struct IdHasher(u64);

impl Hasher for IdHasher {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("an id or a cell hashes as one number")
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

/// Entities by slot, in one column for each thing that a pass reads. No pass of a tick visits a sleeping entity.
#[derive(Debug)]
pub struct Store<E> {
    records: Vec<Record<E>>,
    presence: Vec<Presence>,
    /// When each owned entity next steps; never, for the other slots.
    wake: Vec<Tick>,
    /// For each block of slots, no later than its earliest wake.
    block_wake: Vec<Tick>,
    classes: Arc<Classes>,
    /// One for each of [`Classes::indexes`].
    indexes: Vec<Index>,
    /// Which of them lists each slot.
    listed_in: Vec<Option<u16>>,
    /// A bit for each slot that holds a player's avatar.
    players: Vec<u64>,
    slots: IdMap<Slot>,
    globals: Vec<(EntityId, Slot)>,
    vacant: Vec<Slot>,
    touched: Vec<Slot>,
    removed: Vec<Slot>,
    owned: usize,
    growths: u64,
    /// Only the sum over all shards means anything, so a handoff need not move a share of it.
    hash: u64,
}

impl<E: State> Store<E> {
    pub(super) fn new(geometry: &Geometry, classes: &Arc<Classes>, capacity: usize) -> Self {
        let radii =
            classes.indexes.iter().map(|class| class.view_radius.filter(|&radius| radius > Fixed::ZERO));
        Self {
            records: Vec::with_capacity(capacity),
            presence: Vec::with_capacity(capacity),
            wake: Vec::with_capacity(capacity),
            block_wake: Vec::with_capacity(capacity.div_ceil(WAKE_BLOCK)),
            classes: Arc::clone(classes),
            indexes: radii
                .map(|radius| Index::new(geometry, radius.unwrap_or(geometry.view_radius), capacity))
                .collect(),
            listed_in: Vec::with_capacity(capacity),
            players: Vec::with_capacity(capacity.div_ceil(64)),
            // Under half full, the map clears its tombstones in place and does not allocate.
            slots: IdMap::with_capacity_and_hasher(2 * capacity, Default::default()),
            globals: Vec::new(),
            vacant: Vec::with_capacity(capacity),
            touched: Vec::with_capacity(capacity),
            removed: Vec::with_capacity(capacity),
            owned: 0,
            growths: 0,
            hash: 0,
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

    /// Whether there is an entity in `slot` that an index lists: one with a position, and no spectator.
    #[inline]
    pub fn is_placed(&self, slot: Slot) -> bool {
        self.listed_in[slot.index()].is_some()
    }

    /// The positions of the entities, spectators apart. Each index comes with what its kinds have in common.
    #[inline]
    pub fn indexes(&self) -> impl Iterator<Item = (&super::IndexClass, &Index)> {
        self.classes.indexes.iter().zip(&self.indexes)
    }

    /// Calls `visit` with each slot of `layer` within `radius` of `centre` and its raw squared distance, in no set order.
    #[inline]
    pub fn visit(&self, layer: u32, centre: Vec3, radius: Fixed, mut visit: impl FnMut(Slot, u64)) {
        self.indexes.iter().for_each(|index| index.visit(layer, centre, radius, &mut visit));
    }

    /// The Morton code of the cell that holds `slot`, if an index lists the slot.
    #[inline]
    pub fn cell(&self, slot: Slot) -> Option<u32> {
        self.indexes[usize::from(self.listed_in[slot.index()]?)].code(slot)
    }

    /// The slots of the players' avatars, ghosts included.
    pub fn players(&self) -> impl Iterator<Item = Slot> {
        let words = self.players.iter().enumerate();
        words.flat_map(|(word, &bits)| ones(bits).map(move |bit| Slot((64 * word + bit) as u32)))
    }

    /// The entity in `slot`, or the last one that was.
    #[inline]
    pub fn record(&self, slot: Slot) -> &Record<E> {
        &self.records[slot.index()]
    }

    /// The entity in `slot`, if there is such a slot.
    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&Record<E>> {
        self.records.get(slot.index())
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
            self.listed_in.push(None);
            self.players.resize(self.records.len().div_ceil(64), 0);
            self.block_wake.resize(self.wake.len().div_ceil(WAKE_BLOCK), Tick::NEVER);
            Slot(self.records.len() as u32 - 1)
        };
        if !self.holds(slot) {
            self.slots.insert(id, slot);
            self.players[slot.index() / 64] |=
                u64::from(self.record(slot).role == Role::Player) << (slot.index() % 64);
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
        self.list_in(slot, None);
        self.players[slot.index() / 64] &= !(1 << (slot.index() % 64));
        self.removed.push(slot);
    }

    /// Stores an entity that enters the world or is replaced in it, and updates the hash.
    pub(super) fn insert(&mut self, record: Record<E>) {
        let replaced = self.find(record.id).map_or(0, |slot| self.record(slot).hash);
        self.hash = self.hash.wrapping_sub(replaced).wrapping_add(record.hash);
        self.put(record, true);
    }

    /// Removes an entity that leaves the world, and updates the hash.
    pub(super) fn despawn(&mut self, slot: Slot) {
        self.hash = self.hash.wrapping_sub(self.record(slot).hash);
        self.remove(slot);
    }

    pub(super) fn hash(&self) -> u64 {
        self.hash
    }

    /// Starts loading what [`Store::commit`] reads.
    #[inline]
    pub(super) fn prefetch(&self, slot: Slot) {
        prefetch(self.record(slot));
        if let Some(index) = self.listed_in[slot.index()] {
            self.indexes[usize::from(index)].prefetch(slot);
        }
    }

    /// Starts loading what [`Store::put`] writes for the first 16 of `ids`, so that the waits overlap.
    #[inline]
    pub fn prefetch_all(&self, ids: impl Iterator<Item = EntityId>) {
        let slots: ArrayVec<_, 16> = ids.take(16).filter_map(|id| self.find(id)).collect();
        slots.iter().for_each(|&slot| self.prefetch(slot));
        for slot in slots {
            if let Some(index) = self.listed_in[slot.index()] {
                self.indexes[usize::from(index)].prefetch_entry(slot);
            }
        }
    }

    /// Takes an owned entity's step.
    pub(super) fn commit(&mut self, slot: Slot, state: Option<E>, vitals: Vitals, tick: Tick) {
        let record = &mut self.records[slot.index()];
        let (before, changed) = (record.hash, state.is_some());
        record.vitals = vitals;
        if let Some(state) = state {
            record.change(state, tick);
        }
        record.hash = record.compute_hash();
        self.hash = self.hash.wrapping_add(record.hash.wrapping_sub(before));
        self.set_wake(slot, vitals.wake);
        if changed {
            self.touch(slot);
        }
    }

    pub(super) fn begin_tick(&mut self) {
        self.touched.clear();
        self.vacant.append(&mut self.removed);
    }

    /// Appends the slots that step in `tick`, in order.
    pub(super) fn list_awake(&mut self, tick: Tick, awake: &mut Vec<Slot>) {
        let blocks = (0..).step_by(WAKE_BLOCK).zip(self.wake.chunks(WAKE_BLOCK)).zip(&mut self.block_wake);
        for ((first, wakes), earliest) in blocks.filter(|(_, earliest)| **earliest <= tick) {
            awake.extend((first..).zip(wakes).filter(|&(_, &wake)| wake <= tick).map(|(slot, _)| Slot(slot)));
            *earliest = wakes.iter().copied().fold(Tick::NEVER, Tick::min);
        }
    }

    #[inline]
    fn set_wake(&mut self, slot: Slot, wake: Tick) {
        let earliest = &mut self.block_wake[slot.index() / WAKE_BLOCK];
        (self.wake[slot.index()], *earliest) = (wake, wake.min(*earliest));
    }

    /// Makes an owned entity step in the coming tick.
    pub(super) fn rouse(&mut self, slot: Slot) {
        self.set_wake(slot, Tick::default());
    }

    /// Names every field, so that a new one cannot be left out of a rollback.
    pub(super) fn copy_from(&mut self, other: &Self) {
        let Self {
            records,
            presence,
            wake,
            block_wake,
            classes: _,
            indexes,
            listed_in,
            players,
            slots,
            globals,
            vacant,
            touched,
            removed,
            owned,
            growths: _,
            hash,
        } = other;
        self.records.clone_from(records);
        self.presence.clone_from(presence);
        self.wake.clone_from(wake);
        self.block_wake.clone_from(block_wake);
        self.indexes.iter_mut().zip(indexes).for_each(|(index, other)| index.copy_from(other));
        self.listed_in.clone_from(listed_in);
        self.players.clone_from(players);
        self.slots.clone_from(slots);
        self.globals.clone_from(globals);
        self.vacant.clone_from(vacant);
        self.touched.clone_from(touched);
        self.removed.clone_from(removed);
        (self.owned, self.hash) = (*owned, *hash);
    }

    pub(super) fn growths(&self) -> u64 {
        self.growths
    }

    fn set_presence(&mut self, slot: Slot, presence: Presence) {
        let owned = presence == Presence::Owned;
        self.owned = self.owned + usize::from(owned) - usize::from(self.owns(slot));
        self.presence[slot.index()] = presence;
        self.set_wake(slot, if owned { self.record(slot).vitals.wake } else { Tick::NEVER });
    }

    #[inline]
    fn touch(&mut self, slot: Slot) {
        let record = &self.records[slot.index()];
        let (id, position, hidden) = (record.id, record.state.position(), record.role == Role::Spectator);
        let (layer, index) = (record.state.layer(), self.classes.index_of[record.state.kind()]);
        if !self.is_placed(slot) || position.is_none() {
            self.list_global(id, (position.is_none() && !hidden).then_some(slot));
        }
        self.list_in(slot, position.filter(|_| !hidden).map(|position| (index, layer, position)));
        self.touched.push(slot);
    }

    /// Has one index list `slot`, in a layer and at a position, or none.
    #[inline]
    fn list_in(&mut self, slot: Slot, place: Option<(u16, u32, Vec3)>) {
        let now = place.map(|(index, ..)| index);
        if let Some(before) =
            std::mem::replace(&mut self.listed_in[slot.index()], now).filter(|&it| Some(it) != now)
        {
            self.indexes[usize::from(before)].remove(slot);
        }
        if let Some((index, layer, position)) = place {
            self.indexes[usize::from(index)].put(slot, layer, position);
        }
    }

    fn list_global(&mut self, id: EntityId, slot: Option<Slot>) {
        match (self.globals.binary_search_by_key(&id, |&(id, _)| id), slot) {
            (Err(index), Some(slot)) => self.globals.insert(index, (id, slot)),
            (Ok(index), None) => drop(self.globals.remove(index)),
            _ => {}
        }
    }
}
