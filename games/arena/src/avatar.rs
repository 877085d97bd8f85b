//! An avatar's life: joining, its step, wounds, death and chat.

use tickmesh_sim::{Audience, Context, EntityId, Fixed, Hitbox, Join, Vec3};

use crate::{Arena, Avatar, ChatText, Effect, Event, Fire, Message, Name, Team, combat, pickup, tracer};

/// In the `teleport` workload, the time between jumps, and how many groups take turns.
const TELEPORT_MS: u32 = 5_000;
const TELEPORT_GROUPS: u64 = 5;

impl Avatar {
    /// The health that it spawns with.
    pub const FULL_HEALTH: u8 = 100;
    /// Its body, for shots and walls.
    pub const HITBOX: Hitbox = Hitbox { half_width: Fixed::ratio(2, 5), height: Fixed::ratio(9, 5) };
    /// How long it stays dead. This is over the longest rewind, so no shot at one life wounds the next.
    pub const RESPAWN_MS: u32 = 2_000;
    /// The least time between two of its chat lines. Sooner ones are dropped: each goes to every player.
    pub const CHAT_PAUSE_MS: u32 = 500;
    /// How far its rifle shoots.
    pub const RIFLE_RANGE: Fixed = Fixed::int(80);
    /// The health that a bullet takes.
    pub const RIFLE_DAMAGE: u8 = 35;
    /// The least time from a bullet to the next shot.
    pub const RIFLE_RELOAD_MS: u32 = 200;

    /// Whether it can move, shoot and be hit.
    #[inline]
    pub fn is_alive(&self) -> bool {
        self.health > 0
    }

    pub(crate) fn joining(join: &Join, position: Vec3) -> Self {
        let mut name = Name::new();
        join.text().chars().try_for_each(|letter| name.try_push(letter)).ok();
        let team = if join.client_id.is_multiple_of(2) { Team::Red } else { Team::Blue };
        Self { position, health: Self::FULL_HEALTH, team, name, client_id: join.client_id, ..Self::default() }
    }
}

#[inline]
pub(crate) fn step_avatar(arena: &Arena, me: &mut Avatar, context: &mut Context<Arena>) {
    if !me.is_alive() {
        respawn_when_due(arena, me, context);
        return;
    }
    match context.input().map_or(Fire::None, |input| input.fire) {
        Fire::Rifle if context.tick() >= me.ready_at => _ = combat::fire_rifle(arena, me, context),
        Fire::Tracer if context.tick() >= me.ready_at => {
            let shot = combat::fire_rifle(arena, me, context);
            tracer::report_hitboxes(me, &shot, context);
        }
        Fire::Rocket if context.tick() >= me.ready_at => combat::launch_rocket(arena, me, context),
        _ => {}
    }
    if me.health < Avatar::FULL_HEALTH && arena.workload == crate::Workload::Arena {
        pickup::claim_pickup(context);
    }
    if arena.workload == crate::Workload::Teleport {
        teleport_when_due(arena, me, context);
    }
}

fn teleport_when_due(arena: &Arena, me: &mut Avatar, context: &mut Context<Arena>) {
    let (tick, interval) = (context.tick().0, u64::from(arena.setup.ticks(TELEPORT_MS)));
    // Odd jumps gather a group, and the next disperses the same one.
    let jump = tick / interval;
    if tick.is_multiple_of(interval) && me.client_id % TELEPORT_GROUPS == jump.div_ceil(2) % TELEPORT_GROUPS {
        let (place, edge) = (arena.level.random_place(context.random()), arena.level.side() / 8 * 3);
        let gathered = Vec3::new(edge + place.x / 4, edge + place.y / 4, Fixed::ZERO);
        me.position = if jump % 2 == 1 { gathered } else { place };
    }
}

fn respawn_when_due(arena: &Arena, me: &mut Avatar, context: &mut Context<Arena>) {
    if context.tick() >= me.ready_at {
        me.position = arena.level.random_place(context.random());
        (me.health, me.rise) = (Avatar::FULL_HEALTH, Fixed::ZERO);
    }
}

pub(crate) fn wound(
    arena: &Arena,
    me: &mut Avatar,
    attacker: EntityId,
    amount: u8,
    context: &mut Context<Arena>,
) {
    if !me.is_alive() {
        return;
    }
    me.health = me.health.saturating_sub(amount);
    context.event(Audience::Nearby, Event::Hit { attacker, victim: context.id(), fatal: !me.is_alive() });
    if !me.is_alive() {
        me.deaths = me.deaths.saturating_add(1);
        me.ready_at = arena.deadline(Avatar::RESPAWN_MS, context);
        context.effect(attacker, Effect::Killed);
    }
}

pub(crate) fn chat(
    arena: &Arena,
    me: &mut Avatar,
    team_only: bool,
    text: ChatText,
    context: &mut Context<Arena>,
) {
    if context.tick() >= me.quiet_until {
        me.quiet_until = arena.deadline(Avatar::CHAT_PAUSE_MS, context);
        let audience = if team_only { Audience::Group(me.team.group()) } else { Audience::All };
        context.send(audience, Message::Heard { from: context.id(), name: me.name, team_only, text });
    }
}
