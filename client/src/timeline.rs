//! Which moment of the server's world a client draws. Times are in seconds.

use tickmesh_aoi::{Pace, ViewTime, Welcome};
use tickmesh_sim::Tick;

use crate::clock::ServerClock;
use crate::delay::AdaptiveDelay;
use crate::{Config, Interpolation};

/// A server that has stalled reports a very low tick rate, and corrects it within this many seconds.
const SLOWDOWN_DELAY: f64 = 0.6;

pub struct Timeline {
    /// The server's tick rate just now.
    pub tick_hz: f64,
    /// Ticks between snapshots.
    pub interval: u32,
    pub clock: ServerClock,
    pub adaptive_delay: Option<Box<AdaptiveDelay>>,
    nominal_hz: u16,
    /// The tick rate that the server last reported, and from when it counts even if it is far lower.
    reported_hz: u16,
    accept_at: f64,
}

impl Timeline {
    pub fn new(now: f64, welcome: &Welcome, config: &Config) -> Self {
        let (clock, adaptive_delay) =
            (ServerClock::new(now, welcome.tick), AdaptiveDelay::start(now, config));
        let hz = welcome.setup.tick_hz;
        let mut timeline = Self {
            tick_hz: hz.into(),
            interval: 1,
            clock,
            adaptive_delay,
            nominal_hz: hz,
            reported_hz: hz,
            accept_at: 0.0,
        };
        timeline.keep_pace(now, &welcome.pace);
        timeline
    }

    pub fn keep_pace(&mut self, now: f64, pace: &Pace) {
        self.interval = self.nominal_hz.div_ceil(pace.current_update_hz.max(1)).into();
        self.reported_hz = pace.current_tick_hz.clamp(1, self.nominal_hz);
        if f64::from(self.reported_hz) > self.tick_hz / 2.0 {
            self.tick_hz = self.reported_hz.into();
        }
        self.accept_at = if self.accept_at > now { self.accept_at } else { now + SLOWDOWN_DELAY };
    }

    /// How far behind the arriving snapshots others are drawn.
    #[inline]
    pub fn delay(&self, now: f64, config: &Config) -> f64 {
        match (&self.adaptive_delay, config.interpolation_mode) {
            (Some(delay), _) => delay.at(now),
            (None, Interpolation::Off) => 0.0,
            (None, _) => config.interpolation.as_secs_f64(),
        }
    }

    /// The moment that is drawn with interpolation.
    #[inline]
    pub fn time(&self, now: f64, config: &Config) -> ViewTime {
        // In ticks the delay stays the same on a server that slows down, as the gaps between its snapshots do.
        self.clock.time(now, self.delay(now, config) * f64::from(self.nominal_hz), self.tick_hz)
    }

    /// Takes the arrival of the snapshot of `tick`, when the newest had been that of `previous`. Returns whether the
    /// clock has jumped.
    #[inline]
    pub fn observe(&mut self, now: f64, previous: Tick, tick: Tick) -> bool {
        if now >= self.accept_at {
            self.tick_hz = self.reported_hz.into();
        }
        let has_jumped = self.clock.observe(now, tick, self.tick_hz);
        if let Some(delay) = self.adaptive_delay.as_mut().filter(|_| !has_jumped) {
            delay.observe(now, self.clock.age(now, previous, self.tick_hz) / f64::from(self.nominal_hz));
        }
        has_jumped
    }
}
