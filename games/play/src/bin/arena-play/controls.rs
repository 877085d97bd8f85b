//! From keys and mouse to inputs.

use macroquad::prelude::*;
use tickmesh_arena::{Avatar, Fire, Input, Rocket};
use tickmesh_play::input::{angle, axis, button, key};
use tickmesh_sim::{Angle, Setup};

/// What the player wants.
#[derive(Debug, Default)]
pub struct Controls {
    pub aim: Angle,
    /// The way to walk: one of eight.
    course: Option<Angle>,
    /// These wait for an input, so that a tap between two ticks is not lost.
    jump: bool,
    trigger: Fire,
    reload_ticks: u32,
}

impl Controls {
    /// Reads this frame's state. `cursor` is the way from the avatar to the mouse, in the world.
    pub fn read(&mut self, cursor: Vec2, is_typing: bool) {
        let way = vec2(axis(KeyCode::A, KeyCode::D).into(), axis(KeyCode::S, KeyCode::W).into());
        self.aim = angle(cursor.to_angle());
        self.course = (!is_typing && way != Vec2::ZERO).then(|| angle(way.to_angle()));
        self.jump |= !is_typing && key(KeyCode::Space);
        if button(MouseButton::Right) {
            self.trigger = Fire::Rocket;
        } else if button(MouseButton::Left) {
            self.trigger = Fire::Rifle;
        }
    }

    /// The next tick's input.
    ///
    /// The game walks in eight directions around the heading, and the keys mean eight on the screen. So a walker
    /// faces the one that is nearest to the mouse, and faces the mouse itself only in the tick of a shot.
    pub fn input(&mut self, setup: &Setup, traced: bool) -> Input {
        let trigger = std::mem::take(&mut self.trigger);
        self.reload_ticks = self.reload_ticks.saturating_sub(1);
        let (fire, reload_ms) = match trigger {
            Fire::Rocket if self.reload_ticks == 0 => (trigger, Rocket::RELOAD_MS),
            Fire::Rifle if self.reload_ticks == 0 => {
                (if traced { Fire::Tracer } else { trigger }, Avatar::RIFLE_RELOAD_MS)
            }
            _ => (Fire::None, 0),
        };
        if fire != Fire::None {
            self.reload_ticks = setup.ticks(reload_ms) + 1;
        }
        let input =
            Input { heading: self.aim, jump: std::mem::take(&mut self.jump), fire, ..Input::default() };
        let Some(course) = self.course else { return input };
        let eighths = (course - self.aim + Angle::from_raw(1 << 12)).raw() >> 13;
        let (walk, strafe) =
            [(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)][usize::from(eighths)];
        let heading = if fire == Fire::None { course - Angle::from_raw(eighths << 13) } else { self.aim };
        Input { heading, walk, strafe, ..input }
    }
}

#[cfg(test)]
mod tests {
    use tickmesh_arena::{Arena, Entity};
    use tickmesh_sim::{Fixed, Game, State};

    use super::*;

    #[test]
    fn a_key_walks_the_same_way_wherever_the_mouse_is() {
        let setup = Setup::new("field", 100, 60);
        let (arena, start) = (Arena::new(&setup).unwrap(), tickmesh_sim::Vec3::int(50, 50, 0));
        for (course, aim) in
            (0..8).flat_map(|eighth| (0..360).map(move |aim| (Angle::degrees(eighth * 45), aim)))
        {
            let mut controls =
                Controls { aim: Angle::degrees(aim), course: Some(course), ..Controls::default() };
            let mut me = Entity::from(Avatar { position: start, health: 1, ..Avatar::default() });
            arena.movement(&mut me, &controls.input(&setup, false));
            assert!(
                me.position()
                    .unwrap()
                    .is_within(Fixed::ratio(1, 1_000), start + course.direction() * Fixed::ratio(1, 12))
            );
        }
    }
}
