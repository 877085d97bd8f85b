//! Results go to standard output; progress and logs go to standard error. A closed pipe ends neither the server
//! nor a command.

use std::cell::Cell;
use std::io::Write;

thread_local! {
    /// Whether the command on this thread was asked for JSON, and has printed none.
    static OWES_JSON: Cell<bool> = const { Cell::new(false) };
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

/// Prints `text` as a result, with a final newline.
pub(crate) fn print(text: &str) {
    let _ = writeln!(std::io::stdout(), "{}", text.trim_end_matches('\n'));
}

/// Prints `value` as one line.
pub(crate) fn print_json(value: &serde_json::Value) {
    OWES_JSON.set(false);
    print(&value.to_string());
}

/// Prints a line of progress, or a warning.
pub(crate) fn log(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", text.trim_end_matches('\n'));
}
