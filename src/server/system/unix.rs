//! Signals and the owners of files, on Linux and macOS.

use std::ffi::c_int;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

pub(crate) const STOP_SIGNALS: [c_int; 2] = [SIGINT, SIGTERM];
pub(crate) const RELOAD_SIGNAL: Option<c_int> = Some(SIGHUP);
pub(crate) const FILE_SIZE_SIGNAL: Option<c_int> = Some(SIGXFSZ);

/// A call that blocks until a stop signal comes.
pub(crate) fn stop_waiter(_has_come: Arc<AtomicBool>) -> io::Result<impl FnOnce() + Send> {
    let mut signals = Signals::new(STOP_SIGNALS)?;
    Ok(move || _ = signals.forever().next())
}

/// A file's user, group and mode.
pub(crate) fn ownership(file: &Metadata) -> Option<(u32, u32, u32)> {
    Some((file.uid(), file.gid(), file.mode()))
}

/// Terminals obey escape sequences already.
pub(crate) fn enable_escape_sequences() {}
