//! One tick of movement, as the server and a predicting client both run it.

use super::{Placement, Scene};
use crate::{EntityId, Game, Tick};

/// What [`Game::movement_in_scene`] can read and do. A predicting client has the same.
pub struct MovementContext<'a, G: Game> {
    scene: Scene<'a, G>,
    tick: Tick,
    spawned: u64,
    spawn: &'a mut dyn FnMut(EntityId, G::Entity),
}

impl<'a, G: Game> MovementContext<'a, G> {
    /// For the entity whose `scene` this is, in `tick`. Each new entity goes to `spawn`.
    #[doc(hidden)]
    #[inline]
    pub fn new(scene: Scene<'a, G>, tick: Tick, spawn: &'a mut dyn FnMut(EntityId, G::Entity)) -> Self {
        Self { scene, tick, spawned: 0, spawn }
    }

    /// Moves `me` by `input`, on its parent if it has one. Returns how many values had to be clamped.
    #[doc(hidden)]
    #[inline]
    pub fn advance(mut self, me: &mut G::Entity, input: &G::Input, placement: &mut Placement) -> u32 {
        let scene = self.scene;
        placement.follow(me, |parent| scene.pose(parent));
        scene.rules.game.movement_in_scene(me, input, &mut self);
        placement.follow(me, |parent| scene.pose(parent));
        scene.rules.conform(me)
    }

    /// This entity's id.
    pub fn id(&self) -> EntityId {
        self.scene.me
    }

    /// The tick in which the input is applied. A client works it out from its newest snapshot.
    pub fn tick(&self) -> Tick {
        self.tick
    }

    /// The level and the entities, as the player saw them when giving the input.
    pub fn scene(&self) -> Scene<'a, G> {
        self.scene
    }

    /// Creates an entity, which the player's own client draws at once. Give a kind that should move meanwhile a
    /// [predicted](crate::Class::predicted) class.
    pub fn spawn(&mut self, state: impl Into<G::Entity>) {
        let id = predicted_id(self.id(), self.tick, self.spawned);
        (self.spawn)(id, state.into());
        self.spawned += 1;
    }
}

/// The id of what the movement of `spawner` creates in `tick`, after `count` others. A client can work it out.
pub fn predicted_id(spawner: EntityId, tick: Tick, count: u64) -> EntityId {
    EntityId(!spawner.0).child(tick.0).child(count)
}
