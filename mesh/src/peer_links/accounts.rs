//! The accounts and spent tokens of a node, which keep their clients from joining anew.
//!
//! Every node has a copy of every other's. It uses that copy if the other fails and its log cannot be read.

use std::collections::BTreeSet;

use tickmesh_shard_workers::mesh::AccountQuery;
use tickmesh_sim::Data;
use tickmesh_sim::engine::SpentToken;

#[derive(Default)]
pub struct SpentTokens {
    fingerprints: BTreeSet<u64>,
    by_expiry: BTreeSet<(u64, u64)>,
}

impl SpentTokens {
    pub fn insert(&mut self, SpentToken { fingerprint, expires }: SpentToken) {
        self.fingerprints.insert(fingerprint);
        self.by_expiry.insert((expires, fingerprint));
    }

    pub fn contains(&self, fingerprint: u64) -> bool {
        self.fingerprints.contains(&fingerprint)
    }

    pub fn iter(&self) -> impl Iterator<Item = SpentToken> {
        self.by_expiry.iter().map(|&(expires, fingerprint)| SpentToken { fingerprint, expires })
    }

    pub fn expire(&mut self, unix_s: u64) {
        while let Some(&(_, fingerprint)) = self.by_expiry.first().filter(|(expires, _)| *expires <= unix_s) {
            self.by_expiry.pop_first();
            self.fingerprints.remove(&fingerprint);
        }
    }
}

/// A change that a node tells the others of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub enum AccountChange {
    /// It has this client's avatar or unstored saves, or may soon.
    Held(u64),
    Released(u64),
    Spent(SpentToken),
}

/// The copy of another node's.
#[derive(Default)]
pub struct Accounts {
    held: BTreeSet<u64>,
    pub spent: SpentTokens,
}

impl Accounts {
    pub fn apply(&mut self, change: AccountChange) {
        match change {
            AccountChange::Held(client_id) => _ = self.held.insert(client_id),
            AccountChange::Released(client_id) => _ = self.held.remove(&client_id),
            AccountChange::Spent(token) => self.spent.insert(token),
        }
    }

    pub fn covers(&self, AccountQuery { client_id, token, .. }: AccountQuery) -> bool {
        self.held.contains(&client_id) || token.is_some_and(|token| self.spent.contains(token))
    }
}
