//! A worker's way out: transmit queues of its own, or a ring to a worker that has one.
//!
//! Nothing here spins on a full device. What it refuses waits in a backlog while the worker gets on with its tick.

use std::collections::VecDeque;
use std::time::Duration;

use rtrb::{Consumer, Producer};

use super::append::append;
use super::mbuf::Mbuf;
use super::queue::TxQueue;
use crate::{BURST, DropReason, PortCounters};

/// A device that has taken nothing for this long loses its backlog, which by then is stale and starves the pool.
const PATIENCE: Duration = Duration::from_millis(100);

/// A transmit queue and the frames that wait for it.
pub(super) struct Backlog {
    /// The burst that is filling. It stays empty while any frame is in `frames`, which keeps the order.
    fresh: Vec<Mbuf>,
    frames: VecDeque<Mbuf>,
    limit: usize,
    refused_since: Option<Duration>,
    queue: TxQueue,
}

impl Backlog {
    pub fn new(queue: TxQueue, limit: usize) -> Self {
        Self {
            fresh: Vec::with_capacity(BURST),
            frames: VecDeque::with_capacity(limit),
            limit,
            refused_since: None,
            queue,
        }
    }

    #[inline(always)]
    fn push(&mut self, now: Duration, frame: Mbuf, counters: &mut PortCounters) {
        if !self.frames.is_empty() {
            return self.push_behind(now, frame, counters);
        }
        append(&mut self.fresh, || frame);
        if self.fresh.len() == BURST.min(self.limit) {
            self.transmit(now, counters);
        }
    }

    #[cold]
    fn push_behind(&mut self, now: Duration, frame: Mbuf, counters: &mut PortCounters) {
        if self.frames.len() == self.limit && !self.transmit(now, counters) {
            return counters.count_drop(DropReason::TxFull);
        }
        self.frames.push_back(frame);
        if self.frames.len().is_multiple_of(BURST) {
            self.transmit(now, counters);
        }
    }

    /// Transmits until the device refuses, and returns whether any frame left the backlog.
    fn transmit(&mut self, now: Duration, counters: &mut PortCounters) -> bool {
        let waiting = self.fresh.len() + self.frames.len();
        if !self.fresh.is_empty() {
            self.queue.transmit_all(&mut self.fresh, &mut self.frames, counters);
        }
        while !self.frames.is_empty() {
            if self.queue.transmit(&mut self.frames, counters) > 0 {
                self.refused_since = None;
            } else if now.saturating_sub(*self.refused_since.get_or_insert(now)) >= PATIENCE {
                counters.count_drops(DropReason::TxFull, self.frames.len());
                self.refused_since = None;
                self.frames.clear();
            } else {
                return self.frames.len() < waiting;
            }
        }
        // This rewinds the empty deque, so that the next burst is in one piece and on lines that are in cache.
        self.frames.clear();
        waiting > 0
    }
}

/// Where a port's frames go.
pub(super) enum Outlet {
    /// To its own queues, the first of which also carries what other workers relay.
    Queues { backlogs: Vec<Backlog>, relayed: Vec<Consumer<Mbuf>> },
    /// To the worker that holds a queue.
    Relay(Producer<Mbuf>),
}

impl Outlet {
    /// How many queues [`push`](Self::push) can choose from.
    #[inline]
    pub fn queues(&self) -> usize {
        match self {
            Self::Queues { backlogs, .. } => backlogs.len(),
            Self::Relay(_) => 1,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, now: Duration, queue: usize, frame: Mbuf, counters: &mut PortCounters) {
        match self {
            Self::Queues { backlogs, .. } => backlogs[queue].push(now, frame, counters),
            Self::Relay(ring) => {
                if ring.push(frame).is_err() {
                    counters.count_drop(DropReason::RelayFull);
                }
            }
        }
    }

    /// Sends on what other workers relayed and what the device refused before, but leaves a burst that is
    /// still filling alone. Returns whether it did any work.
    #[inline]
    pub fn poll(&mut self, now: Duration, counters: &mut PortCounters) -> bool {
        let Self::Queues { backlogs, relayed } = self else { return false };
        let mut worked = false;
        for ring in relayed {
            let Ok(chunk) = ring.read_chunk(ring.slots()) else { continue };
            if !chunk.is_empty() {
                chunk.into_iter().for_each(|frame| backlogs[0].push(now, frame, counters));
                backlogs[0].transmit(now, counters);
                worked = true;
            }
        }
        for backlog in backlogs.iter_mut().filter(|backlog| backlog.refused_since.is_some()) {
            worked |= backlog.transmit(now, counters);
        }
        worked
    }

    pub fn flush(&mut self, now: Duration, counters: &mut PortCounters) {
        self.poll(now, counters);
        if let Self::Queues { backlogs, .. } = self {
            for backlog in backlogs.iter_mut().filter(|backlog| backlog.refused_since.is_none()) {
                backlog.transmit(now, counters);
            }
        }
    }
}
