//! Compares the controller with rapier's on the same moves, and times rays, baking and path search.
//!
//! `cargo bench -p tickmesh-level --features bench-rapier -- [LEVEL]`

#[path = "../tests/level/village.rs"]
mod village;

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use rapier3d::control::{CharacterAutostep, CharacterLength, KinematicCharacterController};
use rapier3d::prelude::{ColliderBuilder, PhysicsWorld, Pose, SharedShape, TriMeshFlags, Vector};
use tickmesh_level::{Controller, Level, Mesh, NavMesh};
use tickmesh_sim::{Capsule, Collider, Fixed, Random, Ray, Vec3};

const PERSON: Controller = Controller::new(Fixed::ratio(2, 5), Fixed::ratio(9, 5));
/// 4.5 m/s at 30 ticks a second.
const STRIDE: Fixed = Fixed::ratio(15, 100);
/// Rapier's controller wants a gap of this size, so both get it.
const GAP: Fixed = Fixed::ratio(1, 100);

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().skip(1).find(|argument| !argument.starts_with("--"));
    let mesh = path.map_or_else(|| Ok(village::village()), Mesh::load).map_err(|error| error.to_string())?;
    let started = Instant::now();
    let navmesh = NavMesh::bake(&mesh, &PERSON)?;
    println!("{mesh:?}, {navmesh:?}, baked in {:.0?}", started.elapsed());

    let mut random = Random::new(1);
    let pairs: Vec<_> = (0..10_000).map(|_| [(); 2].map(|()| navmesh.random_point(&mut random))).collect();
    println!("path: {:.2} µs", time(&pairs, |&[from, to]| navmesh.path::<4>(from, to)).0);
    time_rays(&mesh, &pairs);

    let moves = record(&Level::new(&mesh), &pairs[..200]);
    for offset in [Vec3::ZERO, Vec3::int(16_000, 16_000, 0)] {
        let moves: Vec<_> = moves.iter().map(|&(feet, motion)| (feet + offset, motion)).collect();
        println!("{} moves at {offset:?}", moves.len());
        compare(&mesh.translated(offset), &moves);
    }
    Ok(())
}

/// Microseconds for each input in the fastest of five passes, and the results.
fn time<I, O>(inputs: &[I], run: impl Fn(&I) -> O) -> (f64, Vec<O>) {
    let (mut least, mut results) = (f64::MAX, Vec::with_capacity(inputs.len()));
    for _ in 0..5 {
        results.clear();
        let started = Instant::now();
        results.extend(inputs.iter().map(|input| black_box(run(input))));
        least = least.min(started.elapsed().as_secs_f64());
    }
    (least * 1e6 / inputs.len() as f64, results)
}

/// Lines of sight of 60 m, over enough copies of the mesh to make 150,000 triangles.
fn time_rays(mesh: &Mesh, pairs: &[[Vec3; 2]]) {
    let (size, copies) =
        (mesh.bounds().max - mesh.bounds().min, 150_000_usize.div_ceil(mesh.triangles().len()));
    let place =
        |n: usize| Vec3::new(size.x * (n % copies % 8) as i32, size.y * (n % copies / 8) as i32, Fixed::ZERO);
    let mut world = Mesh::default();
    for copy in 0..copies {
        world.extend(&mesh.translated(place(copy)));
    }
    let ray = |(n, &[from, to]): (usize, &[Vec3; 2])| Ray {
        origin: from + place(n) + up(Fixed::ratio(3, 2)),
        direction: (to - from).normalised(),
        length: Fixed::int(60),
    };
    let (level, rays) = (Level::new(&world), pairs.iter().enumerate().map(ray).collect::<Vec<_>>());
    println!("ray over {world:?}: {:.2} µs", time(&rays, |ray| level.cast(ray, Capsule::POINT)).0);
}

/// The feet and motion of each tick on the ground, in walks that head straight from one point toward another.
fn record(level: &Level, pairs: &[[Vec3; 2]]) -> Vec<(Vec3, Vec3)> {
    let mut moves = Vec::new();
    for &[from, to] in pairs {
        let motion = Vec3 { z: Fixed::ZERO, ..to - from }.normalised() * STRIDE - up(GAP * 2);
        let mut moved = PERSON.step(level, from + up(Fixed::ratio(1, 3)), up(-Fixed::ONE));
        for _ in 0..100 {
            moves.extend(moved.ground.map(|_| (moved.position + up(GAP), motion)));
            moved = PERSON.step(level, moved.position, motion);
        }
    }
    moves
}

fn compare(mesh: &Mesh, moves: &[(Vec3, Vec3)]) {
    let level = Level::new(mesh);
    let ours = time(moves, |&(feet, motion)| vector(PERSON.step(&level, feet, motion).position - feet));

    let vertices = mesh.triangles().as_flattened().iter().copied().map(vector).collect();
    let indices = (0..mesh.triangles().len() as u32).map(|n| [3 * n, 3 * n + 1, 3 * n + 2]).collect();
    let mut world = PhysicsWorld::new();
    let collider =
        ColliderBuilder::trimesh_with_flags(vertices, indices, TriMeshFlags::MERGE_DUPLICATE_VERTICES);
    world.insert_collider(collider.expect("the mesh has triangles"), None);
    world.step();
    let (step, gap) = (CharacterLength::Absolute(0.35), CharacterLength::Absolute(0.01));
    let rapier = KinematicCharacterController {
        up: Vector::Z,
        offset: gap,
        autostep: Some(CharacterAutostep { max_height: step, min_width: gap, include_dynamic_bodies: false }),
        snap_to_ground: Some(step),
        ..Default::default()
    };
    let (queries, shape) = (world.query_pipeline(), SharedShape::capsule_z(0.5, 0.4));
    let theirs = time(moves, |&(feet, motion)| {
        let pose = Pose::from_translation(vector(feet) + Vector::Z * 0.9);
        rapier.move_shape(1.0 / 30.0, &queries, &*shape, &pose, vector(motion), |_| ()).translation
    });

    // A stall is less than half a stride where a wider capsule, 10 cm higher, has nothing in its way.
    let wide = Capsule { radius: Fixed::ratio(45, 100), ..PERSON.capsule() };
    let is_clear = |&(feet, motion): &(Vec3, Vec3)| {
        let (start, ahead) = (feet + up(Fixed::ratio(105, 100)), Vec3 { z: Fixed::ZERO, ..motion });
        [start, start + ahead].iter().all(|&centre| level.contact(centre, wide).is_none())
    };
    for (name, (cost, results)) in [("tickmesh", &ours), ("rapier", &theirs)] {
        let clear: Vec<_> = moves.iter().zip(results).filter(|(one, _)| is_clear(one)).collect();
        let stalls = clear.iter().filter(|(_, moved)| moved.truncate().length() < 0.075).count();
        let rate = 100.0 * stalls as f64 / clear.len() as f64;
        println!("  {name}: {cost:.2} µs, stalls in {stalls} of {} clear moves ({rate:.2}%)", clear.len());
    }
    println!("  ratio: 1/{:.1}", theirs.0 / ours.0);
}

fn up(z: Fixed) -> Vec3 {
    Vec3 { z, ..Vec3::ZERO }
}

fn vector(point: Vec3) -> Vector {
    point.axes().map(|axis| axis.to_f64() as f32).into()
}
