use std::fmt::Display;
use std::process::ExitCode;

/// Why a command did not succeed, in one message that names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    message: String,
    pub is_usage: bool,
}

impl Failure {
    /// Something went wrong, or a verification failed.
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), is_usage: false }
    }

    /// A flag or a setting is wrong.
    pub fn usage(message: impl Display) -> Self {
        Self { message: message.to_string(), is_usage: true }
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.is_usage { 2 } else { 1 })
    }
}
