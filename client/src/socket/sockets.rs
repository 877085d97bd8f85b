//! A client's sockets, which outlast what happens to a phone: a suspended app, and a network with only IPv6.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// How long every send must have failed before the sockets are opened anew.
const PATIENCE: Duration = Duration::from_millis(250);
/// A network with NAT64 answers for this name with addresses under its prefix (RFC 7050).
const NAT64_NAME: &str = "ipv4only.arpa:0";

/// The first 96 bits of the addresses at which NAT64 offers the hosts of IPv4.
type Prefix = [u8; 12];

pub(super) struct Sockets {
    /// For IPv4 and IPv6, since a token may list servers of both and not every system has dual-stack sockets.
    sockets: [io::Result<UdpSocket>; 2],
    servers: Vec<SocketAddr>,
    /// For each version of the servers' addresses, since when no send has succeeded.
    failing_since: [Option<Duration>; 2],
    nat64: Option<Prefix>,
    /// A name's lookup blocks, so it has a thread.
    lookup: Option<JoinHandle<Option<Prefix>>>,
}

impl Sockets {
    /// Fails if there is no socket for any of `servers`.
    pub fn open(servers: &[SocketAddr]) -> io::Result<Self> {
        let sockets = [0, 1].map(|wanted| open(servers.iter().filter(|&&it| family(it) == wanted)));
        let first = servers[0];
        if let (Err(error), Err(_)) = (&sockets[family(first)], &sockets[1 - family(first)]) {
            return Err(io::Error::new(error.kind(), format!("cannot open a socket for {first}: {error}")));
        }
        Ok(Self { sockets, servers: servers.to_vec(), failing_since: [None; 2], nat64: None, lookup: None })
    }

    pub fn iter(&self) -> impl Iterator<Item = &UdpSocket> {
        self.sockets.iter().flatten()
    }

    /// The server's own address, for a datagram that came `from` there.
    pub fn server_at(&self, from: SocketAddr) -> SocketAddr {
        match (from.ip(), self.nat64) {
            (IpAddr::V6(ip), Some(prefix)) if ip.octets().starts_with(&prefix) => {
                (Ipv4Addr::from_bits(ip.to_bits() as u32), from.port()).into()
            }
            _ => from,
        }
    }

    pub fn send(&mut self, now: Duration, datagram: &[u8], server: SocketAddr) -> io::Result<()> {
        if let Some(lookup) = self.lookup.take_if(|lookup| lookup.is_finished()) {
            self.nat64 = lookup.join().ok().flatten();
            if self.nat64.is_some() && self.sockets[1].is_err() {
                self.reopen(self.route_to(server));
            }
        }
        let to = self.route_to(server);
        let sent = match &self.sockets[family(to)] {
            Ok(socket) => socket.send_to(datagram, to),
            Err(unopened) => Err(io::Error::new(unopened.kind(), unopened.to_string())),
        };
        let failing_since = &mut self.failing_since[family(server)];
        match &sent {
            Ok(_) => *failing_since = None,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) if now >= *failing_since.get_or_insert(now) + PATIENCE => {
                *failing_since = Some(now);
                self.reopen(to);
                if server.is_ipv4() && error.kind() == ErrorKind::NetworkUnreachable && self.lookup.is_none()
                {
                    // The network has changed, so the last prefix may be wrong.
                    self.nat64 = None;
                    self.lookup = thread::Builder::new().spawn(find_nat64).ok();
                }
            }
            Err(_) => {}
        }
        sent.map(drop)
    }

    fn route_to(&self, server: SocketAddr) -> SocketAddr {
        let (IpAddr::V4(ip), Some(prefix)) = (server.ip(), self.nat64) else { return server };
        let mut octets = ip.to_ipv6_mapped().octets();
        octets[..prefix.len()].copy_from_slice(&prefix);
        (octets, server.port()).into()
    }

    /// The server moves the session to the new socket's port once that has answered its challenge.
    fn reopen(&mut self, to: SocketAddr) {
        self.sockets[family(to)] =
            open(self.servers.iter().filter(|&&it| family(it) == family(to)).chain([&to]));
    }
}

fn find_nat64() -> Option<Prefix> {
    NAT64_NAME.to_socket_addrs().ok()?.find_map(|address| match address.ip() {
        IpAddr::V6(ip) if ip.octets().ends_with(&[192, 0, 0, 170]) => ip.octets().first_chunk().copied(),
        _ => None,
    })
}

fn family(address: SocketAddr) -> usize {
    address.is_ipv6().into()
}

/// A socket for `servers` of one family. For local ones it stays on loopback, where no firewall asks about it.
fn open<'a>(servers: impl Iterator<Item = &'a SocketAddr>) -> io::Result<UdpSocket> {
    let farthest = servers.map(SocketAddr::ip).min_by_key(IpAddr::is_loopback);
    let local: IpAddr = match farthest.ok_or(ErrorKind::AddrNotAvailable)? {
        IpAddr::V4(server) if server.is_loopback() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(server) if server.is_loopback() => Ipv6Addr::LOCALHOST.into(),
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((local, 0))?;
    socket.set_nonblocking(true).map(|()| socket)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::{Shutdown, TcpStream};
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn a_socket_that_the_system_has_shut_is_replaced() {
        let server = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        let mut sockets = Sockets::open(&[address]).unwrap();
        // Sends now fail with EPIPE, as they do on iOS after the app was suspended.
        let own = OwnedFd::from(sockets.iter().next().unwrap().try_clone().unwrap());
        _ = TcpStream::from(own).shutdown(Shutdown::Write);
        let sent =
            [0, 200, 300, 310].map(|ms| sockets.send(Duration::from_millis(ms), b"x", address).is_ok());
        assert_eq!(sent, [false, false, false, true]);
        assert_eq!(server.recv(&mut [0; 8]).unwrap(), 1);
    }
}
