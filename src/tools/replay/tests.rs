//! What only a game with mistakes, or a file with forged contents, can show.

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tickmesh_replay::Recorder;
use tickmesh_shard_workers::Cluster;
use tickmesh_sim::engine::{Action, Command, Genesis, Rewind};
use tickmesh_sim::schema::BitBuffer;
use tickmesh_sim::{EntityId, Join, Random, Setup, Tick};

use super::diff::diff;
use super::dump::dump;
use super::text::printable;
use super::verify::verify;
use crate::tools::determinism::flawed::{FLAWED_TICK, Flawed};

type Forgery = Box<dyn FnMut(&mut [u8])>;

/// Sixty ticks of five runners on three workers, with a checkpoint every twenty.
struct Script {
    flaw: &'static str,
    /// The workload that the header names, if not the one that ran.
    claims: Option<&'static str>,
    /// The recording starts from a checkpoint of this tick, unless it is zero.
    start: u64,
    /// Changes a tick's commands before they run.
    edit: fn(u64, &mut [Command<Flawed>]),
    /// Changes the bytes of a tick's commands, or of a checkpoint's part, after they have run.
    forge: Forgery,
}

impl Script {
    fn of(flaw: &'static str) -> Self {
        Self { flaw, claims: None, start: 0, edit: |_, _| {}, forge: Box::new(|_| {}) }
    }

    fn record(mut self) -> NamedTempFile {
        let genesis = |workload: &str, tick| {
            let setup = Setup::new(workload, 5, 60);
            Genesis { setup, seed: 1, key: None, tick: Tick(tick), max_rewind_ms: 50 }
        };
        let (real, claimed) = (genesis(self.flaw, 0), genesis(self.claims.unwrap_or(self.flaw), self.start));
        let mut world = Cluster::<Flawed>::new(&real.rules().unwrap(), &real, 3);
        let file = NamedTempFile::new().unwrap();
        let mut recorder = Recorder::create::<Flawed>(&file, &claimed, "test").unwrap().patient();
        for tick in 1..=60 {
            let action = |client_id| match tick {
                1 => Action::Join(Box::new(Join { client_id, user_data: [0; 256] })),
                _ => Action::Input(true, Rewind::NONE),
            };
            let mut commands: Vec<_> =
                (1..=5).map(|id| Command { entity: EntityId(id), action: action(id) }).collect();
            (self.edit)(tick, &mut commands);
            let mut log = BitBuffer::default();
            for command in &commands {
                command.pack(&mut log);
                log.align();
            }
            world.step(commands).unwrap();
            let (mut log, mut parts) = (log.bytes().to_vec(), world.save());
            if tick > self.start {
                (self.forge)(&mut log);
                recorder.record_tick(Tick(tick), world.hash(), [&log[..]].into_iter());
            }
            if tick >= self.start && tick % 20 == 0 {
                parts.iter_mut().for_each(|part| (self.forge)(part));
                recorder.record_checkpoint(Tick(tick), parts.iter().map(Vec::as_slice));
            }
        }
        recorder.finish().unwrap();
        file
    }
}

fn turn_runner_3_in_tick_25(tick: u64, commands: &mut [Command<Flawed>]) {
    if tick == 25 {
        commands[2].action = Action::Input(false, Rewind::NONE);
    }
}

/// The tick of the first mismatch, then the tick and field of the difference found.
fn finding(json: &Value) -> Value {
    json!([json["mismatch_tick"], json["difference"]["tick"], json["difference"]["field"]])
}

#[test]
fn a_divergence_is_named_by_its_tick_and_by_its_field_at_the_next_checkpoint() {
    let outcome = verify::<Flawed>(Script::of("static").record().path(), 2, false).unwrap();
    assert!(!outcome.passed && outcome.text.contains("diverges at tick 30"), "{}", outcome.text);
    assert_eq!(finding(&outcome.json), json!([FLAWED_TICK.0, 40, "score"]));
}

#[test]
fn a_checkpoint_that_lost_state_fails_though_every_hash_agrees() {
    let outcome = verify::<Flawed>(Script::of("hidden").record().path(), 1, false).unwrap();
    assert_eq!(finding(&outcome.json), json!([20, 20, "purse"]));
}

#[test]
fn a_panic_in_a_replay_is_reported_with_its_tick() {
    let file = Script { claims: Some("panic"), ..Script::of("sound") }.record();
    let failure = verify::<Flawed>(file.path(), 1, false).err().unwrap().to_string();
    assert!(failure.ends_with("the game panicked in tick 30: out of cheese"), "{failure}");
}

#[test]
fn a_recording_that_starts_from_a_checkpoint_verifies_and_agrees_with_the_whole() {
    let (whole, rest) = (Script::of("sound").record(), Script { start: 40, ..Script::of("sound") }.record());
    let outcome = verify::<Flawed>(rest.path(), 7, true).unwrap();
    assert!(outcome.passed && outcome.json["ticks"] == 20, "{}", outcome.text);
    assert_eq!(finding(&diff::<Flawed>(whole.path(), rest.path()).unwrap().json), json!([null, null, null]));
    let turned = Script { edit: turn_runner_3_in_tick_25, ..Script::of("sound") }.record();
    assert_eq!(
        finding(&diff::<Flawed>(turned.path(), rest.path()).unwrap().json),
        json!([40, 40, "position"])
    );
}

#[test]
fn diff_names_the_command_and_the_field_that_it_changed() {
    let straight = Script::of("sound").record();
    let turned = Script { edit: turn_runner_3_in_tick_25, ..Script::of("sound") }.record();
    let json = diff::<Flawed>(straight.path(), turned.path()).unwrap().json;
    assert_eq!(finding(&json), json!([25, 25, "position"]));
    assert_eq!(json["difference"]["entity"], "0000000000000003");
    let values = ["input true rewound 0/256 ticks", "input false rewound 0/256 ticks"];
    assert_eq!(json["command"], json!({ "tick": 25, "entity": "0000000000000003", "values": values }));
}

#[test]
fn diff_ignores_the_order_of_different_entities_commands() {
    let reversed = Script { edit: |_, commands| commands.reverse(), ..Script::of("sound") }.record();
    assert!(diff::<Flawed>(Script::of("sound").record().path(), reversed.path()).unwrap().passed);
}

#[test]
fn diff_falls_back_on_checkpoints_where_the_recordings_do_not_replay() {
    let json = diff::<Flawed>(Script::of("static").record().path(), Script::of("static").record().path())
        .unwrap()
        .json;
    assert_eq!((finding(&json), &json["command"]), (json!([30, 40, "score"]), &Value::Null));
}

#[test]
fn dump_refuses_a_tick_that_does_not_replay() {
    let failure =
        dump::<Flawed>(Script::of("static").record().path(), Some(Tick(35)), None, false).unwrap_err();
    assert!(failure.to_string().contains("does not give the recorded hash at tick 35"), "{failure}");
}

#[test]
fn forged_commands_and_checkpoints_fail_without_a_panic() {
    let mut refused = 0;
    for seed in 0..200 {
        let mut random = Random::new(seed);
        let forge = Box::new(move |bytes: &mut [u8]| {
            if random.one_in(40) {
                let at = random.below(bytes.len() as u32) as usize;
                bytes[at] = random.bits() as u8;
            }
        });
        match verify::<Flawed>(Script { forge, ..Script::of("sound") }.record().path(), 2, false) {
            Ok(outcome) => refused += u32::from(!outcome.passed),
            Err(failure) => {
                assert!(!failure.to_string().contains("panicked"), "seed {seed}: {failure}");
                refused += 1;
            }
        }
    }
    assert!(refused > 100, "only {refused} were refused");
}

#[test]
fn what_a_terminal_would_act_on_is_escaped() {
    assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e} \"é°\""), r#"a\u{1b}[2J\n\u{9b}\u{202e} "é°""#);
}
