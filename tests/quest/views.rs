//! What a player is sent: by sight, layer, class and tier.

use std::collections::{BTreeMap, BTreeSet};

use tickmesh::Simulation;
use tickmesh_quest::land::DOORS;
use tickmesh_quest::{
    Action, Chest, EYE, Entity, Hero, Item, Message, Monster, Party, Quest, Tile, Tree, Wall,
};
use tickmesh_sim::{Capsule, EntityId, Fixed, Game, Holds, Ray, State, Vec3};

use crate::rig::{LOSS, World, as_hero, doing, walking, world};

fn has_been_sent(test: &mut Simulation<Quest>, player: usize, id: EntityId) -> bool {
    test.player(player).client.mirror().unwrap().entities().any(|track| track.id() == id)
}

/// Walks from `start` until the enemy comes into sight. Returns for how long the client had it before.
fn peek(seed: u64, start: Vec3, degrees: i32, enemy_at: Vec3) -> f64 {
    let mut test = world(LOSS).seed(seed).build().unwrap();
    let (opener, enemy) = test.hero_at(1, enemy_at);
    test.player(opener).script([doing(Action::Use); 4]);
    let (player, _) = test.hero_at(2, start);
    assert!(!has_been_sent(&mut test, player, enemy));
    test.player(player).hold(walking(degrees));
    let mut known = 0.0;
    for _ in 0..600 {
        test.run(0.008);
        let (now, client) = (test.now(), &test.player(player).client);
        let sight = Ray::between(client.avatar(now).unwrap().position().unwrap() + EYE, enemy_at + EYE);
        if client.rules().unwrap().game.level(0).unwrap().cast(&sight, Capsule::POINT).is_none() {
            assert!(test.sees::<Hero>(player, enemy).is_some(), "seed {seed}: the enemy is late");
            test.assert_sound();
            return known;
        }
        known += if has_been_sent(&mut test, player, enemy) { 0.008 } else { 0.0 };
    }
    panic!("the enemy never came into sight");
}

#[test]
fn an_enemy_is_sent_shortly_before_a_peek_and_drawn_in_its_first_frame() {
    for seed in 1..=8 {
        let around_a_wall = peek(seed, Vec3::int(59, 26, 0), 90, Vec3::int(70, 36, 0));
        let past_a_doorway = peek(seed, DOORS[0] + Vec3::int(-16, -2, 0), 0, DOORS[0] + Vec3::int(0, 5, 0));
        println!("known for {around_a_wall:.2} s and {past_a_doorway:.2} s before it is in sight");
        assert!(around_a_wall.max(past_a_doorway) < 0.6);
    }
}

#[test]
fn an_enemy_in_a_closed_room_is_never_sent() {
    let mut test = world(LOSS).build().unwrap();
    let (inside, enemy) = test.hero_at(1, Vec3::int(25, 24, 0));
    let (player, _) = test.hero_at(2, Vec3::int(19, 19, 0));
    // Both press against the walls and the door as they go round.
    let round = |turn: i32, ticks: usize| {
        [0, 90, 180, 270].map(|side| vec![walking(side + turn); ticks]).concat().into_iter().cycle()
    };
    test.player(player).script(round(10, 125));
    test.player(inside).script(round(-10, 100));
    for _ in 0..1_000 {
        test.run_ticks(1);
        assert!(!has_been_sent(&mut test, player, enemy));
    }
    test.assert_sound();
}

#[test]
fn an_enemy_that_teleports_into_a_closed_room_is_not_sent_there() {
    let mut test = world(0.0).build().unwrap();
    let [(player, _), (_, enemy)] = [1, 2].map(|it| test.hero_at(it, Vec3::int(5 + it as i32, 5, 0)));
    for wait in 0..8 {
        test.edit(enemy, |it| as_hero(it).position = Vec3::int(7, 5, 0));
        test.run_ticks(61 + wait);
        assert!(has_been_sent(&mut test, player, enemy));
        test.edit(enemy, |it| as_hero(it).position = Vec3::int(25, 24, 0));
        for _ in 0..60 {
            test.run_ticks(1);
            let mut tracks = test.player(player).client.mirror().unwrap().entities();
            assert!(!tracks.any(|it| it.id() == enemy && it.state().position().unwrap().x > Fixed::int(20)));
        }
    }
}

/// Two players 12 m apart run to and fro. Returns the first one's upstream, in bytes a second.
fn duel_among(walls: usize) -> u64 {
    let mut test = world(LOSS).build().unwrap();
    let tiles = (0..37 * 37).map(|it| Tile { column: 46 + it % 37, row: 78 + it / 37 }.centre());
    let tiles = tiles.filter(|at| {
        (at.x - Fixed::int(128)).abs() > Fixed::int(3) || (at.y - Fixed::int(193)).abs() > Fixed::int(8)
    });
    let mut tiles: Vec<_> = tiles.collect();
    tiles.sort_by_key(|at| at.distance(Vec3::int(128, 193, 0)));
    test.place_all(tiles[..walls].iter().map(|&position| Wall { position, health: 100 }));
    let duel = [(1, 187), (2, 199)].map(|(client_id, y)| test.hero_at(client_id, Vec3::int(127, y, 0)));
    for (player, _) in duel {
        test.player(player)
            .script([vec![walking(0); 20], vec![walking(180); 20]].concat().into_iter().cycle());
    }
    test.run(4.0);
    let (before, mut snapshots) = (test.player(duel[0].0).client.stats().bytes_out, BTreeSet::new());
    let mut places = BTreeMap::new();
    for _ in 0..600 {
        test.run_ticks(1);
        for ((player, _), (_, other)) in [(duel[0], duel[1]), (duel[1], duel[0])] {
            places.insert((other, test.ticks()), test.hero(other).position);
            let mirror = test.player(player).client.mirror().unwrap();
            let track = mirror.entities().find(|track| track.id() == other).expect("the other is in view");
            let Some(place) = places.get(&(other, mirror.tick().0)) else { continue };
            let is_current = track.state().position().unwrap().is_within(Fixed::ratio(1, 10), *place);
            snapshots.extend(is_current.then_some((player, mirror.tick())));
        }
    }
    assert!(snapshots.len() > 570, "{}", snapshots.len());
    assert_eq!(test.totals().counters.snapshots_of_cut_views > 0, walls > 1_024);
    test.assert_sound();
    (test.player(duel[0].0).client.stats().bytes_out - before) / 10
}

#[test]
fn walls_displace_no_player_and_cost_next_to_no_upstream() {
    let [bare, some, full] = [0, 320, 1_100].map(duel_among);
    println!("upstream: {bare}, {some} and {full} bytes a second");
    assert!(some.max(full) < bare * 115 / 100, "{bare}, {some}, {full}");
}

#[test]
fn a_class_is_seen_from_its_own_radius_or_never() {
    fn check(test: &mut impl World) {
        let (player, _) = test.hero_at(1, Vec3::int(5, 5, 0));
        test.send(player, Message::JoinParty(4));
        test.run(2.0);
        let (now, client) = (test.now(), &test.player(player).client);
        let seen: Vec<Entity> = client.entities(now).map(|(_, it)| it).collect();
        let is_far =
            |entity: &&Entity| entity.position().unwrap().distance(Vec3::int(5, 5, 0)) > Fixed::int(70);
        assert!(seen.iter().filter(is_far).all(|it| Holds::<Tree>::get(it).is_some()));
        assert_eq!(seen.iter().filter(is_far).count(), 4);
        assert!(test.all::<Party>().len() == 1 && seen.iter().all(|it| Holds::<Party>::get(it).is_none()));
        test.assert_sound();
    }
    check(&mut world(LOSS).build().unwrap());
    check(&mut world(LOSS).workers(2).build_mesh(3).unwrap());
}

#[test]
fn a_stranger_neither_sees_nor_hits_into_a_dungeon() {
    let mut test = world(LOSS).build().unwrap();
    let (member, hero) = World::join(&mut test, 1);
    test.send(member, Message::JoinParty(4));
    test.run(1.0);
    test.send(member, Message::Travel);
    test.run(1.0);
    test.all::<Monster>().iter().map(|it| it.0).collect::<Vec<_>>().into_iter().for_each(|monster| {
        test.edit(monster, |it| *it.position_mut().unwrap() = Vec3::int(40, 40, 1));
    });
    test.edit(hero, |it| (as_hero(it).position, as_hero(it).health) = (Vec3::int(8, 6, 0), 100));
    let (stranger, other) = test.hero_at(2, Vec3::int(6, 6, 0));
    for action in [Action::Shoot, Action::Swing, Action::Fireball] {
        test.player(stranger).script([doing(action); 4]);
        test.run(1.0);
    }
    assert_eq!((test.hero(hero).layer, test.hero(hero).health), (4, 100));
    assert!(!has_been_sent(&mut test, stranger, hero) && !has_been_sent(&mut test, member, other));
    assert!(test.player(member).client.poll_notice().is_none());
    assert!(
        test.all::<Monster>()
            .iter()
            .map(|it| it.0)
            .collect::<Vec<_>>()
            .iter()
            .all(|&it| has_been_sent(&mut test, member, it))
    );
    test.assert_sound();
}

#[test]
fn only_the_clan_looks_into_its_chest() {
    fn check(test: &mut impl World) {
        let [member, stranger] =
            [(1, 125), (2, 131)].map(|(client_id, x)| test.hero_at(client_id, Vec3::int(x, 8, 0)).0);
        test.send(member, Message::JoinClan(3));
        test.send(member, Message::BuildChest(Tile::at(Vec3::int(128, 10, 0))));
        test.run(2.0);
        let (chest, _) = test.all::<Chest>()[0];
        test.send(member, Message::Deposit(chest, 0));
        test.run(2.0);
        let items = |test: &mut dyn FnMut(usize) -> Option<Chest>| {
            [member, stranger].map(|it| test(it).unwrap().items.to_vec())
        };
        let wood = vec![Item { count: 49, ..Item::WOOD }];
        assert_eq!(items(&mut |player| test.sees(player, chest)), [wood.clone(), vec![]]);
        test.send(member, Message::JoinClan(0));
        test.send(stranger, Message::JoinClan(3));
        test.run(1.0);
        assert_eq!(items(&mut |player| test.sees(player, chest)), [vec![], wood]);
        test.assert_sound();
    }
    check(&mut world(LOSS).build().unwrap());
    check(&mut world(LOSS).workers(1).build_mesh(4).unwrap());
}

#[test]
fn a_bag_is_sent_by_slot_and_only_to_its_owner() {
    let mut test = world(0.0).build().unwrap();
    let (owner, hero) = test.hero_at(1, Vec3::int(10, 10, 0));
    let (other, _) = test.hero_at(2, Vec3::int(12, 10, 0));
    let mut bytes_of = |change: &dyn Fn(&mut Hero)| {
        let before = test.player(owner).client.stats().bytes_in;
        test.edit(hero, |it| change(as_hero(it)));
        test.run(1.0);
        let (now, bag) = (test.now(), test.hero(hero).bag);
        assert_eq!(as_hero(&mut test.player(owner).client.avatar(now).unwrap()).bag, bag);
        assert!(test.sees::<Hero>(other, hero).unwrap().bag.is_empty());
        test.player(owner).client.stats().bytes_in - before
    };
    let quiet = bytes_of(&|_| {});
    let whole = bytes_of(&|hero| *hero.bag = (0..200).map(|sort| Item { sort, count: 1 }).collect());
    let one_slot = bytes_of(&|hero| hero.bag[150].count = 9);
    let shorter = bytes_of(&|hero| hero.bag.truncate(10));
    assert!(
        whole > quiet + 1_590 && one_slot.max(shorter) < quiet + 200,
        "{quiet}, {whole}, {one_slot}, {shorter}"
    );
}

#[test]
fn monsters_walk_only_near_a_player() {
    let mut test = world(LOSS).build().unwrap();
    let monsters = test.place_all([130, 200].map(|x| Monster {
        position: Vec3::int(x, 10, 0),
        health: 100,
        ..Monster::default()
    }));
    test.run(15.0);
    let positions =
        |test: &Simulation<Quest>| [0, 1].map(|it| test.get::<Monster>(monsters[it]).unwrap().position);
    let asleep = positions(&test);
    test.run(2.0);
    assert_eq!(positions(&test), asleep);
    test.hero_at(1, asleep[0] - Vec3::int(10, 0, 0));
    assert!(positions(&test)[0] != asleep[0] && positions(&test)[1] == asleep[1]);
}
