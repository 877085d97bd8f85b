//! Results, their texts, and the barrier that stops panics.

use std::cell::Cell;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::declare::c_enum;

c_enum! {
    /// What a call came to. A failure is negative, and `game_last_error` explains it.
    Code as "result", "GAME_" {
        /// It is done.
        Ok = 0,
        /// There is nothing to give yet, or nothing more. It is not a failure.
        Nothing = 1,
        /// A pointer is null, a value is out of its range, or the call does not suit the client's transport.
        BadArgument = -1,
        /// The program and the library were built for different games, schemas or versions of this interface.
        WrongHeader = -2,
        /// The connect token cannot be read.
        BadToken = -3,
        /// The system gives no socket, or no random numbers.
        System = -4,
        /// The client is still connecting, or its session is over.
        NotPlaying = -5,
        /// The queue of messages is full. Try again after an update.
        QueueFull = -6,
        /// The message is over the size limit.
        TooLarge = -7,
        /// The game or the library has a bug. The client can now only tell its status, and be destroyed.
        Panicked = -8,
    }
}

/// Why a call failed.
#[derive(Debug)]
pub struct Error(pub(crate) Code, pub(crate) String);

/// What a call comes to.
pub type Outcome<T = Code> = Result<T, Error>;

pub fn bad_argument(problem: impl Into<String>) -> Error {
    Error(Code::BadArgument, problem.into())
}

pub fn null(name: &str) -> Error {
    bad_argument(format!("`{name}` is null"))
}

const TEXT_BYTES: usize = 512;

thread_local! {
    // It has no destructor, which would keep the library from being unloaded.
    static LAST_ERROR: Cell<[u8; TEXT_BYTES]> = const { Cell::new([0; TEXT_BYTES]) };
}

/// The text of this thread's last failure.
pub fn last_error() -> *const c_char {
    LAST_ERROR.with(|text| text.as_ptr().cast_const().cast())
}

/// Runs the whole of an exported function, and keeps the text of its failure.
pub fn guard(function: &str, call: impl FnOnce() -> Outcome) -> Code {
    catch(call).unwrap_or_else(|Error(code, problem)| {
        set_last_error(&format!("{function}: {problem}"));
        code
    })
}

pub fn set_last_error(line: &str) {
    let (length, mut text) = (line.floor_char_boundary(TEXT_BYTES - 1), [0; TEXT_BYTES]);
    text[..length].copy_from_slice(&line.as_bytes()[..length]);
    LAST_ERROR.set(text);
}

/// Turns a panic into an error. The caller must not trust what `call` was changing.
pub fn catch<T>(call: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| {
        let text = match (payload.downcast::<String>()).map_err(|other| other.downcast::<&str>()) {
            Ok(text) => *text,
            Err(Ok(text)) => (*text).to_owned(),
            Err(Err(unknown)) => {
                // Dropping it might panic again.
                std::mem::forget(unknown);
                "it gave no reason".to_owned()
            }
        };
        Err(Error(Code::Panicked, format!("the client panicked: {text}")))
    })
}
