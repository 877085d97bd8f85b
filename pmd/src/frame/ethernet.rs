//! Ethernet II.

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::DropReason;

/// An Ethernet address.
pub type Mac = [u8; 6];

pub(super) const BROADCAST: Mac = [0xff; 6];
pub(super) const IPV4: u16 = 0x0800;
pub(super) const ARP: u16 = 0x0806;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Header {
    pub destination: Mac,
    pub source: Mac,
    pub ether_type: U16,
}

impl Header {
    #[inline]
    pub fn new(source: Mac, destination: Mac, ether_type: u16) -> Self {
        Self { destination, source, ether_type: ether_type.into() }
    }

    /// The header and what follows it, padding included.
    #[inline]
    pub fn parse(frame: &mut [u8]) -> Result<(&mut Self, &mut [u8]), DropReason> {
        let (header, rest) = Self::mut_from_prefix(frame).map_err(|_| DropReason::Truncated)?;
        if is_group(header.source) {
            return Err(DropReason::Malformed);
        }
        Ok((header, rest))
    }
}

/// Whether `mac` names many stations. Such an address is never a source, and never gets a reply.
#[inline]
pub(super) fn is_group(mac: Mac) -> bool {
    mac[0] & 1 != 0
}
