//! The client's side of the handshake.
//!
//! The connector asks a token's servers in a staggered start, as Happy Eyeballs does (RFC 8305), and answers one
//! challenge at a time. When a step goes unanswered it also sends retries, with which a server begins the handshake
//! again although the client's address or salt has changed.

use std::net::SocketAddr;
use std::time::Duration;

use crate::cursor::Reader;
use crate::link::{Established, Side};
use crate::netcode::REPEAT_INTERVAL;
use crate::netcode::crypto::{KeyPair, Purpose, Random, Salt, ServerNonce};
use crate::netcode::handshake::{CHALLENGE_BYTES, Request};
use crate::netcode::packet::{Cipher, Header, Kind};
use crate::{ClientIndex, ConnectToken, Link, Reject};

/// How long a server has to itself, before the next is asked too.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
/// The least and the most that responses go unanswered before the connector looks for another challenge.
const MIN_RESPONSE_WAIT: Duration = Duration::from_millis(500);
const MAX_RESPONSE_WAIT: Duration = Duration::from_millis(2_500);

/// Why a handshake failed. Where a token lists several servers, this is what the last one did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectError {
    /// The server has no room.
    #[error("the server at {0} is full")]
    Denied(SocketAddr),
    /// The token's lifetime passed during the handshake.
    #[error("the connect token expired before a server accepted it")]
    TokenExpired,
    /// No challenge came. Servers are silent about tokens that they refuse.
    #[error(
        "no answer from {0}: it is unreachable, or it refuses the token \
         (wrong key, protocol id or server address; expired or already used)"
    )]
    NoAnswerToRequest(SocketAddr),
    /// A challenge came, and then nothing.
    #[error("the server at {0} sent a challenge and then stopped answering")]
    NoAnswerToResponse(SocketAddr),
}

/// Presents a token to its servers, until one yields a [`Link`].
///
/// Call [`poll_transmit`](Connector::poll_transmit) at least ten times a second and after each
/// datagram, until [`handle_datagram`](Connector::handle_datagram) returns the link or
/// [`error`](Connector::error) says why it never will.
pub struct Connector {
    token: ConnectToken,
    /// The token's lifetime is counted from the start, since a player's calendar cannot be trusted.
    token_deadline: Duration,
    /// One for each server, in the order in which they start.
    attempts: Vec<Attempt>,
    /// When the next attempt may start.
    next_start: Duration,
    retries_from: Duration,
    challenged: Option<Box<Challenged>>,
    outcome: Option<Result<(), ConnectError>>,
    /// The link carries on from here, because responses are sealed with the session's key.
    next_sequence: u64,
}

struct Attempt {
    server: SocketAddr,
    salt: Salt,
    stage: Stage,
    next_request: Duration,
    sent_request_last: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    NotStarted,
    Requesting { since: Duration },
    Challenged { since: Duration },
    Failed(ConnectError),
}

/// The challenge that is being answered.
struct Challenged {
    /// A place in the connector's attempts.
    attempt: usize,
    server_nonce: ServerNonce,
    /// That of the packet which brought it.
    sequence: u64,
    keys: KeyPair,
    challenge: [u8; CHALLENGE_BYTES],
    next_response: Duration,
    /// From when another challenge may replace it.
    overdue_at: Duration,
}

/// The servers in their order, but with the address families taking turns, so that a dead family costs one delay.
fn interleave_families(servers: &[SocketAddr]) -> impl Iterator<Item = SocketAddr> {
    let mut ranked: Vec<_> = servers.iter().copied().enumerate().collect();
    ranked.sort_by_key(|&(place, server)| {
        servers[..place].iter().filter(|earlier| earlier.is_ipv4() == server.is_ipv4()).count()
    });
    ranked.into_iter().map(|(_, server)| server)
}

impl Connector {
    /// Starts with the token's first server. `seed` must be new for each connector.
    pub fn new(token: ConnectToken, seed: [u8; 32], now: Duration) -> Self {
        let mut random = Random::new(seed, Purpose::Connector);
        let attempt = |server| Attempt {
            server,
            salt: random.bytes(),
            stage: Stage::NotStarted,
            next_request: now,
            sent_request_last: false,
        };
        Self {
            token_deadline: now.saturating_add(Duration::from_secs(token.expires() - token.created())),
            attempts: interleave_families(token.servers()).map(attempt).collect(),
            token,
            next_start: now,
            retries_from: now + ATTEMPT_DELAY,
            challenged: None,
            outcome: None,
            next_sequence: 0,
        }
    }

    /// Whether the token lists `server`.
    pub fn lists(&self, server: SocketAddr) -> bool {
        self.token.servers().contains(&server)
    }

    /// Why the handshake failed, once it has.
    pub fn error(&self) -> Option<ConnectError> {
        self.outcome?.err()
    }

    /// Applies timeouts, and writes the next request or response if one is due. Returns where to
    /// send it and its length.
    ///
    /// # Panics
    /// If `out` is shorter than a retry, 1,118 bytes.
    pub fn poll_transmit(&mut self, now: Duration, out: &mut [u8]) -> Option<(SocketAddr, usize)> {
        self.apply_timeouts(now);
        if self.outcome.is_some() {
            return None;
        }
        if let Some(challenged) = &mut self.challenged {
            if now >= challenged.next_response {
                challenged.next_response = now + REPEAT_INTERVAL;
                let cipher =
                    Cipher { key: &challenged.keys.to_server, protocol_id: self.token.protocol_id() };
                let len = cipher.seal(Kind::Response, self.next_sequence, &[], &challenged.challenge, out);
                self.next_sequence += 1;
                return Some((self.attempts[challenged.attempt].server, len));
            }
            if now < challenged.overdue_at {
                return None;
            }
        }
        self.write_request(now, out)
    }

    fn write_request(&mut self, now: Duration, out: &mut [u8]) -> Option<(SocketAddr, usize)> {
        if now >= self.next_start
            && let Some(attempt) = self.attempts.iter_mut().find(|it| it.stage == Stage::NotStarted)
        {
            attempt.stage = Stage::Requesting { since: now };
            self.next_start = now + ATTEMPT_DELAY;
        }
        let attempt = self.attempts.iter_mut().find(|it| it.is_open() && now >= it.next_request)?;
        attempt.next_request = now + REPEAT_INTERVAL;
        // Retries take turns with requests, since a server of another implementation ignores them.
        let is_retry = matches!(attempt.stage, Stage::Challenged { .. })
            || (attempt.sent_request_last && now >= self.retries_from);
        attempt.sent_request_last = !is_retry;
        let write = if is_retry { Request::write_retry } else { Request::write };
        Some((attempt.server, write(&self.token, attempt.salt, out)))
    }

    /// Handles a datagram, decrypting it in place. Returns the link, once, when a server admits us.
    ///
    /// # Errors
    /// Why the datagram was dropped. The handshake goes on.
    pub fn handle_datagram(
        &mut self,
        now: Duration,
        from: SocketAddr,
        datagram: &mut [u8],
    ) -> Result<Option<Link>, Reject> {
        let header = Header::read(datagram)?;
        let is_sender = |attempt: &Attempt| attempt.server == from && attempt.is_open();
        let number = self.attempts.iter().position(is_sender).ok_or(Reject::WrongAddress)?;
        let protocol_id = self.token.protocol_id();
        match header.kind {
            _ if self.outcome.is_some() => Err(Reject::Unexpected),
            Kind::Challenge | Kind::Denied => self.handle_reply(now, number, header, datagram).map(|()| None),
            Kind::KeepAlive => {
                let challenged = self.challenged.as_ref().filter(|it| it.attempt == number);
                let keys = challenged.ok_or(Reject::Unexpected)?.keys.clone();
                let mut body =
                    Reader::new(Cipher { key: &keys.to_client, protocol_id }.open(header, datagram)?);
                let established = Established {
                    side: Side::Client { admitted_by: header.sequence },
                    protocol_id,
                    keys,
                    remote: from,
                    client_index: ClientIndex(body.u32()?),
                    max_clients: body.u32()?,
                    timeout: self.token.shared.timeout(),
                    next_sequence: self.next_sequence,
                };
                self.outcome = Some(Ok(()));
                Ok(Some(Link::new(now, established)))
            }
            _ => Err(Reject::Unexpected),
        }
    }

    /// Handles a challenge or a denial, from the server of the attempt with this `number`.
    fn handle_reply(
        &mut self,
        now: Duration,
        number: usize,
        header: Header,
        datagram: &mut [u8],
    ) -> Result<(), Reject> {
        let server_nonce: ServerNonce = Reader::new(header.clear(datagram)).array()?;
        if let Some(current) = &self.challenged {
            let (is_same_server, is_repeat) =
                (current.attempt == number, current.server_nonce == server_nonce);
            let is_unwanted = header.kind == Kind::Challenge && (is_repeat || now < current.overdue_at);
            if is_unwanted || (is_same_server && header.sequence <= current.sequence) {
                return Err(Reject::Unexpected);
            }
        }
        let attempt = &mut self.attempts[number];
        let keys = self.token.shared.keys.derive(attempt.salt, server_nonce);
        let cipher = Cipher { key: &keys.to_client, protocol_id: self.token.protocol_id() };
        let mut body = Reader::new(cipher.open(header, datagram)?);
        if header.kind == Kind::Denied {
            let error = ConnectError::Denied(attempt.server);
            self.fail(now, number, error);
            return Ok(());
        }
        let (Stage::Requesting { since } | Stage::Challenged { since }) = attempt.stage else {
            return Err(Reject::Unexpected);
        };
        // The wait for this challenge was at least a round trip.
        let waited = now.saturating_sub(since);
        if matches!(attempt.stage, Stage::Requesting { .. }) {
            attempt.stage = Stage::Challenged { since: now };
        }
        self.challenged = Some(Box::new(Challenged {
            attempt: number,
            server_nonce,
            sequence: header.sequence,
            challenge: body.array()?,
            keys,
            next_response: now,
            overdue_at: now + waited.saturating_mul(2).clamp(MIN_RESPONSE_WAIT, MAX_RESPONSE_WAIT),
        }));
        Ok(())
    }

    /// Gives up. If a server has sent a challenge, writes a disconnect that frees its side; send
    /// it a few times.
    ///
    /// # Panics
    /// If `out` is shorter than 25 bytes.
    pub fn abandon(self, out: &mut [u8]) -> Option<(SocketAddr, usize)> {
        let challenged = self.challenged.as_ref().filter(|_| self.outcome.is_none())?;
        let cipher = Cipher { key: &challenged.keys.to_server, protocol_id: self.token.protocol_id() };
        let len = cipher.seal(Kind::Disconnect, self.next_sequence, &[], &[], out);
        Some((self.attempts[challenged.attempt].server, len))
    }

    fn apply_timeouts(&mut self, now: Duration) {
        if now >= self.token_deadline {
            self.outcome.get_or_insert(Err(ConnectError::TokenExpired));
        }
        let Some(timeout) = self.token.shared.timeout() else { return };
        for number in 0..self.attempts.len() {
            let Attempt { server, stage, .. } = self.attempts[number];
            match stage {
                Stage::Requesting { since } if now >= since + timeout => {
                    self.fail(now, number, ConnectError::NoAnswerToRequest(server));
                }
                Stage::Challenged { since } if now >= since + timeout => {
                    self.fail(now, number, ConnectError::NoAnswerToResponse(server));
                }
                _ => {}
            }
        }
    }

    fn fail(&mut self, now: Duration, number: usize, error: ConnectError) {
        self.attempts[number].stage = Stage::Failed(error);
        self.challenged.take_if(|challenged| challenged.attempt == number);
        self.next_start = now;
        if self.attempts.iter().all(|attempt| matches!(attempt.stage, Stage::Failed(_)))
            && let Some(&Attempt { stage: Stage::Failed(last), .. }) = self.attempts.last()
        {
            self.outcome.get_or_insert(Err(last));
        }
    }
}

impl Attempt {
    fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Requesting { .. } | Stage::Challenged { .. })
    }
}
