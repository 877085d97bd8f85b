//! Declares a struct or an enum once, for Rust and for the header. There, `game_` stands for the prefix.

use std::ffi::c_char;

use tickmesh_sim::schema::reflect::{Count, Type};
use tickmesh_sim::{Data, Fixed};

use crate::error::{Outcome, bad_argument, null};

/// A type that a field of the interface's own structs can have.
pub trait CField {
    /// The declaration of a field called `name`.
    fn declare(name: &str) -> String;

    /// A type that has the same layout.
    fn ty() -> Type;
}

macro_rules! c_fields {
    ($($ty:ty: $c:literal as $same:ty),*) => {$(
        impl CField for $ty {
            fn declare(name: &str) -> String {
                format!("{}{name}", $c)
            }

            fn ty() -> Type {
                <$same>::reflect()
            }
        }
    )*};
}

c_fields!(u8: "uint8_t " as u8, u16: "uint16_t " as u16, u32: "uint32_t " as u32, u64: "uint64_t " as u64);
c_fields!(f64: "double " as Fixed, *const c_char: "const char *" as String);

impl<T: CField, const N: usize> CField for [T; N] {
    fn declare(name: &str) -> String {
        T::declare(&format!("{name}[{N}]"))
    }

    fn ty() -> Type {
        Type::List(Count::Exactly(N), Box::new(T::ty()))
    }
}

macro_rules! c_struct {
    ($(#[doc = $doc:literal])+ $name:ident as $c:literal { $($(#[doc = $about:literal])+ $field:ident: $ty:ty,)* }) => {
        $(#[doc = $doc])+
        #[derive(Clone, Copy, Debug)]
        #[repr(C)]
        pub struct $name { $($(#[doc = $about])+ pub $field: $ty,)* }

        impl $name {
            pub(crate) fn definition() -> String {
                use $crate::syntax::comment;
                let mut text = format!("{}typedef struct game_{} {{\n", comment("", concat!($($doc),+)), $c);
                $(
                    let field = <$ty as $crate::declare::CField>::declare(stringify!($field));
                    text += &format!("{}    {field};\n", comment("    ", concat!($($about),+)));
                )*
                text + &format!("}} game_{};\n\n", $c)
            }
        }

        impl $crate::declare::CField for $name {
            fn declare(name: &str) -> String {
                format!("game_{} {name}", $c)
            }

            fn ty() -> ::tickmesh_sim::schema::reflect::Type {
                use $crate::types::{field, record};
                let fields = vec![$(field(stringify!($field), concat!($($about),+), <$ty as $crate::declare::CField>::ty())),*];
                ::tickmesh_sim::schema::reflect::Type::Struct(record($c, concat!($($doc),+), fields))
            }
        }
    };
}

macro_rules! c_enum {
    (#[doc = $doc:literal] $name:ident as $c:literal, $start:literal { $(#[doc = $about:literal] $variant:ident = $value:literal,)* }) => {
        #[doc = $doc]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(i32)]
        pub enum $name { $(#[doc = $about] $variant = $value,)* }

        impl $name {
            /// Each one's name, meaning and value.
            pub(crate) const VARIANTS: &[(&str, &str, i32)] = &[$((stringify!($variant), $about, $value)),*];

            /// A type that has the same layout, if the values count from zero.
            #[allow(dead_code, reason = "those of a result do not")]
            pub(crate) fn ty() -> ::tickmesh_sim::schema::reflect::Type {
                let variants = Self::VARIANTS.iter().map(|(name, about, _)| $crate::types::record(name, about, Vec::new()));
                $crate::types::enumeration($c, $doc, variants)
            }

            pub(crate) fn definition() -> String {
                use $crate::syntax::{comment, snake_case};
                let constant = |&(name, about, value): &(&str, &str, i32)| {
                    format!("{}    {}{} = {value}", comment("    ", about), $start, snake_case(name).to_uppercase())
                };
                let constants = Vec::from_iter(Self::VARIANTS.iter().map(constant));
                format!("{}typedef enum game_{1} {{\n{2}\n}} game_{1};\n\n", comment("", $doc), $c, constants.join(",\n"))
            }
        }

        impl TryFrom<i32> for $name {
            type Error = $crate::error::Error;

            fn try_from(value: i32) -> Result<Self, Self::Error> {
                match value {
                    $($value => Ok(Self::$variant),)*
                    _ => Err($crate::error::bad_argument(format!("{value} is not a {}", $c))),
                }
            }
        }
    };
}

pub(crate) use {c_enum, c_struct};

/// A struct that is passed with its size is a whole number of these, and grows only at its end.
const WORD: usize = 4;
const MOST_BYTES: usize = 4_096;

fn check_sized(name: &str, is_null: bool, size: usize) -> Outcome<()> {
    if is_null {
        return Err(null(name));
    }
    let is_plausible = size.is_multiple_of(WORD) && (WORD..=MOST_BYTES).contains(&size);
    is_plausible.then_some(()).ok_or_else(|| bad_argument(format!("`{name}` cannot have {size} bytes")))
}

/// Reads a struct from a program that may know fewer fields, which keep their values in `known`, or more,
/// which must be zero.
///
/// # Safety
/// `source` is null or has `size` bytes, and any bytes make a valid `T`.
pub unsafe fn read_sized<T: Copy>(name: &str, source: *const u8, size: usize, mut known: T) -> Outcome<T> {
    check_sized(name, source.is_null(), size)?;
    // SAFETY: these bytes are within `size`.
    if (size_of::<T>()..size).any(|place| unsafe { source.add(place).read() } != 0) {
        return Err(bad_argument(format!("`{name}` sets a field that this library is too old to know")));
    }
    // SAFETY: both sides have this many bytes, and the caller says that they make a `T`.
    unsafe { source.copy_to_nonoverlapping((&raw mut known).cast(), size.min(size_of::<T>())) };
    Ok(known)
}

/// Writes as much of a struct as the program knows, and zeros for fields that only the program knows.
///
/// # Safety
/// `target` is null or has room for `size` bytes.
pub unsafe fn write_sized<T: Copy>(name: &str, value: &T, target: *mut u8, size: usize) -> Outcome<()> {
    check_sized(name, target.is_null(), size)?;
    // SAFETY: neither goes past `size`, nor past the end of `value`.
    unsafe {
        target.write_bytes(0, size);
        target.copy_from_nonoverlapping(std::ptr::from_ref(value).cast(), size.min(size_of::<T>()));
    }
    Ok(())
}
