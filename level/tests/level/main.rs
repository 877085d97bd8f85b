//! The level kit, through its public API.

mod collision;
mod controller;
mod files;
mod navmesh;
mod village;

use tickmesh_level::{Controller, Mesh};
use tickmesh_sim::{Fixed, Vec3};

const PERSON: Controller = Controller::new(Fixed::ratio(2, 5), Fixed::ratio(9, 5));
const FAR: Vec3 = Vec3::int(16_000, -16_000, 300);

fn metres(value: f64) -> Fixed {
    Fixed::from_raw((value * 65_536.0).round() as i32)
}

fn at(x: f64, y: f64, z: f64) -> Vec3 {
    [x, y, z].map(metres).into()
}

/// A floor at z = 0, 40 m square, with boxes on it.
fn floor_with(boxes: &[(Vec3, Vec3)]) -> Mesh {
    let mut mesh = Mesh::cuboid(Vec3::int(-20, -20, -1), Vec3::int(20, 20, 0));
    for &(min, max) in boxes {
        mesh.extend(&Mesh::cuboid(min, max));
    }
    mesh
}

fn dungeon() -> Mesh {
    let folder = std::env::var("TICKMESH_LEVELS").expect("TICKMESH_LEVELS names the folder of dungeon.obj");
    Mesh::load(format!("{folder}/dungeon.obj")).unwrap()
}

#[track_caller]
fn assert_near(found: Vec3, expected: Vec3, tolerance: f64) {
    assert!(found.is_within(metres(tolerance), expected), "{found:?} is not near {expected:?}");
}
