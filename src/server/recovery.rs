//! Crash recovery: starting a node from its state directory, and keeping that current.

mod journal_writer;
mod saved;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::value_parser;
use tickmesh_pmd::Port;
use tickmesh_replay::{Journal, Segment, Snapshot, StateDirectory};
use tickmesh_shard_workers::{Settings, Worker};
use tickmesh_sim::engine::{Genesis, Owner, PendingTable};
use tickmesh_sim::{Downtime, Game};

pub(crate) use self::journal_writer::JournalWriter;
pub use self::saved::{SavedWorld, StateError, read_state};
pub(crate) use self::saved::{Successor, read_state_for};
use crate::cli::options::WorldOptions;
use crate::server::runtime::CorePlacement;
use crate::server::sinks::ReportSinks;
use crate::{Failure, cli};

const DEFAULT_GRACE_S: u32 = 60;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Recovery")]
pub(crate) struct StateOptions {
    /// Keep the world in this directory, and go on from what is there
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Fail, in place of starting a new world, if --state-dir holds none
    #[arg(long)]
    pub resume: bool,
    /// How long after a restart an avatar waits for its player. With 0, avatars also leave when the server stops
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_GRACE_S, value_parser = value_parser!(u32).range(0..=2_592_000))]
    rejoin_grace: u32,
    /// If this build reproduces a crashed server's log only up to this tick, go on from there and lose the rest
    #[arg(long, value_name = "TICK", value_delimiter = ',')]
    discard_after: Vec<u64>,
    /// Go on with a stored world though the game's level or other content has changed
    #[arg(long)]
    accept_content: bool,
    #[arg(skip)]
    is_node: bool,
}

/// A locked state directory, and the world in it.
pub(crate) struct Recovery {
    directory: StateDirectory,
    restored: Option<Restored>,
}

struct Restored {
    segment: u64,
    hash: u64,
    parts: Vec<Vec<u8>>,
    owners: Vec<Owner>,
    pending: PendingTable,
    downtime: Duration,
}

impl StateOptions {
    /// For a benchmark, which must not play in a world that someone wants to keep.
    pub fn for_new_world(state_dir: Option<&Path>) -> Result<Self, Failure> {
        if let Some(path) = state_dir
            && !Segment::list(path).map_err(|error| unusable(path, error))?.is_empty()
        {
            let path = path.display();
            return Err(usage!("{path} holds a world: give a benchmark an empty directory"));
        }
        Ok(Self {
            state_dir: state_dir.map(Path::to_owned),
            resume: false,
            rejoin_grace: DEFAULT_GRACE_S,
            discard_after: Vec::new(),
            accept_content: false,
            is_node: false,
        })
    }

    /// For one run of a node of a mesh, which starts empty in a `directory` of its own.
    pub fn for_node(&self, directory: &Path) -> Self {
        Self { state_dir: Some(directory.to_owned()), resume: false, is_node: true, ..self.clone() }
    }

    /// How a server with `settings` reads a saved world.
    pub fn successor(&self, settings: &Settings) -> Successor {
        let (setup, discard_after) = (Some(settings.genesis.setup.clone()), self.discard_after.clone());
        Successor { setup, accepts_content: self.accept_content, discard_after }
    }

    /// Checks the flags and adds them to `settings`. It touches no file.
    pub fn apply(&self, world: &WorldOptions, settings: &mut Settings) -> Result<(), Failure> {
        match self.state_dir {
            None if self.resume => Err(Failure::usage("--resume needs --state-dir, to resume from")),
            None => Ok(()),
            Some(_) if settings.rooms.is_some() => {
                Err(Failure::usage("--state-dir keeps a shared world, and cannot keep rooms: leave it out"))
            }
            Some(_) => {
                settings.journal = Some(world.checkpoint_ticks());
                settings.rejoin_grace = Some(Duration::from_secs(self.rejoin_grace.into()));
                Ok(())
            }
        }
    }

    /// Locks the directory, if there is one. If it holds a world, `settings` then start from its generator and tick.
    pub fn open<G: Game>(
        &self,
        world: &WorldOptions,
        settings: &mut Settings,
    ) -> Result<Option<Recovery>, Failure> {
        let Some(path) = &self.state_dir else { return Ok(None) };
        let nothing = || failure!("--resume was given, and {} holds no world", path.display());
        if self.resume && !path.exists() {
            return Err(nothing());
        }
        if crate::server::mesh::world_id::is_shared(path) {
            return Err(usage!("{} holds a mesh's world: give --etcd", path.display()));
        }
        let directory = StateDirectory::lock(path).map_err(|error| unusable(path, error))?;
        let saved = read_state_for::<G>(path, &self.successor(settings)).map_err(|error| match error {
            StateError::Incompatible(_) => Failure::usage(error),
            StateError::Unreadable(_) => Failure::new(error),
        })?;
        let Some(saved) = saved else {
            if self.resume {
                return Err(nothing());
            }
            if !self.is_node {
                log_new_world(path);
            }
            return Ok(Some(Recovery { directory, restored: None }));
        };
        let seed = world.seed.unwrap_or(saved.genesis.seed);
        check_same_world(path, &saved.genesis, &Genesis { seed, ..settings.genesis.clone() })?;
        saved.warnings.iter().for_each(|warning| log!("warning: {warning}"));
        if !saved.warnings.is_empty() {
            let copy = directory.keep_copy().map_err(|error| unusable(path, error))?;
            log!("the state as it was is kept in {}", copy.display());
        }
        log!(
            "resumed {} at tick {} with hash {:016x}: {} entities, of which {} wait for their players",
            path.display(),
            saved.tick(),
            saved.hash(),
            saved.entities().count(),
            saved.owners.len(),
        );
        let Genesis { setup, max_rewind_ms, .. } = settings.genesis.clone();
        settings.genesis = Genesis { setup, max_rewind_ms, ..saved.genesis.clone() };
        settings.tokens_since = saved.tokens_since.unwrap_or(settings.tokens_since);
        // A world that has not had its first tick has yet to be populated.
        let restored = (saved.tick().0 > 0).then(|| Restored {
            segment: saved.segment,
            hash: saved.hash(),
            parts: saved.parts_for(&settings.genesis),
            owners: saved.owners,
            pending: saved.pending,
            downtime: saved.downtime,
        });
        Ok(Some(Recovery { directory, restored }))
    }
}

impl Recovery {
    /// Gives the workers the saved world, and has `sinks` save what becomes of it.
    pub fn start<G: Game, P: Port>(
        self,
        Settings { genesis, tokens_since, .. }: &Settings,
        workers: &mut [Worker<G, P>],
        placement: &CorePlacement,
        sinks: &mut ReportSinks<G>,
    ) -> Result<(), Failure> {
        let (path, mut start) = (self.directory.path().to_owned(), None);
        let mut table = PendingTable::default();
        if let Some(Restored { segment, hash, parts, owners, pending, downtime }) = self.restored {
            let heard = Downtime::new(downtime, (downtime * genesis.setup.tick_hz.into()).as_secs());
            let parts: Vec<_> = parts.iter().map(Vec::as_slice).collect();
            for (number, worker) in workers.iter_mut().enumerate() {
                placement.visit(number);
                worker.restore(&parts, &owners, &pending, heard).map_err(|error| unusable(&path, error))?;
            }
            placement.step_aside();
            sinks.record_start(genesis.tick, &parts);
            start = Some((
                segment,
                Snapshot::new(genesis.tick, hash, parts.into_iter(), owners)
                    .with_pending(&pending)
                    .after(downtime),
            ));
            table = pending;
        }
        sinks.start_log(genesis.tick, table);
        let journal = Journal::start::<G>(self.directory, genesis, cli::version(), *tokens_since, start);
        sinks.journal_writer =
            Some(JournalWriter::new(journal.map_err(|error| unusable(&path, error))?, path, genesis));
        Ok(())
    }
}

/// Gives the absolute path, since a relative one names another directory when the server starts elsewhere.
pub(crate) fn log_new_world(directory: &Path) {
    let directory = directory.canonicalize().unwrap_or_else(|_| directory.to_owned());
    log!("starting a new world in {}", directory.display());
}

fn unusable(path: &Path, error: impl Display) -> Failure {
    failure!("cannot use the state directory {}: {error}", path.display())
}

fn check_same_world(path: &Path, saved: &Genesis, wanted: &Genesis) -> Result<(), Failure> {
    let flags = |Genesis { setup, seed, key: _, tick: _, max_rewind_ms: _ }: &Genesis| {
        [
            format!("--workload {}", setup.workload),
            format!("--players {}", setup.players),
            format!("--tick-hz {}", setup.tick_hz),
            format!("--seed {seed}"),
        ]
    };
    let pairs = flags(saved).into_iter().zip(flags(wanted));
    let (saved, wanted): (Vec<_>, Vec<_>) = pairs.filter(|(saved, wanted)| saved != wanted).unzip();
    if saved.is_empty() {
        return Ok(());
    }
    Err(usage!(
        "the world in {} was set up with {}, not {}: use the same, or an empty directory for a new world",
        path.display(),
        saved.join(" "),
        wanted.join(" "),
    ))
}
