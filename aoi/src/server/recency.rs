//! How long ago something last happened to each slot. At a byte a slot, it stays in the nearest caches.

use tickmesh_sim::Tick;
use tickmesh_sim::engine::Slot;
use wide::u8x16;

pub struct Recency {
    /// In ticks, as far as a byte goes.
    ages: Vec<u8>,
    now: Tick,
    latest: Tick,
}

impl Recency {
    pub fn new(capacity: usize) -> Self {
        Self { ages: Vec::with_capacity(capacity), now: Tick::default(), latest: Tick::default() }
    }

    /// Moves on by one tick, to `tick`.
    pub fn advance(&mut self, tick: Tick, slots: usize) {
        self.ages.resize(slots, u8::MAX);
        self.ages.iter_mut().for_each(|age| *age = age.saturating_add(1));
        self.now = tick;
    }

    #[inline]
    pub fn note(&mut self, slot: Slot) {
        (self.ages[slot.index()], self.latest) = (0, self.now);
    }

    #[inline]
    pub fn age(&self, slot: Slot) -> u8 {
        self.ages[slot.index()]
    }

    /// Of the `members` of a block, those to whose slot it may have happened after `tick`.
    #[inline]
    pub fn after(&self, tick: Tick, slots: &[Slot; 64], members: u64) -> u64 {
        if members == 0 || self.latest <= tick {
            return 0;
        }
        members & self.no_older_than((self.now.since(tick) - 1).min(u8::MAX.into()) as u8, slots)
    }

    /// Looking at all 64 without a branch costs less than choosing among them.
    #[inline(never)]
    fn no_older_than(&self, oldest: u8, slots: &[Slot; 64]) -> u64 {
        let ages: [u8; 64] = std::array::from_fn(|index| self.ages[slots[index].index()]);
        ages.as_chunks().0.iter().rev().fold(0, |all, &ages| {
            let ages = u8x16::from_array(ages);
            all << 16 | u64::from(ages.min(u8x16::splat(oldest)).simd_eq(ages).to_bitmask())
        })
    }
}
