//! What a room's client tells its game.

use std::collections::VecDeque;
use std::time::Duration;

use tickmesh_sim::{Game, List, Tick};

/// Notices that may wait for the game. Beyond it the oldest is dropped, and counted.
const MAX_NOTICES: usize = 16_384;

/// How sure it is that an event happened. Each predicted event is later confirmed or cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    /// It happened on predicted inputs.
    Predicted,
    /// It happened on everyone's real inputs.
    Confirmed {
        /// Whether it was told before, as predicted, so that its sound has been played.
        was_predicted: bool,
    },
    /// It was predicted, and did not happen in that tick.
    Cancelled,
}

/// Something that happened in a room, and its tick.
#[derive(Debug)]
pub enum RoomNotice<G: Game> {
    /// An event from the game.
    Event(Tick, G::Event, Certainty),
    /// A message from the game. It is told only once confirmed.
    Message(Tick, G::Message),
    /// A player has joined, in that seat.
    Joined(Tick, u8),
    /// The player in that seat has left, or been dropped.
    Left(Tick, u8),
    /// The tick is confirmed, with this world hash.
    Confirmed(Tick, u64),
    /// The server finds that the worlds of these client ids are wrong. They mend it by connecting again.
    /// If neither a referee nor a majority has the right world, the server ends the match.
    Desync(Tick, List<u64, 16>),
}

/// Measurements, and totals since the client connected. Bytes are UDP payloads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RoomStats {
    /// The round trip, less the time that the server held each acknowledgement.
    pub ping: Duration,
    /// The ticks from an input to the tick that it is for, right now.
    pub input_delay: u8,
    /// How many ticks earlier than the room's mean this client's inputs reach the server.
    pub lead_ticks: f32,
    /// Turns received.
    pub turns: u64,
    /// Times that a prediction was wrong.
    pub rollbacks: u64,
    /// Ticks that were run again for them.
    pub resimulated_ticks: u64,
    /// Ticks that were due, and had to wait for a turn.
    pub stalls: u64,
    /// Datagrams from the server.
    pub packets_in: u64,
    /// Their bytes.
    pub bytes_in: u64,
    /// Datagrams to the server.
    pub packets_out: u64,
    /// Their bytes.
    pub bytes_out: u64,
    /// Datagrams dropped as forged, repeated or unexpected.
    pub rejected: u64,
    /// Authentic datagrams and messages that could not be decoded.
    pub malformed: u64,
    /// Notices dropped because the game did not take them.
    pub notices_dropped: u64,
}

pub(super) struct Notices<G: Game> {
    pub queue: VecDeque<RoomNotice<G>>,
    pub dropped: u64,
}

impl<G: Game> Notices<G> {
    pub fn new() -> Self {
        Self { queue: VecDeque::new(), dropped: 0 }
    }

    pub fn push(&mut self, notice: RoomNotice<G>) {
        if self.queue.len() == MAX_NOTICES {
            self.queue.pop_front();
            self.dropped += 1;
        }
        self.queue.push_back(notice);
    }
}
