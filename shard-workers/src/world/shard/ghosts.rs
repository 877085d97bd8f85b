//! Ghosts on their way to other workers. They cross in batches, so that each is copied once on either side, and the
//! receiver can load the memory of a whole batch at once.

use tickmesh_sim::Game;
use tickmesh_sim::engine::Record;

use super::{Post, Transfer};

const BATCH: usize = 16;
/// About how many workers a worker has borders with.
const NEIGHBOURS: usize = 8;

pub struct GhostBatch<E> {
    /// Each with the worker that owns the entity from now on.
    pub ghosts: Vec<(Record<E>, u8)>,
    /// The worker that fills the batch, and gets it back once it is empty.
    home: usize,
}

/// One worker's batches.
pub struct GhostBatches<E> {
    me: usize,
    /// By worker, the batch that is being filled for it.
    open: Vec<Option<GhostBatch<E>>>,
    spare: Vec<GhostBatch<E>>,
    /// Other workers' batches, which go back in the next exchange.
    emptied: Vec<GhostBatch<E>>,
}

impl<E: Clone> GhostBatches<E> {
    /// With batches for about `capacity` ghosts in each tick.
    pub fn new(me: usize, workers: usize, capacity: usize) -> Self {
        // A batch is away for two ticks.
        let count = if workers > 1 { 2 * (capacity / BATCH + NEIGHBOURS) } else { 0 };
        let spare = (0..count).map(|_| GhostBatch { ghosts: Vec::with_capacity(BATCH), home: me }).collect();
        let open = (0..workers).map(|_| None).collect();
        Self { me, open, spare, emptied: Vec::with_capacity(count) }
    }

    #[inline]
    pub fn send<G: Game<Entity = E>>(
        &mut self,
        worker: usize,
        record: &Record<E>,
        owner: usize,
        post: &mut impl Post<G>,
    ) {
        let new = || GhostBatch { ghosts: Vec::with_capacity(BATCH), home: self.me };
        let batch = self.open[worker].get_or_insert_with(|| self.spare.pop().unwrap_or_else(new));
        batch.ghosts.push((record.clone(), owner as u8));
        if let Some(full) = self.open[worker].take_if(|batch| batch.ghosts.len() == BATCH) {
            post.send(worker, Transfer::Ghosts(full));
        }
    }

    /// Sends the batches that are not full, and gives the emptied ones back.
    pub fn flush<G: Game<Entity = E>>(&mut self, post: &mut impl Post<G>) {
        for (worker, batch) in self.open.iter_mut().enumerate() {
            if let Some(batch) = batch.take() {
                post.send(worker, Transfer::Ghosts(batch));
            }
        }
        self.emptied.drain(..).for_each(|batch| post.send(batch.home, Transfer::Ghosts(batch)));
    }

    /// Takes a batch that has no ghosts left.
    pub fn recycle(&mut self, batch: GhostBatch<E>) {
        if batch.home == self.me { &mut self.spare } else { &mut self.emptied }.push(batch);
    }
}
