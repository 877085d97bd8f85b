//! What WebTransport has dropped or refused, and why.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! reasons {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($(#[$doc])* $variant,)*
        }

        const NAMES: &[&str] = &[$($name),*];
    };
}

reasons! {
    /// A connection beyond the limit on all sessions.
    SessionsFull = "sessions_full",
    /// A connection beyond the limit for its IP address.
    AddressFull = "address_full",
    /// A connection from the address and port of an open session.
    AddressInUse = "address_in_use",
    /// A connection attempt beyond the limits on handshakes. The client repeats it.
    HandshakeBudget = "handshake_budget",
    /// A handshake that failed or took too long.
    HandshakeFailed = "handshake_failed",
    /// A session that presented no valid token in time.
    NoToken = "no_token",
    /// A datagram beyond its session's rate, or one that QUIC had no room to keep.
    ReceiveBudget = "receive_budget",
    /// A datagram that is longer than the game's, or than the session can carry.
    Oversized = "oversized",
    /// A datagram for which a ring between a worker and the QUIC thread had no room.
    RingFull = "ring_full",
    /// A datagram for a session whose send queue was full.
    SendQueueFull = "send_queue_full",
    /// A datagram for a session that has ended.
    SessionClosed = "session_closed",
    /// A request for the certificate's hash that was malformed, too slow, or one too many.
    HashRequest = "hash_request",
}

/// A count for each reason, which any thread may raise.
#[derive(Debug, Default)]
pub struct Drops([AtomicU64; NAMES.len()]);

impl Drops {
    /// Counts one drop, and returns whether it is the first for that reason.
    pub fn count(&self, reason: Reason) -> bool {
        self.add(reason, 1) == 0
    }

    /// Returns the count before.
    pub fn add(&self, reason: Reason, drops: u64) -> u64 {
        self.0[reason as usize].fetch_add(drops, Relaxed)
    }

    pub fn list(&self) -> Vec<(String, u64)> {
        let counts = NAMES.iter().zip(&self.0);
        counts.map(|(name, count)| (format!("webtransport.{name}"), count.load(Relaxed))).collect()
    }
}
