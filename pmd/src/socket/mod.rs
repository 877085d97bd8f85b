//! Ports on the kernel's UDP sockets: [`listen`] for a server, [`connect`] for bots.

#[cfg(target_os = "linux")]
mod linux;
mod port;
#[cfg(not(target_os = "linux"))]
mod portable;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

#[cfg(target_os = "linux")]
use linux as system;
pub use port::SocketPort;
use port::{Endpoint, Role};
#[cfg(not(target_os = "linux"))]
use portable as system;
use system::PollSet;
use tickmesh_rss::Steering;

use crate::pool::FixedPool;
pub use crate::pool::SocketPacket;

/// The kernel charges about 1 kB for even a small datagram, and a busy tick may leave thousands waiting.
const KERNEL_BUFFER_BYTES: usize = 16 << 20;
/// The most for one worker, which covers those that wait in rings. All workers together start with so many.
const SERVER_BUFFERS: usize = 8192;
/// Covers 150 ms of a bot's traffic at 30 Hz each way, held by [`Impaired`](crate::Impaired).
const BUFFERS_PER_CLIENT: usize = 6;
const CLIENT_BUFFERS_BESIDES: usize = 2048;
/// Open files that the bots leave for the rest of the process.
const SPARE_FILES: u64 = 256;

/// Why sockets could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Another socket has the address.
    #[error("{0} is in use: stop the program that has it (`{tool}` names it), or choose another port", tool = system::LISTS_SOCKETS)]
    InUse(SocketAddr),
    /// No interface has the address.
    #[error("{0} is not an address of this machine: choose one that `{tool}` shows, or 0.0.0.0", tool = system::LISTS_ADDRESSES)]
    NotLocal(SocketAddr),
    /// The port is privileged.
    #[error("no permission to listen on {0}: {remedy}", remedy = system::FORBIDDEN_PORT_REMEDY)]
    Privileged(SocketAddr),
    /// The hard limit on open files is too low.
    #[error(
        "the bots need {needed} open files and the hard limit is {limit}: \
         raise it with `sudo prlimit --pid $$ --nofile={needed}`, or run fewer bots"
    )]
    FileLimit {
        /// One for each bot, and some to spare.
        needed: u64,
        /// What the process may have.
        limit: u64,
    },
    /// The kernel has no source port left.
    #[error(
        "the kernel ran out of source ports after {0} bots: widen the range with `{tool}`, or run fewer bots",
        tool = system::WIDENS_PORT_RANGE
    )]
    OutOfPorts(usize),
    /// A count of workers or endpoints is out of range.
    #[error("cannot open {0} sockets: choose 1 to 65535")]
    Count(usize),
    /// Anything else that the kernel refused.
    #[error("cannot open a UDP socket: {0}")]
    Io(#[from] io::Error),
}

/// Opens one port for each worker on `address`. Port 0 takes a free port.
///
/// Linux spreads flows among the ports. On other systems the first port receives them all.
///
/// # Errors
/// If the address is in use, even by another tickmesh server, or is not ours to bind.
pub fn listen(address: SocketAddr, workers: usize) -> Result<Vec<SocketPort>, Error> {
    listen_on_all(&[address], workers)
}

/// The same on one address, or one for each version of IP, which are each port's endpoints.
///
/// # Errors
/// The same.
///
/// # Panics
/// Unless there are one or two addresses.
pub fn listen_on_all(addresses: &[SocketAddr], workers: usize) -> Result<Vec<SocketPort>, Error> {
    check_count(workers)?;
    assert!(matches!(addresses.len(), 1 | 2), "one address for each version of IP");
    let mut endpoints: Vec<Vec<_>> = (0..workers).map(|_| Vec::new()).collect();
    for &address in addresses {
        let group = system::bind_group(address, workers, addresses.len() > 1).map_err(|error| match error
            .kind()
        {
            ErrorKind::AddrInUse => Error::InUse(address),
            ErrorKind::AddrNotAvailable => Error::NotLocal(address),
            ErrorKind::PermissionDenied => Error::Privileged(address),
            _ => Error::Io(error),
        })?;
        endpoints.iter_mut().zip(group).for_each(|(own, endpoint)| own.push(endpoint));
    }
    let steering = Arc::new(Steering::even(workers));
    let port = |endpoints| {
        let pool = FixedPool::new(SERVER_BUFFERS / workers, SERVER_BUFFERS);
        SocketPort::new(endpoints, Role::Server { steering: Arc::clone(&steering) }, pool)
    };
    Ok(endpoints.into_iter().map(port).collect())
}

/// Opens `endpoints` sockets that can reach `server`, so that each bot is a flow with its own source port. Raises
/// the limit on open files as needed. For a server on loopback they are bound to loopback.
///
/// # Errors
/// If the process may not open that many files, or the kernel runs out of ports.
pub fn connect(server: SocketAddr, endpoints: usize) -> Result<SocketPort, Error> {
    check_count(endpoints)?;
    system::allow_open_files(endpoints as u64 + SPARE_FILES)?;
    let ip: IpAddr = match (server, server.ip().is_loopback()) {
        (SocketAddr::V4(_), true) => Ipv4Addr::LOCALHOST.into(),
        (SocketAddr::V4(_), false) => Ipv4Addr::UNSPECIFIED.into(),
        (SocketAddr::V6(_), true) => Ipv6Addr::LOCALHOST.into(),
        (SocketAddr::V6(_), false) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let open = |number: usize| {
        let socket = system::udp_socket(server)?;
        socket.bind(&SocketAddr::new(ip, 0).into()).map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => Error::OutOfPorts(number),
            _ => Error::Io(error),
        })?;
        Ok(Endpoint::new(socket)?)
    };
    let sockets: Vec<_> = (0..endpoints).map(open).collect::<Result<_, Error>>()?;
    let set = PollSet::new(&sockets)?;
    let buffers = endpoints * BUFFERS_PER_CLIENT + CLIENT_BUFFERS_BESIDES;
    Ok(SocketPort::new(sockets, Role::Clients { set }, FixedPool::new(buffers, buffers)))
}

fn check_count(sockets: usize) -> Result<(), Error> {
    if (1..=usize::from(u16::MAX)).contains(&sockets) { Ok(()) } else { Err(Error::Count(sockets)) }
}
