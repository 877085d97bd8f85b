//! From keys and mouse to inputs.

use macroquad::prelude::*;
use tickmesh_play::input::{angle, axis, button, key};
use tickmesh_quest::{Action, Input};

const RADIANS_PER_PIXEL: f32 = 0.002;
/// Short of straight up, where the camera has no left and right.
const STEEPEST: f32 = 1.5;

#[derive(Default)]
pub struct Controls {
    /// The next tick's input. A jump and an action wait in it, so that a tap between two ticks is not lost.
    pub input: Input,
    /// How far the camera is behind the hero's eye, in metres.
    pub distance: f32,
    /// The heading and the pitch, in radians.
    look: Vec2,
    /// Where the mouse was in the last frame, if it was grabbed.
    mouse: Option<Vec2>,
}

impl Controls {
    /// Reads this frame's state. The mouse aims if `is_aiming`, and is a pointer if not.
    pub fn read(&mut self, is_aiming: bool, is_typing: bool) {
        if is_aiming != self.mouse.is_some() {
            set_cursor_grab(is_aiming);
            show_mouse(!is_aiming);
        }
        let mouse = is_aiming.then(|| Vec2::from(mouse_position()));
        if let (Some(before), Some(now)) = (std::mem::replace(&mut self.mouse, mouse), mouse) {
            self.look -= (now - before) * RADIANS_PER_PIXEL;
            self.look.y = self.look.y.clamp(-STEEPEST, STEEPEST);
        }
        self.distance = (self.distance - 2.0 * mouse_wheel().1.clamp(-1.0, 1.0)).clamp(0.0, 16.0);
        let input = &mut self.input;
        (input.heading, input.pitch, input.walk, input.strafe) =
            (angle(self.look.x), angle(self.look.y), 0, 0);
        if is_typing {
            return;
        }
        (input.walk, input.strafe) = (axis(KeyCode::S, KeyCode::W), axis(KeyCode::D, KeyCode::A));
        input.jump |= key(KeyCode::Space);
        let actions = [
            (is_key_pressed(KeyCode::E), Action::Use),
            (key(KeyCode::Q), Action::Fireball),
            (is_aiming && button(MouseButton::Right), Action::Swing),
            (is_aiming && button(MouseButton::Left), Action::Shoot),
        ];
        input.action =
            input.action.or(actions.into_iter().find_map(|(is_wanted, it)| is_wanted.then_some(it)));
    }

    pub fn take_input(&mut self) -> Input {
        Input { jump: std::mem::take(&mut self.input.jump), action: self.input.action.take(), ..self.input }
    }
}
