//! Flow rules, which bring a client's datagrams straight to the worker that holds its connection.
//!
//! A rule only saves a hop, since a worker forwards whatever is not its own. A driver may take a millisecond for one,
//! so the workers queue their requests, and another thread makes the rules.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crossbeam_queue::ArrayQueue;

use super::ethdev::{Ethdev, Rule};
use super::port::Shared;

/// The requests that can wait.
const REQUESTS: usize = 16_384;
/// The requests that one poll takes. Each holds the device's lock, which the control thread needs too.
const REQUESTS_PER_POLL: usize = 16;
/// After so many refusals in a row, the table counts as full at its present size. That is zero if it has no rules.
const REFUSALS: u32 = 16;
/// One in so many requests is tried even then, in case the refusals were for another reason.
const RETRY_EVERY: u64 = 1_024;

/// What the ports have asked for: a client, and its queue if it should have one.
pub(super) struct Requests {
    queue: ArrayQueue<(SocketAddr, Option<u16>)>,
    lost: AtomicU64,
    /// Whether one of those was for a client that has gone, whose rule nothing else would remove.
    has_lost_removal: AtomicBool,
}

impl Requests {
    pub fn new() -> Self {
        Self {
            queue: ArrayQueue::new(REQUESTS),
            lost: AtomicU64::new(0),
            has_lost_removal: AtomicBool::new(false),
        }
    }

    pub fn push(&self, client: SocketAddr, queue: Option<u16>, has_gone: bool) {
        if self.queue.push((client, queue)).is_err() {
            self.lost.fetch_add(1, Relaxed);
            self.has_lost_removal.fetch_or(has_gone, Relaxed);
        }
    }
}

/// A device's flow rules.
pub struct FlowRules {
    ethdev: Arc<Ethdev>,
    shared: Arc<Shared>,
    rules: HashMap<SocketAddr, (u16, Rule)>,
    /// The clients whose rules go, since one of them has gone unseen. The others get a rule again at their next handoff.
    doubtful: HashSet<SocketAddr>,
    /// For IPv4 and for IPv6, the refusals in a row, and how many rules there were at the last.
    refused: [(u32, usize); 2],
    unmet: u64,
}

impl FlowRules {
    pub(super) fn new(ethdev: Arc<Ethdev>, shared: Arc<Shared>) -> Self {
        Self {
            ethdev,
            shared,
            rules: HashMap::new(),
            doubtful: HashSet::new(),
            refused: [(0, 0); 2],
            unmet: 0,
        }
    }

    /// Carries out some of the ports' requests. Returns whether there were any. It blocks: not for a worker.
    pub fn poll(&mut self) -> bool {
        let shared = Arc::clone(&self.shared);
        let Some(requests) = shared.rule_requests.get() else { return false };
        // The requests that came before the lost one must have made their rules first.
        if requests.queue.is_empty() && requests.has_lost_removal.swap(false, Relaxed) {
            self.doubtful.extend(self.rules.keys());
        }
        for done in 0..REQUESTS_PER_POLL {
            let doubtful = || self.doubtful.extract_if(|_| true).next().map(|client| (client, None));
            let Some((client, queue)) = requests.queue.pop().or_else(doubtful) else { return done > 0 };
            self.apply(client, queue);
        }
        true
    }

    fn apply(&mut self, client: SocketAddr, queue: Option<u16>) {
        if self.rules.get(&client).map(|&(queue, _)| queue) == queue {
            return;
        }
        if let Some((_, rule)) = self.rules.remove(&client) {
            self.unmet += u64::from(self.ethdev.remove_rule(rule).is_err());
        }
        let Some(queue) = queue else { return };
        let (refusals, size) = &mut self.refused[usize::from(client.is_ipv6())];
        if *refusals >= REFUSALS && self.rules.len() >= *size && !self.unmet.is_multiple_of(RETRY_EVERY) {
            self.unmet += 1;
        } else if let Some(rule) =
            self.ethdev.add_rule(client, self.shared.interfaces.towards(client.ip()).address, queue)
        {
            *refusals = 0;
            self.rules.insert(client, (queue, rule));
        } else {
            (*refusals, *size, self.unmet) = (*refusals + 1, self.rules.len(), self.unmet + 1);
        }
    }

    /// How many rules the device has.
    pub fn count(&self) -> usize {
        self.rules.len()
    }

    /// The requests that the device refused, or that found their queue full.
    pub fn unmet(&self) -> u64 {
        self.unmet + self.shared.rule_requests.get().map_or(0, |requests| requests.lost.load(Relaxed))
    }
}
