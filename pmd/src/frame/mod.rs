//! Ethernet, VLAN tags, IPv4, IPv6, ARP, neighbour discovery, ping and UDP, read and written in place.
//! It needs no DPDK.
//!
//! ```text
//! | Ethernet 14 | VLAN tag 0 or 4 | IPv4 20 or IPv6 40 | UDP 8 | payload, up to 1,472 or 1,452 |
//! ```

mod arp;
mod checksum;
pub(crate) mod ethernet;
mod icmp;
mod ipv4;
mod ipv6;
mod ndp;
mod plain;
pub(crate) mod udp;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;

use arrayvec::ArrayVec;
pub use checksum::Sum;
use ethernet::Envelope;
pub use ethernet::Mac;
pub use plain::Plain;
use zerocopy::{Immutable, IntoBytes};

use crate::{DropReason, Flow};

/// The fewest bytes before a datagram's payload: those of untagged IPv4.
pub const HEADERS: usize = size_of::<plain::Headers>();

/// By how much the header of IPv6 is longer than that of IPv4.
pub const IPV6_EXTRA: usize = size_of::<ipv6::Header>() - size_of::<ipv4::Header>();

/// The longest IP packet that we send.
const MTU: usize = 1500;

/// A whole frame of ARP, neighbour discovery or multicast membership.
pub type ControlFrame = ArrayVec<u8, 96>;

/// Who sees to a frame's IPv4 and UDP checksums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksums {
    /// We compute them.
    Software,
    /// The device has found them good, or will fill them in.
    Device,
}

/// What a frame for us turned out to be. Ranges are within the frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inbound {
    /// A datagram for one of our endpoints.
    Datagram {
        /// Who sent it.
        flow: Flow,
        /// Its payload, which starts no earlier than [`Interface::headers`].
        payload: Range<usize>,
    },
    /// An ARP request, a neighbour solicitation or a multicast query, and this is our answer.
    Question(ControlFrame),
    /// A ping. The range now holds the reply.
    PingAnswer(Range<usize>),
    /// An ARP reply or a neighbour advertisement: this address is at this MAC.
    Neighbour(IpAddr, Mac),
}

/// Our place on an Ethernet: one MAC, one VLAN, one IP address and a run of UDP ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Our Ethernet address.
    pub mac: Mac,
    /// The id that all our frames are tagged with.
    pub vlan: Option<u16>,
    /// Our IP address, and endpoint 0's UDP port.
    pub address: SocketAddr,
    /// How many consecutive UDP ports are ours.
    pub endpoints: u16,
}

impl Interface {
    /// Reads a frame. A ping's reply is written over it.
    ///
    /// # Errors
    /// Why the frame is to be dropped.
    #[inline]
    pub fn accept(&self, frame: &mut [u8], checksums: Checksums) -> Result<Inbound, DropReason> {
        let whole = frame.len();
        let (link, packet) = Envelope::parse(frame)?;
        if link.vlan != self.vlan {
            return Err(DropReason::WrongVlan);
        }
        let start = whole - packet.len();
        match (link.ether_type, self.address.ip()) {
            (ethernet::IPV4, IpAddr::V4(ours)) => self.accept_ipv4(ours, link, frame, start, checksums),
            (ethernet::IPV6, IpAddr::V6(ours)) => self.accept_ipv6(ours, link, frame, start, checksums),
            (ethernet::ARP, IpAddr::V4(ours)) => arp::accept(self, ours, link, packet),
            _ => Err(DropReason::UnsupportedProtocol),
        }
    }

    /// The bytes before the payload of a datagram that we send.
    #[inline]
    pub fn headers(&self) -> usize {
        let ip = if self.address.is_ipv4() { size_of::<ipv4::Header>() } else { size_of::<ipv6::Header>() };
        ethernet::length(self.vlan) + ip + size_of::<udp::Header>()
    }

    /// Writes the first [`headers`](Self::headers) bytes of `frame`, so that the rest of it goes along `flow`.
    ///
    /// # Errors
    /// If the flow's endpoint is not ours, its peer has the other IP version, or the frame is too short or too long.
    #[inline]
    pub fn write_datagram(
        &self,
        frame: &mut [u8],
        flow: &Flow,
        checksums: Checksums,
    ) -> Result<(), DropReason> {
        let ports = (self.ports().of(flow.endpoint).ok_or(DropReason::NoRoute)?, flow.remote.port());
        if frame.len() > ethernet::length(self.vlan) + MTU {
            return Err(DropReason::Oversized);
        }
        let (headers, payload) = frame.split_at_mut_checked(self.headers()).ok_or(DropReason::Truncated)?;
        let length = size_of::<udp::Header>() + payload.len();
        match (self.address.ip(), flow.remote.ip()) {
            (IpAddr::V4(ours), IpAddr::V4(theirs)) => {
                let mut ip = ipv4::Header::new(ours, theirs, udp::PROTOCOL, length);
                if checksums == Checksums::Software {
                    ip.fill_checksum();
                }
                let rest = put(self.envelope(flow.mac, ethernet::IPV4).write(headers), &ip);
                put(rest, &udp::Header::new(&ip, ports, payload, checksums));
            }
            (IpAddr::V6(ours), IpAddr::V6(theirs)) => {
                let ip = ipv6::Header::new(ours, theirs, udp::PROTOCOL, length);
                let rest = put(self.envelope(flow.mac, ethernet::IPV6).write(headers), &ip);
                put(rest, &udp::Header::new(&ip, ports, payload, checksums));
            }
            _ => return Err(DropReason::NoRoute),
        }
        Ok(())
    }

    /// A frame that asks who has `peer`, unless that has the other IP version.
    pub fn solicitation(&self, peer: IpAddr) -> Option<ControlFrame> {
        match (self.address.ip(), peer) {
            (IpAddr::V4(ours), IpAddr::V4(peer)) => Some(arp::request(self, ours, peer)),
            (IpAddr::V6(ours), IpAddr::V6(peer)) => Some(ndp::solicitation(self, ours, peer)),
            _ => None,
        }
    }

    /// The frames that tell switches and neighbours that our address is now here.
    pub fn announcements(&self) -> ArrayVec<ControlFrame, 2> {
        match self.address.ip() {
            IpAddr::V4(ours) => [arp::request(self, ours, ours)].into_iter().collect(),
            IpAddr::V6(ours) => ndp::announcements(self, ours).into(),
        }
    }

    /// The Ethernet groups that a device must let through, besides broadcasts.
    pub fn groups(&self) -> Option<[Mac; 2]> {
        let IpAddr::V6(ours) = self.address.ip() else { return None };
        Some([ipv6::ALL_NODES, ipv6::solicited_nodes(ours)].map(ipv6::group_mac))
    }

    /// The address of one of our endpoints.
    #[inline]
    pub fn endpoint(&self, endpoint: u32) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.address.ip(), self.ports().of(endpoint)?))
    }

    #[inline]
    fn accept_ipv4(
        &self,
        ours: Ipv4Addr,
        link: Envelope,
        frame: &mut [u8],
        start: usize,
        checksums: Checksums,
    ) -> Result<Inbound, DropReason> {
        if link.destination != self.mac {
            return Err(DropReason::WrongMac);
        }
        let (ip, message) = ipv4::Header::parse(&mut frame[start..], checksums)?;
        if ip.destination != ours.octets() {
            return Err(DropReason::WrongAddress);
        }
        if ip.source == ip.destination {
            return Err(DropReason::Malformed);
        }
        let (theirs, start) = (Ipv4Addr::from(ip.source), start + ip.length());
        match ip.protocol {
            udp::PROTOCOL => {
                Ok(datagram(link, theirs.into(), start, self.ports().accept(ip, message, checksums)?))
            }
            ipv4::ICMP => {
                icmp::ECHO_V4.answer(message, Sum::default())?;
                let (end, mut ip) =
                    (start + message.len(), ipv4::Header::new(ours, theirs, ipv4::ICMP, message.len()));
                ip.fill_checksum();
                Ok(self.ping_answer(link, &ip, frame, start..end))
            }
            _ => Err(DropReason::UnsupportedProtocol),
        }
    }

    #[inline]
    fn accept_ipv6(
        &self,
        ours: Ipv6Addr,
        link: Envelope,
        frame: &mut [u8],
        start: usize,
        checksums: Checksums,
    ) -> Result<Inbound, DropReason> {
        if link.destination != self.mac && !self.groups().is_some_and(|ours| ours.contains(&link.destination))
        {
            return Err(DropReason::WrongMac);
        }
        let (ip, protocol, message) = ipv6::Header::parse(&mut frame[start..])?;
        if protocol == ipv6::ICMP && ndp::covers(message) {
            return ndp::accept(self, ours, link, ip, message);
        }
        if link.destination != self.mac || ip.destination != ours.octets() {
            return Err(DropReason::WrongAddress);
        }
        let (theirs, end) = (Ipv6Addr::from(ip.source), start + ip.total_length());
        if theirs == ours || theirs.is_unspecified() {
            return Err(DropReason::Malformed);
        }
        let (start, length) = (end - message.len(), message.len());
        match protocol {
            udp::PROTOCOL => {
                Ok(datagram(link, theirs.into(), start, self.ports().accept(ip, message, checksums)?))
            }
            ipv6::ICMP => {
                icmp::ECHO_V6.answer(message, ip.pseudo_header(ipv6::ICMP, (length as u16).into()))?;
                let ip = ipv6::Header::new(ours, theirs, ipv6::ICMP, length);
                Ok(self.ping_answer(link, &ip, frame, start..end))
            }
            _ => Err(DropReason::UnsupportedProtocol),
        }
    }

    /// Writes headers before a reply's `message`. They have no options, so they fit where the question's were.
    fn ping_answer(
        &self,
        question: Envelope,
        ip: &(impl IntoBytes + Immutable),
        frame: &mut [u8],
        message: Range<usize>,
    ) -> Inbound {
        let start = message.start - size_of_val(ip) - ethernet::length(self.vlan);
        put(self.envelope(question.source, question.ether_type).write(&mut frame[start..]), ip);
        Inbound::PingAnswer(start..message.end)
    }

    fn control_frame(&self, destination: Mac, ether_type: u16, parts: &[&[u8]]) -> ControlFrame {
        let mut frame: ControlFrame = std::iter::repeat_n(0, ethernet::length(self.vlan)).collect();
        self.envelope(destination, ether_type).write(&mut frame);
        frame.extend(parts.iter().copied().flatten().copied());
        frame
    }

    #[inline]
    fn envelope(&self, destination: Mac, ether_type: u16) -> Envelope {
        Envelope { destination, source: self.mac, vlan: self.vlan, ether_type }
    }

    #[inline]
    fn ports(&self) -> udp::Ports {
        udp::Ports { first: self.address.port(), count: self.endpoints }
    }
}

/// The datagram whose UDP header is at `start`.
#[inline]
fn datagram(
    link: Envelope,
    peer: IpAddr,
    start: usize,
    (port, endpoint, length): (u16, u16, usize),
) -> Inbound {
    let start = start + size_of::<udp::Header>();
    let flow = Flow { mac: link.source, ..Flow::to((peer, port).into(), endpoint.into()) };
    Inbound::Datagram { flow, payload: start..start + length }
}

/// Fills the start of `bytes` with `header`, and returns the rest.
#[inline(always)]
fn put<'a>(bytes: &'a mut [u8], header: &(impl IntoBytes + Immutable)) -> &'a mut [u8] {
    let (place, rest) = bytes.split_at_mut(size_of_val(header));
    place.copy_from_slice(header.as_bytes());
    rest
}
