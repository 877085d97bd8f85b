//! The server's half of desync detection: judging a client's check against the shard's history.
//!
//! A check is judged only if no later packet of that client has been opened. The client then had all that the view
//! counts as acknowledged, so nothing here is a guess: whatever cannot be known is passed over.

use arrayvec::ArrayVec;
use tickmesh_sim::engine::Shard;
use tickmesh_sim::schema::Part;
use tickmesh_sim::{EntityId, Game, Tick, Vec3};
use tickmesh_wire::bits::{BitReader, Malformed};

use super::members::{bit, each};
use super::{Replicator, View};
use crate::codec::check::{
    Check, Held, Inquiry, OWN, Sighting, Testimony, as_owned, coarse_row, member_hash, part_hash,
};
use crate::codec::row::{POSITION_FRACTION_BITS, as_seen, restore};

/// A check that the server disagrees with.
#[derive(Clone, Debug)]
pub struct Discrepancy<E> {
    /// The client's newest tick when it wrote the check.
    pub tick: Tick,
    /// How many of the check's entities differ.
    pub entities: u32,
    /// What the client should have had of the first few.
    pub expected: Testimony<E>,
    /// What to ask the client.
    pub inquiry: Inquiry,
}

/// What can be said of one member of a check.
enum Finding {
    Agrees,
    Unknown,
    /// The client should not have it.
    Phantom,
    /// The client should have its state of that tick.
    Differs(Tick),
}

impl<G: Game> Replicator<G> {
    /// Judges the check that [`read_inputs`](crate::read_inputs) found. If it is wrong, the whole view will be sent
    /// anew. Also returns how many entities could be judged.
    ///
    /// # Errors
    /// If it cannot be read.
    #[expect(clippy::type_complexity, reason = "a pair that its one caller takes apart")]
    pub fn verify(
        &self,
        view: &mut View<G::Entity>,
        (shard, avatar): (&Shard<G>, EntityId),
        check: BitReader,
    ) -> Result<(u32, Option<Discrepancy<G::Entity>>), Malformed> {
        let check = Check::read(&self.layout, self.tick, check)?;
        // In the middle of a tick, the history and the view do not go together.
        if self.tick != shard.tick() || check.tick > view.previous {
            return Ok((0, None));
        }
        let inquiry = Inquiry { serial: check.serial, members: ArrayVec::new() };
        let mut found = Discrepancy { tick: check.tick, entities: 0, expected: Testimony::new(), inquiry };
        let mut note = |member: u16, expected: &dyn Fn() -> Option<Sighting<G::Entity>>| {
            found.entities += 1;
            if found.inquiry.members.try_push(member).is_ok() {
                found.expected.extend(expected());
            }
        };
        for (part, hash) in [Part::Own, Part::OwnCold].into_iter().zip(check.own).filter(|_| check.block == 0)
        {
            if let Some(own) = view.own.acknowledged(part).filter(|&own| part_hash(own, part) != hash) {
                note(OWN, &|| Some(Sighting { id: avatar, state: as_owned(own), stride: Vec3::ZERO }));
                break;
            }
        }
        if let Some(block) = view.members.blocks.get(check.block) {
            for member in each(check.block, block.present()) {
                self.replicas.prefetch(view.members.slots[member]);
                view.members.prefetch_details(member);
            }
        }
        let (mut judged, mut phantoms) = (0, 0);
        for (member, held) in (check.block * 64..).zip(check.members) {
            match self.judge(view, &check, member, held) {
                Finding::Unknown => continue,
                Finding::Agrees => {}
                Finding::Phantom => {
                    phantoms |= bit(member);
                    note(member as u16, &|| None);
                }
                Finding::Differs(tick) => {
                    let dropped = held.map_or(0, |held| held.dropped.into());
                    note(member as u16, &|| Some(self.expect(view, shard, member, tick, dropped)));
                }
            }
            judged += 1;
        }
        if found.entities > 0 {
            view.resync(check.block, phantoms);
        }
        Ok((judged, Some(found).filter(|found| found.entities > 0)))
    }

    #[inline]
    fn judge(&self, view: &View<G::Entity>, check: &Check, member: usize, held: Option<Held>) -> Finding {
        let block = view.members.blocks.get(member / 64).filter(|block| block.used & bit(member) != 0);
        let Some(block) = block else { return held.map_or(Finding::Unknown, |_| Finding::Phantom) };
        let (slot, acked) = (view.members.slots[member], view.members.acked(member));
        let (replicas, ages) = (&self.replicas, self.layout.ages());
        let (replica, changed) = (&replicas.details[slot.index()], replicas.changed[slot.index()]);
        let is_in_flux = (block.spawning | block.removing) & bit(member) != 0;
        if is_in_flux || replicas.since[slot.index()] > acked || replica.cold_changed > acked {
            return Finding::Unknown;
        }
        // The client's state is no older than the one that it acknowledged.
        let Some(held) = held.filter(|held| check.tick.back(held.age.into()) >= acked) else {
            return Finding::Differs(self.tick);
        };
        let tick = check.tick.back(held.age.into());
        let is_in_history = u64::from(held.age) < ages && self.tick.since(tick) < ages;
        if !is_in_history && changed > acked {
            return Finding::Unknown;
        }
        let row = coarse_row(replicas.row(slot, tick), held.dropped.into());
        let expected = member_hash(check.serial, view.members.details[member].id, replica.cold_hash, row);
        if expected == held.hash { Finding::Agrees } else { Finding::Differs(tick) }
    }

    #[cold]
    fn expect(
        &self,
        view: &View<G::Entity>,
        shard: &Shard<G>,
        member: usize,
        tick: Tick,
        dropped: u32,
    ) -> Sighting<G::Entity> {
        let slot = view.members.slots[member];
        let (record, row) = (shard.store().record(slot), coarse_row(self.replicas.row(slot, tick), dropped));
        let (mut state, row) = (as_seen(&record.state, POSITION_FRACTION_BITS), row.collect::<Vec<_>>());
        restore(&mut state, &row).expect("the row came from a state of this kind");
        Sighting { id: record.id, state, stride: self.layout.stride_of(&row) }
    }
}
