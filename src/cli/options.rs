//! The flags that `serve`, `bench` and `simulate` share, and how they become a node's settings.

mod bots;
mod rooms;

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, ValueEnum, value_parser};
use tickmesh_aoi::Ring;
use tickmesh_shard_workers::{Bounds, Detail, MAX_WORKERS, RateLimits, Settings};
use tickmesh_sim::engine::{Genesis, Rules, WorldKey};
use tickmesh_sim::{Fixed, Game, Geometry, Setting, Setup, Tick};
use tickmesh_wire::MAX_MESSAGE_BYTES;

pub(crate) use self::bots::{BotOptions, LinkOptions};
use self::rooms::RoomOptions;
pub(crate) use self::rooms::{Mode, ModeOptions};
use crate::Failure;
use crate::server::sinks::RecordOptions;

/// One port has this many UDP ports for bots.
pub(crate) const MAX_BOTS: u32 = 64_000;

const DEFAULT_RINGS: [&str; 4] = [
    "within_percent=40,nearest=128,interval_ms=0,precision_bits=6",
    "within_percent=70,nearest=256,interval_ms=70,precision_bits=6",
    "within_percent=110,nearest=384,interval_ms=140,precision_bits=4",
    "within_percent=110,nearest=65535,interval_ms=540,precision_bits=2",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum InterestMode {
    /// What is within the game's view radius
    Radius,
    /// Everything, up to --max-view. For small worlds
    Broadcast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum DetailMode {
    /// As the game says. Distant entities are sent less often to a client in a crowd or short of bytes, and in overload
    Auto,
    /// Distant entities are always sent less often
    Rings,
    /// Every entity is exact in every snapshot
    Full,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "World")]
pub(crate) struct WorldOptions {
    /// The game's map or mode [default: its first]
    #[arg(long, value_name = "NAME")]
    pub workload: Option<String>,
    #[command(flatten)]
    pub game: GameOptions,
    /// How many players the world is sized for; in bench and simulate, also the number of bots
    #[arg(long, value_name = "N", default_value_t = 1_000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub players: u32,
    /// Threads, each with a shard of the world and a pair of queues
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=MAX_WORKERS as i64))]
    pub workers: u16,
    /// Steps a second, from 20 to 240
    #[arg(long, value_name = "HZ", default_value_t = 60, visible_alias = "tick-rate", value_parser = value_parser!(u16).range(20..=240))]
    pub tick_hz: u16,
    /// The source of the world's randomness [default: random in serve, else 1]
    #[arg(long, value_name = "N", value_parser = parse_id)]
    pub seed: Option<u64>,
    /// How far back lag compensation may judge a shot, up to 1000. 0 turns it off
    #[arg(long, value_name = "MS", default_value_t = Settings::DEFAULT_MAX_REWIND_MS, value_parser = value_parser!(u16).range(0..=Genesis::MAX_REWIND_MS as i64))]
    max_rewind_ms: u16,
    /// The most interpolation delay that lag compensation credits a client with
    #[arg(long, value_name = "MS", default_value_t = 200, value_parser = value_parser!(u32).range(0..=1_000))]
    max_interpolation_ms: u32,
    /// Whether the workers' ranges follow the work
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    rebalance: bool,
    /// Write the command log, hashes and checkpoints to this file
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// The time between checkpoints, in a recording and in a state directory
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    checkpoint_every: Duration,
    #[command(flatten)]
    pub replication: ReplicationOptions,
    #[command(flatten)]
    pub rooms: RoomOptions,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Replication")]
pub(crate) struct ReplicationOptions {
    /// What a client may see
    #[arg(long, value_name = "MODE", default_value = "radius")]
    interest: InterestMode,
    /// The most entities in one client's view: the nearest
    #[arg(long, value_name = "N", default_value_t = 1_024, value_parser = value_parser!(u32).range(1..=65_535))]
    max_view: u32,
    /// When rate and precision fall with distance
    #[arg(long, value_name = "MODE", default_value = "auto")]
    detail: DetailMode,
    /// A detail ring, as within_percent=N,nearest=N,interval_ms=N,precision_bits=N. Give up to four, innermost first
    #[arg(long, value_name = "RING", default_values = DEFAULT_RINGS, hide_default_value = true, value_parser = parse_ring)]
    ring: Vec<Ring>,
    /// The fewest bytes a second that a client may ask for
    #[arg(long, value_name = "BYTES", default_value_t = 2_000)]
    min_rate: u32,
    /// The most bytes a second that a client gets; 0 is no limit [default: the workload's]
    #[arg(long, value_name = "BYTES")]
    max_rate: Option<u32>,
    /// The fewest snapshots a second that a client may ask for
    #[arg(long, value_name = "HZ", default_value_t = 10)]
    min_updaterate: u32,
    /// The most snapshots a second that a client may ask for
    #[arg(long, value_name = "HZ", default_value_t = 60)]
    max_updaterate: u32,
    /// The fewest input packets a second that a client may ask for
    #[arg(long, value_name = "HZ", default_value_t = 15)]
    min_cmdrate: u32,
    /// The most input packets a second that a client may ask for
    #[arg(long, value_name = "HZ", default_value_t = 60)]
    max_cmdrate: u32,
    /// Snapshots a second on a link that shows a queue, or loss that a lower rate ends. 0 turns congestion control off
    #[arg(long, value_name = "HZ", default_value_t = 10)]
    congested_updaterate: u32,
    /// Whether an overloaded worker sheds far detail, then update rate, before the tick rate falls
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    shed_overload: bool,
    /// The largest message that a client may send
    #[arg(long, value_name = "BYTES", default_value_t = MAX_MESSAGE_BYTES)]
    max_message_bytes: usize,
    /// How many times a client whose view has gone wrong is resynced. The next time, it is sent away
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(0..=1_000))]
    max_desyncs: u32,
}

impl WorldOptions {
    /// Builds the game, and the settings for a node with room for `max_clients`.
    pub fn resolve<G: Game>(
        &self,
        default_seed: u64,
        max_clients: u32,
    ) -> Result<(Rules<G>, Settings), Failure> {
        let workload =
            self.workload.as_deref().or(G::WORKLOADS.first().copied()).unwrap_or_default().to_owned();
        let rooms = self.rooms.settings(self.record.is_some())?;
        let players = rooms.map_or(self.players, |_| self.rooms.play.room_players.unwrap_or(2).into());
        let genesis = Genesis {
            setup: self.game.setup::<G>(&workload, players, self.tick_hz)?,
            seed: self.seed.unwrap_or(default_seed),
            key: rooms.is_none().then(|| WorldKey::from_seed(self.seed.unwrap_or(default_seed))),
            tick: Tick(0),
            max_rewind_ms: self.max_rewind_ms,
        };
        let rules = genesis.rules::<G>().map_err(Failure::usage)?;
        let mut settings = Settings {
            max_clients,
            max_interpolation_ms: self.max_interpolation_ms,
            rebalance: self.rebalance,
            journal: (self.record.is_some() && rooms.is_none()).then(|| self.checkpoint_ticks()),
            rooms,
            ..Settings::new(&genesis, &rules)
        };
        self.replication.apply(&rules.geometry, &mut settings);
        settings.check().map_err(Failure::usage)?;
        Ok((rules, settings))
    }

    pub fn checkpoint_ticks(&self) -> u64 {
        (self.checkpoint_every.as_secs_f64() * f64::from(self.tick_hz)).round().max(1.0) as u64
    }

    /// The files that these flags ask for.
    pub fn record_options(&self, is_simulated: bool) -> RecordOptions {
        RecordOptions {
            record: self.record.clone(),
            record_rooms: self.rooms.record_rooms.into(),
            checkpoint_ticks: self.checkpoint_ticks(),
            desync_dir: self.rooms.desync_dir.clone(),
            is_simulated,
        }
    }

    /// The number of bots, for a command that runs one for each player.
    pub fn bots(&self) -> Result<usize, Failure> {
        let too_many =
            || usage!("--players is {}, and one process runs at most {MAX_BOTS} bots", self.players);
        (self.players <= MAX_BOTS).then_some(self.players as usize).ok_or_else(too_many)
    }
}

#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct GameOptions {
    /// One of the game's own settings. In a config file, these are the table [game]
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    set: Vec<Setting>,
}

impl GameOptions {
    /// A setup with the settings in order of key. Of two values for one key, the first counts, since a config file's come last.
    pub fn setup<G: Game>(&self, workload: &str, players: u32, tick_hz: u16) -> Result<Setup, Failure> {
        let mut settings = self.set.clone();
        settings.sort_by(|one, other| one.key.cmp(&other.key));
        settings.dedup_by(|later, first| later.key == first.key);
        let setup = Setup { settings, ..Setup::new(workload, players, tick_hz) };
        setup.check_keys::<G>().map(|()| setup).map_err(Failure::usage)
    }
}

fn parse_setting(text: &str) -> Result<Setting, &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok(Setting { key: key.to_owned(), value: value.to_owned() })
}

impl ReplicationOptions {
    fn apply(&self, geometry: &Geometry, settings: &mut Settings) {
        if self.interest == InterestMode::Broadcast {
            settings.views.radius =
                (geometry.side * Fixed::ratio(3, 2) + Geometry::MAX_HEIGHT * 2).min(Geometry::MAX_SIDE);
        }
        (settings.views.max_view, settings.views.rings) = (self.max_view, self.ring.clone());
        settings.detail = match self.detail {
            DetailMode::Auto => Detail::Auto,
            DetailMode::Rings => Detail::Rings,
            DetailMode::Full => Detail::Full,
        };
        let max_rate =
            self.max_rate.map_or(settings.rates.rate.max, |rate| if rate == 0 { u32::MAX } else { rate });
        settings.rates = RateLimits {
            rate: Bounds { min: self.min_rate, max: max_rate },
            update_hz: Bounds { min: self.min_updaterate, max: self.max_updaterate },
            command_hz: Bounds { min: self.min_cmdrate, max: self.max_cmdrate },
            congested_update_hz: Some(self.congested_updaterate).filter(|&hz| hz > 0),
        };
        (settings.shed_overload, settings.max_message_bytes) = (self.shed_overload, self.max_message_bytes);
        settings.max_desyncs = self.max_desyncs;
    }
}

pub(crate) fn parse_id(text: &str) -> Result<u64, &'static str> {
    let hex = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    hex.map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
        .map_err(|_| "expected a whole number under 2^64, in decimal or as 0x…")
}

pub(crate) fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| *seconds > 0.0 && *seconds <= 1e9);
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a number of seconds above 0 and under 30 years, such as 10 or 0.5")
}

pub(crate) fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|fraction| (0.0..=1.0).contains(fraction))
        .ok_or("expected a fraction from 0 to 1, such as 0.05 for 5%")
}

fn parse_ring(text: &str) -> Result<Ring, String> {
    const KEYS: [&str; 4] = ["within_percent", "nearest", "interval_ms", "precision_bits"];
    let mut values = [None; 4];
    for field in text.split(',') {
        let (key, value) = field.split_once('=').ok_or_else(|| format!("expected KEY=N, not {field:?}"))?;
        let place = KEYS.iter().position(|known| *known == key.trim());
        let place = place.ok_or_else(|| format!("a ring has no {key:?}; it has {}", KEYS.join(", ")))?;
        values[place] =
            Some(value.trim().parse().map_err(|_| format!("{key} is a whole number, not {value:?}"))?);
    }
    let [Some(within_percent), Some(nearest), Some(interval_ms), Some(precision_bits)] = values else {
        return Err(format!("a ring needs all of {}", KEYS.join(", ")));
    };
    Ok(Ring { within_percent, nearest, interval_ms, precision_bits })
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use tickmesh_arena::Arena;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        world: WorldOptions,
    }

    #[test]
    fn the_flags_default_to_the_librarys_defaults() {
        let (rules, settings) = Flags::parse_from(["tickmesh"]).world.resolve::<Arena>(1, 1_000).unwrap();
        assert_eq!(format!("{settings:?}"), format!("{:?}", Settings::new(&settings.genesis, &rules)));
    }
}
