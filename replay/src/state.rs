//! A state directory: what a server needs to go on after a crash. `docs/recovery.md` gives the layout.

mod directory;
mod journal;
mod sidecar;
mod types;

pub use directory::{Segment, StateDirectory, copy_segments};
pub use journal::{Journal, Notice, Snapshot};
pub use sidecar::Sidecar;
