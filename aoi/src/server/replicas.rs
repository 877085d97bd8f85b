//! The one history of quantised states that all of a worker's viewers take their baselines from.

use tickmesh_sim::engine::{Role, Rules, Shard, Slot};
use tickmesh_sim::schema::Part;
use tickmesh_sim::{Game, State, Tick};

use super::members::{bit, each};
use super::recency::Recency;
use crate::codec::check::part_hash;
use crate::codec::row::{LANES, Layout, MAX_ROW, VELOCITY};

/// What is known of the entity in a slot besides its rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Replica {
    pub kind: u16,
    /// The least ticks between its updates.
    pub interval: u16,
    pub dormant: bool,
    /// Whether it counts as still when it does not move. An avatar and a global entity never do.
    may_be_still: bool,
    /// When it last spawned or teleported.
    pub appeared: Tick,
    pub cold_changed: Tick,
    /// Of its kind and cold fields, for clients' checks.
    pub cold_hash: u16,
}

/// By slot of the store.
pub struct Replicas {
    pub layout: Layout,
    /// The newest tick of history.
    pub tick: Tick,
    /// A frame of rows for each tick of history. A resting entity writes none, and fills the gap on waking.
    frames: Vec<Vec<u32>>,
    /// When the row or a cold field last changed, or the slot changed hands.
    pub changed: Vec<Tick>,
    /// Since when the slot has held this entity, of this kind. Never, while it is vacant.
    pub since: Vec<Tick>,
    pub details: Vec<Replica>,
    /// When each last changed after a rest, or changed hands.
    pub woken: Recency,
    /// When each last changed hands, jumped, or changed a cold field.
    pub upset: Recency,
    /// Slots with a velocity, which must be set to zero in the first tick that leaves them alone.
    moving: Vec<Slot>,
    moved: Vec<Slot>,
    /// One bit for each slot that changed within the history.
    active: Vec<u64>,
    /// One bit for each slot whose entity is static, or has not moved since it last rested.
    still: Vec<u64>,
    pub has_still: bool,
}

impl Replicas {
    pub fn new<G: Game>(rules: &Rules<G>, capacity: usize) -> Self {
        let layout = Layout::new(rules);
        Self {
            tick: Tick::default(),
            frames: (0..layout.ages()).map(|_| vec![0; capacity * layout.stride]).collect(),
            changed: Vec::with_capacity(capacity),
            since: Vec::with_capacity(capacity),
            details: Vec::with_capacity(capacity),
            woken: Recency::new(capacity),
            upset: Recency::new(capacity),
            moving: Vec::with_capacity(capacity),
            moved: Vec::with_capacity(capacity),
            active: Vec::with_capacity(capacity.div_ceil(64)),
            still: Vec::with_capacity(capacity.div_ceil(64)),
            has_still: false,
            layout,
        }
    }

    /// How many entities are moving.
    pub fn busy(&self) -> usize {
        self.moving.len()
    }

    /// Whether the entity changed in `tick`, and a view that was refreshed lately need know nothing else of it.
    #[inline]
    pub fn has_only_moved(&self, slot: Slot, tick: Tick) -> bool {
        let Replica { interval, dormant, .. } = self.details[slot.index()];
        let is_calm = self.upset.age(slot) >= self.layout.ages() / 2;
        self.changed[slot.index()] == tick && is_calm && interval == 0 && !dormant
    }

    /// The row at `tick`, which is within the history and not before the entity arrived.
    #[inline(always)]
    pub fn row(&self, slot: Slot, tick: Tick) -> &[u32] {
        let frame = tick.min(self.changed[slot.index()]).0 as usize & (self.frames.len() - 1);
        &self.frames[frame][slot.index() * self.layout.stride..][..self.layout.stride]
    }

    #[inline]
    fn store_row(&mut self, slot: Slot, tick: u64, row: &[u32]) {
        let frame = tick as usize & (self.frames.len() - 1);
        self.frames[frame][slot.index() * self.layout.stride..][..self.layout.stride].copy_from_slice(row);
    }

    /// The slots that changed within the history, in order. The others cost a tick nothing.
    #[inline]
    pub fn active(&self) -> impl Iterator<Item = Slot> {
        self.active
            .iter()
            .enumerate()
            .flat_map(|(word, &bits)| each(word, bits))
            .map(|slot| Slot(slot as u32))
    }

    /// Whether the entity has not changed within the history.
    #[inline]
    pub fn is_at_rest(&self, slot: Slot) -> bool {
        self.active[slot.index() / 64] & bit(slot.index()) == 0
    }

    /// Whether the entity gives way to those that move.
    #[inline]
    pub fn is_still(&self, slot: Slot) -> bool {
        self.still[slot.index() / 64] & bit(slot.index()) != 0
    }

    #[inline]
    fn set_still(&mut self, index: usize, is_still: bool) {
        self.still[index / 64] = self.still[index / 64] & !bit(index) | if is_still { bit(index) } else { 0 };
    }

    /// Takes the slots that have left the history off the active list, and calls `rested` with each.
    pub fn retire(&mut self, mut rested: impl FnMut(Slot)) {
        // A share in each tick is soon enough.
        let ages = self.layout.ages();
        for word in ((self.tick.0 % ages) as usize..self.active.len()).step_by(ages as usize) {
            for slot in
                each(word, self.active[word]).filter(|&slot| self.tick.since(self.changed[slot]) >= ages)
            {
                self.active[word] &= !bit(slot);
                self.still[word] |= if self.details[slot].may_be_still { bit(slot) } else { 0 };
                rested(Slot(slot as u32));
            }
        }
    }

    pub fn update<G: Game>(&mut self, shard: &Shard<G>) {
        let (store, tick) = (shard.store(), shard.tick());
        self.tick = tick;
        self.grow(store.slots());
        self.woken.advance(tick, store.slots());
        self.upset.advance(tick, store.slots());
        for &slot in store.removed() {
            (self.since[slot.index()], self.changed[slot.index()]) = (Tick::NEVER, tick);
            self.details[slot.index()].may_be_still = false;
            self.set_still(slot.index(), false);
            self.woken.note(slot);
            self.upset.note(slot);
        }
        std::mem::swap(&mut self.moving, &mut self.moved);
        self.moving.clear();
        for &slot in store.touched() {
            self.observe(shard, slot);
        }
        for index in 0..self.moved.len() {
            self.observe(shard, self.moved[index]);
        }
        self.has_still = self.still.iter().any(|&word| word != 0);
    }

    fn grow(&mut self, slots: usize) {
        self.changed.resize(slots, Tick::default());
        self.since.resize(slots, Tick::NEVER);
        self.details.resize(slots, Replica::default());
        self.active.resize(slots.div_ceil(64), 0);
        self.still.resize(slots.div_ceil(64), 0);
        if self.frames[0].len() < slots * self.layout.stride {
            self.frames.iter_mut().for_each(|frame| frame.resize(2 * slots * self.layout.stride, 0));
        }
    }

    #[inline]
    fn observe<G: Game>(&mut self, shard: &Shard<G>, slot: Slot) {
        let (index, tick, store, rules) = (slot.index(), self.tick, shard.store(), shard.rules());
        if self.changed[index] == tick || !store.holds(slot) {
            return;
        }
        let (record, game) = (store.record(slot), &rules.game);
        let mut row = [0; MAX_ROW];
        let row = &mut row[..self.layout.stride];
        self.layout.quantise(&record.state, record.stride(tick), row);

        let kind = record.state.kind() as u16;
        let known = self.details[index];
        let arrived = self.since[index] == Tick::NEVER || known.kind != kind;
        let is_upset =
            arrived || known.appeared != record.appeared || known.cold_changed != record.cold_changed;
        if is_upset {
            self.upset.note(slot);
        }
        self.details[index] = Replica {
            kind,
            interval: rules.setup.ticks(game.update_interval_ms(&record.state).min(2_000)) as u16,
            dormant: game.is_dormant(&record.state),
            may_be_still: record.role == Role::Thing && record.state.position().is_some(),
            appeared: record.appeared,
            cold_changed: record.cold_changed,
            cold_hash: if is_upset { part_hash(&record.state, Part::Cold) } else { known.cold_hash },
        };
        let is_moving = row[VELOCITY..LANES].iter().any(|&velocity| velocity != 0);
        if is_moving {
            self.moving.push(slot);
        }
        let may_be_still = self.details[index].may_be_still;
        if arrived || (is_moving && may_be_still) {
            self.set_still(index, may_be_still && (!is_moving || rules.classes.of(kind.into()).is_static));
        }
        if arrived {
            self.since[index] = tick;
            self.woken.note(slot);
        } else if record.cold_changed != tick
            && self.row(slot, tick).iter().zip(&*row).all(|(old, new)| old == new)
        {
            return;
        } else if self.changed[index] + 1 < tick {
            self.fill_rest(slot, tick);
            self.woken.note(slot);
        }
        self.store_row(slot, tick.0, row);
        self.changed[index] = tick;
        self.active[index / 64] |= bit(index);
    }

    /// Writes the rows of the ticks through which the entity rested.
    fn fill_rest(&mut self, slot: Slot, tick: Tick) {
        let mut row = [0; MAX_ROW];
        let row = &mut row[..self.layout.stride];
        row.copy_from_slice(self.row(slot, tick));
        for rested in self.changed[slot.index()].max(tick.back(self.frames.len() as u64)).0 + 1..tick.0 {
            self.store_row(slot, rested, row);
        }
    }
}
