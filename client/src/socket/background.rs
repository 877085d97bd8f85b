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

impl<G: Game> SocketClient<G> {
    /// Hands the client to a thread that keeps it connected, for as long as a level takes to load. The avatar is given
    /// the default input, and notices wait.
    ///
    /// ```no_run
    /// # use tickmesh_client::socket::SocketClient;
    /// # fn load_level() {}
    /// # fn change_level(mut client: SocketClient<tickmesh_market::Market>, start: std::time::Instant) {
    /// let background = client.keep_alive(start.elapsed());
    /// load_level();
    /// client = background.resume();
    /// # }
    /// ```
    ///
    /// # Panics
    /// If the system cannot start a thread.
    pub fn keep_alive(mut self, now: Duration) -> BackgroundClient<G> {
        let (began, (stop, stopped)) = (Instant::now(), mpsc::channel());
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(UPDATE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                self.update(now + began.elapsed(), G::Input::default);
            }
            self
        });
        BackgroundClient { stop, thread }
    }
}

impl<G: Game> BackgroundClient<G> {
    /// Ends the thread, and gives the client back.
    ///
    /// # Panics
    /// If the game's code has panicked on that thread.
    pub fn resume(self) -> SocketClient<G> {
        drop(self.stop);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
