//! What each route tells, and what it does to real players.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use tickmesh::client::{Ended, FarewellReason, Status};
use tickmesh_arena::Arena;
use tickmesh_replay::{Entry, Reader};
use tickmesh_sim::engine::Action;

use super::{Admin, filter, have, serve};
use crate::player::Player;
use crate::support::{Home, count, until};

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The sum of the samples that start with `name`.
fn metric(text: &str, name: &str) -> f64 {
    let samples = text.lines().filter_map(|line| line.strip_prefix("tickmesh_")?.strip_prefix(name));
    samples.map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn metrics_map_clients_and_top_agree_with_what_is_being_played() {
    let home = Home::new();
    let (server, address, admin) = serve(&home, "--workers 3 --workload corner --players 60");
    let bots =
        home.start(&format!("loadgen --server {address} --players 60 --first-client-id 1 --duration 60"));
    admin.await_players(60);
    let mut player = Player::join(&home, address, "--client-id 0xffffffffffffffff --user-data a\x1b[2Jb");
    player.socket.send_to(b"noise", address).unwrap();
    player.play_snapshots(5);
    let status = admin.read_when("status", |it| {
        it["total"]["players"] == 61
            && count(&it["counters"]["handoffs"]) > 0
            && !list(&it["drops"]).is_empty()
    });
    assert_eq!((list(&status["workers"]).len(), &status["state"]), (3, &json!("ready")));

    let clients = admin.read("clients");
    let ids: Vec<_> = list(&clients["clients"])
        .iter()
        .map(|it| it["id"].as_str().unwrap().parse::<u64>().unwrap())
        .collect();
    assert_eq!(ids, (1..=60).chain([u64::MAX]).collect::<Vec<_>>());
    let own = &admin.read("clients?offset=60&limit=1")["clients"][0];
    assert_eq!(
        (&own["name"], &own["address"]),
        (&json!("a\x1b[2Jb"), &json!(player.socket.local_addr().unwrap()))
    );
    assert!(own["ping_ms"].as_f64().unwrap() > 0.0 && count(&own["bytes_sent"]) > 0, "{own}");
    let worst = admin.read("clients?sort=ping");
    assert!(list(&worst["clients"]).is_sorted_by(|a, b| a["ping_ms"].as_f64() >= b["ping_ms"].as_f64()));

    let map = admin.read("map");
    let dots = list(&map["shards"]).iter().flat_map(|shard| list(&shard["dots"]).chunks(4));
    assert_eq!(dots.map(|dot| count(&dot[0])).collect::<BTreeSet<_>>().len(), 61);
    assert!(list(&map["shards"]).iter().any(|shard| !list(&shard["handoffs"]).is_empty()));
    let runs = || list(&map["ranges"]["runs"]).chunks(2);
    assert_eq!(runs().map(|run| count(&run[1])).sum::<u64>(), count(&map["ranges"]["across"]).pow(2));
    assert_eq!(runs().map(|run| count(&run[0]) / 2).collect::<BTreeSet<_>>(), [0, 1, 2].into());

    let screen = home.run(&format!("top --admin {} --sort ping", admin.address)).output();
    assert!(screen.contains("players 61 of 10000") && screen.contains("connection."), "{screen}");
    drop(bots);

    let metrics = admin.get("/metrics");
    let figure = |name| metric(metrics.text(), name);
    assert_eq!([figure("players{"), figure("joins_total"), figure("ready")], [61.0, 61.0, 1.0]);
    assert_eq!(figure("tick_latency_seconds_count"), figure("ticks_total"));
    assert!(
        figure("drops_total{layer=\"connection\"") >= 1.0 && figure("busy_seconds_total{worker=\"2\"") > 0.0
    );
    if have("promtool") {
        assert_eq!(filter(&home, "promtool check metrics", &metrics.body), "");
    }
    let summary = server.stop().json(0);
    assert!((1.0..=count(&summary["handoffs"]) as f64).contains(&figure("handoffs_total")));
    home.run(&format!("top --admin {}", admin.address)).refuses(1, &[&admin.address.to_string(), "--admin"]);
}

#[test]
fn a_client_is_found_by_any_part_of_its_id_or_name_and_shown_with_its_avatar() {
    let home = Home::new();
    let (_server, address, admin) = serve(&home, "--workers 2");
    let join = |flags| Player::join(&home, address, flags);
    let mut players =
        ["--client-id 170 --user-data Zoë&Co", "--client-id 171 --user-data ZOË", "--client-id 1710"]
            .map(join);
    let found = |text: &str| {
        let answer = admin.read(&format!("clients?find={text}"));
        assert_eq!(
            (&answer["total"], &answer["matches"]),
            (&json!(3), &json!(list(&answer["clients"]).len()))
        );
        list(&answer["clients"]).iter().map(|it| it["id"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        ["zo%C3%AB", "%C3%8B%26c", "71", "0xAA", "%ff", ""].map(found),
        ["171 170", "170", "171 1710", "170", "", "170 171 1710"]
    );

    // The kept listing is older than this player.
    let late = join("--client-id 5");
    assert_eq!(
        admin.read("clients/5")["avatar"]["id"],
        format!("{:016x}", late.client.avatar_id().unwrap().0)
    );
    let (client, map) = (admin.read("clients/171"), admin.read("map"));
    let id = players[1].client.avatar_id().unwrap().0;
    let mut dots = list(&map["shards"]).iter().flat_map(|shard| list(&shard["dots"]).chunks(4));
    let dot = dots.find(|dot| dot[0] == id as u32).unwrap();
    for (exact, drawn) in list(&client["avatar"]["position"]).iter().zip(&dot[1..3]) {
        assert!((exact.as_f64().unwrap() - drawn.as_f64().unwrap()).abs() < 0.1, "{client} {dot:?}");
    }
    admin.post("clients/171/kick", "").json(200);
    admin.call("GET", "clients/171", "").refuses(404, "client 171 is not playing");
    admin.call("GET", "clients/zoe", "").refuses(400, "client id");
    players[0].play_snapshots(1);
}

#[test]
fn a_kick_is_a_recorded_leave_and_a_checkpoint_lands_in_the_recording() {
    let home = Home::new();
    let (server, address, admin) = serve(&home, "--workers 2 --record a.tmrec --checkpoint-every 1000");
    let mut stays = Player::join(&home, address, "--client-id 8 --user-data a\x1b[2Jb");
    let screen = home.run(&format!("top --admin {}", admin.address)).output();
    assert!(screen.contains(r"a\u{1b}[2Jb") && !screen.contains('\x1b'), "{screen:?}");

    // The listing that `top` had made is older than this player.
    let mut goes = Player::join(&home, address, "--client-id 7");
    let avatar = goes.client.avatar_id().unwrap();
    assert_eq!(admin.post("clients/7/kick", r#"{"reason": "wall hacks"}"#).json(200)["kicked"], "7");
    assert_eq!(admin.read("clients")["total"], 1);
    goes.play_until("the kick", |_| false);
    let farewell = Ended::Farewell { reason: FarewellReason::Refused, text: "wall hacks".into() };
    assert_eq!(goes.client.status(), Status::Ended(farewell));
    admin.post("clients/7/kick", "").refuses(404, "client 7 is not playing");
    stays.play_snapshots(5);
    let tick = || count(&admin.read("status")["tick"]);
    let kicked = tick();
    until("the avatar to settle", || (tick() > kicked + 30).then_some(()));
    let checkpoint = count(&admin.post("checkpoint", "").json(202)["tick"]);
    assert_eq!(server.stop().json(0)["counters"]["kicks"], 1);

    let (mut recording, mut leaves) = (Reader::open(home.path("a.tmrec")).unwrap(), Vec::new());
    for entry in &mut recording {
        if let Entry::Tick(tick) = entry.unwrap() {
            let commands = tick.commands::<Arena>().map(Result::unwrap);
            leaves.extend(
                commands
                    .filter(|it| matches!(it.action, Action::Leave))
                    .map(|it| (it.entity, tick.tick.0 < checkpoint)),
            );
        }
    }
    assert_eq!((leaves.len(), leaves[0]), (2, (avatar, true)));
    assert!(
        list(&home.run("replay info a.tmrec --json").json(0)["checkpoint_ticks"])
            .contains(&checkpoint.into())
    );
    home.run("replay verify a.tmrec --workers 3 --json").json(0);
}

#[test]
fn a_checkpoint_lands_in_the_state_directory() {
    let home = Home::new();
    let (_server, _, admin) = serve(&home, "--workers 2 --state-dir state --checkpoint-every 1000");
    let newest = || {
        let names = std::fs::read_dir(home.path("state")).unwrap().map(|file| file.unwrap().path());
        names
            .filter_map(|path| path.file_stem()?.to_str()?.strip_prefix("segment-")?.parse::<u64>().ok())
            .max()
    };
    let first = until("the first segment", newest);
    admin.post("checkpoint", "").json(202);
    until("another segment", || newest().filter(|&number| number > first));
    assert!(admin.get("/metrics").text().contains("{layer=\"state\",reason=\"unsaved_ticks\"} 0"));
}

#[test]
fn new_limits_hold_players_who_are_in_and_lifting_them_restores_their_requested_rates() {
    let home = Home::new();
    let (_server, address, admin) = serve(&home, "--workers 2 --workload field --players 100");
    let _bots =
        home.start(&format!("loadgen --server {address} --players 99 --first-client-id 2 --duration 60"));
    let mut player = Player::join(&home, address, "--client-id 1");
    admin.await_players(100);
    let (requested, before) = (player.client.stats().pace, admin.read("rates"));
    assert_eq!(admin.read("clients?sort=choke")["clients"][0]["choke"], 0.0);

    let limits = admin.post("rates", r#"{"min_rate": 500, "max_rate": 600, "max_cmdrate": 20}"#).json(200);
    assert_eq!(
        (&limits["max_rate"], &limits["max_updaterate"], &limits),
        (&json!(600), &json!(60), &admin.read("rates"))
    );
    player.play_until("the limits", |client| client.stats().pace.rate == 600);
    assert_eq!((player.client.stats().pace.update_hz, player.client.stats().pace.command_hz), (10, 20));
    admin.read_when("clients?sort=choke", |it| {
        it["clients"][0]["choke"].as_f64() > Some(0.1)
            && list(&it["clients"]).iter().all(|client| client["rate"] == 600)
    });
    assert_eq!(Player::join(&home, address, "--client-id 500").client.stats().pace.rate, 600);

    admin.post("rates", r#"{"max_updaterate": 5}"#).refuses(400, "min_updaterate is 10");
    admin.post("rates", r#"{"max_rate": 9000, "maxrate": 1}"#).refuses(400, "no limit \"maxrate\"");
    admin.post("rates", r#"{"max_rate": 4294967296}"#).refuses(400, "max_rate is a whole number");
    assert_eq!(admin.read("rates"), limits);
    assert_eq!(admin.post("rates", &before.to_string()).json(200), before);
    player.play_until("the old rates", |client| client.stats().pace == requested);
    player.play_snapshots(5);
}

#[test]
fn a_draining_server_denies_newcomers_keeps_its_players_and_ends_when_they_have_gone() {
    let home = Home::new();
    let (server, address, admin) = serve(&home, "--workers 2");
    Player::join(&home, address, "--client-id 1");
    admin.await_players(1);
    assert_eq!(admin.post("drain", "").json(202), json!({"players": 1, "deadline_s": 300.0}));
    let (ready, healthy) = (admin.get("/readyz"), admin.get("/healthz"));
    assert_eq!((ready.status, ready.text(), healthy.status), (503, "draining\n", 200));
    let denied =
        home.run(&format!("loadgen --server {address} --players 1 --first-client-id 2 --duration 0.1"));
    assert!(denied.code == Some(1) && denied.stdout.contains("is full"), "{denied:?}");

    let mut returned = Player::join(&home, address, "--client-id 1");
    returned.client.disconnect();
    let mut buffer = [0; 2_048];
    while let Some((to, length)) = returned.client.poll_transmit(Duration::from_secs(1_000), &mut buffer) {
        returned.socket.send_to(&buffer[..length], to).unwrap();
    }
    let counters = &server.finish().json(0)["counters"];
    assert_eq!(
        ["joins", "takeovers", "disconnects"].map(|name| count(&counters[name])),
        [1; 3],
        "{counters}"
    );
}

#[test]
fn a_drain_sends_the_last_players_away_at_its_deadline() {
    let home = Home::new();
    let (server, address, admin) = serve(&home, "");
    let mut player = Player::join(&home, address, "");
    admin.post("drain", r#"{"deadline_s": 0.3}"#).json(202);
    player.assert_told_of_shutdown();
    assert_eq!(server.finish().json(0)["players"], 1);
}

/// The packets of a pcap file.
fn packets(file: &[u8]) -> Vec<&[u8]> {
    let mut rest = &file[24..];
    std::iter::from_fn(|| {
        let length = u32::from_le_bytes(rest.split_off(..16)?[8..12].try_into().unwrap());
        Some(rest.split_off(..length as usize).unwrap())
    })
    .collect()
}

#[test]
fn a_capture_holds_exactly_what_crossed_the_wire_for_one_peer() {
    for (listen, headers) in [("127.0.0.1:0", 28), ("[::1]:0", 48)] {
        let home = Home::new();
        let (mut server, address) = home.serve_with(&format!("--listen {listen} --admin 0 --workers 2"));
        let admin = Admin::of(&home, &mut server);
        let (_other, mut player) =
            (Player::join(&home, address, "--client-id 2"), Player::join(&home, address, ""));
        let peer = player.socket.local_addr().unwrap();
        let capture = std::thread::scope(|scope| {
            let capture = scope.spawn(|| {
                admin.post("capture", &json!({"packets": 25, "seconds": 20, "peer": peer}).to_string())
            });
            player.play_until("the capture", |_| capture.is_finished());
            capture.join().unwrap()
        });
        player.play_snapshots(1);
        assert!(capture.head.contains("Ended-By: packets"), "{}", capture.head);
        let among = |wire: &[Vec<u8>]| {
            packets(&capture.body).iter().filter(|it| wire.contains(&it[headers..].to_vec())).count()
        };
        let (inbound, outbound) = (among(&player.sent), among(&player.received));
        assert!(inbound > 0 && outbound > 0 && inbound + outbound == 25, "{inbound} and {outbound}");
        if have("tcpdump") {
            let lines = filter(&home, "tcpdump -n -vv -r -", &capture.body);
            let way =
                format!("{}.{} > {}.{}: [udp sum ok]", peer.ip(), peer.port(), address.ip(), address.port());
            assert_eq!(
                (lines.matches(&way).count(), lines.matches("[udp sum ok]").count()),
                (inbound, 25),
                "{lines}"
            );
            assert!(!lines.contains("bad cksum"), "{lines}");
        }
    }
}

#[test]
fn one_capture_runs_at_a_time_and_ends_on_time_with_nothing_to_copy() {
    let home = Home::new();
    let (_server, _, admin) = serve(&home, "");
    let mut replies = std::thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(|| admin.post("capture", r#"{"seconds": 1}"#)))
            .map(|it| it.join().unwrap())
    });
    replies.sort_by_key(|reply| reply.status);
    assert!(replies[0].head.contains("Ended-By: seconds") && packets(&replies[0].body).is_empty());
    replies[1].refuses(409, "another capture");
}

#[cfg(feature = "dpdk")]
#[test]
fn a_bench_over_dpdk_is_watched_and_captured_and_a_large_world_is_sampled() {
    let home = Home::new();
    let flags = "--workers 2 --workload town --players 1100 --updaterate 10 --cmdrate 15 --wan";
    let mut bench = home.start(&format!("bench --io dpdk {flags} --duration 60 --admin 0"));
    let admin = Admin::of(&home, &mut bench);
    assert_eq!(admin.await_players(1_100)["device"]["pmd"], "net_ring");
    let clients =
        admin.read_when("clients?limit=2000&sort=loss", |it| it["clients"][0]["loss"].as_f64() > Some(0.0));
    let ids: BTreeSet<_> = list(&clients["clients"]).iter().map(|it| it["id"].as_str()).collect();
    assert_eq!((ids.len(), count(&clients["total"])), (1_100, 1_100));
    let map = admin.read("map");
    let dots: usize = list(&map["shards"]).iter().map(|shard| list(&shard["dots"]).len() / 4).sum();
    assert!(map["stride"] == 2 && (3_000..3_600).contains(&dots), "{dots} of 6,600");
    assert_eq!(packets(&admin.post("capture", r#"{"packets": 500, "seconds": 20}"#).body).len(), 500);
}

#[test]
fn rooms_are_listed_and_a_kick_frees_a_seat() {
    let (home, flags) = (Home::new(), "--game duel --mode rollback");
    let (_server, address, admin) = serve(&home, &format!("{flags} --workers 2 --stall-limit-ms 60000"));
    let _bots = home.start(&format!(
        "loadgen --server {address} {flags} --players 12 --room-spectators 1 --first-client-id 1 --duration 60"
    ));
    assert_eq!(admin.await_players(12)["total"]["rooms"], 4);
    let rooms = admin.read_when("rooms", |it| count(&it["rooms"][0]["turn"]) > 0);
    let members = list(&rooms["rooms"][0]["members"]);
    let seats: BTreeSet<_> = members.iter().map(|it| it["seat"].as_u64()).collect();
    assert_eq!((count(&rooms["total"]), seats), (4, [None, Some(0), Some(1)].into()));
    let id = members.iter().find(|it| it["seat"] == 0).unwrap()["id"].as_str().unwrap();
    admin.post(&format!("clients/{id}/kick"), "").json(200);
    admin.await_players(11);
    let turn = count(&admin.read("rooms")["rooms"][0]["turn"]);
    until("the room to go on", || {
        (count(&admin.read("rooms")["rooms"][0]["turn"]) > turn + 30).then_some(())
    });

    [admin.call("GET", "map", ""), admin.post("rates", ""), admin.post("checkpoint", "")]
        .iter()
        .for_each(|reply| reply.refuses(409, "runs rooms"));
    let seen = home.run(&format!("top --admin {} --json", admin.address)).json(0);
    assert_eq!((&seen["status"]["mode"], count(&seen["clients"]["total"])), (&json!("rollback"), 11));
}
