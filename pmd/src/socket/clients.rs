//! Bots' sockets: one for each bot, so that each is a flow of its own.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;
use std::{fmt, io};

use super::mmsg::{Bursts, Endpoint};
use super::sys::{self, Epoll};
use super::{Error, SocketPacket, check_count};
use crate::{BURST, Flow, Port, PortCounters, Received};

/// Left for the rest of the process.
const SPARE_FILES: u64 = 256;
/// Covers 150 ms of a bot's traffic at 30 Hz each way, held by [`Impaired`](crate::Impaired).
const BUFFERS_PER_ENDPOINT: usize = 6;
const BUFFERS_BESIDES: usize = 2048;

/// Opens `endpoints` sockets that can reach `server`, each with its own source port, raising the limit on
/// open files as needed. For a server on loopback they are bound to loopback.
///
/// # Errors
/// If the process may not open that many files, or the kernel runs out of ports.
pub fn connect(server: SocketAddr, endpoints: usize) -> Result<ClientSockets, Error> {
    check_count(endpoints)?;
    sys::allow_open_files(endpoints as u64 + SPARE_FILES)?;
    let ip: IpAddr = match (server, server.ip().is_loopback()) {
        (SocketAddr::V4(_), true) => Ipv4Addr::LOCALHOST.into(),
        (SocketAddr::V4(_), false) => Ipv4Addr::UNSPECIFIED.into(),
        (SocketAddr::V6(_), true) => Ipv6Addr::LOCALHOST.into(),
        (SocketAddr::V6(_), false) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let epoll = Epoll::new()?;
    let open = |number: u16| {
        let socket = sys::udp_socket(server)?;
        socket.bind(&SocketAddr::new(ip, 0).into()).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => Error::OutOfPorts(number.into()),
            _ => Error::Io(error),
        })?;
        epoll.add(&socket, number)?;
        Ok(Endpoint::new(socket))
    };
    let sockets = (0..endpoints as u16).map(open).collect::<Result<_, Error>>()?;
    let bursts = Bursts::new(endpoints * BUFFERS_PER_ENDPOINT + BUFFERS_BESIDES);
    Ok(ClientSockets { endpoints: sockets, epoll, bursts })
}

/// Many clients' sockets as one port. A [`Flow`]'s endpoint chooses the socket.
pub struct ClientSockets {
    endpoints: Vec<Endpoint>,
    epoll: Epoll,
    bursts: Bursts,
}

impl ClientSockets {
    /// Gives new sockets `more` buffers, for datagrams that will be held back for long.
    #[must_use]
    pub fn with_more_buffers(self, more: usize) -> Self {
        Self {
            bursts: Bursts::new(self.endpoints.len() * BUFFERS_PER_ENDPOINT + BUFFERS_BESIDES + more),
            ..self
        }
    }

    /// The address that `endpoint` is bound to, if there is such an endpoint.
    pub fn local_addr(&self, endpoint: u16) -> Option<SocketAddr> {
        sys::local_address(&self.endpoints.get(usize::from(endpoint))?.socket).ok()
    }
}

impl Port for ClientSockets {
    type Packet = SocketPacket;

    fn receive(&mut self, _now: Duration, burst: &mut Vec<Received<SocketPacket>>) -> bool {
        let ready = self.epoll.ready();
        let share = BURST / ready.len().max(1);
        ready.fold(false, |worked, number| {
            self.bursts.receive(&mut self.endpoints, number, share, burst) | worked
        })
    }

    fn allocate(&mut self) -> Option<SocketPacket> {
        self.bursts.allocate()
    }

    fn send(&mut self, _now: Duration, packet: SocketPacket, length: usize, flow: &Flow) {
        self.bursts.send(&self.endpoints, packet, length, flow);
    }

    fn flush(&mut self, _now: Duration) {
        self.bursts.flush(&self.endpoints);
    }

    fn wait(&mut self, timeout: Duration) {
        sys::wait_readable(self.epoll.as_fd(), timeout);
    }

    fn home_worker(&self, _flow: &Flow) -> usize {
        0
    }

    fn counters(&self) -> PortCounters {
        self.bursts.counters
    }
}

impl fmt::Debug for ClientSockets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ClientSockets({} endpoints)", self.endpoints.len())
    }
}
