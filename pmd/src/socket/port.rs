//! A port on kernel sockets.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use tickmesh_rss::Steering;

use super::system::{self, PollSet, Socket};
use crate::pool::{FixedPool, SocketPacket};
use crate::{BURST, DropReason, Flow, Port, PortCounters, Received};

/// A bound socket.
pub(super) struct Endpoint {
    pub socket: Socket,
    pub address: SocketAddr,
}

impl Endpoint {
    pub fn new(socket: socket2::Socket) -> io::Result<Self> {
        let address = socket.local_addr()?.as_socket().ok_or(ErrorKind::Unsupported)?;
        Ok(Self { socket: socket.into(), address })
    }
}

pub(super) enum Role {
    /// One worker's socket for each address. The kernel has a flow hash of its own, so a flow need not arrive at its home worker.
    Server { steering: Arc<Steering> },
    /// A socket for each bot.
    Clients { set: PollSet },
}

/// One worker's socket, or many clients' sockets. A [`Flow`]'s endpoint chooses the socket.
pub struct SocketPort {
    pub(super) endpoints: Vec<Endpoint>,
    role: Role,
    pub(super) pool: FixedPool,
    /// Taken from the pool ahead of time, so that an empty poll moves no buffer.
    pub(super) spare: ArrayVec<SocketPacket, BURST>,
    pub(super) outgoing: ArrayVec<(SocketPacket, Flow), BURST>,
    pub(super) counters: PortCounters,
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
        self.endpoints[0].socket.capped_buffer()
    }

    /// The address that `endpoint` is bound to, if there is such an endpoint.
    pub fn endpoint_addr(&self, endpoint: u32) -> Option<SocketAddr> {
        Some(self.endpoints.get(endpoint as usize)?.address)
    }
}

impl Port for SocketPort {
    type Packet = SocketPacket;

    fn receive(&mut self, _now: Duration, burst: &mut Vec<Received<SocketPacket>>) -> bool {
        let Role::Clients { set } = &mut self.role else {
            let (numbers, share) = (0..self.endpoints.len() as u32, BURST / self.endpoints.len());
            return numbers.fold(false, |worked, number| self.receive_from(number, share, burst) | worked);
        };
        let ready = set.ready(&self.endpoints);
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
        match &self.role {
            Role::Server { .. } => system::wait(&self.endpoints, timeout),
            Role::Clients { set } => set.wait(&self.endpoints, timeout),
        }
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
