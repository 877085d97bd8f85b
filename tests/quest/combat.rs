//! Queries of the scene, predicted spawns and corrections.

use std::time::Duration;

use tickmesh::Simulation;
use tickmesh::client::Client;
use tickmesh_quest::land::DOORS;
use tickmesh_quest::{Action, Door, EYE, Entity, Fireball, Hero, Input, Quest};
use tickmesh_sim::{Angle, EntityId, Fixed, Holds, State, Vec3};

use crate::rig::{LOSS, World, as_hero, doing, drawn, walking, world};

/// Aims at the head of `target` as it is drawn. Also returns the way there.
fn aim(client: &Client<Quest>, now: Duration, target: EntityId) -> Option<(Input, Vec3)> {
    let way = drawn::<Hero>(client, now, target)?.position - client.predicted()?.position()?;
    let pitch = Angle::toward(Vec3 { z: Fixed::ZERO, ..way }.length(), way.z);
    Some((Input { heading: Angle::toward(way.x, way.y), pitch, ..Input::default() }, way))
}

/// Attacks a hero who runs to and fro over a border, `distance` away. Returns the attacks, and those that did `damage`.
fn attack(action: Action, distance: i32, reach: Fixed, damage: u8) -> (u32, u32) {
    let mut test = world(LOSS).build().unwrap();
    let (attacker, hero) = test.hero_at(1, Vec3::int(128, 10, 0));
    let (runner, target) = test.hero_at(2, Vec3::int(124, 10 + distance, 0));
    let run = [0, 180].map(|degrees| (0..83).map(move |tick| Input { jump: tick == 20, ..walking(degrees) }));
    test.player(runner).script(run.into_iter().flatten().collect::<Vec<_>>().into_iter().cycle());
    test.player(attacker).steer(move |client, now| match aim(client, now, target) {
        Some((input, way)) if way.length() < reach => Input { action: Some(action), ..input },
        _ => Input::default(),
    });
    let (mut attacks, mut landed, mut last) = (0, 0, test.hero(hero).next_action);
    while attacks < 300 && test.ticks() < 60_000 {
        test.run_ticks(1);
        let next_action = test.get::<Hero>(hero).unwrap().next_action;
        attacks += u32::from(std::mem::replace(&mut last, next_action) != next_action);
        landed += u32::from(test.get::<Hero>(target).unwrap().health == 100 - damage);
        test.edit(target, |it| as_hero(it).health = 100);
    }
    test.run_ticks(1);
    test.assert_sound();
    (attacks, landed + u32::from(test.hero(target).health == 100 - damage))
}

#[test]
fn well_aimed_headshots_land() {
    let (attacks, landed) = attack(Action::Shoot, 20, Fixed::MAX, 50);
    println!("{landed} of {attacks} headshots");
    assert!(attacks == 300 && landed >= 297, "{landed} of {attacks}");
}

#[test]
fn well_aimed_area_attacks_land() {
    let (attacks, landed) = attack(Action::Swing, 2, Fixed::int(3), 25);
    println!("{landed} of {attacks} swings");
    assert!(attacks == 300 && landed >= 297, "{landed} of {attacks}");
}

fn set_door(test: &mut Simulation<Quest>, is_open: bool) {
    let (door, _) = test.all::<Door>().into_iter().find(|(_, door)| door.position == DOORS[0]).unwrap();
    test.edit(door, |door| *door = Door { position: DOORS[0], is_open }.into());
}

#[test]
fn a_door_stops_a_shot_from_the_tick_after_it_shuts() {
    for (is_shut, health) in [(false, 50), (true, 100)] {
        let mut test = world(0.0).build().unwrap();
        set_door_after_start(&mut test);
        let (shooter, hero) = test.hero_at(1, DOORS[0] - Vec3::int(0, 5, 0));
        let (_, target) = test.hero_at(2, DOORS[0] + Vec3::int(0, 3, 0));
        test.player(shooter).script([Input { heading: Angle::degrees(90), ..doing(Action::Shoot) }]);
        // The shot is on its way, and its player still sees the door open.
        test.run_ticks(3);
        assert_eq!(test.hero(hero).next_action.0, 0);
        set_door(&mut test, !is_shut);
        test.run(1.0);
        assert_eq!(test.hero(target).health, health);
    }
}

fn set_door_after_start(test: &mut Simulation<Quest>) {
    test.run_ticks(1);
    set_door(test, true);
}

#[test]
fn the_casters_fireball_is_drawn_at_once_and_becomes_the_servers_without_a_jump() {
    for seed in 1..=10 {
        let mut test = world(LOSS).seed(seed).build().unwrap();
        let (player, _) = test.hero_at(1, Vec3::int(110, 10, 0));
        let cast = std::rc::Rc::new(std::cell::Cell::new(false));
        let has_cast = cast.clone();
        test.player(player)
            .steer(move |_, _| if cast.replace(true) { Input::default() } else { doing(Action::Fireball) });
        while !has_cast.get() {
            test.run(0.001);
        }
        let mut path: Vec<(EntityId, Vec3)> = Vec::new();
        for _ in 0..120 {
            let (now, client) = (test.now(), &test.player(player).client);
            let fireballs = client.entities(now).filter(|(_, it)| Holds::<Fireball>::get(it).is_some());
            let [(id, Entity::Fireball(fireball))] = &fireballs.collect::<Vec<_>>()[..] else {
                panic!("seed {seed}: frame {} has not one fireball", path.len())
            };
            path.push((*id, fireball.position));
            test.run(0.016);
        }
        assert!(path[0].1.is_within(Fixed::ratio(1, 2), Vec3::int(110, 10, 0) + EYE));
        assert_eq!(path[119].0, test.all::<Fireball>()[0].0);
        // It stands for the tick of its cast, and then flies 0.32 m in a frame.
        for [(_, from), (_, to)] in path[1..].array_windows() {
            assert!((0.08..0.40).contains(&(to.x - from.x).to_f64()), "seed {seed}: from {from:?} to {to:?}");
        }
    }
}

#[test]
fn a_knock_back_is_smoothed() {
    let mut test = world(LOSS).build().unwrap();
    let (caster, _) = test.hero_at(1, Vec3::int(10, 10, 0));
    let (player, hero) = test.hero_at(2, Vec3::int(20, 10, 0));
    test.player(caster).script([doing(Action::Fireball)]);
    let mut last = Vec3::int(20, 10, 0);
    for _ in 0..120 {
        test.run(0.016);
        let now = test.now();
        let drawn = test.player(player).client.avatar(now).unwrap().position().unwrap();
        assert!(drawn.is_within(Fixed::ratio(1, 4), std::mem::replace(&mut last, drawn)));
    }
    assert!(last.x > Fixed::int(22) && test.hero(hero).health == 70, "{last:?}");
}
