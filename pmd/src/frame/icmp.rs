//! ICMP echo (RFC 792).

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::checksum::Sum;
use crate::DropReason;

const ECHO_REPLY: u8 = 0;
const ECHO_REQUEST: u8 = 8;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    kind: u8,
    code: u8,
    checksum: [u8; 2],
    identifier_and_sequence: [u8; 4],
}

/// Turns an echo request into its reply, in place. Devices do not check ICMP, so this always does.
pub(super) fn answer_echo(message: &mut [u8]) -> Result<(), DropReason> {
    let (header, data) = Header::mut_from_prefix(message).map_err(|_| DropReason::Truncated)?;
    if (header.kind, header.code) != (ECHO_REQUEST, 0) {
        return Err(DropReason::UnsupportedProtocol);
    }
    let data_sum = Sum::default().over(data);
    if !data_sum.over(header.as_bytes()).verifies() {
        return Err(DropReason::BadChecksum);
    }
    (header.kind, header.checksum) = (ECHO_REPLY, [0; 2]);
    header.checksum = data_sum.over(header.as_bytes()).checksum();
    Ok(())
}
