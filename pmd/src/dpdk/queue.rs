//! Receive and transmit queues, whether a DPDK driver or an AF_XDP socket is behind them.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem;

use arrayvec::ArrayVec;
use tickmesh_dpdk_sys::tm_sent;

use super::mbuf::Mbuf;
use super::{ethdev, xdp};
use crate::frame::{HEADERS, IPV6_EXTRA, ethernet};
use crate::{BURST, DropReason, PortCounters};

/// The queues that go to one worker.
pub(super) struct Queues {
    pub inlets: Vec<RxQueue>,
    pub outlet: TxQueue,
}

pub(super) enum RxQueue {
    Ethdev(ethdev::Receiver),
    Xdp(xdp::Receiver),
}

impl RxQueue {
    /// What a flow rule calls it.
    pub fn number(&self) -> Option<u16> {
        if let Self::Ethdev(queue) = self { Some(queue.number()) } else { None }
    }

    #[inline]
    pub fn receive(&mut self) -> ArrayVec<Mbuf, BURST> {
        match self {
            Self::Ethdev(queue) => queue.receive(),
            Self::Xdp(socket) => socket.receive(),
        }
    }
}

enum Transmitter {
    Ethdev(ethdev::Transmitter),
    Xdp(xdp::Transmitter),
}

pub(super) struct TxQueue {
    transmitter: Transmitter,
    /// The bytes of an IPv4 datagram's frame that are not its payload.
    headers: usize,
}

fn ipv4_headers(vlan: Option<u16>) -> usize {
    HEADERS + ethernet::length(vlan) - ethernet::length(None)
}

impl TxQueue {
    pub fn ethdev(queue: ethdev::Transmitter, vlan: Option<u16>) -> Self {
        Self { transmitter: Transmitter::Ethdev(queue), headers: ipv4_headers(vlan) }
    }

    pub fn xdp(socket: xdp::Transmitter, vlan: Option<u16>) -> Self {
        Self { transmitter: Transmitter::Xdp(socket), headers: ipv4_headers(vlan) }
    }

    /// Offers the device one burst from the front of `frames`, and gives up exactly those that it takes.
    /// Returns how many.
    pub fn transmit(&mut self, frames: &mut VecDeque<Mbuf>, counters: &mut PortCounters) -> usize {
        // SAFETY: the frames that the device takes are forgotten on the next line.
        let taken = unsafe { self.offer(frames.as_slices().0, counters) };
        frames.drain(..taken).for_each(mem::forget);
        taken
    }

    /// Offers the device one burst from `frames`, and moves all that it does not take to `refused`.
    #[inline]
    pub fn transmit_all(
        &mut self,
        frames: &mut Vec<Mbuf>,
        refused: &mut VecDeque<Mbuf>,
        counters: &mut PortCounters,
    ) {
        // SAFETY: the frames that the device takes are forgotten on the next line.
        let taken = unsafe { self.offer(frames, counters) };
        frames.drain(..taken).for_each(mem::forget);
        refused.extend(frames.drain(..));
    }

    /// Returns how many of the first frames the device took, and counts the datagrams among them.
    ///
    /// # Safety
    /// The caller forgets those frames.
    #[inline]
    unsafe fn offer(&mut self, frames: &[Mbuf], counters: &mut PortCounters) -> usize {
        let tm_sent { taken, has_refused } = match &mut self.transmitter {
            // SAFETY: the caller's promise.
            Transmitter::Ethdev(queue) => unsafe { queue.offer(frames) },
            Transmitter::Xdp(socket) => {
                let copied = socket.send(frames);
                // SAFETY: the caller forgets these, so each is freed once.
                frames[..copied].iter().for_each(|frame| drop(unsafe { std::ptr::read(frame) }));
                tm_sent { taken: copied as u16, has_refused: false }
            }
        };
        let (taken, refused) = (usize::from(taken), usize::from(has_refused));
        counters.count_drops(DropReason::TxRefused, refused);
        // These may already be freed, so only our own notes on them are read.
        for frame in frames[..taken - refused].iter().filter(|frame| frame.is_datagram()) {
            counters.count_sent(frame.len() - self.headers - IPV6_EXTRA * usize::from(frame.is_ipv6()));
        }
        taken
    }
}
