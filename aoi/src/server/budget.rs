//! Choosing among a snapshot's entries when they do not all fit.
//!
//! Removals go first. What moves in the innermost ring may then take most of the budget. The rest goes by priority, which
//! grows with the time that an entity has waited, so nothing starves. Repeats go last.

use tickmesh_sim::{Fixed, Game, State};

use super::members::bit;
use super::plan::{Entry, Plan};
use super::{View, Viewer};
use crate::codec::snapshot::Operation;

/// The share of the budget, in percent, on which the innermost ring has first claim.
const INNER_SHARE: usize = 70;
/// What another datagram of a snapshot costs, and how much one holds, in bits.
const PART_OVERHEAD_BITS: usize = 40 * 8;
const PART_BITS: usize = 1_100 * 8;
/// Distances under this all count as near.
const NEAR: Fixed = Fixed::int(8);
/// Something that does not move overtakes what does only after waiting 64 times as long.
const STILL_WEIGHT: f32 = 1.0 / 4_096.0;

/// An entry that has not been given its bits yet. The most urgent sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// The complement of its urgency's bits. Floats that are not negative sort as their bits do.
    patience: u32,
    entry: u32,
    has_first_claim: bool,
}

impl Rank {
    /// Whether the entry only says again what an earlier snapshot did.
    fn is_repeat(&self) -> bool {
        self.patience == !0
    }
}

/// The bits that entries may take of `bytes`.
#[inline]
pub fn body_bits(bytes: usize, head_bits: usize) -> usize {
    let bits = (bytes * 8).saturating_sub(head_bits);
    bits - bits / PART_BITS * PART_OVERHEAD_BITS
}

/// Drops the least urgent entries until the rest fit in `bits`, and marks their members overdue. A snapshot that has
/// saved nothing has `allowance` bits. Returns how many updates must wait, and the bits that are spent.
#[inline]
pub fn fit<G: Game>(
    plan: &mut Plan,
    view: &mut View<G::Entity>,
    viewer: &Viewer<G>,
    bits: usize,
    allowance: usize,
) -> (u32, usize) {
    let wanted = plan.entries.iter().map(Entry::cost).sum();
    if wanted <= bits { (0, wanted) } else { choose(plan, view, viewer, bits, allowance) }
}

#[inline(never)]
fn choose<G: Game>(
    plan: &mut Plan,
    view: &mut View<G::Entity>,
    viewer: &Viewer<G>,
    bits: usize,
    allowance: usize,
) -> (u32, usize) {
    let Plan { entries, ranking, .. } = plan;
    ranking.clear();
    ranking.extend((0..).zip(&*entries).map(|(place, entry)| rank(place, entry, view, viewer)));
    ranking.sort_unstable();

    let cost = |rank: &Rank| entries[rank.entry as usize].cost();
    let (share, mut spent, mut is_open) = (bits * INNER_SHARE / 100, 0, true);
    ranking.retain(|rank| {
        is_open &= !rank.has_first_claim || spent + cost(rank) <= share;
        spent += if rank.has_first_claim && is_open { cost(rank) } else { 0 };
        !(rank.has_first_claim && is_open)
    });
    // What would never fit beside the inner ring goes on credit once it is the most urgent.
    let mut credit_above = allowance * (100 - INNER_SHARE) / 100;
    ranking.retain(|rank| {
        let is_on_credit = cost(rank) > std::mem::replace(&mut credit_above, usize::MAX) && !rank.is_repeat();
        let is_taken = is_on_credit || spent + cost(rank) <= bits;
        spent += if is_taken { cost(rank) } else { 0 };
        !is_taken
    });

    let mut deferred = 0;
    for rank in ranking {
        let entry = &mut entries[rank.entry as usize];
        entry.operation = Operation::End;
        if !rank.is_repeat() {
            view.members.resend(entry.member as usize, true);
            deferred += 1;
        }
    }
    entries.retain(|entry| entry.operation != Operation::End);
    (deferred, spent)
}

fn rank<G: Game>(place: u32, entry: &Entry, view: &View<G::Entity>, viewer: &Viewer<G>) -> Rank {
    let ranked =
        |urgency: f32, has_first_claim| Rank { patience: !urgency.to_bits(), entry: place, has_first_claim };
    let (members, member, now) = (&view.members, entry.member as usize, viewer.replicas.tick);
    let (key, mut waited) = (members.keys[member], now.since(members.sent.inner));
    if members.blocks[member / 64].overdue & bit(member) != 0 {
        waited = now.since(members.details[member].served.get(now));
    } else if entry.operation == Operation::Remove
        || (key.level() == 0 && u64::from(viewer.replicas.renewals.age(key)) >= waited)
    {
        return ranked(0.0, false);
    }
    if entry.operation == Operation::Remove {
        return ranked(f32::INFINITY, true);
    }

    let (state, is_still) = (&viewer.store.record(key.slot()).state, viewer.replicas.is_still(key.slot()));
    let offset =
        viewer.state.position().zip(state.position()).map(|(from, to)| to - from).unwrap_or_default();
    // The larger of two axes is near enough to the distance, and needs no root.
    let distance = offset.x.abs().max(offset.y.abs()).max(NEAR).floor();
    let behind =
        viewer.game.facing(viewer.state).is_some_and(|facing| facing.direction().dot(offset) < Fixed::ZERO);
    let weight = viewer.game.priority(state).clamp(Fixed::ratio(1, 64), Fixed::int(64)).raw() as f32;
    let weight = if is_still { weight * STILL_WEIGHT } else { weight };
    // Waiting counts squared, so that a far entity overtakes a near one in bounded time.
    let waited = (waited.min(1 << 16) as i32 + 1) as f32;
    ranked(waited * waited * weight / (distance << u32::from(behind)) as f32, key.level() <= 1 && !is_still)
}
