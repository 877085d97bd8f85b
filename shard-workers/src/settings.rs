//! What a node is told.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use tickmesh_aoi::ViewSettings;
use tickmesh_sim::engine::{Genesis, Rules};
use tickmesh_sim::{Game, Join, Setup};
use tickmesh_wire::{MAX_MESSAGE_BYTES, PrivateKey};

use crate::RoomSettings;

/// The most workers in one node: each is a bit in a word.
pub const MAX_WORKERS: usize = 64;

/// Who may connect.
#[derive(Clone, Debug)]
pub struct Access {
    /// The key that tokens are sealed with.
    pub key: PrivateKey,
    /// The protocol id that tokens must have.
    pub protocol_id: u64,
    /// A token must list one of these.
    pub addresses: Vec<SocketAddr>,
    /// Secret, and new at every start. The server's nonces and hash keys come from it.
    pub entropy: [u8; 64],
}

/// The least and the most that is granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// What a client that asks for less gets.
    pub min: u32,
    /// What a client that asks for more gets.
    pub max: u32,
}

impl Bounds {
    pub(crate) fn grant(self, requested: u32) -> u32 {
        requested.clamp(self.min, self.max)
    }
}

/// The limits on what clients may ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimits {
    /// Bytes of UDP payload a second to one client. `u32::MAX` is no limit.
    pub rate: Bounds,
    /// Snapshots a second.
    pub update_hz: Bounds,
    /// Input packets a second.
    pub command_hz: Bounds,
    /// Snapshots a second on a congested link, or `None` to ignore congestion.
    pub congested_update_hz: Option<u32>,
}

/// When detail falls with distance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// For a client in a crowd or short of bytes, if the game allows; and on a congested link or in overload.
    Auto,
    /// Always.
    Rings,
    /// Never.
    Full,
}

/// How a node runs its world.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The world.
    pub genesis: Genesis,
    /// What clients see.
    pub views: ViewSettings,
    /// When the views' rings apply.
    pub detail: Detail,
    /// What clients may ask for.
    pub rates: RateLimits,
    /// How many may be connected.
    pub max_clients: u32,
    /// Whether a new token for a connected client takes over its avatar.
    pub takeover: bool,
    /// The Unix time since which the world knows every token that was spent. It refuses those that were issued before.
    pub tokens_since: Duration,
    /// The most interpolation delay that lag compensation credits a client with.
    pub max_interpolation_ms: u32,
    /// Under overload, a view with this many moving members loses far detail. In a smaller one, outer rings cost
    /// more than they save.
    pub crowded_view: u32,
    /// The largest message that a client may send.
    pub max_message_bytes: usize,
    /// How many times a client whose view has gone wrong is resynced, before it is sent away.
    pub max_desyncs: u32,
    /// Whether an overloaded worker sheds detail and update rate before the tick rate falls.
    pub shed_overload: bool,
    /// Whether the workers' ranges follow the work.
    pub rebalance: bool,
    /// Whether reports carry the command log, and if so the ticks between checkpoints.
    pub journal: Option<u64>,
    /// If set, the world outlives the process. A restored avatar waits this long for its player, and a stop ends
    /// with a checkpoint, for which the avatars stay unless this is zero.
    pub rejoin_grace: Option<Duration>,
    /// If the server has a storage that loads characters, whether a join needs it.
    pub needs_load: Option<fn(&Join) -> bool>,
    /// How long such a join waits for its character.
    pub load_timeout: Duration,
    /// How long the receipt of a posted command with a key is kept.
    pub idempotency_window: Duration,
    /// If set, the node runs rooms, and its shared world stays empty.
    pub rooms: Option<RoomSettings>,
}

impl Settings {
    /// The default of [`Settings::load_timeout`].
    pub const DEFAULT_LOAD_TIMEOUT_S: u32 = 15;
    /// The default of [`Settings::idempotency_window`]: a day.
    pub const DEFAULT_IDEMPOTENCY_WINDOW_S: u32 = 86_400;
    /// The default of [`Genesis::max_rewind_ms`]: a ping of 250 ms, the default `max_interpolation_ms`, and 50 ms
    /// for an input to wait for its packet and its tick.
    pub const DEFAULT_MAX_REWIND_MS: u16 = 500;

    /// The defaults for a world.
    pub fn new<G: Game>(genesis: &Genesis, rules: &Rules<G>) -> Self {
        let max_rate = rules.game.streaming().max_rate.unwrap_or(u32::MAX);
        Self {
            genesis: Genesis {
                setup: Setup { content: rules.setup.content.clone(), ..genesis.setup.clone() },
                ..genesis.clone()
            },
            views: ViewSettings::new(&rules.geometry),
            detail: Detail::Auto,
            rates: RateLimits {
                rate: Bounds { min: max_rate.min(2_000), max: max_rate },
                update_hz: Bounds { min: 10, max: 60 },
                command_hz: Bounds { min: 15, max: 60 },
                congested_update_hz: Some(10),
            },
            max_clients: genesis.setup.players.max(1),
            takeover: true,
            tokens_since: Duration::ZERO,
            max_interpolation_ms: 200,
            crowded_view: 160,
            max_message_bytes: MAX_MESSAGE_BYTES,
            max_desyncs: 3,
            shed_overload: true,
            rebalance: true,
            journal: None,
            rejoin_grace: None,
            needs_load: None,
            load_timeout: Duration::from_secs(Self::DEFAULT_LOAD_TIMEOUT_S.into()),
            idempotency_window: Duration::from_secs(Self::DEFAULT_IDEMPOTENCY_WINDOW_S.into()),
            rooms: None,
        }
    }

    /// Checks the limits.
    ///
    /// # Errors
    /// A sentence that names the setting.
    pub fn check(&self) -> Result<(), String> {
        let RateLimits { rate, update_hz, command_hz, congested_update_hz } = self.rates;
        for (name, bounds, least) in
            [("rate", rate, 500), ("updaterate", update_hz, 5), ("cmdrate", command_hz, 5)]
        {
            if bounds.min < least || bounds.min > bounds.max {
                return Err(format!(
                    "min_{name} is {}: it must be from {least} to max_{name}, {}",
                    bounds.min, bounds.max
                ));
            }
        }
        if congested_update_hz.is_some_and(|hz| hz < 5) {
            return Err("congested_updaterate is at least 5".to_owned());
        }
        let Genesis { setup, tick, max_rewind_ms, .. } = &self.genesis;
        check_range("tick_hz", setup.tick_hz, Setup::TICK_HZ)?;
        check_range("players", setup.players, 0..=Setup::MAX_PLAYERS)?;
        check_range("the first tick", tick.0, 0..=Genesis::MAX_TICK.0)?;
        check_range("max_rewind_ms", *max_rewind_ms, 0..=Genesis::MAX_REWIND_MS)?;
        check_range("max_clients", self.max_clients, 1..=1_000_000)?;
        check_range("max_message_bytes", self.max_message_bytes, 64..=MAX_MESSAGE_BYTES)?;
        if let Some(ticks) = self.journal {
            check_range("journal, in ticks between checkpoints,", ticks, 1..=Genesis::MAX_TICK.0)?;
        }
        if let Some(grace) = self.rejoin_grace {
            check_range("rejoin_grace, in seconds,", grace.as_secs(), 0..=u32::MAX.into())?;
        }
        if let Some(rooms) = self.rooms {
            check_range("stall_limit_ms", rooms.stall_limit_ms, 100..=600_000)?;
            rooms.sync.check().map_err(|error| error.to_string())?;
        }
        self.views.check()
    }
}

fn check_range<T: Display + PartialOrd>(
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), String> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(format!("{name} is {value}, not from {} to {}", range.start(), range.end()))
}
