//! The trait that a studio implements.

use crate::engine::Ticket;
use crate::{
    Aabb, Access, Class, Collider, Content, Context, Data, Downtime, EntityId, Fixed, Geometry, Group,
    MovementContext, Scene, Session, Setup, Sight, State, Streaming, Subscription, Tick,
};

/// A game: its rules, and its static level data, which every worker shares read-only.
///
/// In one tick an entity gets, in this order: [`undelivered`](Game::undelivered), [`effect`](Game::effect) and
/// [`command`](Game::command), [`session`](Game::session), [`message`](Game::message), [`movement`](Game::movement), [`step`](Game::step) and
/// [`leave`](Game::leave). Except for [`persist`](Game::persist), every function must be deterministic: no
/// floats, clocks, hash-map order or shared mutable state. `check-determinism` tests that.
///
/// ```
/// use tickmesh_sim::{Context, Fixed, Game, Geometry, Join, Joined, Setup, State, Vec3};
///
/// #[derive(Clone, Debug, Default, PartialEq, State)]
/// struct Walker {
///     #[field(position)]
///     position: Vec3,
/// }
///
/// struct Walk;
///
/// impl Game for Walk {
///     const NAME: &'static str = "walk";
///     type Entity = Walker;
///     type Input = bool;
///     type Effect = ();
///     type Message = ();
///     type Event = ();
///     type Outbox = ();
///     type Bot = ();
///
///     fn new(_: &Setup) -> Result<Self, String> {
///         Ok(Self)
///     }
///
///     fn geometry(&self) -> Geometry {
///         Geometry { side: Fixed::int(100), view_radius: Fixed::int(20), reach: Fixed::int(2) }
///     }
///
///     fn join(&self, _: &Join, _: &mut Context<Self>) -> Joined<Walker> {
///         Joined::Player(Walker::default())
///     }
///
///     fn movement(&self, me: &mut Walker, walks: &bool) {
///         me.position.x += Fixed::ratio(i32::from(*walks), 10);
///     }
/// }
/// ```
#[allow(unused_variables)]
pub trait Game: Send + Sync + Sized + 'static {
    /// Names the game in recordings and on the command line.
    const NAME: &'static str;

    /// The worlds that it can set up. The first is the default.
    const WORKLOADS: &'static [&'static str] = &["default"];

    /// The keys that the config's `[game]` table may have. [`Setup::get`] reads them.
    const SETTINGS: &'static [&'static str] = &[];
    /// Raise it when a client must be updated though no type has changed, as after a change to movement or to a class.
    const VERSION: u32 = 0;
    /// Whether [`Game::bot`] looks at other entities. If not, most bots skip decoding them, and cost less.
    const BOTS_SEE: bool = false;

    /// One kind of entity, or an enum of kinds.
    type Entity: State;
    /// A player's intent for one tick, of at most 512 bits.
    type Input: Data + Default;
    /// What one entity does to another, and what the studio's backend [posts](Game::command).
    type Effect: Data;
    /// What client and game tell each other: chat, orders, replies.
    type Message: Data;
    /// What clients are shown once and may miss: shots, sounds.
    type Event: Data;
    /// What the game hands to the studio's own storage.
    type Outbox: Data;
    /// What a bot remembers.
    type Bot: Default + Send;

    /// Builds the level.
    ///
    /// # Errors
    /// A sentence for the operator, if the game cannot run with `setup`.
    fn new(setup: &Setup) -> Result<Self, String>;

    /// The world's size. It must not change.
    fn geometry(&self) -> Geometry;

    /// A hash of each file that [`Game::new`] has loaded. A client, a replay or a resume that has another is refused.
    fn content(&self) -> Vec<Content> {
        Vec::new()
    }

    /// The geometry of `layer` that never changes. Every query of a [`Scene`] meets it.
    fn level(&self, layer: u32) -> Option<&dyn Collider> {
        None
    }

    /// The class of a kind. It is asked once for each, with the kind's default state.
    fn class(&self, kind: &Self::Entity) -> Class {
        Class::MOVING
    }

    /// Spawns what exists before anyone joins. It runs once, in the first tick.
    fn populate(&self, context: &mut Context<Self>) {}

    /// Makes a newcomer's avatar. Of the world, it can read only global entities. [`Context::loaded`] has what the
    /// server's storage has loaded for the player.
    fn join(&self, join: &Join, context: &mut Context<Self>) -> Joined<Self::Entity>;

    /// An avatar's last call: its player has gone, or the game has despawned it. Every avatar, a spectator's
    /// too, gets it exactly once. After a player has gone, the server first lets the avatar's effects settle.
    fn leave(&self, me: &mut Self::Entity, context: &mut Context<Self>) {}

    /// Moves an avatar by one tick's input. A predicting client calls this too, so it reads no `unsent` field.
    fn movement(&self, me: &mut Self::Entity, input: &Self::Input) {}

    /// [`movement`](Game::movement) for a game whose movement reads the scene or the tick, or spawns. It calls
    /// `movement` unless the game implements it.
    fn movement_in_scene(
        &self,
        me: &mut Self::Entity,
        input: &Self::Input,
        context: &mut MovementContext<Self>,
    ) {
        self.movement(me, input);
    }

    /// The entity that gets this avatar's inputs too, one tick later, and that its client predicts: a vehicle or a
    /// turret. It must be within reach, and no avatar. The client asks too, so this reads no `unsent` field.
    fn controlled(&self, avatar: &Self::Entity) -> Option<EntityId> {
        None
    }

    /// Tells an avatar of a change in its player's connection.
    fn session(&self, me: &mut Self::Entity, change: Session, context: &mut Context<Self>) {}

    /// Whether the avatar stays in the world without a player, who gets it back on connecting. It leaves once this
    /// turns false.
    fn outlives_session(&self, avatar: &Self::Entity) -> bool {
        false
    }

    /// Everything else that an awake entity does in a tick.
    fn step(&self, me: &mut Self::Entity, context: &mut Context<Self>) {}

    /// Applies an effect that `source` emitted in the tick before.
    fn effect(
        &self,
        me: &mut Self::Entity,
        source: EntityId,
        effect: &Self::Effect,
        context: &mut Context<Self>,
    ) {
    }

    /// The entity that `effect` creates if its target is a [key's id](Context::find) that no entity has. Of all such
    /// effects for one key, one creates the entity. The others are applied to that entity as effects.
    fn create(&self, effect: &Self::Effect) -> Option<Self::Entity> {
        None
    }

    /// Takes back an effect, emitted two ticks before, whose `target` did not exist or had just despawned.
    fn undelivered(
        &self,
        me: &mut Self::Entity,
        target: EntityId,
        effect: &Self::Effect,
        context: &mut Context<Self>,
    ) {
    }

    /// Applies a command that the studio's backend or an operator has posted, and gives the caller its answer. For a
    /// command to the whole world, `me` is `None`, and only global entities can be read.
    ///
    /// # Errors
    /// A reason for the caller. The server does not undo what the call has changed, so refuse before changing anything.
    fn command(
        &self,
        me: Option<&mut Self::Entity>,
        command: &Self::Effect,
        context: &mut Context<Self>,
    ) -> Result<Option<Self::Effect>, &'static str> {
        Err("this game takes no commands")
    }

    /// Lets a restored entity make up for the time in which the world stood still: after a restart, or after its node
    /// of a mesh has failed. An entity that this changes wakes.
    fn resumed(&self, me: &mut Self::Entity, downtime: Downtime) {}

    /// Handles a message from the avatar's player, who may be lying.
    fn message(&self, me: &mut Self::Entity, message: &Self::Message, context: &mut Context<Self>) {}

    /// Which of its class's shapes the entity has now, as a bit for each: none for an open door.
    fn parts(&self, entity: &Self::Entity) -> u16 {
        u16::MAX
    }

    /// What queries can hit of an entity whose class has no shapes.
    fn hitbox(&self, entity: &Self::Entity) -> Option<Hitbox> {
        None
    }

    /// The entity's group, for [`Audience::Group`](crate::Audience::Group) and raycasts.
    fn group(&self, entity: &Self::Entity) -> Group {
        Group::default()
    }

    /// Whether the player of `viewer` may know of `entity`, if it is in range. Asked for every snapshot.
    fn can_see(&self, viewer: &Self::Entity, entity: &Self::Entity) -> bool {
        true
    }

    /// What the player of `viewer` may know of an `entity` that it [can see](Game::can_see). It may query the `scene`,
    /// since it is asked only every 133 ms, and before a change to a field with a tier is sent.
    fn access(&self, viewer: &Self::Entity, entity: &Self::Entity, scene: &Scene<Self>) -> Access {
        Access::PUBLIC
    }

    /// The channels that the avatar's player hears, and the entities that they see from any distance.
    fn subscriptions(&self, avatar: &Self::Entity) -> impl IntoIterator<Item = Subscription> {
        None
    }

    /// How much the entity matters when not everything fits in a client's budget. 1 is ordinary.
    fn priority(&self, entity: &Self::Entity) -> Fixed {
        Fixed::ONE
    }

    /// The least time between two updates of the entity to one client, up to 2,000 ms.
    fn update_interval_ms(&self, entity: &Self::Entity) -> u32 {
        0
    }

    /// Whether changes to the entity are held back. Clients that have it keep it as it was.
    fn is_dormant(&self, entity: &Self::Entity) -> bool {
        false
    }

    /// Which way an entity faces. Its shapes and children turn with it, and a viewer gets what is in front sooner.
    fn facing(&self, viewer: &Self::Entity) -> Option<crate::Angle> {
        None
    }

    /// How this workload would like to be replicated.
    fn streaming(&self) -> Streaming {
        Streaming::default()
    }

    /// Stores what `source` gave to [`Context::persist`]. It runs away from the workers, in tick order and
    /// never in a replay, so it may block and do I/O. It gets an item only once no crash can undo its tick.
    ///
    /// # Errors
    /// The server gives the item again, after a pause and after a restart too, until this has succeeded. Later
    /// items wait. Return a [`FinalError`](crate::FinalError) to give an item up.
    fn persist(&self, tick: Tick, source: EntityId, item: &Self::Outbox) -> std::io::Result<()> {
        Ok(())
    }

    /// [`persist`](Game::persist) with the item's id, for storage that must not apply an item twice. A crash can
    /// come between storing an item and the server's noting that, and the item then comes again under the same id.
    ///
    /// # Errors
    /// As for [`persist`](Game::persist), which this calls unless the game implements it.
    fn persist_with_id(&self, id: crate::OutboxId, item: &Self::Outbox) -> std::io::Result<()> {
        self.persist(id.tick(), id.source(), item)
    }

    /// One tick's input of a load-test player.
    fn bot(&self, memory: &mut Self::Bot, sight: &mut Sight<Self>) -> Self::Input {
        Self::Input::default()
    }
}

/// Who is joining, as the studio's backend wrote it into the connect token.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub struct Join {
    /// The player's account.
    pub client_id: u64,
    /// Whatever else the backend had to say: a name, a team, saved state.
    pub user_data: [u8; 256],
}

impl Join {
    /// The user data as text: up to its first zero byte or its first byte that is not UTF-8.
    pub fn text(&self) -> &str {
        let bytes = self.user_data.split(|&byte| byte == 0).next().unwrap_or_default();
        bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }

    /// In a room, the player's seat, counted from zero. A returning player gets the same one if it is still free.
    pub fn seat(&self) -> Option<u8> {
        Ticket::read(&self.user_data).map(|_| self.user_data[Ticket::SEAT])
    }
}

/// The game's answer to a [`Join`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Joined<E> {
    /// An avatar in the world.
    Player(E),
    /// A viewpoint that moves like an avatar, and that no view, query or raycast finds.
    Spectator(E),
    /// No entry, for a reason that the client can show.
    Refused(&'static str),
}

/// An upright box that stands on an entity's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub struct Hitbox {
    /// From its axis to each side.
    pub half_width: Fixed,
    /// From its foot to its top.
    pub height: Fixed,
}

impl Hitbox {
    /// The box of an entity at `position`.
    pub fn at(self, position: crate::Vec3) -> Aabb {
        Aabb::upright(self.half_width, self.height).at(position)
    }
}
