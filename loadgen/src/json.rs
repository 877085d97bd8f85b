//! Between a packed value and JSON, by the value's reflected type. `docs/load-testing.md` has the table.

use serde_json::{Value, json};
use tickmesh_sim::Data;
use tickmesh_sim::schema::reflect::{Count, Number, Record, Scalar, Type};
use tickmesh_sim::schema::{BitBuffer, BitReader, BitSink, Malformed, from_bytes};

/// The raw value of one metre, or of a whole turn.
const RAW_ONE: f64 = 65_536.0;

/// Reads a `T` from its JSON form.
///
/// # Errors
/// What is wrong with `value`.
pub fn from_json<T: Data>(value: &Value) -> Result<T, String> {
    let mut packed = BitBuffer::default();
    pack(&T::reflect(), value, &mut packed)?;
    from_bytes(packed.bytes()).map_err(|_| "it is no value of the game's type".to_owned())
}

/// The JSON form of `value`, unless a type in it implements `Data` without `reflect`.
pub fn to_json<T: Data>(value: &T) -> Option<Value> {
    let mut packed = BitBuffer::default();
    value.pack(&mut packed);
    unpack(&T::reflect(), &mut BitReader::new(packed.bytes())).ok()
}

pub(crate) fn unpack(ty: &Type, input: &mut BitReader) -> Result<Value, Malformed> {
    Ok(match ty {
        Type::Number(number) => shown(number.scalar, number.read(input)?),
        Type::Vec3(axis) => {
            (0..3).map(|_| Ok(shown(axis.scalar, axis.read(input)?))).collect::<Result<_, _>>()?
        }
        Type::Struct(record) => unpack_fields(record, input)?,
        Type::Enum { variants, .. } => match &variants[Count::tag(variants.len()).read(input)?] {
            variant if variant.fields.is_empty() => variant.name.as_str().into(),
            variant => json!({ &variant.name: unpack_fields(variant, input)? }),
        },
        Type::Option(_) if !input.take_bool()? => Value::Null,
        // The array tells `Some(None)` from `None`.
        Type::Option(inner) if matches!(**inner, Type::Option(_)) => json!([unpack(inner, input)?]),
        Type::Option(inner) => unpack(inner, input)?,
        Type::List(count, item) => {
            (0..count.read(input)?).map(|_| unpack(item, input)).collect::<Result<_, _>>()?
        }
        Type::Text(count) => {
            let bytes =
                (0..count.read(input)?).map(|_| Ok(input.take(8)? as u8)).collect::<Result<_, _>>()?;
            String::from_utf8(bytes).map_err(|_| Malformed)?.into()
        }
        Type::Opaque(_) => return Err(Malformed),
    })
}

fn unpack_fields(record: &Record, input: &mut BitReader) -> Result<Value, Malformed> {
    record.fields.iter().map(|field| Ok((field.name.as_str(), unpack(&field.ty, input)?))).collect()
}

/// A raw value in the unit that people use.
fn shown(scalar: Scalar, raw: i128) -> Value {
    // A few decimals tell any two raw values apart.
    let rounded = |value: f64, scale: f64| Value::from((value * scale).round() / scale);
    match scalar {
        Scalar::Bool => (raw == 1).into(),
        Scalar::Fixed => rounded(raw as f64 / RAW_ONE, 1e5),
        Scalar::Angle => rounded(raw as f64 / RAW_ONE * 360.0, 1e3),
        _ if raw < 0 => (raw as i64).into(),
        _ => (raw as u64).into(),
    }
}

/// Fails with what is wrong with `value`.
pub(crate) fn pack(ty: &Type, value: &Value, out: &mut BitBuffer) -> Result<(), String> {
    match (ty, value) {
        (Type::Number(number), _) => pack_number(*number, value, out),
        (Type::Vec3(axis), Value::Array(axes)) if axes.len() == 3 => {
            axes.iter().try_for_each(|value| pack_number(*axis, value, out))
        }
        (Type::Vec3(_), _) => Err(unexpected("an array of x, y and z", value)),
        (Type::Struct(record), _) => pack_fields(record, value, out),
        (Type::Enum { variants, .. }, _) => pack_variant(variants, value, out),
        (Type::Option(inner), _) => {
            out.put(u64::from(!value.is_null()), 1);
            match (&**inner, value) {
                (_, Value::Null) => Ok(()),
                (Type::Option(_), Value::Array(items)) if items.len() == 1 => pack(inner, &items[0], out),
                (Type::Option(_), _) => Err(unexpected("null, or an array of one value", value)),
                _ => pack(inner, value, out),
            }
        }
        (Type::List(count, item), Value::Array(items)) => {
            pack_count(*count, items.len(), "items", out)?;
            items.iter().try_for_each(|value| pack(item, value, out))
        }
        (Type::List(..), _) => Err(unexpected("an array", value)),
        (Type::Text(count), Value::String(text)) => {
            pack_count(*count, text.len(), "bytes", out)?;
            out.put_stream(text.as_bytes(), text.len() * 8);
            Ok(())
        }
        (Type::Text(_), _) => Err(unexpected("a string", value)),
        (Type::Opaque(name), _) => Err(format!("{name} implements `Data` without `reflect`")),
    }
}

fn pack_number(number: Number, value: &Value, out: &mut BitBuffer) -> Result<(), String> {
    let (real, (min, max)) = (value.as_f64(), number.limits());
    let (kind, raw) = match number.scalar {
        Scalar::Fixed => ("a number", real.map(|metres| (metres * RAW_ONE).round() as i128)),
        Scalar::Angle => {
            let degrees = real.ok_or_else(|| unexpected("a number of degrees", value))?;
            ("", Some((degrees.rem_euclid(360.0) / 360.0 * RAW_ONE).round() as i128 % RAW_ONE as i128))
        }
        Scalar::Bool => ("a boolean", value.as_bool().map(i128::from).or(whole(value))),
        _ => ("a whole number", whole(value)),
    };
    let raw = raw.filter(|raw| (min..=max).contains(raw)).ok_or_else(|| {
        let [min, max] = [min, max].map(|limit| shown(number.scalar, limit));
        unexpected(&format!("{kind} from {min} to {max}"), value)
    })?;
    number.write(raw, out);
    Ok(())
}

/// Data tools often save 1 as 1.0.
pub(crate) fn whole(value: &Value) -> Option<i128> {
    let number = value.as_number()?;
    number.as_i128().or(number.as_f64().filter(|real| real.fract() == 0.0).map(|real| real as i128))
}

fn pack_fields(record: &Record, value: &Value, out: &mut BitBuffer) -> Result<(), String> {
    let names = || record.fields.iter().map(|field| field.name.as_str());
    let object = value
        .as_object()
        .filter(|object| object.len() == names().len() && names().all(|name| object.contains_key(name)))
        .ok_or_else(|| {
            unexpected(&format!("an object with the keys {:?}", Vec::from_iter(names())), value)
        })?;
    record.fields.iter().try_for_each(|field| {
        pack(&field.ty, &object[&field.name], out)
            .map_err(|problem| format!("in {:?}, {problem}", field.name))
    })
}

fn pack_variant(variants: &[Record], value: &Value, out: &mut BitBuffer) -> Result<(), String> {
    let no_fields = json!({});
    let named = match value {
        Value::String(name) => Some((name, &no_fields)),
        Value::Object(object) if object.len() == 1 => object.iter().next(),
        _ => None,
    };
    let names = || variants.iter().map(|variant| variant.name.as_str());
    let (place, fields) = named
        .and_then(|(name, fields)| Some((names().position(|known| known == name)?, fields)))
        .ok_or_else(|| unexpected(&format!("one of {:?}", Vec::from_iter(names())), value))?;
    Count::tag(variants.len()).write(place, out);
    pack_fields(&variants[place], fields, out)
}

fn pack_count(count: Count, length: usize, unit: &str, out: &mut BitBuffer) -> Result<(), String> {
    match count {
        Count::Exactly(exact) if length != exact => Err(format!("expected {exact} {unit}, not {length}")),
        _ if length > count.most() => Err(format!("expected at most {} {unit}, not {length}", count.most())),
        _ => {
            count.write(length, out);
            Ok(())
        }
    }
}

fn unexpected(expected: &str, value: &Value) -> String {
    format!("expected {expected}, not {:.80}", value.to_string())
}
