//! What to say of a member that no short code serves: one that comes, goes, has jumped, or whose update was lost.

use tickmesh_bits::{BitBuffer, BitSink};
use tickmesh_sim::schema::Part;
use tickmesh_sim::{Data, Game, State, Tick};

use super::members::{NEVER, bit};
use super::plan::Entry;
use super::renewals::{Key, LONGEST_HOLD};
use super::{View, ViewSettings, Viewer};
use crate::codec::row::{self, Form, Row};
use crate::codec::snapshot::{AGE_ORDER, Operation};
use crate::codec::update;

/// How many bodies are remembered.
const REMEMBERED: usize = 1_024;
/// Bodies are kept for later viewers until they take this many bytes.
const KEPT_BYTES: usize = 32 << 10;

/// All that a body depends on, within one tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Variant {
    key: Key,
    is_spawn: bool,
    has_jumped: bool,
    has_discrete: bool,
    has_cold: bool,
}

/// The encoded whole states of one tick. Neighbours need the same ones, so the recent are remembered.
pub struct Bodies {
    pub stream: BitBuffer,
    tick: Tick,
    /// Each with its first byte and its length in bits.
    recent: Vec<Option<(Variant, u32, u16)>>,
}

impl Bodies {
    /// With room for a snapshot of so many `members`.
    pub fn new(members: usize) -> Self {
        let stream = BitBuffer::with_capacity(KEPT_BYTES + 64 * members);
        Self { stream, tick: Tick::default(), recent: vec![None; REMEMBERED] }
    }

    #[inline]
    pub fn begin_snapshot(&mut self, tick: Tick) {
        if std::mem::replace(&mut self.tick, tick) != tick || self.stream.bytes().len() > KEPT_BYTES {
            self.stream.clear();
            self.recent.fill(None);
        }
    }

    /// The first byte of a body, and its length in bits.
    #[inline]
    fn find_or_write<G: Game>(&mut self, viewer: &Viewer<G>, variant: Variant) -> (u32, u16) {
        let place = &mut self.recent[(2 * variant.key.index() + usize::from(variant.is_spawn)) % REMEMBERED];
        if let Some((_, start, bits)) = place.filter(|&(other, ..)| other == variant) {
            return (start, bits);
        }
        self.stream.align();
        let start = self.stream.bits();
        write_body(viewer, variant, &mut self.stream);
        let (_, start, bits) =
            *place.insert((variant, start as u32 / 8, (self.stream.bits() - start) as u16));
        (start, bits)
    }
}

/// What to send of `member`, if anything. Its body is added to `bodies`.
#[inline(never)]
pub fn entry<G: Game>(
    view: &mut View<G::Entity>,
    viewer: &Viewer<G>,
    member: usize,
    bodies: &mut Bodies,
) -> Option<Entry> {
    if view.members.block(member).present() & bit(member) != 0 && !is_in_sight(view, viewer, member) {
        view.members.remove(member);
    }
    let (replicas, now, key) = (viewer.replicas, viewer.replicas.tick, view.members.keys[member]);
    let block = view.members.block(member);
    if block.present() & bit(member) == 0 {
        return (block.removing & bit(member) != 0).then(|| Entry::bare(member, Operation::Remove));
    }
    let is_spawn = block.spawning & bit(member) != 0;
    if block.settled & bit(member) != 0 {
        // The stamp of an entity at rest has wrapped.
        if block.overdue & bit(member) == 0
            && now.since(replicas.renewals.anchor(key).origin) > 8 * LONGEST_HOLD
        {
            return None;
        }
        view.members.unsettle(member);
    }

    let (layout, replica) = (&replicas.layout, &replicas.details[key.slot().index()]);
    let acked = if is_spawn { NEVER } else { view.members.details[member].acked.get(now + 1) };
    let has_cold =
        is_spawn || (layout.kinds[usize::from(replica.kind)].has_cold && replica.cold_changed > acked);
    let variant = Variant {
        key,
        is_spawn,
        has_jumped: !is_spawn && replica.appeared > acked && now.since(replica.appeared) < 4 * layout.ages(),
        has_discrete: is_spawn || replica.discrete_changed.max(replica.since) > acked,
        has_cold,
    };
    let (start, bits) = bodies.find_or_write(viewer, variant);
    let entry = Entry::bare(member, if is_spawn { Operation::Spawn } else { Operation::Whole });
    Some(Entry { value: start.into(), bits, has_cold, ..entry })
}

#[inline(never)]
fn write_body<G: Game>(viewer: &Viewer<G>, variant: Variant, out: &mut BitBuffer) {
    let (Variant { key, is_spawn, has_jumped, has_discrete, has_cold }, replicas) =
        (variant, viewer.replicas);
    let (layout, record, replica) =
        (&replicas.layout, viewer.store.record(key.slot()), &replicas.details[key.slot().index()]);
    let (kind, now) = (&layout.kinds[usize::from(replica.kind)], replicas.tick);
    if is_spawn {
        record.id.pack(out);
        out.put(replica.kind.into(), layout.kind_bits);
    } else {
        out.put_bool(has_jumped);
        if has_jumped {
            out.put_golomb(now.since(replica.appeared) as u32, AGE_ORDER);
        }
    }
    let (origin, form, row) = state(viewer, key, is_spawn);
    out.put_golomb(now.since(origin) as u32, AGE_ORDER);
    update::write_whole(layout, kind, form, &row, has_discrete, out);
    if kind.has_cold && !is_spawn {
        out.put_bool(has_cold);
    }
    if kind.has_cold && has_cold {
        record.state.pack_part(Part::Cold, out);
    }
}

/// The tick, the form and the row that a viewer is sent of `key`.
pub fn state<G: Game>(viewer: &Viewer<G>, key: Key, is_spawn: bool) -> (Tick, Form, Row) {
    let (replicas, slot) = (viewer.replicas, key.slot());
    let (replica, anchor) = (&replicas.details[slot.index()], replicas.renewals.anchor(key));
    let kind = &replicas.layout.kinds[usize::from(replica.kind)];
    let mut row = replicas.renewals.row(key, kind, replicas.row(slot));
    // Only those who have a dormant entity keep it as it was.
    if is_spawn && replica.is_dormant {
        row::fill(&viewer.store.record(slot).state, Default::default(), &mut row);
        replicas.layout.round(kind, Form::Full, &mut row);
        return (replicas.tick, Form::Full, row);
    }
    // The age of a state at rest tells a client nothing, and would take more bits.
    let is_old = replicas.is_at_rest(slot) && !replica.is_dormant;
    (if is_old { replicas.tick } else { anchor.origin }, anchor.form, row)
}

/// Whether the member still exists, is not hidden, and has not teleported out of range or out of sight.
fn is_in_sight<G: Game>(view: &View<G::Entity>, viewer: &Viewer<G>, member: usize) -> bool {
    let slot = view.members.slot(member);
    viewer.has_same(view, member)
        && viewer.can_see(slot)
        && (viewer.replicas.details[slot.index()].appeared <= view.refreshed
            || (viewer.has_in_range(slot, ViewSettings::HYSTERESIS) && viewer.access(slot).is_some()))
}
