//! Why a recording cannot be written or read.

use std::io;

use crate::{FORMAT_VERSION, Sidecar};

/// Why a recording cannot be written or read. The caller knows the path, and adds it.
///
/// Text that came from a file is shown quoted and escaped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// The path holds something that a new recording must not replace.
    #[error("the file exists and is not a recording, so it is left as it is")]
    WouldDestroy,
    /// Another recorder has the file.
    #[error("another recorder is writing to the file")]
    InUse,
    /// Another process has the state directory.
    #[error("another server is using it")]
    Locked,
    /// A segment's sidecar is damaged.
    #[error("the sidecar {0}")]
    BadSidecar(&'static str),
    /// A segment's sidecar is of this version.
    #[error("the sidecar has version {0}, and this build reads up to version {ours}", ours = Sidecar::VERSION)]
    OtherSidecarVersion(u64),
    /// The recording stopped early, for this reason. It replays to its last whole frame.
    #[error("the recording stopped early: {0}")]
    Stopped(String),
    /// The file does not begin as a recording does.
    #[error("not a tickmesh recording")]
    NotARecording,
    /// The file ends before its header does.
    #[error("the recording is cut off inside its header, so it holds nothing")]
    NoHeader,
    /// The file is of this format version.
    #[error("the recording has format version {0}, and this build reads up to {FORMAT_VERSION}")]
    OtherVersion(u32),
    /// The version at the start of the file, which has no checksum, is not the one in its header, which has.
    #[error("the recording has format version {found} and a header of version {header}, so it is corrupt")]
    DamagedVersion {
        /// The version at the start.
        found: u32,
        /// The header's.
        header: u32,
    },
    /// The file is of another game.
    #[error("the recording is of the game {recorded:?}, not {expected:?}")]
    OtherGame {
        /// The game in the file.
        recorded: String,
        /// The game that was asked for.
        expected: &'static str,
    },
    /// The game's types have changed since the file was written.
    #[error(
        "the recording has another schema: its line {line} is {recorded}, and this build's is {expected}"
    )]
    OtherSchema {
        /// The first line of the schema text that differs, counted from one.
        line: usize,
        /// That line in the file, quoted, or `missing`.
        recorded: String,
        /// That line in this build, likewise.
        expected: String,
    },
    /// A frame is damaged.
    #[error("the recording is corrupt in frame {frame}, at offset {offset}: {fault}")]
    Corrupt {
        /// The frame's number. The header is frame zero.
        frame: u64,
        /// Where the frame starts in the file, in bytes.
        offset: u64,
        /// What is wrong with it.
        fault: &'static str,
    },
}
