//! One end of an established connection. This file holds its state and what an application asks
//! of it between packets; `receive` and `transmit` hold the two paths of a packet.

mod acks;
mod greeting;
mod messages;
mod ping;
mod rebind;
mod receive;
mod sent;
mod stats;
mod transmit;

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use self::acks::Acknowledged;
pub use self::greeting::{FarewellReason, Hello, MAX_WELCOME_BYTES, Rates, WIRE_VERSION};
use self::messages::Messages;
pub use self::messages::{Delivery, MAX_MESSAGE_BYTES, MAX_UNRELIABLE_BYTES, MessageLimits, SendError};
pub use self::rebind::REVERT_WINDOW;
use self::rebind::{PathGuard, PathSeeker};
pub use self::receive::Incoming;
use self::sent::SentPackets;
pub use self::stats::{LinkStats, MessageStats};
pub use self::transmit::MAX_DATA_OVERHEAD_BYTES;
use crate::netcode::REPEAT_INTERVAL;
use crate::netcode::crypto::{Key, KeyPair};
use crate::sequence::Window;
use crate::{ClientIndex, Sequence};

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
/// too short for it; [`MAX_DATAGRAM_BYTES`](crate::MAX_DATAGRAM_BYTES) is always enough.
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

    /// Starts loading the queues of messages.
    #[inline]
    pub fn prefetch_queues(&self) {
        self.messages.prefetch();
    }

    /// Starts loading where unreliable messages are put, once the queues are in the cache.
    #[inline]
    pub fn prefetch_outbox(&self) {
        self.messages.prefetch_outbox();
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
