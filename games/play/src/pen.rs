//! Colours, type and the few shapes that everything is made of.

use macroquad::models::{Mesh, Vertex, draw_mesh};
use macroquad::prelude::*;

pub const VOID: Color = Color::from_hex(0x07090f);
pub const PANEL: Color = Color::new(0.03, 0.04, 0.07, 0.96);
pub const EDGE: Color = Color::from_hex(0x2b3650);
pub const INK: Color = Color::from_hex(0xeef2fa);
pub const DIM: Color = Color::from_hex(0x93a0bc);
pub const GOOD: Color = Color::from_hex(0x4ade9b);
pub const WARM: Color = Color::from_hex(0xffc455);
pub const BAD: Color = Color::from_hex(0xff4d62);
pub const VIOLET: Color = Color::from_hex(0xb58cff);
pub const SKY: Color = Color::from_hex(0x4cb4ff);

/// From the edge of the screen to what is written on it.
pub const MARGIN: f32 = 16.0;

pub fn screen() -> Vec2 {
    vec2(screen_width(), screen_height())
}

/// A typeface, and its size in pixels.
#[derive(Clone, Copy)]
pub enum Face {
    Plain(u16),
    Mono(u16),
}

pub struct Pen {
    plain: Font,
    mono: Font,
}

impl Pen {
    pub fn load() -> Self {
        let load = |bytes| load_ttf_font_from_bytes(bytes).expect("the fonts are built in");
        Self {
            plain: load(epaint_default_fonts::UBUNTU_LIGHT),
            mono: load(epaint_default_fonts::HACK_REGULAR),
        }
    }

    fn font(&self, face: Face) -> (Option<&Font>, u16) {
        match face {
            Face::Plain(size) => (Some(&self.plain), size),
            Face::Mono(size) => (Some(&self.mono), size),
        }
    }

    pub fn width(&self, text: &str, face: Face) -> f32 {
        let (font, size) = self.font(face);
        measure_text(text, font, size, 1.0).width
    }

    /// Writes from `at`, which is on the baseline. Returns where the text ends.
    pub fn write(&self, text: &str, at: Vec2, face: Face, color: Color) -> Vec2 {
        let ((font, font_size), Vec2 { x, y }) = (self.font(face), at.round());
        let params = TextParams { font, font_size, color, ..TextParams::default() };
        if matches!(face, Face::Plain(_)) {
            // The face is light, and twice over it holds up against the game behind it.
            draw_text_ex(text, x, y, params.clone());
        }
        at + vec2(draw_text_ex(text, x, y, params).width, 0.0)
    }

    pub fn centred(&self, text: &str, at: Vec2, face: Face, colour: Color) {
        self.write(text, at - vec2(self.width(text, face) / 2.0, 0.0), face, colour);
    }

    /// Writes up to `at`. Returns where the text starts.
    pub fn right(&self, text: &str, at: Vec2, face: Face, colour: Color) -> Vec2 {
        let start = at - vec2(self.width(text, face), 0.0);
        self.write(text, start, face, colour);
        start
    }
}

pub fn fill(corner: Vec2, size: Vec2, colour: Color) {
    draw_rectangle(corner.x, corner.y, size.x, size.y, colour);
}

/// A bar whose left `share`, from 0 to 1, is filled.
pub fn gauge(corner: Vec2, size: Vec2, share: f32, colour: Color) {
    fill(corner, size, EDGE);
    fill(corner, size * vec2(share, 1.0), colour);
}

pub fn panel(corner: Vec2, size: Vec2) {
    let corner = corner.round();
    fill(corner, size, PANEL);
    draw_rectangle_lines(corner.x, corner.y, size.x, size.y, 2.0, EDGE);
}

pub fn line(from: Vec2, to: Vec2, thickness: f32, colour: Color) {
    draw_line(from.x, from.y, to.x, to.y, thickness, colour);
}

pub fn outline(corners: [Vec2; 4], thickness: f32, colour: Color) {
    (0..4).for_each(|side| line(corners[side], corners[(side + 1) % 4], thickness, colour));
}

pub fn quad([a, b, c, d]: [Vec2; 4], colour: Color) {
    draw_triangle(a, b, c, colour);
    draw_triangle(a, c, d, colour);
}

pub fn disc(centre: Vec2, radius: f32, colour: Color) {
    draw_poly(centre.x, centre.y, (radius as u8).clamp(12, 96), radius, 0.0, colour);
}

pub fn ring(centre: Vec2, radius: f32, thickness: f32, colour: Color) {
    draw_poly_lines(centre.x, centre.y, (radius as u8).clamp(24, 96), radius, 0.0, thickness, colour);
}

/// A light that fades to nothing at `radius`.
pub fn glow(centre: Vec2, radius: f32, colour: Color) {
    const SIDES: u16 = 24;
    let vertex = |at: Vec2, colour| Vertex::new(at.x, at.y, 0.0, 0.0, 0.0, colour);
    let rim =
        (0..SIDES).map(|side| Vec2::from_angle(std::f32::consts::TAU * f32::from(side) / f32::from(SIDES)));
    let rim = rim.map(|way| vertex(centre + way * radius, colour.with_alpha(0.0)));
    let indices = (0..SIDES).flat_map(|side| [SIDES, side, (side + 1) % SIDES]).collect();
    draw_mesh(&Mesh { vertices: rim.chain([vertex(centre, colour)]).collect(), indices, texture: None });
}
