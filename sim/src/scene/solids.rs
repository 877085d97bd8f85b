//! The level and the solid entities, for a caller that asks about one place several times.

use std::cell::{Cell, RefCell};

use arrayvec::ArrayVec;

use super::{Capsule, Collider, Hit, Scene, Target, order};
use crate::{Aabb, Fixed, Game, Ray, Vec3};

/// How far around its first query a collider lists the solids. A controller's other queries lie within that.
const SURROUNDINGS: Fixed = Fixed::ONE;
/// The most solids that it lists. Among more, each query looks for itself.
const MOST_LISTED: usize = 16;

pub struct Solids<'a, G: Game> {
    scene: Scene<'a, G>,
    /// The box of the last listing, and whether `listed` has all solids that may touch it.
    around: Cell<Option<(Aabb, bool)>>,
    listed: RefCell<ArrayVec<Target, MOST_LISTED>>,
}

impl<'a, G: Game> Solids<'a, G> {
    #[inline]
    pub fn new(scene: Scene<'a, G>) -> Self {
        Self { scene, around: Cell::new(None), listed: RefCell::default() }
    }

    /// Lists the solids that may touch `bounds`.
    pub fn list(&self, bounds: Aabb) {
        let (mut listed, mut has_all) = (self.listed.borrow_mut(), true);
        listed.clear();
        self.scene.visit(bounds, true, |target| has_all &= listed.try_push(*target).is_ok());
        self.around.set(Some((bounds, has_all)));
    }

    /// Whether nothing is between the two points.
    pub fn is_open(&self, from: Vec3, to: Vec3) -> bool {
        let (ray, rules) = (Ray::between(from, to), self.scene.rules);
        // Most lines that are shut are shut by the level, and then no entity need be looked for.
        let mut is_open = self.level().is_none_or(|level| level.cast(&ray, Capsule::POINT).is_none());
        if is_open {
            self.visit(ray.bounds(), |it| is_open &= it.cast(&rules.classes, &ray, Capsule::POINT).is_none());
        }
        is_open
    }

    fn level(&self) -> Option<&dyn Collider> {
        self.scene.rules.game.level(self.scene.layer)
    }

    fn visit(&self, bounds: Aabb, visit: impl FnMut(&Target)) {
        if self.around.get().is_none() {
            self.list(bounds.grown(SURROUNDINGS));
        }
        let holds = |Aabb { min, max }: &Aabb| {
            min.x <= bounds.min.x && min.y <= bounds.min.y && bounds.max.x <= max.x && bounds.max.y <= max.y
        };
        match self.around.get() {
            Some((around, true)) if holds(&around) => {
                let targets = self.listed.borrow();
                let (query, classes) = (self.scene.query(bounds, true), &self.scene.rules.classes);
                targets.iter().filter(|it| query.may_touch(it.position, it.extent(classes))).for_each(visit)
            }
            _ => self.scene.visit(bounds, true, visit),
        }
    }
}

impl<G: Game> Collider for Solids<'_, G> {
    fn cast(&self, ray: &Ray, capsule: Capsule) -> Option<Hit> {
        let mut first = self.level().and_then(|level| level.cast(ray, capsule));
        let open = Ray { length: first.map_or(ray.length, |hit| hit.distance), ..*ray };
        self.visit(open.bounds().grown(capsule.radius), |target| {
            first = first
                .into_iter()
                .chain(target.cast(&self.scene.rules.classes, ray, capsule))
                .min_by_key(order);
        });
        first
    }

    fn contact(&self, centre: Vec3, capsule: Capsule) -> Option<Hit> {
        let mut deepest = self.level().and_then(|level| level.contact(centre, capsule));
        self.visit(Aabb { min: centre, max: centre }.grown(capsule.radius), |target| {
            deepest = deepest
                .into_iter()
                .chain(target.contact(&self.scene.rules.classes, centre, capsule))
                .min_by_key(order);
        });
        deepest
    }
}
