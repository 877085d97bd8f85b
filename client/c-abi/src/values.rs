//! A game's own types in C: how they are declared, where their fields lie, and their way there and back.
//!
//! A value crosses in its packed form, which its reflected type is enough to read and write. So no Rust layout is
//! ever shown to C, and whatever C writes is checked before it becomes a Rust value.

mod define;
mod from_c;
#[cfg(test)]
mod tests;
mod to_c;

use std::f64::consts::TAU;

use tickmesh_sim::Game;
use tickmesh_sim::schema::reflect::{Count, Number, Scalar, Type};

use self::define::Definer;
pub use self::from_c::pack;
pub use self::to_c::Memory;
use crate::types::Types;

/// Raw steps in one unit of a `Fixed`, and in one turn of an `Angle`.
const STEPS: f64 = 65_536.0;

/// A type as C lays it out.
#[derive(Debug)]
pub struct Layout {
    pub size: usize,
    align: usize,
    form: Form,
}

#[derive(Debug)]
enum Form {
    /// An integer, a `bool` or a `double`.
    Number(Number),
    /// Each member at its offset.
    Struct(Vec<Member>),
    /// A 32-bit tag, and each variant's fields at their offset.
    Enum(Vec<Member>),
    /// A `bool`, and the value at its offset.
    Option { offset: usize, value: Box<Layout> },
    /// The items at their offset. Unless the count is exact, a 32-bit one comes first.
    Items { count: Count, offset: usize, item: Box<Layout> },
    /// A pointer to the items, and a `size_t`.
    Vec(Box<Layout>),
    /// Room for so many bytes, and a zero.
    Text(usize),
    /// A pointer to bytes that end in a zero.
    String,
    /// It is packed, and C does not see it.
    Hidden(Type),
}

#[derive(Debug)]
struct Member {
    /// The way to it, for errors: `.health`, or nothing.
    path: String,
    offset: usize,
    layout: Layout,
}

/// Every type of one game that C sees.
#[derive(Debug)]
pub struct Layouts {
    /// An id, and then a state.
    pub entity: Layout,
    pub input: Layout,
    pub message: Layout,
    /// A message, or a tick and an event.
    pub notice: Layout,
    pub room_notice: Layout,
    /// Their definitions, each before its first use.
    pub definitions: String,
}

impl Layout {
    fn of<T>(form: Form) -> Self {
        Self { size: size_of::<T>(), align: align_of::<T>(), form }
    }
}

impl Layouts {
    /// The error is a sentence that names the type that C cannot have.
    pub fn new<G: Game>(prefix: &str) -> Result<Self, String> {
        let (types, mut definer) = (Types::of::<G>(), Definer::new(prefix));
        let input = definer.alias("input", "A player's intent for one tick.", &types.input)?;
        let message = definer.alias("message", "What client and game tell each other.", &types.message)?;
        let (notice, room_notice) = (definer.layout(&types.notice)?, definer.layout(&types.room_notice)?);
        definer.hide_unsent();
        let entity = definer.layout(&types.entity)?;
        Ok(Self { entity, input, message, notice, room_notice, definitions: definer.finish() })
    }

    /// In the order of the header's `build`.
    pub fn sizes(&self) -> [(&'static str, usize); 4] {
        let Self { entity, input, message, notice, .. } = self;
        [("entity", entity.size), ("input", input.size), ("message", message.size), ("notice", notice.size)]
    }
}

/// The worth of one raw step, for the types that are a `double` in C. It holds all their values exactly enough
/// to give them back.
fn step(scalar: Scalar) -> Option<f64> {
    match scalar {
        Scalar::Fixed => Some(1.0 / STEPS),
        Scalar::Angle => Some(TAU / STEPS),
        _ => None,
    }
}

/// "from 0 to 100", in C's units.
fn range_text(number: Number) -> String {
    match (number.limits(), step(number.scalar)) {
        ((min, max), Some(step)) => format!("from {} to {}", min as f64 * step, max as f64 * step),
        ((min, max), None) => format!("from {min} to {max}"),
    }
}

/// The nearest raw value of a `Fixed`, or of an `Angle` in radians. The error says what is wrong with `value`.
pub fn raw_of_real(number: Number, value: f64) -> Result<i128, String> {
    let (min, max) = number.limits();
    match number.scalar {
        _ if !value.is_finite() => Err(format!("is {value}, not a finite number")),
        Scalar::Angle => Ok((value.rem_euclid(TAU) / TAU * STEPS).round() as i128 % (max + 1)),
        _ => Some((value * STEPS).round() as i128)
            .filter(|raw| (min..=max).contains(raw))
            .ok_or_else(|| format!("is {value:?}, not {}", range_text(number))),
    }
}
