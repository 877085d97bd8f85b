//! Rooms, through every command that has them.

use std::net::UdpSocket;
use std::process::Command;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use tickmesh::client::ConnectToken;
use tickmesh::client::rooms::{RoomClient, RoomNotice};
use tickmesh_duel::{Buttons, Duel};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{Game, Setup};

use crate::support::{Home, assert_verified, count, in_use, until};

const ROUGH: &str = "--latency-ms 60 --jitter-ms 20 --loss 0.1 --ticks 480 --json";
/// Keeps a busy machine from dropping a player.
const PATIENT: &str = "--stall-limit-ms 60000";

#[test]
fn simulate_plays_both_models_the_same_every_time_and_records_each_room() {
    for (game, mode) in [("army", "lockstep"), ("duel", "rollback"), ("arena", "rollback")] {
        let home = Home::new();
        let flags = "--players 9 --room-players 3 --room-spectators 1 --workers 2 --checkpoint-every 2";
        let simulate = |file: &str| {
            home.run(&format!("simulate --game {game} --mode {mode} {flags} {ROUGH} --record {file}")).json(0)
        };
        let (first, second) = (simulate("a.tmrec"), simulate("b.tmrec"));
        assert_verified(&first, 9);
        assert_eq!(
            (count(&first["rooms"]), count(&first["rollbacks"]) > 0),
            (2, mode == "rollback"),
            "{first}"
        );
        assert_eq!(first["world_hash"], second["world_hash"]);
        assert_eq!(home.run("replay diff a.tmrec b.tmrec --json").json(0)["same"], true);

        assert!(!home.path("a.crashed-1.tmrec").exists());
        let other =
            ["a.2-room-1.tmrec", "a.2-room-2.tmrec"].into_iter().find(|name| home.path(name).exists());
        let hashes = ["a.tmrec", other.unwrap()].map(|file| {
            let replay = home.run(&format!("replay verify {file} --workers 3 --json")).json(0);
            assert!(count(&replay["ticks"]) > 240 && count(&replay["checkpoints"]) >= 2, "{replay}");
            u64::from_str_radix(replay["world_hash"].as_str().unwrap(), 16).unwrap()
        });
        assert_eq!(first["world_hash"], format!("{:016x}", hashes[0].wrapping_add(hashes[1])));
    }
}

#[test]
fn loadgen_fills_the_rooms_of_a_server() {
    for (game, mode, referee) in [("army", "lockstep", true), ("duel", "rollback", false)] {
        let (home, flags) = (Home::new(), format!("--game {game} --mode {mode}"));
        let (server, address) = home.serve(&format!(
            "{flags} {PATIENT} --workers 2 --referee {referee} --record m.tmrec --record-rooms 1"
        ));
        home.play(address, 48, &format!("{flags} --room-spectators 1 --first-client-id 1 --duration 0.5"));
        let summary = server.stop().json(0);
        let counted = |name: &str| count(&summary["counters"][name]);
        assert_eq!((counted("rooms_opened"), counted("joins"), counted("desyncs")), (16, 48, 0), "{summary}");
        assert!(counted("hashes_compared") > 0 && counted("catch_ups") > 0, "{summary}");
        assert_eq!(in_use(&summary, "snapshots"), [true; 2]);
        assert!(count(&home.run("replay verify m.tmrec --json").json(0)["ticks"]) > 0);
    }
}

#[test]
fn bench_relays_rooms() {
    let line =
        format!("bench --game duel --mode rollback --players 40 {PATIENT} --warm-up 0.2 --duration 1 --json");
    let summary = Home::new().run(&line).json(0);
    assert_verified(&summary, 40);
    assert_eq!(count(&summary["rooms"]), 20);
}

#[test]
fn rollback_rooms_run_at_full_speed_at_125_ms() {
    let summary =
        Home::new().run("simulate --game duel --mode rollback --players 2 --latency-ms 125 --json").json(0);
    assert!(summary["snapshots_delivered"].as_f64().unwrap() > 0.99, "{summary}");
}

#[test]
fn rooms_of_a_game_with_an_outbox_are_saved_without_the_referee_flag() {
    let home = Home::new();
    let line =
        format!("bench --game market --mode lockstep --players 4 {PATIENT} --warm-up 0.2 --duration 0.5");
    let mut bench = Command::new(env!("CARGO_BIN_EXE_tickmesh"));
    bench.args(line.split(' ')).current_dir(home.path("")).env("MARKET_SAVES", home.path("saves"));
    let ran = bench.output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
    assert_eq!(home.read("saves").lines().count(), 4);
}

#[test]
fn a_desync_names_the_player_and_replay_diff_names_the_field() {
    let home = Home::new();
    let (mut server, address) = home.serve(&format!("--game duel --mode rollback --referee true {PATIENT}"));
    let start = Instant::now();
    let mut players = [7, 8].map(|id| {
        let token =
            home.run(&format!("token --server {address} --client-id {id} --room 5 --timeout 60")).output();
        let token = ConnectToken::from_bytes(&BASE64_STANDARD.decode(token.trim()).unwrap()).unwrap();
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_nonblocking(true).unwrap();
        (RoomClient::<Duel>::new(token, [id; 32], start.elapsed()), socket)
    });
    // Client 8 has built its game for another tick rate, so its fighters take shorter steps.
    let setup = Setup::new("default", 16, 60);
    let game = Duel::new(&Setup { tick_hz: 61, ..setup.clone() }).unwrap().into();
    players[1].0.share_rules(&Rules { game, ..Rules::new(&setup).unwrap() });

    let (mut named, mut buffer) = (Vec::new(), [0; 1_500]);
    until("the two worlds", || {
        for (client, socket) in &mut players {
            while let Ok((length, from)) = socket.recv_from(&mut buffer) {
                client.handle_datagram(start.elapsed(), from, &mut buffer[..length]);
            }
            client.advance(start.elapsed(), |world| Buttons {
                walk: (world.unwrap().tick().0 < 20).into(),
                ..Buttons::default()
            });
            while let Some((to, length)) = client.poll_transmit(start.elapsed(), &mut buffer) {
                socket.send_to(&buffer[..length], to).unwrap();
            }
            while let Some(notice) = client.poll_notice() {
                if let RoomNotice::Desync(_, client_ids) = notice {
                    named.extend(client_ids);
                }
            }
        }
        (named.len() == 2 && home.path("desyncs").exists()).then_some(())
    });
    assert_eq!(named, [8, 8]);
    assert!(server.await_line("desync in room 5").contains("client 8 went wrong"));
    let advice = server.await_line("compare the worlds");
    let diff = home.run(&format!("{} --json", advice.split_once(": ").unwrap().1)).json(1);
    assert_eq!(diff["difference"]["field"], "position", "{diff}");
    assert_eq!(count(&server.stop().json(0)["desyncs"]), 1);
}

#[test]
fn wrong_room_flags_and_the_wrong_kind_of_server_are_explained() {
    let home = Home::new();
    let (_rooms, of_rooms) = home.serve("--mode lockstep --room-players 4");
    let (_world, of_world) = home.serve("");
    for (line, status, words) in [
        ("simulate --mode lockstep --input-delay 0".to_owned(), 2, "input_delay is at least 1"),
        ("simulate --mode rollback --players 1".to_owned(), 2, "a room needs two players"),
        ("token --room 1 --quorum 3".to_owned(), 2, "the room has 2 seats"),
        (format!("token --room 1 --user-data {}", "x".repeat(241)), 2, "a token holds 240"),
        (format!("loadgen --server {of_rooms} --players 2"), 1, "the token names none"),
        (
            format!("loadgen --server {of_rooms} --players 5 --mode lockstep --room-players 5"),
            1,
            "that many seats",
        ),
        (format!("loadgen --server {of_world} --players 2 --mode lockstep"), 1, "it runs no rooms"),
    ] {
        let ran = home.run(&line);
        assert!(ran.code == Some(status) && ran.stderr.contains(words), "{line}: {ran:?}");
    }
    let ran =
        home.run(&format!("loadgen --server {of_rooms} --players 2 --mode rollback --duration 0.1 --json"));
    assert!(ran.json(0)["mode"] == "lockstep" && ran.stderr.contains("rooms use lockstep"), "{ran:?}");
}
