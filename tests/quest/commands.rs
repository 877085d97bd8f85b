//! The real binary: one world on any number of workers, the `[game]` table, and content that differs.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tickmesh::client::{Config, Ended, Status};

use crate::rig::{World, world};

const DUNGEON: &str = include_str!("../../games/quest/levels/dungeon.obj");

/// The exit status, standard output and standard error of `line`, run in `directory`.
fn run(directory: &Path, line: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tickmesh"));
    let output = command.current_dir(directory).args(line.split(' ')).output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, error)
}

fn json(directory: &Path, line: &str) -> Value {
    let (status, out, error) = run(directory, &format!("{line} --json"));
    assert_eq!(status, 0, "{line}: {error}");
    serde_json::from_str(out.lines().last().unwrap()).unwrap()
}

const SIMULATE: &str = "simulate --game quest --players 40 --latency-ms 75 --loss 0.02 --checkpoint-every 2";

#[test]
fn any_number_of_workers_gives_one_world() {
    let home = tempfile::tempdir().unwrap();
    let runs = [1, 2, 7, 16]
        .map(|it| json(home.path(), &format!("{SIMULATE} --ticks 1200 --workers {it} --record {it}.tmrec")));
    for run in &runs {
        assert_eq!((&run["world_hash"], &run["state_mismatches"]), (&runs[0]["world_hash"], &0.into()));
    }
    assert!(runs[2]["handoffs"].as_u64() > Some(50) && runs[2]["verified_states"].as_u64() > Some(1_000));
    assert_eq!(json(home.path(), "replay verify 7.tmrec --workers 3")["world_hash"], runs[0]["world_hash"]);
    json(home.path(), "check-determinism --game quest --players 20 --ticks 900");
}

#[test]
fn three_nodes_pass_their_checkers() {
    let run = json(Path::new("."), &format!("{SIMULATE} --ticks 1800 --nodes 3 --workers 2"));
    assert!(run["node_handoffs"].as_u64() > Some(50) && run["state_mismatches"] == 0);
}

#[test]
#[ignore = "needs TICKMESH_LEVELS, a folder that holds dungeon.obj"]
fn bots_play_in_the_shared_level() {
    let folder = std::env::var("TICKMESH_LEVELS").unwrap();
    let run =
        json(Path::new(&folder), &format!("{SIMULATE} --ticks 1800 --workers 2 --set dungeon=dungeon.obj"));
    assert!(run["players"] == 40 && run["state_mismatches"] == 0);
}

#[test]
fn a_client_with_another_level_is_refused_by_name() {
    let file = tempfile::Builder::new().suffix(".obj").tempfile().unwrap();
    std::fs::write(&file, DUNGEON).unwrap();
    let mut test = world(0.0).set("dungeon", file.path().display()).build().unwrap();
    std::fs::write(&file, DUNGEON.replace('\n', "\r\n")).unwrap();
    World::join(&mut test, 1);
    std::fs::write(&file, DUNGEON.replace(" 38 ", " 39 ")).unwrap();
    let player = test.connect(2, b"", Config::default());
    test.run(2.0);
    let Status::Ended(Ended::World(why)) = test.player(player).client.status() else { panic!("it plays") };
    assert!(why.contains("\"dungeon\" differs"), "{why}");
}

#[test]
fn a_replay_and_a_resume_with_another_level_are_refused_by_name() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    let config =
        "players = 4\nlisten = \"127.0.0.1:0\"\n[game]\nname = \"quest\"\nnpcs = 7\ndungeon = \"cave.obj\"\n";
    std::fs::write(home.join("server.toml"), config).unwrap();
    std::fs::write(home.join("cave.obj"), DUNGEON).unwrap();
    let serve = "serve --config server.toml --state-dir state --duration 0.3";
    json(home, &format!("{serve} --record run.tmrec --set logout_s=5"));
    let settings = serde_json::json!(["dungeon=cave.obj", "logout_s=5", "npcs=7"]);
    assert_eq!(json(home, "replay info run.tmrec")["game_settings"], settings);
    json(home, "replay verify run.tmrec");
    json(home, &format!("{serve} --resume --set logout_s=6"));

    std::fs::write(home.join("cave.obj"), DUNGEON.replace(" 38 ", " 39 ")).unwrap();
    for line in ["replay verify run.tmrec", serve] {
        let (status, _, error) = run(home, line);
        assert!(status != 0 && error.contains("\"dungeon\" differs"), "{line}: {error}");
    }
    json(home, &format!("{serve} --resume --accept-content"));
    json(home, &format!("{serve} --resume"));
}

#[test]
fn a_wrong_setting_is_named() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("deep.obj"), "v 0 -150 0\nv 9 -150 0\nv 0 -150 -9\nf 1 2 3\n").unwrap();
    for (table, cause) in [
        ("npc = 3", "no setting \"npc\""),
        ("npcs = \"many\"", "`npcs` is \"many\""),
        ("npcs = [1]", "`npcs` takes one value"),
        ("dungeon = \"nowhere.glb\"", "nowhere.glb"),
        ("dungeon = \"deep.obj\"", "must be between -100"),
    ] {
        std::fs::write(home.path().join("server.toml"), format!("[game]\nname = \"quest\"\n{table}\n"))
            .unwrap();
        let (status, _, error) = run(home.path(), "config check server.toml");
        assert!(status == 2 && error.contains(cause), "{table}: {error}");
    }
}
