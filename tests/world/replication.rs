//! Clients end up with the server's state, whatever the network does.

use tickmesh::client::{Config, Rates};
use tickmesh::network::{BurstLoss, Conditions, Direction};
use tickmesh::{Bounds, Detail};
use tickmesh_aoi::as_seen;
use tickmesh_sim::engine::{Genesis, Role};
use tickmesh_sim::{Angle, EntityId, Fixed, Random, Setup, State, Tick, Vec3};

use crate::probe::{CALM, Effect, Entity, Input, RADIUS, Token, Tome};
use crate::rig::{Director, RATES, Rig, World, genesis, link, ms, simulation, token, world};

fn scene() -> (World, Director, usize) {
    let mut world = world(4, |_| {});
    world.network().set_conditions(link(40, 0.0));
    let (director, viewer) = (Director::new(&mut world), world.enter(1, "250 250"));
    (world, director, viewer)
}

#[track_caller]
fn assert_comes_to_agree(world: &mut World, viewer: usize, id: EntityId) {
    world.until(ms(1_000), "the client agrees", |world| {
        world.seen(viewer, id) == world.entity(id).map(|state| as_seen(state, 6))
    });
    world.run_for(ms(500));
    world.assert_faithful();
}

#[test]
fn an_entity_that_rested_for_70_000_ticks_is_seen_to_move_and_inputs_outlive_their_counters() {
    let genesis =
        Genesis { setup: Setup { tick_hz: 240, ..genesis("still", 4, 1).setup }, ..genesis("still", 4, 1) };
    let mut world: World = simulation(&genesis, 1, |_| {});
    let (mut director, viewer) = (Director::new(&mut world), world.enter(1, "250 250"));
    let id = director.spawn(&mut world, token(260, 250));
    world.run_ticks(70_000);
    director.set(&mut world, id, token(261, 250));
    assert_comes_to_agree(&mut world, viewer, id);

    world.player(viewer).hold(Input { speed: 5, ..Input::default() });
    world.run_for(ms(1_000));
    let avatar = world.id(viewer);
    assert_eq!(world.position(avatar).x.floor(), 254);
    assert_eq!(world.totals().counters.input_lost, 0);
}

#[test]
fn a_number_reused_by_another_kind_after_losses_is_never_decoded_as_the_old_one() {
    let (mut world, mut director, viewer) = scene();
    for outage_ms in [0, 30, 100, 400, 1_500] {
        let old = director.spawn(
            &mut world,
            Token { stride: Vec3::new(Fixed::ratio(1, 50), Fixed::ZERO, Fixed::ZERO), ..token(260, 250) },
        );
        await_sight(&mut world, viewer, old);
        world.impair(viewer, Direction::Down, Some(Conditions { reordering: 0.5, ..link(40, 0.7) }));
        director.apply(&mut world, old, Effect::RemoveProxy);
        world.run_for(ms(outage_ms));
        let new = director.spawn(
            &mut world,
            Tome { position: Vec3::int(260, 250, 0), pages: [1, 2, 3].into_iter().collect() },
        );
        world.run_for(ms(outage_ms));
        world.impair(viewer, Direction::Down, None);
        assert_comes_to_agree(&mut world, viewer, new);
        assert_eq!(world.visible(viewer), [new]);
        director.apply(&mut world, new, Effect::RemoveProxy);
    }
}

fn await_sight(world: &mut World, viewer: usize, id: EntityId) {
    world.until(ms(1_000), "the client has it", |world| world.seen(viewer, id).is_some());
    world.run_for(ms(200));
}

#[test]
fn a_value_that_goes_a_b_a_while_acknowledgements_are_lost_ends_as_a() {
    let (mut world, mut director, viewer) = scene();
    let with = |value| Token { value, ..token(260, 250) };
    let id = director.spawn(&mut world, with(1));
    // The second outage is longer than the server's history.
    for outage_ms in [300, 3_000] {
        assert_comes_to_agree(&mut world, viewer, id);
        world.impair(viewer, Direction::Up, Some(link(40, 1.0)));
        world.impair(viewer, Direction::Down, Some(Conditions { reordering: 0.3, ..link(40, 0.0) }));
        director.set(&mut world, id, with(2));
        world.run_for(ms(outage_ms));
        assert_eq!(world.seen(viewer, id), Some(with(2).into()));
        director.set(&mut world, id, with(1));
        world.impair(viewer, Direction::Up, None);
    }
    assert_comes_to_agree(&mut world, viewer, id);
}

#[test]
fn an_entity_settles_on_its_true_place_when_its_last_updates_are_lost() {
    let (mut world, mut director, viewer) = scene();
    let id = director.spawn(
        &mut world,
        Token { stride: Vec3::new(Fixed::ratio(1, 10), Fixed::ZERO, Fixed::ZERO), ..token(240, 250) },
    );
    await_sight(&mut world, viewer, id);
    world.impair(viewer, Direction::Down, Some(link(40, 1.0)));
    director.set(&mut world, id, token(244, 250));
    world.run_for(ms(700));
    world.impair(viewer, Direction::Down, None);
    assert_comes_to_agree(&mut world, viewer, id);
    let now = world.now();
    let drawn: Vec<_> = world.player(viewer).client.entities(now).collect();
    assert_eq!(drawn, [(id, token(244, 250).into())]);
}

#[test]
fn an_entity_that_leaves_and_returns_within_a_round_trip_is_present_exactly_when_visible() {
    let mut world = world(4, |settings| settings.rates.congested_update_hz = None);
    world.network().set_conditions(link(100, 0.2));
    let (mut director, viewer) = (Director::new(&mut world), world.enter(1, "250 250"));
    let id = director.spawn(&mut world, token(260, 250));
    let (mut presence, mut was_present) = (0, false);
    for turn in 0..300 {
        director.set(&mut world, id, token(if turn % 2 == 0 { 400 } else { 260 }, 250));
        let seen = world.seen(viewer, id);
        assert!(
            seen.as_ref().is_none_or(|seen| *seen == token(260, 250).into()),
            "its place out of view has leaked"
        );
        presence += u32::from(std::mem::replace(&mut was_present, seen.is_some()) != seen.is_some());
    }
    assert!(presence > 100, "it came and went only {presence} times");
    // The audit compares each whole snapshot's members with the server's.
    assert_comes_to_agree(&mut world, viewer, id);
}

#[test]
fn a_client_that_sees_only_resting_entities_gets_headers_and_learns_nothing_of_what_is_out_of_view() {
    let mut world = world(4, |_| {});
    let (mut director, viewer) = (Director::new(&mut world), world.join_as(1, "250 250", Config::default()));
    director.spawn_all(&mut world, (0..100).map(|number| token(230 + number % 40, 240 + number / 4).into()));
    world.run_for(ms(10_000));
    let before = world.player(viewer).client.stats();
    for _ in 0..20 {
        let id = director.spawn(&mut world, token(250 + RADIUS + 1, 250));
        world.run_for(ms(150));
        director.apply(&mut world, id, Effect::RemoveProxy);
    }
    let after = world.player(viewer).client.stats();
    assert_eq!(world.visible(viewer).len(), 100);
    // A prefix, a sequence and a tag, four bytes of acknowledgements, and six of snapshot header.
    assert_eq!(after.bytes_in - before.bytes_in, (after.snapshots - before.snapshots) * (19 + 4 + 6));
}

#[test]
fn a_state_larger_than_the_budget_is_delivered_and_a_reference_may_come_before_its_target() {
    let mut world = world(1, |settings| settings.rates.rate = Bounds { min: 2_000, max: 2_000 });
    let (mut director, viewer) = (Director::new(&mut world), world.enter(1, "250 250"));
    let tome = director.spawn(
        &mut world,
        Tome { position: Vec3::int(290, 250, 0), pages: (0..400).map(|page| page as u8).collect() },
    );
    let pointer = director.spawn(&mut world, Token { link: Some(tome.child(1)), ..token(251, 250) });
    let before = (world.now(), world.player(viewer).client.stats().bytes_in);
    assert_comes_to_agree(&mut world, viewer, tome);
    assert_comes_to_agree(&mut world, viewer, pointer);
    world.run_for(ms(2_000));
    let rate = (world.player(viewer).client.stats().bytes_in - before.1) as f64
        / (world.now() - before.0).as_secs_f64();
    assert!(rate <= 2_000.0, "{rate} bytes a second");
}

/// Plays `chaos` over a random bad network until it calms, and checks every client against the server.
fn play_chaos(seed: u64) -> World {
    let mut random = Random::new(seed);
    let mut chance = |most: f64| most * f64::from(random.below(1_000)) / 1_000.0;
    let conditions = Conditions {
        loss: chance(0.3),
        latency: ms(chance(150.0) as u64),
        jitter: ms(chance(80.0) as u64),
        duplication: chance(0.2),
        reordering: chance(0.3),
        burst_loss: Some(BurstLoss { chance: chance(0.01), mean_length: 8.0 }),
        ..Conditions::default()
    };
    let genesis = genesis("chaos", 10, seed);
    let mut world: World = simulation(&genesis, [1, 2, 4, 7][seed as usize % 4], |settings| {
        settings.detail = [Detail::Auto, Detail::Rings, Detail::Full][seed as usize % 3];
    });
    world.network().set_conditions(conditions);
    for client_id in 0..10 {
        let rates = Rates {
            bytes_per_s: [0, 0, 5_000][client_id % 3],
            update_hz: [30, 60, 20, 10][client_id % 4],
            ..RATES
        };
        let player = world.connect(client_id as u64, b"", Config { rates, audit: true, ..Config::default() });
        world.player(player).hold(Input {
            heading: Angle::degrees(36 * client_id as i32),
            speed: 6,
            shoot: false,
        });
    }
    world.run_ticks(CALM.0);
    (0..10).for_each(|player| world.player(player).hold(Input::default()));
    world.run_for(ms(8_000));
    world.network().set_conditions(link(20, 0.0));
    world.run_for(ms(4_000));

    world.assert_faithful();
    for player in 0..10 {
        let avatar = world.id(player);
        let (centre, mirror) =
            (world.position(avatar), world.clients().nth(player).unwrap().mirror().unwrap());
        for (_, record) in
            world.entities().filter(|(_, record)| record.id != avatar && record.role != Role::Spectator)
        {
            let (track, distance) = (
                mirror.entities().find(|track| track.id() == record.id),
                centre.distance(record.state.position().unwrap()),
            );
            let is_hidden = matches!(record.state, Entity::Token(Token { hidden: true, .. }));
            assert!(
                track.is_some() || is_hidden || distance > Fixed::int(RADIUS - 1),
                "seed {seed}: {record:?} is missing"
            );
            assert!(
                track.is_none() || (!is_hidden && distance < Fixed::int(RADIUS + 5)),
                "seed {seed}: {record:?} is known"
            );
            assert!(
                track.is_none_or(|track| *track.state() == as_seen(&record.state, track.precision_bits())),
                "seed {seed}: {record:?}"
            );
        }
        assert!(
            mirror.entities().all(|track| world.entity(track.id()).is_some()),
            "seed {seed}: the dead live on"
        );
    }
    world
}

#[test]
fn under_random_loss_reordering_and_duplication_every_client_ends_equal_to_the_server() {
    let seeds = std::env::var("TICKMESH_SEEDS").map_or(24, |seeds| seeds.parse().unwrap());
    let handoffs: u64 = (0..seeds).map(|seed| play_chaos(seed).totals().counters.session_handoffs).sum();
    assert!(handoffs > 100);
}

#[test]
fn nothing_changes_when_the_tick_passes_a_wrap_or_a_half_wrap() {
    for bits in [15, 16, 23, 24, 31, 32] {
        let genesis = Genesis { tick: Tick((1 << bits) - 100), ..genesis("still", 30, 1) };
        let mut world: World = simulation(&genesis, 2, |_| {});
        world.network().set_conditions(link(30, 0.0));
        world.start_bots(30, RATES);
        world.run_ticks(80);
        let before = world.tally();
        world.run_ticks(120);
        let (after, counters) = (world.tally(), world.totals().counters);
        assert!((30 * 59..=30 * 61).contains(&(after.snapshots - before.snapshots)), "2^{bits}");
        assert_eq!((after.stale, counters.bad_payload, counters.input_lost), (0, 0, 0), "2^{bits}");
        assert!(after.bytes_in - before.bytes_in < 30 * 60 * 70, "deltas have stopped at 2^{bits}");
        world.assert_faithful();
    }
}

#[test]
fn one_seed_gives_one_run() {
    let run = |seed| {
        let world = play_chaos(seed);
        (world.hash(), world.totals().counters, world.network().counters())
    };
    assert_eq!(run(3), run(3));
    assert_ne!(run(3).0, run(7).0);
}
