//! The client's side of the handshake.

use std::net::SocketAddr;
use std::time::Duration;

use crate::cursor::Reader;
use crate::link::{Established, Side};
use crate::netcode::REPEAT_INTERVAL;
use crate::netcode::crypto::{KeyPair, Purpose, Random, Salt, ServerNonce};
use crate::netcode::handshake::{CHALLENGE_BYTES, Request};
use crate::netcode::packet::{Cipher, Header, Kind};
use crate::{ClientIndex, ConnectToken, Link, Reject};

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

/// Presents a token to each of its servers in turn, until one yields a [`Link`].
///
/// Call [`poll_transmit`](Connector::poll_transmit) at least ten times a second and after each
/// datagram, until [`handle_datagram`](Connector::handle_datagram) returns the link or
/// [`error`](Connector::error) says why it never will.
pub struct Connector {
    token: ConnectToken,
    random: Random,
    /// The token's lifetime is counted from the start, since a player's calendar cannot be trusted.
    token_deadline: Duration,
    server_number: usize,
    salt: Salt,
    stage: Stage,
    stage_began: Duration,
    next_send: Duration,
    /// The link carries on from here, because responses are sealed with the session's key.
    next_sequence: u64,
}

enum Stage {
    Requesting,
    Responding(Box<Challenged>),
    Finished,
    Failed(ConnectError),
}

struct Challenged {
    keys: KeyPair,
    challenge: [u8; CHALLENGE_BYTES],
}

impl Connector {
    /// Starts with the token's first server. `seed` must be new for each attempt.
    pub fn new(token: ConnectToken, seed: [u8; 32], now: Duration) -> Self {
        let mut random = Random::new(seed, Purpose::Connector);
        Self {
            token_deadline: now.saturating_add(Duration::from_secs(token.expires() - token.created())),
            token,
            server_number: 0,
            salt: random.bytes(),
            random,
            stage: Stage::Requesting,
            stage_began: now,
            next_send: now,
            next_sequence: 0,
        }
    }

    /// The server being tried.
    pub fn server(&self) -> SocketAddr {
        self.token.servers()[self.server_number]
    }

    /// Why the handshake failed, once it has.
    pub fn error(&self) -> Option<ConnectError> {
        match self.stage {
            Stage::Failed(error) => Some(error),
            _ => None,
        }
    }

    /// Applies timeouts, and writes the next request or response if one is due. Returns where to
    /// send it and its length.
    ///
    /// # Panics
    /// If `out` is shorter than a request, 1,086 bytes.
    pub fn poll_transmit(&mut self, now: Duration, out: &mut [u8]) -> Option<(SocketAddr, usize)> {
        self.apply_timeouts(now);
        if now < self.next_send {
            return None;
        }
        let len = match &self.stage {
            Stage::Requesting => Request::write(&self.token, self.salt, out),
            Stage::Responding(challenged) => {
                let cipher =
                    Cipher { key: &challenged.keys.to_server, protocol_id: self.token.protocol_id() };
                self.next_sequence += 1;
                cipher.seal(Kind::Response, self.next_sequence - 1, &[], &challenged.challenge, out)
            }
            Stage::Finished | Stage::Failed(_) => return None,
        };
        self.next_send = now + REPEAT_INTERVAL;
        Some((self.server(), len))
    }

    /// Handles a datagram, decrypting it in place. Returns the link, once, when the server admits us.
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
        if from != self.server() {
            return Err(Reject::WrongAddress);
        }
        let keys = match (&self.stage, header.kind) {
            (Stage::Requesting, Kind::Challenge | Kind::Denied) => {
                let server_nonce: ServerNonce = Reader::new(header.clear(datagram)).array()?;
                self.token.shared.keys.derive(self.salt, server_nonce)
            }
            (Stage::Responding(challenged), Kind::KeepAlive | Kind::Denied) => challenged.keys.clone(),
            _ => return Err(Reject::Unexpected),
        };
        let protocol_id = self.token.protocol_id();
        let mut body = Reader::new(Cipher { key: &keys.to_client, protocol_id }.open(header, datagram)?);
        match header.kind {
            Kind::Denied => self.try_next_server(now, ConnectError::Denied(from)),
            Kind::Challenge => {
                self.enter(now, Stage::Responding(Box::new(Challenged { keys, challenge: body.array()? })));
            }
            _ => {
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
                self.stage = Stage::Finished;
                return Ok(Some(Link::new(now, established)));
            }
        }
        Ok(None)
    }

    /// Gives up. If the server has sent a challenge, writes a disconnect that frees its side; send
    /// it a few times.
    ///
    /// # Panics
    /// If `out` is shorter than 25 bytes.
    pub fn abandon(self, out: &mut [u8]) -> Option<(SocketAddr, usize)> {
        let Stage::Responding(challenged) = &self.stage else { return None };
        let cipher = Cipher { key: &challenged.keys.to_server, protocol_id: self.token.protocol_id() };
        Some((self.server(), cipher.seal(Kind::Disconnect, self.next_sequence, &[], &[], out)))
    }

    fn apply_timeouts(&mut self, now: Duration) {
        let silence = match self.stage {
            Stage::Requesting => ConnectError::NoAnswerToRequest(self.server()),
            Stage::Responding(_) => ConnectError::NoAnswerToResponse(self.server()),
            Stage::Finished | Stage::Failed(_) => return,
        };
        if now >= self.token_deadline {
            self.stage = Stage::Failed(ConnectError::TokenExpired);
        } else if self.token.shared.timeout().is_some_and(|timeout| now >= self.stage_began + timeout) {
            self.try_next_server(now, silence);
        }
    }

    fn try_next_server(&mut self, now: Duration, error: ConnectError) {
        if self.server_number + 1 == self.token.servers().len() {
            self.stage = Stage::Failed(error);
            return;
        }
        self.server_number += 1;
        self.salt = self.random.bytes();
        self.enter(now, Stage::Requesting);
    }

    fn enter(&mut self, now: Duration, stage: Stage) {
        self.stage = stage;
        self.stage_began = now;
        self.next_send = now;
    }
}
