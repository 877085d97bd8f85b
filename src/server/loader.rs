//! Calling the storage's `load`, on as many threads as there are players who wait, up to a limit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tickmesh_shard_workers::LoadRequest;
use tickmesh_sim::{FinalError, Game};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use crate::{Failure, Storage};

const THREADS: usize = 256;
/// Calls that may be under way, or wait for a thread. One more player is refused.
const MOST_LOADS: usize = 16_384;

/// Calls `storage`, and answers the worker. An error that is not for the client drops the request, which refuses it too.
pub(crate) fn load<G: Game>(storage: &dyn Storage<G>, LoadRequest { join, reply }: LoadRequest<G::Entity>) {
    // The player may have gone meanwhile.
    _ = match storage.load(&join) {
        Ok(character) => reply.send(Ok(character)),
        Err(refusal) if FinalError::is_in(&refusal) => reply.send(Err(refusal.to_string())),
        Err(error) => {
            return log!("warning: the character of client {} cannot be loaded: {error}", join.client_id);
        }
    };
}

pub(crate) struct Loader<G: Game> {
    storage: Arc<dyn Storage<G>>,
    /// How long a player waits for their character.
    timeout: Duration,
    /// Gone once it is dropped.
    pool: Option<Runtime>,
    places: Arc<Semaphore>,
}

impl<G: Game> Loader<G> {
    pub fn new(storage: Arc<dyn Storage<G>>, timeout: Duration) -> Result<Self, Failure> {
        let pool = Builder::new_current_thread()
            .thread_name("load")
            .max_blocking_threads(THREADS)
            // Making and ending a thread interrupts every core of the process.
            .thread_keep_alive(Duration::from_secs(24 * 3_600))
            .build()
            .map_err(|error| failure!("cannot start the threads that load characters: {error}"))?;
        Ok(Self { storage, timeout, pool: Some(pool), places: Arc::new(Semaphore::new(MOST_LOADS)) })
    }

    pub fn start(&self, request: LoadRequest<G::Entity>) {
        let (Some(pool), Ok(place)) = (&self.pool, Arc::clone(&self.places).try_acquire_owned()) else {
            _ = request.reply.send(Err("too many characters are loading: try again later".to_owned()));
            return;
        };
        let (storage, deadline) = (Arc::clone(&self.storage), Instant::now() + self.timeout);
        pool.spawn_blocking(move || {
            let _place = place;
            // A database that is behind must not spend its time on players who have been refused.
            if Instant::now() < deadline {
                load(&*storage, request);
            }
        });
    }
}

impl<G: Game> Drop for Loader<G> {
    fn drop(&mut self) {
        // A call to a dead database must not hold the stop up.
        self.pool.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
