//! Claims on what two processes must not share, where the kernel would let them: a core, or a tap.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// A bound abstract socket. It needs no file or privilege, holds within one network namespace, and ends with its
/// process, even after `kill -9`.
#[derive(Debug)]
pub(crate) struct Claim {
    _socket: Option<UnixDatagram>,
}

impl Claim {
    /// `None` if another claim has `name`. A sandbox that forbids such sockets grants every claim.
    pub fn new(name: &str) -> Option<Self> {
        let address = SocketAddr::from_abstract_name(format!("tickmesh/{name}"));
        match address.and_then(|address| UnixDatagram::bind_addr(&address)) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => None,
            socket => Some(Self { _socket: socket.ok() }),
        }
    }
}
