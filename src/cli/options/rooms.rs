//! The flags of lockstep and rollback rooms.

use std::path::PathBuf;

use clap::{ArgAction, ValueEnum, value_parser};
use tickmesh_loadgen::RoomPlan;
use tickmesh_rooms::SyncSettings;
use tickmesh_shard_workers::RoomSettings;

use crate::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Mode {
    /// One shared world, whose states are sent to clients
    World,
    /// Rooms in which a tick runs when everyone's input is in
    Lockstep,
    /// Rooms in which clients predict each other's inputs
    Rollback,
}

impl Mode {
    pub fn of(sync: SyncSettings) -> Self {
        if sync.window == 0 { Self::Lockstep } else { Self::Rollback }
    }

    pub fn name(self) -> &'static str {
        ["world", "lockstep", "rollback"][self as usize]
    }
}

#[derive(Clone, Copy, Debug)]
struct InputDelay(Option<u8>);

/// What a server and its bots must agree on.
#[derive(clap::Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Rooms")]
pub(crate) struct ModeOptions {
    /// One shared world, or rooms that send inputs only
    #[arg(long, value_name = "MODE", default_value = "world")]
    pub mode: Mode,
    /// The players in each room of bots [default: 2]. In serve, the most that a token may ask for [default: 16]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(2..=16))]
    pub room_players: Option<u8>,
    /// The spectators in each room of bots, out of --players
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u16).range(0..=1_000))]
    room_spectators: u16,
}

impl ModeOptions {
    /// How `bots` are divided among rooms, unless they play in a shared world.
    pub fn plan(&self, bots: u32, first_room: u64) -> Result<Option<RoomPlan>, Failure> {
        let (players, spectators) = (self.room_players.unwrap_or(2), self.room_spectators);
        match self.mode {
            Mode::World => Ok(None),
            _ if bots < 2 => Err(Failure::usage("a room needs two players: raise --players")),
            _ => Ok(Some(RoomPlan { players, spectators, first_room })),
        }
    }
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Rooms")]
pub(crate) struct RoomOptions {
    #[command(flatten)]
    pub play: ModeOptions,
    /// Ticks from an input to the tick that it is for, up to 60, or auto, which follows the round trip [default: auto]
    #[arg(long, value_name = "TICKS", value_parser = parse_input_delay)]
    input_delay: Option<InputDelay>,
    /// In rollback, how many ticks a client may run on predicted inputs
    #[arg(long, value_name = "TICKS", default_value_t = SyncSettings::ROLLBACK.window, value_parser = value_parser!(u8).range(1..=SyncSettings::MAX_TICKS as i64))]
    prediction_window: u8,
    /// Whether the server simulates each room too, to judge hashes and serve late joiners. It always does for a game with an outbox
    #[arg(long, value_name = "BOOL", default_value_t = false, action = ArgAction::Set)]
    referee: bool,
    /// How long a player may hold a room up before being dropped
    #[arg(long, value_name = "MS", default_value_t = 3_000, value_parser = value_parser!(u32).range(100..=600_000))]
    stall_limit_ms: u32,
    /// The most spectators in one room
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u16).range(0..=1_000))]
    max_spectators: u16,
    /// The ticks between two hashes that are compared
    #[arg(long, value_name = "TICKS", default_value_t = SyncSettings::ROLLBACK.hash_every, value_parser = value_parser!(u16).range(1..))]
    hash_every: u16,
    /// Where the two worlds of a desync are saved, for `replay diff`
    #[arg(long, value_name = "DIR", default_value = "desyncs")]
    pub desync_dir: PathBuf,
    /// With --record, the most rooms that are recorded at once, each in a file of its own
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u16).range(1..=512))]
    pub record_rooms: u16,
}

impl RoomOptions {
    /// The settings for a node's rooms, unless it runs a shared world.
    pub fn settings(&self, is_recorded: bool) -> Result<Option<RoomSettings>, Failure> {
        let usual = match self.play.mode {
            Mode::World | Mode::Lockstep if self.prediction_window != SyncSettings::ROLLBACK.window => {
                return Err(Failure::usage("--prediction-window is for --mode rollback"));
            }
            Mode::World if self.referee || self.input_delay.is_some() => {
                return Err(Failure::usage("--referee and --input-delay are for rooms: give --mode too"));
            }
            Mode::World => return Ok(None),
            Mode::Lockstep => SyncSettings::LOCKSTEP,
            Mode::Rollback => SyncSettings { window: self.prediction_window, ..SyncSettings::ROLLBACK },
        };
        let input_delay = self.input_delay.map_or(usual.input_delay, |delay| delay.0);
        Ok(Some(RoomSettings {
            sync: SyncSettings { input_delay, hash_every: self.hash_every, ..usual },
            referee: self.referee,
            stall_limit_ms: self.stall_limit_ms,
            max_spectators: self.max_spectators,
            journal: if is_recorded { self.record_rooms.into() } else { 0 },
        }))
    }
}

fn parse_input_delay(text: &str) -> Result<InputDelay, &'static str> {
    let ticks = || text.parse().ok().filter(|&ticks| ticks <= SyncSettings::MAX_TICKS);
    let delay = if text == "auto" { Some(None) } else { ticks().map(Some) };
    delay.map(InputDelay).ok_or("expected a number of ticks from 0 to 60, or auto")
}
