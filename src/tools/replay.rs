//! `tickmesh replay`: the commands that read recordings.

pub(crate) mod compare;
mod diff;
mod dump;
mod info;
mod inputs;
pub(crate) mod panics;
mod recording;
mod runner;
#[cfg(test)]
mod tests;
pub(crate) mod text;
mod verify;
pub(crate) mod view;

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use tickmesh_shard_workers::MAX_WORKERS;
use tickmesh_sim::{EntityId, Game, Tick};

use self::recording::Recording;
use crate::Failure;

/// What to do with a recording.
#[derive(Debug, clap::Subcommand)]
pub(crate) enum ReplayCommand {
    /// Re-run a recording against its hashes and checkpoints
    ///
    /// Runs every tick's commands and compares the world hash with the recorded one, then restores each
    /// checkpoint and runs on from it. On a mismatch it names the first tick, and the entity and field that
    /// differ at the next checkpoint, and exits with 1. A cut-off file verifies to its last whole frame.
    Verify {
        /// The recording
        file: PathBuf,
        /// Workers to replay on, whatever it was recorded on
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = worker_count())]
        workers: usize,
        /// Give each worker a thread. Without this they share one, and the time with a core for each is projected
        #[arg(long)]
        threads: bool,
        /// Print the result as one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show a recording's game, settings, length and checkpoints
    ///
    /// Checks every frame's checksum, and runs nothing.
    Info {
        /// The recording
        file: PathBuf,
        /// Print the result as one JSON object, with the schema text
        #[arg(long)]
        json: bool,
    },
    /// Print every entity and its fields at one tick
    ///
    /// Restores the nearest checkpoint at or before the tick, and runs on from it.
    Dump {
        /// The recording
        file: PathBuf,
        /// The tick to show the end of [default: the last]
        #[arg(long, value_name = "T")]
        tick: Option<u64>,
        /// Show only this entity
        #[arg(long, value_name = "HEX_ID", value_parser = entity_id)]
        entity: Option<EntityId>,
        /// Print the result as one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print the players' inputs as tracks, for the --inputs of bench, simulate and loadgen
    ///
    /// Each line is one player's session, or ten minutes of it: a JSON object with an array for each field of the
    /// game's input. It holds no account, name or message.
    Inputs {
        /// The recording
        file: PathBuf,
    },
    /// Name the first tick, entity and field in which two recordings differ
    ///
    /// Also names the settings that differ and the first command that does. Exits with 1 if the recordings
    /// differ. The worker count and the spacing of checkpoints are no difference.
    Diff {
        /// One recording
        a: PathBuf,
        /// Another, of the same game
        b: PathBuf,
        /// Print the result as one JSON object
        #[arg(long)]
        json: bool,
    },
}

impl ReplayCommand {
    /// The game that the recording is of.
    pub fn game_name(&self) -> Result<String, Failure> {
        let (Self::Verify { file, .. }
        | Self::Info { file, .. }
        | Self::Dump { file, .. }
        | Self::Inputs { file }
        | Self::Diff { a: file, .. }) = self;
        if matches!(self, Self::Diff { .. }) && view::is_view(file) {
            return Ok(String::new());
        }
        Ok(Recording::open(file)?.header().game.clone())
    }

    /// Runs the command. Only `info` takes a recording of another game than `G`.
    pub fn run<G: Game>(self) -> Result<(), Failure> {
        match self {
            Self::Verify { file, workers, threads, json } => {
                verify::verify::<G>(&file, workers, threads)?.conclude(json)
            }
            Self::Info { file, json } => info::info(&file)?.conclude(json),
            Self::Dump { file, tick, entity, json } => dump::dump::<G>(&file, tick.map(Tick), entity, json),
            Self::Inputs { file } => inputs::inputs::<G>(&file),
            Self::Diff { a, b, json } if view::is_view(&a) => view::diff(&a, &b)?.conclude(json),
            Self::Diff { a, b, json } => diff::diff::<G>(&a, &b)?.conclude(json),
        }
    }
}

/// What a command found, for people and for scripts.
pub(crate) struct Outcome {
    /// Whether the command exits with 0.
    pub passed: bool,
    pub text: String,
    pub json: serde_json::Value,
}

impl Outcome {
    /// Prints it. The text of one that did not pass is the command's failure.
    pub fn conclude(self, json: bool) -> Result<(), Failure> {
        if json {
            crate::cli::output::print_json(&self.json);
        } else if self.passed {
            crate::cli::output::print(&self.text);
        }
        if self.passed { Ok(()) } else { Err(Failure::new(self.text)) }
    }
}

/// Parses a number of workers.
pub(crate) fn worker_count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=MAX_WORKERS as u64)
}

fn entity_id(text: &str) -> Result<EntityId, &'static str> {
    u64::from_str_radix(text, 16).map(EntityId).map_err(|_| "an entity's id is up to 16 hex digits")
}
