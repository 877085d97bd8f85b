//! `/metrics`, in Prometheus's text format.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering;

use serde_json::Value;
use tickmesh_shard_workers::{Clock, Counters, Phase, Totals};

use super::board::{Board, LATENCY_BOUNDS_S, State};
use super::http::Response;
use super::node::{Node, lock};
use crate::builder::Metric;
use crate::cli::version;

type Figure = fn(&Totals) -> u64;

const PER_WORKER: [(&str, &str, Figure); 8] = [
    ("players", "Sessions with an avatar, or in a room.", |it| it.players),
    ("entities", "Entities owned.", |it| it.entities),
    ("ghosts", "Copies held of other workers' entities.", |it| it.ghosts),
    ("rooms", "Rooms that are open.", |it| it.counters.rooms_opened - it.counters.rooms_closed),
    ("received_packets_total", "Datagrams received.", |it| it.port.rx_packets),
    ("received_bytes_total", "UDP payload received.", |it| it.port.rx_bytes),
    ("sent_packets_total", "Datagrams sent.", |it| it.port.tx_packets),
    ("sent_bytes_total", "UDP payload sent.", |it| it.port.tx_bytes),
];

fn kind_of(name: &str) -> &'static str {
    if name.ends_with("_total") { "counter" } else { "gauge" }
}

#[derive(Default)]
struct Exposition {
    text: String,
    family: String,
}

impl Exposition {
    fn family(&mut self, name: &str, help: &str) -> &mut Self {
        self.family_of(kind_of(name), name, help)
    }

    fn family_of(&mut self, kind: &str, name: &str, help: &str) -> &mut Self {
        self.family = format!("tickmesh_{name}");
        let _ = writeln!(self.text, "# HELP {0} {help}\n# TYPE {0} {kind}", self.family);
        self
    }

    fn sample(&mut self, labels: &[(&str, &dyn Display)], value: impl Display) {
        self.part("", labels, value);
    }

    fn part(&mut self, suffix: &str, labels: &[(&str, &dyn Display)], value: impl Display) {
        let quote = |text: String| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let pairs: Vec<_> =
            labels.iter().map(|(name, it)| format!("{name}=\"{}\"", quote(it.to_string()))).collect();
        let labels = if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
        let _ = writeln!(self.text, "{}{suffix}{labels} {value}", self.family);
    }
}

pub fn expose(node: &Node) -> Response {
    let (board, settings, mut out) = (node.board().clone(), node.settings(), Exposition::default());
    let (workers, setup) = (&board.latest.workers, &settings.genesis.setup);
    out.family("info", "What this server is.").sample(
        &[
            ("version", &version()),
            ("game", &node.game),
            ("workload", &setup.workload),
            ("mode", &node.mode.name()),
        ],
        1,
    );
    out.family("uptime_seconds", "Time since the workers started.")
        .sample(&[], node.clock.now().as_secs_f64());
    out.family("ready", "Whether /readyz passes.").sample(&[], u8::from(node.state() == State::Ready));
    out.family("draining", "Whether new players are denied.").sample(&[], u8::from(node.drain.has_begun()));
    if let Some(is_up) = board.link_up {
        out.family("link_up", "Whether the device has a link.").sample(&[], u8::from(is_up));
    }
    out.family("resident_memory_bytes", "The process's memory, without reserved hugepages.")
        .sample(&[], board.footprint.resident_bytes);
    if let Some(mbufs) = board.footprint.mbufs_in_use {
        out.family("mbufs_in_use", "Packet buffers that are out of their pool.").sample(&[], mbufs);
    }
    out.family("max_clients", "How many may be connected.").sample(&[], settings.max_clients);
    out.family("tick_period_seconds", "The time that a tick has.")
        .sample(&[], 1.0 / f64::from(setup.tick_hz));
    out.family("ticks_total", "Ticks run.").sample(&[], board.latest.ticks);
    latency(&mut out, &board);

    out.family("busy_seconds_total", "Worker time outside empty polls and waits.");
    for (worker, totals) in workers.iter().enumerate() {
        for phase in Phase::ALL {
            out.sample(&[("worker", &worker), ("phase", &phase.name())], totals.spent(phase).as_secs_f64());
        }
    }
    for (name, help, figure) in PER_WORKER {
        out.family(name, help);
        workers.iter().enumerate().for_each(|(worker, it)| out.sample(&[("worker", &worker)], figure(it)));
    }
    for ((name, count), help) in board.latest.sum().counters.events().zip(Counters::MEANINGS) {
        out.family(&format!("{name}_total"), help).sample(&[], count);
    }
    out.family("drops_total", "Everything dropped, by where and why.");
    for (name, count) in board.latest.drops() {
        let (layer, reason) = name.split_once('.').unwrap_or(("", &name));
        out.sample(&[("layer", &layer), ("reason", &reason)], count);
    }
    out.family("state_not_saving", "Whether the state directory is failing, or far behind.")
        .sample(&[], u8::from(board.storage.state_failure.is_some()));
    out.family("recording_stopped", "Whether the recording has failed.")
        .sample(&[], u8::from(board.storage.recording_failure.is_some()));
    for (key, name, help) in [
        ("waiting", "outbox_waiting", "Outbox items that the game has yet to store."),
        ("stored", "outbox_stored_total", "Outbox items that the game has stored."),
        (
            "retries",
            "outbox_retries_total",
            "Errors of the game's storage, after which the item was given again.",
        ),
        ("rejected", "outbox_rejected_total", "Outbox items with an error that the game declared final."),
    ] {
        out.family(name, help)
            .sample(&[], board.sections.get("outbox").and_then(|it| it[key].as_u64()).unwrap_or(0));
    }
    if let Some(section) = board.sections.get("mesh") {
        mesh(&mut out, section);
    }
    out.family("admin_responses_total", "Responses of the admin server.");
    for (status, count) in &*lock(&node.answers.by_status) {
        out.sample(&[("code", status)], count);
    }
    out.family(
        "admin_evicted_connections_total",
        "Connections that were closed to make room for newer ones.",
    )
    .sample(&[], node.answers.evictions.load(Ordering::Relaxed));
    for Metric { name, help, read } in &*node.metrics {
        // Prometheus spells infinity in its own way.
        let (kind, value) = (kind_of(name), read().to_string().replace("inf", "Inf"));
        let _ = writeln!(out.text, "# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}");
    }
    Response::new("text/plain; version=0.0.4; charset=utf-8", out.text.into_bytes())
}

/// The figures of the status's `mesh` section.
fn mesh(out: &mut Exposition, section: &Value) {
    type OfLink = fn(&Value) -> f64;
    let per_link: [(&str, &str, OfLink); 3] = [
        ("mesh_link_up", "Whether another node answers.", |it| f64::from(it["link"] == "up")),
        ("mesh_link_ping_seconds", "The round trip to it.", |it| it["ping_ms"].as_f64().unwrap_or(0.0) / 1e3),
        ("mesh_link_sent_bytes_total", "What was sent to it.", |it| it["bytes_sent"].as_f64().unwrap_or(0.0)),
    ];
    let list = |key: &str| section[key].as_array().map_or(&[][..], Vec::as_slice);
    out.family("mesh_nodes", "Nodes in the cluster map.").sample(&[], list("nodes").len());
    out.family("mesh_nodes_restoring", "Stopped nodes that are yet to be restored.")
        .sample(&[], list("restoring").len());
    out.family("mesh_nodes_unreadable", "Those of them whose directories cannot be read.")
        .sample(&[], list("unreadable").len());
    out.family("mesh_proxies", "Copies held of other nodes' entities.").sample(&[], &section["proxies"]);
    for (name, help, figure) in per_link {
        out.family(name, help);
        for node in list("nodes").iter().filter(|node| node["link"] != "self") {
            let [name, id] = ["name", "id"].map(|key| node[key].as_str().unwrap_or_default());
            out.sample(&[("node", &name), ("id", &id)], figure(node));
        }
    }
}

fn latency(out: &mut Exposition, board: &Board) {
    out.family_of("histogram", "tick_latency_seconds", "From a tick's due time to its last snapshot sent.");
    let (bounds, mut within) = (LATENCY_BOUNDS_S.iter().map(f64::to_string).chain(["+Inf".to_owned()]), 0);
    for (bound, count) in bounds.zip(board.latency_counts) {
        within += count;
        out.part("_bucket", &[("le", &bound)], within);
    }
    out.part("_sum", &[], board.latency_sum.as_secs_f64());
    out.part("_count", &[], within);
}
