//! What players and entities tell each other.

use tickmesh_sim::{Angle, Data, EntityId, Text, Vec3};

use crate::{Leader, Name};

/// A line of chat.
pub type ChatText = Text<120>;

/// A player's intent for one tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub struct Input {
    /// Where to look and aim. One step of it is 18 cm at 30 m, and a body is 80 cm wide.
    #[field(precision_bits = 10)]
    pub heading: Angle,
    /// 1 is forward, -1 back.
    #[field(range = -1..=1)]
    pub walk: i8,
    /// 1 is left, -1 right.
    #[field(range = -1..=1)]
    pub strafe: i8,
    /// Jumps, if standing.
    pub jump: bool,
    /// Shoots along the heading, if reloaded.
    pub fire: Fire,
}

/// The trigger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub enum Fire {
    /// Not pulled.
    #[default]
    None,
    /// Hits at once, in the world that the shooter saw.
    Rifle,
    /// Launches a [`Rocket`](crate::Rocket).
    Rocket,
    /// A rifle shot that also sends its shooter [`Event::Rewound`], to check lag compensation by eye.
    Tracer,
}

/// What one entity does to another.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub enum Effect {
    /// Wounds an avatar.
    Damage {
        /// The avatar that shot.
        attacker: EntityId,
        /// The health that it takes.
        amount: u8,
    },
    /// Tells an attacker that the source has died of it.
    Killed,
    /// Tells the scoreboard of a kill, with the killer's new total.
    Score(Leader),
    /// Asks a pickup for itself.
    Claim,
    /// A pickup's answer to the first claim.
    Grant,
}

/// Chat.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub enum Message {
    /// From a player.
    Say {
        /// Whether only the team is to hear it.
        team_only: bool,
        /// The words.
        text: ChatText,
    },
    /// To players.
    Heard {
        /// The speaker's avatar.
        from: EntityId,
        /// The speaker's name.
        name: Name,
        /// Whether only the team hears it.
        team_only: bool,
        /// The words, unchanged.
        text: ChatText,
    },
}

/// What nearby players are shown once.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub enum Event {
    /// An avatar fired its rifle.
    Shot {
        /// The avatar.
        shooter: EntityId,
        /// Where the bullet stopped. It may have left the world.
        #[field(precision_bits = 3)]
        end: Vec3,
    },
    /// A rocket exploded.
    Blast {
        /// Where.
        #[field(precision_bits = 3)]
        position: Vec3,
    },
    /// An avatar was wounded.
    Hit {
        /// The avatar that shot.
        attacker: EntityId,
        /// The avatar that was hit.
        victim: EntityId,
        /// Whether it died.
        fatal: bool,
    },
    /// Where the server had an enemy near the line of a [`Fire::Tracer`], in the world that it judged it in.
    Rewound {
        /// The enemy.
        target: EntityId,
        /// The middle of its hitbox, at the height of the shot.
        #[field(precision_bits = 6)]
        position: Vec3,
    },
}

/// What a leaving player achieved.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub struct FinalScore {
    /// The player's account.
    pub client_id: u64,
    /// The player's name.
    pub name: Name,
    /// Enemies killed.
    pub kills: u16,
    /// Times died.
    pub deaths: u16,
}
