//! Showing a shooter the rewound hitboxes. It measures them with the raycast that judges shots, so what the
//! player sees is the server's own answer.

use tickmesh_sim::{Angle, Audience, Context, EntityId, Fixed, List, Ray, Vec3};

use crate::{Arena, Avatar, Event};

/// Rays run beside the shot at these multiples of [`SPACING`].
const LANES: [i32; 7] = [0, 1, -1, 2, -2, 3, -3];
/// Less than a body's width.
const SPACING: Fixed = Fixed::ratio(3, 4);
/// More than a body's width.
const RUN_UP: Fixed = Fixed::ONE;

/// Tells the shooter of the first enemy in each lane along `shot`.
pub(crate) fn report_hitboxes(me: &Avatar, shot: &Ray, context: &mut Context<Arena>) {
    let mut told = List::<EntityId, { LANES.len() }>::new();
    let aside = (me.yaw + Angle::degrees(90)).direction() * SPACING;
    for lane in LANES {
        let ray =
            Ray { origin: shot.origin + aside * Fixed::int(lane), length: shot.length + RUN_UP, ..*shot };
        let hit = context.raycast(&ray, |hit| hit.group != me.team.group() && !told.contains(&hit.id));
        let found = hit.and_then(|hit| Some((hit.id, middle(hit.id, ray.at(hit.distance), context)?)));
        if let Some((target, position)) = found {
            told.push(target);
            context.event(Audience::Owner, Event::Rewound { target, position });
        }
    }
}

/// The middle of the hitbox of `target`, which has `point` on its surface.
fn middle(target: EntityId, point: Vec3, context: &Context<Arena>) -> Option<Vec3> {
    // Rounding may have put the point just outside, where a ray along that face would miss.
    let along = |direction: Vec3, across: Vec3| {
        [1, -1].into_iter().find_map(|side| {
            let origin = point - direction * RUN_UP + across * Fixed::ratio(side, 8);
            let ray = Ray { origin, direction, length: RUN_UP * 2 };
            Some(ray.at(context.raycast(&ray, |hit| hit.id == target)?.distance + Avatar::HITBOX.half_width))
        })
    };
    let (east, north) = (Vec3::int(1, 0, 0), Vec3::int(0, 1, 0));
    Some(Vec3::new(along(east, north)?.x, along(north, east)?.y, point.z))
}
