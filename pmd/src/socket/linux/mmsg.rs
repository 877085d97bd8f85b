//! The message headers of `recvmmsg` and `sendmmsg`.
#![allow(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::{mem, ptr};

use libc::{c_int, c_uint};
use socket2::SockAddr;

use crate::Flow;

/// Room for a drop count and an IPv6 packet-info message, aligned as `cmsghdr` needs.
type Control = [u64; 8];

/// What a message header points to, besides the payload.
pub(super) struct Envelope {
    /// Large enough for either family.
    address: libc::sockaddr_in6,
    vector: libc::iovec,
    control: Control,
}

impl Envelope {
    pub fn around(payload: &mut [u8]) -> Self {
        let vector = libc::iovec { iov_base: payload.as_mut_ptr().cast(), iov_len: payload.len() };
        // SAFETY: a socket address is plain integers, for which zero is valid.
        Self { address: unsafe { mem::zeroed() }, vector, control: Control::default() }
    }

    /// A header that points into `self`, which must not move while it is in use.
    pub fn header(&mut self) -> libc::mmsghdr {
        // SAFETY: the header is integers and raw pointers, for which zero is valid.
        let mut header: libc::mmsghdr = unsafe { mem::zeroed() };
        header.msg_hdr.msg_name = (&raw mut self.address).cast();
        header.msg_hdr.msg_namelen = size_of::<libc::sockaddr_in6>() as _;
        header.msg_hdr.msg_iov = &raw mut self.vector;
        header.msg_hdr.msg_iovlen = 1;
        header.msg_hdr.msg_control = self.control.as_mut_ptr().cast();
        header.msg_hdr.msg_controllen = size_of::<Control>() as _;
        header
    }

    /// A header that sends the payload along `flow`.
    pub fn header_to(&mut self, flow: &Flow) -> libc::mmsghdr {
        let remote = SockAddr::from(flow.remote);
        // SAFETY: an IPv4 or IPv6 address is no longer than a `sockaddr_in6`.
        unsafe {
            ptr::copy_nonoverlapping(
                remote.as_ptr().cast::<u8>(),
                (&raw mut self.address).cast(),
                remote.len() as _,
            );
        }
        let control_length = match flow.local {
            None => 0,
            Some(IpAddr::V4(local)) => {
                let source = libc::in_addr { s_addr: local.to_bits().to_be() };
                let info = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: source, ipi_addr: source };
                self.write_control(libc::IPPROTO_IP, libc::IP_PKTINFO, info)
            }
            Some(IpAddr::V6(local)) => {
                let source = libc::in6_addr { s6_addr: local.octets() };
                let info = libc::in6_pktinfo { ipi6_addr: source, ipi6_ifindex: 0 };
                self.write_control(libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, info)
            }
        };
        let mut header = self.header();
        header.msg_hdr.msg_namelen = remote.len();
        header.msg_hdr.msg_controllen = control_length as _;
        header
    }

    /// Writes the only control message, and returns the room that it takes.
    fn write_control<T>(&mut self, level: c_int, kind: c_int, data: T) -> c_uint {
        const { assert!(size_of::<libc::cmsghdr>() + size_of::<T>() <= size_of::<Control>()) };
        let message = self.control.as_mut_ptr().cast::<libc::cmsghdr>();
        // SAFETY: the buffer is initialised, aligned for the header, and holds it and the data, as asserted.
        unsafe {
            (*message).cmsg_level = level;
            (*message).cmsg_type = kind;
            (*message).cmsg_len = libc::CMSG_LEN(size_of::<T>() as _) as _;
            libc::CMSG_DATA(message).cast::<T>().write_unaligned(data);
            libc::CMSG_SPACE(size_of::<T>() as _)
        }
    }

    /// The sender. A dual-stack socket's IPv4 peers come out as plain IPv4.
    pub fn source(&self) -> SocketAddr {
        let six = &self.address;
        let port = u16::from_be(six.sin6_port);
        if c_int::from(six.sin6_family) == libc::AF_INET {
            // SAFETY: the family says that this is a `sockaddr_in`, which is smaller and no more aligned.
            let four = unsafe { ptr::from_ref(six).cast::<libc::sockaddr_in>().read() };
            return (Ipv4Addr::from_bits(u32::from_be(four.sin_addr.s_addr)), port).into();
        }
        match Ipv6Addr::from(six.sin6_addr.s6_addr).to_canonical() {
            IpAddr::V4(ip) => (ip, port).into(),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, six.sin6_scope_id).into(),
        }
    }
}

/// The local address and the kernel's running drop count, where a datagram came with them.
///
/// # Safety
/// The kernel has just filled `header`, and its control buffer is live.
pub(super) unsafe fn read_control(header: &libc::msghdr) -> (Option<IpAddr>, Option<u32>) {
    let (mut local, mut drops) = (None, None);
    // SAFETY: the macros stay within what the kernel wrote. `Control` has room for every message that we
    // ask for, so none is cut short, and each is read as the type that its level and kind name.
    unsafe {
        let mut message = libc::CMSG_FIRSTHDR(header);
        while !message.is_null() {
            let data = libc::CMSG_DATA(message);
            match ((*message).cmsg_level, (*message).cmsg_type) {
                (libc::SOL_SOCKET, libc::SO_RXQ_OVFL) => drops = Some(data.cast::<u32>().read_unaligned()),
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                    let info = data.cast::<libc::in_pktinfo>().read_unaligned();
                    local = Some(Ipv4Addr::from_bits(u32::from_be(info.ipi_spec_dst.s_addr)).into());
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    let info = data.cast::<libc::in6_pktinfo>().read_unaligned();
                    local = Some(Ipv6Addr::from(info.ipi6_addr.s6_addr).to_canonical());
                }
                _ => {}
            }
            message = libc::CMSG_NXTHDR(header, message);
        }
    }
    (local, drops)
}
