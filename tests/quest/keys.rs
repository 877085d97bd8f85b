//! Entities that are unique by key.

use tickmesh_quest::{Entity, Message, Party, Tile, Wall};
use tickmesh_sim::{EntityId, Vec3};

use crate::rig::{LOSS, World, doing, world};

/// It is zero while the hero is between two nodes.
fn wood(test: &impl World, hero: EntityId) -> u32 {
    test.owner(hero).map_or(0, |_| test.hero(hero).bag[0].count)
}

/// Two players on different owners build on one tile at `y`, the second `delay` seconds later.
fn race(test: &mut impl World, y: i32, delays: &[f64]) -> usize {
    let builders = [(1, 124), (2, 131)].map(|(client_id, x)| test.hero_at(client_id, Vec3::int(x, y, 0)));
    let (tile, mut contested) = (Tile::at(Vec3::int(127, y, 0)), 0);
    for (round, &delay) in (1..).zip(delays) {
        let before = builders.map(|(_, hero)| wood(test, hero));
        test.send(builders[0].0, Message::BuildWall(tile));
        test.run(delay);
        test.send(builders[1].0, Message::BuildWall(tile));
        for _ in 0..40 {
            let paid = builders.map(|(_, hero)| wood(test, hero));
            test.run(1.0 / 120.0);
            let has_both = paid == before && builders.map(|(_, hero)| wood(test, hero) + 1) == before;
            contested += usize::from(has_both && test.owner(builders[0].1) != test.owner(builders[1].1));
        }
        test.run(2.0);
        let [(wall, _)] = test.all::<Wall>()[..] else {
            panic!("round {round} has {:?}", test.all::<Wall>())
        };
        assert_eq!(wood(test, builders[0].1) + wood(test, builders[1].1), 100 - round);
        assert!(builders.iter().all(|&(player, _)| test.sees::<Wall>(player, wall).is_some()));
        // Once the wall is down, the tile is free again.
        test.edit(wall, &|wall| *wall = Entity::Wall(Wall { position: tile.centre(), health: 1 }));
        test.player(builders[0].0).script([doing(tickmesh_quest::Action::Shoot); 4]);
        test.run(1.5);
        assert!(test.all::<Wall>().is_empty());
    }
    test.assert_sound();
    contested
}

const DELAYS: [f64; 10] = [0.0, 0.0, 0.0, 0.0, 0.01, 0.02, 0.035, 0.05, 0.07, 0.1];

#[test]
fn of_two_builders_on_two_workers_one_succeeds() {
    let in_one_tick: usize =
        (1..=4).map(|seed| race(&mut world(LOSS).seed(seed).build().unwrap(), 11, &DELAYS)).sum();
    assert!(in_one_tick > 0);
}

#[test]
fn of_two_builders_on_two_nodes_one_succeeds() {
    let mesh = |seed| world(LOSS).workers(2).seed(seed).build_mesh(4).unwrap();
    // The first of four even ranges reaches past x = 128 only up to y = 16.
    assert!((1..=3).map(|seed| race(&mut mesh(seed), 19, &DELAYS)).sum::<usize>() > 0);
}

#[test]
fn players_who_found_one_party_at_once_are_all_in_it() {
    let mut test = world(0.0).build().unwrap();
    let players = [1, 2, 3, 4, 5].map(|client_id| World::join(&mut test, client_id));
    for (player, _) in players {
        test.send(player, Message::JoinParty(7));
        test.run(0.005);
    }
    test.run(1.0);
    let [(_, party)] = test.all::<Party>()[..] else { panic!("not one party") };
    let members = players
        .iter()
        .filter(|(_, hero)| test.hero(*hero).party == 7 && test.hero(*hero).members == party.members);
    assert_eq!((party.members.len(), members.count()), (4, 4));
    assert_eq!(players.iter().filter(|(_, hero)| test.hero(*hero).members.is_empty()).count(), 1);
}
