//! The picture: the world from above, and what lies over it.

mod bodies;
mod ground;
mod hud;
mod panels;

use macroquad::prelude::*;
use tickmesh_arena::Team;
use tickmesh_play::netgraph;
use tickmesh_play::pen::{self, Pen, screen};

use crate::app::{App, Source};

/// From metres, with north up, to pixels.
pub struct Camera {
    centre: Vec2,
    /// Pixels to a metre.
    scale: f32,
}

impl Default for Camera {
    fn default() -> Self {
        Self { centre: Vec2::ZERO, scale: 24.0 }
    }
}

impl Camera {
    /// It is rigid, so that every correction of the avatar shows.
    pub fn follow(&mut self, place: Option<Vec2>, wheel: f32) {
        self.centre = place.unwrap_or(self.centre);
        self.scale = (self.scale * 1.12_f32.powf(wheel.clamp(-1.0, 1.0))).clamp(4.0, 80.0);
    }

    pub fn to_world(&self, pixel: Vec2) -> Vec2 {
        self.centre + (pixel - screen() / 2.0) * vec2(1.0, -1.0) / self.scale
    }

    fn to_screen(&self, point: Vec2) -> Vec2 {
        self.lifted(point, 0.0)
    }

    /// Where a point at `height` is drawn: further out, as from a camera 40 m up.
    fn lifted(&self, point: Vec2, height: f32) -> Vec2 {
        screen() / 2.0 + (point - self.centre) * vec2(1.0, -1.0) * self.scale * (1.0 + height / 40.0)
    }

    /// Whether anything within `metres` of `point` may be on the screen.
    fn sees(&self, point: Vec2, metres: f32) -> bool {
        (point - self.centre).abs().cmple(screen() / 2.0 / self.scale + metres).all()
    }
}

pub fn team_colour(team: Team) -> Color {
    match team {
        Team::Red => Color::from_hex(0xff6b6b),
        Team::Blue => Color::from_hex(0x58a6ff),
    }
}

pub fn frame(pen: &Pen, app: &App, fps: f32) {
    clear_background(pen::VOID);
    let player = if let Source::Live(player) = &app.source { Some(player) } else { None };
    let borders = player.and_then(|it| it.borders.as_ref()).filter(|_| app.shows_borders);
    let (scene, camera) = (&app.scene, &app.camera);
    if let Some(level) = scene.rules.as_ref().map(|rules| rules.game.level()) {
        ground::floor(camera, level);
        if let Some(borders) = borders {
            ground::borders(camera, borders);
        }
        ground::walls(camera, level);
        bodies::entities(camera, scene);
        bodies::flashes(camera, scene);
        bodies::labels(pen, camera, scene, borders);
        hud::minimap(camera, scene, level, borders);
    }
    hud::overlay(pen, app);
    if let Some(player) = player {
        netgraph::draw(pen, &player.live, fps);
    }
    panels::draw(pen, app);
    if player.is_some() {
        hud::crosshair(scene);
    }
}
