//! The kinds of entity.

use tickmesh_sim::{Angle, Boxed, Data, EntityId, Fixed, List, Parent, State, Text, Tick, Vec3};

/// The tier of what only an avatar's own player gets, since no access rule grants it.
pub const OWN: u8 = 0;
/// The tier of what the members of a clan get.
pub const CLAN: u8 = 1;

/// Every kind.
#[derive(Clone, Debug, PartialEq, State)]
#[expect(missing_docs, reason = "each is named for its kind")]
pub enum Entity {
    Hero(Hero),
    Monster(Monster),
    Fireball(Fireball),
    Door(Door),
    Platform(Platform),
    Cart(Cart),
    Wall(Wall),
    Chest(Chest),
    Tree(Tree),
    Party(Party),
}

/// A player's avatar.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Hero {
    /// Its feet.
    #[field(position)]
    pub position: Vec3,
    /// Zero in the open, and its party's number in that party's dungeon.
    #[field(layer, cold)]
    pub layer: u32,
    /// The platform or the cart that it rides on.
    #[field(parent)]
    pub parent: Parent,
    /// Where in a cart it sits.
    pub seat: Option<Seat>,
    /// Which way it looks.
    #[field(precision_bits = 10)]
    pub yaw: Angle,
    /// At zero it starts again in a village.
    #[field(range = 0..=100)]
    pub health: u8,
    /// How far it rises in the next tick.
    #[field(owner, range = -2..=1)]
    pub rise: Fixed,
    /// Its player's name.
    #[field(cold)]
    pub name: Text<16>,
    /// Its clan, or zero.
    #[field(cold)]
    pub clan: u32,
    /// Its party, or zero.
    #[field(cold)]
    pub party: u32,
    /// Whether its player is connected and giving inputs.
    #[field(cold)]
    pub is_present: bool,
    /// The heroes of its party, which its player sees from any distance.
    #[field(owner, cold)]
    pub members: List<EntityId, 4>,
    /// When it can next cast a fireball.
    #[field(owner, cold)]
    pub next_fireball: Tick,
    /// What it carries.
    #[field(tier = OWN)]
    pub bag: Boxed<Items<200>>,
    /// When it can next attack or use something.
    #[field(unsent)]
    pub next_action: Tick,
    /// When its player can next chat.
    #[field(unsent)]
    pub next_chat: Tick,
    /// How its stay in the world ends.
    #[field(unsent)]
    pub logout: Logout,
    /// Its player's client id. A guest has none, and is not saved.
    #[field(unsent)]
    pub account: Option<u64>,
    /// The revision of its last save.
    #[field(unsent)]
    pub revision: u64,
}

/// A place in a cart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub enum Seat {
    /// Its player controls the cart.
    Driver,
    /// It only rides.
    Passenger,
}

/// A hero stays for a while after its player has gone, so that nobody escapes a fight by disconnecting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub enum Logout {
    /// Its player is connected.
    #[default]
    Never,
    /// It leaves in this tick, unless its player is back.
    At(Tick),
    /// It is leaving.
    Now,
}

/// The slots of a bag or a chest.
pub type Items<const N: usize> = List<Item, N>;

/// What is in one slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub struct Item {
    /// What it is.
    pub sort: u32,
    /// How many. A slot with none is free.
    pub count: u32,
}

impl Item {
    /// What a wall or a chest costs. A hero's first slot holds its wood.
    pub const WOOD: Self = Self { sort: 0, count: 1 };
}

/// An NPC. It sleeps unless a player is near.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Monster {
    /// Its feet.
    #[field(position)]
    pub position: Vec3,
    /// Its dungeon, or zero.
    #[field(layer, cold)]
    pub layer: u32,
    /// Which way it walks.
    #[field(precision_bits = 8)]
    pub yaw: Angle,
    /// At zero it drops loot, and starts again elsewhere.
    #[field(range = 0..=100)]
    pub health: u8,
    /// The next corners of its path.
    #[field(unsent)]
    pub path: List<Vec3, 3>,
    /// How far it goes in each tick toward the first of them.
    #[field(unsent)]
    pub stride: Vec3,
}

/// A projectile that its caster's client predicts.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Fireball {
    /// Its centre.
    #[field(position)]
    pub position: Vec3,
    /// Its dungeon, or zero.
    #[field(layer, cold)]
    pub layer: u32,
    /// How far it goes in each tick. It is zero once it has met something solid.
    #[field(owner)]
    pub stride: Vec3,
    /// Who cast it.
    #[field(owner)]
    pub caster: EntityId,
    /// When it bursts at the latest.
    #[field(owner)]
    pub bursts: Tick,
}

/// A door in a wall that runs east and west.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Door {
    /// The middle of its sill.
    #[field(position)]
    pub position: Vec3,
    /// Whether it lets things through.
    pub is_open: bool,
}

/// A platform that goes back and forth between two villages.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Platform {
    /// The middle of its underside.
    #[field(position)]
    pub position: Vec3,
    /// Its western stop.
    #[field(unsent)]
    pub home: Vec3,
}

/// A vehicle for two.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Cart {
    /// The middle of its underside.
    #[field(position)]
    pub position: Vec3,
    /// Which way it points. It is sent exactly, since the seats turn with it.
    #[field(precision_bits = 16)]
    pub yaw: Angle,
    /// How far it goes in each tick.
    #[field(owner)]
    pub speed: Fixed,
    /// The driver and the passenger.
    #[field(unsent)]
    pub riders: [Option<EntityId>; 2],
}

/// A block that a player has built on a tile.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Wall {
    /// The middle of its tile.
    #[field(position)]
    pub position: Vec3,
    /// At zero it is gone, and its tile is free.
    #[field(range = 0..=100)]
    pub health: u8,
}

/// A chest that a player has built on a tile, for their clan.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Chest {
    /// The middle of its tile.
    #[field(position)]
    pub position: Vec3,
    /// Who can look into it and use it.
    #[field(cold)]
    pub clan: u32,
    /// What is in it.
    #[field(tier = CLAN)]
    pub items: Boxed<Items<20>>,
}

/// A landmark that is seen from afar.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Tree {
    /// The foot of its trunk.
    #[field(position)]
    pub position: Vec3,
}

/// A party's record. There is one for each number in the whole world, and no client gets it.
#[derive(Clone, Debug, Default, PartialEq, State)]
pub struct Party {
    /// The entrance of its dungeon.
    #[field(position)]
    pub position: Vec3,
    /// Its number, which is its dungeon's layer too.
    #[field(layer, cold)]
    pub number: u32,
    /// Its heroes.
    #[field(unsent)]
    pub members: List<EntityId, 4>,
    /// The monsters of its dungeon.
    #[field(unsent)]
    pub monsters: List<EntityId, 4>,
}
