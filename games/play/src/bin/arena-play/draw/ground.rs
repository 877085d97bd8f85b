//! The level, and the shards' borders on it.

use macroquad::prelude::*;
use tickmesh_arena::Level;
use tickmesh_play::pen::{self, disc, fill, line, outline, quad, ring, screen};

use super::Camera;
use crate::borders::Borders;
use crate::scene::flat;

const FLOOR: Color = Color::from_hex(0x131a2a);
const GRID: [(usize, Color); 2] = [(2, Color::from_hex(0x182135)), (16, Color::from_hex(0x222e49))];
const RIM: Color = Color::from_hex(0x566a9c);
/// The sides, the top and the edges of a wall, and of a platform.
const WALL: [Color; 3] = [Color::from_hex(0x232d47), Color::from_hex(0x3d4c75), Color::from_hex(0x7086bd)];
const PLATFORM: [Color; 3] =
    [Color::from_hex(0x182238), Color::from_hex(0x212d49), Color::from_hex(0x3b4c78)];

fn corners(min: Vec2, max: Vec2) -> [Vec2; 4] {
    [min, vec2(max.x, min.y), max, vec2(min.x, max.y)]
}

pub fn floor(camera: &Camera, level: &Level) {
    let side = level.side().to_f64() as f32;
    let world = corners(Vec2::ZERO, Vec2::splat(side)).map(|corner| camera.to_screen(corner));
    let circle =
        level.circle().map(|(centre, _)| (camera.to_screen(flat(centre)), side / 2.0 * camera.scale));
    match circle {
        Some((centre, radius)) => disc(centre, radius, FLOOR),
        None => fill(world[3], world[1] - world[3], FLOOR),
    }
    let [low, high] = [vec2(0.0, screen().y), vec2(screen().x, 0.0)]
        .map(|pixel| camera.to_world(pixel).clamp(Vec2::ZERO, Vec2::splat(side)));
    for (spacing, colour) in GRID.into_iter().filter(|(spacing, _)| *spacing as f32 * camera.scale > 16.0) {
        let marks = |low: f32, high: f32| {
            (low as usize / spacing * spacing..=high as usize).step_by(spacing).map(|metre| metre as f32)
        };
        let rule = |from, to| line(camera.to_screen(from), camera.to_screen(to), 1.0, colour);
        marks(low.x, high.x).for_each(|x| rule(vec2(x, low.y), vec2(x, high.y)));
        marks(low.y, high.y).for_each(|y| rule(vec2(low.x, y), vec2(high.x, y)));
    }
    match circle {
        Some((centre, radius)) => ring(centre, radius, 3.0, RIM),
        None => outline(world, 3.0, RIM),
    }
}

pub fn walls(camera: &Camera, level: &Level) {
    for wall in level.walls().iter().filter(|wall| camera.sees(flat(wall.min), 14.0)) {
        let (plan, height) = (corners(flat(wall.min), flat(wall.max)), wall.max.z.to_f64() as f32);
        let [foot, top] = [0.0, height].map(|height| plan.map(|corner| camera.lifted(corner, height)));
        let [side, roof, edge] = if height > 1.0 { WALL } else { PLATFORM };
        let cast = foot.map(|corner| corner + vec2(0.16, 0.22) * height * camera.scale);
        quad(cast, BLACK.with_alpha(0.3));
        for (this, next) in (0..4).map(|corner| (corner, (corner + 1) % 4)) {
            quad([foot[this], foot[next], top[next], top[this]], side);
        }
        quad(top, roof);
        outline(top, 1.5, edge);
    }
}

pub fn borders(camera: &Camera, borders: &Borders) {
    for [from, to] in
        borders.lines.iter().map(|ends| ends.map(flat)).filter(|[from, _]| camera.sees(*from, 3.0))
    {
        let [from, to] = [from, to].map(|end| camera.to_screen(end));
        line(from, to, 0.5 * camera.scale, pen::VIOLET.with_alpha(0.08));
        line(from.lerp(to, 0.2), from.lerp(to, 0.8), 2.0, pen::VIOLET);
    }
}
