//! The profiler's switch, and what each worker has measured by the time that it is turned off.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::Totals;

/// One worker's measurements.
#[derive(Debug, Default)]
pub struct WorkerProfile {
    /// The UDP payload of its players' data packets, by kind and field.
    pub bytes: Vec<(&'static str, String, f64)>,
    /// The time of the game's callbacks, by kind and callback.
    pub time: Vec<(&'static str, &'static str, Duration)>,
    /// Its totals at the start and at the end.
    pub totals: [Totals; 2],
}

/// Turns the profiler of one node's workers on and off.
#[derive(Clone, Debug)]
pub struct Profiler {
    /// How often it has been switched, so it is on while this is odd.
    switches: Arc<AtomicU64>,
    /// Each with the count of switches that ended it.
    results: Receiver<(u64, WorkerProfile)>,
    sender: Sender<(u64, WorkerProfile)>,
}

impl Default for Profiler {
    fn default() -> Self {
        let (sender, results) = unbounded();
        Self { switches: Arc::default(), results, sender }
    }
}

impl Profiler {
    /// Each worker starts with its next tick, or stops at the end of the tick at hand.
    pub fn switch(&self, is_on: bool) {
        _ = self.switches.try_update(Ordering::Relaxed, Ordering::Relaxed, |count| {
            (is_on != (count % 2 == 1)).then_some(count + 1)
        });
    }

    /// The next worker's measurements since the profiler was last on. Each worker gives them once.
    pub fn poll(&self) -> Option<WorkerProfile> {
        self.results.try_iter().find(|(ended, _)| *ended == self.switches()).map(|(_, profile)| profile)
    }

    #[inline]
    pub(crate) fn switches(&self) -> u64 {
        self.switches.load(Ordering::Relaxed)
    }

    pub(crate) fn send(&self, ended: u64, profile: WorkerProfile) {
        self.sender.send((ended, profile)).expect("this holds a receiver");
    }
}
