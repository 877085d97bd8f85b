//! One entity as a client knows it: its recent states, and what is drawn between and beyond them.

use std::collections::VecDeque;

use arrayvec::ArrayVec;
use tickmesh_sim::{EntityId, Fixed, Geometry, State, Tick, Vec3};

use crate::ViewTime;
use crate::codec::row::{self, MAX_ROW, POSITION_FRACTION_BITS};

#[derive(Clone, Debug)]
pub(super) struct Sample {
    pub tick: Tick,
    pub row: ArrayVec<u32, MAX_ROW>,
    /// Movement per tick.
    pub stride: Vec3,
    /// Bits of position that it lacks.
    pub dropped: u32,
    /// When it last teleported, if the server was not sure that the client knew.
    pub jumped: Tick,
}

/// An entity in a client's view.
#[derive(Clone, Debug)]
pub struct Track<E> {
    pub(super) id: EntityId,
    pub(super) state: E,
    /// In order of tick, and never empty.
    pub(super) samples: VecDeque<Sample>,
    /// The tick of the spawn that began it.
    pub(super) since: Tick,
    /// The tick of the removal that ended it.
    pub(super) until: Tick,
    pub(super) cold_tick: Tick,
    pub(super) correction: Option<Box<Correction<E>>>,
}

impl<E: State> Track<E> {
    /// The entity's id.
    pub fn id(&self) -> EntityId {
        self.id
    }

    /// Its newest state. Fields that this client is not sent have their defaults.
    pub fn state(&self) -> &E {
        &self.state
    }

    /// The tick of that state. An entity at rest is not sent again, so this can be long ago.
    pub fn tick(&self) -> Tick {
        self.newest().tick
    }

    /// The tick from which it is in view.
    pub fn since(&self) -> Tick {
        self.since
    }

    /// How many bits after the binary point its position has.
    pub fn precision_bits(&self) -> u32 {
        POSITION_FRACTION_BITS - self.newest().dropped
    }

    pub(super) fn newest(&self) -> &Sample {
        self.samples.back().expect("a track begins with a sample")
    }

    /// The state at an acknowledged `tick`, if it can serve as a baseline. Snapshots leave out what has not changed.
    pub(super) fn baseline(&self, tick: Tick) -> Option<&Sample> {
        self.samples.iter().rev().find(|sample| sample.tick <= tick).filter(|sample| sample.dropped == 0)
    }

    /// Stores a state, and forgets those before `horizon` but the last.
    pub(super) fn insert(&mut self, sample: Sample, horizon: Tick) {
        // Forgetting several at once spares reading the oldest, which is long out of the cache, every time.
        if self.samples.len() == self.samples.capacity() {
            let old = self.samples.partition_point(|sample| sample.tick < horizon);
            self.samples.drain(..old.saturating_sub(1));
        }
        let later = self.samples.iter().rev().take_while(|other| other.tick >= sample.tick).count();
        let place = self.samples.len() - later;
        match self.samples.get_mut(place).filter(|other| other.tick == sample.tick) {
            Some(same_tick) => *same_tick = sample,
            None => self.samples.insert(place, sample),
        }
    }

    /// Its state at `time`: between the two nearest states, or by dead reckoning until its next update is
    /// `max_ahead` ticks overdue. `interval` is the ticks between snapshots.
    pub fn state_at(&self, time: ViewTime, interval: u64, max_ahead: Fixed) -> E {
        let state = self.estimate(time, interval, max_ahead);
        let Some(correction) = self.correction.as_ref().filter(|it| it.ticks_left(time) > Fixed::ZERO) else {
            return state;
        };
        // Blending from the new state keeps its fields that do not blend, such as health, on time.
        let share = correction.ticks_left(time) / correction.ticks;
        let mut shown = state.blend(&correction.shown, share);
        if let Some((position, estimate)) = shown.position_mut().zip(state.position()) {
            *position = estimate + correction.offset * share;
        }
        shown
    }

    pub(super) fn framed(&self, framing: &Framing) -> E {
        self.state_at(framing.time, framing.interval, framing.max_ahead)
    }

    /// Stores a state without changing what is drawn at this moment.
    #[inline]
    pub(super) fn insert_smoothly(&mut self, sample: Sample, horizon: Tick, framing: &Framing) {
        let previous = self.samples.iter().rev().map(|other| other.tick).find(|&tick| tick < sample.tick);
        let Some(previous) = previous.filter(|&tick| ViewTime::at(tick) < framing.time) else {
            return self.insert(sample, horizon);
        };
        let has_jumped = previous < sample.jumped && sample.jumped <= framing.time.tick();
        let shown = self.framed(framing);
        self.insert(sample, horizon);
        if has_jumped {
            self.correction = None;
        } else if self.framed(framing) != shown {
            let left = self.correction.as_ref().map_or(Fixed::ZERO, |it| it.ticks_left(framing.time));
            self.glide_from(shown, framing, framing.time.ticks_after(previous).max(left));
        }
    }

    /// Has it drawn as `shown` now, and soon as its states say. The longer it was `guessed` at, in ticks, the
    /// larger the error, and the more time that gets. From as far as a teleport, it jumps.
    pub(super) fn glide_from(&mut self, shown: E, framing: &Framing, guessed: Fixed) {
        let ticks = guessed.max(framing.smoothing).min(framing.smoothing * LONGEST_FADE);
        let estimate = self.estimate(framing.time, framing.interval, framing.max_ahead);
        let offset = shown.position().unwrap_or_default() - estimate.position().unwrap_or_default();
        let ticks = if Vec3::ZERO.is_within(Geometry::TELEPORT, offset) { ticks } else { Fixed::ZERO };
        let correction = Correction { shown, offset, at: framing.time, ticks };
        match &mut self.correction {
            Some(old) => **old = correction,
            None => self.correction = Some(Box::new(correction)),
        }
    }

    /// Like [`Track::state_at`], without the correction that smooths what is drawn.
    pub fn estimate(&self, time: ViewTime, interval: u64, max_ahead: Fixed) -> E {
        let next = self.samples.partition_point(|sample| ViewTime::at(sample.tick) <= time);
        let place = next.saturating_sub(1);
        let earlier = &self.samples[place];
        let onward = || {
            let reach = self.reach(place, interval, max_ahead);
            self.reckon(earlier, time.ticks_after(earlier.tick).min(reach).max(Fixed::ZERO))
        };
        let Some(later) = self.samples.get(next).filter(|_| next > 0) else { return onward() };
        match jump_between(earlier, later) {
            Some(jump) if time.tick() < jump => return onward(),
            Some(_) => return self.reckon(later, time.ticks_after(later.tick)),
            None => {}
        }
        // Silence after a state at rest means that it stayed there until it had to leave to get where it is.
        let gap = span(later.tick.since(earlier.tick));
        let is_waking = earlier.stride == Vec3::ZERO;
        let under_way = if is_waking { ticks_under_way(earlier, later, interval).min(gap) } else { gap };
        let fraction = (Fixed::ONE + time.ticks_after(later.tick) / under_way).max(Fixed::ZERO);
        self.reckon(earlier, Fixed::ZERO).blend(&self.reckon(later, Fixed::ZERO), fraction)
    }

    /// How far past the sample at `place` dead reckoning may go: further for an entity that is sent seldom.
    fn reach(&self, place: usize, interval: u64, max_ahead: Fixed) -> Fixed {
        // Of two gaps, one may be a loss.
        let pairs = (1..=place).rev().take(2).map(|later| (&self.samples[later - 1], &self.samples[later]));
        let gaps =
            pairs.take_while(|(old, _)| old.stride != Vec3::ZERO).map(|(old, new)| new.tick.since(old.tick));
        let least = if self.samples[place].dropped > 0 { max_ahead * FAR_RING_REACH } else { max_ahead };
        let expected = span(gaps.min().unwrap_or(0).saturating_sub(interval));
        (max_ahead + expected).max(least).min(max_ahead * LONGEST_REACH)
    }

    fn reckon(&self, sample: &Sample, ticks: Fixed) -> E {
        let mut state = self.state.clone();
        row::restore(&mut state, &sample.row).expect("a row is checked before it is stored");
        if let Some(position) = state.position_mut() {
            *position += sample.stride * ticks;
        }
        state
    }
}

/// In units of `max_ahead`: how far an entity on a ring of coarse positions is reckoned, whose turns are
/// uneven, and how far any entity is.
const FAR_RING_REACH: i32 = 3;
const LONGEST_REACH: i32 = 9;
/// In units of `smoothing`: the longest that a correction takes.
const LONGEST_FADE: i32 = 4;

/// What a client is drawing. Spans are in ticks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Framing {
    pub time: ViewTime,
    pub interval: u64,
    pub max_ahead: Fixed,
    pub smoothing: Fixed,
}

/// What was on the screen when news proved it wrong. It fades from `at` on, over `ticks`.
#[derive(Clone, Debug)]
pub(super) struct Correction<E> {
    shown: E,
    offset: Vec3,
    at: ViewTime,
    ticks: Fixed,
}

impl<E> Correction<E> {
    fn ticks_left(&self, time: ViewTime) -> Fixed {
        let passed = ViewTime(time.0.saturating_sub(self.at.0)).ticks_after(Tick(0));
        (self.ticks - passed).max(Fixed::ZERO)
    }
}

fn span(ticks: u64) -> Fixed {
    Fixed::int(ticks.min(i16::MAX as u64) as i32)
}

fn distance(earlier: &Sample, later: &Sample) -> Fixed {
    row::position_of(&earlier.row).distance(row::position_of(&later.row))
}

/// The tick of a teleport between two states. A spawn that is sent again does not tell of one, so a way that is
/// far too long for the entity's speed counts too.
fn jump_between(earlier: &Sample, later: &Sample) -> Option<Tick> {
    if earlier.tick < later.jumped {
        return Some(later.jumped);
    }
    let distance = distance(earlier, later);
    let walked = || earlier.stride.length().max(later.stride.length()) * span(later.tick.since(earlier.tick));
    (distance > Geometry::TELEPORT && (distance - Geometry::TELEPORT) / 2 > walked()).then_some(later.tick)
}

/// How long before `later` an entity at rest set off. If its speed does not tell, one snapshot before.
fn ticks_under_way(earlier: &Sample, later: &Sample, interval: u64) -> Fixed {
    let speed = later.stride.length();
    if speed == Fixed::ZERO { span(interval) } else { distance(earlier, later) / speed }.max(Fixed::ONE)
}
