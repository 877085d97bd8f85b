//! Recordings made by `simulate` and read by `replay`, through the binary.
#![cfg(feature = "games")]

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use tickmesh_replay::{Recorder, read_header};
use tickmesh_sim::{Fixed, Game, Geometry, Join, Joined, Setup, State};

/// A directory to run the binary in.
struct Bench(TempDir);

struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Ran {
    #[track_caller]
    fn json(&self, code: i32) -> Value {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        serde_json::from_str(self.stdout.lines().last().unwrap()).unwrap()
    }

    #[track_caller]
    fn fails(&self, code: i32, words: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(words), "{:?}: {}", self.code, self.stderr);
    }
}

impl Bench {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A bench that holds a short battle in the file `a`, and what `simulate` said of it.
    fn with_battle() -> (Self, Value) {
        let bench = Self::new();
        let live = bench.record("a", "--workload battle --players 12 --workers 2 --seed 1");
        (bench, live)
    }

    fn run(&self, line: &str) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tickmesh"));
        let output = command.args(line.split(' ')).current_dir(&self.0).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code(), stdout, stderr }
    }

    fn record(&self, file: &str, flags: &str) -> Value {
        self.run(&format!("simulate {flags} --ticks 300 --checkpoint-every 1 --record {file} --json")).json(0)
    }

    /// Makes the file `b` from `a`.
    fn alter(&self, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.0.path().join("a")).unwrap();
        change(&mut bytes);
        fs::write(self.0.path().join("b"), bytes).unwrap();
    }

    /// Makes the file `b`: an empty recording of `G`, with the settings of `a`.
    fn record_as<G: Game>(&self) {
        let genesis = read_header(self.0.path().join("a")).unwrap().genesis;
        Recorder::create::<G>(self.0.path().join("b"), &genesis, "test").unwrap().finish().unwrap();
    }

    #[track_caller]
    fn refuses_b(&self, words: &str) {
        for line in ["replay verify b", "replay dump b", "replay diff a b", "replay diff b a"] {
            self.run(line).fails(1, words);
        }
    }
}

fn verifies_anywhere(flags: &str, seeds: std::ops::Range<u64>, worker_counts: &[usize]) {
    let bench = Bench::new();
    for seed in seeds {
        let live = bench.record("a", &format!("{flags} --players 60 --seed {seed}"));
        assert!(live["handoffs"].as_u64() > Some(0), "seed {seed}: {live}");
        for &workers in worker_counts {
            let replay = bench.run(&format!("replay verify a --workers {workers} --json")).json(0);
            let case = format!("seed {seed} on {workers}: {replay}");
            assert_eq!(
                (&replay["world_hash"], &replay["ticks"]),
                (&live["world_hash"], &live["ticks"]),
                "{case}"
            );
            assert_eq!(replay["handoffs"].as_u64() > Some(0), workers > 1, "{case}");
            assert!(replay["checkpoints"].as_u64() >= Some(4) && replay["cut_off"] == false, "{case}");
        }
    }
}

#[test]
fn a_battle_recorded_on_7_workers_under_loss_verifies_on_1_3_and_16() {
    verifies_anywhere("--workload battle --workers 7 --loss 0.05", 0..10, &[1, 3, 16]);
}

#[test]
fn a_field_verifies_on_1_2_7_and_16_workers() {
    verifies_anywhere("--workload field --workers 4", 10..16, &[1, 2, 7, 16]);
}

#[test]
fn info_gives_the_settings_and_the_length() {
    let (bench, live) = Bench::with_battle();
    let info = bench.run("replay info a --json").json(0);
    assert_eq!(
        json!([info["game"], info["workload"], info["players"], info["ticks"], info["world_hash"]]),
        json!(["arena", "battle", 12, live["ticks"], live["world_hash"]])
    );
    assert_eq!(info["bytes"], fs::metadata(bench.0.path().join("a")).unwrap().len());
    assert!(bench.run("replay info a").stdout.contains("battle, sized for 12 players"));
}

#[test]
fn a_cut_off_file_replays_to_its_last_whole_frame_and_says_so() {
    let (bench, live) = Bench::with_battle();
    bench.alter(|bytes| bytes.truncate(bytes.len() / 2));
    let replay = bench.run("replay verify b --json").json(0);
    assert!(
        replay["cut_off"] == true && (Some(1)..live["ticks"].as_u64()).contains(&replay["ticks"].as_u64())
    );
    for line in ["replay verify b", "replay info b", "replay dump b"] {
        assert!(bench.run(line).stdout.contains("b is cut off"), "{line}");
    }
    bench.run("replay diff a b").fails(1, "they end at different ticks");
}

#[test]
fn a_corrupt_file_is_refused_with_its_frame() {
    let (bench, _) = Bench::with_battle();
    bench.alter(|bytes| *bytes.iter_mut().nth_back(500).unwrap() ^= 1);
    bench.refuses_b("b: the recording is corrupt in frame");
    bench.run("replay info b").fails(1, "at offset");
    let told = bench.run("replay verify b --json").json(1);
    assert!(told["error"].as_str().unwrap().contains("corrupt in frame"), "{told}");
}

#[test]
fn another_format_version_or_kind_of_file_is_refused_by_name() {
    let (bench, _) = Bench::with_battle();
    bench.refuses_b("b: No such file");
    bench.alter(|bytes| bytes[8] = 3);
    bench.refuses_b("b: the recording has format version 3 and a header of version 2");
    bench.alter(|bytes| bytes[8..16].copy_from_slice(b"\x03\0\0\0next"));
    bench.refuses_b("b: the recording has format version 3, and this build reads up to 2");
    bench.alter(|bytes| *bytes = b"a shopping list".to_vec());
    bench.refuses_b("b: not a tickmesh recording");
}

/// A game that only writes headers: under the arena's name, or under one of its own.
struct Stranger<const AS_ARENA: bool>;

#[derive(Clone, Debug, Default, PartialEq, State)]
struct Pawn {
    rank: u8,
}

impl<const AS_ARENA: bool> Game for Stranger<AS_ARENA> {
    const NAME: &'static str = if AS_ARENA { "arena" } else { "chess" };
    type Entity = Pawn;
    type Input = ();
    type Effect = ();
    type Message = ();
    type Event = ();
    type Outbox = ();
    type Bot = ();

    fn new(_: &Setup) -> Result<Self, String> {
        Ok(Self)
    }

    fn geometry(&self) -> Geometry {
        Geometry { side: Fixed::ONE, view_radius: Fixed::ONE, reach: Fixed::ONE }
    }

    fn join(&self, _: &Join, _: &mut tickmesh_sim::Context<Self>) -> Joined<Pawn> {
        Joined::Refused("closed")
    }

    fn movement(&self, _: &mut Pawn, (): &()) {}
}

#[test]
fn another_game_or_schema_is_refused_by_name() {
    let (bench, _) = Bench::with_battle();
    bench.record_as::<Stranger<false>>();
    bench.refuses_b("chess");
    assert_eq!(bench.run("replay info b --json").json(0)["game"], "chess");
    bench.record_as::<Stranger<true>>();
    bench.refuses_b("another schema: its line 2 is \"entity Pawn {\"");
}

#[test]
fn diff_finds_nothing_between_two_runs_of_one_seed() {
    let (bench, _) = Bench::with_battle();
    bench.record("b", "--workload battle --players 12 --workers 2 --seed 1");
    assert_eq!(bench.run("replay diff a b --json").json(0)["same"], true);
}

#[test]
fn diff_names_the_setting_and_the_field_that_differ_as_dump_shows_them() {
    let bench = Bench::new();
    bench.record("a", "--workload field --players 12 --seed 1");
    bench.record("b", "--workload swerve --players 12 --seed 1");
    let ran = bench.run("replay diff a b --json");
    let diff = ran.json(1);
    assert_eq!(diff["settings"][0]["name"], "workload");
    let (tick, difference) = (&diff["mismatch_tick"], &diff["difference"]);
    let (id, field) = (difference["entity"].as_str().unwrap(), difference["field"].as_str().unwrap());
    ran.fails(1, &format!("at tick {tick}, entity {id}"));
    for (side, file) in ["a", "b"].into_iter().enumerate() {
        let dump = bench.run(&format!("replay dump {file} --tick {tick} --entity {id} --json")).json(0);
        assert_eq!(dump["entities"][0]["fields"][field], difference["values"][side]);
    }
}

#[test]
fn dump_shows_the_world_before_at_and_after_a_checkpoint() {
    let (bench, live) = Bench::with_battle();
    let checkpoints = bench.run("replay info a --json").json(0)["checkpoint_ticks"].clone();
    let saved = checkpoints[2].as_u64().unwrap();
    for tick in saved - 1..=saved + 1 {
        let dump = bench.run(&format!("replay dump a --tick {tick} --json")).json(0);
        let players = dump["entities"].as_array().unwrap().iter().filter(|entity| entity["role"] == "player");
        assert_eq!((players.count(), dump["tick"].as_u64()), (12, Some(tick)));
    }
    let text = bench.run("replay dump a").stdout;
    assert!(
        text.contains(live["world_hash"].as_str().unwrap()) && text.contains("\n  position: ("),
        "{text}"
    );
    bench.run("replay dump a --tick 99999999").fails(2, "holds ticks");
    bench.run("replay dump a --entity 1").fails(1, "has no entity 0000000000000001");
}

#[test]
fn a_worker_count_out_of_range_is_wrong_usage() {
    for workers in [0, 65] {
        Bench::new().run(&format!("replay verify a --workers {workers}")).fails(2, "--workers");
    }
}
