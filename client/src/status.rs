//! What a client tells its game.

use std::time::Duration;

use tickmesh_aoi::Pace;
use tickmesh_sim::{Game, Tick};
use tickmesh_wire::{ConnectError, FarewellReason};

/// How far a client has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// It has no avatar yet, or its node of a mesh has fallen silent and it is asking another.
    Connecting,
    /// It is in the world.
    Playing,
    /// It is over. Playing again takes a new token and a new client.
    Ended(Ended),
}

/// Why a session is over, in words that a player can be shown.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ended {
    /// No server took the token.
    #[error("{0}")]
    Handshake(ConnectError),
    /// The server refused or ended the session, and said why.
    #[error("{reason}{}{text}", if text.is_empty() { "" } else { ": " })]
    Farewell {
        /// The kind of reason.
        reason: FarewellReason,
        /// Details from the server, perhaps empty.
        text: String,
    },
    /// The server ended the session, and its reason was lost.
    #[error("the server closed the connection")]
    Disconnected,
    /// Nothing came for the token's timeout.
    #[error("the server stopped answering")]
    TimedOut,
    /// This build of the game cannot set up the server's world.
    #[error("cannot play the server's world: {0}")]
    World(String),
    /// The client was told to disconnect.
    #[error("disconnected")]
    Left,
}

/// Something from the game on the server.
#[derive(Debug)]
pub enum Notice<G: Game> {
    /// A message.
    Message(G::Message),
    /// An event, and its tick. Show it when [`Client::view_time`](crate::Client::view_time) gets there.
    Event(Tick, G::Event),
}

/// Measurements, and totals since the client connected. Bytes are UDP payloads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stats {
    /// The round trip, less the time that the server held each acknowledgement.
    pub ping: Duration,
    /// How much it varies.
    pub jitter: Duration,
    /// The recent share of the server's datagrams that did not come, from 0 to 1.
    pub loss_in: f32,
    /// The recent share of ours that were not acknowledged.
    pub loss_out: f32,
    /// The recent share of snapshots from which the server held something back for our rate.
    pub choke: f32,
    /// The rates that the server has granted, and those it keeps right now.
    pub pace: Pace,
    /// Datagrams from the server.
    pub packets_in: u64,
    /// Their bytes.
    pub bytes_in: u64,
    /// Datagrams to the server.
    pub packets_out: u64,
    /// Their bytes.
    pub bytes_out: u64,
    /// Snapshots that came whole.
    pub snapshots: u64,
    /// Datagrams dropped as forged, repeated or unexpected.
    pub rejected: u64,
    /// Authentic datagrams and messages that could not be decoded.
    pub malformed: u64,
    /// Datagrams that came too late to be of use.
    pub stale: u64,
    /// Entity states checked against the server's hashes.
    pub verified_states: u64,
    /// Datagrams that failed that check.
    pub state_mismatches: u64,
    /// Snapshots that moved the predicted avatar, or what it controls.
    pub mispredictions: u64,
    /// Times that the server found the view wrong, and sent it anew.
    pub resyncs: u64,
    /// Times that it went on to another node of a mesh.
    pub crossings: u64,
    /// The longest time from one node's last snapshot to the next's first.
    pub longest_crossing: Duration,
    /// Times that it got its avatar back from another node, after its own fell silent.
    pub returns: u64,
}
