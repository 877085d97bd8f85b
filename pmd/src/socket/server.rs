//! A server's sockets: one for each worker, all on one address.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use socket2::Socket;
use tickmesh_rss::Steering;

use super::mmsg::{Bursts, Endpoint};
use super::{Error, SocketPacket, check_count, sys};
use crate::{BURST, Flow, Port, PortCounters, Received};

/// The kernel charges about 1 kB for even a small datagram, and a busy tick may leave thousands waiting.
const KERNEL_BUFFER_BYTES: libc::c_int = 16 << 20;
/// Covers the packets that wait in rings to other workers.
const POOL_BUFFERS: usize = 8192;

/// Opens one port for each worker on `address`. The kernel spreads flows among them. Port 0 takes a free port.
///
/// # Errors
/// If the address is in use, even by another tickmesh server, or is not ours to bind.
pub fn listen(address: SocketAddr, workers: usize) -> Result<Vec<SocketPort>, Error> {
    check_count(workers)?;
    let steering = Arc::new(Steering::even(workers));
    let mut address = address;
    let mut ports = Vec::with_capacity(workers);
    for worker in 0..workers {
        let socket = sys::udp_socket(address)?;
        sys::enlarge_buffers(&socket, KERNEL_BUFFER_BYTES)?;
        if address.ip().is_unspecified() {
            sys::report_destinations(&socket, address)?;
        }
        // The first socket agrees to share only once it is bound. A second server's first socket
        // therefore fails, where it would otherwise join our group and take half of the clients.
        socket.set_reuse_port(worker > 0)?;
        bind(&socket, address)?;
        socket.set_reuse_port(workers > 1)?;
        address = sys::local_address(&socket)?;
        ports.push(SocketPort {
            endpoint: [Endpoint::new(socket)],
            bursts: Bursts::new(POOL_BUFFERS),
            address,
            steering: Arc::clone(&steering),
        });
    }
    Ok(ports)
}

fn bind(socket: &Socket, address: SocketAddr) -> Result<(), Error> {
    socket.bind(&address.into()).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => Error::InUse(address),
        io::ErrorKind::AddrNotAvailable => Error::NotLocal(address),
        io::ErrorKind::PermissionDenied => Error::Privileged(address),
        _ => Error::Io(error),
    })
}

/// One worker's socket. The kernel has a flow hash of its own, so a flow need not arrive at its home worker.
pub struct SocketPort {
    endpoint: [Endpoint; 1],
    bursts: Bursts,
    address: SocketAddr,
    steering: Arc<Steering>,
}

impl SocketPort {
    /// The address that it is bound to, with the port that the kernel chose if it was asked to.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }
}

impl Port for SocketPort {
    type Packet = SocketPacket;

    fn receive(&mut self, _now: Duration, burst: &mut Vec<Received<SocketPacket>>) -> bool {
        self.bursts.receive(&mut self.endpoint, 0, BURST, burst)
    }

    fn allocate(&mut self) -> Option<SocketPacket> {
        self.bursts.allocate()
    }

    fn send(&mut self, _now: Duration, packet: SocketPacket, length: usize, flow: &Flow) {
        self.bursts.send(&self.endpoint, packet, length, flow);
    }

    fn flush(&mut self, _now: Duration) {
        self.bursts.flush(&self.endpoint);
    }

    fn wait(&mut self, timeout: Duration) {
        sys::wait_readable(self.endpoint[0].socket.as_fd(), timeout);
    }

    fn home_worker(&self, flow: &Flow) -> usize {
        let local = SocketAddr::new(flow.local.unwrap_or(self.address.ip()), self.address.port());
        self.steering.queue(flow.remote, local)
    }

    fn counters(&self) -> PortCounters {
        self.bursts.counters
    }
}

impl fmt::Debug for SocketPort {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "SocketPort({})", self.address)
    }
}
