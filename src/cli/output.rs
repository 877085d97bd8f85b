//! Results go to standard output; progress and logs go to standard error.
//!
//! A result that cannot be written fails its command, unless the reader has closed the pipe.

pub(crate) mod logging;

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

pub(crate) use self::logging::log;
use crate::Failure;

/// How long a server that has stopped waits for standard output to take its summary.
const SUMMARY_WAIT: Duration = Duration::from_secs(5);

thread_local! {
    /// Whether the command on this thread was asked for JSON, and has printed none.
    static OWES_JSON: Cell<bool> = const { Cell::new(false) };
    /// Whether that command gives up on a write after [`SUMMARY_WAIT`].
    static IS_WAIT_BOUNDED: Cell<bool> = const { Cell::new(false) };
    /// The first error of that command's writes. It writes nothing afterwards, so its output has no gap.
    static ERROR: RefCell<Option<io::Error>> = const { RefCell::new(None) };
}

pub(crate) fn promise_json(is_promised: bool) {
    OWES_JSON.set(is_promised);
}

/// Gives a script the cause of a failure that left no result.
pub(crate) fn settle_json(error: &str) {
    if OWES_JSON.get() {
        print_json(&serde_json::json!({"error": error}));
    }
}

/// Keeps a reader that has stopped reading from holding up the end of this command.
pub(crate) fn bound_wait() {
    IS_WAIT_BOUNDED.set(true);
}

/// Prints `text` as a result, with a final newline.
pub(crate) fn print(text: &str) {
    write(format!("{}\n", text.trim_end_matches('\n')));
}

/// Prints `value` as one line.
pub(crate) fn print_json(value: &serde_json::Value) {
    OWES_JSON.set(false);
    print(&value.to_string());
}

/// Prints `text` as it is.
pub(crate) fn write(text: String) {
    let write = move || {
        let mut stdout = io::stdout().lock();
        stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
    };
    if !has_failed() {
        // Where both streams go to one place, the result follows the log lines that came before it.
        logging::flush();
        record(if IS_WAIT_BOUNDED.get() { with_deadline(write) } else { write() });
    }
}

fn with_deadline(write: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
    let (sender, outcome) = crossbeam_channel::bounded(1);
    std::thread::Builder::new().spawn(move || sender.send(write()))?;
    let unread = |_| io::Error::other(format!("nothing has read it for {} s", SUMMARY_WAIT.as_secs()));
    outcome.recv_timeout(SUMMARY_WAIT).map_err(unread)?
}

/// Notes the outcome of a write to standard output.
pub(crate) fn record(outcome: io::Result<()>) {
    ERROR.with_borrow_mut(|first| *first = first.take().or(outcome.err()));
}

pub(crate) fn has_failed() -> bool {
    ERROR.with_borrow(Option::is_some)
}

/// Ends a command's output. Fails if a reader that wanted it all did not get it all.
pub(crate) fn finish() -> Result<(), Failure> {
    IS_WAIT_BOUNDED.set(false);
    match ERROR.take().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
        Some(error) => Err(failure!("cannot write to standard output: {error}")),
        None => Ok(()),
    }
}
