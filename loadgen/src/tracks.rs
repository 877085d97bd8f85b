//! Recorded play, as JSON Lines. A line is a *track*: one player's inputs, with an array for each field of the
//! game's `Input`, and an element for each tick.
//!
//! ```json
//! {"heading":[0.0,1.4,2.8],"walk":[1,1,0],"strafe":[0,-1,-1]}
//! ```

use std::io::BufRead;

use serde_json::{Map, Value};
use tickmesh_sim::schema::reflect::{Field, Type};
use tickmesh_sim::schema::{BitBuffer, BitReader, from_bytes};
use tickmesh_sim::{Data, Random, Setup};

use crate::json;

/// The key that gives a track's tick rate, if that is not [`USUAL_HZ`].
const RATE_KEY: &str = "tick_hz";
const USUAL_HZ: u16 = 60;
/// The one column of an `Input` that has no fields of its own, such as an enum.
const WHOLE_INPUT: &str = "input";

/// Why tracks cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum TrackError {
    /// There is no line with a track.
    #[error("the file is empty: line 1 should be a track, with an array for each field")]
    Empty,
    /// A line cannot be read, or is not a track.
    #[error("line {line}: {problem}")]
    Line {
        /// Counted from one.
        line: usize,
        /// What is wrong with it.
        problem: String,
    },
    /// The game's input has a hand-written `Data`, which does not describe its fields.
    #[error("the game's input has no JSON form, since a type in it implements `Data` without `reflect`")]
    Opaque,
}

/// One player's inputs.
#[derive(Clone, Debug, PartialEq)]
pub struct Track<I> {
    /// The tick rate at which they were given.
    pub tick_hz: u16,
    /// One for each tick.
    pub inputs: Vec<I>,
}

/// The tracks of a file. There is at least one, and none is empty.
#[derive(Clone, Debug)]
pub struct Tracks<I>(Vec<Track<I>>);

/// One bot's place in the tracks.
pub(crate) struct Cursor {
    track: usize,
    place: usize,
    /// How far it is to the next place, in steps of which a place has as many as the world has ticks a second.
    progress: u16,
}

impl<I: Data + Default> Tracks<I> {
    /// Reads a file of tracks. A field that a track leaves out has its value in the input's `Default`.
    ///
    /// # Errors
    /// The first line that is not a track of `I`, with the field at fault.
    pub fn read(file: impl BufRead) -> Result<Self, TrackError> {
        let columns = columns::<I>();
        let defaults = values(&columns, &I::default())?;
        let mut tracks = Vec::new();
        for (line, text) in (1..).zip(file.lines()) {
            let at_line = |problem| TrackError::Line { line, problem };
            let text = text.map_err(|error| at_line(error.to_string()))?;
            let text = text.trim_start_matches('\u{feff}');
            if !text.trim().is_empty() {
                tracks.push(Track::parse(text, &columns, &defaults).map_err(at_line)?);
            }
        }
        if tracks.is_empty() { Err(TrackError::Empty) } else { Ok(Self(tracks)) }
    }

    /// The tracks, in the order of their lines.
    pub fn as_slice(&self) -> &[Track<I>] {
        &self.0
    }

    /// Any place, each as likely as another, so that a short track weighs no more than its length.
    pub(crate) fn random_cursor(&self, random: &mut Random) -> Cursor {
        let total: usize = self.0.iter().map(|track| track.inputs.len()).sum();
        let (mut track, mut place) = (0, (random.bits() % total as u64) as usize);
        while place >= self.0[track].inputs.len() {
            place -= self.0[track].inputs.len();
            track += 1;
        }
        Cursor { track, place, progress: 0 }
    }

    /// The input for the next tick of a world at `tick_hz`. A track plays in its own time, and in a loop.
    #[inline]
    pub(crate) fn next(&self, cursor: &mut Cursor, tick_hz: u16) -> &I {
        let track = &self.0[cursor.track];
        let (input, progress) = (&track.inputs[cursor.place], cursor.progress + track.tick_hz);
        cursor.place = (cursor.place + usize::from(progress / tick_hz)) % track.inputs.len();
        cursor.progress = progress % tick_hz;
        input
    }
}

impl<I: Data> Track<I> {
    /// The track as one line.
    ///
    /// # Errors
    /// [`TrackError::Opaque`].
    pub fn to_json(&self) -> Result<String, TrackError> {
        let columns = columns::<I>();
        let mut arrays = vec![Vec::with_capacity(self.inputs.len()); columns.len()];
        for input in &self.inputs {
            arrays.iter_mut().zip(values(&columns, input)?).for_each(|(array, value)| array.push(value));
        }
        let mut line: Map<_, _> =
            columns.into_iter().map(|(name, _)| name).zip(arrays.into_iter().map(Value::from)).collect();
        if self.tick_hz != USUAL_HZ {
            line.entry(RATE_KEY).or_insert(self.tick_hz.into());
        }
        Ok(Value::from(line).to_string())
    }

    fn parse(text: &str, columns: &[(String, Type)], defaults: &[Value]) -> Result<Self, String> {
        let line: Map<String, Value> = serde_json::from_str(text).map_err(|error| {
            // The parser has seen only this line, so its line number would mislead.
            let cause = error.to_string().replace("line 1 column", "column");
            format!("{cause}; each line must be one JSON object, with an array for each field")
        })?;
        let (mut tick_hz, mut arrays) = (USUAL_HZ, vec![None; columns.len()]);
        let mut first: Option<(&str, usize)> = None;
        for (name, value) in &line {
            match (columns.iter().position(|(known, _)| known == name), value) {
                (Some(column), Value::Array(array)) => {
                    let (other, ticks) = *first.get_or_insert((name, array.len()));
                    if array.len() != ticks {
                        return Err(format!(
                            "field {name:?} has {} values, and {other:?} has {ticks}",
                            array.len()
                        ));
                    }
                    arrays[column] = Some(array);
                }
                (Some(_), _) => {
                    return Err(format!("field {name:?} is not an array with a value for each tick"));
                }
                (None, _) if name == RATE_KEY => {
                    let rate = json::whole(value).and_then(|rate| u16::try_from(rate).ok());
                    tick_hz = rate
                        .filter(|rate| Setup::TICK_HZ.contains(rate))
                        .ok_or_else(|| format!("{RATE_KEY:?} is not a whole number from 20 to 240"))?;
                }
                (None, _) => {
                    let known: Vec<_> = columns.iter().map(|(known, _)| known.as_str()).collect();
                    return Err(format!(
                        "the game's input has no field {name:?}; it has {}",
                        known.join(", ")
                    ));
                }
            }
        }
        let ticks = match first {
            Some((name, 0)) => return Err(format!("field {name:?} has no values")),
            Some((_, ticks)) => ticks,
            None => return Err("the track has no fields".to_owned()),
        };
        let mut packed = BitBuffer::default();
        let input = |tick: usize| {
            packed.clear();
            for (((name, ty), array), default) in columns.iter().zip(&arrays).zip(defaults) {
                json::pack(ty, array.map_or(default, |array| &array[tick]), &mut packed)
                    .map_err(|problem| format!("field {name:?}, at index {tick}: {problem}"))?;
            }
            from_bytes(packed.bytes()).map_err(|_| format!("the game refuses the input at index {tick}"))
        };
        Ok(Self { tick_hz, inputs: (0..ticks).map(input).collect::<Result<_, _>>()? })
    }
}

/// The name and type of each array in a track of `I`, in the order in which `I` packs them.
fn columns<I: Data>() -> Vec<(String, Type)> {
    match I::reflect() {
        Type::Struct(record) if !record.fields.is_empty() => {
            record.fields.into_iter().map(|Field { name, ty, .. }| (name, ty)).collect()
        }
        ty => vec![(WHOLE_INPUT.to_owned(), ty)],
    }
}

/// What `input` has in each of `columns`.
fn values(columns: &[(String, Type)], input: &impl Data) -> Result<Vec<Value>, TrackError> {
    let mut packed = BitBuffer::default();
    input.pack(&mut packed);
    let mut reader = BitReader::new(packed.bytes());
    columns.iter().map(|(_, ty)| json::unpack(ty, &mut reader).map_err(|_| TrackError::Opaque)).collect()
}
