//! Saving a settled shard, and building shards from what any number of others saved.
//!
//! A part is a bit stream of lists, in which a one precedes each item and a zero ends the list:
//!
//! | list | item |
//! |---|---|
//! | entities | id, role, vitals, state. If it has changed node, a 3, its custody and its generation precede the role. If it has a stride, a 15 in four bits and that stride precede those |
//! | effects for the next tick | source, order, target, effect |
//! | effects going back | the same |
//! | one per tick of history, newest first | id, position, stride, hitbox or shapes, group, then a one, or a zero and for how many earlier ticks (16) it stands too |

use std::ops::Range;

use tickmesh_bits::{BitReader, BitSink, Malformed};

use super::custody::EntityHeader;
use super::history::{History, SavedTarget};
use super::mail::Mailbox;
use super::{Envelope, Mail, Past, Record};
use crate::{Data, EntityId, Game, State, Vec3};

/// Where a restored entity belongs, as one shard sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    /// This shard owns it.
    Owned,
    /// This shard keeps a ghost of it.
    Ghost,
    /// It is of no concern here.
    Elsewhere,
}

/// Whose an avatar is. The world does not know, so this is saved beside a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The player's account.
    pub client_id: u64,
    /// The avatar.
    pub avatar: EntityId,
}

/// Writes a part with `lists` of history, of which the newest `frames` have their frames.
pub(super) fn write<G: Game, S: BitSink>(
    past: &Past<G>,
    mailbox: &Mailbox<G::Effect>,
    lead: bool,
    frames: usize,
    lists: usize,
    out: &mut S,
) {
    put_list(out, past.store.owned(), |(_, record), out| {
        let stride = if G::Entity::HAS_PARENT { record.stride(past.tick) } else { Vec3::ZERO };
        EntityHeader { stride, ..EntityHeader::of(record) }.pack(out);
        record.state.pack(out);
    });
    put_list(out, mailbox.in_flight(lead), Envelope::pack);
    put_list(out, mailbox.returning.iter().filter(|_| lead), Envelope::pack);
    for age in 0..lists {
        let changed = (age < frames).then(|| past.history.saved_frame(age)).into_iter().flatten();
        put_list(out, changed.chain(past.history.saved_rests(age..lists)), |it, out| it.pack(out));
    }
}

/// Writes a part that holds only the newest frames of `history`, in the lists of `ages`.
pub(super) fn write_ahead(history: &History, ages: Range<usize>, out: &mut impl BitSink) {
    // No entities, and neither kind of effect.
    out.put(0, 3);
    for age in 0..history.ticks() {
        let frame = ages.contains(&age).then(|| history.saved_frame(age - ages.start));
        put_list(out, frame.into_iter().flatten(), |it, out| it.pack(out));
    }
}

/// Adds one part to a new shard.
pub(super) fn read<G: Game>(
    part: &[u8],
    past: &mut Past<G>,
    mailbox: &mut Mailbox<G::Effect>,
    lead: bool,
    residence: impl Fn(&Record<G::Entity>) -> Residence,
) -> Result<(), Malformed> {
    let mut input = BitReader::new(part);
    while input.take_bool()? {
        let (header, mut state) = (EntityHeader::unpack(&mut input)?, Data::unpack(&mut input)?);
        if past.rules.conform(&mut state) > 0 || past.store.find(header.id).is_some() {
            return Err(Malformed);
        }
        let record = header.record(state, past.tick);
        match residence(&record) {
            Residence::Owned => past.store.insert(record),
            Residence::Ghost => _ = past.store.put(record, false),
            Residence::Elsewhere => {}
        }
    }
    for mail in [Mail::Broadcast, Mail::Refused] {
        while input.take_bool()? {
            mailbox.post(mail(Envelope::unpack(&mut input)?));
        }
    }
    for age in 0..past.history.ticks() {
        while input.take_bool()? {
            past.history.restore(age, SavedTarget::unpack(&mut input)?, lead);
        }
    }
    input.finish()
}

fn put_list<T, S: BitSink>(out: &mut S, items: impl Iterator<Item = T>, pack: impl Fn(T, &mut S)) {
    for item in items {
        out.put_bool(true);
        pack(item, out);
    }
    out.put_bool(false);
}
