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
    Check, DumpRequest, Held, OWN, Sighting, StateDump, as_owned, member_hash, part_hash,
};
use crate::codec::row::{Form, Row, STRIDE, as_seen, restore, vector};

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
    /// The client should have this row.
    Differs(Row),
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
    if replicas.tick != shard.tick() || check.tick > view.tick() {
        return Ok((0, None));
    }
    let dump_request = DumpRequest { serial: check.serial, members: ArrayVec::new() };
    let mut found = Discrepancy { tick: check.tick, entities: 0, expected: StateDump::new(), dump_request };
    let mut note = |member: u32, expected: &dyn Fn() -> Option<Sighting<G::Entity>>| {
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
                note(member as u32, &|| None);
            }
            Finding::Differs(row) => note(member as u32, &|| {
                let record = shard.store().record(view.members.slot(member));
                let mut state = as_seen(&record.state, Form::FULL_BITS);
                // A client can name a tick at which the history holds a row of the slot's last entity.
                restore(&mut state, &row).ok()?;
                Some(Sighting { id: record.id, state, stride: vector(&row[STRIDE..]) })
            }),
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
    let (members, layout, now) = (&view.members, &replicas.layout, replicas.tick);
    let block = members.blocks.get(member / 64).filter(|block| block.used() & bit(member) != 0);
    let Some(block) = block else { return held.map_or(Finding::Unknown, |_| Finding::Phantom) };
    let (key, details) = (members.keys[member], &members.details[member]);
    let replica = &replicas.details[key.slot().index()];
    let is_in_flux = (!block.settled | block.overdue | block.lost) & bit(member) != 0;
    if is_in_flux || replica.is_dormant || replica.upset > details.acked.get(now) {
        return Finding::Unknown;
    }
    let kind = &layout.kinds[usize::from(replica.kind)];
    let newest = replicas.renewals.row(key, kind, replicas.row(key.slot()));
    let Some(held) = held else { return Finding::Differs(newest) };
    let agrees = |origin, row: &Row| {
        member_hash(check.serial, details.id, replica.cold_hash, origin, row) == held.hash
    };
    if agrees(replicas.renewals.anchor(key).origin, &newest) {
        return Finding::Agrees;
    }

    // The client must have the anchor once that is acknowledged. Until then, it may have an earlier one.
    let resolved = members.resolved();
    let resolved =
        resolved.near.min(if view.falloff.is_paced && key.level() > 1 { resolved.far } else { Tick::NEVER });
    if now.back(replicas.renewals.age(key).into()).max(details.served.get(now)) <= resolved {
        return Finding::Differs(newest);
    }
    let origin = check.tick.back(held.age.into());
    if now.since(origin) + 1 >= layout.ages() || origin < replica.since || !held.is_moving {
        return Finding::Unknown;
    }
    let mut row =
        Row::try_from(replicas.renewals.past_row(layout, key.slot(), origin)).expect("no row is longer");
    layout.round(kind, held.form, &mut row);
    if agrees(origin, &row) { Finding::Agrees } else { Finding::Differs(row) }
}
