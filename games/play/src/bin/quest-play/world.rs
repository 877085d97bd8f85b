//! The world in 3D: the level, the entities and the events.

use macroquad::prelude::*;
use tickmesh_play::pen;
use tickmesh_quest::land::VILLAGE;
use tickmesh_quest::{EYE, Entity, Event, Hero};
use tickmesh_sim::{Capsule, Fixed, Game, Ray, State};

use crate::controls::Controls;
use crate::paint::{FOG, Painter, normal, point};
use crate::scene::Scene;

/// The sky, the ground, raised floors and walls.
const VILLAGE_COLOURS: [u32; 4] = [0x9cc4e4, 0x5c8f4a, 0xa8705a, 0xe6d8bc];
const DUNGEON_COLOURS: [u32; 4] = [0x0d0b16, 0x3a3648, 0x6a5a78, 0x77708c];
const TIMBER: u32 = 0x8a5a32;
const DARK: u32 = 0x2a2630;

/// How far `ray` goes before a sphere of `radius` on it meets the level.
pub fn clearance(scene: &Scene, ray: &Ray, radius: Fixed) -> Fixed {
    let hit =
        scene.rules.game.level(scene.me.layer).and_then(|level| level.cast(ray, Capsule::sphere(radius)));
    hit.map_or(ray.length, |hit| hit.distance)
}

/// At the hero's eye, or behind and above it as far as the level allows.
pub fn camera(scene: &Scene, controls: &Controls) -> Camera3D {
    let (aim, length) = (controls.input.aim(), Fixed::int(controls.distance as i32));
    let direction = (EYE * Fixed::ratio(1, 8) - aim).normalised();
    let back = Ray { origin: scene.me.position + EYE, direction, length };
    let position = point(back.at(clearance(scene, &back, Fixed::ratio(1, 4))));
    Camera3D {
        position,
        target: position + point(aim),
        fovy: 1.05,
        z_near: 0.1,
        z_far: 2.0 * FOG,
        ..Camera3D::default()
    }
}

pub fn draw(camera: &Camera3D, scene: &Scene, flashes: &[(Event, f32)]) {
    let (me, land) = (&scene.me, &scene.rules.game.land);
    let [sky, ground, raised, wall] = if me.layer == 0 { VILLAGE_COLOURS } else { DUNGEON_COLOURS };
    clear_background(Color::from_hex(sky));
    set_camera(camera);
    let mut painter = Painter::new(camera.position, Color::from_hex(sky));
    let (area, own_corner) = land.area(me.layer, me.position);
    let is_near = |corner| point(corner).distance(point(own_corner)) < FOG + VILLAGE as f32;
    for corner in land.corners().filter(|&it| if me.layer == 0 { is_near(it) } else { it == own_corner }) {
        for triangle in area.mesh.triangles() {
            let corners = triangle.map(|it| point(it + corner));
            let colour = match (normal(corners).z.abs() > 0.7, corners.iter().any(|it| it.z < 0.1)) {
                (true, true) => ground,
                (true, false) => raised,
                (false, _) => wall,
            };
            painter.triangle(corners, colour);
        }
    }
    // Monsters and heroes walk through each other, and a head at the camera would fill the screen.
    let clears = |feet, metres| camera.position.distance(point(feet + EYE)) > metres;
    for (_, entity) in scene.entities.iter().filter(|(_, it)| it.position().is_some_and(|at| clears(at, 0.6)))
    {
        model(&mut painter, scene, entity);
    }
    if clears(me.position, 1.8) {
        model(&mut painter, scene, &me.clone().into());
    }
    painter.flush();
    tiles(scene);
    for &(event, left) in flashes {
        match event {
            // From under the eye, or the shooter would see the arrow end on.
            Event::Shot(from, to) => {
                draw_line_3d(point(from) - Vec3::Z * 0.25, point(to), WHITE.with_alpha(left))
            }
            Event::Burst(at) => {
                draw_sphere(point(at), 3.0 - 2.0 * left * left, None, ORANGE.with_alpha(0.5 * left))
            }
            Event::Hit(..) => {}
        }
    }
    set_default_camera();
}

/// The grid of tiles around the hero, which also shows movement over plain ground, and the tile to build on.
fn tiles(scene: &Scene) {
    let (centre, side) =
        (point(scene.tile().centre()) + Vec3::Z * 0.02, scene.rules.geometry.side.to_f64() as f32);
    let inside = |at: Vec3| at.clamp(Vec3::ZERO, Vec3::splat(side));
    for (along, across) in [(Vec3::X, Vec3::Y), (Vec3::Y, Vec3::X)] {
        let line = |offset: f32, half_length: f32, colour| {
            let middle = centre + across * offset;
            draw_line_3d(inside(middle - along * half_length), inside(middle + along * half_length), colour);
        };
        if scene.me.layer == 0 {
            [-1.0, 1.0].into_iter().for_each(|offset| line(offset, 1.0, pen::WARM));
        }
        (-25..=25_i8).step_by(2).for_each(|offset| line(offset.into(), 25.0, BLACK.with_alpha(0.12)));
    }
}

pub fn hero_colour(me: &Hero, hero: &Hero) -> u32 {
    if !hero.is_present {
        0x93a0bc
    } else if hero.party != 0 && hero.party == me.party {
        0x58a6ff
    } else if hero.clan != 0 && hero.clan == me.clan {
        0x4ade9b
    } else {
        0xffc455
    }
}

/// The sizes are those of the shapes in `Quest::class`.
fn model(painter: &mut Painter, scene: &Scene, entity: &Entity) {
    let Some(position) = entity.position().map(point) else { return };
    let yaw = scene.rules.game.facing(entity).map_or(0.0, |yaw| point(yaw.direction()).truncate().to_angle());
    let pose = Mat4::from_rotation_translation(Quat::from_rotation_z(yaw), position);
    let mut block = |foot: [f32; 3], size: [f32; 3], taper, colour| {
        painter.block(pose, foot.into(), size.into(), taper, colour)
    };
    let mut person = |clothes, skin| {
        block([0.0, -0.15, 0.0], [0.22, 0.2, 0.65], 1.0, DARK);
        block([0.0, 0.15, 0.0], [0.22, 0.2, 0.65], 1.0, DARK);
        block([0.0, 0.0, 0.65], [0.34, 0.52, 0.73], 1.35, clothes);
        block([0.0, 0.0, 1.42], [0.36; 3], 1.0, skin);
        block([0.18, 0.0, 1.6], [0.02, 0.26, 0.06], 1.0, DARK);
    };
    match entity {
        Entity::Hero(hero) => person(hero_colour(&scene.me, hero), 0xf2c9a0),
        Entity::Monster(_) => person(0xb8323c, 0x9ab85a),
        Entity::Fireball(_) => draw_sphere(position, 0.25, None, ORANGE),
        Entity::Door(door) if door.is_open => block([-0.7, 0.75, 0.0], [0.1, 1.5, 2.5], 1.0, TIMBER),
        Entity::Door(_) => block([0.0; 3], [1.5, 0.3, 2.5], 1.0, TIMBER),
        Entity::Platform(_) => block([0.0; 3], [4.0, 4.0, 0.25], 1.0, 0x6fb8c9),
        Entity::Cart(_) => {
            block([0.0, 0.0, 0.2], [3.0, 1.6, 0.3], 1.0, TIMBER);
            block([1.4, 0.0, 0.5], [0.2, 1.6, 0.4], 0.8, 0xb8323c);
            for (x, y) in [(-1.0, -0.85), (-1.0, 0.85), (1.0, -0.85), (1.0, 0.85)] {
                block([x, y, 0.0], [0.6, 0.12, 0.6], 1.0, DARK);
            }
        }
        Entity::Wall(_) => block([0.0; 3], [2.0, 2.0, 3.0], 1.0, 0xb9925e),
        Entity::Chest(_) => {
            block([0.0; 3], [1.0, 0.7, 0.42], 1.0, TIMBER);
            block([0.0, 0.0, 0.42], [1.0, 0.7, 0.18], 0.8, 0xffc455);
        }
        Entity::Tree(_) => {
            block([0.0; 3], [1.0, 1.0, 9.0], 1.0, TIMBER);
            for (z, width) in [(3.5, 8.0), (6.0, 6.5), (8.5, 4.5)] {
                block([0.0, 0.0, z], [width, width, 5.0], 0.0, 0x2f7040);
            }
        }
        Entity::Party(_) => {}
    }
}
