//! Fields with a tier. They travel as reliable messages, so each is a change to what the one before left.
//!
//! ```text
//! tag (4), id (64), tiers (8), if any: anew?[kind (16)], for each field of those tiers: changed?[the change]
//! ```
//!
//! Without tiers, the client forgets the entity's. For the id zero, it forgets all but its avatar's.

use tickmesh_bits::{BitReader, BitSink, Malformed};
use tickmesh_sim::engine::IdMap;
use tickmesh_sim::{Data, EntityId, State};

use super::notes::{LONG_TAG_BITS, PRIVATE_TAG};

pub const EVERY_ENTITY: EntityId = EntityId(0);

pub fn write_forget(id: EntityId, out: &mut impl BitSink) {
    write_head(id, 0, out);
}

/// Writes the `tiers` of `state` for a client that has those of `old`.
pub fn write_change<E: State>(id: EntityId, tiers: u8, state: &E, old: Option<&E>, out: &mut impl BitSink) {
    write_head(id, tiers, out);
    old.is_none().then_some(state.kind() as u16).pack(out);
    match old {
        Some(old) => state.pack_tiers(old, tiers, out),
        None => state.pack_tiers(&E::blank(state.kind()).expect("its kind exists"), tiers, out),
    }
}

fn write_head(id: EntityId, tiers: u8, out: &mut impl BitSink) {
    out.put(PRIVATE_TAG, LONG_TAG_BITS);
    id.pack(out);
    tiers.pack(out);
}

/// Applies a message to what the client of `avatar` has.
pub fn apply<E: State>(message: &[u8], avatar: EntityId, held: &mut IdMap<E>) -> Result<(), Malformed> {
    let mut input = BitReader::new(message);
    input.take(LONG_TAG_BITS)?;
    match (EntityId::unpack(&mut input)?, u8::unpack(&mut input)?) {
        (EVERY_ENTITY, 0) => held.retain(|&id, _| id == avatar),
        (id, 0) => drop(held.remove(&id)),
        (id, tiers) => {
            if let Some(kind) = Option::<u16>::unpack(&mut input)? {
                held.insert(id, E::blank(kind.into()).ok_or(Malformed)?);
            }
            held.get_mut(&id).ok_or(Malformed)?.unpack_tiers(tiers, &mut input)?;
        }
    }
    input.finish()
}
