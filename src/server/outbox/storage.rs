//! Calling the game's storage. It gets one outbox item at a time, in order, until each has succeeded.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use tickmesh_shard_workers::LoadRequest;
use tickmesh_sim::{FinalError, Game, OutboxId};

use crate::server::loader::Loader;
use crate::server::runtime::spawn;
use crate::{Failure, Storage};

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// How one call to the game ended.
pub(crate) enum Outcome<G: Game> {
    /// With an answer for the item's source.
    Stored(Option<G::Effect>),
    /// The storage gives the game the same item again.
    Failed(io::Error),
    /// The game has declared the error final.
    Rejected(io::Error),
}

impl<G: Game> Outcome<G> {
    pub fn of(result: io::Result<Option<G::Effect>>) -> Self {
        match result {
            Ok(answer) => Self::Stored(answer),
            Err(error) if FinalError::is_in(&error) => Self::Rejected(error),
            Err(error) => Self::Failed(error),
        }
    }
}

/// The wait after the error number `failures` in a row, counted from zero.
pub(crate) fn retry_delay(failures: u32) -> Duration {
    FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures)).min(LONGEST_RETRY)
}

/// What calls the storage: threads, or a simulation.
pub(crate) trait StorageCalls<G: Game> {
    fn load(&mut self, request: LoadRequest<G::Entity>);

    /// In virtual time, makes the loads whose time has come.
    fn answer_loads(&mut self) {}

    fn give(&mut self, id: OutboxId, item: G::Outbox);

    /// The next outcome, which is of the oldest item that is neither stored nor rejected.
    fn poll(&mut self) -> Option<Outcome<G>>;

    /// Whether it works in real time.
    fn is_real(&self) -> bool {
        false
    }

    /// Whether it has stopped for good, as when the game panics.
    fn is_broken(&self) -> bool {
        false
    }
}

/// Calls the storage from threads of its own, since it may block.
pub(crate) struct StorageThreads<G: Game> {
    items: Sender<(OutboxId, G::Outbox)>,
    outcomes: Receiver<Outcome<G>>,
    thread: JoinHandle<()>,
    loader: Loader<G>,
}

impl<G: Game> StorageThreads<G> {
    /// The storage gets items only while the node `may_store`.
    pub fn start(
        storage: Arc<dyn Storage<G>>,
        load_timeout: Duration,
        may_store: impl Fn() -> bool + Send + 'static,
    ) -> Result<Self, Failure> {
        let ((items, queue), (answer, outcomes)) = (unbounded(), unbounded());
        let loader = Loader::new(Arc::clone(&storage), load_timeout)?;
        let thread = spawn("outbox", move || store(&*storage, may_store, &queue, &answer))?;
        Ok(Self { items, outcomes, thread, loader })
    }
}

/// Returns once it may not store, or the server no longer takes the outcomes.
fn store<G: Game>(
    storage: &dyn Storage<G>,
    may_store: impl Fn() -> bool,
    items: &Receiver<(OutboxId, G::Outbox)>,
    outcomes: &Sender<Outcome<G>>,
) {
    for (id, item) in items {
        for failures in 0..u32::MAX {
            if !may_store() {
                return;
            }
            let outcome = Outcome::of(storage.persist(id, &item));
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

impl<G: Game> StorageCalls<G> for StorageThreads<G> {
    fn load(&mut self, request: LoadRequest<G::Entity>) {
        self.loader.start(request);
    }

    fn give(&mut self, id: OutboxId, item: G::Outbox) {
        // The thread goes only by a panic, which `is_broken` reports. The outbox still has the item.
        _ = self.items.send((id, item));
    }

    fn poll(&mut self) -> Option<Outcome<G>> {
        self.outcomes.try_recv().ok()
    }

    fn is_real(&self) -> bool {
        true
    }

    fn is_broken(&self) -> bool {
        self.thread.is_finished() && self.outcomes.is_empty()
    }
}
