//! `bench`, and the keys that scripts read from it.

use serde_json::Value;

use crate::support::{Home, Ran, STEADY, assert_verified, count};

const FIGURES: [&str; 8] = [
    "players",
    "mean_visible",
    "bytes_per_client_s",
    "snapshots_delivered",
    "verified_states",
    "busy_s_per_s",
    "tick_p99_ms",
    "max_update_age_ms",
];

fn bench(flags: &str) -> Ran {
    Home::new().run(&format!("bench --workload field --mbufs 16383 --warm-up 0.3 --json {STEADY} {flags}"))
}

#[track_caller]
fn assert_has_every_key(summary: &Value, pmd: Option<&str>) {
    for key in FIGURES {
        assert!(summary[key].is_number(), "{key} in {summary}");
    }
    assert_eq!(summary["state_mismatches"], 0);
    assert_eq!(summary.get("pmd"), Some(&pmd.into()));
    let limit = summary.get("limited_by").unwrap();
    assert!(limit.is_null() || limit == "server" || limit == "bots", "{limit}");
}

fn measures(io: &str, pmd: Option<&str>, is_wan: bool) {
    let wan = if is_wan { "--wan" } else { "" };
    let ran = bench(&format!("--io {io} --players 100 --workers 2 --duration 2 {wan}"));
    let summary = ran.json(0);
    assert_has_every_key(&summary, pmd);
    assert_verified(&summary, 100);
    assert!(FIGURES.iter().all(|key| summary[key].as_f64() > Some(0.0)), "{summary}");
    assert!(count(&summary["handoffs"]) > 0, "{summary}");
    assert_eq!(summary["drops"].get("bots.injected_loss").is_some(), is_wan, "{summary}");
    assert_eq!(summary["limited_by"].is_null(), summary["holds"] == true);
    assert!(ran.stderr.lines().any(|line| line.contains("100 bots playing") && line.contains("handoffs")));
}

/// Whether runs hold depends on the machine. The result must follow from the votes either way.
fn searches(io: &str, pmd: Option<&str>) {
    let ran = bench(&format!("--io {io} --search --players 2 --max-players 4 --duration 0.5"));
    let held = ran.stderr.lines().filter(|line| line.trim_start().starts_with("holds,")).count();
    let summary = ran.json(ran.code.unwrap());
    let capacity = count(&summary["capacity"]);
    assert_eq!(ran.code, Some(i32::from(capacity == 0)), "{ran:?}");
    assert!(capacity <= 4 && (capacity == 0 || held >= 3), "{ran:?}");
    assert_eq!(count(&summary["players"]), capacity.max(1));
    assert_eq!(summary["limited_by"].is_null(), capacity == 4);
    assert_has_every_key(&summary, pmd);
}

#[test]
fn sockets_give_every_key() {
    measures("socket", None, false);
}

#[test]
fn sockets_on_a_wan_give_every_key() {
    measures("socket", None, true);
}

#[test]
fn a_search_on_sockets_gives_a_capacity() {
    searches("socket", None);
}

#[cfg(feature = "dpdk")]
#[test]
fn dpdk_gives_every_key() {
    measures("dpdk", Some("net_ring"), false);
}

#[cfg(feature = "dpdk")]
#[test]
fn dpdk_on_a_wan_gives_every_key() {
    measures("dpdk", Some("net_ring"), true);
}

#[cfg(feature = "dpdk")]
#[test]
fn a_search_on_dpdk_gives_a_capacity() {
    searches("dpdk", Some("net_ring"));
}

#[test]
fn a_rush_joins_at_a_set_pace_and_costs_the_others_no_snapshot() {
    let flags = "--workload people --players 200 --rush 1000 --workers 4 --ticks 180 --warm-up 1";
    let summary = Home::new().run(&format!("simulate --json {flags}")).json(0);
    assert!((0.45..0.7).contains(&summary["rush_joined_s"].as_f64().unwrap()), "{summary}");
    assert_eq!((count(&summary["players"]), count(&summary["counters"]["joins"])), (200, 1_200));
    assert!(summary["snapshots_delivered"].as_f64() > Some(0.995), "{summary}");
    let [path, step] =
        [&summary["critical_path_s_per_s"], &summary["phase_s_per_s"]["step"]].map(Value::as_f64);
    assert!(step > Some(0.0) && path > step.map(|step| step / 4.0), "{summary}");

    let summary = bench("--io socket --players 20 --rush 50 --duration 3").json(0);
    assert!(summary["rush_joined_s"].is_number() && summary["counters"]["joins"] == 70, "{summary}");
}
