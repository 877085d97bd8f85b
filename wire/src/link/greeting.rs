//! The payloads that open and close a session.
//!
//! ```text
//! hello     0xff, wire version u16, schema hash u64, bytes a second u32, update rate u16,
//!           command rate u16, interpolation ms u16, flags u8 (1: audit), anything
//! farewell  0xfe, reason u8, UTF-8 text
//! welcome   0xfd, the application's bytes
//! ```
//!
//! The hello and the farewell are frozen: later versions may only append to the hello and add
//! reasons, so that any client and any server can tell each other why they do not match.

use std::fmt;

use crate::Reject;
use crate::cursor::{Reader, Writer};

/// The version of everything inside payloads, other than the hello and the farewell.
pub const WIRE_VERSION: u16 = 3;
/// The most that a welcome can carry.
pub const MAX_WELCOME_BYTES: usize = 1000;

pub(super) const HELLO: u8 = 0xff;
pub(super) const FAREWELL: u8 = 0xfe;
pub(super) const WELCOME: u8 = 0xfd;
const MAX_FAREWELL_TEXT_BYTES: usize = 512;

/// How much and how often a client wants to hear and speak. The server may clamp each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rates {
    /// The most that the server should send.
    pub bytes_per_s: u32,
    /// Snapshots a second.
    pub update_hz: u16,
    /// Input packets a second.
    pub command_hz: u16,
}

/// A client's first payload. The link passes it on unjudged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// The client's [`WIRE_VERSION`].
    pub wire_version: u16,
    /// A hash of the game's replicated types.
    pub schema_hash: u64,
    /// The rates that it asks for.
    pub rates: Rates,
    /// How far behind the newest snapshot it draws the world.
    pub interpolation_ms: u16,
    /// Whether it wants hashes to check its view against.
    pub audit: bool,
}

impl Hello {
    pub(super) fn write(&self, out: &mut [u8]) -> usize {
        let Rates { bytes_per_s, update_hz, command_hz } = self.rates;
        let mut writer = Writer::new(out);
        writer.u8(HELLO).u16(self.wire_version).u64(self.schema_hash);
        writer.u32(bytes_per_s).u16(update_hz).u16(command_hz);
        writer.u16(self.interpolation_ms).u8(self.audit.into()).len()
    }

    pub(super) fn read(mut reader: Reader<'_>) -> Result<Self, Reject> {
        Ok(Self {
            wire_version: reader.u16()?,
            schema_hash: reader.u64()?,
            rates: Rates { bytes_per_s: reader.u32()?, update_hz: reader.u16()?, command_hz: reader.u16()? },
            interpolation_ms: reader.u16()?,
            audit: reader.u8()? & 1 != 0,
        })
    }
}

/// Why a peer refuses or ends a session. `Display` gives a phrase that a player can be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FarewellReason {
    /// The two ends differ in [`WIRE_VERSION`].
    WireVersion,
    /// The two ends were built from different games.
    Schema,
    /// The game refused or removed the player.
    Refused,
    /// The same client id connected again.
    Replaced,
    /// Reliable messages piled up faster than the client took them.
    TooSlow,
    /// The server is stopping.
    Shutdown,
    /// The client's copy of the world went wrong too often.
    Desynced,
    /// The server heard nothing from the client for the token's timeout.
    ClientSilent,
    /// A code from a later version.
    Unknown(u8),
}

impl FarewellReason {
    /// The reason's number on the wire.
    pub const fn code(self) -> u8 {
        match self {
            Self::WireVersion => 1,
            Self::Schema => 2,
            Self::Refused => 3,
            Self::Replaced => 4,
            Self::TooSlow => 5,
            Self::Shutdown => 6,
            Self::Desynced => 7,
            Self::ClientSilent => 8,
            Self::Unknown(code) => code,
        }
    }

    fn from_code(code: u8) -> Self {
        [
            Self::WireVersion,
            Self::Schema,
            Self::Refused,
            Self::Replaced,
            Self::TooSlow,
            Self::Shutdown,
            Self::Desynced,
            Self::ClientSilent,
        ]
        .into_iter()
        .find(|reason| reason.code() == code)
        .unwrap_or(Self::Unknown(code))
    }
}

impl fmt::Display for FarewellReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::WireVersion => "the client and the server speak different protocol versions",
            Self::Schema => "the client and the server run different versions of the game",
            Self::Refused => "refused by the game",
            Self::Replaced => "the same player connected from elsewhere",
            Self::TooSlow => "the connection could not keep up",
            Self::Shutdown => "the server is shutting down",
            Self::Desynced => "the client's copy of the world kept going wrong",
            Self::ClientSilent => "the server heard nothing from the client for too long",
            Self::Unknown(code) => return write!(formatter, "disconnected with reason {code}"),
        })
    }
}

pub(super) fn write_farewell(reason: FarewellReason, text: &str, out: &mut [u8]) -> usize {
    let mut writer = Writer::new(out);
    writer.u8(FAREWELL).u8(reason.code());
    let len = text.floor_char_boundary(writer.room().min(MAX_FAREWELL_TEXT_BYTES));
    writer.put(&text.as_bytes()[..len]).len()
}

pub(super) fn read_farewell(mut reader: Reader<'_>) -> Result<(FarewellReason, &str), Reject> {
    let reason = FarewellReason::from_code(reader.u8()?);
    // A damaged text must not hide the reason.
    Ok((reason, reader.rest().utf8_chunks().next().map_or("", |chunk| chunk.valid())))
}
