//! Linux's sockets: one for each worker, bursts by `recvmmsg` and `sendmmsg`, and epoll for the bots.

mod burst;
mod mmsg;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use arrayvec::ArrayVec;
use libc::c_int;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Type};

use super::{Endpoint, Error, KERNEL_BUFFER_BYTES};
use crate::BURST;

pub(super) const LISTS_SOCKETS: &str = "ss -ulpn";
pub(super) const LISTS_ADDRESSES: &str = "ip address";
pub(super) const WIDENS_PORT_RANGE: &str = "sudo sysctl net.ipv4.ip_local_port_range='1024 65535'";
pub(super) const FORBIDDEN_PORT_REMEDY: &str = "choose a port above 1023, or grant CAP_NET_BIND_SERVICE";

pub(super) struct Socket {
    inner: socket2::Socket,
    /// The kernel's drop count when we last saw it.
    kernel_drops: u32,
}

impl From<socket2::Socket> for Socket {
    fn from(inner: socket2::Socket) -> Self {
        Self { inner, kernel_drops: 0 }
    }
}

impl Socket {
    pub fn capped_buffer(&self) -> Option<usize> {
        // The kernel reports twice what it was asked for.
        let bytes = self.inner.recv_buffer_size().ok()?.min(self.inner.send_buffer_size().ok()?) / 2;
        (bytes < KERNEL_BUFFER_BYTES).then_some(bytes)
    }
}

/// A socket on `address` for each worker. An IPv6 wildcard also takes IPv4, unless the server `has_both` addresses.
pub(super) fn bind_group(
    mut address: SocketAddr,
    workers: usize,
    has_both: bool,
) -> io::Result<Vec<Endpoint>> {
    let open = |worker| {
        let socket = udp_socket(address)?;
        enlarge_buffers(&socket, KERNEL_BUFFER_BYTES as c_int)?;
        if address.ip().is_unspecified() {
            report_destinations(&socket, address)?;
        }
        if address.is_ipv6() && has_both {
            socket.set_only_v6(true)?;
        }
        // The first socket agrees to share only once it is bound. A second server's first socket
        // therefore fails, where it would otherwise join our group and take half of the clients.
        socket.set_reuse_port(worker > 0)?;
        socket.bind(&address.into())?;
        socket.set_reuse_port(workers > 1)?;
        Endpoint::new(socket).inspect(|endpoint| address = endpoint.address)
    };
    (0..workers).map(open).collect()
}

/// For the options that neither `socket2` nor `rustix` has.
#[allow(unsafe_code)]
fn set_option(socket: &socket2::Socket, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    let size = size_of::<c_int>() as libc::socklen_t;
    // SAFETY: the pointer and size describe `value`, which the kernel only reads.
    let result =
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), size) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// An unbound, non-blocking UDP socket of `address`'s family, whose datagrams report the kernel's drops.
pub(super) fn udp_socket(address: SocketAddr) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    set_option(&socket, libc::SOL_SOCKET, libc::SO_RXQ_OVFL, 1)?;
    Ok(socket)
}

/// Sizes both buffers: past `net.core.rmem_max` and `wmem_max` with CAP_NET_ADMIN, else up to them.
fn enlarge_buffers(socket: &socket2::Socket, bytes: c_int) -> io::Result<()> {
    for (forced, capped) in [(libc::SO_RCVBUFFORCE, libc::SO_RCVBUF), (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF)]
    {
        set_option(socket, libc::SOL_SOCKET, forced, bytes)
            .or_else(|_| set_option(socket, libc::SOL_SOCKET, capped, bytes))?;
    }
    Ok(())
}

/// Has each datagram say which of the machine's addresses it came to.
fn report_destinations(socket: &socket2::Socket, address: SocketAddr) -> io::Result<()> {
    match address {
        SocketAddr::V4(_) => set_option(socket, libc::IPPROTO_IP, libc::IP_PKTINFO, 1),
        SocketAddr::V6(_) => set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, 1),
    }
}

/// Raises the soft limit on open files to the hard one, and that too if it is short and we may.
pub(super) fn allow_open_files(needed: u64) -> Result<(), Error> {
    let limit = getrlimit(Resource::Nofile);
    let most = limit.maximum.map(|most| most.max(needed));
    let is_raised = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).is_ok();
    if is_raised || limit.current.is_none_or(|current| current >= needed) {
        Ok(())
    } else {
        Err(Error::FileLimit { needed, limit: limit.maximum.unwrap_or(u64::MAX) })
    }
}

/// Sleeps until one of a server's `endpoints` has something to read.
pub(super) fn wait(endpoints: &[Endpoint], timeout: Duration) {
    let mut files: ArrayVec<_, 2> =
        endpoints.iter().map(|it| PollFd::new(&it.socket.inner, PollFlags::IN)).collect();
    wait_for(&mut files, timeout);
}

fn wait_for(files: &mut [PollFd], timeout: Duration) {
    // A timeout too long to express is no timeout, and an interruption only ends the sleep early.
    _ = poll(files, Timespec::try_from(timeout).ok().as_ref());
}

/// The bots' sockets, in a level-triggered epoll set. The kernel rotates its ready list, so none starves.
pub(super) struct PollSet(OwnedFd);

impl PollSet {
    pub fn new(endpoints: &[Endpoint]) -> io::Result<Self> {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for (number, endpoint) in (0..).zip(endpoints) {
            epoll::add(
                &set,
                &endpoint.socket.inner,
                epoll::EventData::new_u64(number),
                epoll::EventFlags::IN,
            )?;
        }
        Ok(Self(set))
    }

    /// Up to a burst of the endpoints that have something to read, without waiting.
    pub fn ready(&mut self, _: &[Endpoint]) -> impl ExactSizeIterator<Item = u16> + use<> {
        let mut events =
            [epoll::Event { flags: epoll::EventFlags::empty(), data: epoll::EventData::new_u64(0) }; BURST];
        let count = epoll::wait(&self.0, &mut events, Some(&Timespec::default())).unwrap_or(0);
        events.into_iter().take(count).map(|event| event.data.u64() as u16)
    }

    pub fn wait(&self, _: &[Endpoint], timeout: Duration) {
        wait_for(&mut [PollFd::new(&self.0, PollFlags::IN)], timeout);
    }
}
