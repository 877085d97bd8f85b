//! What a netgraph is given.

use tickmesh::client::{Config, Contents, Datagram, Rates};
use tickmesh::network::Direction;
use tickmesh_sim::{Fixed, Vec3};

use crate::probe::{Input, Message, Token};
use crate::rig::{Director, RATES, Rig, link, ms, token, world};

fn sum<'a>(datagrams: impl Iterator<Item = &'a Datagram>, part: fn(&Contents) -> usize) -> usize {
    datagrams.map(|datagram| part(&datagram.contents)).sum()
}

#[test]
fn every_byte_is_recorded_under_what_it_carried() {
    let mut world = world(1, |_| {});
    let (player, mut director) = (world.enter(1, "100 100"), Director::new(&mut world));
    assert!(world.player(player).client.traffic().is_none());
    world.player(player).client.record_traffic(true);
    let before = world.player(player).client.stats();
    world.player(player).hold(Input { speed: 1, ..Input::default() });
    world.send(player, Message::Blob(vec![7; 5_000]));
    let stride = Vec3::new(Fixed::ratio(1, 4), Fixed::ZERO, Fixed::ZERO);
    director.spawn_all(
        &mut world,
        (0..20).map(|row| Token { stride, wobbles: true, ..token(90, 90 + row) }.into()),
    );
    world.run_for(ms(3_000));

    let client = &world.player(player).client;
    let (traffic, after) = (client.traffic().unwrap(), client.stats());
    assert_eq!(sum(traffic.received(), Contents::total) as u64, after.bytes_in - before.bytes_in);
    assert_eq!(sum(traffic.sent(), Contents::total) as u64, after.bytes_out - before.bytes_out);
    for messages in [sum(traffic.sent(), |it| it.messages), sum(traffic.received(), |it| it.messages)] {
        assert!((4_750..5_250).contains(&messages), "{messages}");
    }
    let spawns = sum(traffic.received(), |it| it.spawns);
    assert!((20 * 12..20 * 40).contains(&spawns), "{spawns}");
    let last = traffic.received().next_back().unwrap().contents;
    assert!(last.messages == 0 && last.spawns == 0 && last.updates >= 20 * 3 && last.avatar >= 6, "{last:?}");
    assert!((20..30).contains(&last.overhead), "{last:?}");
}

#[test]
fn the_real_rates_and_the_lost_datagrams_are_measured() {
    let mut world = world(1, |settings| settings.rates.congested_update_hz = None);
    let rates = Rates { update_hz: 40, command_hz: 20, ..RATES };
    let player = world.join_as(1, "", Config { rates, ..Config::default() });
    world.player(player).client.record_traffic(true);
    world.run_for(ms(3_000));
    let now = world.now();
    let real = world.player(player).client.traffic().unwrap().throughput(now);
    let figures =
        [(real.update_hz, 40.0), (real.command_hz, 20.0), (real.tick_hz, 60.0), (real.packets_in, 40.0)];
    assert!(figures.iter().all(|(measured, expected)| (measured - expected).abs() < 0.6), "{real:?}");

    world.impair(player, Direction::Down, Some(link(0, 0.25)));
    world.run_for(ms(10_000));
    world.impair(player, Direction::Down, None);
    world.run_for(ms(100));
    let (now, lost) = (world.now(), world.network().counters().drops().map(|(_, count)| count).sum::<u64>());
    let traffic = world.player(player).client.traffic().unwrap();
    assert_eq!(traffic.received().map(|datagram| datagram.skipped).sum::<u64>(), lost);
    assert!((24.0..36.0).contains(&traffic.throughput(now).update_hz));
    assert_eq!(traffic.throughput(now + ms(2_000)), Default::default());
}
