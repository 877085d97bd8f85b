//! When each tick is due. All workers of a node share one epoch, and move it only by what they agree at the barrier.

mod overload;

use std::time::Duration;

use tickmesh_sim::Tick;

pub use self::overload::{Governor, Work};
use crate::exchange::Flags;
use crate::{Counters, Progress, Settings};

/// Bursts that a due tick waits for, so that inputs which have already arrived are not a tick late.
const BURSTS_BEFORE_STEP: u32 = 64;
/// A node that is behind the mesh's schedule runs faster by one part in this many.
const CATCH_UP_PARTS: u32 = 50;

pub struct Schedule {
    pub governor: Governor,
    /// The last tick that has begun.
    pub tick: Tick,
    /// When that tick was due, or between ticks when the next is.
    pub due: Duration,
    first: Tick,
    tick_hz: u32,
    /// How far the schedule has been put back for overload, and brought forward to keep up with a mesh.
    slipped: Duration,
    caught_up: Duration,
    bursts_while_due: u32,
    work_before: Work,
}

impl Schedule {
    pub fn new(Settings { genesis, shed_overload, .. }: &Settings) -> Self {
        Self {
            governor: Governor::new(*shed_overload, genesis.setup.tick_hz),
            tick: genesis.tick,
            due: Duration::ZERO,
            first: genesis.tick,
            tick_hz: genesis.setup.tick_hz.into(),
            slipped: Duration::ZERO,
            caught_up: Duration::ZERO,
            bursts_while_due: 0,
            work_before: Work::default(),
        }
    }

    /// Between ticks, whether the next is due at `now`.
    pub fn is_due(&mut self, now: Duration, progress: &Progress) -> bool {
        let (ticks, hz) = (self.tick.since(self.first), u64::from(self.tick_hz));
        let elapsed = Duration::new(ticks / hz, (ticks % hz * 1_000_000_000 / hz) as u32);
        self.due = (progress.epoch(now) + self.slipped + elapsed).saturating_sub(self.caught_up);
        now >= self.due
    }

    /// Whether a due tick should wait for one more burst.
    pub fn allows_burst(&mut self) -> bool {
        self.bursts_while_due += 1;
        self.bursts_while_due <= BURSTS_BEFORE_STEP
    }

    pub fn begin_tick(&mut self) {
        (self.tick, self.bursts_while_due) = (self.tick + 1, 0);
    }

    /// How far to bring the schedule forward, if the mesh runs this tick at `mesh_due`.
    pub fn catch_up(&self, mesh_due: Duration) -> Duration {
        let behind = self.due.saturating_sub(mesh_due);
        let most = Duration::from_secs(1) / (CATCH_UP_PARTS * self.tick_hz);
        if self.tick == self.first + 1 { behind } else { behind.min(most) }
    }

    /// Takes the worker's `work` so far, and what the workers `agreed`. Returns the tick's latency.
    pub fn end_tick(
        &mut self,
        now: Duration,
        work: Work,
        agreed: Flags,
        counters: &mut Counters,
    ) -> Duration {
        let (before, latency) =
            (std::mem::replace(&mut self.work_before, work), now.saturating_sub(self.due));
        let own = Work { busy: work.busy - before.busy, sending: work.sending - before.sending };
        self.governor.observe(own, latency, agreed.slip);
        self.slipped += agreed.slip;
        self.caught_up += agreed.catch_up;
        counters.ticks_shedding += u64::from(self.governor.is_shedding());
        latency
    }

    pub fn ticks_slipped(&self) -> u64 {
        (self.slipped * self.tick_hz).as_secs()
    }
}
