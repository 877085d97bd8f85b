//! What a worker's rooms share: their settings, and the messages, events and saves that they make.

use std::any::TypeId;
use std::sync::Arc;

use tickmesh_rooms::{Arrival, Note, Roll, SyncSettings, to_bytes};
use tickmesh_sim::engine::{Genesis, Rules};
use tickmesh_sim::{EntityId, Game, List, Tick};
use tickmesh_wire::{ClientIndex, FarewellReason};

use super::members::Member;
use crate::Counters;

/// How a node runs rooms. The `players` of its setup is the most seats that a room may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoomSettings {
    /// How clients play.
    pub sync: SyncSettings,
    /// Whether the server simulates each room too. For a game with an outbox it always does.
    pub referee: bool,
    /// How long one player may hold a room up.
    pub stall_limit_ms: u32,
    /// The most spectators in one room.
    pub max_spectators: u16,
    /// How many of a worker's rooms at once have their turns reported, for a recording.
    pub journal: usize,
}

impl RoomSettings {
    /// The defaults: a server that only relays.
    pub fn new(sync: SyncSettings) -> Self {
        Self { sync, referee: false, stall_limit_ms: 3_000, max_spectators: 64, journal: 0 }
    }

    /// The events of one tick that take no allocation. Every report holds this many, so it is kept small.
    pub(crate) fn event_capacity(&self) -> usize {
        4 * self.journal.min(1_024)
    }
}

/// What the control plane is told of rooms, each by its number. All but the last two are of journalled rooms only.
#[derive(Debug)]
pub enum RoomEvent<G: Game> {
    /// A room has opened, with this start.
    Opened(u64, Box<Genesis>),
    /// A player joins in the turn that follows.
    Arrival(u64, Box<Arrival>),
    /// The next turn, with its inputs by seat.
    Turn(u64, Roll, List<G::Input, 16>),
    /// Nobody is left.
    Closed(u64),
    /// Hashes differ.
    Desync(u64, Box<Desync>),
    /// Two worlds that differ, shortly after a desync: a named player's, and one to compare it with.
    Evidence(u64, Box<[StateDump; 2]>),
}

/// The outcome of a vote on the hashes of one tick.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Desync {
    /// The tick.
    pub tick: Tick,
    /// The clients who differ from the referee or the majority. Without either, all who took part.
    pub client_ids: List<u64, 16>,
    /// Whether there was a referee or a majority.
    pub is_decided: bool,
}

/// One side's world.
#[derive(Clone, Debug)]
pub struct StateDump {
    /// Whose it is; `None` is the referee's.
    pub client_id: Option<u64>,
    /// The room's start, with the tick of this state.
    pub genesis: Genesis,
    /// What `World::save` gave, or what a client claims that it did.
    pub state: Vec<u8>,
}

pub(crate) struct RoomContext<G: Game> {
    pub settings: RoomSettings,
    /// Counted since the worker last took them.
    pub counters: Counters,
    /// Reliable messages to send.
    pub messages: Vec<(ClientIndex, Arc<[u8]>)>,
    /// Sessions to end. Their rooms have let them go.
    pub expelled: Vec<(ClientIndex, FarewellReason, &'static str)>,
    pub events: Vec<RoomEvent<G>>,
    pub outbox: Vec<(EntityId, G::Outbox)>,
    pub(super) rules: Rules<G>,
    /// Every room's start, but for its seed.
    pub(super) genesis: Genesis,
    pub(super) journalled: usize,
}

impl<G: Game> RoomContext<G> {
    pub fn new(settings: RoomSettings, rules: &Rules<G>, genesis: &Genesis) -> Self {
        Self {
            // Only the server's own run of a room can be trusted with what is saved.
            settings: RoomSettings { referee: settings.referee || Self::has_outbox(), ..settings },
            counters: Counters::default(),
            messages: Vec::new(),
            expelled: Vec::new(),
            events: Vec::with_capacity(settings.event_capacity()),
            outbox: Vec::with_capacity(16),
            rules: rules.clone(),
            // Everyone in a room runs the same tick, so there is no lag to compensate.
            genesis: Genesis { tick: Tick(0), max_rewind_ms: 0, ..genesis.clone() },
            journalled: 0,
        }
    }

    /// Whether the game saves anything.
    pub(super) fn has_outbox() -> bool {
        TypeId::of::<G::Outbox>() != TypeId::of::<()>()
    }

    pub fn tick_hz(&self) -> u64 {
        self.genesis.setup.tick_hz.into()
    }

    pub(super) fn post<'a>(&mut self, members: impl IntoIterator<Item = &'a mut Member>, note: &Note) {
        let bytes: Arc<[u8]> = to_bytes(note).into();
        for member in members {
            member.has_mail = true;
            self.messages.push((member.client, Arc::clone(&bytes)));
        }
    }
}
