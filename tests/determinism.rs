//! `check-determinism` on the bundled games, through the binary.
#![cfg(feature = "games")]

use std::process::{Command, Output};

use serde_json::Value;
use tickmesh_sim::Game;

fn check(flags: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_tickmesh"))
        .arg("check-determinism")
        .args(flags.split(' '))
        .output()
        .unwrap()
}

#[track_caller]
fn passes(flags: &str) -> Value {
    let output = check(&format!("{flags} --json"));
    assert!(output.status.success(), "{flags}: {}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["deterministic"] == true && report["restores"].as_u64() >= Some(5), "{report}");
    report
}

#[test]
fn every_workload_of_the_arena_is_deterministic() {
    for workload in tickmesh_arena::Arena::WORKLOADS {
        let report = passes(&format!("--workload {workload} --players 80 --ticks 300"));
        assert!(report["workload"] == *workload && report["handoffs"].as_u64() > Some(0), "{report}");
    }
}

#[test]
fn the_market_is_deterministic() {
    assert_eq!(passes("--game market --players 60 --ticks 600")["game"], "market");
}

#[test]
fn the_seed_decides_the_world_and_the_worker_counts_do_not() {
    let hash =
        |flags| passes(&format!("--workload battle --players 30 --ticks 100 {flags}"))["world_hash"].clone();
    assert_eq!(hash("--seed 5 --workers 1"), hash("--seed 5 --workers 9,3"));
    assert_ne!(hash("--seed 5 --workers 1"), hash("--seed 6 --workers 1"));
}

#[test]
fn wrong_flags_are_wrong_usage() {
    for (flags, named) in
        [("--workload chess", "chess"), ("--workers 1,0", "--workers"), ("--ticks 0", "--ticks")]
    {
        let output = check(flags);
        assert_eq!(output.status.code(), Some(2), "{flags}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(named), "{flags}");
    }
}
