//! IPv6 (RFC 8200). Option headers are skipped, and fragments are not reassembled.

use std::net::Ipv6Addr;

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::checksum::Sum;
use super::ethernet::Mac;
use crate::DropReason;

pub(super) const HOP_BY_HOP: u8 = 0;
pub(super) const ICMP: u8 = 58;
pub(super) const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

const HOP_LIMIT: u8 = 64;
const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Header {
    version_class_and_label: [u8; 4],
    payload_length: U16,
    next_header: u8,
    pub hop_limit: u8,
    pub source: [u8; 16],
    pub destination: [u8; 16],
}

impl Header {
    #[inline]
    pub fn new(source: Ipv6Addr, destination: Ipv6Addr, next_header: u8, payload_length: usize) -> Self {
        Self {
            version_class_and_label: [0x60, 0, 0, 0],
            payload_length: (payload_length as u16).into(),
            next_header,
            hop_limit: HOP_LIMIT,
            source: source.octets(),
            destination: destination.octets(),
        }
    }

    /// The header of a whole packet, its protocol, and that protocol's message without the link's padding.
    #[inline]
    pub fn parse(bytes: &mut [u8]) -> Result<(&Self, u8, &mut [u8]), DropReason> {
        let (header, rest) = Self::mut_from_prefix(bytes).map_err(|_| DropReason::Truncated)?;
        let source = Ipv6Addr::from(header.source);
        // A mapped source would pass for the IPv4 client of that address.
        let is_impossible =
            source.is_multicast() || source.is_loopback() || source.to_ipv4_mapped().is_some();
        if header.version_class_and_label[0] >> 4 != 6 || is_impossible {
            return Err(DropReason::Malformed);
        }
        let mut message = rest.get_mut(..header.payload_length.get().into()).ok_or(DropReason::Truncated)?;
        let mut protocol = header.next_header;
        while matches!(protocol, HOP_BY_HOP | DESTINATION_OPTIONS) {
            let &[next, more_words] = message.first_chunk().ok_or(DropReason::Truncated)?;
            message = message.get_mut(8 + 8 * usize::from(more_words)..).ok_or(DropReason::Truncated)?;
            protocol = next;
        }
        if protocol == FRAGMENT {
            return Err(DropReason::Fragmented);
        }
        Ok((header, protocol, message))
    }

    /// The length of the whole packet.
    #[inline]
    pub fn total_length(&self) -> usize {
        size_of::<Self>() + usize::from(self.payload_length.get())
    }

    /// The sum of the pseudo-header that covers a message of `length` bytes.
    #[inline]
    pub fn pseudo_header(&self, protocol: u8, length: U16) -> Sum {
        let [high, low] = length.to_bytes();
        Sum::default().over(&self.source).over(&self.destination).over(&[0, protocol, high, low])
    }
}

/// The group in which the owner of `address` is asked for its MAC (RFC 4291).
pub(super) fn solicited_nodes(address: Ipv6Addr) -> Ipv6Addr {
    const PREFIX: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    PREFIX | (address & Ipv6Addr::from_bits(0xff_ffff))
}

/// Where on Ethernet a group's packets go (RFC 2464).
pub(super) fn group_mac(group: Ipv6Addr) -> Mac {
    let [.., a, b, c, d] = group.octets();
    [0x33, 0x33, a, b, c, d]
}

/// The link-local address that `mac` stands for.
pub(super) fn link_local([a, b, c, d, e, f]: Mac) -> Ipv6Addr {
    [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into()
}
