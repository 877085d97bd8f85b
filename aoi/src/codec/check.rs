//! A client's report of what it holds of one block of its view, and what follows if the server disagrees.
//!
//! ```text
//! check   1, serial (8), block (7), the newest tick (low 16 bits), in block 0: the avatar's two hashes,
//!         then for each of 64 members: held?[as the one before?[else age, dropped bits (3)], hash]
//! ```
//!
//! Each member has a hash of its own, since by the time that a check arrives some always have come or gone.

use arrayvec::ArrayVec;
use tickmesh_bits::{BitBuffer, BitReader, BitSink, Malformed};
use tickmesh_sim::engine::BitHasher;
use tickmesh_sim::schema::Part;
use tickmesh_sim::{Data, EntityId, State, Tick, Vec3};

use super::expand;
use super::row::{LANES, Layout, POSITION_FRACTION_BITS, coarsen};
use super::snapshot::MAX_MEMBERS;

const HASH_BITS: u32 = 12;
const BLOCK_BITS: u32 = (MAX_MEMBERS / 64).ilog2();
const DROPPED_BITS: u32 = 3;

/// The most bytes that a check takes.
pub const MAX_CHECK_BYTES: usize = 224;
/// The most entities of one desync whose states are saved.
pub const MAX_SUSPECTS: usize = 4;
/// Stands for the client's own avatar among members.
pub const OWN: u16 = u16::MAX;

/// What a client holds of one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Held {
    /// Ticks from its newest state to the check's tick, as far as the history goes.
    pub age: u16,
    pub dropped: u8,
    pub hash: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub serial: u8,
    pub block: usize,
    pub tick: Tick,
    /// In block 0.
    pub own: [u16; 2],
    pub members: [Option<Held>; 64],
}

impl Check {
    pub fn write(&self, layout: &Layout, out: &mut impl BitSink) {
        out.put(1 | u64::from(self.serial) << 1, 9);
        out.put(self.block as u64, BLOCK_BITS);
        out.put(self.tick.0 & 0xffff, 16);
        self.own.iter().filter(|_| self.block == 0).for_each(|&hash| out.put(hash.into(), HASH_BITS));
        let mut before = (0, 0);
        for held in &self.members {
            out.put_bool(held.is_some());
            let Some(Held { age, dropped, hash }) = *held else { continue };
            let is_as_before = std::mem::replace(&mut before, (age, dropped)) == (age, dropped);
            out.put_bool(is_as_before);
            if !is_as_before {
                out.put(age.into(), layout.age_bits + 1);
                out.put(dropped.into(), DROPPED_BITS);
            }
            out.put(hash.into(), HASH_BITS);
        }
    }

    /// Reads what follows the leading bit. `near` supplies the high bits of the tick.
    pub fn read(layout: &Layout, near: Tick, mut input: BitReader) -> Result<Self, Malformed> {
        let (serial, block) = (input.take(8)? as u8, input.take(BLOCK_BITS)? as usize);
        let tick = Tick(expand(input.take(16)?, near.0));
        let mut check = Self { serial, block, tick, own: [0; 2], members: [None; 64] };
        for hash in check.own.iter_mut().filter(|_| block == 0) {
            *hash = input.take(HASH_BITS)? as u16;
        }
        let (mut age, mut dropped) = (0, 0);
        for held in &mut check.members {
            if input.take_bool()? {
                if !input.take_bool()? {
                    (age, dropped) =
                        (input.take(layout.age_bits + 1)? as u16, input.take(DROPPED_BITS)? as u8);
                }
                if u32::from(dropped) > POSITION_FRACTION_BITS || u64::from(age) > layout.ages() {
                    return Err(Malformed);
                }
                *held = Some(Held { age, dropped, hash: input.take(HASH_BITS)? as u16 });
            }
        }
        input.finish().map(|()| check)
    }
}

pub fn part_hash(state: &impl State, part: Part) -> u16 {
    let mut hasher = BitHasher::labelled(state.kind() as u64);
    state.pack_part(part, &mut hasher);
    hasher.finish() as u16 >> (16 - HASH_BITS)
}

/// `row` as a client has it when its positions lack `dropped` bits.
#[inline]
pub fn coarse_row(row: &[u32], dropped: u32) -> impl Iterator<Item = u32> {
    let motion = row[..LANES].iter().map(move |&value| (coarsen(value, dropped) << dropped).cast_unsigned());
    motion.chain(row[LANES..].iter().copied())
}

/// The hash of a member, from its id, the hash of its cold part, and its row. The serial salts it, so that two
/// states which collide in one check do not in the next.
#[inline]
pub fn member_hash(serial: u8, id: EntityId, cold: u16, row: impl Iterator<Item = u32>) -> u16 {
    let absorb =
        |hash: u64, word: u32| (hash.rotate_left(29) ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (absorb(row.fold(absorb(id.0, u32::from(serial) << 16 | u32::from(cold)), absorb), 0) >> (64 - HASH_BITS))
        as u16
}

/// The server's request for the states behind a check that it disagrees with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DumpRequest {
    pub(crate) serial: u8,
    pub(crate) members: ArrayVec<u16, MAX_SUSPECTS>,
}

impl DumpRequest {
    pub(crate) fn write(&self, out: &mut impl BitSink) {
        [self.serial, self.members.len() as u8].pack(out);
        self.members.iter().for_each(|member| member.pack(out));
    }

    pub(crate) fn read(input: &mut BitReader) -> Result<Self, Malformed> {
        let serial = u8::unpack(input)?;
        Ok(Self { serial, members: read_list(input, u16::unpack)? })
    }
}

/// An entity as one end of a connection had it. Fields that the client is not sent have their defaults.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting<E> {
    /// Its id.
    pub id: EntityId,
    /// Its state.
    pub state: E,
    /// Its movement in a tick, from which the next update is reckoned.
    pub stride: Vec3,
}

/// What one end had of the entities that a desync is about.
pub type StateDump<E> = ArrayVec<Sighting<E>, MAX_SUSPECTS>;

/// The most bytes that a client's state dump takes as a message.
pub const fn max_dump_bytes<E: State>() -> usize {
    (E::MAX_BITS / 8).saturating_add(26).saturating_mul(MAX_SUSPECTS).saturating_add(3)
}

pub fn write_dump<E: State>(dump: &StateDump<E>, out: &mut impl BitSink) {
    (dump.len() as u8).pack(out);
    for Sighting { id, state, stride } in dump {
        id.pack(out);
        write_owned(state, out);
        stride.pack(out);
    }
}

pub fn read_dump<E: State>(input: &mut BitReader) -> Result<StateDump<E>, Malformed> {
    read_list(input, |input| {
        Ok(Sighting { id: Data::unpack(input)?, state: read_owned(input)?, stride: Data::unpack(input)? })
    })
}

fn read_list<T>(
    input: &mut BitReader,
    read: impl Fn(&mut BitReader) -> Result<T, Malformed>,
) -> Result<ArrayVec<T, MAX_SUSPECTS>, Malformed> {
    let count =
        Some(u8::unpack(input)?).filter(|&count| usize::from(count) <= MAX_SUSPECTS).ok_or(Malformed)?;
    (0..count).map(|_| read(input)).collect()
}

/// Writes the kind, and the fields that an owner gets in snapshots. A build with other `unsent` fields can read it.
pub fn write_owned<E: State>(state: &E, out: &mut impl BitSink) {
    (state.kind() as u16).pack(out);
    [Part::OwnCold, Part::Own].into_iter().for_each(|part| state.pack_part(part, out));
}

pub fn read_owned<E: State>(input: &mut BitReader) -> Result<E, Malformed> {
    let mut state = E::blank(u16::unpack(input)?.into()).ok_or(Malformed)?;
    [Part::OwnCold, Part::Own].into_iter().try_for_each(|part| state.unpack_part(part, input)).map(|()| state)
}

/// The avatar with only the fields that its own client is sent in snapshots.
pub fn as_owned<E: State>(avatar: &E) -> E {
    let mut bits = BitBuffer::default();
    write_owned(avatar, &mut bits);
    read_owned(&mut BitReader::new(bits.bytes())).expect("a state reads back what it wrote")
}
