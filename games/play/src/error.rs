//! Why the program cannot start or go on.

use std::io;
use std::path::PathBuf;

use tickmesh::client::Ended;
use tickmesh_wire::{KeyError, TokenError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no display: DISPLAY must name an X server, or XWayland")]
    NoDisplay,
    /// The game or the listen server refuses its setup.
    #[error("{0}")]
    Setup(String),
    #[error("cannot open a UDP socket: {0}")]
    Socket(io::Error),
    #[error("the system gives no random numbers: {0}")]
    Entropy(getrandom::Error),
    #[error("cannot read {path}: {cause}")]
    ReadToken { path: PathBuf, cause: io::Error },
    #[error("{path} holds no token: {cause}. `tickmesh token` prints one")]
    BadToken { path: PathBuf, cause: Cause },
    #[error("cannot read {path}: {cause}. Name the server's key with --key-file")]
    ReadKey { path: PathBuf, cause: io::Error },
    #[error("{path}: {cause}")]
    BadKey { path: PathBuf, cause: KeyError },
    #[error(transparent)]
    Ended(Ended),
    #[error(transparent)]
    IssueToken(#[from] TokenError),
    #[error("{path}: {}", cause.to_string().replace(char::is_control, " "))]
    Recording { path: PathBuf, cause: Cause },
}

pub type Cause = Box<dyn std::error::Error>;
