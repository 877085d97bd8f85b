//! `replay diff`: the first things in which two recordings differ.

use std::path::Path;

use serde_json::json;
use tickmesh_replay::TickEntry;
use tickmesh_sim::engine::{BitHasher, Command, Genesis};
use tickmesh_sim::{EntityId, Game, Tick};

use super::Outcome;
use super::compare::Difference;
use super::recording::{Outline, Recording};
use super::text::{action, show};
use crate::Failure;

struct CommandDifference {
    tick: Tick,
    entity: EntityId,
    values: [String; 2],
}

pub(super) fn diff<G: Game>(a: &Path, b: &Path) -> Result<Outcome, Failure> {
    let paths = [a, b];
    let [mut first, mut second] = [Recording::open_as::<G>(a)?, Recording::open_as::<G>(b)?];
    let settings = differing_settings([&first.header().genesis, &second.header().genesis]);
    let start = first.header().genesis.tick.max(second.header().genesis.tick);
    let (mut command, mut diverged) = (None, None);
    while let (Some(ours), Some(theirs)) = (first.next_tick_after(start)?, second.next_tick_after(start)?) {
        if command.is_none() && ours.command_bytes() != theirs.command_bytes() {
            command = differing_command::<G>([(&first, &ours), (&second, &theirs)])?;
        }
        diverged = diverged.or((ours.hash != theirs.hash).then_some(ours.tick));
    }
    let outlines = [first.finish()?, second.finish()?];
    let last_ticks = outlines.each_ref().map(|outline| outline.last_tick.0);

    // A recording that starts from a checkpoint has no hash for that tick.
    let starts_saved = outlines.iter().any(|outline| outline.checkpoints.first() == Some(&start));
    let mut difference = if starts_saved { compare_at::<G>(paths, &outlines, start)? } else { None };
    if difference.is_some() {
        diverged = Some(start);
    } else if let Some(tick) = diverged {
        difference = locate::<G>(paths, &outlines, tick)?;
    }

    let [a, b] = paths.map(|path| path.display().to_string());
    let both = |[ours, theirs]: &[String; 2]| format!("\n  {a}: {ours}\n  {b}: {theirs}");
    let mut findings: Vec<_> = settings
        .iter()
        .map(|(name, values)| format!("the setting `{name}` differs{}", both(values)))
        .collect();
    findings.extend(command.as_ref().map(|CommandDifference { tick, entity, values }| {
        format!("the commands first differ in tick {tick}, for entity {entity}{}", both(values))
    }));
    findings.extend(diverged.map(|tick| {
        let detail = match &difference {
            Some(difference) => difference.describe([&a, &b]),
            None => {
                "the entity cannot be named: one of them does not replay, and no checkpoint shows it".into()
            }
        };
        format!("the worlds first differ at tick {tick}\n{detail}")
    }));
    if last_ticks[0] != last_ticks[1] {
        findings
            .push(format!("they end at different ticks{}", both(&last_ticks.map(|tick| tick.to_string()))));
    }
    let same = findings.is_empty();
    let mut text = match same {
        true => format!("the recordings agree in all {} ticks", outlines[0].ticks()),
        false => format!("the recordings differ\n{}", findings.join("\n")),
    };
    text.extend(outlines.iter().zip(paths).map(|(outline, path)| outline.cut_off_note(path)));
    let json = json!({
        "same": same,
        "settings": settings.iter().map(|(name, values)| json!({ "name": name, "values": values })).collect::<Vec<_>>(),
        "command": command.map(|it| json!({ "tick": it.tick.0, "entity": it.entity.to_string(), "values": it.values })),
        "mismatch_tick": diverged.map(|tick| tick.0),
        "difference": difference.as_ref().map(Difference::json),
        "last_ticks": last_ticks,
        "cut_off": outlines.each_ref().map(|outline| outline.cut_off),
    });
    Ok(Outcome { passed: same, text, json })
}

fn differing_settings(geneses: [&Genesis; 2]) -> Vec<(&'static str, [String; 2])> {
    let [ours, theirs] = geneses.map(|Genesis { setup, seed, key, tick, max_rewind_ms }| {
        [
            ("workload", show(&setup.workload)),
            ("[game]", show(&setup.settings)),
            ("content", show(&setup.content)),
            ("players", setup.players.to_string()),
            ("tick_hz", setup.tick_hz.to_string()),
            ("max_rewind_ms", max_rewind_ms.to_string()),
            ("seed", seed.to_string()),
            // A diff gets pasted into bug reports, so it does not show a key.
            (
                "key",
                key.map_or("none", |_| if *key == geneses[0].key { "a key" } else { "another key" }).into(),
            ),
            ("genesis_tick", tick.to_string()),
        ]
    });
    let pairs = ours.into_iter().zip(theirs).filter(|(ours, theirs)| ours != theirs);
    pairs.map(|((name, ours), (_, theirs))| (name, [ours, theirs])).collect()
}

/// The order of different entities' commands follows the workers and means nothing, so it is no difference.
fn differing_command<G: Game>(
    sides: [(&Recording, &TickEntry); 2],
) -> Result<Option<CommandDifference>, Failure> {
    let [ours, theirs] = sides.map(|(recording, entry)| {
        recording.with_commands::<G, _>(entry, |commands| {
            let mut digests: Vec<_> = commands.map(|command| (command.entity, digest(&command))).collect();
            digests.sort_by_key(|&(entity, _)| entity);
            digests
        })
    });
    let (ours, theirs) = (ours?, theirs?);
    let agreed = ours.iter().zip(&theirs).take_while(|(ours, theirs)| ours == theirs).count();
    let Some(&(entity, _)) = ours.get(agreed).into_iter().chain(theirs.get(agreed)).min() else {
        return Ok(None);
    };
    let place = ours[..agreed].iter().filter(|(other, _)| *other == entity).count();
    let [ours, theirs] = sides.map(|(recording, entry)| {
        recording.with_commands::<G, _>(entry, |commands| {
            let command = commands.filter(|command| command.entity == entity).nth(place);
            command.map_or("no command".to_owned(), |command| action(&command.action))
        })
    });
    Ok(Some(CommandDifference { tick: sides[0].1.tick, entity, values: [ours?, theirs?] }))
}

fn digest<G: Game>(command: &Command<G>) -> u64 {
    let mut hasher = BitHasher::default();
    command.pack(&mut hasher);
    hasher.finish()
}

/// The difference at `tick`; or, if a recording does not replay to it, at a checkpoint that follows.
fn locate<G: Game>(
    paths: [&Path; 2],
    outlines: &[Outline; 2],
    tick: Tick,
) -> Result<Option<Difference>, Failure> {
    let later = |side: usize| outlines[side].checkpoints.iter().copied().filter(move |&saved| saved >= tick);
    let shared = later(0).find(|saved| outlines[1].checkpoints.binary_search(saved).is_ok());
    let mut ticks: Vec<_> =
        [Some(tick), later(0).next(), later(1).next(), shared].into_iter().flatten().collect();
    ticks.sort_unstable();
    ticks.dedup();
    ticks.into_iter().find_map(|tick| compare_at::<G>(paths, outlines, tick).transpose()).transpose()
}

/// Compares the worlds at `tick`, if both recordings reach it and replay to their own hashes.
fn compare_at<G: Game>(
    paths: [&Path; 2],
    outlines: &[Outline; 2],
    tick: Tick,
) -> Result<Option<Difference>, Failure> {
    if outlines.iter().any(|outline| outline.last_tick < tick) {
        return Ok(None);
    }
    let ours = Recording::rebuild::<G>(paths[0], &outlines[0], tick)?;
    let theirs = Recording::rebuild::<G>(paths[1], &outlines[1], tick)?;
    Ok(Difference::between(&ours.world, &theirs.world).filter(|_| ours.faithful && theirs.faithful))
}
