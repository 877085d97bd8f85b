//! An entity's shapes, and where a capsule meets them.
//!
//! Every shape is a box with rounded edges, and so is its sum with an upright capsule. One distance function therefore
//! serves every query. It uses only the float operations that give the same bits on every machine.

use super::{Capsule, Hit};
use crate::{Angle, Fixed, Ray, Vec3};

/// A cast has arrived once it is this near, in metres.
const TOUCH: f64 = 1e-4;
/// A cast that grazes a rounded edge halves its distance with each step.
const MOST_STEPS: usize = 24;

type Vector = [f64; 3];

/// A part of an entity, relative to its position. The x axis is the way that the entity faces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    centre: Vec3,
    half_extent: Vec3,
    radius: Fixed,
}

/// How a capsule stands to a shape.
struct Separation {
    distance: f64,
    normal: Vector,
    point: Vector,
}

impl Shape {
    /// A sphere.
    pub fn sphere(centre: Vec3, radius: Fixed) -> Self {
        Self::capsule(centre, Capsule::sphere(radius))
    }

    /// An upright capsule.
    pub fn capsule(centre: Vec3, Capsule { radius, half_length }: Capsule) -> Self {
        Self { centre, half_extent: Vec3 { z: half_length.abs(), ..Vec3::ZERO }, radius: radius.abs() }
    }

    /// The box between two opposite corners.
    pub fn cuboid(one: Vec3, other: Vec3) -> Self {
        let half_extent = (other - one).axes().map(|side| side.abs() / 2).into();
        Self { centre: one.lerp(other, Fixed::ratio(1, 2)), half_extent, radius: Fixed::ZERO }
    }

    /// How far it reaches from its entity's position, seen from above, whichever way the entity faces.
    pub(crate) fn extent(&self) -> Fixed {
        let (centre, half) = (self.centre, self.half_extent);
        Vec3::new(centre.x.abs() + half.x, centre.y.abs() + half.y, Fixed::ZERO).length() + self.radius
    }

    fn separation(&self, at: Vector, capsule: Capsule) -> Separation {
        let (centre, half) = (floats(self.centre), floats(self.half_extent));
        let offset: Vector = axes(|axis| at[axis] - centre[axis]);
        let mut gaps = axes(|axis| offset[axis].abs() - half[axis]);
        gaps[2] -= capsule.half_length.to_f64();
        let mut core = axes(|axis| offset[axis].clamp(-half[axis], half[axis]));
        let outside = axes(|axis| gaps[axis].max(0.0).copysign(offset[axis]));
        let mut distance = dot(outside, outside).sqrt();
        let normal = if distance > 0.0 {
            outside.map(|part| part / distance)
        } else {
            // From inside, the way out is through the nearest face.
            let face = (0..3).fold(0, |best, axis| if gaps[axis] > gaps[best] { axis } else { best });
            (distance, core[face]) = (gaps[face], half[face].copysign(offset[face]));
            axes(|axis| if axis == face { 1f64.copysign(offset[face]) } else { 0.0 })
        };
        let point = axes(|axis| centre[axis] + core[axis] + normal[axis] * self.radius.to_f64());
        Separation { distance: distance - (self.radius + capsule.radius).to_f64(), normal, point }
    }

    /// Where `capsule` meets the shape on its way along `ray`. One that starts inside and moves out meets nothing.
    pub(super) fn cast(&self, pose: Pose, ray: &Ray, capsule: Capsule) -> Option<Hit> {
        let back = -pose.facing;
        let (origin, direction) =
            (turn(floats(ray.origin - pose.position), back), turn(floats(ray.direction), back));
        let mut along = 0.0;
        for _ in 0..MOST_STEPS {
            let gap = self.separation(axes(|axis| origin[axis] + direction[axis] * along), capsule);
            let approach = -dot(gap.normal, direction);
            if approach < TOUCH {
                return None;
            } else if gap.distance < TOUCH {
                return Some(pose.hit(along, &gap));
            }
            // The shape is convex, so it lies wholly behind the plane at its nearest point.
            along += gap.distance / approach;
            if along > ray.length.to_f64() {
                return None;
            }
        }
        None
    }

    /// How deeply `capsule`, at `centre`, overlaps the shape.
    pub(super) fn contact(&self, pose: Pose, centre: Vec3, capsule: Capsule) -> Option<Hit> {
        let gap = self.separation(turn(floats(centre - pose.position), -pose.facing), capsule);
        (fixed(gap.distance) < Fixed::ZERO).then(|| pose.hit(gap.distance, &gap))
    }
}

/// Where an entity is, and which way it faces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pose {
    /// Its position.
    pub position: Vec3,
    /// The direction of its x axis.
    pub facing: Angle,
}

impl Pose {
    /// The point that is at `offset` in the entity's own axes.
    pub fn to_world(self, offset: Vec3) -> Vec3 {
        self.position + turned(offset, self.facing)
    }

    fn hit(self, distance: f64, gap: &Separation) -> Hit {
        let [point, normal] =
            [gap.point, gap.normal].map(|vector| turn(vector, self.facing).map(fixed).into());
        Hit::on_level(fixed(distance), self.position + point, normal)
    }
}

/// `vector`, turned about the z axis.
pub(super) fn turned(vector: Vec3, angle: Angle) -> Vec3 {
    turn(floats(vector), angle).map(fixed).into()
}

fn turn([x, y, z]: Vector, angle: Angle) -> Vector {
    let (sin, cos) = (angle.sin().to_f64(), angle.cos().to_f64());
    [x * cos - y * sin, x * sin + y * cos, z]
}

fn axes(part: impl Fn(usize) -> f64) -> Vector {
    [part(0), part(1), part(2)]
}

fn dot(one: Vector, other: Vector) -> f64 {
    one[0] * other[0] + one[1] * other[1] + one[2] * other[2]
}

fn floats(vector: Vec3) -> Vector {
    vector.axes().map(Fixed::to_f64)
}

fn fixed(value: f64) -> Fixed {
    Fixed::from_raw((value * f64::from(Fixed::ONE.raw()) + 0.5f64.copysign(value)) as i32)
}
