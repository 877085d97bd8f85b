//! Recorded play as load: `--inputs`, `replay inputs`, and the `people` workload that is fitted to such play.

use serde_json::{Value, json};

use crate::support::{Home, assert_verified, count};

/// Each track of `text`, as the inputs of its ticks.
fn parse(text: &str) -> Vec<Vec<Value>> {
    let ticks = |line: &str| {
        let track: serde_json::Map<String, Value> = serde_json::from_str(line).unwrap();
        let arrays = || track.iter().filter_map(|(name, array)| Some((name, array.as_array()?)));
        let input = |tick| arrays().map(|(name, array)| (name, Value::clone(&array[tick]))).collect();
        (0..arrays().next().unwrap().1.len()).map(|tick: usize| input(tick)).collect()
    };
    text.lines().map(ticks).collect()
}

/// Simulates with `flags`, and returns the summary and the inputs that the server applied, from `file`.
fn play(home: &Home, flags: &str, file: &str) -> (Value, Vec<Vec<Value>>) {
    let summary = home.run(&format!("simulate --json --record {file}.tmrec {flags}")).json(0);
    home.write(file, home.run(&format!("replay inputs {file}.tmrec")).output());
    (summary, parse(&home.read(file)))
}

/// Whether `part` runs along `track`, from some place and in a loop.
fn runs_along(part: &[Value], track: &[Value]) -> bool {
    (0..track.len()).any(|start| part.iter().zip(track.iter().cycle().skip(start)).all(|(a, b)| a == b))
}

fn share_of_pairs(tracks: &[Vec<Value>], apart: usize, differ: impl Fn(&Value, &Value) -> bool) -> f64 {
    let pairs = || tracks.iter().flat_map(|track| track.windows(apart + 1));
    pairs().filter(|pair| differ(&pair[0], &pair[apart])).count() as f64 / pairs().count() as f64
}

/// The share of snapshots, at 30 Hz, in which the keys or the heading have changed.
fn changed_course(tracks: &[Vec<Value>]) -> f64 {
    share_of_pairs(tracks, 2, |earlier, later| earlier != later)
}

#[test]
fn a_recordings_inputs_arrive_again_in_every_game() {
    for world in
        ["--workload people", "--workload arena --tick-hz 144", "--game market", "--game army", "--game duel"]
    {
        let home = Home::new();
        let (_, recorded) = play(&home, &format!("{world} --players 6 --ticks 400"), "first");
        let (_, replayed) =
            play(&home, &format!("{world} --players 6 --ticks 900 --seed 2 --inputs first"), "second");
        assert_eq!([recorded.len(), replayed.len()], [6; 2], "{world}");
        // While a client's clock settles, the server may repeat or skip an input.
        let settled = || replayed.iter().map(|track| &track[300..]);
        assert!(settled().all(|part| recorded.iter().any(|track| runs_along(part, track))), "{world}");
        assert!(settled().any(|part| part.iter().any(|input| *input != part[0])), "{world}");
    }
}

#[test]
fn a_track_plays_in_its_own_time_and_leaves_other_fields_at_their_defaults() {
    let home = Home::new();
    home.write("keys", "\u{feff}{\"walk\": [1.0, 0, -1]}\r\n\r\n");
    let (_, replayed) = play(&home, "--players 1 --tick-hz 120 --ticks 400 --inputs keys", "out");
    let input = |walk| json!({"heading": 0.0, "walk": walk, "strafe": 0, "jump": false, "fire": "None"});
    assert!(runs_along(&replayed[0][300..], &[1, 1, 0, 0, -1, -1].map(input)), "{replayed:?}");
    assert!(home.read("out").contains(r#""tick_hz":120"#));
}

#[test]
fn bots_in_rooms_replay_tracks_too() {
    let home = Home::new();
    let (_, recorded) = play(&home, "--game duel --players 2 --ticks 200", "first");
    let (_, replayed) =
        play(&home, "--game duel --mode lockstep --players 2 --seed 2 --inputs first", "second");
    assert_eq!(replayed.len(), 2);
    for part in replayed.iter().map(|track| &track[200..]) {
        assert!(
            recorded.iter().any(|track| runs_along(part, track))
                && part.iter().any(|input| *input != part[0])
        );
    }
}

#[test]
fn a_bad_file_is_refused_by_line_and_field() {
    let good = "{\"walk\":[1]}\n";
    let cases: [(&str, &[&str]); 9] = [
        ("{\"crouch\":[1]}", &["line 2", "no field \"crouch\"", "heading, walk"]),
        ("{\"walk\":[1,0],\"strafe\":[1]}", &["line 2", "\"strafe\" has 1 values", "\"walk\" has 2"]),
        ("{\"walk\":[1,2]}", &["line 2", "\"walk\", at index 1", "from -1 to 1, not 2"]),
        ("{\"walk\":[0.5]}", &["line 2", "\"walk\"", "whole number"]),
        ("{\"heading\":[\"north\"]}", &["line 2", "\"heading\"", "degrees"]),
        ("{\"fire\":[\"Laser\"]}", &["line 2", "\"fire\"", "\"Rifle\""]),
        ("{\"walk\":[]}", &["line 2", "\"walk\" has no values"]),
        ("{\"walk\":[1],\"tick_hz\":0}", &["line 2", "\"tick_hz\""]),
        ("{\"walk\":[1", &["line 2", "one JSON object"]),
    ];
    let home = Home::new();
    for (line, words) in cases {
        home.write("bad", [good, line].concat());
        home.run("simulate --inputs bad").refuses(2, words);
    }
    home.write("empty", "\n");
    for command in ["simulate", "bench", "loadgen"] {
        home.run(&format!("{command} --inputs empty")).refuses(2, &["--inputs empty", "is empty"]);
    }
    std::fs::File::create(home.path("huge")).unwrap().set_len(2 << 30).unwrap();
    home.run("simulate --inputs huge").refuses(2, &["1 GiB"]);
}

#[test]
fn full_clients_sets_how_many_bots_verify() {
    let home = Home::new();
    let [tenth, all] = ["0.1", "1"].map(|share| {
        let line =
            format!("simulate --json --workload people --players 40 --ticks 240 --full-clients {share}");
        let summary = home.run(&line).json(0);
        assert_verified(&summary, 40);
        count(&summary["verified_states"])
    });
    home.run("bench --full-clients 0").refuses(2, &["--full-clients", "verify"]);
    assert!((8 * tenth..12 * tenth).contains(&all), "{tenth} and {all}");
}

#[test]
fn people_start_stop_and_turn_as_often_as_people_do() {
    let (summary, tracks) = play(&Home::new(), "--workload people --players 50 --ticks 1800", "tracks");
    let keys = |input: &Value| [&input["walk"], &input["strafe"]].map(|key| key.as_i64().unwrap());
    let moving = share_of_pairs(&tracks, 0, |input, _| keys(input) != [0, 0]);
    let turning = share_of_pairs(&tracks, 1, |a, b| a["heading"] != b["heading"]);
    let key_changes_per_s = 60.0 * share_of_pairs(&tracks, 1, |a, b| keys(a) != keys(b));
    assert!((0.65..0.75).contains(&moving) && (0.35..0.45).contains(&turning), "{moving} {turning}");
    assert!((4.4..4.8).contains(&key_changes_per_s), "{key_changes_per_s}");
    assert!((0.47..0.53).contains(&changed_course(&tracks)), "{}", changed_course(&tracks));
    assert!(summary["drawn_error_p99"].as_f64().unwrap() <= 0.004, "{summary}");
}

#[test]
#[ignore = "needs tracks of real people, in the file that TICKMESH_TRACKS names"]
fn people_load_a_server_as_recorded_people_do() {
    let (home, tracks) = (Home::new(), std::env::var("TICKMESH_TRACKS").unwrap());
    std::fs::copy(tracks, home.path("real")).unwrap();
    let [model, real] = ["", "--inputs real"].map(|inputs| {
        let flags = format!("--workload people --players 1000 --latency-ms 50 --loss 0.01 {inputs}");
        let (summary, tracks) = play(&home, &flags, "applied");
        assert!(summary["drawn_error_p99"].as_f64().unwrap() <= 0.004, "{summary}");
        (summary["bytes_per_client_s"].as_f64().unwrap(), changed_course(&tracks))
    });
    println!("bytes a second, and share of snapshots with a changed course: {model:?} against {real:?}");
    assert!((model.0 / real.0 - 1.0).abs() < 0.15 && (model.1 - real.1).abs() < 0.05);
}
