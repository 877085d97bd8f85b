//! What one snapshot says about each member that is due.
//!
//! Most members are *routine*: what to say of them depends on nothing but the entity, and is looked up in a table.

use tickmesh_sim::engine::Slot;
use tickmesh_sim::{Game, Tick};
use wide::u8x16;

use super::budget::{self, Rank};
use super::code::Code;
use super::codes::{Codes, Form};
use super::members::{FEW_MEMBERS, NEVER, bit, each, those};
use super::unusual::{self, CONFIRM};
use super::{Outcome, Ring, SnapshotBudget, View, ViewSettings, Viewer, pack};
use crate::codec::snapshot::{Feedback, MAX_MEMBERS};

/// An audited client checks its resting members once in this many snapshots.
const CONFIRM_PERIOD: u32 = 32;

/// About how many overdue members of one outer ring compete for a snapshot that is short of bytes.
const CONTENDERS: u32 = 64;

/// The powers of two of snapshots between the turns of a ring's members.
#[derive(Clone, Copy, Debug, Default)]
struct Period {
    usual: u32,
    overdue: u32,
}

/// What a snapshot says of the 64 members of a block.
#[derive(Clone, Copy, Debug, Default)]
pub struct Page {
    /// Those that have a code.
    pub listed: u64,
    /// Those that are only confirmed.
    pub confirmed: u64,
    /// Those whose acknowledgement would tell nothing of use.
    pub untracked: u64,
    /// Those that are as they were at the baseline. They have no code, but an acknowledgement counts for them.
    pub unchanged: u64,
    /// Those that do not move. It is filled in only for a snapshot that is short of bytes.
    pub still: u64,
}

impl Page {
    #[inline]
    pub fn carried(&self) -> u64 {
        self.listed & !(self.confirmed | self.untracked) | self.unchanged
    }
}

/// The snapshot at hand.
pub struct Plan {
    /// By block.
    pub pages: Vec<Page>,
    /// By block and member.
    pub codes: Box<[[Code; 64]]>,
    /// The first member that no datagram has covered, until all are.
    pub unwritten: Option<usize>,
    pub parts: u32,
    pub default_age: u32,
    pub feedback: Feedback,
    /// Whether to send the avatar, and if so whether with its cold fields.
    pub own: Option<bool>,
    /// The most that the header and the avatar take.
    pub head_bits: usize,
    pub ranking: Vec<Rank>,
}

impl Plan {
    pub fn new() -> Self {
        Self {
            pages: Vec::with_capacity(MAX_MEMBERS / 64),
            codes: vec![[Code::UNKNOWN; 64]; MAX_MEMBERS / 64].into(),
            unwritten: None,
            parts: 0,
            default_age: 0,
            feedback: Feedback::default(),
            own: None,
            head_bits: 0,
            ranking: Vec::with_capacity(MAX_MEMBERS),
        }
    }

    /// The members that have a code, in order.
    #[inline]
    pub fn listed(&self) -> impl Iterator<Item = usize> {
        self.pages.iter().enumerate().flat_map(|(number, page)| each(number, page.listed))
    }

    /// Chooses what the next snapshot of `view` holds.
    pub fn make<G: Game>(
        &mut self,
        view: &mut View<G::Entity>,
        viewer: &Viewer<G>,
        codes: &mut Codes,
        budget: &SnapshotBudget,
    ) -> Outcome {
        let (layout, tick) = (&viewer.replicas.layout, viewer.replicas.tick);
        let age = tick.since(view.members.baseline);
        let has_baseline = view.members.baseline != NEVER && age < layout.ages();
        view.members.flights.expire(tick.back(4 * layout.ages()));
        self.pages.clear();
        (self.unwritten, self.parts) = (Some(0), 0);
        self.default_age = if has_baseline { age as u32 } else { 0 };
        self.own = view.own.observe(viewer.state, tick);

        let periods = view.ringed.then(|| periods(view, viewer.settings, budget));
        for number in 0..view.members.blocks.len() {
            let block = &view.members.blocks[number];
            let waiting = periods.iter().flatten().zip(block.outer).fold(0, |all, (period, ring)| {
                let turn = |bits| wheel(bits, view.snapshots, number);
                all | ring & !(turn(period.usual) | block.overdue & turn(period.overdue))
            });
            let page = self.plan_block(view, viewer, codes, number, block.used & !waiting);
            self.pages.push(page);
        }
        self.head_bits = pack::head_bits(layout, viewer.state, self.own);
        let deferred = budget::fit(self, view, viewer, budget);
        view.was_short = deferred > 0;
        let longest_wait = self.note_service(view, tick);
        let choked = budget.choked || deferred > 0;
        self.feedback = Feedback { last_input: budget.last_input, input_margin: budget.input_margin, choked };
        (view.previous, view.snapshots) = (tick, view.snapshots.wrapping_add(1));
        Outcome { visible: view.members.count(), deferred, longest_wait, is_cut: view.is_cut }
    }

    #[inline]
    fn plan_block<G: Game>(
        &mut self,
        view: &mut View<G::Entity>,
        viewer: &Viewer<G>,
        codes: &mut Codes,
        number: usize,
        due: u64,
    ) -> Page {
        let block = view.members.blocks[number];
        let roused =
            viewer.replicas.woken.after(view.refreshed, view.members.slots_of(number), due & block.resting);
        each(number, roused).for_each(|member| view.rouse(member));
        let confirming =
            if view.audited && view.snapshots % CONFIRM_PERIOD == 0 { due & block.resting } else { 0 };

        let slots = view.members.slots_of(number);
        let active = due & !block.resting;
        if active | roused | confirming == 0 {
            return Page::default();
        }
        let plain = active & !those(|index| active >> index & 1 == 1 && !viewer.can_see(slots[index]));
        let has_baseline = if self.default_age > 0 { u64::MAX } else { 0 };
        let current = plain & block.current & has_baseline & !(block.overdue | block.paced());
        let form = Form::Delta { age: self.default_age };
        let (mut listed, unchanged) = look_up(&mut self.codes[number], codes, form, viewer, slots, current);
        let mut untracked = 0;
        if plain & block.settled != 0 {
            for (ring, members) in (1..viewer.settings.rings.len()).zip(block.outer) {
                let form = Form::Moved { dropped: viewer.settings.rings[ring].dropped_bits() };
                let members = plain & block.settled & members;
                untracked |= look_up(&mut self.codes[number], codes, form, viewer, slots, members).0;
            }
            listed |= untracked;
        }
        let mut page = Page { listed: listed & !unchanged, unchanged, untracked, ..Page::default() };
        for member in each(number, (active | roused | confirming) & !listed) {
            if let Some(code) = unusual::news(view, viewer, codes, self.default_age, member) {
                page.listed |= bit(member);
                page.confirmed |= if code == CONFIRM { bit(member) } else { 0 };
                self.codes[number][member % 64] = code;
            }
        }
        page
    }

    /// Notes that the planned members are being sent. Returns the longest that any member has waited.
    fn note_service<E>(&self, view: &mut View<E>, tick: Tick) -> u64 {
        let members = &mut view.members;
        let is_silent = self.pages.iter().all(|page| page.listed == 0);
        let mut longest = if is_silent || view.previous == NEVER { 0 } else { tick.since(view.previous) };
        for (number, page) in self.pages.iter().enumerate() {
            let (block, sent) = (members.blocks[number], page.listed & !page.confirmed);
            for member in each(number, block.present() & (block.overdue | block.paced() & sent)) {
                longest = longest.max(members.waited(member, tick));
                if sent & bit(member) != 0 {
                    members.serve(member, tick);
                }
            }
            each(number, block.spawning & sent).for_each(|member| members.details[member].announced = true);
            members.blocks[number].overdue &= !sent;
        }
        longest
    }
}

/// Gives a block's `members` their codes in a routine `form`. Returns those that have one, and those of them that are
/// [`Code::UNCHANGED`].
#[inline]
fn look_up<G: Game>(
    page: &mut [Code; 64],
    codes: &mut Codes,
    form: Form,
    viewer: &Viewer<G>,
    slots: &[Slot; 64],
    members: u64,
) -> (u64, u64) {
    if members == 0 {
        return (0, 0);
    }
    let table = codes.table(form, members.count_ones());
    // Deltas are looked up first, so they may write over the whole page.
    let is_dense = matches!(form, Form::Delta { .. }) && members.count_ones() > FEW_MEMBERS;
    let (unready, mut unchanged) =
        if is_dense { gather_all(page, table, slots, members) } else { gather(page, table, slots, members) };
    let mut listed = members;
    for index in each(0, unready) {
        page[index] = codes.get(viewer.replicas, form, slots[index], viewer.store.record(slots[index]));
        listed &= !(u64::from(!page[index].is_ready()) << index);
        unchanged |= u64::from(page[index] == Code::UNCHANGED) << index;
    }
    (listed, unchanged)
}

/// Copies the codes of a block's `members` from `table`. Returns those that were not ready, and the unchanged.
#[inline(never)]
fn gather(page: &mut [Code; 64], table: &[u64], slots: &[Slot; 64], members: u64) -> (u64, u64) {
    each(0, members).fold((0, 0), |(unready, unchanged), index| {
        let code = Code(table[slots[index % 64].index()]);
        page[index % 64] = code;
        (
            unready | u64::from(!code.is_ready()) << index,
            unchanged | u64::from(code == Code::UNCHANGED) << index,
        )
    })
}

/// Like [`gather`], but fills the whole page.
#[inline(never)]
fn gather_all(page: &mut [Code; 64], table: &[u64], slots: &[Slot; 64], members: u64) -> (u64, u64) {
    // Taking all 64 without a branch costs less than choosing among them. An unused member has a slot too.
    let mut marks = [0; 64];
    for ((code, mark), slot) in page.iter_mut().zip(&mut marks).zip(slots) {
        *code = Code(table[slot.index()]);
        *mark = code.mark();
    }
    let marked = |test: &dyn Fn(u8x16) -> u8x16| {
        marks
            .as_chunks()
            .0
            .iter()
            .rev()
            .fold(0, |all, &marks| all << 16 | u64::from(test(u8x16::from_array(marks)).to_bitmask()))
    };
    let ready = u8x16::splat(Code::READY as u8);
    (
        members & !marked(&|marks| (marks & ready).simd_eq(ready)),
        members & marked(&|marks| marks.simd_eq(ready)),
    )
}

/// The members of a block whose `turn` it is, if each has one in every `1 << period_bits`. Neighbours take turns
/// together, which keeps their records in few cache lines and the skips between them few.
fn wheel(period_bits: u32, turn: u32, block: usize) -> u64 {
    const RUN: u32 = 4;
    const RUNS: [u64; 5] = [u64::MAX, 0x0f0f_0f0f_0f0f_0f0f, 0x000f_000f_000f_000f, 0xf_0000_000f, 0xf];
    let offset = turn.wrapping_mul(RUN).wrapping_sub(block as u32 * 64) & ((RUN << period_bits) - 1);
    RUNS[period_bits.min(4) as usize].unbounded_shl(offset)
}

fn periods<E>(view: &View<E>, settings: &ViewSettings, budget: &SnapshotBudget) -> [Period; Ring::MAX - 1] {
    let mut periods = [Period::default(); Ring::MAX - 1];
    for (outer, (period, ring)) in periods.iter_mut().zip(&settings.rings[1..]).enumerate() {
        period.usual = ((ring.interval_ms * budget.update_hz / 1000).max(1).ilog2() + budget.slowdown).min(6);
        if view.was_short {
            // Ranking a thousand members, of which thirty fit, would make joining a crowd cost more than playing.
            let overdue =
                view.members.blocks.iter().map(|block| (block.outer[outer] & block.overdue).count_ones());
            period.overdue = (overdue.sum::<u32>() / CONTENDERS).max(1).ilog2().min(period.usual);
        }
    }
    periods
}
