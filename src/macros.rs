//! Log lines and failures, with the arguments of `format!`.

/// Logs a line of progress, or one that starts with `warning: ` or `error: `.
macro_rules! log {
    ($($text:tt)*) => { $crate::cli::output::log(&format!($($text)*)) };
}

/// A [`Failure`](crate::Failure) with the exit status 1: something went wrong, or a verification failed.
macro_rules! failure {
    ($($text:tt)*) => { $crate::Failure::new(format!($($text)*)) };
}

/// A [`Failure`](crate::Failure) with the exit status 2: a flag or a setting is wrong.
macro_rules! usage {
    ($($text:tt)*) => { $crate::Failure::usage(format!($($text)*)) };
}
