//! The tokens that have been presented, each remembered until it expires.
//!
//! One account has few entries, however often it connects. Its oldest token makes way for its newest, and from then
//! on the account's tokens that are as old are refused without an entry.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::net::SocketAddr;

use super::keyed::{KeyedMap, keyed_map};
use crate::Reject;
use crate::netcode::crypto::Random;

const TOKENS_PER_ACCOUNT: usize = 16;

/// What the history needs to know of an authentic token.
#[derive(Clone, Copy)]
pub(super) struct Presented {
    pub fingerprint: u64,
    pub client_id: u64,
    pub expires: u64,
    pub issued_ms: Option<u64>,
    /// The place, among the gate's keys, of the one that sealed it.
    pub key: usize,
}

/// A client id, and whether the tokens have a time of issue. Those with none can be ordered only by expiry.
type AccountKey = (u64, bool);

impl Presented {
    fn account(&self) -> AccountKey {
        (self.client_id, self.issued_ms.is_some())
    }

    fn rank(&self) -> u64 {
        self.issued_ms.unwrap_or(self.expires)
    }
}

struct Entry {
    /// A hash of the address that first presented it. It only picks the name of a refusal, so a collision admits
    /// nobody.
    address: u32,
    is_spent: bool,
}

#[derive(Default)]
struct Account {
    tokens: Vec<Remembered>,
    /// The highest rank among the tokens that have made way.
    evicted_through: Option<u64>,
}

struct Remembered {
    rank: u64,
    fingerprint: u64,
    until: u64,
}

pub(super) struct History {
    /// By fingerprint.
    tokens: KeyedMap<u64, Entry>,
    accounts: BTreeMap<AccountKey, Account>,
    by_expiry: BTreeSet<(u64, u64, AccountKey)>,
    capacity: usize,
    /// The latest expiry among forgotten tokens, which a clock set back must not revive.
    forgotten_through: u64,
}

impl History {
    pub fn new(capacity: usize, random: &mut Random) -> Self {
        let (accounts, by_expiry) = Default::default();
        Self { tokens: keyed_map(capacity, random), accounts, by_expiry, capacity, forgotten_through: 0 }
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
            Some(entry) if entry.address == self.hash(from) => Err(Reject::TokenSpent),
            Some(_) => Err(Reject::TokenFromOtherAddress),
        }
    }

    /// Whether the token has been used or abandoned, or may have been.
    pub fn is_spent(&self, token: &Presented) -> bool {
        match self.tokens.get(&token.fingerprint) {
            Some(entry) => entry.is_spent,
            None => {
                self.accounts.get(&token.account()).and_then(|it| it.evicted_through) >= Some(token.rank())
            }
        }
    }

    pub fn spend(&mut self, fingerprint: u64) {
        if let Some(entry) = self.tokens.get_mut(&fingerprint) {
            entry.is_spent = true;
        }
    }

    /// Refuses when full: evicting another account's token would let it be replayed.
    pub fn insert(&mut self, token: &Presented, from: SocketAddr) -> Result<(), Reject> {
        if self.tokens.contains_key(&token.fingerprint) {
            return Ok(());
        }
        let (key, fingerprint) = (token.account(), token.fingerprint);
        // The account's entry must outlast the token that makes way.
        let until = self.evict_oldest(key).unwrap_or(0).max(token.expires);
        if self.tokens.len() >= self.capacity {
            return Err(Reject::HistoryFull);
        }
        self.tokens.insert(fingerprint, Entry { address: self.hash(from), is_spent: false });
        self.accounts.entry(key).or_default().tokens.push(Remembered {
            rank: token.rank(),
            fingerprint,
            until,
        });
        self.by_expiry.insert((until, fingerprint, key));
        Ok(())
    }

    /// Makes room in an account that is at its limit. Returns until when the evicted token was to be remembered.
    fn evict_oldest(&mut self, key: AccountKey) -> Option<u64> {
        let account = self.accounts.get_mut(&key).filter(|it| it.tokens.len() >= TOKENS_PER_ACCOUNT)?;
        let (place, _) = account.tokens.iter().enumerate().min_by_key(|(_, token)| token.rank)?;
        let Remembered { rank, fingerprint, until } = account.tokens.swap_remove(place);
        account.evicted_through = account.evicted_through.max(Some(rank));
        self.tokens.remove(&fingerprint);
        self.by_expiry.remove(&(until, fingerprint, key));
        Some(until)
    }

    pub fn expire(&mut self, unix_seconds: u64, at_most: usize) {
        for _ in 0..at_most {
            let Some(&(until, fingerprint, key)) = self.by_expiry.first() else { return };
            if until > unix_seconds {
                return;
            }
            self.by_expiry.pop_first();
            self.tokens.remove(&fingerprint);
            self.forgotten_through = self.forgotten_through.max(until);
            if let Some(account) = self.accounts.get_mut(&key) {
                account.tokens.retain(|token| token.fingerprint != fingerprint);
                if account.tokens.is_empty() {
                    self.accounts.remove(&key);
                }
            }
        }
    }

    fn hash(&self, address: SocketAddr) -> u32 {
        self.tokens.hasher().hash_one(address) as u32
    }
}
