//! Writing the planned snapshot into datagrams.

use std::ops::Range;

use tickmesh_sim::engine::{Shard, Slot};
use tickmesh_sim::schema::Part;
use tickmesh_sim::{Game, State};
use tickmesh_wire::bits::{BitSink, BitWriter};
use tickmesh_wire::cache::prefetch;

use super::code::{Code, SKIPS};
use super::members::{bit, each};
use super::plan::Page;
use super::{Replicator, View};
use crate::codec::row::{audit_term, own_audit_term};
use crate::codec::snapshot::{Header, Operation, mark_last};

/// The most that a header takes, with feedback, the avatar's flags, the end mark and an audit hash.
const FRAME_BITS: usize = 112;
/// What the end mark and an audit hash take.
const RESERVE_BYTES: usize = 5;

/// Writes the codes of a block's `members`, after skipping `lead` others. Returns those that did not fit.
#[inline(never)]
fn write_page(codes: &mut [Code; 64], members: u64, lead: usize, spill: &[u8], out: &mut BitWriter) -> u64 {
    // A skip is put in the place of the first member that it skips, so that one loop writes both.
    let gaps = members << 1 & !members & u64::MAX >> members.leading_zeros();
    for gap in each(0, gaps) {
        codes[gap % 64] = SKIPS[(members >> gap).trailing_zeros() as usize % 64];
    }
    out.run(RESERVE_BYTES, |run| {
        let mut left = members | gaps;
        if Code::skip(lead).append(spill, run) {
            while left != 0 && codes[left.trailing_zeros() as usize % 64].append(spill, run) {
                left &= left - 1;
            }
        }
        left & members
    })
}

/// Counts bits without storing them.
struct Tally(usize);

impl BitSink for Tally {
    #[inline]
    fn put(&mut self, _: u64, bits: u32) {
        self.0 += bits as usize;
    }
}

impl<G: Game> Replicator<G> {
    /// The least room, in bytes, that the next call to [`Replicator::write`] must be given.
    pub fn least_room(&self) -> usize {
        self.plan.head_bits.div_ceil(8)
    }

    /// Whether every datagram of the planned snapshot has been written.
    pub fn is_written(&self) -> bool {
        self.plan.unwritten.is_none()
    }

    /// Writes the next datagram's body, which will be sent as `sequence`, and returns its length.
    ///
    /// After the first, `out` must be a whole datagram's body, or a large entity would never fit.
    pub fn write(
        &mut self,
        view: &mut View<G::Entity>,
        shard: &Shard<G>,
        slot: Slot,
        sequence: u64,
        out: &mut [u8],
    ) -> usize {
        let (part, avatar) = (self.plan.parts, &shard.store().record(slot).state);
        let mut writer = BitWriter::new(out);
        let header = Header {
            last: false,
            tick: self.tick,
            part,
            default_age: self.plan.default_age,
            audited: view.audited,
        };
        header.write(&self.layout, &mut writer);
        if part == 0 {
            self.plan.feedback.write(&mut writer);
            self.write_avatar(avatar, &mut writer);
        }

        let span = self.write_members(&mut writer);
        Operation::End.write(&mut writer);
        if view.audited {
            let own = if part == 0 { own_audit_term(avatar) } else { 0 };
            writer.put(self.audit(view, shard, span.clone()).wrapping_add(own).into(), 32);
        }
        let length =
            writer.finish().expect("the caller leaves room for the head, and a run leaves room for the end");

        view.members.flights.push(
            sequence,
            self.tick,
            part == 0,
            span,
            self.plan.pages.iter().map(Page::carried),
        );

        self.plan.parts += 1;
        if self.is_written() {
            mark_last(out);
        }
        length
    }

    pub(super) fn head_bits(&self, avatar: &G::Entity) -> usize {
        let mut tally = Tally(FRAME_BITS);
        self.write_avatar(avatar, &mut tally);
        tally.0
    }

    #[inline]
    fn write_avatar(&self, avatar: &G::Entity, out: &mut impl BitSink) {
        out.put_bool(self.plan.own.is_some());
        if let Some(cold) = self.plan.own {
            out.put(avatar.kind() as u64, self.layout.kind_bits);
            out.put_bool(cold);
            if cold {
                avatar.pack_part(Part::OwnCold, out);
            }
            avatar.pack_part(Part::Own, out);
        }
    }

    /// Writes as many of the unwritten members as fit, and returns the span of their numbers.
    #[inline]
    fn write_members(&mut self, out: &mut BitWriter) -> Range<usize> {
        let (plan, spill) = (&mut self.plan, self.codes.spill());
        let (first, mut next) = (plan.unwritten.take().expect("the snapshot is not all written"), 0);
        for number in first / 64..plan.pages.len() {
            let members = plan.pages[number].listed & u64::MAX << first.saturating_sub(number * 64);
            let Some(start) = each(number, members).next() else { continue };
            let left = write_page(&mut plan.codes[number], members, start - next, spill, out);
            if let Some(end) = each(number, left).next() {
                plan.unwritten = Some(end);
                return first..end;
            }
            next = number * 64 + 64 - members.leading_zeros() as usize;
        }
        first..next
    }

    fn audit(&self, view: &View<G::Entity>, shard: &Shard<G>, span: Range<usize>) -> u32 {
        let is_state = |member: &usize| view.members.blocks[member / 64].removing & bit(*member) == 0;
        let members = || self.plan.listed().filter(|member| span.contains(member)).filter(is_state);
        members().for_each(|member| prefetch(shard.store().record(view.members.slots[member])));
        let terms = members().map(|member| {
            let record = shard.store().record(view.members.slots[member]);
            let ring = &self.settings.rings[view.members.blocks[member / 64].ring(member)];
            let is_confirmed = self.plan.pages[member / 64].confirmed & bit(member) != 0;
            audit_term(record.id, &record.state, if is_confirmed { 0 } else { ring.dropped_bits() })
        });
        terms.fold(0, u32::wrapping_add)
    }
}
