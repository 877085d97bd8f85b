//! What the control thread last saw of the node, and the recent past.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Map, Value};
use tickmesh_shard_workers::Totals;
use tickmesh_sim::Tick;

use crate::cli::summary::share;
use crate::server::footprint::Footprint;

/// The upper bounds of the histogram of tick latency. The tick of 60 Hz is one of them.
pub const LATENCY_BOUNDS_S: [f64; 12] =
    [0.00025, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.0125, 0.0167, 0.025, 0.05, 0.1, 1.0];
/// The time that one point of the history covers, and how many are kept.
pub const SLICE: Duration = Duration::from_millis(500);
pub const SLICES: usize = 120;
/// Rates are over this many slices, and the one under way.
const RATE_SLICES: usize = 3;
/// Ticks that stand still for this long make a node unhealthy.
const STALL: Duration = Duration::from_secs(5);
/// How long a watched node outlasts its drain: three of the live page's polls.
const DRAINED_TIME: Duration = Duration::from_millis(1_500);

/// The counts at one moment.
#[derive(Clone, Default)]
pub struct Reading {
    pub at: Duration,
    pub ticks: u64,
    pub workers: Vec<Totals>,
    /// Those that no worker counts.
    pub other_drops: Vec<(String, u64)>,
}

impl Reading {
    pub fn sum(&self) -> Totals {
        self.workers.iter().sum()
    }

    pub fn drops(&self) -> impl Iterator<Item = (String, u64)> {
        self.sum().drops().chain(self.other_drops.iter().cloned())
    }
}

/// One slice of the history.
#[derive(Clone, Copy)]
pub struct Point {
    pub players: u64,
    pub busy_s_per_s: f64,
    pub rx_packets_per_s: f64,
    pub tx_packets_per_s: f64,
    pub handoffs_per_s: f64,
    pub turns_per_s: f64,
    pub drops_per_s: f64,
    pub tick_p50: Duration,
    pub tick_max: Duration,
}

/// How the state directory and the recording are doing.
#[derive(Clone, Default)]
pub struct Storage {
    /// Why the state directory, or the recording, is not being written.
    pub state_failure: Option<String>,
    pub recording_failure: Option<String>,
    pub checkpoint: Option<Tick>,
    pub failed_checkpoints: u64,
    /// For the control thread to act on.
    pub wants_checkpoint: bool,
}

#[derive(Clone, Default)]
pub struct Board {
    pub storage: Storage,
    pub latest: Reading,
    /// The readings that the last slices began with, oldest first.
    slice_starts: VecDeque<Reading>,
    pub history: VecDeque<Point>,
    /// The latencies of the last thousand ticks.
    recent: VecDeque<Duration>,
    /// Ticks within each bound and over the one before, and then the rest.
    pub latency_counts: [u64; LATENCY_BOUNDS_S.len() + 1],
    pub latency_sum: Duration,
    last_advance: Duration,
    pub footprint: Footprint,
    pub tick: Tick,
    pub hash: u64,
    pub link_up: Option<bool>,
    pub is_stopping: bool,
    /// Further keys of the status document.
    pub sections: Map<String, Value>,
    /// For the control thread to act on.
    pub drain_deadline: Option<Duration>,
    /// When the drain found the node empty, or reached its deadline.
    pub drained_at: Option<Duration>,
    /// When the status was last asked for.
    pub watched_at: Option<Duration>,
}

impl Board {
    pub fn new(workers: usize) -> Self {
        let latest = Reading { workers: vec![Totals::default(); workers], ..Reading::default() };
        Self { slice_starts: [latest.clone()].into(), latest, ..Self::default() }
    }

    /// Takes a new reading, with the latency of each tick since the last.
    pub fn post(&mut self, reading: Reading, latencies: impl Iterator<Item = Duration>) {
        for latency in latencies {
            let bucket = LATENCY_BOUNDS_S.partition_point(|&bound| bound < latency.as_secs_f64());
            self.latency_counts[bucket] += 1;
            self.latency_sum += latency;
            push(&mut self.recent, latency, 1_000);
        }
        if reading.ticks > self.latest.ticks {
            self.last_advance = reading.at;
        }
        self.latest = reading;
        let (now, then) = (&self.latest, self.slice_starts.back().expect("a slice has begun"));
        if now.at.div_duration_f64(SLICE).floor() == then.at.div_duration_f64(SLICE).floor() {
            return;
        }
        let (all, before, seconds) = (now.sum(), then.sum(), (now.at - then.at).as_secs_f64());
        let rate = |now: u64, then: u64| share(now.saturating_sub(then) as f64, seconds);
        let dropped = |reading: &Reading| reading.drops().map(|(_, count)| count).sum();
        let [tick_p50, tick_max] = self.latency((now.ticks - then.ticks) as usize, [0.5, 1.0]);
        let point = Point {
            players: all.players,
            busy_s_per_s: share((all.busy() - before.busy()).as_secs_f64(), seconds),
            rx_packets_per_s: rate(all.port.rx_packets, before.port.rx_packets),
            tx_packets_per_s: rate(all.port.tx_packets, before.port.tx_packets),
            handoffs_per_s: rate(all.counters.handoffs, before.counters.handoffs),
            turns_per_s: rate(all.counters.turns, before.counters.turns),
            drops_per_s: rate(dropped(now), dropped(then)),
            tick_p50,
            tick_max,
        };
        push(&mut self.history, point, SLICES);
        push(&mut self.slice_starts, self.latest.clone(), RATE_SLICES + 1);
    }

    /// The reading that rates are counted from.
    pub fn earlier(&self) -> &Reading {
        &self.slice_starts[0]
    }

    /// Quantiles of the latency of the last `ticks`, or as many as are kept.
    pub fn latency<const N: usize>(&self, ticks: usize, quantiles: [f64; N]) -> [Duration; N] {
        let mut sorted: Vec<_> = self.recent.iter().rev().take(ticks).copied().collect();
        sorted.sort_unstable();
        let rank = |quantile: f64| ((quantile * sorted.len() as f64).ceil() as usize).saturating_sub(1);
        quantiles.map(|quantile| sorted.get(rank(quantile)).copied().unwrap_or_default())
    }

    /// Whether a drain has ended, so that the node should stop. A node that is being watched first reports the end for
    /// a moment, so that the watcher can tell its exit from a crash.
    pub fn poll_drain(&mut self, now: Duration, players: u64) -> bool {
        // A drain that began elsewhere has no deadline here, and is for its beginner to end.
        let has_ended = self.drain_deadline.is_some_and(|deadline| players == 0 || now >= deadline);
        self.drained_at = has_ended.then(|| self.drained_at.unwrap_or(now));
        let is_recent = |at: Option<Duration>| at.is_some_and(|at| now < at + DRAINED_TIME);
        has_ended && !(is_recent(self.watched_at) && is_recent(self.drained_at))
    }

    pub fn state(&self, now: Duration, is_draining: bool) -> State {
        match () {
            () if now > self.last_advance + STALL => State::Stalled,
            () if self.is_stopping => State::Stopping,
            () if self.storage.state_failure.is_some() => State::NotSaving,
            () if self.sections.get("mesh").is_some_and(|mesh| mesh["joins_wait"] == true) => {
                State::NotRestored
            }
            () if is_draining => State::Draining,
            () if self.latest.ticks == 0 => State::Starting,
            () if self.link_up == Some(false) => State::LinkDown,
            () => State::Ready,
        }
    }
}

fn push<T>(ring: &mut VecDeque<T>, item: T, most: usize) {
    if ring.len() == most {
        ring.pop_front();
    }
    ring.push_back(item);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Starting,
    Ready,
    LinkDown,
    Draining,
    Stopping,
    Stalled,
    NotSaving,
    NotRestored,
}

impl State {
    pub fn name(self) -> &'static str {
        ["starting", "ready", "link_down", "draining", "stopping", "stalled", "not_saving", "not_restored"]
            [self as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(board: &mut Board, at_ms: u64, latencies_ms: &[u64]) {
        let ticks = board.latest.ticks + latencies_ms.len() as u64;
        let reading = Reading { at: Duration::from_millis(at_ms), ticks, ..board.latest.clone() };
        board.post(reading, latencies_ms.iter().copied().map(Duration::from_millis));
    }

    #[test]
    fn a_node_whose_ticks_stand_still_is_stalled_until_they_go_on() {
        let (mut board, second) = (Board::new(1), Duration::from_secs);
        assert_eq!(board.state(second(0), false), State::Starting);
        post(&mut board, 1_000, &[1]);
        post(&mut board, 5_000, &[]);
        assert_eq!([5, 7].map(|now| board.state(second(now), false)), [State::Ready, State::Stalled]);
        post(&mut board, 8_000, &[1]);
        board.link_up = Some(false);
        assert_eq!(
            [false, true].map(|drains| board.state(second(8), drains)),
            [State::LinkDown, State::Draining]
        );
    }

    #[test]
    fn only_a_watched_node_outlasts_its_drain_and_only_for_a_moment() {
        let second = Duration::from_secs;
        let mut board = Board { drain_deadline: Some(second(9)), ..Board::new(1) };
        assert_eq!([1, 0].map(|players| board.clone().poll_drain(second(8), players)), [false, true]);
        let stops = [8, 9, 10, 11].map(|now| {
            board.watched_at = Some(second(now));
            board.poll_drain(second(now), 1)
        });
        assert_eq!((stops, board.drained_at), ([false, false, false, true], Some(second(9))));
    }

    #[test]
    fn each_slice_has_its_own_ticks_and_a_latency_on_a_bound_is_within_it() {
        let mut board = Board::new(1);
        post(&mut board, 100, &[1, 2_000]);
        post(&mut board, 500, &[3]);
        post(&mut board, 1_000, &[8, 8, 9]);
        let slices = board.history.iter().map(|it| (it.tick_p50.as_millis(), it.tick_max.as_millis()));
        assert_eq!(slices.collect::<Vec<_>>(), [(3, 2_000), (8, 9)]);
        assert_eq!(board.latency_counts, [0, 0, 1, 0, 1, 2, 1, 0, 0, 0, 0, 0, 1]);
    }
}
