//! What each unacknowledged datagram carried.

use std::collections::VecDeque;

use tickmesh_sim::Tick;

/// About four seconds of snapshots. An acknowledgement that takes longer counts as a loss.
const MAX_FLIGHTS: usize = 128;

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

    /// Records a datagram, with a mask for each of its blocks.
    #[inline]
    pub fn push(&mut self, flight: Flight, masks: &[u64]) {
        if self.flights.len() == MAX_FLIGHTS {
            self.pop(|_, _| {});
        }
        self.flights.push_back(flight);
        self.masks.extend(masks);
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

    pub fn heap_bytes(&self) -> usize {
        self.flights.capacity() * size_of::<Flight>() + self.masks.capacity() * size_of::<u64>()
    }
}
