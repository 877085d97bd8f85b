//! Failures with their causes, and the barrier that stops panics.

use std::panic::{AssertUnwindSafe, catch_unwind};

use godot::global::Error;
use tickmesh_client::SendError;

/// Why a call failed.
pub struct Failure {
    pub code: Error,
    pub text: String,
}

pub type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    pub fn new(code: Error, text: impl ToString) -> Self {
        Self { code, text: text.to_string() }
    }

    pub fn invalid(text: String) -> Self {
        Self::new(Error::ERR_INVALID_PARAMETER, text)
    }

    pub fn unavailable(text: &str) -> Self {
        Self::new(Error::ERR_UNAVAILABLE, text)
    }

    pub fn not_connected() -> Self {
        Self::unavailable("the client is not connected")
    }
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        match error {
            SendError::Full => Self::new(Error::ERR_BUSY, error),
            SendError::TooLarge => Self::invalid(error.to_string()),
        }
    }
}

/// Turns a panic into `ERR_BUG`. The caller must not trust what `call` was changing.
pub fn catch<T>(call: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure::new(
            Error::ERR_BUG,
            format!("the client panicked: {}", text.unwrap_or("it gave no reason")),
        ))
    })
}
