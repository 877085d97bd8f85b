//! The welcome, and what travels as reliable messages. Each is packed as its `Data`.

use tickmesh_sim::engine::{Genesis, Ticket};
use tickmesh_sim::schema::{BitBuffer, from_bytes};
use tickmesh_sim::{Data, Join, List, Tick};

/// Starts a welcome: `ROOM`, and the version of everything in this crate.
const PREAMBLE: &[u8] = b"ROOM\x01";

/// `value`, packed and padded to whole bytes.
pub fn to_bytes(value: &impl Data) -> Vec<u8> {
    let mut buffer = BitBuffer::default();
    value.pack(&mut buffer);
    buffer.bytes().to_vec()
}

/// Why a room cannot be played with some settings, or with a server's welcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum SetupError {
    #[error("prediction_window and input_delay are at most {} ticks", SyncSettings::MAX_TICKS)]
    TooManyTicks,
    #[error("in lockstep, input_delay is at least 1: an input must reach the server and come back")]
    NoInputDelay,
    #[error("hash_every is at least 1")]
    NoHashInterval,
    #[error("it runs no rooms, or another version of them")]
    OtherVersion,
    #[error("its welcome cannot be read")]
    MalformedWelcome,
}

/// How every client of a server plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub struct SyncSettings {
    /// How many ticks a client may run past the last turn, on predicted inputs. Zero is lockstep.
    pub window: u8,
    /// The ticks from an input to the tick that it is for. With `None`, each client finds the least that it needs.
    pub input_delay: Option<u8>,
    /// The ticks between two hashes that are compared.
    pub hash_every: u16,
}

impl SyncSettings {
    /// The largest window, and the longest input delay. Together they stay within the [`HORIZON`](crate::HORIZON).
    pub const MAX_TICKS: u8 = 60;

    /// No prediction, and an input delay that adapts.
    pub const LOCKSTEP: Self = Self { window: 0, input_delay: None, hash_every: 10 };

    /// Eight ticks of prediction, and an input delay of two, or more where the round trip needs it.
    pub const ROLLBACK: Self = Self { window: 8, input_delay: None, hash_every: 10 };

    /// Checks the limits.
    ///
    /// # Errors
    /// The setting that is out of range.
    pub fn check(&self) -> Result<(), SetupError> {
        if self.window.max(self.input_delay.unwrap_or(0)) > Self::MAX_TICKS {
            Err(SetupError::TooManyTicks)
        } else if self.window == 0 && self.input_delay == Some(0) {
            Err(SetupError::NoInputDelay)
        } else if self.hash_every == 0 {
            Err(SetupError::NoHashInterval)
        } else {
            Ok(())
        }
    }
}

/// The server's answer to an accepted hello.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub struct Welcome {
    /// The start of the room's world.
    pub genesis: Genesis,
    /// How to play.
    pub sync: SyncSettings,
    /// How many can play in the room.
    pub seats: u8,
    /// The client's seat, unless it watches.
    pub seat: Option<u8>,
    /// The client id of its token.
    pub client_id: u64,
}

impl Welcome {
    /// Its bytes.
    pub fn write(&self) -> Vec<u8> {
        [PREAMBLE, &to_bytes(self)].concat()
    }

    /// Reads one.
    ///
    /// # Errors
    /// Why the room cannot be played.
    pub fn read(bytes: &[u8]) -> Result<Self, SetupError> {
        let bytes = bytes.strip_prefix(PREAMBLE).ok_or(SetupError::OtherVersion)?;
        let is_sound = |it: &Self| {
            usize::from(it.seats) <= Ticket::MAX_SEATS
                && it.seat.unwrap_or(0) < it.seats
                && (it.genesis.tick, it.genesis.max_rewind_ms) == (Tick(0), 0)
        };
        let welcome = from_bytes(bytes).ok().filter(is_sound).ok_or(SetupError::MalformedWelcome)?;
        welcome.sync.check().map(|()| welcome)
    }
}

/// What the game's `join` gets for a seat in a turn's [`joins`](crate::Roll::joins). It is too large for the turn.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub struct Arrival {
    /// The turn.
    pub tick: Tick,
    /// The seat.
    #[field(range = 0..=15)]
    pub seat: u8,
    /// Who it is.
    pub join: Join,
}

/// A world after a tick. It is the only message that a client sends.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub struct Saved {
    /// The tick.
    pub tick: Tick,
    /// What [`World::save`](crate::World::save) gave. Empty before the first turn, and for a client that does not
    /// simulate.
    pub state: Vec<u8>,
}

/// A message from the server.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub enum Note {
    /// Where to start. The turns after it follow.
    Start(Saved),
    /// A player joins.
    Arrival(Arrival),
    /// The worlds of these client ids are wrong at that tick.
    Desync(Tick, List<u64, 16>),
}
