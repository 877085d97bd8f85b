//! What a proxy link carries. The stream is reliable, so a state is sent as the bytes that differ from the last sent.
//!
//! ```text
//! message   tick, then items, each after a one bit; a zero bit
//! item      news, the sender's handle for the ghost, then for
//!   whole     id, generation, role, state
//!   changed   for each eight bytes of the packed state: whether any differs; if so a mask of them, and those bytes
//! ```

use tickmesh_bits::{BitBuffer, BitReader, BitSink, Malformed, ones};
use tickmesh_sim::engine::Role;
use tickmesh_sim::{Data, EntityId};

pub const HANDLE_ORDER: u32 = 8;

/// What has become of a ghost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub enum News {
    Whole,
    Changed,
    Gone,
    /// It has gone to another node, which may go on from here.
    Passed,
}

/// An entity as both ends of a link last had it.
pub struct Ghost {
    pub id: EntityId,
    pub generation: u64,
    pub role: Role,
    pub packed: Vec<u8>,
}

pub fn repack<'a>(state: &impl Data, buffer: &'a mut BitBuffer) -> &'a [u8] {
    buffer.clear();
    state.pack(buffer);
    buffer.bytes()
}

pub fn write_difference(old: &[u8], new: &[u8], out: &mut impl BitSink) {
    for (old, new) in old.chunks(8).zip(new.chunks(8)) {
        let mask = old.iter().zip(new).rev().fold(0, |mask, (old, new)| mask << 1 | u64::from(old != new));
        out.put_bool(mask != 0);
        if mask != 0 {
            out.put(mask, 8);
            ones(mask).for_each(|place| out.put(new[place].into(), 8));
        }
    }
}

pub fn read_difference(bytes: &mut [u8], input: &mut BitReader) -> Result<(), Malformed> {
    for group in bytes.chunks_mut(8) {
        let mask = if input.take_bool()? { input.take(8)? } else { 0 };
        for place in ones(mask) {
            *group.get_mut(place).ok_or(Malformed)? = input.take(8)? as u8;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_costs_what_changed_and_restores_the_new_bytes() {
        let (mut old, mut new, mut out) = ([7; 43], [7; 43], BitBuffer::default());
        (new[1], new[2], new[42]) = (1, 2, 3);
        write_difference(&old, &new, &mut out);
        assert_eq!(out.bits(), 6 + 2 * 8 + 3 * 8);
        read_difference(&mut old, &mut BitReader::new(out.bytes())).unwrap();
        assert_eq!(old, new);
        assert_eq!(read_difference(&mut [0; 2], &mut BitReader::new(&[0xff; 16])), Err(Malformed));
    }
}
