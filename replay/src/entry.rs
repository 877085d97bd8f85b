//! What a recording holds after its header: ticks and checkpoints.

use tickmesh_sim::engine::Command;
use tickmesh_sim::schema::{BitReader, Malformed};
use tickmesh_sim::{Game, Tick};

use crate::fields::{Fields, put_run};

/// Several for each worker. The limit keeps a frame of empty parts from becoming a far larger list.
const MAX_PARTS: usize = 4_096;

/// One item of a recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// The tick after the one before.
    Tick(TickEntry),
    /// The world after the tick before. Ahead of the first tick, it is the world that the recording starts from.
    Checkpoint(Checkpoint),
}

/// What entered the world in one tick, and the hash that came of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TickEntry {
    /// The tick.
    pub tick: Tick,
    /// The world hash after it.
    pub hash: u64,
    /// In a state directory, its packed changes to the pending table.
    pub pending: Vec<u8>,
    commands: Vec<u8>,
}

impl TickEntry {
    /// The commands. One that is not a command of `G` gives an error, and is the last.
    pub fn commands<G: Game>(&self) -> impl Iterator<Item = Result<Command<G>, Malformed>> {
        let mut rest = Some(BitReader::new(&self.commands));
        std::iter::from_fn(move || {
            let mut input = rest.take().filter(|input| input.remaining() > 0)?;
            Some(Command::unpack(&mut input).and_then(|command| {
                if input.take((input.remaining() % 8) as u32)? != 0 {
                    return Err(Malformed);
                }
                rest = Some(input);
                Ok(command)
            }))
        })
    }

    /// The commands as they were recorded.
    pub fn command_bytes(&self) -> &[u8] {
        &self.commands
    }

    pub(crate) fn encode<'a>(hash: u64, commands: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
        let mut out = hash.to_le_bytes().to_vec();
        put_run(&mut out, commands);
        out
    }

    pub(crate) fn decode(tick: Tick, fields: &mut Fields, is_logged: bool) -> Option<Self> {
        let (hash, commands) = (fields.u64()?, fields.run()?.to_vec());
        let pending = if is_logged { fields.run()?.to_vec() } else { Vec::new() };
        Some(Self { tick, hash, pending, commands })
    }
}

/// The whole world at the end of a tick.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The tick.
    pub tick: Tick,
    body: Vec<u8>,
}

impl Checkpoint {
    /// What each worker saved.
    pub fn parts(&self) -> Vec<&[u8]> {
        let mut fields = Fields(&self.body);
        std::iter::from_fn(|| fields.run()).collect()
    }

    pub(crate) fn encode<'a>(parts: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
        let mut out = Vec::new();
        parts.for_each(|part| put_run(&mut out, [part]));
        out
    }

    pub(crate) fn decode(tick: Tick, body: Vec<u8>) -> Option<Self> {
        let mut fields = Fields(&body);
        for _ in 0..MAX_PARTS {
            fields.run()?;
            if fields.0.is_empty() {
                return Some(Self { tick, body });
            }
        }
        None
    }
}
