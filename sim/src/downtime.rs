//! How long a saved world stood still.

use std::time::Duration;

/// The time from an entity's last saved tick to its restore. See [`Game::resumed`](crate::Game::resumed).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Downtime {
    duration: Duration,
    uncounted_ticks: u64,
}

impl Downtime {
    /// A single server goes on from its last tick, so it leaves ticks uncounted. A mesh leaves none.
    pub fn new(duration: Duration, uncounted_ticks: u64) -> Self {
        Self { duration, uncounted_ticks }
    }

    /// How long it lasted, by the machine's clock.
    pub fn duration(self) -> Duration {
        self.duration
    }

    /// Bring a deadline forward by so many ticks, and it keeps its place in real time. In a mesh this is zero, since
    /// the tick's number goes on rising while a node is down.
    pub fn uncounted_ticks(self) -> u64 {
        self.uncounted_ticks
    }
}
