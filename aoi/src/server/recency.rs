//! When something last happened to each slot.

use tickmesh_sim::Tick;
use tickmesh_sim::engine::Slot;

use super::members::each;

/// What "never" is taken for, in ticks ago.
const LONG_AGO: u32 = 1 << 30;

pub struct Recency {
    /// The low bits of a tick. When they wrap, a slot is looked at once without need.
    stamps: Vec<u32>,
    now: Tick,
    latest: Tick,
}

impl Recency {
    pub fn new(capacity: usize) -> Self {
        Self { stamps: Vec::with_capacity(capacity), now: Tick::default(), latest: Tick::default() }
    }

    pub fn advance(&mut self, tick: Tick, slots: usize) {
        self.stamps.resize(slots, (tick.0 as u32).wrapping_sub(LONG_AGO));
        self.now = tick;
    }

    #[inline]
    pub fn note(&mut self, slot: Slot) {
        (self.stamps[slot.index()], self.latest) = (self.now.0 as u32, self.now);
    }

    /// In ticks.
    #[inline]
    pub fn age(&self, slot: Slot) -> u64 {
        (self.now.0 as u32).wrapping_sub(self.stamps[slot.index()]).into()
    }

    /// Of the `members` of a block, those to whose slot it may have happened after `tick`.
    #[inline]
    pub fn after(&self, tick: Tick, slots: &[Slot; 64], members: u64) -> u64 {
        let (members, limit) = (if self.latest > tick { members } else { 0 }, self.now.since(tick));
        each(0, members).fold(0, |all, index| all | u64::from(self.age(slots[index % 64]) < limit) << index)
    }
}
