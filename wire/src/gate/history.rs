//! The tokens that have been presented, each remembered until it expires.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;
use std::net::SocketAddr;

use super::keyed::{KeyedMap, keyed_map};
use crate::Reject;
use crate::netcode::crypto::Random;

pub(super) struct History {
    /// From a token's fingerprint to a hash of the address that first presented it. The hash only
    /// picks the name of a refusal, so a collision admits nobody.
    tokens: KeyedMap<u64, u64>,
    by_expiry: BinaryHeap<Reverse<(u64, u64)>>,
    capacity: usize,
    /// The latest expiry among forgotten tokens, which a clock set back must not revive.
    forgotten_through: u64,
}

impl History {
    pub fn new(capacity: usize, random: &mut Random) -> Self {
        let by_expiry = BinaryHeap::with_capacity(capacity);
        Self { tokens: keyed_map(capacity, random), by_expiry, capacity, forgotten_through: 0 }
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    pub fn is_expired(&self, expires: u64, unix_seconds: u64) -> bool {
        expires <= unix_seconds.max(self.forgotten_through)
    }

    pub fn check_unseen(&self, fingerprint: u64, from: SocketAddr) -> Result<(), Reject> {
        match self.tokens.get(&fingerprint) {
            None => Ok(()),
            Some(&address) if address == self.tokens.hasher().hash_one(from) => Err(Reject::TokenSpent),
            Some(_) => Err(Reject::TokenFromOtherAddress),
        }
    }

    /// Refuses when full: evicting a live token would let it be replayed.
    pub fn insert(&mut self, fingerprint: u64, from: SocketAddr, expires: u64) -> Result<(), Reject> {
        if self.tokens.len() >= self.capacity {
            return Err(Reject::HistoryFull);
        }
        self.tokens.insert(fingerprint, self.tokens.hasher().hash_one(from));
        self.by_expiry.push(Reverse((expires, fingerprint)));
        Ok(())
    }

    pub fn expire(&mut self, unix_seconds: u64, at_most: usize) {
        for _ in 0..at_most {
            let Some(&Reverse((expires, fingerprint))) = self.by_expiry.peek() else { return };
            if expires > unix_seconds {
                return;
            }
            self.by_expiry.pop();
            self.tokens.remove(&fingerprint);
            self.forgotten_through = self.forgotten_through.max(expires);
        }
    }
}
