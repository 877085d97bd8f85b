//! The client's two clocks: when to give the next input, and what moment of the world to show.
//!
//! Neither is part of the simulation, so they may use floats. Times are in seconds.

use tickmesh_aoi::ViewTime;
use tickmesh_sim::Tick;
use tickmesh_sim::engine::Rewind;

/// The most that a clock runs fast or slow to correct itself. Players do not notice this much.
const SLEW: f64 = 0.05;
/// An error over this is a stall, not drift, and is corrected at once.
const STALL: f64 = 0.25;
/// How long the server's feedback is watched before each correction.
const WATCH: f64 = 0.5;
/// For this long after the server ran dry, a little more margin is kept: a link that lost once loses again.
const EXTRA_MARGIN_TIME: f64 = 5.0;
/// The view's clock takes about this long to mend an error, and so averages the jitter of that time.
const SETTLE: f64 = 1.0;
/// How long snapshots must be far off before the view's clock believes them. A backlog that is read at once
/// is far off too, and ends on time.
const LEAP_DELAY: f64 = 0.15;

/// Paces inputs so that each reaches the server just ahead of its tick.
#[derive(Debug)]
pub struct InputClock {
    /// When the next input is due.
    next: f64,
    /// Inputs to be given early, or if negative, late.
    debt: f64,
    /// Feedback from before this does not yet show the last correction.
    watch_from: f64,
    extra_margin_until: f64,
    least_margin: u32,
}

impl InputClock {
    /// Starts a little ahead, so that the server's buffer need not run dry to ask for it.
    pub fn new(now: f64, tick_hz: f64) -> Self {
        Self {
            next: now - 2.0 / tick_hz,
            debt: 0.0,
            watch_from: now + WATCH,
            extra_margin_until: now,
            least_margin: u32::MAX,
        }
    }

    #[inline]
    pub fn is_due(&self, now: f64) -> bool {
        self.next <= now
    }

    /// Notes that an input was given. Returns the moment that it stands for.
    #[inline]
    pub fn advance(&mut self, now: f64, tick_hz: f64) -> f64 {
        // The server has repeated an input for the time that was missed, so making up for it would only add delay.
        let moment = if now - self.next > STALL { now } else { self.next.min(now) };
        let paid = self.debt.clamp(-SLEW, SLEW);
        self.debt -= paid;
        self.next = moment + (1.0 - paid) / tick_hz;
        moment
    }

    /// How much of the last input's tick has passed, from 0 to 1.
    pub fn progress(&self, now: f64, tick_hz: f64) -> f64 {
        (1.0 - (self.next - now) * tick_hz).clamp(0.0, 1.0)
    }

    /// Takes a snapshot's margin: zero if the server ran dry, else one more than the fewest inputs to spare.
    #[inline]
    pub fn observe(&mut self, now: f64, margin: u32, tick_hz: f64, round_trip: impl FnOnce() -> f64) {
        if now < self.watch_from {
            return;
        }
        self.least_margin = self.least_margin.min(margin);
        if now >= self.watch_from + WATCH {
            // One input to spare, or a sixtieth of a second's worth.
            let spare = (tick_hz / 60.0).ceil();
            let margin = f64::from(std::mem::replace(&mut self.least_margin, u32::MAX));
            self.extra_margin_until =
                if margin == 0.0 { now + EXTRA_MARGIN_TIME } else { self.extra_margin_until };
            // With three times as many to spare, the server is about to skip some.
            let most = if now < self.extra_margin_until { 3.0 * spare } else { spare };
            let wanted = (margin - 1.0).clamp(spare, most);
            // The server mends an empty buffer by repeating, and a long one by skipping. Larger steps on top of
            // that would overshoot.
            self.debt = (1.0 + wanted - margin).clamp(-spare, spare);
            self.watch_from =
                if self.debt == 0.0 { now } else { now + self.debt.abs() / SLEW / tick_hz + round_trip() };
        }
    }
}

/// Follows the server's tick as snapshots show it on arrival, without their jitter. Short of a stall, it never
/// steps: it only runs a little fast or slow.
#[derive(Debug)]
pub struct ServerClock {
    /// The estimate is `ticks` after `origin` at the time `at`.
    origin: Tick,
    ticks: f64,
    at: f64,
    /// How much faster it runs from then on.
    slew: f32,
    /// Consecutive snapshots that were far from the estimate, and when the first of them came.
    outliers: u32,
    first_outlier_at: f64,
}

impl ServerClock {
    pub fn new(now: f64, tick: Tick) -> Self {
        Self { origin: tick, ticks: 0.0, at: now, slew: 0.0, outliers: 0, first_outlier_at: now }
    }

    /// Takes a snapshot's arrival. Returns whether the clock had to leap.
    #[inline]
    pub fn observe(&mut self, now: f64, tick: Tick, tick_hz: f64) -> bool {
        (self.ticks, self.at) = (self.estimate(now, tick_hz), now);
        let error = (tick.since(self.origin) as f64 - self.ticks) / tick_hz;
        self.slew = (error / SETTLE).clamp(-SLEW, SLEW) as f32;
        self.first_outlier_at = if self.outliers == 0 { now } else { self.first_outlier_at };
        self.outliers = if error.abs() > STALL { self.outliers.saturating_add(1) } else { 0 };
        let leaps = self.outliers >= 3 && now - self.first_outlier_at >= LEAP_DELAY;
        if leaps {
            *self = Self::new(now, tick);
        }
        leaps
    }

    /// The server's time as it would be seen arriving at `now`, less `behind` ticks.
    #[inline]
    pub fn time(&self, now: f64, behind: f64, tick_hz: f64) -> ViewTime {
        let steps = (self.estimate(now, tick_hz) - behind) * f64::from(Rewind::PER_TICK);
        ViewTime(ViewTime::at(self.origin).0.saturating_add_signed(steps as i64))
    }

    /// How many ticks before `now` the snapshot of `tick` was due.
    pub fn age(&self, now: f64, tick: Tick, tick_hz: f64) -> f64 {
        self.estimate(now, tick_hz) - tick.0.wrapping_sub(self.origin.0).cast_signed() as f64
    }

    #[inline]
    fn estimate(&self, now: f64, tick_hz: f64) -> f64 {
        let elapsed = now - self.at;
        self.ticks + (elapsed + f64::from(self.slew) * elapsed.clamp(0.0, STALL)) * tick_hz
    }
}
