//! What a world is made from, and its shape.

use std::fmt::Display;
use std::str::FromStr;

use crate::{Data, Fixed, Vec3};

/// What a game is built from. Server, clients and replays all build it from the same one.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub struct Setup {
    /// One of the game's [`WORKLOADS`](crate::Game::WORKLOADS): its map or mode.
    pub workload: String,
    /// How many players the world is sized for.
    pub players: u32,
    /// Steps a second.
    pub tick_hz: u16,
    /// The config's `[game]` table. Every client gets it, so it must hold no secret.
    pub settings: Vec<Setting>,
    /// What the server's game loaded. The engine fills it in from [`Game::content`](crate::Game::content).
    pub content: Vec<Content>,
}

/// One key of the config's `[game]` table.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub struct Setting {
    /// One of the game's [`SETTINGS`](crate::Game::SETTINGS).
    pub key: String,
    /// Its value, as text.
    pub value: String,
}

/// A level or another file that server, clients and replays must all have alike.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub struct Content {
    name: String,
    hash: u64,
}

impl Content {
    /// A refusal gives the `name`. The `hash` must be the same on every platform.
    pub fn new(name: impl Into<String>, hash: u64) -> Self {
        Self { name: name.into(), hash }
    }
}

impl Display for Content {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:?} {:016x}", self.name, self.hash)
    }
}

impl Setup {
    /// The tick rates that the engine runs at.
    pub const TICK_HZ: std::ops::RangeInclusive<u16> = 20..=240;

    /// The most players that a world can be sized for.
    pub const MAX_PLAYERS: u32 = 1_000_000;

    /// The most bytes of a whole setup, which travels in one datagram.
    pub const MAX_BYTES: usize = 900;

    /// A setup without settings.
    pub fn new(workload: &str, players: u32, tick_hz: u16) -> Self {
        Self { workload: workload.to_owned(), players, tick_hz, settings: Vec::new(), content: Vec::new() }
    }

    /// The value of `key` in the config's `[game]` table, if it is there.
    ///
    /// # Errors
    /// A sentence that names the key, if its value is no `T`.
    pub fn get<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, String> {
        let Some(Setting { value, .. }) = self.settings.iter().find(|it| it.key == key) else {
            return Ok(None);
        };
        value.parse().map(Some).map_err(|error| format!("the game's setting `{key}` is {value:?}: {error}"))
    }

    /// Fails, with a sentence that names the key, if `G` lacks one of the settings. Only a server asks: a client may be
    /// older than a setting that it does not need.
    #[doc(hidden)]
    pub fn check_keys<G: crate::Game>(&self) -> Result<(), String> {
        let Some(unknown) = self.settings.iter().find(|it| !G::SETTINGS.contains(&it.key.as_str())) else {
            return Ok(());
        };
        let known = if G::SETTINGS.is_empty() { "none".to_owned() } else { G::SETTINGS.join(", ") };
        Err(format!("{} has no setting {:?}; it has {known}", G::NAME, unknown.key))
    }

    /// Fails, with a sentence that names the content, if this setup names some that differs from `loaded`.
    #[doc(hidden)]
    pub fn check_content(&self, loaded: &[Content]) -> Result<(), String> {
        let Some(Content { name, hash }) = self.content.iter().find(|it| !loaded.contains(it)) else {
            return Ok(());
        };
        let here = loaded.iter().find(|it| it.name == *name);
        let here = here.map_or("is not loaded".to_owned(), |it| format!("has {:016x}", it.hash));
        Err(format!(
            "the content {name:?} differs: the world's has the hash {hash:016x}, and the one here {here}"
        ))
    }

    /// How much of `per_second` falls in one tick.
    pub fn per_tick(&self, per_second: Fixed) -> Fixed {
        per_second / i32::from(self.tick_hz)
    }

    /// The ticks in `milliseconds`, rounded up.
    #[inline]
    pub fn ticks(&self, milliseconds: u32) -> u32 {
        (u64::from(milliseconds) * u64::from(self.tick_hz)).div_ceil(1000) as u32
    }
}

/// The world's size, and how far entities see and act.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The world is the square from the origin to (`side`, `side`).
    pub side: Fixed,
    /// How far a player sees.
    pub view_radius: Fixed,
    /// How far a step's queries and raycasts go.
    pub reach: Fixed,
}

impl Geometry {
    /// The largest side, view radius or reach.
    pub const MAX_SIDE: Fixed = Fixed::int(32_000);

    /// How far above and below the ground an entity can be.
    pub const MAX_HEIGHT: Fixed = Fixed::int(2_000);

    /// A move longer than this in one tick is a teleport: nothing is interpolated across it.
    pub const TELEPORT: Fixed = Fixed::int(8);

    /// The nearest point inside the world.
    #[inline]
    pub fn clamp(&self, point: Vec3) -> Vec3 {
        Vec3::new(
            point.x.clamp(Fixed::ZERO, self.side),
            point.y.clamp(Fixed::ZERO, self.side),
            point.z.clamp(-Self::MAX_HEIGHT, Self::MAX_HEIGHT),
        )
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let lengths =
            [("side", self.side, 1), ("view radius", self.view_radius, 1), ("reach", self.reach, 0)];
        for (name, length, least) in lengths {
            if !(Fixed::int(least)..=Self::MAX_SIDE).contains(&length) {
                return Err(format!(
                    "the world's {name} is {length} m, not from {least} to {} m",
                    Self::MAX_SIDE
                ));
            }
        }
        Ok(())
    }
}

/// How a workload would like to be replicated. The server's settings override it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Streaming {
    /// Whether far entities are sent less often and less precisely.
    pub detail_rings: bool,
    /// The most bytes a second that one client gets, or `None` for no limit.
    pub max_rate: Option<u32>,
}

impl Streaming {
    /// Everything visible is current in every snapshot.
    pub const FULL_DETAIL: Self = Self { detail_rings: false, max_rate: None };
}

impl Default for Streaming {
    fn default() -> Self {
        Self { detail_rings: true, max_rate: Some(64_000) }
    }
}
