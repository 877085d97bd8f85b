//! The status document, which the page and `top` show. Keys may be added within a version.

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use tickmesh_shard_workers::{Clock, Phase, Totals};

use super::board::{Board, Point, SLICE, SLICES};
use super::node::Node;
use crate::cli::summary::{milliseconds, rounded, share};

pub fn document(node: &Node) -> Value {
    // A copy, so that the control thread does not wait while this is written.
    let (board, settings, now) = (node.board().clone(), node.settings(), node.clock.now());
    node.board().watched_at = Some(now);
    let (latest, earlier, setup) = (&board.latest, board.earlier(), &settings.genesis.setup);
    let seconds = (latest.at - earlier.at).as_secs_f64();
    let [p50, p99, max] = board.latency(usize::MAX, [0.5, 0.99, 1.0]).map(|it| rounded(milliseconds(it), 3));
    let workers = latest.workers.iter().zip(&earlier.workers).map(|(now, then)| load(now, then, seconds));
    let mut document = json!({
        "version": crate::cli::version(),
        "game": node.game,
        "workload": setup.workload,
        "mode": node.mode.name(),
        "address": node.address,
        "state": node.state().name(),
        "uptime_s": rounded(now.as_secs_f64(), 1),
        "drain_left_s": board.drain_deadline.map(|end| rounded(end.saturating_sub(now).as_secs_f64(), 1)),
        "drained": board.drained_at.is_some(),
        "max_clients": settings.max_clients,
        "tick": board.tick.0,
        "world_hash": settings.rooms.is_none().then(|| format!("{:016x}", board.hash)),
        "checkpoint_tick": board.storage.checkpoint.map(|tick| tick.0),
        "tick_hz": setup.tick_hz,
        "real_tick_hz": rounded(share((latest.ticks - earlier.ticks) as f64, seconds), 1),
        "tick_p50_ms": p50,
        "tick_p99_ms": p99,
        "tick_max_ms": max,
        "total": load(&latest.sum(), &earlier.sum(), seconds),
        "workers": workers.collect::<Vec<_>>(),
        "counters": latest.sum().counters.events().map(|(name, count)| (name.to_owned(), count.into())).collect::<Map<_, _>>(),
        "drops": drops(&board, seconds),
        "history": history(&board),
    });
    board.sections.into_iter().for_each(|(name, section)| document[name] = section);
    document
}

/// What one worker, or all, hold now and have done since `then`.
fn load(now: &Totals, then: &Totals, seconds: f64) -> Value {
    let recent = now.counters.since(&then.counters);
    let rate = |count: u64| rounded(share(count as f64, seconds), 1);
    let spent =
        |phase: Phase| rounded(share((now.spent(phase) - then.spent(phase)).as_secs_f64(), seconds), 4);
    json!({
        "players": now.players,
        "entities": now.entities,
        "ghosts": now.ghosts,
        "rooms": now.counters.rooms_opened - now.counters.rooms_closed,
        "busy_s_per_s": rounded(share((now.busy() - then.busy()).as_secs_f64(), seconds), 4),
        "phase_s_per_s": Phase::ALL.into_iter().map(|it| (it.name().to_owned(), spent(it))).collect::<Map<_, _>>(),
        "shedding": recent.ticks_shedding > 0,
        "rx_packets_per_s": rate(now.port.rx_packets - then.port.rx_packets),
        "tx_packets_per_s": rate(now.port.tx_packets - then.port.tx_packets),
        "rx_bytes_per_s": rate(now.port.rx_bytes - then.port.rx_bytes),
        "tx_bytes_per_s": rate(now.port.tx_bytes - then.port.tx_bytes),
        "forwarded_per_s": rate(recent.forwarded),
        "handoffs_per_s": rate(recent.handoffs),
        "turns_per_s": rate(recent.turns),
    })
}

/// The reasons that anything has been dropped for: first by how fast now, then by how much in all.
fn drops(board: &Board, seconds: f64) -> Vec<Value> {
    let before: HashMap<_, _> = board.earlier().drops().collect();
    let recent = |(reason, total): (String, u64)| {
        (total.saturating_sub(before.get(&reason).copied().unwrap_or(0)), total, reason)
    };
    let mut drops: Vec<_> = board.latest.drops().filter(|(_, total)| *total > 0).map(recent).collect();
    drops.sort_unstable_by(|a, b| b.cmp(a));
    let row = |(recent, total, reason)| json!({"reason": reason, "total": total, "per_s": rounded(share(recent as f64, seconds), 1)});
    drops.into_iter().map(row).collect()
}

fn history(board: &Board) -> Value {
    let series = |decimals, of: fn(&Point) -> f64| -> Value {
        board.history.iter().map(|point| rounded(of(point), decimals)).collect()
    };
    json!({
        "step_s": SLICE.as_secs_f64(),
        "most": SLICES,
        "players": series(0, |it| it.players as f64),
        "busy_s_per_s": series(4, |it| it.busy_s_per_s),
        "rx_packets_per_s": series(0, |it| it.rx_packets_per_s),
        "tx_packets_per_s": series(0, |it| it.tx_packets_per_s),
        "handoffs_per_s": series(0, |it| it.handoffs_per_s),
        "turns_per_s": series(0, |it| it.turns_per_s),
        "drops_per_s": series(0, |it| it.drops_per_s),
        "tick_p50_ms": series(3, |it| milliseconds(it.tick_p50)),
        "tick_max_ms": series(3, |it| milliseconds(it.tick_max)),
    })
}
