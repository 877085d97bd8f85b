//! Between a game's values and Godot's, by the value's reflected type. `docs/godot.md` has the table.

mod from_godot;
mod to_godot;

use tickmesh_sim::schema::reflect::{Record, Type};

pub use self::from_godot::from_godot;
pub use self::to_godot::{entity_to_godot, to_godot};

/// The raw value of one metre, or of a whole turn.
const RAW_ONE: f64 = 65_536.0;

/// Whether the record's fields have numbers for names.
fn is_tuple(record: &Record) -> bool {
    record.fields.first().is_some_and(|field| field.name == "0")
}

/// The only field of a tuple. Scripts see that field in the tuple's place.
fn newtype(record: &Record) -> Option<&Type> {
    (is_tuple(record) && record.fields.len() == 1).then(|| &record.fields[0].ty)
}

/// Whether `null` is a value of `ty`. An `Option` of such a type puts it in an array, to tell `Some(None)` from `None`.
fn is_nullable(ty: &Type) -> bool {
    match ty {
        Type::Option(_) => true,
        Type::Struct(record) => newtype(record).is_some_and(is_nullable),
        _ => false,
    }
}

fn opaque(name: &str) -> String {
    format!("{name} implements `Data` without `reflect`")
}
