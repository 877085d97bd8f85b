//! DPDK's log, kept so that an error can quote it.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// The first lines after a failure name its cause; later ones are its consequences.
const KEPT_BYTES: usize = 1024;
const QUOTED_LINES: usize = 4;

static KEPT: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static VERBOSE: AtomicBool = AtomicBool::new(false);
static WRITER: OnceLock<fn(&[u8])> = OnceLock::new();

fn kept() -> MutexGuard<'static, Vec<u8>> {
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Ordering::Relaxed);
}

/// Sends DPDK's verbose log to `writer` in place of standard error. A worker may call it, so it must not block.
/// Only the first call has an effect.
pub fn set_log_writer(writer: fn(&[u8])) {
    WRITER.get_or_init(|| writer);
}

/// Takes DPDK's log text.
///
/// # Safety
/// `text` points to `length` readable bytes.
pub(super) unsafe extern "C" fn write(text: *const c_char, length: usize) {
    // SAFETY: the caller's promise.
    let text = unsafe { std::slice::from_raw_parts(text.cast::<u8>(), length) };
    if VERBOSE.load(Ordering::Relaxed) {
        match WRITER.get() {
            Some(writer) => writer(text),
            // A closed standard error is no reason to stop.
            None => _ = io::stderr().write_all(text),
        }
    }
    // A driver may log from a worker's burst, which must not wait.
    if let Ok(mut kept) = KEPT.try_lock()
        && kept.len() < KEPT_BYTES
    {
        kept.extend_from_slice(text);
    }
}

/// Runs a shim call that returns a negative errno on failure, and explains a failure in DPDK's own words.
pub(super) fn explained(call: impl FnOnce() -> c_int) -> Result<c_int, String> {
    kept().clear();
    let result = call();
    if result >= 0 {
        return Ok(result);
    }
    let kept = kept();
    let text = String::from_utf8_lossy(&kept);
    let lines = text.lines().map(|line| line.trim().trim_end_matches('.')).filter(|line| !line.is_empty());
    let quote = lines.take(QUOTED_LINES).collect::<Vec<_>>().join("; ");
    // Drivers often return -1 for any failure, so the errno is the last resort.
    Err(if quote.is_empty() { io::Error::from_raw_os_error(-result).to_string() } else { quote })
}
