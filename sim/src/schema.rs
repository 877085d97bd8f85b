//! What the derives generate code against. A game needs it only to implement [`Data`] by hand.

mod boxed;
mod changes;
mod data;
mod lanes;
pub(crate) mod migrate;
pub(crate) mod plan;
mod quantiser;
pub mod reflect;
mod state;

pub use boxed::Boxed;
#[doc(hidden)]
pub use changes::{Changes, Conversion};
pub use data::{Data, List, Text};
#[doc(hidden)]
pub use lanes::{Lane, NumericLanes, PackedLanes};
pub use quantiser::{Numeric, Quantiser};
#[doc(hidden)]
pub use state::{FieldClass, KindLayout, Part};
pub use state::{Holds, State};
pub use tickmesh_bits::{BitBuffer, BitReader, BitSink, Malformed};

/// The most 32-bit lanes that one kind's hot fields take.
#[doc(hidden)]
pub const MAX_LANES: usize = 24;

/// The largest field that may be hot.
#[doc(hidden)]
pub const MAX_HOT_FIELD_BITS: usize = 128;

/// The most that one kind may send, so that any entity fits in one datagram.
#[doc(hidden)]
pub const MAX_SENT_BITS: usize = 1_000 * 8;

/// The most that the fields with a tier take in one kind.
#[doc(hidden)]
pub const MAX_TIER_BITS: usize = (32 << 10) * 8;

/// The largest of `sizes`, in a constant.
#[doc(hidden)]
pub const fn largest(mut sizes: &[usize]) -> usize {
    let mut largest = 0;
    while let [size, rest @ ..] = sizes {
        if *size > largest {
            largest = *size;
        }
        sizes = rest;
    }
    largest
}

/// Reads a `T` that fills `bytes` exactly.
pub fn from_bytes<T: Data>(bytes: &[u8]) -> Result<T, Malformed> {
    let mut reader = BitReader::new(bytes);
    let value = T::unpack(&mut reader)?;
    reader.finish().map(|()| value)
}
