//! Commands from outside: each is applied once, and its caller learns what has become of it.

use std::time::Duration;

use tickmesh::client::Notice;
use tickmesh::{Fault, MeshSimulation, PostError, Posted, Recipient};
use tickmesh_quest::{Effect, Hero, Item, Line, Message, Quest, Tree};
use tickmesh_sim::{EntityId, Random, Vec3};

use crate::rig::{World, as_hero, notices, seconds, world};

const SWORD: u32 = 9;

fn swords(count: u32) -> Effect {
    Effect::Grant { sort: SWORD, count }
}

fn holds(count: u32) -> Result<Option<Effect>, PostError> {
    Ok(Some(Effect::Holds { count }))
}

fn swords_of(hero: &Hero) -> u32 {
    hero.bag.iter().filter(|item| item.sort == SWORD).map(|item| item.count).sum()
}

fn finish(mesh: &mut MeshSimulation<Quest>, posted: &Posted<Quest>) -> Result<Option<Effect>, PostError> {
    let outcome = (0..1_200).find_map(|_| {
        mesh.run(0.01);
        posted.poll()
    });
    outcome.expect("a node answers within ten seconds")
}

#[test]
fn a_key_is_applied_once_and_a_retry_gets_the_first_answer() {
    let mut world = world(0.0).build().unwrap();
    let (_, hero) = world.join(7, b"Ada");
    let grant = Effect::Grant { sort: SWORD, count: 2 };
    let answer = world.post(Recipient::Client(7), Some("order 1"), grant);
    assert_eq!(answer, Ok(Some(Effect::Holds { count: 2 })));

    assert_eq!(world.post(Recipient::Entity(hero), None, swords(1)), holds(3));
    assert_eq!(world.post(Recipient::Entity(hero), None, swords(1)), holds(4));
    assert_eq!(world.post(Recipient::Client(7), Some("order 1"), swords(2)), holds(2));
    assert_eq!(world.post(Recipient::Client(7), Some("order 1"), swords(5)), Err(PostError::KeyReused));
    let at_once = [(); 3].map(|()| world.begin_post(Recipient::Client(7), Some("order 2"), swords(10)));
    world.run(0.5);
    assert_eq!(at_once.map(|posted| posted.poll().unwrap()), [(); 3].map(|()| holds(14)));
    assert_eq!((swords_of(&world.hero(hero)), world.totals().counters.commands_posted), (14, 4));
}

#[test]
fn a_missing_recipient_leaves_the_key_free_and_a_refusal_does_not() {
    let mut world = world(0.0).set("logout_s", 0).build().unwrap();
    assert_eq!(world.post(Recipient::Client(7), Some("a"), swords(1)), Err(PostError::NotFound));
    for id in [0, 5, 5] {
        assert_eq!(
            world.post(Recipient::Entity(EntityId(id)), Some("a"), swords(1)),
            Err(PostError::NotFound)
        );
    }
    let (player, hero) = world.join(7, b"Ada");
    assert_eq!(world.post(Recipient::Client(7), Some("a"), swords(1)), holds(1));

    let full = (100..300).map(|sort| Item { sort, count: 1 }).collect::<tickmesh_quest::Items<200>>();
    world.edit(hero, |entity| *as_hero(entity).bag = full);
    let refusal = Err(PostError::Refused("the bag is full".to_owned()));
    assert_eq!(world.post(Recipient::Client(7), Some("b"), swords(1)), refusal);
    world.edit(hero, |entity| as_hero(entity).bag.clear());
    assert_eq!(world.post(Recipient::Client(7), Some("b"), swords(1)), refusal);

    world.player(player).client.disconnect();
    world.run(2.0);
    assert_eq!(
        world.post(Recipient::Client(7), Some("a"), swords(1)),
        holds(1),
        "the receipt outlasts the avatar"
    );
    assert_eq!(world.post(Recipient::Client(7), Some("c"), swords(1)), Err(PostError::NotFound));
}

#[test]
fn a_guest_with_an_accounts_client_id_gets_none_of_its_purchases() {
    let mut world = world(0.0).build().unwrap();
    world.join(7, b"");
    let refusal = Err(PostError::Refused("a guest has no character to keep items".to_owned()));
    assert_eq!(world.post(Recipient::Client(7), Some("a"), swords(1)), refusal);
}

#[test]
fn a_command_to_the_world_reaches_every_player_once() {
    let mut world = world(0.0).build().unwrap();
    let players = [1, 2, 3].map(|client_id| world.join(client_id, b"").0);
    let text = Line::from("The server restarts at noon.").unwrap();
    for _ in 0..2 {
        assert_eq!(world.post(Recipient::World, Some("noon"), Effect::Tell { text: text.into() }), Ok(None));
    }
    world.run(1.0);
    for player in players {
        let heard = notices(&mut world.player(player).client);
        assert!(matches!(&heard[..], [Notice::Message(Message::Notice(line))] if *line == text));
    }
    let tree = world.all::<Tree>()[0].0;
    assert!(matches!(world.post(Recipient::Entity(tree), None, Effect::Recall), Err(PostError::Refused(_))));
}

#[test]
fn a_bad_key_or_a_full_inbox_is_refused_at_once_with_its_cause() {
    let mut world = world(0.0).build().unwrap();
    let (_, hero) = world.join(7, b"Ada");
    for key in [String::new(), "k".repeat(256)] {
        let refusal = world.begin_post(Recipient::Client(7), Some(&key), swords(1)).poll();
        assert!(matches!(refusal, Some(Err(PostError::Invalid(cause))) if cause.contains("from 1 to 255")));
    }
    let posts = Vec::from_iter((0..1_025).map(|_| world.begin_post(Recipient::Client(7), None, swords(1))));
    assert_eq!(posts[1_024].poll(), Some(Err(PostError::Unavailable("the inbox is full"))));
    world.run(0.5);
    assert!(posts[..1_024].iter().all(|posted| posted.poll().unwrap().is_ok()));
    assert_eq!(swords_of(&world.hero(hero)), 1_024);
}

#[test]
fn every_node_finds_the_recipient_and_the_receipt_even_after_their_node_has_drained() {
    let mut mesh = world(0.0).workers(2).build_mesh(3).unwrap();
    let (_, hero) = mesh.hero_at(7, Vec3::int(200, 200, 0));
    let at_once = [0, 1, 2].map(|node| mesh.begin_post(node, Recipient::Client(7), Some("a"), swords(1)));
    assert_eq!(at_once.map(|posted| finish(&mut mesh, &posted)), [(); 3].map(|()| holds(1)));
    for recipient in [Recipient::Client(8), Recipient::Entity(EntityId(5)), Recipient::Entity(EntityId(5))] {
        let posted = mesh.begin_post(1, recipient, Some("a"), swords(1));
        assert_eq!(finish(&mut mesh, &posted), Err(PostError::NotFound));
    }
    for node in 0..3 {
        mesh.inflict(Fault::Drain(node, seconds(1.0)));
        mesh.run(15.0);
        let posted = mesh.begin_post(node, Recipient::Client(7), Some("a"), swords(1));
        assert_eq!(finish(&mut mesh, &posted), holds(1));
    }
    assert_eq!((swords_of(&mesh.hero(hero)), mesh.totals().counters.commands_posted), (1, 3));
}

#[test]
fn a_successor_restores_more_receipts_than_one_tick_takes() {
    let mut mesh = world(0.0).workers(1).set("logout_s", 3_600).build_mesh(2).unwrap();
    let (_, hero) = mesh.hero_at(7, Vec3::int(200, 200, 0));
    let purchase = |mesh: &mut MeshSimulation<Quest>| {
        let (node, mut answers) = (mesh.owner(hero).unwrap(), Vec::new());
        for first in (0..7_000).step_by(1_000) {
            let post =
                |key: u32| mesh.begin_post(node, Recipient::Client(7), Some(&key.to_string()), swords(1));
            let posted = Vec::from_iter((first..first + 1_000).map(post));
            mesh.run(2.0);
            answers.extend(posted.iter().map(|it| it.poll().unwrap().unwrap()));
        }
        answers
    };
    let answers = purchase(&mut mesh);
    mesh.inflict(Fault::Crash(mesh.owner(hero).unwrap(), seconds(600.0)));
    mesh.run(15.0);
    assert!(purchase(&mut mesh) == answers);
    assert_eq!(swords_of(&mesh.hero(hero)), 7_000);
}

/// Each purchase goes to random nodes until two have answered it, while the heroes cross borders and nodes fail.
fn purchases_are_applied_once(seed: u64, nodes: u32) {
    const PURCHASES: usize = 150;
    let builder = world(0.0).workers(2).seed(seed).set("logout_s", 3_600);
    let (mut mesh, mut random) = (builder.build_mesh(nodes as usize).unwrap(), Random::new(seed));
    mesh.set_step(Duration::from_millis(4));
    let heroes = [1, 2, 3].map(|client_id| World::join(&mut mesh, client_id).1);
    mesh.run(2.0);
    let (mut answers, mut calls) = (vec![Vec::new(); PURCHASES], Vec::<(usize, Posted<Quest>)>::new());
    for round in 0..6_000 {
        let [one, other] = [(); 2].map(|()| random.below(nodes) as usize);
        let lasts = seconds(f64::from(random.below(30)) / 10.0);
        if round < 600 && round % 60 == 30 {
            let faults =
                [Fault::Crash(one, lasts), Fault::Crash(one, lasts), Fault::Sever(one, other, lasts)];
            mesh.inflict(faults[random.below(3) as usize]);
        }
        if round % 10 == 0 {
            drop(mesh.begin_post(one, Recipient::Entity(heroes[round % 3]), None, Effect::Recall));
        }
        let open = (0..PURCHASES.min(round / 4)).filter(|&number| answers[number].len() < 2);
        for number in
            Vec::from_iter(open).into_iter().filter(|_| random.one_in(4)).take(8).collect::<Vec<_>>()
        {
            let (node, recipient) = (random.below(nodes) as usize, Recipient::Client(1 + number as u64 % 3));
            calls.push((number, mesh.begin_post(node, recipient, Some(&number.to_string()), swords(1))));
        }
        mesh.run(0.05);
        calls
            .retain(|(number, posted)| posted.poll().map(|result| answers[*number].extend(result)).is_none());
        if answers.iter().all(|answers| answers.len() >= 2) {
            break;
        }
    }
    mesh.run(15.0);
    for (number, answers) in answers.iter().enumerate() {
        assert!(
            answers.len() >= 2 && answers.iter().all(|it| *it == answers[0]),
            "seed {seed}, {number}: {answers:?}"
        );
    }
    assert_eq!(heroes.map(|hero| swords_of(&mesh.hero(hero))), [PURCHASES as u32 / 3; 3], "seed {seed}");
    assert_eq!(mesh.first_failure(), None, "seed {seed}");
}

#[test]
fn retried_purchases_are_applied_once_through_crashes_and_partitions() {
    let seeds = std::env::var("TICKMESH_SEEDS").unwrap_or("0..4".to_owned());
    let (first, end) = seeds.split_once("..").expect("TICKMESH_SEEDS is FIRST..END");
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        purchases_are_applied_once(seed, if seed % 4 == 3 { 1 } else { 3 });
    }
}
