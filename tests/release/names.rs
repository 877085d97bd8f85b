//! The flags, JSON keys and metrics that scripts and dashboards use.

use std::net::UdpSocket;

use serde_json::json;

use crate::expected::{Names, assert_names, await_names, keys};
use crate::support::{Home, Server, until};

/// Each metric's type, and each of its series and labels.
pub fn metrics(server: &Server) -> Names {
    let mut names = Names::new();
    for line in server.request("GET", "/metrics", "").1.lines() {
        if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
            names.insert(name_and_type.to_owned());
        } else if !line.starts_with('#') {
            let (series, rest) = line.split_once(['{', ' ']).unwrap_or_default();
            let labels = rest.split("\",").filter_map(|pair| pair.split_once("=\""));
            names.extend(labels.map(|(label, _)| format!("{series}{{{label}}}")));
            names.insert(series.to_owned());
        }
    }
    names
}

/// Adds `command`, its flags and their aliases, and then does the same for its subcommands.
fn collect_flags(home: &Home, command: &str, names: &mut Names) {
    let help = home.run(&format!("{command} -h"), 0);
    // A description that has wrapped is indented further.
    let entries = |text: &str| -> Vec<String> {
        text.lines().filter(|line| !line.starts_with("       ")).map(|line| line.trim().to_owned()).collect()
    };
    let mut flags: Vec<_> = entries(&help)
        .iter()
        .filter(|line| line.starts_with('-'))
        .filter_map(|line| line.split(' ').find(|word| word.starts_with("--")).map(str::to_owned))
        .collect();
    let words: Vec<_> = help.split_whitespace().collect();
    let aliases = words.windows(2).filter(|pair| pair[0].starts_with("[alias"));
    flags.extend(aliases.map(|pair| pair[1].trim_end_matches([']', ',']).to_owned()));
    names.extend(flags.iter().map(|flag| format!("tickmesh{command} {flag}")));

    let Some((_, rest)) = help.split_once("Commands:\n") else { return };
    for line in entries(rest.split("\n\n").next().unwrap()) {
        let name = line.split(' ').next().unwrap();
        if name != "help" {
            collect_flags(home, &format!("{command} {name}"), names);
        }
    }
}

#[test]
fn every_command_keeps_its_flags() {
    let mut names = Names::new();
    collect_flags(&Home::new(), "", &mut names);
    assert_names("flags", &names);
}

#[test]
fn replay_keeps_its_keys() {
    let home = Home::with("recordings");
    let found = json!({
        "verify": home.json("replay verify duel.tmrec", 0),
        "info": home.json("replay info duel.tmrec", 0),
        "dump": home.json("replay dump duel.tmrec", 0),
        "diff": home.json("replay diff duel.tmrec room-rollback.tmrec", 1),
    });
    assert_names("replay-keys", &keys(&found));
}

#[test]
fn simulate_and_check_determinism_keep_their_keys() {
    let home = Home::new();
    let simulate = |flags: &str| home.json(&format!("simulate --players 4 --ticks 120 {flags}"), 0);
    let found = json!({
        "world": simulate(""),
        "rooms": simulate("--game duel --mode rollback"),
        "mesh": simulate("--nodes 2"),
        "check-determinism": home.json("check-determinism --players 4 --ticks 30 --workers 1,2", 0),
    });
    assert_names("simulate-keys", &keys(&found));
}

#[test]
fn bench_keeps_its_keys() {
    let home = Home::new();
    let bench = "bench --io socket --players 4 --warm-up 0.2 --duration 0.5 --shed-overload false";
    let found = json!({
        "world": home.json(&format!("{bench} --state-dir state"), 0),
        "rooms": home.json(&format!("{bench} --game duel --mode rollback"), 0),
    });
    assert_names("bench-keys", &keys(&found));
}

#[cfg(feature = "dpdk")]
#[test]
fn dpdk_keeps_its_metrics() {
    let home = Home::new();
    let bench = Server::start(&home, "bench --io dpdk --hugepages never --mbufs 16383 --players 2");
    await_names("dpdk-metrics", || {
        metrics(&bench).into_iter().filter(|name| name.contains("mbufs") || name.contains("link")).collect()
    });
}

#[test]
fn a_world_server_keeps_its_metrics_routes_and_keys() {
    let home = Home::new();
    let server = home.serve("--players 4 --state-dir state");
    let loadgen = format!("loadgen --server {} --players 2", server.address());
    assert_names("loadgen-keys", &keys(&home.json(&format!("{loadgen} --duration 0.5"), 0)));

    let _bots = home.start(&format!("{loadgen} --first-client-id 100 --duration 120"));
    // The list of drops shows its keys only once there is one.
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"not a packet", server.address()).unwrap();
    await_names("metrics", || metrics(&server));
    await_names("admin-get-keys", || {
        keys(&["status", "map", "clients", "rates"].into_iter().map(|it| (it, server.get(it))).collect())
    });

    until(|| {
        let listing = server.get("clients");
        let has_client = listing["clients"].as_array().unwrap().iter().any(|client| client["id"] == "100");
        if has_client { Ok(()) } else { Err(format!("client 100 is not in {listing}")) }
    });
    let capture =
        server.request("POST", "/api/v1/capture", r#"{"packets": 1, "seconds": 1, "peer": "127.0.0.1"}"#);
    assert_eq!(capture.0, 200, "{}", capture.1);
    let (status, error) = server.request("POST", "/api/v1/rates", "not JSON");
    assert_eq!((status, server.request("GET", "/healthz", "").0), (400, 200));
    let found = json!({
        "error": serde_json::from_str::<serde_json::Value>(&error).unwrap(),
        "rates": server.call("POST", "rates", &server.get("rates").to_string()),
        "checkpoint": server.call("POST", "checkpoint", ""),
        "kick": server.call("POST", "clients/100/kick", r#"{"reason": "a test"}"#),
        "drain": server.call("POST", "drain", r#"{"deadline_s": 120}"#),
    });
    assert_names("admin-post-keys", &keys(&found));
    assert_names("serve-keys", &keys(&server.stop()));
}

#[test]
fn a_server_of_rooms_keeps_its_keys() {
    let home = Home::new();
    let server = home.serve("--game duel --mode rollback --players 4");
    let loadgen = format!("loadgen --game duel --mode rollback --server {} --players 2", server.address());
    let bots = home.start(&format!("{loadgen} --duration 120"));
    await_names("admin-rooms-keys", || {
        keys(&["rooms", "clients"].into_iter().map(|route| (route, server.get(route))).collect())
    });
    drop(bots);
    assert_names("loadgen-rooms-keys", &keys(&home.json(&format!("{loadgen} --duration 0.5"), 0)));
    assert_names("serve-rooms-keys", &keys(&server.stop()));
}
