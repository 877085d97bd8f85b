//! Play on poor links, under the default flags.

use crate::support::{Home, assert_verified, count};

#[test]
fn no_rewind_is_clamped_at_a_ping_of_250_ms() {
    let line = "simulate --workload battle --players 8 --latency-ms 125 --json";
    let summary = Home::new().run(line).json(0);
    assert_verified(&summary, 8);
    assert!(count(&summary["counters"]["inputs_applied"]) > 8 * 400, "{summary}");
    assert_eq!(count(&summary["counters"]["rewinds_clamped"]), 0, "{summary}");
}

#[test]
fn random_loss_of_a_fifth_costs_a_fifth_of_the_snapshots() {
    let line = "simulate --workload swerve --players 60 --latency-ms 30 --loss 0.2 --ticks 900 --json";
    let summary = Home::new().run(line).json(0);
    assert!(summary["snapshots_delivered"].as_f64().unwrap() > 0.78, "{summary}");
}
