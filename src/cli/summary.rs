//! A run's results, once as lines for people and once as JSON for scripts.

use std::time::Duration;

use serde_json::{Map, Value, json};
use tickmesh_loadgen::Tally;
use tickmesh_shard_workers::{Counters, Phase, Totals};
use tickmesh_sim::Game;

use crate::cli::options::Mode;
use crate::cli::output;
use crate::profile::Profile;
use crate::server::sinks::ReportSinks;
use crate::testing::Timing;

/// The counters that get a line of the summary when they are not zero.
const NOTABLE: [&str; 15] = [
    "stallers_dropped",
    "denied",
    "refused",
    "timeouts",
    "kicks",
    "takeovers",
    "avatars_reclaimed",
    "avatars_abandoned",
    "rebinds",
    "congestions",
    "snapshots_choked",
    "ticks_shedding",
    "ticks_slipped",
    "report_stalls",
    "values_clamped",
];

#[derive(Default)]
pub(crate) struct Summary {
    pub json: Map<String, Value>,
    lines: Vec<(&'static str, String)>,
}

/// `value` to `decimals` places, or null if it is not a number.
pub(crate) fn rounded(value: f64, decimals: i32) -> Value {
    let scale = 10f64.powi(decimals);
    json!((value * scale).round() / scale)
}

pub(crate) fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// `part / whole`, or zero of nothing.
pub(crate) fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

fn nonzero<K: ToString>(counts: impl IntoIterator<Item = (K, u64)>) -> Map<String, Value> {
    let counts = counts.into_iter().filter(|(_, count)| *count > 0);
    counts.map(|(name, count)| (name.to_string(), count.into())).collect()
}

fn listed(counts: &Map<String, Value>) -> String {
    let items: Vec<_> = counts.iter().map(|(name, count)| format!("{name} {count}")).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

impl Summary {
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.json.insert(key.to_owned(), value.into());
    }

    /// A figure that has been set.
    pub fn number(&self, key: &str) -> f64 {
        self.json
            .get(key)
            .and_then(Value::as_f64)
            .unwrap_or_else(|| panic!("the summary has no number {key}"))
    }

    pub fn line(&mut self, label: &'static str, text: String) {
        self.lines.push((label, text));
    }

    pub fn add_profile(&mut self, profile: &Profile) {
        self.set("profile", profile.json());
        self.line("profile", format!("of the measured time\n{}", profile.tables()));
    }

    /// The lines go to standard output, unless JSON does.
    pub fn print(&self, as_json: bool) {
        let text: String = self.lines.iter().map(|(label, text)| format!("{label:<12}{text}\n")).collect();
        if as_json {
            output::log(&text);
            output::print_json(&self.json.clone().into());
        } else {
            output::print(&text);
        }
    }

    /// Adds what the server counted. Rates are over the measuring window, which ends at `now`.
    pub fn add_server<G: Game>(&mut self, sinks: &ReportSinks<G>, now: Duration) -> Counters {
        let (all, before): (Totals, Totals) = (sinks.sum(), sinks.window.before.iter().sum());
        let (seconds, recent) =
            (now.saturating_sub(sinks.window.began).as_secs_f64(), all.counters.since(&before.counters));
        let (hash, counters) = (format!("{:016x}", sinks.hash), all.counters);
        if sinks.matches.is_none() {
            self.line("world", format!("{} ticks, {} entities, hash {hash}", sinks.ticks, all.entities));
            self.line(
                "handoffs",
                format!(
                    "{} entities, {} of them with sessions; {} rebalances",
                    counters.handoffs, counters.session_handoffs, counters.rebalances
                ),
            );
        }
        let rate = |now: u64, then: u64| share((now - then) as f64, seconds);
        let (rx, tx) = (
            rate(all.port.rx_packets, before.port.rx_packets),
            rate(all.port.tx_packets, before.port.tx_packets),
        );
        self.line("packets", format!("{rx:.0} in and {tx:.0} out a second"));
        for (number, worker) in sinks.totals.iter().enumerate() {
            let Totals { players, entities, ghosts, port, counters, .. } = worker;
            let (rx, tx, forwarded) = (port.rx_packets, port.tx_packets, counters.forwarded);
            let label = if number == 0 { "workers" } else { "" };
            let holds = match sinks.matches {
                Some(_) => format!("{} rooms", counters.rooms_opened - counters.rooms_closed),
                None => format!("{entities} entities, {ghosts} ghosts"),
            };
            self.line(
                label,
                format!(
                    "{number}: {players} players, {holds}; queue {rx} in, {tx} out, {forwarded} forwarded"
                ),
            );
        }
        let queue = |worker: &Totals| json!({"rx_packets": worker.port.rx_packets, "tx_packets": worker.port.tx_packets, "forwarded": worker.counters.forwarded, "snapshots": worker.counters.snapshots, "players": worker.players});
        self.set("players", sinks.players);
        self.set("workers", sinks.totals.len());
        self.set("ticks", sinks.ticks);
        self.set("handoffs", counters.handoffs);
        self.set("ghosts", all.ghosts);
        self.set("node_handoffs", counters.node_handoffs);
        self.set("world_hash", hash);
        self.set("mean_visible", rounded(share(recent.visible as f64, recent.snapshots as f64), 1));
        self.set("max_update_age_ms", rounded(milliseconds(sinks.window.max_update_age), 1));
        self.set("rx_packets_per_s", rx.round());
        self.set("tx_packets_per_s", tx.round());
        self.set("queues", sinks.totals.iter().map(queue).collect::<Vec<_>>());
        self.set("counters", counters.events().collect::<Value>());
        if let Some(matches) = &sinks.matches {
            self.add_rooms(&counters, share(recent.turns as f64, seconds), matches.hash);
        }
        let notable =
            nonzero(NOTABLE.iter().filter_map(|&name| counters.events().find(|&(event, _)| event == name)));
        if !notable.is_empty() {
            self.line("of note", listed(&notable));
        }
        recent
    }

    fn add_rooms(&mut self, counters: &Counters, turns_per_s: f64, hash: Option<u64>) {
        let Counters { rooms_opened, rooms_closed, hashes_compared, desyncs, .. } = *counters;
        self.line(
            "rooms",
            format!("{rooms_opened} opened and {rooms_closed} closed; {turns_per_s:.0} turns a second"),
        );
        self.line("hashes", format!("{hashes_compared} compared by the server, {desyncs} desyncs"));
        self.set("rooms", rooms_opened - rooms_closed);
        self.set("turns_per_s", turns_per_s.round());
        self.set("desyncs", desyncs);
        self.set("world_hash", hash.map(|hash| format!("{hash:016x}")));
        self.json.shift_remove("mean_visible");
    }

    /// Adds what prediction and waiting have cost the bots of rooms between two tallies.
    pub fn add_room_bots(&mut self, mode: Mode, before: &Tally, after: &Tally) {
        let (rollbacks, stalls) = (after.rollbacks - before.rollbacks, after.stalls - before.stalls);
        self.set("mode", mode.name());
        self.set("rollbacks", rollbacks);
        if mode == Mode::World {
            return;
        }
        let (again, delay) = (
            after.resimulated_ticks - before.resimulated_ticks,
            share(after.input_delays as f64, after.playing as f64),
        );
        self.line(
            mode.name(),
            format!("{delay:.1} ticks of input delay, {stalls} stalls, {rollbacks} rollbacks of {again} ticks in all"),
        );
        self.set("resimulated_ticks", again);
        self.set("stalls", stalls);
        self.set("input_delay_ticks", rounded(delay, 1));
    }

    /// Adds the projection for simulated nodes of so many `workers`, from each node's time in `seconds`.
    pub fn add_projection(&mut self, nodes: &[Timing], workers: usize, seconds: f64) {
        let per_s = |time: Duration| share(time.as_secs_f64(), seconds);
        let slowest = per_s(nodes.iter().map(|node| node.critical_path).max().unwrap_or_default());
        let mean = per_s(nodes.iter().map(Timing::busy).sum()) / (nodes.len() * workers).max(1) as f64;
        let phase = |phase: Phase| {
            (phase.name(), rounded(per_s(nodes.iter().map(|it| it.spent[phase as usize]).sum()), 5))
        };
        self.line(
            "projection",
            format!("with a core for each worker, ticks would take {:.1}% of the time; the mean worker is {:.1}% busy", 100.0 * slowest, 100.0 * mean),
        );
        self.set("critical_path_s_per_s", rounded(slowest, 5));
        self.set("phase_s_per_s", Phase::ALL.map(phase).into_iter().collect::<Value>());
    }

    /// Adds how long the bots of a rush took to join, if they all have.
    pub fn add_rush(&mut self, bots: u32, joined: Option<Duration>) {
        if bots > 0 {
            let took = joined.map_or("not all are in".to_owned(), |it| {
                format!("all were in after {:.2} s", it.as_secs_f64())
            });
            self.line("rush", format!("{bots} more bots joined at once; {took}"));
            self.set("rush_joined_s", joined.map(|it| rounded(it.as_secs_f64(), 2)));
        }
    }

    /// Adds how the workers spent the window, in real time.
    pub fn add_timing<G: Game>(&mut self, sinks: &ReportSinks<G>, now: Duration, tick_hz: u16) {
        let (all, before, window): (Totals, Totals, _) =
            (sinks.sum(), sinks.window.before.iter().sum(), &sinks.window);
        let seconds = now.saturating_sub(window.began).as_secs_f64();
        let busy = share((all.busy() - before.busy()).as_secs_f64(), seconds);
        let [p50, p99, max] =
            [0.5, 0.99, 1.0].map(|quantile| window.latency_us.value_at_quantile(quantile) as f64 / 1e3);
        let real_hz = share(window.ticks as f64, seconds);
        self.line("tick", format!("{real_hz:.1} of {tick_hz} Hz; latency {p50:.2} ms median, {p99:.2} ms p99, {max:.2} ms at most"));
        let phases = Phase::ALL.map(|phase| {
            (phase.name(), share((all.spent(phase) - before.spent(phase)).as_secs_f64(), seconds))
        });
        let shares = phases.map(|(name, spent)| format!("{name} {:.0}%", 100.0 * share(spent, busy)));
        self.line("busy", format!("{busy:.3} s a second: {}", shares.join(", ")));
        self.set("busy_s_per_s", rounded(busy, 4));
        self.set("phase_s_per_s", Value::from_iter(phases.map(|(name, spent)| (name, rounded(spent, 4)))));
        self.set("tick_hz", tick_hz);
        self.set("real_tick_hz", rounded(real_hz, 1));
        self.set("tick_p50_ms", p50);
        self.set("tick_p99_ms", p99);
        self.set("tick_max_ms", max);
        if let Some(writer) = &sinks.journal_writer {
            writer.summarise(self);
        }
    }

    /// Adds what the bots counted between two tallies. Mismatches count from the very start.
    pub fn add_bots(&mut self, before: &Tally, after: &Tally, wanted: usize) {
        let seconds = after.at.saturating_sub(before.at).as_secs_f64();
        let ended: Vec<_> =
            after.ended.iter().map(|(reason, count)| format!("; {count} ended: {reason}")).collect();
        self.line("players", format!("{} of {wanted} playing{}", after.playing, ended.concat()));
        // Bots that never got in, or dropped out, were due snapshots too.
        let due = share(after.snapshots_due_per_s as f64, after.playing as f64) * wanted as f64 * seconds;
        let delivered = share((after.snapshots - before.snapshots) as f64, due).min(1.0);
        let bytes = share((after.bytes_in - before.bytes_in) as f64, seconds * after.playing as f64);
        let sampled = share((after.visible - before.visible) as f64, (after.views - before.views) as f64);
        let visible = self.json.entry("mean_visible").or_insert(rounded(sampled, 1)).clone();
        self.line(
            "snapshots",
            format!(
                "{:.2}% delivered, {bytes:.0} bytes a second and {visible} entities in view for each client",
                100.0 * delivered
            ),
        );
        let ping = |quantile: f64| {
            let rank = (quantile * after.pings.len() as f64) as usize;
            after.pings.get(rank).map_or(0.0, |&ping| milliseconds(ping))
        };
        self.line("ping", format!("{:.2} ms median, {:.2} ms p99", ping(0.5), ping(0.99)));
        if after.crossings + after.returns > 0 {
            let (Tally { crossings, returns, .. }, gap) = (after, milliseconds(after.longest_crossing));
            self.line("crossings", format!("{crossings} between nodes, with gaps of up to {gap:.0} ms; {returns} returns after a failure"));
            self.set("crossings", *crossings);
            self.set("crossing_gap_max_ms", rounded(gap, 1));
            self.set("returns", *returns);
        }
        if after.rejoins > 0 {
            self.line(
                "churn",
                format!("{} rejoins, and {} bots on their way back", after.rejoins, after.rejoining),
            );
            self.set("rejoins", after.rejoins);
        }
        self.set("players", after.playing);
        self.set("ended", nonzero(after.ended.iter().map(|(reason, &count)| (reason, count))));
        self.set("bytes_per_client_s", bytes.round());
        self.set("snapshots_delivered", rounded(delivered, 5));
        self.set("ping_p50_ms", rounded(ping(0.5), 3));
        self.set("ping_p99_ms", rounded(ping(0.99), 3));
        self.set("mispredictions", after.mispredictions - before.mispredictions);
        self.set("notices_received", after.notices);
        self.set("verified_states", after.verified_states - before.verified_states);
        self.set("state_mismatches", after.state_mismatches);
    }

    /// Adds how far what clients drew was from the truth, or null if they drew nothing.
    pub fn add_drawn_error(&mut self, [p99, nearest_p99]: [Option<f64>; 2]) {
        if let Some(p99) = p99 {
            self.line("drawn error", format!("{p99:.4} of the distance, at p99; 0.004 is 10 cm at 25 m"));
        }
        self.set("drawn_error_p99", p99);
        self.set("drawn_error_nearest_p99", nearest_p99);
    }

    /// Adds the result of checking what was decoded, and every count of something dropped.
    pub fn add_checks(&mut self, drops: impl IntoIterator<Item = (String, u64)>) {
        if let (Some(verified), Some(mismatches)) =
            (self.json.get("verified_states"), self.json.get("state_mismatches"))
        {
            self.line("verified", format!("{verified} entity states, {mismatches} mismatches"));
        }
        let drops = nonzero(drops);
        self.line("drops", listed(&drops));
        let pmd = self.json.get("pmd").and_then(Value::as_str).unwrap_or_default();
        if pmd.contains("af_") && drops.keys().any(|name| name.ends_with(".bad_checksum")) {
            let advice = "on a veth the kernel leaves checksums unfinished: run `ethtool -K PEER tx off`";
            self.line("advice", advice.to_owned());
        }
        self.set("drops", drops);
    }
}

/// What the bots and their port dropped.
pub(crate) fn bot_drops(tally: &Tally, port: &tickmesh_pmd::PortCounters) -> Vec<(String, u64)> {
    let own =
        [("rejected", tally.rejected), ("stale", tally.stale), ("message_queue_full", tally.messages_unsent)];
    port.drops().chain(own).map(|(name, count)| (format!("bots.{name}"), count)).collect()
}
