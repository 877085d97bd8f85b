//! Writing the planned snapshot into datagrams.

use tickmesh_sim::engine::{Shard, Slot};
use tickmesh_sim::schema::Part;
use tickmesh_sim::{Game, State};
use tickmesh_wire::bits::{BitSink, BitWriter};

use super::flights::Flight;
use super::members::bit;
use super::plan::Item;
use super::{Replicator, View};
use crate::codec::row::{audit_term, own_audit_term};
use crate::codec::snapshot::{Header, Operation, SKIP_ORDER, mark_last};

/// The most that a header takes, with feedback, the avatar's flags, the end mark and an audit hash.
const FRAME_BITS: usize = 112;
/// The most that one skip, the end mark and an audit hash take.
const RESERVE_BITS: usize = 2 + 26 + 7 + 32;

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

        let first_block = items.first().map_or(0, |item| item.member / 64);
        let blocks = items.last().map_or(0, |item| item.member / 64 + 1 - first_block);
        self.plan.masks.clear();
        self.plan.masks.resize(blocks.into(), 0);
        for item in items.iter().filter(|item| !view.audited || !item.prefix.is(Operation::Confirm)) {
            self.plan.masks[usize::from(item.member / 64 - first_block)] |= bit(item.member.into());
        }
        let flight = Flight { sequence, tick: self.tick, blocks, first_block, own: part == 0 };
        view.members.flights.push(flight, &self.plan.masks);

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
        let mut next = 0;
        for (count, item) in items.iter().enumerate() {
            if item.bits() + RESERVE_BITS > out.room() {
                return count;
            }
            if item.member != next {
                Operation::Skip.write(out);
                out.put_golomb((item.member - next - 1).into(), SKIP_ORDER);
            }
            next = item.member + 1;
            match item.code.as_inline() {
                Some((value, bits)) if item.prefix.bits == 1 => out.put(value << 1 | 1, bits + 1),
                _ => {
                    out.put(item.prefix.value.into(), item.prefix.bits.into());
                    self.codes.write(item.code, out);
                }
            }
        }
        items.len()
    }

    fn audit(&self, view: &View<G::Entity>, shard: &Shard<G>, items: &[Item]) -> u32 {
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
