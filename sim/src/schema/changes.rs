//! What a game declares, with `#[stored(...)]`, about the types that its earlier builds saved.

use std::rc::Rc;

use tickmesh_bits::{BitBuffer, BitReader, Malformed};

use super::reflect::Type;
use super::{Data, from_bytes};

/// The declarations on a type, a variant or a field. They play no part in the schema text or its hash.
#[derive(Clone, Default)]
pub struct Changes {
    /// The earlier names of this field or variant.
    pub was: &'static [&'static str],
    /// The fields or variants whose saved values may be dropped.
    pub removed: &'static [&'static str],
    /// How this field is made from a value of its earlier type.
    pub convert: Option<Conversion>,
    /// Those of each field or variant, in order. An option, an array or a list has the declarations of its items.
    pub parts: Vec<Changes>,
}

impl Changes {
    pub(super) fn part(&self, place: usize) -> Self {
        self.parts.get(place).cloned().unwrap_or_default()
    }
}

type PackedFunction = dyn Fn(&mut BitReader) -> Result<BitBuffer, Malformed>;

/// A game's function from one type to another, applied to packed values.
#[derive(Clone)]
pub struct Conversion {
    pub(super) from: Type,
    pub(super) to: Type,
    pub(super) function: Rc<PackedFunction>,
}

impl Conversion {
    /// Wraps `function`.
    pub fn new<Old: Data, New: Data>(function: fn(Old) -> New) -> Self {
        let function = move |input: &mut BitReader| {
            let (value, mut packed) = (function(Old::unpack(input)?), BitBuffer::default());
            value.pack(&mut packed);
            // Packing clamps a nested field to its range, which would lose a part of the result.
            (from_bytes::<New>(packed.bytes())? == value).then_some(packed).ok_or(Malformed)
        };
        Self { from: Old::reflect(), to: New::reflect(), function: Rc::new(function) }
    }
}
