//! The sockets of one WebTransport address.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};

use socket2::{Domain, Socket, Type};

use crate::Error;

/// One tick's datagrams for a few thousand sessions. The kernel may grant less.
const KERNEL_BUFFER_BYTES: usize = 4 << 20;
const BACKLOG: i32 = 128;

/// Where clients look for the WebTransport of the server whose game address is `game`: on the next port.
///
/// # Errors
/// If the game has the last port.
pub fn default_address(game: SocketAddr) -> Result<SocketAddr, Error> {
    let mut address = game;
    address.set_port(game.port().checked_add(1).ok_or(Error::LastPort(game))?);
    Ok(address)
}

/// A UDP socket for QUIC and, for a development certificate's hash, a TCP socket on the same port.
#[derive(Debug)]
pub struct Listener {
    /// The address, with the port that the kernel chose if it was asked to.
    pub address: SocketAddr,
    pub(crate) quic: UdpSocket,
    pub(crate) hash: Option<TcpListener>,
}

impl Listener {
    /// Binds `address`. An IPv6 wildcard that `is_alone` takes IPv4 too.
    ///
    /// # Errors
    /// If the address is in use, or is not ours to bind.
    pub fn bind(address: SocketAddr, is_alone: bool, serves_hash: bool) -> Result<Self, Error> {
        let open = |kind: Type, address: SocketAddr| -> io::Result<Socket> {
            let socket = Socket::new(Domain::for_address(address), kind, None)?;
            socket.set_nonblocking(true)?;
            if address.is_ipv6() {
                socket.set_only_v6(!is_alone)?;
            }
            // A restarted server must not wait for its old TCP connections. Windows would let it take a live port.
            socket.set_reuse_address(kind == Type::STREAM && cfg!(unix))?;
            socket.bind(&address.into())?;
            Ok(socket)
        };
        let failed = |protocol, address| move |cause| Error::Bind { protocol, address, cause };
        let quic = open(Type::DGRAM, address).map_err(failed("UDP", address))?;
        // Some systems refuse a size over their limit. The default size then serves.
        _ = quic.set_recv_buffer_size(KERNEL_BUFFER_BYTES);
        _ = quic.set_send_buffer_size(KERNEL_BUFFER_BYTES);
        let quic = UdpSocket::from(quic);
        let address = quic.local_addr()?;
        let listen = || open(Type::STREAM, address).and_then(|it| it.listen(BACKLOG).map(|()| it.into()));
        Ok(Self {
            address,
            quic,
            hash: serves_hash.then(listen).transpose().map_err(failed("TCP", address))?,
        })
    }
}
