use std::cell::Cell;

use tickmesh_level::{Controller, Level, Mesh, Moved, NavMesh};
use tickmesh_sim::{Angle, Capsule, Collider, Fixed, Hit, Random, Ray, Vec3};

use crate::village::village;
use crate::{FAR, PERSON, assert_near, at, dungeon, floor_with, metres};

fn walk(controller: Controller, level: &Level, from: Vec3, motion: Vec3, ticks: usize) -> Vec<Moved> {
    let first = controller.step(level, from, motion);
    std::iter::successors(Some(first), |last| Some(controller.step(level, last.position, motion)))
        .take(ticks)
        .collect()
}

fn end(level: &Level, from: Vec3, motion: Vec3, ticks: usize) -> Vec3 {
    walk(PERSON, level, from, motion, ticks)[ticks - 1].position
}

/// A floor, and a ramp that rises toward +x from x = 0.
fn ramp(degrees: i32) -> Level {
    let (angle, mut mesh) = (Angle::degrees(degrees), floor_with(&[]));
    let top = Vec3::new(angle.cos() * 20, Fixed::ZERO, angle.sin() * 20);
    let [a, b] = [Vec3::int(0, -20, 0), Vec3::int(0, 20, 0)];
    mesh.extend(&Mesh::from_triangles([[a, a + top, b + top], [a, b + top, b]]));
    Level::new(&mesh)
}

/// Walks, turns and jumps at random.
fn wander(level: &impl Collider, mut feet: Vec3, ticks: usize) -> Vec<Vec3> {
    let (mut random, mut heading, mut rise) = (Random::new(4), Vec3::ZERO, Fixed::ZERO);
    let tick = |_| {
        if random.one_in(40) {
            heading = random.angle().direction() * random.between(metres(0.02), metres(0.3));
        }
        let moved = PERSON.step(level, feet, Vec3 { z: rise, ..heading });
        let jump = if random.one_in(100) { metres(0.17) } else { Fixed::ZERO };
        rise = if moved.ground.is_some() { jump } else { rise } - metres(0.011);
        feet = moved.position;
        feet
    };
    (0..ticks).map(tick).collect()
}

fn assert_never_inside(level: &Level, walk: &[Vec3]) {
    for &feet in walk {
        let contact = level.contact(feet + at(0., 0., 0.9), PERSON.capsule());
        assert!(contact.is_none_or(|hit| hit.distance > metres(-0.002)), "{feet:?}: {contact:?}");
    }
}

#[test]
fn standing_on_walkable_ground_changes_nothing() {
    let gravity = at(0., 0., -0.05);
    assert_eq!(end(&ramp(30), Vec3::int(-5, 0, 0), gravity, 10), Vec3::int(-5, 0, 0));
    for degrees in [1, 20, 45] {
        let moves = walk(PERSON, &ramp(degrees), Vec3::int(3, 1, 4), gravity, 150);
        let landed: Vec<_> = moves.iter().skip_while(|moved| moved.ground.is_none()).collect();
        assert!(landed.len() > 50 && landed.iter().all(|moved| moved.position == landed[0].position));
        assert_eq!((landed[0].position.x, landed[0].position.y), (Fixed::int(3), Fixed::ONE));
    }
}

#[test]
fn a_character_slides_along_a_wall_and_rests_in_a_corner() {
    let level =
        Level::new(&floor_with(&[(at(1., -9., 0.), at(2., 9., 3.)), (at(-9., 5., 0.), at(9., 6., 3.))]));
    let motion = at(0.1, 0.1, -0.01);
    assert_near(end(&level, Vec3::ZERO, motion, 30), at(0.6, 3., 0.), 0.01);
    let corner = end(&level, Vec3::ZERO, motion, 80);
    assert_near(corner, at(0.6, 4.6, 0.), 0.01);
    assert_near(end(&level, corner, motion, 1), corner, 0.0002);
}

#[test]
fn steps_are_climbed_up_to_the_step_height_at_any_speed() {
    for radius in [0.2, 0.4, 0.6] {
        let controller = Controller::new(metres(radius), metres(1.8));
        for (height, climbs) in [(0.05, true), (0.2, true), (0.35, true), (0.38, false), (0.7, false)] {
            let level = Level::new(&floor_with(&[(at(1., -9., 0.), at(19., 9., height))]));
            for speed in [0.01, 0.1, 0.9] {
                let moves = walk(controller, &level, Vec3::ZERO, at(speed, 0., -0.01), (3. / speed) as usize);
                let last = moves.last().unwrap().position;
                assert_eq!(last.x > Fixed::int(2), climbs, "{radius} {height} {speed}: {last:?}");
                assert!(moves.iter().all(|moved| moved.ground.is_some()), "{radius} {height} {speed}");
            }
        }
    }
}

#[test]
fn a_low_step_under_a_lintel_is_climbed() {
    let level =
        Level::new(&floor_with(&[(at(1., -9., 0.), at(9., 9., 0.2)), (at(1., -9., 2.03), at(2., 9., 3.))]));
    assert!(end(&level, Vec3::ZERO, at(0.1, 0., -0.01), 40).x > Fixed::int(3));
}

#[test]
fn stairs_keep_a_character_on_the_ground_both_ways() {
    let steps: Vec<_> =
        (1..=10).map(f64::from).map(|n| (at(n * 0.3, -2., 0.), at(9., 2., n * 0.25))).collect();
    let level = Level::new(&floor_with(&steps));
    for (from, speed, to) in
        [(at(-1., 0., 0.), 0.15, at(5., 0., 2.5)), (at(5., 0., 2.5), -0.15, at(-1., 0., 0.))]
    {
        let moves = walk(PERSON, &level, from, at(speed, 0., -0.01), 40);
        assert!(moves.iter().all(|moved| moved.ground.is_some()));
        assert_near(moves[39].position, to, 0.2);
    }
}

#[test]
fn slopes_are_walked_up_to_the_limit_and_slid_off_beyond() {
    let (start, forward) = (Vec3::int(-1, 0, 0), at(0.1, 0., -0.01));
    let top = end(&ramp(44), start, forward, 60);
    assert_near(top, at(5., 0., 4.99), 0.1);
    assert!(walk(PERSON, &ramp(44), top, at(-0.3, 0., -0.01), 25).iter().all(|moved| moved.ground.is_some()));
    assert!(end(&ramp(48), start, forward, 60).z < metres(0.02));
    assert!(end(&ramp(48), Vec3::int(3, 0, 4), at(0., 0., -0.2), 60).z < metres(0.02));
    assert!(
        walk(PERSON.max_slope(Angle::degrees(50)), &ramp(48), start, forward, 60)[59].position.z > Fixed::ONE
    );
}

#[test]
fn a_jump_stops_at_a_ceiling_and_the_fall_is_not_cut_short() {
    let level = Level::new(&floor_with(&[(at(-5., -5., 2.), at(5., 5., 3.))]));
    let top = PERSON.step(&level, Vec3::ZERO, Vec3::int(0, 0, 5));
    assert_near(top.position, at(0., 0., 0.2), 0.01);
    let falling = PERSON.step(&level, top.position, at(0., 0., -0.05));
    assert_eq!((top.ground, falling.ground), (None, None));
    assert_eq!(falling.position, top.position + at(0., 0., -0.05));
}

#[test]
fn a_crease_between_steep_slopes_is_ground() {
    let [a, b] = [Vec3::int(0, -9, 0), Vec3::int(0, 9, 0)];
    let level = Level::new(&Mesh::from_triangles([[a, b, Vec3::int(3, 0, 9)], [a, b, Vec3::int(-3, 0, 9)]]));
    assert!(walk(PERSON, &level, at(0.3, 0., 4.), at(0., 0., -0.2), 40)[39].ground.is_some());
}

#[test]
fn no_speed_tunnels() {
    let level = Level::new(&floor_with(&[(at(5., -20., 0.), at(5.001, 20., 9.))]));
    for speed in [10, 1000, 30_000] {
        assert_near(end(&level, Vec3::ZERO, Vec3::int(speed, 0, -1), 1), at(4.6, 0., 0.), 0.02);
        assert_near(end(&level, Vec3::int(0, 0, 5), Vec3::int(0, 0, -speed), 1), Vec3::ZERO, 0.01);
    }
}

#[test]
fn a_character_is_pushed_out_of_a_closed_door() {
    let level = Level::new(&floor_with(&[(at(-0.05, -1., 0.), at(0.05, 1., 2.5))]));
    for x in [0.02, 0.3] {
        let feet = end(&level, at(x, 0., 0.), at(0., 0., -0.01), 1);
        assert_near(Vec3 { x: feet.x.abs(), ..feet }, at(0.45, 0., 0.), 0.01);
    }
}

#[test]
fn a_long_walk_is_pinned_and_the_same_far_from_the_origin() {
    let (level, start) = (Level::new(&village()), Vec3::int(3, 3, 1));
    let near = wander(&level, start, 50_000);
    assert_never_inside(&level, &near);
    let far = wander(&Level::new(&village().translated(FAR)), start + FAR, 50_000);
    assert!(near.iter().zip(&far).all(|(&near, &far)| near + FAR == far));
    assert_eq!(
        Mesh::from_triangles(near.into_iter().map(|feet| [feet; 3])).hash(),
        13_510_560_950_721_365_714
    );
}

#[test]
fn a_move_takes_few_queries() {
    struct Counted(Level, Cell<usize>);
    impl Collider for Counted {
        fn cast(&self, ray: &Ray, capsule: Capsule) -> Option<Hit> {
            self.1.update(|count| count + 1);
            self.0.cast(ray, capsule)
        }
        fn contact(&self, centre: Vec3, capsule: Capsule) -> Option<Hit> {
            self.1.update(|count| count + 1);
            self.0.contact(centre, capsule)
        }
    }
    let counted = Counted(Level::new(&village()), Cell::new(0));
    wander(&counted, Vec3::int(64, 64, 4), 10_000);
    assert!(counted.1.get() < 40_000, "{}", counted.1.get());
}

#[test]
#[ignore = "needs dungeon.obj in the folder TICKMESH_LEVELS"]
fn walks_on_the_shared_level_never_end_inside_it() {
    let mesh = dungeon();
    let (level, navmesh, mut random) =
        (Level::new(&mesh), NavMesh::bake(&mesh, &PERSON).unwrap(), Random::new(5));
    for _ in 0..50 {
        assert_never_inside(
            &level,
            &wander(&level, navmesh.random_point(&mut random) + at(0., 0., 0.3), 2000)[5..],
        );
    }
}
