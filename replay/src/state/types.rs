//! A game's types as JSON. Only what decides their packing is kept, and what is read back is checked, so that no
//! file can make a [`Type`] that panics.

use serde_json::{Value, json};
use tickmesh_sim::schema::Quantiser;
use tickmesh_sim::schema::reflect::{Count, Field, Number, Record, Scalar, Type};

const SCALARS: [(Scalar, &str); 14] = [
    (Scalar::Bool, "bool"),
    (Scalar::U8, "u8"),
    (Scalar::U16, "u16"),
    (Scalar::U32, "u32"),
    (Scalar::U64, "u64"),
    (Scalar::I8, "i8"),
    (Scalar::I16, "i16"),
    (Scalar::I32, "i32"),
    (Scalar::I64, "i64"),
    (Scalar::Fixed, "Fixed"),
    (Scalar::Angle, "Angle"),
    (Scalar::EntityId, "EntityId"),
    (Scalar::Tick, "Tick"),
    (Scalar::Group, "Group"),
];

pub fn encode(ty: &Type) -> Value {
    let number = |number: &Number| {
        let name = SCALARS.iter().find(|(scalar, _)| *scalar == number.scalar).map(|(_, name)| *name);
        json!({"of": name, "steps": number.quantiser.map(Quantiser::steps)})
    };
    let record = |record: &Record| {
        let fields = record.fields.iter().map(|field| json!([field.name, encode(&field.ty)]));
        json!({"name": record.name, "fields": fields.collect::<Value>()})
    };
    let count = |count: &Count| match count {
        Count::Exactly(count) => json!(["exactly", count]),
        Count::AtMost(count) => json!(["at_most", count]),
        Count::Any => json!(["any"]),
    };
    match ty {
        Type::Number(it) => json!(["number", number(it)]),
        Type::Vec3(axis) => json!(["vec3", number(axis)]),
        Type::Struct(it) => json!(["struct", record(it)]),
        Type::Enum { name, variants, .. } => {
            json!(["enum", name, variants.iter().map(record).collect::<Value>()])
        }
        Type::Option(value) => json!(["option", encode(value)]),
        Type::List(length, item) => json!(["list", count(length), encode(item)]),
        Type::Text(length) => json!(["text", count(length)]),
        Type::Opaque(name) => json!(["opaque", name]),
    }
}

pub fn decode(json: &Value) -> Option<Type> {
    Some(match json[0].as_str()? {
        "number" => Type::Number(number(&json[1])?),
        "vec3" => Type::Vec3(number(&json[1])?),
        "struct" => Type::Struct(record(&json[1])?),
        "enum" => {
            let variants = json[2].as_array().filter(|variants| !variants.is_empty())?;
            let variants = variants.iter().map(record).collect::<Option<_>>()?;
            Type::Enum { name: text(&json[1])?, doc: String::new(), variants }
        }
        "option" => Type::Option(decode(&json[1])?.into()),
        "list" => Type::List(count(&json[1])?, decode(&json[2])?.into()),
        "text" => Type::Text(count(&json[1])?),
        "opaque" => Type::Opaque(text(&json[1])?),
        _ => return None,
    })
}

fn text(json: &Value) -> Option<String> {
    json.as_str().map(str::to_owned)
}

fn number(json: &Value) -> Option<Number> {
    let &(scalar, _) = SCALARS.iter().find(|(_, name)| json["of"] == *name)?;
    let quantiser = match &json["steps"] {
        Value::Null => None,
        steps => Some(Quantiser::from_steps(scalar, serde_json::from_value(steps.clone()).ok()?)?),
    };
    Some(Number { scalar, quantiser })
}

fn record(json: &Value) -> Option<Record> {
    let field = |pair: &Value| {
        let (name, ty) = (text(&pair[0])?, decode(&pair[1])?);
        Some(Field { name, doc: String::new(), ty, owner: false, unsent: false })
    };
    let fields = json["fields"].as_array()?.iter().map(field).collect::<Option<_>>()?;
    Some(Record { name: text(&json["name"])?, doc: String::new(), fields })
}

fn count(json: &Value) -> Option<Count> {
    let most = || Some(u32::try_from(json[1].as_u64()?).ok()? as usize);
    match json[0].as_str()? {
        "exactly" => most().map(Count::Exactly),
        "at_most" => most().map(Count::AtMost),
        "any" => Some(Count::Any),
        _ => None,
    }
}
