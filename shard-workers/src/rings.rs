//! Single-producer, single-consumer rings between every pair of workers.
//!
//! A worker's rings share a fixed number of slots, so a node's memory grows with its workers and not with their square.
//! What a ring has no room for waits in its sender's backlog. A sender writes a batch, and then sets its bit in the
//! receiver's *doorbell*. A receiver reads that one word, and then only the rings that have something.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rtrb::{Consumer, Producer, PushError, RingBuffer};
use tickmesh_bits::ones;

/// The slots of all rings into one worker, and of the largest ring.
const SLOTS_PER_WORKER: usize = 4_096;
const MOST_SLOTS: usize = 512;

/// A bit for each worker that has written since the receiver last looked. Each doorbell has its own cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Doorbell(AtomicU64);

/// A queue in a [`Backlog`].
#[derive(Clone, Copy, Default)]
struct List {
    first: u32,
    last: u32,
    length: u32,
}

/// The memory that a sender's queues share.
struct Backlog<T> {
    /// Each item, and the next entry of its list.
    entries: Vec<(Option<T>, u32)>,
    free: Vec<u32>,
}

impl<T> Backlog<T> {
    fn push(&mut self, list: &mut List, item: T) {
        let entry = self.free.pop().unwrap_or_else(|| {
            self.entries.push((None, 0));
            self.entries.len() as u32 - 1
        });
        self.entries[entry as usize].0 = Some(item);
        *if list.length == 0 { &mut list.first } else { &mut self.entries[list.last as usize].1 } = entry;
        (list.last, list.length) = (entry, list.length + 1);
    }

    fn pop(&mut self, list: &mut List) -> Option<T> {
        list.length = list.length.checked_sub(1)?;
        let (item, next) = &mut self.entries[list.first as usize];
        self.free.push(std::mem::replace(&mut list.first, *next));
        item.take()
    }
}

/// One worker's ends of the rings to and from one other.
struct Peer<T> {
    to: Producer<T>,
    from: Consumer<T>,
    waiting: List,
    /// How many of the waiting items are up to and including the last of [`Rings::send_awaited`].
    awaited: u32,
}

/// One worker's rings, by the other worker's number. Those to itself work like the rest.
pub struct Rings<T> {
    me: usize,
    peers: Vec<Peer<T>>,
    doorbells: Arc<[Doorbell]>,
    backlog: Backlog<T>,
    /// Bits of workers: those not yet told of new items, those whose items wait, and those whose rings may hold any.
    written: u64,
    blocked: u64,
    ready: u64,
}

impl<T> Rings<T> {
    /// Every worker's rings. Its backlog, with room for `backlog` items, is allocated when the iterator reaches it.
    pub fn mesh(workers: usize, backlog: usize) -> impl Iterator<Item = Self> {
        let slots = (SLOTS_PER_WORKER / workers).min(MOST_SLOTS);
        let doorbells: Arc<[_]> = (0..workers).map(|_| Doorbell::default()).collect();
        let mut producers: Vec<Vec<_>> = (0..workers).map(|_| Vec::new()).collect();
        let mut consumers: Vec<Vec<_>> = (0..workers).map(|_| Vec::new()).collect();
        for sender in &mut producers {
            for receiver in &mut consumers {
                let (producer, consumer) = RingBuffer::new(slots);
                sender.push(producer);
                receiver.push(consumer);
            }
        }
        let peer = |(to, from)| Peer { to, from, waiting: List::default(), awaited: 0 };
        producers.into_iter().zip(consumers).enumerate().map(move |(me, (to, from))| Self {
            me,
            peers: to.into_iter().zip(from).map(peer).collect(),
            doorbells: Arc::clone(&doorbells),
            backlog: Backlog { entries: Vec::with_capacity(backlog), free: Vec::with_capacity(backlog) },
            written: 0,
            blocked: 0,
            ready: 0,
        })
    }

    /// How many workers there are.
    pub fn workers(&self) -> usize {
        self.peers.len()
    }

    /// Adds `item` to the batch that the next flush announces. Order is kept.
    #[inline]
    pub fn send(&mut self, worker: usize, item: T) {
        let peer = &mut self.peers[worker];
        match if peer.waiting.length == 0 { peer.to.push(item) } else { Err(PushError::Full(item)) } {
            Ok(()) => self.written |= 1 << worker,
            Err(PushError::Full(item)) => {
                self.backlog.push(&mut peer.waiting, item);
                self.blocked |= 1 << worker;
            }
        }
    }

    /// Like [`Rings::send`], for an item that the receiver waits for.
    pub fn send_awaited(&mut self, worker: usize, item: T) {
        self.send(worker, item);
        self.peers[worker].awaited = self.peers[worker].waiting.length;
    }

    /// Whether an item that its receiver waits for is still in the backlog.
    pub fn holds_awaited(&self) -> bool {
        ones(self.blocked).any(|worker| self.peers[worker].awaited > 0)
    }

    /// How many items wait for room.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.backlog.entries.len() - self.backlog.free.len()
    }

    /// Moves waiting items into the rings as far as there is room, and tells the receivers of all that is new.
    /// Returns whether there was anything to tell.
    #[inline]
    pub fn flush(&mut self) -> bool {
        for worker in ones(self.blocked) {
            let Peer { to, waiting, awaited, .. } = &mut self.peers[worker];
            let count = to.slots().min(waiting.length as usize);
            let chunk = to.write_chunk_uninit(count).expect("the ring has that much room");
            chunk.fill_from_iter(std::iter::from_fn(|| self.backlog.pop(waiting)));
            *awaited = awaited.saturating_sub(count as u32);
            self.written |= u64::from(count > 0) << worker;
            self.blocked &= !(u64::from(waiting.length == 0) << worker);
        }
        for worker in ones(self.written) {
            self.doorbells[worker].0.fetch_or(1 << self.me, Ordering::Release);
        }
        std::mem::take(&mut self.written) != 0
    }

    /// A bit for each worker whose ring may hold something.
    #[inline]
    pub fn ready(&mut self) -> u64 {
        let doorbell = &self.doorbells[self.me].0;
        if doorbell.load(Ordering::Relaxed) != 0 {
            self.ready |= doorbell.swap(0, Ordering::Acquire);
        }
        self.ready
    }

    /// The next item from `worker`.
    #[inline]
    pub fn pop(&mut self, worker: usize) -> Option<T> {
        self.peers[worker].from.pop().inspect_err(|_| self.ready &= !(1 << worker)).ok()
    }

    /// Appends up to `most` items from each worker to `out`.
    #[inline]
    pub fn collect(&mut self, most: usize, out: &mut Vec<T>) {
        for worker in ones(self.ready()) {
            let from = &mut self.peers[worker].from;
            let held = from.slots();
            out.extend(from.read_chunk(held.min(most)).into_iter().flatten());
            self.ready &= !(u64::from(held <= most) << worker);
        }
    }

    /// Whether any worker has been dropped. While a node runs, only a panic does that.
    pub fn has_lost_a_worker(&self) -> bool {
        self.peers.iter().any(|peer| peer.from.is_abandoned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_than_the_rings_hold_arrives_once_and_in_order_between_threads() {
        const ITEMS: u32 = 20_000;
        let play = |mut rings: Rings<u32>| {
            let (workers, mut next) = (rings.workers(), [0; 8]);
            (0..ITEMS).for_each(|item| (0..workers).for_each(|worker| rings.send_awaited(worker, item)));
            for _ in 0..100_000_000 {
                rings.flush();
                for worker in ones(rings.ready()) {
                    while let Some(item) = rings.pop(worker) {
                        assert_eq!(item, next[worker]);
                        next[worker] += 1;
                    }
                }
                if next == [ITEMS; 8] && !rings.holds_awaited() {
                    return assert_eq!(rings.backlog(), 0);
                }
                std::thread::yield_now();
            }
            panic!("only {next:?} came");
        };
        std::thread::scope(|scope| Rings::mesh(8, 0).for_each(|rings| _ = scope.spawn(move || play(rings))));
    }

    #[test]
    fn a_receiver_looks_only_at_rings_that_were_written() {
        let mut all: Vec<_> = Rings::mesh(64, 0).collect();
        all[5].send(9, ());
        assert_eq!(all[9].ready(), 0);
        assert!(all[5].flush());
        assert_eq!(all[9].ready(), 1 << 5);
        all[9].collect(32, &mut Vec::new());
        assert_eq!(all[9].ready(), 0);
    }
}
