//! What to say of a member that no short code serves: one that comes, goes, has jumped, or whose update was lost.

use tickmesh_bits::{BitBuffer, BitSink};
use tickmesh_sim::schema::Part;
use tickmesh_sim::{Data, Game, State, Tick};

use super::members::bit;
use super::plan::Entry;
use super::renewals::{Key, LONGEST_HOLD};
use super::{View, ViewSettings, Viewer};
use crate::codec::row::{self, Form, Row};
use crate::codec::snapshot::{AGE_ORDER, Operation};
use crate::codec::update;

/// What to send of `member`, if anything. Its body is added to `bodies`.
#[inline(never)]
pub fn entry<G: Game>(
    view: &mut View<G::Entity>,
    viewer: &Viewer<G>,
    member: usize,
    bodies: &mut BitBuffer,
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

    let (layout, record, replica) =
        (&replicas.layout, viewer.store.record(key.slot()), &replicas.details[key.slot().index()]);
    let (kind, acked) =
        (&layout.kinds[usize::from(replica.kind)], view.members.details[member].acked.get(now + 1));
    bodies.align();
    let start = bodies.bits();
    if is_spawn {
        record.id.pack(bodies);
        bodies.put(replica.kind.into(), layout.kind_bits);
    } else {
        let has_jumped = replica.appeared > acked && now.since(replica.appeared) < 4 * layout.ages();
        bodies.put_bool(has_jumped);
        if has_jumped {
            bodies.put_golomb(now.since(replica.appeared) as u32, AGE_ORDER);
        }
    }
    let (origin, form, row) = state(viewer, key, is_spawn);
    bodies.put_golomb(now.since(origin) as u32, AGE_ORDER);
    update::write_whole(
        layout,
        kind,
        form,
        &row,
        is_spawn || replica.discrete_changed.max(replica.since) > acked,
        bodies,
    );
    let has_cold = kind.has_cold && (is_spawn || replica.cold_changed > acked);
    if kind.has_cold && !is_spawn {
        bodies.put_bool(has_cold);
    }
    if has_cold {
        record.state.pack_part(Part::Cold, bodies);
    }
    let entry = Entry::bare(member, if is_spawn { Operation::Spawn } else { Operation::Whole });
    Some(Entry {
        value: start as u64 / 8,
        bits: (bodies.bits() - start) as u16,
        has_cold: has_cold || is_spawn,
        ..entry
    })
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
