//! IPv4 (RFC 791). Options are skipped, and fragments are not reassembled.

use std::net::Ipv4Addr;

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Checksums, Sum, udp};
use crate::DropReason;

pub(super) const ICMP: u8 = 1;

const DONT_FRAGMENT: u16 = 0x4000;
const MORE_FRAGMENTS_AND_OFFSET: u16 = 0x3fff;
const TIME_TO_LIVE: u8 = 64;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Header {
    version_and_words: u8,
    service: u8,
    total_length: U16,
    identification: U16,
    fragment: U16,
    time_to_live: u8,
    pub protocol: u8,
    checksum: [u8; 2],
    pub source: [u8; 4],
    pub destination: [u8; 4],
}

impl Header {
    /// A header without options, and with its checksum still zero.
    #[inline]
    pub fn new(source: Ipv4Addr, destination: Ipv4Addr, protocol: u8, payload_length: usize) -> Self {
        Self {
            version_and_words: 0x45,
            service: 0,
            total_length: ((size_of::<Self>() + payload_length) as u16).into(),
            // A packet that may not be fragmented needs no identification (RFC 6864).
            identification: U16::ZERO,
            fragment: DONT_FRAGMENT.into(),
            time_to_live: TIME_TO_LIVE,
            protocol,
            checksum: [0; 2],
            source: source.octets(),
            destination: destination.octets(),
        }
    }

    #[inline(always)]
    pub fn fill_checksum(&mut self) {
        self.checksum = self.sum().checksum();
    }

    /// The header of a whole packet, and its payload without the link's padding.
    #[inline]
    pub fn parse(bytes: &mut [u8], checksums: Checksums) -> Result<(&Self, &mut [u8]), DropReason> {
        let (header, rest) = Self::mut_from_prefix(bytes).map_err(|_| DropReason::Truncated)?;
        let total_length = usize::from(header.total_length.get());
        if header.version_and_words >> 4 != 4
            || !(size_of::<Self>()..=total_length).contains(&header.length())
        {
            return Err(DropReason::Malformed);
        }
        let rest = rest.get_mut(..total_length - size_of::<Self>()).ok_or(DropReason::Truncated)?;
        let (options, payload) = rest.split_at_mut(header.length() - size_of::<Self>());
        if checksums == Checksums::Software && !header.sum().over(options).verifies() {
            return Err(DropReason::BadChecksum);
        }
        if header.fragment.get() & MORE_FRAGMENTS_AND_OFFSET != 0 {
            return Err(DropReason::Fragmented);
        }
        if !header.has_possible_source() {
            return Err(DropReason::Malformed);
        }
        Ok((header, payload))
    }

    /// The payload's length, if this is a sound header of a whole UDP packet, without options.
    #[inline(always)]
    pub fn plain_udp_length(&self, checksums: Checksums) -> Option<usize> {
        let is_plain = self.version_and_words == 0x45
            && self.protocol == udp::PROTOCOL
            && self.fragment.get() & MORE_FRAGMENTS_AND_OFFSET == 0
            && self.has_possible_source()
            && (checksums == Checksums::Device || self.sum().verifies());
        usize::from(self.total_length.get()).checked_sub(size_of::<Self>()).filter(|_| is_plain)
    }

    /// In pieces that do not overlap, so that a header being built stays in registers.
    #[inline(always)]
    fn sum(&self) -> Sum {
        let (words, destination) = self.as_bytes().split_at(16);
        Sum::default().over(words).over(destination)
    }

    /// Not this network, loopback, multicast or broadcast, where a reply would reach nobody, or everybody.
    #[inline]
    fn has_possible_source(&self) -> bool {
        !matches!(self.source, [0 | 127 | 224..=239, ..] | [255, 255, 255, 255])
    }

    /// The sum of the pseudo-header that covers a payload of `length` bytes.
    #[inline(always)]
    pub fn pseudo_header(&self, length: U16) -> Sum {
        let [high, low] = length.to_bytes();
        Sum::default().over(&self.source).over(&self.destination).over(&[0, self.protocol, high, low])
    }

    #[inline]
    pub fn length(&self) -> usize {
        usize::from(self.version_and_words & 0xf) * 4
    }
}
