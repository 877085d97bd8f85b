//! A shard that is a whole world by itself, as a room's is: it needs no exchange, and can be copied.

use super::{Mail, Past, Shard};
use crate::Game;

impl<G: Game> Shard<G> {
    /// Runs and settles the next tick of a world that has no other shard.
    pub fn step_alone(&mut self) {
        self.step();
        for envelope in self.output.effects.drain(..) {
            let is_here = self.past.store.find_owned(envelope.target).is_some();
            self.mailroom.post(if is_here { Mail::Direct(envelope) } else { Mail::Broadcast(envelope) });
        }
        self.output.notices.drain(..).for_each(|notice| self.mailroom.post(notice));
        self.settle();
    }

    /// Becomes `other`, a shard of the same genesis. Both must be settled, with no commands queued.
    ///
    /// It copies flat arrays and rebuilds nothing. It allocates only to grow as `other` has.
    pub fn copy_from(&mut self, other: &Self) {
        let Past { tick, geometry: _, store, grid, history, spare_lists: _, randomness: _ } = &other.past;
        self.past.tick = *tick;
        self.past.store.copy_from(store);
        self.past.grid.copy_from(grid);
        self.past.history.copy_from(history);
        self.mailroom.copy_from(&other.mailroom);
        self.inputs.clone_from(&other.inputs);
        self.solid.clone_from(&other.solid);
        (self.populated, self.entity_hash, self.mail_hash) =
            (other.populated, other.entity_hash, other.mail_hash);
    }
}
