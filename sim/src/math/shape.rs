use super::{Fixed, Vec3};

/// A line segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ray {
    /// Where it starts.
    pub origin: Vec3,
    /// Where it points, at length 1.
    pub direction: Vec3,
    /// How far it goes.
    pub length: Fixed,
}

impl Ray {
    /// The segment from `from` to `to`.
    pub fn between(from: Vec3, to: Vec3) -> Self {
        Self { origin: from, direction: (to - from).normalised(), length: from.distance(to) }
    }

    /// The point `distance` along it.
    pub fn at(&self, distance: Fixed) -> Vec3 {
        self.origin + self.direction * distance
    }

    /// The smallest box that holds it.
    pub fn bounds(&self) -> Aabb {
        let (start, end) = (self.origin.axes(), self.at(self.length).axes());
        Aabb {
            min: std::array::from_fn(|axis| start[axis].min(end[axis])).into(),
            max: std::array::from_fn(|axis| start[axis].max(end[axis])).into(),
        }
    }
}

/// A box with its sides along the axes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aabb {
    /// The lowest corner.
    pub min: Vec3,
    /// The highest corner.
    pub max: Vec3,
}

impl Aabb {
    /// A box that stands on the origin.
    pub const fn upright(half_width: Fixed, height: Fixed) -> Self {
        let back = Fixed::from_raw(half_width.raw().saturating_neg());
        Self { min: Vec3::new(back, back, Fixed::ZERO), max: Vec3::new(half_width, half_width, height) }
    }

    /// The box moved by `offset`.
    #[inline]
    pub fn at(&self, offset: Vec3) -> Self {
        Self { min: self.min + offset, max: self.max + offset }
    }

    /// The box with `margin` added on every side.
    #[inline]
    pub fn grown(&self, margin: Fixed) -> Self {
        let margin = Vec3::new(margin, margin, margin);
        Self { min: self.min - margin, max: self.max + margin }
    }

    /// Whether the two share any volume. Touching is not overlapping.
    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        (0..3).all(|axis| {
            self.min.axes()[axis] < other.max.axes()[axis] && other.min.axes()[axis] < self.max.axes()[axis]
        })
    }

    /// How far along `ray` it first touches the box; zero if it starts inside.
    pub fn hit(&self, ray: &Ray) -> Option<Fixed> {
        let (mut enter, mut leave) = (Fixed::ZERO, ray.length);
        for axis in 0..3 {
            let (origin, step) = (ray.origin.axes()[axis], ray.direction.axes()[axis]);
            let (low, high) = (self.min.axes()[axis] - origin, self.max.axes()[axis] - origin);
            if step != Fixed::ZERO {
                let (first, second) = (low / step, high / step);
                enter = enter.max(first.min(second));
                leave = leave.min(first.max(second));
            } else if low > Fixed::ZERO || high < Fixed::ZERO {
                return None;
            }
        }
        (enter <= leave).then_some(enter)
    }
}
