//! A mesh's shared directory and its cluster map, with a real etcd on loopback.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::{Value, json};

use crate::expected::{assert_names, assert_value, await_names, keys};
use crate::names::metrics;
use crate::state::reclaim_and_stop;
use crate::support::{Home, Process, until};

const CLUSTER_MAP: &str = "tickmesh/world/charter";

struct Etcd {
    url: String,
    _process: Process,
}

impl Etcd {
    fn start(home: &Home) -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [clients, peers] = listeners.map(|listener| listener.local_addr().unwrap());
        let (url, peers) = (format!("http://{clients}"), format!("http://{peers}"));
        let flags = format!(
            "--data-dir etcd --listen-client-urls {url} --advertise-client-urls {url} --listen-peer-urls {peers} \
             --initial-advertise-peer-urls {peers} --initial-cluster default={peers} --heartbeat-interval 20 \
             --election-timeout 100"
        );
        let process = home.spawn(Command::new("etcd"), &flags);
        until(|| TcpStream::connect(clients).map_err(|error| format!("etcd: {error}")));
        Self { url, _process: process }
    }

    fn control(&self, home: &Home, line: &str) -> String {
        let flags = format!("--endpoints {} --dial-timeout 30s --command-timeout 30s {line}", self.url);
        home.spawn(Command::new("etcdctl"), &flags).finish(0)
    }

    /// The JSON value of each key that starts with `prefix`.
    fn values(&self, home: &Home, prefix: &str) -> Vec<Value> {
        let text = self.control(home, &format!("get --prefix {prefix} --print-value-only"));
        serde_json::Deserializer::from_str(&text).into_iter().map(Result::unwrap).collect()
    }

    fn node_flags(&self) -> String {
        format!(
            "--game market --players 30 --etcd {} --state-dir state --key-file players.txt \
             --mesh-key-file mesh.txt --lease 20 --rejoin-grace 600",
            self.url
        )
    }
}

/// The fixture's mesh, as it is once all its leases have ended: etcd has deleted the keys under them.
fn crashed_mesh(alter: impl Fn(&str) -> String) -> (Home, Etcd) {
    let home = Home::with("mesh");
    home.copy("keys", "");
    let etcd = Etcd::start(&home);
    let stored: Vec<Value> = serde_json::from_str(&home.read("etcd.json")).unwrap();
    for entry in stored.iter().filter(|entry| entry["leased"] == false) {
        let [key, value] = ["key", "value"].map(|part| entry[part].as_str().unwrap());
        etcd.control(&home, &format!("put {key} {}", alter(value)));
    }
    (home, etcd)
}

#[test]
fn one_node_restores_the_entities_and_owners_of_three_that_crashed() {
    let (home, etcd) = crashed_mesh(str::to_owned);
    let node = home.serve(&format!("{} --resume --record resumed.tmrec", etcd.node_flags()));
    let mut map = until(|| {
        let map = etcd.values(&home, CLUSTER_MAP).remove(0);
        let is_done = map["estates"] == json!([]) && map["nodes"].as_array().unwrap().len() == 1;
        if is_done { Ok(map) } else { Err(format!("nodes are yet to be restored: {map}")) }
    });
    // Before any player is back to change a bag.
    let tick = node.call("POST", "checkpoint", "")["tick"].take();
    let (summary, owners) = reclaim_and_stop(&home, node, "--game market --key-file players.txt", 12);

    let mut world = home.json(&format!("replay dump resumed.tmrec --tick {tick}"), 0);
    // A mesh's ticks follow the clock, so whatever depends on the tick is left out.
    for entity in world["entities"].as_array_mut().unwrap() {
        entity.as_object_mut().unwrap().remove("vitals");
        entity["fields"].as_object_mut().unwrap().retain(|name, _| name != "ripe" && name != "regrows_at");
    }
    // These two describe the running nodes, and may change between releases.
    map["world"].as_object_mut().unwrap().retain(|key, _| key != "wire_version" && key != "key");
    // A stopped mesh takes the default of the node that starts it, in place of the stored 250.
    assert_eq!(map["world"]["max_rewind_ms"], 500);
    map["world"]["max_rewind_ms"] = json!(250);
    assert!(map["world"]["random_key"].is_null(), "a stored world keeps its generator");
    let found = json!({
        "world": map["world"],
        "origin_ms": map["origin_ms"],
        "entities_restored": summary["entities_restored"],
        "owners": owners,
        "entities": world["entities"],
    });
    assert_value("mesh", &found);
}

#[test]
fn a_cluster_map_with_a_renamed_key_does_not_open() {
    let (home, etcd) = crashed_mesh(|map| map.replace("\"door\"", "\"renamed\""));
    let stored = etcd.values(&home, CLUSTER_MAP);
    home.run(&format!("serve --listen 127.0.0.1:0 --duration 1 {}", etcd.node_flags()), 2);
    assert_eq!(etcd.values(&home, CLUSTER_MAP), stored);
}

#[test]
fn a_running_mesh_keeps_its_names() {
    let home = Home::with("keys");
    let etcd = Etcd::start(&home);
    let [first, _second] = [(); 2].map(|()| home.serve(&etcd.node_flags()));
    await_names("mesh-metrics", || {
        metrics(&first).into_iter().filter(|name| name.starts_with("tickmesh_mesh_")).collect()
    });
    await_names("mesh-status-keys", || keys(&first.get("status")["mesh"]));
    await_names("etcd-keys", || {
        let [map, nodes] = [CLUSTER_MAP, "tickmesh/world/nodes/"].map(|prefix| etcd.values(&home, prefix));
        keys(&json!({ "charter": map[0], "nodes": nodes }))
    });
    assert_names("serve-mesh-keys", &keys(&first.stop()));
}
