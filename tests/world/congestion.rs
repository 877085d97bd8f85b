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
    let deferred = world.totals().counters.updates_deferred;
    assert!(second(&mut world).1.iter().all(|&(snapshots, _, hz)| snapshots >= 29 && hz == 30));
    assert_eq!(world.totals().counters.updates_deferred, deferred);
    world.assert_faithful();
}

#[test]
fn heavy_loss_means_the_bad_mode_until_it_has_been_over_for_a_while() {
    let mut world = world(1, |_| {});
    world.network().set_conditions(link(50, 0.0));
    let player = world.join(1, "");
    let hz = |world: &mut crate::rig::World| world.player(player).client.stats().pace.current_update_hz;
    world.impair(player, Direction::Down, Some(link(50, 0.3)));
    world.until(ms(6_000), "the bad mode", |world| hz(world) == 10);
    for _ in 0..100 {
        world.run_for(ms(100));
        assert_eq!(hz(&mut world), 10);
    }
    world.impair(player, Direction::Down, None);
    assert!(world.until(ms(10_000), "the good mode", |world| hz(world) == 30) > ms(2_000));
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
