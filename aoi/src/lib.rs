//! Who sees what, and how it is written: views, detail rings, priority, and the payloads in both directions.
//!
//! A worker has one [`Replicator`], which encodes each update once and shares it among viewers. A
//! session has a [`View`], which holds no copy of the world. A client has a [`Mirror`].

mod client;
mod codec;
mod interest;
mod server;

pub use client::{Mirror, Receipt, Refusal, Track, ViewChecksums};
pub use codec::check::{DumpRequest, MAX_CHECK_BYTES, Sighting, StateDump, max_dump_bytes};
pub use codec::inputs::{
    INPUT_WINDOW, InputNumber, StampedInput, ViewTime, mark_checked, read_inputs, write_inputs,
};
pub use codec::notes::{Controlled, Direction, Downstream, Pace, Upstream, Welcome};
pub use codec::row::as_seen;
pub use interest::{Interest, Shape};
pub use server::{
    ByteProfile, Discrepancy, Falloff, Outcome, Replicator, Ring, SnapshotBudget, View, ViewSettings, access,
};
