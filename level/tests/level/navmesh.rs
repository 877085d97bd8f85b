use tickmesh_level::{BakeError, Level, Mesh, NavMesh};
use tickmesh_sim::{Capsule, Collider, Fixed, Random, Ray, Vec3};

use crate::village::village;
use crate::{FAR, PERSON, assert_near, at, dungeon, floor_with, metres};

fn bake(mesh: &Mesh) -> NavMesh {
    NavMesh::bake(mesh, &PERSON).unwrap()
}

/// Walks between random points as a game would, with two corners at a time.
fn assert_paths_can_be_walked(mesh: &Mesh) {
    let (level, navmesh, mut random) = (Level::new(mesh), bake(mesh), Random::new(6));
    let mut stuck = Vec::new();
    for _ in 0..200 {
        let [mut feet, goal] = [(); 2].map(|()| navmesh.random_point(&mut random));
        feet.z += metres(0.3);
        for _ in 0..100 {
            for corner in navmesh.path::<2>(feet, goal).unwrap_or_default() {
                for _ in 0..(feet.distance(corner) * 10).floor() + 10 {
                    let way = Vec3 { z: Fixed::ZERO, ..corner - feet };
                    let motion = way.normalised() * way.length().min(metres(0.15)) + at(0., 0., -0.1);
                    feet = PERSON.step(&level, feet, motion).position;
                }
            }
        }
        if !feet.is_within(metres(0.5), goal) {
            stuck.push((feet, goal));
        }
    }
    assert!(stuck.is_empty(), "{} {stuck:?}", stuck.len());
}

#[test]
fn a_path_is_straight_in_the_open_and_bends_round_a_wall() {
    let navmesh = bake(&floor_with(&[(at(-1., -20., 0.), at(1., 10., 3.))]));
    let (from, to) = (Vec3::int(-5, 0, 0), Vec3::int(5, 0, 0));
    assert_eq!(navmesh.path::<8>(from, Vec3::int(-15, -15, 0)).unwrap().len(), 1);
    let path = navmesh.path::<8>(from, to).unwrap();
    assert_near(path[0], at(-1.4, 10.4, 0.), 0.7);
    assert_near(path[path.len() - 2], at(1.4, 10.4, 0.), 0.7);
    assert_near(path[path.len() - 1], to, 0.07);
    assert_eq!(navmesh.path::<1>(from, to).unwrap()[..], path[..1]);
    assert_eq!(navmesh.path::<4>(from, from).unwrap()[..], [navmesh.nearest(from).unwrap()]);
}

#[test]
fn no_path_leads_to_an_island_or_off_the_navmesh() {
    let navmesh = bake(&floor_with(&[(at(0., 0., 0.), at(9., 9., 0.5))]));
    assert_near(navmesh.nearest(Vec3::int(5, 5, 3)).unwrap(), at(5., 5., 0.5), 0.07);
    assert_eq!(navmesh.path::<4>(Vec3::int(-5, 0, 0), at(5., 5., 0.5)), None);
    assert_eq!(navmesh.path::<4>(Vec3::int(-5, 0, 0), Vec3::int(30, 0, 0)), None);
    assert_near(navmesh.nearest(Vec3::int(-21, 0, 0)).unwrap(), at(-19.5, 0., 0.), 0.3);
}

#[test]
fn random_points_lie_on_the_ground() {
    let (level, navmesh, mut random) = (Level::new(&village()), bake(&village()), Random::new(7));
    let points: Vec<_> = (0..2000).map(|_| navmesh.random_point(&mut random)).collect();
    for &point in &points {
        assert!(level.contact(point, Capsule::sphere(metres(0.35))).is_some(), "{point:?}");
    }
    assert!((900..1100).contains(&points.iter().filter(|point| point.x < Fixed::int(64)).count()));
}

#[test]
fn paths_in_a_village_can_be_walked() {
    assert_paths_can_be_walked(&village());
}

#[test]
#[ignore = "needs dungeon.obj in the folder TICKMESH_LEVELS"]
fn paths_on_the_shared_level_can_be_walked() {
    assert_paths_can_be_walked(&dungeon());
}

#[test]
fn a_path_depends_on_neither_position_nor_earlier_searches() {
    let (near, far, mut random) = (bake(&village()), bake(&village().translated(FAR)), Random::new(8));
    for _ in 0..200 {
        let [from, to] = [(); 2].map(|()| near.random_point(&mut random));
        let fresh = std::thread::scope(|scope| scope.spawn(|| far.path::<32>(from + FAR, to + FAR)).join());
        let path = near.path::<32>(from, to).unwrap();
        assert!(path.iter().map(|&corner| corner + FAR).eq(fresh.unwrap().unwrap()));
    }
}

#[test]
fn a_mesh_that_cannot_be_baked_says_why() {
    let error = |mesh| NavMesh::bake(&mesh, &PERSON).unwrap_err();
    let wide = error(Mesh::cuboid(Vec3::ZERO, Vec3::int(10, 2000, 1)));
    assert!(matches!(wide, BakeError::TooLarge { axis: 'y', size: 2000, limit: 819 }), "{wide}");
    assert!(matches!(error(Mesh::default()), BakeError::NothingWalkable));
    assert!(matches!(error(Mesh::cuboid(Vec3::ZERO, at(0.5, 9., 1.))), BakeError::NothingWalkable));
}

#[test]
fn queries_moves_and_searches_do_not_allocate() {
    let (level, navmesh, mut random) = (Level::new(&village()), bake(&village()), Random::new(9));
    navmesh.path::<4>(Vec3::int(3, 3, 0), Vec3::int(4, 4, 0)).unwrap();
    let counted = allocation_counter::measure(|| {
        for _ in 0..1000 {
            let [from, to] = [(); 2].map(|()| navmesh.random_point(&mut random));
            let direction = (to - from).normalised();
            level.cast(
                &Ray { origin: from + at(0., 0., 1.), direction, length: Fixed::int(60) },
                Capsule::POINT,
            );
            PERSON.step(&level, from, direction);
            navmesh.path::<4>(from, to).unwrap();
        }
    });
    assert_eq!(counted.count_total, 0);
}

#[test]
fn rough_ground_with_holes_bakes() {
    for seed in 0..12 {
        let mut random = Random::new(seed);
        let heights: Vec<_> = (0..21 * 21).map(|_| random.bits() as u16).collect();
        let mut mesh = Mesh::from_heights(&heights, 21, Fixed::int(2), Fixed::ONE).unwrap();
        for _ in 0..30 {
            let [x, y] = [(); 2].map(|()| random.between(Fixed::ZERO, Fixed::int(40)));
            mesh.extend(&Mesh::cuboid(Vec3::ZERO, at(0.1, 0.1, 3.)).translated(Vec3::new(x, y, Fixed::ZERO)));
        }
        assert!(bake(&mesh).path::<4>(Vec3::int(1, 1, 0), Vec3::int(39, 39, 0)).is_some());
    }
}
