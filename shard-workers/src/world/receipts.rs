//! The receipts that one node holds: its part of what the mesh knows of posted commands.

use std::collections::{BTreeMap, BTreeSet};

use tickmesh_sim::engine::{Outcome, Pending, PendingChange, Receipt};
use tickmesh_sim::{EntityId, Tick};

/// The receipt of a command without a key is needed only while its caller waits.
const UNKEYED_S: u64 = 30;
/// The most that one tick forgets.
const EXPIRED_PER_TICK: usize = 256;

/// The first worker's copy of the receipts in the pending table.
#[derive(Default)]
pub struct Receipts {
    /// Each with the tick that logged it.
    rows: BTreeMap<EntityId, (Receipt, Tick)>,
    by_expiry: BTreeSet<(Option<u64>, EntityId)>,
    /// When a receipt that is made now expires: without a key, and with one.
    expiries: [u64; 2],
    durable: Tick,
}

impl Receipts {
    /// What this node may tell of the command `id`. An outcome that a crash could still undo counts as open.
    pub fn get(&self, id: EntityId) -> Option<Receipt> {
        let (receipt, tick) = self.rows.get(&id)?;
        let outcome = if *tick <= self.durable { receipt.outcome.clone() } else { Outcome::Open };
        Some(Receipt { outcome, ..*receipt })
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    /// Begins a tick at the Unix time `now`. Keyed receipts are kept for `window_s`.
    pub(super) fn begin_tick(&mut self, now: u64, window_s: u64, durable: Tick) {
        (self.expiries, self.durable) = ([now + UNKEYED_S, now + window_s], durable);
        for _ in 0..EXPIRED_PER_TICK {
            let Some(&(_, id)) = self.by_expiry.first().filter(|(expires, _)| *expires <= Some(now)) else {
                break;
            };
            self.by_expiry.pop_first();
            self.rows.remove(&id);
        }
    }

    /// Adds what `receipt` says. Returns the change that `tick` must log.
    pub(super) fn add(&mut self, mut receipt: Receipt, tick: Tick) -> PendingChange {
        let id = receipt.post.id;
        receipt.expires.get_or_insert(self.expiries[usize::from(receipt.post.is_keyed)]);
        if let Some((known, _)) = self.rows.remove(&id) {
            self.by_expiry.remove(&(known.expires, id));
            receipt = known.merge(receipt);
        }
        self.by_expiry.insert((receipt.expires, id));
        self.rows.insert(id, (receipt.clone(), tick));
        PendingChange::Put(Pending::Receipt(receipt))
    }
}
