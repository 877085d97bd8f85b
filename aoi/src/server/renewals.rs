//! The updates that all viewers share.
//!
//! For each entity and level of detail, the worker keeps the *anchor*: the last update, from which clients go on by
//! dead reckoning. It *renews* the anchor when that strays past the level's tolerance, and encodes the update then,
//! once. A snapshot only copies the codes that are newer than the viewer's last.
//!
//! Level zero is exact. Level n + 1 is the detail ring n.

use tickmesh_bits::cache::prefetch;
use tickmesh_bits::{BitSink, MAX_FIELD_BITS, ones};
use tickmesh_sim::engine::{Rules, Slot};
use tickmesh_sim::{Fixed, Game, Tick};

use super::replicas::Replica;
use super::{Ring, ViewSettings};
use crate::codec::row::{
    Form, Kind, LANES, Layout, MAX_ANGLES, MAX_ROW, Row, STRIDE, is_moving, reckon, round,
};
use crate::codec::update::{self, Brevity};

pub const LEVELS: usize = Ring::MAX + 1;
/// A tolerance is a share of the distance, or of this if that is more.
const LEAST_DISTANCE: Fixed = Fixed::int(25);
/// In a crowd, near entities are in outer rings too. So no tolerance is greater than in a view of this radius.
const MOST_RADIUS: Fixed = Fixed::int(100);
/// A tolerance spans at least so many steps of position, or rounding alone would take most of it.
const STEPS_IN_TOLERANCE: f64 = 1.5;
/// An entity that is not at rest is renewed at least this often, so that 16 bits of a tick tell its anchor's age.
pub const LONGEST_HOLD: u64 = 4_096;
/// In ticks.
const LASTING_COURSE: u64 = 4;
/// A level is kept up for this many histories after its last use.
const IDLE_HISTORIES: u64 = 2;

/// An entity at one level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Key(u32);

impl Key {
    #[inline]
    pub fn new(slot: Slot, level: usize) -> Self {
        Self(slot.0 * LEVELS as u32 + level as u32)
    }

    #[inline]
    pub fn slot(self) -> Slot {
        Slot(self.0 / LEVELS as u32)
    }

    #[inline]
    pub fn level(self) -> usize {
        self.0 as usize % LEVELS
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The first bits of a short code, above its length in the low byte. It is zero if viewers need the whole state.
#[derive(Clone, Copy, Debug, Default)]
pub struct Code(u64);

impl Code {
    #[inline]
    pub fn bits(self) -> u32 {
        (self.0 & 0xff) as u32
    }

    /// Its first [`MAX_FIELD_BITS`] at most.
    #[inline]
    pub fn head(self) -> u64 {
        self.0 >> 8
    }
}

/// Collects a code in registers.
#[derive(Default)]
struct Words {
    value: u128,
    bits: u32,
}

impl BitSink for Words {
    #[inline(always)]
    fn put(&mut self, value: u64, bits: u32) {
        self.value |= u128::from(value).wrapping_shl(self.bits);
        self.bits += bits;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Anchor {
    /// The tick of the state that it was made from.
    pub origin: Tick,
    /// The start of its row.
    motion: [u32; LANES],
    angles: [u16; MAX_ANGLES],
    pub form: Form,
}

impl Anchor {
    fn new(origin: Tick, kind: &Kind, form: Form, rounded: &[u32]) -> Self {
        let angles =
            std::array::from_fn(|number| kind.angles.get(number).map_or(0, |it| rounded[it.place] as u16));
        Self { origin, motion: std::array::from_fn(|place| rounded[place]), angles, form }
    }

    #[inline]
    fn position(&self, tick: Tick) -> [u32; 3] {
        reckon(&self.motion, tick.since(self.origin) as u32)
    }

    /// The arc between its angles and those of `row`, on a lever of 1 m, in raw units.
    #[inline]
    fn arc(&self, kind: &Kind, row: &[u32]) -> f32 {
        f32::from(kind.swing(row, self.angles)) * std::f32::consts::TAU
    }

    /// Whether a client shows `row` exactly.
    #[inline]
    fn is_exact(&self, kind: &Kind, tick: Tick, row: &[u32]) -> bool {
        let (position, shift) = (self.position(tick), Form::Full.position_shift());
        let is_there = (0..3).all(|axis| round(position[axis], shift) == round(row[axis], shift));
        is_there
            && is_moving(&self.motion) == is_moving(row)
            && self.form != Form::Point
            && self.arc(kind, row) == 0.0
    }

    /// Whether what a client shows is further from `row` than `tolerance`. No world's hash depends on these floats.
    #[inline]
    fn strays(&self, kind: &Kind, tick: Tick, row: &[u32], tolerance: f32) -> bool {
        let (position, left) = (self.position(tick), (tolerance - self.arc(kind, row)).max(0.0));
        let along = |axis: usize| (position[axis].wrapping_sub(row[axis]).cast_signed() as f32).powi(2);
        along(0) + along(1) + along(2) >= left * left
    }
}

/// When a level renews the entities of one kind.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    Exact,
    /// When the error passes this raw distance.
    Within(f32, Form),
    /// At every change. The far tier sends so seldom that only the newest state is of use.
    Always(Form),
}

impl Rule {
    /// The rule of the detail ring `number`, for a class with this `tolerance`.
    fn of(settings: &ViewSettings, number: usize, tolerance: Fixed) -> Self {
        let ring = settings.rings.get(number).unwrap_or(&settings.rings[0]);
        if settings.far_level() == Some(number + 1) {
            return Self::Always(Form::with_precision(ring.precision_bits));
        }
        let inner = number.checked_sub(1).and_then(|inner| settings.rings.get(inner));
        let edge = settings.radius.min(MOST_RADIUS).to_f64()
            * inner.map_or(0.0, |it| f64::from(it.within_percent) / 100.0);
        // The tolerance is for the 99th percentile. Most of a ring is well past its inner edge, which leaves room for
        // loss. In the first ring, everything counts as equally near.
        let error = (1.15 * edge).max(0.95 * LEAST_DISTANCE.to_f64()) * tolerance.to_f64();
        let form = Form::with_precision(
            ((STEPS_IN_TOLERANCE / error).log2().ceil() as u32).min(ring.precision_bits),
        );
        let least = STEPS_IN_TOLERANCE * 0.5_f64.powi(form.precision_bits() as i32);
        Self::Within((error.max(least) * f64::from(Fixed::ONE.raw())) as f32, form)
    }
}

struct Level {
    /// By slot.
    anchors: Vec<Anchor>,
    /// By kind.
    rules: Vec<Rule>,
    /// A short code serves a client that has every update which is this many ticks older.
    horizon: u64,
    used: Tick,
}

pub struct Renewals {
    tick: Tick,
    levels: [Level; LEVELS],
    /// A bit for each level that views use.
    in_use: u8,
    /// By kind, whether it is always at level zero.
    is_exact: Vec<bool>,
    /// By kind, the most that a client's anchor can be off in any ring but the far tier, in raw units.
    slack: Vec<u32>,
    /// By key, the low bits of the tick of its last renewal.
    stamps: Vec<u16>,
    codes: Vec<Code>,
    /// By key, the rest of a code that is longer than its head.
    tails: Vec<u64>,
    /// For each tick of history, the rows of the entities that were renewed in it, for judging clients' checks.
    history: Vec<Vec<u32>>,
}

impl Renewals {
    pub fn new<G: Game>(rules: &Rules<G>, layout: &Layout, settings: &ViewSettings, capacity: usize) -> Self {
        let tolerances: Vec<_> = (layout.kinds.iter().enumerate())
            .map(
                |(number, kind)| {
                    if kind.has_position { rules.classes.tolerance(number) } else { Fixed::ZERO }
                },
            )
            .collect();
        let level = |level: usize| Level {
            anchors: Vec::with_capacity(capacity),
            rules: tolerances
                .iter()
                .map(|&it| level.checked_sub(1).map_or(Rule::Exact, |ring| Rule::of(settings, ring, it)))
                .collect(),
            horizon: if settings.far_level() == Some(level) { 4 * layout.ages() } else { layout.ages() / 2 },
            used: Tick::default(),
        };
        let levels: [_; LEVELS] = std::array::from_fn(level);
        let slack = |kind: usize| {
            let tolerances = levels.iter().map(|level| match level.rules[kind] {
                Rule::Within(tolerance, _) => tolerance as u32,
                Rule::Exact | Rule::Always(_) => 0,
            });
            // The new anchor is rounded as well.
            tolerances.fold(0, u32::max).saturating_mul(3).max(Fixed::ONE.raw() as u32)
        };
        Self {
            tick: Tick::default(),
            slack: (0..tolerances.len()).map(slack).collect(),
            levels,
            in_use: 0,
            is_exact: tolerances.iter().map(|&it| it == Fixed::ZERO).collect(),
            stamps: Vec::with_capacity(LEVELS * capacity),
            codes: Vec::with_capacity(LEVELS * capacity),
            tails: Vec::with_capacity(LEVELS * capacity),
            history: (0..layout.ages()).map(|_| vec![0; capacity * layout.width]).collect(),
        }
    }

    #[inline]
    pub fn stamps(&self) -> &[u16] {
        &self.stamps
    }

    /// The ticks since the last renewal. For an entity at rest they wrap.
    #[inline]
    pub fn age(&self, key: Key) -> u16 {
        (self.tick.0 as u16).wrapping_sub(self.stamps[key.index()])
    }

    #[inline]
    pub fn code(&self, key: Key) -> Code {
        self.codes[key.index()]
    }

    #[inline]
    pub fn tail(&self, key: Key) -> u64 {
        self.tails[key.index()]
    }

    #[inline]
    pub fn horizon(&self, level: usize) -> u64 {
        self.levels[level].horizon
    }

    /// Whether entities of `kind` are at level zero in every view.
    #[inline]
    pub fn is_exact(&self, kind: u16) -> bool {
        self.is_exact[usize::from(kind)]
    }

    pub fn anchor(&self, key: Key) -> &Anchor {
        &self.levels[key.level()].anchors[key.slot().index()]
    }

    /// The row of an anchor. Its discrete lanes are those of the entity's `newest` row, since a change renews it.
    pub fn row(&self, key: Key, kind: &Kind, newest: &[u32]) -> Row {
        let (anchor, mut row) = (self.anchor(key), Row::try_from(newest).expect("no row is longer"));
        row[..LANES].copy_from_slice(&anchor.motion);
        kind.angles.iter().zip(anchor.angles).for_each(|(column, angle)| row[column.place] = angle.into());
        row
    }

    /// The row of the entity in `slot` at `tick`, if that is within the history and it was renewed then.
    pub fn past_row(&self, layout: &Layout, slot: Slot, tick: Tick) -> &[u32] {
        &self.history[tick.0 as usize & (self.history.len() - 1)][slot.index() * layout.width..]
            [..layout.width]
    }

    pub fn begin_tick(&mut self, tick: Tick, slots: usize, layout: &Layout) {
        self.tick = tick;
        for (number, level) in self.levels.iter_mut().enumerate() {
            level.anchors.resize(slots, Anchor::default());
            self.in_use &= !(u8::from(tick.since(level.used) > IDLE_HISTORIES * layout.ages()) << number);
        }
        self.stamps.resize(LEVELS * slots, 0);
        self.codes.resize(LEVELS * slots, Code::default());
        self.tails.resize(LEVELS * slots, 0);
        if self.history[0].len() < slots * layout.width {
            self.history.iter_mut().for_each(|frame| frame.resize(2 * slots * layout.width, 0));
        }
    }

    /// Notes that a view uses the `levels` that have a bit. Returns those that were not being kept up.
    #[inline]
    pub fn require(&mut self, levels: u8, tick: Tick) -> u8 {
        ones(levels.into()).for_each(|level| self.levels[level].used = tick);
        let started = levels & !self.in_use;
        self.in_use |= levels;
        started
    }

    /// Starts loading what [`Renewals::consider`] reads and writes.
    #[inline]
    pub fn prefetch(&self, layout: &Layout, slot: Slot) {
        ones(self.in_use.into()).for_each(|level| prefetch(&self.levels[level].anchors[slot.index()]));
        prefetch(&self.codes[Key::new(slot, 0).index()..][..LEVELS]);
        prefetch(&self.stamps[Key::new(slot, 0).index()]);
        prefetch(self.past_row(layout, slot, self.tick));
    }

    /// Has every view that holds `slot` look at it.
    pub fn vacate(&mut self, slot: Slot) {
        for key in (0..LEVELS).map(|level| Key::new(slot, level)) {
            (self.stamps[key.index()], self.codes[key.index()]) = (self.tick.0 as u16, Code::default());
        }
    }

    /// Renews the entity in `slot` at each level where that is due.
    #[inline(always)]
    pub fn consider(&mut self, layout: &Layout, slot: Slot, replica: &Replica, row: &[u32]) {
        let (tick, kind) = (self.tick, &layout.kinds[usize::from(replica.kind)]);
        let is_forced = replica.upset == tick || replica.discrete_changed == tick;
        let has_stopped = tick.since(replica.changed) >= layout.ages() / 2;
        let mut is_renewed = false;
        for number in ones(self.levels_of(replica).into()) {
            let level = &self.levels[number];
            let (anchor, rule) = (&level.anchors[slot.index()], level.rules[usize::from(replica.kind)]);
            let is_due = match rule {
                Rule::Within(tolerance, _) if !has_stopped => anchor.strays(kind, tick, row, tolerance),
                Rule::Always(_) if !has_stopped => replica.changed == tick,
                _ => !anchor.is_exact(kind, tick, row) || (has_stopped && anchor.form != Form::Full),
            };
            if is_due || is_forced || tick.since(anchor.origin) >= LONGEST_HOLD {
                self.renew(layout, Key::new(slot, number), replica, row);
                is_renewed = true;
            }
        }
        if is_renewed {
            self.remember(slot, replica, row);
        }
    }

    /// Starts the `levels` that have a bit, which were not being kept up.
    pub fn restart(&mut self, layout: &Layout, slot: Slot, replica: &Replica, row: &[u32], levels: u8) {
        let levels = if self.is_exact(replica.kind) { 0 } else { levels };
        for key in ones(levels.into()).map(|level| Key::new(slot, level)) {
            self.renew(layout, key, replica, row);
            self.codes[key.index()] = Code::default();
        }
        self.remember(slot, replica, row);
    }

    /// Leaves the last state of an entity that comes to rest at every level.
    pub fn retire(&mut self, layout: &Layout, slot: Slot, replica: &Replica, row: &[u32]) {
        self.restart(layout, slot, replica, row, !self.in_use & ((1 << LEVELS) - 1));
        // Its stamps will wrap, and a view must then find that there is no news.
        (0..LEVELS).for_each(|level| self.codes[Key::new(slot, level).index()] = Code::default());
    }

    #[inline]
    fn levels_of(&self, replica: &Replica) -> u8 {
        if self.is_exact(replica.kind) { 1 } else { self.in_use }
    }

    #[inline]
    fn remember(&mut self, slot: Slot, replica: &Replica, row: &[u32]) {
        let frame = replica.observed.0 as usize & (self.history.len() - 1);
        self.history[frame][slot.index() * row.len()..][..row.len()].copy_from_slice(row);
    }

    fn renew(&mut self, layout: &Layout, key: Key, replica: &Replica, row: &[u32]) {
        let (tick, kind, level) =
            (replica.observed, &layout.kinds[usize::from(replica.kind)], &mut self.levels[key.level()]);
        let (anchor, horizon) = (&mut level.anchors[key.slot().index()], level.horizon);
        let starts_on_anchor = || {
            let (before, stride) = (anchor.position(tick.back(1)), &row[STRIDE..]);
            (0..3).all(|axis| before[axis].wrapping_add(stride[axis]) == row[axis])
        };
        let is_turn = anchor.form == Form::Line
            && tick.since(anchor.origin) > horizon
            && is_moving(row)
            && starts_on_anchor();
        let form = match level.rules[usize::from(replica.kind)] {
            _ if tick >= replica.parks => Form::Full,
            Rule::Within(_, form) | Rule::Always(form) => form,
            Rule::Exact if replica.is_held || !is_moving(row) => Form::Full,
            // A course that has lasted is likely to be followed by another that does.
            Rule::Exact if replica.is_steady || tick.since(anchor.origin) >= LASTING_COURSE => Form::Line,
            Rule::Exact => Form::Point,
        };
        let mut rounded = [0; MAX_ROW];
        let rounded = &mut rounded[..row.len()];
        rounded.copy_from_slice(row);
        layout.round(kind, form, rounded);
        *anchor = Anchor::new(tick, kind, form, rounded);
        (self.stamps[key.index()], self.codes[key.index()]) = (self.tick.0 as u16, Code::default());
        if replica.is_held || replica.surprised.is_some_and(|then| tick.since(then) <= horizon) {
            return;
        }

        // The client's anchor was right at some time within the horizon. Since then, the entity and the dead
        // reckoning may have gone opposite ways.
        let stride = replica.top_strides[0].max(replica.top_strides[1]).saturating_mul(2)
            + (1 << Form::Quarters.stride_shift(layout));
        let brevity = Brevity {
            doubt: stride
                .saturating_mul(horizon as u32)
                .saturating_add(self.slack[usize::from(replica.kind)]),
            has_discrete: tick.since(replica.discrete_changed) <= horizon,
            is_turn: is_turn && form == Form::Line,
        };
        let mut words = Words::default();
        update::write_short(layout, kind, form, rounded, brevity, &mut words);
        if words.bits <= 2 * MAX_FIELD_BITS {
            self.codes[key.index()] = Code((words.value as u64) << 8 | u64::from(words.bits));
            if words.bits > MAX_FIELD_BITS {
                self.tails[key.index()] = (words.value >> MAX_FIELD_BITS) as u64;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_view_radius_makes_a_tolerance_of_a_metre() {
        let settings =
            ViewSettings { radius: Fixed::int(4_000), max_view: 1_024, rings: Ring::DEFAULTS.to_vec() };
        let Rule::Within(tolerance, _) = Rule::of(&settings, 2, Fixed::ratio(4, 1_000)) else {
            panic!("the third ring has a tolerance");
        };
        assert!(tolerance < Fixed::ratio(1, 2).raw() as f32, "{tolerance}");
    }
}
