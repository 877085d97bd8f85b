//! ARP for IPv4 over Ethernet (RFC 826).

use std::net::Ipv4Addr;

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::ethernet::{self, Mac};
use crate::DropReason;

pub(super) const REQUEST: u16 = 1;
pub(super) const REPLY: u16 = 2;

/// Hardware type Ethernet, protocol type IPv4, and their address lengths.
const IPV4_OVER_ETHERNET: [u8; 6] = [0, 1, 8, 0, 6, 4];

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Message {
    address_types: [u8; 6],
    pub operation: U16,
    pub sender_mac: Mac,
    pub sender_ip: [u8; 4],
    target_mac: Mac,
    pub target_ip: [u8; 4],
}

impl Message {
    pub fn new(operation: u16, sender: (Mac, Ipv4Addr), target: (Mac, Ipv4Addr)) -> Self {
        Self {
            address_types: IPV4_OVER_ETHERNET,
            operation: operation.into(),
            sender_mac: sender.0,
            sender_ip: sender.1.octets(),
            target_mac: target.0,
            target_ip: target.1.octets(),
        }
    }

    /// A request or a reply.
    pub fn parse(bytes: &mut [u8]) -> Result<&mut Self, DropReason> {
        let (message, _padding) = Self::mut_from_prefix(bytes).map_err(|_| DropReason::Truncated)?;
        if message.address_types != IPV4_OVER_ETHERNET || !matches!(message.operation.get(), REQUEST | REPLY)
        {
            return Err(DropReason::UnsupportedProtocol);
        }
        if ethernet::is_group(message.sender_mac) {
            return Err(DropReason::Malformed);
        }
        Ok(message)
    }
}
