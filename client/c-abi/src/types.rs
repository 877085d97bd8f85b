//! The types that cross the interface, as every binding is generated from them.

use tickmesh_client::rooms::{Certainty, RoomNotice};
use tickmesh_sim::schema::BitBuffer;
use tickmesh_sim::schema::reflect::{Count, Field, Record, Type};
use tickmesh_sim::{Data, EntityId, Game, List, Tick};

use crate::declare::CField;
use crate::error::Code;
use crate::records::{Config, Delivery, Interest, Shape, Stats, Status, World};

const ROOM_NOTICES: usize = 6;

/// One game's types, with the interface's own around them. The interface's have lower-case names.
#[derive(Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is named as in the header")]
pub struct Types {
    pub input: Type,
    pub message: Type,
    pub notice: Type,
    pub room_notice: Type,
    /// An id, and then a state.
    pub entity: Type,
}

impl Types {
    /// Those of `G`.
    pub fn of<G: Game>() -> Self {
        let (message, tick) = (G::Message::reflect(), || field("tick", "When it happened.", Tick::reflect()));
        let event = || vec![tick(), field("what", "", G::Event::reflect())];
        let notice = [
            record("Message", "A message from the game.", vec![field("0", "", message.clone())]),
            record("Event", "An event, which may be missed.", event()),
        ];
        let certainty = [
            ("Predicted", "It happened on predicted inputs, and is later confirmed or cancelled."),
            ("Confirmed", "It happened on everyone's real inputs."),
            ("ConfirmedAsPredicted", "The same, and it was told before as predicted."),
            ("Cancelled", "It was predicted, and did not happen in that tick."),
        ];
        let certainty = certainty.map(|(name, doc)| record(name, doc, Vec::new()));
        let certainty = field(
            "certainty",
            "",
            enumeration("certainty", "How sure it is that an event happened.", certainty),
        );
        let with = |name, ty| vec![tick(), field(name, "", ty)];
        let room_notice: [_; ROOM_NOTICES] = [
            record("Event", "An event from the game.", [event(), vec![certainty]].concat()),
            record(
                "Message",
                "A message from the game. It is told only once confirmed.",
                with("what", message.clone()),
            ),
            record("Joined", "A player has joined.", with("seat", u8::reflect())),
            record("Left", "A player has left, or been dropped.", with("seat", u8::reflect())),
            record("Confirmed", "The tick is confirmed, with this world hash.", with("hash", u64::reflect())),
            record(
                "Desync",
                "The server finds that these clients' worlds are wrong.",
                with("client_ids", List::<u64, 16>::reflect()),
            ),
        ];
        let id = field("id", "The same on every client, and never used again.", EntityId::reflect());
        let entity =
            record("entity", "An entity, to be drawn.", vec![id, field("state", "", G::Entity::reflect())]);
        Self {
            input: G::Input::reflect(),
            message,
            notice: enumeration("notice", "Something from the game on the server.", notice),
            room_notice: enumeration("room_notice", "Something that happened in a room.", room_notice),
            entity: Type::Struct(entity),
        }
    }

    /// The structs and enums that are the same for every game. In these, a `Fixed` stands for any `double`.
    pub fn records() -> [Type; 7] {
        [Status::ty(), Delivery::ty(), Shape::ty(), Config::ty(), Interest::ty(), World::ty(), Stats::ty()]
    }

    /// The name, the meaning and the value of each result of a call.
    pub fn results() -> &'static [(&'static str, &'static str, i32)] {
        Code::VARIANTS
    }
}

/// Packs `notice` as a value of [`Types::room_notice`].
pub(crate) fn pack_room_notice<G: Game>(notice: RoomNotice<G>, out: &mut BitBuffer) {
    fn pack(variant: usize, tick: Tick, value: &impl Data, out: &mut BitBuffer) {
        Count::tag(ROOM_NOTICES).write(variant, out);
        tick.pack(out);
        value.pack(out);
    }
    match notice {
        RoomNotice::Event(tick, event, certainty) => {
            pack(0, tick, &event, out);
            let certainty = match certainty {
                Certainty::Predicted => 0,
                Certainty::Confirmed { was_predicted } => 1 + usize::from(was_predicted),
                Certainty::Cancelled => 3,
            };
            Count::tag(4).write(certainty, out);
        }
        RoomNotice::Message(tick, message) => pack(1, tick, &message, out),
        RoomNotice::Joined(tick, seat) => pack(2, tick, &seat, out),
        RoomNotice::Left(tick, seat) => pack(3, tick, &seat, out),
        RoomNotice::Confirmed(tick, hash) => pack(4, tick, &hash, out),
        RoomNotice::Desync(tick, client_ids) => pack(5, tick, &client_ids, out),
    }
}

pub(crate) fn field(name: &str, doc: &str, ty: Type) -> Field {
    Field { name: name.to_owned(), doc: doc.to_owned(), ty, owner: false, unsent: false }
}

pub(crate) fn record(name: &str, doc: &str, fields: Vec<Field>) -> Record {
    Record { name: name.to_owned(), doc: doc.to_owned(), fields }
}

pub(crate) fn enumeration(name: &str, doc: &str, variants: impl IntoIterator<Item = Record>) -> Type {
    Type::Enum { name: name.to_owned(), doc: doc.to_owned(), variants: variants.into_iter().collect() }
}
