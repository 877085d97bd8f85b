//! Addresses that change or are reused while a client joins, and clients that fall silent.

use tickmesh::client::{Config, Ended, FarewellReason, Status};
use tickmesh::network::Direction;
use tickmesh_pmd::sim::Network;
use tickmesh_pmd::{Flow, Packet, Port};
use tickmesh_wire::{ConnectToken, Connector, PrivateKey, TokenParams};

use super::{farewell, is_playing};
use crate::rig::{At, BARE_NODE, Rig, bare_node, link, ms, world};

#[test]
fn a_client_whose_port_changes_at_any_moment_of_its_joining_gets_in_with_one_avatar() {
    for (moment, takeover) in (10..280).step_by(20).zip([true, false].into_iter().cycle()) {
        let mut world = world(2, |settings| (settings.max_clients, settings.takeover) = (1, takeover));
        world.network().set_conditions(link(40, 0.0));
        let player = world.connect(1, b"", Config::default());
        world.run_for(ms(moment));
        let old = world.player(player).address();
        world.network().rebind(old, "198.18.0.3:7001".parse().unwrap());
        world.until(ms(1_500), &format!("in, after a change at {moment} ms"), |world| {
            is_playing(world, player)
        });
        let totals = world.totals();
        assert_eq!((totals.entities, totals.counters.joins, totals.counters.takeovers), (1, 1, 0));
    }
}

#[test]
fn a_newcomer_at_a_crashed_players_address_is_in_at_once_and_stays_when_that_session_ends() {
    let mut world = world(4, |_| {});
    world.network().set_conditions(link(30, 0.0));
    let player = world.enter(1, "100 100");
    let crashed = world.id(player);
    world.player(player).client = world.client(2, b"400 400", Config { audit: true, ..Config::default() });
    world.until(ms(500), "the newcomer is in", |world| is_playing(world, player));
    assert!(world.id(player) != crashed && world.entity(crashed).is_some());

    world.until(ms(10_500), "the crashed player times out", |world| world.entity(crashed).is_none());
    world.run_for(ms(11_000));
    assert!(is_playing(&mut world, player));
    assert_eq!((world.totals().counters.timeouts, world.totals().counters.rebinds), (1, 0));
    world.assert_faithful();
}

#[test]
fn a_client_that_was_blocked_past_its_timeout_learns_why_in_its_first_frame_though_the_farewell_is_lost() {
    let mut world = world(1, |_| {});
    let player = world.enter(1, "");
    let until = world.now() + ms(12_000);
    world.player(player).freeze(until);
    world.run_for(ms(1_000));
    world.impair(player, Direction::Down, Some(link(0, 1.0)));
    world.run_for(ms(11_005));
    assert_eq!(farewell(&mut world, player), Some((FarewellReason::ClientSilent, String::new())));
    assert_eq!(world.totals().counters.timeouts, 1);
}

#[test]
fn a_client_is_told_whether_it_or_the_server_went_unheard() {
    let mut world = world(1, |_| {});
    let (mute, deaf) = (world.enter(1, ""), world.enter(2, ""));
    world.impair(mute, Direction::Up, Some(link(0, 1.0)));
    world.impair(deaf, Direction::Down, Some(link(0, 1.0)));
    world.run_for(ms(10_300));
    assert_eq!(farewell(&mut world, mute), Some((FarewellReason::ClientSilent, String::new())));
    assert_eq!(world.player(deaf).client.status(), Status::Ended(Ended::TimedOut));
}

#[test]
fn a_key_is_in_force_before_the_next_tick() {
    let (network, key) = (Network::new(1), PrivateKey::from_bytes([9; 32]));
    let mut node = bare_node(&network, 1);
    let mut poll = |now| (0..10).for_each(|_| _ = node.workers[0].poll(&At(now)));
    poll(ms(0));
    node.keyring.set(vec![key.clone()]);

    let params = TokenParams {
        protocol_id: 1,
        client_id: 1,
        servers: &[BARE_NODE],
        created: 0,
        expires: 300,
        timeout_seconds: 10,
        user_data: [0; _],
    };
    let mut connector = Connector::new(ConnectToken::issue(&key, &params, [1; 32]).unwrap(), [2; 32], ms(0));
    let mut port = network.clients("198.18.9.9:5000".parse().unwrap(), 1);
    let mut request = port.allocate().unwrap();
    let (_, length) = connector.poll_transmit(ms(0), request.payload_mut()).unwrap();
    port.send(ms(0), request, length, &Flow::to(BARE_NODE, 0));
    poll(ms(1));
    let mut challenges = Vec::new();
    port.receive(ms(2), &mut challenges);
    assert_eq!(challenges.len(), 1);
}
