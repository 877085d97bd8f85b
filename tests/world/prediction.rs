//! The avatar answers at once, and is seldom wrong.

use tickmesh::client::{Config, Stats};
use tickmesh_arena::Arena;
use tickmesh_sim::{Angle, Fixed, State, Vec3};

use crate::film::Film;
use crate::probe::{Input, Message};
use crate::rig::{Rig, World, connect_bot, genesis, link, ms, simulation, world};

const RUN: Input = Input { heading: Angle::ZERO, speed: 6, shoot: false };

fn drawn(world: &mut World, player: usize) -> Vec3 {
    let now = world.now();
    world.player(player).client.avatar(now).unwrap().position().unwrap()
}

/// How far east the avatar is drawn to move in each of the next frames.
fn steps(world: &mut World, player: usize, frames: usize) -> Vec<f64> {
    let step = |_| {
        let before = drawn(world, player);
        world.run_ticks(1);
        (drawn(world, player).x - before.x).to_f64()
    };
    (0..frames).map(step).collect()
}

fn one_player() -> (World, usize) {
    let mut world = world(1, |_| {});
    world.network().set_conditions(link(75, 0.0));
    let player = world.enter(1, "100 100");
    world.run_for(ms(3_000));
    (world, player)
}

#[test]
fn at_150_ms_thousands_of_handoffs_cause_no_misprediction_flicker_or_jump() {
    const PLAYERS: usize = 80;
    // A world for ten is 56 m across: everyone sees everyone, and is never far from a border.
    let mut world = simulation::<Arena>(&genesis("field", 10, 1), 16, |settings| settings.max_clients = 100);
    world.network().set_conditions(link(75, 0.0));
    world.set_step(ms(4));
    for player in 0..PLAYERS {
        connect_bot(&mut world, player as u64, Config { decode: player == 0, ..Config::default() });
    }
    world.run_for(ms(4_000));
    let mispredictions = |world: &tickmesh::Simulation<Arena>| -> u64 {
        world.clients().map(|client| client.stats().mispredictions).sum()
    };
    let (mut film, before) = (Film::of(0), (world.totals().counters, mispredictions(&world)));
    film.shoot(&mut world, ms(60_000));
    let handoffs = world.totals().counters.since(&before.0).session_handoffs;
    let (error, jerk) = (film.errors().max(), film.jerks().max());
    println!("{handoffs} handoffs; others within {error:.3} m, each step within {jerk:.3} m");
    assert!(handoffs >= 2_000);
    assert_eq!(mispredictions(&world), before.1);
    assert!(film.always_shows(PLAYERS - 1));
    // A turn between two snapshots cuts a corner by up to one tick's walk, 0.083 m.
    assert!(error < 0.1 && jerk < 0.1);
    world.assert_faithful();
}

#[test]
fn prediction_can_be_switched_in_play_and_the_avatar_moves_smoothly_either_way() {
    let (mut world, player) = one_player();
    for (predict, frames_to_answer) in [(false, 9..15), (true, 0..3)] {
        let now = world.now();
        world.player(player).client.set_prediction(now, predict);
        world.player(player).hold(RUN);
        let steps = steps(&mut world, player, 90);
        let waited = steps.iter().position(|&step| step > 0.0).unwrap();
        assert!(frames_to_answer.contains(&waited), "{waited} frames");
        assert!(steps[waited + 6..].iter().all(|step| (0.09..0.11).contains(step)), "{steps:?}");
        world.player(player).hold(Input::default());
        world.run_for(ms(500));
    }
    world.player(player).hold(RUN);
    for predict in [false, true, false, true] {
        let now = world.now();
        world.player(player).client.set_prediction(now, predict);
        world.run_for(ms(300));
    }
    assert_eq!(world.player(player).client.stats().mispredictions, 0);
}

#[test]
fn a_small_correction_is_spread_over_the_smoothing_time_and_a_large_one_snaps() {
    let (mut world, player) = one_player();
    for (metres, frames) in [(1, 6..=7), (5, 18..=19), (9, 1..=1)] {
        let goal = drawn(&mut world, player) + Vec3::int(metres, 0, 0);
        world.send(player, Message::Teleport(goal));
        let steps = steps(&mut world, player, 40);
        assert!(frames.contains(&steps.iter().filter(|&&step| step > 0.0).count()), "{steps:?}");
        assert!(drawn(&mut world, player).is_within(Fixed::EPSILON, goal));
    }
    assert_eq!(world.player(player).client.stats().mispredictions, 3);
}

#[test]
fn on_a_lossy_link_the_client_keeps_more_inputs_in_hand() {
    let mut world = simulation::<Arena>(&genesis("field", 10, 1), 1, |_| {});
    world.network().set_conditions(tickmesh::network::Conditions { jitter: ms(20), ..link(40, 0.05) });
    world.set_step(ms(2));
    (0..10).for_each(|client_id| _ = connect_bot(&mut world, client_id, Config::default()));
    world.run_for(ms(60_000));
    let sum = |figure: fn(Stats) -> u64| world.clients().map(|client| figure(client.stats())).sum::<u64>();
    let share = sum(|stats| stats.mispredictions) as f64 / sum(|stats| stats.snapshots) as f64;
    println!("{share:.4} of snapshots moved the avatar");
    assert!(share < 0.01);
}
