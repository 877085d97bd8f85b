//! `replay dump`: every entity at one tick.

use std::path::Path;

use serde_json::{Map, Value, json};
use tickmesh_sim::engine::{Record, Vitals};
use tickmesh_sim::{EntityId, Game, State, Tick};

use super::recording::{Rebuilt, Recording};
use super::text::{fields, hex, kind_names};
use crate::Failure;
use crate::cli::output;

pub(super) fn dump<G: Game>(
    path: &Path,
    tick: Option<Tick>,
    only: Option<EntityId>,
    json: bool,
) -> Result<(), Failure> {
    let outline = Recording::open_as::<G>(path)?.finish()?;
    let (first, last, note) = (outline.genesis_tick, outline.last_tick, outline.cut_off_note(path));
    let (file, tick) = (path.display(), tick.unwrap_or(last));
    if !(first..=last).contains(&tick) {
        return Err(usage!("{file} holds ticks {first} to {last}, not {tick}{note}"));
    }
    let Rebuilt { world, faithful } = Recording::rebuild::<G>(path, &outline, tick)?;
    if !faithful {
        return Err(failure!(
            "{file}: the replay does not give the recorded hash at tick {tick}. `replay verify` finds where it \
             diverges, and the tick of a checkpoint can still be dumped"
        ));
    }
    let mut entities = world.entities();
    if let Some(id) = only {
        entities.retain(|record| record.id == id);
        if entities.is_empty() {
            return Err(failure!("{file} has no entity {id} at tick {tick}"));
        }
    }

    let (kinds, hash) = (kind_names::<G::Entity>(), hex(world.hash()));
    if json {
        let entities: Vec<_> = entities.iter().map(|record| as_json(record, &kinds)).collect();
        output::print_json(
            &json!({ "tick": tick.0, "world_hash": hash, "cut_off": outline.cut_off, "entities": entities }),
        );
    } else {
        output::print(&format!("tick {tick}, world hash {hash}, {} entities{note}", entities.len()));
        entities.iter().for_each(|record| output::print(&as_text(record, &kinds)));
    }
    Ok(())
}

fn as_text<E: State>(record: &Record<E>, kinds: &[&str]) -> String {
    let sleep = match record.vitals.wake {
        Tick(0) => String::new(),
        Tick::NEVER => ", asleep".to_owned(),
        wake => format!(", asleep until tick {wake}"),
    };
    let mut text = format!("{} {} ({}{sleep})", record.id, kinds[record.state.kind()], role(record));
    for (name, value) in fields(&record.state) {
        text += &format!("\n  {name}: {value}");
    }
    text
}

fn as_json<E: State>(record: &Record<E>, kinds: &[&str]) -> Value {
    let Vitals { wake, spawned, backlogged } = record.vitals;
    let fields: Map<_, _> =
        fields(&record.state).into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect();
    json!({
        "id": record.id.to_string(),
        "kind": kinds[record.state.kind()],
        "role": role(record),
        "proxy": record.is_proxy(),
        "vitals": { "wake": (wake != Tick::NEVER).then_some(wake.0), "spawned": spawned, "backlogged": backlogged },
        "fields": fields,
    })
}

fn role<E>(record: &Record<E>) -> String {
    format!("{:?}", record.role).to_lowercase()
}
