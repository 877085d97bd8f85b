//! Ethernet, ARP, ping, IPv4 and UDP, read and written in place. It needs no DPDK.
//!
//! ```text
//! | Ethernet 14 | IPv4 20 | UDP 8 | payload, up to 1,472 |
//! ```

mod arp;
mod checksum;
mod ethernet;
mod icmp;
mod ipv4;
mod udp;

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::ops::Range;

pub use checksum::Sum;
pub use ethernet::Mac;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{DropReason, Flow, MAX_PAYLOAD};

/// The bytes before the payload of a datagram that we send, and at least those of one that we receive.
pub const HEADERS: usize = size_of::<DatagramHeaders>();

/// The length of an ARP frame, before the link pads it.
pub const ARP_FRAME: usize = size_of::<ethernet::Header>() + size_of::<arp::Message>();

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct IpHeaders(ethernet::Header, ipv4::Header);

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct DatagramHeaders(IpHeaders, udp::Header);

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
        /// Its payload, which starts no earlier than [`HEADERS`].
        payload: Range<usize>,
    },
    /// An ARP request. The range now holds the reply.
    ArpAnswer(Range<usize>),
    /// A ping. The range now holds the reply.
    PingAnswer(Range<usize>),
    /// An ARP reply: this address is at this MAC.
    Neighbour(Ipv4Addr, Mac),
}

/// Our place on an Ethernet: one MAC, one IP address and a run of UDP ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Our Ethernet address.
    pub mac: Mac,
    /// Our IP address, and endpoint 0's UDP port.
    pub address: SocketAddrV4,
    /// How many consecutive UDP ports are ours.
    pub endpoints: u16,
}

impl Interface {
    /// Reads a frame, and if it asks for an answer, writes that over it. No answer is longer than its question.
    ///
    /// # Errors
    /// Why the frame is to be dropped.
    pub fn accept(&self, frame: &mut [u8], checksums: Checksums) -> Result<Inbound, DropReason> {
        let (link, rest) = ethernet::Header::parse(frame)?;
        let for_us = link.destination == self.mac;
        match link.ether_type.get() {
            ethernet::IPV4 if for_us => {}
            ethernet::ARP if for_us || link.destination == ethernet::BROADCAST => {
                return self.accept_arp(link, rest);
            }
            ethernet::IPV4 | ethernet::ARP => return Err(DropReason::WrongMac),
            _ => return Err(DropReason::UnsupportedProtocol),
        }
        let (ip, message) = ipv4::Header::parse(rest, checksums)?;
        if ip.destination != self.address.ip().octets() {
            return Err(DropReason::WrongAddress);
        }
        if ip.source == ip.destination {
            return Err(DropReason::Malformed);
        }
        match ip.protocol {
            ipv4::UDP => {
                let (flow, length) = self.accept_udp(link.source, ip, message, checksums)?;
                let start = HEADERS + ip.options_length();
                Ok(Inbound::Datagram { flow, payload: start..start + length })
            }
            ipv4::ICMP => {
                icmp::answer_echo(message)?;
                let mut headers = self.ip_headers(link.source, ip.source.into(), ipv4::ICMP, message.len());
                headers.1.fill_checksum();
                // The reply has no options, so it starts that much later and the message stays where it is.
                let start = ip.options_length();
                let end = start + size_of::<IpHeaders>() + message.len();
                frame[start..][..size_of::<IpHeaders>()].copy_from_slice(headers.as_bytes());
                Ok(Inbound::PingAnswer(start..end))
            }
            _ => Err(DropReason::UnsupportedProtocol),
        }
    }

    /// The flow and payload length of the usual frame, a sound datagram for us without IP options, whose fields
    /// lie at fixed offsets. Whatever this passes over is for [`accept`](Self::accept) to judge.
    #[inline(always)]
    pub fn accept_plain(&self, frame: &[u8], checksums: Checksums) -> Option<(Flow, usize)> {
        let (IpHeaders(link, ip), rest) = IpHeaders::ref_from_prefix(frame).ok()?;
        let is_for_us = link.destination == self.mac
            && link.ether_type == ethernet::IPV4
            && !ethernet::is_group(link.source)
            && ip.destination == self.address.ip().octets()
            && ip.source != ip.destination;
        if !is_for_us {
            return None;
        }
        self.accept_udp(link.source, ip, rest.get(..ip.plain_udp_length(checksums)?)?, checksums).ok()
    }

    /// Writes the first [`HEADERS`] bytes of `frame`, so that the rest of it goes along `flow`.
    ///
    /// # Errors
    /// If the flow's endpoint is not ours, its peer is not IPv4, or the frame is too short or too long.
    #[inline(always)]
    pub fn write_datagram(
        &self,
        frame: &mut [u8],
        flow: &Flow,
        checksums: Checksums,
    ) -> Result<(), DropReason> {
        let (SocketAddr::V4(remote), Some(local)) = (flow.remote, self.endpoint(flow.endpoint)) else {
            return Err(DropReason::NoRoute);
        };
        let (headers, payload) =
            DatagramHeaders::mut_from_prefix(frame).map_err(|_| DropReason::Truncated)?;
        if payload.len() > MAX_PAYLOAD {
            return Err(DropReason::Oversized);
        }
        let mut outer =
            self.ip_headers(flow.mac, *remote.ip(), ipv4::UDP, size_of::<udp::Header>() + payload.len());
        if checksums == Checksums::Software {
            outer.1.fill_checksum();
        }
        let udp = udp::Header::new(&outer.1, (local.port(), remote.port()), payload, checksums);
        *headers = DatagramHeaders(outer, udp);
        Ok(())
    }

    /// A broadcast that asks who has `peer`.
    pub fn arp_request(&self, peer: Ipv4Addr) -> [u8; ARP_FRAME] {
        #[derive(IntoBytes)]
        #[repr(C)]
        struct Request(ethernet::Header, arp::Message);

        zerocopy::transmute!(Request(
            ethernet::Header::new(self.mac, ethernet::BROADCAST, ethernet::ARP),
            arp::Message::new(arp::REQUEST, (self.mac, *self.address.ip()), ([0; 6], peer)),
        ))
    }

    /// The address of one of our endpoints.
    #[inline]
    pub fn endpoint(&self, endpoint: u16) -> Option<SocketAddrV4> {
        let port = self.address.port().checked_add(endpoint)?;
        (endpoint < self.endpoints).then(|| SocketAddrV4::new(*self.address.ip(), port))
    }

    #[inline(always)]
    fn accept_udp(
        &self,
        mac: Mac,
        ip: &ipv4::Header,
        bytes: &[u8],
        checksums: Checksums,
    ) -> Result<(Flow, usize), DropReason> {
        let (udp, payload) = udp::Header::parse(ip, bytes, checksums)?;
        let endpoint = udp.destination_port.get().checked_sub(self.address.port());
        let endpoint = endpoint.filter(|&endpoint| endpoint < self.endpoints).ok_or(DropReason::WrongPort)?;
        if payload.len() > MAX_PAYLOAD {
            return Err(DropReason::Oversized);
        }
        let flow = Flow { mac, ..Flow::to((ip.source, udp.source_port.get()).into(), endpoint) };
        Ok((flow, payload.len()))
    }

    #[cold]
    fn accept_arp(&self, link: &mut ethernet::Header, bytes: &mut [u8]) -> Result<Inbound, DropReason> {
        let message = arp::Message::parse(bytes)?;
        if message.target_ip != self.address.ip().octets() {
            return Err(DropReason::WrongAddress);
        }
        let (mac, ip) = (message.sender_mac, Ipv4Addr::from(message.sender_ip));
        if message.operation.get() == arp::REPLY {
            return Ok(Inbound::Neighbour(ip, mac));
        }
        *link = ethernet::Header::new(self.mac, mac, ethernet::ARP);
        *message = arp::Message::new(arp::REPLY, (self.mac, *self.address.ip()), (mac, ip));
        Ok(Inbound::ArpAnswer(0..ARP_FRAME))
    }

    #[inline]
    fn ip_headers(&self, mac: Mac, ip: Ipv4Addr, protocol: u8, payload_length: usize) -> IpHeaders {
        IpHeaders(
            ethernet::Header::new(self.mac, mac, ethernet::IPV4),
            ipv4::Header::new(*self.address.ip(), ip, protocol, payload_length),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_way_agrees_with_the_long_on_every_change_of_a_byte_and_every_cut() {
        let interface = |host| Interface {
            mac: [2, 0, 0, 0, 0, host],
            address: SocketAddrV4::new(Ipv4Addr::new(198, 18, 0, host), 40_000),
            endpoints: 4,
        };
        let (ours, mut sound) = (interface(1), [7; HEADERS + 21]);
        let flow = Flow { mac: ours.mac, ..Flow::to(ours.address.into(), 1) };
        interface(2).write_datagram(&mut sound, &flow, Checksums::Software).unwrap();
        assert!(ours.accept_plain(&sound, Checksums::Software).is_some());

        let changed = |place, byte| [&sound[..place], &[byte], &sound[place + 1..]].concat();
        let changes = (0..sound.len()).flat_map(|place| (0..=255).map(move |byte| changed(place, byte)));
        for frame in changes.chain((0..sound.len()).map(|length| sound[..length].to_vec())) {
            for checksums in [Checksums::Software, Checksums::Device] {
                let long = match ours.accept(&mut frame.clone(), checksums) {
                    Ok(Inbound::Datagram { flow, payload }) if payload.start == HEADERS => {
                        Some((flow, payload.len()))
                    }
                    _ => None,
                };
                assert_eq!(ours.accept_plain(&frame, checksums), long, "{frame:?}");
            }
        }
    }
}
