use tickmesh_arena::{Avatar, FinalScore, Fire, Input, Name, Rocket, Scoreboard};
use tickmesh_sim::engine::{Action, Rewind};
use tickmesh_sim::{Angle, Fixed, Vec3};

use crate::world::{BLUE, OTHER_BLUE, OTHER_RED, RED, World, input, join};

#[test]
fn a_ten_bit_heading_hits_at_thirty_metres_in_every_direction() {
    let centre = Vec3::int(48, 48, 0);
    for degrees in (0..360).step_by(23) {
        let place = centre + Angle::degrees(degrees).direction() * Fixed::int(30);
        let mut world = World::staged(&[(RED, centre), (BLUE, place)]);
        world.shoot(RED, BLUE, Fire::Rifle);
        assert_eq!(world.avatar(BLUE).health, 100 - Avatar::RIFLE_DAMAGE, "at {degrees}°");
    }
}

#[test]
fn shots_pass_through_a_teammate_and_stop_at_the_first_enemy() {
    let row = [(RED, 10), (OTHER_RED, 28), (BLUE, 30), (OTHER_BLUE, 40)];
    for (fire, damage) in [
        (Fire::Rifle, Avatar::RIFLE_DAMAGE),
        (Fire::Tracer, Avatar::RIFLE_DAMAGE),
        (Fire::Rocket, Rocket::DAMAGE),
    ] {
        let mut world = World::staged(&row.map(|(id, x)| (id, Vec3::int(x, 10, 0))));
        world.shoot(RED, OTHER_BLUE, fire);
        assert_eq!(row.map(|(id, _)| world.avatar(id).health), [100, 100, 100 - damage, 100]);
        assert!(world.all::<Rocket>().is_empty());
    }
}

#[test]
fn a_blast_wounds_an_enemy_beside_the_one_it_strikes() {
    let places =
        [(RED, Vec3::int(10, 10, 0)), (BLUE, Vec3::int(30, 10, 0)), (OTHER_BLUE, Vec3::int(30, 13, 0))];
    let mut world = World::staged(&places);
    world.shoot(RED, BLUE, Fire::Rocket);
    assert_eq!(world.avatar(OTHER_BLUE).health, 100 - Rocket::BLAST_DAMAGE);
}

#[test]
fn a_held_trigger_fires_only_as_fast_as_the_rifle_reloads() {
    let mut world = World::staged(&[(RED, Vec3::int(10, 10, 0)), (BLUE, Vec3::int(30, 10, 0))]);
    (0..24).for_each(|_| world.step([world.shot(RED, BLUE, Fire::Rifle)]));
    assert_eq!(world.avatar(BLUE).health, 100 - 2 * Avatar::RIFLE_DAMAGE);
}

#[test]
fn a_shot_at_where_a_runner_was_hits_only_when_rewound() {
    for (ticks, health) in [(0, 100), (11, 100 - Avatar::RIFLE_DAMAGE)] {
        let mut world = World::staged(&[(RED, Vec3::int(10, 10, 0)), (BLUE, Vec3::int(40, 10, 0))]);
        let aim = Input {
            heading: world.heading(RED, world.avatar(BLUE).position),
            fire: Fire::Rifle,
            ..Input::default()
        };
        let run = Input { heading: Angle::degrees(90), walk: 1, ..Input::default() };
        (0..11).for_each(|_| world.step([input(BLUE, run)]));
        world.step([(RED, Action::Input(aim, Rewind(ticks * Rewind::PER_TICK)))]);
        world.wait(1);
        assert_eq!(world.avatar(BLUE).health, health);
    }
}

#[test]
fn a_wall_stops_bullets_and_rockets() {
    let mut world = World::new("arena", 4, 2, 1);
    world.step([join(RED, ""), join(BLUE, "")]);
    let walls = world.rules.game.level().walls();
    let wall = *walls.iter().find(|wall| wall.max.x - wall.min.x == Fixed::ONE).unwrap();
    let (west, middle) = (wall.min.x.floor() / 16 * 16, wall.min.y.floor() + 2);
    for (id, lane, x) in [(RED, west, wall.min.x - Fixed::ONE), (BLUE, west + 16, wall.max.x + Fixed::ONE)] {
        world.walk_by_lanes(id, Vec3::int(lane, middle, 0));
        world.walk(id, Vec3::new(x, Fixed::int(middle), Fixed::ZERO));
    }
    world.shoot(RED, BLUE, Fire::Rifle);
    world.step([world.shot(RED, BLUE, Fire::Rocket)]);
    assert_eq!(world.all::<Rocket>().len(), 1);
    world.wait(4);
    assert_eq!((world.avatar(BLUE).health, world.all::<Rocket>().len()), (100, 0));
}

#[test]
fn a_kill_is_scored_once_and_the_victim_lies_still_until_it_respawns_elsewhere() {
    let mut world = World::staged(&[(RED, Vec3::int(10, 10, 0)), (BLUE, Vec3::int(30, 10, 0))]);
    (0..4).for_each(|_| world.shoot(RED, BLUE, Fire::Rifle));
    let fallen = world.avatar(BLUE);
    world.step([input(BLUE, Input { walk: 1, jump: true, fire: Fire::Rocket, ..Input::default() })]);
    assert_eq!((world.avatar(BLUE), fallen.health, fallen.deaths), (fallen.clone(), 0, 1));

    let board = world.all::<Scoreboard>().remove(0).1;
    assert_eq!((board.scores, board.top[0].name.as_str()), ([1, 0], "player 2"));
    world.wait(120);
    assert_eq!(world.avatar(BLUE).health, 100);
    assert_ne!(world.avatar(BLUE).position, fallen.position);

    world.walk(BLUE, fallen.position);
    (0..3).for_each(|_| world.shoot(RED, BLUE, Fire::Rifle));
    assert_eq!(world.all::<Scoreboard>()[0].1.top.map(|line| line.kills), [2, 0, 0]);
    world.step([(RED, Action::Leave)]);
    let score = FinalScore { client_id: 2, name: Name::from("player 2").unwrap(), kills: 2, deaths: 0 };
    assert_eq!(world.cluster.outbox(), [(RED, score)]);
}
