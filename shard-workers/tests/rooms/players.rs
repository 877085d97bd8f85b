//! Players who stall, come late, or come back; and spectators.

use std::time::Duration;

use tickmesh_army::Army;
use tickmesh_client::Status;
use tickmesh_duel::Duel;
use tickmesh_rooms::{Entry, SyncSettings, Ticket};
use tickmesh_shard_workers::RoomSettings;

use crate::rig::{Rig, latency, ms, rough, strict};

fn with_entry(seats: u8, entry: Entry) -> Ticket {
    Ticket { entry, ..Ticket::player(1, seats) }
}

/// Each model, with and without a referee.
fn servers() -> impl Iterator<Item = RoomSettings> {
    let both = |sync| [false, true].map(|referee| RoomSettings { referee, ..strict(sync) });
    [SyncSettings::LOCKSTEP, SyncSettings::ROLLBACK].into_iter().flat_map(both)
}

#[test]
fn a_player_who_stalls_is_dropped_at_one_tick_for_everyone_and_can_return() {
    for (seed, settings) in (0..).zip(servers()) {
        let mut rig = Rig::<Army>::new("company", settings, rough(), seed);
        rig.fill(1, 3);
        rig.run_ms(2_500);
        let watcher = rig.connect(9, with_entry(3, Entry::Watch));
        rig.run_ms(1_500);
        let seat = rig.peers[2].client.welcome().unwrap().seat;
        rig.peers[2].frozen_until = rig.clock.0 + ms(2_500);
        rig.run_ms(4_500);
        assert_eq!(rig.counters().stallers_dropped, 0, "a stall within the limit is forgiven");

        rig.peers[2].frozen_until = rig.clock.0 + ms(4_000);
        rig.run_ms(7_000);
        assert!(matches!(rig.peers[2].client.status(), Status::Ended(_)));
        let departures = rig.peers[0].departures();
        assert_eq!((departures.len(), Some(departures[0].1), rig.counters().stallers_dropped), (1, seat, 1));
        assert!([1, watcher].iter().all(|&peer| rig.peers[peer].departures() == departures));

        let returned = rig.connect(102, with_entry(3, Entry::Join));
        rig.run_ms(8_000);
        [0, 1, watcher, returned].into_iter().for_each(|peer| rig.assert_in_step(peer, 200));
        assert_eq!(rig.peers[returned].client.welcome().unwrap().seat, seat);
        assert!(rig.rooms[&1].world.avatar(seat.unwrap()).is_some() && rig.desyncs.is_empty());
    }
}

#[test]
fn a_trickle_of_inputs_is_a_stall_too() {
    let sync = SyncSettings { input_delay: Some(2), ..SyncSettings::LOCKSTEP };
    let mut rig = Rig::<Duel>::new("default", strict(sync), latency(5), 1);
    rig.fill(1, 2);
    rig.run_ms(1_000);
    for _ in 0..6 {
        rig.peers[1].frozen_until = rig.clock.0 + ms(2_000);
        rig.run_ms(2_002);
    }
    rig.peers[1].assert_ended("the room waited too long");
    rig.assert_in_step(0, 300);
}

#[test]
fn a_late_player_catches_up_with_5000_units_and_does_not_hold_the_room_up() {
    for referee in [false, true] {
        let mut rig =
            Rig::<Army>::new("horde", RoomSettings { referee, ..strict(SyncSettings::LOCKSTEP) }, rough(), 1);
        rig.connect(100, Ticket { quorum: 1, ..Ticket::player(1, 2) });
        rig.run_ms(1_500);
        let (before, began) = (rig.turns(1), rig.clock.0);
        let late = rig.connect(101, with_entry(2, Entry::Join));
        while rig.rooms[&1].world.avatar(1).is_none() && rig.clock.0 < began + ms(12_000) {
            rig.run_ms(10);
        }
        rig.run_ms(1_000);
        (0..2).for_each(|peer| rig.assert_in_step(peer, 50));
        assert!(rig.peers[late].hashes().all(|(tick, _)| tick.0 > before), "it starts from a checkpoint");
        assert!(rig.turns(1) - before + 30 >= (rig.clock.0 - began).as_millis() as u64 * 60 / 1_000);
        assert_eq!((rig.counters().catch_ups, rig.counters().desyncs), (1, 0));
        assert!(rig.peers[late].given.len() > 30);
    }
}

#[test]
fn a_client_that_crashes_and_reconnects_keeps_its_avatar() {
    for (seed, settings) in (0..).zip(servers()) {
        let mut rig = Rig::<Duel>::new("default", settings, rough(), seed);
        rig.fill(1, 2);
        rig.run_ms(3_000);
        let seat = rig.peers[1].client.welcome().unwrap().seat.unwrap();
        let avatar = rig.rooms[&1].world.avatar(seat).unwrap().0;
        rig.peers[1].frozen_until = Duration::MAX;
        let again = rig.connect(101, with_entry(2, Entry::Join));
        rig.run_ms(7_000);
        [0, again].into_iter().for_each(|peer| rig.assert_in_step(peer, 150));
        assert_eq!(rig.peers[again].client.world().unwrap().avatar(seat).unwrap().0, avatar);
        assert!(rig.peers[0].departures().is_empty() && rig.peers[again].given.len() > 150);
        assert_eq!((rig.counters().takeovers, rig.counters().desyncs), (1, 0));
    }
}

#[test]
fn a_client_that_connects_to_another_room_leaves_its_first() {
    let mut rig = Rig::<Duel>::new("default", strict(SyncSettings::ROLLBACK), latency(5), 1);
    rig.fill(1, 2);
    rig.run_ms(500);
    for room in 2..6 {
        let last = rig.connect(101, Ticket::player(room, 2)) - 1;
        rig.run_ms(300);
        rig.peers[last].assert_ended("connected from elsewhere");
    }
    assert_eq!((rig.peers[0].departures().len(), rig.counters().rooms_closed), (1, 3));
}

#[test]
fn the_last_player_can_return_only_to_a_refereed_room() {
    for referee in [false, true] {
        let mut rig = Rig::<Duel>::new(
            "default",
            RoomSettings { referee, ..strict(SyncSettings::ROLLBACK) },
            latency(5),
            1,
        );
        rig.connect(100, Ticket { quorum: 1, ..Ticket::player(1, 2) });
        rig.run_ms(1_000);
        rig.peers[0].frozen_until = Duration::MAX;
        rig.connect(100, with_entry(2, Entry::Join));
        rig.run_ms(2_000);
        if referee {
            rig.assert_in_step(1, 90);
        } else {
            rig.peers[1].assert_ended("no player is left who has the room's world");
        }
    }
}

#[test]
fn a_room_waits_for_its_quorum_and_never_for_a_spectator() {
    let mut rig = Rig::<Duel>::new("default", strict(SyncSettings::ROLLBACK), latency(5), 1);
    rig.connect(100, Ticket::player(1, 2));
    rig.run_ms(200);
    rig.connect(9, with_entry(2, Entry::Watch));
    rig.run_ms(20_000);
    assert!(rig.turns(1) == 0 && rig.peers.iter().all(|peer| peer.client.status() == Status::Connecting));
    rig.connect(101, Ticket::player(1, 2));
    rig.run_ms(1_000);
    (0..3).for_each(|peer| rig.assert_in_step(peer, 45));
    let before = rig.turns(1);
    rig.peers[1].frozen_until = rig.clock.0 + ms(5_000);
    rig.run_ms(6_000);
    assert!(rig.turns(1) - before >= 359 && rig.peers[1].given.is_empty());
    rig.assert_in_step(1, 380);
}
