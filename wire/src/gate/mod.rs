//! The server's side of the handshake.
//!
//! ```text
//! client                      gate
//!   request (token, salt)  →    remembers the token, draws a nonce, derives the keys
//!                          ←  challenge (nonce), or denied
//!   response               →    the address is proven: takes an index and makes a link
//!                          ←  keep-alive, from the link
//! ```

mod clients;
mod history;
mod keyed;
mod pending;

use std::net::SocketAddr;
use std::time::Duration;

use self::clients::Clients;
use self::history::{History, Presented};
use self::pending::{Handshake, Pending};
use crate::link::{Established, Side};
use crate::netcode::crypto::{Key, Purpose, Random, ServerNonce};
use crate::netcode::handshake::{Challenge, Request};
use crate::netcode::packet::{Cipher, Header, Kind, is_request};
use crate::netcode::token::PrivateToken;
use crate::{ClientIndex, Link, PrivateKey, Reject, USER_DATA_BYTES};

/// Sessions count from zero under the same keys, so the two never share a nonce.
const FIRST_HANDSHAKE_SEQUENCE: u64 = 1 << 63;
/// How long a handshake stays pending when its token has no timeout.
const UNTIMED_HANDSHAKE: Duration = Duration::from_secs(60);
const HISTORY_PER_CLIENT: usize = 32;
const MIN_HISTORY: usize = 4096;
const MIN_PENDING: usize = 256;
const EXPIRIES_PER_CALL: usize = 256;
const MAX_CLIENTS: u32 = 1 << 24;

/// A server's identity and its room.
#[derive(Clone, Debug)]
pub struct GateConfig {
    /// The key that the backend seals tokens with.
    pub key: PrivateKey,
    /// Tokens for any other are refused.
    pub protocol_id: u64,
    /// A token must list one of these.
    pub public_addresses: Vec<SocketAddr>,
    /// How many different client ids may be connected at once.
    pub max_clients: u32,
    /// Whether a new token for a connected client id may replace its session.
    pub takeover: bool,
}

/// What the gate made of a datagram.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "returned and taken apart at once, never stored")]
pub enum GateOutcome {
    /// Send this many bytes of the reply buffer to the source: a challenge.
    Reply(usize),
    /// The server is full. Send this many bytes of the reply buffer to the source.
    Denied(usize),
    /// A client is in. Its link has a keep-alive ready, which tells the client so.
    Admitted(Admission),
    /// A client gave up in mid-handshake, and its token is spent. There is nothing to send.
    Abandoned,
}

/// Places that are kept for particular clients, whom nobody else may crowd out.
pub trait Reservations {
    /// How many there are.
    fn total(&self) -> usize;
    /// How many are those of the clients for which `test` holds.
    fn count(&self, test: &dyn Fn(u64) -> bool) -> usize;
    /// Whether one is this client's.
    fn contains(&self, client_id: u64) -> bool;
}

impl Reservations for () {
    fn total(&self) -> usize {
        0
    }

    fn count(&self, _: &dyn Fn(u64) -> bool) -> usize {
        0
    }

    fn contains(&self, _: u64) -> bool {
        false
    }
}

/// A new session. Its index is taken until [`Gate::release`].
///
/// Until [`Gate::mark_heard`], the same token may be admitted again at the same index, from another address. The new
/// link then replaces the first, of which the client never heard.
#[derive(Debug)]
pub struct Admission {
    /// The server's end of the connection.
    pub link: Link,
    /// The session's index, which now holds the link's address.
    pub client_index: ClientIndex,
    /// The client id in its token.
    pub client_id: u64,
    /// The user data in its token.
    pub user_data: [u8; USER_DATA_BYTES],
    /// Tells its token from every other.
    pub token_fingerprint: u64,
    /// The Unix time at which its token expires.
    pub token_expires: u64,
    /// Whether the first of the gate's keys sealed its token.
    pub is_of_first_key: bool,
    /// Whether its token says when it was issued, so that [`Gate::refuse_issued_before`] could judge it.
    pub has_issue_time: bool,
}

/// Turns connect tokens into [`Link`]s, and keeps track of who is connected. One thread owns it.
pub struct Gate {
    config: GateConfig,
    keys: Vec<PrivateKey>,
    random: Random,
    challenge_key: Key,
    next_challenge_sequence: u64,
    next_packet_sequence: u64,
    earliest_issue_ms: u64,
    history: History,
    pending: Pending,
    clients: Clients,
}

impl Gate {
    /// A gate that can remember 32 unexpired tokens for each client, and at least 4,096.
    ///
    /// `seed` must be secret and new at every start: it is what keeps a replayed token from
    /// yielding the same session keys after a restart.
    ///
    /// # Panics
    /// If `max_clients` is over 2^24.
    pub fn new(config: GateConfig, seed: [u8; 32]) -> Self {
        let tokens = (HISTORY_PER_CLIENT * config.max_clients as usize).max(MIN_HISTORY);
        Self::with_history_capacity(config, seed, tokens)
    }

    /// Like [`Gate::new`], with room for so many `tokens`: joins a second × token lifetime, or more.
    pub fn with_history_capacity(config: GateConfig, seed: [u8; 32], tokens: usize) -> Self {
        assert!(config.max_clients <= MAX_CLIENTS, "max_clients is over {MAX_CLIENTS}");
        let mut random = Random::new(seed, Purpose::Gate);
        Self {
            keys: vec![config.key.clone()],
            challenge_key: Key(random.bytes()),
            next_challenge_sequence: 0,
            next_packet_sequence: FIRST_HANDSHAKE_SEQUENCE,
            earliest_issue_ms: 0,
            history: History::new(tokens, &mut random),
            pending: Pending::new((2 * config.max_clients as usize).max(MIN_PENDING), &mut random),
            clients: Clients::new(config.max_clients, config.takeover, &mut random),
            random,
            config,
        }
    }

    /// Handles a request, a response, or a disconnect from an address with no session. The datagram
    /// is decrypted in place, and a reply is always shorter than it.
    ///
    /// # Errors
    /// Why the datagram was dropped. Send nothing.
    ///
    /// # Panics
    /// If `reply` is too short for the reply; 341 bytes hold any.
    pub fn handle_datagram(
        &mut self,
        now: Duration,
        unix_seconds: u64,
        from: SocketAddr,
        datagram: &mut [u8],
        reply: &mut [u8],
    ) -> Result<GateOutcome, Reject> {
        self.handle_datagram_with(&(), now, unix_seconds, from, datagram, reply)
    }

    /// Like [`Gate::handle_datagram`], on a server that has `reserved` some of its places.
    ///
    /// # Errors
    /// Why the datagram was dropped. Send nothing.
    pub fn handle_datagram_with(
        &mut self,
        reserved: &dyn Reservations,
        now: Duration,
        unix_seconds: u64,
        from: SocketAddr,
        datagram: &mut [u8],
        reply: &mut [u8],
    ) -> Result<GateOutcome, Reject> {
        if is_request(datagram) {
            return self.handle_request(reserved, now, unix_seconds, from, Request::read(datagram)?, reply);
        }
        let header = Header::read(datagram)?;
        if !matches!(header.kind, Kind::Response | Kind::Disconnect) {
            return Err(Reject::Unexpected);
        }
        let handshake = self.pending.get(now, from).ok_or(Reject::NoHandshake)?.clone();
        let cipher = Cipher { key: &handshake.keys.to_server, protocol_id: self.config.protocol_id };
        let body = cipher.open(header, datagram)?;
        if header.kind == Kind::Disconnect {
            self.spend(&handshake.token);
            return Ok(GateOutcome::Abandoned);
        }
        self.handle_response(reserved, now, from, handshake, body, reply)
    }

    /// Records that this session's link has had an authentic packet, or has been dropped. Its token is then never
    /// admitted again.
    pub fn mark_heard(&mut self, client_index: ClientIndex) {
        self.clients.mark_heard(client_index);
    }

    /// Refuses tokens that say that they were issued before this Unix time. A server gives the time since which it
    /// knows every token that was spent.
    pub fn refuse_issued_before(&mut self, unix_time: Duration) {
        self.earliest_issue_ms = unix_time.as_millis() as u64;
    }

    /// Records that this session's hello was accepted, and returns the session that it takes over.
    ///
    /// The replaced session no longer holds its address. End it, and [`release`](Gate::release) it.
    /// Confirming a session again does nothing.
    pub fn confirm(&mut self, client_index: ClientIndex) -> Option<ClientIndex> {
        self.clients.confirm(client_index)
    }

    /// Frees an ended session's index, and returns the session that now holds its address, if any:
    /// the old one after a failed takeover from the same address, the new one after a successful one.
    pub fn release(&mut self, client_index: ClientIndex) -> Option<ClientIndex> {
        self.clients.release(client_index)
    }

    /// Records that a link moved or reverted, and returns the session that now holds the address it left.
    pub fn rebound(&mut self, client_index: ClientIndex, new_address: SocketAddr) -> Option<ClientIndex> {
        self.clients.rebound(client_index, new_address)
    }

    /// Forgets up to 256 timed-out handshakes and as many expired tokens. Call it every tick.
    pub fn expire(&mut self, now: Duration, unix_seconds: u64) {
        self.pending.expire(now, EXPIRIES_PER_CALL);
        self.history.expire(unix_seconds, EXPIRIES_PER_CALL);
    }

    /// From now on takes the tokens of these keys, and of no other. Sessions are not affected.
    pub fn set_keys(&mut self, keys: Vec<PrivateKey>) {
        self.keys = keys;
    }

    /// The address of the session that this one would take over, if it were confirmed now.
    pub fn incumbent(&self, client_index: ClientIndex) -> Option<SocketAddr> {
        self.clients.incumbent(client_index).map(|(_, address)| address)
    }

    /// From now on denies new clients, as if full. One that is connected may still take its session over.
    pub fn close(&mut self) {
        self.clients.close();
    }

    /// Every client index is below this: `max_clients`, or a little over twice that with takeover.
    pub fn index_limit(&self) -> u32 {
        self.clients.index_limit()
    }

    /// The session that packets from `address` belong to.
    pub fn holder(&self, address: SocketAddr) -> Option<ClientIndex> {
        self.clients.holder(address)
    }

    /// How many different client ids are connected, confirmed or not.
    pub fn clients(&self) -> usize {
        self.clients.clients()
    }

    /// How many handshakes await a response.
    pub fn pending_handshakes(&self) -> usize {
        self.pending.len()
    }

    /// How many tokens the history holds.
    pub fn remembered_tokens(&self) -> usize {
        self.history.len()
    }

    fn handle_request(
        &mut self,
        reserved: &dyn Reservations,
        now: Duration,
        unix_seconds: u64,
        from: SocketAddr,
        mut request: Request<'_>,
        reply: &mut [u8],
    ) -> Result<GateOutcome, Reject> {
        let token_expires = request.envelope.expires;
        if request.envelope.protocol_id != self.config.protocol_id {
            return Err(Reject::ProtocolId);
        }
        if self.history.is_expired(token_expires, unix_seconds) {
            return Err(Reject::TokenExpired);
        }
        // The history comes before the cipher, so that a flood of replays costs only look-ups.
        let fingerprint = request.fingerprint();
        let pending = self.pending.get(now, from).filter(|pending| pending.token.fingerprint == fingerprint);
        let repeated = match pending {
            Some(handshake) if handshake.salt == request.salt => Some(handshake.clone()),
            // Only the token's owner can write a retry, so it is not tied to an earlier address or salt.
            _ if request.proof.is_some() => None,
            Some(_) => return Err(Reject::SaltChanged),
            None => self.history.check_unseen(fingerprint, from).map(|()| None)?,
        };
        let (key, token) = self.open_token(&mut request)?;
        if let Some(proof) = request.proof {
            token.shared.keys.check_retry_proof(request.salt, proof)?;
        }
        let issued_ms = token.issued_ms(&request.envelope);
        if issued_ms.is_some_and(|issued| issued < self.earliest_issue_ms) {
            return Err(Reject::TokenBeforeStart);
        }
        let presented =
            Presented { fingerprint, client_id: token.client_id, expires: token_expires, issued_ms, key };
        let is_new = repeated.is_none();
        let has_session = self.clients.left_behind(&presented, from).is_some();
        if !has_session {
            if is_new && self.history.is_spent(&presented) {
                return Err(Reject::TokenSpent);
            }
            self.clients.check_conflicts(&presented, from)?;
        }

        let handshake = repeated.unwrap_or_else(|| self.begin_handshake(now, presented, &request, &token));
        if !has_session && !self.clients.has_room_for(token.client_id, reserved) {
            // A denied token is not remembered, so its client may try again when there is room.
            return Ok(self.deny(&handshake, reply));
        }
        if is_new {
            if !self.pending.has_room_for(from) {
                return Err(Reject::PendingFull);
            }
            if !has_session {
                self.history.insert(&presented, from)?;
            }
            self.pending.insert(from, handshake.clone());
        }
        let PrivateToken { client_id, user_data, .. } = token;
        let body = Challenge { sequence: handshake.challenge_sequence, client_id, user_data }
            .seal(&self.challenge_key);
        Ok(GateOutcome::Reply(self.write_reply(Kind::Challenge, &handshake, &body, reply)))
    }

    fn open_token(&self, request: &mut Request<'_>) -> Result<(usize, PrivateToken), Reject> {
        let (key, token) = self
            .keys
            .iter()
            .enumerate()
            .find_map(|(place, key)| {
                Some((place, PrivateToken::open(key, &request.envelope, request.sealed)?))
            })
            .ok_or(Reject::TokenUnreadable)?;
        let is_ours = |server| self.config.public_addresses.contains(server);
        if token.shared.servers.iter().any(is_ours) {
            Ok((key, token))
        } else {
            Err(Reject::TokenForOtherServer)
        }
    }

    fn begin_handshake(
        &mut self,
        now: Duration,
        presented: Presented,
        request: &Request<'_>,
        token: &PrivateToken,
    ) -> Handshake {
        let server_nonce: ServerNonce = self.random.bytes();
        let timeout = token.shared.timeout();
        self.next_challenge_sequence += 1;
        Handshake {
            token: presented,
            replaces_session: self.history.is_spent(&presented),
            salt: request.salt,
            server_nonce,
            keys: token.shared.keys.derive(request.salt, server_nonce),
            challenge_sequence: self.next_challenge_sequence - 1,
            timeout,
            deadline: now + timeout.unwrap_or(UNTIMED_HANDSHAKE),
        }
    }

    fn handle_response(
        &mut self,
        reserved: &dyn Reservations,
        now: Duration,
        from: SocketAddr,
        handshake: Handshake,
        body: &mut [u8],
        reply: &mut [u8],
    ) -> Result<GateOutcome, Reject> {
        let Challenge { sequence, client_id, user_data } = Challenge::open(&self.challenge_key, body)?;
        if sequence != handshake.challenge_sequence {
            return Err(Reject::WrongChallenge);
        }
        let token = &handshake.token;
        let client_index = if let Some(index) = self.clients.left_behind(token, from) {
            self.clients.rebound(index, from);
            index
        } else if handshake.replaces_session || self.history.is_spent(token) {
            return Err(Reject::TokenSpent);
        } else {
            self.clients.check_conflicts(token, from)?;
            let Some(index) = self.clients.admit(token, from, reserved) else {
                return Ok(self.deny(&handshake, reply));
            };
            index
        };
        self.spend(token);
        let established = Established {
            side: Side::Server { rebind_secret: self.random.bytes() },
            protocol_id: self.config.protocol_id,
            keys: handshake.keys,
            remote: from,
            client_index,
            max_clients: self.config.max_clients,
            timeout: handshake.timeout,
            next_sequence: 0,
        };
        Ok(GateOutcome::Admitted(Admission {
            link: Link::new(now, established),
            client_index,
            client_id,
            user_data,
            token_fingerprint: handshake.token.fingerprint,
            token_expires: handshake.token.expires,
            is_of_first_key: handshake.token.key == 0,
            has_issue_time: handshake.token.issued_ms.is_some(),
        }))
    }

    fn spend(&mut self, token: &Presented) {
        self.history.spend(token.fingerprint);
        self.pending.remove_all(token);
    }

    fn deny(&mut self, handshake: &Handshake, reply: &mut [u8]) -> GateOutcome {
        GateOutcome::Denied(self.write_reply(Kind::Denied, handshake, &[], reply))
    }

    fn write_reply(&mut self, kind: Kind, handshake: &Handshake, body: &[u8], reply: &mut [u8]) -> usize {
        let sequence = self.next_packet_sequence;
        self.next_packet_sequence += 1;
        let cipher = Cipher { key: &handshake.keys.to_client, protocol_id: self.config.protocol_id };
        cipher.seal(kind, sequence, &handshake.server_nonce, body, reply)
    }
}
