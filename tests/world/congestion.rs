//! A client whose link narrows, and recovers.

use std::time::Duration;

use tickmesh::Simulation;
use tickmesh::client::Config;
use tickmesh::network::{Bandwidth, Conditions, Direction};
use tickmesh_arena::Arena;

use crate::rig::{RATES, Rig, genesis, link, ms, simulation, world};

#[test]
fn a_link_that_falls_to_5_kb_a_second_keeps_its_ping_recovers_and_costs_the_others_nothing() {
    let mut world =
        simulation::<Arena>(&genesis("swerve", 1_000, 1), 2, |settings| settings.max_clients = 1_004);
    world.network().set_conditions(link(50, 0.0));
    world.start_bots(1_000, RATES);
    let players: Vec<_> = (0..4).map(|client_id| world.join_as(client_id, "", Config::default())).collect();
    world.run_for(ms(3_000));
    let second = |world: &mut Simulation<Arena>| {
        let (before, mut worst) =
            (players.iter().map(|&it| world.player(it).client.stats()).collect::<Vec<_>>(), Duration::ZERO);
        for _ in 0..10 {
            world.run_for(ms(100));
            worst = players.iter().map(|&it| world.player(it).client.stats().ping).fold(worst, Duration::max);
        }
        let after = players.iter().map(|&it| world.player(it).client.stats()).zip(before);
        (
            worst,
            after
                .map(|(now, then)| {
                    (now.snapshots - then.snapshots, now.bytes_in - then.bytes_in, now.pace.current_update_hz)
                })
                .collect::<Vec<_>>(),
        )
    };
    assert!(second(&mut world).1.iter().any(|&(_, bytes, _)| bytes > 9_000), "the link would not be narrow");

    let narrow = Conditions {
        bandwidth: Some(Bandwidth { bytes_per_s: 5_000, queue_bytes: 20_000 }),
        ..link(50, 0.0)
    };
    players.iter().for_each(|&player| world.impair(player, Direction::Down, Some(narrow)));
    let (others, mut bytes) = (world.tally(), 0);
    for elapsed in 1..=20 {
        let (ping, traffic) = second(&mut world);
        println!("{elapsed} s: ping {ping:?}, {traffic:?}");
        // The queue that builds before the server can know of it must drain, and the smoothed ping follow.
        assert!(ping < if elapsed > 3 { ms(200) } else { ms(600) }, "{ping:?} after {elapsed} s");
        bytes += traffic.iter().map(|it| it.1).sum::<u64>();
    }
    assert!(bytes / 4 / 20 > 2_500, "the link is left idle: {} bytes a second", bytes / 4 / 20);
    let now = world.tally();
    assert!(
        (now.snapshots - others.snapshots) as f64
            >= 0.999 * 1_000.0 * 30.0 * (now.at - others.at).as_secs_f64()
    );
    assert!(now.pings.iter().all(|&ping| ping < ms(103)));

    players.iter().for_each(|&player| world.impair(player, Direction::Down, None));
    world.run_for(ms(9_000));
    assert!(second(&mut world).1.iter().all(|&(snapshots, _, hz)| snapshots >= 29 && hz == 30));
    // The budget of the largest view takes a little longer to grow back.
    world.run_for(ms(2_000));
    let deferred = world.totals().counters.updates_deferred;
    second(&mut world);
    assert_eq!(world.totals().counters.updates_deferred, deferred);
    world.assert_faithful();
}

/// One player among bots that keep its snapshots large.
fn player_in_a_crowd() -> (Simulation<Arena>, usize) {
    let mut world = simulation::<Arena>(&genesis("swerve", 100, 1), 1, |settings| settings.max_clients = 101);
    world.network().set_conditions(link(50, 0.0));
    world.start_bots(100, RATES);
    let player = world.join_as(1, "", Config::default());
    world.run_for(ms(3_000));
    (world, player)
}

#[test]
fn a_fifth_lost_at_random_is_not_congestion_and_the_other_snapshots_arrive() {
    let (mut world, player) = player_in_a_crowd();
    world.impair(player, Direction::Down, Some(link(50, 0.2)));
    let before = world.player(player).client.stats().snapshots;
    world.run_for(ms(20_000));
    let arrived = world.player(player).client.stats().snapshots - before;
    assert_eq!(world.totals().counters.congestions, 0);
    assert!(arrived >= 20 * 30 * 75 / 100, "{arrived}");
}

#[test]
fn a_policer_that_drops_without_delay_is_congestion_until_it_is_gone() {
    const BYTES_PER_S: i64 = 4_000;
    let (mut world, player) = player_in_a_crowd();
    let avatar = world.id(player);
    let (mut tokens, mut counted) = (0, world.link(avatar).unwrap());
    // A token bucket that may go into debt by one datagram. Gives the share lost, and the bytes a second delivered.
    let mut police = |world: &mut Simulation<Arena>, seconds: u64| {
        let before = counted;
        for _ in 0..60 * seconds {
            let passes = tokens >= 0;
            world.impair(player, Direction::Down, Some(link(50, if passes { 0.0 } else { 1.0 })));
            world.run_ticks(1);
            let earlier = std::mem::replace(&mut counted, world.link(avatar).unwrap());
            let bytes =
                counted.bytes_sent - earlier.bytes_sent + 28 * (counted.packets_sent - earlier.packets_sent);
            tokens = (tokens + BYTES_PER_S / 60).min(1_500) - if passes { bytes as i64 } else { 0 };
        }
        let lost = (counted.packets_lost - before.packets_lost) as f64;
        (
            lost / (counted.packets_sent - before.packets_sent) as f64,
            (counted.bytes_acked - before.bytes_acked) / seconds,
        )
    };
    let (lost, _) = police(&mut world, 1);
    assert!(lost > 0.25, "the policer would not bind: {lost}");
    police(&mut world, 5);
    let (lost, delivered) = police(&mut world, 20);
    assert!(lost < 0.15 && delivered > 2_500, "{lost} lost, {delivered} bytes a second");
    let hz = |world: &mut Simulation<Arena>| world.player(player).client.stats().pace.current_update_hz;
    assert_eq!(hz(&mut world), 10);
    world.impair(player, Direction::Down, None);
    world.until(ms(20_000), "the good mode", |world| hz(world) == 30);
}

#[test]
fn ordinary_loss_and_jitter_are_not_congestion_and_a_longer_route_is_only_for_a_while() {
    let mut world = world(1, |_| {});
    world.network().set_conditions(Conditions { jitter: ms(40), ..link(50, 0.05) });
    world.start_bots(50, RATES);
    world.run_for(ms(20_000));
    assert_eq!(world.totals().counters.congestions, 0);

    world.network().set_conditions(link(150, 0.0));
    world.run_for(ms(25_000));
    assert!(world.totals().counters.congestions >= 50);
    assert!(world.bots().all(|bot| bot.stats().pace.current_update_hz == 30));
}

#[test]
fn clients_that_join_over_an_already_narrow_link_get_their_ping_down() {
    let mut world = simulation::<Arena>(&genesis("swerve", 100, 1), 1, |_| {});
    let bandwidth = Some(Bandwidth { bytes_per_s: 5_000, queue_bytes: 5_000 });
    world.network().set_conditions(Conditions { bandwidth, ..link(50, 0.0) });
    world.start_bots(100, RATES);
    world.run_for(ms(15_000));
    for _ in 0..40 {
        world.run_for(ms(1_000));
        let pings = world.tally().pings;
        // On such a link even the smallest datagrams add some 25 ms to the base of 100.
        assert!(pings[95] < ms(225) && pings[99] < ms(300), "{:?}", &pings[95..]);
    }
}
