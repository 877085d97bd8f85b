//! Copying a port's datagrams for a packet capture.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use tickmesh_pmd::{Flow, Packet, Port, PortCounters, Received};

/// What is known of a copied datagram, besides its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Captured {
    /// When, by the worker's clock.
    pub at: Duration,
    /// Who was at the other end.
    pub flow: Flow,
    /// Whether the server sent it.
    pub is_outbound: bool,
    length: usize,
}

/// One worker's part of a capture.
#[derive(Debug)]
pub struct Tap {
    only: Option<(IpAddr, Option<u16>)>,
    wanted: Arc<AtomicI64>,
    captured: Vec<Captured>,
    bytes: Vec<u8>,
}

impl Tap {
    /// A tap with room for `bytes` of payloads, for all peers or `only` an address and perhaps a port.
    ///
    /// The taps of one capture share the count of datagrams still `wanted`. One that runs out of room sets it to
    /// zero, so all end together and the capture has no holes.
    pub fn new(only: Option<(IpAddr, Option<u16>)>, wanted: &Arc<AtomicI64>, bytes: usize) -> Self {
        // Written once here, so that the page faults are not the worker's.
        let mut bytes = vec![1; bytes];
        bytes.clear();
        let captured = Vec::with_capacity(wanted.load(Ordering::Relaxed).max(0) as usize);
        Self { only, wanted: Arc::clone(wanted), captured, bytes }
    }

    /// What was copied, in order, each with its UDP payload.
    pub fn datagrams(&self) -> impl Iterator<Item = (Captured, &[u8])> {
        let mut rest = &self.bytes[..];
        self.captured.iter().map_while(move |&captured| Some((captured, rest.split_off(..captured.length)?)))
    }

    #[cold]
    fn see(&mut self, at: Duration, flow: &Flow, is_outbound: bool, payload: &[u8]) {
        let is_other = self.only.is_some_and(|(ip, port)| {
            ip != flow.remote.ip().to_canonical() || port.is_some_and(|port| port != flow.remote.port())
        });
        if is_other || self.wanted.load(Ordering::Relaxed) <= 0 {
            return;
        }
        if payload.len() > self.bytes.capacity() - self.bytes.len() {
            self.wanted.store(0, Ordering::Relaxed);
        } else if self.wanted.fetch_sub(1, Ordering::Relaxed) > 0 {
            self.captured.push(Captured { at, flow: *flow, is_outbound, length: payload.len() });
            self.bytes.extend_from_slice(payload);
        }
    }
}

/// A port that may have a tap.
pub(crate) struct Tapped<P> {
    pub port: P,
    pub tap: Option<Box<Tap>>,
}

impl<P: Port> Port for Tapped<P> {
    type Packet = P::Packet;

    #[inline]
    fn receive(&mut self, now: Duration, burst: &mut Vec<Received<P::Packet>>) -> bool {
        let before = burst.len();
        let worked = self.port.receive(now, burst);
        if let Some(tap) = &mut self.tap {
            burst[before..].iter().for_each(|it| tap.see(now, &it.flow, false, it.packet.payload()));
        }
        worked
    }

    #[inline]
    fn allocate(&mut self) -> Option<P::Packet> {
        self.port.allocate()
    }

    #[inline]
    fn send(&mut self, now: Duration, packet: P::Packet, length: usize, flow: &Flow) {
        if let Some(tap) = &mut self.tap {
            tap.see(now, flow, true, &packet.payload()[..length]);
        }
        self.port.send(now, packet, length, flow);
    }

    #[inline]
    fn flush(&mut self, now: Duration) {
        self.port.flush(now);
    }

    fn wait(&mut self, timeout: Duration) {
        self.port.wait(timeout);
    }

    fn home_worker(&self, flow: &Flow) -> usize {
        self.port.home_worker(flow)
    }

    fn steer(&mut self, flow: &Flow, is_wanted: bool) {
        self.port.steer(flow, is_wanted);
    }

    fn counters(&self) -> PortCounters {
        self.port.counters()
    }
}
