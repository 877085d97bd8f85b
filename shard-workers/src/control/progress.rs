//! What the control thread tells the workers about the disk and the game's storage, without a lock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tickmesh_sim::Tick;

/// How far a node's ticks have come beyond its workers. Nothing may leave the node ahead of it.
#[derive(Debug, Default)]
pub struct Progress {
    durable: AtomicU64,
    stored: AtomicU64,
    cannot_save: AtomicBool,
    is_storage_behind: AtomicBool,
    epoch: OnceLock<Duration>,
}

impl Progress {
    /// The last tick that no crash can undo.
    pub fn durable(&self) -> Tick {
        Tick(self.durable.load(Ordering::Acquire))
    }

    /// The last tick that is durable, and whose outbox items the game has all stored.
    pub fn stored(&self) -> Tick {
        Tick(self.stored.load(Ordering::Acquire))
    }

    /// Whether the state directory has stopped taking ticks. Nobody may join meanwhile.
    pub fn cannot_save(&self) -> bool {
        self.cannot_save.load(Ordering::Relaxed)
    }

    /// Whether so many outbox items wait that the node should take no command from outside, which might add more.
    pub fn is_storage_behind(&self) -> bool {
        self.is_storage_behind.load(Ordering::Relaxed)
    }

    /// Sets [`Progress::is_storage_behind`].
    pub fn set_storage_behind(&self, is_behind: bool) {
        self.is_storage_behind.store(is_behind, Ordering::Relaxed);
    }

    /// Sets the first three.
    pub fn publish(&self, durable: Tick, stored: Tick, cannot_save: bool) {
        self.durable.store(durable.0, Ordering::Release);
        self.stored.store(stored.0, Ordering::Release);
        self.cannot_save.store(cannot_save, Ordering::Relaxed);
    }

    /// When the node's first tick was due: the `now` of the first worker to ask. With an epoch each, the worker that
    /// started last would make every tick late for all.
    pub(crate) fn epoch(&self, now: Duration) -> Duration {
        *self.epoch.get_or_init(|| now)
    }
}
