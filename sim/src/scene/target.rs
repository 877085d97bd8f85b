//! What a query needs to know of one entity.

use tickmesh_bits::{BitReader, BitSink, Malformed};

use super::{Capsule, Hit, Pose, Shape};
use crate::engine::{Classes, Rewind, Rules};
use crate::{Aabb, Angle, Data, EntityId, Fixed, Game, Group, Hitbox, Ray, State, Vec3};

/// In a checkpoint, the half width that says a body and a layer follow in place of the hitbox's height.
const EXTENDED: Fixed = Fixed::from_raw(i32::MIN);

/// What an entity is hit on.
#[derive(Clone, Copy, Debug, PartialEq, Data)]
pub(crate) enum Body {
    Hitbox(Hitbox),
    /// The shapes of its class whose bits are set in `parts`.
    Shapes {
        kind: u16,
        parts: u16,
        facing: Angle,
    },
}

/// An entity that can be hit, at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    pub(crate) id: EntityId,
    pub(crate) position: Vec3,
    /// How far it moved in its tick, so that one frame of history also covers the time before it.
    pub(crate) stride: Vec3,
    pub(crate) body: Body,
    pub(crate) group: Group,
    pub(crate) layer: u32,
}

impl Target {
    /// The entity `id`, if it has shapes or a hitbox.
    #[inline]
    pub fn of<G: Game>(rules: &Rules<G>, id: EntityId, state: &G::Entity) -> Option<Self> {
        let (game, kind) = (&*rules.game, state.kind());
        let body = if rules.classes.shapes(kind).is_empty() {
            Body::Hitbox(game.hitbox(state)?)
        } else {
            Body::Shapes { kind: kind as u16, parts: game.parts(state), facing: rules.pose(state)?.facing }
        };
        let (position, group, layer) = (state.position()?, game.group(state), state.layer());
        Some(Self { id, position, stride: Vec3::ZERO, body, group, layer })
    }

    pub(crate) fn is_solid(&self, classes: &Classes) -> bool {
        matches!(self.body, Body::Shapes { kind, .. } if classes.is_solid(kind.into()))
    }

    /// A bound on how far it reaches from its position, seen from above, with room for rounding.
    pub(super) fn extent(&self, classes: &Classes) -> Fixed {
        Fixed::ratio(1, 8)
            + if let Body::Hitbox(hitbox) = self.body { hitbox.half_width.abs() } else { classes.extent }
    }

    pub(crate) fn pose(&self) -> Pose {
        match self.body {
            Body::Hitbox(_) => Pose { position: self.position, facing: Angle::ZERO },
            Body::Shapes { facing, .. } => Pose { position: as_sent(self.position), facing },
        }
    }

    /// The nearest of the hits that `test` finds on its shapes.
    fn nearest(&self, classes: &Classes, test: impl Fn(&Shape) -> Option<Hit>) -> Option<Hit> {
        let hit = match self.body {
            Body::Hitbox(hitbox) => {
                let Aabb { min, max } = hitbox.at(Vec3::ZERO);
                test(&Shape::cuboid(min, max))
            }
            Body::Shapes { kind, parts, .. } => {
                let present =
                    (0..).zip(classes.shapes(kind.into())).filter(|(part, _)| parts >> part & 1 == 1);
                let hits = present.filter_map(|(part, shape)| Some(Hit { part, ..test(shape)? }));
                hits.min_by_key(|hit| hit.distance)
            }
        };
        hit.map(|hit| Hit { id: self.id, group: self.group, ..hit })
    }

    pub(super) fn cast(&self, classes: &Classes, ray: &Ray, capsule: Capsule) -> Option<Hit> {
        self.nearest(classes, |shape| shape.cast(self.pose(), ray, capsule))
    }

    /// Like [`Target::cast`], but a capsule that starts inside has hit at once, as a shot from there should.
    pub(super) fn shoot(&self, classes: &Classes, ray: &Ray, capsule: Capsule) -> Option<Hit> {
        let (id, group) = (self.id, self.group);
        if let (Body::Hitbox(hitbox), Capsule::POINT) = (self.body, capsule) {
            // Recordings depend on the exact result of this test.
            let distance = hitbox.at(self.position).hit(ray)?;
            let normal = self.cast(classes, ray, capsule).map_or(-ray.direction, |hit| hit.normal);
            return Some(Hit { id, group, ..Hit::on_level(distance, ray.at(distance), normal) });
        }
        let inside =
            self.contact(classes, ray.origin, capsule).map(|hit| Hit { distance: Fixed::ZERO, ..hit });
        inside.or_else(|| self.cast(classes, ray, capsule))
    }

    pub(super) fn contact(&self, classes: &Classes, centre: Vec3, capsule: Capsule) -> Option<Hit> {
        self.nearest(classes, |shape| shape.contact(self.pose(), centre, capsule))
    }
}

/// `position` to the 1/64 m that clients are sent, so that a client's scene is exactly the server's.
pub(super) fn as_sent(position: Vec3) -> Vec3 {
    const STEP: i32 = Fixed::ONE.raw() / 64;
    position.axes().map(|axis| Fixed::from_raw(axis.raw().saturating_add(STEP / 2) & -STEP)).into()
}

impl Data for Target {
    const MAX_BITS: usize = 64 + 2 * Vec3::MAX_BITS + Body::MAX_BITS + 3 * 32;

    fn pack(&self, out: &mut impl BitSink) {
        self.id.pack(out);
        [self.position, self.stride].pack(out);
        match self.body {
            Body::Hitbox(hitbox) if self.layer == 0 && hitbox.half_width != EXTENDED => hitbox.pack(out),
            body => {
                EXTENDED.pack(out);
                body.pack(out);
                self.layer.pack(out);
            }
        }
        self.group.pack(out);
    }

    fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        let (id, [position, stride]) = (Data::unpack(input)?, Data::unpack(input)?);
        let (body, layer) = match Fixed::unpack(input)? {
            EXTENDED => (Data::unpack(input)?, Data::unpack(input)?),
            half_width => (Body::Hitbox(Hitbox { half_width, height: Data::unpack(input)? }), 0),
        };
        Ok(Self { id, position, stride, body, group: Data::unpack(input)?, layer })
    }

    fn describe(out: &mut String) {
        out.push_str("Target");
    }
}

/// Which targets a scene asks for. A source may give more.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    /// Their layer.
    pub layer: u32,
    /// Their shapes may touch this box, seen from above.
    pub bounds: Aabb,
    /// Whether only solid ones count.
    pub is_solid_only: bool,
    pub(crate) rewind: Rewind,
    /// The point within whose reach they must be, so that every worker finds the same.
    pub(crate) anchor: Option<Vec3>,
}

impl Query {
    /// Whether an entity at `position`, which reaches `margin` from there, may touch the bounds.
    #[inline]
    pub fn may_touch(&self, position: Vec3, margin: Fixed) -> bool {
        let Aabb { min, max } = self.bounds.grown(margin);
        (min.x..=max.x).contains(&position.x) && (min.y..=max.y).contains(&position.y)
    }
}

/// Where a scene finds its entities: a shard with its history, or a client's view.
pub trait Source {
    /// Calls `visit` with the targets that `query` asks for, in any order, and perhaps twice.
    fn visit(&self, query: &Query, visit: &mut dyn FnMut(&Target));

    /// Where the entity `id` is, if it is in the layer of `query`. The bounds play no part.
    fn pose(&self, id: EntityId, query: &Query) -> Option<Pose>;
}
