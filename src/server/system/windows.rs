//! The owners of files, and the console, on Windows.

use std::fs::Metadata;

/// A file has an access control list in place of a user, a group and a mode.
pub(crate) fn ownership(_file: &Metadata) -> Option<(u32, u32, u32)> {
    None
}

/// The old console prints escape sequences unless it is asked to obey them.
pub(crate) fn enable_escape_sequences() {
    anstyle_query::windows::enable_ansi_colors();
}
