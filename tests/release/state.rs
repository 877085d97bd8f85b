//! State directories of a single server.

use std::fs;

use serde_json::{Value, json};
use tickmesh::read_state;
use tickmesh_arena::Arena;
use tickmesh_market::Market;
use tickmesh_sim::Game;

use crate::expected::{self, assert_value};
use crate::support::{Home, Server, files_in, until};

/// Connects as the fixture's players, stops the server, and checks that each player got a saved avatar.
/// Returns the summary, and the owners that the server saved last.
pub fn reclaim_and_stop(home: &Home, server: Server, flags: &str, players: u64) -> (Value, Value) {
    let address = server.address();
    let bots = format!("loadgen {flags} --server {address} --players {players} --first-client-id 100");
    // A player who says goodbye gives up the avatar, so the bots stay until the server has stopped.
    let _bots = home.start(&format!("{bots} --duration 120"));
    until(|| match &server.get("status")["counters"]["avatars_reclaimed"] {
        count if *count == players => Ok(()),
        count => Err(format!("{count} of {players} avatars are reclaimed")),
    });
    let summary = server.stop();
    let files = files_in(&home.path("state")).into_iter();
    let sidecars = files.filter(|path| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("segment-") && name.ends_with(".jsonl")
    });
    let newest = sidecars.max_by_key(|path| (path.metadata().unwrap().modified().unwrap(), path.clone()));
    let text = fs::read_to_string(newest.unwrap()).unwrap();
    let mut sidecar: Value = serde_json::from_str(text.lines().nth(1).unwrap()).unwrap();
    let mut owners = sidecar["owners"].take();
    owners.as_array_mut().unwrap().sort_by_key(Value::to_string);
    assert_eq!(owners.as_array().unwrap().len() as u64, players);
    (summary, owners)
}

fn assert_resumes<G: Game>(name: &str, workload: &str) {
    let home = Home::new();
    home.copy(&format!("state/{name}"), "state");
    let saved = read_state::<G>(&home.path("state")).unwrap().unwrap();

    let game = format!("--game {}", G::NAME);
    let server = home.serve(&format!(
        "{game} --workload {workload} --players 6 --state-dir state --resume --rejoin-grace 600 \
         --record resumed.tmrec"
    ));
    let (summary, owners) = reclaim_and_stop(&home, server, &game, 6);
    // The recording begins with the world that the server restored.
    let tick = &summary["resumed_tick"];
    let world = home.json(&format!("replay dump resumed.tmrec --tick {tick}"), 0);
    assert_value(
        &format!("state-{name}"),
        &json!({ "resumed_tick": tick, "owners": owners, "world": world }),
    );

    let world = &expected::value(&format!("state-{name}"))["world"];
    assert_eq!(world["tick"].to_string(), saved.tick().to_string());
    assert_eq!(world["world_hash"], format!("{:016x}", saved.hash()));
}

#[test]
fn a_stopped_market_resumes_with_its_bags_and_owners() {
    assert_resumes::<Market>("market-stopped", "default");
}

#[test]
fn a_crashed_market_resumes_at_the_end_of_its_log() {
    assert_resumes::<Market>("market-crashed", "default");
}

#[test]
fn a_crashed_arena_resumes_at_the_end_of_its_log() {
    assert_resumes::<Arena>("arena-crashed", "battle");
}
