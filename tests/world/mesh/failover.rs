//! A dead node is evicted long before its lease runs out, and a live one is not.

use tickmesh::Fault;

use super::{LEASE, Mesh, assert_clients_agree, join, mesh, node_of, unsettled, until};
use crate::rig::ms;

/// A mesh of three nodes, with the player of each.
fn three_nodes() -> (Mesh, [usize; 3]) {
    let (mut mesh, mut players) = (mesh(3), [usize::MAX; 3]);
    for (client_id, place) in [(1, "20 20"), (2, "400 200"), (3, "490 490"), (4, "100 300")] {
        let (player, avatar) = join(&mut mesh, 0, client_id, place);
        mesh.run_for(ms(1_500));
        players[node_of(&mesh, avatar).unwrap()] = player;
    }
    (mesh, players)
}

fn snapshots(mesh: &mut Mesh, players: [usize; 3]) -> [u64; 3] {
    players.map(|player| mesh.player(player).client.stats().snapshots)
}

#[test]
fn the_players_of_any_node_that_dies_or_is_cut_off_play_again_within_five_seconds() {
    for node in 0..3 {
        for fault in
            [Fault::Crash(node, ms(60_000)), Fault::Isolate(node, ms(60_000)), Fault::Pause(node, ms(6_000))]
        {
            let (mut mesh, players) = three_nodes();
            mesh.inflict(fault);
            // The checkers fail the run if the node still acts once its entities are restored.
            until(&mut mesh, 5_000, "the player returns", |mesh| {
                mesh.player(players[node]).client.stats().returns == 1
            });
            mesh.run_for(ms(5_000));
            assert_clients_agree(&mesh);
        }
    }
}

#[test]
fn neither_an_outage_of_the_registry_nor_a_broken_link_pauses_a_node() {
    let faults = [Fault::Outage(ms(6_000)), Fault::Sever(0, 1, ms(6_000)), Fault::Sever(0, 2, ms(6_000))];
    for fault in faults {
        let (mut mesh, players) = three_nodes();
        let before = snapshots(&mut mesh, players);
        mesh.inflict(fault);
        mesh.run_for(ms(10_000));
        let after = snapshots(&mut mesh, players);
        assert!(
            before.iter().zip(after).all(|(before, after)| after - before >= 299),
            "{fault:?}: {before:?} to {after:?}"
        );
    }
}

#[test]
fn a_node_that_loses_both_the_registry_and_its_monitor_pauses_and_goes_on_if_it_was_not_evicted() {
    let (mut mesh, players) = three_nodes();
    mesh.inflict(Fault::Outage(ms(3_000)));
    mesh.inflict(Fault::Sever(0, 2, ms(3_000)));
    mesh.run_for(ms(2_500));
    assert_eq!([0, 1, 2].map(|node| mesh.is_up(node)), [true, true, false]);
    until(&mut mesh, 2_000, "all are linked again", |mesh| mesh.is_settled());
    assert_eq!(mesh.player(players[2]).client.stats().returns, 0);
    assert_clients_agree(&mesh);
}

#[test]
fn a_long_pause_within_a_long_lease_is_not_taken_for_a_stalled_disk() {
    let mut mesh = unsettled(3, 1, 1, ms(20_000), |_| {});
    until(&mut mesh, 3_000, "the mesh forms", |mesh| mesh.is_settled());
    mesh.inflict(Fault::Outage(ms(14_500)));
    mesh.inflict(Fault::Pause(1, ms(2_300)));
    mesh.run_for(ms(14_000));
    assert!(!mesh.is_up(0));
    until(&mut mesh, 2_000, "all go on", |mesh| mesh.is_settled());
}

#[test]
fn a_leader_that_hears_nobody_lists_few_suspects_at_a_time_and_evicts_none() {
    let mut mesh = unsettled(12, 1, 1, LEASE, |_| {});
    until(&mut mesh, 5_000, "the mesh forms", |mesh| mesh.is_settled());
    (1..12).for_each(|other| mesh.inflict(Fault::Sever(0, other, ms(10_000))));
    let mut most = 0;
    for _ in 0..500 {
        mesh.run_for(ms(20));
        most = most.max(mesh.suspects());
        assert!((0..12).all(|node| mesh.is_up(node)));
    }
    assert!((1..=2).contains(&most), "{most}");
}
