//! Getting in, staying in, and being told why not.

mod failover;
mod joining;

use tickmesh::client::{Client, Config, Ended, FarewellReason, MAX_DATAGRAM_BYTES, Status};
use tickmesh::network::{Conditions, Direction};
use tickmesh_arena::Arena;
use tickmesh_pmd::{Flow, Packet, Port};
use tickmesh_sim::Game;
use tickmesh_wire::ConnectError;

use crate::probe::{Effect, Input, Probe};
use crate::rig::{Director, RATES, Rig, World, genesis, link, ms, simulation, world};

fn is_playing(world: &mut World, player: usize) -> bool {
    world.player(player).client.status() == Status::Playing
}

fn farewell(world: &mut World, player: usize) -> Option<(FarewellReason, String)> {
    match world.player(player).client.status() {
        Status::Ended(Ended::Farewell { reason, text }) => Some((reason, text)),
        _ => None,
    }
}

/// Runs a client that is not one of the simulation's own, passing on the datagrams that `passes` takes.
fn run_stranger<G: Game>(
    world: &mut World,
    client: &mut Client<G>,
    ticks: u64,
    passes: impl Fn(&[u8]) -> bool,
) -> u64 {
    let mut port = world.network().clients("198.18.9.9:5000".parse().unwrap(), 1);
    let (mut out, mut burst) = ([0; MAX_DATAGRAM_BYTES], Vec::new());
    for _ in 0..ticks {
        while let Some((server, length)) = client.poll_transmit(world.now(), &mut out) {
            let mut packet = port.allocate().unwrap();
            packet.payload_mut()[..length].copy_from_slice(&out[..length]);
            if passes(&out[..length]) {
                port.send(world.now(), packet, length, &Flow::to(server, 0));
            }
        }
        world.run_ticks(1);
        port.receive(world.now(), &mut burst);
        for mut received in burst.drain(..) {
            client.handle_datagram(world.now(), received.flow.remote, received.packet.payload_mut());
        }
    }
    port.counters().rx_packets
}

#[test]
fn a_client_that_crashes_is_back_in_its_avatar_within_a_second_from_the_same_port_or_another() {
    let mut world = world(7, |settings| settings.max_clients = 1);
    world.network().set_conditions(link(40, 0.0));
    let first = world.enter(7, "400 400");
    let avatar = world.id(first);

    world.player(first).client = world.client(7, b"", Config::default());
    world.until(ms(1_000), "back from the same port", |world| is_playing(world, first));
    assert_eq!(world.id(first), avatar);

    let second = world.connect(7, b"", Config::default());
    world.until(ms(1_000), "back from another port", |world| is_playing(world, second));
    assert_eq!(world.id(second), avatar);
    assert_eq!(farewell(&mut world, first).unwrap().0, FarewellReason::Replaced);

    world.player(second).hold(Input { speed: 10, ..Input::default() });
    world.run_for(ms(1_200));
    assert!(world.position(avatar).x.floor() >= 410);
    let totals = world.totals();
    assert_eq!(
        (totals.players, totals.entities, totals.counters.joins, totals.counters.takeovers),
        (1, 1, 1, 2)
    );
}

#[test]
fn without_takeover_the_first_session_stays() {
    let mut world = world(2, |settings| settings.takeover = false);
    let (first, second) = (world.enter(7, ""), world.connect(7, b"", Config::default()));
    world.run_for(ms(11_000));
    assert!(is_playing(&mut world, first));
    assert!(matches!(
        world.player(second).client.status(),
        Status::Ended(Ended::Handshake(ConnectError::NoAnswerToRequest(_)))
    ));
}

#[test]
fn a_change_of_port_and_then_of_ip_keeps_the_avatar_without_a_reconnect() {
    let mut world = world(7, |_| {});
    world.network().set_conditions(link(30, 0.0));
    let player = world.enter(1, "100 100");
    let (avatar, mut queues) = (world.id(player), std::collections::BTreeSet::new());
    for address in ["198.18.0.3:7001", "198.19.4.4:7001", "198.19.4.5:9", "198.18.77.1:40"] {
        let old = world.player(player).address();
        world.network().rebind(old, address.parse().unwrap());
        world.run_for(ms(2_000));
        let (before, received) = (
            world.position(avatar),
            world.worker_totals().iter().map(|it| it.port.rx_packets).collect::<Vec<_>>(),
        );
        let snapshots = world.player(player).client.stats().snapshots;
        world.player(player).hold(Input { speed: 10, ..Input::default() });
        world.run_for(ms(1_000));
        world.player(player).hold(Input::default());
        assert!(
            world.position(avatar).distance(before).floor() >= 8
                && world.player(player).client.stats().snapshots >= snapshots + 9
        );
        queues.extend(
            world.worker_totals().iter().zip(received).position(|(now, then)| now.port.rx_packets > then),
        );
    }
    let counters = world.totals().counters;
    assert_eq!((counters.rebinds, counters.joins, counters.takeovers), (4, 1, 0));
    assert!(queues.len() > 1, "every address landed on one queue");
    world.assert_faithful();
}

#[test]
fn one_client_too_many_is_denied_and_a_full_server_takes_everyone_back_within_a_second() {
    let mut world = world(4, |settings| settings.max_clients = 200);
    world.network().set_conditions(link(30, 0.0));
    let players: Vec<_> = (0..200)
        .map(|client_id| world.connect(client_id, b"", Config { decode: false, ..Config::default() }))
        .collect();
    let all_in = |world: &mut World| players.iter().all(|&player| is_playing(world, player));
    world.until(ms(1_000), "all are in", all_in);
    let extra = world.connect(200, b"", Config::default());
    world.run_for(ms(200));
    let Status::Ended(reason) = world.player(extra).client.status() else { panic!("it was not denied") };
    assert!(reason.to_string().ends_with("is full"), "{reason}");

    for &player in &players {
        world.player(player).client =
            world.client(player as u64, b"", Config { decode: false, ..Config::default() });
    }
    world.until(ms(1_000), "all are back", all_in);
    assert_eq!((world.totals().players, world.totals().entities), (200, 200));
}

#[test]
fn a_client_joins_a_crowd_over_a_path_that_drops_everything_over_1280_bytes() {
    let mut world = simulation::<Arena>(&genesis("crowd", 300, 1), 2, |settings| settings.max_clients = 301);
    world.network().set_conditions(Conditions { mtu: Some(1_280), ..link(30, 0.0) });
    world.start_bots(300, RATES);
    world.run_for(ms(500));
    let player = world.enter(1, "");
    world.run_for(ms(1_500));
    assert_eq!((world.visible(player).len(), world.network().counters().over_mtu), (300, 0));
    world.assert_faithful();
}

#[test]
fn a_client_of_another_game_is_told_so_and_nothing_is_spawned() {
    let mut world = world(2, |_| {});
    let mut stranger = world.client::<Arena>(1, b"", Config::default());
    run_stranger(&mut world, &mut stranger, 30, |_| true);
    let Status::Ended(Ended::Farewell { reason: FarewellReason::Schema, text }) = stranger.status() else {
        panic!()
    };
    assert!(text.contains("the server runs probe"), "{text}");
    assert_eq!((world.totals().entities, world.totals().counters.refused), (0, 1));
}

#[test]
fn a_client_without_a_hello_gets_keep_alives_until_the_timeout_and_evicts_nobody() {
    let mut world = world(2, |_| {});
    let player = world.enter(1, "");
    let mut silent = world.client::<Probe>(1, b"", Config::default());
    let is_payload = |datagram: &[u8]| datagram[0] & 0xf == 5;
    let received = run_stranger(&mut world, &mut silent, 11 * 60, |datagram| !is_payload(datagram));
    assert!((80..=110).contains(&received), "{received} datagrams in ten seconds");
    assert!(
        matches!(silent.status(), Status::Ended(Ended::Farewell { .. })) && is_playing(&mut world, player)
    );
    assert_eq!((world.totals().entities, world.totals().counters.timeouts), (1, 1));
}

#[test]
fn a_player_whom_the_game_refuses_or_removes_is_told_why() {
    let mut world = world(4, |_| {});
    let (director, removed, refused) =
        (Director::new(&mut world), world.enter(1, "400 9"), world.connect(2, b"refuse", Config::default()));
    let avatar = world.id(removed);
    director.apply(&mut world, avatar, Effect::RemoveProxy);
    world.run_for(ms(300));
    assert_eq!(farewell(&mut world, refused), Some((FarewellReason::Refused, "not on the list".to_owned())));
    assert_eq!(
        farewell(&mut world, removed),
        Some((FarewellReason::Refused, "the game removed this player".to_owned()))
    );
    assert_eq!(world.totals().players, 1);
}

#[test]
fn a_player_who_leaves_or_falls_silent_loses_the_avatar_and_frees_the_place() {
    let mut world = world(4, |settings| settings.max_clients = 2);
    let (leaver, silent) = (world.enter(1, "400 400"), world.enter(2, "9 400"));
    world.player(leaver).client.disconnect();
    world.impair(silent, Direction::Up, Some(link(0, 1.0)));
    world.until(ms(100), "one leaves", |world| world.totals().entities == 1);
    assert!(world.until(ms(10_300), "the other times out", |world| world.totals().entities == 0) > ms(9_800));
    world.run_ticks(2);
    world.enter(3, "");
    world.enter(4, "");
    assert_eq!((world.totals().counters.disconnects, world.totals().counters.timeouts), (1, 1));
}

#[test]
fn a_stopping_server_tells_every_client_and_lets_every_avatar_leave() {
    let mut world = world(7, |_| {});
    let players: Vec<_> = (0..40).map(|client_id| world.enter(client_id, "")).collect();
    world.stop_server();
    world.run_for(ms(200));
    assert!(
        players.iter().all(|&player| farewell(&mut world, player).unwrap().0 == FarewellReason::Shutdown)
    );
    assert_eq!(world.entities().count(), 0);
}

#[test]
fn a_takeover_that_is_cancelled_at_once_leaves_no_second_avatar() {
    let mut world = world(4, |_| {});
    let first = world.enter(7, "400 400");
    let (mut quitter, mut port) = (
        world.client::<Probe>(7, b"", Config::default()),
        world.network().clients("198.18.9.9:5000".parse().unwrap(), 1),
    );
    let (mut burst, mut has_said_hello) = (Vec::new(), false);
    for _ in 0..30 {
        // A tick after its hello, it has been accepted and has yet to get the avatar.
        if has_said_hello {
            quitter.disconnect();
        }
        loop {
            let mut packet = port.allocate().unwrap();
            let Some((server, length)) = quitter.poll_transmit(world.now(), packet.payload_mut()) else {
                break;
            };
            has_said_hello |= packet.payload()[0] & 0xf == 5;
            port.send(world.now(), packet, length, &Flow::to(server, 0));
        }
        world.run_ticks(1);
        port.receive(world.now(), &mut burst);
        for mut received in burst.drain(..) {
            quitter.handle_datagram(world.now(), received.flow.remote, received.packet.payload_mut());
        }
    }
    assert_eq!(farewell(&mut world, first).unwrap().0, FarewellReason::Replaced);
    world.enter(7, "");
    assert_eq!((world.totals().players, world.totals().entities), (1, 1));
}
