//! All that enters the world from outside. A tick's commands are its entry in the command log.

use tickmesh_bits::{BitReader, BitSink, Malformed};

use super::{Envelope, MigratingEntity, Role};
use crate::{Data, EntityId, Fixed, Game, Join, Session};

/// How long before the previous tick a player's view was, in 256ths of a tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rewind(pub u16);

impl Rewind {
    /// The previous tick itself.
    pub const NONE: Self = Self(0);
    /// Steps in one tick.
    pub const PER_TICK: u16 = 256;

    /// The whole ticks in it, and the fraction of one more.
    pub(super) fn split(self) -> (usize, Fixed) {
        let fraction = Fixed::ratio((self.0 % Self::PER_TICK).into(), Self::PER_TICK.into());
        ((self.0 / Self::PER_TICK).into(), fraction)
    }
}

/// Something that happens to an entity in a tick.
#[derive(Debug)]
pub struct Command<G: Game> {
    /// The entity. For a join, the id that it will have.
    pub entity: EntityId,
    /// What happens.
    pub action: Action<G>,
}

/// The kinds of [`Command`].
#[derive(Debug)]
pub enum Action<G: Game> {
    /// The input as applied, be it a repeat, and the rewind as clamped.
    Input(G::Input, Rewind),
    /// A player arrives.
    Join(Box<Join>),
    /// The player has gone.
    Leave,
    /// The player sent a message.
    Message(G::Message),
    /// Reliable messages to the player began or ceased to pile up.
    Backlogged(bool),
    /// For no entity, and in every tick of a node that shares its world: an effect that finds no target here
    /// goes in search of it. If the flag is not set, another node has populated the world.
    Mesh(bool),
    /// Another node's entity is in this state. The first such command makes its proxy.
    PutProxy(Role, G::Entity),
    /// A proxy goes.
    RemoveProxy,
    /// An entity becomes this node's. It first steps in the next tick.
    Arrive(Box<MigratingEntity<G::Entity>>),
    /// After this turn the entity is another node's.
    Depart,
    /// An entity that departed is safe on another node, so its proxy need no longer be kept whole.
    Release,
    /// An effect from another node. With the flag set, it is the entity's own, undelivered.
    Deliver(Envelope<G::Effect>, bool),
    /// The player's connection has changed.
    Session(Session),
    /// The entity has this state at the start of its turn. One that does not exist is spawned.
    Put(G::Entity),
    /// For no entity, and for the lead shard: an effect from outside the world. It is a posted command, or an answer
    /// of the game's storage.
    Post(Envelope<G::Effect>),
    /// What the game's storage has loaded for the join of this entity, which follows.
    Load(G::Entity),
}

impl<G: Game> Action<G> {
    /// Whether it is about a proxy. It must go to the shard that owns that proxy.
    pub fn is_import(&self) -> bool {
        matches!(self, Self::PutProxy(..) | Self::RemoveProxy | Self::Arrive(_) | Self::Release)
    }
}

impl<G: Game> Clone for Command<G> {
    fn clone(&self) -> Self {
        let action = match &self.action {
            Action::Input(input, rewind) => Action::Input(input.clone(), *rewind),
            Action::Join(join) => Action::Join(join.clone()),
            Action::Leave => Action::Leave,
            Action::Message(message) => Action::Message(message.clone()),
            Action::Backlogged(backlogged) => Action::Backlogged(*backlogged),
            Action::Mesh(populates) => Action::Mesh(*populates),
            Action::PutProxy(role, state) => Action::PutProxy(*role, state.clone()),
            Action::RemoveProxy => Action::RemoveProxy,
            Action::Arrive(entity) => Action::Arrive(entity.clone()),
            Action::Depart => Action::Depart,
            Action::Release => Action::Release,
            Action::Session(change) => Action::Session(*change),
            Action::Put(state) => Action::Put(state.clone()),
            Action::Post(envelope) => Action::Post(envelope.clone()),
            Action::Load(state) => Action::Load(state.clone()),
            Action::Deliver(envelope, returned) => Action::Deliver(envelope.clone(), *returned),
        };
        Self { entity: self.entity, action }
    }
}

impl<G: Game> Command<G> {
    /// Writes the entity in 64 bits, the action's number in 8, then its contents.
    pub fn pack(&self, out: &mut impl BitSink) {
        self.entity.pack(out);
        match &self.action {
            Action::Input(input, rewind) => {
                out.put(0, 8);
                rewind.0.pack(out);
                input.pack(out);
            }
            Action::Join(join) => {
                out.put(1, 8);
                join.pack(out);
            }
            Action::Leave => out.put(2, 8),
            Action::Message(message) => {
                out.put(3, 8);
                message.pack(out);
            }
            Action::Backlogged(backlogged) => {
                out.put(4, 8);
                backlogged.pack(out);
            }
            Action::Mesh(populates) => {
                out.put(5, 8);
                populates.pack(out);
            }
            Action::PutProxy(role, state) => {
                out.put(6, 8);
                role.pack(out);
                state.pack(out);
            }
            Action::RemoveProxy => out.put(7, 8),
            Action::Arrive(entity) => {
                out.put(8, 8);
                entity.pack(out);
            }
            Action::Depart => out.put(9, 8),
            Action::Release => out.put(11, 8),
            Action::Session(change) => {
                out.put(12, 8);
                change.pack(out);
            }
            Action::Put(state) => {
                out.put(13, 8);
                state.pack(out);
            }
            Action::Post(envelope) => {
                out.put(14, 8);
                envelope.pack(out);
            }
            Action::Load(state) => {
                out.put(15, 8);
                state.pack(out);
            }
            Action::Deliver(envelope, returned) => {
                out.put(10, 8);
                envelope.pack(out);
                returned.pack(out);
            }
        }
    }

    /// Reads what [`Command::pack`] wrote.
    pub fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        let entity = EntityId::unpack(input)?;
        let action = match input.take(8)? {
            0 => {
                let rewind = Rewind(u16::unpack(input)?);
                Action::Input(Data::unpack(input)?, rewind)
            }
            1 => Action::Join(Box::new(Join::unpack(input)?)),
            2 => Action::Leave,
            3 => Action::Message(Data::unpack(input)?),
            4 => Action::Backlogged(input.take_bool()?),
            5 => Action::Mesh(input.take_bool()?),
            6 => Action::PutProxy(Data::unpack(input)?, Data::unpack(input)?),
            7 => Action::RemoveProxy,
            8 => Action::Arrive(Box::new(MigratingEntity::unpack(input)?)),
            9 => Action::Depart,
            10 => Action::Deliver(Envelope::unpack(input)?, input.take_bool()?),
            11 => Action::Release,
            12 => Action::Session(Data::unpack(input)?),
            13 => Action::Put(Data::unpack(input)?),
            14 => Action::Post(Envelope::unpack(input)?),
            15 => Action::Load(Data::unpack(input)?),
            _ => return Err(Malformed),
        };
        Ok(Self { entity, action })
    }
}
