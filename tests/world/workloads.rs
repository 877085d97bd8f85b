//! The bundled workloads stay within their byte budgets, and their work spreads.

use tickmesh::Simulation;
use tickmesh_arena::Arena;
use tickmesh_loadgen::Tally;
use tickmesh_sim::Setup;
use tickmesh_sim::engine::Genesis;

use crate::rig::{RATES, Rig, genesis, link, ms, simulation};

fn warmed(genesis: &Genesis, workers: usize, latency_ms: u64) -> (Simulation<Arena>, Tally) {
    let mut world = simulation::<Arena>(genesis, workers, |_| {});
    world.network().set_conditions(link(latency_ms, 0.0));
    world.start_bots(genesis.setup.players as usize, RATES);
    world.run_for(ms(2_500));
    let tally = world.tally();
    assert_eq!(tally.playing, u64::from(genesis.setup.players));
    (world, tally)
}

fn assert_bytes_at_most(workload: &str, limit: u64) {
    let (mut world, before) = warmed(&genesis(workload, 1_000, 1), 1, 50);
    world.run_for(ms(2_000));
    let after = world.tally();
    let bytes = (after.bytes_in - before.bytes_in) / 2_000;
    assert!(bytes <= limit, "{bytes} bytes a second");
    assert!(after.snapshots - before.snapshots >= 59_900 && world.totals().counters.updates_deferred == 0);
    world.assert_faithful();
}

#[test]
fn field_takes_at_most_6_000_bytes_a_second() {
    assert_bytes_at_most("field", 6_000);
}

#[test]
fn town_takes_at_most_9_000_bytes_a_second() {
    assert_bytes_at_most("town", 9_000);
}

#[test]
fn swerve_takes_at_most_14_000_bytes_a_second() {
    assert_bytes_at_most("swerve", 14_000);
}

#[test]
fn a_crowd_of_2_000_sees_all_of_itself_within_its_budget_and_its_nearest_within_the_tolerance() {
    let mut world =
        simulation::<Arena>(&genesis("crowd", 2_000, 1), 1, |settings| settings.views.max_view = 2_000);
    world.network().set_conditions(link(50, 0.01));
    world.start_bots(2_000, RATES);
    world.run_for(ms(6_000));
    let before: Vec<_> = world.bots().map(|bot| bot.stats().bytes_in).collect();
    world.measure_drawn_error();
    world.run_for(ms(2_000));
    let mirrors: Vec<_> =
        world.bots().filter_map(|bot| bot.mirror().filter(|it| it.decodes_others())).collect();
    assert!(mirrors.len() == 20 && mirrors.iter().all(|mirror| mirror.entities().count() == 1_999));
    // A nearer entity needs no update while it keeps its course.
    let ages = mirrors.iter().flat_map(|it| {
        it.entities().filter(|track| track.precision_bits() == 2).map(|track| it.tick().since(track.tick()))
    });
    let oldest = ages.max().expect("the far tier has members");
    assert!(
        oldest <= 150 && world.max_update_age() <= ms(2_500),
        "{oldest} ticks, {:?}",
        world.max_update_age()
    );
    let most =
        world.bots().zip(before).map(|(bot, before)| (bot.stats().bytes_in - before) / 2).max().unwrap();
    assert!(most <= 32_000, "{most} bytes a second");
    let error = world.drawn_error_nearest_p99().unwrap();
    assert!(error <= 0.004, "{error}");
    world.assert_faithful();
}

#[test]
fn without_loss_nothing_is_mispredicted_across_handoffs_at_60_and_144_hz() {
    for tick_hz in [60, 144] {
        let genesis = genesis("field", 100, 1);
        let (mut world, _) =
            warmed(&Genesis { setup: Setup { tick_hz, ..genesis.setup }, ..genesis }, 16, 75);
        let before = (world.tally(), world.ticks(), world.totals().counters.session_handoffs);
        world.run_for(ms(8_000));
        let after = world.tally();
        assert_eq!(
            (after.mispredictions, world.ticks() - before.1),
            (before.0.mispredictions, 8 * u64::from(tick_hz))
        );
        assert!(
            after.snapshots - before.0.snapshots >= 23_900
                && world.totals().counters.session_handoffs > before.2 + 30
        );
        world.assert_faithful();
    }
}

#[test]
fn ranges_follow_everyone_into_a_corner() {
    let busiest = |rebalance| {
        let mut world =
            simulation::<Arena>(&genesis("corner", 300, 1), 7, |settings| settings.rebalance = rebalance);
        world.start_bots(300, RATES);
        world.run_for(ms(18_000));
        world.assert_faithful();
        world.worker_totals().iter().map(|worker| worker.players).max().unwrap()
    };
    let (fixed, balanced) = (busiest(false), busiest(true));
    assert!(
        fixed > 150 && balanced < 65,
        "{fixed} and {balanced} of 300 players on the busiest of 7 workers"
    );
}

#[test]
fn views_survive_respawns_across_workers_of_unequal_size() {
    for (seed, workers) in [(1, 16), (1, 7), (2, 4)] {
        let mut world = simulation::<Arena>(&genesis("battle", 100, seed), workers, |_| {});
        world.start_bots(100, RATES);
        world.run_ticks(2_500);
        assert!(world.totals().counters.session_handoffs > 100 && world.tally().notices > 10_000);
        world.assert_faithful();
    }
}

#[test]
fn a_large_view_over_a_very_long_round_trip_stops_resending_its_spawns() {
    let mut world = simulation::<Arena>(&genesis("town", 60, 1), 1, |_| {});
    world.network().set_conditions(link(600, 0.0));
    world.start_bots(60, RATES);
    world.run_for(ms(10_000));
    let before = world.tally();
    world.run_for(ms(2_000));
    let bytes = (world.tally().bytes_in - before.bytes_in) / 120;
    assert!(bytes < 25_000, "{bytes} bytes a second");
}

#[test]
fn a_mass_teleport_across_workers_costs_nobody_a_snapshot() {
    let (mut world, before) = warmed(&genesis("teleport", 1_000, 1), 16, 25);
    let handoffs = world.totals().counters.session_handoffs;
    world.run_for(ms(8_000));
    assert!(world.totals().counters.session_handoffs > handoffs + 300);
    assert_eq!(world.tally().snapshots - before.snapshots, 1_000 * 8 * 30);
    assert_eq!(world.totals().drops().filter(|(_, count)| *count > 0).collect::<Vec<_>>(), []);
    world.assert_faithful();
}

#[test]
fn in_a_battle_few_effects_go_to_every_worker() {
    let (mut world, _) = warmed(&genesis("battle", 400, 1), 16, 0);
    world.run_for(ms(4_000));
    let counters = world.totals().counters;
    assert!(counters.effects > 100 && counters.broadcasts * 10 < counters.effects, "{counters:?}");
}
