//! The server's half of desync detection: judging a client's check against the shard's history.
//!
//! A check is judged only if no later packet of that client has been opened. The client then had all that the view
//! counts as acknowledged, so nothing here is a guess: whatever cannot be known is passed over.

use arrayvec::ArrayVec;
use tickmesh_bits::{BitReader, Malformed};
use tickmesh_sim::engine::Shard;
use tickmesh_sim::schema::Part;
use tickmesh_sim::{EntityId, Game, Tick, Vec3};

use super::View;
use super::members::bit;
use super::replicas::Replicas;
use crate::codec::check::{
    Check, DumpRequest, Held, OWN, Sighting, StateDump, as_owned, coarse_row, member_hash, part_hash,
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
    pub expected: StateDump<E>,
    /// What to ask the client.
    pub dump_request: DumpRequest,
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

/// See [`Replicator::verify`](super::Replicator::verify).
#[expect(clippy::type_complexity, reason = "a pair that its one caller takes apart")]
pub fn verify<G: Game>(
    replicas: &Replicas,
    view: &mut View<G::Entity>,
    (shard, avatar): (&Shard<G>, EntityId),
    check: BitReader,
) -> Result<(u32, Option<Discrepancy<G::Entity>>), Malformed> {
    let check = Check::read(&replicas.layout, replicas.tick, check)?;
    // In the middle of a tick, the history and the view do not go together.
    if replicas.tick != shard.tick() || check.tick > view.previous {
        return Ok((0, None));
    }
    let dump_request = DumpRequest { serial: check.serial, members: ArrayVec::new() };
    let mut found = Discrepancy { tick: check.tick, entities: 0, expected: StateDump::new(), dump_request };
    let mut note = |member: u16, expected: &dyn Fn() -> Option<Sighting<G::Entity>>| {
        found.entities += 1;
        if found.dump_request.members.try_push(member).is_ok() {
            found.expected.extend(expected());
        }
    };
    for (part, hash) in [Part::Own, Part::OwnCold].into_iter().zip(check.own).filter(|_| check.block == 0) {
        if let Some(own) = view.own.acknowledged(part).filter(|&own| part_hash(own, part) != hash) {
            note(OWN, &|| Some(Sighting { id: avatar, state: as_owned(own), stride: Vec3::ZERO }));
            break;
        }
    }
    let (mut judged, mut phantoms) = (0, 0);
    for (member, held) in (check.block * 64..).zip(check.members) {
        match judge(replicas, view, &check, member, held) {
            Finding::Unknown => continue,
            Finding::Agrees => {}
            Finding::Phantom => {
                phantoms |= bit(member);
                note(member as u16, &|| None);
            }
            Finding::Differs(tick) => {
                let dropped = held.map_or(0, |held| held.dropped.into());
                note(member as u16, &|| Some(expect(replicas, view, shard, member, tick, dropped)));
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
fn judge<E>(
    replicas: &Replicas,
    view: &View<E>,
    check: &Check,
    member: usize,
    held: Option<Held>,
) -> Finding {
    let block = view.members.blocks.get(member / 64).filter(|block| block.used & bit(member) != 0);
    let Some(block) = block else { return held.map_or(Finding::Unknown, |_| Finding::Phantom) };
    let (slot, acked) = (view.members.slots[member], view.members.acked(member));
    let ages = replicas.layout.ages();
    let (replica, changed) = (&replicas.details[slot.index()], replicas.changed[slot.index()]);
    let is_in_flux = (block.spawning | block.removing) & bit(member) != 0;
    if is_in_flux || replicas.since[slot.index()] > acked || replica.cold_changed > acked {
        return Finding::Unknown;
    }
    let Some(held) = held else { return Finding::Differs(replicas.tick) };
    // The client's state is right up to the tick that it acknowledged, even if no snapshot since has repeated it.
    let tick = check.tick.back(held.age.into()).max(acked);
    let is_in_history =
        (u64::from(held.age) < ages || check.tick.since(acked) < ages) && replicas.tick.since(tick) < ages;
    if !is_in_history && changed > acked {
        return Finding::Unknown;
    }
    let row = coarse_row(replicas.row(slot, tick), held.dropped.into());
    let expected = member_hash(check.serial, view.members.details[member].id, replica.cold_hash, row);
    if expected == held.hash { Finding::Agrees } else { Finding::Differs(tick) }
}

#[cold]
fn expect<G: Game>(
    replicas: &Replicas,
    view: &View<G::Entity>,
    shard: &Shard<G>,
    member: usize,
    tick: Tick,
    dropped: u32,
) -> Sighting<G::Entity> {
    let slot = view.members.slots[member];
    let (record, row) = (shard.store().record(slot), coarse_row(replicas.row(slot, tick), dropped));
    let (mut state, row) = (as_seen(&record.state, POSITION_FRACTION_BITS), row.collect::<Vec<_>>());
    restore(&mut state, &row).expect("the row came from a state of this kind");
    Sighting { id: record.id, state, stride: replicas.layout.stride_of(&row) }
}
