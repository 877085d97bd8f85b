//! One entity as a client knows it: its recent states.

use std::collections::VecDeque;

use arrayvec::ArrayVec;
use tickmesh_sim::{EntityId, State, Tick, Vec3};

use super::drawing::Correction;
use crate::codec::row::{MAX_ROW, POSITION_FRACTION_BITS};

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

    /// How many bits after the binary point its position has.
    pub fn precision_bits(&self) -> u32 {
        POSITION_FRACTION_BITS - self.newest().dropped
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
        match self.samples.get_mut(place).filter(|other| other.tick == sample.tick) {
            Some(same_tick) => *same_tick = sample,
            None => self.samples.insert(place, sample),
        }
    }
}
