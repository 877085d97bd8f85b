//! From a `Variant` to a value of the game's type.

use std::f64::consts::TAU;

use godot::builtin::{AnyArray, AnyDictionary};
use godot::prelude::*;
use tickmesh_sim::Data;
use tickmesh_sim::schema::reflect::{Count, Number, Record, Scalar, Type};
use tickmesh_sim::schema::{BitBuffer, BitSink, from_bytes};

use super::to_godot::number_to_godot;
use super::{RAW_ONE, is_nullable, is_tuple, newtype, opaque};

/// What is wrong with a value, and where in it.
struct Fault {
    path: String,
    problem: String,
}

impl Fault {
    fn new(problem: String) -> Self {
        Self { path: String::new(), problem }
    }

    fn expected(wanted: &str, value: &Variant) -> Self {
        let found = match value.get_type() {
            VariantType::STRING | VariantType::STRING_NAME => format!("\"{:.40}\"", value.to_string()),
            VariantType::NIL => "null".to_owned(),
            // These may be large, or hold themselves.
            VariantType::ARRAY => "an array".to_owned(),
            VariantType::DICTIONARY => "a dictionary".to_owned(),
            _ => format!("{:.40}", value.to_string()),
        };
        Self::new(format!("must be {wanted}, not {found}"))
    }

    fn within(mut self, step: &str) -> Self {
        self.path.insert_str(0, step);
        self
    }
}

/// Reads a `T`, whose reflected type is `ty`, from the argument called `name`.
///
/// # Errors
/// The field that `T` cannot hold, and why.
pub fn from_godot<T: Data>(name: &str, ty: &Type, value: &Variant) -> Result<T, String> {
    let mut packed = BitBuffer::default();
    write(ty, value, &mut packed).map_err(|Fault { path, problem }| format!("`{name}{path}` {problem}"))?;
    from_bytes(packed.bytes())
        .map_err(|_| format!("the game's type refuses `{name}`: a `Vec` in it may take too much memory"))
}

fn write(ty: &Type, value: &Variant, out: &mut BitBuffer) -> Result<(), Fault> {
    match ty {
        Type::Number(number) => number.write(raw_of(*number, value)?, out),
        Type::Vec3(axis) => {
            let vector = value.try_to::<Vector3>().map_err(|_| Fault::expected("a Vector3", value))?;
            for (name, sign, length) in [(".x", 1, vector.x), (".z", -1, vector.z), (".y", 1, vector.y)] {
                let raw = raw_of_length(*axis, sign, &length.to_variant());
                axis.write(raw.map_err(|fault| fault.within(name))?, out);
            }
        }
        Type::Struct(record) => write_record(record, value, out)?,
        Type::Enum { variants, .. } => write_variant(variants, value, out)?,
        Type::Option(inner) => {
            out.put_bool(!value.is_nil());
            if !value.is_nil() && is_nullable(inner) {
                write_list(Count::Exactly(1), |_| inner, value, out)?;
            } else if !value.is_nil() {
                write(inner, value, out)?;
            }
        }
        Type::List(count, item) => write_list(*count, |_| item, value, out)?,
        Type::Text(count) => {
            let text = text_of(value).ok_or_else(|| Fault::expected("a string", value))?;
            write_count(*count, text.len(), "bytes of UTF-8", out)?;
            out.put_stream(text.as_bytes(), text.len() * 8);
        }
        Type::Opaque(name) => return Err(Fault::new(format!("cannot be set: {}", opaque(name)))),
    }
    Ok(())
}

fn raw_of(number: Number, value: &Variant) -> Result<i128, Fault> {
    let (min, max) = number.limits();
    match number.scalar {
        Scalar::Bool => value.try_to::<bool>().map(i128::from).map_err(|_| Fault::expected("a bool", value)),
        Scalar::Fixed => raw_of_length(number, 1, value),
        Scalar::Angle => {
            let radians = real_of(value).ok_or_else(|| Fault::expected("a number of radians", value))?;
            Ok((radians.rem_euclid(TAU) / TAU * RAW_ONE).round() as i128 % RAW_ONE as i128)
        }
        scalar => {
            // Godot's JSON reads 1 as 1.0.
            let whole_real = || real_of(value).filter(|real| real.fract() == 0.0).map(|real| real as i128);
            let whole = value.try_to::<i64>().ok().map(|whole| match scalar.bits() {
                64 => scalar.raw_of(whole.cast_unsigned()),
                _ => whole.into(),
            });
            (whole.or_else(whole_real).filter(|raw| (min..=max).contains(raw)))
                .ok_or_else(|| Fault::expected(&format!("an int from {min} to {max}"), value))
        }
    }
}

/// The raw value of a `Fixed`. `sign` is -1 on the axis that points the other way in Godot.
fn raw_of_length(number: Number, sign: i128, value: &Variant) -> Result<i128, Fault> {
    let (min, max) = number.limits();
    let raw = real_of(value).map(|real| i128::from((real * RAW_ONE).round() as i64) * sign);
    raw.filter(|raw| (min..=max).contains(raw)).ok_or_else(|| {
        let limits = if sign < 0 { [-max, -min] } else { [min, max] };
        let [min, max] = limits.map(|limit| number_to_godot(Scalar::Fixed, limit));
        Fault::expected(&format!("a number from {min} to {max}"), value)
    })
}

fn real_of(value: &Variant) -> Option<f64> {
    let real = value.try_to::<f64>().or_else(|_| value.try_to::<i64>().map(|whole| whole as f64));
    real.ok().filter(|real| real.is_finite())
}

fn text_of(value: &Variant) -> Option<String> {
    matches!(value.get_type(), VariantType::STRING | VariantType::STRING_NAME).then(|| value.to_string())
}

fn write_record(record: &Record, value: &Variant, out: &mut BitBuffer) -> Result<(), Fault> {
    let fields = &record.fields;
    if let Some(inner) = newtype(record) {
        return write(inner, value, out);
    }
    if is_tuple(record) {
        return write_list(Count::Exactly(fields.len()), |place| &fields[place].ty, value, out);
    }
    let given = value.try_to::<AnyDictionary>().map_err(|_| Fault::expected("a dictionary", value))?;
    let mut values = vec![None; fields.len()];
    for (key, value) in given.iter_shared() {
        let place = text_of(&key).and_then(|name| fields.iter().position(|field| field.name == name));
        let place = place.ok_or_else(|| {
            let names: Vec<_> = fields.iter().map(|field| &field.name).collect();
            Fault::new(format!("has no field \"{:.40}\": its fields are {names:?}", key.to_string()))
        })?;
        values[place] = Some(value);
    }
    fields.iter().zip(values).try_for_each(|(field, value)| {
        (value.ok_or_else(|| Fault::new("is missing".to_owned())))
            .and_then(|value| write(&field.ty, &value, out))
            .map_err(|fault| fault.within(&format!(".{}", field.name)))
    })
}

fn write_variant(variants: &[Record], value: &Variant, out: &mut BitBuffer) -> Result<(), Fault> {
    let tagged = value.try_to::<AnyDictionary>().ok().filter(|tagged| tagged.len() == 1);
    let (name, fields) = (tagged.and_then(|tagged| tagged.iter_shared().next()))
        .unwrap_or_else(|| (value.clone(), VarDictionary::new().to_variant()));
    let place = text_of(&name).and_then(|name| variants.iter().position(|variant| variant.name == name));
    let place = place.ok_or_else(|| {
        let names: Vec<_> = variants.iter().map(|variant| &variant.name).collect();
        Fault::expected(&format!("one of {names:?}, as a string or a dictionary's only key"), &name)
    })?;
    Count::tag(variants.len()).write(place, out);
    write_record(&variants[place], &fields, out).map_err(|fault| fault.within(&format!(".{name}")))
}

fn write_list<'a>(
    count: Count,
    type_at: impl Fn(usize) -> &'a Type,
    value: &Variant,
    out: &mut BitBuffer,
) -> Result<(), Fault> {
    let items = items_of(value).ok_or_else(|| Fault::expected("an array", value))?;
    write_count(count, items.len(), "items", out)?;
    items.iter_shared().enumerate().try_for_each(|(place, item)| {
        write(type_at(place), &item, out).map_err(|fault| fault.within(&format!("[{place}]")))
    })
}

/// An array, or a packed array as one.
fn items_of(value: &Variant) -> Option<AnyArray> {
    value.try_to().ok().or_else(|| value.try_to_relaxed::<VarArray>().ok().map(VarArray::upcast_any_array))
}

fn write_count(count: Count, length: usize, unit: &str, out: &mut BitBuffer) -> Result<(), Fault> {
    match count {
        Count::Exactly(exact) if length != exact => {
            Err(Fault::new(format!("must have {exact} {unit}, not {length}")))
        }
        _ if length > count.most() => {
            Err(Fault::new(format!("must have at most {} {unit}, not {length}", count.most())))
        }
        _ => {
            count.write(length, out);
            Ok(())
        }
    }
}
