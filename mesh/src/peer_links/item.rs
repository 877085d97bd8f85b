//! What one node sends another on a peer link. A message is a list of items, each behind a tag of three bits, and ends with a zero.

use tickmesh_bits::{BitReader, BitSink, Malformed};
use tickmesh_shard_workers::mesh::{AccountQuery, Finding, Lookup, ReceiptQuery};
use tickmesh_sim::engine::{Envelope, MigratingEntity, OutgoingMessage, Payload};
use tickmesh_sim::{Data, EntityId, Game, Tick};

use super::accounts::AccountChange;
use crate::directory::Claim;

pub const TAG_BITS: u32 = 3;

/// The last message of one node that has been passed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub struct Heard {
    pub node: u64,
    pub serial: u64,
}

/// An entity that changes node.
#[derive(Debug)]
pub struct Arrival<E> {
    pub entity: MigratingEntity<E>,
    /// If its player is crossing with it: the last input applied, and what the player has heard.
    pub last_input: Option<u64>,
    pub heard: Vec<Heard>,
}

/// An effect in search of its addressee.
#[derive(Clone, Debug)]
pub struct RemoteEffect<F> {
    /// Names it on every node.
    pub id: EntityId,
    /// One more on each node that takes it.
    pub generation: u64,
    /// The tick in which it left its first node's world, or zero if a crash has lost that.
    pub born: Tick,
    pub envelope: Envelope<F>,
    /// Whether it has found no target, and is going back to its source.
    pub returned: bool,
    /// The addressee's generations up to here have been followed.
    pub followed: Option<u64>,
    /// The nodes that have been searched.
    pub visited: Vec<u64>,
    /// The cluster map's epoch, if all of those had the same, and no failed node to restore.
    pub epoch: Option<u64>,
}

impl<F: Data> RemoteEffect<F> {
    /// One whose search has yet to begin.
    pub fn new(id: EntityId, generation: u64, envelope: Envelope<F>) -> Self {
        let (born, followed, visited, epoch) = Default::default();
        Self { id, generation, born, envelope, returned: false, followed, visited, epoch }
    }

    fn write(&self, out: &mut impl BitSink) {
        [self.id.0, self.generation, self.born.0].pack(out);
        self.envelope.pack(out);
        self.returned.pack(out);
        self.followed.pack(out);
        self.visited.pack(out);
        self.epoch.pack(out);
    }

    fn read(input: &mut BitReader) -> Result<Self, Malformed> {
        let [id, generation, born] = Data::unpack(input)?;
        Ok(Self {
            id: EntityId(id),
            generation,
            born: Tick(born),
            envelope: Envelope::unpack(input)?,
            returned: Data::unpack(input)?,
            followed: Data::unpack(input)?,
            visited: Data::unpack(input)?,
            epoch: Data::unpack(input)?,
        })
    }
}

/// What a node keeps until the node that it was sent to has it on its disk.
pub enum Transfer<G: Game> {
    Entity(MigratingEntity<G::Entity>),
    Effect(RemoteEffect<G::Effect>),
}

impl<G: Game> Transfer<G> {
    /// Its id and generation.
    pub fn claim(&self) -> Claim {
        let (&Self::Entity(MigratingEntity { id, generation, .. })
        | &Self::Effect(RemoteEffect { id, generation, .. })) = self;
        Claim { id, generation }
    }
}

impl<G: Game> Clone for Transfer<G> {
    fn clone(&self) -> Self {
        match self {
            Self::Entity(entity) => Self::Entity(entity.clone()),
            Self::Effect(effect) => Self::Effect(effect.clone()),
        }
    }
}

/// The end of a node's tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub struct Heartbeat {
    pub tick: Tick,
    /// The tick of the last heartbeat that the sender has had from the receiver.
    pub echo: Tick,
    /// How many of the receiver's entities and effects the sender has on its disk.
    pub confirmed: u64,
    /// The sender holds no remote effect from before this tick.
    pub oldest_effect: Tick,
    /// The serial of the sender's last message.
    pub last_serial: u64,
    /// The last of the receiver's messages that the sender has passed on to its players.
    pub passed_on: u64,
    /// The last of the sender's messages that every node has passed on.
    pub delivered: u64,
    pub avatars: u32,
    pub workers: u8,
    /// The sender's clock, in milliseconds.
    pub sent_ms: u64,
    /// The last of the receiver's `sent_ms` that came while the sender did not suspect it.
    pub confirmed_ms: u64,
    /// The sender's epoch, if it has a copy of the accounts of every failed node. Else zero.
    pub informed_epoch: u64,
    /// Whether the sender has long been waiting for some node to confirm an entity.
    pub is_in_doubt: bool,
    /// Whether the sender is leaving, and owns nothing.
    pub is_vacant: bool,
    /// Whether the sender knows that of the receiver, and so sends it nothing new.
    pub knows_vacant: bool,
}

/// What does the receiver know of entities and effects that the `failed` nodes may have saved?
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub struct Question {
    pub serial: u64,
    pub failed: Vec<u64>,
    /// The receiver answers once its cluster map is this new.
    pub epoch: u64,
}

/// What a node knows of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub struct Answer {
    pub serial: u64,
    pub client_id: u64,
    pub finding: Finding,
    /// The sender's epoch, unless it knows of a failed node that is yet to be restored.
    pub epoch: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Data)]
pub enum Note {
    Heartbeat(Heartbeat),
    /// Begins a message with what the last tick had held back for the disk. It belongs to that tick.
    Supplement,
    /// What does the receiver know of this client? The answer repeats the serial.
    AccountQuery {
        serial: u64,
        query: AccountQuery,
    },
    AccountAnswer(Answer),
    Accounts(Vec<AccountChange>),
    /// Whether the sender wants a ghost of this entity, wherever it is.
    Watch(EntityId, bool),
    /// A player of the sender controls this entity, so send it there.
    Fetch(EntityId),
    Recovery(Question),
    /// A part of the answer to the question of this serial.
    Claims {
        serial: u64,
        claims: Vec<Claim>,
        is_last: bool,
    },
    /// What does the receiver know of this posted command? The answer repeats the serial.
    ReceiptQuery {
        serial: u64,
        query: ReceiptQuery,
    },
    ReceiptAnswer {
        serial: u64,
        id: EntityId,
        lookup: Lookup,
        /// As in an [`Answer`].
        epoch: Option<u64>,
    },
}

pub enum Item<G: Game> {
    Arrival(Arrival<G::Entity>),
    RemoteEffect(RemoteEffect<G::Effect>),
    /// With its serial, and its sender's previous reliable message if that came from another node.
    Message(u64, Option<Heard>, OutgoingMessage<G>),
    /// For the question of this serial: what was sent to a failed node, which never confirmed it.
    Orphan(u64, Transfer<G>),
    Note(Note),
}

impl<G: Game> Item<G> {
    pub fn write(&self, out: &mut impl BitSink) {
        match self {
            Self::Arrival(Arrival { entity, last_input, heard }) => {
                out.put(2, TAG_BITS);
                entity.pack(out);
                last_input.pack(out);
                heard.pack(out);
            }
            Self::RemoteEffect(effect) => {
                out.put(3, TAG_BITS);
                effect.write(out);
            }
            Self::Message(serial, follows, message) => {
                out.put(4, TAG_BITS);
                serial.pack(out);
                follows.pack(out);
                write_message(message, out);
            }
            Self::Orphan(serial, Transfer::Entity(entity)) => {
                out.put(5, TAG_BITS);
                serial.pack(out);
                entity.pack(out);
            }
            Self::Orphan(serial, Transfer::Effect(effect)) => {
                out.put(1, TAG_BITS);
                serial.pack(out);
                effect.write(out);
            }
            Self::Note(note) => {
                out.put(6, TAG_BITS);
                note.pack(out);
            }
        }
    }

    /// Reads the next item, if the message has one.
    pub fn read(input: &mut BitReader) -> Result<Option<Self>, Malformed> {
        Ok(Some(match input.take(TAG_BITS)? {
            0 => return Ok(None),
            2 => Self::Arrival(Arrival {
                entity: MigratingEntity::unpack(input)?,
                last_input: Data::unpack(input)?,
                heard: Data::unpack(input)?,
            }),
            3 => Self::RemoteEffect(RemoteEffect::read(input)?),
            4 => Self::Message(Data::unpack(input)?, Data::unpack(input)?, read_message(input)?),
            5 => Self::Orphan(Data::unpack(input)?, Transfer::Entity(MigratingEntity::unpack(input)?)),
            6 => Self::Note(Data::unpack(input)?),
            1 => Self::Orphan(Data::unpack(input)?, Transfer::Effect(RemoteEffect::read(input)?)),
            _ => return Err(Malformed),
        }))
    }
}

fn write_message<G: Game>(message: &OutgoingMessage<G>, out: &mut impl BitSink) {
    message.source.pack(out);
    message.audience.pack(out);
    message.sender.pack(out);
    match &message.content {
        Payload::Reliable(body) | Payload::Unreliable(body) => {
            out.put(matches!(message.content, Payload::Unreliable(_)).into(), 2);
            body.pack(out);
        }
        Payload::Event(event) => {
            out.put(2, 2);
            event.pack(out);
        }
    }
}

fn read_message<G: Game>(input: &mut BitReader) -> Result<OutgoingMessage<G>, Malformed> {
    let source = Data::unpack(input)?;
    let audience = Data::unpack(input)?;
    let sender = Data::unpack(input)?;
    let content = match input.take(2)? {
        0 => Payload::Reliable(Data::unpack(input)?),
        1 => Payload::Unreliable(Data::unpack(input)?),
        2 => Payload::Event(Data::unpack(input)?),
        _ => return Err(Malformed),
    };
    Ok(OutgoingMessage { source, order: 0, audience, sender, content })
}
