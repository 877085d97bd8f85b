//! A game together with everything else that decides how its world unfolds.

use std::sync::Arc;

use tickmesh_bits::{BitBuffer, BitReader, BitSink, Malformed};

use super::{Classes, Pose, WorldKey, hash_of};
use crate::{Data, Downtime, EntityId, Fixed, Game, Geometry, Setup, State, Subscription, Tick, Vec3};

/// The start of a world. With the commands of each tick, it gives every state that follows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Genesis {
    /// What the game is built from.
    pub setup: Setup,
    /// The source of the world's randomness if it has no `key`, and of the bots' in a simulation.
    pub seed: u64,
    /// The source of the world's randomness. A room has none, since its clients run its world, and neither has a
    /// world that began in recording format 1.
    pub key: Option<WorldKey>,
    /// The tick before the first that runs.
    pub tick: Tick,
    /// How far back a shot may be judged. Zero turns lag compensation off.
    pub max_rewind_ms: u16,
}

/// What a room's clients are sent. The key is never packed.
impl Data for Genesis {
    const MAX_BITS: usize = usize::MAX;

    fn pack(&self, out: &mut impl BitSink) {
        let Self { setup, seed, key: _, tick, max_rewind_ms } = self;
        setup.pack(out);
        seed.pack(out);
        tick.pack(out);
        max_rewind_ms.pack(out);
    }

    fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        let (setup, seed, tick) = (Setup::unpack(input)?, u64::unpack(input)?, Tick::unpack(input)?);
        Ok(Self { setup, seed, key: None, tick, max_rewind_ms: u16::unpack(input)? })
    }

    fn describe(out: &mut String) {
        out.push_str("Genesis");
    }
}

impl Genesis {
    /// The longest rewind that can be set.
    pub const MAX_REWIND_MS: u16 = 1_000;

    /// The latest tick that a world can start from.
    pub const MAX_TICK: Tick = Tick(1 << 48);

    /// The longest rewind, in whole ticks.
    pub fn max_rewind_ticks(&self) -> u32 {
        self.setup.ticks(self.max_rewind_ms.into())
    }

    /// Builds the game.
    ///
    /// # Errors
    /// A sentence that says what is wrong with these settings.
    pub fn rules<G: Game>(&self) -> Result<Rules<G>, String> {
        if self.max_rewind_ms > Self::MAX_REWIND_MS {
            return Err(format!(
                "the rewind is {} ms, over the limit of {}",
                self.max_rewind_ms,
                Self::MAX_REWIND_MS
            ));
        }
        if self.tick > Self::MAX_TICK {
            return Err(format!("the first tick is {}, over the limit of {}", self.tick, Self::MAX_TICK));
        }
        Rules::new(&self.setup)
    }
}

/// A game, built and checked. Clones share it.
#[derive(Debug)]
pub struct Rules<G> {
    /// The game.
    pub game: Arc<G>,
    /// Its geometry.
    pub geometry: Geometry,
    /// The class of each kind.
    pub classes: Arc<Classes>,
    /// What it was built from, with its content.
    pub setup: Arc<Setup>,
}

impl<G> Clone for Rules<G> {
    fn clone(&self) -> Self {
        Self {
            game: self.game.clone(),
            geometry: self.geometry,
            classes: self.classes.clone(),
            setup: self.setup.clone(),
        }
    }
}

impl<G: Game> Rules<G> {
    /// Builds the game.
    ///
    /// # Errors
    /// A sentence that says what is wrong with `setup`, or with the world that the game made of it.
    pub fn new(setup: &Setup) -> Result<Self, String> {
        const { assert!(G::Input::MAX_BITS <= 512, "an input is at most 512 bits: send the rest as a message") };
        if !Setup::TICK_HZ.contains(&setup.tick_hz) {
            return Err(format!("the tick rate is {} Hz, not from 20 to 240", setup.tick_hz));
        }
        if setup.players > Setup::MAX_PLAYERS {
            return Err(format!(
                "the world is for {} players, over the limit of {}",
                setup.players,
                Setup::MAX_PLAYERS
            ));
        }
        if !G::WORKLOADS.contains(&setup.workload.as_str()) {
            let known = G::WORKLOADS.join(", ");
            return Err(format!("{} has no workload {:?}; it has {known}", G::NAME, setup.workload));
        }
        let game = G::new(setup)?;
        let geometry = game.geometry();
        geometry.check()?;
        let (content, mut packed) = (game.content(), BitBuffer::default());
        setup.check_content(&content)?;
        let setup = Setup { content, ..setup.clone() };
        setup.pack(&mut packed);
        if packed.bytes().len() > Setup::MAX_BYTES {
            return Err(format!("the game's settings and content take over {} bytes", Setup::MAX_BYTES));
        }
        let classes = Arc::new(Classes::new(&game, &geometry)?);
        Ok(Self { game: Arc::new(game), geometry, classes, setup: Arc::new(setup) })
    }

    /// Where an entity is, and which way it faces.
    #[inline]
    pub fn pose(&self, state: &G::Entity) -> Option<Pose> {
        Some(Pose { position: state.position()?, facing: self.game.facing(state).unwrap_or_default() })
    }

    /// Whether a viewer in `layer` has `state` within `radius` of `centre`, or within the view radius of its class.
    #[inline]
    pub fn is_in_range(
        &self,
        (centre, layer): (Vec3, u32),
        state: &G::Entity,
        radius: Fixed,
        slack: Fixed,
    ) -> bool {
        let radius = self.classes.of(state.kind()).view_radius.unwrap_or(radius);
        let is_near = |position| state.layer() == layer && centre.is_within(radius + slack, position);
        radius > Fixed::ZERO && state.position().is_none_or(is_near)
    }

    /// The entities that the player of `avatar` sees from any distance.
    #[inline]
    pub fn watched(&self, avatar: &G::Entity) -> impl Iterator<Item = EntityId> {
        let watched = |it| if let Subscription::Watch(id) = it { Some(id) } else { None };
        self.game.subscriptions(avatar).into_iter().filter_map(watched)
    }

    /// What the game makes of a restored entity after `downtime`, if that differs from its `state`.
    pub fn resumed(&self, state: &G::Entity, downtime: Downtime) -> Option<G::Entity> {
        let mut resumed = state.clone();
        self.game.resumed(&mut resumed, downtime);
        self.conform(&mut resumed);
        (resumed != *state).then_some(resumed)
    }

    /// Clamps an entity's fields to their ranges and its position to the world. Returns how many it changed.
    #[inline]
    pub fn conform(&self, entity: &mut G::Entity) -> u32 {
        let outside = entity.position_mut().is_some_and(|position| {
            let inside = self.geometry.clamp(*position);
            std::mem::replace(position, inside) != inside
        });
        entity.conform() + u32::from(outside)
    }
}

/// The shape of every type that `G` sends or records, one field a line.
pub fn schema_text<G: Game>() -> String {
    fn add<T: Data>(text: &mut String, name: &str) {
        text.push_str(&format!("\n{name} "));
        T::describe(text);
    }
    let mut text = format!("game {}", G::NAME);
    add::<G::Entity>(&mut text, "entity");
    add::<G::Input>(&mut text, "input");
    add::<G::Effect>(&mut text, "effect");
    add::<G::Message>(&mut text, "message");
    add::<G::Event>(&mut text, "event");
    text
}

/// Tells builds apart that cannot read each other's recordings.
pub fn schema_hash<G: Game>() -> u64 {
    hash_of(0, &schema_text::<G>())
}

/// What a client and a server compare before they play. It covers the game's version and the types that clients get.
/// A client that `runs_the_world`, as in a room, needs the others too.
pub fn hello_hash<G: Game>(runs_the_world: bool) -> u64 {
    let mut text = if runs_the_world { schema_text::<G>() } else { G::NAME.to_owned() };
    G::Entity::describe_sent(&mut text);
    G::Input::describe(&mut text);
    G::Message::describe(&mut text);
    G::Event::describe(&mut text);
    hash_of(G::VERSION.into(), &text)
}
