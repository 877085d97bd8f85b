//! The frame of a snapshot datagram. A snapshot is one or more of them, and each decodes alone.
//!
//! ```text
//! last part?, tick (low 16 bits), part number g(0), audited?
//! in part 0   last input applied (low 16 bits), input margin (4), choked?, the avatar
//! lists       each a one, the gaps' order k (2), the ages' width w (3), and entries in ascending order of member
//! end         a zero, and if audited, the hash (32) of every state in this datagram
//!
//! entry       the members passed over g(k), then an operation as n zeros and a one:
//!   0 short     age (w), a short code
//!   1 aged      age g(3), a short code
//!   2 end       of the list
//!   3 whole     jumped?[ticks ago g(3)], age g(3), a whole code, in a kind with cold fields: cold?[the fields]
//!   4 spawn     id (64), kind, age g(3), a whole code, the cold fields
//!   5 remove
//!   6 confirm   the member has no news, and counts in the audit hash
//! ```

use tickmesh_bits::{BitReader, BitSink, MAX_FIELD_BITS, Malformed};
use tickmesh_sim::Tick;

use super::expand;
use super::inputs::InputNumber;

/// The most members that a view can have, those being removed included.
pub const MAX_MEMBERS: usize = 1 << 17;

pub const AGE_ORDER: u32 = 3;
const MARGIN_BITS: u32 = 4;

/// By order and gap: the gap's Exp-Golomb code followed by the operation of a short entry, and their length.
const GAP_CODES: [[(u16, u16); 64]; 4] = {
    let (mut codes, mut place) = ([[(0, 0); 64]; 4], 0);
    while place < 4 * 64 {
        let (order, gap) = (place / 64, place % 64);
        let biased = gap as u16 + (1 << order);
        let zeros = biased.ilog2() as u16 - order as u16;
        // The top bit of the biased gap stands for the operation.
        codes[order][gap] = ((biased << 1 | 1) << zeros, 2 * zeros + order as u16 + 2);
        place += 1;
    }
    codes
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Short = 0,
    End = 2,
    Whole,
    Spawn,
    Remove,
    Confirm,
}

/// How the entries of one list write their members and ages.
#[derive(Clone, Copy, Debug)]
pub struct ListHeader {
    pub gap_order: u32,
    pub age_bits: u32,
}

impl ListHeader {
    #[inline]
    pub fn write(self, out: &mut impl BitSink) {
        out.put(u64::from(1 | self.gap_order << 1 | self.age_bits << 3), 6);
    }

    /// `None` if no list follows.
    pub fn read(input: &mut BitReader) -> Result<Option<Self>, Malformed> {
        let header = |input: &mut BitReader| {
            Ok(Self { gap_order: input.take(2)? as u32, age_bits: input.take(3)? as u32 })
        };
        input.take_bool()?.then(|| header(input)).transpose()
    }

    /// A short entry as one field with its length, if it fits in one. Nearly all do.
    #[inline(always)]
    pub fn short_entry(self, gap: u32, age: u32, (code, bits): (u64, u32)) -> Option<(u64, u32)> {
        let &(gap, gap_bits) = GAP_CODES[self.gap_order as usize % GAP_CODES.len()].get(gap as usize)?;
        let length = u32::from(gap_bits) + self.age_bits + bits;
        (age >> self.age_bits == 0 && length <= MAX_FIELD_BITS)
            .then(|| ((code << self.age_bits | u64::from(age)) << gap_bits | u64::from(gap), length))
    }

    /// Writes what comes before an entry's body. Only a short code has its `age` there.
    #[inline]
    pub fn write_prefix(self, gap: u32, operation: Operation, age: u32, out: &mut impl BitSink) {
        out.put_golomb(gap, self.gap_order);
        if operation == Operation::Short && age >> self.age_bits == 0 {
            return out.put(u64::from(age) << 1 | 1, 1 + self.age_bits);
        }
        let zeros = (operation as u32).max(1);
        out.put(1 << zeros, zeros + 1);
        if operation == Operation::Short {
            out.put_golomb(age, AGE_ORDER);
        }
    }

    /// Reads the gap, the operation, and a short code's age.
    pub fn read_prefix(self, input: &mut BitReader) -> Result<(u32, Operation, u32), Malformed> {
        let gap = input.take_golomb(self.gap_order)?;
        Ok(match input.take_unary(Operation::Confirm as u32)? {
            0 => (gap, Operation::Short, input.take(self.age_bits)? as u32),
            1 => (gap, Operation::Short, input.take_golomb(AGE_ORDER)?),
            2 if gap > 0 => return Err(Malformed),
            2 => (gap, Operation::End, 0),
            3 => (gap, Operation::Whole, 0),
            4 => (gap, Operation::Spawn, 0),
            5 => (gap, Operation::Remove, 0),
            _ => (gap, Operation::Confirm, 0),
        })
    }
}

/// What starts every datagram.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub tick: Tick,
    pub part: u32,
    /// Known only once the datagram is full, so [`mark_last`] sets it afterwards.
    pub last: bool,
    pub audited: bool,
}

impl Header {
    #[inline]
    pub fn write(&self, out: &mut impl BitSink) {
        out.put(u64::from(self.last) | (self.tick.0 & 0xffff) << 1, 17);
        out.put_golomb(self.part, 0);
        out.put_bool(self.audited);
    }

    #[inline]
    pub fn read(near: Tick, input: &mut BitReader) -> Result<Self, Malformed> {
        Ok(Self {
            last: input.take_bool()?,
            tick: Tick(expand(input.take(16)?, near.0)),
            part: input.take_golomb(0)?,
            audited: input.take_bool()?,
        })
    }
}

/// Marks a written datagram as its snapshot's last.
pub fn mark_last(datagram: &mut [u8]) {
    datagram[0] |= 1;
}

/// What part 0 says about the connection.
#[derive(Clone, Copy, Debug, Default)]
pub struct Feedback {
    pub last_input: InputNumber,
    pub input_margin: u32,
    pub choked: bool,
}

impl Feedback {
    #[inline]
    pub fn write(&self, out: &mut impl BitSink) {
        let margin = u64::from(self.input_margin).min((1 << MARGIN_BITS) - 1);
        let rest = margin | u64::from(self.choked) << MARGIN_BITS;
        out.put(self.last_input.0 & 0xffff | rest << 16, 16 + MARGIN_BITS + 1);
    }

    #[inline]
    pub fn read(near: InputNumber, input: &mut BitReader) -> Result<Self, Malformed> {
        Ok(Self {
            last_input: InputNumber(expand(input.take(16)?, near.0)),
            input_margin: input.take(MARGIN_BITS)? as u32,
            choked: input.take_bool()?,
        })
    }
}
