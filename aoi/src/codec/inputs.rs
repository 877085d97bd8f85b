//! A client's payload: its newest inputs, and the earlier ones that are not yet acknowledged.
//!
//! ```text
//! check?, count less one (4), the newest one's number (low 16 bits)
//! the newest    the input, its view time (low 16 bits of the tick, 8 of fraction)
//! each earlier  changed?[the input], uneven?[view time's retreat less one tick, in 256ths (signed Exp-Golomb 3)]
//! then          the check of the client's view, if there is one
//! ```
//!
//! The newest comes first, so the server stops reading where the repeats begin.

use tickmesh_bits::{BitReader, BitSink, Malformed};
use tickmesh_sim::engine::Rewind;
use tickmesh_sim::{Data, Fixed, Tick};

use super::expand;

/// The most inputs in one datagram, and in the server's jitter buffer.
pub const INPUT_WINDOW: usize = 16;

const COUNT_BITS: u32 = INPUT_WINDOW.ilog2();
const PER_TICK: u64 = Rewind::PER_TICK as u64;
const ADVANCE_ORDER: u32 = 3;

/// An input's place in a client's stream, from one. Zero stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct InputNumber(pub u64);

/// A moment of the server's world, in 256ths of a tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ViewTime(pub u64);

impl ViewTime {
    /// The end of `tick`.
    pub fn at(tick: Tick) -> Self {
        Self(tick.0.saturating_mul(PER_TICK))
    }

    /// The last tick that has ended.
    pub fn tick(self) -> Tick {
        Tick(self.0 / PER_TICK)
    }

    /// Ticks from the end of `tick` to this moment; negative if it is earlier.
    pub fn ticks_after(self, tick: Tick) -> Fixed {
        let steps = self.0.wrapping_sub(Self::at(tick).0).cast_signed();
        Fixed::ratio(steps.clamp(i32::MIN.into(), i32::MAX.into()) as i32, PER_TICK as i32)
    }
}

/// An input, and the moment at which its player saw the others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StampedInput<I> {
    /// The player's intent.
    pub input: I,
    /// What lag compensation rewinds to.
    pub view_time: ViewTime,
}

/// Writes consecutive inputs up to the `newest`, of which there are at most [`INPUT_WINDOW`]. None makes an empty
/// payload.
pub fn write_inputs<'a, I: Data>(
    newest: InputNumber,
    inputs: impl ExactSizeIterator<Item = &'a StampedInput<I>> + DoubleEndedIterator,
    out: &mut impl BitSink,
) {
    let mut inputs = inputs.rev();
    let Some(mut later) = inputs.next() else { return };
    out.put((inputs.len() as u64) << 1, 1 + COUNT_BITS);
    out.put(newest.0 & 0xffff, 16);
    later.input.pack(out);
    out.put(later.view_time.0 & 0xff_ffff, 24);
    for stamped in inputs {
        out.put_bool(stamped.input != later.input);
        if stamped.input != later.input {
            stamped.input.pack(out);
        }
        let unevenness = later.view_time.0.wrapping_sub(stamped.view_time.0).wrapping_sub(PER_TICK) as i32;
        out.put_bool(unevenness != 0);
        if unevenness != 0 {
            out.put_signed(unevenness, ADVANCE_ORDER);
        }
        later = stamped;
    }
}

/// Marks a written `payload` as having a check after its inputs.
pub fn mark_checked(payload: &mut [u8]) {
    payload[0] |= 1;
}

/// Calls `accept` with each input of a payload that is after `known`, the newest first. `known` and `tick` supply the
/// high bits of numbers and times. Returns the check that follows the inputs, unread.
#[inline]
pub fn read_inputs<'a, I: Data>(
    payload: &'a [u8],
    known: InputNumber,
    tick: Tick,
    mut accept: impl FnMut(InputNumber, &StampedInput<I>),
) -> Result<Option<BitReader<'a>>, Malformed> {
    if payload.is_empty() {
        return Ok(None);
    }
    let mut reader = BitReader::new(payload);
    let (has_check, others) = (reader.take_bool()?, reader.take(COUNT_BITS)?);
    let mut number = expand(reader.take(16)?, known.0);
    let oldest = number.checked_sub(others).ok_or(Malformed)?;
    let (input, time) = (I::unpack(&mut reader)?, reader.take(24)?);
    let view_time = ViewTime(expand(time / PER_TICK, tick.0) * PER_TICK + time % PER_TICK);
    let mut stamped = StampedInput { input, view_time };
    loop {
        if number > known.0 {
            accept(InputNumber(number), &stamped);
        }
        if number == oldest {
            return if has_check { Ok(Some(reader)) } else { reader.finish().map(|()| None) };
        } else if number <= known.0 + 1 && !has_check {
            return Ok(None);
        }
        if reader.take_bool()? {
            stamped.input = I::unpack(&mut reader)?;
        }
        let unevenness = if reader.take_bool()? { reader.take_signed(ADVANCE_ORDER)? } else { 0 };
        stamped.view_time.0 =
            stamped.view_time.0.saturating_add_signed(-i64::from(unevenness) - PER_TICK as i64);
        number -= 1;
    }
}
