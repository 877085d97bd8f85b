//! Nodes of the real binary with a real etcd, on loopback. `scripts/mesh-drill.sh` has the crashes and the cuts.
#![cfg(feature = "etcd")]

use std::net::TcpListener;
use std::time::Duration;

use tickmesh_mesh::{EtcdConfig, Registry};

use crate::admin::browser::Browser;
use crate::admin::{Admin, have};
use crate::etcd::{Etcd, WORLD, run};
use crate::support::{Home, assert_verified, count, until};

#[test]
fn two_nodes_play_through_an_outage_of_etcd_and_a_drain_and_each_recording_verifies_alone() {
    let home = Home::new();
    let mut etcd = Etcd::start(&home, "http", "");
    let (mut first, address) =
        etcd.node(&home, "first", "--record first.tmrec --checkpoint-every 2 --lease 20");
    let (mut second, _) =
        etcd.node(&home, "second", "--record second.tmrec --workers 2 --admin 0 --lease 20");
    first.await_line("the world is shared among 2");
    let mut bots = home.start(&format!("loadgen --server {address} --players 40 --duration 100 --json"));
    bots.await_line("40 bots playing");
    let admin = Admin::of(&home, &mut second);
    until("the link is in the metrics", || {
        let metrics = admin.get("/metrics");
        let has = |start: &str, end: &str| {
            metrics.text().lines().any(|it| it.starts_with(start) && it.ends_with(end))
        };
        (has("tickmesh_mesh_nodes ", " 2") && has("tickmesh_mesh_link_up{node=\"first\"", " 1")).then_some(())
    });
    if have("chromium") {
        let mut page = Browser::open(&home, &admin.link());
        page.await_truth("/first.*up.*second.*this node/.test(nodes.textContent) && !mesh.hidden");
        page.await_truth("document.getElementById('nodes-note').textContent.startsWith('40 players in all')");
    }

    etcd.restart_after(&home, Duration::from_secs(1));
    first.await_line("warning: mesh: etcd at");
    first.await_line("mesh: that is over");
    let first = first.stop().json(0);
    assert_eq!((&first["drained"], count(&first["players"])), (&true.into(), 0), "{first}");
    second.await_line("first has been restored");
    let (bots, second) = (bots.stop().json(0), second.stop().json(0));
    assert_verified(&bots, 40);
    assert!(count(&bots["crossings"]) >= 40 && count(&first["node_handoffs"]) >= 40, "{bots}");
    assert_eq!(
        [&bots["returns"], &second["entities_restored"], &second["counters"]["joins"]],
        [0; 3],
        "{second}"
    );
    for (name, summary) in [("first", first), ("second", second)] {
        let replay = home.run(&format!("replay verify {name}.tmrec --workers 5 --json")).json(0);
        assert_eq!(replay["world_hash"], summary["world_hash"]);
    }

    // The last node's world waits on the disk for the next.
    let try_with = |flags: &str| home.run(&format!("serve --listen 127.0.0.1:0 --duration 1 {flags}"));
    let url = &etcd.url;
    try_with(&format!("--etcd {url} --workload battle --players 40 --state-dir typo"))
        .refuses(2, &["typo does not hold the world"]);
    try_with(&format!("--etcd {url} --mesh typo {WORLD}")).refuses(2, &["that etcd does not know"]);
    try_with(&format!("--etcd {url} --mesh typo --state-dir typo --resume")).refuses(2, &["holds no world"]);
    try_with(WORLD).refuses(2, &["holds a mesh's world"]);
    try_with("--node-name third").refuses(2, &["give --etcd too"]);
    let (mut third, _) = etcd.node(&home, "third", "");
    third.await_line("second has been restored");
    assert!(count(&third.stop().json(0)["entities_restored"]) > 0);
    assert_eq!(
        std::fs::read_dir(home.path("state")).unwrap().count(),
        3,
        "the world's id, its key and one node's state"
    );
}

#[test]
fn with_a_key_of_its_own_a_mesh_plays_on_through_a_change_of_the_players_key() {
    let home = Home::new();
    let etcd = Etcd::start(&home, "http", "");
    for name in ["tickmesh", "mesh", "new"] {
        home.run(&format!("keygen --key-file {name}.key")).output();
    }
    let (mut first, address) = etcd.node(&home, "first", "--mesh-key-file mesh.key");
    home.write("tickmesh.key", home.read("new.key"));
    first.signal(libc::SIGHUP);
    first.await_line("the one key in tickmesh.key");

    let _second = etcd.node(&home, "second", "--mesh-key-file mesh.key");
    first.await_line("the world is shared among 2");
    assert!(count(&home.play(address, 20, "--duration 1")["crossings"]) > 0);
}

#[test]
fn clients_that_come_back_at_another_node_under_loss_do_not_replace_themselves() {
    let flags = "--nodes 4 --workload arena --players 20 --churn 10 --loss 0.15 --latency-ms 5 --tick-hz 20";
    let summary = Home::new().run(&format!("simulate --seed 252 --ticks 240 {flags} --json")).json(0);
    assert!(count(&summary["rejoins"]) > 50 && summary["ended"] == serde_json::json!({}), "{summary}");
}

#[test]
fn a_node_that_does_not_fit_is_refused_by_name() {
    let home = Home::new();
    let etcd = Etcd::start(&home, "http", "");
    let (_first, _) = etcd.node(&home, "first", "");
    home.run("keygen --key-file other.key").output();
    let try_with = |flags: &str| home.run(&format!("serve --listen 127.0.0.1:0 --etcd {} {flags}", etcd.url));
    try_with("--game market --state-dir state")
        .refuses(2, &["its game is arena, and this node's market", "its schema is"]);
    try_with(&format!("{WORLD} --tick-hz 30")).refuses(2, &["its --tick-hz is 60, and this node's 30"]);
    try_with(&format!("{WORLD} --mesh-key-file other.key")).refuses(2, &["key fingerprint"]);
    for key in ["", "--mesh-key-file state/mesh.key"] {
        try_with(&format!("--workload battle --players 40 --state-dir elsewhere {key}"))
            .refuses(2, &["that all nodes share"]);
    }
    try_with("").refuses(2, &["--etcd needs --state-dir"]);

    let mut registry = tickmesh_mesh::Etcd::new(EtcdConfig {
        endpoints: vec![etcd.url.clone()],
        name: "world".into(),
        ..Default::default()
    })
    .unwrap();
    until("a cluster map from a later release", || {
        let listing = registry.read().unwrap();
        let cluster_map = String::from_utf8(listing.cluster_map?)
            .unwrap()
            .replace(r#""wire_version":3"#, r#""wire_version":4"#);
        registry
            .amend(*listing.reports.keys().next()?, listing.revision, cluster_map.as_bytes())
            .unwrap()
            .then_some(())
    });
    try_with(WORLD).refuses(2, &["its wire version is 4, and this node's 3"]);
}

#[test]
fn etcd_takes_no_amendment_from_a_node_whose_lease_has_ended_or_whose_reading_is_old() {
    let home = Home::new();
    let etcd = Etcd::start(&home, "http", "");
    let endpoints = vec![
        format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()),
        etcd.url.clone(),
    ];
    let mut registry =
        tickmesh_mesh::Etcd::new(EtcdConfig { endpoints, name: "a".into(), ..Default::default() }).unwrap();
    let node = until("the second endpoint to answer", || registry.grant(Duration::from_secs(60)).ok());
    registry.report(node, b"{}").unwrap();
    assert_eq!([b"1", b"2"].map(|cluster_map| registry.amend(node, 0, cluster_map)), [Ok(true), Ok(false)]);
    let listing = registry.read().unwrap();
    assert_eq!(
        (listing.cluster_map.as_deref(), listing.reports.len(), registry.renew(node)),
        (Some(&b"1"[..]), 1, Ok(true))
    );
    registry.revoke(node).unwrap();
    assert_eq!([registry.renew(node), registry.amend(node, listing.revision, b"3")], [Ok(false), Ok(false)]);
    assert!(registry.read().unwrap().reports.is_empty());
}

#[test]
fn a_node_reaches_etcd_by_tls_with_a_certificate_and_a_password() {
    let home = Home::new();
    let new_key = "openssl req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    run(&home, &format!("{new_key} -keyout ca.key -out ca.pem -subj /O=authority"));
    let signed =
        "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    run(&home, &format!("{new_key} -keyout own.key -out own.pem -subj /O=test {signed}"));
    let etcd = Etcd::start(
        &home,
        "https",
        "--cert-file own.pem --key-file own.key --trusted-ca-file ca.pem --client-cert-auth --bcrypt-cost 4",
    );
    for line in ["user add root:secret", "user grant-role root root", "auth enable"] {
        run(
            &home,
            &format!("etcdctl --endpoints {} --cacert ca.pem --cert own.pem --key own.key {line}", etcd.url),
        );
    }
    let tls = "--etcd-ca-file ca.pem --etcd-cert-file own.pem --etcd-key-file own.key --etcd-user root --etcd-password-file password";
    home.write("password", "guess\n");
    home.run(&format!("serve --listen 127.0.0.1:0 --etcd {} {WORLD} {tls}", etcd.url))
        .refuses(2, &["authentication failed"]);
    home.write("password", "\u{feff}secret\r\n");
    let (node, address) = etcd.node(&home, "only", tls);
    home.play(address, 5, "--duration 0.5");
    node.stop().json(0);
}

#[test]
fn every_player_whose_avatar_exists_gets_it_back() {
    for flags in [
        "--nodes 4 --workload field --players 40 --tick-hz 20 --ticks 800 --loss 0.05 --crashes 2 --partitions 3 --seed 9022",
        "--nodes 3 --game market --players 12 --tick-hz 20 --ticks 600 --crashes 2 --write-failures 2 --churn 2 \
         --save-failures 0.2 --save-latency-ms 30 --seed 2",
    ] {
        let summary = Home::new().run(&format!("simulate --json {flags}")).json(0);
        assert!(count(&summary["returns"]) > 0 && summary["ended"] == serde_json::json!({}), "{summary}");
    }
}
