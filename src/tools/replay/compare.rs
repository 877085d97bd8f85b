//! Where two worlds differ.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tickmesh_shard_workers::Cluster;
use tickmesh_sim::engine::Record;
use tickmesh_sim::{EntityId, Game, State, Tick};

use super::text::{fields, kind_names, show};

/// The first difference between two worlds at one tick.
#[derive(Debug)]
pub(crate) struct Difference {
    pub tick: Tick,
    /// `None` if all entities agree, which leaves the effects on their way to them.
    pub entity: Option<EntityDifference>,
}

#[derive(Debug)]
pub(crate) struct EntityDifference {
    id: EntityId,
    kind: &'static str,
    aspect: Aspect,
    values: [String; 2],
    /// How many other entities differ too.
    others: usize,
}

/// In order of how much it tells: a field that differs is the likely cause of a spawn that does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Aspect {
    Field(&'static str),
    Kind,
    Unprinted,
    Existence,
    Vitals,
}

type Pair<'a, E> = [Option<&'a Record<E>>; 2];

impl Difference {
    /// Compares states as well as hashes, since a hand-written `Data` can leave state out of the hash.
    pub fn between<G: Game>(a: &Cluster<G>, b: &Cluster<G>) -> Option<Self> {
        let (tick, entities) = (a.tick(), [a.entities(), b.entities()]);
        let [ours, theirs] = &entities;
        if ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| same(a, b)) {
            return (a.hash() != b.hash()).then_some(Self { tick, entity: None });
        }
        let mut pairs: BTreeMap<EntityId, Pair<G::Entity>> = BTreeMap::new();
        for (side, records) in entities.iter().enumerate() {
            records.iter().for_each(|record| pairs.entry(record.id).or_default()[side] = Some(record));
        }
        let kinds = kind_names::<G::Entity>();
        let all: Vec<_> = pairs.into_values().filter_map(|pair| EntityDifference::of(pair, &kinds)).collect();
        let others = all.len().saturating_sub(1);
        let first = all.into_iter().min_by_key(|entity| match entity.aspect {
            Aspect::Field(_) => Aspect::Field(""),
            aspect => aspect,
        });
        Some(Self { tick, entity: first.map(|entity| EntityDifference { others, ..entity }) })
    }

    /// A few lines, in which the two worlds go by `names`.
    pub fn describe(&self, names: [&str; 2]) -> String {
        let Some(EntityDifference { id, kind, aspect, values, others }) = &self.entity else {
            return format!("at tick {}, all entities agree but the pending effects differ", self.tick);
        };
        let what = match aspect {
            Aspect::Field(name) => format!("differs in the field `{name}`"),
            Aspect::Kind => "differs in its kind".to_owned(),
            Aspect::Unprinted => "differs in state that its `Debug` does not print".to_owned(),
            Aspect::Existence => "exists in only one world".to_owned(),
            Aspect::Vitals => "differs in the engine's vitals".to_owned(),
        };
        let mut text = format!("at tick {}, entity {id} ({kind}) {what}", self.tick);
        for (name, value) in names.iter().zip(values) {
            text += &format!("\n  {name}: {value}");
        }
        if *others > 0 {
            text += &format!("\n  other entities that differ: {others}");
        }
        text
    }

    pub fn json(&self) -> Value {
        let Some(EntityDifference { id, kind, aspect, values, others }) = &self.entity else {
            return json!({ "tick": self.tick.0, "what": "pending_effects" });
        };
        let (what, field) = match aspect {
            Aspect::Field(name) => ("field", Some(name)),
            Aspect::Kind => ("kind", None),
            Aspect::Unprinted => ("unprinted_state", None),
            Aspect::Existence => ("existence", None),
            Aspect::Vitals => ("vitals", None),
        };
        json!({
            "tick": self.tick.0,
            "what": what,
            "entity": id.to_string(),
            "kind": kind,
            "field": field,
            "values": values,
            "other_entities": others,
        })
    }
}

impl EntityDifference {
    fn of<E: State>(pair: Pair<E>, kinds: &[&'static str]) -> Option<Self> {
        let either = pair[0].or(pair[1])?;
        let (aspect, values) = match pair {
            [Some(a), Some(b)] if same(a, b) => return None,
            [Some(a), Some(b)] => explain(a, b, kinds),
            _ => (Aspect::Existence, pair.map(|side| side.map_or("absent".to_owned(), |it| show(&it.state)))),
        };
        Some(Self { id: either.id, kind: kinds[either.state.kind()], aspect, values, others: 0 })
    }
}

fn same<E: State>(a: &Record<E>, b: &Record<E>) -> bool {
    (a.id, a.hash, a.role, a.vitals) == (b.id, b.hash, b.role, b.vitals) && a.state == b.state
}

fn explain<E: State>(a: &Record<E>, b: &Record<E>, kinds: &[&str]) -> (Aspect, [String; 2]) {
    if a.state.kind() != b.state.kind() {
        return (Aspect::Kind, [a, b].map(|record| kinds[record.state.kind()].to_owned()));
    }
    match fields(&a.state).into_iter().zip(fields(&b.state)).find(|(ours, theirs)| ours != theirs) {
        Some(((name, ours), (_, theirs))) => (Aspect::Field(name), [ours, theirs]),
        None if (a.role, a.vitals) != (b.role, b.vitals) => {
            (Aspect::Vitals, [a, b].map(|record| format!("{:?}, {:?}", record.role, record.vitals)))
        }
        None => (Aspect::Unprinted, [a, b].map(|record| format!("hash {:016x}", record.hash))),
    }
}
