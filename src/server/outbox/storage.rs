//! Calling the game's `persist`: one item at a time, in order, until each has succeeded.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use tickmesh_sim::{FinalError, Game, OutboxId};

use crate::Failure;
use crate::server::runtime::spawn;

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// How one call to the game ended.
pub(crate) enum Outcome {
    Stored,
    /// The storage gives the game the same item again.
    Failed(io::Error),
    /// The game has declared the error final.
    Rejected(io::Error),
}

impl Outcome {
    pub fn of(result: io::Result<()>) -> Self {
        match result {
            Ok(()) => Self::Stored,
            Err(error) if FinalError::is_in(&error) => Self::Rejected(error),
            Err(error) => Self::Failed(error),
        }
    }
}

/// The wait after the error number `failures` in a row, counted from zero.
pub(crate) fn retry_delay(failures: u32) -> Duration {
    FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures)).min(LONGEST_RETRY)
}

/// What calls the game: a thread, or a simulation.
pub(crate) trait Storage<G: Game> {
    fn give(&mut self, id: OutboxId, item: G::Outbox);

    /// The next outcome, which is of the oldest item that is neither stored nor rejected.
    fn poll(&mut self) -> Option<Outcome>;

    /// Whether it works in real time.
    fn is_real(&self) -> bool {
        false
    }

    /// Whether it has stopped for good, as when the game panics.
    fn is_broken(&self) -> bool {
        false
    }
}

/// Calls the game from a thread of its own, since `persist` may block.
pub(crate) struct StorageThread<G: Game> {
    items: Sender<(OutboxId, G::Outbox)>,
    outcomes: Receiver<Outcome>,
    thread: JoinHandle<()>,
}

impl<G: Game> StorageThread<G> {
    /// The thread calls the game only while it `may_store`.
    pub fn start(game: &Arc<G>, may_store: impl Fn() -> bool + Send + 'static) -> Result<Self, Failure> {
        let ((items, queue), (answer, outcomes), game) = (unbounded(), unbounded(), Arc::clone(game));
        let thread = spawn("outbox", move || store(&*game, may_store, &queue, &answer))?;
        Ok(Self { items, outcomes, thread })
    }
}

/// Returns once it may not store, or the server no longer takes the outcomes.
fn store<G: Game>(
    game: &G,
    may_store: impl Fn() -> bool,
    items: &Receiver<(OutboxId, G::Outbox)>,
    outcomes: &Sender<Outcome>,
) {
    for (id, item) in items {
        for failures in 0..u32::MAX {
            if !may_store() {
                return;
            }
            let outcome = Outcome::of(game.persist_with_id(id, &item));
            let has_failed = matches!(outcome, Outcome::Failed(_));
            if outcomes.send(outcome).is_err() {
                return;
            }
            if !has_failed {
                break;
            }
            std::thread::sleep(retry_delay(failures));
        }
    }
}

impl<G: Game> Storage<G> for StorageThread<G> {
    fn give(&mut self, id: OutboxId, item: G::Outbox) {
        // The thread goes only by a panic, which `is_broken` reports. The outbox still has the item.
        _ = self.items.send((id, item));
    }

    fn poll(&mut self) -> Option<Outcome> {
        self.outcomes.try_recv().ok()
    }

    fn is_real(&self) -> bool {
        true
    }

    fn is_broken(&self) -> bool {
        self.thread.is_finished() && self.outcomes.is_empty()
    }
}
