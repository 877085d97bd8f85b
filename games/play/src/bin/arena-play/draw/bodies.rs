//! Entities, and the flashes of their fights.

use macroquad::prelude::*;
use tickmesh_arena::{Avatar, Entity, Rocket};
use tickmesh_play::pen::{self, Face, Pen, disc, fill, glow, line, ring};
use tickmesh_sim::{Angle, State};

use super::{Camera, team_colour};
use crate::borders::Borders;
use crate::scene::{Flash, Scene, flat, name_of};

/// A little more than the hitbox's half width, since that has corners.
const BODY: f32 = 0.46;
/// Names are left out when a metre has fewer pixels.
const LEGIBLE_SCALE: f32 = 12.0;

/// A direction on the screen.
fn facing(yaw: Angle) -> Vec2 {
    flat(yaw.direction()) * vec2(1.0, -1.0)
}

pub fn entities(camera: &Camera, scene: &Scene) {
    let metre = camera.scale;
    for (id, entity) in &scene.entities {
        let Some(place) = entity.position().map(flat).filter(|&place| camera.sees(place, 4.0)) else {
            continue;
        };
        let at = camera.to_screen(place);
        match entity {
            Entity::Avatar(body) => avatar(at, metre, body, Some(*id) == scene.me),
            Entity::Rocket(rocket) => {
                let back = -facing(rocket.yaw) * metre;
                for puff in (1..10).map(|puff| puff as f32 / 10.0) {
                    let colour = pen::WARM.with_alpha(0.4 * (1.0 - puff));
                    disc(at + back * puff * 3.0, metre * (0.12 + 0.14 * puff), colour);
                }
                glow(at, metre * 1.4, pen::WARM.with_alpha(0.45));
                line(at, at + back * 0.6, metre * 0.24, team_colour(rocket.team));
                disc(at, metre * 0.13, WHITE);
            }
            Entity::Pickup(pickup) if pickup.available => {
                let arm = metre * (0.36 + 0.04 * (scene.now * 4.0).sin() as f32);
                glow(at, metre * 1.8, pen::GOOD.with_alpha(0.3));
                ring(at, metre * 0.65, 1.5, pen::GOOD);
                for way in [Vec2::X, Vec2::Y] {
                    line(at - way * arm, at + way * arm, arm * 0.6, pen::GOOD);
                }
            }
            Entity::Pickup(_) => ring(at, metre * 0.65, 1.5, pen::GOOD.with_alpha(0.2)),
            Entity::Prop(prop) => {
                let half = facing(prop.yaw) * metre * 0.35;
                line(at - half, at + half, metre * 0.7, pen::EDGE);
            }
            Entity::Spectator(_) => ring(at, metre * BODY, 1.5, pen::DIM),
            Entity::Scoreboard(_) => {}
        }
    }
}

fn avatar(at: Vec2, metre: f32, avatar: &Avatar, is_me: bool) {
    let (colour, height) = (team_colour(avatar.team), avatar.position.z.to_f64() as f32);
    let radius = metre * BODY * (1.0 + 0.25 * height.max(0.0));
    if !avatar.is_alive() {
        for arm in [vec2(0.7, 0.7), vec2(0.7, -0.7)].map(|way| way * radius) {
            line(at - arm, at + arm, metre * 0.14, colour.with_alpha(0.45));
        }
        return;
    }
    disc(at + vec2(0.12, 0.16) * metre * (1.0 + 2.0 * height), metre * BODY, BLACK.with_alpha(0.4));
    glow(at, radius * 3.6, colour.with_alpha(0.26));
    line(at, at + facing(avatar.yaw) * radius * 1.9, radius * 0.42, pen::INK);
    disc(at, radius, if is_me { WHITE } else { colour });
    disc(at, radius * 0.74, if is_me { colour } else { pen::VOID.with_alpha(0.45) });
}

/// Names, health and, with the borders shown, the worker whose range each avatar is in.
pub fn labels(pen: &Pen, camera: &Camera, scene: &Scene, borders: Option<&Borders>) {
    let is_shown =
        |it: &Avatar| it.is_alive() && camera.scale >= LEGIBLE_SCALE && camera.sees(flat(it.position), 2.0);
    for (id, avatar) in scene.avatars().filter(|(_, it)| is_shown(it)) {
        let (at, above) = (camera.to_screen(flat(avatar.position)), vec2(0.0, camera.scale * 0.95));
        let (bar, colour) = (at - above - vec2(14.0, 3.0), team_colour(avatar.team));
        fill(bar, vec2(28.0, 3.0), BLACK.with_alpha(0.6));
        fill(bar, vec2(0.28 * f32::from(avatar.health), 3.0), colour);
        let name = name_of(id, &avatar.name);
        pen.centred(&name, at - above - vec2(0.0, 8.0), Face::Plain(13), pen::INK.with_alpha(0.8));
        if let Some(borders) = borders {
            let text = format!("w{}", borders.owner(avatar.position));
            pen.centred(&text, at + above + vec2(0.0, 9.0), Face::Mono(12), pen::VIOLET);
        }
    }
}

pub fn flashes(camera: &Camera, scene: &Scene) {
    let metre = camera.scale;
    for (began, flash) in &scene.flashes {
        let age = ((scene.now - began) / flash.seconds()) as f32;
        let (left, spread) = (1.0 - age, 1.0 - (1.0 - age).powi(3));
        match *flash {
            _ if left <= 0.0 => {}
            Flash::Tracer { from, to, team } => {
                let [from, to] = [from.move_towards(to, 0.9), to].map(|end| camera.to_screen(end));
                line(from, to, 5.0, team_colour(team).with_alpha(0.45 * left));
                line(from.lerp(to, age * age), to, 1.5, WHITE.with_alpha(left));
                glow(from, metre * 0.9, pen::WARM.with_alpha(0.9 * left * left));
                sparks(to, metre * 0.7 * spread, 5, pen::WARM.with_alpha(left));
            }
            Flash::Blast(place) => {
                let (at, radius) =
                    (camera.to_screen(place), Rocket::BLAST_RADIUS.to_f64() as f32 * metre * spread);
                glow(at, radius * 1.2, Color::new(1.0, 0.45 + 0.4 * left, 0.2, 0.9 * left));
                ring(at, radius, 2.0, pen::WARM.with_alpha(0.8 * left));
                sparks(at, radius * 0.85, 14, WHITE.with_alpha(left));
            }
            Flash::Wound { place, team, fatal } => {
                let (reach, count) = if fatal { (2.4, 16) } else { (1.2, 8) };
                let colour = team_colour(team).with_alpha(left);
                sparks(camera.to_screen(place), metre * reach * spread, count, colour);
            }
            Flash::Rewound { server, seen } => {
                let side = Avatar::HITBOX.half_width.to_f64() as f32 * 2.0 * metre;
                let corner = |place| camera.to_screen(place) - side / 2.0;
                let (alpha, Vec2 { x, y }) = ((left * 2.0).min(1.0), corner(server));
                if let Some(seen) = seen {
                    fill(corner(seen), Vec2::splat(side), pen::GOOD.with_alpha(0.3 * alpha));
                }
                draw_rectangle_lines(x, y, side, side, 3.0, pen::WARM.with_alpha(alpha));
            }
            Flash::Marker | Flash::Pain => {}
        }
    }
}

/// Streaks that fly out from `centre`, evenly but not regularly.
fn sparks(centre: Vec2, reach: f32, count: u8, colour: Color) {
    const GOLDEN_ANGLE: f32 = 2.399_963;
    for spark in (0..count).map(f32::from) {
        let tip = Vec2::from_angle(spark * GOLDEN_ANGLE) * reach * (0.55 + 0.45 * (spark * 0.37).fract());
        line(centre + tip * 0.72, centre + tip, 2.0, colour);
    }
}
