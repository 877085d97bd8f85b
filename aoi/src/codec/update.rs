//! One entity's row on the wire: as a difference from a baseline, or whole.
//!
//! `s(k)` is a signed Exp-Golomb code of order k. A *residual* is a position less its dead reckoning: the
//! baseline's position, plus the mean of the old and the new velocity times the age.
//!
//! ```text
//! coasting  0, then for x and y: 0, or 1 and a sign, for a residual of one step. Nothing else changed
//! changed   1, turned?[x, y velocity change s(3)], x, y residual s(2),
//!           climbed?[z velocity change s(3), z residual s(2)], per lane: changed?[value], cold
//! whole     dropped bits (3), x, y, raised?[z], moving?[x, y velocity s(3), z velocity s(0)], lanes, cold
//!
//! value     of a gradual lane over 4 bits: near?[difference in two thirds of its bits], else as it is
//! cold      only in a kind with cold fields: present?[the fields]
//! ```

use std::hint::select_unpredictable;

use tickmesh_bits::{BitReader, BitSink, Malformed};
use tickmesh_sim::schema::{KindLayout, Lane};

use super::row::{LANES, Layout, POSITION_FRACTION_BITS, VELOCITY, coarsen};

const VELOCITY_ORDER: u32 = 3;
const RESIDUAL_ORDER: u32 = 2;
const DROPPED_BITS: u32 = 3;
const HEIGHT_BITS: u32 = 18;

#[inline]
fn difference(now: u32, before: u32) -> i32 {
    now.wrapping_sub(before).cast_signed()
}

#[inline]
fn sign_extend(value: u32, bits: u32) -> i32 {
    (value << (32 - bits)).cast_signed() >> (32 - bits)
}

#[inline]
fn low_bits(value: u32, bits: u32) -> u64 {
    u64::from(value) & ((1 << bits) - 1)
}

/// The width of a short difference in `lane`, if it has such a code.
#[inline]
fn near_bits(lane: Lane) -> Option<u32> {
    (lane.gradual && lane.bits > 4).then(|| (lane.bits * 2).div_ceil(3))
}

#[inline(always)]
fn reckon(layout: &Layout, baseline: &[u32], velocity: u32, axis: usize, age: u32) -> u32 {
    let both = i64::from(baseline[VELOCITY + axis].cast_signed()) + i64::from(velocity.cast_signed());
    baseline[axis]
        .wrapping_add(((both * i64::from(age) + (1 << layout.span_bits)) >> (layout.span_bits + 1)) as u32)
}

#[inline(always)]
fn residual(layout: &Layout, baseline: &[u32], row: &[u32], axis: usize, age: u32) -> i32 {
    difference(row[axis], reckon(layout, baseline, row[VELOCITY + axis], axis, age))
}

/// A row's position and velocity, and its lanes.
#[inline(always)]
fn split(row: &[u32]) -> (&[u32; LANES], &[u32]) {
    row.split_first_chunk().expect("a row begins with a position and a velocity")
}

/// Writes the coasting or the changed form, up to its cold part. Returns whether it was the changed one, which an
/// entity with `has_news` in its cold part needs.
#[inline(always)]
pub fn write_delta(
    layout: &Layout,
    kind: &KindLayout,
    (baseline, row): (&[u32], &[u32]),
    (age, has_news): (u32, bool),
    out: &mut impl BitSink,
) -> bool {
    let ((baseline, old_lanes), (row, new_lanes)) = (split(baseline), split(row));
    let turn = |axis: usize| difference(row[VELOCITY + axis], baseline[VELOCITY + axis]);
    let (x, y, z) = (
        residual(layout, baseline, row, 0, age),
        residual(layout, baseline, row, 1, age),
        residual(layout, baseline, row, 2, age),
    );
    let (turned, climbed) = (turn(0) | turn(1) != 0, turn(2) | z != 0);
    let lanes = || old_lanes.iter().zip(new_lanes);
    let is_changed = has_news | turned | climbed | (x.unsigned_abs() | y.unsigned_abs() > 1);
    if !is_changed && lanes().fold(0, |all, (old, new)| all | old ^ new) == 0 {
        out.put(0, 1);
        out.put((x & 3) as u64, 1 + x.unsigned_abs());
        out.put((y & 3) as u64, 1 + y.unsigned_abs());
        return false;
    }
    out.put(1 | u64::from(turned) << 1, 2);
    if turned {
        out.put_signed(turn(0), VELOCITY_ORDER);
        out.put_signed(turn(1), VELOCITY_ORDER);
    }
    out.put_signed(x, RESIDUAL_ORDER);
    out.put_signed(y, RESIDUAL_ORDER);
    out.put_bool(climbed);
    if climbed {
        out.put_signed(turn(2), VELOCITY_ORDER);
        out.put_signed(z, RESIDUAL_ORDER);
    }
    for (&lane, (&old, &new)) in kind.lanes.iter().zip(lanes()) {
        // Whether a lane has changed, and by how much, cannot be predicted.
        let (value, bits) = near_bits(lane).map_or((u64::from(new), lane.bits), |bits| {
            let change = sign_extend(new.wrapping_sub(old), lane.bits).cast_unsigned();
            let is_near = sign_extend(change, bits).cast_unsigned() == change;
            select_unpredictable(
                is_near,
                (low_bits(change, bits) << 1 | 1, bits + 1),
                (u64::from(new) << 1, lane.bits + 1),
            )
        });
        let (value, bits) = select_unpredictable(old == new, (0, 1), (value << 1 | 1, bits + 1));
        out.put(value, bits);
    }
    true
}

/// Reads the coasting or the changed form into `row`. Returns whether a cold part follows.
pub fn read_delta(
    layout: &Layout,
    kind: &KindLayout,
    baseline: &[u32],
    age: u32,
    row: &mut [u32],
    input: &mut BitReader,
) -> Result<bool, Malformed> {
    row.copy_from_slice(baseline);
    let mut residual = [0; 3];
    let changed = input.take_bool()?;
    if changed {
        read_changes(kind, row, &mut residual, input)?;
    } else {
        for step in &mut residual[..2] {
            *step = if input.take_bool()? { 1 - 2 * input.take(1)? as i32 } else { 0 };
        }
    }
    for axis in 0..3 {
        row[axis] =
            reckon(layout, baseline, row[VELOCITY + axis], axis, age).wrapping_add_signed(residual[axis]);
    }
    Ok(changed)
}

/// Writes the whole form, up to its cold part, with `dropped` fewer bits of position and velocity.
pub fn write_whole(layout: &Layout, kind: &KindLayout, row: &[u32], dropped: u32, out: &mut impl BitSink) {
    let [x, y, z, east, north, up] = std::array::from_fn(|index| coarsen(row[index], dropped));
    out.put(dropped.into(), DROPPED_BITS);
    out.put(x as u64, coarse_ground_bits(layout, dropped));
    out.put(y as u64, coarse_ground_bits(layout, dropped));
    out.put_bool(z != 0);
    if z != 0 {
        out.put(low_bits(z.cast_unsigned(), HEIGHT_BITS - dropped), HEIGHT_BITS - dropped);
    }
    out.put_bool(east | north | up != 0);
    if east | north | up != 0 {
        out.put_signed(east, VELOCITY_ORDER.saturating_sub(dropped));
        out.put_signed(north, VELOCITY_ORDER.saturating_sub(dropped));
        out.put_signed(up, 0);
    }
    for (lane, &value) in kind.lanes.iter().zip(&row[LANES..]) {
        out.put(value.into(), lane.bits);
    }
}

/// Reads the whole form into a zeroed `row`. Returns the bits that were dropped.
pub fn read_whole(
    layout: &Layout,
    kind: &KindLayout,
    row: &mut [u32],
    input: &mut BitReader,
) -> Result<u32, Malformed> {
    let dropped = input.take(DROPPED_BITS)? as u32;
    if dropped > POSITION_FRACTION_BITS {
        return Err(Malformed);
    }
    row[0] = input.take(coarse_ground_bits(layout, dropped))? as u32;
    row[1] = input.take(coarse_ground_bits(layout, dropped))? as u32;
    if input.take_bool()? {
        row[2] =
            sign_extend(input.take(HEIGHT_BITS - dropped)? as u32, HEIGHT_BITS - dropped).cast_unsigned();
    }
    if input.take_bool()? {
        let level_order = VELOCITY_ORDER.saturating_sub(dropped);
        for (value, order) in row[VELOCITY..LANES].iter_mut().zip([level_order, level_order, 0]) {
            *value = input.take_signed(order)?.cast_unsigned();
        }
    }
    row[..LANES].iter_mut().for_each(|value| *value <<= dropped);
    for (lane, value) in kind.lanes.iter().zip(&mut row[LANES..]) {
        *value = input.take(lane.bits)? as u32;
    }
    Ok(dropped)
}

/// Rounding can carry into one more bit.
fn coarse_ground_bits(layout: &Layout, dropped: u32) -> u32 {
    layout.ground_bits - dropped + u32::from(dropped > 0)
}

fn read_changes(
    kind: &KindLayout,
    row: &mut [u32],
    residual: &mut [i32; 3],
    input: &mut BitReader,
) -> Result<(), Malformed> {
    if input.take_bool()? {
        for velocity in &mut row[VELOCITY..VELOCITY + 2] {
            *velocity = velocity.wrapping_add_signed(input.take_signed(VELOCITY_ORDER)?);
        }
    }
    residual[0] = input.take_signed(RESIDUAL_ORDER)?;
    residual[1] = input.take_signed(RESIDUAL_ORDER)?;
    if input.take_bool()? {
        row[VELOCITY + 2] = row[VELOCITY + 2].wrapping_add_signed(input.take_signed(VELOCITY_ORDER)?);
        residual[2] = input.take_signed(RESIDUAL_ORDER)?;
    }
    for (&lane, value) in kind.lanes.iter().zip(&mut row[LANES..]) {
        if input.take_bool()? {
            *value = match near_bits(lane) {
                Some(bits) if input.take_bool()? => low_bits(
                    value.wrapping_add_signed(sign_extend(input.take(bits)? as u32, bits)),
                    lane.bits,
                ) as u32,
                _ => input.take(lane.bits)? as u32,
            };
        }
    }
    Ok(())
}
