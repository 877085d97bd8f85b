//! What one snapshot says about each member that is due.
//!
//! Most members are *routine*: what to say of them depends on nothing but the entity, and is looked up in a table.

use tickmesh_sim::Game;
use tickmesh_sim::engine::{Shard, Slot};

use super::budget::Rank;
use super::code::Code;
use super::codes::{Form, Source};
use super::members::{NEVER, bit, each, those};
use super::{Outcome, Replicator, Ring, Terms, View, Viewer};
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
    /// Those whose code is yet to be worked out.
    pub unusual: u64,
}

impl Page {
    #[inline]
    pub fn carried(&self) -> u64 {
        self.listed & !(self.confirmed | self.untracked)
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
}

/// Looks up the codes of a block's `members`. Returns whether all were ready.
#[inline(never)]
fn gather(codes: &mut [Code; 64], table: &[u64], slots: &[Slot; 64], members: u64) -> bool {
    let ready = each(0, members).fold(Code::READY, |ready, index| {
        codes[index % 64] = Code(table[slots[index % 64].index()]);
        ready & codes[index % 64].0
    });
    ready != 0
}

/// The members of a block whose `turn` it is, if each has one in every `1 << period_bits`. Neighbours take turns
/// together, which keeps their records in few cache lines and the skips between them few.
fn wheel(period_bits: u32, turn: u32, block: usize) -> u64 {
    const RUN: u32 = 4;
    const RUNS: [u64; 5] = [u64::MAX, 0x0f0f_0f0f_0f0f_0f0f, 0x000f_000f_000f_000f, 0xf_0000_000f, 0xf];
    let offset = turn.wrapping_mul(RUN).wrapping_sub(block as u32 * 64) & ((RUN << period_bits) - 1);
    RUNS[period_bits.min(4) as usize].unbounded_shl(offset)
}

impl<G: Game> Replicator<G> {
    /// Chooses what the next snapshot of `view` holds, for the avatar in `slot`.
    pub fn plan(
        &mut self,
        view: &mut View<G::Entity>,
        shard: &Shard<G>,
        slot: Slot,
        terms: &Terms,
    ) -> Outcome {
        let viewer = Viewer::new(shard, slot);
        let age = self.tick.since(view.members.baseline);
        let has_baseline = view.members.baseline != NEVER && age < self.layout.ages();
        view.members.flights.expire(self.tick.back(4 * self.layout.ages()));
        self.plan.pages.clear();
        (self.plan.unwritten, self.plan.parts) = (Some(0), 0);
        self.plan.default_age = if has_baseline { age as u32 } else { 0 };
        self.plan.own = view.own.observe(viewer.state, self.tick);

        let periods = view.ringed.then(|| self.periods(view, terms));
        for number in 0..view.members.blocks.len() {
            let block = &view.members.blocks[number];
            let waiting = periods.iter().flatten().zip(block.outer).fold(0, |all, (period, ring)| {
                let turn = |bits| wheel(bits, view.snapshots, number);
                all | ring & !(turn(period.usual) | block.overdue & turn(period.overdue))
            });
            let page = self.plan_routine(view, &viewer, number, block.used & !waiting);
            self.plan.pages.push(page);
        }
        // This also gives the unusual members' memory time to come.
        self.plan.head_bits = self.head_bits(viewer.state);
        for number in 0..self.plan.pages.len() {
            for member in each(number, self.plan.pages[number].unusual) {
                self.plan_unusual(view, &viewer, member);
            }
        }
        let deferred = self.fit_budget(view, &viewer, terms);
        view.was_short = deferred > 0;
        let longest_wait = self.note_service(view);
        let choked = terms.choked || deferred > 0;
        self.plan.feedback =
            Feedback { last_input: terms.last_input, input_margin: terms.input_margin, choked };
        (view.previous, view.snapshots) = (self.tick, view.snapshots.wrapping_add(1));
        Outcome { visible: view.members.count(), deferred, longest_wait }
    }

    fn periods(&self, view: &View<G::Entity>, terms: &Terms) -> [Period; Ring::MAX - 1] {
        let mut periods = [Period::default(); Ring::MAX - 1];
        for (outer, (period, ring)) in periods.iter_mut().zip(&self.settings.rings[1..]).enumerate() {
            period.usual =
                ((ring.interval_ms * terms.update_hz / 1000).max(1).ilog2() + terms.slowdown).min(6);
            if view.was_short {
                // Ranking a thousand members, of which thirty fit, would make joining a crowd cost more than playing.
                let overdue =
                    view.members.blocks.iter().map(|block| (block.outer[outer] & block.overdue).count_ones());
                period.overdue = (overdue.sum::<u32>() / CONTENDERS).max(1).ilog2().min(period.usual);
            }
        }
        periods
    }

    #[inline]
    fn plan_routine(
        &mut self,
        view: &mut View<G::Entity>,
        viewer: &Viewer<G>,
        number: usize,
        due: u64,
    ) -> Page {
        let block = view.members.blocks[number];
        let roused =
            self.replicas.woken.after(view.refreshed, view.members.slots_of(number), due & block.resting);
        each(number, roused).for_each(|member| view.rouse(member));
        let confirming =
            if view.audited && view.snapshots % CONFIRM_PERIOD == 0 { due & block.resting } else { 0 };

        let slots = view.members.slots_of(number);
        let active = due & !block.resting;
        if active | roused | confirming == 0 {
            return Page::default();
        }
        let plain = active & !those(|index| active >> index & 1 == 1 && !viewer.can_see(slots[index]));
        let has_baseline = if self.plan.default_age > 0 { u64::MAX } else { 0 };
        let current = plain & block.current & has_baseline & !(block.overdue | block.paced());
        let mut listed =
            self.look_up(Form::Delta { age: self.plan.default_age }, viewer, slots, number, current);
        let mut untracked = 0;
        if plain & block.settled != 0 {
            for (ring, members) in (1..self.settings.rings.len()).zip(block.outer) {
                let form = Form::Moved { dropped: self.settings.rings[ring].dropped_bits() };
                untracked |= self.look_up(form, viewer, slots, number, plain & block.settled & members);
            }
            listed |= untracked;
        }
        let unusual = (active | roused | confirming) & !listed;
        for member in each(number, unusual) {
            view.members.prefetch_details(member);
            self.replicas.prefetch(slots[member % 64]);
        }
        Page { listed, confirmed: 0, untracked, unusual }
    }

    /// Gives the `members` of block `number` their codes in a routine `form`. Returns those that have one.
    #[inline]
    fn look_up(
        &mut self,
        form: Form,
        viewer: &Viewer<G>,
        slots: &[Slot; 64],
        number: usize,
        members: u64,
    ) -> u64 {
        let codes = &mut self.plan.codes[number];
        if members == 0 || gather(codes, self.codes.table(form, members.count_ones()), slots, members) {
            return members;
        }
        let source = Source { layout: &self.layout, replicas: &self.replicas, tick: self.tick };
        let unready =
            each(0, members).fold(0, |all, index| all | u64::from(!codes[index % 64].is_ready()) << index);
        each(0, unready).fold(members, |members, index| {
            let slot = slots[index];
            codes[index] = self.codes.get(&source, form, slot, viewer.shard.store().record(slot));
            members & !(u64::from(!codes[index].is_ready()) << index)
        })
    }

    /// Notes that the planned members are being sent. Returns the longest that any member has waited.
    fn note_service(&self, view: &mut View<G::Entity>) -> u64 {
        let (members, tick) = (&mut view.members, self.tick);
        let is_silent = self.plan.pages.iter().all(|page| page.listed == 0);
        let mut longest = if is_silent || view.previous == NEVER { 0 } else { tick.since(view.previous) };
        for (number, page) in self.plan.pages.iter().enumerate() {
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
