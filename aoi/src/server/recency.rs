//! When something last happened to each slot.

use tickmesh_sim::Tick;
use tickmesh_sim::engine::Slot;
use wide::i32x4;

use super::members::{FEW_MEMBERS, each};
use super::renewals::Key;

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
    pub fn after(&self, tick: Tick, keys: &[Key; 64], members: u64) -> u64 {
        if members == 0 || self.latest <= tick {
            return 0;
        }
        let limit = self.now.since(tick);
        if members.count_ones() <= FEW_MEMBERS {
            return each(0, members)
                .fold(0, |all, index| all | u64::from(self.age(keys[index % 64].slot()) < limit) << index);
        }
        // Looking at all 64 without a branch costs less than choosing among them.
        let mut stamps = [0; 64];
        stamps
            .iter_mut()
            .zip(keys)
            .for_each(|(stamp, key)| *stamp = self.stamps[key.slot().index()].cast_signed());
        let since = i32x4::splat((self.now.0 - limit.min(LONG_AGO.into())) as i32);
        let is_later = |stamps| (i32x4::from_array(stamps) - since).simd_gt(i32x4::splat(0)).to_bitmask();
        members
            & stamps.as_chunks().0.iter().rev().fold(0, |all, &stamps| all << 4 | u64::from(is_later(stamps)))
    }
}
