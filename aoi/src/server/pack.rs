//! Writing the planned snapshot into datagrams.

use tickmesh_bits::{BitSink, BitWriter, MAX_FIELD_BITS};
use tickmesh_sim::schema::FieldClass;
use tickmesh_sim::{Game, State};

use super::flights::{Flight, Part};
use super::members::{Members, bit};
use super::plan::{Entry, Plan};
use super::renewals::Renewals;
use super::{ByteProfile, View, Viewer, whole};
use crate::codec::own::OwnNews;
use crate::codec::row::{Layout, own_term, state_term, update_term};
use crate::codec::snapshot::{Header, ListHeader, Operation, mark_last};

/// The most that a header takes, with feedback, the avatar's flags, the end mark and an audit hash.
const FRAME_BITS: usize = 96;
/// The most that an entry's number, operation and age take, with the end of its list, the end mark and an audit hash.
const RESERVE_BITS: usize = 120;

/// Counts bits without storing them.
struct BitCount(usize);

impl BitSink for BitCount {
    #[inline]
    fn put(&mut self, _: u64, bits: u32) {
        self.0 += bits as usize;
    }
}

/// See [`Replicator::write`](super::Replicator::write).
#[inline]
pub fn write<G: Game>(
    plan: &mut Plan,
    view: &mut View<G::Entity>,
    viewer: &Viewer<G>,
    sequence: u64,
    out: &mut [u8],
) -> usize {
    let (part, avatar, replicas) = (plan.parts, viewer.state, viewer.replicas);
    let mut writer = BitWriter::new(out);
    Header { last: false, tick: replicas.tick, part, audited: view.audited }.write(&mut writer);
    if part == 0 {
        plan.feedback.write(&mut writer);
        view.own.write(&replicas.layout, avatar, plan.own, &mut writer);
    }
    let first = plan.unwritten.expect("the snapshot is not all written");
    let mut next = first;
    for &(header, end) in plan.lists.iter().filter(|&&(_, end)| end > first) {
        let written;
        (written, writer) = write_list(
            header,
            &plan.entries[next..end],
            plan.bodies.stream.bytes(),
            (&view.members, &replicas.renewals),
            writer,
        );
        next += written;
        if next < end {
            break;
        }
    }
    writer.put_bool(false);
    let entries = &plan.entries[first..next];
    if view.audited {
        let own = if part == 0 { own_term(avatar) } else { 0 };
        writer.put(
            entries.iter().map(|entry| term(entry, view, viewer)).fold(own, u32::wrapping_add).into(),
            32,
        );
    }
    let length =
        writer.finish().expect("the caller leaves room for the head, and a list leaves room for the end");

    let which = match part {
        0 if view.is_whole && next == plan.entries.len() => Part::Complete,
        0 => Part::First,
        _ => Part::Later,
    };
    note_flights(entries, Flight::new(sequence, replicas.tick, which, &plan.before), &mut view.members);
    plan.last_written = first;
    (plan.parts, plan.unwritten) = (part + 1, Some(next).filter(|&next| next < plan.entries.len()));
    if plan.unwritten.is_none() {
        mark_last(out);
    }
    length
}

/// Charges the datagram that [`write`] has just written.
#[cold]
pub fn charge<G: Game>(
    plan: &Plan,
    view: &View<G::Entity>,
    viewer: &Viewer<G>,
    profile: &mut ByteProfile<G::Entity>,
) {
    use FieldClass::{Angle, Cold, Discrete, Owner, OwnerCold, Position};
    let (part, last, store) = (plan.parts - 1, plan.unwritten.unwrap_or(plan.entries.len()), viewer.store);
    let (mut frame, mut own, mut next) =
        (BitCount(if view.audited { 33 } else { 1 }), BitCount(0), plan.last_written);
    Header { last: false, tick: viewer.replicas.tick, part, audited: view.audited }.write(&mut frame);
    if part == 0 {
        plan.feedback.write(&mut frame);
        let bits = if let OwnNews::None = plan.own { &mut frame } else { &mut own };
        view.own.write(&viewer.replicas.layout, viewer.state, plan.own, bits);
    }
    let mut all = own.0;
    match plan.own {
        _ if own.0 == 0 => {}
        OwnNews::Whole { has_cold: true } => profile.charge(store, viewer.slot, &[&[Cold, OwnerCold]], own.0),
        _ => profile.charge(store, viewer.slot, &[&[Position, Angle, Discrete, Owner]], own.0),
    }
    for &(header, end) in &plan.lists {
        let (entries, mut after) = (&plan.entries[next..end.clamp(next, last)], 0);
        if !entries.is_empty() {
            header.write(&mut frame);
            header.write_prefix(0, Operation::End, 0, &mut frame);
        }
        for entry in entries {
            let (mut bits, gap) =
                (BitCount(entry.bits.into()), entry.member - std::mem::replace(&mut after, entry.member + 1));
            header.write_prefix(gap, entry.operation, entry.age.into(), &mut bits);
            let slot = || view.members.keys[entry.member as usize].slot();
            match entry.operation {
                Operation::Remove => profile.charge_other("(snapshot)", "removals", bits.0),
                Operation::Confirm => profile.charge_other("(snapshot)", "audits", bits.0),
                Operation::Spawn => profile.charge_spawn(&store.record(slot()).state, bits.0),
                _ if entry.has_cold => profile.charge(store, slot(), &[&[Cold]], bits.0),
                _ => profile.charge(store, slot(), &[&[Discrete], &[Position, Angle]], bits.0),
            }
            all += bits.0;
        }
        next += entries.len();
    }
    profile.charge_other("(snapshot)", "headers", (all + frame.0).next_multiple_of(8) - all);
}

/// The most that the header and the avatar take.
#[inline]
pub fn head_bits<E: State>(layout: &Layout, view: &View<E>, avatar: &E, news: OwnNews) -> usize {
    let mut count = BitCount(FRAME_BITS);
    view.own.write(layout, avatar, news, &mut count);
    count.0
}

/// Writes as many of `entries` as fit, and returns how many. The writer is passed by value to keep it in registers.
#[inline(never)]
fn write_list<'a>(
    header: ListHeader,
    entries: &[Entry],
    bodies: &[u8],
    (members, renewals): (&Members, &Renewals),
    mut out: BitWriter<'a>,
) -> (usize, BitWriter<'a>) {
    let fits = |entry: &Entry, out: &BitWriter| out.room() >= usize::from(entry.bits) + RESERVE_BITS;
    if !fits(&entries[0], &out) {
        return (0, out);
    }
    header.write(&mut out);
    let mut count = 0;
    loop {
        let after = |count: usize| count.checked_sub(1).map_or(0, |last| entries[last].member + 1);
        let mut next = after(count);
        let shorts = entries[count..].iter().map_while(|entry| {
            let gap = entry.member - std::mem::replace(&mut next, entry.member + 1);
            let code = (entry.operation == Operation::Short).then_some((entry.value, entry.bits.into()))?;
            header.short_entry(gap, entry.age.into(), code)
        });
        count += out.put_run(shorts, RESERVE_BITS / 8);
        let Some(entry) = entries.get(count).filter(|entry| count == 0 || fits(entry, &out)) else { break };
        let (gap, bits) = (entry.member - after(count), u32::from(entry.bits));
        header.write_prefix(gap, entry.operation, entry.age.into(), &mut out);
        if entry.operation != Operation::Short {
            out.put_stream(&bodies[entry.value as usize..], bits as usize);
        } else if bits <= MAX_FIELD_BITS {
            out.put(entry.value, bits);
        } else {
            out.put(entry.value, MAX_FIELD_BITS);
            out.put(renewals.tail(members.keys[entry.member as usize]), bits - MAX_FIELD_BITS);
        }
        count += 1;
    }
    header.write_prefix(0, Operation::End, 0, &mut out);
    (count, out)
}

/// Notes which members a datagram carries, block by block.
#[inline]
fn note_flights(entries: &[Entry], mut flight: Flight, members: &mut Members) {
    for entry in entries.iter().take_while(|entry| entry.operation != Operation::Confirm) {
        let block = (entry.member / 64) as u16;
        if block != flight.block && flight.members != 0 {
            members.flights.0.push_back(flight);
            flight.members = 0;
        }
        (flight.block, flight.members) = (block, flight.members | bit(entry.member as usize));
    }
    members.flights.0.push_back(flight);
}

/// An entry's term of the audit hash.
fn term<G: Game>(entry: &Entry, view: &View<G::Entity>, viewer: &Viewer<G>) -> u32 {
    let key = view.members.keys[entry.member as usize];
    let record = viewer.store.record(key.slot());
    match entry.operation {
        Operation::Remove => 0,
        Operation::Confirm => state_term(record.id, &record.state),
        operation => {
            let (origin, form, row) = whole::state(viewer, key, operation == Operation::Spawn);
            let origin = if operation == Operation::Short {
                viewer.replicas.tick.back(entry.age.into())
            } else {
                origin
            };
            update_term(record.id, (origin, form), &row, entry.has_cold.then_some(&record.state))
        }
    }
}
