//! What clients ask for, what they get, and what both ends measure.

use tickmesh::client::{Config, Rates};
use tickmesh::network::{Conditions, Direction};

use crate::rig::{RATES, Rig, World, link, ms, world};

/// Snapshots in and packets out, per second, over the next four seconds.
fn traffic(world: &mut World, player: usize) -> (u64, u64) {
    let before = world.player(player).client.stats();
    world.run_for(ms(4_000));
    let after = world.player(player).client.stats();
    ((after.snapshots - before.snapshots + 2) / 4, (after.packets_out - before.packets_out + 2) / 4)
}

#[test]
fn each_rate_is_clamped_and_can_be_changed_in_play() {
    let mut world = world(2, |_| {});
    let greedy = Rates { bytes_per_s: 9_000_000, update_hz: 1_000, command_hz: 1_000 };
    let player = world.join_as(1, "", Config { rates: greedy, ..Config::default() });
    let requested = [
        (greedy, (64_000, 60, 60)),
        (Rates { bytes_per_s: 1, update_hz: 0, command_hz: 0 }, (2_000, 10, 15)),
        (Rates { bytes_per_s: 20_000, update_hz: 25, command_hz: 40 }, (20_000, 25, 40)),
    ];
    for (requested, granted) in requested {
        world.player(player).client.set_rates(requested).unwrap();
        world.run_for(ms(500));
        let pace = world.player(player).client.stats().pace;
        assert_eq!((pace.rate, pace.update_hz, pace.command_hz), granted);
        assert_eq!(traffic(&mut world, player), (granted.1.into(), granted.2.into()));
    }
    assert_eq!(world.totals().counters.over_command_rate, 0);
}

#[test]
fn input_packets_beyond_the_granted_rate_are_dropped_and_counted() {
    let mut world = world(1, |_| {});
    let player = world.enter(1, "");
    // A clock that runs four times too fast sends four times too much.
    world.player(player).drift = 3.0;
    world.run_for(ms(2_000));
    let dropped = world.totals().counters.over_command_rate;
    assert!((120..=170).contains(&dropped), "{dropped}");
}

#[test]
fn ping_is_the_round_trip_whatever_the_rates() {
    let mut world = world(4, |_| {});
    world.network().set_conditions(link(50, 0.0));
    for (client_id, hz) in [(1, 15), (2, 60)] {
        let rates = Rates { update_hz: hz, command_hz: hz, ..RATES };
        let player = world.join_as(client_id, "", Config { rates, ..Config::default() });
        world.run_for(ms(3_000));
        let (client, avatar) = (world.player(player).client.stats(), world.id(player));
        let server = world.link(avatar).unwrap();
        for (ping, jitter) in [(client.ping, client.jitter), (server.ping, server.jitter)] {
            assert!((ms(99)..ms(103)).contains(&ping) && jitter < ms(2), "{ping:?} ± {jitter:?} at {hz} Hz");
        }
    }
}

#[test]
fn both_ends_report_the_loss_and_jitter_that_is_injected() {
    let mut world = world(1, |settings| settings.rates.congested_update_hz = None);
    let player = world.enter(1, "");
    let avatar = world.id(player);
    world.impair(player, Direction::Down, Some(Conditions { jitter: ms(20), ..link(30, 0.2) }));
    world.impair(player, Direction::Up, Some(link(30, 0.05)));
    let mut means = [0.0; 5];
    world.run_for(ms(5_000));
    for _ in 0..200 {
        world.run_for(ms(500));
        let (client, server) = (world.player(player).client.stats(), world.link(avatar).unwrap());
        let samples = [
            client.loss_in,
            server.loss,
            client.loss_out,
            client.jitter.as_secs_f32(),
            server.jitter.as_secs_f32(),
        ];
        means.iter_mut().zip(samples).for_each(|(mean, sample)| *mean += sample / 200.0);
    }
    let expected = [(0.2, 0.025), (0.2, 0.025), (0.05, 0.015), (0.005, 0.002), (0.005, 0.002)];
    assert!(
        means.iter().zip(expected).all(|(mean, (value, within))| (mean - value).abs() < within),
        "{means:?}"
    );
}
