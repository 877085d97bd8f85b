//! What players, entities and clients tell each other.

use tickmesh_sim::{Angle, Boxed, Data, EntityId, Fixed, List, Text, Vec3};

use crate::{Item, Items, Seat};

/// A player's controls in one tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub struct Input {
    /// Where the player looks, seen from above.
    pub heading: Angle,
    /// How far up.
    pub pitch: Angle,
    /// Forward or back. In a cart, the throttle.
    #[field(range = -1..=1)]
    pub walk: i8,
    /// Left or right. In a cart, the steering.
    #[field(range = -1..=1)]
    pub strafe: i8,
    /// Whether to jump.
    pub jump: bool,
    /// What else to do.
    pub action: Option<Action>,
}

impl Input {
    /// Where the player looks, at length 1.
    pub fn aim(&self) -> Vec3 {
        Vec3 { z: self.pitch.sin(), ..self.heading.direction() * self.pitch.cos() }
    }
}

/// What a hero can do besides moving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub enum Action {
    /// Shoot an arrow, which hits at once, and hurts more in the head.
    Shoot,
    /// Hit all that is just in front.
    Swing,
    /// Cast a fireball.
    Fireball,
    /// Open or shut a door, or get into or out of a cart.
    Use,
}

/// A square of ground, 2 m across, that holds one thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub struct Tile {
    /// Counted from the west.
    pub column: u16,
    /// Counted from the south.
    pub row: u16,
}

impl Tile {
    /// The tile under `position`.
    pub fn at(position: Vec3) -> Self {
        Self { column: (position.x.floor() / 2) as u16, row: (position.y.floor() / 2) as u16 }
    }

    /// Its middle, on the ground.
    pub fn centre(self) -> Vec3 {
        Vec3::int(2 * i32::from(self.column) + 1, 2 * i32::from(self.row) + 1, 0)
    }
}

/// What names an entity in the whole world.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub enum Key {
    Tile(Tile),
    Party(u32),
}

/// A line of chat.
pub type Line = Text<120>;

/// What a client and the game tell each other.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub enum Message {
    /// Join the clan of this number, or with zero none. Any player may.
    JoinClan(u32),
    /// Join the party of this number if it has room, or with zero none.
    JoinParty(u32),
    /// Go into the party's dungeon, or out of it.
    Travel,
    /// Build a wall on a tile nearby.
    BuildWall(Tile),
    /// Build a chest there, for the clan. A hero without one cannot.
    BuildChest(Tile),
    /// Move a slot of the bag into a chest.
    Deposit(EntityId, u8),
    /// Move a slot of a chest into the bag.
    Withdraw(EntityId, u8),
    /// Tell the clan.
    SayToClan(Line),
    /// Tell the player who has this client id.
    Whisper(u64, Line),
    /// From the game: who has said what.
    Heard(Text<16>, Line),
    /// From the game: a line from a GM, or from the game itself.
    Notice(Line),
}

/// What the database keeps of a hero.
#[derive(Clone, Debug, Default, PartialEq, Data)]
pub struct Character {
    /// The client id of its player.
    pub account: u64,
    /// One more with each save, so that a late save cannot replace a newer one.
    pub revision: u64,
    /// Its clan, or zero.
    pub clan: u32,
    /// What it carries.
    pub bag: Boxed<Items<200>>,
}

/// What clients are shown once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub enum Event {
    /// An arrow has flown from the first point to the second.
    Shot(Vec3, Vec3),
    /// A fireball has burst here. It is heard from afar.
    Burst(Vec3),
    /// The player's attack has hit this entity, and whether in the head.
    Hit(EntityId, bool),
}

/// What one entity does to another, and what comes from outside the world.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
#[expect(missing_docs, reason = "the fields are named for what they are")]
pub enum Effect {
    /// Takes health, and pushes a hero away.
    Hurt { by: EntityId, damage: u8, push: Vec3 },
    /// Opens or shuts a door, or asks a cart for a seat.
    Use,
    /// The cart's answer.
    Seated(Seat),
    /// Gives a seat up.
    Alight,
    /// Creates a wall, or a chest for a clan. The cost goes with it, and comes back if the tile is taken.
    Build { tile: Tile, chest_of: Option<u32> },
    /// Puts an item into a chest of that clan.
    Deposit { clan: u32, item: Item },
    /// Asks a chest of that clan for a slot.
    Withdraw { clan: u32, slot: u8 },
    /// Puts an item into a bag, or back into the chest that it came from.
    Give(Item),
    /// Creates a party, or joins it.
    Enlist { party: u32, hero: EntityId },
    /// Leaves a party. From a party, it ends a monster of its dungeon.
    Dismiss,
    /// Who is in a party now.
    Members { party: u32, members: List<EntityId, 4> },
    /// From the shop or a GM: puts items into a hero's bag. The answer is `Holds`.
    Grant { sort: u32, count: u32 },
    /// How many of that sort the hero now has.
    Holds { count: u32 },
    /// From a GM: brings a hero back to a village.
    Recall,
    /// From a GM: a line of chat for one hero, or for everyone.
    Tell { text: Boxed<Line> },
    /// From the database: this revision of the hero's character is stored.
    Stored { revision: u64 },
}

impl Effect {
    /// Damage without a push.
    pub fn hurt(by: EntityId, damage: u8) -> Self {
        Self::Hurt { by, damage, push: Vec3::ZERO }
    }
}

pub(crate) const fn centimetres(length: i32) -> Fixed {
    Fixed::ratio(length, 100)
}
