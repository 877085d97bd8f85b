use tickmesh_level::{Level, Mesh};
use tickmesh_sim::{Capsule, Collider, Fixed, Random, Ray, Vec3};

use crate::village::village;
use crate::{FAR, PERSON, assert_near, at, floor_with, metres};

fn ray(origin: Vec3, toward: Vec3, length: i32) -> Ray {
    Ray { origin, direction: toward.normalised(), length: Fixed::int(length) }
}

fn random_ray(random: &mut Random) -> Ray {
    let mut point = || Vec3::from([127, 127, 4].map(|max| random.between(Fixed::ONE, Fixed::int(max))));
    let origin = point();
    ray(origin, point() - origin, 60)
}

#[test]
fn each_shape_stops_at_a_wall_from_either_side() {
    let level = Level::new(&Mesh::from_triangles([[at(5., -9., -9.), at(5., 9., -9.), at(5., 0., 9.)]]));
    for capsule in [Capsule::POINT, Capsule::sphere(Fixed::ONE), PERSON.capsule()] {
        for (x, way) in [(0, 1), (10, -1)] {
            let hit = level.cast(&ray(Vec3::int(x, 0, 0), Vec3::int(way, 0, 0), 9), capsule).unwrap();
            assert_eq!(hit.distance, Fixed::int(5) - capsule.radius);
            assert_eq!((hit.point, hit.normal), (Vec3::int(5, 0, 0), Vec3::int(-way, 0, 0)));
            assert_eq!(level.cast(&ray(Vec3::int(x, 0, 0), Vec3::int(way, 0, 0), 3), capsule), None);
        }
    }
}

#[test]
fn a_surface_does_not_stop_a_cast_that_leaves_or_follows_it() {
    let level = Level::new(&Mesh::from_heights(&[0; 400], 20, Fixed::ONE, Fixed::ONE).unwrap());
    for capsule in [Capsule::POINT, Capsule::sphere(Fixed::ONE), PERSON.capsule()] {
        let origin = Vec3 { z: capsule.radius + capsule.half_length, ..at(2.3, 2.1, 0.) };
        for toward in [Vec3::int(1, 0, 0), Vec3::int(3, 2, 0), Vec3::int(1, 0, 1), Vec3::int(0, 0, 1)] {
            assert_eq!(level.cast(&ray(origin, toward, 15), capsule), None);
        }
    }
    let into = level.cast(&ray(Vec3::int(2, 2, 1), Vec3::int(1, 0, -1), 1), Capsule::sphere(Fixed::ONE));
    assert_eq!(into.unwrap().distance, Fixed::ZERO);
}

#[test]
fn a_contact_is_the_deepest_overlap() {
    let level = Level::new(&floor_with(&[(at(1., -5., 0.), at(3., 5., 5.))]));
    let wall = level.contact(at(0.8, 0., 0.85), PERSON.capsule()).unwrap();
    assert_near(wall.normal * wall.distance, at(0.2, 0., 0.), 0.001);
    let floor = level.contact(at(0.8, 0., 0.3), PERSON.capsule()).unwrap();
    assert_near(floor.normal * floor.distance, at(0., 0., -0.6), 0.001);
    assert_eq!(level.contact(at(0., 0., 1.), PERSON.capsule()), None);
}

#[test]
fn a_cast_ends_touching_and_passes_through_nothing() {
    let (level, mut random, capsule) = (Level::new(&village()), Random::new(2), PERSON.capsule());
    let [smaller, larger] =
        [-0.001, 0.001].map(|by| Capsule { radius: capsule.radius + metres(by), ..capsule });
    for _ in 0..500 {
        let ray = random_ray(&mut random);
        if level.contact(ray.origin, capsule).is_none() {
            let hit = level.cast(&ray, capsule);
            let free = hit.map_or(ray.length, |hit| hit.distance);
            assert!((0..=100).all(|n| level.contact(ray.at(free * n / 100), smaller).is_none()), "{ray:?}");
            assert!(hit.is_none() || level.contact(ray.at(free), larger).is_some(), "{ray:?}");
        }
    }
}

#[test]
fn queries_give_the_same_answers_far_from_the_origin() {
    let (near, far) = (Level::new(&village()), Level::new(&village().translated(FAR)));
    let mut random = Random::new(3);
    for capsule in [Capsule::POINT, PERSON.capsule()].repeat(3000) {
        let ray = random_ray(&mut random);
        let moved = Ray { origin: ray.origin + FAR, ..ray };
        let mut expected = [near.cast(&ray, capsule), near.contact(ray.origin, capsule)];
        expected.iter_mut().flatten().for_each(|hit| hit.point += FAR);
        assert_eq!([far.cast(&moved, capsule), far.contact(moved.origin, capsule)], expected);
    }
}

#[test]
fn a_level_without_area_stops_nothing() {
    for mesh in [Mesh::default(), Mesh::from_triangles([[Vec3::ZERO, Vec3::ZERO, Vec3::int(1, 0, 0)]])] {
        let level = Level::new(&mesh);
        assert_eq!(level.cast(&ray(Vec3::int(0, 0, 2), Vec3::int(0, 0, -1), 9), PERSON.capsule()), None);
        assert_eq!(level.contact(Vec3::ZERO, PERSON.capsule()), None);
    }
}

#[test]
fn triangles_without_area_hide_no_others() {
    let floor = Mesh::cuboid(Vec3::int(-1, -1, 0), Vec3::int(1, 1, 1));
    for count in 1..4 {
        let mut mesh = Mesh::from_triangles([[Vec3::ZERO; 3]; 3]);
        mesh.extend(&Mesh::from_triangles(floor.triangles()[..count].iter().copied()));
        let hit = Level::new(&mesh).cast(&ray(Vec3::int(0, 0, -2), Vec3::int(0, 0, 1), 9), Capsule::POINT);
        assert_eq!(hit.unwrap().distance, Fixed::int(2));
    }
}
