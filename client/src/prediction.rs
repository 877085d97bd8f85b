//! The avatar, moved ahead of the server by the same function that the server will call.

use tickmesh_sim::engine::Rules;
use tickmesh_sim::{Fixed, Game, Geometry, State, Vec3};

use crate::Config;

#[derive(Debug)]
pub struct Prediction<E> {
    /// After the newest input.
    pub state: E,
    /// How far the newest input moved it.
    stride: Vec3,
    /// What is added to the position shown at `error_at`, and fades over `fade` seconds.
    error: Vec3,
    error_at: f64,
    fade: f64,
}

impl<E: State> Prediction<E> {
    pub fn new(state: E) -> Self {
        Self { state, stride: Vec3::ZERO, error: Vec3::ZERO, error_at: 0.0, fade: 0.0 }
    }

    pub fn advance<G: Game<Entity = E>>(&mut self, rules: &Rules<G>, input: &G::Input) {
        let before = self.position();
        rules.advance(&mut self.state, input);
        let walked = before.is_within(Geometry::TELEPORT, self.position());
        self.stride = if walked { self.position() - before } else { Vec3::ZERO };
    }

    /// Starts again from the server's state, and replays the inputs that it lacks. Returns whether that moved
    /// the avatar, which then takes `fade` seconds to be drawn there.
    pub fn reconcile<'a, G: Game<Entity = E>>(
        &mut self,
        now: f64,
        fade: f64,
        rules: &Rules<G>,
        config: &Config,
        confirmed: &E,
        unapplied: impl Iterator<Item = &'a G::Input>,
    ) -> bool {
        let before = self.position();
        self.state = confirmed.clone();
        self.stride = if config.predict { self.stride } else { Vec3::ZERO };
        unapplied.for_each(|input| self.advance(rules, input));
        let jump = before - self.position();
        if jump != Vec3::ZERO {
            let error = self.error_left(now) + jump;
            self.error = if Vec3::ZERO.is_within(config.snap_distance, error) { error } else { Vec3::ZERO };
            (self.error_at, self.fade) = (now, fade);
        }
        jump != Vec3::ZERO
    }

    /// The state to draw, `progress` of the way through the newest input's tick.
    pub fn shown(&self, now: f64, progress: f64) -> E {
        let mut state = self.state.clone();
        if let Some(position) = state.position_mut() {
            *position += self.error_left(now) - self.stride * fraction(1.0 - progress);
        }
        state
    }

    fn error_left(&self, now: f64) -> Vec3 {
        self.error * fraction(1.0 - (now - self.error_at) / self.fade)
    }

    fn position(&self) -> Vec3 {
        self.state.position().unwrap_or_default()
    }
}

/// `value`, held to between 0 and 1. Not a number counts as 0.
fn fraction(value: f64) -> Fixed {
    Fixed::from_raw((value.clamp(0.0, 1.0) * Fixed::ONE.raw() as f64) as i32)
}
