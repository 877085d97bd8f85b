//! Choosing among a snapshot's items when they do not all fit.
//!
//! Removals go first. The innermost ring may then take most of the budget. The rest goes by priority, which
//! grows with the time that an entity has waited, so nothing starves.

use tickmesh_sim::{Fixed, Game, State};
use tickmesh_wire::cache::prefetch;

use super::members::bit;
use super::plan::Item;
use super::{Replicator, Terms, View, Viewer};
use crate::codec::snapshot::{Operation, SKIP_ORDER};

/// The share of the budget, in percent, on which the innermost ring has first claim.
const INNER_SHARE: usize = 70;
/// What another datagram of a snapshot costs, and how much one holds, in bits.
const PART_OVERHEAD_BITS: usize = 40 * 8;
const PART_BITS: usize = 1_100 * 8;
/// Distances under this all count as near.
const NEAR: Fixed = Fixed::int(8);
/// Marks a rank whose item is taken.
const TAKEN: u64 = u64::MAX;

/// The bits of skipping `gap` members.
fn skip_bits(gap: usize) -> usize {
    if gap == 0 { 0 } else { 3 + 2 * (gap - 1 + (1 << SKIP_ORDER)).ilog2() as usize - SKIP_ORDER as usize }
}

fn exact_bits<'a>(items: impl Iterator<Item = &'a Item>) -> usize {
    let mut next = 0;
    let with_skip = |item: &Item| {
        let gap = usize::from(item.member) - std::mem::replace(&mut next, usize::from(item.member) + 1);
        item.bits() + skip_bits(gap)
    };
    items.map(with_skip).sum()
}

impl<G: Game> Replicator<G> {
    /// Drops the least urgent items until the rest fit, marks them overdue, and returns how many they were.
    #[inline]
    pub(super) fn fit_budget(
        &mut self,
        view: &mut View<G::Entity>,
        viewer: &Viewer<G>,
        terms: &Terms,
    ) -> u32 {
        if terms.budget == usize::MAX {
            return 0;
        }
        let bits = (terms.budget * 8).saturating_sub(self.plan.head_bits);
        let bits = bits - bits / PART_BITS * PART_OVERHEAD_BITS;
        if exact_bits(self.plan.items.iter()) <= bits {
            return 0;
        }
        self.rank(view, viewer);
        self.choose(view, bits, (terms.allowance * 8).saturating_sub(self.plan.head_bits));
        self.defer_the_rest(view)
    }

    /// Sorts the items' indices, the most urgent first.
    fn rank(&mut self, view: &View<G::Entity>, viewer: &Viewer<G>) {
        let (game, store) = (&self.rules.game, viewer.shard.store());
        for item in &self.plan.items {
            store.state(view.members.slots[usize::from(item.member)]).into_iter().for_each(prefetch);
        }
        let facing = game.facing(viewer.state).map(|facing| facing.direction());
        let urgency = |item: &Item| {
            if item.prefix.is(Operation::Remove) {
                return TAKEN - 1;
            }
            let member = usize::from(item.member);
            let (block, state) =
                (&view.members.blocks[member / 64], &store.record(view.members.slots[member]).state);
            let tracked = (block.overdue | block.paced()) & bit(member) != 0;
            let waited =
                self.tick.since(if tracked { view.members.details[member].served } else { view.previous });
            let offset =
                viewer.state.position().zip(state.position()).map(|(from, to)| to - from).unwrap_or_default();
            // The larger of two axes is near enough to the distance, and needs no root.
            let distance = offset.x.abs().max(offset.y.abs()).max(NEAR).floor() as u64;
            let behind = facing.is_some_and(|facing| facing.dot(offset) < Fixed::ZERO);
            let weight = game.priority(state).clamp(Fixed::ratio(1, 64), Fixed::int(64)).raw() as u64;
            // Waiting counts squared, so that a far entity overtakes a near one in bounded time.
            (waited.min(1 << 16) + 1).pow(2) * weight / (distance << u32::from(behind))
        };
        self.plan.ranking.clear();
        self.plan.ranking.extend(self.plan.items.iter().map(urgency).zip(0..));
        self.plan.ranking.sort_unstable_by(|a, b| b.cmp(a));
    }

    fn choose(&mut self, view: &View<G::Entity>, bits: usize, allowance_bits: usize) {
        let (items, ranking) = (&self.plan.items, &mut self.plan.ranking);
        // Thinning the items widens the gaps between them. Even spacing is the dearest case.
        let members = items.last().map_or(0, |item| usize::from(item.member));
        let mean_bits = items.iter().map(Item::bits).sum::<usize>() / items.len().max(1);
        let gap_bits = skip_bits(members * (mean_bits + 8) / bits.max(1));
        let mut spent = 0;
        for (first_claim, limit) in [(true, bits * INNER_SHARE / 100), (false, bits)] {
            let mut is_most_urgent = !first_claim;
            for (urgency, index) in ranking.iter_mut().filter(|(urgency, _)| *urgency != TAKEN) {
                let item = &items[usize::from(*index)];
                let has_claim = item.prefix.is(Operation::Remove)
                    || view.members.details[usize::from(item.member)].ring == 0;
                let cost = item.bits() + gap_bits;
                let fits = spent + cost <= limit;
                // What would never fit beside the inner ring goes on credit once it is the most urgent.
                let on_credit =
                    std::mem::take(&mut is_most_urgent) && cost > allowance_bits * (100 - INNER_SHARE) / 100;
                if (fits && (has_claim || !first_claim)) || on_credit {
                    (*urgency, spent) = (TAKEN, spent + cost);
                } else if first_claim && has_claim {
                    break;
                }
            }
        }
    }

    fn defer_the_rest(&mut self, view: &mut View<G::Entity>) -> u32 {
        let (items, ranking) = (&mut self.plan.items, &mut self.plan.ranking);
        let mut deferred = 0;
        for &(_, index) in ranking.iter().filter(|(urgency, _)| *urgency != TAKEN) {
            let item = &mut items[usize::from(index)];
            item.prefix.bits = 0;
            if item.prefix.is(Operation::Confirm) {
                continue;
            }
            let member = usize::from(item.member);
            let block = &mut view.members.blocks[member / 64];
            if (block.overdue | block.paced()) & bit(member) == 0 {
                view.members.details[member].served = view.previous;
            }
            block.overdue |= bit(member);
            self.plan.masks[member / 64] &= !bit(member);
            deferred += 1;
        }
        self.plan.close_gaps(0);
        deferred
    }
}
