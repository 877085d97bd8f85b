//! What a client draws, and which moment of the world that is. Times are in seconds.

use std::time::Duration;

use tickmesh_aoi::ViewTime;
use tickmesh_sim::{EntityId, Fixed, Game, Tick};

use super::Play;
use crate::delay::AdaptiveDelay;
use crate::{Config, Interpolation};

impl<G: Game> Play<G> {
    #[inline]
    pub fn delay(&self, now: f64, config: &Config) -> f64 {
        match (&self.delay, config.interpolation_mode) {
            (Some(delay), _) => delay.at(now),
            (None, Interpolation::Off) => 0.0,
            (None, _) => config.interpolation.as_secs_f64(),
        }
    }

    /// The moment of the world at which others are drawn. It is the one that the next input will be stamped with.
    #[inline]
    pub fn view_time(&self, now: f64, config: &Config) -> ViewTime {
        if config.interpolation_mode == Interpolation::Off {
            return ViewTime::at(self.mirror.tick());
        }
        // In ticks the delay stays the same on a server that slows down, as the gaps between its snapshots do.
        self.server_clock.time(
            now,
            self.delay(now, config) * f64::from(self.rules.setup.tick_hz),
            self.tick_hz,
        )
    }

    /// Tells the mirror what is on the screen, so that the next datagram does not make it pop.
    pub(super) fn watch(&mut self, now: f64, config: &Config) {
        let is_off = config.interpolation_mode == Interpolation::Off;
        let smoothing = if is_off { Fixed::ZERO } else { self.ticks(config.smoothing) };
        let (time, max_ahead) = (self.view_time(now, config), self.ticks(config.extrapolation));
        self.mirror.watch(time, self.interval.into(), max_ahead, smoothing);
    }

    /// Takes the arrival of the snapshot of `tick`, when the newest had been that of `previous`.
    #[inline]
    pub(super) fn follow_server(&mut self, now: f64, previous: Tick, tick: Tick, config: &Config) {
        if self.server_clock.observe(now, tick, self.tick_hz) {
            self.mirror.leap(self.view_time(now, config));
        } else if let Some(delay) = &mut self.delay {
            delay.observe(
                now,
                self.server_clock.age(now, previous, self.tick_hz) / f64::from(self.rules.setup.tick_hz),
            );
        }
    }

    /// Goes over to other settings for interpolation.
    pub fn reframe(&mut self, now: f64, before: &Config, after: &Config) {
        self.watch(now, before);
        if before.interpolation_mode != after.interpolation_mode {
            self.delay = AdaptiveDelay::start(now, after);
        }
        self.mirror.leap(self.view_time(now, after));
    }

    pub fn avatar_state(&self, now: f64) -> Option<G::Entity> {
        match &self.prediction {
            Some(prediction) => Some(prediction.shown(now, self.input_clock.progress(now, self.tick_hz))),
            None => self.mirror.avatar().map(|(_, state)| state.clone()),
        }
    }

    pub fn predicted(&self) -> Option<&G::Entity> {
        let confirmed = || self.mirror.avatar().map(|(_, state)| state);
        self.prediction.as_ref().map(|prediction| &prediction.state).or_else(confirmed)
    }

    pub fn entities(
        &self,
        now: f64,
        config: &Config,
    ) -> impl Iterator<Item = (EntityId, G::Entity)> + use<'_, G> {
        let (time, max_ahead) = (self.view_time(now, config), self.ticks(config.extrapolation));
        let is_off = config.interpolation_mode == Interpolation::Off;
        self.mirror.entities_at(time).map(move |track| {
            let state = if is_off {
                track.state().clone()
            } else {
                track.state_at(time, self.interval.into(), max_ahead)
            };
            (track.id(), state)
        })
    }

    fn ticks(&self, duration: Duration) -> Fixed {
        Fixed::int(self.rules.setup.ticks(duration.as_millis().min(10_000) as u32) as i32)
    }
}
