//! Handshakes that have been challenged and not yet answered, one for each address.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use arrayvec::ArrayVec;

use super::history::Presented;
use super::keyed::{KeyedMap, keyed_map};
use crate::netcode::crypto::{KeyPair, Random, Salt, ServerNonce};

/// One account's handshakes cannot fill the table: beyond this many, its newest displaces its oldest.
const HANDSHAKES_PER_ACCOUNT: usize = 4;

#[derive(Clone)]
pub(super) struct Handshake {
    pub token: Presented,
    /// Whether the token has a session already, which its client has not heard of.
    pub replaces_session: bool,
    pub salt: Salt,
    pub server_nonce: ServerNonce,
    pub keys: KeyPair,
    /// Unique to this handshake, so it also tells whose challenge a response carries.
    pub challenge_sequence: u64,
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
    /// By client id and challenge sequence.
    by_client: BTreeMap<(u64, u64), SocketAddr>,
    capacity: usize,
}

impl Pending {
    pub fn new(capacity: usize, random: &mut Random) -> Self {
        let (by_deadline, by_client) = Default::default();
        Self { by_address: keyed_map(capacity, random), by_deadline, by_client, capacity }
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
        let client_id = handshake.token.client_id;
        let surplus = self.addresses_of(client_id).nth_back(HANDSHAKES_PER_ACCOUNT - 1);
        if let Some(oldest) = surplus {
            self.remove(oldest);
        }
        self.by_client.insert((client_id, handshake.challenge_sequence), address);
        self.by_deadline.insert(handshake.place_in_line(), address);
        self.by_address.insert(address, handshake);
    }

    pub fn remove(&mut self, address: SocketAddr) {
        if let Some(handshake) = self.by_address.remove(&address) {
            self.by_deadline.remove(&handshake.place_in_line());
            self.by_client.remove(&(handshake.token.client_id, handshake.challenge_sequence));
        }
    }

    /// Removes the token's handshakes, from whatever address.
    pub fn remove_all(&mut self, token: &Presented) {
        let has_token =
            |address: &SocketAddr| self.by_address[address].token.fingerprint == token.fingerprint;
        let addresses: ArrayVec<_, HANDSHAKES_PER_ACCOUNT> =
            self.addresses_of(token.client_id).filter(has_token).collect();
        addresses.into_iter().for_each(|address| self.remove(address));
    }

    /// Oldest first.
    fn addresses_of(&self, client_id: u64) -> impl DoubleEndedIterator<Item = SocketAddr> {
        self.by_client.range((client_id, 0)..=(client_id, u64::MAX)).map(|(_, &address)| address)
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
