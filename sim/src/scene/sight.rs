//! Whether a line of sight could open before a client hears of it.

use super::{Capsule, Collider, Solids};
use crate::{Fixed, Game, Ray, Vec3};

/// The most places to each side from which a viewer's sight is tried, and the distance between two of them that is
/// enough to see through a doorway.
const MOST_SAMPLES: i32 = 6;
const SPACING: Fixed = Fixed::ratio(3, 4);
/// How far a sample keeps from a wall, so that rounding cannot put it behind that wall.
const CLEARANCE: Fixed = Fixed::ratio(1, 16);

/// Whether `eye` sees `target` after each has gone to either side by up to its margin.
pub fn could_see<G: Game>(
    solids: &Solids<G>,
    (eye, eye_margin): (Vec3, Fixed),
    (target, margin): (Vec3, Fixed),
) -> bool {
    solids.list(Ray::between(eye, target).bounds().grown(eye_margin.max(margin) + Fixed::ONE));
    if solids.is_open(eye, target) {
        return true;
    }
    let side = Vec3::new(eye.y - target.y, target.x - eye.x, Fixed::ZERO).normalised();
    let targets = [side, -side].map(|direction| walk(solids, target, direction, margin));
    let sees_aside = |from| targets.iter().any(|&to| solids.is_open(from, to));
    let steps = ((eye_margin / SPACING).floor() + 1).clamp(1, MOST_SAMPLES);
    let stride = eye_margin / steps;
    let sees_from = |direction| {
        // One cast stands for all the steps before the first wall.
        let (ray, mut at) = (Ray { origin: eye, direction, length: eye_margin }, eye);
        let free = solids.cast(&ray, Capsule::sphere(CLEARANCE)).map_or(Fixed::MAX, |hit| hit.distance);
        let sees_through_a_gap = (1..=steps).any(|step| {
            at = if stride * step < free {
                ray.at(stride * step)
            } else {
                walk(solids, at, direction, stride)
            };
            solids.is_open(at, target)
        });
        sees_through_a_gap || sees_aside(at)
    };
    sees_aside(eye) || sees_from(side) || sees_from(-side)
}

/// Where `from` gets to in `direction`, going on along the first wall that it meets. It passes through nothing.
fn walk(solids: &impl Collider, from: Vec3, direction: Vec3, length: Fixed) -> Vec3 {
    let mut ray = Ray { origin: from, direction, length };
    for _ in 0..2 {
        let Some(hit) = solids.cast(&ray, Capsule::sphere(CLEARANCE)) else { return ray.at(ray.length) };
        let along = ray.direction - hit.normal * ray.direction.dot(hit.normal);
        // Leaning away from the wall keeps rounding from stopping the next cast at once.
        let direction = (along.normalised() + hit.normal * CLEARANCE).normalised();
        ray = Ray { origin: ray.at(hit.distance), direction, length: ray.length - hit.distance };
    }
    ray.origin
}
