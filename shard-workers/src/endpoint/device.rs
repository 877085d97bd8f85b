//! A worker's port, and the queues that hold its buffers.

use std::collections::VecDeque;
use std::time::Duration;

use tickmesh_bits::cache::prefetch;
use tickmesh_pmd::{BURST, Flow, Packet, Port, Received};
use tickmesh_wire::{ClientIndex, Unsealed};

use super::tap::Tapped;
use super::{RateLimiter, Tap};
use crate::Counters;
use crate::rings::Rings;

/// Datagrams that can wait for connections in transit.
const PARKING: usize = 4_096;
/// The most buffers that wait to be sealed, so that large snapshots cannot empty the pool.
const STAGING: usize = 2 * BURST;

/// About the length of a snapshot.
const USUAL_BYTES: usize = 160;

/// A datagram whose addressee is known.
pub struct Inbound<B> {
    pub(super) received: Received<B>,
    /// `None` for the acceptor.
    pub(super) client: Option<ClientIndex>,
    /// When it was polled, so that the hop between workers does not count as ping.
    pub(super) arrived: Duration,
}

/// Fills a buffer, and returns where it goes and its length.
type Write<'a> = dyn FnMut(&mut [u8]) -> Option<(Flow, usize)> + 'a;

/// The way out, whatever the port.
pub trait Transmit {
    /// Sends what `write` puts in a buffer to the flow that it names. Returns the length.
    fn send(&mut self, now: Duration, write: &mut Write) -> Option<usize>;

    /// Has a burst of buffers at hand for [`Transmit::stage`], and starts loading them.
    fn prepare_buffers(&mut self);

    /// Keeps what `write` puts in a buffer, to be sealed and sent with the rest of a burst. Returns the length.
    fn stage(
        &mut self,
        now: Duration,
        flow: &Flow,
        write: &mut dyn FnMut(&mut [u8]) -> Unsealed,
    ) -> Option<usize>;

    /// Encrypts the staged datagrams.
    fn seal(&mut self);

    /// Hands the sealed datagrams to the port.
    fn send_sealed(&mut self, now: Duration);

    /// Has the port transmit what it has queued.
    fn flush(&mut self, now: Duration);

    /// The worker that RSS assigns `flow` to.
    fn home_worker(&self, flow: &Flow) -> usize;

    /// Exchanges the port's tap with `tap`.
    fn swap_tap(&mut self, tap: &mut Option<Box<Tap>>);
}

pub struct Device<P: Port> {
    pub port: Tapped<P>,
    pub(super) limiter: RateLimiter,
    pub(super) burst: Vec<Received<P::Packet>>,
    /// For this worker, and yet to be opened.
    pub(super) inbound: Vec<Inbound<P::Packet>>,
    rings: Rings<Inbound<P::Packet>>,
    /// Datagrams that came before their connections did.
    parked: VecDeque<Inbound<P::Packet>>,
    blank: Vec<P::Packet>,
    staged: Vec<(P::Packet, Flow, Unsealed)>,
    sealed: Vec<(P::Packet, Flow, usize)>,
}

impl<P: Port> Device<P> {
    pub fn new(port: P, rings: Rings<Inbound<P::Packet>>, limiter: RateLimiter) -> Self {
        Self {
            port: Tapped { port, tap: None },
            limiter,
            burst: Vec::with_capacity(BURST),
            inbound: Vec::with_capacity(BURST * (rings.workers() + 1)),
            rings,
            parked: VecDeque::with_capacity(PARKING),
            blank: Vec::with_capacity(BURST),
            staged: Vec::with_capacity(STAGING),
            sealed: Vec::with_capacity(STAGING),
        }
    }

    /// Passes on a datagram without a connection here. If its `owner` is `me`, the connection is still on its way.
    #[inline]
    pub(super) fn forward(
        &mut self,
        owner: Option<usize>,
        me: usize,
        inbound: Inbound<P::Packet>,
        counters: &mut Counters,
    ) {
        match owner {
            None => counters.no_session += 1,
            Some(owner) if owner != me => {
                counters.forwarded += 1;
                self.rings.stage(owner, inbound);
            }
            Some(_) if self.parked.len() < PARKING => self.parked.push_back(inbound),
            Some(_) => counters.parking_full += 1,
        }
    }

    #[inline]
    pub(super) fn flush_forwards(&mut self, counters: &mut Counters) {
        self.rings.flush();
        counters.forward_ring_full += self.rings.discard_staged();
    }

    #[inline]
    pub(super) fn collect_forwards(&mut self) {
        self.rings.collect(BURST, &mut self.inbound);
    }

    pub fn parked(&self) -> usize {
        self.parked.len()
    }

    /// Has the oldest `count` parked datagrams looked at again.
    pub fn unpark(&mut self, count: usize) {
        self.inbound.extend(self.parked.drain(..count));
    }
}

impl<P: Port> Transmit for Device<P> {
    fn send(&mut self, now: Duration, write: &mut Write) -> Option<usize> {
        let mut packet = self.port.allocate()?;
        let (flow, length) = write(packet.payload_mut())?;
        self.port.send(now, packet, length, &flow);
        Some(length)
    }

    fn stage(
        &mut self,
        now: Duration,
        flow: &Flow,
        write: &mut dyn FnMut(&mut [u8]) -> Unsealed,
    ) -> Option<usize> {
        if self.staged.len() == STAGING {
            self.seal();
            self.send_sealed(now);
        }
        let mut packet = self.blank.pop().or_else(|| self.port.allocate())?;
        let unsealed = write(packet.payload_mut());
        Some(self.staged.push_mut((packet, *flow, unsealed)).2.length())
    }

    fn prepare_buffers(&mut self) {
        for _ in self.blank.len()..BURST {
            let Some(packet) = self.port.allocate() else { return };
            prefetch(&self.blank.push_mut(packet).payload()[..USUAL_BYTES]);
        }
    }

    fn seal(&mut self) {
        self.sealed.extend(self.staged.drain(..).map(|(mut packet, flow, unsealed)| {
            let length = unsealed.seal(packet.payload_mut());
            (packet, flow, length)
        }));
    }

    fn send_sealed(&mut self, now: Duration) {
        self.sealed.drain(..).for_each(|(packet, flow, length)| self.port.send(now, packet, length, &flow));
    }

    fn flush(&mut self, now: Duration) {
        self.port.flush(now);
    }

    fn home_worker(&self, flow: &Flow) -> usize {
        self.port.home_worker(flow)
    }

    fn swap_tap(&mut self, tap: &mut Option<Box<Tap>>) {
        std::mem::swap(&mut self.port.tap, tap);
    }
}
