//! Items held until their time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

/// Yields items by due time, and in order of arrival among equals. It allocates only to pass its peak.
pub(crate) struct DelayQueue<T> {
    /// (due in nanoseconds, arrival number, slot). Items stay put, so that sifting moves only small keys.
    order: BinaryHeap<Reverse<(u64, u64, usize)>>,
    slots: Vec<Option<T>>,
    free_slots: Vec<usize>,
    arrivals: u64,
}

impl<T> DelayQueue<T> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            order: BinaryHeap::with_capacity(capacity),
            slots: Vec::with_capacity(capacity),
            free_slots: Vec::with_capacity(capacity),
            arrivals: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }

    pub fn push(&mut self, due: Duration, item: T) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.free_slots.reserve(self.slots.capacity());
            self.slots.len() - 1
        });
        self.slots[slot] = Some(item);
        self.order.push(Reverse((u64::try_from(due.as_nanos()).unwrap_or(u64::MAX), self.arrivals, slot)));
        self.arrivals += 1;
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.order.peek().map(|&Reverse((due, ..))| Duration::from_nanos(due))
    }

    pub fn pop_due(&mut self, now: Duration) -> Option<T> {
        if self.next_due()? > now {
            return None;
        }
        let Reverse((.., slot)) = self.order.pop()?;
        self.free_slots.push(slot);
        self.slots[slot].take()
    }
}
