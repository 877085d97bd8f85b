//! One end of an established connection. A datagram comes in through cheap checks, the cipher, the path and then its
//! contents. One goes out by being written straight into the caller's buffer, and sealed there.
//!
//! ```text
//! data payload   header (see `acks`), message frames (see `messages::frame`), the application's body
//! keep-alive     client index u32, max clients u32
//! ```

mod acks;
mod greeting;
mod incoming;
mod messages;
mod ping;
mod rebind;
mod sent;
mod stats;

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use self::acks::{AckReport, Acknowledged, HAS_MESSAGES, MAX_HEADER_BYTES};
use self::greeting::{FAREWELL, HELLO, WELCOME};
pub use self::greeting::{FarewellReason, Hello, MAX_WELCOME_BYTES, Rates, WIRE_VERSION};
pub use self::incoming::Incoming;
use self::messages::Messages;
pub use self::messages::{Delivery, MAX_MESSAGE_BYTES, MAX_UNRELIABLE_BYTES, MessageLimits, SendError};
pub use self::rebind::REVERT_WINDOW;
use self::rebind::{PathGuard, PathSeeker};
use self::sent::SentPackets;
pub use self::stats::{LinkStats, MessageStats};
use crate::cursor::{Reader, Writer};
use crate::netcode::REPEAT_INTERVAL;
use crate::netcode::crypto::{Key, KeyPair};
use crate::netcode::packet::{
    Cipher, Header, Kind, MAX_DATAGRAM_BYTES, MAX_PAYLOAD_BYTES, REBIND_PADDING_BYTES,
};
use crate::sequence::Window;
use crate::{ClientIndex, Reject, Sequence, Unsealed};

/// The most that a data packet spends on anything but messages and the body. The usual cost is 23
/// bytes: the prefix, a two-byte sequence, a four-byte header and the tag.
pub const MAX_DATA_OVERHEAD_BYTES: usize = MAX_DATAGRAM_BYTES - MAX_PAYLOAD_BYTES + MAX_HEADER_BYTES;

enum Control {
    KeepAlive,
    Hello(Hello),
    RebindRequest,
    RebindAnswer(u64),
}

/// How a datagram's source relates to the session.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Current,
    Previous,
    Unproven,
}

/// What a handshake leaves behind.
pub(crate) struct Established {
    pub side: Side,
    pub protocol_id: u64,
    pub keys: KeyPair,
    pub remote: SocketAddr,
    pub client_index: ClientIndex,
    pub max_clients: u32,
    pub timeout: Option<Duration>,
    pub next_sequence: u64,
}

pub(crate) enum Side {
    Server {
        rebind_secret: [u8; 16],
    },
    /// With the sequence of the keep-alive that ended the handshake.
    Client {
        admitted_by: u64,
    },
}

/// One end of an established connection, on a client or a server.
///
/// It can move between threads but not be cloned, so that no nonce is ever used twice. Every
/// `write_*` method makes one whole datagram for [`remote`](Link::remote), and panics if `out` is
/// too short for it; [`MAX_DATAGRAM_BYTES`] is always enough.
pub struct Link {
    protocol_id: u64,
    send_key: Key,
    receive_key: Key,
    remote: SocketAddr,
    client_index: ClientIndex,
    max_clients: u32,
    timeout: Option<Duration>,
    last_heard: Duration,
    next_keep_alive: Duration,
    replay: Window,
    acknowledged: Acknowledged,
    sent: SentPackets,
    packets_received: u64,
    bytes_received: u64,
    messages: Messages,
    role: Role,
}

/// Rarely used state is boxed, to keep what every packet touches within a few cache lines.
enum Role {
    Server {
        /// Until the client is heard, it may not know that it is in, and would ignore a payload.
        client_heard: bool,
        /// Whether `guard` may hold a challenge to cancel.
        challenging: bool,
        guard: Box<PathGuard>,
    },
    Client(Box<ClientState>),
}

#[derive(Default)]
struct ClientState {
    seeker: PathSeeker,
    /// The hello and when to repeat it, until it is answered.
    hello: Option<(Hello, Duration)>,
}

impl Link {
    pub(crate) fn new(now: Duration, established: Established) -> Self {
        let KeyPair { to_server, to_client } = established.keys;
        let mut replay = Window::default();
        let (send_key, receive_key, role) = match established.side {
            Side::Server { rebind_secret } => {
                let guard = Box::new(PathGuard::new(rebind_secret));
                (to_client, to_server, Role::Server { client_heard: false, challenging: false, guard })
            }
            Side::Client { admitted_by } => {
                replay.insert(admitted_by);
                (to_server, to_client, Role::Client(Box::default()))
            }
        };
        Self {
            protocol_id: established.protocol_id,
            send_key,
            receive_key,
            remote: established.remote,
            client_index: established.client_index,
            max_clients: established.max_clients,
            timeout: established.timeout,
            last_heard: now,
            next_keep_alive: if matches!(role, Role::Client(_)) { now } else { Duration::ZERO },
            replay,
            acknowledged: Acknowledged::new(),
            sent: SentPackets::new(established.next_sequence),
            packets_received: 0,
            bytes_received: 0,
            messages: Messages::new(),
            role,
        }
    }

    /// Where to send this link's datagrams.
    pub fn remote(&self) -> SocketAddr {
        self.remote
    }

    /// The address that the client left within the last [`REVERT_WINDOW`]. Its datagrams should
    /// still be brought to this link, unless another session has taken it.
    pub fn previous_remote(&self, now: Duration) -> Option<SocketAddr> {
        match &self.role {
            Role::Server { guard, .. } => guard.previous(now),
            Role::Client(_) => None,
        }
    }

    /// The session's index on the server.
    pub fn client_index(&self) -> ClientIndex {
        self.client_index
    }

    /// How many clients the server has room for.
    pub fn max_clients(&self) -> u32 {
        self.max_clients
    }

    /// When the peer was last heard from its proven address.
    pub fn last_heard(&self) -> Duration {
        self.last_heard
    }

    /// The silence that ends the session, if any does.
    pub fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    /// Whether the peer has been silent for the token's timeout. If so, drop the link.
    pub fn timed_out(&self, now: Duration) -> bool {
        self.timeout.is_some_and(|timeout| now >= self.last_heard + timeout)
    }

    /// On a client: whether it has itself sent nothing for the token's timeout, so that the server has dropped it.
    /// A client that stopped sending to a server which was long silent does not count.
    #[inline]
    pub fn fell_silent(&self, now: Duration) -> bool {
        let last_sent = self.next_keep_alive.saturating_sub(REPEAT_INTERVAL);
        self.timeout
            .is_some_and(|timeout| now >= last_sent + timeout && last_sent < self.last_heard + timeout / 2)
    }

    /// Says that the body of an [`Incoming::Data`] was stored, which the next data packets tell the peer.
    ///
    /// A sequence that never arrived, or is 256 or more behind the newest, is ignored.
    pub fn acknowledge(&mut self, sequence: Sequence) {
        if self.replay.contains(sequence.0) {
            self.acknowledged.insert(sequence.0);
        }
    }

    /// Takes the oldest of our data packets that the peer has acknowledged. Each is returned once.
    ///
    /// After reordering, one may be older than a packet taken earlier. Those not taken within 256
    /// further packets may be forgotten, and are then counted in [`LinkStats::acks_unpolled`].
    pub fn poll_acked(&mut self) -> Option<Sequence> {
        self.sent.poll_acked()
    }

    /// Queues a message for the next data packets.
    ///
    /// # Errors
    /// [`SendError`]. The message is not queued, and later ones are not affected.
    pub fn send_message(&mut self, delivery: Delivery, message: &[u8]) -> Result<(), SendError> {
        self.messages.send(delivery, message)
    }

    /// Takes the next message that has arrived. Call it until it returns `None`, which is also when
    /// large buffers are given back. Reliable messages left here hold the sender back.
    pub fn poll_message(&mut self) -> Option<(Delivery, &[u8])> {
        self.messages.poll()
    }

    /// The reliable bytes, length prefixes included, that are queued or not yet acknowledged in order.
    pub fn reliable_backlog(&self) -> usize {
        self.messages.reliable_backlog()
    }

    /// Sets the limits on the messages that we send and on those that we take.
    pub fn set_message_limits(&mut self, send: MessageLimits, receive: MessageLimits) {
        self.messages.set_limits(send, receive);
    }

    /// Starts loading what the next packet will need beyond the link itself, which should be in the cache by now.
    #[inline]
    pub fn prefetch(&self) {
        self.sent.prefetch();
    }

    /// Whether [`Link::poll_message`] may have anything.
    #[inline]
    pub fn has_mail(&self) -> bool {
        self.messages.may_deliver()
    }

    /// Ping, loss and traffic totals.
    #[inline]
    pub fn stats(&self) -> LinkStats {
        LinkStats {
            packets_received: self.packets_received,
            bytes_received: self.bytes_received,
            ..self.sent.stats()
        }
    }

    /// What the message queues have repeated or dropped.
    pub fn message_stats(&self) -> MessageStats {
        self.messages.stats()
    }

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

    /// Writes a data packet and returns its length, which is at most `out.len()` and at most 1,200.
    ///
    /// It holds acknowledgements, then up to `message_budget` bytes of messages with their framing,
    /// then the body. `body` is given the packet's sequence and all the room that is left, and
    /// returns how much it wrote, which may be nothing.
    ///
    /// # Panics
    /// If `out` is shorter than [`MAX_DATA_OVERHEAD_BYTES`], or `body` reports more than its room.
    pub fn write_data(
        &mut self,
        now: Duration,
        out: &mut [u8],
        message_budget: usize,
        body: impl FnOnce(Sequence, &mut [u8]) -> usize,
    ) -> usize {
        self.frame_data(now, out, message_budget, body).seal(out)
    }

    /// Like [`Link::write_data`], but leaves the encryption to the caller.
    #[inline]
    pub fn frame_data(
        &mut self,
        now: Duration,
        out: &mut [u8],
        message_budget: usize,
        body: impl FnOnce(Sequence, &mut [u8]) -> usize,
    ) -> Unsealed {
        assert!(
            out.len() >= MAX_DATA_OVERHEAD_BYTES,
            "{} bytes may not hold a data packet's header",
            out.len()
        );
        let sequence = self.sent.next_sequence();
        let cipher = Cipher { key: &self.send_key, protocol_id: self.protocol_id };
        let unsealed = cipher.frame(Kind::Payload, sequence, &[], out, |payload| {
            let header_len = self.acknowledged.write_header(now, sequence, payload);
            let room = payload.len().min(MAX_PAYLOAD_BYTES);
            let (header, rest) = payload[..room].split_at_mut(header_len);
            let budget = message_budget.min(rest.len());
            let messages_len = self.messages.write(now, &self.sent, &mut rest[..budget]);
            if messages_len > 0 {
                header[0] |= HAS_MESSAGES;
            }
            let room = &mut rest[messages_len..];
            let body_len = body(Sequence(sequence), room);
            assert!(body_len <= room.len(), "a body of {body_len} bytes overran its room");
            header_len + messages_len + body_len
        });
        self.record_sent(now, Kind::Payload, unsealed.length(), true);
        unsealed
    }

    /// Whether a data packet written now would carry messages, or an overdue acknowledgement of some.
    ///
    /// Writing full-sized packets with an unlimited message budget makes it false after at most a
    /// window of 128 KiB and the unreliable queue. Pacing them is up to the caller.
    pub fn has_messages_due(&self, now: Duration) -> bool {
        self.messages.is_due(now, &self.sent)
    }

    /// Whether [`Link::write_control`] has something to write.
    pub fn wants_control(&self, now: Duration) -> bool {
        self.due_control(now).is_some()
    }

    /// Writes one due packet of the link's own: a keep-alive or, on a client, a repeated hello or a
    /// step of a rebind. Call it at least ten times a second until it returns `None`, and on a
    /// server also before each payload to a client that has not been heard from.
    pub fn write_control(&mut self, now: Duration, out: &mut [u8]) -> Option<usize> {
        let control = self.due_control(now)?;
        if let Role::Client(client) = &mut self.role {
            match control {
                Control::RebindRequest => client.seeker.next_request = now + REPEAT_INTERVAL,
                Control::RebindAnswer(_) => client.seeker.cookie_to_return = None,
                Control::KeepAlive | Control::Hello(_) => {}
            }
        }
        let index = self.client_index.0.to_le_bytes();
        Some(match control {
            Control::KeepAlive => {
                let body = [index, self.max_clients.to_le_bytes()];
                self.write_packet(now, Kind::KeepAlive, &[], body.as_flattened(), out)
            }
            Control::Hello(hello) => self.write_hello(now, out, &hello),
            Control::RebindRequest => {
                self.write_packet(now, Kind::RebindRequest, &index, &[0; REBIND_PADDING_BYTES], out)
            }
            Control::RebindAnswer(cookie) => {
                self.write_packet(now, Kind::RebindAnswer, &index, &cookie.to_le_bytes(), out)
            }
        })
    }

    /// Writes a client's hello. [`Link::write_control`] then repeats it at 10 Hz until a welcome or
    /// a farewell arrives.
    pub fn write_hello(&mut self, now: Duration, out: &mut [u8], hello: &Hello) -> usize {
        if let Role::Client(client) = &mut self.role {
            client.hello = Some((*hello, now + REPEAT_INTERVAL));
        }
        self.write_greeting(now, out, |payload| hello.write(payload))
    }

    /// Writes a server's answer to a hello that it accepts.
    ///
    /// # Panics
    /// If `welcome` is longer than [`MAX_WELCOME_BYTES`].
    pub fn write_welcome(&mut self, now: Duration, out: &mut [u8], welcome: &[u8]) -> usize {
        assert!(welcome.len() <= MAX_WELCOME_BYTES, "a welcome of {} bytes is too long", welcome.len());
        self.write_greeting(now, out, |payload| Writer::new(payload).u8(WELCOME).put(welcome).len())
    }

    /// Writes a refusal or a kick, with `text` cut to 512 bytes or to what fits. It is not resent:
    /// write several, and disconnects after them.
    pub fn write_farewell(
        &mut self,
        now: Duration,
        out: &mut [u8],
        reason: FarewellReason,
        text: &str,
    ) -> usize {
        self.write_greeting(now, out, |payload| greeting::write_farewell(reason, text, payload))
    }

    /// Writes a disconnect. It is not resent: write several.
    pub fn write_disconnect(&mut self, now: Duration, out: &mut [u8]) -> usize {
        self.write_packet(now, Kind::Disconnect, &[], &[], out)
    }

    fn due_control(&self, now: Duration) -> Option<Control> {
        if let Role::Client(client) = &self.role {
            if let Some(cookie) = client.seeker.cookie_to_return {
                return Some(Control::RebindAnswer(cookie));
            }
            if let Some((hello, _)) = client.hello.filter(|&(_, repeat_at)| now >= repeat_at) {
                return Some(Control::Hello(hello));
            }
            if client.seeker.wants_request(now, self.last_heard) {
                return Some(Control::RebindRequest);
            }
        }
        (now >= self.next_keep_alive).then_some(Control::KeepAlive)
    }

    fn write_greeting(
        &mut self,
        now: Duration,
        out: &mut [u8],
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> usize {
        let cipher = Cipher { key: &self.send_key, protocol_id: self.protocol_id };
        let len = cipher.seal_with(Kind::Payload, self.sent.next_sequence(), &[], out, fill);
        self.record_sent(now, Kind::Payload, len, false)
    }

    pub(crate) fn write_packet(
        &mut self,
        now: Duration,
        kind: Kind,
        clear: &[u8],
        body: &[u8],
        out: &mut [u8],
    ) -> usize {
        let cipher = Cipher { key: &self.send_key, protocol_id: self.protocol_id };
        let len = cipher.seal(kind, self.sent.next_sequence(), clear, body, out);
        self.record_sent(now, kind, len, false)
    }

    /// Every sealed packet ends here, which is what advances the nonce.
    fn record_sent(&mut self, now: Duration, kind: Kind, len: usize, is_data: bool) -> usize {
        self.sent.push(now, len, is_data);
        self.messages.observe(now);
        match (kind, &self.role) {
            (Kind::Payload, Role::Server { client_heard: false, .. }) => {
                self.next_keep_alive = Duration::ZERO
            }
            (Kind::Payload | Kind::KeepAlive, _) => self.next_keep_alive = now + REPEAT_INTERVAL,
            // Stock peers ignore rebind packets, so those do not stand in for keep-alives.
            _ => {}
        }
        len
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Link")
            .field("remote", &self.remote)
            .field("client_index", &self.client_index)
            .finish_non_exhaustive()
    }
}
