//! Collision queries over a mesh.

use std::cell::Cell;
use std::fmt;

use glam::DVec3;
use parry3d::bounding_volume::Aabb;
use parry3d::math::Vector;
use parry3d::partitioning::{Bvh, BvhBuildStrategy, BvhNode};
use tickmesh_sim::{Capsule, Collider, Fixed, Hit, Ray, Vec3};

use crate::Mesh;
use crate::float::{fixed, float, round};
use crate::triangle::{Contact, Triangle};

/// The hierarchy is `f32`, in world coordinates. This margin exceeds its rounding errors anywhere in the world, so
/// the hierarchy only skips triangles that cannot affect a result.
const MARGIN: f32 = 1.0 / 64.0;

/// A mesh, indexed for collision queries through [`Collider`].
///
/// Triangles are two-sided surfaces: a capsule that is wholly inside a closed box overlaps nothing. A cast ignores a
/// surface that it starts on and leaves or follows. Of two equal hits, the earlier triangle of the mesh wins.
/// To translate both the mesh and a query translates the result exactly.
#[derive(Clone)]
pub struct Level {
    /// The leaves of `bvh`, each with its index in the mesh.
    triangles: Vec<(u32, [Vec3; 3])>,
    bvh: Bvh,
}

impl Level {
    /// Indexes `mesh`. Triangles without area are left out.
    pub fn new(mesh: &Mesh) -> Self {
        let mut triangles: Vec<_> = (0..).zip(mesh.triangles().iter().copied()).collect();
        triangles.retain(|(_, corners)| Triangle(corners.map(float)).area() != DVec3::ZERO);
        let bounds = |corners: [Vec3; 3]| Aabb::from_points(corners.map(|corner| float(corner).as_vec3()));
        let boxes = triangles.iter().map(|&(_, corners)| bounds(corners));
        Self { bvh: Bvh::from_iter(BvhBuildStrategy::Binned, boxes.enumerate()), triangles }
    }

    /// [`Collider::cast`], with the index of the triangle.
    pub(crate) fn cast_indexed(&self, ray: &Ray, capsule: Capsule) -> Option<(usize, Hit)> {
        let (direction, length) = (float(ray.direction), ray.length.to_f64());
        let origin = float(ray.origin).as_vec3();
        let extent =
            Vector::Z * capsule.half_length.to_f64() as f32 + (capsule.radius.to_f64() as f32 + MARGIN);
        let (low, high) = (origin + extent, origin - extent);
        // Finite, since zero times infinity is not a number.
        let inverse = direction.as_vec3().map(|axis| if axis == 0.0 { 1e20 } else { 1.0 / axis });
        let entry = |node: &BvhNode| {
            let (first, second) = ((node.mins() - low) * inverse, (node.maxs() - high) * inverse);
            let (near, far) = (first.min(second), first.max(second));
            let enter = larger(larger(near.x, near.y), larger(near.z, 0.0));
            if (enter <= far.x) & (enter <= far.y) & (enter <= far.z) { enter } else { f32::MAX }
        };
        let (radius, half_length) =
            (capsule.radius.max(Fixed::EPSILON).to_f64(), capsule.half_length.to_f64());
        self.least(ray.origin, length, entry, |triangle, limit| match capsule {
            Capsule::POINT => triangle.cast_point(direction),
            _ => triangle.cast_capsule(direction, limit, radius, half_length.max(0.0)),
        })
    }

    /// [`Collider::contact`], with the index of the triangle.
    pub(crate) fn contact_indexed(&self, centre: Vec3, capsule: Capsule) -> Option<(usize, Hit)> {
        let (radius, half_length) = (capsule.radius.to_f64(), capsule.half_length.to_f64().max(0.0));
        let (origin, axis) = (float(centre).as_vec3(), Vector::Z * half_length as f32);
        let (top, bottom) = (origin + axis, origin - axis);
        let distance =
            |node: &BvhNode| (node.mins() - top).max(bottom - node.maxs()).max(Vector::ZERO).length();
        let (index, mut hit) =
            self.least(centre, radius, distance, |triangle, limit| triangle.contact(limit, half_length))?;
        hit.distance -= capsule.radius;
        (hit.distance < Fixed::ZERO).then_some((index, hit))
    }

    /// The contact with the least distance, up to `limit`. `bound` gives the least distance within a node.
    #[inline]
    fn least(
        &self,
        origin: Vec3,
        limit: f64,
        bound: impl Fn(&BvhNode) -> f32,
        test: impl Fn(&Triangle, f64) -> Option<Contact>,
    ) -> Option<(usize, Hit)> {
        let (best, found) = (Cell::new((limit, u32::MAX)), Cell::new(None));
        let (from, cutoff) = (float(origin), |distance: f64| distance.max(0.0) as f32 + MARGIN);
        let visit = |leaf: u32, _| {
            let (index, [a, b, c]) = self.triangles[leaf as usize];
            let contact = test(&Triangle([float(a) - from, float(b) - from, float(c) - from]), best.get().0)?;
            ((contact.distance, index) < best.get()).then(|| {
                best.set((contact.distance, index));
                found.set(Some(contact));
                cutoff(contact.distance)
            })
        };
        self.bvh.find_best(cutoff(limit), |node, _| bound(node), visit);
        let Contact { distance, point, normal } = found.get()?;
        Some((best.get().1 as usize, Hit::on_level(round(distance), origin + fixed(point), fixed(normal))))
    }
}

impl Collider for Level {
    fn cast(&self, ray: &Ray, capsule: Capsule) -> Option<Hit> {
        self.cast_indexed(ray, capsule).map(|(_, hit)| hit)
    }

    fn contact(&self, centre: Vec3, capsule: Capsule) -> Option<Hit> {
        self.contact_indexed(centre, capsule).map(|(_, hit)| hit)
    }
}

impl fmt::Debug for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Level").field("triangles", &self.triangles.len()).finish_non_exhaustive()
    }
}

/// One instruction, where `f32::max` takes several to handle NaN.
#[inline]
fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}
