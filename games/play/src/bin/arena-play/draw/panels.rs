//! What covers the middle of the screen: the scoreboard, the keys, and word of a connection's start or end.

use macroquad::prelude::*;
use tickmesh_arena::Team;
use tickmesh_play::pen::{self, Face, Pen, fill, gauge};
use tickmesh_play::widgets::{banner, centred_panel, help};

use super::team_colour;
use crate::app::{App, Source};
use crate::scene::{Scene, name_of};

const KEYS_IN_PLAY: &[(&str, &str)] = &[
    ("W A S D", "walk"),
    ("Space", "jump"),
    ("Left, right button", "rifle, rocket"),
    ("Enter, T", "chat with all, with the team"),
    ("F2", "netgraph"),
    ("F3", "prediction"),
    ("F4", "interpolation: fixed, adaptive, off"),
    ("F5", "hitboxes: amber as rewound, green as seen"),
    ("F6", "shard borders"),
];
const KEYS_IN_PLAYBACK: &[(&str, &str)] =
    &[("Space", "pause"), ("← →", "5 s back, forward"), ("N", "follow the next player")];
const KEYS_ALWAYS: &[(&str, &str)] =
    &[("Tab", "scoreboard"), ("Wheel", "zoom"), ("- +", "time scale"), ("F1", "this list"), ("Esc", "leave")];

pub fn draw(pen: &Pen, app: &App) {
    if let Some(why) = &app.failure {
        banner(pen, &why.to_string(), pen::BAD);
    } else if app.shows_help {
        let keys = if matches!(app.source, Source::Live(_)) { KEYS_IN_PLAY } else { KEYS_IN_PLAYBACK };
        help(pen, &[keys, KEYS_ALWAYS].concat());
    } else if is_key_down(KeyCode::Tab) {
        scoreboard(pen, &app.scene);
    } else if app.scene.my_place().is_none() {
        let text = if matches!(app.source, Source::Live(_)) { "Connecting" } else { "Nobody is playing" };
        banner(pen, text, pen::INK);
    }
}

fn scoreboard(pen: &Pen, scene: &Scene) {
    const LISTED: usize = 12;
    let corner = centred_panel(vec2(560.0, 460.0));
    let board = scene.scoreboard().cloned().unwrap_or_default();
    for (team, title, x) in [(Team::Red, "Red", 24.0), (Team::Blue, "Blue", 296.0)] {
        let (at, colour) = (corner + vec2(x, 44.0), team_colour(team));
        pen.write(title, at, Face::Plain(26), colour);
        pen.right(&board.scores[team as usize].to_string(), at + vec2(240.0, 0.0), Face::Plain(26), colour);
        fill(at + vec2(0.0, 10.0), vec2(240.0, 2.0), colour);
        let mut players: Vec<_> = scene.avatars().filter(|(_, avatar)| avatar.team == team).collect();
        players.sort_by_key(|(id, avatar)| (Some(*id) != scene.me, avatar.name.is_empty(), avatar.name, *id));
        for (row, (id, avatar)) in players.iter().take(LISTED).enumerate() {
            let at = at + vec2(0.0, 34.0 + 20.0 * row as f32);
            let ink = if avatar.is_alive() { pen::INK } else { pen::DIM };
            pen.write(&name_of(*id, &avatar.name), at, Face::Plain(15), ink);
            gauge(at + vec2(180.0, -7.0), vec2(60.0, 4.0), f32::from(avatar.health) / 100.0, colour);
        }
        pen.write(&format!("{} in view", players.len()), at + vec2(0.0, 278.0), Face::Plain(13), pen::DIM);
    }
    pen.write("Most kills", corner + vec2(24.0, 360.0), Face::Plain(13), pen::WARM);
    fill(corner + vec2(24.0, 368.0), vec2(512.0, 1.0), pen::EDGE);
    for (row, leader) in board.top.iter().filter(|leader| leader.kills > 0).enumerate() {
        let at = corner + vec2(24.0, 392.0 + 22.0 * row as f32);
        let name = if leader.name.is_empty() { "a bot" } else { leader.name.as_str() };
        pen.write(name, at, Face::Plain(15), team_colour(leader.team));
        pen.right(&leader.kills.to_string(), at + vec2(512.0, 0.0), Face::Plain(15), pen::INK);
    }
}
