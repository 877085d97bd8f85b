//! Handshakes that have been challenged and not yet answered, one for each address.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use super::keyed::{KeyedMap, keyed_map};
use crate::netcode::crypto::{KeyPair, Random, Salt, ServerNonce};

#[derive(Clone)]
pub(super) struct Handshake {
    pub fingerprint: u64,
    pub salt: Salt,
    pub server_nonce: ServerNonce,
    pub keys: KeyPair,
    /// Unique to this handshake, so it also tells whose challenge a response carries.
    pub challenge_sequence: u64,
    pub token_expires: u64,
    /// The place, among the gate's keys, of the one that sealed the token.
    pub key: usize,
    pub timeout: Option<Duration>,
    pub deadline: Duration,
}

impl Handshake {
    fn place_in_line(&self) -> (Duration, u64) {
        (self.deadline, self.challenge_sequence)
    }
}

pub(super) struct Pending {
    by_address: KeyedMap<SocketAddr, Handshake>,
    by_deadline: BTreeMap<(Duration, u64), SocketAddr>,
    capacity: usize,
}

impl Pending {
    pub fn new(capacity: usize, random: &mut Random) -> Self {
        Self { by_address: keyed_map(capacity, random), by_deadline: BTreeMap::new(), capacity }
    }

    pub fn len(&self) -> usize {
        self.by_address.len()
    }

    pub fn get(&self, now: Duration, address: SocketAddr) -> Option<&Handshake> {
        self.by_address.get(&address).filter(|handshake| now < handshake.deadline)
    }

    pub fn has_room_for(&self, address: SocketAddr) -> bool {
        self.len() < self.capacity || self.by_address.contains_key(&address)
    }

    /// Displaces an earlier handshake from this address, as when a client restarts midway.
    pub fn insert(&mut self, address: SocketAddr, handshake: Handshake) {
        self.remove(address);
        self.by_deadline.insert(handshake.place_in_line(), address);
        self.by_address.insert(address, handshake);
    }

    pub fn remove(&mut self, address: SocketAddr) {
        if let Some(handshake) = self.by_address.remove(&address) {
            self.by_deadline.remove(&handshake.place_in_line());
        }
    }

    pub fn expire(&mut self, now: Duration, at_most: usize) {
        for _ in 0..at_most {
            match self.by_deadline.first_key_value() {
                Some((&(deadline, _), &address)) if deadline <= now => self.remove(address),
                _ => return,
            }
        }
    }
}
