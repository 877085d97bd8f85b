//! A client whose game differs from everyone else's.

use tickmesh_client::rooms::RoomNotice;
use tickmesh_duel::Duel;
use tickmesh_rooms::{Entry, SyncSettings, Ticket, World};
use tickmesh_shard_workers::RoomSettings;
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{Game, Setup};

use crate::rig::{Rig, rough, strict};

/// A room in which client 101 has built its game for another tick rate, and so moves fighters by other steps.
fn play(seats: u8, referee: bool) -> Rig<Duel> {
    let mut rig =
        Rig::<Duel>::new("default", RoomSettings { referee, ..strict(SyncSettings::ROLLBACK) }, rough(), 1);
    rig.fill(1, seats);
    let game = Duel::new(&Setup { tick_hz: 61, ..Setup::clone(&rig.rules.setup) }).unwrap().into();
    rig.peers[1].client.share_rules(&Rules { game, ..rig.rules.clone() });
    rig.run_ms(5_000);

    let first_wrong =
        rig.peers[1].hashes().find(|(tick, hash)| rig.rooms[&1].hashes[tick.0 as usize - 1] != *hash);
    let ([desync], [dumps]) = (&rig.desyncs[..], &rig.evidence[..]) else { panic!("{:?}", rig.desyncs) };
    assert_eq!(Some(desync.tick), first_wrong.map(|(tick, _)| tick));
    for dump in dumps {
        let tick = dump.genesis.tick;
        let world = World::load(&rig.rules, &dump.genesis, tick, &dump.state).unwrap();
        let is_right = world.hash() == rig.rooms[&1].hashes[tick.0 as usize - 1];
        assert_eq!(is_right, dump.client_id != Some(101));
    }
    assert!(dumps.iter().any(|it| it.client_id == Some(101)));
    for peer in &rig.peers {
        let is_told =
            |it: &RoomNotice<Duel>| matches!(it, RoomNotice::Desync(_, ids) if *ids == desync.client_ids);
        assert!(peer.notices.iter().any(is_told));
    }
    rig
}

#[test]
fn the_referee_or_a_majority_names_the_player() {
    for (seats, referee) in [(2, true), (3, false), (4, true)] {
        let rig = play(seats, referee);
        rig.assert_in_step(0, 150);
        assert_eq!((&rig.desyncs[0].client_ids[..], rig.desyncs[0].is_decided), (&[101][..], true));
        assert_eq!(rig.evidence[0][1].client_id.is_none(), referee);
    }
}

#[test]
fn a_named_player_who_connects_again_gets_the_world_of_the_referee_or_the_majority() {
    for (seats, referee) in [(2, true), (3, false)] {
        let mut rig = play(seats, referee);
        let again = rig.connect(101, Ticket { entry: Entry::Join, ..Ticket::player(1, seats) });
        rig.run_ms(3_000);
        let compared = rig.counters().hashes_compared;
        rig.run_ms(2_000);
        rig.assert_in_step(again, 100);
        assert!(rig.desyncs.len() == 1 && rig.counters().hashes_compared > compared + 60);
    }
}

#[test]
fn two_players_who_differ_without_a_referee_are_told_why_the_match_ends() {
    let rig = play(2, false);
    assert_eq!((rig.desyncs[0].client_ids.len(), rig.desyncs[0].is_decided), (2, false));
    rig.peers.iter().for_each(|peer| peer.assert_ended("the match is over: its players' worlds differ"));
    assert_eq!(rig.counters().rooms_closed, 1);
}

#[test]
fn a_world_that_is_known_to_be_wrong_is_given_to_no_newcomer() {
    let mut rig = play(3, false);
    [0, 2].into_iter().for_each(|peer| rig.peers[peer].client.disconnect());
    rig.run_ms(1_000);
    let late = rig.connect(103, Ticket { entry: Entry::Join, ..Ticket::player(1, 3) });
    rig.run_ms(4_000);
    rig.peers[late].assert_ended("no player is left who has the room's world");
    assert_eq!((rig.counters().catch_ups, rig.counters().refused), (0, 1));
}
