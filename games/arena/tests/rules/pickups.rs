use tickmesh_arena::{Avatar, Fire, Pickup};
use tickmesh_sim::engine::Action;
use tickmesh_sim::{Tick, Vec3};

use crate::world::{BLUE, RED, World, join};

const WOUNDED: u8 = 100 - Avatar::RIFLE_DAMAGE;

/// Two enemies on either side of the one pickup have shot each other, so both claim it in the next tick.
fn duel(workers: usize, seed: u64) -> World {
    let mut world = World::new("arena", 2, workers, seed);
    world.step([join(RED, ""), join(BLUE, "")]);
    world.walk_by_lanes(RED, Vec3::int(32, 31, 0));
    world.walk_by_lanes(BLUE, Vec3::int(32, 33, 0));
    assert!(pickup(&world).0.available, "the healthy take nothing");
    world.step([world.shot(RED, BLUE, Fire::Rifle), world.shot(BLUE, RED, Fire::Rifle)]);
    world
}

fn pickup(world: &World) -> (Pickup, Tick) {
    let (id, pickup) = world.all::<Pickup>().remove(0);
    (pickup, world.cluster.entities().iter().find(|record| record.id == id).unwrap().vitals.wake)
}

#[test]
fn of_two_players_on_different_workers_who_grab_one_pickup_exactly_one_gets_it_and_not_always_the_same() {
    let mut wins = [0; 2];
    for seed in 0..100 {
        let mut world = duel(7, seed);
        world.wait(1);
        let is_split = world.owner(RED) != world.owner(BLUE);
        assert_eq!([RED, BLUE].map(|id| world.avatar(id).health), [WOUNDED; 2]);
        world.wait(10);
        let health = [RED, BLUE].map(|id| world.avatar(id).health);
        assert!(health == [100, WOUNDED] || health == [WOUNDED, 100], "seed {seed}: {health:?}");
        wins[usize::from(health[1] == 100)] += u32::from(is_split);
    }
    assert!(wins.iter().all(|&wins| wins >= 5), "wins across a border: {wins:?}");
}

#[test]
fn a_taken_pickup_sleeps_until_it_comes_back() {
    let mut world = duel(2, 1);
    assert_eq!(pickup(&world).1, Tick::NEVER);
    world.wait(10);
    let (taken, wakes) = pickup(&world);
    assert_eq!((taken.available, wakes), (false, world.cluster.tick() + 592));
    world.wait(600);
    assert_eq!([RED, BLUE].map(|id| world.avatar(id).health), [100; 2]);
}

#[test]
fn a_pickup_granted_to_a_player_who_has_left_is_available_again() {
    let mut world = duel(2, 1);
    world.step([(RED, Action::Leave), (BLUE, Action::Leave)]);
    world.wait(1);
    assert!(!pickup(&world).0.available);
    world.wait(2);
    assert!(pickup(&world).0.available);
}
