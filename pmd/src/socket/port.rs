//! A port on kernel sockets. A burst takes one system call for each socket.
#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::Socket;
use tickmesh_rss::Steering;

use super::mmsg::{Envelope, read_control};
use super::sys;
use crate::pool::{FixedPool, SocketPacket};
use crate::{BURST, DropReason, Flow, Packet, Port, PortCounters, Received};

/// A bound socket.
pub(super) struct Endpoint {
    socket: Socket,
    pub address: SocketAddr,
    /// The kernel's drop count when we last saw it.
    kernel_drops: u32,
}

impl Endpoint {
    pub fn new(socket: Socket) -> io::Result<Self> {
        let address = socket.local_addr()?.as_socket().ok_or(ErrorKind::Unsupported)?;
        Ok(Self { socket, address, kernel_drops: 0 })
    }
}

pub(super) enum Role {
    /// One worker's socket for each address. The kernel has a flow hash of its own, so a flow need not arrive at its home worker.
    Server { steering: Arc<Steering> },
    /// A socket for each bot, all in a level-triggered epoll set. The kernel rotates its ready list, so none starves.
    Clients { epoll: OwnedFd },
}

/// One worker's socket, or many clients' sockets. A [`Flow`]'s endpoint chooses the socket.
pub struct SocketPort {
    endpoints: Vec<Endpoint>,
    role: Role,
    pool: FixedPool,
    /// Taken from the pool ahead of time, so that an empty poll moves no buffer.
    spare: ArrayVec<SocketPacket, BURST>,
    outgoing: ArrayVec<(SocketPacket, Flow), BURST>,
    counters: PortCounters,
}

impl SocketPort {
    pub(super) fn new(endpoints: Vec<Endpoint>, role: Role, pool: FixedPool) -> Self {
        let (spare, outgoing) = (ArrayVec::new(), ArrayVec::new());
        Self { endpoints, role, pool, spare, outgoing, counters: PortCounters::default() }
    }

    /// Gives a new port `more` buffers, for datagrams that will be held back for long.
    #[must_use]
    pub fn with_more_buffers(self, more: usize) -> Self {
        let buffers = self.pool.returned.capacity() + more;
        Self { pool: FixedPool::new(buffers, buffers), ..self }
    }

    /// The address that endpoint 0 is bound to, with the port that the kernel chose if it was asked to.
    pub fn local_addr(&self) -> SocketAddr {
        self.endpoints[0].address
    }

    /// The same for every endpoint.
    pub fn local_addrs(&self) -> Vec<SocketAddr> {
        self.endpoints.iter().map(|endpoint| endpoint.address).collect()
    }

    /// The size of a server's smaller socket buffer, if the kernel has granted less than was asked for.
    pub fn capped_buffer(&self) -> Option<usize> {
        let socket = &self.endpoints[0].socket;
        // The kernel reports twice what it was asked for.
        let bytes = socket.recv_buffer_size().ok()?.min(socket.send_buffer_size().ok()?) / 2;
        (bytes < super::KERNEL_BUFFER_BYTES as usize).then_some(bytes)
    }

    /// The address that `endpoint` is bound to, if there is such an endpoint.
    pub fn endpoint_addr(&self, endpoint: u32) -> Option<SocketAddr> {
        Some(self.endpoints.get(endpoint as usize)?.address)
    }

    /// Reads up to `most` datagrams from endpoint `number`, and returns whether there were any.
    /// With no buffer free they wait in the kernel, which counts what it then has to drop.
    fn receive_from(&mut self, number: u32, most: usize, burst: &mut Vec<Received<SocketPacket>>) -> bool {
        let endpoint = &mut self.endpoints[number as usize];
        let missing = most.saturating_sub(self.spare.len());
        self.spare.extend(std::iter::from_fn(|| self.pool.take()).take(missing));
        let buffers = self.spare.iter_mut().rev().take(most).map(Packet::payload_mut);
        let mut envelopes: ArrayVec<_, BURST> = buffers.map(Envelope::around).collect();
        let mut headers: ArrayVec<_, BURST> = envelopes.iter_mut().map(Envelope::header).collect();
        let (socket, wanted) = (endpoint.socket.as_raw_fd(), headers.len() as _);
        // SAFETY: each header points to its own envelope and buffer, which stay put until the call returns.
        let count = unsafe { libc::recvmmsg(socket, headers.as_mut_ptr(), wanted, 0, std::ptr::null_mut()) };
        let Ok(count) = usize::try_from(count) else {
            if !matches!(io::Error::last_os_error().kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
                self.counters.count_drop(DropReason::ReceiveError);
            }
            return false;
        };
        let packets = std::iter::from_fn(|| self.spare.pop());
        for ((header, envelope), mut packet) in headers[..count].iter().zip(&envelopes).zip(packets) {
            // SAFETY: the kernel filled the first `count` headers, and `envelopes` is live.
            let (local, drops) = unsafe { read_control(&header.msg_hdr) };
            if let Some(drops) = drops {
                let new = drops.wrapping_sub(std::mem::replace(&mut endpoint.kernel_drops, drops));
                self.counters.count_drops(DropReason::KernelOverflow, new as usize);
            }
            if header.msg_hdr.msg_flags & libc::MSG_TRUNC != 0 {
                self.counters.count_drop(DropReason::Oversized);
                continue;
            }
            packet.length = header.msg_len as usize;
            self.counters.count_received(packet.length);
            burst.push(Received { flow: Flow { local, ..Flow::to(envelope.source(), number) }, packet });
        }
        count > 0
    }

    /// Sends what is queued for endpoint `number`.
    fn send_from(&mut self, number: u32) {
        let socket = self.endpoints[number as usize].socket.as_raw_fd();
        let own = self.outgoing.iter_mut().filter(|(_, flow)| flow.endpoint == number);
        let mut envelopes: ArrayVec<_, BURST> =
            own.map(|(packet, flow)| (Envelope::around(packet.payload_mut()), *flow)).collect();
        let mut headers: ArrayVec<_, BURST> =
            envelopes.iter_mut().map(|(envelope, flow)| envelope.header_to(flow)).collect();
        let mut rest = headers.as_mut_slice();
        while !rest.is_empty() {
            // SAFETY: each header points to its own envelope and buffer, which stay put until the call returns.
            let sent = unsafe { libc::sendmmsg(socket, rest.as_mut_ptr(), rest.len() as _, 0) };
            let settled = if sent > 0 {
                for header in &rest[..sent as usize] {
                    self.counters.count_sent(header.msg_len as usize);
                }
                sent as usize
            } else if io::Error::last_os_error().kind() == ErrorKind::WouldBlock {
                self.counters.count_drops(DropReason::TxFull, rest.len());
                rest.len()
            } else {
                // The error is the first datagram's alone: one bad address must not cost the others.
                self.counters.count_drop(DropReason::SendError);
                1
            };
            rest = &mut rest[settled..];
        }
        self.outgoing.retain(|(_, flow)| flow.endpoint != number);
    }
}

impl Port for SocketPort {
    type Packet = SocketPacket;

    fn receive(&mut self, _now: Duration, burst: &mut Vec<Received<SocketPacket>>) -> bool {
        let Role::Clients { epoll } = &self.role else {
            let (numbers, share) = (0..self.endpoints.len() as u32, BURST / self.endpoints.len());
            return numbers.fold(false, |worked, number| self.receive_from(number, share, burst) | worked);
        };
        let ready = sys::ready_endpoints(epoll);
        let share = BURST / ready.len().max(1);
        ready.fold(false, |worked, number| self.receive_from(number.into(), share, burst) | worked)
    }

    fn allocate(&mut self) -> Option<SocketPacket> {
        let packet = self.pool.take();
        if packet.is_none() {
            self.counters.count_drop(DropReason::PoolEmpty);
        }
        packet
    }

    /// One system call serves one socket, so a change of bot sends what came before.
    fn send(&mut self, now: Duration, mut packet: SocketPacket, length: usize, flow: &Flow) {
        if flow.endpoint as usize >= self.endpoints.len() {
            return self.counters.count_drop(DropReason::NoRoute);
        }
        if length > packet.length {
            return self.counters.count_drop(DropReason::Oversized);
        }
        let mut flow = *flow;
        if matches!(self.role, Role::Server { .. }) {
            let fits = |it: &Endpoint| it.address.is_ipv4() == flow.remote.is_ipv4();
            flow.endpoint = self.endpoints.iter().position(fits).unwrap_or(0) as u32;
        } else if self.outgoing.last().is_some_and(|(_, queued)| queued.endpoint != flow.endpoint) {
            self.flush(now);
        }
        packet.length = length;
        self.outgoing.push((packet, flow));
        if self.outgoing.is_full() {
            self.flush(now);
        }
    }

    fn flush(&mut self, _now: Duration) {
        while let Some((_, flow)) = self.outgoing.first() {
            self.send_from(flow.endpoint);
        }
    }

    fn wait(&mut self, timeout: Duration) {
        let files: ArrayVec<_, 2> = match &self.role {
            Role::Server { .. } => self.endpoints.iter().map(|endpoint| endpoint.socket.as_fd()).collect(),
            Role::Clients { epoll } => [epoll.as_fd()].into_iter().collect(),
        };
        let mut files: ArrayVec<_, 2> = files.iter().map(|file| PollFd::new(file, PollFlags::IN)).collect();
        // A timeout too long to express is no timeout, and an interruption only ends the sleep early.
        _ = poll(&mut files, Timespec::try_from(timeout).ok().as_ref());
    }

    fn home_worker(&self, flow: &Flow) -> usize {
        let Role::Server { steering } = &self.role else { return 0 };
        let bound = self.endpoint_addr(flow.endpoint).unwrap_or(self.local_addr());
        steering.queue(flow.remote, SocketAddr::new(flow.local.unwrap_or(bound.ip()), bound.port()))
    }

    fn counters(&self) -> PortCounters {
        self.counters
    }
}
