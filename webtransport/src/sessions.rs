//! The server's table of sessions, and its limits. It owns no clock.
//!
//! The QUIC thread reads no token. A worker answers only a valid one, so a session counts as pending until the game
//! first sends to it, and ends once the game has stopped sending.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use crate::drops::Reason;

/// For the handshake, and then again for the token.
pub(crate) const PENDING_TIME: Duration = Duration::from_secs(5);
/// The game sends a connected client several datagrams a second.
const SILENCE: Duration = Duration::from_secs(10);
const MAX_PENDING: usize = 512;
/// A handshake costs the thread as much as some hundred datagrams.
const HANDSHAKES_PER_WINDOW: u32 = 50;
const WINDOW: Duration = Duration::from_millis(100);

/// How many sessions a server keeps.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// In all.
    pub sessions: usize,
    /// From one IPv4 address, or one IPv6 network of 64 bits.
    pub per_address: usize,
    /// The same for an address on loopback.
    pub per_loopback_address: usize,
}

/// Allows so many events in each [`WINDOW`].
#[derive(Default)]
pub(crate) struct Budget {
    window_ends: Option<Instant>,
    spent: u32,
}

impl Budget {
    pub fn admits(&mut self, now: Instant, most: u32) -> bool {
        if self.window_ends.is_none_or(|end| now >= end) {
            *self = Self { window_ends: Some(now + WINDOW), spent: 0 };
        }
        self.spent = self.spent.saturating_add(1);
        self.spent <= most
    }
}

struct Session<C> {
    /// `None` during the handshake, and once the session has expired.
    connection: Option<C>,
    expires: Instant,
    is_pending: bool,
}

/// The sessions, each by the address that it began at. `C` is a connection.
pub(crate) struct Sessions<C> {
    limits: Limits,
    table: HashMap<SocketAddr, Session<C>>,
    per_network: HashMap<IpAddr, usize>,
    pending: usize,
    handshakes: Budget,
}

/// What one subscriber has of the address space.
fn network(address: SocketAddr) -> IpAddr {
    match address.ip() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}

impl<C> Sessions<C> {
    pub fn new(limits: Limits) -> Self {
        let (table, per_network) = (HashMap::new(), HashMap::new());
        Self { limits, table, per_network, pending: 0, handshakes: Budget::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// Makes room for a handshake from `address`, which stays taken until [`Self::remove`].
    pub fn reserve(&mut self, now: Instant, address: SocketAddr) -> Result<(), Reason> {
        let Limits { sessions, per_address, per_loopback_address } = self.limits;
        let most = if address.ip().is_loopback() { per_loopback_address } else { per_address };
        if self.table.contains_key(&address) {
            return Err(Reason::AddressInUse);
        } else if self.per_network.get(&network(address)).is_some_and(|&count| count >= most) {
            return Err(Reason::AddressFull);
        } else if self.table.len() >= sessions {
            return Err(Reason::SessionsFull);
        } else if self.pending >= MAX_PENDING || !self.handshakes.admits(now, HANDSHAKES_PER_WINDOW) {
            return Err(Reason::HandshakeBudget);
        }
        self.table.insert(address, Session { connection: None, expires: now, is_pending: true });
        *self.per_network.entry(network(address)).or_default() += 1;
        self.pending += 1;
        Ok(())
    }

    /// Ends the handshake of a reserved `address`.
    pub fn open(&mut self, now: Instant, address: SocketAddr, connection: C) {
        let session = self.table.get_mut(&address).expect("the address is reserved");
        (session.connection, session.expires) = (Some(connection), now + PENDING_TIME);
    }

    /// The connection for a datagram that the game sends to `address`.
    pub fn for_sending(&mut self, now: Instant, address: SocketAddr) -> Option<&C> {
        let session = self.table.get_mut(&address).filter(|session| session.connection.is_some())?;
        self.pending -= usize::from(std::mem::take(&mut session.is_pending));
        session.expires = now + SILENCE;
        session.connection.as_ref()
    }

    /// Takes the connections whose time is up, each with whether it was still pending.
    pub fn expire(&mut self, now: Instant) -> impl Iterator<Item = (C, bool)> {
        let expired = self.table.values_mut().filter(move |session| now >= session.expires);
        expired.filter_map(|session| Some((session.connection.take()?, session.is_pending)))
    }

    pub fn remove(&mut self, address: SocketAddr) {
        let session = self.table.remove(&address).expect("the address is reserved");
        self.pending -= usize::from(session.is_pending);
        let count = self.per_network.get_mut(&network(address)).expect("each session is counted");
        *count -= 1;
        if *count == 0 {
            self.per_network.remove(&network(address));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sessions(sessions: usize, per_address: usize) -> (Sessions<u16>, Instant) {
        (Sessions::new(Limits { sessions, per_address, per_loopback_address: usize::MAX }), Instant::now())
    }

    fn loopback(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    #[test]
    fn an_ipv6_network_counts_as_one_address_and_an_ended_session_frees_its_place() {
        let (mut sessions, now) = sessions(3, 2);
        let addresses = ["::1]:1", "::1]:1", "::2]:1", "::3]:1", ":1::1]:1", ":2::1]:1"];
        let addresses = addresses.map(|end| format!("[2001:db8{end}").parse().unwrap());
        let refusals = addresses.map(|address| sessions.reserve(now, address).err());
        let [in_use, address_full, full] =
            [Reason::AddressInUse, Reason::AddressFull, Reason::SessionsFull].map(Some);
        assert_eq!(refusals, [None, in_use, None, address_full, None, full]);
        sessions.remove(addresses[0]);
        assert_eq!(sessions.reserve(now, addresses[3]), Ok(()));
    }

    #[test]
    fn handshakes_have_a_rate_and_pending_sessions_a_limit() {
        let (mut sessions, now) = sessions(10_000, 1);
        let at_once = (0..100).filter(|&port| sessions.reserve(now, loopback(port)).is_ok()).count();
        let later = |port: u16| now + WINDOW * port.into();
        let slowly =
            (100..1_000).filter(|&port| sessions.reserve(later(port), loopback(port)).is_ok()).count();
        assert_eq!((at_once, at_once + slowly), (HANDSHAKES_PER_WINDOW as usize, MAX_PENDING));
        sessions.open(now, loopback(0), 0);
        assert_eq!(sessions.for_sending(now, loopback(0)), Some(&0));
        assert_eq!(sessions.reserve(later(1_000), loopback(1_000)), Ok(()));
    }

    #[test]
    fn a_session_expires_unless_the_game_sends_to_it() {
        let (mut sessions, now) = sessions(2, 2);
        for port in [1, 2] {
            sessions.reserve(now, loopback(port)).unwrap();
            sessions.open(now, loopback(port), port);
        }
        sessions.for_sending(now, loopback(2));
        let expired =
            [Duration::ZERO, PENDING_TIME, SILENCE].map(|age| Vec::from_iter(sessions.expire(now + age)));
        assert_eq!(expired, [vec![], vec![(1, true)], vec![(2, false)]]);
        assert_eq!(sessions.for_sending(now, loopback(2)), None);
    }
}
