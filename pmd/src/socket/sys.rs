//! The system calls that `socket2` does not wrap.
#![allow(unsafe_code)]

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use libc::c_int;
use socket2::{Domain, Socket, Type};

use super::Error;
use crate::BURST;

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn set_option(socket: &Socket, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    let size = size_of::<c_int>() as libc::socklen_t;
    // SAFETY: the pointer and size describe `value`, which the kernel only reads.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), size) })?;
    Ok(())
}

/// An unbound, non-blocking UDP socket of `address`'s family, whose datagrams report the kernel's drops.
pub(super) fn udp_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    set_option(&socket, libc::SOL_SOCKET, libc::SO_RXQ_OVFL, 1)?;
    Ok(socket)
}

pub(super) fn local_address(socket: &Socket) -> io::Result<SocketAddr> {
    socket.local_addr()?.as_socket().ok_or_else(|| io::ErrorKind::Unsupported.into())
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

/// Sleeps until `file` is readable, a signal comes or `timeout` passes. Unlike `poll`, it counts in nanoseconds.
pub(super) fn wait_readable(file: BorrowedFd<'_>, timeout: Duration) {
    let mut interest = libc::pollfd { fd: file.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let timeout = libc::timespec {
        tv_sec: timeout.as_secs().try_into().unwrap_or(libc::time_t::MAX),
        tv_nsec: timeout.subsec_nanos().into(),
    };
    // SAFETY: both pointers are to live values, and a null signal mask is allowed.
    unsafe { libc::ppoll(&mut interest, 1, &timeout, std::ptr::null()) };
}

/// Raises the soft limit on open files to the hard one, and that too if it is short and we may.
pub(super) fn allow_open_files(needed: u64) -> Result<(), Error> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a live rlimit, which is all that the call writes.
    check(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) })?;
    let most = limit.rlim_max.max(needed);
    // SAFETY: the call only reads the rlimit.
    let raised =
        unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: most, rlim_max: most }) };
    if raised == 0 || limit.rlim_cur >= needed {
        Ok(())
    } else {
        Err(Error::FileLimit { needed, limit: limit.rlim_max })
    }
}

/// A level-triggered epoll set. The kernel rotates its ready list, so no socket starves.
pub(super) struct Epoll(OwnedFd);

impl Epoll {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it returns.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(check(libc::epoll_create1(libc::EPOLL_CLOEXEC))?) }))
    }

    pub fn add(&self, socket: &Socket, endpoint: u16) -> io::Result<()> {
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: endpoint.into() };
        // SAFETY: `event` is live, and both descriptors are open.
        check(unsafe {
            libc::epoll_ctl(self.0.as_raw_fd(), libc::EPOLL_CTL_ADD, socket.as_raw_fd(), &mut event)
        })?;
        Ok(())
    }

    /// Up to a burst of the endpoints that have something to read, without waiting.
    pub fn ready(&self) -> impl ExactSizeIterator<Item = u16> + use<> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; BURST];
        // SAFETY: the kernel writes at most the `BURST` events that the array holds.
        let count = unsafe { libc::epoll_wait(self.0.as_raw_fd(), events.as_mut_ptr(), BURST as c_int, 0) };
        events.into_iter().take(count.max(0) as usize).map(|event| event.u64 as u16)
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
