//! The part of its surroundings that a client asks for.

use tickmesh_sim::{Angle, Data, Fixed, Vec3};

/// What a client wants to see. The server only ever narrows its own view by it.
#[derive(Clone, Copy, Debug, PartialEq, Data)]
pub struct Interest {
    /// Where, relative to the avatar. Global entities are everywhere.
    pub shape: Shape,
    /// Which kinds: bit n is the nth variant of the game's entity enum. Kinds past the 64th always pass.
    pub kinds: u64,
}

/// A region around an avatar.
#[derive(Clone, Copy, Debug, PartialEq, Data)]
pub enum Shape {
    /// All that the server allows.
    Everything,
    /// Within `radius`.
    Sphere {
        /// In metres.
        radius: Fixed,
    },
    /// A box along the world's axes.
    Box {
        /// From the avatar to each side.
        half_extent: Vec3,
    },
    /// A wedge that turns with the avatar's facing. Without one it is a sphere.
    Cone {
        /// How far it goes.
        radius: Fixed,
        /// From its axis to its edge, seen from above.
        half_angle: Angle,
    },
}

impl Default for Interest {
    fn default() -> Self {
        Self { shape: Shape::Everything, kinds: u64::MAX }
    }
}

impl Interest {
    /// Whether it takes entities of `kind`.
    pub fn wants_kind(&self, kind: usize) -> bool {
        kind >= 64 || self.kinds >> kind & 1 == 1
    }
}

impl Shape {
    /// Whether the point at `offset` from the avatar is inside, or within about `slack` of it.
    pub fn contains(&self, offset: Vec3, facing: Option<Angle>, slack: Fixed) -> bool {
        match *self {
            Self::Everything => true,
            Self::Sphere { radius } => Vec3::ZERO.is_within(radius + slack, offset),
            Self::Box { half_extent } => {
                offset.axes().iter().zip(half_extent.axes()).all(|(axis, half)| axis.abs() <= half + slack)
            }
            Self::Cone { radius, half_angle } => {
                let in_front = |facing: Angle| {
                    let level = Vec3 { z: Fixed::ZERO, ..offset } + facing.direction() * slack;
                    half_angle.raw() >= Angle::degrees(180).raw()
                        || level.dot(facing.direction()) >= level.length() * half_angle.cos()
                };
                Vec3::ZERO.is_within(radius + slack, offset) && facing.is_none_or(in_front)
            }
        }
    }
}
