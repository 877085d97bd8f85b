//! An entity's hot state as a row of numbers: position, velocity, then the kind's lanes.

use tickmesh_bits::{BitReader, BitSink, BitWriter, Malformed, bits_for};
use tickmesh_sim::engine::{BitHasher, Rules};
use tickmesh_sim::schema::{KindLayout, MAX_LANES, MAX_SENT_BITS, Part};
use tickmesh_sim::{EntityId, Fixed, Game, State, Vec3};

/// Positions are sent in steps of 1/64 m.
pub const POSITION_FRACTION_BITS: u32 = 6;
const POSITION_SHIFT: u32 = Fixed::FRACTION_BITS - POSITION_FRACTION_BITS;

/// Where the velocity starts in a row.
pub const VELOCITY: usize = 3;
/// Where the lanes start.
pub const LANES: usize = 6;
/// The longest row.
pub const MAX_ROW: usize = LANES + MAX_LANES;

/// What both ends work out from the game, to agree on rows.
#[derive(Clone, Debug)]
pub struct Layout {
    pub kinds: Vec<KindLayout>,
    pub kind_bits: u32,
    /// The length of the longest kind's row.
    pub stride: usize,
    /// Bits of an x or a y.
    pub ground_bits: u32,
    /// A velocity is in position steps per `1 << span_bits` ticks, which is about an eighth of a second.
    pub span_bits: u32,
    /// A baseline is less than `1 << age_bits` ticks old, which is about a second.
    pub age_bits: u32,
}

impl Layout {
    pub fn new<G: Game>(rules: &Rules<G>) -> Self {
        let mut kinds = Vec::new();
        G::Entity::layouts(&mut kinds);
        let age_bits = (u32::from(rules.setup.tick_hz) * 3 / 4).next_power_of_two().ilog2();
        Self {
            kind_bits: bits_for(kinds.len() as u64 - 1),
            stride: LANES + kinds.iter().map(|kind| kind.lanes.len()).max().unwrap_or(0),
            ground_bits: bits_for(steps(rules.geometry.side, 0).cast_unsigned().into()),
            span_bits: age_bits - 3,
            age_bits,
            kinds,
        }
    }

    /// Ticks of history.
    #[inline]
    pub fn ages(&self) -> u64 {
        1 << self.age_bits
    }

    /// Fills `row` from a state and its last tick's movement.
    #[inline]
    pub fn quantise(&self, state: &impl State, stride: Vec3, row: &mut [u32]) {
        let position = state.position().unwrap_or_default();
        for axis in 0..3 {
            row[axis] = steps(position.axes()[axis], 0).cast_unsigned();
            row[VELOCITY + axis] = steps(stride.axes()[axis], self.span_bits).cast_unsigned();
        }
        state.write_lanes(&mut row[LANES..]);
    }

    /// The movement per tick that `row` holds.
    pub fn stride_of(&self, row: &[u32]) -> Vec3 {
        let axis = |axis: usize| metres(row[VELOCITY + axis]) / (1 << self.span_bits);
        Vec3::new(axis(0), axis(1), axis(2))
    }
}

#[inline]
fn steps(value: Fixed, scale_bits: u32) -> i32 {
    (((i64::from(value.raw()) << scale_bits) + (1 << (POSITION_SHIFT - 1))) >> POSITION_SHIFT) as i32
}

fn metres(steps: u32) -> Fixed {
    Fixed::from_raw(steps.cast_signed().saturating_mul(1 << POSITION_SHIFT))
}

pub fn position_of(row: &[u32]) -> Vec3 {
    Vec3::new(metres(row[0]), metres(row[1]), metres(row[2]))
}

/// Sets the hot fields of `state` from `row`.
pub fn restore(state: &mut impl State, row: &[u32]) -> Result<(), Malformed> {
    if let Some(position) = state.position_mut() {
        *position = position_of(row);
    }
    state.read_lanes(&row[LANES..])
}

/// A position or velocity with its low `dropped` bits rounded away.
#[inline]
pub fn coarsen(value: u32, dropped: u32) -> i32 {
    value.cast_signed().wrapping_add(1 << dropped >> 1) >> dropped
}

/// What another player's client has of `state`, if it is sent at `precision_bits`.
pub fn as_seen<E: State>(state: &E, precision_bits: u32) -> E {
    let dropped = POSITION_FRACTION_BITS.saturating_sub(precision_bits);
    let mut row = [0; MAX_ROW];
    for (step, axis) in row.iter_mut().zip(state.position().unwrap_or_default().axes()) {
        *step = (coarsen(steps(axis, 0).cast_unsigned(), dropped) << dropped).cast_unsigned();
    }
    state.write_lanes(&mut row[LANES..]);
    let mut seen = E::blank(state.kind()).expect("a state is of a kind that exists");
    let mut cold = [0; MAX_SENT_BITS / 8];
    state.pack_part(Part::Cold, &mut BitWriter::new(&mut cold));
    restore(&mut seen, &row)
        .and_then(|()| seen.unpack_part(Part::Cold, &mut BitReader::new(&cold)))
        .expect("a state reads back what it wrote");
    seen
}

/// One entity's term of an audit hash. It starts from the typed state, so it shares no step with the deltas.
pub fn audit_term(id: EntityId, state: &impl State, dropped: u32) -> u32 {
    let mut hasher = BitHasher::labelled(id.0);
    for axis in state.position().unwrap_or_default().axes() {
        // Scaled back, or the same digits at another precision would pass.
        let coarse = coarsen(steps(axis, 0).cast_unsigned(), dropped).cast_unsigned();
        hasher.put(coarse.wrapping_shl(dropped).into(), 32);
    }
    let mut lanes = [0; MAX_LANES];
    state.write_lanes(&mut lanes);
    for (number, lane) in (0..).zip(lanes).filter(|&(_, lane)| lane != 0) {
        hasher.put(number << 32 | u64::from(lane), 40);
    }
    state.pack_part(Part::Cold, &mut hasher);
    hasher.finish() as u32
}

/// The term of the client's own avatar.
pub fn own_audit_term(state: &impl State) -> u32 {
    let mut hasher = BitHasher::default();
    state.pack_part(Part::Own, &mut hasher);
    state.pack_part(Part::OwnCold, &mut hasher);
    hasher.finish() as u32
}
