//! Several nodes as one world. On two nodes, an empty world's border is at y = 256.

mod failover;
mod proxies;
mod storms;

use std::time::Duration;

use tickmesh::client::{Config, Delivery, Ended, FarewellReason, Status};
use tickmesh::network::Direction;
use tickmesh::{Fault, MeshSimulation, Settings};
use tickmesh_sim::{Angle, EntityId, Fixed, State, Vec3};

use crate::probe::{Body, Effect, Entity, Input, Message, Probe, To, Token};
use crate::rig::{RATES, genesis, link, ms, numbers, token};

type Mesh = MeshSimulation<Probe>;

const LEASE: Duration = Duration::from_secs(8);

fn unsettled(
    nodes: usize,
    workers: usize,
    seed: u64,
    lease: Duration,
    adjust: impl FnOnce(&mut Settings),
) -> Mesh {
    let genesis = genesis("still", 100, seed);
    let rules = genesis.rules::<Probe>().unwrap();
    let mut settings = Settings::new(&genesis, &rules);
    adjust(&mut settings);
    let mut mesh = Mesh::new(&rules, &settings, workers, lease);
    (0..nodes).for_each(|_| _ = mesh.add_node());
    mesh
}

fn mesh(nodes: usize) -> Mesh {
    let mut mesh = unsettled(nodes, 2, 1, LEASE, |_| {});
    until(&mut mesh, 3_000, "the mesh forms", |mesh| mesh.is_settled());
    mesh
}

/// Runs until `condition` holds, which must be within `limit_ms`. Returns how long it took.
#[track_caller]
fn until(
    mesh: &mut Mesh,
    limit_ms: u64,
    what: &str,
    mut condition: impl FnMut(&mut Mesh) -> bool,
) -> Duration {
    let start = mesh.now();
    while !condition(mesh) {
        assert!(mesh.now() - start < ms(limit_ms), "not within {limit_ms} ms: {what}");
        mesh.run_for(ms(20));
        assert_eq!(mesh.first_failure(), None);
    }
    mesh.now() - start
}

fn join(mesh: &mut Mesh, node: usize, client_id: u64, place: &str) -> (usize, EntityId) {
    let player = mesh.connect(node, client_id, place.as_bytes(), Config { audit: true, ..Config::default() });
    until(mesh, 16_000, "the player joins", |mesh| is_playing(mesh, player));
    (player, mesh.player(player).client.avatar_id().unwrap())
}

fn is_playing(mesh: &mut Mesh, player: usize) -> bool {
    mesh.player(player).client.status() == Status::Playing
}

fn send(mesh: &mut Mesh, player: usize, message: Message) {
    mesh.player(player).client.send(Delivery::Reliable, message).unwrap();
}

fn heard(mesh: &mut Mesh, player: usize) -> Vec<u32> {
    numbers(std::iter::from_fn(|| mesh.player(player).client.poll_notice()).collect())
}

fn node_of(mesh: &Mesh, id: EntityId) -> Option<usize> {
    mesh.entity(id).map(|(node, _)| node)
}

#[track_caller]
fn body(mesh: &Mesh, id: EntityId) -> &Body {
    let Some((_, Entity::Body(body))) = mesh.entity(id) else { panic!("{id} is no body on any node") };
    body
}

fn north() -> Angle {
    Angle::degrees(90)
}

/// Runs north and south over y = 256, at 10 m/s.
fn pace_the_border(mesh: &mut Mesh, player: usize) {
    let mut heading = north();
    mesh.player(player).steer(move |client, _| {
        match client.predicted().unwrap().position().unwrap().y.floor() {
            ..246 => heading = north(),
            266.. => heading = -north(),
            _ => {}
        }
        Input { heading, speed: 10, shoot: false }
    });
}

#[track_caller]
fn assert_clients_agree(mesh: &Mesh) {
    assert_eq!((mesh.first_failure(), mesh.totals().counters.desyncs), (None, 0));
    for stats in mesh.clients().map(|client| client.stats()) {
        assert_eq!((stats.state_mismatches, stats.malformed), (0, 0));
    }
    assert!(mesh.clients().any(|client| client.stats().verified_states > 0));
}

#[test]
fn a_client_on_a_slow_link_with_a_busy_view_has_its_failover_token_within_two_seconds() {
    let mut mesh = mesh(2);
    let (spawner, _) = join(&mut mesh, 0, 1, "100 100");
    for count in 0..100 {
        let stride = Angle::degrees(count * 7).direction() * Fixed::ratio(1, 30);
        send(
            &mut mesh,
            spawner,
            Message::Spawn(Token { position: Vec3::int(100, 100, 0), stride, ..Token::default() }.into()),
        );
    }
    mesh.run_for(ms(500));
    let mut config = Config::default();
    config.rates.bytes_per_s = 2_000;
    let slow = mesh.connect(0, 2, b"100 100", config);
    until(&mut mesh, 2_000, "the player joins", |mesh| is_playing(mesh, slow));
    mesh.run_for(ms(1_100));
    mesh.inflict(Fault::Crash(0, ms(60_000)));
    until(&mut mesh, 20_000, "the player returns", |mesh| mesh.player(slow).client.stats().returns == 1);
}

#[test]
fn a_player_crosses_to_and_fro_with_no_misprediction_no_gap_and_every_message_once_in_order() {
    let mut mesh = mesh(2);
    mesh.network().set_conditions(link(40, 0.0));
    let ((runner, id), (south, _), (north, _)) = (
        join(&mut mesh, 0, 1, "100 250"),
        join(&mut mesh, 0, 2, "110 230"),
        join(&mut mesh, 1, 3, "110 280"),
    );
    pace_the_border(&mut mesh, runner);
    mesh.run_for(ms(3_000));
    let mispredictions = mesh.player(runner).client.stats().mispredictions;
    let mut all = Vec::new();
    for number in 0..1_000 {
        send(&mut mesh, runner, Message::Number(number));
        send(&mut mesh, south, Message::Say(To::All, 10_000 + number));
        send(&mut mesh, north, Message::Say(To::Player(id), 20_000 + number));
        mesh.run_for(ms(20));
        assert!(is_playing(&mut mesh, runner));
        // For a while the game reads nothing, and messages wait in the link.
        all.extend(if (100..700).contains(&number) { Vec::new() } else { heard(&mut mesh, runner) });
    }
    mesh.run_for(ms(1_000));
    all.extend(heard(&mut mesh, runner));
    let stats = mesh.player(runner).client.stats();
    for first in [0, 10_000, 20_000] {
        let of_one: Vec<_> = all.iter().copied().filter(|number| number / 10_000 * 10_000 == first).collect();
        assert_eq!(of_one, (first..first + 1_000).collect::<Vec<_>>());
    }
    assert!(stats.crossings >= 7 && stats.longest_crossing <= ms(100), "{stats:?}");
    assert_eq!((stats.mispredictions, stats.returns), (mispredictions, 0));
    assert_eq!(mesh.player(runner).client.avatar_id(), Some(id));
    assert_clients_agree(&mesh);
}

#[test]
fn nothing_flickers_or_jumps_for_those_who_cross_or_watch_from_either_side() {
    let mut mesh = mesh(2);
    mesh.network().set_conditions(link(25, 0.0));
    let places = [(0, "100 250"), (0, "110 230"), (1, "110 280"), (1, "90 262")];
    let players: Vec<_> =
        (1..).zip(places).map(|(id, (node, place))| join(&mut mesh, node, id, place)).collect();
    [0, 3].into_iter().for_each(|player| pace_the_border(&mut mesh, player));
    mesh.run_for(ms(2_000));
    let (mut last, mut longest) = (Vec::new(), Fixed::ZERO);
    for _ in 0..600 {
        mesh.run_for(Duration::from_secs(1) / 60);
        let (now, mut frame) = (mesh.now(), Vec::new());
        for &(player, _) in &players {
            let mut drawn: Vec<_> = mesh
                .player(player)
                .client
                .entities(now)
                .map(|(id, it)| (id, it.position().unwrap()))
                .collect();
            drawn.sort_by_key(|&(id, _)| id);
            assert_eq!(drawn.len(), 3, "at {now:?}, player {player} draws {drawn:?}");
            frame.extend(drawn.into_iter().map(|(_, position)| position));
        }
        longest = last
            .iter()
            .zip(&frame)
            .map(|(before, now): (&Vec3, _)| before.distance(*now))
            .fold(longest, Fixed::max);
        last = frame;
    }
    // A runner covers a sixth of a metre in a frame.
    assert!(longest < Fixed::ratio(2, 5), "a step of {longest} m");
    assert!(mesh.player(0).client.stats().crossings >= 4);
    assert_clients_agree(&mesh);
}

#[test]
fn a_player_who_joins_at_the_wrong_node_is_sent_on_and_shoots_across_the_border() {
    let mut mesh = mesh(2);
    let ((shooter, from), (_, target)) = (join(&mut mesh, 1, 1, "100 240"), join(&mut mesh, 0, 2, "100 270"));
    mesh.run_for(ms(500));
    assert_eq!([node_of(&mesh, from), node_of(&mesh, target)], [Some(0), Some(1)]);
    mesh.player(shooter).hold(Input { heading: north(), speed: 0, shoot: true });
    mesh.run_for(ms(1_000));
    mesh.player(shooter).hold(Input::default());
    mesh.run_for(ms(300));
    let (shooter, target) = (body(&mesh, from), body(&mesh, target));
    assert!(shooter.shots >= 55);
    assert_eq!([shooter.hits, target.wounds], [shooter.shots; 2]);
}

#[test]
fn an_effect_finds_its_target_out_of_sight_or_comes_back() {
    let mut mesh = mesh(4);
    let ((sender, source), (_, target)) = (join(&mut mesh, 0, 1, "10 10"), join(&mut mesh, 0, 2, "500 500"));
    mesh.run_for(ms(500));
    assert_ne!(node_of(&mesh, source), node_of(&mesh, target));
    for addressee in [target, EntityId(404), target] {
        send(&mut mesh, sender, Message::Change(addressee, Effect::Wound));
    }
    mesh.run_for(ms(500));
    assert_eq!((body(&mesh, target).wounds, body(&mesh, source).undelivered), (2, 1));
}

#[test]
fn a_fresh_token_at_another_node_takes_the_avatar_over() {
    let mut mesh = mesh(2);
    let ((first, id), (second, same)) = (join(&mut mesh, 0, 7, "100 100"), join(&mut mesh, 1, 7, "400 400"));
    mesh.run_for(ms(500));
    assert_eq!((same, node_of(&mesh, id), mesh.entities().count()), (id, Some(0), 1));
    let replaced = Ended::Farewell { reason: FarewellReason::Replaced, text: String::new() };
    assert_eq!(
        (mesh.player(first).client.status(), is_playing(&mut mesh, second)),
        (Status::Ended(replaced), true)
    );
}

#[test]
fn a_client_that_was_replaced_cannot_win_the_avatar_back_by_failover_token() {
    let mut mesh = mesh(2);
    let (first, id) = join(&mut mesh, 0, 1, "100 250");
    mesh.run_for(ms(1_500));
    let address = mesh.player(first).address();
    mesh.network().set_link(address, Direction::Down, Some(link(0, 1.0)));
    let (second, _) = join(&mut mesh, 0, 1, "");
    mesh.player(second).hold(Input { heading: north(), speed: 10, shoot: false });
    until(&mut mesh, 1_900, "the avatar crosses", |mesh| node_of(mesh, id) == Some(1));
    mesh.network().set_link(address, Direction::Down, None);
    mesh.run_for(ms(5_000));
    assert_eq!([is_playing(&mut mesh, first), is_playing(&mut mesh, second)], [false, true]);
    assert!(mesh.totals().drops().any(|(name, count)| name == "connection.client_connected" && count > 0));
}

#[test]
fn a_node_that_is_cut_off_for_longer_than_its_clients_timeout_keeps_their_avatars() {
    let mut mesh = unsettled(2, 2, 1, ms(16_000), |_| {});
    until(&mut mesh, 5_000, "the mesh forms", |mesh| mesh.is_settled());
    let (player, id) = join(&mut mesh, 1, 1, "100 400");
    mesh.run_for(ms(2_000));
    assert_eq!(node_of(&mesh, id), Some(1));
    let address = mesh.player(player).address();
    mesh.network().set_link(address, Direction::Up, Some(link(0, 1.0)));
    mesh.inflict(Fault::Isolate(1, ms(60_000)));
    mesh.run_for(ms(16_000));
    mesh.network().set_link(address, Direction::Up, None);
    until(&mut mesh, 15_000, "the player returns", |mesh| mesh.player(player).client.stats().returns == 1);
    assert_eq!((mesh.player(player).client.avatar_id(), node_of(&mesh, id)), (Some(id), Some(0)));
}

#[test]
fn a_join_is_refused_while_a_node_that_may_have_the_avatar_does_not_answer() {
    let mut mesh = mesh(2);
    join(&mut mesh, 1, 1, "100 300");
    mesh.inflict(Fault::Sever(0, 1, ms(20_000)));
    let second = mesh.connect(0, 1, b"100 100", Config::default());
    mesh.run_for(ms(16_000));
    let text = "a node does not answer: try again".to_owned();
    assert_eq!(
        mesh.player(second).client.status(),
        Status::Ended(Ended::Farewell { reason: FarewellReason::Refused, text })
    );
    assert_eq!(mesh.entities().count(), 1);
}

#[test]
fn after_a_crash_players_get_their_avatars_back_by_themselves_and_the_others_miss_no_tick() {
    let mut mesh = mesh(3);
    mesh.start_bots(0, 30, RATES);
    let (player, id) = join(&mut mesh, 0, 1, "20 20");
    send(&mut mesh, player, Message::Spawn(token(30, 30).into()));
    mesh.run_for(ms(3_000));
    let victim = node_of(&mesh, id).unwrap();
    mesh.inflict(Fault::Crash(victim, Duration::from_secs(3_600)));
    until(&mut mesh, 2_500, "the client notices", |mesh| !is_playing(mesh, player));
    until(&mut mesh, 7_500, "all are back", |mesh| is_playing(mesh, player) && mesh.tally().playing == 30);
    mesh.run_for(ms(1_000));
    assert_eq!((mesh.player(player).client.avatar_id(), mesh.entities().count()), (Some(id), 32));
    assert_eq!(body(&mesh, id).position, Vec3::int(20, 20, 0));
    assert_eq!((mesh.totals().counters.ticks_slipped, mesh.totals().counters.joins), (0, 31));
    assert_clients_agree(&mesh);
}

#[test]
fn a_short_outage_of_the_registry_changes_nothing_and_after_a_long_one_the_world_comes_back() {
    let mut mesh = mesh(2);
    let (runner, id) = join(&mut mesh, 0, 1, "100 250");
    pace_the_border(&mut mesh, runner);
    mesh.inflict(Fault::Outage(ms(6_000)));
    mesh.run_for(ms(9_000));
    let stats = mesh.player(runner).client.stats();
    assert!(mesh.is_settled() && stats.crossings >= 3 && stats.returns == 0, "{stats:?}");

    mesh.inflict(Fault::Outage(ms(12_000)));
    mesh.run_for(LEASE);
    assert!(!mesh.is_up(0) && !mesh.is_up(1));
    until(&mut mesh, 25_000, "the player is back", |mesh| mesh.is_settled() && is_playing(mesh, runner));
    assert_eq!(mesh.player(runner).client.avatar_id(), Some(id));
}

#[test]
fn a_new_node_takes_a_share_by_load_and_a_rolling_restart_loses_nobody() {
    let mut mesh = mesh(1);
    mesh.start_bots(0, 60, RATES);
    let (player, _) = join(&mut mesh, 0, 1, "watch 5 5");
    (0..20).for_each(|step| {
        send(&mut mesh, player, Message::Spawn(Token { stride: Vec3::ZERO, ..token(25 * step, 500) }.into()))
    });
    mesh.run_for(ms(4_000));
    for _ in 0..2 {
        mesh.add_node();
        until(&mut mesh, 3_000, "the node has a range", |mesh| mesh.is_settled());
        mesh.run_for(ms(4_000));
    }
    let bodies =
        |node| mesh.entities().filter(|(at, it)| *at == node && matches!(it.state, Entity::Body(_))).count();
    let shares = [0, 1, 2].map(bodies);
    assert!(shares.iter().all(|share| (10..=32).contains(share)), "{shares:?}");

    for node in 0..3 {
        mesh.inflict(Fault::Drain(node, ms(500)));
        until(&mut mesh, 6_000, "the node is drained", |mesh| !mesh.is_up(node));
        until(&mut mesh, 3_000, "it is back", |mesh| mesh.is_settled());
    }
    until(&mut mesh, 2_000, "every entity is somewhere", |mesh| mesh.entities().count() == 81);
    let tally = mesh.tally();
    assert_eq!((tally.playing, tally.returns, is_playing(&mut mesh, player)), (60, 0, true));
    assert!(tally.longest_crossing <= ms(100), "{tally:?}");
    assert_clients_agree(&mesh);
}

#[test]
fn a_client_that_joins_two_nodes_in_one_instant_gets_one_avatar() {
    let mut mesh = mesh(2);
    let players = [(0, "100 100"), (1, "400 400")]
        .map(|(node, place)| mesh.connect(node, 7, place.as_bytes(), Config::default()));
    until(&mut mesh, 3_000, "one replaces the other", |mesh| {
        players.iter().any(|&it| matches!(mesh.player(it).client.status(), Status::Ended(_)))
    });
    mesh.run_for(ms(1_000));
    assert_eq!((mesh.entities().count(), mesh.totals().counters.joins), (1, 1));
}

#[test]
fn a_client_that_does_not_cross_is_sent_away_and_its_avatar_crosses() {
    let mut mesh = mesh(2);
    let (player, id) = join(&mut mesh, 0, 1, "100 250");
    let address = mesh.player(player).address();
    mesh.network().sever(address, "198.18.1.2:40000".parse().unwrap(), true);
    send(&mut mesh, player, Message::Teleport(Vec3::int(100, 400, 0)));
    until(&mut mesh, 15_000, "the avatar crosses", |mesh| node_of(mesh, id) == Some(1));
    mesh.run_for(ms(100));
    let status = mesh.player(player).client.status();
    assert!(
        matches!(&status, Status::Ended(Ended::Farewell { text, .. }) if text.contains("did not follow")),
        "{status:?}"
    );
}

#[test]
fn an_effect_crosses_a_border_within_three_ticks_of_one_that_does_not() {
    let mut mesh = mesh(2);
    let places = [(0, "100 240"), (0, "110 240"), (1, "100 270")];
    let players: Vec<_> =
        (1..).zip(places).map(|(id, (node, place))| join(&mut mesh, node, id, place)).collect();
    mesh.run_for(ms(500));
    let [near, far] = [1, 2].map(|other| players[other].1);
    [near, far].into_iter().for_each(|target| send(&mut mesh, 0, Message::Change(target, Effect::Wound)));
    let [near, far] = [near, far].map(|target| {
        let began = mesh.now();
        while body(&mesh, target).wounds == 0 && mesh.now() < began + ms(1_000) {
            mesh.run_for(ms(1));
        }
        mesh.now()
    });
    println!("it lands {:?} later", far - near);
    assert!(far - near <= ms(51), "{:?}", far - near);
}

#[track_caller]
fn assert_refused(mesh: &mut Mesh, player: usize, words: &str) {
    until(mesh, 40_000, "the answer", |mesh| mesh.player(player).client.status() != Status::Connecting);
    let status = mesh.player(player).client.status();
    assert!(
        matches!(&status, Status::Ended(Ended::Farewell { text, .. }) if text.contains(words)),
        "{status:?}"
    );
}

#[test]
fn while_a_failed_nodes_log_cannot_be_read_its_accounts_and_tokens_wait_and_newcomers_join() {
    let mut mesh = unsettled(2, 2, 1, ms(2_000), |_| {});
    until(&mut mesh, 3_000, "the mesh forms", |mesh| mesh.is_settled());
    let ((_, joined), (_, crossed)) = (join(&mut mesh, 1, 1, "100 400"), join(&mut mesh, 0, 2, "120 400"));
    let spent = mesh.token(1, 3, b"140 400");
    let gone = mesh.connect_with(spent.clone(), Config::default());
    mesh.run_for(ms(1_000));
    mesh.player(gone).client.disconnect();
    mesh.run_for(ms(2_000));
    assert_eq!([joined, crossed].map(|id| node_of(&mesh, id)), [Some(1); 2]);
    mesh.inflict(Fault::FailReads(ms(40_000)));
    mesh.inflict(Fault::Crash(1, ms(100)));
    mesh.run_for(ms(6_000));

    let again =
        [(0, 1), (1, 2)].map(|(node, client_id)| mesh.connect(node, client_id, b"9 9", Config::default()));
    let cheat = mesh.connect_with(spent, Config::default());
    join(&mut mesh, 1, 4, "10 10");
    again.into_iter().chain([cheat]).for_each(|player| assert_refused(&mut mesh, player, "on another node"));
    join(&mut mesh, 0, 3, "10 10");
    until(&mut mesh, 40_000, "the restore", |mesh| mesh.is_settled());
    assert_eq!([1, 2].map(|client_id| join(&mut mesh, 0, client_id, "9 9").1), [joined, crossed]);
}

#[test]
fn nobody_joins_while_no_running_node_knows_the_accounts_in_a_log_that_cannot_be_read() {
    let mut mesh = unsettled(1, 1, 1, ms(2_000), |_| {});
    until(&mut mesh, 3_000, "the mesh forms", |mesh| mesh.is_settled());
    let (_, id) = join(&mut mesh, 0, 1, "100 400");
    mesh.run_for(ms(1_000));
    mesh.inflict(Fault::FailReads(ms(25_000)));
    mesh.inflict(Fault::Crash(0, ms(100)));
    mesh.run_for(ms(6_000));
    let again = mesh.connect(0, 1, b"9 9", Config::default());
    assert_refused(&mut mesh, again, "try again");
    until(&mut mesh, 40_000, "the restore", |mesh| mesh.is_settled());
    assert_eq!(join(&mut mesh, 0, 1, "9 9").1, id);
}

#[test]
fn a_spent_token_is_refused_though_it_expires_while_the_nodes_are_asked() {
    let mut mesh = mesh(2);
    let spent = mesh.token(0, 1, b"100 100");
    let first = mesh.connect_with(spent.clone(), Config::default());
    mesh.run_for(ms(1_000));
    mesh.player(first).client.disconnect();
    mesh.run_for(ms(26_000));
    mesh.inflict(Fault::Sever(0, 1, ms(6_000)));
    let cheat = mesh.connect_with(spent, Config::default());
    assert_refused(&mut mesh, cheat, "used before");
}

#[test]
fn a_senders_messages_keep_their_order_though_it_moves_on_while_its_first_node_is_cut_off_from_a_third() {
    let mut mesh = mesh(3);
    let places = [(10, 10), (500, 200), (500, 500)];
    let (sender, id) = join(&mut mesh, 0, 1, "10 10");
    let (listener, other) = join(&mut mesh, 2, 2, "500 500");
    mesh.run_for(ms(1_000));
    assert_eq!([id, other].map(|id| node_of(&mesh, id)), [Some(0), Some(2)]);
    mesh.inflict(Fault::Sever(0, 2, ms(6_000)));
    for (number, (x, y)) in (0..).zip(places) {
        send(&mut mesh, sender, Message::Teleport(Vec3::int(x, y, 0)));
        mesh.run_for(ms(1_000));
        send(&mut mesh, sender, Message::Say(To::All, number));
        mesh.run_for(ms(500));
    }
    until(&mut mesh, 10_000, "the sender crosses", |mesh| node_of(mesh, id) == Some(2));
    mesh.run_for(ms(500));
    assert_eq!((heard(&mut mesh, listener), mesh.player(sender).client.stats().returns), (vec![0, 1, 2], 0));
}
