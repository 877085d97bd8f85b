//! The worlds that the game can set up.

use tickmesh_sim::{Fixed, Streaming};

/// A world, and what bots do in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    /// The real map, with walls and pickups. Bots jump, shoot and chat.
    Arena,
    /// An open square in which each player sees about 100 others. Bots turn about once a second.
    Field,
    /// `Field`, but bots also turn by up to 10° in every tick.
    Swerve,
    /// `Field`, with five resting props for each player.
    Town,
    /// Everyone inside one circle of radius 50 m.
    Crowd,
    /// `Field`, and each bot shoots about once a second.
    Battle,
    /// `Field` at 40 m/s. After 5 s every bot runs to one ninth of the world, and stays there.
    Corner,
    /// `Field`, but bots start, stop, strafe and turn as people do.
    People,
    /// `People`. Every 10 s a fifth of them teleport to the middle sixteenth of the world, and 5 s later away again.
    Teleport,
}

impl Workload {
    /// Each workload's name, in order of declaration.
    pub const NAMES: [&str; 9] =
        ["arena", "field", "swerve", "town", "crowd", "battle", "corner", "people", "teleport"];

    const ALL: [Self; 9] = [
        Self::Arena,
        Self::Field,
        Self::Swerve,
        Self::Town,
        Self::Crowd,
        Self::Battle,
        Self::Corner,
        Self::People,
        Self::Teleport,
    ];

    /// The workload called `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|&workload| Self::NAMES[workload as usize] == name)
    }

    /// How fast avatars walk, in metres a second.
    pub fn speed(self) -> Fixed {
        Fixed::int(if self == Self::Corner { 40 } else { 5 })
    }

    /// Whether bots shoot and there is a scoreboard. Players can shoot in any workload.
    pub fn has_combat(self) -> bool {
        matches!(self, Self::Arena | Self::Battle)
    }

    pub(crate) fn props_per_player(self) -> u32 {
        if self == Self::Town { 5 } else { 0 }
    }

    pub(crate) fn streaming(self) -> Streaming {
        match self {
            Self::Arena => Streaming::default(),
            Self::Crowd => Streaming { detail_rings: true, max_rate: Some(32_000) },
            Self::People | Self::Teleport => Streaming { detail_rings: true, max_rate: None },
            _ => Streaming::FULL_DETAIL,
        }
    }
}
