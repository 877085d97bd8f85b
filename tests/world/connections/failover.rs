//! Clients and messages that go from one node of a mesh to another while a third party fails.

use std::time::Duration;

use tickmesh::client::{Config, Delivery, Status};
use tickmesh::{Fault, MeshSimulation, Settings};
use tickmesh_sim::Vec3;

use crate::probe::{Message, Probe, To};
use crate::rig::{RATES, genesis, ms, numbers};

type Mesh = MeshSimulation<Probe>;

fn mesh(nodes: usize) -> Mesh {
    let genesis = genesis("still", 100, 1);
    let rules = genesis.rules::<Probe>().unwrap();
    let mut mesh = Mesh::new(&rules, &Settings::new(&genesis, &rules), 1, Duration::from_secs(20));
    mesh.set_step(ms(8));
    (0..nodes).for_each(|_| _ = mesh.add_node());
    until(&mut mesh, 10_000, "the mesh forms", |mesh| mesh.is_settled());
    mesh
}

#[track_caller]
fn until(mesh: &mut Mesh, limit_ms: u64, what: &str, mut condition: impl FnMut(&mut Mesh) -> bool) {
    let end = mesh.now() + ms(limit_ms);
    while !condition(mesh) {
        assert!(mesh.now() < end, "not within {limit_ms} ms: {what}; {:?}", mesh.tally().ended);
        mesh.run_for(ms(20));
    }
    assert_eq!(mesh.first_failure(), None);
}

#[test]
fn all_return_when_one_node_dies_and_the_other_stalls_before_or_after_they_have_asked_it() {
    for stall_after in [1_000, 4_000] {
        let mut mesh = mesh(2);
        mesh.start_bots(0, 8, RATES);
        mesh.run_for(ms(3_000));
        assert!([0, 1].iter().all(|node| mesh.entities().any(|(owner, _)| owner == *node)));
        mesh.inflict(Fault::Crash(0, Duration::from_secs(3_600)));
        mesh.run_for(ms(stall_after));
        mesh.inflict(Fault::Pause(1, ms(7_000)));
        mesh.run_for(ms(7_000));
        until(&mut mesh, 30_000, "all are back", |mesh| mesh.tally().playing == 8);
        assert_eq!((mesh.entities().count(), mesh.totals().counters.joins), (8, 8));
    }
}

#[test]
fn a_sender_that_crosses_between_two_reliable_messages_is_heard_in_order_on_a_third_node() {
    let mut mesh = mesh(4);
    let places = ["10 10", "500 500", "500 10"];
    let [sender, listener, host] =
        [0, 1, 2].map(|id| mesh.connect(0, id as u64, places[id].as_bytes(), Config::default()));
    mesh.run_for(ms(2_000));
    let node_of = |mesh: &mut Mesh, player: usize| {
        let avatar = mesh.player(player).client.avatar_id()?;
        mesh.entity(avatar).map(|(node, _)| node)
    };
    let [from, third, to] = [sender, listener, host].map(|player| node_of(&mut mesh, player).unwrap());
    assert!(from != third && from != to && to != third);
    let send =
        |mesh: &mut Mesh, message| mesh.player(sender).client.send(Delivery::Reliable, message).unwrap();

    mesh.inflict(Fault::Sever(from, third, ms(3_000)));
    send(&mut mesh, Message::Say(To::All, 1));
    send(&mut mesh, Message::Teleport(Vec3::int(490, 10, 0)));
    until(&mut mesh, 2_000, "the sender crosses", |mesh| node_of(mesh, sender) == Some(to));
    (2..=3).for_each(|number| send(&mut mesh, Message::Say(To::All, number)));
    mesh.run_for(ms(6_000));
    for player in [sender, listener, host] {
        let client = &mut mesh.player(player).client;
        assert_eq!(client.status(), Status::Playing);
        assert_eq!(numbers(std::iter::from_fn(|| client.poll_notice()).collect()), [1, 2, 3]);
    }
}
