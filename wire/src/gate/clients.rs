//! Who is connected: the sessions by index, by client id and by address.
//!
//! During a takeover several sessions share a client id, of which at most one is confirmed. Sessions
//! may share an address too, as when a NAT reuses a port: the last to prove an address holds it.

use std::hash::Hash;
use std::net::SocketAddr;

use arrayvec::ArrayVec;

use super::Reservations;
use super::history::Presented;
use super::keyed::{KeyedMap, keyed_map};
use crate::netcode::crypto::Random;
use crate::{ClientIndex, Reject};

/// A session, and room for its client to crash a few more times before saying hello.
const MAX_SHARING: usize = 4;

#[derive(Clone, Copy)]
struct Session {
    client_id: u64,
    address: SocketAddr,
    token_expires: u64,
    token_issued_ms: Option<u64>,
    token_fingerprint: u64,
    /// Whether its client is known to have learnt that it is in.
    is_heard: bool,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    AwaitingHello,
    Confirmed,
    /// Keeps only its index, until the worker that owns it has let go.
    Replaced,
}

pub(super) struct Clients {
    sessions: Vec<Option<Session>>,
    /// A stack, so that indices beyond `max_clients` come out only once takeovers need them.
    free: Vec<ClientIndex>,
    by_id: Groups<u64>,
    by_address: Groups<SocketAddr>,
    max_clients: usize,
    takeover: bool,
}

impl Clients {
    pub fn new(max_clients: u32, takeover: bool, random: &mut Random) -> Self {
        // Enough for every client to be in a takeover at once.
        let index_limit = if takeover { 2 * max_clients + MAX_SHARING as u32 } else { max_clients };
        Self {
            sessions: vec![None; index_limit as usize],
            free: (0..index_limit).rev().map(ClientIndex).collect(),
            by_id: Groups(keyed_map(max_clients as usize, random)),
            by_address: Groups(keyed_map(index_limit as usize, random)),
            max_clients: max_clients as usize,
            takeover,
        }
    }

    pub fn index_limit(&self) -> u32 {
        self.sessions.len() as u32
    }

    pub fn close(&mut self) {
        self.max_clients = 0;
    }

    pub fn clients(&self) -> usize {
        self.by_id.0.len()
    }

    pub fn holder(&self, address: SocketAddr) -> Option<ClientIndex> {
        self.by_address.get(&address).last().copied()
    }

    /// Checks that no session stands in this client's way.
    pub fn check_conflicts(&self, token: &Presented, address: SocketAddr) -> Result<(), Reject> {
        if !self.takeover && self.holder(address).is_some() {
            return Err(Reject::AddressConnected);
        }
        let rivals = self.by_id.get(&token.client_id);
        // A failover token outlasts a backend's, so the expiry alone would not show which is newer.
        let is_older = |rival: &Session| {
            rival.token_expires <= token.expires
                || rival.token_issued_ms.zip(token.issued_ms).is_some_and(|(old, new)| old < new)
        };
        let yields = |&index| self.session(index).is_some_and(is_older);
        let takes_over = self.takeover && rivals.len() < MAX_SHARING && rivals.iter().all(yields);
        if rivals.is_empty() || takes_over { Ok(()) } else { Err(Reject::ClientConnected) }
    }

    pub fn has_room_for(&self, client_id: u64, reserved: &dyn Reservations) -> bool {
        if self.free.is_empty() {
            return false;
        }
        if !self.by_id.get(&client_id).is_empty() {
            return true;
        }
        let vacant = self.max_clients.saturating_sub(self.clients());
        // A client that is connected, and has a reservation too, takes one place.
        let is_kept = |other| self.by_id.get(&other).is_empty();
        vacant > 0
            && (vacant > reserved.total()
                || reserved.contains(client_id)
                || vacant > reserved.count(&is_kept))
    }

    /// Returns `None` if there is no room.
    pub fn admit(
        &mut self,
        token: &Presented,
        address: SocketAddr,
        reserved: &dyn Reservations,
    ) -> Option<ClientIndex> {
        let client_id = token.client_id;
        if !self.has_room_for(client_id, reserved) {
            return None;
        }
        let index = self.free.pop()?;
        self.sessions[index.as_usize()] = Some(Session {
            client_id,
            address,
            token_expires: token.expires,
            token_issued_ms: token.issued_ms,
            token_fingerprint: token.fingerprint,
            is_heard: false,
            stage: Stage::AwaitingHello,
        });
        self.by_id.push(client_id, index);
        self.by_address.push(address, index);
        Some(index)
    }

    /// The session that the token has opened, if its client has never been heard and is now at another `address`.
    pub fn left_behind(&self, token: &Presented, address: SocketAddr) -> Option<ClientIndex> {
        self.by_id.get(&token.client_id).iter().copied().find(|&index| {
            self.session(index).is_some_and(|session| {
                let is_unheard = session.stage == Stage::AwaitingHello && !session.is_heard;
                is_unheard && session.token_fingerprint == token.fingerprint && session.address != address
            })
        })
    }

    pub fn mark_heard(&mut self, index: ClientIndex) {
        if let Some(session) = self.session_mut(index) {
            session.is_heard = true;
        }
    }

    /// The confirmed session of the same client, and its address, while this one awaits its hello.
    pub fn incumbent(&self, index: ClientIndex) -> Option<(ClientIndex, SocketAddr)> {
        let session = self.session(index).filter(|session| session.stage == Stage::AwaitingHello)?;
        self.by_id.get(&session.client_id).iter().find_map(|&rival| {
            self.session(rival).filter(|it| it.stage == Stage::Confirmed).map(|it| (rival, it.address))
        })
    }

    pub fn confirm(&mut self, index: ClientIndex) -> Option<ClientIndex> {
        let replaced = self.incumbent(index).map(|(rival, _)| rival);
        self.session_mut(index).filter(|session| session.stage == Stage::AwaitingHello)?.stage =
            Stage::Confirmed;
        self.unlist(replaced?);
        replaced
    }

    pub fn release(&mut self, index: ClientIndex) -> Option<ClientIndex> {
        let address = self.unlist(index)?;
        self.sessions[index.as_usize()] = None;
        self.free.push(index);
        self.holder(address)
    }

    pub fn rebound(&mut self, index: ClientIndex, address: SocketAddr) -> Option<ClientIndex> {
        let session = self.session_mut(index)?;
        let left = std::mem::replace(&mut session.address, address);
        if session.stage != Stage::Replaced {
            self.by_address.remove(left, index);
            self.by_address.push(address, index);
        }
        self.holder(left)
    }

    /// Ends a session's claim to its id and its address, and returns the address.
    fn unlist(&mut self, index: ClientIndex) -> Option<SocketAddr> {
        let session = self.session_mut(index)?;
        session.stage = Stage::Replaced;
        let Session { client_id, address, .. } = *session;
        self.by_id.remove(client_id, index);
        self.by_address.remove(address, index);
        Some(address)
    }

    fn session(&self, index: ClientIndex) -> Option<&Session> {
        self.sessions.get(index.as_usize())?.as_ref()
    }

    fn session_mut(&mut self, index: ClientIndex) -> Option<&mut Session> {
        self.sessions.get_mut(index.as_usize())?.as_mut()
    }
}

/// The sessions that share each key, oldest first. No group is empty.
struct Groups<K>(KeyedMap<K, ArrayVec<ClientIndex, MAX_SHARING>>);

impl<K: Hash + Eq> Groups<K> {
    fn get(&self, key: &K) -> &[ClientIndex] {
        self.0.get(key).map_or(&[], |group| group)
    }

    fn push(&mut self, key: K, index: ClientIndex) {
        let group = self.0.entry(key).or_default();
        if group.is_full() {
            // Only an address can overflow. Its oldest tenant just cannot get it back.
            group.remove(0);
        }
        group.push(index);
    }

    fn remove(&mut self, key: K, index: ClientIndex) {
        if let Some(group) = self.0.get_mut(&key) {
            group.retain(|member| *member != index);
            if group.is_empty() {
                self.0.remove(&key);
            }
        }
    }
}
