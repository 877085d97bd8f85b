//! Lockstep and rollback themselves: hashes, delay, prediction, time sync and bandwidth.

use std::collections::BTreeMap;

use tickmesh_army::Army;
use tickmesh_client::rooms::{Certainty, RoomNotice};
use tickmesh_duel::{Buttons, Duel};
use tickmesh_pmd::sim::Conditions;
use tickmesh_rooms::SyncSettings;
use tickmesh_shard_workers::RoomSettings;
use tickmesh_sim::Game;

use crate::rig::{Rig, latency, ms, rough, strict};

/// Returns the rollbacks of all peers.
fn play_rough<G: Game>(workload: &str, sync: SyncSettings, seed: u64) -> u64 {
    let (seats, referee) = ([2, 2, 3, 5][seed as usize % 4], seed.is_multiple_of(3));
    let mut rig = Rig::<G>::new(workload, RoomSettings { referee, ..strict(sync) }, rough(), seed);
    rig.fill(1, seats);
    rig.run_ms(7_000);
    for (number, peer) in rig.peers.iter().enumerate() {
        rig.assert_in_step(number, 200);
        let ordered = &rig.rooms[&1].inputs[usize::from(peer.client.welcome().unwrap().seat.unwrap())];
        assert_eq!(ordered[1..], peer.given[..ordered.len() - 1], "seed {seed}: the turns hold other inputs");
    }
    assert!(rig.counters().hashes_compared > 150 && rig.desyncs.is_empty(), "seed {seed}");
    rig.peers.iter().map(|peer| peer.client.stats().rollbacks).sum()
}

#[test]
fn lockstep_peers_confirm_the_straight_runs_hashes_on_a_rough_network() {
    (0..40).for_each(|seed| assert_eq!(play_rough::<Army>("squad", SyncSettings::LOCKSTEP, seed), 0));
}

#[test]
fn rollback_peers_confirm_the_straight_runs_hashes_on_a_rough_network() {
    (0..40).for_each(|seed| assert!(play_rough::<Duel>("default", SyncSettings::ROLLBACK, seed) > 20));
    (0..4).for_each(|seed| assert!(play_rough::<Army>("company", SyncSettings::ROLLBACK, seed) > 0));
}

#[test]
fn sixteen_players_keep_real_time_on_a_rough_network() {
    let mut rig = Rig::<Duel>::new("default", strict(SyncSettings::LOCKSTEP), rough(), 1);
    rig.fill(1, 16);
    rig.run_ms(4_000);
    let before = rig.turns(1);
    rig.run_ms(5_000);
    assert!((290..=310).contains(&(rig.turns(1) - before)), "{}", rig.turns(1) - before);
    (0..16).for_each(|peer| rig.assert_in_step(peer, 400));
}

#[test]
fn lockstep_bandwidth_is_the_same_with_10_units_and_with_5000() {
    let [few, many] = [("squad", 12), ("horde", 5_002)].map(|(workload, population)| {
        let mut rig = Rig::<Army>::new(workload, RoomSettings::new(SyncSettings::LOCKSTEP), latency(30), 1);
        rig.fill(1, 2);
        rig.run_ms(2_500);
        rig.assert_in_step(0, 100);
        assert_eq!(rig.peers[0].client.world().unwrap().population(), population);
        let stats = rig.peers[0].client.stats();
        (stats.bytes_in - workload.len() as u64, stats.bytes_out)
    });
    assert_eq!(few, many);
}

#[test]
fn an_adaptive_delay_follows_the_round_trip_up_and_down() {
    let mut rig = Rig::<Army>::new("squad", strict(SyncSettings::LOCKSTEP), latency(5), 1);
    rig.fill(1, 2);
    for (one_way_ms, expected) in [(5, 1..=3), (100, 12..=15), (20, 3..=5)] {
        rig.network.set_conditions(latency(one_way_ms));
        rig.run_ms(7_000);
        let (before, stalls) = (rig.peers[0].shown(), rig.peers[0].client.stats().stalls);
        rig.run_ms(1_000);
        let (peer, stats) = (&rig.peers[0], rig.peers[0].client.stats());
        assert!(expected.contains(&stats.input_delay), "{one_way_ms} ms: {stats:?}");
        assert!((59..=61).contains(&(peer.shown() - before)) && stats.stalls == stalls, "{stats:?}");
        assert_eq!(peer.shown(), peer.confirmed(), "lockstep predicts nothing");
    }
}

#[test]
fn rollback_runs_at_full_speed_by_default_and_adds_only_the_delay_that_each_round_trip_needs() {
    let mut rig = Rig::<Duel>::new("default", RoomSettings::new(SyncSettings::ROLLBACK), latency(5), 1);
    rig.fill(1, 2);
    for (one_way_ms, delays) in
        [([125, 125], [7..=10, 7..=10]), ([5, 125], [2..=2, 7..=10]), ([30, 30], [2..=2, 2..=2])]
    {
        (0..2).for_each(|peer| rig.set_link(peer, Some(latency(one_way_ms[peer]))));
        rig.run_ms(7_000);
        let before = rig.turns(1);
        rig.run_ms(5_000);
        assert!((297..=303).contains(&(rig.turns(1) - before)), "{one_way_ms:?}: {}", rig.turns(1) - before);
        for (peer, delay) in rig.peers.iter().zip(delays) {
            assert!(delay.contains(&peer.client.stats().input_delay), "{:?}", peer.client.stats());
        }
    }
}

#[test]
fn another_players_outage_adds_no_input_delay_under_rollback() {
    let mut rig = Rig::<Duel>::new("default", RoomSettings::new(SyncSettings::ROLLBACK), latency(20), 1);
    rig.fill(1, 2);
    rig.run_ms(1_000);
    rig.peers[1].frozen_until = rig.clock.0 + ms(700);
    rig.run_ms(1_000);
    let stats = rig.peers[0].client.stats();
    assert!(stats.stalls > 0 && stats.input_delay == 2, "{stats:?}");
}

#[test]
fn a_fixed_delay_is_kept_and_slows_a_room_whose_round_trip_is_longer() {
    let sync = SyncSettings { input_delay: Some(6), ..SyncSettings::LOCKSTEP };
    for (one_way_ms, expected) in [(30, 118..=122), (100, 55..=65)] {
        let mut rig = Rig::<Army>::new("squad", strict(sync), latency(one_way_ms), 1);
        rig.fill(1, 2);
        rig.run_ms(2_000);
        let before = rig.turns(1);
        rig.run_ms(2_000);
        assert!(expected.contains(&(rig.turns(1) - before)), "{}", rig.turns(1) - before);
        assert_eq!(rig.peers[0].given.len() as u64 + 1, rig.peers[0].shown() + 6);
    }
}

#[test]
fn peers_with_unlike_clocks_and_round_trips_stay_in_time() {
    let mut rig = Rig::<Duel>::new("default", strict(SyncSettings::ROLLBACK), latency(5), 1);
    rig.fill(1, 2);
    rig.set_link(1, Some(latency(50)));
    (rig.peers[0].drift, rig.peers[1].drift) = (0.02, -0.02);
    rig.run_ms(6_000);
    let (turns, stalls) = (rig.turns(1), rig.peers[0].client.stats().stalls);
    rig.run_ms(20_000);
    // Left alone, the fast clock would gain 48 ticks, and stall at the end of its window.
    assert_eq!(rig.peers[0].client.stats().stalls, stalls);
    assert!(rig.peers.iter().all(|peer| peer.client.stats().lead_ticks.abs() < 2.0));
    assert!((1_190..=1_210).contains(&(rig.turns(1) - turns)), "{}", rig.turns(1) - turns);
}

#[test]
fn a_long_round_trip_with_the_first_prediction_wrong_is_no_desync() {
    for (window, referee) in [(8, false), (8, true), (30, false)] {
        let settings = RoomSettings {
            referee,
            ..strict(SyncSettings { window, input_delay: Some(0), ..SyncSettings::ROLLBACK })
        };
        let mut rig = Rig::<Duel>::new("default", settings, latency(150), 1);
        rig.fill(1, 2);
        // The turn that starts a room is idle, so the first guess is too.
        rig.peers.iter_mut().for_each(|peer| peer.hold = Some(Buttons { walk: 1, ..Buttons::default() }));
        while rig.peers[0].confirmed() < 2 && rig.clock.0.as_secs() < 5 {
            rig.run_ms(1);
        }
        assert_eq!((rig.peers[0].confirmed(), rig.peers[0].client.stats().rollbacks), (2, 1));
        rig.peers.iter_mut().for_each(|peer| peer.hold = None);
        rig.run_ms(5_000);
        (0..2).for_each(|peer| rig.assert_in_step(peer, 100));
        assert!(rig.counters().hashes_compared > 100 && rig.desyncs.is_empty());
    }
}

#[test]
fn a_correction_that_arrives_while_the_window_is_full_is_applied() {
    let mut rig = Rig::<Duel>::new("default", strict(SyncSettings::ROLLBACK), latency(10), 1);
    rig.fill(1, 2);
    rig.peers.iter_mut().for_each(|peer| peer.hold = Some(Buttons::default()));
    rig.run_ms(1_000);
    let seat = rig.peers[1].client.welcome().unwrap().seat.unwrap();
    let rival = |rig: &Rig<Duel>| rig.peers[0].client.world().unwrap().avatar(seat).unwrap().1.position;
    let standing = rival(&rig);

    rig.set_link(1, Some(Conditions { loss: 1.0, ..latency(10) }));
    rig.peers[1].hold = Some(Buttons { walk: 1, ..Buttons::default() });
    rig.run_ms(1_000);
    let (full_at, peer) = (rig.peers[0].shown(), &rig.peers[0]);
    assert_eq!((full_at - peer.confirmed(), peer.client.stats().rollbacks, rival(&rig)), (8, 0, standing));

    rig.set_link(1, None);
    while rig.peers[0].client.stats().rollbacks == 0 && rig.clock.0.as_secs() < 3 {
        rig.run_ms(1);
    }
    assert!(rival(&rig).x > standing.x, "the correction is shown in the frame in which it came");
    rig.run_ms(1_000);
    (0..2).for_each(|peer| rig.assert_in_step(peer, full_at as usize + 50));
}

#[test]
fn every_predicted_event_is_confirmed_or_cancelled_once() {
    let mut rig = Rig::<Duel>::new("default", strict(SyncSettings::ROLLBACK), rough(), 5);
    rig.fill(1, 2);
    rig.run_ms(40_000);
    let horizon = rig.peers[0].confirmed().min(rig.peers[1].confirmed());
    let confirmed = rig.peers.iter().map(|peer| {
        let (mut open, mut seen, mut confirmed) = (Vec::new(), BTreeMap::new(), Vec::new());
        for notice in &peer.notices {
            let &RoomNotice::Event(tick, event, certainty) = notice else { continue };
            let was_open =
                open.iter().position(|it| *it == (tick, event)).map(|place| open.remove(place)).is_some();
            match certainty {
                Certainty::Predicted => open.push((tick, event)),
                Certainty::Confirmed { .. } => confirmed.extend((tick.0 <= horizon).then_some((tick, event))),
                Certainty::Cancelled => {}
            }
            let should_be_open =
                matches!(certainty, Certainty::Cancelled | Certainty::Confirmed { was_predicted: true });
            assert_eq!(was_open, should_be_open, "{notice:?}");
            *seen.entry(format!("{certainty:?}")).or_insert(0) += 1;
        }
        assert!(open.iter().all(|(tick, _)| tick.0 > peer.confirmed()), "{open:?}");
        assert_eq!(seen.len(), 4, "{seen:?}");
        confirmed
    });
    let confirmed: Vec<_> = confirmed.collect();
    assert_eq!(confirmed[0], confirmed[1]);
}

#[test]
fn rooms_spread_over_the_workers_and_each_stays_on_one() {
    let mut rig = Rig::<Duel>::new("default", strict(SyncSettings::ROLLBACK), latency(10), 1);
    (1..=24).for_each(|room| rig.fill(room, 2));
    rig.run_ms(1_000);
    (0..48).for_each(|peer| rig.assert_in_step(peer, 30));
    for worker in &rig.totals {
        assert!(worker.counters.rooms_opened >= 4 && worker.players == 2 * worker.counters.rooms_opened);
    }
    rig.peers.iter_mut().for_each(|peer| peer.client.disconnect());
    rig.run_ms(100);
    assert!(rig.totals.iter().all(|worker| worker.players == 0) && rig.counters().rooms_closed == 24);
}

#[test]
fn steady_rooms_allocate_nothing_on_the_workers() {
    for referee in [false, true] {
        let mut rig = Rig::<Duel>::new(
            "default",
            RoomSettings { referee, ..strict(SyncSettings::ROLLBACK) },
            rough(),
            1,
        );
        (1..=8).for_each(|room| rig.fill(room, 2));
        // The simulated network's own pools must find their size first.
        rig.network.set_conditions(Conditions { duplication: 1.0, ..rough() });
        rig.run_ms(5_000);
        rig.network.set_conditions(rough());
        let (allocations, turns) = (rig.allocations, rig.counters().turns);
        rig.run_ms(10_000);
        assert!(allocations > 0 && rig.counters().turns > turns + 8 * 400);
        assert_eq!(rig.allocations - allocations, 0, "with the referee {referee}");
    }
}
