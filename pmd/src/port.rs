//! What a worker sees of the network, whatever carries it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::PortCounters;

/// The most datagrams that one call to [`Port::receive`] yields.
pub const BURST: usize = 32;

/// The largest UDP payload that a [`Packet`] holds: an Ethernet frame's worth.
pub const MAX_PAYLOAD: usize = 1472;

/// The far end of a conversation, with all that a reply needs to reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// The peer's address.
    pub remote: SocketAddr,
    /// Which of the port's own UDP endpoints. A server has endpoint 0, and on sockets 1 for a second address.
    /// Each bot has its own.
    pub endpoint: u32,
    /// The next hop on Ethernet. Kernel sockets ignore it.
    pub mac: [u8; 6],
    /// The address that the peer wrote to, on a socket bound to a wildcard. A reply must come from it.
    pub local: Option<IpAddr>,
}

impl Flow {
    /// A conversation that `endpoint` starts. On Ethernet it goes to the port's resolved next hop.
    pub const fn to(remote: SocketAddr, endpoint: u32) -> Self {
        Self { remote, endpoint, mac: [0; 6], local: None }
    }
}

/// An owned buffer for one UDP payload. Dropping it, on any thread, returns it to its pool.
pub trait Packet: 'static {
    /// The UDP payload.
    fn payload(&self) -> &[u8];
    /// The UDP payload, to decrypt or fill in place.
    fn payload_mut(&mut self) -> &mut [u8];
    /// Shortens the payload to `length`, which is no more than it has.
    fn truncate(&mut self, length: usize);
}

/// A datagram that has arrived.
#[derive(Debug)]
pub struct Received<P> {
    /// Who sent it.
    pub flow: Flow,
    /// Its bytes.
    pub packet: P,
}

/// One worker's receive and transmit queue. No call locks or allocates, and only `wait` blocks.
pub trait Port: 'static {
    /// The buffer type.
    type Packet: Packet;

    /// Appends up to [`BURST`] datagrams to `burst`, and answers ARP and ping on the way.
    /// Returns whether it did any work. Call it often, even on a port that expects nothing.
    fn receive(&mut self, now: Duration, burst: &mut Vec<Received<Self::Packet>>) -> bool;

    /// A buffer of [`MAX_PAYLOAD`] bytes, or `None`, counted, when the pool is empty.
    fn allocate(&mut self) -> Option<Self::Packet>;

    /// Queues the first `length` bytes of `packet`, and transmits when a burst is full.
    fn send(&mut self, now: Duration, packet: Self::Packet, length: usize, flow: &Flow);

    /// Transmits what is queued. What the device refuses for too long is dropped and counted.
    fn flush(&mut self, now: Duration);

    /// Idles for at most `timeout`. Sockets sleep until a datagram comes; DPDK returns at once.
    fn wait(&mut self, timeout: Duration);

    /// The worker that receive-side scaling assigns `flow` to, computed in software.
    fn home_worker(&self, flow: &Flow) -> usize;

    /// Asks the device to bring the datagrams of `flow` to this port, or ends that. It may do so late, or not at all.
    fn steer(&mut self, _flow: &Flow, _is_wanted: bool) {}

    /// Totals since the port was opened.
    fn counters(&self) -> PortCounters;
}
