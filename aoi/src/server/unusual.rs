//! What to say of a member that is not routine: one that comes, goes, rests, wakes, or has its own baseline.

use tickmesh_sim::engine::Slot;
use tickmesh_sim::{Game, State, Tick};

use super::code::Code;
use super::codes::{Form, Source};
use super::members::bit;
use super::{Replicator, View, Viewer};
use crate::codec::snapshot::Operation;

const CONFIRM: Code = Code::bare(Operation::Confirm);

impl<G: Game> Replicator<G> {
    #[inline(never)]
    pub(super) fn plan_unusual(&mut self, view: &mut View<G::Entity>, viewer: &Viewer<G>, member: usize) {
        if let Some(code) = self.news(view, viewer, member) {
            let page = &mut self.plan.pages[member / 64];
            page.listed |= bit(member);
            page.confirmed |= if code == CONFIRM { bit(member) } else { 0 };
            self.plan.codes[member / 64][member % 64] = code;
        }
    }

    #[inline]
    fn news(&mut self, view: &mut View<G::Entity>, viewer: &Viewer<G>, member: usize) -> Option<Code> {
        let slot = view.members.slots[member];
        if view.members.block(member).removing & bit(member) == 0 && !self.is_in_sight(view, viewer, member) {
            view.members.remove(member);
        }
        let (acked, replica) = (view.members.acked(member), &self.replicas.details[slot.index()]);
        let (block, details) = (&mut view.members.blocks[member / 64], &mut view.members.details[member]);
        if block.present() & bit(member) == 0 {
            return (block.used & bit(member) != 0).then_some(Code::bare(Operation::Remove));
        }
        let ring = block.ring(member);
        let (dropped, spawning) =
            (self.settings.rings[ring].dropped_bits(), block.spawning & bit(member) != 0);
        if !spawning && self.replicas.changed[slot.index()] <= acked {
            let confirmed = block.resting & bit(member) != 0 && view.audited && details.dropped == 0;
            block.resting |= bit(member);
            block.overdue &= !bit(member);
            return confirmed.then_some(CONFIRM);
        }
        if !spawning && (replica.dormant || replica.interval > 0) {
            // The game asked for this delay, so it does not count as waiting.
            view.members.served[member] = self.tick.0 as u16;
            let interval = u64::from(replica.interval.max(1));
            let phase = |tick: Tick| (tick.0 + details.id.0 % interval) / interval;
            let is_due =
                block.overdue & bit(member) != 0 || phase(self.tick) != phase(view.previous) || ring > 0;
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
        Some(self.describe(viewer, slot, known, dropped))
    }

    /// The cheapest form that a client can decode, given the tick that it has and whether it has it exactly.
    #[inline]
    fn describe(
        &mut self,
        viewer: &Viewer<G>,
        slot: Slot,
        known: Option<(Tick, bool)>,
        dropped: u32,
    ) -> Code {
        let source = Source { layout: &self.layout, replicas: &self.replicas, tick: self.tick };
        let (record, replica) = (viewer.shard.store().record(slot), &self.replicas.details[slot.index()]);
        let Some((acked, exact)) = known else {
            return self.codes.get(&source, Form::Spawn { dropped }, slot, record);
        };
        let (age, has_jumped) = (self.tick.since(acked), replica.appeared > acked);
        if exact && !has_jumped && age < self.layout.ages() && self.replicas.since[slot.index()] <= acked {
            return self.codes.delta(&source, (age as u32, self.plan.default_age), slot, record);
        }
        let jump_age = self.tick.since(replica.appeared);
        let jumped = (has_jumped && jump_age < 4 * self.layout.ages()).then_some(jump_age as u32);
        self.codes.get(
            &source,
            Form::Whole { dropped, cold: replica.cold_changed > acked, jumped },
            slot,
            record,
        )
    }

    /// Whether the member still exists, is not hidden, and has not teleported out of range.
    fn is_in_sight(&self, view: &View<G::Entity>, viewer: &Viewer<G>, member: usize) -> bool {
        let (slot, store) = (view.members.slots[member], viewer.shard.store());
        let in_range = || {
            let both = viewer.state.position().zip(store.record(slot).state.position());
            both.is_none_or(|(centre, position)| centre.is_within(self.settings.exit_radius(), position))
        };
        self.is_same(view, member, store)
            && viewer.can_see(slot)
            && (self.replicas.details[slot.index()].appeared <= view.refreshed || in_range())
    }
}
