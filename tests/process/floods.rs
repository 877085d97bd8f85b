//! `bench --flood` and `--churn` over DPDK's rings.
#![cfg(feature = "dpdk")]

use crate::support::{Home, STEADY, assert_verified, count};

const BENCH: &str = "bench --workload field --players 60 --workers 2 --warm-up 0.5 --duration 2 --json";

#[test]
fn under_every_kind_of_flood_all_get_in_each_drop_has_its_reason_and_strangers_get_nothing() {
    let flood = "junk=20000,forged=2000,replayed=2000,requests=5000,chatter=2000,deaf=2";
    let ran = Home::new().run(&format!("{BENCH} {STEADY} --flood {flood}"));
    let summary = ran.json(0);
    assert_verified(&summary, 60);
    assert_eq!([&summary["bytes_to_strangers"], &summary["rogues"]], [0, 3], "{summary}");
    let counted = ["joins", "disconnects", "timeouts"].map(|key| count(&summary["counters"][key]));
    assert_eq!(counted, [63, 0, 0], "the server must have kept the rogues too: {summary}");
    let reasons = ["size", "prefix", "forged", "replayed", "token_unreadable", "token_from_other_address"];
    let reasons = reasons.map(|reason| format!("connection.{reason}"));
    for reason in reasons.iter().map(String::as_str).chain([
        "worker.no_session",
        "worker.over_command_rate",
        "worker.bad_payload",
    ]) {
        assert!(summary["drops"][reason].as_u64() > Some(20), "{reason} in {summary}");
    }
    assert!(ran.stderr.lines().count() < 40, "the log grows with the flood:\n{}", ran.stderr);
}

#[test]
fn bots_that_leave_or_crash_are_back_with_one_avatar_each() {
    let summary = Home::new().run(&format!("{BENCH} {STEADY} --churn 40")).json(0);
    let [joins, takeovers, disconnects] =
        ["joins", "takeovers", "disconnects"].map(|key| count(&summary["counters"][key]));
    assert!(takeovers > 10 && disconnects > 10 && (50..=60).contains(&(joins - disconnects)), "{summary}");
    assert!(summary["holds"].is_null() && summary["state_mismatches"] == 0, "{summary}");
}

#[test]
fn a_wrong_flood_is_refused_by_name() {
    let bench = |flags: &str| Home::new().run(&format!("bench {flags}"));
    bench("--flood jnk=5").refuses(2, &["no \"jnk\"", "junk"]);
    bench("--flood junk=lots").refuses(2, &["junk is a whole number"]);
    bench("--flood junk=5 --io socket").refuses(2, &["DPDK"]);
    bench("--flood junk=5 --players 60000").refuses(2, &["lower --players"]);
    bench("--flood junk=1,junk=2").refuses(2, &["junk is given twice"]);
    bench("--flood junk=5 --game duel --mode rollback").refuses(2, &["--flood is for a shared world"]);
    bench("--churn 5 --game duel --mode rollback").refuses(2, &["--churn"]);
}
