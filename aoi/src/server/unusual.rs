//! What to say of a member that is not routine: one that comes, goes, rests, wakes, or has its own baseline.

use tickmesh_sim::engine::Slot;
use tickmesh_sim::{Game, Tick};

use super::code::Code;
use super::codes::{Codes, Form};
use super::members::bit;
use super::{View, ViewSettings, Viewer};
use crate::codec::snapshot::Operation;

pub const CONFIRM: Code = Code::bare(Operation::Confirm);

/// The code to send of `member`, if any. The snapshot's baseline is `default_age` ticks old.
#[inline(never)]
pub fn news<G: Game>(
    view: &mut View<G::Entity>,
    viewer: &Viewer<G>,
    codes: &mut Codes,
    default_age: u32,
    member: usize,
) -> Option<Code> {
    let (replicas, now) = (viewer.replicas, viewer.replicas.tick);
    let slot = view.members.slots[member];
    if view.members.block(member).removing & bit(member) == 0 && !is_in_sight(view, viewer, member) {
        view.members.remove(member);
    }
    let (acked, replica) = (view.members.acked(member), &replicas.details[slot.index()]);
    let (block, details) = (&mut view.members.blocks[member / 64], &mut view.members.details[member]);
    if block.present() & bit(member) == 0 {
        return (block.used & bit(member) != 0).then_some(Code::bare(Operation::Remove));
    }
    let ring = block.ring(member);
    let (dropped, spawning) = (viewer.settings.rings[ring].dropped_bits(), block.spawning & bit(member) != 0);
    if !spawning && replicas.changed[slot.index()] <= acked {
        let confirmed = block.resting & bit(member) != 0 && view.audited && details.dropped == 0;
        block.resting |= bit(member);
        block.overdue &= !bit(member);
        return confirmed.then_some(CONFIRM);
    }
    if !spawning && (replica.dormant || replica.interval > 0) {
        // The game asked for this delay, so it does not count as waiting.
        view.members.served[member] = now.0 as u16;
        let interval = u64::from(replica.interval.max(1));
        let phase = |tick: Tick| (tick.0 + details.id.0 % interval) / interval;
        let is_due = block.overdue & bit(member) != 0 || phase(now) != phase(view.previous) || ring > 0;
        if replica.dormant || !is_due {
            block.overdue &= !bit(member);
            return None;
        }
    }
    details.dropped = details.dropped.max(dropped as u8);
    if dropped > 0 && !spawning && replica.appeared.max(replica.cold_changed) <= acked {
        block.settled |= bit(member);
    }
    let known = (!spawning).then_some((acked, details.dropped == 0));
    Some(describe(viewer, codes, default_age, slot, known, dropped))
}

/// The cheapest form that a client can decode, given the tick that it has and whether it has it exactly.
#[inline]
fn describe<G: Game>(
    viewer: &Viewer<G>,
    codes: &mut Codes,
    default_age: u32,
    slot: Slot,
    known: Option<(Tick, bool)>,
    dropped: u32,
) -> Code {
    let (replicas, now) = (viewer.replicas, viewer.replicas.tick);
    let (record, replica) = (viewer.store.record(slot), &replicas.details[slot.index()]);
    let Some((acked, exact)) = known else {
        return codes.get(replicas, Form::Spawn { dropped }, slot, record);
    };
    let (age, has_jumped) = (now.since(acked), replica.appeared > acked);
    if exact && !has_jumped && age < replicas.layout.ages() && replicas.since[slot.index()] <= acked {
        return codes.delta(replicas, (age as u32, default_age), slot, record);
    }
    let jump_age = now.since(replica.appeared);
    let jumped = (has_jumped && jump_age < 4 * replicas.layout.ages()).then_some(jump_age as u32);
    codes.get(replicas, Form::Whole { dropped, cold: replica.cold_changed > acked, jumped }, slot, record)
}

/// Whether the member still exists, is not hidden, and has not teleported out of range or out of sight.
fn is_in_sight<G: Game>(view: &View<G::Entity>, viewer: &Viewer<G>, member: usize) -> bool {
    let slot = view.members.slots[member];
    viewer.has_same(view, member)
        && viewer.can_see(slot)
        && (viewer.replicas.details[slot.index()].appeared <= view.refreshed
            || (viewer.has_in_range(slot, ViewSettings::HYSTERESIS) && viewer.access(slot).is_some()))
}
