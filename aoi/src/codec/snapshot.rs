//! The frame of a snapshot datagram. A snapshot is one or more of them, and each decodes alone.
//!
//! ```text
//! last part?, tick (low 16 bits), part number (Exp-Golomb 0), default baseline's age (0: none), audited?
//! in part 0   last input applied (low 16 bits), input margin (4), choked?,
//!             own?[kind, cold?[cold fields], the other fields]
//! operations, each n zeros and a one, on the view's members in ascending order:
//!   0 update    a delta against the default baseline
//!   1 skip      how many members have no news, less one (Exp-Golomb 1)
//!   2 aged      an age, and a delta against that baseline
//!   3 whole     jumped?[ticks ago (Exp-Golomb 3)], a whole state
//!   4 spawn     id (64), kind, a whole state
//!   5 remove
//!   6 end       if audited, the hash (32) of every state in this datagram
//!   7 confirm   the member is unchanged, and counts in the audit hash
//! ```

use tickmesh_bits::{BitReader, BitSink, Malformed};
use tickmesh_sim::Tick;

use super::expand;
use super::inputs::InputNumber;
use super::row::Layout;

/// The most members that a view can have, those being removed included.
pub const MAX_MEMBERS: usize = 8_192;

pub const SKIP_ORDER: u32 = 1;
pub const JUMP_ORDER: u32 = 3;
const MARGIN_BITS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Update,
    Skip,
    Aged,
    Whole,
    Spawn,
    Remove,
    End,
    Confirm,
}

impl Operation {
    const ALL: [Self; 8] = [
        Self::Update,
        Self::Skip,
        Self::Aged,
        Self::Whole,
        Self::Spawn,
        Self::Remove,
        Self::End,
        Self::Confirm,
    ];

    #[inline]
    pub fn write(self, out: &mut impl BitSink) {
        out.put(1 << self as u32, self as u32 + 1);
    }

    pub fn read(input: &mut BitReader) -> Result<Self, Malformed> {
        Ok(Self::ALL[input.take_unary(Self::Confirm as u32)? as usize])
    }
}

/// What starts every datagram.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub tick: Tick,
    pub part: u32,
    /// Known only once the datagram is full, so [`mark_last`] sets it afterwards.
    pub last: bool,
    pub default_age: u32,
    pub audited: bool,
}

impl Header {
    #[inline]
    pub fn write(&self, layout: &Layout, out: &mut impl BitSink) {
        out.put(u64::from(self.last) | (self.tick.0 & 0xffff) << 1, 17);
        out.put_golomb(self.part, 0);
        out.put(
            u64::from(self.default_age) | u64::from(self.audited) << layout.age_bits,
            layout.age_bits + 1,
        );
    }

    #[inline]
    pub fn read(layout: &Layout, near: Tick, input: &mut BitReader) -> Result<Self, Malformed> {
        Ok(Self {
            last: input.take_bool()?,
            tick: Tick(expand(input.take(16)?, near.0)),
            part: input.take_golomb(0)?,
            default_age: input.take(layout.age_bits)? as u32,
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
