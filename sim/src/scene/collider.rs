//! What a query asks of geometry, and what it gets back.

use crate::{EntityId, Fixed, Group, Ray, Vec3};

/// An upright capsule: the volume that a query moves or places. Its position is its centre.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capsule {
    /// From its axis to its surface.
    pub radius: Fixed,
    /// From its centre to each end of its axis. Its whole height is twice the sum of this and the radius.
    pub half_length: Fixed,
}

impl Capsule {
    /// No volume at all, which makes a cast a ray.
    pub const POINT: Self = Self::sphere(Fixed::ZERO);

    /// A capsule without an axis.
    pub const fn sphere(radius: Fixed) -> Self {
        Self { radius, half_length: Fixed::ZERO }
    }
}

/// What a query met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hit {
    /// The entity, which may have despawned since, or [`EntityId::LEVEL`].
    pub id: EntityId,
    /// The entity's group at that time.
    pub group: Group,
    /// Which of its class's shapes, counted from zero.
    pub part: u8,
    /// For a cast, how far along the ray. For an overlap, how deep, as a negative number.
    pub distance: Fixed,
    /// The place on the surface that was met.
    pub point: Vec3,
    /// The direction from that surface to the query's volume, at length 1.
    pub normal: Vec3,
}

impl Hit {
    /// A hit on the level, for an implementation of [`Collider`].
    pub fn on_level(distance: Fixed, point: Vec3, normal: Vec3) -> Self {
        Self { id: EntityId::LEVEL, group: Group::default(), part: 0, distance, point, normal }
    }

    /// The entity, unless the hit is on the level.
    pub fn entity(&self) -> Option<EntityId> {
        (self.id != EntityId::LEVEL).then_some(self.id)
    }
}

/// Geometry that stops a capsule: a level, or all that is solid in a scene. Its answers must be deterministic.
pub trait Collider {
    /// The first surface that `capsule` meets as its centre moves along `ray`.
    fn cast(&self, ray: &Ray, capsule: Capsule) -> Option<Hit>;

    /// The surface that `capsule`, at `centre`, overlaps most deeply. Moving the capsule along the hit's normal by
    /// that depth frees it from that surface.
    fn contact(&self, centre: Vec3, capsule: Capsule) -> Option<Hit>;
}
