//! The signals that stop a command, that reload a server, and that must do neither.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::flag;

use crate::Failure;
use crate::server::system;

/// Signals this close to the first are one request. `timeout` signals both the process and its group.
const SAME_REQUEST: Duration = Duration::from_secs(1);

fn uncaught(error: io::Error) -> Failure {
    failure!("cannot catch signals: {error}")
}

/// Whether a stop signal has come. Another, over [`SAME_REQUEST`] later, ends the process at once.
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn catch() -> Result<Self, Failure> {
        let (has_come, is_next_fatal) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
        for signal in system::STOP_SIGNALS {
            flag::register(signal, Arc::clone(&has_come)).map_err(uncaught)?;
            flag::register_conditional_shutdown(signal, 1, Arc::clone(&is_next_fatal)).map_err(uncaught)?;
        }
        let await_stop = system::stop_waiter(Arc::clone(&has_come)).map_err(uncaught)?;
        // A thread of its own keeps the time, since the command's thread may be the one that is stuck.
        let timer = std::thread::Builder::new().name("signals".to_owned()).spawn(move || {
            await_stop();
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
        raise_flag_at(system::RELOAD_SIGNAL, Arc::clone(&hangup.0)).map(|()| hangup)
    }

    pub fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

/// Makes a write beyond the limit on file size fail like any other write. By default the kernel kills the process.
pub(crate) fn catch_file_size_limit() -> Result<(), Failure> {
    raise_flag_at(system::FILE_SIZE_SIGNAL, Arc::default())
}

/// Does nothing on a system that has no such `signal`.
fn raise_flag_at(signal: Option<c_int>, raised: Arc<AtomicBool>) -> Result<(), Failure> {
    signal.map_or(Ok(()), |signal| flag::register(signal, raised).map(drop).map_err(uncaught))
}
