//! Signals and the console on Windows.

use std::ffi::c_int;
use std::fs::Metadata;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGBREAK, SIGINT};

/// The C runtime raises these for Ctrl-C and Ctrl-Break.
pub(crate) const STOP_SIGNALS: [c_int; 2] = [SIGINT, SIGBREAK];
pub(crate) const RELOAD_SIGNAL: Option<c_int> = None;
pub(crate) const FILE_SIZE_SIGNAL: Option<c_int> = None;

/// A call that blocks until a stop signal `has_come`.
pub(crate) fn stop_waiter(has_come: Arc<AtomicBool>) -> io::Result<impl FnOnce() + Send> {
    Ok(move || {
        while !has_come.load(Ordering::Relaxed) {
            std::thread::sleep(Duration::from_millis(100));
        }
    })
}

/// A file has an access control list in place of a user, a group and a mode.
pub(crate) fn ownership(_file: &Metadata) -> Option<(u32, u32, u32)> {
    None
}

/// The old console prints escape sequences unless it is asked to obey them.
pub(crate) fn enable_escape_sequences() {
    anstyle_query::windows::enable_ansi_colors();
}
