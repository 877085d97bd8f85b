//! A small action RPG that uses every part of the game API: villages with doors, platforms and carts, monsters that
//! walk paths, a dungeon for each party, clans, and building.

mod bot;
mod combat;
mod entity;
mod hero;
pub mod land;
mod monster;
mod movement;
mod protocol;
mod things;

use tickmesh_sim::{
    Access, Angle, Audience, Capsule, Class, Collider, Content, Context, Downtime, EntityId, Fixed, Game,
    Geometry, Group, Join, Joined, MovementContext, Scene, Session, Setup, Shape, Sight, Subscription, Vec3,
};

pub use self::entity::*;
use self::land::Land;
pub use self::movement::{EYE, WALK_SPEED};
use self::protocol::centimetres;
pub use self::protocol::{Action, Character, Effect, Event, Input, Line, Message, Tile};

/// The part of a hero or a monster that is its head.
pub const HEAD: u8 = 1;
const MOST_NPCS: u32 = 1_000_000;

/// The game.
pub struct Quest {
    /// Its levels.
    pub land: Land,
    setup: Setup,
    npcs: u32,
    logout_ticks: u64,
}

impl Quest {
    fn per_tick(&self, per_second: Fixed) -> Fixed {
        self.setup.per_tick(per_second)
    }

    fn ticks(&self, milliseconds: u32) -> u64 {
        self.setup.ticks(milliseconds).into()
    }
}

/// A box that stands on its entity's position, with these half sides and this height in centimetres.
fn block(x: i32, y: i32, height: i32) -> Shape {
    let [x, y, height] = [x, y, height].map(centimetres);
    Shape::cuboid(Vec3::new(-x, -y, Fixed::ZERO), Vec3::new(x, y, height))
}

impl Game for Quest {
    const NAME: &'static str = "quest";
    const SETTINGS: &'static [&'static str] = &["village", "dungeon", "npcs", "logout_s"];
    const VERSION: u32 = 1;
    type Entity = Entity;
    type Input = Input;
    type Effect = Effect;
    type Message = Message;
    type Event = Event;
    type Outbox = Character;
    type Bot = bot::Bot;

    fn new(setup: &Setup) -> Result<Self, String> {
        let npcs = setup.get("npcs")?.unwrap_or(MOST_NPCS.min(20 * setup.players));
        if npcs > MOST_NPCS {
            return Err(format!("`npcs` is {npcs}, over the limit of {MOST_NPCS}"));
        }
        let logout_ticks = u64::from(setup.get::<u32>("logout_s")?.unwrap_or(30)) * u64::from(setup.tick_hz);
        Ok(Self { land: Land::load(setup)?, setup: setup.clone(), npcs, logout_ticks })
    }

    fn geometry(&self) -> Geometry {
        Geometry {
            side: Fixed::int(self.land.across * land::VILLAGE),
            view_radius: Fixed::int(64),
            reach: Fixed::int(64),
        }
    }

    fn content(&self) -> Vec<Content> {
        self.land.content()
    }

    fn level(&self, layer: u32) -> Option<&dyn Collider> {
        Some(self.land.level(layer))
    }

    fn class(&self, kind: &Entity) -> Class {
        let trunk = Capsule { radius: centimetres(35), half_length: centimetres(35) };
        let trunk = Shape::capsule(Vec3 { z: centimetres(70), ..Vec3::ZERO }, trunk);
        let person = Class::MOVING.shape(trunk).shape(Shape::sphere(EYE, centimetres(20)));
        match kind {
            Entity::Hero(_) => person,
            Entity::Monster(_) => person.wake_radius(monster::WAKE_RADIUS),
            Entity::Fireball(_) => Class::MOVING.predicted(),
            Entity::Door(_) => Class::STATIC.shape(block(75, 15, 250)).solid(),
            Entity::Platform(_) => Class::MOVING.shape(block(200, 200, 25)).solid(),
            Entity::Cart(_) => Class::MOVING.shape(block(150, 80, 50)),
            Entity::Wall(_) => Class::STATIC.shape(block(100, 100, 300)).solid(),
            Entity::Chest(_) => Class::STATIC.shape(block(50, 35, 60)).solid(),
            Entity::Tree(_) => Class::STATIC.shape(block(50, 50, 1_200)).solid().view_radius(Fixed::int(300)),
            Entity::Party(_) => Class::STATIC.view_radius(Fixed::ZERO),
        }
    }

    fn parts(&self, entity: &Entity) -> u16 {
        if let Entity::Door(Door { is_open: true, .. }) = entity { 0 } else { u16::MAX }
    }

    fn facing(&self, entity: &Entity) -> Option<Angle> {
        match entity {
            Entity::Hero(Hero { yaw, .. })
            | Entity::Monster(Monster { yaw, .. })
            | Entity::Cart(Cart { yaw, .. }) => Some(*yaw),
            _ => None,
        }
    }

    fn group(&self, entity: &Entity) -> Group {
        if let Entity::Platform(_) = entity { movement::CARRIES } else { Group::default() }
    }

    fn populate(&self, context: &mut Context<Self>) {
        for corner in self.land.corners() {
            for door in land::DOORS {
                context.spawn(Door { position: corner + door, is_open: false });
            }
            context.spawn(Cart { position: corner + land::CART, ..Cart::default() });
            context.spawn(Tree { position: corner + land::TREE });
            if corner.x + Fixed::int(land::VILLAGE) < self.geometry().side {
                context.spawn(Platform { position: corner + land::PLATFORM, home: corner + land::PLATFORM });
            }
        }
        for _ in 0..self.npcs {
            let monster = Monster::new(0, self, context);
            context.spawn(monster);
        }
    }

    fn join(&self, join: &Join, context: &mut Context<Self>) -> Joined<Entity> {
        Joined::Player(Hero::new(join, self, context).into())
    }

    fn session(&self, me: &mut Entity, change: Session, context: &mut Context<Self>) {
        if let Entity::Hero(hero) = me {
            hero.session(change, self, context);
        }
    }

    fn outlives_session(&self, avatar: &Entity) -> bool {
        matches!(avatar, Entity::Hero(hero) if hero.logout != Logout::Now)
    }

    fn leave(&self, me: &mut Entity, context: &mut Context<Self>) {
        if let Entity::Hero(hero) = me {
            hero.leave(context);
        }
    }

    fn controlled(&self, avatar: &Entity) -> Option<EntityId> {
        let Entity::Hero(Hero { seat: Some(Seat::Driver), parent, .. }) = avatar else { return None };
        parent.id()
    }

    fn movement_in_scene(&self, me: &mut Entity, input: &Input, context: &mut MovementContext<Self>) {
        match me {
            Entity::Hero(hero) => hero.movement(input, self, context),
            Entity::Cart(cart) => cart.movement(input, self, context),
            Entity::Fireball(fireball) => fireball.movement(context),
            _ => {}
        }
    }

    fn step(&self, me: &mut Entity, context: &mut Context<Self>) {
        match me {
            Entity::Hero(hero) => hero.step(self, context),
            Entity::Monster(monster) => monster.step(self, context),
            Entity::Fireball(fireball) => fireball.step(context),
            Entity::Platform(platform) => platform.step(context),
            Entity::Party(party) => party.step(self, context),
            _ => context.sleep(),
        }
    }

    fn create(&self, effect: &Effect) -> Option<Entity> {
        Some(match *effect {
            Effect::Build { tile, chest_of: None } => Wall { position: tile.centre(), health: 100 }.into(),
            Effect::Build { tile, chest_of: Some(clan) } => {
                Chest { position: tile.centre(), clan, ..Chest::default() }.into()
            }
            Effect::Enlist { party, hero } => {
                let (position, members) = (self.land.area(party, Vec3::ZERO).1, [hero].into_iter().collect());
                Party { position, number: party, members, ..Party::default() }.into()
            }
            _ => return None,
        })
    }

    fn effect(&self, me: &mut Entity, source: EntityId, effect: &Effect, context: &mut Context<Self>) {
        match (me, effect) {
            // The tile is taken, so the builder gets the wood back.
            (_, Effect::Build { .. }) => context.effect(source, Effect::Give(Item::WOOD)),
            (Entity::Hero(hero), _) => hero.effect(source, effect, context),
            (Entity::Monster(monster), _) => monster.effect(effect, self, context),
            (Entity::Cart(cart), _) => cart.effect(source, effect, context),
            (Entity::Chest(chest), _) => chest.effect(source, effect, context),
            (Entity::Party(party), _) => party.effect(source, effect, context),
            (Entity::Door(door), Effect::Use) => door.is_open = !door.is_open,
            (Entity::Wall(wall), &Effect::Hurt { damage, .. }) if damage < wall.health => {
                wall.health -= damage
            }
            (Entity::Wall(_), Effect::Hurt { .. }) => context.despawn(),
            _ => {}
        }
    }

    fn command(
        &self,
        me: Option<&mut Entity>,
        command: &Effect,
        context: &mut Context<Self>,
    ) -> Result<Option<Effect>, &'static str> {
        match (me, command) {
            (Some(Entity::Hero(hero)), _) => hero.command(command, self, context),
            (None, Effect::Tell { text }) => {
                context.send(Audience::All, Message::Notice(**text));
                Ok(None)
            }
            _ => Err("the world takes Tell, and only a hero takes other commands"),
        }
    }

    fn resumed(&self, me: &mut Entity, downtime: Downtime) {
        // A wall that nobody could look after loses one health an hour, but does not fall.
        if let Entity::Wall(wall) = me {
            let hours = (downtime.duration().as_secs() / 3_600).min(100) as u8;
            wall.health = wall.health.saturating_sub(hours).max(1);
        }
    }

    fn undelivered(&self, me: &mut Entity, target: EntityId, effect: &Effect, _: &mut Context<Self>) {
        match (me, effect) {
            (Entity::Cart(cart), Effect::Seated(_)) => cart.free_seat(target),
            (Entity::Party(party), Effect::Members { .. }) => {
                party.members.retain(|member| *member != target)
            }
            (Entity::Chest(chest), &Effect::Give(item)) => _ = things::stow(&mut chest.items, item),
            _ => {}
        }
    }

    fn message(&self, me: &mut Entity, message: &Message, context: &mut Context<Self>) {
        if let Entity::Hero(hero) = me {
            hero.message(message, self, context);
        }
    }

    fn access(&self, viewer: &Entity, entity: &Entity, scene: &Scene<Self>) -> Access {
        let Entity::Hero(me) = viewer else { return Access::PUBLIC };
        match entity {
            Entity::Chest(chest) if chest.clan == me.clan => Access::PUBLIC.with_tier(CLAN),
            Entity::Hero(other) if me.members.is_empty() || other.party != me.party => {
                let is_seen = scene.could_see(me.position + EYE, other.position + EYE, WALK_SPEED);
                if is_seen { Access::PUBLIC } else { Access::HIDDEN }
            }
            _ => Access::PUBLIC,
        }
    }

    fn subscriptions(&self, avatar: &Entity) -> impl IntoIterator<Item = Subscription> {
        let hero = if let Entity::Hero(hero) = avatar { Some(hero) } else { None };
        let clan = hero.filter(|hero| hero.clan != 0).map(|hero| Subscription::Channel(hero.clan.into()));
        hero.into_iter().flat_map(|hero| &hero.members).copied().map(Subscription::Watch).chain(clan)
    }

    fn bot(&self, bot: &mut bot::Bot, sight: &mut Sight<Self>) -> Input {
        bot.play(self, sight)
    }
}
