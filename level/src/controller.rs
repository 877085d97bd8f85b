//! A character controller: a horizontal slide, a step up if that is blocked, and then a vertical move.

use tickmesh_sim::{Angle, Capsule, Collider, Fixed, Hit, Ray, Vec3};

/// The gap that a move leaves to a surface, so that rounding cannot put the capsule inside.
const SKIN: Fixed = Fixed::ratio(1, 256);
/// Smaller overlaps and drops are ignored, and a slide aims this far off its surface.
const SLACK: Fixed = Fixed::ratio(1, 2048);
const MAX_SLIDES: usize = 4;
const MAX_SUBSTEPS: i32 = 32;
const MAX_SLOPE: Angle = Angle::degrees(80);
/// How far behind an edge to look for ground: first for a narrow kerb, then past a bevel.
const EDGE_INSETS: [Fixed; 2] = [Fixed::ratio(1, 64), Fixed::ratio(1, 8)];

/// Moves an upright capsule over steps and slopes, and along walls. It holds dimensions only, and no state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Controller {
    pub(crate) radius: Fixed,
    pub(crate) height: Fixed,
    pub(crate) step_height: Fixed,
    pub(crate) max_slope: Angle,
}

/// The result of [`Controller::step`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moved {
    /// Where the feet are now: the lowest point of the capsule, which rests up to 4 mm above level ground.
    pub position: Vec3,
    /// What the character stands on. `None` in the air, on a slope that is too steep, and while moving up.
    pub ground: Option<Hit>,
}

impl Controller {
    /// A controller that climbs steps of 0.35 m and slopes of 45°. `height` is from feet to head.
    ///
    /// # Panics
    /// Unless `radius` is positive and `height` is at least twice `radius`.
    pub const fn new(radius: Fixed, height: Fixed) -> Self {
        assert!(radius.raw() > 0 && height.raw() / 2 >= radius.raw(), "need 0 < radius <= height / 2");
        Self { radius, height, step_height: Fixed::ratio(35, 100), max_slope: Angle::degrees(45) }
    }

    /// Sets the highest step that the character climbs, and follows down.
    ///
    /// # Panics
    /// If `height` is negative.
    #[must_use]
    pub const fn step_height(mut self, height: Fixed) -> Self {
        assert!(height.raw() >= 0, "the step height is negative");
        self.step_height = height;
        self
    }

    /// Sets the steepest slope that is ground.
    ///
    /// # Panics
    /// Unless `slope` is from 0° to 80°.
    #[must_use]
    pub const fn max_slope(mut self, slope: Angle) -> Self {
        assert!(slope.raw() <= MAX_SLOPE.raw(), "the slope is not from 0 to 80 degrees");
        self.max_slope = slope;
        self
    }

    /// The character's volume. Its centre is half the height above the feet.
    pub const fn capsule(&self) -> Capsule {
        Capsule {
            radius: self.radius,
            half_length: Fixed::from_raw(self.height.raw() / 2 - self.radius.raw()),
        }
    }

    /// Moves a character from `feet` by `motion`, as far as `collider` allows.
    ///
    /// `motion` is the displacement for one tick, with gravity or a jump in z. The character first leaves anything
    /// that it overlaps. On the ground it keeps its horizontal speed, and follows the ground unless z is positive.
    pub fn step(&self, collider: &impl Collider, feet: Vec3, motion: Vec3) -> Moved {
        let mover = Mover { controller: self, collider, min_normal_z: self.min_normal_z() };
        let mut moved = Moved { position: mover.push_out(feet), ground: None };
        // Casts cannot tunnel. Substeps are for following the ground.
        let substeps = (flat(motion).length() / self.radius).floor().min(MAX_SUBSTEPS - 1) + 1;
        let mut left = motion;
        for remaining in (1..=substeps).rev() {
            let part = if remaining == 1 { left } else { left.axes().map(|axis| axis / remaining).into() };
            moved = mover.substep(moved.position, part);
            left = left - part;
        }
        moved
    }

    /// The least z of the normal of ground, with a tolerance for a slope of exactly the limit.
    pub(crate) fn min_normal_z(&self) -> Fixed {
        self.max_slope.cos() - SLACK
    }
}

struct Mover<'a, C> {
    controller: &'a Controller,
    collider: &'a C,
    min_normal_z: Fixed,
}

impl<C: Collider> Mover<'_, C> {
    fn centre(&self, feet: Vec3) -> Vec3 {
        feet + up(self.controller.height / 2)
    }

    fn push_out(&self, mut feet: Vec3) -> Vec3 {
        for _ in 0..MAX_SLIDES {
            let contact = self.collider.contact(self.centre(feet), self.controller.capsule());
            let Some(Hit { distance, normal, .. }) = contact.filter(|hit| hit.distance < -SLACK) else {
                break;
            };
            let depth = SKIN - distance;
            feet += if normal.z >= self.min_normal_z { up(depth / normal.z) } else { normal * depth };
        }
        feet
    }

    /// The part of `motion` that is free, and what stops the rest.
    fn sweep(&self, feet: Vec3, motion: Vec3) -> (Vec3, Option<Hit>) {
        if motion == Vec3::ZERO {
            return (motion, None);
        }
        let length = motion.length();
        let direction = motion.axes().map(|axis| axis / length).into();
        let ray = Ray { origin: self.centre(feet), direction, length };
        let Some(hit) = self.collider.cast(&ray, self.controller.capsule()) else { return (motion, None) };
        let approach = (-hit.normal.dot(direction)).max(Fixed::EPSILON);
        (direction * (hit.distance - SKIN / approach).max(Fixed::ZERO), Some(hit))
    }

    fn substep(&self, start: Vec3, motion: Vec3) -> Moved {
        let (feet, obstacle) = self.slide(start, flat(motion));
        if motion.z > Fixed::ZERO {
            return self.slide_vertically(feet, motion.z);
        }
        if let Some(moved) = obstacle.and_then(|hit| self.climb(start, flat(motion), feet, hit)) {
            return moved;
        }
        // The ground may drop by a step and a slope. The sum of the axes bounds the length.
        let slope = (motion.x.abs() + motion.y.abs()) / self.min_normal_z;
        let (drop, hit) = self.sweep(feet, up(motion.z - self.controller.step_height - slope - SKIN * 8));
        let falling = Moved { position: feet + up(motion.z), ground: None };
        let Some(hit) = hit else { return falling };
        let reached = drop.z >= motion.z - SKIN;
        match self.as_ground(feet + drop, hit) {
            Some(ground) if reached || self.ground_under(start).is_some() => {
                Moved { position: if drop.z < -SLACK { feet + drop } else { feet }, ground: Some(ground) }
            }
            _ if reached => self.slide_vertically(feet, motion.z),
            _ => falling,
        }
    }

    /// Moves horizontally, up walkable slopes and along all else. Also gives the lowest obstacle.
    fn slide(&self, mut feet: Vec3, wanted: Vec3) -> (Vec3, Option<Hit>) {
        let (mut motion, mut floor, mut last_wall) = (wanted, None::<Vec3>, Vec3::ZERO);
        let mut obstacle = None::<Hit>;
        for _ in 0..MAX_SLIDES {
            let (free, hit) = self.sweep(feet, motion);
            feet += free;
            let Some(hit) = hit else { break };
            motion = flat(motion - free);
            if hit.normal.z >= self.min_normal_z {
                floor = Some(hit.normal);
            } else {
                obstacle = obstacle.filter(|low| low.point.z <= hit.point.z).or(Some(hit));
                // A steep slope counts as a vertical wall, or the slide would climb it.
                let wall = flat(hit.normal).normalised();
                motion = clip(motion, wall);
                if motion.dot(last_wall) < Fixed::ZERO || motion.dot(wanted.normalised()) <= SLACK {
                    break;
                }
                last_wall = wall;
            }
            if let Some(floor) = floor {
                motion.z = SLACK - motion.dot(floor) / floor.z;
            }
        }
        (feet, obstacle)
    }

    /// Moves up or down, along steep surfaces, until ground or a ceiling stops the character.
    fn slide_vertically(&self, mut feet: Vec3, rise: Fixed) -> Moved {
        let (mut motion, mut last) = (up(rise), None::<Vec3>);
        for _ in 0..MAX_SLIDES {
            let (free, hit) = self.sweep(feet, motion);
            feet += free;
            let Some(hit) = hit else { break };
            let mut ground = self.as_ground(feet, hit);
            let left = motion - free;
            motion = clip(left, hit.normal);
            if let Some(last) = last.filter(|&last| motion.dot(last) < Fixed::ZERO) {
                // Between two steep surfaces only their crease is free. A level crease is ground, or a character
                // there could never jump out.
                let crease = cross(last, hit.normal).normalised();
                motion = crease * left.dot(crease) + (last + hit.normal) * SLACK;
                ground = ground.or((flat(crease).length() >= self.min_normal_z).then_some(hit));
            }
            if ground.is_some() || hit.normal.z <= -self.min_normal_z {
                return Moved { position: feet, ground: ground.filter(|_| rise <= Fixed::ZERO) };
            }
            last = Some(hit.normal);
        }
        Moved { position: feet, ground: None }
    }

    /// Goes over an obstacle, if that ends on ground and further on than `blocked`.
    fn climb(&self, start: Vec3, motion: Vec3, blocked: Vec3, obstacle: Hit) -> Option<Moved> {
        let Controller { radius, height, step_height, .. } = *self.controller;
        let rise = obstacle.point.z - start.z;
        if rise > step_height + radius {
            return None;
        }
        // At a steep slope or the foot of a wall, these rays save a dozen casts.
        self.top_behind(obstacle, step_height)?;
        // On an edge, the feet are lower than the ground that holds them.
        let limit = (self.ground_under(start)?.point.z - start.z).max(-SKIN) + step_height + SKIN;
        if rise > limit {
            return None;
        }
        // The lower lift fits under a lintel.
        for lift in [limit, rise] {
            let (lift, _) = self.sweep(start, up(lift + SKIN));
            let (over, next) = self.slide(start + lift, motion);
            if flat(over - blocked).dot(motion.normalised()) > SLACK {
                let (drop, hit) = self.sweep(over, up(start.z - over.z - step_height));
                let ground = hit.and_then(|hit| self.as_ground(over + drop, hit));
                if ground.is_some_and(|ground| ground.point.z - start.z <= limit) {
                    return Some(Moved { position: over + drop, ground });
                }
            } else if next?.point.z - start.z < height {
                // A wall, which a lower lift would meet too.
                break;
            }
        }
        None
    }

    fn ground_under(&self, feet: Vec3) -> Option<Hit> {
        let (drop, hit) = self.sweep(feet, up(-SKIN * 8));
        self.as_ground(feet + drop, hit?)
    }

    /// The ground, if the character can stand on `hit`. A capsule meets the edge of a step at a steep angle, so
    /// there the surface behind the edge decides.
    fn as_ground(&self, feet: Vec3, hit: Hit) -> Option<Hit> {
        if hit.normal.z >= self.min_normal_z {
            return Some(hit);
        }
        let is_low = |hit: &Hit| hit.point.z - feet.z <= self.controller.step_height + SKIN;
        if is_low(&hit) { self.top_behind(hit, Fixed::ZERO).filter(is_low) } else { None }
    }

    /// A walkable surface just behind the hit's point, and up to about `rise` above it.
    fn top_behind(&self, hit: Hit, rise: Fixed) -> Option<Hit> {
        let outward = flat(hit.normal).normalised();
        EDGE_INSETS.into_iter().find_map(|inset| {
            let above = rise + inset * 2;
            let origin = hit.point - outward * inset + up(above);
            let ray = Ray { origin, direction: up(-Fixed::ONE), length: above + SKIN * 8 };
            self.collider.cast(&ray, Capsule::POINT).filter(|top| top.normal.z >= self.min_normal_z)
        })
    }
}

/// Turns `motion` to run along the surface with this normal, and slightly off it.
fn clip(motion: Vec3, normal: Vec3) -> Vec3 {
    motion + normal * (SLACK - motion.dot(normal).min(Fixed::ZERO))
}

pub(crate) fn up(z: Fixed) -> Vec3 {
    Vec3 { z, ..Vec3::ZERO }
}

fn flat(vector: Vec3) -> Vec3 {
    Vec3 { z: Fixed::ZERO, ..vector }
}

fn cross(a: Vec3, b: Vec3) -> Vec3 {
    Vec3::new(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x)
}
