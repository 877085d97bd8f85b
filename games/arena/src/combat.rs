//! The two weapons. Both shoot level, and pass through the shooter's team.

use tickmesh_sim::{Audience, Context, EntityId, Fixed, Ray, Vec3};

use crate::{Arena, Avatar, Effect, Event, Rocket, Team};

/// From an avatar's feet to where it shoots from, and where a blast reaches it.
const CHEST: Vec3 = Vec3::new(Fixed::ZERO, Fixed::ZERO, Fixed::ratio(6, 5));

impl Rocket {
    /// In metres a second.
    pub const SPEED: Fixed = Fixed::int(40);
    /// How long it flies.
    pub const LIFE_MS: u32 = 1_500;
    /// The least time from a launch to the next shot.
    pub const RELOAD_MS: u32 = 600;
    /// The health that it takes from the avatar that it strikes.
    pub const DAMAGE: u8 = 80;
    /// The health that it takes from other enemies in its blast.
    pub const BLAST_DAMAGE: u8 = 40;
    /// How far its blast goes, unless a wall is in the way.
    pub const BLAST_RADIUS: Fixed = Fixed::int(4);
}

/// Where a shot ended, and in whom.
struct Impact {
    distance: Fixed,
    victim: Option<EntityId>,
}

/// Returns the bullet's way.
pub(crate) fn fire_rifle(arena: &Arena, me: &mut Avatar, context: &mut Context<Arena>) -> Ray {
    me.ready_at = arena.deadline(Avatar::RIFLE_RELOAD_MS, context);
    let ray = Ray { origin: me.position + CHEST, direction: me.yaw.direction(), length: Avatar::RIFLE_RANGE };
    let Impact { distance, victim } =
        trace(arena, &ray, me.team, context).unwrap_or(Impact { distance: ray.length, victim: None });
    context.event(Audience::Nearby, Event::Shot { shooter: context.id(), end: ray.at(distance) });
    if let Some(victim) = victim {
        context.effect(victim, Effect::Damage { attacker: context.id(), amount: Avatar::RIFLE_DAMAGE });
    }
    Ray { length: distance, ..ray }
}

pub(crate) fn launch_rocket(arena: &Arena, me: &mut Avatar, context: &mut Context<Arena>) {
    me.ready_at = arena.deadline(Rocket::RELOAD_MS, context);
    context.spawn(Rocket {
        position: me.position + CHEST,
        yaw: me.yaw,
        team: me.team,
        shooter: context.id(),
        expires_at: arena.deadline(Rocket::LIFE_MS, context),
    });
}

pub(crate) fn fly(arena: &Arena, me: &mut Rocket, context: &mut Context<Arena>) {
    let length = arena.setup.per_tick(Rocket::SPEED);
    let ray = Ray { origin: me.position, direction: me.yaw.direction(), length };
    if let Some(Impact { distance, victim }) = trace(arena, &ray, me.team, context) {
        // Just short of the impact, or the wall that was struck would shelter both of its sides.
        explode(arena, me, ray.at((distance - Fixed::ratio(1, 16)).max(Fixed::ZERO)), victim, context);
        context.despawn();
    } else if context.tick() >= me.expires_at || !arena.level.contains(ray.at(length)) {
        context.despawn();
    } else {
        me.position = ray.at(length);
    }
}

fn explode(arena: &Arena, me: &Rocket, centre: Vec3, struck: Option<EntityId>, context: &mut Context<Arena>) {
    context.event(Audience::Nearby, Event::Blast { position: centre });
    if let Some(victim) = struck {
        context.effect(victim, Effect::Damage { attacker: me.shooter, amount: Rocket::DAMAGE });
    }
    // The query is from where the rocket was, to avatars' feet.
    let search = Rocket::BLAST_RADIUS + me.position.distance(centre) + CHEST.z;
    for (id, avatar) in context.nearby(search).of::<Avatar>() {
        let path = avatar.position + CHEST - centre;
        let ray = Ray { origin: centre, direction: path.normalised(), length: path.length() };
        let exposed = ray.length <= Rocket::BLAST_RADIUS && arena.level.raycast(&ray).is_none();
        if exposed && avatar.team != me.team && Some(id) != struck {
            context.effect(id, Effect::Damage { attacker: me.shooter, amount: Rocket::BLAST_DAMAGE });
        }
    }
}

/// The first wall or enemy of `team` on `ray`.
fn trace(arena: &Arena, ray: &Ray, team: Team, context: &Context<Arena>) -> Option<Impact> {
    let wall = arena.level.raycast(ray);
    let open = Ray { length: wall.unwrap_or(ray.length), ..*ray };
    match context.raycast(&open, |hit| hit.group != team.group()) {
        Some(hit) => Some(Impact { distance: hit.distance, victim: Some(hit.id) }),
        None => wall.map(|distance| Impact { distance, victim: None }),
    }
}
