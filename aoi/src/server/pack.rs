//! Writing the planned snapshot into datagrams.

use std::ops::Range;

use tickmesh_bits::{BitSink, BitWriter};
use tickmesh_sim::schema::Part;
use tickmesh_sim::{Game, State};

use super::code::{Code, SKIPS};
use super::members::{bit, each};
use super::plan::{Page, Plan};
use super::{View, Viewer};
use crate::codec::row::{Layout, audit_term, own_audit_term};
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
struct BitCount(usize);

impl BitSink for BitCount {
    #[inline]
    fn put(&mut self, _: u64, bits: u32) {
        self.0 += bits as usize;
    }
}

/// See [`Replicator::write`](super::Replicator::write).
#[inline]
pub fn write<G: Game>(
    plan: &mut Plan,
    view: &mut View<G::Entity>,
    viewer: &Viewer<G>,
    spill: &[u8],
    sequence: u64,
    out: &mut [u8],
) -> usize {
    let (part, avatar, layout, tick) =
        (plan.parts, viewer.state, &viewer.replicas.layout, viewer.replicas.tick);
    let mut writer = BitWriter::new(out);
    let header = Header { last: false, tick, part, default_age: plan.default_age, audited: view.audited };
    header.write(layout, &mut writer);
    if part == 0 {
        plan.feedback.write(&mut writer);
        write_avatar(layout, avatar, plan.own, &mut writer);
    }

    let span = write_members(plan, spill, &mut writer);
    Operation::End.write(&mut writer);
    if view.audited {
        let own = if part == 0 { own_audit_term(avatar) } else { 0 };
        writer.put(audit(plan, view, viewer, span.clone()).wrapping_add(own).into(), 32);
    }
    let length =
        writer.finish().expect("the caller leaves room for the head, and a run leaves room for the end");

    view.members.flights.push(sequence, tick, part == 0, span, plan.pages.iter().map(Page::carried));

    plan.parts += 1;
    if plan.unwritten.is_none() {
        mark_last(out);
    }
    length
}

/// The most that the header and the avatar take.
pub fn head_bits(layout: &Layout, avatar: &impl State, own: Option<bool>) -> usize {
    let mut count = BitCount(FRAME_BITS);
    write_avatar(layout, avatar, own, &mut count);
    count.0
}

#[inline]
fn write_avatar(layout: &Layout, avatar: &impl State, own: Option<bool>, out: &mut impl BitSink) {
    out.put_bool(own.is_some());
    if let Some(cold) = own {
        out.put(avatar.kind() as u64, layout.kind_bits);
        out.put_bool(cold);
        if cold {
            avatar.pack_part(Part::OwnCold, out);
        }
        avatar.pack_part(Part::Own, out);
    }
}

/// Writes as many of the unwritten members as fit, and returns the span of their numbers.
#[inline]
fn write_members(plan: &mut Plan, spill: &[u8], out: &mut BitWriter) -> Range<usize> {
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
    // The last datagram also stands for the unchanged members after its last code.
    let last = plan.pages.iter().rposition(|page| page.unchanged != 0);
    first..last.map_or(next, |number| next.max(64 * (number + 1)))
}

fn audit<G: Game>(plan: &Plan, view: &View<G::Entity>, viewer: &Viewer<G>, span: Range<usize>) -> u32 {
    let is_state = |member: &usize| view.members.blocks[member / 64].removing & bit(*member) == 0;
    let members = plan.listed().filter(|member| span.contains(member)).filter(is_state);
    let terms = members.map(|member| {
        let record = viewer.store.record(view.members.slots[member]);
        let ring = &viewer.settings.rings[view.members.blocks[member / 64].ring(member)];
        let is_confirmed = plan.pages[member / 64].confirmed & bit(member) != 0;
        audit_term(record.id, &record.state, if is_confirmed { 0 } else { ring.dropped_bits() })
    });
    terms.fold(0, u32::wrapping_add)
}
