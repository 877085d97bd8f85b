//! Socket options, epoll, and the limit on open files.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use libc::c_int;
use rustix::event::{Timespec, epoll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};

use super::Error;
use crate::BURST;

/// For the options that neither `socket2` nor `rustix` has.
#[allow(unsafe_code)]
fn set_option(socket: &Socket, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    let size = size_of::<c_int>() as libc::socklen_t;
    // SAFETY: the pointer and size describe `value`, which the kernel only reads.
    let result =
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), size) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// An unbound, non-blocking UDP socket of `address`'s family, whose datagrams report the kernel's drops.
pub(super) fn udp_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    set_option(&socket, libc::SOL_SOCKET, libc::SO_RXQ_OVFL, 1)?;
    Ok(socket)
}

/// Sizes both buffers: past `net.core.rmem_max` and `wmem_max` with CAP_NET_ADMIN, else up to them.
pub(super) fn enlarge_buffers(socket: &Socket, bytes: c_int) -> io::Result<()> {
    for (forced, capped) in [(libc::SO_RCVBUFFORCE, libc::SO_RCVBUF), (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF)]
    {
        set_option(socket, libc::SOL_SOCKET, forced, bytes)
            .or_else(|_| set_option(socket, libc::SOL_SOCKET, capped, bytes))?;
    }
    Ok(())
}

/// Has each datagram say which of the machine's addresses it came to.
pub(super) fn report_destinations(socket: &Socket, address: SocketAddr) -> io::Result<()> {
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

/// Up to a burst of the endpoints in the epoll `set` that have something to read, without waiting.
pub(super) fn ready_endpoints(set: &OwnedFd) -> impl ExactSizeIterator<Item = u16> + use<> {
    let mut events =
        [epoll::Event { flags: epoll::EventFlags::empty(), data: epoll::EventData::new_u64(0) }; BURST];
    let count = epoll::wait(set, &mut events, Some(&Timespec::default())).unwrap_or(0);
    events.into_iter().take(count).map(|event| event.data.u64() as u16)
}
