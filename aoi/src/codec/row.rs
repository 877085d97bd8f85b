//! An entity's hot state as a row of numbers: its raw position, its raw stride, then the kind's lanes.
//!
//! A *stride* is the movement in one tick. A row that a client gets is rounded to a [`Form`].

use arrayvec::ArrayVec;
use tickmesh_bits::{BitReader, BitSink, BitWriter, Malformed, bits_for};
use tickmesh_sim::engine::{BitHasher, Rules};
use tickmesh_sim::schema::{KindLayout, MAX_LANES, MAX_SENT_BITS, Part};
use tickmesh_sim::{EntityId, Fixed, Game, State, Tick, Vec3};

/// Where the stride starts in a row.
pub const STRIDE: usize = 3;
/// Where the lanes start.
pub const LANES: usize = 6;
/// The longest row.
pub const MAX_ROW: usize = LANES + MAX_LANES;
/// The most angles of one kind that have a tolerance. Any others count as discrete.
pub const MAX_ANGLES: usize = 2;

pub type Row = ArrayVec<u32, MAX_ROW>;

/// How a row is rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// To 1/16 m, and angles to 128 directions.
    Sixteenths,
    /// To 1/8 m, and 64 directions.
    Eighths,
    /// To 1/4 m, and 32 directions.
    Quarters,
    /// To 1/64 m, which is the most that a client shows.
    #[default]
    Full,
    /// The same without the stride, for an entity whose course changes in every tick.
    Point,
    /// Not at all, so that dead reckoning stays exact for as long as the course does.
    Line,
}

impl Form {
    pub const ALL: [Self; 6] =
        [Self::Sixteenths, Self::Eighths, Self::Quarters, Self::Full, Self::Point, Self::Line];
    /// Bits of position after the binary point, in what a client shows of an exact entity.
    pub const FULL_BITS: u32 = 6;

    /// The coarsest form with at least so many bits of position after the binary point.
    pub fn with_precision(bits: u32) -> Self {
        match bits {
            ..=2 => Self::Quarters,
            3 => Self::Eighths,
            4 => Self::Sixteenths,
            _ => Self::Full,
        }
    }

    #[inline]
    pub fn precision_bits(self) -> u32 {
        [4, 3, 2, Self::FULL_BITS, Self::FULL_BITS, Fixed::FRACTION_BITS][self as usize]
    }

    #[inline]
    pub fn is_exact(self) -> bool {
        self.precision_bits() >= Self::FULL_BITS
    }

    /// The low bits that it drops from a raw position.
    #[inline]
    pub fn position_shift(self) -> u32 {
        Fixed::FRACTION_BITS - self.precision_bits()
    }

    /// The same for a stride. An eighth of a second at the least stride is one step of position, or 1/8 m.
    #[inline]
    pub fn stride_shift(self, layout: &Layout) -> u32 {
        (self.position_shift().min(Fixed::FRACTION_BITS - 3) + 3).saturating_sub(layout.age_bits)
            * u32::from(self != Self::Line)
    }

    /// The same for an angle of `bits`.
    #[inline]
    pub fn angle_shift(self, bits: u32) -> u32 {
        if self.is_exact() { 0 } else { bits.saturating_sub(self.precision_bits() + 3) }
    }
}

/// One lane of a kind.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    /// Its place in a row.
    pub place: usize,
    pub bits: u32,
}

/// How one kind is replicated.
#[derive(Clone, Debug)]
pub struct Kind {
    pub has_position: bool,
    pub has_cold: bool,
    pub angles: ArrayVec<Column, MAX_ANGLES>,
    /// The lanes of which every change is sent.
    pub discrete: Vec<Column>,
}

impl Kind {
    fn new(layout: &KindLayout) -> Self {
        let (mut angles, mut discrete) = (ArrayVec::new(), Vec::new());
        for (place, lane) in (LANES..).zip(&layout.lanes) {
            let column = Column { place, bits: lane.bits };
            if !lane.is_angle || angles.try_push(column).is_err() {
                discrete.push(column);
            }
        }
        Self { has_position: layout.has_position, has_cold: layout.has_cold, angles, discrete }
    }

    /// The largest difference between an angle of `row` and that angle in `others`, in 65,536ths of a turn.
    #[inline]
    pub fn swing(&self, row: &[u32], others: impl IntoIterator<Item = u16>) -> u16 {
        let swings = self.angles.iter().zip(others).map(|(column, other)| {
            ((row[column.place] as u16).wrapping_sub(other) << (16 - column.bits))
                .cast_signed()
                .unsigned_abs()
        });
        swings.max().unwrap_or(0)
    }

    #[inline]
    fn round_angles(&self, form: Form, row: &mut [u32]) {
        for &Column { place, bits } in &self.angles {
            row[place] = round(row[place], form.angle_shift(bits)) & ((1 << bits) - 1);
        }
    }
}

/// What both ends work out from the game, to agree on rows.
#[derive(Clone, Debug)]
pub struct Layout {
    pub kinds: Vec<Kind>,
    pub kind_bits: u32,
    /// The length of the longest kind's row.
    pub width: usize,
    /// Bits of a raw x or y, however it is rounded.
    pub ground_bits: u32,
    /// The history has `1 << age_bits` ticks, which is about a second.
    pub age_bits: u32,
}

fn kind_layouts<E: State>() -> Vec<KindLayout> {
    let mut kinds = Vec::new();
    E::layouts(&mut kinds);
    kinds
}

impl Layout {
    pub fn new<G: Game>(rules: &Rules<G>) -> Self {
        let kinds = kind_layouts::<G::Entity>();
        Self {
            kind_bits: bits_for(kinds.len() as u64 - 1),
            width: LANES + kinds.iter().map(|kind| kind.lanes.len()).max().unwrap_or(0),
            ground_bits: bits_for((rules.geometry.side + Fixed::ONE).raw() as u64),
            age_bits: (u32::from(rules.setup.tick_hz) * 3 / 4).next_power_of_two().ilog2(),
            kinds: kinds.iter().map(Kind::new).collect(),
        }
    }

    /// Ticks of history.
    #[inline]
    pub fn ages(&self) -> u64 {
        1 << self.age_bits
    }

    /// Rounds a row of `kind` to `form`.
    #[inline]
    pub fn round(&self, kind: &Kind, form: Form, row: &mut [u32]) {
        for axis in 0..3 {
            row[axis] = round(row[axis], form.position_shift());
            row[STRIDE + axis] =
                round(row[STRIDE + axis], form.stride_shift(self)) * u32::from(form != Form::Point);
        }
        kind.round_angles(form, row);
    }
}

/// Fills a zeroed `row` from a state and its stride.
#[inline]
pub fn fill(state: &impl State, stride: Vec3, row: &mut [u32]) {
    let raw = |vector: Vec3| vector.axes().map(|axis| axis.raw().cast_unsigned());
    row[..STRIDE].copy_from_slice(&raw(state.position().unwrap_or_default()));
    row[STRIDE..LANES].copy_from_slice(&raw(stride));
    state.write_lanes(&mut row[LANES..]);
}

/// `value` to the nearest multiple of `1 << shift`.
#[inline]
pub fn round(value: u32, shift: u32) -> u32 {
    value.wrapping_add(1 << shift >> 1) >> shift << shift
}

/// The raw position that dead reckoning gives, so many `ticks` after that of `row`.
#[inline]
pub fn reckon(row: &[u32], ticks: u32) -> [u32; 3] {
    std::array::from_fn(|axis| row[axis].wrapping_add(row[STRIDE + axis].wrapping_mul(ticks)))
}

/// The first three numbers of `raw`.
#[inline]
pub fn vector(raw: &[u32]) -> Vec3 {
    [0, 1, 2].map(|axis| Fixed::from_raw(raw[axis].cast_signed())).into()
}

/// What a client shows of a raw position.
#[inline]
pub fn shown(position: [u32; 3]) -> Vec3 {
    vector(&position.map(|axis| round(axis, Form::Full.position_shift())))
}

#[inline]
pub fn is_moving(row: &[u32]) -> bool {
    row[STRIDE] | row[STRIDE + 1] | row[STRIDE + 2] != 0
}

/// Sets the hot fields of `state` from `row`.
pub fn restore(state: &mut impl State, row: &[u32]) -> Result<(), Malformed> {
    if let Some(position) = state.position_mut() {
        *position = shown(reckon(row, 0));
    }
    state.read_lanes(&row[LANES..])
}

/// What another player's client has of `state`, if it is sent with `precision_bits` of position after the binary point.
pub fn as_seen<E: State>(state: &E, precision_bits: u32) -> E {
    let (form, mut row) = (Form::with_precision(precision_bits), [0; MAX_ROW]);
    fill(state, Vec3::ZERO, &mut row);
    row[..STRIDE].iter_mut().for_each(|axis| *axis = round(*axis, form.position_shift()));
    if !form.is_exact() {
        Kind::new(&kind_layouts::<E>()[state.kind()]).round_angles(form, &mut row);
    }
    let mut seen = E::blank(state.kind()).expect("a state is of a kind that exists");
    let mut cold = [0; MAX_SENT_BITS / 8];
    state.pack_part(Part::Cold, &mut BitWriter::new(&mut cold));
    restore(&mut seen, &row)
        .and_then(|()| seen.unpack_part(Part::Cold, &mut BitReader::new(&cold)))
        .expect("a state reads back what it wrote");
    seen
}

/// The term of an update in an audit hash. `cold` is the state, if the update has its cold fields.
pub fn update_term(
    id: EntityId,
    (origin, form): (Tick, Form),
    row: &[u32],
    cold: Option<&impl State>,
) -> u32 {
    let mut hasher = BitHasher::labelled(id.0);
    hasher.put((origin.0 & 0xffff) << 8 | form as u64, 24);
    row.iter().for_each(|&value| hasher.put(value.into(), 32));
    if let Some(state) = cold {
        hasher.put(state.kind() as u64, 16);
        state.pack_part(Part::Cold, &mut hasher);
    }
    hasher.finish() as u32
}

/// The term of a confirmed entity. It starts from the typed state, so it shares no step with dead reckoning.
pub fn state_term(id: EntityId, state: &impl State) -> u32 {
    let mut row = [0; MAX_ROW];
    fill(state, Vec3::ZERO, &mut row);
    row[..STRIDE].iter_mut().for_each(|axis| *axis = round(*axis, Form::Full.position_shift()));
    update_term(id, (Tick(0), Form::Full), &row, Some(state))
}

/// The term of the client's own avatar.
pub fn own_term(state: &impl State) -> u32 {
    let mut hasher = BitHasher::default();
    state.pack_part(Part::Own, &mut hasher);
    state.pack_part(Part::OwnCold, &mut hasher);
    hasher.finish() as u32
}
