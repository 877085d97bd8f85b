//! A description of a type that is enough to read and write its packed form without the type.
//!
//! It is plain data, with every name, so packed values can be taken apart by a program that was built without
//! their type: for another language, or by a later build of the game. It plays no part in the schema hash.

use tickmesh_bits::{BitReader, BitSink, Malformed, bits_for};

use super::Quantiser;
use super::data::LENGTH_ORDER;

/// What [`Data::reflect`](super::Data::reflect) returns. Each variant says how its values are packed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// One number.
    Number(Number),
    /// Three numbers: x, y and z.
    Vec3(Number),
    /// Each field in turn. `()` is a struct without any.
    Struct(Record),
    /// The variant's place, as a [`Count::tag`], and then its fields.
    Enum {
        /// The enum's name.
        name: String,
        /// Its doc comment.
        doc: String,
        /// Its variants, of which there is at least one.
        variants: Vec<Record>,
    },
    /// One bit, and the value if the bit is set.
    Option(Box<Type>),
    /// The count, and then the items: an array, a `List` or a `Vec`.
    List(Count, Box<Type>),
    /// The count, and then that many bytes of UTF-8: a `Text` or a `String`.
    Text(Count),
    /// The named type implements `Data` by hand, and does not say how it is packed.
    Opaque(String),
}

/// A struct, or a variant of an enum.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its name, without a path.
    pub name: String,
    /// Its doc comment.
    pub doc: String,
    /// Its fields, in the order of their declaration.
    pub fields: Vec<Field>,
}

/// A field of a [`Record`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// Its name or, in a tuple, its number.
    pub name: String,
    /// Its doc comment.
    pub doc: String,
    /// Its type, with its declared range.
    pub ty: Type,
    /// Whether it is replicated only to the avatar's player.
    pub owner: bool,
    /// Whether it is not replicated. It is packed all the same.
    pub unsent: bool,
}

impl Type {
    /// Passes over one packed value.
    pub fn skip(&self, input: &mut BitReader) -> Result<(), Malformed> {
        let fields = |record: &Record, input: &mut BitReader| {
            record.fields.iter().try_for_each(|field| field.ty.skip(input))
        };
        match self {
            Self::Number(number) => number.read(input).map(drop),
            Self::Vec3(axis) => (0..3).try_for_each(|_| axis.read(input).map(drop)),
            Self::Struct(record) => fields(record, input),
            Self::Enum { variants, .. } => fields(&variants[Count::tag(variants.len()).read(input)?], input),
            Self::Option(value) => (0..input.take(1)?).try_for_each(|_| value.skip(input)),
            Self::List(count, item) => (0..count.read(input)?).try_for_each(|_| item.skip(input)),
            Self::Text(count) => (0..count.read(input)?).try_for_each(|_| input.take(8).map(drop)),
            Self::Opaque(_) => Err(Malformed),
        }
    }
}

/// The types that are one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named for its type")]
pub enum Scalar {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    Fixed,
    Angle,
    EntityId,
    Tick,
    Group,
}

impl Scalar {
    /// The width of its raw value.
    pub const fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::U8 | Self::I8 => 8,
            Self::U16 | Self::I16 | Self::Angle => 16,
            Self::U32 | Self::I32 | Self::Fixed | Self::Group => 32,
            Self::U64 | Self::I64 | Self::EntityId | Self::Tick => 64,
        }
    }

    /// The raw value that the low bits of `word` hold.
    pub const fn raw_of(self, word: u64) -> i128 {
        let spare = 64 - self.bits();
        if self.is_signed() {
            ((word << spare).cast_signed() >> spare) as i128
        } else {
            (word << spare >> spare) as i128
        }
    }

    const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64 | Self::Fixed)
    }
}

/// A number as it is packed. Its raw value is the integer itself, or 65,536ths of a unit or of a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number {
    /// Its type.
    pub scalar: Scalar,
    /// Its declared range and precision, if it has any.
    pub quantiser: Option<Quantiser>,
}

impl Number {
    /// A number with the whole range of its type.
    pub const fn plain(scalar: Scalar) -> Self {
        Self { scalar, quantiser: None }
    }

    /// The least and the greatest raw value.
    pub fn limits(self) -> (i128, i128) {
        let values = 1 << self.scalar.bits();
        match self.quantiser.map(Quantiser::limits) {
            Some((min, max)) => (min.into(), max.into()),
            None if self.scalar.is_signed() => (-values / 2, values / 2 - 1),
            None => (0, values - 1),
        }
    }

    /// Whether it can be packed without a change.
    pub(super) fn holds(self, raw: i128) -> bool {
        let (min, max) = self.limits();
        let is_step = |steps: Quantiser| steps.raw_of(steps.step_of(raw as i64)) == Ok(raw as i64);
        (min..=max).contains(&raw) && self.quantiser.is_none_or(is_step)
    }

    /// Reads a raw value.
    pub fn read(self, input: &mut BitReader) -> Result<i128, Malformed> {
        match (self.quantiser, self.scalar.bits()) {
            (Some(steps), _) => steps.raw_of(input.take(steps.bits())? as u32).map(i128::from),
            (None, 64) => input.take_u64().map(|word| self.scalar.raw_of(word)),
            (None, bits) => input.take(bits).map(|word| self.scalar.raw_of(word)),
        }
    }

    /// Writes the nearest raw value that it can hold.
    pub fn write(self, raw: i128, out: &mut impl BitSink) {
        let (min, max) = self.limits();
        let raw = raw.clamp(min, max);
        match (self.quantiser, self.scalar.bits()) {
            (Some(steps), _) => out.put(steps.step_of(raw as i64).into(), steps.bits()),
            (None, 64) => out.put_u64(raw as u64),
            (None, bits) => out.put(raw as u64 & ((1 << bits) - 1), bits),
        }
    }
}

/// How many items there may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// Always this many, which takes no bits.
    Exactly(usize),
    /// From none to this many.
    AtMost(usize),
    /// Any number that fits in 32 bits, of items that take at least a bit each.
    Any,
}

impl Count {
    /// How an enum with so many `variants` packs the place of one.
    pub const fn tag(variants: usize) -> Self {
        Self::AtMost(variants - 1)
    }

    /// The greatest count.
    pub const fn most(self) -> usize {
        match self {
            Self::Exactly(most) | Self::AtMost(most) => most,
            Self::Any => u32::MAX as usize,
        }
    }

    /// Reads a count, and refuses one that cannot be.
    pub fn read(self, input: &mut BitReader) -> Result<usize, Malformed> {
        let (count, most) = match self {
            Self::Exactly(count) => (count, count),
            Self::AtMost(most) => (input.take(bits_for(most as u64))? as usize, most),
            Self::Any => (input.take_golomb(LENGTH_ORDER)? as usize, input.remaining()),
        };
        (count <= most).then_some(count).ok_or(Malformed)
    }

    /// Writes a count of up to [`Count::most`].
    pub fn write(self, count: usize, out: &mut impl BitSink) {
        match self {
            Self::Exactly(_) => {}
            Self::AtMost(most) => out.put(count as u64, bits_for(most as u64)),
            Self::Any => out.put_golomb(count as u32, LENGTH_ORDER),
        }
    }
}
