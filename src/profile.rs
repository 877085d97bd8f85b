//! A node's profile: where its bytes and its time have gone.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use serde_json::{Value, json};
use tickmesh_shard_workers::{Phase, Totals, WorkerProfile};

use crate::cli::summary::{rounded, share};

/// How many of the game's rows a table prints. The JSON has all.
const PRINTED_ROWS: usize = 15;
/// The engine's rows. Interest and pack share one, since the game's `access` runs in both.
const ENGINE: [(&str, &[Phase]); 7] = [
    ("receive", &[Phase::Receive]),
    ("open", &[Phase::Open]),
    ("step", &[Phase::Step]),
    ("exchange", &[Phase::Exchange]),
    ("interest and pack", &[Phase::Interest, Phase::Pack]),
    ("seal", &[Phase::Seal]),
    ("send", &[Phase::Send]),
];

/// A kind, its field or callback, and the bytes or seconds.
type Row = (&'static str, String, f64);

pub struct Profile {
    seconds: f64,
    bytes: Vec<Row>,
    /// What the ports have counted.
    device_bytes: u64,
    time: Vec<Row>,
    busy_s: f64,
}

/// Whether a row is the engine's own cost, and no part of the game's.
fn is_overhead(row: &Row) -> bool {
    matches!(row.0, "(connection)" | "(snapshot)" | "(engine)")
}

/// Adds up the rows of one name. The game's come first, and among those the largest.
fn ranked(rows: impl Iterator<Item = Row>) -> Vec<Row> {
    let mut sums = BTreeMap::new();
    rows.for_each(|(kind, name, amount)| *sums.entry((kind, name)).or_insert(0.0) += amount);
    let mut rows = Vec::from_iter(sums.into_iter().map(|((kind, name), amount)| (kind, name, amount)));
    rows.retain(|row| row.2 > 0.0);
    rows.sort_by(|one, other| is_overhead(one).cmp(&is_overhead(other)).then(other.2.total_cmp(&one.2)));
    rows
}

impl Profile {
    /// From what the `workers` of a real server have measured in so many `seconds`.
    pub fn new(workers: Vec<WorkerProfile>, seconds: f64) -> Self {
        let [before, after] = totals(&workers);
        let spent = Phase::ALL.map(|phase| after.spent(phase) - before.spent(phase));
        Self::with_clock(workers, seconds, spent, spent.iter().sum())
    }

    /// The same for a simulation, whose own clocks say what the workers have `spent` by phase, and how `busy` they were.
    pub fn with_clock(
        workers: Vec<WorkerProfile>,
        seconds: f64,
        spent: [Duration; Phase::ALL.len()],
        busy: Duration,
    ) -> Self {
        let [before, after] = totals(&workers);
        let counted = after.counters.since(&before.counters);
        let connection =
            [("handshakes and keep-alives", counted.control_bytes), ("other nodes", counted.peer_bytes)];
        let connection = connection.map(|(name, bytes)| ("(connection)", name.to_owned(), bytes as f64));
        let callbacks = || workers.iter().flat_map(|worker| &worker.time);
        let engine = ENGINE.map(|(name, phases)| {
            let phase_of = |callback| {
                if matches!(callback, "access" | "profiler") { Phase::Interest } else { Phase::Step }
            };
            let of_game = callbacks().filter(|row| phases.contains(&phase_of(row.1))).map(|row| row.2).sum();
            let all: Duration = phases.iter().map(|&phase| spent[phase as usize]).sum();
            ("(engine)", name, all.saturating_sub(of_game))
        });
        let time = callbacks().copied().chain(engine);
        Self {
            seconds,
            time: ranked(time.map(|(kind, name, spent)| (kind, name.to_owned(), spent.as_secs_f64()))),
            bytes: ranked(workers.into_iter().flat_map(|worker| worker.bytes).chain(connection)),
            device_bytes: after.port.tx_bytes - before.port.tx_bytes,
            busy_s: busy.as_secs_f64(),
        }
    }

    pub fn json(&self) -> Value {
        let bytes =
            |(kind, field, bytes): &Row| json!({"kind": kind, "field": field, "bytes": bytes.round() as u64});
        let time = |(kind, name, seconds): &Row| json!({"kind": kind, "callback": name, "seconds": rounded(*seconds, 6)});
        json!({
            "seconds": rounded(self.seconds, 3),
            "bytes": Value::from_iter(self.bytes.iter().map(bytes)),
            "device_bytes": self.device_bytes,
            "time": Value::from_iter(self.time.iter().map(time)),
            "busy_s": rounded(self.busy_s, 6),
        })
    }

    /// Both tables, for people.
    pub fn tables(&self) -> String {
        let mut text = String::new();
        for (heading, rows, scale, total, counter) in [
            (["kind", "field", "kB/s"], &self.bytes, 1e-3, self.device_bytes as f64, "the device"),
            (["kind", "callback", "ms/s"], &self.time, 1e3, self.busy_s, "the clock"),
        ] {
            let [kind, name, unit] = heading;
            _ = writeln!(text, "\n{kind:<16} {name:<30} {unit:>10}   share");
            let sum = |rows: &[Row]| rows.iter().map(|row| row.2).sum::<f64>();
            let (of_game, overhead) = rows.split_at(rows.partition_point(|row| !is_overhead(row)));
            let (first, rest) = of_game.split_at(PRINTED_ROWS.min(of_game.len()));
            let line = |name: &str, amount| ("", name.to_owned(), amount);
            let (rest, sums) = (
                [line("the game's other rows", sum(rest))],
                [line("all rows", sum(rows)), line(counter, total)],
            );
            for &(kind, ref name, amount) in
                [first, &rest, overhead, &sums].concat().iter().filter(|row| row.2 > 0.0)
            {
                let (rate, percent) = (share(amount * scale, self.seconds), 100.0 * share(amount, total));
                _ = writeln!(text, "{kind:<16} {name:<30} {rate:>10.2} {percent:>6.1}%");
            }
        }
        text
    }
}

fn totals(workers: &[WorkerProfile]) -> [Totals; 2] {
    [0, 1].map(|end| workers.iter().map(|worker| &worker.totals[end]).sum())
}
