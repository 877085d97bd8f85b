//! Sockets on Windows and macOS: one that all workers share, and a system call for each datagram.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use arrayvec::ArrayVec;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{Domain, Type};

use super::{Endpoint, Error, KERNEL_BUFFER_BYTES, SocketPacket, SocketPort};
use crate::{BURST, DropReason, Flow, MAX_PAYLOAD, Packet, Received};

pub(super) const LISTS_SOCKETS: &str = if cfg!(windows) { "netstat -ano" } else { "lsof -i udp" };
pub(super) const LISTS_ADDRESSES: &str = if cfg!(windows) { "ipconfig" } else { "ifconfig" };
pub(super) const WIDENS_PORT_RANGE: &str = match cfg!(windows) {
    true => "netsh int ipv4 set dynamicport udp start=1025 num=64511",
    false => "sudo sysctl net.inet.ip.portrange.first=1024",
};
pub(super) const FORBIDDEN_PORT_REMEDY: &str = "the system reserves that port, so choose another";

/// Winsock fails with this where other systems cut a datagram to the buffer's size.
const WSAEMSGSIZE: i32 = 10_040;
/// The sockets in one `poll`. A list of that size fits on the stack.
const POLL_SOCKETS: usize = 256;
/// The longest sleep of more bots than one `poll` watches.
const NAP: Duration = Duration::from_millis(1);

pub(super) struct Socket {
    inner: UdpSocket,
    /// Only the first worker reads a server's socket, so that a client's datagrams stay in order.
    is_read: bool,
}

impl From<socket2::Socket> for Socket {
    fn from(socket: socket2::Socket) -> Self {
        Self { inner: socket.into(), is_read: true }
    }
}

impl Socket {
    /// These systems' caps are enough for the one worker that reads.
    pub fn capped_buffer(&self) -> Option<usize> {
        None
    }
}

/// An unbound, non-blocking UDP socket of `address`'s family.
pub(super) fn udp_socket(address: SocketAddr) -> io::Result<socket2::Socket> {
    crate::cpu::request_fine_timers();
    let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket.set_nonblocking(true).map(|()| socket)
}

/// One socket on `address`, with a handle for each worker. An IPv6 wildcard also takes IPv4, unless the server
/// `has_both` addresses.
pub(super) fn bind_group(address: SocketAddr, workers: usize, has_both: bool) -> io::Result<Vec<Endpoint>> {
    let socket = udp_socket(address)?;
    // macOS refuses a size over its cap.
    for set_size in [socket2::Socket::set_recv_buffer_size, socket2::Socket::set_send_buffer_size] {
        _ = (0..8).any(|halvings| set_size(&socket, KERNEL_BUFFER_BYTES >> halvings).is_ok());
    }
    if address.is_ipv6() {
        socket.set_only_v6(has_both)?;
    }
    socket.bind(&address.into())?;
    let share = |worker| {
        let mut endpoint = Endpoint::new(socket.try_clone()?)?;
        endpoint.socket.is_read = worker == 0;
        endpoint.socket.inner.set_nonblocking(true).map(|()| endpoint)
    };
    (0..workers).map(share).collect()
}

/// Windows has no limit on sockets.
#[cfg(windows)]
pub(super) fn allow_open_files(_needed: u64) -> Result<(), Error> {
    Ok(())
}

/// Raises the soft limit on open files, which macOS sets to 256.
#[cfg(unix)]
pub(super) fn allow_open_files(needed: u64) -> Result<(), Error> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let limit = getrlimit(Resource::Nofile);
    let Some(current) = limit.current.filter(|&current| current < needed) else { return Ok(()) };
    setrlimit(Resource::Nofile, Rlimit { current: Some(needed), ..limit })
        .map_err(|_| Error::FileLimit { needed, limit: limit.maximum.unwrap_or(current) })
}

fn poll_list(endpoints: &[Endpoint]) -> ArrayVec<PollFd<'_>, POLL_SOCKETS> {
    let read = endpoints.iter().filter(|it| it.socket.is_read).take(POLL_SOCKETS);
    read.map(|it| PollFd::new(&it.socket.inner, PollFlags::IN)).collect()
}

/// Sleeps until one of the first `endpoints` has something to read.
pub(super) fn wait(endpoints: &[Endpoint], timeout: Duration) {
    let mut sockets = poll_list(endpoints);
    if sockets.is_empty() {
        return std::thread::sleep(timeout);
    }
    // A timeout too long to express is no timeout, and an interruption only ends the sleep early.
    _ = poll(&mut sockets, Timespec::try_from(timeout).ok().as_ref());
}

/// The bots' sockets that the last poll found ready. All have their turn before the next poll, so none starves.
pub(super) struct PollSet(Vec<u16>);

impl PollSet {
    pub fn new(endpoints: &[Endpoint]) -> io::Result<Self> {
        Ok(Self(Vec::with_capacity(endpoints.len())))
    }

    /// Up to a burst of the endpoints that have something to read, without waiting.
    pub fn ready(&mut self, endpoints: &[Endpoint]) -> impl ExactSizeIterator<Item = u16> + use<> {
        if self.0.is_empty() {
            for (first, part) in (0..).step_by(POLL_SOCKETS).zip(endpoints.chunks(POLL_SOCKETS)) {
                let mut sockets = poll_list(part);
                _ = poll(&mut sockets, Some(&Timespec::default()));
                let ready = (first..).zip(&sockets).filter(|(_, socket)| !socket.revents().is_empty());
                self.0.extend(ready.map(|(number, _): (usize, _)| number as u16));
            }
        }
        self.0.drain(self.0.len().saturating_sub(BURST)..).collect::<ArrayVec<_, BURST>>().into_iter()
    }

    pub fn wait(&self, endpoints: &[Endpoint], timeout: Duration) {
        wait(endpoints, if endpoints.len() > POLL_SOCKETS { timeout.min(NAP) } else { timeout });
    }
}

impl SocketPort {
    /// Reads up to `most` datagrams from endpoint `number`, and returns whether there were any.
    /// With no buffer free they wait in the kernel.
    pub(super) fn receive_from(
        &mut self,
        number: u32,
        most: usize,
        burst: &mut Vec<Received<SocketPacket>>,
    ) -> bool {
        let socket = &self.endpoints[number as usize].socket;
        if !socket.is_read {
            return false;
        }
        // With a byte to spare, an oversized datagram is still too long when it is cut off.
        let (mut buffer, mut has_worked) = ([0; MAX_PAYLOAD + 1], false);
        for _ in 0..most {
            let Some(mut packet) = self.spare.pop().or_else(|| self.pool.take()) else { break };
            match socket.inner.recv_from(&mut buffer) {
                Ok((length @ ..=MAX_PAYLOAD, source)) => {
                    packet.length = length;
                    packet.payload_mut().copy_from_slice(&buffer[..length]);
                    self.counters.count_received(length);
                    burst.push(Received { flow: Flow::to(source, number), packet });
                }
                Ok(_) => self.counters.count_drop(DropReason::Oversized),
                Err(error) if error.raw_os_error() == Some(WSAEMSGSIZE) => {
                    self.counters.count_drop(DropReason::Oversized);
                }
                // Winsock reports here that an earlier datagram found its port closed, as when a player has crashed.
                Err(error) if error.kind() == ErrorKind::ConnectionReset => {}
                Err(error) => {
                    if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
                        self.counters.count_drop(DropReason::ReceiveError);
                    }
                    self.spare.push(packet);
                    break;
                }
            }
            has_worked = true;
        }
        has_worked
    }

    /// Sends what is queued for endpoint `number`.
    pub(super) fn send_from(&mut self, number: u32) {
        let socket = &self.endpoints[number as usize].socket.inner;
        for (packet, flow) in self.outgoing.iter().filter(|(_, flow)| flow.endpoint == number) {
            match socket.send_to(packet.payload(), flow.remote) {
                Ok(length) => self.counters.count_sent(length),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.counters.count_drop(DropReason::TxFull)
                }
                Err(_) => self.counters.count_drop(DropReason::SendError),
            }
        }
        self.outgoing.retain(|(_, flow)| flow.endpoint != number);
    }
}
