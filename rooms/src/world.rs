//! A room's world: one shard, and which avatar is whose.

use std::collections::VecDeque;

use tickmesh_sim::engine::{
    Action, Command, Genesis, OutgoingMessage, Residence, Rewind, Role, Rules, Shard, Ticket,
};
use tickmesh_sim::schema::{BitBuffer, Malformed, from_bytes};
use tickmesh_sim::{Data, EntityId, Game, Tick};

use crate::{Arrival, Turn};

/// Entities that a world has memory for at first. Thousands of small rooms stay small, and a large one grows.
const CAPACITY: usize = 16;

type Avatars = [EntityId; Ticket::MAX_SEATS];

/// The same engine, step and hash as the shared world's, driven by turns.
pub struct World<G: Game> {
    shard: Shard<G>,
    avatars: Avatars,
    messages: Vec<OutgoingMessage<G>>,
    outbox: Vec<(EntityId, G::Outbox)>,
}

impl<G: Game> World<G> {
    /// The world before its first turn.
    pub fn new(rules: &Rules<G>, genesis: &Genesis) -> Self {
        Self {
            shard: Shard::new(rules, genesis, true, CAPACITY),
            avatars: Avatars::default(),
            messages: Vec::with_capacity(CAPACITY),
            outbox: Vec::with_capacity(CAPACITY),
        }
    }

    /// The world that [`World::save`] gave after `tick`.
    ///
    /// # Errors
    /// If `state` is not a world of this game.
    pub fn load(rules: &Rules<G>, genesis: &Genesis, tick: Tick, state: &[u8]) -> Result<Self, Malformed> {
        let (mut world, checkpoint) =
            (Self::new(rules, genesis), Self::checkpoint_in(state).ok_or(Malformed)?);
        world.avatars = from_bytes(&state[..state.len() - checkpoint.len()])?;
        world.shard.restore(tick, [checkpoint], |_| Residence::Owned).map(|()| world)
    }

    /// The world as bytes, for another machine: each seat's avatar, then a checkpoint.
    pub fn save(&self) -> Vec<u8> {
        let mut out = BitBuffer::default();
        self.avatars.pack(&mut out);
        self.shard.save(&mut out);
        out.bytes().to_vec()
    }

    /// The part of a saved `state` that a recording takes as a checkpoint.
    pub fn checkpoint_in(state: &[u8]) -> Option<&[u8]> {
        state.get(Avatars::MAX_BITS / 8..)
    }

    /// Becomes `other`, a world of the same room, by a flat copy.
    pub fn copy_from(&mut self, other: &Self) {
        self.shard.copy_from(&other.shard);
        self.avatars = other.avatars;
    }

    /// Runs the next tick. Its joins are taken from the front of `arrivals`. `log` gets the commands that it came to,
    /// as a recording holds them.
    pub fn step(
        &mut self,
        turn: &Turn<G::Input>,
        arrivals: &mut VecDeque<Arrival>,
        mut log: Option<&mut BitBuffer>,
    ) {
        let controlled = self.avatars.map(|avatar| {
            let store = self.shard.store();
            let id = self.rules().game.controlled(store.state(store.find(avatar)?)?)?;
            store.find(id).filter(|&slot| store.record(slot).role == Role::Thing).map(|_| id)
        });
        let (tick, shard) = (self.shard.tick() + 1, &mut self.shard);
        let mut submit = |entity: EntityId, action: Action<G>| {
            // The game may have refused or despawned an avatar, which a server that only relays cannot know.
            if !matches!(action, Action::Join(_)) && shard.store().find(entity).is_none() {
                return;
            }
            let command = Command { entity, action };
            if let Some(log) = &mut log {
                command.pack(*log);
                log.align();
            }
            assert!(shard.command(command).is_ok(), "a room's shard owns every entity");
        };
        for seat in turn.roll.leaves.iter() {
            submit(std::mem::take(&mut self.avatars[seat]), Action::Leave);
        }
        for seat in turn.roll.present.iter() {
            for entity in controlled[seat].into_iter().chain([self.avatars[seat]]) {
                submit(entity, Action::Input(turn.inputs[seat].clone(), Rewind::NONE));
            }
        }
        while let Some(Arrival { seat, join, .. }) = arrivals.pop_front_if(|arrival| arrival.tick <= tick) {
            let avatar = EntityId(tick.0).child(seat.into());
            self.avatars[usize::from(seat)] = avatar;
            submit(avatar, Action::Join(Box::new(join)));
        }
        shard.step_alone();

        let (output, _) = shard.output();
        output.refusals.clear();
        std::mem::swap(&mut self.messages, &mut output.messages);
        std::mem::swap(&mut self.outbox, &mut output.outbox);
        output.messages.clear();
        output.outbox.clear();
    }

    /// The last tick run.
    pub fn tick(&self) -> Tick {
        self.shard.tick()
    }

    /// The world hash.
    pub fn hash(&self) -> u64 {
        self.shard.hash()
    }

    /// The game.
    pub fn rules(&self) -> &Rules<G> {
        self.shard.rules()
    }

    /// Every entity, in no set order.
    pub fn entities(&self) -> impl Iterator<Item = (EntityId, &G::Entity)> {
        self.shard.store().owned().map(|(_, record)| (record.id, &record.state))
    }

    /// How many entities there are.
    pub fn population(&self) -> usize {
        self.shard.store().owned_count()
    }

    /// The entity `id`.
    pub fn entity(&self, id: EntityId) -> Option<&G::Entity> {
        self.shard.store().state(self.shard.store().find(id)?)
    }

    /// The avatar of the player in `seat`, if there is one.
    pub fn avatar(&self, seat: u8) -> Option<(EntityId, &G::Entity)> {
        let id = *self.avatars.get(usize::from(seat))?;
        Some((id, self.entity(id)?))
    }

    /// Whether an effect from or to the avatar in `seat` is in flight.
    pub fn has_pending_effects(&self, seat: usize) -> bool {
        let avatar = self.avatars[seat];
        self.shard.pending_effects().any(|envelope| envelope.source == avatar || envelope.target == avatar)
    }

    /// The messages and events of the last step.
    pub fn messages(&self) -> &[OutgoingMessage<G>] {
        &self.messages
    }

    /// Takes what the last step gave to the outbox, with each item's source.
    pub fn drain_outbox(&mut self) -> impl Iterator<Item = (EntityId, G::Outbox)> {
        self.outbox.drain(..)
    }
}
