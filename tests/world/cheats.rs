//! What a modified client cannot gain. False view times are in `lag_compensation`.

use tickmesh::client::{Config, Rates};
use tickmesh_pmd::{Flow, Packet, Port};
use tickmesh_sim::{Angle, Fixed, Vec3};

use crate::probe::{Body, Entity, Input, Probe, Token};
use crate::rig::{Director, Rig, ms, token, world};

#[test]
fn a_client_that_sends_three_times_the_inputs_runs_no_faster() {
    let mut world = world(2, |_| {});
    let rates = Rates { bytes_per_s: 0, update_hz: 30, command_hz: 240 };
    let cheat = world.join_as(1, "10 250", Config { rates, ..Config::default() });
    world.player(cheat).drift = 2.0;
    world.player(cheat).hold(Input { heading: Angle::ZERO, speed: 6, shoot: false });
    world.run_for(ms(1_000));
    let avatar = world.id(cheat);
    let (start, before) = (world.position(avatar), world.totals().counters);
    world.run_ticks(300);
    let recent = world.totals().counters.since(&before);
    assert!(recent.input_overflow + recent.input_trimmed + recent.input_lost > 300, "{recent:?}");
    assert_eq!(world.position(avatar).x - start.x, Fixed::int(6) / 60 * 300);
}

/// Every datagram that a viewer gets, while a token beside it is `hidden` or not, and it and a neighbour's
/// owner-only field hold multiples of `secret`.
fn datagrams_for_a_viewer(secret: u16, hidden: bool) -> Vec<Vec<u8>> {
    let mut world = world(4, |_| {});
    let (mut director, neighbour) = (Director::new(&mut world), world.enter(2, "260 260"));
    let thing = |times: u16| {
        let stride = Vec3 { x: Fixed::ratio(secret.into(), 1_000), ..Vec3::ZERO };
        Token { hidden, value: times * secret, stride, ..token(245 + i32::from(secret), 250) }
    };
    let (thing_id, neighbour) = (director.spawn(&mut world, thing(1)), world.id(neighbour));
    let mut viewer = world.client::<Probe>(1, b"250 250", Config { audit: true, ..Config::default() });
    let (mut port, mut datagrams) = (world.network().clients(([198, 18, 0, 9], 1).into(), 1), Vec::new());
    for round in 1..=120 {
        if round % 10 == 0 {
            let Some(Entity::Body(body)) = world.entity(neighbour).cloned() else { panic!("it has left") };
            director.set(&mut world, neighbour, Body { secret: (round * secret).into(), ..body });
            director.set(&mut world, thing_id, thing(round));
        }
        world.run_ticks(1);
        let (now, mut burst) = (world.now(), Vec::new());
        while port.receive(now, &mut burst) {}
        for mut received in burst {
            datagrams.push(received.packet.payload().to_vec());
            viewer.handle_datagram(now, received.flow.remote, received.packet.payload_mut());
        }
        while let Some(mut packet) = port.allocate() {
            let Some((server, length)) = viewer.poll_transmit(now, packet.payload_mut()) else { break };
            port.send(now, packet, length, &Flow::to(server, 0));
        }
    }
    assert!(viewer.mirror().unwrap().entities().any(|track| track.id() == neighbour));
    datagrams
}

/// A simulation's keys come from its seed, so datagrams are equal exactly when their contents are.
#[test]
fn not_one_bit_of_a_viewers_datagrams_depends_on_a_hidden_entity_or_on_anothers_own_field() {
    assert!(datagrams_for_a_viewer(3, true) == datagrams_for_a_viewer(20, true));
    assert!(datagrams_for_a_viewer(3, false) != datagrams_for_a_viewer(20, false));
}
