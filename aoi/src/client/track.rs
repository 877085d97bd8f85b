//! One entity as a client knows it: its recent states.

use std::collections::VecDeque;

use arrayvec::ArrayVec;
use tickmesh_sim::{EntityId, Fixed, State, Tick, Vec3};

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
    pub(super) jumped: Tick,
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

    /// How many bits after the binary point its position has.
    pub fn precision_bits(&self) -> u32 {
        POSITION_FRACTION_BITS - self.newest().dropped
    }

    /// Its state at `time`: between the two nearest states, or up to `max_ahead` ticks past the newest by dead
    /// reckoning. `interval` is the ticks between snapshots.
    pub fn state_at(&self, time: ViewTime, interval: u64, max_ahead: Fixed) -> E {
        let next = self.samples.partition_point(|sample| ViewTime::at(sample.tick) <= time);
        let earlier = &self.samples[next.saturating_sub(1)];
        let Some(later) = self.samples.get(next).filter(|_| next > 0) else {
            return self.reckon(earlier, time.ticks_after(earlier.tick).clamp(Fixed::ZERO, max_ahead));
        };
        if earlier.tick < self.jumped && self.jumped <= later.tick {
            let side = if time.tick() < self.jumped { earlier } else { later };
            return self.reckon(side, time.ticks_after(side.tick).clamp(-max_ahead, max_ahead));
        }
        // Silence after a state at rest means that it stayed there until it had to leave to get where it is.
        let gap = later.tick.since(earlier.tick);
        let span = if earlier.stride == Vec3::ZERO {
            self.ticks_under_way(earlier, later).max(interval).min(gap)
        } else {
            gap
        };
        let fraction = time.ticks_after(later.tick.back(span)) / Fixed::int(span.min(i16::MAX as u64) as i32);
        self.reckon(earlier, Fixed::ZERO).blend(&self.reckon(later, Fixed::ZERO), fraction.max(Fixed::ZERO))
    }

    fn ticks_under_way(&self, earlier: &Sample, later: &Sample) -> u64 {
        let (from, to) = (row::position_of(&earlier.row), row::position_of(&later.row));
        if later.stride == Vec3::ZERO {
            0
        } else {
            (from.distance(to) / later.stride.length()).floor() as u64
        }
    }

    fn reckon(&self, sample: &Sample, ticks: Fixed) -> E {
        let mut state = self.state.clone();
        row::restore(&mut state, &sample.row).expect("a row is checked before it is stored");
        if let Some(position) = state.position_mut() {
            *position += sample.stride * ticks;
        }
        state
    }

    pub(super) fn newest(&self) -> &Sample {
        self.samples.back().expect("a track begins with a sample")
    }

    /// The state at exactly `tick`, if it can serve as a baseline.
    pub(super) fn baseline(&self, tick: Tick) -> Option<&Sample> {
        self.samples
            .iter()
            .rev()
            .find(|sample| sample.tick <= tick)
            .filter(|sample| sample.tick == tick && sample.dropped == 0)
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
        if self.samples.get(place).is_none_or(|other| other.tick != sample.tick) {
            self.samples.insert(place, sample);
        }
    }
}
