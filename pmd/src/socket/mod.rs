//! Ports on the kernel's UDP sockets: [`listen`] for a server, [`connect`] for bots.

mod clients;
mod mmsg;
mod packet;
mod server;
mod sys;

use std::io;
use std::net::SocketAddr;

pub use clients::{ClientSockets, connect};
pub use packet::SocketPacket;
pub use server::{SocketPort, listen};

/// Why sockets could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Another socket has the address.
    #[error("{0} is in use: stop the program that has it (`ss -ulpn` names it), or choose another port")]
    InUse(SocketAddr),
    /// No interface has the address.
    #[error("{0} is not an address of this machine: choose one that `ip address` shows, or 0.0.0.0")]
    NotLocal(SocketAddr),
    /// The port is privileged.
    #[error("no permission to listen on {0}: choose a port above 1023, or grant CAP_NET_BIND_SERVICE")]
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
        "the kernel ran out of source ports after {0} bots: widen the range with \
         `sudo sysctl net.ipv4.ip_local_port_range='1024 65535'`, or run fewer bots"
    )]
    OutOfPorts(usize),
    /// A count of workers or endpoints is out of range.
    #[error("cannot open {0} sockets: choose 1 to 65535")]
    Count(usize),
    /// Anything else that the kernel refused.
    #[error("cannot open a UDP socket: {0}")]
    Io(#[from] io::Error),
}

fn check_count(sockets: usize) -> Result<(), Error> {
    if (1..=usize::from(u16::MAX)).contains(&sockets) { Ok(()) } else { Err(Error::Count(sockets)) }
}
