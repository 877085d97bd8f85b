//! What is always on the screen: the map, the score, kills, chat and health.

use macroquad::prelude::*;
use tickmesh_arena::{Level, Team};
use tickmesh_play::pen::{self, Face, MARGIN, Pen, disc, fill, gauge, line, panel, screen};
use tickmesh_play::widgets::{self, backing};

use super::{Camera, team_colour};
use crate::app::{App, Source};
use crate::borders::Borders;
use crate::playback::Playback;
use crate::scene::{Flash, Scene, flat, name_of};

const MAP: f32 = 160.0;
/// A map with more walls than this would be grey with them.
const MOST_MAPPED_WALLS: usize = 1_000;
const KILL_SHOWN_S: f64 = 6.0;

pub fn minimap(camera: &Camera, scene: &Scene, level: &Level, borders: Option<&Borders>) {
    let side = level.side().to_f64() as f32;
    let at = |point: Vec2| MARGIN + (vec2(point.x, side - point.y) / side).clamp(Vec2::ZERO, Vec2::ONE) * MAP;
    panel(Vec2::splat(MARGIN - 2.0), Vec2::splat(MAP + 4.0));
    for wall in level.walls().iter().filter(|_| level.walls().len() <= MOST_MAPPED_WALLS) {
        let [min, max] = [wall.min, wall.max].map(|corner| at(flat(corner)));
        fill(min.min(max), (max - min).abs(), pen::EDGE);
    }
    for [from, to] in borders.iter().flat_map(|borders| &borders.lines) {
        line(at(flat(*from)), at(flat(*to)), 1.0, pen::VIOLET);
    }
    let [near, far] = [Vec2::ZERO, screen()].map(|pixel| at(camera.to_world(pixel)));
    fill(near, far - near, WHITE.with_alpha(0.06));
    for (id, avatar) in scene.avatars().filter(|(id, avatar)| avatar.is_alive() || Some(*id) == scene.me) {
        let (radius, colour) =
            if Some(id) == scene.me { (3.0, WHITE) } else { (2.2, team_colour(avatar.team)) };
        disc(at(flat(avatar.position)), radius, colour);
    }
}

pub fn overlay(pen: &Pen, app: &App) {
    let scene = &app.scene;
    widgets::pain(strength(scene, |flash| matches!(flash, Flash::Pain)));
    score(pen, scene);
    kills(pen, scene);
    app.chat.draw(pen);
    vitals(pen, scene);
    if let Source::Recording(playback) = &app.source {
        timeline(pen, playback, app.paused);
    }
    if app.time_scale != 1.0 {
        let text = format!("time × {}", app.time_scale);
        pen.centred(&text, vec2(screen().x / 2.0, 80.0), Face::Mono(13), pen::WARM);
    }
}

/// How much is left of the newest flash of a kind, from 0 to 1.
fn strength(scene: &Scene, is_kind: fn(&Flash) -> bool) -> f32 {
    let newest = scene.flashes.iter().rfind(|(_, flash)| is_kind(flash));
    newest.map_or(0.0, |(at, flash)| (1.0 - (scene.now - at) / flash.seconds()).max(0.0) as f32)
}

fn score(pen: &Pen, scene: &Scene) {
    let Some(board) = scene.scoreboard() else { return };
    let top = vec2(screen().x / 2.0, MARGIN - 2.0);
    panel(top - vec2(84.0, 0.0), vec2(168.0, 44.0));
    for (team, x) in [(Team::Red, -42.0), (Team::Blue, 42.0)] {
        let (score, colour) = (board.scores[team as usize], team_colour(team));
        fill(top + vec2(x - 41.0, 41.0), vec2(82.0, 3.0), colour);
        pen.centred(&score.to_string(), top + vec2(x, 30.0), Face::Plain(26), colour);
    }
}

fn kills(pen: &Pen, scene: &Scene) {
    for (row, kill) in scene.kills.iter().enumerate() {
        let alpha = (kill.at + KILL_SHOWN_S - scene.now).clamp(0.0, 1.0) as f32;
        let [(killer, killers), (dead, deads)] = &kill.players;
        let end = vec2(screen().x - MARGIN, MARGIN + 14.0 + 20.0 * row as f32);
        let width = pen.width(&format!("{killer}{dead}"), Face::Plain(15)) + pen.width(" → ", Face::Mono(13));
        backing(end - vec2(width, 0.0), width, alpha);
        let end = pen.right(dead, end, Face::Plain(15), team_colour(*deads).with_alpha(alpha));
        let end = pen.right(" → ", end, Face::Mono(13), pen::DIM.with_alpha(alpha));
        pen.right(killer, end, Face::Plain(15), team_colour(*killers).with_alpha(alpha));
    }
}

fn vitals(pen: &Pen, scene: &Scene) {
    let Some((id, me)) = scene.me.zip(scene.my_avatar()) else { return };
    let score = format!("{} kills  {} deaths", me.kills, me.deaths);
    widgets::vitals(pen, (&name_of(id, &me.name), team_colour(me.team)), me.health, &score);
    if !me.is_alive() {
        pen.centred("Respawning", screen() * vec2(0.5, 0.38), Face::Plain(26), pen::INK);
    }
}

fn timeline(pen: &Pen, playback: &Playback, paused: bool) {
    let size = vec2(440.0, 54.0);
    let (corner, length) =
        (screen() - size - MARGIN + 2.0, playback.last.since(playback.first).max(1) as f64);
    let clock = |ticks: f64| {
        let seconds = ticks as u64 / u64::from(playback.rules.setup.tick_hz);
        format!("{}:{:02}", seconds / 60, seconds % 60)
    };
    let state = if paused {
        "paused"
    } else if playback.position < length {
        "playing"
    } else {
        "the end"
    };
    panel(corner, size);
    let text = format!("{} / {}  {state}", clock(playback.position), clock(length));
    pen.write(&text, corner + vec2(12.0, 23.0), Face::Mono(13), pen::INK);
    pen.right(&format!("tick {}", playback.tick()), corner + vec2(428.0, 23.0), Face::Mono(13), pen::DIM);
    gauge(corner + vec2(12.0, 33.0), vec2(416.0, 8.0), (playback.position / length) as f32, pen::SKY);
}

pub fn crosshair(scene: &Scene) {
    widgets::crosshair(mouse_position().into(), strength(scene, |flash| matches!(flash, Flash::Marker)));
}
