//! What a world is made from, and its shape.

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
}

impl Setup {
    /// The tick rates that the engine runs at.
    pub const TICK_HZ: std::ops::RangeInclusive<u16> = 20..=240;

    /// The most players that a world can be sized for.
    pub const MAX_PLAYERS: u32 = 1_000_000;

    /// How much of `per_second` falls in one tick.
    pub fn per_tick(&self, per_second: Fixed) -> Fixed {
        per_second / i32::from(self.tick_hz)
    }

    /// The ticks in `milliseconds`, rounded up.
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
