//! Choosing among a snapshot's members when they do not all fit.
//!
//! Removals go first. What moves in the innermost ring may then take most of the budget. The rest goes by priority, which
//! grows with the time that an entity has waited, so nothing starves.

use tickmesh_sim::{Fixed, Game, State};

use super::code::Code;
use super::members::{Block, Members, bit, each, those};
use super::plan::{Page, Plan};
use super::{SnapshotBudget, View, Viewer};
use crate::codec::snapshot::MAX_MEMBERS;

/// The share of the budget, in percent, on which the innermost ring has first claim.
const INNER_SHARE: usize = 70;
/// What another datagram of a snapshot costs, and how much one holds, in bits.
const PART_OVERHEAD_BITS: usize = 40 * 8;
const PART_BITS: usize = 1_100 * 8;
/// Distances under this all count as near.
const NEAR: Fixed = Fixed::int(8);

/// Something that does not move overtakes what does only after waiting 64 times as long.
const STILL_WEIGHT: f32 = 1.0 / 4_096.0;

/// The members of a block that have first claim: removals, and what moves in the innermost ring.
#[inline]
fn first_claims(block: &Block, page: &Page) -> u64 {
    !(block.paced() | page.still)
}

/// A listed member that has not been given its bits yet. The most urgent sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(u64);

impl Rank {
    #[inline]
    fn new(urgency: f32, member: usize) -> Self {
        // Floats that are not negative sort as their bits do.
        Self(u64::from(!urgency.to_bits()) << 32 | member as u64)
    }

    #[inline]
    fn member(self) -> usize {
        self.0 as usize % MAX_MEMBERS
    }
}

/// What the listed members of a plan add up to.
#[derive(Default)]
struct Totals {
    count: usize,
    code_bits: usize,
    skip_bits: usize,
    /// One more than the last member.
    end: usize,
    /// The same for those with first claim.
    inner_count: usize,
    inner_bits: usize,
}

impl Totals {
    fn of(plan: &Plan, members: &Members) -> Self {
        let mut totals = Self::default();
        for (number, ((page, codes), block)) in
            plan.pages.iter().zip(&plan.codes).zip(&members.blocks).enumerate()
        {
            let inner = first_claims(block, page);
            for member in each(number, page.listed) {
                let (bits, is_inner) = (codes[member % 64].bits(), (inner >> (member % 64) & 1) as usize);
                totals.skip_bits += Code::skip_bits(member - std::mem::replace(&mut totals.end, member + 1));
                (totals.count, totals.code_bits) = (totals.count + 1, totals.code_bits + bits);
                (totals.inner_count, totals.inner_bits) =
                    (totals.inner_count + is_inner, totals.inner_bits + is_inner * bits);
            }
        }
        totals
    }
}

/// Drops the least urgent members until the rest fit, marks them overdue, and returns how many they were.
#[inline]
pub fn fit<G: Game>(
    plan: &mut Plan,
    view: &mut View<G::Entity>,
    viewer: &Viewer<G>,
    budget: &SnapshotBudget,
) -> u32 {
    if budget.bytes == usize::MAX {
        return 0;
    }
    let bits = (budget.bytes * 8).saturating_sub(plan.head_bits);
    let bits = bits - bits / PART_BITS * PART_OVERHEAD_BITS;
    let mut totals = Totals::of(plan, &view.members);
    if totals.code_bits + totals.skip_bits <= bits {
        return 0;
    }
    if viewer.replicas.has_still {
        for (number, page) in plan.pages.iter_mut().enumerate() {
            let slots = view.members.slots_of(number);
            page.still =
                view.members.blocks[number].present() & those(|index| viewer.replicas.is_still(slots[index]));
        }
        totals = Totals::of(plan, &view.members);
    }
    // Thinning the members widens the gaps between them. Even spacing is the dearest case.
    let gap = totals.end * (totals.code_bits / totals.count + 8) / bits.max(1);
    let gap_bits = Code::skip_bits(gap.min(MAX_MEMBERS));
    let (share, inner_bits) = (bits * INNER_SHARE / 100, totals.inner_bits + totals.inner_count * gap_bits);
    rank(plan, view, viewer, inner_bits > share);

    let Plan { pages, codes, ranking, head_bits, .. } = &mut *plan;
    let cost = |rank: &Rank| codes.as_flattened()[rank.member()].bits() + gap_bits;
    let mut spent = if inner_bits > share { 0 } else { inner_bits };
    if inner_bits > share {
        let mut is_open = true;
        ranking.retain(|rank| {
            let number = rank.member() / 64;
            let has_claim =
                first_claims(&view.members.blocks[number], &pages[number]) & bit(rank.member()) != 0;
            is_open &= !has_claim || spent + cost(rank) <= share;
            spent += if has_claim && is_open { cost(rank) } else { 0 };
            !(has_claim && is_open)
        });
    }
    // What would never fit beside the inner ring goes on credit once it is the most urgent.
    let allowance_bits = (budget.allowance * 8).saturating_sub(*head_bits);
    let mut credit_above = allowance_bits * (100 - INNER_SHARE) / 100;
    ranking.retain(|rank| {
        let is_taken =
            cost(rank) > std::mem::replace(&mut credit_above, usize::MAX) || spent + cost(rank) <= bits;
        spent += if is_taken { cost(rank) } else { 0 };
        !is_taken
    });
    defer_the_rest(plan, view)
}

/// Sorts the listed members by urgency. Those with first claim need no rank if they all fit.
fn rank<G: Game>(plan: &mut Plan, view: &View<G::Entity>, viewer: &Viewer<G>, with_inner: bool) {
    let (game, store, members) = (viewer.game, viewer.store, &view.members);
    let (facing, centre) =
        (game.facing(viewer.state).map(|facing| facing.direction()), viewer.state.position());
    plan.ranking.clear();
    for (number, (page, block)) in plan.pages.iter().zip(&members.blocks).enumerate() {
        let (tracked, ranked) =
            (block.overdue | block.paced(), if with_inner { u64::MAX } else { !first_claims(block, page) });
        for member in each(number, page.listed & ranked) {
            let state = &store.record(members.slots[member]).state;
            let is_tracked = tracked & bit(member) != 0;
            let waited = if is_tracked {
                members.waited(member, viewer.replicas.tick)
            } else {
                viewer.replicas.tick.since(view.previous)
            };
            let offset = centre.zip(state.position()).map(|(from, to)| to - from).unwrap_or_default();
            // The larger of two axes is near enough to the distance, and needs no root.
            let distance = offset.x.abs().max(offset.y.abs()).max(NEAR).floor();
            let behind = facing.is_some_and(|facing| facing.dot(offset) < Fixed::ZERO);
            let weight = game.priority(state).clamp(Fixed::ratio(1, 64), Fixed::int(64)).raw() as f32;
            let weight = if page.still & bit(member) == 0 { weight } else { weight * STILL_WEIGHT };
            // Waiting counts squared, so that a far entity overtakes a near one in bounded time.
            let waited = (waited.min(1 << 16) as i32 + 1) as f32;
            let urgency = waited * waited * weight / (distance << u32::from(behind)) as f32;
            let is_removal = block.removing & bit(member) != 0;
            plan.ranking.push(Rank::new(if is_removal { f32::INFINITY } else { urgency }, member));
        }
    }
    plan.ranking.sort_unstable();
}

fn defer_the_rest<E>(plan: &mut Plan, view: &mut View<E>) -> u32 {
    let mut deferred = 0;
    for member in plan.ranking.iter().map(|rank| rank.member()) {
        let page = &mut plan.pages[member / 64];
        page.listed &= !bit(member);
        if page.confirmed & bit(member) != 0 {
            continue;
        }
        let block = view.members.block(member);
        let is_tracked = (block.overdue | block.paced()) & bit(member) != 0;
        block.overdue |= bit(member);
        if !is_tracked {
            view.members.serve(member, view.previous);
        }
        deferred += 1;
    }
    deferred
}
