//! Keeping a client connected while the game's own thread is busy.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tickmesh_sim::Game;

use super::SocketClient;
use crate::Client;
use crate::binding::Endpoint;

const UPDATE_INTERVAL: Duration = Duration::from_millis(15);

/// A [`SocketClient`] on a thread of its own. Dropping it leaves the server.
#[must_use = "dropping it leaves the server"]
pub struct BackgroundClient<G: Game, C: Endpoint<G> = Client<G>> {
    /// The thread ends when this is dropped.
    stop: Sender<()>,
    thread: JoinHandle<SocketClient<G, C>>,
}

impl<G: Game, C: Endpoint<G>> BackgroundClient<G, C> {
    pub(super) fn start(mut client: SocketClient<G, C>, now: Duration) -> Self {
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
    pub fn resume(self) -> SocketClient<G, C> {
        drop(self.stop);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
