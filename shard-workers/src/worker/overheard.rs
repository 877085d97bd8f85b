//! Unreliable messages and events on their way to the listeners' links.
//!
//! One shot is heard by a hundred sessions, none of which is in the cache. So it is stored once, and each listener's
//! link takes it when that session is next served.

use tickmesh_sim::engine::Slot;

/// The end of a list.
const NOTHING: u32 = u32::MAX;
/// Room in a batch, for each entity that the worker has room for.
const HEARINGS_PER_SLOT: usize = 8;
const BYTES_PER_SLOT: usize = 8;
const LEAST_BYTES: usize = 4_096;

/// A message in the newer batch.
#[derive(Clone, Copy)]
pub struct Note {
    start: u32,
    length: u32,
}

/// That one listener is to hear a note.
#[derive(Clone, Copy)]
struct Hearing {
    note: Note,
    next: u32,
}

struct Batch {
    bytes: Vec<u8>,
    hearings: Vec<Hearing>,
    /// By slot: the first and the last of its hearings.
    lists: Vec<(u32, u32)>,
}

/// Two batches, so that the older has nearly all been taken by the time that its memory is needed again.
pub struct Overheard {
    /// The older first.
    batches: [Batch; 2],
}

impl Overheard {
    pub fn new(capacity: usize) -> Self {
        let batch = |_| Batch {
            bytes: Vec::with_capacity(LEAST_BYTES + BYTES_PER_SLOT * capacity),
            hearings: Vec::with_capacity(HEARINGS_PER_SLOT * capacity),
            lists: Vec::with_capacity(capacity),
        };
        Self { batches: std::array::from_fn(batch) }
    }

    /// Whether the newer batch has room for a message of `length` and this many listeners.
    pub fn has_room(&self, length: usize, listeners: usize) -> bool {
        let Batch { bytes, hearings, .. } = &self.batches[1];
        bytes.len() + length <= bytes.capacity() && hearings.len() + listeners <= hearings.capacity()
    }

    /// Gives `deliver` all that is left of the older batch, which then becomes the newer.
    pub fn turn_over(&mut self, mut deliver: impl FnMut(Slot, &[u8])) {
        let older = &mut self.batches[0];
        for slot in (0..older.lists.len() as u32).map(Slot) {
            older.take(slot, |bytes| deliver(slot, bytes));
        }
        older.bytes.clear();
        older.hearings.clear();
        self.batches.swap(0, 1);
    }

    /// Stores a message for listeners in the first `slots`.
    pub fn store(&mut self, message: &[u8], slots: usize) -> Note {
        let Batch { bytes, lists, .. } = &mut self.batches[1];
        lists.resize(slots.max(lists.len()), (NOTHING, NOTHING));
        bytes.extend_from_slice(message);
        Note { start: (bytes.len() - message.len()) as u32, length: message.len() as u32 }
    }

    #[inline]
    pub fn address(&mut self, note: Note, listener: Slot) {
        let Batch { hearings, lists, .. } = &mut self.batches[1];
        let (number, (first, last)) = (hearings.len() as u32, &mut lists[listener.index()]);
        *hearings.get_mut(*last as usize).map_or(first, |last| &mut last.next) = number;
        *last = number;
        hearings.push(Hearing { note, next: NOTHING });
    }

    #[inline]
    pub fn has_any(&self, listener: Slot) -> bool {
        self.batches
            .iter()
            .any(|batch| batch.lists.get(listener.index()).is_some_and(|list| list.0 != NOTHING))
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
        while let Some(&Hearing { note, next }) = self.hearings.get(number as usize) {
            deliver(&self.bytes[note.start as usize..][..note.length as usize]);
            number = next;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_listener_hears_each_note_once_and_in_order_whenever_it_is_served() {
        let (mut overheard, mut heard) = (Overheard::new(4), [const { Vec::new() }; 3]);
        for number in 0..100 {
            if !overheard.has_room(1, 3) {
                overheard.turn_over(|slot, bytes| heard[slot.index()].extend_from_slice(bytes));
            }
            let note = overheard.store(&[number], 3);
            (0..3).for_each(|slot| overheard.address(note, Slot(slot)));
            for (slot, period) in [(0, 1), (1, 7)] {
                if number % period == 0 {
                    overheard.take(Slot(slot), |bytes| heard[slot as usize].extend_from_slice(bytes));
                }
            }
        }
        assert!(!overheard.has_any(Slot(0)) && overheard.has_any(Slot(2)) && !heard[2].is_empty());
        for (slot, heard) in (0..).map(Slot).zip(&mut heard) {
            overheard.take(slot, |bytes| heard.extend_from_slice(bytes));
            assert!(heard.iter().copied().eq(0..100));
        }
    }
}
