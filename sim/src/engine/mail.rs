//! Effects on their way, and outgoing messages.
//!
//! An effect emitted in tick T is applied in T + 1 by whoever then owns its target. If the emitting shard holds the
//! target or a ghost of it, the effect goes to the owner alone. Otherwise every shard gets a copy, and the owner sends
//! everyone a receipt. An effect that has found no target by the end of T + 1 goes back to its source in T + 2.

use tickmesh_bits::{BitReader, BitSink, Malformed};

use super::{Slot, Store, hash_of};
use crate::{Audience, Data, EntityId, Game, State};

/// The largest reliable message that a connection carries.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// The largest unreliable one.
pub const MAX_UNRELIABLE_BYTES: usize = 1_128;

/// An effect with its addresses.
#[derive(Clone, Debug, PartialEq)]
pub struct Envelope<F> {
    /// Who emitted it.
    pub source: EntityId,
    /// Its place among what the source emitted in that tick.
    pub order: u32,
    /// Who it is for.
    pub target: EntityId,
    /// What it does.
    pub effect: F,
}

impl<F: Data> Envelope<F> {
    pub(super) fn hash(&self, returned: bool) -> u64 {
        let label = self.source.child(u64::from(self.order) << 1 | u64::from(returned)).child(self.target.0);
        hash_of(label.0, &self.effect)
    }

    /// Writes it, with the effect last.
    pub fn pack(&self, out: &mut impl BitSink) {
        self.source.pack(out);
        self.order.pack(out);
        self.target.pack(out);
        self.effect.pack(out);
    }

    /// Reads what [`Envelope::pack`] wrote.
    pub fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        let (source, order) = (Data::unpack(input)?, Data::unpack(input)?);
        Ok(Self { source, order, target: Data::unpack(input)?, effect: Data::unpack(input)? })
    }
}

/// What shards tell each other about effects.
#[derive(Clone, Debug)]
pub enum Mail<F> {
    /// An effect for the one shard that owns its target, unless that has just despawned.
    Direct(Envelope<F>),
    /// An effect of which every shard gets a copy.
    Broadcast(Envelope<F>),
    /// For every shard: the broadcast effect with this source and order found its target.
    Receipt(EntityId, u32),
    /// For every shard: the target despawned before it saw this effect.
    Refused(Envelope<F>),
}

/// An effect that an owned entity gets in the coming step.
#[derive(Clone, Debug)]
pub(super) struct Delivery<F> {
    pub slot: Slot,
    pub returned: bool,
    /// Decides races. It differs from tick to tick, so that no id always wins.
    lot: u64,
    pub envelope: Envelope<F>,
}

impl<F: Clone> Delivery<F> {
    pub fn new(slot: Slot, returned: bool, envelope: &Envelope<F>, salt: u64) -> Self {
        Self { slot, returned, lot: envelope.source.child(salt).0, envelope: envelope.clone() }
    }

    /// Its place among the effects of one entity.
    pub fn order(&self) -> impl Ord + use<F> {
        (!self.returned, self.lot, self.envelope.source, self.envelope.order)
    }
}

/// One shard's effects between two steps.
#[derive(Debug)]
pub(super) struct Mailbox<F> {
    /// This tick's effects, each with whether it was broadcast.
    pub arrived: Vec<(Envelope<F>, bool)>,
    /// Effects of the tick before that go back to their sources.
    pub returning: Vec<Envelope<F>>,
    /// In order of slot, then of application.
    pub deliveries: Vec<Delivery<F>>,
    /// What this shard must confirm in the coming exchange.
    pub claimed: Vec<(EntityId, u32)>,
    /// Direct effects whose targets had despawned. This shard tells every other in the coming exchange.
    pub missed: Vec<Envelope<F>>,
    unclaimed: Vec<Envelope<F>>,
    receipts: Vec<(EntityId, u32)>,
}

impl<F: Data> Mailbox<F> {
    pub fn new(capacity: usize) -> Self {
        Self {
            arrived: Vec::with_capacity(capacity),
            returning: Vec::with_capacity(capacity),
            deliveries: Vec::with_capacity(capacity),
            claimed: Vec::with_capacity(capacity),
            missed: Vec::with_capacity(capacity),
            unclaimed: Vec::with_capacity(capacity),
            receipts: Vec::with_capacity(capacity),
        }
    }

    pub fn copy_from(&mut self, other: &Self) {
        let Self { arrived, returning, deliveries, claimed, missed, unclaimed, receipts } = other;
        self.missed.clone_from(missed);
        self.arrived.clone_from(arrived);
        self.returning.clone_from(returning);
        self.deliveries.clone_from(deliveries);
        self.claimed.clone_from(claimed);
        self.unclaimed.clone_from(unclaimed);
        self.receipts.clone_from(receipts);
    }

    pub fn post(&mut self, mail: Mail<F>) {
        match mail {
            Mail::Direct(envelope) => self.arrived.push((envelope, false)),
            Mail::Broadcast(envelope) => self.arrived.push((envelope, true)),
            Mail::Receipt(source, order) => self.receipts.push((source, order)),
            Mail::Refused(envelope) => self.returning.push(envelope),
        }
    }

    /// This shard's share of the effects on their way to their targets. The shares of all shards hold each once.
    pub fn in_flight(&self, lead: bool) -> impl Iterator<Item = &Envelope<F>> {
        self.arrived.iter().filter(move |(_, broadcast)| lead || !broadcast).map(|(envelope, _)| envelope)
    }

    /// Forgets what a step has consumed.
    pub fn clear(&mut self) {
        self.arrived.clear();
        self.returning.clear();
        self.deliveries.clear();
    }

    /// Once a tick's exchange is complete, finds each effect's addressee and wakes it. `salt` shuffles the sources.
    /// An effect that `creates` its target does not go back.
    pub fn sort<E: State>(
        &mut self,
        store: &mut Store<E>,
        salt: u64,
        creates: impl Fn(&Envelope<F>) -> bool,
    ) {
        self.receipts.sort_unstable();
        let receipts = &self.receipts;
        let unconfirmed =
            |envelope: &Envelope<F>| receipts.binary_search(&(envelope.source, envelope.order)).is_err();
        self.returning.extend(self.unclaimed.drain(..).filter(unconfirmed));
        self.receipts.clear();

        let mut deliver = |envelope: &Envelope<F>, returned: bool| {
            let Some(slot) = store.find_owned(if returned { envelope.source } else { envelope.target })
            else {
                return false;
            };
            store.rouse(slot);
            self.deliveries.push(Delivery::new(slot, returned, envelope, salt));
            true
        };
        for envelope in self.returning.iter().filter(|envelope| !creates(envelope)) {
            deliver(envelope, true);
        }
        for (envelope, broadcast) in &self.arrived {
            match (deliver(envelope, false), broadcast) {
                (true, true) => self.claimed.push((envelope.source, envelope.order)),
                (true, false) => {}
                (false, false) => self.missed.push(envelope.clone()),
                (false, true) => self.unclaimed.push(envelope.clone()),
            }
        }
        self.deliveries.sort_unstable_by_key(|delivery| (delivery.slot, delivery.order()));
    }
}

/// What is sent to players.
#[derive(Debug)]
pub enum Payload<G: Game> {
    /// A message that must arrive.
    Reliable(G::Message),
    /// A message that may be lost.
    Unreliable(G::Message),
    /// A transient event.
    Event(G::Event),
}

impl<G: Game> Payload<G> {
    pub(crate) fn conform(&mut self) -> u32 {
        match self {
            Self::Reliable(message) | Self::Unreliable(message) => message.conform(),
            Self::Event(event) => event.conform(),
        }
    }
}

/// A message or an event with its audience. It is no part of the world's state.
#[derive(Debug)]
pub struct OutgoingMessage<G: Game> {
    /// Who sent it.
    pub source: EntityId,
    /// Its place among what the source emitted in that tick.
    pub order: u32,
    /// Who gets it. Never [`Audience::Owner`], which is spelled out as a player.
    pub audience: Audience,
    /// For an audience around it, the sender after its step, since it may be gone by the time it is heard.
    pub sender: Option<G::Entity>,
    /// What is sent.
    pub content: Payload<G>,
}

impl<G: Game> Clone for OutgoingMessage<G> {
    fn clone(&self) -> Self {
        let content = match &self.content {
            Payload::Reliable(message) => Payload::Reliable(message.clone()),
            Payload::Unreliable(message) => Payload::Unreliable(message.clone()),
            Payload::Event(event) => Payload::Event(event.clone()),
        };
        Self { sender: self.sender.clone(), content, ..*self }
    }
}
