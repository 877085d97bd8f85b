//! Prediction on the level, through doors, and on what moves.

use std::collections::BTreeSet;

use tickmesh::Simulation;
use tickmesh_quest::land::{CART, DOORS, PLATFORM};
use tickmesh_quest::{Action, Cart, Door, Hero, Input, Platform, Quest, Seat};
use tickmesh_sim::{Fixed, State, Vec3};

use crate::rig::{LOSS, ROUND_TRIP, World, doing, seconds, walking, world};

fn mispredictions(world: &mut impl World, player: usize) -> u64 {
    world.player(player).client.stats().mispredictions
}

/// Holds each input for so many ticks.
fn legs(legs: &[(Input, usize)]) -> Vec<Input> {
    legs.iter().flat_map(|&(input, ticks)| std::iter::repeat_n(input, ticks)).collect()
}

#[test]
fn a_shut_door_stops_a_hero() {
    let mut test = Simulation::<Quest>::builder().set("npcs", 0).link(ROUND_TRIP, 0.02).build().unwrap();
    let (player, hero) = test.join(1, b"Ada");
    test.place(Door { position: Vec3::int(10, 12, 0), is_open: false });
    test.edit(hero, |hero| *hero.position_mut().unwrap() = Vec3::int(10, 10, 0));
    test.player(player).hold(walking(90));
    test.run_for(seconds(2.0));
    let position = test.get::<Hero>(hero).unwrap().position;
    assert!(position.y > Fixed::int(11) && position.y < Fixed::int(12));
    assert_eq!(test.audit().mismatches, 0);
}

fn on_a_flat_floor(loss: f64, seed: u64) -> u64 {
    let mut test = world(loss).seed(seed).build().unwrap();
    let (player, _) = test.hero_at(1, Vec3::int(10, 50, 0));
    let before = mispredictions(&mut test, player);
    test.player(player).script(legs(&[(walking(0), 120), (walking(180), 120)]).into_iter().cycle());
    test.run(20.0);
    mispredictions(&mut test, player) - before
}

fn through_a_door_and_over_stairs(loss: f64, seed: u64) -> u64 {
    let mut test = world(loss).seed(seed).build().unwrap();
    let (player, hero) = test.hero_at(1, DOORS[0] - Vec3::int(0, 3, 0));
    test.player(player).script([doing(Action::Use); 4]);
    test.run(1.0);
    let before = mispredictions(&mut test, player);
    // Into the house and against its back wall, out again, around it, and over the terrace with a jump.
    let route =
        [(walking(90), 130), (walking(270), 100), (walking(0), 80), (walking(90), 565), (walking(0), 100)];
    let jump = Input { jump: true, ..walking(0) };
    test.player(player).script(legs(&[&route[..], &[(jump, 1), (walking(0), 150)]].concat()));
    let (mut was_inside, mut highest) = (false, Fixed::ZERO);
    for _ in 0..200 {
        test.run(0.1);
        let position = test.hero(hero).position;
        was_inside |= position.is_within(Fixed::int(2), Vec3::int(25, 26, 0));
        highest = highest.max(position.z);
    }
    assert!(
        was_inside && highest > Fixed::int(2) && test.hero(hero).position.x > Fixed::int(56),
        "{:?}",
        test.hero(hero)
    );
    test.assert_sound();
    mispredictions(&mut test, player) - before
}

/// Steps onto the platform as it comes by, walks about on it over the border, and steps off.
fn on_a_platform(test: &mut impl World) -> u64 {
    let (player, hero) = test.hero_at(1, PLATFORM + Vec3::int(3, -4, 0));
    let is_ours = |it: &Platform| it.home == PLATFORM;
    let platform = |test: &dyn Fn() -> Vec<(_, Platform)>| test().into_iter().find(|(_, it)| is_ours(it));
    while platform(&|| test.all()).is_none_or(|(_, it)| it.position != PLATFORM) {
        test.run(0.05);
    }
    while platform(&|| test.all()).is_none_or(|(_, it)| it.position.x < PLATFORM.x + Fixed::ratio(5, 2)) {
        test.run(0.01);
    }
    let before = mispredictions(test, player);
    let pacing = legs(&[(walking(0), 8), (Input::default(), 20), (walking(180), 8), (Input::default(), 20)]);
    let ride = pacing.into_iter().cycle().take(56 * 17);
    test.player(player).script(legs(&[(walking(90), 40)]).into_iter().chain(ride).chain([walking(90); 40]));
    let (mut owners, mut rode) = (BTreeSet::new(), 0);
    for _ in 0..200 {
        test.run(0.1);
        owners.extend(test.owner(hero));
        rode += test.all::<Hero>().iter().filter(|(_, hero)| hero.parent.id().is_some()).count();
    }
    assert!(rode > 150 && owners.len() > 1 && test.hero(hero).parent.id().is_none(), "{rode}, {owners:?}");
    test.assert_sound();
    mispredictions(test, player) - before
}

/// Drives a passenger over the borders. Every frame of both players must show both in their seats.
fn in_a_cart(test: &mut impl World) -> u64 {
    let riders = [1, 2].map(|client_id| {
        let rider = test.hero_at(client_id, CART + Vec3::int(0, 2, 0));
        test.player(rider.0).script([doing(Action::Use); 4]);
        test.run(2.0);
        rider
    });
    let cart = test.hero(riders[0].1).parent.id().unwrap();
    let before: u64 = riders.map(|(player, _)| mispredictions(test, player)).iter().sum();
    let (ahead, left) = (walking(0), Input { strafe: 1, ..walking(0) });
    test.player(riders[0].0).script(legs(&[
        (ahead, 250),
        (left, 60),
        (ahead, 240),
        (left, 60),
        (ahead, 200),
    ]));
    let mut owners = BTreeSet::new();
    for _ in 0..1_200 {
        test.run(1.0 / 60.0);
        owners.extend(test.owner(cart));
        for (player, own) in riders {
            let (now, seen) = (test.now(), test.sees::<Cart>(player, cart).expect("the cart is drawn"));
            for ((_, rider), seat) in riders.into_iter().zip([Seat::Driver, Seat::Passenger]) {
                let avatar = test
                    .player(player)
                    .client
                    .avatar(now)
                    .and_then(|it| it.position())
                    .filter(|_| rider == own);
                let drawn = avatar
                    .or_else(|| Some(test.sees::<Hero>(player, rider)?.position))
                    .expect("the rider is drawn");
                let in_seat = seen.position
                    + seen.yaw.direction() * seat.offset().x
                    + Vec3 { x: Fixed::ZERO, ..seat.offset() };
                assert!(drawn.is_within(Fixed::ratio(1, 100), in_seat), "{drawn:?} is not {in_seat:?}");
            }
        }
    }
    assert!(owners.len() > 1, "{owners:?}");
    test.assert_sound();
    riders.map(|(player, _)| mispredictions(test, player)).iter().sum::<u64>() - before
}

#[test]
fn walking_the_level_is_predicted_exactly() {
    assert_eq!(through_a_door_and_over_stairs(0.0, 1), 0);
}

#[test]
fn riding_a_platform_over_workers_is_predicted_exactly() {
    assert_eq!(on_a_platform(&mut world(0.0).build().unwrap()), 0);
}

#[test]
fn riding_a_platform_over_nodes_is_predicted_exactly() {
    assert_eq!(on_a_platform(&mut world(0.0).workers(2).build_mesh(4).unwrap()), 0);
}

#[test]
fn a_cart_over_workers_is_predicted_exactly() {
    assert_eq!(in_a_cart(&mut world(0.0).build().unwrap()), 0);
}

#[test]
fn a_cart_over_nodes_is_predicted_exactly() {
    assert_eq!(in_a_cart(&mut world(0.0).workers(2).build_mesh(4).unwrap()), 0);
}

#[test]
fn loss_costs_no_more_mispredictions_than_on_a_flat_floor() {
    let total = |run: &dyn Fn(u64) -> u64| (1..=5).map(run).sum::<u64>();
    let flat = total(&|seed| on_a_flat_floor(LOSS, seed));
    let level = total(&|seed| through_a_door_and_over_stairs(LOSS, seed));
    let platform = total(&|seed| on_a_platform(&mut world(LOSS).seed(seed).build().unwrap()));
    let cart = total(&|seed| in_a_cart(&mut world(LOSS).seed(seed).build().unwrap()));
    println!(
        "mispredictions in 100 s: flat {flat}, level {level}, platform {platform}, cart {cart} for two players"
    );
    assert!(level.max(platform).max(cart / 2) <= flat, "{flat}: {level}, {platform}, {cart}");
}
