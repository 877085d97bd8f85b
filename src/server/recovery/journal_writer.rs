//! Passing the workers' reports to the state directory, and measuring what checkpoints cost them.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use tickmesh_replay::{Journal, Notice, Snapshot};
use tickmesh_shard_workers::{Parts, Report};
use tickmesh_sim::engine::{Genesis, PendingChange, PendingTable};
use tickmesh_sim::{Game, Tick};

use crate::Failure;
use crate::cli::summary::{Summary, milliseconds, rounded};

/// A server whose disk is this many seconds behind is not ready, and lets nobody join.
const NOT_READY_S: u64 = 3;
/// A server whose disk is this many seconds behind stops, since a crash would undo all that play.
const STOP_S: u64 = 30;
/// How long a stop waits for a disk that does not answer.
const FLUSH_LIMIT: Duration = Duration::from_secs(60);

/// The checkpoints since the measuring window opened.
#[derive(Default)]
struct Costs {
    checkpoints: u64,
    entities: u64,
    longest: Duration,
    /// The latest that a tick with a checkpoint ended, and how many ended after the next was due.
    worst_latency: Duration,
    overruns: u64,
}

pub(crate) struct JournalWriter {
    /// Gone once it has finished.
    journal: Option<Journal>,
    path: PathBuf,
    first_tick: Tick,
    last_tick: Tick,
    tick_hz: u64,
    /// Why writes have stopped, and since when, until a checkpoint succeeds.
    failure: Option<(String, Instant)>,
    /// The checkpoint of a stop, to be written again if the game then stores more items.
    last_checkpoint: Option<Snapshot>,
    pub unsaved_ticks: u64,
    skipped_checkpoints: u64,
    costs: Costs,
}

impl JournalWriter {
    pub(super) fn new(journal: Journal, path: PathBuf, genesis: &Genesis) -> Self {
        Self {
            journal: Some(journal),
            path,
            first_tick: genesis.tick,
            last_tick: genesis.tick,
            tick_hz: genesis.setup.tick_hz.into(),
            failure: None,
            last_checkpoint: None,
            unsaved_ticks: 0,
            skipped_checkpoints: 0,
            costs: Costs::default(),
        }
    }

    /// Saves one tick, whose world hash is `hash`, and whose `changes` have made the `pending` table.
    pub fn take<G: Game>(
        &mut self,
        hash: u64,
        reports: &[Box<Report<G>>],
        changes: &[PendingChange],
        pending: &mut PendingTable,
    ) {
        let Some(journal) = &mut self.journal else { return };
        journal.save_tick(hash, reports.iter().map(|report| report.commands.bytes()), changes);
        (self.last_tick, self.last_checkpoint) = (reports[0].tick, None);
        if reports[0].checkpoint.is_some() {
            let parts = reports.iter().flat_map(|report| &report.checkpoint).flat_map(Parts::iter);
            let owners = reports.iter().flat_map(|report| &report.owners).copied().collect();
            pending.expire(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
            let snapshot = Snapshot::new(reports[0].tick, hash, parts, owners).with_pending(pending);
            self.last_checkpoint = reports[0].closing.then(|| snapshot.clone());
            self.skipped_checkpoints += u64::from(!journal.save_checkpoint(snapshot));
            // The last tick is late by the time that it took to send the players away.
            if !reports[0].closing {
                let (costs, latency) =
                    (&mut self.costs, reports.iter().map(|it| it.latency).max().unwrap_or_default());
                costs.checkpoints += 1;
                costs.entities = reports.iter().map(|report| report.totals.entities).sum();
                costs.longest =
                    reports.iter().map(|it| it.checkpoint_took).fold(costs.longest, Duration::max);
                costs.worst_latency = costs.worst_latency.max(latency);
                costs.overruns += u64::from(latency > Duration::from_secs(1) / self.tick_hz as u32);
            }
        }
    }

    /// Logs what has become of the writes, and has the ticks so far written at once if something `waits` for them.
    pub fn poll(&mut self, waits: bool) {
        let Some(journal) = &self.journal else { return };
        if waits {
            journal.sync();
        }
        self.unsaved_ticks = journal.unsaved_ticks();
        let path = self.path.display();
        match journal.poll_notice() {
            Some(Notice::Stopped(reason)) => {
                log!(
                    "error: the world is not being saved in {path}: {reason}. Nobody can join, the server tries again every \
                     second, and it stops after {STOP_S} s"
                );
                self.failure = Some((reason, self.failure.take().map_or_else(Instant::now, |it| it.1)));
            }
            Some(Notice::Resumed(tick)) => {
                log!("the world is being saved in {path} again, from tick {tick}");
                self.failure = None;
            }
            None => {}
        }
    }

    /// The last tick that is on the disk.
    pub fn durable(&self) -> Tick {
        self.journal.as_ref().map(Journal::durable).unwrap_or_default()
    }

    /// The tick of the newest checkpoint on the disk, and how many have failed or been left out.
    pub fn checkpoints(&self) -> (Tick, u64) {
        let of_journal = |it: &Journal| (it.checkpoint(), it.failed_checkpoints() + self.skipped_checkpoints);
        self.journal.as_ref().map(of_journal).unwrap_or_default()
    }

    fn seconds_behind(&self) -> u64 {
        self.last_tick.since(self.durable()) / self.tick_hz
    }

    /// Why the world is not being saved, if it is not.
    pub fn problem(&self) -> Option<&str> {
        let failure = self.failure.as_ref().map(|(reason, _)| reason.as_str());
        failure.or((self.seconds_behind() >= NOT_READY_S).then_some("the disk does not keep up"))
    }

    /// Whether a checkpoint should be tried now, since only a checkpoint starts the writes again.
    pub fn wants_checkpoint(&self) -> bool {
        self.failure.is_some() && self.last_tick.0.is_multiple_of(self.tick_hz)
    }

    /// The clock counts as well as the ticks, since a full outbox stops those.
    pub fn must_stop(&self) -> bool {
        let failing_s = self.failure.as_ref().map_or(0, |(_, since)| since.elapsed().as_secs());
        self.seconds_behind().max(failing_s) >= STOP_S
    }

    /// Waits until the last tick is on the disk, or cannot be.
    pub fn flush(&mut self) -> Result<(), Failure> {
        if self.journal.take_if(|journal| !journal.flush(FLUSH_LIMIT)).is_some() {
            return Err(self.unsaved("the disk does not answer"));
        }
        Ok(())
    }

    /// Writes a stop's checkpoint again, with the `pending` table as it is now.
    pub fn save_pending(&mut self, pending: &PendingTable) {
        if let Some((journal, snapshot)) = self.journal.as_mut().zip(self.last_checkpoint.take()) {
            journal.save_checkpoint(snapshot.with_pending(pending));
        }
    }

    fn unsaved(&self, cause: impl std::fmt::Display) -> Failure {
        failure!("the last ticks are not in {}: {cause}", self.path.display())
    }

    /// Starts measuring anew.
    pub fn open_window(&mut self) {
        self.costs = Costs::default();
    }

    /// Waits until all is on the disk.
    pub fn finish(&mut self) -> Result<(), Failure> {
        self.journal.take().map_or(Ok(()), Journal::finish).map_err(|error| self.unsaved(error))
    }

    pub fn summarise(&self, summary: &mut Summary) {
        let Costs { checkpoints, entities, longest, worst_latency, overruns } = self.costs;
        let (longest, worst_latency) = (milliseconds(longest), milliseconds(worst_latency));
        summary.line(
            "state",
            format!(
                "{checkpoints} checkpoints of {entities} entities, {longest:.2} ms at most; their ticks took up to \
                 {worst_latency:.2} ms, and {overruns} ran into the next; {} ticks not saved",
                self.unsaved_ticks
            ),
        );
        summary.set("resumed_tick", self.first_tick.0);
        summary.set("checkpoints", checkpoints);
        summary.set("checkpoint_entities", entities);
        summary.set("checkpoint_max_ms", rounded(longest, 2));
        summary.set("checkpoint_tick_max_ms", rounded(worst_latency, 2));
        summary.set("checkpoint_overruns", overruns);
        summary.set("checkpoints_skipped", self.skipped_checkpoints);
        summary.set("ticks_unsaved", self.unsaved_ticks);
    }
}
