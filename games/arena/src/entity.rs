//! The kinds of entity, and what each replicates.

use tickmesh_sim::{Angle, Data, EntityId, Fixed, Group, State, Text, Tick, Vec3};

/// A player's name. It is short because every entity takes the memory of the largest kind.
pub type Name = Text<12>;

/// Anything in the world.
#[derive(Clone, Debug, PartialEq, State)]
pub enum Entity {
    /// A player.
    Avatar(Avatar),
    /// A viewpoint.
    Spectator(Spectator),
    /// A projectile.
    Rocket(Rocket),
    /// A health pack.
    Pickup(Pickup),
    /// Scenery.
    Prop(Prop),
    /// The scores.
    Scoreboard(Scoreboard),
}

const _: () = assert!(size_of::<Entity>() <= 72, "every step copies an entity, so keep them small");

/// A side. Even client ids are red, odd ones blue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub enum Team {
    /// The first in [`Scoreboard::scores`].
    #[default]
    Red,
    /// The second.
    Blue,
}

impl Team {
    /// The team as the engine knows it. Group zero is left to whatever has no team.
    pub const fn group(self) -> Group {
        Group(self as u32 + 1)
    }
}

/// A player's body.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Avatar {
    /// Where its feet are.
    #[field(position)]
    pub position: Vec3,
    /// Where it looks and aims.
    #[field(precision_bits = 10)]
    pub yaw: Angle,
    /// Zero while it is dead.
    #[field(range = 0..=100)]
    pub health: u8,
    /// Its side.
    pub team: Team,
    /// Its upward speed, in metres a second.
    #[field(owner, range = -15..=15)]
    pub rise: Fixed,
    /// From the connect token.
    #[field(cold)]
    pub name: Name,
    /// Enemies that it has killed.
    #[field(owner, cold)]
    pub kills: u16,
    /// Times that it has died.
    #[field(owner, cold)]
    pub deaths: u16,
    /// When it can next shoot or, if dead, respawns.
    #[field(unsent)]
    pub ready_at: Tick,
    /// When it can next chat.
    #[field(unsent)]
    pub quiet_until: Tick,
    /// The player's account.
    #[field(unsent)]
    pub client_id: u64,
}

/// A viewpoint that passes through walls.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Spectator {
    /// Where it is.
    #[field(position)]
    pub position: Vec3,
    /// Where it looks.
    #[field(precision_bits = 10)]
    pub yaw: Angle,
}

/// A projectile that flies level, and explodes on a wall or an enemy.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Rocket {
    /// Where it is.
    #[field(position)]
    pub position: Vec3,
    /// Where it is going.
    #[field(precision_bits = 10)]
    pub yaw: Angle,
    /// The side that it spares.
    pub team: Team,
    /// Who is credited with its kills.
    #[field(unsent)]
    pub shooter: EntityId,
    /// When it burns out.
    #[field(unsent)]
    pub expires_at: Tick,
}

/// A health pack, which comes back some time after it is taken.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Pickup {
    /// Where it lies.
    #[field(position)]
    pub position: Vec3,
    /// Whether it can be taken.
    pub available: bool,
    /// When it comes back.
    #[field(unsent)]
    pub back_at: Tick,
}

/// Scenery that never changes.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Prop {
    /// Where it stands.
    #[field(position)]
    pub position: Vec3,
    /// Which way it is turned.
    #[field(precision_bits = 10)]
    pub yaw: Angle,
}

/// The scores, which every player sees.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Scoreboard {
    /// Each [`Team`]'s kills.
    pub scores: [u32; 2],
    /// The best players so far, best first. An unused place has no kills.
    #[field(cold)]
    pub top: [Leader; 3],
}

/// A line of the top list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub struct Leader {
    /// The player's name.
    pub name: Name,
    /// The player's side.
    pub team: Team,
    /// The player's kills.
    pub kills: u16,
}
