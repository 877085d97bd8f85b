//! The welcome, and what travels as messages. A message starts with two bits that say which of these it is,
//! and with more if both are set.

use tickmesh_bits::{BitReader, BitSink, Malformed};
use tickmesh_sim::{Data, EntityId, Game, Setup, Tick};

use super::check::{DumpRequest, StateDump, read_dump, read_owned, write_dump, write_owned};
use super::expand;
use crate::{InputNumber, Interest};

const TAG_BITS: u32 = 2;
/// The server's rarer messages have a tag of this length.
pub const LONG_TAG_BITS: u32 = 4;
pub(super) const PRIVATE_TAG: u64 = 11;

/// The rates at which the server really serves a client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub struct Pace {
    /// The most bytes a second that the client gets, or zero for no limit.
    pub rate: u32,
    /// Snapshots a second, as granted.
    pub update_hz: u16,
    /// Snapshots a second right now: fewer on a congested link or an overloaded server.
    pub current_update_hz: u16,
    /// Input packets a second, as granted.
    pub command_hz: u16,
    /// Ticks a second right now: under the nominal rate only on an overloaded server.
    pub current_tick_hz: u16,
}

/// The server's answer to an accepted hello.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub struct Welcome {
    /// What to build the game from.
    pub setup: Setup,
    /// The client's avatar.
    pub avatar: EntityId,
    /// The server's tick.
    pub tick: Tick,
    /// The rates granted.
    pub pace: Pace,
}

/// What a node of a mesh tells a client about other nodes. A token lacks its trailing zeros.
#[derive(Clone, Debug, PartialEq, Eq, Data)]
pub enum Direction {
    /// Connect with this token, keep this connection, and answer [`Upstream::Ready`] with this number.
    Redirect(u8, Vec<u8>),
    /// The crossing of this number is off.
    Stay(u8),
    /// The avatar has gone to the next node. No message follows.
    Parted,
    /// If this node falls silent, connect with this token.
    Failover(Vec<u8>),
}

/// The entity that a player controls, exactly, for their client to predict from.
#[derive(Clone, Debug)]
pub struct Controlled<E> {
    /// Its id.
    pub id: EntityId,
    /// The tick of its state.
    pub tick: Tick,
    /// The last of the player's inputs that its state includes.
    pub last_input: InputNumber,
    /// Its state, with the fields that an owner gets in snapshots.
    pub state: E,
}

/// A message from the server.
#[derive(Debug)]
pub enum Downstream<G: Game> {
    /// From the game.
    Message(G::Message),
    /// Something that happened in that tick.
    Event(Tick, G::Event),
    /// The rates have changed.
    Pace(Pace),
    /// A check has failed. The view is being sent anew.
    DumpRequest(DumpRequest),
    /// About other nodes.
    Direction(Direction),
    /// A change to fields with a tier, for [`Mirror::receive_private`](crate::Mirror::receive_private).
    Private,
    /// The entity that the player controls.
    Controlled(Box<Controlled<G::Entity>>),
}

impl<G: Game> Downstream<G> {
    /// Writes a [`Downstream::Message`].
    pub fn write_message(message: &G::Message, out: &mut impl BitSink) {
        out.put(0, TAG_BITS);
        message.pack(out);
    }

    /// Writes a [`Downstream::Event`].
    pub fn write_event(tick: Tick, event: &G::Event, out: &mut impl BitSink) {
        out.put(1, TAG_BITS);
        out.put(tick.0 & 0xffff, 16);
        event.pack(out);
    }

    /// Writes a [`Downstream::Pace`].
    pub fn write_pace(pace: &Pace, out: &mut impl BitSink) {
        out.put(2, TAG_BITS);
        pace.pack(out);
    }

    /// Writes a [`Downstream::DumpRequest`].
    pub fn write_dump_request(dump_request: &DumpRequest, out: &mut impl BitSink) {
        out.put(3, LONG_TAG_BITS);
        dump_request.write(out);
    }

    /// Writes a [`Downstream::Direction`].
    pub fn write_direction(direction: &Direction, out: &mut impl BitSink) {
        out.put(7, LONG_TAG_BITS);
        direction.pack(out);
    }

    /// Writes a [`Downstream::Controlled`].
    pub fn write_controlled(
        Controlled { id, tick, last_input, state }: Controlled<&G::Entity>,
        out: &mut impl BitSink,
    ) {
        out.put(15, LONG_TAG_BITS);
        id.pack(out);
        [tick.0 as u16, last_input.0 as u16].pack(out);
        write_owned(state, out);
    }

    /// Reads one. `near` and `near_input` supply the high bits of ticks and input numbers.
    pub fn read(bytes: &[u8], near: Tick, near_input: InputNumber) -> Result<Self, Malformed> {
        let mut input = BitReader::new(bytes);
        let note = match input.take(TAG_BITS)? {
            0 => Self::Message(Data::unpack(&mut input)?),
            1 => Self::Event(Tick(expand(input.take(16)?, near.0)), Data::unpack(&mut input)?),
            2 => Self::Pace(Data::unpack(&mut input)?),
            _ => match input.take(LONG_TAG_BITS - TAG_BITS)? {
                0 => Self::DumpRequest(DumpRequest::read(&mut input)?),
                1 => Self::Direction(Data::unpack(&mut input)?),
                2 => return Ok(Self::Private),
                _ => Self::Controlled(Box::new(Controlled {
                    id: Data::unpack(&mut input)?,
                    tick: Tick(expand(input.take(16)?, near.0)),
                    last_input: InputNumber(expand(input.take(16)?, near_input.0)),
                    state: read_owned(&mut input)?,
                })),
            },
        };
        input.finish().map(|()| note)
    }
}

/// A message from a client.
#[derive(Debug)]
pub enum Upstream<G: Game> {
    /// For the game.
    Message(G::Message),
    /// New requested rates for bytes, snapshots and input packets a second.
    Rates(u32, u16, u16),
    /// A new region of interest.
    Interest(Interest),
    /// The answer to a dump request.
    StateDump(Box<StateDump<G::Entity>>),
    /// The next node has welcomed the client, which sends no more reliable messages here.
    Ready(u8),
}

impl<G: Game> Upstream<G> {
    /// Writes it.
    pub fn write(&self, out: &mut impl BitSink) {
        match self {
            Self::Message(message) => {
                out.put(0, TAG_BITS);
                message.pack(out);
            }
            Self::Rates(rate, update_hz, command_hz) => {
                out.put(1, TAG_BITS);
                rate.pack(out);
                [*update_hz, *command_hz].pack(out);
            }
            Self::Interest(interest) => {
                out.put(2, TAG_BITS);
                interest.pack(out);
            }
            Self::StateDump(dump) => {
                out.put(3, TAG_BITS + 1);
                write_dump(dump, out);
            }
            Self::Ready(redirect) => {
                out.put(7, TAG_BITS + 1);
                redirect.pack(out);
            }
        }
    }

    /// Reads one.
    pub fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = BitReader::new(bytes);
        let input = &mut reader;
        let note = match input.take(TAG_BITS)? {
            0 => Self::Message(Data::unpack(input)?),
            1 => Self::Rates(Data::unpack(input)?, Data::unpack(input)?, Data::unpack(input)?),
            2 => Self::Interest(Data::unpack(input)?),
            _ if input.take_bool()? => Self::Ready(Data::unpack(input)?),
            _ => Self::StateDump(Box::new(read_dump(input)?)),
        };
        reader.finish().map(|()| note)
    }
}
