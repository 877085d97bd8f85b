//! A datagram's way in: cheap checks, the cipher, the path, then the contents.

use std::net::SocketAddr;
use std::time::Duration;

use super::acks::{AckReport, HAS_MESSAGES};
use super::greeting::{self, FAREWELL, HELLO, WELCOME};
use super::{Link, Role};
use crate::cursor::Reader;
use crate::netcode::packet::{Cipher, Header, Kind};
use crate::{FarewellReason, Hello, Reject, Sequence};

/// What an authentic datagram held. Slices point into the datagram's own buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Incoming<'a> {
    /// A data packet, whose acknowledgements and messages the link has taken.
    Data {
        /// Pass it to [`Link::acknowledge`] once the body is stored. A packet with an empty body
        /// has nothing to store, and is acknowledged already.
        sequence: Sequence,
        /// The application's bytes.
        body: &'a [u8],
    },
    /// On a server: a hello, perhaps a repeat. Answer each with a welcome or a farewell.
    Hello(Hello),
    /// On a client: a welcome, perhaps a repeat.
    Welcome(&'a [u8]),
    /// The peer refuses or ends the session.
    Farewell {
        /// Why.
        reason: FarewellReason,
        /// Details for the player, perhaps empty.
        text: &'a str,
    },
    /// The peer is there, and there is nothing for the application to do.
    KeepAlive,
    /// The peer has left.
    Disconnect,
    /// On a server: send these bytes to the datagram's source, which is not yet the link's address.
    Reply(&'a [u8]),
    /// On a server: the client has proven its new address, and [`Link::remote`] is now `to`.
    Moved {
        /// The address that it left.
        from: SocketAddr,
        /// The datagram's source.
        to: SocketAddr,
    },
    /// On a server: the client is still at its earlier address, and [`Link::remote`] is `to` again.
    /// The packet that showed it is otherwise treated as lost.
    Reverted {
        /// The address that is given up.
        from: SocketAddr,
        /// The datagram's source.
        to: SocketAddr,
    },
}

/// How a datagram's source relates to the session.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Current,
    Previous,
    Unproven,
}

impl Link {
    /// Authenticates a datagram, decrypts it in place and applies it.
    ///
    /// # Errors
    /// Why it was dropped. None of its contents has been applied, and it must get no reply.
    pub fn handle_datagram<'a>(
        &mut self,
        now: Duration,
        from: SocketAddr,
        datagram: &'a mut [u8],
    ) -> Result<Incoming<'a>, Reject> {
        let header = Header::read(datagram)?;
        let Header { kind, sequence, .. } = header;
        self.check_direction(kind)?;
        if !self.replay.admits(sequence) {
            return Err(Reject::Replayed);
        }
        let is_fresh = self.replay.newest().is_none_or(|newest| sequence > newest);
        let source = self.source(now, from, kind, is_fresh)?;
        let cipher = Cipher { key: &self.receive_key, protocol_id: self.protocol_id };

        // The reply to a rebind request takes over the buffer, so that path borrows no body.
        if (source, kind) == (Source::Unproven, Kind::RebindRequest) {
            cipher.open(header, datagram)?;
            self.count_arrival(now, sequence, datagram.len());
            self.acknowledged.insert(sequence);
            return self.challenge_address(now, from, datagram);
        }
        let len = datagram.len();
        let body = cipher.open(header, datagram)?;
        self.count_arrival(now, sequence, len);
        match source {
            Source::Current => self.handle_from_peer(now, header, is_fresh, body),
            Source::Previous => self.revert_to(now, from),
            Source::Unproven => self.move_to(now, from, Reader::new(body).u64()?),
        }
        .inspect(|incoming| {
            // Packets with nothing to store are acknowledged too, or each would break a run.
            if !matches!(incoming, Incoming::Data { body: [_, ..], .. } | Incoming::Reverted { .. }) {
                self.acknowledged.insert(sequence);
            }
        })
    }

    fn check_direction(&self, kind: Kind) -> Result<(), Reject> {
        match (kind, &self.role) {
            (Kind::Payload | Kind::KeepAlive | Kind::Disconnect, _)
            | (Kind::RebindRequest | Kind::RebindAnswer, Role::Server { .. })
            | (Kind::RebindChallenge, Role::Client(_)) => Ok(()),
            _ => Err(Reject::Unexpected),
        }
    }

    fn source(&self, now: Duration, from: SocketAddr, kind: Kind, is_fresh: bool) -> Result<Source, Reject> {
        if from == self.remote {
            Ok(Source::Current)
        } else if is_fresh && self.previous_remote(now) == Some(from) {
            Ok(Source::Previous)
        } else if matches!(kind, Kind::RebindRequest | Kind::RebindAnswer) {
            Ok(Source::Unproven)
        } else {
            Err(Reject::WrongAddress)
        }
    }

    fn count_arrival(&mut self, now: Duration, sequence: u64, len: usize) {
        self.replay.insert(sequence);
        self.acknowledged.note_arrival(now, sequence);
        self.packets_received += 1;
        self.bytes_received += len as u64;
    }

    fn challenge_address<'a>(
        &mut self,
        now: Duration,
        address: SocketAddr,
        request: &'a mut [u8],
    ) -> Result<Incoming<'a>, Reject> {
        let Role::Server { guard, challenging, .. } = &mut self.role else { return Err(Reject::Unexpected) };
        let cookie = guard.challenge(now, address)?;
        *challenging = true;
        let len = self.write_packet(now, Kind::RebindChallenge, &[], &cookie.to_le_bytes(), request);
        Ok(Incoming::Reply(&request[..len]))
    }

    fn move_to(&mut self, now: Duration, to: SocketAddr, cookie: u64) -> Result<Incoming<'static>, Reject> {
        let Role::Server { guard, .. } = &mut self.role else { return Err(Reject::Unexpected) };
        guard.accept(now, to, cookie, self.remote)?;
        Ok(Incoming::Moved { from: self.change_remote(now, to), to })
    }

    fn revert_to(&mut self, now: Duration, to: SocketAddr) -> Result<Incoming<'static>, Reject> {
        let Role::Server { guard, .. } = &mut self.role else { return Err(Reject::Unexpected) };
        guard.revert();
        Ok(Incoming::Reverted { from: self.change_remote(now, to), to })
    }

    fn change_remote(&mut self, now: Duration, to: SocketAddr) -> SocketAddr {
        self.last_heard = now;
        self.next_keep_alive = Duration::ZERO;
        std::mem::replace(&mut self.remote, to)
    }

    fn handle_from_peer<'a>(
        &mut self,
        now: Duration,
        header: Header,
        is_fresh: bool,
        body: &'a [u8],
    ) -> Result<Incoming<'a>, Reject> {
        match &mut self.role {
            Role::Client(client) if header.kind == Kind::RebindChallenge => {
                // The session has not moved yet, so the server still counts as quiet.
                client.seeker.cookie_to_return = Some(Reader::new(body).u64()?);
                return Ok(Incoming::KeepAlive);
            }
            Role::Client(_) => {}
            Role::Server { client_heard, challenging, guard } => {
                *client_heard = true;
                if is_fresh && std::mem::take(challenging) {
                    guard.cancel();
                }
            }
        }
        self.last_heard = now;
        self.messages.observe(now);
        match header.kind {
            Kind::Payload => self.handle_payload(now, header.sequence, Reader::new(body)),
            Kind::Disconnect => Ok(Incoming::Disconnect),
            _ => Ok(Incoming::KeepAlive),
        }
    }

    fn handle_payload<'a>(
        &mut self,
        now: Duration,
        sequence: u64,
        mut reader: Reader<'a>,
    ) -> Result<Incoming<'a>, Reject> {
        let greeting = match (reader.u8()?, &self.role) {
            (HELLO, Role::Server { .. }) => Incoming::Hello(Hello::read(reader)?),
            (WELCOME, Role::Client(_)) => Incoming::Welcome(reader.rest()),
            (HELLO | WELCOME, _) => return Err(Reject::Unexpected),
            (FAREWELL, _) => {
                let (reason, text) = greeting::read_farewell(reader)?;
                Incoming::Farewell { reason, text }
            }
            (lead, _) => return self.handle_data(now, sequence, lead, reader),
        };
        if let Role::Client(client) = &mut self.role {
            client.hello = None;
        }
        Ok(greeting)
    }

    fn handle_data<'a>(
        &mut self,
        now: Duration,
        sequence: u64,
        lead: u8,
        mut reader: Reader<'a>,
    ) -> Result<Incoming<'a>, Reject> {
        let report = AckReport::read(lead, &mut reader, self.sent.next_sequence())?;
        if lead & HAS_MESSAGES != 0 {
            self.messages.receive(now, &mut reader)?;
        }
        if let Some(report) = report {
            if let Some(newest_data) = self.sent.apply(now, &report) {
                self.acknowledged.header_arrived(newest_data);
            }
            self.messages.review(&self.sent);
        }
        Ok(Incoming::Data { sequence: Sequence(sequence), body: reader.rest() })
    }
}
