//! The one history of quantised states that all of a worker's viewers take their baselines from.

use tickmesh_sim::engine::{Rules, Slot, Store};
use tickmesh_sim::{Game, State, Tick};
use tickmesh_wire::cache::prefetch;

use super::members::each;
use crate::codec::row::{LANES, Layout, MAX_ROW, VELOCITY};

/// What is known of the entity in a slot besides its rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Replica {
    pub kind: u16,
    /// The least ticks between its updates.
    pub interval: u16,
    pub dormant: bool,
    /// When it last spawned or teleported.
    pub appeared: Tick,
    pub cold_changed: Tick,
}

/// By slot of the store.
pub struct Replicas {
    stride: usize,
    /// A frame of rows for each tick of history. A resting entity writes none, and fills the gap on waking.
    frames: Vec<Vec<u32>>,
    /// When the row or a cold field last changed, or the slot changed hands.
    pub changed: Vec<Tick>,
    /// Since when the slot has held this entity, of this kind. Never, while it is vacant.
    pub since: Vec<Tick>,
    pub details: Vec<Replica>,
    /// A bit for each slot whose `changed`, and whose `since`, is after `horizon`. These fit in the nearest cache.
    stirred: Vec<u64>,
    fresh: Vec<u64>,
    horizon: Tick,
    /// Slots with a velocity, which must be set to zero in the first tick that leaves them alone.
    moving: Vec<Slot>,
    moved: Vec<Slot>,
}

impl Replicas {
    pub fn new(layout: &Layout, capacity: usize) -> Self {
        Self {
            stride: layout.stride,
            frames: (0..layout.ages()).map(|_| vec![0; capacity * layout.stride]).collect(),
            changed: Vec::with_capacity(capacity),
            since: Vec::with_capacity(capacity),
            details: Vec::with_capacity(capacity),
            stirred: Vec::with_capacity(capacity / 64 + 1),
            fresh: Vec::with_capacity(capacity / 64 + 1),
            horizon: Tick::default(),
            moving: Vec::with_capacity(capacity),
            moved: Vec::with_capacity(capacity),
        }
    }

    /// How many entities are moving.
    pub fn busy(&self) -> usize {
        self.moving.len()
    }

    /// Of the `members` of a block, those whose slot has changed after `tick`.
    #[inline]
    pub fn changed_after(&self, tick: Tick, slots: &[Slot; 64], members: u64) -> u64 {
        self.after(tick, slots, members, &self.stirred, &self.changed)
    }

    /// Of the `members` of a block, those whose slot has changed hands after `tick`.
    #[inline]
    pub fn turned_over_after(&self, tick: Tick, slots: &[Slot; 64], members: u64) -> u64 {
        self.after(tick, slots, members, &self.fresh, &self.since)
    }

    #[inline]
    fn after(&self, tick: Tick, slots: &[Slot; 64], members: u64, recent: &[u64], ticks: &[Tick]) -> u64 {
        let is_recent = |slot: usize| recent[slot / 64] >> (slot % 64) & 1;
        let any = each(0, members).fold(0, |any, index| any | is_recent(slots[index % 64].index()));
        if any == 0 && tick >= self.horizon {
            return 0;
        }
        let is_after = |slot: usize| (is_recent(slot) == 1 || tick < self.horizon) && ticks[slot] > tick;
        each(0, members).fold(0, |all, index| all | u64::from(is_after(slots[index % 64].index())) << index)
    }

    #[inline]
    pub fn prefetch(&self, slot: Slot) {
        prefetch(&self.since[slot.index()]);
        prefetch(&self.changed[slot.index()]);
        prefetch(&self.details[slot.index()].appeared);
    }

    /// The row at `tick`, which is within the history and not before the entity arrived.
    #[inline]
    pub fn row(&self, slot: Slot, tick: Tick) -> &[u32] {
        let frame = tick.min(self.changed[slot.index()]).0 as usize & (self.frames.len() - 1);
        &self.frames[frame][slot.index() * self.stride..][..self.stride]
    }

    #[inline]
    fn store_row(&mut self, slot: Slot, tick: u64, row: &[u32]) {
        let frame = tick as usize & (self.frames.len() - 1);
        self.frames[frame][slot.index() * self.stride..][..self.stride].copy_from_slice(row);
    }

    pub fn update<G: Game>(
        &mut self,
        rules: &Rules<G>,
        layout: &Layout,
        store: &Store<G::Entity>,
        tick: Tick,
    ) {
        self.grow(store.slots());
        for &slot in store.removed() {
            (self.since[slot.index()], self.changed[slot.index()]) = (Tick::NEVER, tick);
        }
        std::mem::swap(&mut self.moving, &mut self.moved);
        self.moving.clear();
        for &slot in store.touched() {
            self.observe(rules, layout, store, slot, tick);
        }
        for index in 0..self.moved.len() {
            self.observe(rules, layout, store, self.moved[index], tick);
        }
        self.horizon = tick.back(layout.ages() / 2);
        for (bits, ticks) in [(&mut self.stirred, &self.changed), (&mut self.fresh, &self.since)] {
            let word = |ticks: &[Tick]| {
                ticks.iter().rev().fold(0, |word, &at| word << 1 | u64::from(at > self.horizon))
            };
            bits.clear();
            bits.extend(ticks.chunks(64).map(word));
        }
    }

    fn grow(&mut self, slots: usize) {
        self.changed.resize(slots, Tick::default());
        self.since.resize(slots, Tick::NEVER);
        self.details.resize(slots, Replica::default());
        if self.frames[0].len() < slots * self.stride {
            self.frames.iter_mut().for_each(|frame| frame.resize(2 * slots * self.stride, 0));
        }
    }

    #[inline]
    fn observe<G: Game>(
        &mut self,
        rules: &Rules<G>,
        layout: &Layout,
        store: &Store<G::Entity>,
        slot: Slot,
        tick: Tick,
    ) {
        let index = slot.index();
        if self.changed[index] == tick || !store.holds(slot) {
            return;
        }
        let (record, game) = (store.record(slot), &rules.game);
        let mut row = [0; MAX_ROW];
        let row = &mut row[..self.stride];
        layout.quantise(&record.state, record.stride(tick), row);

        let kind = record.state.kind() as u16;
        let arrived = self.since[index] == Tick::NEVER || self.details[index].kind != kind;
        self.details[index] = Replica {
            kind,
            interval: rules.setup.ticks(game.update_interval_ms(&record.state).min(2_000)) as u16,
            dormant: game.is_dormant(&record.state),
            appeared: record.appeared,
            cold_changed: record.cold_changed,
        };
        if row[VELOCITY..LANES].iter().any(|&velocity| velocity != 0) {
            self.moving.push(slot);
        }
        if arrived {
            self.since[index] = tick;
        } else if record.cold_changed != tick && self.row(slot, tick).iter().eq(row.iter()) {
            return;
        } else if self.changed[index] + 1 < tick {
            self.fill_rest(slot, tick);
        }
        self.store_row(slot, tick.0, row);
        self.changed[index] = tick;
    }

    /// Writes the rows of the ticks through which the entity rested.
    fn fill_rest(&mut self, slot: Slot, tick: Tick) {
        let mut row = [0; MAX_ROW];
        let row = &mut row[..self.stride];
        row.copy_from_slice(self.row(slot, tick));
        for rested in self.changed[slot.index()].max(tick.back(self.frames.len() as u64)).0 + 1..tick.0 {
            self.store_row(slot, rested, row);
        }
    }
}
