//! The owners of files, and the terminal, on Linux and macOS.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

/// A file's user, group and mode.
pub(crate) fn ownership(file: &Metadata) -> Option<(u32, u32, u32)> {
    Some((file.uid(), file.gid(), file.mode()))
}

/// Terminals obey escape sequences already.
pub(crate) fn enable_escape_sequences() {}
