//! Queries on one triangle, in coordinates whose origin is the query's position.
//!
//! These are `f64` and special to upright capsules. Parry's general shape cast iterates in `f32`, which is slower
//! and loses the contact's normal on large triangles.

use glam::DVec3;

/// A point this near a triangle's plane is on it: twice the resolution of `Fixed`.
const ON_PLANE: f64 = 1.0 / 32_768.0;
/// A capsule whose path cuts no deeper than this passes, so the seams of a floor do not stop it.
const GRAZE: f64 = 1.0 / 4096.0;
/// A slower approach is the rounding error of a direction along the surface.
const MIN_APPROACH: f64 = 1.0 / 8192.0;
const TOLERANCE: f64 = 1e-9;
const MAX_ITERATIONS: usize = 32;

/// Where a query meets a triangle.
#[derive(Clone, Copy)]
pub(crate) struct Contact {
    pub distance: f64,
    pub point: DVec3,
    pub normal: DVec3,
}

pub(crate) struct Triangle(pub [DVec3; 3]);

impl Triangle {
    /// Along the normal, and twice as long as the area.
    #[inline]
    pub fn area(&self) -> DVec3 {
        let [a, b, c] = self.0;
        (b - a).cross(c - a)
    }

    /// Whether the line through `point` along `direction` crosses the triangle. Two triangles compute the same
    /// magnitude for the edge that they share, so no line passes between them.
    #[inline]
    fn is_crossed(&self, point: DVec3, direction: DVec3) -> bool {
        let [a, b, c] = [self.0[0] - point, self.0[1] - point, self.0[2] - point];
        let [u, v, w] = [a.cross(b).dot(direction), b.cross(c).dot(direction), c.cross(a).dot(direction)];
        (u >= 0.0 && v >= 0.0 && w >= 0.0) || (u <= 0.0 && v <= 0.0 && w <= 0.0)
    }

    /// Where a point that moves along `direction` meets the triangle.
    #[inline]
    pub fn cast_point(&self, direction: DVec3) -> Option<Contact> {
        if !self.is_crossed(DVec3::ZERO, direction) {
            return None;
        }
        let (normal, height) = self.facing(self.area().normalize(), DVec3::ZERO);
        let approach = -normal.dot(direction);
        let distance = height / approach;
        (height > ON_PLANE && approach > 0.0).then(|| Contact {
            distance,
            point: direction * distance,
            normal,
        })
    }

    /// Where a capsule that moves along `direction` meets the triangle, if within `length`.
    pub fn cast_capsule(
        &self,
        direction: DVec3,
        length: f64,
        radius: f64,
        half_length: f64,
    ) -> Option<Contact> {
        if self.is_beyond(radius, direction * length, half_length) {
            return None;
        }
        let face = self.area().normalize();
        let (normal, height) = self.facing(face, DVec3::ZERO);
        let (clearance, approach) = (height - half_length * normal.z.abs() - radius, -normal.dot(direction));
        if clearance > TOLERANCE + (approach * length).max(0.0) {
            return None;
        }
        // The capsule reaches the plane first. From there the gap is a convex function of the distance travelled,
        // so Newton's method never passes its first root.
        let mut travelled = if clearance > TOLERANCE { clearance / approach } else { 0.0 };
        let mut touch = None;
        for _ in 0..MAX_ITERATIONS {
            let nearest = self.nearest(face, direction * travelled, half_length);
            let (gap, approach) = (nearest.distance - radius, -nearest.normal.dot(direction));
            if approach < MIN_APPROACH {
                return None;
            }
            if gap > TOLERANCE {
                travelled += gap / approach;
                if travelled > length {
                    return None;
                }
                continue;
            }
            touch = touch.or(Some(Contact { distance: travelled, ..nearest }));
            // The first test is the least depth that a path at this angle reaches.
            if radius * approach * approach > 2.0 * GRAZE || gap < TOLERANCE - GRAZE {
                break;
            }
            travelled += (gap + GRAZE) / approach;
        }
        touch
    }

    /// The point nearest to a vertical segment at the origin, unless it is surely beyond `limit`.
    pub fn contact(&self, limit: f64, half_length: f64) -> Option<Contact> {
        if self.is_beyond(limit.max(0.0), DVec3::ZERO, half_length) {
            return None;
        }
        let face = self.area().normalize();
        let (normal, height) = self.facing(face, DVec3::ZERO);
        let distance = height - half_length * normal.z.abs();
        (distance <= limit.max(0.0) + TOLERANCE).then(|| self.nearest(face, DVec3::ZERO, half_length))
    }

    /// Whether the triangle's bounds are over `reach` from those of a vertical segment that moves by `motion`.
    #[inline]
    fn is_beyond(&self, reach: f64, motion: DVec3, half_length: f64) -> bool {
        let ([a, b, c], axis) = (self.0, DVec3::Z * half_length);
        let above = a.min(b).min(c) - motion.max(DVec3::ZERO) - axis;
        let below = motion.min(DVec3::ZERO) - axis - a.max(b).max(c);
        above.max(below).max(DVec3::ZERO).length_squared() > reach * reach + TOLERANCE
    }

    /// The point nearest to a vertical segment. The distance is negative if the segment pierces the triangle.
    /// `face` is the triangle's unit normal.
    fn nearest(&self, face: DVec3, centre: DVec3, half_length: f64) -> Contact {
        let (normal, height) = self.facing(face, centre);
        let distance = height - half_length * normal.z.abs();
        let end = if normal.z == 0.0 { centre } else { centre - DVec3::Z * half_length.copysign(normal.z) };
        let point =
            if distance < 0.0 { centre - DVec3::Z * (height / normal.z) } else { end - normal * distance };
        if self.is_crossed(point, normal) {
            return Contact { distance, point, normal };
        }
        let [a, b, c] = self.0;
        let (point, away) = [(a, b), (b, c), (c, a)]
            .map(|(from, to)| nearest_on_edge(from - centre, to - from, half_length))
            .into_iter()
            .fold(
                (a, DVec3::INFINITY),
                |x, y| if y.1.length_squared() < x.1.length_squared() { y } else { x },
            );
        let distance = away.length();
        Contact {
            distance,
            point: centre + point,
            normal: if distance > TOLERANCE { away / distance } else { normal },
        }
    }

    /// The unit normal on the side of `point`, and the point's height above the plane.
    #[inline]
    fn facing(&self, face: DVec3, point: DVec3) -> (DVec3, f64) {
        let height = face.dot(point - self.0[0]);
        if height < 0.0 { (-face, -height) } else { (face, height) }
    }
}

/// The point of an edge nearest to a vertical segment at the origin, and the vector from there to the segment.
#[inline]
fn nearest_on_edge(start: DVec3, edge: DVec3, half_length: f64) -> (DVec3, DVec3) {
    let on_segment = |point: DVec3| DVec3::Z * point.z.clamp(-half_length, half_length);
    let run = edge.truncate().length_squared();
    let over_line = if run > 0.0 { -start.truncate().dot(edge.truncate()) / run } else { -start.z / edge.z };
    let target = on_segment(start + edge * over_line.clamp(0.0, 1.0));
    let point = start + edge * ((target - start).dot(edge) / edge.length_squared()).clamp(0.0, 1.0);
    (point, on_segment(point) - point)
}
