//! What each unacknowledged datagram carried, and from that, what a client is known to have.

use std::collections::VecDeque;

use tickmesh_bits::cache::prefetch;
use tickmesh_sim::Tick;

/// Ticks up to which a view has been sent every update.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// At level zero and in the first detail ring. It is the tick of a snapshot.
    pub inner: Tick,
    /// At every level but the far tier.
    pub near: Tick,
    pub far: Tick,
}

/// Which of its snapshot's datagrams one was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The only one, and the budget held nothing back. It repeats every unacknowledged update of level zero.
    Complete,
    /// Part 0, which brings the avatar up to date.
    First,
    Later,
}

/// What one datagram carried of one block.
#[derive(Clone, Copy, Debug)]
pub struct Flight {
    pub sequence: u64,
    pub tick: Tick,
    pub members: u64,
    pub block: u16,
    pub part: Part,
    /// How many ticks earlier each part of the view's progress was before this snapshot, at most.
    inner: u16,
    near: u8,
    far: u16,
}

impl Flight {
    /// A datagram without members, of a view that had made this progress `before`.
    #[inline]
    pub fn new(sequence: u64, tick: Tick, part: Part, before: &Progress) -> Self {
        let [inner, near, far] =
            [before.inner, before.near, before.far].map(|it| tick.since(it).min(u16::MAX.into()) as u16);
        Self { sequence, tick, members: 0, block: 0, part, inner, near: near.min(u8::MAX.into()) as u8, far }
    }
}

/// The oldest first.
#[derive(Debug)]
pub struct Flights(pub VecDeque<Flight>);

impl Flights {
    pub fn new() -> Self {
        Self(VecDeque::with_capacity(32))
    }

    /// The progress up to which each update has been acknowledged, or is known to be lost. `sent` is the view's own.
    #[inline]
    pub fn resolved(&self, sent: Progress) -> Progress {
        self.0.front().map_or(sent, |&Flight { tick, inner, near, far, .. }| Progress {
            inner: tick.back(inner.into()),
            near: if near == u8::MAX { Tick(0) } else { tick.back(near.into()) },
            far: tick.back(far.into()),
        })
    }

    #[inline]
    pub fn prefetch(&self) {
        [self.0.front(), self.0.get(2), self.0.back()].into_iter().flatten().for_each(prefetch);
    }
}
