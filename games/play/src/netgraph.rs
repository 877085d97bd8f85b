//! The link's figures, and a bar for each datagram: those from the server upward, those to it downward.

use std::time::Duration;

use macroquad::prelude::*;
use tickmesh::client::{Contents, Datagram, Traffic};
use tickmesh_sim::Game;

use crate::live::Live;
use crate::pen::{self, Face, MARGIN, Pen, fill, panel, screen};

const SIZE: Vec2 = vec2(440.0, 226.0);
const PLOT_WIDTH: f32 = 416.0;
const UP: f32 = 64.0;
const DOWN: f32 = 22.0;
/// The time that the plot spans.
const SPAN: Duration = Duration::from_secs(3);
const FACE: Face = Face::Mono(12);
const PARTS: [(&str, Color); 5] = [
    ("header", Color::from_hex(0x566a9c)),
    ("self", pen::GOOD),
    ("others", pen::SKY),
    ("spawns", pen::VIOLET),
    ("messages", pen::INK),
];

fn parts(contents: &Contents) -> [usize; 5] {
    [contents.overhead, contents.avatar, contents.updates, contents.spawns, contents.messages]
}

pub fn draw<G: Game>(pen: &Pen, live: &Live<G>, fps: f32) {
    let (client, now) = (&live.client, live.now);
    let Some(traffic) = client.traffic().filter(|_| live.shows_netgraph) else { return };
    let (stats, real, corner) = (client.stats(), traffic.throughput(now), screen() - SIZE - MARGIN + 2.0);
    let (pace, delay) = (stats.pace, client.interpolation(now).as_millis());
    let percent =
        |share: f32| (format!("{:.0}%", share * 100.0), if share < 0.02 { pen::INK } else { pen::BAD });
    let plain = |text: String| (text, pen::INK);
    let kept = |real: f32, granted: u16| {
        (format!("{real:.0}/{granted}"), if real >= 0.9 * f32::from(granted) { pen::INK } else { pen::WARM })
    };
    let flow = |bytes: f32, packets: f32| plain(format!("{:.1} kB/s {packets:3.0}/s", bytes / 1_000.0));
    let tick_hz = client.rules().map_or(0, |rules| rules.setup.tick_hz);
    let prediction = if client.config().predict { stats.mispredictions.to_string() } else { "off".into() };
    let rows = [
        [
            ("ping", plain(format!("{} ±{} ms", stats.ping.as_millis(), stats.jitter.as_millis()))),
            ("fps", plain(format!("{fps:.0}"))),
            ("tick", kept(real.tick_hz, tick_hz)),
        ],
        [
            ("in", flow(real.bytes_in, real.packets_in)),
            ("loss", percent(stats.loss_in)),
            ("updaterate", kept(real.update_hz, pace.update_hz)),
        ],
        [
            ("out", flow(real.bytes_out, real.packets_out)),
            ("loss", percent(stats.loss_out)),
            ("cmdrate", kept(real.command_hz, pace.command_hz)),
        ],
        [
            ("lerp", plain(format!("{} {delay} ms", live.interpolation()))),
            ("choke", percent(stats.choke)),
            ("mispredicted", plain(prediction)),
        ],
    ];
    panel(corner, SIZE);
    for (row, cells) in rows.iter().enumerate() {
        for ((label, (value, colour)), (left, right)) in
            cells.iter().zip([(12.0, 166.0), (186.0, 264.0), (284.0, 428.0)])
        {
            let y = 22.0 + 18.0 * row as f32;
            pen.write(label, corner + vec2(left, y), FACE, pen::DIM);
            pen.right(value, corner + vec2(right, y), FACE, *colour);
        }
    }
    plot(pen, corner + vec2(12.0, 106.0 + UP), traffic, now);
    let mut at = corner + vec2(12.0, SIZE.y - 12.0);
    for (label, colour) in PARTS.into_iter().chain([("lost", pen::BAD), ("choked", pen::WARM)]) {
        fill(at - vec2(0.0, 7.0), Vec2::splat(7.0), colour);
        at = pen.write(label, at + vec2(10.0, 0.0), Face::Mono(11), pen::DIM) + vec2(11.0, 0.0);
    }
}

/// `origin` is the left end of the line between the two directions.
fn plot(pen: &Pen, origin: Vec2, traffic: &Traffic, now: Duration) {
    let is_recent = |datagram: &&Datagram| now.saturating_sub(datagram.at) < SPAN;
    let largest = traffic.received().filter(is_recent).map(|it| it.contents.total()).max().unwrap_or(0);
    let full_bytes = largest.div_ceil(150).max(1) * 150;
    let x = |it: &Datagram| {
        (origin.x + (PLOT_WIDTH - 3.0) * (1.0 - now.saturating_sub(it.at).div_duration_f32(SPAN))).round()
    };
    let bar = |datagram: &Datagram, sign: f32, room: f32| {
        let mut from = 0.0_f32;
        for (bytes, (_, colour)) in parts(&datagram.contents).into_iter().zip(PARTS) {
            let to = (from + bytes as f32 * UP / full_bytes as f32).min(room);
            fill(vec2(x(datagram), origin.y + sign * (1.0 + from)), vec2(3.0, sign * (to - from)), colour);
            from = to;
        }
    };
    for y in [0.0, UP] {
        fill(origin - vec2(0.0, y + 0.5), vec2(PLOT_WIDTH, 1.0), pen::EDGE);
    }
    pen.write(&format!("{full_bytes} B"), origin - vec2(0.0, UP + 6.0), Face::Mono(11), pen::DIM);
    let legend = "last 3 s: in above, out below";
    pen.right(legend, origin + vec2(PLOT_WIDTH, -UP - 6.0), Face::Mono(11), pen::DIM);
    for datagram in traffic.received().filter(is_recent) {
        bar(datagram, -1.0, UP);
        if datagram.skipped > 0 {
            fill(vec2(x(datagram) - 3.0, origin.y - UP), vec2(1.0, UP), pen::BAD);
        }
        if datagram.choked {
            fill(vec2(x(datagram), origin.y - UP), Vec2::splat(3.0), pen::WARM);
        }
    }
    traffic.sent().filter(is_recent).for_each(|datagram| bar(datagram, 1.0, DOWN));
}
