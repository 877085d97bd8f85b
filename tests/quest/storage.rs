//! Characters from a database that is slow or fails, its answers, and a resume.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use tickmesh::client::{Config, Ended, FarewellReason, Notice, Status};
use tickmesh::{DatabaseFaults, Fault, PostError, Recipient, Storage};
use tickmesh_quest::{Character, Effect, Entity, Hero, Item, Message, Quest, Wall};
use tickmesh_sim::{FinalError, Join, OutboxId, Vec3};

use crate::rig::{World, notices, seconds, world};

const BANNED: u64 = 13;
const SWORD: Item = Item { sort: 9, count: 1 };
const GRANT: Effect = Effect::Grant { sort: SWORD.sort, count: SWORD.count };
const DEAD: DatabaseFaults =
    DatabaseFaults { failure: 0.0, latency: std::time::Duration::from_secs(1 << 30) };

#[derive(Clone, Default)]
struct Memory(Arc<Mutex<BTreeMap<u64, Character>>>);

impl Storage<Quest> for Memory {
    fn needs_load(join: &Join) -> bool {
        Hero::has_account(join)
    }

    fn load(&self, join: &Join) -> io::Result<Option<Entity>> {
        if join.client_id == BANNED {
            return Err(FinalError::new("this account is banned").into());
        }
        let saved = self.0.lock().unwrap().get(&join.client_id).cloned();
        Ok(saved.map(|Character { revision, clan, bag, .. }| {
            Hero { revision, clan, bag, ..Hero::default() }.into()
        }))
    }

    fn persist(&self, _: OutboxId, character: &Character) -> io::Result<Option<Effect>> {
        self.0.lock().unwrap().insert(character.account, character.clone());
        Ok(Some(Effect::Stored { revision: character.revision }))
    }
}

fn refusal(text: &str) -> Status {
    Status::Ended(Ended::Farewell { reason: FarewellReason::Refused, text: text.to_owned() })
}

#[test]
fn a_player_who_returns_gets_the_last_save_however_slow_the_database_is() {
    let mut world = world(0.0).set("logout_s", 0).storage(Memory::default()).build().unwrap();
    let (player, first) = world.join(7, b"Ada");
    world.post(Recipient::Client(7), None, GRANT).unwrap();
    world.run(1.0);
    let heard = notices(&mut world.player(player).client);
    assert!(matches!(&heard[..], [Notice::Message(Message::Notice(line))] if line.contains("saved")));

    world.set_database(DatabaseFaults { failure: 0.0, latency: seconds(3.0) });
    world.send(player, Message::JoinClan(5));
    world.run(0.5);
    world.player(player).client.disconnect();
    world.run(0.5);
    let (_, second) = world.join(7, b"Ada");
    let hero = world.hero(second);
    assert!(first != second && hero.clan == 5 && hero.bag.contains(&SWORD), "{hero:?}");
}

#[test]
fn a_refusal_a_failure_and_a_timeout_each_tell_the_client_why() {
    let mut world = world(0.0).storage(Memory::default()).build().unwrap();
    for (client_id, faults, text) in [
        (BANNED, DatabaseFaults::default(), "this account is banned"),
        (
            1,
            DatabaseFaults { failure: 1.0, ..Default::default() },
            "the character cannot be loaded: try again later",
        ),
        (2, DEAD, "the character took too long to load: try again later"),
    ] {
        world.set_database(faults);
        let player = world.connect(client_id, b"Ada", Config::default());
        world.run(16.0);
        assert_eq!(world.player(player).client.status(), refusal(text));
    }
    assert_eq!((world.totals().counters.loads_failed, world.totals().counters.joins), (3, 0));
}

/// A guest leaves and returns behind a save that hangs, and a player with a character reconnects.
#[test]
fn a_dead_database_delays_only_the_joins_that_need_it() {
    let builder = || world(0.0).workers(2).set("logout_s", 0).storage(Memory::default());
    macro_rules! check {
        ($world:ident) => {
            let (_, hero) = $world.join(7, b"Ada");
            let (guest, _) = $world.join(8, b"");
            let (leaver, _) = $world.join(9, b"Bob");
            $world.set_database(DEAD);
            for player in [leaver, guest] {
                $world.player(player).client.disconnect();
                $world.run(2.0);
            }
            // Each `join` panics unless its client plays.
            $world.join(8, b"");
            assert_eq!($world.join(7, b"Ada").1, hero);
        };
    }
    let (mut node, mut mesh) = (builder().build().unwrap(), builder().build_mesh(2).unwrap());
    check!(node);
    check!(mesh);
}

#[test]
fn commands_are_refused_long_before_their_saves_could_stop_the_world() {
    let mut world = world(0.0).storage(Memory::default()).build().unwrap();
    let (_, hero) = world.join(7, b"Ada");
    assert!(world.post(Recipient::Client(7), Some("first"), GRANT).is_ok());
    world.set_database(DEAD);
    for _ in 0..10 {
        let posted = Vec::from_iter((0..1_000).map(|_| world.begin_post(Recipient::Client(7), None, GRANT)));
        world.run(0.3);
        assert!(posted.iter().all(|it| it.poll().is_some()));
    }
    let behind = Err(PostError::Unavailable("the game's storage is behind with the outbox"));
    assert_eq!(world.post(Recipient::Client(7), None, GRANT), behind);
    assert_eq!(world.post(Recipient::Client(7), Some("first"), GRANT), Ok(Some(Effect::Holds { count: 1 })));
    assert!((8_192..10_000).contains(&world.hero(hero).revision));
}

#[test]
fn an_account_that_joins_two_nodes_while_its_character_loads_gets_one_hero() {
    let mut mesh = world(0.0).workers(2).storage(Memory::default()).build_mesh(2).unwrap();
    mesh.set_database(DatabaseFaults { failure: 0.0, latency: seconds(4.0) });
    for node in [1, 0] {
        (1..=5).for_each(|client_id| _ = mesh.connect(node, client_id, b"Ada", Config::default()));
        mesh.run(1.0);
    }
    mesh.run(10.0);
    assert_eq!((mesh.all::<Hero>().len(), mesh.totals().counters.joins, mesh.first_failure()), (5, 5, None));
}

#[test]
fn walls_decay_while_a_mesh_is_down() {
    let mut mesh = world(0.0).workers(1).build_mesh(1).unwrap();
    let wall = mesh.place(Wall { position: Vec3::int(3, 3, 0), health: 100 });
    mesh.run(1.0);
    mesh.inflict(Fault::Crash(0, seconds(2.5 * 3_600.0)));
    mesh.set_step(seconds(10.0));
    mesh.run(2.5 * 3_600.0 - 10.0);
    mesh.set_step(seconds(0.001));
    mesh.run(20.0);
    assert!(
        matches!(mesh.entity(wall), Some((_, Entity::Wall(Wall { health: 98, .. })))),
        "{:?}",
        mesh.entity(wall)
    );
}

/// Answers the save of a hero's first sword with a second, so that a test can count the answers.
struct Doubling;

impl Storage<Quest> for Doubling {
    fn load(&self, _: &Join) -> io::Result<Option<Entity>> {
        Ok(None)
    }

    fn persist(&self, _: OutboxId, character: &Character) -> io::Result<Option<Effect>> {
        Ok(character.bag.contains(&SWORD).then_some(Effect::Give(SWORD)))
    }
}

#[test]
fn a_save_is_answered_once_though_the_successor_of_its_node_fails_too() {
    let mut mesh = world(0.0).workers(1).set("logout_s", 3_600).storage(Doubling).build_mesh(3).unwrap();
    let (_, hero) = mesh.hero_at(7, Vec3::int(200, 200, 0));
    mesh.set_database(DEAD);
    drop(mesh.begin_post(0, Recipient::Client(7), None, GRANT));
    mesh.run(2.0);
    mesh.set_database(DatabaseFaults::default());
    mesh.inflict(Fault::Crash(mesh.owner(hero).unwrap(), seconds(600.0)));
    let successor = (0..2_000).find_map(|_| {
        mesh.run(0.01);
        mesh.entity(hero).map(|(node, _)| node)
    });
    // The cluster map cannot note the restore, so the next round has the first node's log again.
    mesh.inflict(Fault::Outage(seconds(2.0)));
    mesh.run(1.5);
    let two = Item { count: 2, ..SWORD };
    assert!(mesh.hero(hero).bag.contains(&two), "the successor has had the answer");
    mesh.inflict(Fault::Crash(successor.unwrap(), seconds(600.0)));
    mesh.run(30.0);
    assert!(mesh.hero(hero).bag.contains(&two), "{:?}", mesh.hero(hero).bag);
    mesh.assert_sound();
}
