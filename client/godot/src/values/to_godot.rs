//! From a packed value to a `Variant`.

use std::f64::consts::TAU;

use godot::prelude::*;
use tickmesh_sim::Data;
use tickmesh_sim::schema::reflect::{Count, Number, Record, Scalar, Type};
use tickmesh_sim::schema::{BitBuffer, BitReader};

use super::{RAW_ONE, is_nullable, is_tuple, newtype, opaque};

const REFLECTS_WRONGLY: &str = "a `Data::reflect` that was written by hand does not match its `pack`";

/// `value`, whose reflected type is `ty`, as scripts see it.
///
/// # Panics
/// If `ty` does not describe `value`, which is a bug in the game.
pub fn to_godot(ty: &Type, value: &impl Data) -> Variant {
    let mut packed = BitBuffer::default();
    value.pack(&mut packed);
    read(ty, &mut BitReader::new(packed.bytes()))
}

/// The kind and the fields of a packed entity.
///
/// # Panics
/// As for [`to_godot`].
pub fn entity_to_godot(ty: &Type, input: &mut BitReader) -> (GString, VarDictionary) {
    let kind = match ty {
        Type::Enum { variants, .. } => &variants[count(Count::tag(variants.len()), input)],
        Type::Struct(record) => record,
        _ => panic!("an entity's type must reflect as a struct or an enum"),
    };
    let fields = match newtype(kind) {
        Some(Type::Struct(fields)) => fields,
        _ => kind,
    };
    (GString::from(&kind.name), read_named(fields, input))
}

fn read(ty: &Type, input: &mut BitReader) -> Variant {
    match ty {
        Type::Number(number) => number_to_godot(number.scalar, raw(*number, input)),
        Type::Vec3(axis) => {
            let [x, y, z] = [(); 3].map(|()| (raw(*axis, input) as f64 / RAW_ONE) as real);
            // Subtracting keeps a zero positive.
            Vector3::new(x, z, 0.0 - y).to_variant()
        }
        Type::Struct(record) => read_record(record, input),
        Type::Enum { variants, .. } => {
            let variant = &variants[count(Count::tag(variants.len()), input)];
            if variants.iter().all(|variant| variant.fields.is_empty()) {
                return variant.name.to_variant();
            }
            let mut tagged = VarDictionary::new();
            tagged.set(&variant.name.to_variant(), &read_record(variant, input));
            tagged.to_variant()
        }
        Type::Option(inner) => match input.take_bool().expect(REFLECTS_WRONGLY) {
            false => Variant::nil(),
            true if is_nullable(inner) => VarArray::from_iter([read(inner, input)]).to_variant(),
            true => read(inner, input),
        },
        Type::List(length, item) => {
            (0..count(*length, input)).map(|_| read(item, input)).collect::<VarArray>().to_variant()
        }
        Type::Text(length) => {
            let length = count(*length, input);
            let bytes: Vec<_> = (0..length).map(|_| input.take(8).expect(REFLECTS_WRONGLY) as u8).collect();
            // A Godot string cannot hold a zero, which another player may have sent.
            String::from_utf8_lossy(&bytes).replace('\0', "\u{fffd}").to_variant()
        }
        Type::Opaque(name) => panic!("{}", opaque(name)),
    }
}

fn read_record(record: &Record, input: &mut BitReader) -> Variant {
    if let Some(inner) = newtype(record) {
        read(inner, input)
    } else if is_tuple(record) {
        record.fields.iter().map(|field| read(&field.ty, input)).collect::<VarArray>().to_variant()
    } else {
        read_named(record, input).to_variant()
    }
}

fn read_named(record: &Record, input: &mut BitReader) -> VarDictionary {
    let mut fields = VarDictionary::new();
    for field in &record.fields {
        fields.set(&field.name.to_variant(), &read(&field.ty, input));
    }
    fields
}

/// A raw value in Godot's unit.
pub(super) fn number_to_godot(scalar: Scalar, raw: i128) -> Variant {
    match scalar {
        Scalar::Bool => (raw == 1).to_variant(),
        Scalar::Fixed => (raw as f64 / RAW_ONE).to_variant(),
        Scalar::Angle => (raw as f64 / RAW_ONE * TAU).to_variant(),
        // Godot has no unsigned integer, so a large `u64` keeps its bits and reads as negative.
        _ => (raw as i64).to_variant(),
    }
}

fn raw(number: Number, input: &mut BitReader) -> i128 {
    number.read(input).expect(REFLECTS_WRONGLY)
}

fn count(count: Count, input: &mut BitReader) -> usize {
    count.read(input).expect(REFLECTS_WRONGLY)
}
