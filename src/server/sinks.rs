//! Where the workers' reports go: the totals, the recording, the state directory and the game's outbox.

mod matches;

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use tickmesh_replay::Recorder;
use tickmesh_shard_workers::{Inbox, Interruption, Monitor, Parts, Settings, Totals};
use tickmesh_sim::engine::{PendingTable, Rules};
use tickmesh_sim::{Game, Tick};

use self::matches::Matches;
pub(crate) use self::matches::RecordOptions;
use crate::server::desyncs::DesyncFolder;
use crate::server::outbox::Outbox;
use crate::server::recovery::JournalWriter;
use crate::{Failure, cli};

/// How long a stop waits for the game to store one more item: if the rest stay in a state directory, and if not.
const KEPT_ITEM_WAIT: Duration = Duration::from_secs(5);
const LAST_ITEM_WAIT: Duration = Duration::from_secs(30);
/// A second signal ends the process after a second, so the items that have no other copy are in a file by then.
const LIST_ITEMS_AFTER: Duration = Duration::from_millis(100);
/// The longest tick latency that is told apart from longer ones.
const MAX_LATENCY_US: u64 = 60_000_000;

/// What has been measured since a moment.
pub(crate) struct Window {
    pub began: Duration,
    /// Each worker's totals then.
    pub before: Vec<Totals>,
    pub ticks: u64,
    pub latency_us: Histogram<u64>,
    pub max_update_age: Duration,
    pub fewest_players: u64,
}

impl Window {
    fn new(began: Duration, before: Vec<Totals>) -> Self {
        let latency_us = Histogram::new_with_max(MAX_LATENCY_US, 3).expect("the bounds are valid");
        Self { began, before, ticks: 0, latency_us, max_update_age: Duration::ZERO, fewest_players: u64::MAX }
    }
}

/// What a node that keeps its state has logged. A [`JournalWriter`] writes it to the disk, or a simulation pretends to.
#[derive(Default)]
pub(crate) struct Log {
    pub pending: PendingTable,
    /// The last tick that is on the disk.
    pub durable: Tick,
    pub cannot_save: bool,
    /// Whether something waits for the ticks so far to be on the disk.
    pub wants_sync: bool,
}

/// What the sinks keep for the admin server.
#[derive(Default)]
pub(crate) struct ForAdmin {
    /// Why the recording has stopped, if it has.
    pub recording_failure: Option<String>,
    /// The last tick that had a checkpoint.
    pub checkpoint: Option<Tick>,
    /// Whether the node is sending its players away.
    pub is_closing: bool,
    /// Each tick's latency, if an admin server keeps taking them.
    pub latencies: Option<Vec<Duration>>,
}

pub(crate) struct ReportSinks<G: Game> {
    pub monitor: Monitor<G>,
    pub inbox: Inbox<G>,
    recorder: Option<Recorder>,
    /// On a node that keeps its state.
    pub log: Option<Log>,
    /// On a node with a state directory.
    pub journal_writer: Option<JournalWriter>,
    pub desyncs: Option<DesyncFolder>,
    pub outbox: Outbox<G>,
    /// Whether the node has been told to stop. A full outbox then no longer holds its ticks up.
    pub is_stopping: bool,
    /// On a node that runs rooms.
    pub matches: Option<Matches<G>>,
    pub ticks: u64,
    pub hash: u64,
    /// The last tick.
    pub tick: Tick,
    pub for_admin: ForAdmin,
    /// Each worker's latest totals.
    pub totals: Vec<Totals>,
    /// Players before the node began to send them away.
    pub players: u64,
    pub window: Window,
}

impl<G: Game> ReportSinks<G> {
    pub fn new(monitor: Monitor<G>, inbox: Inbox<G>, outbox: Outbox<G>, workers: usize) -> Self {
        let totals = vec![Totals::default(); workers];
        Self {
            monitor,
            inbox,
            recorder: None,
            log: None,
            journal_writer: None,
            desyncs: None,
            outbox,
            is_stopping: false,
            matches: None,
            ticks: 0,
            hash: 0,
            tick: Tick::default(),
            for_admin: ForAdmin::default(),
            window: Window::new(Duration::ZERO, totals.clone()),
            totals,
            players: 0,
        }
    }

    /// Starts the recordings that `record_options` asks for. In virtual time a recorder may be waited for.
    pub fn record(
        &mut self,
        rules: &Rules<G>,
        settings: &Settings,
        record_options: RecordOptions,
    ) -> Result<(), Failure> {
        let genesis = &settings.genesis;
        if settings.rooms.is_some() {
            return Matches::new(rules, genesis, record_options).map(|matches| self.matches = Some(matches));
        }
        let Some(path) = &record_options.record else { return Ok(()) };
        let recorder = Recorder::create::<G>(path, genesis, cli::version())
            .map_err(|error| failure!("cannot record to {}: {error}", path.display()))?;
        if let Some(earlier) = recorder.set_aside() {
            log!("the last recording is kept as {}", earlier.display());
        }
        self.recorder = Some(if record_options.is_simulated { recorder.patient() } else { recorder });
        Ok(())
    }

    /// Begins the recording, if there is one, with the world that the node was restored to.
    pub fn record_start(&mut self, tick: Tick, parts: &[&[u8]]) {
        if let Some(recorder) = &mut self.recorder {
            recorder.record_checkpoint(tick, parts.iter().copied());
        }
    }

    /// Starts measuring anew.
    pub fn open_window(&mut self, now: Duration) {
        self.window = Window::new(now, self.totals.clone());
        if let Some(writer) = &mut self.journal_writer {
            writer.open_window();
        }
    }

    /// The workers' latest totals, added up.
    pub fn sum(&self) -> Totals {
        self.totals.iter().sum()
    }

    /// Takes every tick that all workers have reported.
    pub fn poll(&mut self) {
        let mut wants_checkpoint = false;
        while (self.is_stopping || !self.outbox.is_full())
            && let Some(reports) = self.monitor.poll()
        {
            let hash = reports.iter().map(|report| report.hash).fold(0, u64::wrapping_add);
            let commands = reports.iter().map(|report| report.commands.bytes());
            if reports.iter().any(|report| report.interruption.is_some()) {
                // The recording gets the tick that panicked, to reproduce it. The state directory resumes before it.
                let has_panicked = reports.iter().any(|it| it.interruption == Some(Interruption::Panic));
                if has_panicked && let Some(recorder) = &mut self.recorder {
                    recorder.record_tick(self.tick + 1, hash, commands);
                }
                break;
            }
            let tick = reports[0].tick;
            self.ticks += 1;
            (self.tick, self.hash, self.for_admin.is_closing) = (tick, hash, reports[0].closing);
            if reports[0].checkpoint.is_some() {
                self.for_admin.checkpoint = Some(tick);
            }
            self.totals.iter_mut().zip(&*reports).for_each(|(totals, report)| *totals = report.totals);
            if let Some(recorder) = &mut self.recorder {
                recorder.record_tick(tick, hash, commands);
                if reports[0].checkpoint.is_some() {
                    let parts = reports.iter().flat_map(|report| &report.checkpoint).flat_map(Parts::iter);
                    recorder.record_checkpoint(tick, parts);
                }
            }
            for report in reports.iter_mut() {
                report.replies.drain(..).for_each(|(reply, result)| reply(result));
                report.loads.drain(..).for_each(|request| self.outbox.calls.load(request));
            }
            let changes = self.outbox.take_tick(reports);
            if let Some(log) = &mut self.log {
                log.wants_sync |= !changes.is_empty() || reports.iter().any(|report| report.wants_sync);
                changes.iter().cloned().for_each(|change| log.pending.apply(change));
                if let Some(journal_writer) = &mut self.journal_writer {
                    journal_writer.take(self.hash, reports, &changes, &mut log.pending);
                    wants_checkpoint |= journal_writer.wants_checkpoint();
                }
            }
            if let Some(matches) = &mut self.matches {
                for event in reports.iter_mut().flat_map(|report| report.rooms.drain(..)) {
                    matches.take(event);
                }
            }
            if !reports[0].closing {
                let (window, latency) =
                    (&mut self.window, reports.iter().map(|report| report.latency).max().unwrap_or_default());
                self.players = self.totals.iter().map(|totals| totals.players).sum();
                window.ticks += 1;
                if let Some(latencies) = &mut self.for_admin.latencies {
                    latencies.push(latency);
                }
                window.latency_us.saturating_record(latency.as_micros() as u64);
                let ages = reports.iter().map(|report| report.max_update_age);
                window.max_update_age = ages.fold(window.max_update_age, Duration::max);
                window.fewest_players = window.fewest_players.min(self.players);
            }
            if let Some(folder) = &mut self.desyncs {
                for desync in reports.iter().flat_map(|report| &report.desyncs) {
                    folder.save::<G>(tick, desync);
                }
            }
        }
        if wants_checkpoint {
            self.monitor.request_checkpoint();
        }
        self.publish_progress();
        if let Some(notice) = self.recorder.as_ref().and_then(Recorder::poll_notice) {
            log!("warning: {notice}");
        }
        if self.for_admin.recording_failure.is_none()
            && let Some(problem) = self.recorder.as_ref().and_then(Recorder::failure)
        {
            log!("error: the recording has stopped, and the game goes on: {problem}");
            self.for_admin.recording_failure = Some(problem);
        }
    }

    /// Releases what has become durable to the game's storage, and tells the workers how far both have come.
    fn publish_progress(&mut self) {
        if let Some((log, journal_writer)) = self.log.as_mut().zip(self.journal_writer.as_mut()) {
            journal_writer.poll(std::mem::take(&mut log.wants_sync));
            (log.durable, log.cannot_save) = (journal_writer.durable(), journal_writer.problem().is_some());
        }
        // Without a state directory, no restart undoes a tick.
        let (durable, cannot_save) =
            self.log.as_ref().map_or((self.tick, false), |it| (it.durable, it.cannot_save));
        self.monitor.progress().publish(durable, self.outbox.poll(durable, self.tick + 1), cannot_save);
        self.monitor.progress().set_storage_behind(self.outbox.is_behind());
        self.outbox.answers.drain(..).for_each(|answer| self.inbox.answer(answer));
    }

    /// Keeps the node's state, starting from the `pending` table of the world that it was restored to.
    pub fn start_log(&mut self, tick: Tick, pending: PendingTable) {
        pending.rows().for_each(|row| self.outbox.add_row(tick, row));
        (self.tick, self.log) = (tick, Some(Log { pending, durable: tick, ..Log::default() }));
    }

    /// Whether playing on would lose too much: the game's `persist` has panicked, or the disk has long been failing.
    pub fn is_broken(&self) -> bool {
        self.outbox.is_broken() || self.journal_writer.as_ref().is_some_and(JournalWriter::must_stop)
    }

    /// Takes the last reports, and waits until the state, the outbox and the recording are stored.
    pub fn finish(&mut self) -> Result<(), Failure> {
        self.is_stopping = true;
        self.poll();
        let opened = self.sum().counters.rooms_opened;
        let rooms = self.matches.as_mut().map_or(Ok(()), |matches| matches.finish(opened));
        let flushed = self.journal_writer.as_mut().map_or(Ok(()), JournalWriter::flush);
        self.await_outbox();
        let state = flushed.and(self.journal_writer.as_mut().map_or(Ok(()), JournalWriter::finish));
        let recording = self.recorder.take().map(Recorder::finish).transpose();
        self.outbox.finish(self.log.is_some() && state.is_ok())?;
        if let Some(summary) = recording.map_err(Failure::new)? {
            log!("recorded {} ticks in {} bytes", summary.ticks, summary.bytes);
        }
        rooms.and(state)
    }

    /// Waits for as long as the game goes on storing items, and then notes in the state directory that it has.
    fn await_outbox(&mut self) {
        let limit = if self.log.is_some() { KEPT_ITEM_WAIT } else { LAST_ITEM_WAIT };
        let (mut fewest, mut progressed) = (self.outbox.counts.waiting, Instant::now());
        self.publish_progress();
        let mut list_at = self.log.is_none().then(|| Instant::now() + LIST_ITEMS_AFTER);
        while progressed.elapsed() < limit && self.outbox.wait() {
            if list_at.take_if(|at| Instant::now() >= *at).is_some() {
                let (waiting, place) = (self.outbox.counts.waiting, self.outbox.list_waiting());
                log!(
                    "warning: waiting up to {limit:?} for the game to store {waiting} outbox items: {place}"
                );
            }
            self.publish_progress();
            if self.outbox.counts.waiting < fewest {
                (fewest, progressed) = (self.outbox.counts.waiting, Instant::now());
            }
        }
        let changes = std::mem::take(&mut self.outbox.changes);
        if let Some((log, journal_writer)) =
            self.log.as_mut().zip(self.journal_writer.as_mut()).filter(|_| !changes.is_empty())
        {
            changes.into_iter().for_each(|change| log.pending.apply(change));
            journal_writer.save_pending(&log.pending);
        }
    }
}
