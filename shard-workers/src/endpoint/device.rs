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
/// Datagrams that can be taken from the port during a step, and the bursts that are taken at once.
const EARLY: usize = 2_048;
const EARLY_BURSTS: usize = 4;
/// While the port gives full bursts, this many are forwarded as one batch.
const BURSTS_PER_BATCH: u32 = 8;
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

/// What the world and the rooms use of a port, whatever its type.
pub trait Transmit {
    /// Empties the port's queue in the middle of long work, so that the device drops nothing. It opens no datagram.
    fn receive_early(&mut self, now: Duration);

    /// Asks the device to bring the datagrams of `flow` straight to this worker, or ends that.
    fn steer(&mut self, flow: &Flow, is_wanted: bool);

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
    /// What [`Transmit::receive_early`] has taken, each with when.
    early: VecDeque<(Duration, Received<P::Packet>)>,
    rings: Rings<Inbound<P::Packet>>,
    /// The most datagrams that may wait for room in the rings.
    most_waiting: usize,
    full_bursts: u32,
    /// Datagrams that came before their connections did.
    parked: VecDeque<Inbound<P::Packet>>,
    blank: Vec<P::Packet>,
    staged: Vec<(P::Packet, Flow, Unsealed)>,
    sealed: Vec<(P::Packet, Flow, usize)>,
}

impl<P: Port> Device<P> {
    pub fn new(port: P, rings: Rings<Inbound<P::Packet>>, most_waiting: usize, limiter: RateLimiter) -> Self {
        Self {
            port: Tapped { port, tap: None },
            limiter,
            burst: Vec::with_capacity(BURST),
            inbound: Vec::with_capacity(BURST * (rings.workers() + 1)),
            early: VecDeque::with_capacity(EARLY),
            rings,
            most_waiting,
            full_bursts: 0,
            parked: VecDeque::with_capacity(PARKING / 4),
            blank: Vec::with_capacity(BURST),
            staged: Vec::with_capacity(STAGING),
            sealed: Vec::with_capacity(STAGING),
        }
    }

    pub(super) fn workers(&self) -> usize {
        self.rings.workers()
    }

    /// Fills `burst`. Returns when its datagrams came, if the port had any work.
    #[inline]
    pub(super) fn receive(&mut self, now: Duration) -> Option<Duration> {
        let Some(&(arrived, _)) = self.early.front() else {
            return self.port.receive(now, &mut self.burst).then_some(now);
        };
        self.burst.extend(self.early.drain(..self.early.len().min(BURST)).map(|(_, received)| received));
        Some(arrived)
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
            Some(owner) if owner != me && self.rings.backlog() >= self.most_waiting => {
                counters.forward_ring_full += 1
            }
            Some(owner) if owner != me => {
                counters.forwarded += 1;
                self.rings.send(owner, inbound);
            }
            Some(_) if self.parked.len() < PARKING => self.parked.push_back(inbound),
            Some(_) => counters.parking_full += 1,
        }
    }

    /// Ends a burst of `length`, and the batch too unless more is likely to follow. Returns whether a batch went.
    #[inline]
    pub(super) fn flush_forwards(&mut self, length: usize) -> bool {
        self.full_bursts = if length == BURST { (self.full_bursts + 1) % BURSTS_PER_BATCH } else { 0 };
        self.full_bursts == 0 && self.rings.flush()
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
    fn receive_early(&mut self, now: Duration) {
        for _ in 0..EARLY_BURSTS.min((EARLY - self.early.len()) / BURST) {
            self.port.receive(now, &mut self.burst);
            let is_full = self.burst.len() == BURST;
            self.early.extend(self.burst.drain(..).map(|received| (now, received)));
            if !is_full {
                break;
            }
        }
    }

    fn steer(&mut self, flow: &Flow, is_wanted: bool) {
        self.port.steer(flow, is_wanted);
    }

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

#[cfg(test)]
mod tests {
    use tickmesh_pmd::sim::Network;

    use super::*;

    #[test]
    fn what_is_taken_during_a_step_is_received_first_with_the_time_at_which_it_came() {
        let (network, address) = (Network::new(1), ([198, 18, 0, 1], 1).into());
        let (port, rings) = (network.server(address, 1).remove(0), Rings::mesh(1, 0).next().unwrap());
        let (mut device, mut client) = (
            Device::new(port, rings, 0, RateLimiter::default()),
            network.clients(([198, 18, 0, 2], 1).into(), 1),
        );
        let [first, second] = [1, 2].map(Duration::from_millis);
        for (now, length) in [(first, 1), (second, 2)] {
            let packet = client.allocate().unwrap();
            client.send(now, packet, length, &Flow::to(address, 0));
        }
        device.receive_early(first);
        assert_eq!(device.port.counters().rx_packets, 1);
        assert_eq!([device.receive(second), device.receive(second)], [Some(first), Some(second)]);
        assert_eq!(device.burst.iter().map(|it| it.packet.payload().len()).collect::<Vec<_>>(), [1, 2]);
    }
}
