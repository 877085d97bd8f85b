//! The payload formats. Each file holds both directions of one.

pub mod check;
pub mod inputs;
pub mod notes;
pub mod own;
pub mod private;
pub mod row;
pub mod snapshot;
pub mod update;

/// The number nearest to `near` whose low 16 bits are `low`.
pub fn expand(low: u64, near: u64) -> u64 {
    near.saturating_add_signed((low as u16).wrapping_sub(near as u16).cast_signed().into())
}
