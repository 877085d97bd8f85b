//! What bots make of each workload when they see their avatars 200 ms late.

use std::collections::VecDeque;

use tickmesh_arena::{Arena, Avatar, Bot, Entity, Prop, Scoreboard, Workload};
use tickmesh_sim::engine::Action;
use tickmesh_sim::{EntityId, Fixed, Game, Random, Sight, Tick, Vec3};

use crate::world::{World, genesis, input, join};

const LAG_TICKS: usize = 12;

/// Plays for `seconds`, calling `watch` after each tick. Returns the world and how many lines bots said.
fn play(
    workload: &str,
    players: u32,
    workers: usize,
    seconds: u32,
    mut watch: impl FnMut(&World),
) -> (World, usize) {
    let (mut world, mut random, mut lines) = (World::new(workload, players, workers, 1), Random::new(1), 0);
    world.step((1..=players).map(|id| join(EntityId(id.into()), "")));
    let (mut bots, mut seen) = (vec![Bot::default(); players as usize], VecDeque::new());
    for _ in 0..seconds * 60 {
        seen.push_front(world.all::<Avatar>());
        seen.truncate(LAG_TICKS);
        let mut actions = Vec::new();
        for (bot, (id, avatar)) in bots.iter_mut().zip(seen.back().unwrap()) {
            let (me, mut messages) = (Entity::from(avatar.clone()), Vec::new());
            let mut sight =
                Sight { id: *id, me: &me, others: &[], random: &mut random, messages: &mut messages };
            actions.push(input(*id, world.rules.game.bot(bot, &mut sight)));
            lines += messages.len();
            actions.extend(messages.into_iter().map(|message| (*id, Action::Message(message))));
        }
        world.step(actions);
        watch(&world);
    }
    assert_eq!(world.clamped(), 0, "{workload}");
    (world, lines)
}

fn places(world: &World) -> Vec<Vec3> {
    world.all::<Avatar>().iter().map(|(_, avatar)| avatar.position).collect()
}

#[test]
fn every_workload_gives_the_same_hashes_on_one_worker_and_on_seven() {
    for workload in Arena::WORKLOADS {
        let hashes = [1, 7].map(|workers| {
            let mut hashes = Vec::new();
            play(workload, 100, workers, 7, |world| hashes.push(world.cluster.hash()));
            hashes
        });
        assert!(hashes[0] == hashes[1], "{workload}");
        assert_eq!(format!("{:?}", Workload::named(workload).unwrap()).to_lowercase(), *workload);
    }
}

#[test]
fn a_field_is_sized_for_a_hundred_in_view_and_too_large_a_one_is_refused() {
    for players in [1, 1_000, 20_000, 1_000_000] {
        let side = genesis("field", players, 1).rules::<Arena>().unwrap().geometry.side;
        assert!((side.to_f64() - (f64::from(players) * std::f64::consts::PI * 100.0).sqrt()).abs() < 0.001);
    }
    assert!(genesis("arena", u32::MAX, 1).rules::<Arena>().unwrap_err().contains("over the limit"));
}

#[test]
fn field_bots_keep_full_speed_and_an_even_density() {
    for workload in ["field", "swerve"] {
        let (mut earlier, mut steps, mut hindered) = (Vec::new(), 0, 0);
        let (world, _) = play(workload, 900, 1, 30, |world| {
            let now = places(world);
            steps += earlier.len();
            hindered +=
                now.iter().zip(&earlier).filter(|(a, b)| a.is_within(Fixed::ratio(8, 100), **b)).count();
            earlier = now;
        });
        assert!(hindered * 5_000 < steps, "{workload}: {hindered} of {steps} steps met the edge");
        let ninth = |at: Fixed| (at / (world.rules.geometry.side / 3)).floor().min(2) as usize;
        let mut counts = [0; 9];
        places(&world).iter().for_each(|at| counts[3 * ninth(at.x) + ninth(at.y)] += 1);
        assert!(counts.iter().all(|count| (70..130).contains(count)), "{workload}: {counts:?}");
    }
}

#[test]
fn a_town_has_five_sleeping_props_for_each_player() {
    let (world, _) = play("town", 50, 2, 1, |_| {});
    let asleep = world.cluster.entities().iter().filter(|record| record.vitals.wake == Tick::NEVER).count();
    assert_eq!((world.all::<Prop>().len(), asleep), (250, 250));
}

#[test]
fn a_crowd_stays_inside_its_circle_and_fills_it_evenly() {
    let within = |world: &World, radius| {
        places(world).iter().filter(|at| at.is_within(Fixed::int(radius), Vec3::int(50, 50, 0))).count()
    };
    let (world, _) = play("crowd", 400, 1, 40, |world| assert_eq!(within(world, 50), 400));
    assert!((165..240).contains(&within(&world, 35)), "half of the area holds {}", within(&world, 35));
}

#[test]
fn in_a_battle_bots_kill_each_other_and_the_scoreboard_agrees_with_them() {
    let (mut world, _) = play("battle", 300, 7, 20, |_| {});
    world.wait(100);
    let (board, avatars) = (world.all::<Scoreboard>().remove(0).1, world.all::<Avatar>());
    let mut kills: Vec<_> = avatars.iter().map(|(_, avatar)| avatar.kills).collect();
    let deaths: u16 = avatars.iter().map(|(_, avatar)| avatar.deaths).sum();
    assert!(deaths > 50, "{deaths} deaths");
    assert_eq!((kills.iter().sum::<u16>(), board.scores.iter().sum::<u32>()), (deaths, deaths.into()));
    kills.sort_unstable_by(|a, b| b.cmp(a));
    assert_eq!(board.top.map(|line| line.kills), kills[..3]);
}

#[test]
fn corner_bots_all_end_up_in_one_ninth_of_the_world() {
    let (world, _) = play("corner", 500, 7, 25, |_| {});
    let edge = world.rules.geometry.side / 3 + Fixed::ONE;
    assert!(places(&world).iter().all(|at| at.x < edge && at.y < edge));
    assert!(world.cluster.counters().rebalances > 0);
}

#[test]
fn arena_bots_jump_kill_and_chat() {
    let mut jumped = false;
    let (world, lines) =
        play("arena", 100, 2, 20, |world| jumped |= places(world).iter().any(|at| at.z > Fixed::ONE));
    assert!(jumped && (5..50).contains(&lines), "{lines} lines");
    assert!(world.all::<Scoreboard>()[0].1.scores.iter().all(|&score| score > 0));
}
