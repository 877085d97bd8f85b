//! The keyboard and the mouse.

use macroquad::input::utils::{register_input_subscriber, repeat_all_miniquad_input};
use macroquad::miniquad::{EventHandler, KeyMods};
use macroquad::prelude::*;
use tickmesh_sim::Angle;

/// A key or a character, in the order in which they came, however slow the frame.
#[derive(Clone, Copy, Debug)]
pub enum Press {
    Key(KeyCode),
    Char(char),
}

pub struct Keyboard {
    subscriber: usize,
    presses: Vec<Press>,
}

impl Keyboard {
    pub fn subscribe() -> Self {
        Self { subscriber: register_input_subscriber(), presses: Vec::new() }
    }

    pub fn take(&mut self) -> Vec<Press> {
        repeat_all_miniquad_input(self, self.subscriber);
        std::mem::take(&mut self.presses)
    }
}

impl EventHandler for Keyboard {
    fn update(&mut self) {}

    fn draw(&mut self) {}

    fn key_down_event(&mut self, key: KeyCode, _: KeyMods, repeat: bool) {
        self.presses.extend((!repeat || key == KeyCode::Backspace).then_some(Press::Key(key)));
    }

    fn char_event(&mut self, character: char, _: KeyMods, _: bool) {
        self.presses.extend((!character.is_control()).then_some(Press::Char(character)));
    }
}

/// Whether a key is down, or was tapped within this frame.
pub fn key(key: KeyCode) -> bool {
    is_key_down(key) || is_key_pressed(key)
}

/// As [`key`], for the mouse.
pub fn button(button: MouseButton) -> bool {
    is_mouse_button_down(button) || is_mouse_button_pressed(button)
}

pub fn axis(less: KeyCode, more: KeyCode) -> i8 {
    i8::from(key(more)) - i8::from(key(less))
}

pub fn angle(radians: f32) -> Angle {
    Angle::from_raw((radians / std::f32::consts::TAU * 65_536.0).round() as i32 as u16)
}

/// Flips a setting, and returns what to tell the player.
pub fn toggle(name: &str, is_on: &mut bool) -> String {
    *is_on = !*is_on;
    format!("{name} {}", if *is_on { "on" } else { "off" })
}
