//! What a client tells its program.

use std::ffi::c_char;

use tickmesh_client::rooms::RoomStats;
use tickmesh_client::socket::SocketErrors;
use tickmesh_client::{self as client, Ended, FarewellReason};
use tickmesh_wire::ConnectError;

use crate::declare::{c_enum, c_struct};

c_enum! {
    /// How far a client has come. Anything past `GAME_STATUS_PLAYING` is final, and more of those may be added.
    Status as "status", "GAME_STATUS_" {
        /// It has no avatar yet.
        Connecting = 0,
        /// It is in the world.
        Playing = 1,
        /// It was told to disconnect.
        Left = 2,
        /// The session ended for a reason that has no constant.
        Closed = 3,
        /// No server took the token: none was reachable, or the token is wrong or has expired.
        NoAnswer = 4,
        /// The server has no room.
        ServerFull = 5,
        /// The server runs another build of the game.
        WrongVersion = 6,
        /// The game refused or removed the player.
        Refused = 7,
        /// The same player connected again.
        Replaced = 8,
        /// The server is stopping.
        Shutdown = 9,
        /// The server stopped answering.
        TimedOut = 10,
        /// The game or the library has a bug.
        Panicked = 11,
        /// The server heard nothing from the client for too long, as in a load without `game_keep_alive`.
        ClientSilent = 12,
    }
}

impl From<&Ended> for Status {
    fn from(ended: &Ended) -> Self {
        use FarewellReason as Reason;
        match ended {
            Ended::Left => Self::Left,
            Ended::Handshake(ConnectError::Denied(_)) => Self::ServerFull,
            Ended::Handshake(_) => Self::NoAnswer,
            Ended::World(_) | Ended::Farewell { reason: Reason::WireVersion | Reason::Schema, .. } => {
                Self::WrongVersion
            }
            Ended::Farewell { reason: Reason::Refused, .. } => Self::Refused,
            Ended::Farewell { reason: Reason::Replaced, .. } => Self::Replaced,
            Ended::Farewell { reason: Reason::Shutdown, .. } => Self::Shutdown,
            Ended::Farewell { reason: Reason::ClientSilent, .. } => Self::ClientSilent,
            Ended::TimedOut => Self::TimedOut,
            _ => Self::Closed,
        }
    }
}

c_struct! {
    /// The server's world.
    World as "world" {
        /// Its map or mode. The text lasts as long as the client.
        workload: *const c_char,
        /// How many players it is sized for.
        players: u32,
        /// Its nominal ticks a second.
        tick_hz: u32,
        /// It is the square from the origin to (`side`, `side`), in metres.
        side: f64,
        /// How far a player sees, in metres.
        view_radius: f64,
        /// The moment at which other entities are drawn, in ticks. Show an event when this reaches its tick.
        view_tick: f64,
        /// How many can play in the room. It is 0 in a shared world.
        seats: u32,
        /// The client's seat, counted from 0. For a spectator it is `seats`.
        seat: u32,
    }
}

macro_rules! stats {
    (|$stats:ident, $room:ident, $socket:ident| $($(#[doc = $about:literal])+ $field:ident: $ty:ty = $value:expr,)*) => {
        c_struct! {
            /// Measurements, and totals since the client connected. Bytes are UDP payloads.
            Stats as "stats" { $($(#[doc = $about])+ $field: $ty,)* }
        }

        impl Stats {
            pub(crate) fn new(($stats, $room): &(client::Stats, RoomStats), $socket: &SocketErrors) -> Self {
                Self { $($field: $value.into(),)* }
            }
        }
    };
}

stats! { |stats, room, socket|
    /// The round trip.
    ping_ms: f64 = stats.ping.as_secs_f64() * 1e3,
    /// How much it varies.
    jitter_ms: f64 = stats.jitter.as_secs_f64() * 1e3,
    /// The recent share of the server's datagrams that did not come, from 0 to 1.
    loss_in: f64 = stats.loss_in,
    /// The recent share of ours that were not acknowledged.
    loss_out: f64 = stats.loss_out,
    /// The recent share of snapshots from which the server held something back for our rate.
    choke: f64 = stats.choke,
    /// The most bytes a second that the server grants, or 0 for no limit.
    bytes_per_s: u64 = stats.pace.rate,
    /// Snapshots a second, as granted.
    update_hz: u64 = stats.pace.update_hz,
    /// Snapshots a second right now: fewer on a congested link or an overloaded server.
    current_update_hz: u64 = stats.pace.current_update_hz,
    /// Input packets a second, as granted.
    command_hz: u64 = stats.pace.command_hz,
    /// The server's ticks a second right now.
    current_tick_hz: u64 = stats.pace.current_tick_hz,
    /// Datagrams from the server.
    packets_in: u64 = stats.packets_in,
    /// Their bytes.
    bytes_in: u64 = stats.bytes_in,
    /// Datagrams to the server.
    packets_out: u64 = stats.packets_out,
    /// Their bytes.
    bytes_out: u64 = stats.bytes_out,
    /// Snapshots that came whole.
    snapshots: u64 = stats.snapshots,
    /// Datagrams dropped as forged, repeated or unexpected.
    rejected: u64 = stats.rejected,
    /// Authentic datagrams and messages that could not be decoded.
    malformed: u64 = stats.malformed,
    /// Datagrams that came too late to be of use.
    stale: u64 = stats.stale,
    /// Entity states checked against the server's hashes.
    verified_states: u64 = stats.verified_states,
    /// Datagrams that failed that check.
    state_mismatches: u64 = stats.state_mismatches,
    /// Snapshots that moved the predicted avatar.
    mispredictions: u64 = stats.mispredictions,
    /// Times that the server found the view wrong, and sent it anew.
    resyncs: u64 = stats.resyncs,
    /// Datagrams that the library's socket could not send.
    send_errors: u64 = socket.sends,
    /// Reads of that socket that failed.
    receive_errors: u64 = socket.receives,
    /// Times that the client went on to another node of a mesh.
    crossings: u64 = stats.crossings,
    /// Times that it got its avatar back from another node, after its own fell silent.
    returns: u64 = stats.returns,
    /// In a room, the ticks from an input to the tick that it is for.
    input_delay: u64 = room.input_delay,
    /// In a room, times that a prediction was wrong.
    rollbacks: u64 = room.rollbacks,
    /// In a room, ticks that had to wait for a turn.
    stalls: u64 = room.stalls,
    /// In a room, notices that were dropped because the program did not take them.
    notices_dropped: u64 = room.notices_dropped,
}
