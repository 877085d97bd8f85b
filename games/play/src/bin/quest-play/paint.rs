//! Flat-shaded triangles that fade with distance.

use macroquad::models::{Mesh, Vertex, draw_mesh};
use macroquad::prelude::*;

/// The distance at which only the sky's colour is left, in metres.
pub const FOG: f32 = 300.0;
const SUN: Vec3 = vec3(-0.48, -0.28, 0.83);
/// Under what macroquad takes in one call.
const BATCH_VERTICES: usize = 3_000;

pub fn point(point: tickmesh_sim::Vec3) -> Vec3 {
    Vec3::from([point.x, point.y, point.z].map(|axis| axis.to_f64() as f32))
}

pub fn normal([a, b, c]: [Vec3; 3]) -> Vec3 {
    (b - a).cross(c - a).normalize_or_zero()
}

pub struct Painter {
    eye: Vec3,
    sky: Color,
    mesh: Mesh,
}

impl Painter {
    pub fn new(eye: Vec3, sky: Color) -> Self {
        Self { eye, sky, mesh: Mesh { vertices: Vec::new(), indices: Vec::new(), texture: None } }
    }

    pub fn triangle(&mut self, corners: [Vec3; 3], colour: u32) {
        // A level's triangles have two sides, so the light is that on the side that is seen.
        let normal = normal(corners);
        let light = 0.72 + 0.3 * normal.dot(SUN) * normal.dot(self.eye - corners[0]).signum();
        let lit = (Color::from_hex(colour).to_vec().truncate() * light).extend(1.0);
        for corner in corners {
            let colour = lit.lerp(self.sky.to_vec(), (corner.distance(self.eye) / FOG).min(1.0));
            self.mesh.indices.push(self.mesh.vertices.len() as u16);
            self.mesh.vertices.push(Vertex::new2(corner, Vec2::ZERO, Color::from_vec(colour)));
        }
        if self.mesh.vertices.len() >= BATCH_VERTICES {
            self.flush();
        }
    }

    /// A box that stands on `foot` in the frame `pose`. Its top is `taper` times as wide as its base.
    pub fn block(&mut self, pose: Mat4, foot: Vec3, size: Vec3, taper: f32, colour: u32) {
        let ring = |width: f32, z| {
            let corners = [(-width, -width), (width, -width), (width, width), (-width, width)];
            corners.map(|(x, y)| pose.transform_point3(foot + vec3(x, y, z) * size))
        };
        let (low, high) = (ring(0.5, 0.0), ring(0.5 * taper, 1.0));
        let sides =
            [(0, 1), (1, 2), (2, 3), (3, 0)].map(|(from, to)| [low[from], low[to], high[to], high[from]]);
        for [a, b, c, d] in sides.into_iter().chain([low, high]) {
            self.triangle([a, b, c], colour);
            self.triangle([a, c, d], colour);
        }
    }

    pub fn flush(&mut self) {
        draw_mesh(&self.mesh);
        self.mesh.vertices.clear();
        self.mesh.indices.clear();
    }
}
