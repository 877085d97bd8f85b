//! One side of a desync as a file, and `replay diff` of two.

use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tickmesh_aoi::{Sighting, StateDump};
use tickmesh_sim::{Game, State, Tick};

use super::Outcome;
use super::text::{fields, kind_names, printable, show};
use crate::Failure;
use crate::cli::config;

const FORMAT: &str = "tickmesh view";
const VERSION: u32 = 1;

/// Values are kept as the game prints them, so that any build can compare two files.
#[derive(Deserialize, Serialize)]
pub(crate) struct ViewFile {
    format: String,
    version: u32,
    game: String,
    tick: u64,
    entities: Vec<Entity>,
}

#[derive(Deserialize, Serialize)]
struct Entity {
    id: String,
    kind: String,
    fields: Vec<(String, String)>,
    stride: String,
}

impl ViewFile {
    pub fn new<G: Game>(tick: Tick, dump: &StateDump<G::Entity>) -> Self {
        let entity = |Sighting { id, state, stride }: &Sighting<G::Entity>| Entity {
            id: id.to_string(),
            kind: kind_names::<G::Entity>()[state.kind()].to_owned(),
            fields: fields(state).into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
            stride: show(stride),
        };
        let entities = dump.iter().map(entity).collect();
        Self { format: FORMAT.to_owned(), version: VERSION, game: G::NAME.to_owned(), tick: tick.0, entities }
    }

    fn read(path: &Path) -> Result<Self, Failure> {
        let refuse = |problem: String| failure!("{}: {}", path.display(), printable(&problem));
        let text =
            config::read_text(path).map_err(|error| refuse(format!("it is no saved view: {error}")))?;
        let value: serde_json::Value =
            serde_json::from_str(&text).map_err(|error| refuse(format!("it is no saved view: {error}")))?;
        match (value["format"] == FORMAT, value["version"] == VERSION) {
            (false, _) => Err(refuse("it is no saved view".to_owned())),
            (_, false) => {
                Err(refuse(format!("it has version {}, and this program reads {VERSION}", value["version"])))
            }
            _ => serde_json::from_value(value).map_err(|error| refuse(format!("it is damaged: {error}"))),
        }
    }
}

/// Whether the file is a saved view rather than a recording.
pub(super) fn is_view(path: &Path) -> bool {
    let mut first = [0];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut first)).is_ok() && first == *b"{"
}

/// What differs, as the field's name if it is one, and the two values.
fn differences(pair: [Option<&Entity>; 2]) -> Vec<(&'static str, Option<&str>, [&str; 2])> {
    let [Some(a), Some(b)] = pair else {
        return vec![("existence", None, pair.map(|side| side.map_or("absent", |_| "present")))];
    };
    if a.kind != b.kind {
        return vec![("kind", None, [&a.kind, &b.kind])];
    }
    let pairs = a.fields.iter().zip(&b.fields);
    let fields =
        pairs.map(|((name, ours), (_, theirs))| ("field", Some(name.as_str()), [ours.as_str(), theirs]));
    let velocity = ("velocity", None, [a.stride.as_str(), &b.stride]);
    fields.chain([velocity]).filter(|(_, _, [a, b])| a != b).collect()
}

pub(super) fn diff(a: &Path, b: &Path) -> Result<Outcome, Failure> {
    let files = [ViewFile::read(a)?, ViewFile::read(b)?];
    if (&files[0].game, files[0].tick) != (&files[1].game, files[1].tick) {
        let [a, b] = files.each_ref().map(|file| format!("{:?} at tick {}", file.game, file.tick));
        return Err(failure!("they are not two sides of one desync: one is of {a}, the other of {b}"));
    }
    let is_new = |entity: &&Entity| files[0].entities.iter().all(|other| other.id != entity.id);
    let (tick, mut text, mut found) = (files[0].tick, String::new(), Vec::new());
    for Entity { id, kind, .. } in files[0].entities.iter().chain(files[1].entities.iter().filter(is_new)) {
        for (what, field, values) in
            differences(files.each_ref().map(|file| file.entities.iter().find(|it| it.id == *id)))
        {
            let aspect = field.map_or(format!("its {what}"), |field| format!("the field `{field}`"));
            text.push('\n');
            text += &printable(&format!("at tick {tick}, entity {id} ({kind}) differs in {aspect}"));
            for (path, value) in [a, b].iter().zip(values) {
                text += &format!("\n  {}: {}", path.display(), printable(value));
            }
            found.push(json!({ "tick": tick, "what": what, "entity": id, "kind": kind, "field": field, "values": values }));
        }
    }
    let same = found.is_empty();
    let json = json!({ "same": same, "mismatch_tick": (!same).then_some(tick), "difference": found.first(), "differences": found });
    Ok(Outcome {
        passed: same,
        text: if same { "the views agree".to_owned() } else { format!("the views differ{text}") },
        json,
    })
}
