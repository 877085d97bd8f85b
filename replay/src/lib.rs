//! Recordings: a world's start, each tick's commands and hash, and checkpoints, in one file.
//!
//! A [`Recorder`] writes one and a [`Reader`] streams it back. `docs/recordings.md` gives the format.
//! A [`Journal`] keeps a [`StateDirectory`] of short recordings, from which a server recovers.

mod entry;
mod error;
mod fields;
mod file;
mod frame;
mod header;
pub mod private;
mod reader;
mod recorder;
mod salvage;
mod state;
#[cfg_attr(unix, path = "system/unix.rs")]
#[cfg_attr(windows, path = "system/windows.rs")]
mod system;
#[cfg(test)]
mod tests;
mod writer;

pub use entry::{Checkpoint, Entry, TickEntry};
pub use error::Error;
pub use frame::{FORMAT_VERSION, MAX_FRAME_BYTES};
pub use header::Header;
pub use reader::{Ending, Reader, read_header};
pub use recorder::Recorder;
pub use salvage::Salvage;
pub use state::{Journal, Notice, Segment, Sidecar, Snapshot, StateDirectory, copy_segments};
pub use writer::Summary;
