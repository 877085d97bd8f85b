//! What one snapshot says about each member that is due.

use arrayvec::ArrayVec;
use tickmesh_bits::bits_for;
use tickmesh_sim::{Game, Tick};
use wide::i16x8;

use super::budget::{self, Rank};
use super::flights::Progress;
use super::members::{FEW_MEMBERS, NEVER, Recent, bit, each, those};
use super::renewals::{Key, LEVELS, Renewals};
use super::whole::{self, Bodies};
use super::{Outcome, SnapshotBudget, View, Viewer, pack};
use crate::codec::own::OwnNews;
use crate::codec::snapshot::{Feedback, ListHeader, Operation};

/// An audited client checks the members without news once in this many snapshots.
const CONFIRM_PERIOD: u32 = 8;
/// The share of the budget, in percent, that is kept for the far tier.
const FAR_SHARE: usize = 30;
/// The widest age of a list.
const MOST_AGE_BITS: u32 = 4;
/// About what a member's number, operation and age take.
const PREFIX_BITS: usize = 7;

/// What a snapshot says of one member.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// The head of a short code, or else where the body starts in [`Plan::bodies`].
    pub value: u64,
    pub member: u32,
    /// The length of the body.
    pub bits: u16,
    /// Of a short code's anchor.
    pub age: u16,
    pub operation: Operation,
    pub has_cold: bool,
}

impl Entry {
    pub fn bare(member: usize, operation: Operation) -> Self {
        Self { value: 0, member: member as u32, bits: 0, age: 0, operation, has_cold: false }
    }

    #[inline]
    pub fn cost(&self) -> usize {
        usize::from(self.bits) + PREFIX_BITS
    }
}

/// The snapshot at hand.
pub struct Plan {
    pub entries: Vec<Entry>,
    /// Each has entries in ascending order of member, and ends at that place among `entries`.
    pub lists: ArrayVec<(ListHeader, usize), 4>,
    pub bodies: Bodies,
    /// The first entry that no datagram has covered, until all are.
    pub unwritten: Option<usize>,
    /// The first entry of the last datagram.
    pub last_written: usize,
    pub parts: u32,
    pub feedback: Feedback,
    pub own: OwnNews,
    /// The most that the header and the avatar take.
    pub head_bits: usize,
    /// The view's progress before this snapshot.
    pub before: Progress,
    pub ranking: Vec<Rank>,
    /// The longest that a listed member has waited, in ticks.
    longest_wait: u64,
}

/// For each level, the members' updates that are younger than this many ticks are due.
type Limits = [u16; LEVELS];

fn limit(now: Tick, since: Tick) -> u16 {
    now.since(since).min(i16::MAX as u64) as u16
}

impl Plan {
    pub fn new(members: usize) -> Self {
        Self {
            entries: Vec::with_capacity(members),
            lists: ArrayVec::new(),
            bodies: Bodies::new(members),
            unwritten: None,
            last_written: 0,
            parts: 0,
            feedback: Feedback::default(),
            own: OwnNews::None,
            head_bits: 0,
            before: Progress::default(),
            ranking: Vec::with_capacity(members),
            longest_wait: 0,
        }
    }

    /// Chooses what the next snapshot of `view` holds.
    #[inline]
    pub fn make<G: Game>(
        &mut self,
        view: &mut View<G::Entity>,
        viewer: &Viewer<G>,
        budget: &SnapshotBudget,
    ) -> Outcome {
        let (layout, tick) = (&viewer.replicas.layout, viewer.replicas.tick);
        view.members.expire(tick.back(8 * layout.ages()));
        self.entries.clear();
        self.lists.clear();
        self.bodies.begin_snapshot(tick);
        (self.unwritten, self.parts, self.before, self.longest_wait) = (Some(0), 0, view.members.sent, 0);
        self.own = view.own.observe(viewer.state, tick);
        self.head_bits = pack::head_bits(layout, view, viewer.state, self.own);

        let far = viewer.settings.far_level().filter(|_| view.falloff.is_paced);
        let has_far = self.list_near(view, viewer, budget, far);
        let (mut deferred, mut room, listed) = (0, usize::MAX, self.entries.len());
        if budget.bytes != usize::MAX {
            let [bits, allowance] =
                [budget.bytes, budget.allowance].map(|it| budget::body_bits(it, self.head_bits));
            let spent;
            let kept = if has_far { bits * FAR_SHARE / 100 } else { 0 };
            (deferred, spent) = budget::fit(self, view, viewer, bits - kept, allowance);
            room = bits.saturating_sub(spent);
        }
        view.is_whole = self.entries.len() == listed;
        self.note_service(view, tick, far);
        self.end_list();
        if let Some(level) = far {
            deferred += self.list_far(view, viewer, budget, level, room);
        }
        if view.audited && view.snapshots.is_multiple_of(CONFIRM_PERIOD) && view.is_whole && deferred == 0 {
            self.list_confirmations(view, viewer, room);
        }

        let sent = &mut view.members.sent;
        sent.inner = tick;
        sent.near = view.turns.iter().copied().fold(tick, Tick::min);
        sent.far = far.and(view.members.blocks.get(view.cursor / 64)).map_or(tick, |block| block.visited);
        let choked = budget.choked || deferred > 0;
        self.feedback = Feedback { last_input: budget.last_input, input_margin: budget.input_margin, choked };
        view.snapshots = view.snapshots.wrapping_add(1);
        Outcome {
            visible: view.members.count(),
            deferred,
            longest_wait: self.longest_wait,
            is_cut: view.is_cut,
        }
    }

    /// Lists what is due outside the far tier. Returns whether that tier has members.
    #[inline]
    fn list_near<G: Game>(
        &mut self,
        view: &mut View<G::Entity>,
        viewer: &Viewer<G>,
        budget: &SnapshotBudget,
        far: Option<usize>,
    ) -> bool {
        let (replicas, tick, resolved) = (viewer.replicas, viewer.replicas.tick, view.members.resolved());
        // Level zero repeats an update until it is acknowledged, so that any one snapshot makes it exact.
        let mut limits: Limits = [limit(tick, self.before.inner); LEVELS];
        limits[0] = limit(tick, resolved.inner);
        if self.before.inner == NEVER {
            view.turns.fill(tick);
        }
        for (level, turn) in (2..).zip(&mut view.turns) {
            let ring =
                viewer.settings.rings.get(level - 1).filter(|_| view.falloff.is_paced && far != Some(level));
            let is_turn =
                ring.is_none_or(|ring| (view.snapshots + level as u32).is_multiple_of(ring.period(budget)));
            limits[level] = if is_turn { limit(tick, std::mem::replace(turn, tick)) } else { 0 };
        }
        far.into_iter().for_each(|level| limits[level] = 0);

        let is_recent = tick.since(resolved.near) <= replicas.renewals.horizon(0);
        let (is_calm, mut has_far) = (is_recent && replicas.woken <= view.refreshed, false);
        for number in 0..view.members.blocks.len() {
            let block = &mut view.members.blocks[number];
            for member in each(number, std::mem::take(&mut block.lost) & block.used()) {
                view.members.resend(member, true);
            }
            let (block, keys) = (&view.members.blocks[number], view.members.keys_of(number));
            let in_far = far.map_or(0, |level| block.levels[level]);
            let near = block.present() & !in_far;
            let (mut due, mut hidden) =
                (block.removing | near & block.overdue | block.levels[0] & !block.settled, 0);
            has_far |= in_far != 0;
            if near != 0 && !(block.is_quiet && is_calm) {
                due |= renewed(&replicas.renewals, tick, keys, &block.levels, &limits);
                let checked = near & (due | in_turn(&block.levels, &limits) | block.levels[0]);
                hidden = those(|index| checked & bit(index) != 0 && !viewer.can_see(keys[index].slot()));
            }
            let short = if is_recent { block.settled & !hidden } else { 0 };
            for member in each(number, due | hidden) {
                self.list(view, viewer, member, short & bit(member) != 0, 0);
            }
        }
        if !self.entries.is_empty() && self.before.inner != NEVER {
            self.longest_wait = limits[1..].iter().copied().max().unwrap_or(0).into();
        }
        has_far
    }

    /// Lists a member: by its shared code, if it `may_be_short` and that is within the horizon of `level`.
    #[inline(always)]
    fn list<G: Game>(
        &mut self,
        view: &mut View<G::Entity>,
        viewer: &Viewer<G>,
        member: usize,
        may_be_short: bool,
        level: usize,
    ) {
        let (renewals, key) = (&viewer.replicas.renewals, view.members.keys[member]);
        let (code, age) = (renewals.code(key), renewals.age(key));
        if may_be_short && code.bits() != 0 && u64::from(age) <= renewals.horizon(level) {
            let entry = Entry::bare(member, Operation::Short);
            self.entries.push(Entry { value: code.head(), bits: code.bits() as u16, age, ..entry });
        } else {
            self.entries.extend(whole::entry(view, viewer, member, &mut self.bodies));
        }
    }

    /// Lists the next members of the far tier, as many as its interval asks for and `room` bits hold. Returns one if
    /// the room was short.
    fn list_far<G: Game>(
        &mut self,
        view: &mut View<G::Entity>,
        viewer: &Viewer<G>,
        budget: &SnapshotBudget,
        level: usize,
        mut room: usize,
    ) -> u32 {
        let (renewals, tick, numbers) =
            (&viewer.replicas.renewals, viewer.replicas.tick, view.members.keys.len());
        let is_recent = tick.since(view.members.resolved().far) <= renewals.horizon(level);
        let mut left = numbers.div_ceil(viewer.settings.rings[level - 1].period(budget) as usize);
        // So that nothing starves, the first entry goes on credit if it is larger than the tier's share.
        let mut credit_above = budget.allowance.saturating_mul(8) / 100 * FAR_SHARE;
        while left > 0 {
            let (number, first) = (view.cursor / 64, view.cursor % 64);
            let (block, keys, count) =
                (view.members.blocks[number], view.members.keys_of(number), left.min(64 - first));
            view.entered = if first == 0 { tick } else { view.entered };
            let (mut levels, mut limits) = ([0; LEVELS], [0; LEVELS]);
            (levels[level], limits[level]) =
                (block.levels[level] & u64::MAX >> (64 - count) << first, limit(tick, block.visited));
            for member in
                each(number, levels[level] & block.overdue | renewed(renewals, tick, keys, &levels, &limits))
            {
                let is_short = is_recent
                    && block.settled & bit(member) != 0
                    && viewer.can_see(view.members.slot(member));
                let listed = self.entries.len();
                self.list(view, viewer, member, is_short, level);
                let Some(cost) = self.entries.get(listed).map(Entry::cost) else { continue };
                if cost > room && cost <= credit_above {
                    self.entries.pop();
                    view.cursor = member;
                    self.end_list();
                    return 1;
                }
                (room, credit_above) = (room.saturating_sub(cost), usize::MAX);
                let since =
                    if block.overdue & bit(member) != 0 { serve(view, member, tick) } else { block.visited };
                self.longest_wait = self.longest_wait.max(tick.since(since));
            }
            (left, view.cursor) = (left - count, (view.cursor + count) % numbers);
            if first + count == 64 {
                view.members.blocks[number].visited = view.entered;
            }
            if view.cursor == 0 {
                self.end_list();
            }
        }
        self.end_list();
        0
    }

    /// Lists the members without news that the client must have exactly, if `room` bits hold that.
    fn list_confirmations<G: Game>(&mut self, view: &View<G::Entity>, viewer: &Viewer<G>, room: usize) {
        let (replicas, members, first) = (viewer.replicas, &view.members, self.entries.len());
        let resolved = members.resolved();
        for (number, block) in members.blocks.iter().enumerate() {
            for member in each(number, block.present() & block.settled & !block.overdue) {
                let (key, slot) = (members.keys[member], members.slot(member));
                let is_exact = match key.level() {
                    0 => replicas.renewals.age(key) >= limit(replicas.tick, resolved.inner),
                    _ => viewer.has_last_state(members, slot),
                };
                if is_exact && !replicas.details[slot.index()].is_held && viewer.has_same(view, member) {
                    self.entries.push(Entry::bare(member, Operation::Confirm));
                }
            }
        }
        let spent: usize =
            self.entries[self.lists.first().map_or(0, |it| it.1)..first].iter().map(Entry::cost).sum();
        self.entries.truncate(first.saturating_add(room.saturating_sub(spent) / (2 * PREFIX_BITS)));
        self.end_list();
    }

    /// Makes a list of the entries since the last, with the codes for numbers and ages that suit them.
    #[inline]
    fn end_list(&mut self) {
        let entries = &self.entries[self.lists.last().map_or(0, |&(_, end)| end)..];
        let Some((first, last)) = entries.first().zip(entries.last()) else { return };
        let gap_order = bits_for(((last.member - first.member) / entries.len() as u32 / 2).into()).min(3);
        // A few updates may be much older than the others, as after a change of level. Each of those says so itself.
        let (ages, older) =
            entries.iter().fold((0, 0), |(all, older), it| (all | it.age, older + usize::from(it.age > 1)));
        let most = if 5 * older < entries.len() { 1 } else { MOST_AGE_BITS };
        self.lists
            .push((ListHeader { gap_order, age_bits: bits_for(ages.into()).min(most) }, self.entries.len()));
    }

    /// Notes that the overdue among the listed members are being sent, and how long the others have waited.
    #[inline]
    fn note_service<E>(&mut self, view: &mut View<E>, tick: Tick, far: Option<usize>) {
        let mut listed = self.entries.iter().map(|entry| entry.member as usize).peekable();
        for number in 0..view.members.blocks.len() {
            let block = &view.members.blocks[number];
            for member in each(number, block.overdue & !far.map_or(0, |level| block.levels[level])) {
                while !view.is_whole && listed.next_if(|&other| other < member).is_some() {}
                let is_listed = view.is_whole || listed.peek() == Some(&member);
                let since = if is_listed {
                    serve(view, member, tick)
                } else {
                    view.members.details[member].served.get(tick)
                };
                self.longest_wait = self.longest_wait.max(tick.since(since));
            }
        }
    }
}

/// Notes that an overdue member is sent in `tick`. Returns since when it has waited.
fn serve<E>(view: &mut View<E>, member: usize, tick: Tick) -> Tick {
    view.members.block(member).overdue &= !bit(member);
    let details = &mut view.members.details[member];
    details.announced = true;
    std::mem::replace(&mut details.served, Recent::of(tick)).get(tick)
}

/// Of a block's members in `levels`, those whose level has its turn.
#[inline(always)]
fn in_turn(levels: &[u64; LEVELS], limits: &Limits) -> u64 {
    levels.iter().zip(limits).fold(0, |all, (&members, &limit)| all | if limit > 0 { members } else { 0 })
}

/// Of a block's members in `levels`, those whose last renewal is younger than the limit of their level.
#[inline(always)]
fn renewed(
    renewals: &Renewals,
    tick: Tick,
    keys: &[Key; 64],
    levels: &[u64; LEVELS],
    limits: &Limits,
) -> u64 {
    let wanted = in_turn(levels, limits);
    if wanted.count_ones() <= FEW_MEMBERS {
        let is_due = |key: Key| renewals.age(key) < limits[key.level()];
        return each(0, wanted).fold(0, |all, index| all | u64::from(is_due(keys[index % 64])) << index);
    }
    // Taking all 64 without a branch costs less than choosing among them. An unused member has a key too.
    let (stamps, mut gathered) = (renewals.stamps(), [0; 64]);
    gathered.iter_mut().zip(keys).for_each(|(stamp, key)| *stamp = stamps[key.index()].cast_signed());
    let younger = |limit: u16| {
        // The comparison is signed, so both sides are moved by half the range.
        let (now, limit) =
            (i16x8::splat(tick.0 as i16 ^ i16::MIN), i16x8::splat(limit.cast_signed() ^ i16::MIN));
        let lanes = gathered.as_chunks().0.iter().rev();
        lanes.fold(0, |all, &stamps| {
            all << 8 | u64::from(limit.simd_gt(now - i16x8::from_array(stamps)).to_bitmask() as u8)
        })
    };
    let (mut due, mut last) = (0, (0, 0));
    for (&members, &limit) in
        levels.iter().zip(limits).filter(|&(&members, &limit)| members != 0 && limit > 0)
    {
        last = if last.0 == limit { last } else { (limit, younger(limit)) };
        due |= members & last.1;
    }
    due
}
