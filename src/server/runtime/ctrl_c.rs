//! What Windows has in place of signals: Ctrl-C stops a command, and nothing reloads a server.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::Failure;

/// Presses this close to the first are one request.
const SAME_REQUEST: Duration = Duration::from_secs(1);

static FIRST_PRESS: OnceLock<Instant> = OnceLock::new();

/// Whether Ctrl-C or Ctrl-Break has come. Another, over [`SAME_REQUEST`] later, ends the process at once.
pub(crate) struct Interrupt;

impl Interrupt {
    pub fn catch() -> Result<Self, Failure> {
        static CAUGHT: OnceLock<Result<(), ctrlc::Error>> = OnceLock::new();
        let on_press = || {
            if FIRST_PRESS.get_or_init(Instant::now).elapsed() > SAME_REQUEST {
                std::process::exit(1);
            }
        };
        match CAUGHT.get_or_init(|| ctrlc::set_handler(on_press)) {
            Ok(()) => Ok(Self),
            Err(error) => Err(failure!("cannot catch Ctrl-C: {error}")),
        }
    }

    pub fn has_come(&self) -> bool {
        FIRST_PRESS.get().is_some()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Hangup {}

impl Hangup {
    pub fn catch() -> Result<Self, Failure> {
        Ok(Self {})
    }

    pub fn take(&self) -> bool {
        false
    }
}

/// Windows has no such limit.
pub(crate) fn catch_file_size_limit() -> Result<(), Failure> {
    Ok(())
}
