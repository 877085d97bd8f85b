//! Reading a state directory: the newest sound checkpoint, and then its log.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use tickmesh_replay::{Entry, Error, Reader, Salvage, Segment, Sidecar, TickEntry};
use tickmesh_shard_workers::Cluster;
use tickmesh_sim::engine::{Action, Envelope, Genesis, Owner, PendingTable, Record, Rules, Shard, Upgrade};
use tickmesh_sim::schema::BitBuffer;
use tickmesh_sim::{Game, Setup, Tick};

use crate::tools::replay::panics::guard;
use crate::tools::replay::text::printable;

/// A world at the last tick that reached its state directory.
pub struct SavedWorld<G: Game> {
    /// What it was set up with. The tick is the last that was saved.
    pub genesis: Genesis,
    /// Whose the avatars are, in order of avatar.
    pub owners: Vec<Owner>,
    /// A sentence for each way in which it is not the world that was saved: by damage, or a changed game.
    pub warnings: Vec<String>,
    pub(crate) pending: PendingTable,
    pub(super) tokens_since: Option<Duration>,
    pub(super) segment: u64,
    /// How long the world has stood still. It is zero if its directory does not say.
    pub(crate) downtime: Duration,
    world: Cluster<G>,
    /// If the log goes on and cannot be followed: the last tick that can, and a sentence with the cause and a remedy.
    divergence: Option<(Tick, String)>,
}

impl<G: Game> SavedWorld<G> {
    /// The last tick that was saved.
    pub fn tick(&self) -> Tick {
        self.genesis.tick
    }

    /// The world hash.
    pub fn hash(&self) -> u64 {
        self.world.hash()
    }

    /// Every entity, in order of id.
    pub fn entities(&self) -> impl Iterator<Item = &Record<G::Entity>> {
        self.world.entities().into_iter()
    }

    /// Every effect in flight, be it to its target or back to its source.
    pub fn pending_effects(&self) -> impl Iterator<Item = &Envelope<G::Effect>> {
        self.world.shards().flat_map(Shard::pending_effects)
    }

    /// The game that the world was read with.
    pub(crate) fn rules(&self) -> &Rules<G> {
        self.world.shards().next().expect("a world has a shard").rules()
    }

    /// The world as the parts of a checkpoint.
    pub fn parts(&self) -> Vec<Vec<u8>> {
        self.parts_for(&self.genesis)
    }

    /// The same, for a server that goes on with the longest rewind of `genesis`.
    pub(super) fn parts_for(&self, genesis: &Genesis) -> Vec<Vec<u8>> {
        let part = |shard: &Shard<G>| {
            let mut buffer = BitBuffer::default();
            shard.save_for(genesis, &mut buffer);
            buffer.bytes().to_vec()
        };
        self.world.shards().map(part).collect()
    }
}

/// Why a state directory gives no world. Each holds a sentence that names the file and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StateError {
    /// It is of another game or format, this build would lose a value of it, or its log cannot be followed to the end.
    #[error("{0}")]
    Incompatible(String),
    /// It cannot be read, or no segment is sound.
    #[error("{0}")]
    Unreadable(String),
}

/// Reads the world in a state directory, if there is one. It locks and changes nothing, and calls no
/// [`Game::persist`], so a server may be using the directory meanwhile.
///
/// # Errors
/// If the directory holds a world that cannot be rebuilt.
pub fn read_state<G: Game>(directory: &Path) -> Result<Option<SavedWorld<G>>, StateError> {
    read_state_for(directory, &Successor::default())
}

/// What the server that goes on from a saved world is set up with, and has been told.
#[derive(Clone, Default)]
pub(crate) struct Successor {
    pub setup: Option<Setup>,
    pub accepts_content: bool,
    /// It gives up the rest of a log that can be followed up to one of these ticks.
    pub discard_after: Vec<u64>,
}

impl Successor {
    /// The game for a world that was saved with `genesis`. Its log needs the settings that it was written with, unless
    /// those name content that has been replaced or moved. `genesis` then takes the successor's.
    fn rules<G: Game>(&self, genesis: &mut Genesis) -> Result<Rules<G>, String> {
        let Some(Setup { settings, content, .. }) = &self.setup else { return genesis.rules() };
        if let (Err(difference), false) = (genesis.setup.check_content(content), self.accepts_content) {
            return Err(format!(
                "{difference}. Put the world's content back, or give --accept-content to go on with this"
            ));
        }
        genesis.rules().or_else(|_| {
            (genesis.setup.settings, genesis.setup.content) = (settings.clone(), content.clone());
            genesis.rules()
        })
    }
}

/// Like [`read_state`], for the server that goes on from there.
pub(crate) fn read_state_for<G: Game>(
    directory: &Path,
    successor: &Successor,
) -> Result<Option<SavedWorld<G>>, StateError> {
    let mut faults = Vec::new();
    let segments = Segment::list(directory).map_err(|error| unreadable(directory, error))?;
    for count in 1..=segments.len() {
        match read_reproduced(&segments[..count], successor) {
            Ok(mut saved) => {
                let fallback = |fault| format!("{fault}; going on from the segment before it");
                saved.warnings.splice(..0, faults.into_iter().map(fallback));
                return Ok(Some(saved));
            }
            Err(StateError::Unreadable(fault)) => faults.push(fault),
            // An older segment would put the world back for no fault of the newer.
            Err(StateError::Incompatible(reason)) => {
                faults.push(reason);
                return Err(StateError::Incompatible(faults.join("; ")));
            }
        }
    }
    if faults.is_empty() {
        return Ok(None);
    }
    Err(StateError::Unreadable(format!(
        "no world can be restored from {}: {}. Put a backup there, or use an empty directory for a new world",
        directory.display(),
        faults.join("; ")
    )))
}

fn describe(path: &Path, what: impl Display) -> String {
    format!("{}: {}", path.display(), printable(&what.to_string()))
}

fn unreadable(path: &Path, error: impl Display) -> StateError {
    StateError::Unreadable(describe(path, error))
}

fn classify(path: &Path, error: Error) -> StateError {
    match error {
        // No checksum covers the version. A release that is so much later has another recording format too.
        Error::OtherSidecarVersion(version) if (version ^ Sidecar::VERSION).is_power_of_two() => {
            unreadable(path, error)
        }
        Error::OtherVersion(_) | Error::OtherSidecarVersion(_) | Error::OtherGame { .. } => {
            StateError::Incompatible(format!("{}: {error}", path.display()))
        }
        _ => unreadable(path, error),
    }
}

fn refuse_losses<G: Game>(path: &Path, upgrade: &Upgrade<G>) -> Result<(), StateError> {
    let losses = upgrade.losses().join("; ");
    if losses.is_empty() {
        return Ok(());
    }
    let remedy = "Start the build that saved the world, or declare each change in the game's types with \
                  #[stored(was = ..)], #[stored(convert = ..)] or #[stored(removed = ..)]";
    Err(StateError::Incompatible(describe(
        path,
        format!("this build would lose saved values: {losses}. {remedy}"),
    )))
}

/// Reads the oldest of `segments` and follows their logs, to the end or to a tick after which `successor` discards.
fn read_reproduced<G: Game>(
    segments: &[Segment],
    successor: &Successor,
) -> Result<SavedWorld<G>, StateError> {
    let (segment, newer) = segments.split_last().expect("there is a segment");
    let (path, mut saved) = (&segment.recording, read_segment(segment, newer, successor, Tick::NEVER)?);
    if let Some((last, _)) = saved.divergence.take_if(|(last, _)| successor.discard_after.contains(&last.0)) {
        saved = read_segment(segment, newer, successor, last)?;
        saved.warnings.push(describe(path, format!("what follows tick {last} is discarded")));
    }
    let Some((last, cause)) = &saved.divergence else { return Ok(saved) };
    let reason = format!("{cause}. Or give --discard-after {last}, and lose the later ticks");
    Err(StateError::Incompatible(describe(path, reason)))
}

/// Reads a segment. Runs its log, and what is sound in the `newer` ones, no further than the tick `last`.
fn read_segment<G: Game>(
    segment: &Segment,
    newer: &[Segment],
    successor: &Successor,
    last: Tick,
) -> Result<SavedWorld<G>, StateError> {
    let path = &segment.recording;
    let incompatible = |reason: String| StateError::Incompatible(describe(path, reason));
    let mut reader = Reader::open(path).map_err(|error| classify(path, error))?;
    if let Err(error @ Error::OtherGame { .. }) = reader.header().check::<G>() {
        return Err(classify(path, error));
    }
    let sidecar = Sidecar::read(&segment.sidecar).map_err(|error| classify(&segment.sidecar, error))?;
    let mut genesis = reader.header().genesis.clone();
    if sidecar.tick != genesis.tick {
        return Err(unreadable(&segment.sidecar, "it belongs to another recording"));
    }
    let rules = guard(genesis.tick, || successor.rules::<G>(&mut genesis)).flatten().map_err(incompatible)?;
    let upgrade = Upgrade::<G>::new(&sidecar.schema).map_err(incompatible)?;

    let world = match sidecar.hash.and_then(|_| reader.next()) {
        None if sidecar.hash.is_none() => Cluster::new(&rules, &genesis, 1),
        Some(Ok(Entry::Checkpoint(checkpoint))) => {
            let restore = || {
                let parts = checkpoint.parts().into_iter().map(|part| upgrade.part(part, &rules, &genesis));
                let parts = parts.collect::<Result<Vec<_>, _>>()?;
                let parts: Vec<_> = parts.iter().map(Vec::as_slice).collect();
                Cluster::restore(&rules, &genesis, 1, genesis.tick, &parts)
            };
            let restored = guard(genesis.tick, restore).map_err(incompatible)?;
            restored.map_err(|error| unreadable(path, format!("its checkpoint does not restore: {error}")))?
        }
        Some(Err(error)) => return Err(unreadable(path, error)),
        _ => return Err(unreadable(path, "it does not begin with its checkpoint")),
    };
    refuse_losses(path, &upgrade)?;
    if !upgrade.is_needed() && sidecar.hash.is_some_and(|hash| hash != world.hash()) {
        let cause = "a hand-written `Data` packs differently. Start the build that saved the world";
        return Err(incompatible(format!("this build reads another world from the checkpoint: {cause}")));
    }
    let mut pending = PendingTable::default();
    pending
        .apply_packed(&sidecar.pending)
        .map_err(|_| unreadable(&segment.sidecar, "its pending table cannot be read"))?;
    let mut saved = SavedWorld {
        genesis,
        pending,
        owners: sidecar.owners,
        tokens_since: sidecar.tokens_since,
        warnings: Vec::new(),
        segment: segment.number,
        downtime: Duration::ZERO,
        world,
        divergence: None,
    };
    if upgrade.is_needed() {
        saved.warnings.push(describe(path, "the game's types have changed, and what is new has its default"));
    }
    let mut damage = None;
    let entries = reader.map_while(|entry| entry.map_err(|error| damage = Some(error)).ok());
    let ticks = entries.filter_map(|entry| if let Entry::Tick(tick) = entry { Some(tick) } else { None });
    saved.run_log(path, ticks, &upgrade, last)?;
    if let Some(Error::Io(error)) = damage {
        return Err(unreadable(path, error));
    }
    saved.warnings.extend(damage.as_ref().map(|damage| describe(path, damage)));
    for damaged in damage.map(|_| segment).into_iter().chain(newer.iter().rev()) {
        saved.run_damaged_log(&damaged.recording, &upgrade, last)?;
    }
    if saved.divergence.is_none() {
        upgrade
            .pending(&mut saved.pending)
            .map_err(|_| unreadable(path, "a pending effect cannot be read"))?;
        saved.finish().map_err(incompatible)?;
    }
    if let Some(began) = sidecar.began {
        let played = Duration::from_secs(saved.world.tick().since(sidecar.tick))
            / u32::from(saved.genesis.setup.tick_hz);
        let unheard = if played.is_zero() { sidecar.downtime } else { Duration::ZERO };
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        saved.downtime = now.saturating_sub(began + played) + unheard;
    }
    refuse_losses(path, &upgrade).map(|()| saved)
}

impl<G: Game> SavedWorld<G> {
    /// Runs the ticks that follow the world's, up to `last`, a gap, or the first that misses its hash.
    fn run_log(
        &mut self,
        path: &Path,
        ticks: impl Iterator<Item = TickEntry>,
        upgrade: &Upgrade<G>,
        last: Tick,
    ) -> Result<(), StateError> {
        let (first, world) = (self.world.tick(), &mut self.world);
        for entry in ticks.skip_while(|entry| entry.tick <= first) {
            if entry.tick > last || entry.tick != world.tick() + 1 {
                break;
            }
            let commands = guard(entry.tick, || upgrade.commands(entry.command_bytes()))
                .map_err(|panic| StateError::Incompatible(describe(path, panic)))?
                .map_err(|error| unreadable(path, format!("a command cannot be read: {error}")))?;
            self.pending
                .apply_packed(&entry.pending)
                .map_err(|_| unreadable(path, "a change to its pending table cannot be read"))?;
            for command in &commands {
                let client_id = match &command.action {
                    Action::Join(join) => Some(join.client_id),
                    Action::Arrive(entity) => entity.client_id,
                    _ => None,
                };
                self.owners.extend(client_id.map(|client_id| Owner { client_id, avatar: command.entity }));
            }
            let cause = match guard(entry.tick, || world.step(commands).is_ok()) {
                Ok(true) if world.hash() == entry.hash => continue,
                Ok(_) if upgrade.is_needed() => "the game's types have changed".to_owned(),
                Ok(_) => "the game's rules have changed, or it is not deterministic".to_owned(),
                Err(panic) => panic,
            };
            let last = entry.tick.back(1);
            let reason = format!(
                "this build does not reproduce the log after tick {last}: {cause}. Start the build that wrote the \
                 log and stop it, which leaves a checkpoint and no log"
            );
            self.divergence = Some((last, reason));
            break;
        }
        Ok(())
    }

    /// Runs what is sound in a damaged recording. A torn last frame costs nothing, since it was never synced. Any
    /// other lost tick may have had saves, and going on from before it could double them.
    fn run_damaged_log(&mut self, path: &Path, upgrade: &Upgrade<G>, last: Tick) -> Result<(), StateError> {
        if self.divergence.is_some() || self.world.tick() >= last {
            return Ok(());
        }
        let salvage = Salvage::read(path).map_err(|error| unreadable(path, error))?;
        self.run_log(path, salvage.ticks.into_iter(), upgrade, last)?;
        let reached = self.world.tick();
        if reached < last && salvage.last_tick.is_none_or(|written| written > reached) {
            let reason = format!(
                "the log after tick {reached} is lost, since {} is damaged or missing, and the game may have stored \
                 saves from that time. Put a backup there",
                path.display()
            );
            self.divergence.get_or_insert((reached, reason));
        }
        Ok(())
    }

    /// Brings the rest in line with the world, once the log has run.
    fn finish(&mut self) -> Result<(), String> {
        let mut owners: BTreeMap<_, _> = self.owners.iter().map(|it| (it.avatar, it.client_id)).collect();
        owners
            .retain(|&avatar, _| self.world.shards().any(|shard| shard.store().find_owned(avatar).is_some()));
        self.owners = owners.into_iter().map(|(avatar, client_id)| Owner { client_id, avatar }).collect();
        self.genesis.tick = self.world.tick();
        self.pending.check::<G>()
    }
}
