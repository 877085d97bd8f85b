//! Keeping a client connected while the game's own thread is busy.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tickmesh_sim::Game;

use super::SocketClient;

const UPDATE_INTERVAL: Duration = Duration::from_millis(15);

/// A [`SocketClient`] on a thread of its own. Dropping it leaves the server.
#[must_use = "dropping it leaves the server"]
pub struct BackgroundClient<G: Game> {
    /// The thread ends when this is dropped.
    stop: Sender<()>,
    thread: JoinHandle<SocketClient<G>>,
}

impl<G: Game> BackgroundClient<G> {
    pub(super) fn start(mut client: SocketClient<G>, now: Duration) -> Self {
        let (began, (stop, stopped)) = (Instant::now(), mpsc::channel());
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(UPDATE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                client.update(now + began.elapsed(), G::Input::default);
            }
            client
        });
        Self { stop, thread }
    }

    /// Ends the thread, and gives the client back.
    ///
    /// # Panics
    /// If the game's code has panicked on that thread.
    pub fn resume(self) -> SocketClient<G> {
        drop(self.stop);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
