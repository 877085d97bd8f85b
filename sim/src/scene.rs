//! The level and the entities, as queries see them.

mod collider;
mod movement;
mod parent;
mod shape;
mod sight;
mod solids;
mod target;

pub use collider::{Capsule, Collider, Hit};
pub use movement::{MovementContext, predicted_id};
pub use parent::{Parent, Placement};
pub use shape::{Pose, Shape};
use solids::Solids;
pub(crate) use target::Body;
use target::as_sent;
pub use target::{Query, Source, Target};

use crate::engine::{Rewind, Rules};
use crate::{Aabb, EntityId, Fixed, Game, List, Ray, Vec3};

/// An overlap sorts this many hits at a time, so that it needs no heap memory.
const BATCH: usize = 32;

/// The level and the entities of one layer, without the entity that asks.
///
/// A player's scene has the moving entities where that player saw them, and the static ones as they are now. Any other
/// scene is the end of the previous tick. A step's scene holds what is within the world's reach of the entity.
///
/// ```
/// use tickmesh_sim::{Capsule, Context, Fixed, Game, Vec3};
///
/// /// Sends 10 damage to every entity within 3 m of `centre`.
/// fn explode<G: Game<Effect = u8>>(centre: Vec3, context: &mut Context<G>) {
///     for hit in context.scene().overlap(centre, Capsule::sphere(Fixed::int(3))) {
///         if let Some(entity) = hit.entity() {
///             context.effect(entity, 10);
///         }
///     }
/// }
/// ```
pub struct Scene<'a, G: Game> {
    rules: &'a Rules<G>,
    source: &'a dyn Source,
    me: EntityId,
    layer: u32,
    rewind: Rewind,
    anchor: Option<Vec3>,
    /// For [`Scene::could_see`]: the ticks until the next look, and those by which the viewer's client is ahead.
    lookahead: (u16, u16),
}

impl<G: Game> Clone for Scene<'_, G> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<G: Game> Copy for Scene<'_, G> {}

impl<'a, G: Game> Scene<'a, G> {
    /// All that `source` has in `layer`, for the entity `me`.
    #[doc(hidden)]
    #[inline]
    pub fn new(rules: &'a Rules<G>, source: &'a dyn Source, me: EntityId, layer: u32) -> Self {
        Self { rules, source, me, layer, rewind: Rewind::NONE, anchor: None, lookahead: (0, 0) }
    }

    /// For a viewer that is looked at every `period` ticks, and whose client draws the world `latency` ticks late.
    #[doc(hidden)]
    #[inline]
    pub fn looking_ahead(self, period: u16, latency: u16) -> Self {
        Self { lookahead: (period, latency), ..self }
    }

    #[inline]
    pub(crate) fn of_step(self, anchor: Vec3, rewind: Rewind) -> Self {
        Self { anchor: Some(anchor), rewind, ..self }
    }

    /// The same scene without the rewind. A client has only what it draws, so this changes nothing in a prediction.
    #[must_use]
    pub fn now(self) -> Self {
        Self { rewind: Rewind::NONE, ..self }
    }

    /// What `capsule` meets first as its centre moves along `ray`: the level, or an entity that `accept` takes. At
    /// equal distance, the lowest id is first.
    pub fn cast(&self, ray: &Ray, capsule: Capsule, accept: impl Fn(&Hit) -> bool) -> Option<Hit> {
        let mut first = self.rules.game.level(self.layer).and_then(|level| level.cast(ray, capsule));
        let open = Ray { length: first.map_or(ray.length, |hit| hit.distance), ..*ray };
        self.visit(open.bounds().grown(capsule.radius), false, |target| {
            let hit = target.shoot(&self.rules.classes, ray, capsule).filter(&accept);
            first = first.into_iter().chain(hit).min_by_key(order);
        });
        first
    }

    /// One hit for each entity that `capsule` overlaps at `centre`, and one for the level. The deepest is first.
    pub fn overlap(self, centre: Vec3, capsule: Capsule) -> impl Iterator<Item = Hit> + use<'a, G> {
        let (mut batch, mut last, mut has_more) = (List::<Hit, BATCH>::new(), None, true);
        std::iter::from_fn(move || {
            if batch.is_empty() && has_more {
                self.contacts(centre, capsule, |hit| {
                    let Err(place) = batch.binary_search_by_key(&order(&hit), order) else { return };
                    if place < BATCH && Some(order(&hit)) > last {
                        batch.truncate(BATCH - 1);
                        batch.insert(place, hit);
                    }
                });
                (last, has_more) = (batch.last().map(order), batch.is_full());
                batch.reverse();
            }
            batch.pop()
        })
    }

    /// The level and the [solid](crate::Class::solid) entities, for a character controller or a line of sight.
    pub fn solids(self) -> impl Collider + use<'a, G> {
        Solids::new(self)
    }

    /// For [`Game::access`]: whether the viewer's `eye` could come to see `target` before the viewer's client is next
    /// told, if both move at up to `speed` metres a second. Neither is taken through anything solid, so nothing in a
    /// closed room is seen from outside.
    pub fn could_see(&self, eye: Vec3, target: Vec3, speed: Fixed) -> bool {
        /// From a body's axis to its side.
        const HALF_WIDTH: Fixed = Fixed::ratio(1, 2);
        let ((period, latency), step) = (self.lookahead, self.rules.setup.per_tick(speed));
        let [margin, lead] = [period, latency].map(|ticks| step * i32::from(ticks));
        sight::could_see(&Solids::new(*self), (eye, margin + lead), (target, margin + HALF_WIDTH))
    }

    /// Where the entity `id` is in this scene.
    #[doc(hidden)]
    pub fn pose(&self, id: EntityId) -> Option<Pose> {
        let pose = self.source.pose(id, &self.query(Aabb::default(), false)).filter(|_| id != self.me)?;
        Some(Pose { position: as_sent(pose.position), ..pose })
    }

    fn query(&self, bounds: Aabb, is_solid_only: bool) -> Query {
        Query { layer: self.layer, bounds, is_solid_only, rewind: self.rewind, anchor: self.anchor }
    }

    fn visit(&self, bounds: Aabb, is_solid_only: bool, mut visit: impl FnMut(&Target)) {
        self.source.visit(&self.query(bounds, is_solid_only), &mut |target| {
            let counts = !is_solid_only || target.is_solid(&self.rules.classes);
            if counts && target.layer == self.layer && target.id != self.me {
                visit(target);
            }
        });
    }

    fn contacts(&self, centre: Vec3, capsule: Capsule, mut found: impl FnMut(Hit)) {
        if let Some(hit) = self.rules.game.level(self.layer).and_then(|level| level.contact(centre, capsule))
        {
            found(hit);
        }
        self.visit(Aabb { min: centre, max: centre }.grown(capsule.radius), false, |target| {
            if let Some(hit) = target.contact(&self.rules.classes, centre, capsule) {
                found(hit);
            }
        });
    }
}

/// Workers find entities in different orders, so every choice among hits goes by this.
fn order(hit: &Hit) -> (Fixed, EntityId) {
    (hit.distance, hit.id)
}
