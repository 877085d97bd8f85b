//! One entity, moved ahead of the server by the same function that the server will call.

use tickmesh_sim::engine::Placement;
use tickmesh_sim::{EntityId, Fixed, Game, Geometry, MovementContext, Scene, State, Tick, Vec3};

use super::Seen;

/// A correction takes the smoothing time for each metre, up to this many times. A faster glide looks like a jump.
const LONGEST_FADE: f64 = 3.0;

#[derive(Clone, Debug)]
pub struct Predicted<E> {
    pub id: EntityId,
    /// After the newest input, which the server should apply in `tick`.
    pub state: E,
    pub tick: Tick,
    /// How far the newest input moved it.
    pub stride: Vec3,
    /// What is added to the position shown at `error_at`, and fades over `fade` seconds.
    error: Vec3,
    error_at: f64,
    fade: f64,
}

impl<E: State> Predicted<E> {
    pub fn new(id: EntityId, state: E, tick: Tick) -> Self {
        Self { id, state, tick, stride: Vec3::ZERO, error: Vec3::ZERO, error_at: 0.0, fade: 0.0 }
    }

    /// Applies the next tick's input, which was given while the client drew `seen`.
    pub fn advance<G: Game<Entity = E>>(
        &mut self,
        seen: &Seen<G>,
        input: &G::Input,
        spawn: &mut dyn FnMut(EntityId, E),
    ) {
        let (scene, before) =
            (Scene::new(seen.rules, seen, self.id, self.state.layer()), self.position(seen));
        let mut placement = Placement::of(&self.state);
        self.tick = self.tick + 1;
        MovementContext::new(scene, self.tick, spawn).advance(&mut self.state, input, &mut placement);
        let after = self.state.position().unwrap_or_default();
        self.stride = if before.is_within(Geometry::TELEPORT, after) { after - before } else { Vec3::ZERO };
    }

    /// Where it is while the client draws `seen`: on its parent, if it has one.
    pub fn position<G: Game<Entity = E>>(&self, seen: &Seen<G>) -> Vec3 {
        let scene = Scene::new(seen.rules, seen, self.id, self.state.layer());
        self.state
            .parent()
            .position(|parent| scene.pose(parent))
            .or(self.state.position())
            .unwrap_or_default()
    }

    /// What a reconciliation must reproduce. A child's position follows from its parent's, so it does not count.
    pub fn outcome(&self) -> Placement {
        let placement = Placement::of(&self.state);
        placement.parent.id().map_or(placement, |_| Placement { position: Vec3::ZERO, ..placement })
    }

    /// Has it drawn `jump` away from its state at `now`, and glide back. From over `most`, it snaps.
    pub fn smooth(&mut self, now: f64, jump: Vec3, fade: f64, most: Fixed) {
        let error = self.error_left(now) + jump;
        self.error = if Vec3::ZERO.is_within(most, error) { error } else { Vec3::ZERO };
        (self.error_at, self.fade) = (now, fade * error.length().to_f64().clamp(1.0, LONGEST_FADE));
    }

    /// What to add to its position to draw it `progress` of the way through the newest input's tick.
    pub fn drawn_offset(&self, now: f64, progress: f64) -> Vec3 {
        self.error_left(now) - self.stride * fraction(1.0 - progress)
    }

    fn error_left(&self, now: f64) -> Vec3 {
        self.error * fraction(1.0 - (now - self.error_at) / self.fade)
    }
}

/// `value`, held to between 0 and 1. Not a number counts as 0.
fn fraction(value: f64) -> Fixed {
    Fixed::from_raw((value.clamp(0.0, 1.0) * Fixed::ONE.raw() as f64) as i32)
}
