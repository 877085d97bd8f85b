//! A client's report of what it holds of one block of its view, and what follows if the server disagrees.
//!
//! ```text
//! check   serial (8), block (11), the newest tick (low 16 bits), in block 0: the avatar's two hashes,
//!         then for each of 64 members: held?[moving?[age, form (3)], hash]
//! ```
//!
//! Each member has a hash of its own, since by the time that a check arrives some always have come or gone.

use arrayvec::ArrayVec;
use tickmesh_bits::{BitBuffer, BitReader, BitSink, Malformed};
use tickmesh_sim::engine::BitHasher;
use tickmesh_sim::schema::Part;
use tickmesh_sim::{Data, EntityId, State, Tick, Vec3};

use super::expand;
use super::row::{Form, Layout, is_moving};
use super::snapshot::MAX_MEMBERS;

const HASH_BITS: u32 = 12;
const BLOCK_BITS: u32 = (MAX_MEMBERS / 64).ilog2();
const FORM_BITS: u32 = 3;

/// The most bytes that a check takes.
pub const MAX_CHECK_BYTES: usize = 208;
/// The most entities of one desync whose states are saved.
pub const MAX_SUSPECTS: usize = 4;
/// Stands for the client's own avatar among members.
pub const OWN: u32 = u32::MAX;

/// What a client holds of one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Held {
    /// Whether it is on its way. Only then are the next two sent.
    pub is_moving: bool,
    /// Ticks from its anchor to the check's tick, as far as the history goes.
    pub age: u16,
    pub form: Form,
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
        out.put(self.serial.into(), 8);
        out.put(self.block as u64, BLOCK_BITS);
        out.put(self.tick.0 & 0xffff, 16);
        self.own.iter().filter(|_| self.block == 0).for_each(|&hash| out.put(hash.into(), HASH_BITS));
        for held in &self.members {
            out.put_bool(held.is_some());
            let Some(Held { is_moving, age, form, hash }) = *held else { continue };
            out.put_bool(is_moving);
            if is_moving {
                out.put(u64::from(age).min(layout.ages() - 1), layout.age_bits);
                out.put(form as u64, FORM_BITS);
            }
            out.put(hash.into(), HASH_BITS);
        }
    }

    /// `near` supplies the high bits of the tick.
    pub fn read(layout: &Layout, near: Tick, mut input: BitReader) -> Result<Self, Malformed> {
        let (serial, block) = (input.take(8)? as u8, input.take(BLOCK_BITS)? as usize);
        let tick = Tick(expand(input.take(16)?, near.0));
        let mut check = Self { serial, block, tick, own: [0; 2], members: [None; 64] };
        for hash in check.own.iter_mut().filter(|_| block == 0) {
            *hash = input.take(HASH_BITS)? as u16;
        }
        for held in &mut check.members {
            if input.take_bool()? {
                let is_moving = input.take_bool()?;
                let (age, form) =
                    if is_moving { (input.take(layout.age_bits)?, input.take(FORM_BITS)?) } else { (0, 0) };
                let form = *Form::ALL.get(form as usize).ok_or(Malformed)?;
                *held = Some(Held { is_moving, age: age as u16, form, hash: input.take(HASH_BITS)? as u16 });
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

/// The hash of a member, from its id, the hash of its cold part, and its anchor. The serial salts it, so that two
/// states which collide in one check do not in the next.
#[inline]
pub fn member_hash(serial: u8, id: EntityId, cold: u16, origin: Tick, row: &[u32]) -> u16 {
    let absorb =
        |hash: u64, word: u32| (hash.rotate_left(29) ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let head = absorb(id.0, u32::from(serial) << 16 | u32::from(cold));
    let origin = if is_moving(row) { origin.0 as u32 } else { 0 };
    (absorb(row.iter().copied().fold(head, absorb), origin) >> (64 - HASH_BITS)) as u16
}

/// The server's request for the states behind a check that it disagrees with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DumpRequest {
    pub(crate) serial: u8,
    pub(crate) members: ArrayVec<u32, MAX_SUSPECTS>,
}

impl DumpRequest {
    pub(crate) fn write(&self, out: &mut impl BitSink) {
        [self.serial, self.members.len() as u8].pack(out);
        self.members.iter().for_each(|member| member.pack(out));
    }

    pub(crate) fn read(input: &mut BitReader) -> Result<Self, Malformed> {
        let serial = u8::unpack(input)?;
        Ok(Self { serial, members: read_list(input, u32::unpack)? })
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
