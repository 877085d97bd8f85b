use tickmesh_arena::{Avatar, Entity, Input};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{Aabb, Angle, Fixed, Random, Ray, Setup, Vec3};

use crate::world::{RED, World, input};

fn arena(tick_hz: u16) -> Rules<tickmesh_arena::Arena> {
    Rules::new(&Setup::new("arena", 20, tick_hz)).unwrap()
}

fn advance(rules: &Rules<tickmesh_arena::Arena>, avatar: &mut Avatar, input: Input) {
    let mut entity = Entity::from(avatar.clone());
    tickmesh_sim::Game::movement(&*rules.game, &mut entity, &input);
    assert_eq!(rules.conform(&mut entity), 0, "clamped");
    let Entity::Avatar(moved) = entity else { panic!("no longer an avatar") };
    *avatar = moved;
}

fn standing(position: Vec3) -> Avatar {
    Avatar { position, health: 100, ..Avatar::default() }
}

#[test]
fn walking_and_strafing_go_five_metres_a_second_in_eight_directions() {
    let keys = [(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)];
    let (rules, start) = (arena(60), Vec3::int(32, 32, 0));
    for (eighth, (walk, strafe)) in (0..).zip(keys) {
        let mut avatar = standing(start);
        let input = Input { heading: Angle::degrees(90), walk, strafe, ..Input::default() };
        (0..12).for_each(|_| advance(&rules, &mut avatar, input));
        let expected = start + Angle::degrees(90 + 45 * eighth).direction();
        assert!(avatar.position.is_within(Fixed::ratio(1, 100), expected), "{walk} {strafe}: {avatar:?}");
    }
}

#[test]
fn a_jump_rises_about_a_metre_and_lands_at_any_tick_rate() {
    for tick_hz in [20, 60, 240] {
        let (rules, mut avatar, mut top) = (arena(tick_hz), standing(Vec3::int(32, 32, 0)), Fixed::ZERO);
        for tick in 0..tick_hz {
            advance(&rules, &mut avatar, Input { jump: tick < 5, ..Input::default() });
            top = top.max(avatar.position.z);
        }
        assert!((1.0..1.25).contains(&top.to_f64()), "{top} m at {tick_hz} Hz");
        assert_eq!(avatar, standing(Vec3::int(32, 32, 0)));
    }
}

#[test]
fn a_random_walker_stands_on_platforms_and_never_enters_a_wall_or_leaves_the_world() {
    let (rules, mut random) = (arena(20), Random::new(1));
    let (mut avatar, mut heading, mut on_platform) = (standing(Vec3::int(32, 32, 0)), Angle::ZERO, 0);
    for _ in 0..100_000 {
        heading = if random.one_in(40) { random.angle() } else { heading };
        advance(&rules, &mut avatar, Input { heading, walk: 1, jump: random.one_in(20), ..Input::default() });
        let body = Avatar::HITBOX.at(avatar.position);
        assert!(!rules.game.level().walls().iter().any(|wall| wall.overlaps(&body)), "{avatar:?}");
        on_platform += u32::from(avatar.position.z == Fixed::ratio(1, 2));
    }
    assert!(on_platform > 100);
}

#[test]
fn the_wall_index_finds_what_trying_every_wall_finds() {
    let (rules, mut random) = (arena(60), Random::new(2));
    let level = rules.game.level();
    for _ in 0..5_000 {
        let origin =
            Vec3 { z: random.between(Fixed::ZERO, Fixed::int(2)), ..level.random_place(&mut random) };
        let ray = Ray { origin, direction: random.angle().direction(), length: Fixed::int(40) };
        assert_eq!(level.raycast(&ray), level.walls().iter().filter_map(|wall| Aabb::hit(wall, &ray)).min());
    }
}

#[test]
fn nothing_changes_in_an_idle_avatar() {
    let mut world = World::staged(&[(RED, Vec3::int(10, 10, 0))]);
    world.step([input(RED, Input { fire: tickmesh_arena::Fire::Rifle, ..Input::default() })]);
    let before = world.cluster.hash();
    for _ in 0..100 {
        world.step([input(RED, Input::default())]);
        assert_eq!(world.cluster.hash(), before);
    }
}
