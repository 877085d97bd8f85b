//! What [`Game::persist`](crate::Game::persist) needs to store each item exactly once.

use std::error::Error;
use std::{fmt, io};

use crate::{Data, EntityId, Tick};

/// Names one outbox item. An item that is given again, after an error or a crash, has the same id.
///
/// It prints as text of at most 65 characters, which suits a unique key in a database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Data)]
pub struct OutboxId {
    tick: Tick,
    source: EntityId,
    /// Its place among the source's items of that tick.
    index: u32,
    /// Tells apart the runs of servers, whose ticks may have the same numbers.
    run: u64,
}

impl OutboxId {
    /// The id of `source`'s item number `index` in `tick`, in one `run` of a server.
    #[doc(hidden)]
    pub fn new(tick: Tick, source: EntityId, index: u32, run: u64) -> Self {
        Self { tick, source, index, run }
    }

    /// The tick in which the game made the item.
    pub fn tick(self) -> Tick {
        self.tick
    }

    /// The entity that made the item.
    pub fn source(self) -> EntityId {
        self.source
    }
}

impl fmt::Display for OutboxId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}-{}-{:016x}", self.tick, self.source, self.index, self.run)
    }
}

/// An error of [`Game::persist`](crate::Game::persist) that no retry will mend, such as a violated constraint.
/// The server logs the item, counts it, and goes on to the next.
///
/// ```
/// fn store(name: &str) -> std::io::Result<()> {
///     if name.is_empty() {
///         return Err(tickmesh_sim::FinalError::new("the account has no name").into());
///     }
///     Ok(())
/// }
/// assert!(tickmesh_sim::FinalError::is_in(&store("").unwrap_err()));
/// ```
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FinalError(Box<dyn Error + Send + Sync>);

impl FinalError {
    /// Declares `cause` final.
    pub fn new(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }

    /// Whether `error` was made from a `FinalError`.
    pub fn is_in(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|inner| inner.is::<Self>())
    }
}

impl From<FinalError> for io::Error {
    fn from(error: FinalError) -> Self {
        Self::other(error)
    }
}
