//! Walking, jumping and falling. A predicting client runs this too.

use tickmesh_sim::{Angle, Fixed, Vec3};

use crate::{Arena, Avatar, Input, Spectator};

/// In metres a second, each second.
const GRAVITY: Fixed = Fixed::int(20);
/// In metres a second. It clears about 1 m.
const JUMP_SPEED: Fixed = Fixed::ratio(13, 2);

#[inline]
pub(crate) fn move_avatar(arena: &Arena, me: &mut Avatar, input: &Input) {
    if me.is_alive() {
        me.yaw = input.heading;
        if let Some(step) = step_of(arena, input) {
            me.position = slide(arena, me.position, step, |to| arena.level.floor(to) <= to.z);
        }
    }
    let floor = arena.level.floor(me.position);
    if me.position.z > floor {
        me.rise -= arena.setup.per_tick(GRAVITY);
    } else if input.jump && me.is_alive() {
        me.rise = JUMP_SPEED;
    } else {
        me.rise = Fixed::ZERO;
        return;
    }
    me.position.z += arena.setup.per_tick(me.rise);
    if me.position.z <= floor {
        (me.position.z, me.rise) = (floor, Fixed::ZERO);
    }
}

pub(crate) fn move_spectator(arena: &Arena, me: &mut Spectator, input: &Input) {
    me.yaw = input.heading;
    if let Some(step) = step_of(arena, input) {
        me.position = slide(arena, me.position, step, |_| true);
    }
}

/// One tick's walk. It is as long on a diagonal as straight ahead.
#[inline]
fn step_of(arena: &Arena, input: &Input) -> Option<Vec3> {
    let turn = match (input.walk.signum(), input.strafe.signum()) {
        (0, 0) => return None,
        (1, 0) => Angle::ZERO,
        (walk, strafe) if strafe != 0 => Angle::degrees(i32::from(strafe * (2 - walk)) * 45),
        _ => Angle::degrees(180),
    };
    Some((input.heading + turn).direction() * arena.stride)
}

/// Takes the whole step or, along an obstacle, the part of it that is free.
#[inline]
fn slide(arena: &Arena, from: Vec3, step: Vec3, is_free: impl Fn(Vec3) -> bool) -> Vec3 {
    let can_enter = |to: &Vec3| arena.level.contains(*to) && is_free(*to);
    let to = from + step;
    if can_enter(&to) {
        return to;
    }
    [Vec3 { y: from.y, ..to }, Vec3 { x: from.x, ..to }].into_iter().find(can_enter).unwrap_or(from)
}
