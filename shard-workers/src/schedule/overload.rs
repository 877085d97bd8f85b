//! What a worker gives up when it cannot keep the tick: far detail first, then update rate, then the tick rate.

use std::time::Duration;

use tickmesh_wire::ClientIndex;

/// Each level doubles the outer rings' intervals. At the top one, the update rate falls too.
const TOP_LEVEL: u32 = 2;
/// The share of a core over which a worker is overloaded, and the one over which it sheds in larger steps.
const OVERLOADED: f64 = 0.99;
const FAR_OVERLOADED: f64 = 1.3;
/// The share of a core that a worker aims for while it sheds snapshots.
const TARGET_LOAD: f64 = 0.98;
/// The least share of its granted update rate that a client gets.
const LEAST_SHARE: f64 = 1.0 / 3.0;
/// A worker that sheds snapshots makes up for lateness over this time, with at most this share of a core.
const REPAY_OVER: Duration = Duration::from_secs(2);
const MOST_REPAID: f64 = 0.1;
/// A share of the update rate is rounded to one part in this many.
const PARTS: u32 = 256;
/// Windows of slack before a level is given back, at first and at most.
const PATIENCE: std::ops::RangeInclusive<u32> = 4..=64;
/// How far the schedule may lag before lost time is written off, while there is still something to shed.
const CATCH_UP: Duration = Duration::from_millis(500);

/// A tick that ends this late has kept datagrams waiting for long enough to look like a queue on the way.
const LATE: Duration = Duration::from_millis(30);

/// A worker's time in one tick.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub busy: Duration,
    /// The part of it that grows with the update rate.
    pub sending: Duration,
}

/// Judges a worker's load in windows of a quarter second.
#[derive(Debug)]
pub struct Governor {
    enabled: bool,
    period: Duration,
    window_ticks: u32,
    level: u32,
    /// The share of their granted update rates that clients get, in [`PARTS`].
    share: u32,
    /// Whether the last window was overloaded with nothing left to shed.
    is_exhausted: bool,
    ticks: u32,
    work: Work,
    /// Whether any view has been thinned in this window.
    has_thinned: bool,
    calm_windows: u32,
    patience: u32,
    windows_since_relief: u32,
    slipped: Duration,
    /// Ticks until the worker has been on time for a second.
    unsteady_ticks: u32,
    /// Ticks a second in the last window.
    pub tick_hz: u16,
}

impl Governor {
    pub fn new(enabled: bool, tick_hz: u16) -> Self {
        Self {
            enabled,
            period: Duration::from_secs(1) / tick_hz.into(),
            window_ticks: u32::from(tick_hz) / 4,
            level: 0,
            share: PARTS,
            is_exhausted: false,
            ticks: 0,
            work: Work::default(),
            has_thinned: false,
            calm_windows: 0,
            patience: *PATIENCE.start(),
            windows_since_relief: u32::MAX,
            slipped: Duration::ZERO,
            unsteady_ticks: 0,
            tick_hz,
        }
    }

    pub fn is_shedding(&self) -> bool {
        self.level > 0
    }

    /// Whether the worker has lately been so late that clients' round trips tell more of it than of their links.
    pub fn is_unsteady(&self) -> bool {
        self.unsteady_ticks > 0
    }

    /// Whether a view should lose its far detail, given whether it `is_crowded`.
    #[inline]
    pub fn thins(&mut self, is_crowded: impl FnOnce() -> bool) -> bool {
        let thins = self.is_shedding() && is_crowded();
        self.has_thinned |= thins;
        thins
    }

    /// How many times the outer rings' intervals are doubled.
    pub fn slowdown(&self) -> u32 {
        self.level
    }

    /// The update rate of the client at `index`. Rates are whole numbers, so some clients round up and some down.
    #[inline]
    pub fn update_hz(&self, granted_hz: u32, index: ClientIndex) -> u32 {
        // The factor is near `PARTS` over the golden ratio, which spreads any run of indices evenly.
        (granted_hz * self.share + index.0.wrapping_mul(159) % PARTS) / PARTS
    }

    /// How much of `lateness` to write off. Catching up without a limit would only deepen an overload.
    pub fn slip(&self, lateness: Duration) -> Duration {
        let exhausted = self.is_exhausted || !self.enabled;
        let limit = if exhausted { 4 * self.period } else { CATCH_UP };
        if lateness <= limit {
            Duration::ZERO
        } else if exhausted {
            lateness - limit
        } else {
            lateness
        }
    }

    /// Takes a tick's own work, its latency, and the time by which the node's schedule was put back in it.
    pub fn observe(&mut self, work: Work, latency: Duration, slipped: Duration) {
        self.unsteady_ticks =
            if latency > LATE { 4 * self.window_ticks } else { self.unsteady_ticks.saturating_sub(1) };
        self.ticks += 1;
        // One long stall is no overload.
        self.work.busy += work.busy.min(2 * self.period);
        self.work.sending += work.sending.min(2 * self.period);
        self.slipped += slipped;
        if self.ticks < self.window_ticks {
            return;
        }
        let [load, sending] =
            [self.work.busy, self.work.sending].map(|time| time.div_duration_f64(self.period * self.ticks));
        let has_room = self.share == PARTS && load < if self.has_thinned { 0.65 } else { OVERLOADED };
        let elapsed = self.period * self.ticks + self.slipped;
        self.tick_hz = (f64::from(self.ticks) / elapsed.as_secs_f64()).round() as u16;
        self.windows_since_relief = self.windows_since_relief.saturating_add(1);
        self.calm_windows = if has_room { self.calm_windows + 1 } else { 0 };
        self.is_exhausted = self.share == in_parts(LEAST_SHARE) && load > OVERLOADED;
        if self.level == TOP_LEVEL && (load > OVERLOADED || self.share < PARTS) {
            self.adjust_share(load, sending, latency);
        } else if self.enabled && load > OVERLOADED {
            self.level = (self.level + if load > FAR_OVERLOADED { 2 } else { 1 }).min(TOP_LEVEL);
            if std::mem::replace(&mut self.windows_since_relief, u32::MAX) < 8 {
                self.patience = (2 * self.patience).min(*PATIENCE.end());
            }
        } else if self.calm_windows >= self.patience && self.level > 0 {
            if self.windows_since_relief < u32::MAX {
                self.patience = *PATIENCE.start();
            }
            (self.level, self.calm_windows, self.windows_since_relief) = (self.level - 1, 0, 0);
        }
        (self.ticks, self.work, self.has_thinned, self.slipped) = (0, Work::default(), false, Duration::ZERO);
    }

    /// Moves the share toward the one at which the work would just fit. `load` and `sending` are shares of a core.
    fn adjust_share(&mut self, load: f64, sending: f64, latency: Duration) {
        let repaid = latency.saturating_sub(self.period).div_duration_f64(REPAY_OVER).min(MOST_REPAID);
        let change = (TARGET_LOAD - repaid - load) / sending.max(0.01);
        // Half steps average out the noise in one window's load.
        let gain = if load > FAR_OVERLOADED { 1.0 } else { 0.5 };
        let share = f64::from(self.share) / f64::from(PARTS) * (1.0 + gain * change);
        self.share = in_parts(share.clamp(LEAST_SHARE, 1.0));
    }
}

fn in_parts(share: f64) -> u32 {
    (share * f64::from(PARTS)).round() as u32
}
