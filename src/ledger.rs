//! The control plane's account of a running node. It also feeds the recording and the game's outbox.

mod matches;

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use hdrhistogram::Histogram;
use tickmesh_replay::Recorder;
use tickmesh_shard_workers::{Monitor, Parts, Totals};
use tickmesh_sim::engine::{Genesis, Rules};
use tickmesh_sim::{EntityId, Game, Tick};

pub(crate) use self::matches::Filing;
use self::matches::Matches;
use crate::desyncs::DesyncFolder;
use crate::recovery::Keeper;
use crate::{Failure, cli, output};

/// Outbox items that may wait for the game's storage. When it is full the world waits, since none may be lost.
const OUTBOX_ITEMS: usize = 65_536;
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

type Letter<G> = (Tick, EntityId, <G as Game>::Outbox);

pub(crate) struct Ledger<G: Game> {
    pub monitor: Monitor<G>,
    game: Arc<G>,
    recorder: Option<Recorder>,
    recording_failed: bool,
    /// On a node with a state directory.
    pub keeper: Option<Keeper>,
    pub desyncs: Option<DesyncFolder>,
    outbox: Option<(crossbeam_channel::Sender<Letter<G>>, JoinHandle<u64>)>,
    /// On a node that runs rooms.
    pub matches: Option<Matches<G>>,
    pub ticks: u64,
    pub hash: u64,
    /// The last tick, and the last that had a checkpoint.
    pub tick: Tick,
    pub checkpoint: Option<Tick>,
    /// Whether the node is sending its players away.
    pub is_closing: bool,
    /// Each tick's latency, if someone keeps taking them.
    pub latencies: Option<Vec<Duration>>,
    /// Each worker's latest totals.
    pub totals: Vec<Totals>,
    /// Players before the node began to send them away.
    pub players: u64,
    pub window: Window,
}

impl<G: Game> Ledger<G> {
    pub fn new(monitor: Monitor<G>, game: &Arc<G>, workers: usize) -> Self {
        let totals = vec![Totals::default(); workers];
        Self {
            monitor,
            game: Arc::clone(game),
            recorder: None,
            recording_failed: false,
            keeper: None,
            desyncs: None,
            outbox: None,
            matches: None,
            ticks: 0,
            hash: 0,
            tick: Tick::default(),
            checkpoint: None,
            is_closing: false,
            latencies: None,
            window: Window::new(Duration::ZERO, totals.clone()),
            totals,
            players: 0,
        }
    }

    /// Records to `path`, if there is one. In virtual time the recorder may be waited for.
    pub fn record(
        &mut self,
        path: Option<&Path>,
        genesis: &Genesis,
        is_real_time: bool,
    ) -> Result<(), Failure> {
        let Some(path) = path else { return Ok(()) };
        let recorder = Recorder::create::<G>(path, genesis, cli::VERSION)
            .map_err(|error| Failure::new(format!("cannot record to {}: {error}", path.display())))?;
        if let Some(earlier) = recorder.set_aside() {
            output::log(&format!("the last recording is kept as {}", earlier.display()));
        }
        self.recorder = Some(if is_real_time { recorder } else { recorder.patient() });
        Ok(())
    }

    /// Begins the recording, if there is one, with the world that the node was restored to.
    pub fn record_start(&mut self, tick: Tick, parts: &[&[u8]]) {
        self.recorder.iter_mut().for_each(|recorder| recorder.record_checkpoint(tick, parts.iter().copied()));
    }

    /// Records rooms and saves their desyncs, as `filing` says.
    pub fn follow_rooms(
        &mut self,
        rules: &Rules<G>,
        genesis: &Genesis,
        filing: Filing,
    ) -> Result<(), Failure> {
        Matches::new(rules, genesis, filing).map(|matches| self.matches = Some(matches))
    }

    /// Starts measuring anew.
    pub fn open_window(&mut self, now: Duration) {
        self.window = Window::new(now, self.totals.clone());
        self.keeper.iter_mut().for_each(Keeper::open_window);
    }

    /// The workers' latest totals, added up.
    pub fn sum(&self) -> Totals {
        self.totals.iter().sum()
    }

    /// Takes every tick that all workers have reported.
    pub fn poll(&mut self) {
        let mut letters = Vec::new();
        while let Some(reports) = self.monitor.poll() {
            let tick = reports[0].tick;
            self.ticks += 1;
            (self.tick, self.is_closing) = (tick, reports[0].closing);
            self.checkpoint = reports[0].checkpoint.as_ref().map(|_| tick).or(self.checkpoint);
            self.hash = reports.iter().map(|report| report.hash).fold(0, u64::wrapping_add);
            self.totals.iter_mut().zip(&*reports).for_each(|(totals, report)| *totals = report.totals);
            if let Some(recorder) = &mut self.recorder {
                recorder.record_tick(tick, self.hash, reports.iter().map(|report| report.commands.bytes()));
                if reports[0].checkpoint.is_some() {
                    recorder.record_checkpoint(
                        tick,
                        reports.iter().flat_map(|report| &report.checkpoint).flat_map(Parts::iter),
                    );
                }
            }
            self.keeper.iter_mut().for_each(|keeper| keeper.take(self.hash, reports));
            if let Some(matches) = &mut self.matches {
                reports
                    .iter_mut()
                    .flat_map(|report| report.rooms.drain(..))
                    .for_each(|event| matches.take(event));
            }
            if !reports[0].closing {
                let (window, latency) =
                    (&mut self.window, reports.iter().map(|report| report.latency).max().unwrap_or_default());
                self.players = self.totals.iter().map(|totals| totals.players).sum();
                window.ticks += 1;
                self.latencies.iter_mut().for_each(|latencies| latencies.push(latency));
                window.latency_us.saturating_record(latency.as_micros() as u64);
                window.max_update_age = reports
                    .iter()
                    .map(|report| report.max_update_age)
                    .fold(window.max_update_age, Duration::max);
                window.fewest_players = window.fewest_players.min(self.players);
            }
            if let Some(folder) = &mut self.desyncs {
                reports
                    .iter()
                    .flat_map(|report| &report.desyncs)
                    .for_each(|desync| folder.save::<G>(tick, desync));
            }
            let first = letters.len();
            letters.extend(
                reports
                    .iter_mut()
                    .flat_map(|report| report.outbox.drain(..))
                    .map(|(source, item)| (tick, source, item)),
            );
            letters[first..].sort_by_key(|&(_, source, _)| source);
        }
        letters.into_iter().for_each(|letter| self.post(letter));
        if let Some(notice) = self.recorder.as_ref().and_then(Recorder::poll_notice) {
            output::log(&format!("warning: {notice}"));
        }
        if let Some(problem) =
            self.recorder.as_ref().filter(|_| !self.recording_failed).and_then(Recorder::failure)
        {
            self.recording_failed = true;
            output::log(&format!("error: the recording has stopped, and the game goes on: {problem}"));
        }
    }

    fn post(&mut self, letter: Letter<G>) {
        let (sender, _) = self.outbox.get_or_insert_with(|| {
            let ((sender, letters), game) =
                (crossbeam_channel::bounded(OUTBOX_ITEMS), Arc::clone(&self.game));
            (sender, std::thread::spawn(move || store_letters(&*game, &letters)))
        });
        // The thread goes only by a panic in the game, which `is_broken` and `finish` report.
        let _ = sender.send(letter);
    }

    /// Whether the game's `persist` has panicked, so that playing on would lose its outbox.
    pub fn is_broken(&self) -> bool {
        self.outbox.as_ref().is_some_and(|(_, thread)| thread.is_finished())
    }

    /// Takes the last reports, and waits until the recording and the outbox are stored.
    pub fn finish(&mut self) -> Result<(), Failure> {
        self.poll();
        let opened = self.sum().counters.rooms_opened;
        let rooms = self.matches.as_mut().map_or(Ok(()), |matches| matches.finish(opened));
        let state = self.keeper.as_mut().map_or(Ok(()), Keeper::finish);
        let recording = self.recorder.take().map(Recorder::finish).transpose();
        match self.outbox.take().map(|(sender, thread)| (drop(sender), thread.join()).1) {
            Some(Err(_)) => {
                return Err(Failure::new(
                    "the game's `persist` panicked, and the rest of the outbox was not stored",
                ));
            }
            Some(Ok(failed @ 1..)) => {
                return Err(Failure::new(format!("the game could not store {failed} outbox items")));
            }
            _ => {}
        }
        if let Some(summary) = recording.map_err(Failure::new)? {
            output::log(&format!("recorded {} ticks in {} bytes", summary.ticks, summary.bytes));
        }
        rooms.and(state)
    }
}

/// Returns how many could not be stored.
fn store_letters<G: Game>(game: &G, letters: &crossbeam_channel::Receiver<Letter<G>>) -> u64 {
    let mut failed = 0u64;
    for (tick, source, item) in letters {
        if let Err(error) = game.persist(tick, source, &item) {
            failed += 1;
            if failed.is_power_of_two() {
                output::log(&format!(
                    "error: the game could not store an outbox item of tick {tick} ({failed} so far): {error}"
                ));
            }
        }
    }
    failed
}
