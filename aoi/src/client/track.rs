//! One entity as a client knows it: its recent states, and what is drawn between and beyond them.

use std::collections::VecDeque;

use tickmesh_sim::{EntityId, Fixed, Geometry, State, Tick, Vec3};

use crate::ViewTime;
use crate::codec::row::{self, Form, Kind, Row};

/// One update, from which the client goes on by dead reckoning.
#[derive(Clone, Debug)]
pub(super) struct Sample {
    /// The tick from which it stands for the entity.
    pub tick: Tick,
    /// The tick of its row. It is earlier after a change of level, and in a spawn.
    pub origin: Tick,
    pub form: Form,
    pub row: Row,
    /// Movement per tick. A point has none of its own, and takes it from the sample before.
    pub stride: Vec3,
    /// When it last teleported, if the server was not sure that the client knew.
    pub jumped: Tick,
    /// The most ticks before its own over which it is blended in. Those before had been drawn when it came.
    pub lead: Fixed,
    /// How far an angle has turned since the sample before, in steps of its form. Two are about its tolerance.
    pub swing: u16,
}

impl Sample {
    pub fn new(origin: Tick, form: Form, row: Row, jumped: Tick) -> Self {
        Self {
            tick: origin,
            origin,
            form,
            stride: row::vector(&row[row::STRIDE..]),
            row,
            jumped,
            lead: Fixed::MAX,
            swing: 0,
        }
    }

    /// Notes how it differs from the sample `before`, of an entity of this `kind`.
    pub fn after(self, before: &Self, kind: &Kind) -> Self {
        let swing = kind.swing(&self.row, kind.angles.iter().map(|column| before.row[column.place] as u16));
        Self { swing: swing >> self.form.angle_shift(16), ..self }
    }

    /// The raw position that its row gives for `tick`.
    pub fn reckon(&self, tick: Tick) -> [u32; 3] {
        row::reckon(&self.row, tick.0.wrapping_sub(self.origin.0) as u32)
    }

    /// Where it is so many `ticks` after its own.
    fn position(&self, ticks: Fixed) -> Vec3 {
        row::vector(&self.reckon(self.tick)) + self.stride * ticks
    }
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
    /// The tick of the newest snapshot. If that has no news of the entity, its dead reckoning is right.
    pub(super) heard: Tick,
    pub(super) correction: Option<Box<Correction<E>>>,
}

impl<E: State> Track<E> {
    /// The entity's id.
    pub fn id(&self) -> EntityId {
        self.id
    }

    /// Its state at the newest snapshot. Fields that this client is not sent have their defaults.
    pub fn state(&self) -> &E {
        &self.state
    }

    /// The tick of its last update, from which that state is reckoned.
    #[expect(clippy::misnamed_getters, reason = "a sample's own tick is when drawing turns to it")]
    pub fn tick(&self) -> Tick {
        self.newest().origin
    }

    /// The tick from which it is in view.
    pub fn since(&self) -> Tick {
        self.since
    }

    /// How many bits after the binary point its position has.
    pub fn precision_bits(&self) -> u32 {
        self.newest().form.precision_bits().min(Form::FULL_BITS)
    }

    pub(super) fn newest(&self) -> &Sample {
        self.samples.back().expect("a track begins with a sample")
    }

    /// Brings its state up to the snapshot of `tick`.
    #[inline]
    pub(super) fn advance(&mut self, tick: Tick) {
        self.heard = tick;
        let reckoned = row::shown(self.newest().reckon(tick));
        self.state.position_mut().into_iter().for_each(|position| *position = reckoned);
    }

    /// Stores an update from the snapshot of `tick`, which is newer than any before. If `framing` says what is being
    /// drawn, that does not change at this moment. Samples before `horizon` are forgotten, but the last.
    #[inline]
    pub(super) fn insert(
        &mut self,
        mut sample: Sample,
        (tick, horizon): (Tick, Tick),
        framing: Option<&Framing>,
    ) {
        let newest = self.newest();
        let is_same =
            newest.origin == sample.origin || (newest.stride == Vec3::ZERO && sample.form != Form::Point);
        if is_same && newest.row == sample.row && sample.jumped <= newest.tick {
            return;
        }
        sample.tick = if sample.origin > newest.tick { sample.origin } else { tick.max(newest.tick + 1) };
        let has_jumped = jump_between(newest, &sample).is_some();
        if sample.form == Form::Point && !has_jumped {
            let ticks = span(sample.tick.since(newest.tick).min(if newest.form == Form::Point {
                u64::MAX
            } else {
                2
            }));
            let before = newest.position(span(sample.tick.since(newest.tick)) - ticks);
            sample.stride = (sample.position(Fixed::ZERO) - before) * (Fixed::ONE / ticks);
        }

        let mut late =
            framing.filter(|it| ViewTime::at(newest.tick) < it.time).map(|it| (it, self.framed(it)));
        // A small error is mended by the time that the sample's own tick is drawn.
        let is_small = miss(newest, &sample).length() < Fixed::ONE
            && !matches!(sample.form, Form::Point | Form::Quarters);
        if let Some((framing, _)) = late.take_if(|(it, _)| {
            is_small
                && it.time.ticks_after(sample.tick) <= -Fixed::ONE
                && it.time.ticks_after(self.heard) <= it.max_ahead
        }) {
            sample.lead = -framing.time.ticks_after(sample.tick);
        }
        let (guessed_from, jumped) = (if is_small { sample.tick } else { newest.tick }, sample.jumped);
        // Forgetting several at once spares reading the oldest, which is long out of the cache, every time.
        if self.samples.len() == self.samples.capacity() {
            let old = self.samples.partition_point(|sample| sample.tick < horizon);
            self.samples.drain(..old.saturating_sub(1));
        }
        self.samples.push_back(sample);
        self.heard = self.heard.max(tick);
        match late {
            Some((framing, _)) if has_jumped && (Tick(1)..=framing.time.tick()).contains(&jumped) => {
                self.correction = None
            }
            Some((framing, shown)) => self.keep_drawn(shown, framing, guessed_from),
            None => {}
        }
    }

    /// If it would no longer be drawn as `shown`, has it glide from there. It has been guessed at `since` then.
    pub(super) fn keep_drawn(&mut self, shown: E, framing: &Framing, since: Tick) {
        if self.framed(framing) != shown {
            let left = self.correction.as_ref().map_or(Fixed::ZERO, |it| it.ticks_left(framing.time));
            self.glide_from(shown, framing, framing.time.ticks_after(since).max(left));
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

    /// Has it drawn as `shown` now, and soon as its states say. The longer it was `guessed` at, in ticks, the
    /// larger the error, and the more time that gets. From as far as a teleport, it jumps.
    pub(super) fn glide_from(&mut self, shown: E, framing: &Framing, guessed: Fixed) {
        let ticks = guessed.max(framing.smoothing).min(framing.smoothing * LONGEST_FADE);
        let estimate = self.estimate(framing.time, framing.interval, framing.max_ahead);
        let offset = shown.position().unwrap_or_default() - estimate.position().unwrap_or_default();
        let farthest = if self.newest().form == Form::Quarters {
            Geometry::TELEPORT * FAR_GLIDE
        } else {
            Geometry::TELEPORT
        };
        let ticks = if Vec3::ZERO.is_within(farthest, offset) { ticks } else { Fixed::ZERO };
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
        let passed = time.ticks_after(earlier.tick).max(Fixed::ZERO);
        let onward = || self.reckon(earlier, passed.min(self.reach(place, interval, max_ahead)));
        let Some(later) = self.samples.get(next).filter(|_| next > 0) else { return onward() };
        match jump_between(earlier, later) {
            Some(jump) if time.tick() < jump => return onward(),
            Some(_) => return self.reckon(later, time.ticks_after(later.tick)),
            None => {}
        }

        // The entity has kept its course until it had to leave that, to get where the later sample has it.
        let (gap, miss) = (span(later.tick.since(earlier.tick)), miss(earlier, later));
        let turn = (later.stride - earlier.stride).length();
        let under_way = match (earlier.form, later.form) {
            (Form::Point, _) => gap,
            // On an unchanged course, the miss is what a rounded stride has added up to.
            (_, form) if turn == Fixed::ZERO && !form.is_exact() && later.stride != Vec3::ZERO => gap,
            (_, form) if form == Form::Point || turn == Fixed::ZERO => span(interval),
            _ => miss.length() / turn,
        };
        // The further an angle has gone past its tolerance, the more sudden that was, unless it was turning already.
        let was_turning = earlier.swing >= 2 && gap <= span(4 * interval);
        let turning = match later.form {
            form if form.is_exact() => under_way,
            form if form == Form::Quarters || was_turning => span(2 * interval),
            _ => Fixed::ratio(SUDDEN_SWING, later.swing.max(1).into()).min(span(2 * interval)),
        };
        let [moved, turned] = [under_way, turning].map(|ticks| {
            (Fixed::ONE + time.ticks_after(later.tick) / ticks.min(gap).min(later.lead).max(Fixed::ONE))
                .max(Fixed::ZERO)
        });
        let mut state = self.reckon(earlier, passed);
        if moved.max(turned) > Fixed::ZERO {
            state = state.blend(&self.reckon(later, Fixed::ZERO), turned);
            state
                .position_mut()
                .into_iter()
                .for_each(|position| *position = earlier.position(passed) + miss * moved);
        }
        state
    }

    /// How far past the sample at `place` dead reckoning may go.
    fn reach(&self, place: usize, interval: u64, max_ahead: Fixed) -> Fixed {
        let sample = &self.samples[place];
        let confirmed = match sample.form {
            // A point is followed by another as soon as there is room. Of two gaps, one may be a loss.
            Form::Point => {
                let gaps = (1..=place)
                    .rev()
                    .take(2)
                    .map(|later| self.samples[later].tick.since(self.samples[later - 1].tick));
                span(gaps.min().unwrap_or(0).saturating_sub(interval)).min(max_ahead * LONGEST_REACH)
            }
            _ => span(self.heard.since(sample.tick)),
        };
        confirmed + max_ahead
    }

    fn reckon(&self, sample: &Sample, ticks: Fixed) -> E {
        let mut state = self.state.clone();
        row::restore(&mut state, &sample.row).expect("a row is checked before it is stored");
        state.position_mut().into_iter().for_each(|position| *position = sample.position(ticks));
        state
    }
}

/// A swing of so many steps is taken to have happened in one tick.
const SUDDEN_SWING: i32 = 6;
/// In units of `max_ahead`: the longest wait between points that dead reckoning covers.
const LONGEST_REACH: i32 = 8;
/// In units of a teleport: the longest glide in the far tier, whose updates may be seconds apart.
const FAR_GLIDE: i32 = 4;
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

/// From where the earlier sample's dead reckoning ends, to the later sample.
fn miss(earlier: &Sample, later: &Sample) -> Vec3 {
    later.position(Fixed::ZERO) - earlier.position(span(later.tick.since(earlier.tick)))
}

/// The tick of a teleport between two states. A spawn that is sent again does not tell of one, so a way that is
/// far too long for the entity's speed counts too.
fn jump_between(earlier: &Sample, later: &Sample) -> Option<Tick> {
    if earlier.tick < later.jumped {
        return Some(later.jumped);
    }
    let distance = earlier.position(Fixed::ZERO).distance(later.position(Fixed::ZERO));
    let walked = || earlier.stride.length().max(later.stride.length()) * span(later.tick.since(earlier.tick));
    (distance > Geometry::TELEPORT && (distance - Geometry::TELEPORT) / 2 > walked()).then_some(later.tick)
}
