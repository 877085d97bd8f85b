//! The log: `tracing` events, which one thread writes to standard error so that no other thread waits for the reader.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

/// Lines that may wait for the writer thread. One more is dropped and counted.
const QUEUE_LINES: usize = 1_024;
const FLUSH_WAIT: Duration = Duration::from_secs(1);

/// How much a line of the log matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogLevel {
    /// Progress, and what an operator has done.
    Info,
    /// Something that the server has worked around.
    Warning,
    /// A failure.
    Error,
}

pub(crate) type Logger = Box<dyn FnMut(LogLevel, &str) + Send>;

/// Whether the lines go to a logger of the program's own.
static HAS_LOGGER: AtomicBool = AtomicBool::new(false);
static QUEUE: OnceLock<Sender<Vec<u8>>> = OnceLock::new();
/// Lines that are in the queue, or being written.
static PENDING: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// Logs a line of progress, or one that starts with `warning: ` or `error: `.
pub(crate) fn log(text: &str) {
    let text = text.trim_end_matches('\n');
    if QUEUE.get().is_none() {
        // The library is in use without the command line, as in a test.
        enqueue(format!("{text}\n").as_bytes());
    } else if text.starts_with("error: ") {
        tracing::error!("{text}");
    } else if text.starts_with("warning: ") {
        tracing::warn!("{text}");
    } else {
        tracing::info!("{text}");
    }
}

/// Shows a line that holds a secret, if standard error is a terminal, and returns whether it is. The line is no
/// event, since a program's own subscriber might store it.
pub(crate) fn show_on_terminal(text: &str) -> bool {
    let is_terminal = io::stderr().is_terminal();
    if is_terminal && HAS_LOGGER.load(Ordering::Relaxed) {
        write_line(format!("{text}\n").as_bytes());
    } else if is_terminal {
        enqueue(format!("{text}\n").as_bytes());
    }
    is_terminal
}

/// Starts the writer thread, and sends it all `tracing` events unless the program has a subscriber of its own. The
/// thread writes to the `logger`, or else to standard error.
pub(crate) fn start(logger: Option<Logger>) {
    static START: Once = Once::new();
    START.call_once(|| {
        let (queue, lines) = crossbeam_channel::bounded(QUEUE_LINES);
        HAS_LOGGER.store(logger.is_some(), Ordering::Relaxed);
        if std::thread::Builder::new()
            .name("log".to_owned())
            .spawn(move || write_lines(&lines, logger))
            .is_err()
        {
            return;
        }
        QUEUE.get_or_init(|| queue);
        let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
        let _ = tracing::subscriber::set_global_default(format.with_writer(|| QueueWriter).finish());
        #[cfg(feature = "dpdk")]
        tickmesh_pmd::dpdk::set_log_writer(enqueue);
        // The usual hook writes to standard error itself, so an unread log would keep the thread from unwinding.
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| match flush() {
            true => usual(panic),
            false => enqueue(format!("{panic}\n").as_bytes()),
        }));
    });
}

/// Waits, for a bounded time, until every line is written. Returns whether all are.
pub(crate) fn flush() -> bool {
    let began = Instant::now();
    while PENDING.load(Ordering::Acquire) > 0 {
        if began.elapsed() > FLUSH_WAIT {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

/// The lines that found the queue full or could not be written, as summaries and metrics list drops.
pub(crate) fn drops() -> (String, u64) {
    ("log.unwritten_lines".to_owned(), DROPPED.load(Ordering::Relaxed))
}

fn enqueue(line: &[u8]) {
    let Some(queue) = QUEUE.get() else { return write_line(line) };
    PENDING.fetch_add(1, Ordering::Relaxed);
    if queue.try_send(line.to_vec()).is_err() {
        PENDING.fetch_sub(1, Ordering::Relaxed);
        DROPPED.fetch_add(1, Ordering::Relaxed);
    }
}

fn write_line(line: &[u8]) {
    if io::stderr().write_all(line).is_err() {
        DROPPED.fetch_add(1, Ordering::Relaxed);
    }
}

fn write_lines(lines: &Receiver<Vec<u8>>, mut logger: Option<Logger>) {
    let reader = if logger.is_some() { "the logger" } else { "standard error" };
    let mut write = |line: &[u8]| {
        let Some(logger) = &mut logger else { return io::stderr().write_all(line) };
        let line = String::from_utf8_lossy(line.trim_ascii_end());
        let levels = [("error: ", LogLevel::Error), ("warning: ", LogLevel::Warning), ("", LogLevel::Info)];
        levels
            .into_iter()
            .find_map(|(prefix, level)| line.strip_prefix(prefix).map(|text| logger(level, text)));
        Ok(())
    };
    let mut reported = 0;
    for line in lines {
        DROPPED.fetch_add(write(&line).is_err().into(), Ordering::Relaxed);
        let dropped = DROPPED.load(Ordering::Relaxed);
        if dropped > reported && lines.is_empty() {
            let warning = format!("warning: {reader} did not take {} log lines\n", dropped - reported);
            if write(warning.as_bytes()).is_ok() {
                reported = dropped;
            }
        }
        PENDING.fetch_sub(1, Ordering::Release);
    }
}

/// The subscriber gives this each event in one write.
struct QueueWriter;

impl Write for QueueWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        enqueue(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
