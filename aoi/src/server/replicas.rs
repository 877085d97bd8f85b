//! What a worker replicates of each entity, and when each part of that last changed.

use tickmesh_bits::cache::{LOOKAHEAD, prefetch};
use tickmesh_sim::engine::{Role, Rules, Shard, Slot};
use tickmesh_sim::schema::Part;
use tickmesh_sim::{Game, State, Tick};

use super::ViewSettings;
use super::members::{bit, each};
use super::recency::Recency;
use super::renewals::Renewals;
use crate::codec::check::part_hash;
use crate::codec::row::{self, LANES, Layout, MAX_ROW, STRIDE, is_moving};

/// What is known of the entity in a slot besides its row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Replica {
    /// The tick of its row.
    pub observed: Tick,
    /// When the row or a cold field last changed.
    pub changed: Tick,
    /// From when it counts as parked, unless it moves again. A parked entity's place is sent exactly.
    pub parks: Tick,
    pub discrete_changed: Tick,
    /// When it last came into this slot, jumped, changed a cold field, or ceased to be held.
    pub upset: Tick,
    /// Views that have the slot may not know yet of what happened to it in this tick, so for a while it has no short
    /// code. An entity that comes into a vacant slot is in no view.
    pub surprised: Option<Tick>,
    /// Since when the slot has held this entity, of this kind. Never, while it is vacant.
    pub since: Tick,
    /// When it last spawned or teleported.
    pub appeared: Tick,
    pub cold_changed: Tick,
    /// Its longest raw stride on any axis: in this far horizon, and in the one before.
    pub top_strides: [u32; 2],
    pub kind: u16,
    /// Of its kind and cold fields, for clients' checks.
    pub cold_hash: u16,
    /// Whether its stride is that of the tick before.
    pub is_steady: bool,
    /// Whether the game holds its changes back, by an interval or as dormant.
    pub is_held: bool,
    pub is_dormant: bool,
    /// Whether it counts as still when it does not move. An avatar and a global entity never do.
    may_be_still: bool,
    /// Whether it has rested for so long that every level has its last state.
    is_final: bool,
}

/// By slot of the store.
pub struct Replicas {
    pub layout: Layout,
    pub tick: Tick,
    pub details: Vec<Replica>,
    pub renewals: Renewals,
    /// When each last changed hands, jumped, or changed a cold field.
    pub upset: Recency,
    /// The last tick in which any entity ended a rest.
    pub woken: Tick,
    rows: Vec<u32>,
    /// One bit for each slot that is not at rest. The others cost a tick nothing.
    active: Vec<u64>,
    /// The same as a list, in this tick.
    listed: Vec<Slot>,
    /// One bit for each slot whose entity is static, or has not moved since it last rested.
    still: Vec<u64>,
    pub has_still: bool,
}

impl Replicas {
    pub fn new<G: Game>(rules: &Rules<G>, settings: &ViewSettings, capacity: usize) -> Self {
        let layout = Layout::new(rules);
        Self {
            tick: Tick::default(),
            details: Vec::with_capacity(capacity),
            renewals: Renewals::new(rules, &layout, settings, capacity),
            upset: Recency::new(capacity),
            woken: Tick::default(),
            rows: Vec::with_capacity(capacity * layout.width),
            active: Vec::with_capacity(capacity.div_ceil(64)),
            listed: Vec::with_capacity(capacity),
            still: Vec::with_capacity(capacity.div_ceil(64)),
            has_still: false,
            layout,
        }
    }

    /// The entity's row in the tick [`Replica::observed`].
    #[inline]
    pub fn row(&self, slot: Slot) -> &[u32] {
        &self.rows[slot.index() * self.layout.width..][..self.layout.width]
    }

    /// Whether the entity has not changed for about a second.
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

    /// Keeps the `levels` that have a bit up to date. A level that no view uses costs nothing.
    #[inline]
    pub fn require(&mut self, levels: u8) {
        let started = self.renewals.require(levels, self.tick);
        for word in (0..self.active.len()).take_while(|_| started != 0) {
            for index in each(word, self.active[word]) {
                let row = &self.rows[index * self.layout.width..][..self.layout.width];
                self.renewals.restart(&self.layout, Slot(index as u32), &self.details[index], row, started);
            }
        }
    }

    pub fn update<G: Game>(&mut self, shard: &Shard<G>) {
        let (store, tick) = (shard.store(), shard.tick());
        self.tick = tick;
        self.grow(store.slots());
        self.upset.advance(tick, store.slots());
        self.renewals.begin_tick(tick, store.slots(), &self.layout);
        for &slot in store.touched() {
            self.active[slot.index() / 64] |= bit(slot.index());
        }
        for &slot in store.removed() {
            self.details[slot.index()] =
                Replica { since: Tick::NEVER, upset: tick, surprised: Some(tick), ..Replica::default() };
            self.active[slot.index() / 64] &= !bit(slot.index());
            self.set_still(slot.index(), false);
            self.upset.note(slot);
            self.renewals.vacate(slot);
            self.woken = tick;
        }
        self.listed.clear();
        self.listed.extend(
            self.active
                .iter()
                .enumerate()
                .flat_map(|(word, &bits)| each(word, bits))
                .map(|it| Slot(it as u32)),
        );
        for place in 0..self.listed.len() {
            if let Some(&later) = self.listed.get(place + LOOKAHEAD) {
                prefetch(store.record(later));
                prefetch(&self.details[later.index()]);
                prefetch(self.row(later));
                self.renewals.prefetch(&self.layout, later);
            }
            self.observe(shard, self.listed[place]);
        }
        self.has_still = self.still.iter().any(|&word| word != 0);
    }

    fn grow(&mut self, slots: usize) {
        self.details.resize(slots, Replica { since: Tick::NEVER, ..Replica::default() });
        self.rows.resize(slots * self.layout.width, 0);
        self.active.resize(slots.div_ceil(64), 0);
        self.still.resize(slots.div_ceil(64), 0);
    }

    #[inline(always)]
    fn observe<G: Game>(&mut self, shard: &Shard<G>, slot: Slot) {
        let (index, tick, layout, rules) = (slot.index(), self.tick, &self.layout, shard.rules());
        let (record, replica) = (shard.store().record(slot), &mut self.details[index]);
        let (last, kind) = (&mut self.rows[index * layout.width..][..layout.width], record.state.kind());
        let has_arrived = replica.since == Tick::NEVER || usize::from(replica.kind) != kind;
        let interval = rules.setup.ticks(rules.game.update_interval_ms(&record.state).min(2_000)).into();
        let is_dormant = rules.game.is_dormant(&record.state);
        if !has_arrived
            && !is_dormant
            && replica.is_held
            && !replica.is_dormant
            && tick.since(replica.observed) < interval
        {
            return;
        }

        let mut row = [0; MAX_ROW];
        let row = &mut row[..layout.width];
        let is_frozen = is_dormant && !has_arrived;
        if is_frozen {
            row.copy_from_slice(last);
        } else {
            row::fill(&record.state, record.stride(tick), row);
        }
        if is_dormant {
            row[STRIDE..LANES].fill(0);
        }
        let differs =
            |places: std::ops::Range<usize>| places.fold(0, |all, place| all | row[place] ^ last[place]) != 0;
        let has_moved = differs(0..STRIDE) && !has_arrived;
        replica.is_steady = !differs(STRIDE..LANES);

        let is_held = is_dormant || interval > 0;
        let has_news = replica.appeared != record.appeared || replica.cold_changed != record.cold_changed;
        if !is_frozen && (has_arrived || has_news || replica.is_dormant || (replica.is_held && !is_held)) {
            (replica.appeared, replica.cold_changed, replica.upset) =
                (record.appeared, record.cold_changed, tick);
            (replica.kind, replica.cold_hash) = (kind as u16, part_hash(&record.state, Part::Cold));
            replica.may_be_still = record.role == Role::Thing && record.state.position().is_some();
            replica.surprised = if replica.since == Tick::NEVER { replica.surprised } else { Some(tick) };
            replica.since = if has_arrived { tick } else { replica.since };
            self.upset.note(slot);
        }
        if differs(LANES..layout.width) {
            let has_changed = layout.kinds[kind].discrete.iter().any(|it| row[it.place] != last[it.place]);
            (replica.changed, replica.discrete_changed) =
                (tick, if has_changed { tick } else { replica.discrete_changed });
        }
        if has_moved || !replica.is_steady || replica.upset == tick {
            replica.changed = tick;
        }
        if has_moved || is_moving(row) {
            replica.parks = tick + layout.ages() / 2;
        }
        let epoch = |tick: Tick| tick.0 >> (layout.age_bits + 2);
        if epoch(replica.observed) != epoch(tick) {
            replica.top_strides = [0, replica.top_strides[0]];
        }
        let strides = row[STRIDE..LANES].iter().map(|axis| axis.cast_signed().unsigned_abs());
        replica.top_strides[0] = strides.fold(replica.top_strides[0], u32::max);
        (replica.observed, replica.is_held, replica.is_dormant) = (tick, is_held, is_dormant);
        last.copy_from_slice(row);

        if replica.changed == tick && std::mem::take(&mut replica.is_final) {
            self.woken = tick;
        }
        if !replica.is_final {
            self.renewals.consider(layout, slot, replica, row);
        }
        let (may_be_still, is_moving) = (replica.may_be_still, is_moving(row));
        if tick.since(replica.changed) >= layout.ages() {
            if !std::mem::replace(&mut replica.is_final, true) {
                self.renewals.retire(layout, slot, replica, row);
            }
            self.active[index / 64] &= !bit(index);
            self.set_still(index, may_be_still);
        } else if has_arrived || (is_moving && may_be_still) {
            self.set_still(index, may_be_still && (!is_moving || rules.classes.of(kind).is_static));
        }
    }
}
