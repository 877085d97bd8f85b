//! One entity's row on the wire. Neither code depends on which earlier updates a client has, so all viewers share it.
//!
//! `s(k)` is a signed Exp-Golomb code of order k. A short code has only the low bits of the position. The client
//! takes the position that has those bits and is nearest to its own dead reckoning.
//!
//! ```text
//! short   form, more?[widening g(0), raised?, discrete?], x, y, z if raised, stride, angles, discrete lanes
//! whole   form, raised?, discrete?, x, y, z if raised, stride, angles, discrete lanes
//!
//! form    in the order sent: 00 sixteenths, 10 eighths, 010 quarters, 011 point, 110 turn, 1110 full, 1111 line
//! turn    a line that starts on the client's last line, and so has no position
//! stride  unless the form is point: moving?[x, y, z if raised, each s(k) with k by the form]
//! ```

use tickmesh_bits::{BitReader, BitSink, Malformed};
use tickmesh_sim::Fixed;

use super::row::{Column, Form, Kind, LANES, Layout, STRIDE, is_moving, reckon, round};

/// Bits of a raw z.
const HEIGHT_BITS: u32 = 28;
/// The code and its length, for each form and then for a turn.
const FORM_CODES: [(u64, u32); 7] =
    [(0, 2), (1, 2), (0b010, 3), (0b0111, 4), (0b110, 3), (0b1111, 4), (0b011, 3)];
const TURN: usize = Form::ALL.len();

/// What a short code leaves out.
#[derive(Clone, Copy, Debug)]
pub struct Brevity {
    /// The client's dead reckoning is off by less than this on each axis, in raw units.
    pub doubt: u32,
    /// Whether the discrete lanes have changed lately.
    pub has_discrete: bool,
    /// Whether the row is a line that starts on the client's.
    pub is_turn: bool,
}

/// Bits of a raw position that a short code has, unless it is widened: 16 m, or 128 m for the far tier.
#[inline]
fn window_bits(form: Form) -> u32 {
    Fixed::FRACTION_BITS + if form == Form::Quarters { 7 } else { 4 }
}

/// The order that suits a walking pace.
#[inline]
fn stride_order(layout: &Layout, form: Form) -> u32 {
    (18 + u32::from(form == Form::Line) - layout.age_bits).saturating_sub(form.stride_shift(layout))
}

#[inline]
fn low_bits(value: u32, bits: u32) -> u64 {
    u64::from(value) & ((1 << bits) - 1)
}

#[inline]
fn sign_extend(value: u32, bits: u32) -> u32 {
    ((value << (32 - bits)).cast_signed() >> (32 - bits)).cast_unsigned()
}

#[inline]
fn is_raised(row: &[u32]) -> bool {
    row[2] | row[STRIDE + 2] != 0
}

#[inline]
fn write_form(number: usize, out: &mut impl BitSink) {
    out.put(FORM_CODES[number].0, FORM_CODES[number].1);
}

/// Also returns whether it is a turn.
fn read_form(input: &mut BitReader) -> Result<(Form, bool), Malformed> {
    let mut code = (input.take(2)?, 2);
    loop {
        if let Some(number) = FORM_CODES.iter().position(|&other| other == code) {
            return Ok((Form::ALL.get(number).copied().unwrap_or(Form::Line), number == TURN));
        }
        // Any four bits start with a code.
        code = (code.0 | input.take(1)? << code.1, code.1 + 1);
    }
}

/// Writes the short code of a `row` that is rounded to `form`.
#[inline(always)]
pub fn write_short(
    layout: &Layout,
    kind: &Kind,
    form: Form,
    row: &[u32],
    brevity: Brevity,
    out: &mut impl BitSink,
) {
    let Brevity { doubt, has_discrete, is_turn } = brevity;
    let bits = (u32::BITS + 1 - doubt.leading_zeros()).clamp(window_bits(form), u32::BITS);
    let (widening, raised) = (if is_turn { 0 } else { bits - window_bits(form) }, is_raised(row));
    write_form(if is_turn { TURN } else { form as usize }, out);
    out.put_bool(widening > 0 || raised || has_discrete);
    if widening > 0 || raised || has_discrete {
        out.put_golomb(widening, 0);
        out.put(u64::from(raised) | u64::from(has_discrete) << 1, 2);
    }
    if !is_turn {
        write_position(form, row, [bits, bits], raised, out);
    }
    write_rest(layout, kind, form, row, (raised, has_discrete), out);
}

/// Writes the whole code of a `row` that is rounded to `form`.
pub fn write_whole(
    layout: &Layout,
    kind: &Kind,
    form: Form,
    row: &[u32],
    has_discrete: bool,
    out: &mut impl BitSink,
) {
    write_form(form as usize, out);
    out.put(u64::from(is_raised(row)) | u64::from(has_discrete) << 1, 2);
    write_position(form, row, [layout.ground_bits, HEIGHT_BITS], is_raised(row), out);
    write_rest(layout, kind, form, row, (is_raised(row), has_discrete), out);
}

#[inline(always)]
fn write_position(form: Form, row: &[u32], [ground, height]: [u32; 2], raised: bool, out: &mut impl BitSink) {
    let shift = form.position_shift();
    out.put(low_bits(row[0], ground) >> shift, ground - shift);
    out.put(low_bits(row[1], ground) >> shift, ground - shift);
    if raised {
        out.put(low_bits(row[2], height) >> shift, height - shift);
    }
}

#[inline(always)]
fn write_rest(
    layout: &Layout,
    kind: &Kind,
    form: Form,
    row: &[u32],
    (raised, has_discrete): (bool, bool),
    out: &mut impl BitSink,
) {
    if form != Form::Point {
        out.put_bool(is_moving(row));
    }
    if is_moving(row) {
        let (shift, order) = (form.stride_shift(layout), stride_order(layout, form));
        out.put_signed(row[STRIDE].cast_signed() >> shift, order);
        out.put_signed(row[STRIDE + 1].cast_signed() >> shift, order);
        if raised {
            out.put_signed(row[STRIDE + 2].cast_signed() >> shift, order / 2);
        }
    }
    for &Column { place, bits } in &kind.angles {
        out.put((row[place] >> form.angle_shift(bits)).into(), bits - form.angle_shift(bits));
    }
    if has_discrete {
        kind.discrete.iter().for_each(|column| out.put(row[column.place].into(), column.bits));
    }
}

/// Reads a short code over `row`, which is the client's newest, from so many `ticks` earlier.
pub fn read_short(
    layout: &Layout,
    kind: &Kind,
    row: &mut [u32],
    ticks: u32,
    input: &mut BitReader,
) -> Result<Form, Malformed> {
    let (form, is_turn) = read_form(input)?;
    let (widening, raised, has_discrete) = if input.take_bool()? {
        (input.take_golomb(0)?, input.take_bool()?, input.take_bool()?)
    } else {
        (0, false, false)
    };
    let (bits, shift) = (window_bits(form).saturating_add(widening), form.position_shift());
    if bits > u32::BITS || (is_turn && widening > 0) {
        return Err(Malformed);
    }
    let reckoned = reckon(row, ticks.wrapping_sub(is_turn.into()));
    row[..LANES].fill(0);
    let axes = if raised { 3 } else { 2 };
    for axis in (0..axes).filter(|_| !is_turn) {
        let (low, near) = ((input.take(bits - shift)? as u32) << shift, round(reckoned[axis], shift));
        row[axis] = near.wrapping_add(sign_extend(low.wrapping_sub(near), bits));
    }
    read_rest(layout, kind, form, row, (raised, has_discrete), input)?;
    for axis in (0..axes).filter(|_| is_turn) {
        row[axis] = reckoned[axis].wrapping_add(row[STRIDE + axis]);
    }
    Ok(form)
}

/// Reads a whole code over `row`, which is the client's newest, or zeros.
pub fn read_whole(
    layout: &Layout,
    kind: &Kind,
    row: &mut [u32],
    input: &mut BitReader,
) -> Result<Form, Malformed> {
    let ((form, false), raised) = (read_form(input)?, input.take_bool()?) else { return Err(Malformed) };
    let (has_discrete, shift) = (input.take_bool()?, form.position_shift());
    row[..LANES].fill(0);
    for value in &mut row[..2] {
        *value = (input.take(layout.ground_bits - shift)? as u32) << shift;
    }
    if raised {
        row[2] = sign_extend((input.take(HEIGHT_BITS - shift)? as u32) << shift, HEIGHT_BITS);
    }
    read_rest(layout, kind, form, row, (raised, has_discrete), input).map(|()| form)
}

fn read_rest(
    layout: &Layout,
    kind: &Kind,
    form: Form,
    row: &mut [u32],
    (raised, has_discrete): (bool, bool),
    input: &mut BitReader,
) -> Result<(), Malformed> {
    if form != Form::Point && input.take_bool()? {
        let order = stride_order(layout, form);
        for (value, order) in
            row[STRIDE..LANES].iter_mut().zip([order, order, order / 2]).take(2 + usize::from(raised))
        {
            *value = input.take_signed(order)?.cast_unsigned() << form.stride_shift(layout);
        }
    }
    for &Column { place, bits } in &kind.angles {
        row[place] = (input.take(bits - form.angle_shift(bits))? as u32) << form.angle_shift(bits);
    }
    for column in kind.discrete.iter().filter(|_| has_discrete) {
        row[column.place] = input.take(column.bits)? as u32;
    }
    Ok(())
}
