//! Reading a value that an earlier build packed.

use tickmesh_bits::{BitReader, BitSink, Malformed};

use super::reflect::{Count, Number, Record, Scalar, Type};

/// The most values within one value. Items that take no bits could otherwise fill the memory.
const MAX_NODES: usize = 1 << 22;

/// A value, apart from its [`Type`].
#[derive(Clone, Debug)]
pub enum Value {
    Number(i128),
    /// Axes, fields, items or bytes. An option has none or one.
    Items(Vec<Value>),
    Variant(usize, Vec<Value>),
}

impl Value {
    pub fn read(ty: &Type, input: &mut BitReader) -> Result<Self, Malformed> {
        Self::read_within(ty, input, &mut { MAX_NODES })
    }

    fn read_within(ty: &Type, input: &mut BitReader, budget: &mut usize) -> Result<Self, Malformed> {
        *budget = budget.checked_sub(1).ok_or(Malformed)?;
        let mut repeat = |count: usize, item: &Type, input: &mut BitReader| {
            (0..count)
                .map(|_| Self::read_within(item, input, budget))
                .collect::<Result<_, _>>()
                .map(Self::Items)
        };
        let fields = |record: &Record, input: &mut BitReader, budget: &mut usize| {
            record.fields.iter().map(|it| Self::read_within(&it.ty, input, budget)).collect::<Result<_, _>>()
        };
        match ty {
            Type::Number(number) => number.read(input).map(Self::Number),
            Type::Vec3(axis) => repeat(3, &Type::Number(*axis), input),
            Type::Option(value) => repeat(input.take(1)? as usize, value, input),
            Type::List(count, item) => repeat(count.read(input)?, item, input),
            Type::Text(count) => repeat(count.read(input)?, &Type::Number(Number::plain(Scalar::U8)), input),
            Type::Struct(record) => fields(record, input, budget).map(Self::Items),
            Type::Enum { variants, .. } => {
                let place = Count::tag(variants.len()).read(input)?;
                Ok(Self::Variant(place, fields(&variants[place], input, budget)?))
            }
            Type::Opaque(_) => Err(Malformed),
        }
    }

    /// Writes a value of the type `ty`, with its numbers clamped to their ranges.
    pub fn write(&self, ty: &Type, out: &mut impl BitSink) {
        let items = self.items();
        let fields = |record: &Record, out: &mut _| {
            record.fields.iter().zip(items).for_each(|(field, value)| value.write(&field.ty, out));
        };
        match ty {
            Type::Number(number) => number.write(self.number(), out),
            Type::Vec3(axis) => items.iter().for_each(|item| axis.write(item.number(), out)),
            Type::Struct(record) => fields(record, out),
            Type::Enum { variants, .. } => {
                Count::tag(variants.len()).write(self.place(), out);
                fields(&variants[self.place()], out);
            }
            Type::Option(value) => {
                out.put_bool(!items.is_empty());
                items.iter().for_each(|item| item.write(value, out));
            }
            Type::List(count, item) => {
                count.write(items.len(), out);
                items.iter().for_each(|value| value.write(item, out));
            }
            Type::Text(count) => {
                count.write(items.len(), out);
                items.iter().for_each(|byte| out.put(byte.number() as u64, 8));
            }
            Type::Opaque(_) => {}
        }
    }

    /// Zero, empty, `None`, or the first variant.
    pub fn zero(ty: &Type) -> Self {
        let fields = |record: &Record| record.fields.iter().map(|field| Self::zero(&field.ty)).collect();
        match ty {
            Type::Number(_) => Self::Number(0),
            Type::Vec3(_) => Self::Items(vec![Self::Number(0); 3]),
            Type::Struct(record) => Self::Items(fields(record)),
            Type::Enum { variants, .. } => Self::Variant(0, fields(&variants[0])),
            Type::List(Count::Exactly(count), item) => Self::Items(vec![Self::zero(item); *count]),
            Type::Option(_) | Type::List(..) | Type::Text(_) | Type::Opaque(_) => Self::Items(Vec::new()),
        }
    }

    pub fn number(&self) -> i128 {
        if let Self::Number(raw) = self { *raw } else { 0 }
    }

    pub fn place(&self) -> usize {
        if let Self::Variant(place, _) = self { *place } else { 0 }
    }

    pub fn items(&self) -> &[Self] {
        match self {
            Self::Number(_) => &[],
            Self::Items(items) | Self::Variant(_, items) => items,
        }
    }
}

/// The name of a type within `ty` that does not say how it is packed.
pub fn opaque_part(ty: &Type) -> Option<&str> {
    fn within(record: &Record) -> Option<&str> {
        record.fields.iter().find_map(|field| opaque_part(&field.ty))
    }
    match ty {
        Type::Opaque(name) => Some(name),
        Type::Struct(record) => within(record),
        Type::Enum { variants, .. } => variants.iter().find_map(within),
        Type::Option(inner) | Type::List(_, inner) => opaque_part(inner),
        Type::Number(_) | Type::Vec3(_) | Type::Text(_) => None,
    }
}
