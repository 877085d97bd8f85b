//! The alert rules and the dashboard in `deploy/monitoring`.

use serde_json::{Value, json};

use super::{filter, have};
use crate::support::Home;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/monitoring");

fn read(name: &str) -> String {
    std::fs::read_to_string(format!("{FOLDER}/{name}")).unwrap()
}

#[test]
fn each_alert_passes_its_own_cases_and_each_query_of_the_dashboard_parses() {
    if !have("promtool") {
        return;
    }
    let (home, rules, cases) = (Home::new(), read("alerts.yml"), read("alerts.test.yml"));
    for name in rules.lines().filter_map(|line| line.split_once("- alert: ")).map(|(_, name)| name) {
        assert!(cases.contains(&format!("alertname: {name}\n")), "{name} has no case");
    }
    let dashboard: Value = serde_json::from_str(&read("dashboard.json")).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|it| it["targets"].as_array().unwrap());
    let as_rule = |(number, target): (usize, &Value)| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        json!({"record": format!("query_{number}"), "expr": query})
    };
    let queries: Value = targets.enumerate().map(as_rule).collect();
    home.write("queries.yml", json!({"groups": [{"name": "dashboard", "rules": queries}]}).to_string());
    home.write("alerts.yml", rules);
    home.write("alerts.test.yml", cases);
    for (command, file) in [("check", "alerts.yml"), ("test", "alerts.test.yml"), ("check", "queries.yml")] {
        let report = filter(&home, &format!("promtool {command} rules {}", home.path(file).display()), b"");
        assert!(report.contains("SUCCESS"), "{report}");
    }
}

#[cfg(feature = "etcd")]
#[test]
fn a_node_of_a_mesh_exposes_every_metric_that_the_alerts_and_the_dashboard_name() {
    let home = Home::new();
    let etcd = crate::etcd::Etcd::start(&home, "http", "");
    let _first = etcd.node(&home, "first", "--lease 20");
    let (mut second, _) = etcd.node(&home, "second", "--admin 0 --lease 20");
    let admin = super::Admin::of(&home, &mut second);
    admin.read_when("status", |status| status["mesh"]["nodes"][1].is_object());
    let metrics = admin.get("/metrics");
    let exposed: Vec<_> = metrics.text().lines().filter_map(|line| line.split(['{', ' ']).next()).collect();
    for text in ["alerts.yml", "dashboard.json"].map(read) {
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        let named: Vec<_> = words.filter(|word| word.starts_with("tickmesh_")).collect();
        let missing: Vec<_> = named.iter().filter(|name| !exposed.contains(name)).collect();
        assert!(named.len() > 10 && missing.is_empty(), "{missing:?}");
    }
}
