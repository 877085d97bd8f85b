//! Unreliable messages and events on their way to the listeners' links.
//!
//! One shot is heard by a hundred players, none of which is in the cache. So it is stored once, and each listener's
//! link takes it when that player is next served.

use tickmesh_sim::engine::Slot;

/// The end of a list.
const NOTHING: u32 = u32::MAX;
/// Room in a batch, for each entity that the worker has room for.
const ENTRIES_PER_SLOT: usize = 8;
const BYTES_PER_SLOT: usize = 8;
const LEAST_BYTES: usize = 4_096;

/// A message in the newer batch.
#[derive(Clone, Copy)]
pub struct Stored {
    start: u32,
    length: u32,
}

/// That one listener is to get a message.
#[derive(Clone, Copy)]
struct Entry {
    stored: Stored,
    next: u32,
}

struct Batch {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// By slot: the first and the last of its entries.
    lists: Vec<(u32, u32)>,
}

/// Two batches, so that the older has nearly all been taken by the time that its memory is needed again.
pub struct DeferredMessages {
    /// The older first.
    batches: [Batch; 2],
}

impl DeferredMessages {
    pub fn new(capacity: usize) -> Self {
        let batch = |_| Batch {
            bytes: Vec::with_capacity(LEAST_BYTES + BYTES_PER_SLOT * capacity),
            entries: Vec::with_capacity(ENTRIES_PER_SLOT * capacity),
            lists: Vec::with_capacity(capacity),
        };
        Self { batches: std::array::from_fn(batch) }
    }

    /// Whether the newer batch has room for a message of `length` and this many listeners.
    pub fn has_room(&self, length: usize, listeners: usize) -> bool {
        let Batch { bytes, entries, .. } = &self.batches[1];
        bytes.len() + length <= bytes.capacity() && entries.len() + listeners <= entries.capacity()
    }

    /// Gives `deliver` all that is left of the older batch, which then becomes the newer.
    pub fn turn_over(&mut self, mut deliver: impl FnMut(Slot, &[u8])) {
        let older = &mut self.batches[0];
        for slot in (0..older.lists.len() as u32).map(Slot) {
            older.take(slot, |bytes| deliver(slot, bytes));
        }
        older.bytes.clear();
        older.entries.clear();
        self.batches.swap(0, 1);
    }

    /// Stores a message for listeners in the first `slots`.
    pub fn store(&mut self, message: &[u8], slots: usize) -> Stored {
        let Batch { bytes, lists, .. } = &mut self.batches[1];
        lists.resize(slots.max(lists.len()), (NOTHING, NOTHING));
        bytes.extend_from_slice(message);
        Stored { start: (bytes.len() - message.len()) as u32, length: message.len() as u32 }
    }

    #[inline]
    pub fn address(&mut self, stored: Stored, listener: Slot) {
        let Batch { entries, lists, .. } = &mut self.batches[1];
        let (number, (first, last)) = (entries.len() as u32, &mut lists[listener.index()]);
        *entries.get_mut(*last as usize).map_or(first, |last| &mut last.next) = number;
        *last = number;
        entries.push(Entry { stored, next: NOTHING });
    }

    /// Gives `deliver` all that is addressed to `listener`, in order.
    #[inline]
    pub fn take(&mut self, listener: Slot, mut deliver: impl FnMut(&[u8])) {
        self.batches.iter_mut().for_each(|batch| batch.take(listener, &mut deliver));
    }
}

impl Batch {
    #[inline]
    fn take(&mut self, listener: Slot, mut deliver: impl FnMut(&[u8])) {
        let Some(list) = self.lists.get_mut(listener.index()) else { return };
        let (mut number, _) = std::mem::replace(list, (NOTHING, NOTHING));
        while let Some(&Entry { stored, next }) = self.entries.get(number as usize) {
            deliver(&self.bytes[stored.start as usize..][..stored.length as usize]);
            number = next;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_listener_hears_each_message_once_and_in_order_whenever_it_is_served() {
        let (mut deferred, mut heard) = (DeferredMessages::new(4), [const { Vec::new() }; 3]);
        for number in 0..100 {
            if !deferred.has_room(1, 3) {
                deferred.turn_over(|slot, bytes| heard[slot.index()].extend_from_slice(bytes));
            }
            let stored = deferred.store(&[number], 3);
            (0..3).for_each(|slot| deferred.address(stored, Slot(slot)));
            for (slot, period) in [(0, 1), (1, 7)] {
                if number % period == 0 {
                    deferred.take(Slot(slot), |bytes| heard[slot as usize].extend_from_slice(bytes));
                }
            }
        }
        assert!(heard[0].len() == 100 && (1..100).contains(&heard[2].len()));
        for (slot, heard) in (0..).map(Slot).zip(&mut heard) {
            deferred.take(slot, |bytes| heard.extend_from_slice(bytes));
            assert!(heard.iter().copied().eq(0..100));
        }
    }
}
