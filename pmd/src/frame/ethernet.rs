//! Ethernet II, with at most one VLAN tag (IEEE 802.1Q).

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::DropReason;

/// An Ethernet address.
pub type Mac = [u8; 6];

pub(super) const BROADCAST: Mac = [0xff; 6];
pub(crate) const IPV4: u16 = 0x0800;
pub(crate) const IPV6: u16 = 0x86dd;
pub(crate) const ARP: u16 = 0x0806;

const TAGGED: u16 = 0x8100;
const VLAN_ID: u16 = 0x0fff;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Header {
    pub destination: Mac,
    pub source: Mac,
    pub ether_type: U16,
}

/// What follows a header whose type is `TAGGED`.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Tag {
    priority_and_id: U16,
    ether_type: U16,
}

/// A header and its tag, if it has one.
#[derive(Clone, Copy)]
pub(super) struct Envelope {
    pub destination: Mac,
    pub source: Mac,
    pub vlan: Option<u16>,
    pub ether_type: u16,
}

impl Envelope {
    /// The envelope and what follows it, padding included.
    #[inline]
    pub fn parse(frame: &mut [u8]) -> Result<(Self, &mut [u8]), DropReason> {
        let (&mut Header { destination, source, ether_type }, rest) =
            Header::mut_from_prefix(frame).map_err(|_| DropReason::Truncated)?;
        if is_group(source) {
            return Err(DropReason::Malformed);
        }
        let untagged = Self { destination, source, vlan: None, ether_type: ether_type.get() };
        if untagged.ether_type != TAGGED {
            return Ok((untagged, rest));
        }
        let (tag, rest) = Tag::mut_from_prefix(rest).map_err(|_| DropReason::Truncated)?;
        // Id 0 names no VLAN: such a tag carries only a priority.
        let vlan = Some(tag.priority_and_id.get() & VLAN_ID).filter(|&id| id != 0);
        Ok((Self { vlan, ether_type: tag.ether_type.get(), ..untagged }, rest))
    }

    /// Fills the start of `frame`, and returns the rest.
    #[inline]
    pub fn write(self, frame: &mut [u8]) -> &mut [u8] {
        let Self { destination, source, vlan, ether_type } = self;
        let header = |ether_type: u16| Header { destination, source, ether_type: ether_type.into() };
        match vlan {
            None => super::put(frame, &header(ether_type)),
            Some(id) => super::put(
                super::put(frame, &header(TAGGED)),
                &Tag { priority_and_id: id.into(), ether_type: ether_type.into() },
            ),
        }
    }
}

/// The length of the envelopes that we write on `vlan`.
#[inline]
pub(crate) fn length(vlan: Option<u16>) -> usize {
    size_of::<Header>() + vlan.map_or(0, |_| size_of::<Tag>())
}

/// Whether `mac` names many stations. Such an address is never a source, and never gets a reply.
#[inline]
pub(super) fn is_group(mac: Mac) -> bool {
    mac[0] & 1 != 0
}
