//! `replay info`: what a recording holds, of whatever game.

use std::path::Path;

use serde_json::json;
use tickmesh_sim::engine::Genesis;

use super::Outcome;
use super::recording::Recording;
use super::text::{hex, printable};
use crate::Failure;

pub(super) fn info(path: &Path) -> Result<Outcome, Failure> {
    let recording = Recording::open(path)?;
    let header = recording.header().clone();
    let outline = recording.finish()?;
    let Genesis { setup, seed, key, tick, max_rewind_ms } = &header.genesis;
    let (ticks, hash) = (outline.ticks(), outline.last_hash.map(hex));
    let seconds = ticks as f64 / f64::from(setup.tick_hz.max(1));
    let checkpoints: Vec<_> = outline.checkpoints.iter().map(|tick| tick.0).collect();
    let last_checkpoint = checkpoints.last().map(|tick| format!(", the last at tick {tick}"));
    let generator = if key.is_some() { "siphash-1-3" } else { "splitmix64" };
    let game_table = setup.settings.iter().map(|it| format!("{}={}", it.key, it.value));
    let content = setup.content.iter().map(ToString::to_string);
    let own = [("[game]", Vec::from_iter(game_table)), ("content", content.collect())];
    let rows = [
        ("game", format!("{}, schema {}", header.game, hex(header.schema_hash))),
        ("written by", format!("{}, format {}", header.writer_version, header.format_version)),
        ("workload", format!("{}, sized for {} players", setup.workload, setup.players)),
        ("settings", format!("{} Hz, rewind up to {max_rewind_ms} ms, seed {seed}", setup.tick_hz)),
        ("generator", generator.to_owned()),
        ("ticks", format!("{ticks} ({seconds:.1} s), after tick {tick} up to {}", outline.last_tick)),
        ("checkpoints", format!("{}{}", checkpoints.len(), last_checkpoint.unwrap_or_default())),
        ("world hash", hash.clone().unwrap_or_else(|| "none".into())),
        ("bytes", outline.bytes.to_string()),
    ];
    let rows = rows
        .into_iter()
        .chain(own.iter().filter(|(_, it)| !it.is_empty()).map(|(name, it)| (*name, it.join(", "))));
    let text =
        Vec::from_iter(rows.map(|(name, value)| format!("{name:<12} {}", printable(&value)))).join("\n");
    let json = json!({
        "game": header.game,
        "format_version": header.format_version,
        "writer_version": header.writer_version,
        "workload": setup.workload,
        "players": setup.players,
        "tick_hz": setup.tick_hz,
        "max_rewind_ms": max_rewind_ms,
        "game_settings": own[0].1,
        "content": own[1].1,
        "seed": seed,
        "generator": generator,
        "genesis_tick": tick.0,
        "ticks": ticks,
        "checkpoint_ticks": checkpoints,
        "world_hash": hash,
        "bytes": outline.bytes,
        "cut_off": outline.cut_off,
        "schema_hash": hex(header.schema_hash),
        "schema": header.schema_text,
    });
    Ok(Outcome { passed: true, text: text + &outline.cut_off_note(path), json })
}
