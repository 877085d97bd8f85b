//! Writing the planned snapshot into datagrams.

use tickmesh_sim::engine::{Shard, Slot};
use tickmesh_sim::schema::Part;
use tickmesh_sim::{Game, State};
use tickmesh_wire::bits::{BitSink, BitWriter};
use tickmesh_wire::cache::prefetch;

use super::plan::Item;
use super::{Replicator, View};
use crate::codec::row::{audit_term, own_audit_term};
use crate::codec::snapshot::{Header, Operation, SKIP_ORDER, mark_last};

/// The most that a header takes, with feedback, the avatar's flags, the end mark and an audit hash.
const FRAME_BITS: usize = 112;
/// The most that one skip, the end mark and an audit hash take.
const RESERVE_BITS: usize = 2 + 26 + 7 + 32;

/// The bits and the length of skipping each number of members, as far as nearly all skips go.
static SKIPS: [(u16, u8); 64] = {
    let (mut skips, mut gap) = ([(0, 0); 64], 1);
    while gap < 63 {
        let biased = gap as u16 - 1 + (1 << SKIP_ORDER);
        let (top, zeros) = (biased.ilog2(), biased.ilog2() - SKIP_ORDER);
        let golomb = 1 << zeros | (biased - (1 << top)) << (zeros + 1);
        skips[gap] = (golomb << 2 | 1 << Operation::Skip as u32, (2 + zeros + 1 + top) as u8);
        gap += 1;
    }
    skips[63] = (0, u8::MAX);
    skips
};

/// Writes the leading items that each fit in one word with their skip, and returns how many they were.
#[inline(never)]
fn write_short_items(items: &[Item], next: &mut u16, out: &mut BitWriter) -> usize {
    let mut expected = *next;
    let count = out.put_run(
        items.iter().map(|item| {
            let (skip, skip_bits) = SKIPS[usize::from(item.member.wrapping_sub(expected).min(63))];
            let head = u64::from(skip) | u64::from(item.prefix.value).wrapping_shl(skip_bits.into());
            let head_bits = u32::from(skip_bits) + u32::from(item.prefix.bits);
            let (code, code_bits) = item.code.as_word();
            expected = item.member + 1;
            (head | code.wrapping_shl(head_bits), head_bits + code_bits)
        }),
        RESERVE_BITS / 8,
    );
    *next = items[..count].last().map_or(*next, |item| item.member + 1);
    count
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
        self.plan.parts > 0 && self.plan.written == self.plan.items.len()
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

        let first = self.plan.written;
        self.plan.written += self.write_items(&self.plan.items[first..], &mut writer);
        let items = &self.plan.items[first..self.plan.written];
        Operation::End.write(&mut writer);
        if view.audited {
            let own = if part == 0 { own_audit_term(avatar) } else { 0 };
            writer.put(self.audit(view, shard, items).wrapping_add(own).into(), 32);
        }
        let length = writer.finish().expect("the caller leaves room for the head, and items are measured");

        let span = items
            .first()
            .zip(items.last())
            .map(|(first, last)| usize::from(first.member)..=last.member.into());
        view.members.flights.push(sequence, self.tick, part == 0, span, &self.plan.masks);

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

    /// Writes as many of `items` as fit, and returns how many.
    #[inline]
    fn write_items(&self, items: &[Item], out: &mut BitWriter) -> usize {
        let (mut count, mut next) = (0, 0);
        loop {
            count += write_short_items(&items[count..], &mut next, out);
            let Some(item) = items.get(count).filter(|item| item.bits() + RESERVE_BITS <= out.room()) else {
                return count;
            };
            if item.member != next {
                Operation::Skip.write(out);
                out.put_golomb((item.member - next - 1).into(), SKIP_ORDER);
            }
            out.put(item.prefix.value.into(), item.prefix.bits.into());
            self.codes.write(item.code, out);
            (count, next) = (count + 1, item.member + 1);
        }
    }

    fn audit(&self, view: &View<G::Entity>, shard: &Shard<G>, items: &[Item]) -> u32 {
        for item in items {
            prefetch(shard.store().record(view.members.slots[usize::from(item.member)]));
        }
        let terms = items.iter().filter(|item| !item.prefix.is(Operation::Remove)).map(|item| {
            let member = usize::from(item.member);
            let record = shard.store().record(view.members.slots[member]);
            let ring = &self.settings.rings[usize::from(view.members.details[member].ring)];
            let dropped = if item.prefix.is(Operation::Confirm) { 0 } else { ring.dropped_bits() };
            audit_term(record.id, &record.state, dropped)
        });
        terms.fold(0, u32::wrapping_add)
    }
}
