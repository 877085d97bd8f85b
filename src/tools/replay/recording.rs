//! A recording being read, and the worlds that come of it. Every failure names the file.

use std::fmt::Display;
use std::path::Path;

use tickmesh_replay::{Checkpoint, Ending, Entry, Header, Reader, TickEntry};
use tickmesh_shard_workers::Cluster;
use tickmesh_sim::engine::{Command, Rules};
use tickmesh_sim::{EntityId, Game, Tick};

use super::panics::guard;
use super::text::printable;
use crate::Failure;

pub(super) struct Recording<'a> {
    path: &'a Path,
    reader: Reader,
    outline: Outline,
}

/// What a recording holds, as far as it has been read.
pub(super) struct Outline {
    pub genesis_tick: Tick,
    pub last_tick: Tick,
    pub last_hash: Option<u64>,
    pub checkpoints: Vec<Tick>,
    pub cut_off: bool,
    pub bytes: u64,
}

/// A world rebuilt from a recording.
pub(super) struct Rebuilt<G: Game> {
    pub world: Cluster<G>,
    /// Whether it has the hash that was recorded for its tick.
    pub faithful: bool,
}

impl Outline {
    pub fn ticks(&self) -> u64 {
        self.last_tick.since(self.genesis_tick)
    }

    /// A sentence on a line of its own if the file is cut off, or nothing.
    pub fn cut_off_note(&self, path: &Path) -> String {
        if !self.cut_off {
            return String::new();
        }
        format!("\n{} is cut off: its last whole frame ends with tick {}", path.display(), self.last_tick)
    }
}

impl<'a> Recording<'a> {
    /// Opens a recording of any game.
    pub fn open(path: &'a Path) -> Result<Self, Failure> {
        let reader = Reader::open(path).map_err(|error| failure(path, error))?;
        let tick = reader.header().genesis.tick;
        let outline = Outline {
            genesis_tick: tick,
            last_tick: tick,
            last_hash: None,
            checkpoints: Vec::new(),
            cut_off: false,
            bytes: 0,
        };
        Ok(Self { path, reader, outline })
    }

    /// Opens a recording of `G`.
    pub fn open_as<G: Game>(path: &'a Path) -> Result<Self, Failure> {
        let recording = Self::open(path)?;
        recording.header().check::<G>().map_err(|error| recording.failure(error))?;
        Ok(recording)
    }

    pub fn header(&self) -> &Header {
        self.reader.header()
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>, Failure> {
        let entry = self.reader.next().transpose().map_err(|error| self.failure(error))?;
        let outline = &mut self.outline;
        match &entry {
            Some(Entry::Tick(entry)) => {
                (outline.last_tick, outline.last_hash) = (entry.tick, Some(entry.hash))
            }
            Some(Entry::Checkpoint(checkpoint)) => outline.checkpoints.push(checkpoint.tick),
            None => outline.cut_off = self.reader.ending() == Some(Ending::CutOff),
        }
        outline.bytes = self.reader.bytes();
        Ok(entry)
    }

    /// The first tick later than `tick` that has not been read.
    pub fn next_tick_after(&mut self, tick: Tick) -> Result<Option<TickEntry>, Failure> {
        loop {
            match self.next_entry()? {
                Some(Entry::Tick(entry)) if entry.tick > tick => return Ok(Some(entry)),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    /// Reads what is left.
    pub fn finish(mut self) -> Result<Outline, Failure> {
        while self.next_entry()?.is_some() {}
        Ok(self.outline)
    }

    pub fn rules<G: Game>(&self) -> Result<Rules<G>, Failure> {
        let genesis = &self.header().genesis;
        let rules = guard(genesis.tick, || genesis.rules()).flatten();
        rules.map_err(|error| self.failure(format!("its world cannot be built: {}", printable(&error))))
    }

    pub fn restore<G: Game>(
        &self,
        rules: &Rules<G>,
        checkpoint: &Checkpoint,
        workers: usize,
    ) -> Result<Cluster<G>, Failure> {
        let (genesis, tick) = (&self.header().genesis, checkpoint.tick);
        guard(tick, || Cluster::restore(rules, genesis, workers, tick, &checkpoint.parts()))
            .and_then(|restored| restored.map_err(|malformed| malformed.to_string()))
            .map_err(|error| self.failure(format!("the checkpoint of tick {tick} does not restore: {error}")))
    }

    /// Passes each command of `entry` to `take`, and keeps none, so that a long list costs no memory here.
    pub fn with_commands<G: Game, T>(
        &self,
        entry: &TickEntry,
        take: impl FnOnce(&mut dyn Iterator<Item = Command<G>>) -> T,
    ) -> Result<T, Failure> {
        let mut sound = true;
        let mut commands = entry.commands().map_while(|command| command.inspect_err(|_| sound = false).ok());
        let taken = guard(entry.tick, move || take(&mut commands)).map_err(|error| self.failure(error))?;
        if !sound {
            return Err(self.failure(format!("tick {} holds a command that cannot be read", entry.tick)));
        }
        Ok(taken)
    }

    /// Runs one tick. Returns an entity whose command did not fit the world, if there was one.
    pub fn step<G: Game>(
        &self,
        world: &mut Cluster<G>,
        entry: &TickEntry,
    ) -> Result<Option<EntityId>, Failure> {
        self.with_commands(entry, |commands| world.step(commands).err())
    }

    /// The world at `tick`, which `outline` must cover, run from the nearest checkpoint.
    pub fn rebuild<G: Game>(path: &'a Path, outline: &Outline, tick: Tick) -> Result<Rebuilt<G>, Failure> {
        let mut recording = Self::open_as::<G>(path)?;
        let rules = recording.rules::<G>()?;
        let start = outline.checkpoints.iter().copied().rfind(|&checkpoint| checkpoint <= tick);
        let mut world = start.is_none().then(|| Cluster::new(&rules, &recording.header().genesis, 1));
        loop {
            if let Some(world) = world.take_if(|world| world.tick() == tick) {
                let faithful = recording.outline.last_hash.is_none_or(|hash| hash == world.hash());
                return Ok(Rebuilt { world, faithful });
            }
            match (recording.next_entry()?, &mut world) {
                (Some(Entry::Tick(entry)), Some(world)) => drop(recording.step(world, &entry)?),
                (Some(Entry::Checkpoint(checkpoint)), None) if Some(checkpoint.tick) == start => {
                    world = Some(recording.restore(&rules, &checkpoint, 1)?);
                }
                (Some(_), _) => {}
                (None, _) => return Err(recording.failure("it changed while it was being read")),
            }
        }
    }

    fn failure(&self, error: impl Display) -> Failure {
        failure(self.path, error)
    }
}

fn failure(path: &Path, error: impl Display) -> Failure {
    failure!("{}: {error}", path.display())
}
