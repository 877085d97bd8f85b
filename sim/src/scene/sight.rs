//! Whether a line of sight could open before a client hears of it.

use super::{Capsule, Collider};
use crate::{Fixed, List, Ray, Vec3};

/// The most places to each side from which a viewer's sight is tried, and the distance between two of them that is
/// enough to see through a doorway.
const MOST_SAMPLES: usize = 6;
const SPACING: Fixed = Fixed::ratio(3, 4);
/// How far a sample keeps from a wall, so that rounding cannot put it behind that wall.
const CLEARANCE: Fixed = Fixed::ratio(1, 16);

/// Whether `eye` sees `target` after each has gone to either side by up to its margin.
pub fn could_see(
    solids: &impl Collider,
    (eye, eye_margin): (Vec3, Fixed),
    (target, margin): (Vec3, Fixed),
) -> bool {
    let sees = |from, to| solids.cast(&Ray::between(from, to), Capsule::POINT).is_none();
    if sees(eye, target) {
        return true;
    }
    let side = Vec3::new(eye.y - target.y, target.x - eye.x, Fixed::ZERO).normalised();
    let targets = [target, walk(solids, target, side, margin), walk(solids, target, -side, margin)];
    let steps = ((eye_margin / SPACING).floor() + 1).clamp(1, MOST_SAMPLES as i32);
    let mut eyes = List::<Vec3, { 2 * MOST_SAMPLES }>::new();
    for direction in [side, -side] {
        let places =
            std::iter::successors(Some(eye), |&at| Some(walk(solids, at, direction, eye_margin / steps)));
        eyes.extend(places.skip(1).take(steps as usize));
    }
    targets[1..].iter().any(|&to| sees(eye, to))
        || eyes.iter().any(|&from| targets.iter().any(|&to| sees(from, to)))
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
