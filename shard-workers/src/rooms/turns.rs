//! A room's turns: those that have closed, and the inputs beyond them.

use tickmesh_rooms::{HORIZON, TurnLog};
use tickmesh_sim::{Data, Tick};

/// How long a newcomer has to catch up. The log keeps turns for a little longer.
pub const CATCH_UP_S: u64 = 14;

pub struct Turns<I> {
    /// The last turn.
    pub closed: Tick,
    /// The server's ticks since the room opened.
    pub age: u64,
    pub log: TurnLog<I>,
}

impl<I: Data + Default> Turns<I> {
    pub fn new(seats: usize, tick_hz: u64) -> Self {
        Self { closed: Tick(0), age: 0, log: TurnLog::new(seats, (CATCH_UP_S * tick_hz + HORIZON) as usize) }
    }

    /// Whether the log still holds the turn of `tick`.
    pub fn remembers(&self, tick: Tick) -> bool {
        self.closed.since(tick) < self.log.span() - HORIZON
    }
}
