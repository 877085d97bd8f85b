//! Single-producer, single-consumer rings between every pair of workers.

use std::collections::VecDeque;

use rtrb::{Consumer, Producer, RingBuffer};

/// Items that are streamed at once.
const BATCH: usize = 16;

/// One worker's ends of the rings to and from one other.
struct Peer<T> {
    to: Producer<T>,
    from: Consumer<T>,
    /// Items cross in batches, so that the two cores trade a ring's indices once a batch.
    staged: VecDeque<T>,
}

impl<T> Peer<T> {
    fn flush(&mut self) -> usize {
        let count = self.staged.len().min(self.to.slots());
        self.to.write_chunk_uninit(count).map_or(0, |chunk| chunk.fill_from_iter(self.staged.drain(..count)))
    }
}

/// One worker's rings, by the other worker's number. Those to itself work like the rest.
pub struct Rings<T>(Vec<Peer<T>>);

impl<T> Rings<T> {
    /// Every worker's rings, each of `slots`, with room to stage `staging` items before allocating.
    pub fn mesh(workers: usize, slots: usize, staging: usize) -> Vec<Self> {
        let mut producers: Vec<Vec<_>> = (0..workers).map(|_| Vec::new()).collect();
        let mut consumers: Vec<Vec<_>> = (0..workers).map(|_| Vec::new()).collect();
        for sender in &mut producers {
            for receiver in &mut consumers {
                let (producer, consumer) = RingBuffer::new(slots);
                sender.push(producer);
                receiver.push(consumer);
            }
        }
        let peer = |(to, from)| Peer { to, from, staged: VecDeque::with_capacity(staging) };
        producers
            .into_iter()
            .zip(consumers)
            .map(|(to, from)| Self(to.into_iter().zip(from).map(peer).collect()))
            .collect()
    }

    pub fn workers(&self) -> usize {
        self.0.len()
    }

    /// Queues `item` for the next flush.
    #[inline]
    pub fn stage(&mut self, worker: usize, item: T) {
        self.0[worker].staged.push_back(item);
    }

    /// Like [`Rings::stage`], but a full batch crosses at once, while it is still in the cache.
    #[inline]
    pub fn stream(&mut self, worker: usize, item: T) {
        let peer = &mut self.0[worker];
        peer.staged.push_back(item);
        if peer.staged.len() == BATCH {
            peer.flush();
        }
    }

    /// Moves what is staged into the rings, as far as there is room. Returns how many items it moved.
    #[inline]
    pub fn flush(&mut self) -> usize {
        self.0.iter_mut().filter(|peer| !peer.staged.is_empty()).map(Peer::flush).sum()
    }

    /// Drops what a flush left, and returns how much that was.
    #[inline]
    pub fn discard_staged(&mut self) -> u64 {
        self.0.iter_mut().map(|peer| peer.staged.drain(..).count() as u64).sum()
    }

    /// Whether an item that satisfies `matters` is still staged.
    pub fn is_holding(&self, matters: impl Fn(&T) -> bool) -> bool {
        self.0.iter().any(|peer| peer.staged.iter().rev().any(&matters))
    }

    /// The next item from `worker`.
    #[inline]
    pub fn pop(&mut self, worker: usize) -> Option<T> {
        self.0[worker].from.pop().ok()
    }

    /// Appends up to `most` items from each worker to `out`.
    #[inline]
    pub fn collect(&mut self, most: usize, out: &mut Vec<T>) {
        for Peer { from, .. } in &mut self.0 {
            let count = from.slots().min(most);
            if count > 0 {
                out.extend(from.read_chunk(count).into_iter().flatten());
            }
        }
    }

    /// Whether any worker has been dropped. While a node runs, only a panic does that.
    pub fn has_lost_a_worker(&self) -> bool {
        self.0.iter().any(|peer| peer.from.is_abandoned())
    }
}
