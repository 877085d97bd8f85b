//! Passing the workers' reports to the state directory, and measuring what checkpoints cost them.

use std::path::PathBuf;
use std::time::Duration;

use tickmesh_replay::{Journal, Notice, Snapshot};
use tickmesh_shard_workers::{Parts, Report};
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{Game, Tick};

use crate::summary::{Summary, milliseconds, rounded};
use crate::{Failure, output};

/// The checkpoints since the ledger's window opened.
#[derive(Default)]
struct Costs {
    checkpoints: u64,
    entities: u64,
    longest: Duration,
    /// The latest that a tick with a checkpoint ended, and how many ended after the next was due.
    worst_latency: Duration,
    overruns: u64,
}

pub(crate) struct Keeper {
    /// Gone once it has finished.
    journal: Option<Journal>,
    path: PathBuf,
    first_tick: Tick,
    period: Duration,
    pub unsaved_ticks: u64,
    skipped_checkpoints: u64,
    costs: Costs,
}

impl Keeper {
    pub(super) fn new(journal: Journal, path: PathBuf, genesis: &Genesis) -> Self {
        let period = Duration::from_secs(1) / genesis.setup.tick_hz.into();
        Self {
            journal: Some(journal),
            path,
            first_tick: genesis.tick,
            period,
            unsaved_ticks: 0,
            skipped_checkpoints: 0,
            costs: Costs::default(),
        }
    }

    /// Saves one tick, whose world hash is `hash`.
    pub fn take<G: Game>(&mut self, hash: u64, reports: &[Box<Report<G>>]) {
        let Some(journal) = &mut self.journal else { return };
        journal.save_tick(hash, reports.iter().map(|report| report.commands.bytes()));
        if reports[0].checkpoint.is_some() {
            let parts = reports.iter().flat_map(|report| &report.checkpoint).flat_map(Parts::iter);
            let owners = reports.iter().flat_map(|report| &report.owners).copied().collect();
            let snapshot = Snapshot::new(reports[0].tick, hash, parts, owners);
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
                costs.overruns += u64::from(latency > self.period);
            }
        }
        self.unsaved_ticks = journal.unsaved_ticks();
        let path = self.path.display();
        match journal.poll_notice() {
            Some(Notice::Stopped(reason)) => output::log(&format!(
                "error: the world is not being saved in {path}, and the game goes on; each checkpoint tries again: {reason}"
            )),
            Some(Notice::Resumed(tick)) => {
                output::log(&format!("the world is being saved in {path} again, from tick {tick}"))
            }
            None => {}
        }
    }

    /// The last tick that is on the disk.
    pub fn durable(&self) -> Tick {
        self.journal.as_ref().map(Journal::durable).unwrap_or_default()
    }

    /// Starts measuring anew.
    pub fn open_window(&mut self) {
        self.costs = Costs::default();
    }

    /// Waits until all is on the disk.
    pub fn finish(&mut self) -> Result<(), Failure> {
        let outcome = self.journal.take().map_or(Ok(()), Journal::finish);
        outcome.map_err(|error| {
            Failure::new(format!("the last ticks are not in {}: {error}", self.path.display()))
        })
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
