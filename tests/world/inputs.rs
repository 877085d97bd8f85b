//! Inputs arrive just in time, and the client's clocks hold.

use std::time::Duration;

use tickmesh::client::{Config, Rates, ViewTime};
use tickmesh::network::Direction;
use tickmesh_sim::{Fixed, Tick};

use crate::probe::Input;
use crate::rig::{RATES, Rig, World, link, ms, world};

const RUN: Input = Input { heading: tickmesh_sim::Angle::ZERO, speed: 6, shoot: false };

fn one_player(latency_ms: u64, config: Config) -> (World, usize) {
    let mut world = world(1, |_| {});
    world.network().set_conditions(link(latency_ms, 0.0));
    let player = world.join_as(1, "10 250", config);
    world.run_for(ms(3_000));
    (world, player)
}

/// How long after a key goes down the avatar moves on the server.
fn input_delay(world: &mut World, player: usize) -> Duration {
    world.player(player).hold(Input::default());
    world.run_for(ms(600));
    let avatar = world.id(player);
    let before = world.position(avatar);
    world.player(player).hold(RUN);
    world.until(ms(1_000), "it moves", |world| world.position(avatar) != before)
}

/// How far behind the server the player's view is.
fn view_delay_ms(world: &mut World, player: usize) -> f64 {
    world.run_ticks(1);
    let (now, tick) = (world.now(), Tick(world.ticks()));
    let player = world.player(player);
    let view: ViewTime = player.client.view_time(player.clock(now)).unwrap();
    -view.ticks_after(tick).to_f64() * 1_000.0 / 60.0
}

#[test]
fn a_lost_key_release_leaves_no_key_stuck() {
    let (mut world, player) = one_player(30, Config::default());
    world.player(player).hold(RUN);
    world.run_for(ms(500));
    world.impair(player, Direction::Up, Some(link(30, 1.0)));
    world.player(player).hold(Input::default());
    world.run_for(ms(500));
    world.impair(player, Direction::Up, None);
    world.run_for(ms(200));
    let avatar = world.id(player);
    let stopped = world.position(avatar);
    world.run_for(ms(500));
    assert_eq!(world.position(avatar), stopped);
}

#[test]
fn a_held_key_stops_250_ms_after_the_link_is_cut_and_works_again_when_it_is_back() {
    let (mut world, player) = one_player(30, Config::default());
    world.player(player).hold(RUN);
    world.run_for(ms(500));
    let (avatar, repeated) = (world.id(player), world.totals().counters.inputs_repeated);
    world.impair(player, Direction::Up, Some(link(30, 1.0)));
    let mut last_given = world.position(avatar);
    world.until(ms(500), "the inputs run out", |world| {
        let has_run_out = world.totals().counters.inputs_repeated > repeated;
        last_given = if has_run_out { last_given } else { world.position(avatar) };
        has_run_out
    });
    world.run_for(ms(5_000));
    let stopped = world.position(avatar);
    assert_eq!(stopped.x - last_given.x, Fixed::int(6) / 60 * 15);
    world.impair(player, Direction::Up, None);
    world.until(ms(200), "it walks on", |world| world.position(avatar) != stopped);
}

#[test]
fn a_client_that_freezes_or_runs_at_10_fps_gains_no_speed_and_its_latency_recovers() {
    let (mut world, player) = one_player(30, Config::default());
    let (avatar, usual) = (world.id(player), input_delay(&mut world, player));
    let now = world.now();
    world.player(player).freeze(now + ms(2_000));
    world.run_for(ms(1_900));
    let stopped = world.position(avatar);
    world.until(ms(300), "it walks on", |world| world.position(avatar) != stopped);
    let (start, ticks) = (world.position(avatar), world.ticks());
    world.run_for(ms(3_000));
    world.player(player).frame = ms(100);
    world.run_for(ms(5_000));
    let repeated = world.totals().counters.inputs_repeated;
    world.run_for(ms(3_000));
    assert_eq!(world.totals().counters.inputs_repeated, repeated, "inputs are late at 10 fps");
    assert_eq!(world.position(avatar).x - start.x, Fixed::int(6) / 60 * (world.ticks() - ticks) as i32);
    world.player(player).frame = Duration::ZERO;
    world.run_for(ms(3_000));
    assert!(input_delay(&mut world, player) <= usual + ms(34));
}

#[test]
fn with_no_round_trip_and_15_packets_a_second_no_input_is_late() {
    let (mut world, player) = one_player(
        0,
        Config { rates: Rates { update_hz: 15, command_hz: 15, ..RATES }, ..Config::default() },
    );
    world.player(player).hold(RUN);
    let before = world.totals().counters;
    world.run_for(ms(20_000));
    let counted = world.totals().counters.since(&before);
    assert_eq!(
        (counted.inputs_repeated, counted.input_trimmed, world.player(player).client.stats().mispredictions),
        (0, 0, 0)
    );
}

#[test]
fn the_views_delay_holds_through_an_hour_of_clock_drift_and_no_input_is_late() {
    let mut world = world(1, |_| {});
    world.network().set_conditions(link(30, 0.0));
    world.set_step(ms(9));
    let players = [(1, -0.001), (2, 0.001)].map(|(client_id, drift)| {
        let player = world.connect(client_id, b"", Config::default());
        world.player(player).drift = drift;
        player
    });
    world.run_for(ms(10_000));
    let (before, delays) = (world.totals().counters, players.map(|player| view_delay_ms(&mut world, player)));
    // Left alone, each clock would be 3.6 s from the server's by the end.
    for _ in 0..60 {
        world.run_for(ms(60_000));
        for (player, first) in players.into_iter().zip(delays) {
            let delay = view_delay_ms(&mut world, player);
            assert!((delay - first).abs() < 2.0 && (delay - 130.0).abs() < 9.0, "{delay} ms, from {first}");
        }
    }
    let counted = world.totals().counters.since(&before);
    assert_eq!((counted.inputs_repeated, counted.input_trimmed), (0, 0));
    assert!(counted.inputs_applied >= 2 * 60 * 3_600);
}

#[test]
fn the_views_delay_returns_after_the_server_stalls() {
    for (drift, stall_ms) in [(-0.001, 2_000), (0.001, 2_000), (0.0, 400)] {
        let mut world = world(1, |_| {});
        world.network().set_conditions(link(30, 0.0));
        let player = world.connect(1, b"", Config::default());
        world.player(player).drift = drift;
        world.run_for(ms(5_000));
        world.stall_server(ms(stall_ms));
        world.run_for(ms(1_000));
        let delay = view_delay_ms(&mut world, player);
        assert!((delay - 130.0).abs() < 4.0, "{delay} ms after a stall of {stall_ms}");
    }
}

#[test]
fn a_backlog_that_is_read_at_once_leaves_the_views_delay_as_it_was() {
    let (mut world, player) = one_player(30, Config::default());
    for freeze_ms in [300, 900, 2_000] {
        let now = world.now();
        world.player(player).freeze(now + ms(freeze_ms));
        world.run_for(ms(freeze_ms + 100));
        let delay = view_delay_ms(&mut world, player);
        assert!((delay - 130.0).abs() < 4.0, "{delay} ms after a freeze of {freeze_ms}");
    }
}
