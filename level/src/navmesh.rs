//! The walkable area of a mesh, as convex polygons.

mod bake;
mod contours;
mod search;

use std::fmt;

use glam::DVec2;
use tickmesh_sim::{Capsule, Fixed, List, Random, Ray, Vec3};

use crate::controller::up;
use crate::float::float;
use crate::triangle::Triangle;
use crate::{BakeError, Controller, Level, Mesh};

/// Where a character can walk, and the paths between those places.
///
/// Its points keep about the controller's radius from walls and ledges. Their heights approximate the mesh: within
/// a step height at stairs, and closer elsewhere.
#[derive(Clone)]
pub struct NavMesh {
    /// The world position of the origin of all other fields.
    origin: Vec3,
    polygons: Vec<Polygon>,
    /// Triangles that follow the ground's height within the polygons.
    surface: Level,
    /// The polygon of each triangle of `surface`.
    owners: Vec<u32>,
    /// The triangles of the largest component, each with the sum of their areas so far.
    samples: Vec<(u64, [Vec3; 3])>,
    controller: Controller,
}

#[derive(Clone, Default)]
struct Polygon {
    portals: List<Portal, { bake::MAX_CORNERS }>,
    /// The lowest index among the polygons that are connected to this one.
    component: u32,
}

/// An edge into another polygon. Left and right are as seen on the way out.
#[derive(Clone, Copy, Default)]
struct Portal {
    left: Vec3,
    right: Vec3,
    neighbour: u32,
}

impl NavMesh {
    /// How far a point may be from the navmesh, and still be moved onto it.
    pub const REACH: Fixed = Fixed::int(4);

    /// Finds where `controller` can walk on `mesh`.
    ///
    /// # Errors
    /// If nothing is walkable, the mesh spans more than 2,048 of the controller's radii or is over 2,000 m tall,
    /// or the navmesh needs more than 65,535 vertices.
    pub fn bake(mesh: &Mesh, controller: &Controller) -> Result<Self, BakeError> {
        let origin = mesh.bounds().min;
        let bake::Baked { mut polygons, surface, owners } = bake::bake(mesh, origin, controller)?;
        label_components(&mut polygons);

        let component = |triangle: usize| polygons[owners[triangle] as usize].component as usize;
        let area = |corners: &[Vec3; 3]| (Triangle(corners.map(float)).area().z.abs() * 65_536.0) as u64;
        let mut areas = vec![0; polygons.len()];
        for (index, corners) in surface.triangles().iter().enumerate() {
            areas[component(index)] += area(corners);
        }
        let largest = (0..areas.len()).filter(|&index| areas[index] > 0).max_by_key(|&index| areas[index]);
        let largest = largest.ok_or(BakeError::NothingWalkable)?;
        let (mut samples, mut total) = (Vec::new(), 0);
        for (_, corners) in
            surface.triangles().iter().enumerate().filter(|(index, _)| component(*index) == largest)
        {
            total += area(corners);
            samples.push((total, *corners));
        }
        Ok(Self { origin, polygons, surface: Level::new(&surface), owners, samples, controller: *controller })
    }

    /// The first `N` corners of a path after `from`. The last corner of the whole path is `nearest(to)`.
    /// The path is short, but not always the shortest.
    ///
    /// `None` if no path exists, or if either point has no [`nearest`](Self::nearest). That answer needs no search.
    /// A thread allocates only in its first search of a navmesh that is larger than any it has searched before.
    pub fn path<const N: usize>(&self, from: Vec3, to: Vec3) -> Option<List<Vec3, N>> {
        let (from, to) = (self.locate(from)?, self.locate(to)?);
        let connected = self.polygons[from.0 as usize].component == self.polygons[to.0 as usize].component;
        connected
            .then(|| search::path::<N>(&self.polygons, from, to).iter().map(|&at| at + self.origin).collect())
    }

    /// The walkable point under or at `point`, or else the nearest one within [`NavMesh::REACH`].
    pub fn nearest(&self, point: Vec3) -> Option<Vec3> {
        self.locate(point).map(|(_, point)| point + self.origin)
    }

    /// A point of the largest connected area, chosen evenly by area. So it is not on a roof or in a sealed room.
    pub fn random_point(&self, random: &mut Random) -> Vec3 {
        let total = self.samples[self.samples.len() - 1].0;
        let pick = random.bits() % total;
        let (_, [a, b, c]) = self.samples[self.samples.partition_point(|&(sum, _)| sum <= pick)];
        let [u, v] = [(); 2].map(|()| random.between(Fixed::ZERO, Fixed::ONE));
        let (u, v) = if u + v > Fixed::ONE { (Fixed::ONE - u, Fixed::ONE - v) } else { (u, v) };
        self.origin + a + (b - a) * u + (c - a) * v
    }

    /// A polygon, and the point on it relative to the origin.
    fn locate(&self, point: Vec3) -> Option<(u32, Vec3)> {
        let (point, half_height) = (point - self.origin, self.controller.height / 2);
        let down =
            Ray { origin: point + up(half_height), direction: up(-Fixed::ONE), length: half_height * 2 };
        let under = self.surface.cast_indexed(&down, Capsule::POINT);
        let (triangle, hit) =
            under.or_else(|| self.surface.contact_indexed(point, Capsule::sphere(Self::REACH)))?;
        Some((self.owners[triangle], hit.point))
    }
}

impl fmt::Debug for NavMesh {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("NavMesh").field("polygons", &self.polygons.len()).finish_non_exhaustive()
    }
}

fn label_components(polygons: &mut [Polygon]) {
    let mut labelled = vec![false; polygons.len()];
    for first in 0..polygons.len() {
        let mut pending = vec![first];
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut labelled[index], true) {
                polygons[index].component = first as u32;
                pending.extend(polygons[index].portals.iter().map(|portal| portal.neighbour as usize));
            }
        }
    }
}

/// The point as seen from above.
#[inline]
fn plan(point: Vec3) -> DVec2 {
    float(point).truncate()
}
