//! ARP for IPv4 over Ethernet (RFC 826).

use std::net::Ipv4Addr;

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::ethernet::{self, Envelope, Mac};
use super::{ControlFrame, Inbound, Interface};
use crate::DropReason;

const REQUEST: u16 = 1;
const REPLY: u16 = 2;

/// Hardware type Ethernet, protocol type IPv4, and their address lengths.
const IPV4_OVER_ETHERNET: [u8; 6] = [0, 1, 8, 0, 6, 4];

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Message {
    address_types: [u8; 6],
    operation: U16,
    sender_mac: Mac,
    sender_ip: [u8; 4],
    target_mac: Mac,
    target_ip: [u8; 4],
}

/// A broadcast that asks who has `peer`. Asking for ourselves is an announcement (RFC 5227).
pub(super) fn request(interface: &Interface, ours: Ipv4Addr, peer: Ipv4Addr) -> ControlFrame {
    frame(interface, ours, REQUEST, ([0; 6], peer))
}

#[cold]
pub(super) fn accept(
    interface: &Interface,
    ours: Ipv4Addr,
    link: Envelope,
    bytes: &[u8],
) -> Result<Inbound, DropReason> {
    if link.destination != interface.mac && link.destination != ethernet::BROADCAST {
        return Err(DropReason::WrongMac);
    }
    let (message, _padding) = Message::ref_from_prefix(bytes).map_err(|_| DropReason::Truncated)?;
    if message.address_types != IPV4_OVER_ETHERNET || !matches!(message.operation.get(), REQUEST | REPLY) {
        return Err(DropReason::UnsupportedProtocol);
    }
    let (mac, ip) = (message.sender_mac, Ipv4Addr::from(message.sender_ip));
    if ethernet::is_group(mac) || mac == interface.mac && ip == ours {
        Err(DropReason::Malformed)
    } else if ip == ours {
        Err(DropReason::AddressConflict)
    } else if message.target_ip != ours.octets() {
        Err(DropReason::WrongAddress)
    } else if message.operation.get() == REPLY {
        Ok(Inbound::Neighbour(ip.into(), mac))
    } else {
        Ok(Inbound::Question(frame(interface, ours, REPLY, (mac, ip))))
    }
}

fn frame(interface: &Interface, ours: Ipv4Addr, operation: u16, target: (Mac, Ipv4Addr)) -> ControlFrame {
    let message = Message {
        address_types: IPV4_OVER_ETHERNET,
        operation: operation.into(),
        sender_mac: interface.mac,
        sender_ip: ours.octets(),
        target_mac: target.0,
        target_ip: target.1.octets(),
    };
    let destination = if operation == REQUEST { ethernet::BROADCAST } else { target.0 };
    interface.control_frame(destination, ethernet::ARP, &[message.as_bytes()])
}
