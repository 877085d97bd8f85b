//! Echo in ICMP (RFC 792) and ICMPv6 (RFC 4443).

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::checksum::Sum;
use crate::DropReason;

/// The message types of a ping.
#[derive(Clone, Copy)]
pub(super) struct Echo {
    request: u8,
    reply: u8,
}

pub(super) const ECHO_V4: Echo = Echo { request: 8, reply: 0 };
pub(super) const ECHO_V6: Echo = Echo { request: 128, reply: 129 };

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    kind: u8,
    code: u8,
    checksum: [u8; 2],
    identifier_and_sequence: [u8; 4],
}

impl Echo {
    /// Turns a request into its reply, in place. Devices do not check ICMP, so this always does.
    /// The pseudo-header, which IPv4 lacks, has the same sum in both directions.
    pub fn answer(self, message: &mut [u8], pseudo_header: Sum) -> Result<(), DropReason> {
        let (header, data) = Header::mut_from_prefix(message).map_err(|_| DropReason::Truncated)?;
        if (header.kind, header.code) != (self.request, 0) {
            return Err(DropReason::UnsupportedProtocol);
        }
        let data_sum = pseudo_header.over(data);
        if !data_sum.over(header.as_bytes()).verifies() {
            return Err(DropReason::BadChecksum);
        }
        (header.kind, header.checksum) = (self.reply, [0; 2]);
        header.checksum = data_sum.over(header.as_bytes()).checksum();
        Ok(())
    }
}
