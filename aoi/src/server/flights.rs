//! What each unacknowledged datagram carried.

use std::collections::VecDeque;
use std::ops::Range;

use tickmesh_sim::Tick;
use tickmesh_wire::cache::prefetch;

/// Beyond this the oldest counts as lost. It is more than a connection can acknowledge.
const MAX_FLIGHTS: usize = 1_024;

#[derive(Clone, Copy, Debug)]
pub struct Flight {
    pub sequence: u64,
    pub tick: Tick,
    /// It covers the members of this many blocks, from `first_block`.
    pub blocks: u16,
    pub first_block: u16,
    /// Whether it was part 0, which brings the avatar up to date.
    pub own: bool,
}

#[derive(Debug)]
pub struct Flights {
    flights: VecDeque<Flight>,
    /// For each block of each flight in turn, the members carried.
    masks: VecDeque<u64>,
}

impl Flights {
    pub fn new() -> Self {
        Self { flights: VecDeque::with_capacity(32), masks: VecDeque::with_capacity(128) }
    }

    /// Records a datagram that carried the members in `span` that have a bit in `masks`.
    #[inline]
    pub fn push(
        &mut self,
        sequence: u64,
        tick: Tick,
        own: bool,
        span: Range<usize>,
        masks: impl Iterator<Item = u64>,
    ) {
        if self.flights.len() == MAX_FLIGHTS {
            self.pop(|_, _| {});
        }
        let mut flight = Flight { sequence, tick, own, first_block: 0, blocks: 0 };
        if !span.is_empty() {
            let (first, last) = (span.start, span.end - 1);
            (flight.first_block, flight.blocks) = ((first / 64) as u16, (last / 64 + 1 - first / 64) as u16);
            for (block, mask) in masks.enumerate().take(last / 64 + 1).skip(first / 64) {
                let from_first = if block == first / 64 { u64::MAX << (first % 64) } else { u64::MAX };
                let to_last = if block == last / 64 { u64::MAX >> (63 - last % 64) } else { u64::MAX };
                self.masks.push_back(mask & from_first & to_last);
            }
        }
        self.flights.push_back(flight);
    }

    /// Gives up the datagrams from before `tick`.
    #[inline]
    pub fn expire(&mut self, tick: Tick) {
        while self.flights.front().is_some_and(|flight| flight.tick < tick) {
            self.pop(|_, _| {});
        }
    }

    /// The datagram `sequence`, if it is in flight. Earlier ones are given up, so baselines only advance.
    #[inline]
    pub fn seek(&mut self, sequence: u64) -> Option<Flight> {
        while self.flights.front()?.sequence < sequence {
            self.pop(|_, _| {});
        }
        self.flights.front().copied().filter(|flight| flight.sequence == sequence)
    }

    /// Removes the oldest, and calls `carried` with each of its blocks and masks.
    #[inline]
    pub fn pop(&mut self, mut carried: impl FnMut(usize, u64)) {
        if let Some(flight) = self.flights.pop_front() {
            for block in flight.first_block..flight.first_block + flight.blocks {
                carried(block.into(), self.masks.pop_front().unwrap_or(0));
            }
        }
    }

    /// Makes acknowledgements of what was already sent say nothing about `member`.
    pub fn disown(&mut self, member: usize) {
        let mut start = 0;
        for flight in &self.flights {
            let offset = (member / 64).wrapping_sub(flight.first_block.into());
            if offset < flight.blocks.into() {
                self.masks[start + offset] &= !(1 << (member % 64));
            }
            start += usize::from(flight.blocks);
        }
    }

    #[inline]
    pub fn prefetch(&self) {
        [self.flights.front(), self.flights.back()].into_iter().flatten().for_each(prefetch);
        [self.masks.front(), self.masks.back()].into_iter().flatten().for_each(prefetch);
    }

    pub fn heap_bytes(&self) -> usize {
        self.flights.capacity() * size_of::<Flight>() + self.masks.capacity() * size_of::<u64>()
    }
}
