//! What a segment's recording leaves out. It is two lines of JSON: the version and a CRC-32, and the line that
//! the CRC covers.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tickmesh_sim::engine::{Owner, Schema, Shape};
use tickmesh_sim::{EntityId, Tick};

use super::types;
use crate::Error;

/// The file beside a segment's recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sidecar {
    /// The tick that the segment starts from.
    pub tick: Tick,
    /// The world hash then, or `None` for a new world, whose segment has no checkpoint.
    pub hash: Option<u64>,
    /// Whose the avatars were then.
    pub owners: Vec<Owner>,
    /// The game's types, so that a later build can read the segment.
    pub schema: Schema,
    /// The pending table then, packed.
    pub pending: Vec<u8>,
    /// The Unix time since which that table has had every spent token. Version 1 has none.
    pub tokens_since: Option<Duration>,
    /// The Unix time at which the segment began. Version 1 has none.
    pub began: Option<Duration>,
    /// How long the world had stood still by then. The game hears of that in the segment's first tick.
    pub downtime: Duration,
}

impl Sidecar {
    /// The version that this build writes. It also reads version 1, which has no pending table.
    pub const VERSION: u64 = 2;

    /// Reads the sidecar at `path`.
    ///
    /// # Errors
    /// If it cannot be read, is damaged, or is of another version.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let bytes = std::fs::read(path)?;
        let parse = |line| serde_json::from_slice::<Value>(line).unwrap_or_default();
        let (head, body) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').unwrap_or(0));
        let (head, body) = (parse(head), body.trim_ascii());
        match head["version"].as_u64() {
            None => Err(Error::BadSidecar("does not begin with its version")),
            Some(version) if !(1..=Self::VERSION).contains(&version) => {
                Err(Error::OtherSidecarVersion(version))
            }
            _ if head["crc32"] != crc32fast::hash(body) => Err(Error::BadSidecar("fails its checksum")),
            _ => {
                Self::decode(&parse(body)).ok_or(Error::BadSidecar("lacks a field, or has one out of range"))
            }
        }
    }

    pub(crate) fn encode(&self) -> String {
        let shape = |shape: &Shape| json!({"text": shape.text, "type": types::encode(&shape.ty)});
        let owners = self.owners.iter().map(|owner| json!([owner.client_id, owner.avatar.to_string()]));
        let Schema { entity, input, effect, message } = &self.schema;
        let body = json!({
            "tick": self.tick.0,
            "world_hash": self.hash.map(|hash| format!("{hash:016x}")),
            "owners": owners.collect::<Value>(),
            "entity": shape(entity),
            "input": shape(input),
            "effect": shape(effect),
            "message": shape(message),
            "pending": BASE64_STANDARD.encode(&self.pending),
            "tokens_since_ms": self.tokens_since.map(|since| since.as_millis() as u64),
            "began_ms": self.began.map(|began| began.as_millis() as u64),
            "downtime_ms": self.downtime.as_millis() as u64,
        });
        let body = body.to_string();
        format!("{}\n{body}\n", json!({"version": Self::VERSION, "crc32": crc32fast::hash(body.as_bytes())}))
    }

    fn decode(body: &Value) -> Option<Self> {
        let hex = |text: &Value| u64::from_str_radix(text.as_str()?, 16).ok();
        let owner =
            |pair: &Value| Some(Owner { client_id: pair[0].as_u64()?, avatar: EntityId(hex(&pair[1])?) });
        let shape = |key: &str| {
            Some(Shape {
                text: body[key]["text"].as_str()?.to_owned(),
                ty: types::decode(&body[key]["type"])?,
            })
        };
        Some(Self {
            tick: Tick(body["tick"].as_u64()?),
            hash: if body["world_hash"].is_null() { None } else { Some(hex(&body["world_hash"])?) },
            owners: body["owners"].as_array()?.iter().map(owner).collect::<Option<_>>()?,
            pending: BASE64_STANDARD.decode(body["pending"].as_str().unwrap_or_default()).ok()?,
            tokens_since: body["tokens_since_ms"].as_u64().map(Duration::from_millis),
            began: body["began_ms"].as_u64().map(Duration::from_millis),
            downtime: Duration::from_millis(body["downtime_ms"].as_u64().unwrap_or(0)),
            schema: Schema {
                entity: shape("entity")?,
                input: shape("input")?,
                effect: shape("effect")?,
                message: shape("message")?,
            },
        })
    }
}
