//! Recordings, view dumps, config files and key files.

use std::fs;
use std::net::UdpSocket;
use std::time::Duration;

use serde_json::{Value, json};

use crate::expected::assert_value;
use crate::support::{Home, until};

#[test]
fn each_recording_verifies_on_any_workers_and_holds_the_same_entities() {
    let home = Home::with("recordings");
    for name in ["arena", "market", "army", "duel", "room-lockstep", "room-rollback"] {
        let info = home.json(&format!("replay info {name}.tmrec"), 0);
        for workers in [1, 2, 5] {
            let outcome = home.json(&format!("replay verify {name}.tmrec --workers {workers}"), 0);
            assert_eq!(outcome["verified"], true, "{name}");
            assert_eq!([&outcome["ticks"], &outcome["world_hash"]], [&info["ticks"], &info["world_hash"]]);
            assert_eq!(outcome["checkpoints"], info["checkpoint_ticks"].as_array().unwrap().len(), "{name}");
        }
        // Tick 60 is read from a checkpoint, and the last tick is run from the log.
        let dumps = ["--tick 60", ""].map(|tick| home.json(&format!("replay dump {name}.tmrec {tick}"), 0));
        assert_value(&format!("recording-{name}"), &json!({ "info": info, "dumps": dumps }));
    }
}

#[test]
fn the_diff_of_two_view_dumps_names_the_same_field() {
    let home = Home::with("views");
    assert_value("views", &home.json("replay diff server.json client.json", 1));
    assert_eq!(home.json("replay diff server.json server.json", 0)["same"], true);

    fs::write(home.path("renamed.json"), home.read("server.json").replace("entities", "things")).unwrap();
    home.run("replay diff server.json renamed.json", 1);
}

#[test]
fn each_config_file_gives_the_settings_that_it_names() {
    let home = Home::with("config");
    // Some settings exclude each other, so no one file can have every key.
    let mut names = vec!["rooms", "echo"];
    if cfg!(all(feature = "dpdk", feature = "etcd")) {
        names.extend(["world", "vdev", "pci", "xdp"]);
    }
    for name in names {
        let in_force: toml::Table = home.run(&format!("config check {name}.toml"), 0).parse().unwrap();
        let file: toml::Table = home.read(&format!("{name}.toml")).parse().unwrap();
        // Defaults may be tuned, and a relative path may be printed resolved.
        let setting = |key: &String| match in_force.get(key) {
            Some(toml::Value::String(path)) if path.starts_with(['/', '.']) => json!(path.rsplit('/').next()),
            value => json!(value),
        };
        let settings: Value = file.keys().map(|key| (key, setting(key))).collect();
        assert_value(&format!("config-{name}"), &settings);
    }
    fs::write(home.path("renamed.toml"), home.read("rooms.toml").replace("referee", "umpire")).unwrap();
    home.run("config check renamed.toml", 2);
}

#[test]
fn both_keys_of_a_key_file_open_the_tokens_that_the_release_sealed_with_them() {
    const CHALLENGE: u8 = 2;
    let home = Home::with("keys");
    // The tokens name this address. Nothing listens on it, and nothing is sent to it.
    let server = home.serve("--players 4 --key-file players.txt --public-address 127.0.0.1:40000");
    for name in ["first.token", "second.token"] {
        // A connection request is a zero, the start of the token without its creation time, and a salt.
        let token = fs::read(home.path(name)).unwrap();
        let request = [&[0], &token[..21], &token[29..1_085], &[7; 8]].concat();
        let (socket, mut answer) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 1_500]);
        socket.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
        until(|| {
            socket.send_to(&request, server.address()).unwrap();
            socket.recv(&mut answer).map_err(|error| format!("{name} gets no answer: {error}"))
        });
        assert_eq!(answer[0] & 0xf, CHALLENGE, "{name}");
    }
}
