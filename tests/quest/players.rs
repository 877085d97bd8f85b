//! Subscriptions and sessions.

use tickmesh::client::Notice;
use tickmesh_quest::{Action, Event, Hero, Line, Logout, Message};
use tickmesh_sim::Vec3;

use crate::rig::{LOSS, World, as_hero, doing, notices, walking, world};

/// A world of 896 m.
fn wide(loss: f64) -> tickmesh::SimulationBuilder<tickmesh_quest::Quest> {
    world(loss).workload("default", 150)
}

fn watches_from_afar(test: &mut impl World) {
    let (near, _) = test.hero_at(1, Vec3::int(430, 10, 0));
    let (far, friend) = test.hero_at(2, Vec3::int(880, 880, 0));
    assert!(test.sees::<Hero>(near, friend).is_none());
    [near, far].into_iter().for_each(|player| test.send(player, Message::JoinParty(1)));
    test.run(3.0);
    test.edit(friend, &|it| as_hero(it).health = 42);
    test.run(1.0);
    // The watcher walks over a border, and has the friend in every frame.
    test.player(near).hold(walking(0));
    for _ in 0..1_000 {
        test.run(0.016);
        assert_eq!(test.sees::<Hero>(near, friend).map(|it| it.health), Some(42));
    }
    test.send(far, Message::JoinParty(0));
    test.run(2.0);
    assert!(test.sees::<Hero>(near, friend).is_none());
    test.assert_sound();
}

#[test]
fn a_party_sees_its_members_on_any_worker() {
    watches_from_afar(&mut wide(LOSS).workers(7).build().unwrap());
}

#[test]
fn a_party_sees_its_members_on_any_node() {
    watches_from_afar(&mut wide(LOSS).workers(2).build_mesh(4).unwrap());
}

fn reaches_its_audience(test: &mut impl World) {
    let places = [(300, 10), (560, 10), (880, 880), (320, 400)];
    let players =
        [0, 1, 2, 3].map(|it| test.hero_at(10 + it as u64, Vec3::int(places[it].0, places[it].1, 0)).0);
    [0, 2].into_iter().for_each(|it| test.send(players[it], Message::JoinClan(5)));
    let line = Line::from("hello").unwrap();
    let mut hearers = |act: &dyn Fn(&mut tickmesh::Player<_>)| {
        test.run(1.0);
        act(test.player(players[0]));
        test.run(4.0);
        let is_heard = |it: &&Notice<_>| {
            matches!(it, Notice::Message(Message::Heard(..)) | Notice::Event(_, Event::Burst(_)))
        };
        players.map(|player| notices(&mut test.player(player).client).iter().filter(is_heard).count())
    };
    let say = |message: Message| {
        move |player: &mut tickmesh::Player<_>| {
            tickmesh::client::Client::<tickmesh_quest::Quest>::send(
                &mut player.client,
                tickmesh::client::Delivery::Reliable,
                message.clone(),
            )
            .unwrap();
        }
    };
    assert_eq!(hearers(&say(Message::SayToClan(line))), [1, 0, 1, 0]);
    assert_eq!(hearers(&say(Message::Whisper(13, line))), [0, 0, 0, 1]);
    assert_eq!(hearers(&|player| player.script([doing(Action::Fireball)])), [1, 1, 0, 0]);
}

#[test]
fn channels_whispers_and_sounds_reach_their_audience_on_any_worker() {
    reaches_its_audience(&mut wide(0.0).workers(7).build().unwrap());
}

#[test]
fn channels_whispers_and_sounds_reach_their_audience_on_any_node() {
    reaches_its_audience(&mut wide(0.0).workers(2).build_mesh(3).unwrap());
}

fn body_outlives_its_session(test: &mut impl World) {
    let (player, hero) = test.hero_at(1, Vec3::int(200, 200, 0));
    assert!(test.hero(hero).is_present);
    let until = test.now() + crate::rig::seconds(1.0);
    test.player(player).freeze(until);
    test.run(0.8);
    assert!(!test.hero(hero).is_present);
    test.run(1.0);
    assert!(test.hero(hero).is_present);

    test.player(player).client.disconnect();
    test.run(3.0);
    assert!(!test.hero(hero).is_present && matches!(test.hero(hero).logout, Logout::At(_)));
    let (player, again) = test.join(1);
    test.run(12.0);
    assert!(again == hero && test.hero(hero).is_present);
    assert!(!as_hero(&mut test.player(player).client.predicted().unwrap().clone()).bag.is_empty());

    test.player(player).client.disconnect();
    test.run(9.0);
    assert!(test.owner(hero).is_some());
    test.run(3.0);
    assert!(test.owner(hero).is_none());
    assert_ne!(test.join(1).1, hero);
    test.assert_sound();
}

#[test]
fn a_body_outlives_its_session_on_one_node() {
    body_outlives_its_session(&mut world(LOSS).set("logout_s", 10).build().unwrap());
}

#[test]
fn a_body_outlives_its_session_in_a_mesh() {
    body_outlives_its_session(&mut world(LOSS).set("logout_s", 10).workers(2).build_mesh(3).unwrap());
}

#[test]
fn a_body_keeps_no_place_on_a_full_server() {
    let mut test = world(0.0).workload("default", 1).build().unwrap();
    let (player, first) = World::join(&mut test, 1);
    test.player(player).client.disconnect();
    test.run(1.0);
    World::join(&mut test, 2);
    assert!(test.all::<Hero>().len() == 2 && test.entity(first).is_some());
}
