//! What one snapshot says about each member that is due.

use tickmesh_sim::engine::{Shard, Slot};
use tickmesh_sim::{Game, State, Tick};
use tickmesh_wire::bits::BitSink;
use tickmesh_wire::cache::prefetch;

use super::codes::{Code, Form, Source};
use super::members::{NEVER, bit, each};
use super::{Outcome, Replicator, Ring, Terms, View, Viewer};
use crate::codec::snapshot::{Feedback, JUMP_ORDER, MAX_MEMBERS, Operation};

/// An audited client checks its resting members once in this many snapshots.
const CONFIRM_PERIOD: u32 = 32;

/// The few bits before a shared code: the operation, and what depends on the viewer.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, packed)]
pub struct Prefix {
    pub value: u32,
    pub bits: u8,
}

impl Prefix {
    #[inline]
    fn of(operation: Operation) -> Self {
        let mut prefix = Self::default();
        operation.write(&mut prefix);
        prefix
    }

    pub fn is(self, operation: Operation) -> bool {
        { self.value }.trailing_zeros() == operation as u32
    }
}

impl BitSink for Prefix {
    #[inline]
    fn put(&mut self, value: u64, bits: u32) {
        self.value |= (value as u32) << self.bits;
        self.bits += bits as u8;
    }
}

/// News of one member.
#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub code: Code,
    pub prefix: Prefix,
    pub member: u16,
}

impl Item {
    #[inline]
    pub fn bits(&self) -> usize {
        usize::from(self.prefix.bits) + self.code.bits() as usize
    }
}

/// The snapshot at hand.
pub struct Plan {
    /// In order of member.
    pub items: Vec<Item>,
    pub written: usize,
    pub parts: u32,
    pub default_age: u32,
    pub feedback: Feedback,
    /// Whether to send the avatar, and if so whether with its cold fields.
    pub own: Option<bool>,
    /// The most that the header and the avatar take.
    pub head_bits: usize,
    pub ranking: Vec<(u64, u16)>,
    /// By block, the members whose state or removal is among the items.
    pub masks: Vec<u64>,
}

impl Plan {
    pub fn new() -> Self {
        Self {
            items: Vec::with_capacity(MAX_MEMBERS),
            written: 0,
            parts: 0,
            default_age: 0,
            feedback: Feedback::default(),
            own: None,
            head_bits: 0,
            ranking: Vec::with_capacity(MAX_MEMBERS),
            masks: Vec::with_capacity(MAX_MEMBERS / 64),
        }
    }

    /// Removes the items from `first` on that have lost their prefix.
    pub fn close_gaps(&mut self, first: usize) {
        let mut end = first;
        for place in first..self.items.len() {
            let item = self.items[place];
            self.items[end] = item;
            end += usize::from(item.prefix.bits != 0);
        }
        self.items.truncate(end);
    }
}

/// Appends an update for each of a block's `listed` members. Returns those whose delta was not ready.
#[inline(never)]
fn gather(items: &mut Vec<Item>, deltas: &[u64], slots: &[Slot; 64], block: usize, listed: u64) -> u64 {
    let (first, mut left) = (items.len(), listed);
    items.extend((0..listed.count_ones()).map(move |_| {
        let index = left.trailing_zeros() as usize % 64;
        left &= left - 1;
        let code = Code(deltas[slots[index].index()]);
        Item { code, prefix: Prefix::of(Operation::Update), member: (block * 64 + index) as u16 }
    }));
    let items = &items[first..];
    if items.iter().fold(true, |all, item| all & item.code.is_ready()) {
        return 0;
    }
    items.iter().fold(0, |all, item| all | u64::from(!item.code.is_ready()) << (item.member % 64))
}

/// The members of a block whose `turn` it is, if each has one in every `1 << period_bits`. Neighbours take turns
/// together, which keeps their records in few cache lines and the skips between them few.
fn wheel(period_bits: u32, turn: u32, block: usize) -> u64 {
    const RUN: u32 = 4;
    let period = RUN << period_bits;
    let offset = turn.wrapping_mul(RUN).wrapping_sub(block as u32 * 64) % period;
    let runs = if period < 64 { u64::MAX / ((1 << period) - 1) } else { 1 } * ((1 << RUN) - 1);
    runs.unbounded_shl(offset)
}

impl<G: Game> Replicator<G> {
    /// Chooses what the next snapshot of `view` holds, for the avatar in `slot`.
    pub fn plan(
        &mut self,
        view: &mut View<G::Entity>,
        shard: &Shard<G>,
        slot: Slot,
        terms: &Terms,
    ) -> Outcome {
        let viewer = Viewer::new(shard, slot);
        let age = self.tick.since(view.members.baseline);
        let has_baseline = view.members.baseline != NEVER && age < self.layout.ages();
        view.members.flights.expire(self.tick.back(4 * self.layout.ages()));
        self.plan.items.clear();
        self.plan.masks.clear();
        (self.plan.written, self.plan.parts) = (0, 0);
        self.plan.default_age = if has_baseline { age as u32 } else { 0 };
        self.plan.own = view.own.observe(viewer.state, self.tick);
        self.plan.head_bits = self.head_bits(viewer.state);

        let periods = view.ringed.then(|| self.periods(terms));
        for number in 0..view.members.blocks.len() {
            let turns = periods.map(|periods| periods.map(|bits| wheel(bits, view.snapshots, number)));
            self.plan_block(view, &viewer, number, &turns.unwrap_or_default());
        }
        let deferred = self.fit_budget(view, &viewer, terms);
        let longest_wait = self.note_service(view);
        let choked = terms.choked || deferred > 0;
        self.plan.feedback =
            Feedback { last_input: terms.last_input, input_margin: terms.input_margin, choked };
        (view.previous, view.snapshots) = (self.tick, view.snapshots.wrapping_add(1));
        Outcome { visible: view.members.count(), deferred, longest_wait }
    }

    /// For each outer ring, the power of two of snapshots between a member's turns.
    fn periods(&self, terms: &Terms) -> [u32; Ring::MAX - 1] {
        let mut periods = [0; Ring::MAX - 1];
        for (bits, ring) in periods.iter_mut().zip(&self.settings.rings[1..]) {
            *bits = ((ring.interval_ms * terms.update_hz / 1000).max(1).ilog2() + terms.slowdown).min(6);
        }
        periods
    }

    #[inline]
    fn plan_block(
        &mut self,
        view: &mut View<G::Entity>,
        viewer: &Viewer<G>,
        number: usize,
        turns: &[u64; Ring::MAX - 1],
    ) {
        let block = view.members.blocks[number];
        let on_turn = block.outer.iter().zip(turns).fold(0, |all, (ring, turn)| all | ring & turn);
        let due = block.used & (!block.paced() | on_turn | block.overdue);
        let slots = view.members.slots_of(number);

        let roused = self.replicas.changed_after(view.refreshed, slots, due & block.resting);
        let confirming =
            if view.audited && view.snapshots % CONFIRM_PERIOD == 0 { due & block.resting } else { 0 };
        let has_baseline = if self.plan.default_age > 0 { u64::MAX } else { 0 };
        let routine = block.current & has_baseline & !(block.resting | block.overdue | block.paced());
        each(number, roused).for_each(|member| view.rouse(member));

        // Every member that may have news is first taken for routine, in a loop without a branch.
        let (listed, first) = (due & !block.resting | roused | confirming, self.plan.items.len());
        let deltas = self.codes.deltas(self.plan.default_age, (listed & routine).count_ones());
        let slots = view.members.slots_of(number);
        let unready = !routine | gather(&mut self.plan.items, deltas, slots, number, listed);
        // Unlike a walk over the set bits, this loop vanishes for a game that hides nothing.
        let is_hidden = |index: usize| routine >> index & 1 == 1 && !viewer.can_see(slots[index]);
        let hidden = (0..64).fold(0, |all, index| all | u64::from(is_hidden(index)) << index);
        self.plan.masks.push(listed);
        if listed & (unready | hidden) != 0 {
            self.mend_block(view, viewer, number, first, listed & (unready | hidden), routine & !hidden);
        }
    }

    /// Replaces or drops the items of the `unready` members of a block, whose items start at `first`.
    fn mend_block(
        &mut self,
        view: &mut View<G::Entity>,
        viewer: &Viewer<G>,
        number: usize,
        first: usize,
        unready: u64,
        routine: u64,
    ) {
        let (listed, mut has_gaps) = (self.plan.masks[number], false);
        for member in each(number, unready & !routine) {
            prefetch(&view.members.details[member].acked);
            self.replicas.prefetch(view.members.slots[member]);
        }
        for member in each(number, unready) {
            let place = first + (listed & (bit(member) - 1)).count_ones() as usize;
            if routine & bit(member) != 0 {
                let source = Source { layout: &self.layout, replicas: &self.replicas, tick: self.tick };
                let (form, slot) = (Form::Delta { age: self.plan.default_age }, view.members.slots[member]);
                self.plan.items[place].code =
                    self.codes.get(&source, form, slot, viewer.shard.store().record(slot));
                if self.plan.items[place].code != Code::NONE {
                    continue;
                }
            }
            let (prefix, code) = self.news(view, viewer, member).unwrap_or((Prefix::default(), Code::EMPTY));
            self.plan.items[place] = Item { code, prefix, member: member as u16 };
            has_gaps |= prefix.bits == 0;
            if prefix.bits == 0 || prefix.is(Operation::Confirm) {
                self.plan.masks[number] &= !bit(member);
            }
        }
        if has_gaps {
            self.plan.close_gaps(first);
        }
    }

    /// What to say of a member that is not routine.
    #[inline(never)]
    fn news(
        &mut self,
        view: &mut View<G::Entity>,
        viewer: &Viewer<G>,
        member: usize,
    ) -> Option<(Prefix, Code)> {
        let (block, slot) = (*view.members.block(member), view.members.slots[member]);
        if block.removing & bit(member) == 0 && !self.is_in_sight(view, viewer, member) {
            view.members.remove(member);
        }
        let now = view.members.block(member);
        if now.present() & bit(member) == 0 {
            return (now.used & bit(member) != 0).then_some((Prefix::of(Operation::Remove), Code::EMPTY));
        }

        let (acked, replica) = (view.members.acked(member), self.replicas.details[slot.index()]);
        let details = &mut view.members.details[member];
        let dropped = self.settings.rings[usize::from(details.ring)].dropped_bits();
        let spawning = block.spawning & bit(member) != 0;
        if !spawning && self.replicas.changed[slot.index()] <= acked {
            let confirmed = block.resting & bit(member) != 0 && view.audited && details.dropped == 0;
            let block = view.members.block(member);
            block.resting |= bit(member);
            block.overdue &= !bit(member);
            return confirmed.then_some((Prefix::of(Operation::Confirm), Code::EMPTY));
        }
        if !spawning && (replica.dormant || replica.interval > 0) {
            // The game asked for this delay, so it does not count as waiting.
            details.served = self.tick;
            let interval = u64::from(replica.interval.max(1));
            let phase = |tick: Tick| (tick.0 + details.id.0 % interval) / interval;
            let is_due = block.overdue & bit(member) != 0
                || phase(self.tick) != phase(view.previous)
                || details.ring > 0;
            if replica.dormant || !is_due {
                view.members.block(member).overdue &= !bit(member);
                return None;
            }
        }
        details.dropped = details.dropped.max(dropped as u8);
        let exact = details.dropped == 0;
        Some(self.describe(viewer, slot, if spawning { None } else { Some((acked, exact)) }, dropped))
    }

    /// The cheapest form that a client can decode, given the tick that it has and whether it has it exactly.
    fn describe(
        &mut self,
        viewer: &Viewer<G>,
        slot: Slot,
        known: Option<(Tick, bool)>,
        dropped: u32,
    ) -> (Prefix, Code) {
        let source = Source { layout: &self.layout, replicas: &self.replicas, tick: self.tick };
        let (record, replica) = (viewer.shard.store().record(slot), &self.replicas.details[slot.index()]);
        let Some((acked, exact)) = known else {
            return (
                Prefix::of(Operation::Spawn),
                self.codes.get(&source, Form::Spawn { dropped }, slot, record),
            );
        };
        let (age, jumped) = (self.tick.since(acked), replica.appeared > acked);
        if exact && !jumped && age < self.layout.ages() && self.replicas.since[slot.index()] <= acked {
            let mut prefix = Prefix::of(Operation::Update);
            if age != self.plan.default_age.into() {
                prefix = Prefix::of(Operation::Aged);
                prefix.put(age, self.layout.age_bits);
            }
            let form = Form::Delta { age: age as u32 };
            return match self.codes.get(&source, form, slot, record) {
                Code::NONE => (prefix, self.codes.encode(&source, form, slot, record)),
                code => (prefix, code),
            };
        }
        let (mut prefix, jump_age) = (Prefix::of(Operation::Whole), self.tick.since(replica.appeared));
        let recent_jump = jumped && jump_age < 4 * self.layout.ages();
        prefix.put_bool(recent_jump);
        if recent_jump {
            prefix.put_golomb(jump_age as u32, JUMP_ORDER);
        }
        let form = Form::Whole { dropped, cold: replica.cold_changed > acked };
        (prefix, self.codes.get(&source, form, slot, record))
    }

    /// Whether the member still exists, is not hidden, and has not teleported out of range.
    fn is_in_sight(&self, view: &View<G::Entity>, viewer: &Viewer<G>, member: usize) -> bool {
        let (slot, store) = (view.members.slots[member], viewer.shard.store());
        if self.replicas.since[slot.index()] > view.refreshed && !self.is_same(view, member, store) {
            return false;
        }
        let in_range = || {
            let both = viewer.state.position().zip(store.record(slot).state.position());
            both.is_none_or(|(centre, position)| centre.is_within(self.settings.exit_radius(), position))
        };
        viewer.can_see(slot) && (self.replicas.details[slot.index()].appeared <= view.refreshed || in_range())
    }

    /// Notes that the planned items are being sent. Returns the longest that any member has waited.
    fn note_service(&self, view: &mut View<G::Entity>) -> u64 {
        let (members, items) = (&mut view.members, &self.plan.items);
        let mut longest =
            if items.is_empty() || view.previous == NEVER { 0 } else { self.tick.since(view.previous) };
        for (number, (block, &sent)) in members.blocks.iter_mut().zip(&self.plan.masks).enumerate() {
            let tracked = block.used & (block.overdue | block.paced());
            for member in each(number, tracked & (sent | block.overdue) & !block.removing) {
                let details = &mut members.details[member];
                longest = longest.max(self.tick.since(details.served));
                if sent & bit(member) != 0 {
                    (details.served, details.announced) = (self.tick, true);
                }
            }
            block.overdue &= !sent;
        }
        longest
    }
}
