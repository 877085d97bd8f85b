//! UDP (RFC 768).

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Checksums, ipv4};
use crate::DropReason;

const NO_CHECKSUM: [u8; 2] = [0; 2];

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
    pub fn new(ip: &ipv4::Header, ports: (u16, u16), payload: &[u8], checksums: Checksums) -> Self {
        let length = U16::new((size_of::<Self>() + payload.len()) as u16);
        let mut header = Self {
            source_port: ports.0.into(),
            destination_port: ports.1.into(),
            length,
            checksum: NO_CHECKSUM,
        };
        let sum = ip.pseudo_header(length);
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
    pub fn parse<'a>(
        ip: &ipv4::Header,
        bytes: &'a [u8],
        checksums: Checksums,
    ) -> Result<(&'a Self, &'a [u8]), DropReason> {
        let (header, rest) = Self::ref_from_prefix(bytes).map_err(|_| DropReason::Truncated)?;
        let length = usize::from(header.length.get());
        if length < size_of::<Self>() || header.source_port == U16::ZERO {
            return Err(DropReason::Malformed);
        }
        let payload = rest.get(..length - size_of::<Self>()).ok_or(DropReason::Truncated)?;
        if checksums == Checksums::Software
            && header.checksum != NO_CHECKSUM
            && !ip.pseudo_header(header.length).over(&bytes[..length]).verifies()
        {
            return Err(DropReason::BadChecksum);
        }
        Ok((header, payload))
    }
}
