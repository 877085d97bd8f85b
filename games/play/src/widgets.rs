//! What every game draws over its world.

use macroquad::prelude::*;

use crate::pen::{self, Face, MARGIN, Pen, disc, fill, gauge, line, panel, ring, screen};

/// Draws a panel in the middle, and returns its corner.
pub fn centred_panel(size: Vec2) -> Vec2 {
    let corner = ((screen() - size) / 2.0).round();
    panel(corner, size);
    corner
}

pub fn banner(pen: &Pen, text: &str, colour: Color) {
    let face =
        if pen.width(text, Face::Plain(20)) < screen().x - 80.0 { Face::Plain(20) } else { Face::Plain(13) };
    centred_panel(vec2(pen.width(text, face) + 80.0, 96.0));
    pen.centred(text, screen() / 2.0, face, colour);
    pen.centred("Esc leaves", screen() / 2.0 + vec2(0.0, 26.0), Face::Plain(13), pen::DIM);
}

pub fn help(pen: &Pen, keys: &[(&str, &str)]) {
    let corner = centred_panel(vec2(540.0, 36.0 + 24.0 * keys.len() as f32));
    for (row, (key, meaning)) in keys.iter().enumerate() {
        let at = corner + vec2(176.0, 35.0 + 24.0 * row as f32);
        pen.right(key, at, Face::Mono(13), pen::WARM);
        pen.write(meaning, at + vec2(20.0, 0.0), Face::Plain(15), pen::INK);
    }
}

/// Keeps a line of text that starts at `at` legible over the game.
pub fn backing(at: Vec2, width: f32, alpha: f32) {
    fill(at - vec2(4.0, 15.0), vec2(width + 8.0, 20.0), pen::PANEL.with_alpha(0.7 * alpha));
}

/// The player's name and health, with a `note` beside the name.
pub fn vitals(pen: &Pen, (name, name_colour): (&str, Color), health: u8, note: &str) {
    let corner = vec2(MARGIN - 2.0, screen().y - MARGIN - 52.0);
    let colour = if health > 35 { pen::GOOD } else { pen::BAD };
    panel(corner, vec2(300.0, 54.0));
    pen.right(&health.to_string(), corner + vec2(58.0, 37.0), Face::Plain(26), colour);
    pen.write(name, corner + vec2(70.0, 23.0), Face::Plain(15), name_colour);
    pen.right(note, corner + vec2(288.0, 23.0), Face::Plain(13), pen::DIM);
    gauge(corner + vec2(70.0, 33.0), vec2(218.0, 8.0), f32::from(health) / 100.0, colour);
}

/// Reddens the edges of the screen by `pain`, from 0 to 1.
pub fn pain(pain: f32) {
    for depth in [8.0, 20.0, 44.0].into_iter().filter(|_| pain > 0.0) {
        draw_rectangle_lines(0.0, 0.0, screen().x, screen().y, depth, pen::BAD.with_alpha(0.16 * pain));
    }
}

/// `hit` is the hit marker's strength, from 0 to 1.
pub fn crosshair(at: Vec2, hit: f32) {
    ring(at, 8.0, 1.5, pen::INK);
    disc(at, 1.5, pen::INK);
    for way in [vec2(1.0, 1.0), vec2(1.0, -1.0), vec2(-1.0, 1.0), vec2(-1.0, -1.0)] {
        line(at + way * 8.0, at + way * 14.0, 2.5, pen::WARM.with_alpha(hit));
    }
}
