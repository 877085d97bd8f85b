//! `replay verify`: runs a recording again, against its hashes and checkpoints.

use std::path::Path;

use serde_json::json;
use tickmesh_replay::{Checkpoint, Entry, TickEntry};
use tickmesh_shard_workers::Cluster;
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{Game, Tick};

use super::Outcome;
use super::compare::Difference;
use super::recording::Recording;
use super::runner::Runner;
use super::text::{hex, printable};
use crate::Failure;
use crate::cli::summary::rounded;

/// Ticks in which an effect is delivered, or found undeliverable and handed back.
const EFFECT_TICKS: u64 = 3;

struct Mismatch {
    tick: Tick,
    what: String,
    /// Between the recording's world and the replay's.
    difference: Option<Difference>,
}

struct Replay<'a, G: Game> {
    recording: Recording<'a>,
    rules: Rules<G>,
    workers: usize,
    world: Cluster<G>,
    runner: Runner,
    /// A checkpoint's tick, and the world restored from it. Its history is in no hash, so it runs alongside for
    /// as long as a shot can reach back into that history.
    restored: Option<(Tick, Cluster<G>)>,
    checkpoints: u64,
}

pub(super) fn verify<G: Game>(path: &Path, workers: usize, has_threads: bool) -> Result<Outcome, Failure> {
    let recording = Recording::open_as::<G>(path)?;
    let (rules, header) = (recording.rules::<G>()?, recording.header().clone());
    let world = Cluster::new(&rules, &header.genesis, workers);
    let mut replay = Replay {
        recording,
        rules,
        workers,
        world,
        runner: Runner { has_threads, ..Runner::default() },
        restored: None,
        checkpoints: 0,
    };
    let mut mismatch = replay.run()?;

    let Replay { world, checkpoints, .. } = &replay;
    let (ticks, checkpoints) = (world.tick().since(header.genesis.tick), *checkpoints);
    let (hash, handoffs) = (hex(world.hash()), world.counters().handoffs);
    let mut text = match &mut mismatch {
        None => format!(
            "verified {ticks} ticks and {checkpoints} checkpoints on {workers} workers, with {handoffs} \
             handoffs; world hash {hash}"
        ),
        Some(mismatch) => {
            let (place, writer) = (replay.locate(mismatch), printable(&header.writer_version));
            format!(
                "{}: {}\n{place}\nEither the game has changed since it was recorded (by {writer}), or it is not \
                 deterministic: check-determinism tests that.",
                path.display(),
                mismatch.what,
            )
        }
    };
    let outline = replay.recording.finish()?;
    text += &outline.cut_off_note(path);
    let json = json!({
        "verified": mismatch.is_none(),
        "ticks": ticks,
        "checkpoints": checkpoints,
        "workers": workers,
        "handoffs": handoffs,
        "world_hash": hash,
        "critical_path_s": rounded(replay.runner.critical_path.as_secs_f64(), 4),
        "cut_off": outline.cut_off,
        "mismatch_tick": mismatch.as_ref().map(|mismatch| mismatch.tick.0),
        "difference": mismatch.as_ref().and_then(|it| it.difference.as_ref()).map(Difference::json),
    });
    Ok(Outcome { passed: mismatch.is_none(), text, json })
}

impl<G: Game> Replay<'_, G> {
    /// Runs to the end, or to the first mismatch.
    fn run(&mut self) -> Result<Option<Mismatch>, Failure> {
        while let Some(entry) = self.recording.next_entry()? {
            let mismatch = match entry {
                Entry::Tick(entry) => self.check_tick(&entry)?,
                Entry::Checkpoint(checkpoint) => self.check_checkpoint(&checkpoint)?,
            };
            if mismatch.is_some() {
                return Ok(mismatch);
            }
        }
        Ok(None)
    }

    fn check_tick(&mut self, entry: &TickEntry) -> Result<Option<Mismatch>, Failure> {
        let tick = entry.tick;
        let mismatch = |what, difference| Ok(Some(Mismatch { tick, what, difference }));
        let step = |commands: &mut dyn Iterator<Item = _>| {
            self.world.step_on(commands, &mut |jobs| self.runner.run(jobs))
        };
        if let Err(entity) = self.recording.with_commands(entry, step)? {
            return mismatch(
                format!("in tick {tick}, the command for {entity} does not fit the world"),
                None,
            );
        }
        if self.world.hash() != entry.hash {
            let (recorded, replayed) = (hex(entry.hash), hex(self.world.hash()));
            let what = format!("the replay diverges at tick {tick}: hash {replayed}, recorded {recorded}");
            return mismatch(what, None);
        }
        let span = u64::from(self.recording.header().genesis.max_rewind_ticks()) + EFFECT_TICKS;
        self.restored.take_if(|(saved, _)| tick.since(*saved) > span);
        if let Some((saved, restored)) = &mut self.restored {
            self.recording.step(restored, entry)?;
            if restored.hash() != entry.hash {
                let what =
                    format!("run on from the checkpoint of tick {saved}, the world diverges at tick {tick}");
                return mismatch(what, Difference::between(restored, &self.world));
            }
        }
        Ok(None)
    }

    fn check_checkpoint(&mut self, checkpoint: &Checkpoint) -> Result<Option<Mismatch>, Failure> {
        let (tick, restored) =
            (checkpoint.tick, self.recording.restore(&self.rules, checkpoint, self.workers)?);
        if tick == self.recording.header().genesis.tick {
            self.world = restored;
        } else if let difference @ Some(_) = Difference::between(&restored, &self.world) {
            let what =
                format!("the checkpoint of tick {tick} does not hold the world that the commands give");
            return Ok(Some(Mismatch { tick, what, difference }));
        } else {
            self.restored = Some((tick, restored));
        }
        self.checkpoints += 1;
        Ok(None)
    }

    /// Says which entity and field differ. Only checkpoints hold fields, so it may run on to the next.
    fn locate(&mut self, mismatch: &mut Mismatch) -> String {
        if mismatch.difference.is_none() {
            match self.run_to_checkpoint() {
                Ok(Some(saved)) => mismatch.difference = Difference::between(&saved, &self.world),
                Ok(None) => return "no checkpoint follows, so the entity and field cannot be named".into(),
                Err(failure) => return format!("the next checkpoint was not reached: {failure}"),
            }
        }
        match &mismatch.difference {
            Some(difference) => difference.describe(["checkpoint", "replay"]),
            None => format!("the worlds agree again by the next checkpoint, at tick {}", self.world.tick()),
        }
    }

    fn run_to_checkpoint(&mut self) -> Result<Option<Cluster<G>>, Failure> {
        loop {
            match self.recording.next_entry()? {
                Some(Entry::Tick(entry)) => drop(self.recording.step(&mut self.world, &entry)?),
                Some(Entry::Checkpoint(saved)) => {
                    return self.recording.restore(&self.rules, &saved, 1).map(Some);
                }
                None => return Ok(None),
            }
        }
    }
}
