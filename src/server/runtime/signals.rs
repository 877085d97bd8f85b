//! The signals that stop a command, that reload a server, and that must do neither.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use signal_hook::iterator::Signals;

use crate::Failure;

/// Signals this close to the first are one request. `timeout` signals both the process and its group.
const SAME_REQUEST: Duration = Duration::from_secs(1);

fn uncaught(error: io::Error) -> Failure {
    failure!("cannot catch signals: {error}")
}

/// Whether SIGINT or SIGTERM has come. Another, over [`SAME_REQUEST`] later, ends the process at once.
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn catch() -> Result<Self, Failure> {
        let (has_come, is_next_fatal) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
        for signal in [SIGINT, SIGTERM] {
            flag::register(signal, Arc::clone(&has_come)).map_err(uncaught)?;
            flag::register_conditional_shutdown(signal, 1, Arc::clone(&is_next_fatal)).map_err(uncaught)?;
        }
        let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(uncaught)?;
        // A thread of its own keeps the time, since the command's thread may be the one that is stuck.
        let timer = std::thread::Builder::new().name("signals".to_owned()).spawn(move || {
            signals.forever().next();
            std::thread::sleep(SAME_REQUEST);
            is_next_fatal.store(true, Ordering::SeqCst);
        });
        timer.map(|_| Self(has_come)).map_err(uncaught)
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Whether SIGHUP has come, and has not been acted on.
#[derive(Debug, Default)]
pub(crate) struct Hangup(Arc<AtomicBool>);

impl Hangup {
    pub fn catch() -> Result<Self, Failure> {
        let hangup = Self::default();
        flag::register(SIGHUP, Arc::clone(&hangup.0)).map_err(uncaught)?;
        Ok(hangup)
    }

    pub fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

/// Makes a write beyond the limit on file size fail like any other write. By default the kernel kills the process.
pub(crate) fn catch_file_size_limit() -> Result<(), Failure> {
    flag::register(SIGXFSZ, Arc::default()).map(drop).map_err(uncaught)
}
