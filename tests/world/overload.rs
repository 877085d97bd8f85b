//! What an overloaded server gives up, in what order, and that it takes it all back.

use std::time::Duration;

use tickmesh_pmd::sim::Network;
use tickmesh_shard_workers::Activity;

use crate::probe::{COSTS, WORK};
use crate::rig::{At, RATES, Rig, World, bare_node, ms, world};

/// Over the next two seconds: the real tick rate, snapshots per bot and second, and whether anything was shed.
fn observe(world: &mut World) -> (u64, u64, bool) {
    let (ticks, before, shed) = (world.ticks(), world.tally(), world.totals().counters.ticks_shedding);
    world.run_for(ms(2_000));
    let (after, per_s) = (world.tally(), |count: u64, seconds: Duration| {
        (count as f64 / seconds.as_secs_f64()).round() as u64
    });
    let seconds = after.at - before.at;
    (
        per_s(world.ticks() - ticks, seconds),
        per_s(after.snapshots - before.snapshots, seconds * 200),
        world.totals().counters.ticks_shedding > shed,
    )
}

#[test]
fn overload_sheds_far_detail_then_update_rate_then_tick_rate_tells_clients_and_recovers() {
    let mut world = world(1, |it| (it.rates.congested_update_hz, it.crowded_view) = (None, 10));
    world.charge_work(|| WORK.get());
    world.start_bots(200, RATES);
    world.run_for(ms(1_000));
    assert_eq!(observe(&mut world), (60, 30, false));
    let told = |world: &World| {
        world
            .bots()
            .next()
            .map(|bot| bot.stats().pace)
            .map(|pace| (pace.current_tick_hz, pace.current_update_hz))
            .unwrap()
    };

    // Each look at an entity costs so much that full detail needs a sixth more than a core.
    let look = {
        COSTS.set((Duration::from_nanos(1), Duration::ZERO));
        world.run_for(ms(1_000));
        Duration::from_secs_f64(1.15 / WORK.get().as_nanos() as f64)
    };
    COSTS.set((look, Duration::ZERO));
    world.run_for(ms(2_000));
    assert_eq!((observe(&mut world), told(&world)), ((60, 30, true), (60, 30)));

    COSTS.set((look * 11 / 5, Duration::ZERO));
    world.run_for(ms(6_000));
    let (tick_hz, update_hz, _) = observe(&mut world);
    // A client's own rate is the mean rounded up or down, and it is told that to within a tenth.
    assert!(
        tick_hz.abs_diff(60) <= 1
            && update_hz < 27
            && u64::from(told(&world).1).abs_diff(update_hz) <= 1 + update_hz / 10,
        "{tick_hz} Hz, {update_hz} snapshots, told {:?}",
        told(&world)
    );
    assert_eq!(world.totals().counters.ticks_slipped, 0);

    COSTS.set((Duration::ZERO, Duration::from_micros(125)));
    world.run_for(ms(3_000));
    assert_eq!((observe(&mut world).0, told(&world).0), (40, 40));

    COSTS.set((Duration::ZERO, Duration::ZERO));
    assert!((60..=63).contains(&observe(&mut world).0), "lost time must not be made up");
    world.run_for(ms(10_000));
    assert_eq!((observe(&mut world), told(&world)), ((60, 30, false), (60, 30)));
    assert_eq!(world.tally().playing, 200);
    world.assert_faithful();
}

#[test]
fn a_tenth_too_much_work_costs_at_most_a_fifth_of_the_snapshots_and_more_costs_in_proportion() {
    let mut world = world(1, |_| {});
    world.charge_work(|| WORK.get());
    world.start_bots(200, RATES);
    for (load, least_share) in [(1.33, 0.5), (1.1, 0.8), (0.95, 0.995)] {
        // The bots drift apart, so the looks are counted anew, at full rate.
        COSTS.set((Duration::from_nanos(1), Duration::ZERO));
        world.run_for(ms(3_000));
        let worked = WORK.get();
        world.run_for(ms(1_000));
        let looks_per_s = (WORK.get() - worked).as_nanos() as f64;

        // Stepping takes 30% of the work, and most of the rest goes with the update rate.
        let [look, step] = [0.7 / looks_per_s, 0.3 / (200.0 * 60.0)];
        COSTS.set((Duration::from_secs_f64(load * look), Duration::from_secs_f64(load * step)));
        world.run_for(ms(2_000));
        let (before, worked) = (world.tally(), WORK.get());
        world.run_for(ms(2_000));
        let after = world.tally();
        let seconds = (after.at - before.at).as_secs_f64();
        let share = (after.snapshots - before.snapshots) as f64 / (200.0 * 30.0 * seconds);
        let busy = (WORK.get() - worked).as_secs_f64() / seconds;
        println!("load {load}: {share:.3} of the snapshots, {busy:.3} busy");
        assert!(
            share >= least_share && (load < 1.0 || busy > 0.95),
            "load {load}: {share} sent, {busy} busy"
        );
    }
    let counters = world.totals().counters;
    assert_eq!((counters.ticks_slipped, counters.congestions), (0, 0));
    world.assert_faithful();
}

#[test]
fn after_a_stall_the_server_does_not_race_to_catch_up_or_shed_anything() {
    let mut world = world(4, |_| {});
    world.start_bots(200, RATES);
    world.run_for(ms(1_000));
    world.stall_server(ms(2_000));
    let (tick_hz, _, shed) = observe(&mut world);
    assert!((60..=61).contains(&tick_hz) && !shed);
    assert!((115..=121).contains(&world.totals().counters.ticks_slipped));
    world.run_for(ms(1_000));
    assert_eq!(observe(&mut world), (60, 30, false), "a stall of the server's own is no congestion");
}

#[test]
fn workers_that_start_at_different_times_share_one_schedule() {
    let mut node = bare_node(&Network::new(1), 2);
    node.workers[0].poll(&At(ms(0)));
    let mut activities = [Activity::Busy; 2];
    for turn in 0..100 {
        activities[turn % 2] = node.workers[turn % 2].poll(&At(ms(10)));
    }
    assert_eq!(activities, [Activity::IdleUntil(Duration::from_secs(1) / 60); 2]);
}
