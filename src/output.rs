//! Results go to standard output; progress and logs go to standard error. A closed pipe ends neither the server
//! nor a command.

use std::io::Write;

/// Prints `text` as a result, with a final newline.
pub(crate) fn print(text: &str) {
    let _ = writeln!(std::io::stdout(), "{}", text.trim_end_matches('\n'));
}

/// Prints `value` as one line.
pub(crate) fn print_json(value: &serde_json::Value) {
    print(&value.to_string());
}

/// Prints a line of progress, or a warning.
pub(crate) fn log(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", text.trim_end_matches('\n'));
}
