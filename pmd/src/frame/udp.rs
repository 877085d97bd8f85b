//! UDP (RFC 768).

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Checksums, Sum, ipv4, ipv6};
use crate::DropReason;

pub(crate) const PROTOCOL: u8 = 17;

const NO_CHECKSUM: [u8; 2] = [0; 2];

/// The IP header around a datagram.
pub(super) trait Carrier {
    /// Whether a sender may leave the checksum out.
    const CHECKSUM_IS_OPTIONAL: bool;

    /// The sum of the pseudo-header for a datagram of `length` bytes.
    fn udp_sum(&self, length: U16) -> Sum;
}

impl Carrier for ipv4::Header {
    const CHECKSUM_IS_OPTIONAL: bool = true;

    #[inline(always)]
    fn udp_sum(&self, length: U16) -> Sum {
        self.pseudo_header(length)
    }
}

impl Carrier for ipv6::Header {
    const CHECKSUM_IS_OPTIONAL: bool = false;

    #[inline(always)]
    fn udp_sum(&self, length: U16) -> Sum {
        self.pseudo_header(PROTOCOL, length)
    }
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Header {
    pub source_port: U16,
    pub destination_port: U16,
    length: U16,
    checksum: [u8; 2],
}

impl Header {
    /// The header for `payload` inside `ip`. For a device, the checksum covers only the pseudo-header.
    #[inline(always)]
    pub fn new(ip: &impl Carrier, ports: (u16, u16), payload: &[u8], checksums: Checksums) -> Self {
        let length = U16::new((size_of::<Self>() + payload.len()) as u16);
        let mut header = Self {
            source_port: ports.0.into(),
            destination_port: ports.1.into(),
            length,
            checksum: NO_CHECKSUM,
        };
        let sum = ip.udp_sum(length);
        header.checksum = match checksums {
            Checksums::Device => sum.folded(),
            Checksums::Software => match sum.over(header.as_bytes()).over(payload).checksum() {
                NO_CHECKSUM => [0xff; 2],
                checksum => checksum,
            },
        };
        header
    }

    /// The header and payload of the datagram that `ip` carries in `bytes`.
    #[inline(always)]
    pub fn parse<'a, Ip: Carrier>(
        ip: &Ip,
        bytes: &'a [u8],
        checksums: Checksums,
    ) -> Result<(&'a Self, &'a [u8]), DropReason> {
        let (header, rest) = Self::ref_from_prefix(bytes).map_err(|_| DropReason::Truncated)?;
        let length = usize::from(header.length.get());
        if length < size_of::<Self>() || header.source_port == U16::ZERO {
            return Err(DropReason::Malformed);
        }
        let payload = rest.get(..length - size_of::<Self>()).ok_or(DropReason::Truncated)?;
        if !Ip::CHECKSUM_IS_OPTIONAL && header.checksum == NO_CHECKSUM {
            return Err(DropReason::BadChecksum);
        }
        if checksums == Checksums::Software
            && header.checksum != NO_CHECKSUM
            && !ip.udp_sum(header.length).over(&bytes[..length]).verifies()
        {
            return Err(DropReason::BadChecksum);
        }
        Ok((header, payload))
    }
}

/// A run of UDP ports.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ports {
    pub first: u16,
    pub count: u16,
}

impl Ports {
    #[inline(always)]
    pub fn of(self, endpoint: u32) -> Option<u16> {
        self.first.checked_add(endpoint as u16).filter(|_| endpoint < self.count.into())
    }

    /// The sender's port, our endpoint and the payload's length, if the datagram is sound and for one of these.
    #[inline(always)]
    pub fn accept(
        self,
        ip: &impl Carrier,
        bytes: &[u8],
        checksums: Checksums,
    ) -> Result<(u16, u16, usize), DropReason> {
        let (header, payload) = Header::parse(ip, bytes, checksums)?;
        let endpoint = header.destination_port.get().checked_sub(self.first);
        let endpoint = endpoint.filter(|&endpoint| endpoint < self.count).ok_or(DropReason::WrongPort)?;
        if payload.len() > crate::MAX_PAYLOAD {
            return Err(DropReason::Oversized);
        }
        Ok((header.source_port.get(), endpoint, payload.len()))
    }
}
