//! The frame around every packet but the request.
//!
//! ```text
//! prefix u8      sequence width (1 to 8) << 4 | type
//! sequence       little-endian, without its high zero bytes
//! clear field    denied, challenge: server nonce [8];  rebind request and answer: client index u32
//! sealed body
//! tag [16]       also covers the version, the protocol id, the prefix and the clear field
//! ```

use std::ops::{Range, RangeInclusive};

use super::crypto::{Key, TAG_BYTES};
use super::handshake::{CHALLENGE_BYTES, Request};
use super::{ClientIndex, VERSION};
use crate::Reject;
use crate::cursor::{Reader, Writer};

/// No datagram that this crate writes is longer.
pub const MAX_DATAGRAM_BYTES: usize = 1200;
/// The longest datagram that a conforming peer may send: the size for a receive buffer.
pub const MAX_RECEIVED_BYTES: usize = MAX_RECEIVED_PAYLOAD_BYTES + MAX_OVERHEAD_BYTES;

/// Assumes the widest sequence, so that what fits in a packet does not shrink as a session ages.
pub(crate) const MAX_PAYLOAD_BYTES: usize = MAX_DATAGRAM_BYTES - MAX_OVERHEAD_BYTES;
const MAX_RECEIVED_PAYLOAD_BYTES: usize = 1200;
const MAX_OVERHEAD_BYTES: usize = 1 + 8 + TAG_BYTES;

/// Padding that makes the shortest rebind request longer than the longest challenge.
pub(crate) const REBIND_PADDING_BYTES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Denied = 1,
    Challenge = 2,
    Response = 3,
    KeepAlive = 4,
    Payload = 5,
    Disconnect = 6,
    RebindRequest = 7,
    RebindChallenge = 8,
    RebindAnswer = 9,
}

impl Kind {
    fn from_prefix(prefix: u8) -> Result<Self, Reject> {
        Ok(match prefix & 0xf {
            1 => Self::Denied,
            2 => Self::Challenge,
            3 => Self::Response,
            4 => Self::KeepAlive,
            5 => Self::Payload,
            6 => Self::Disconnect,
            7 => Self::RebindRequest,
            8 => Self::RebindChallenge,
            9 => Self::RebindAnswer,
            _ => return Err(Reject::Prefix),
        })
    }

    fn clear_bytes(self) -> usize {
        match self {
            Self::Denied | Self::Challenge => 8,
            Self::RebindRequest | Self::RebindAnswer => 4,
            _ => 0,
        }
    }

    fn body_bytes(self) -> RangeInclusive<usize> {
        match self {
            Self::Denied | Self::Disconnect => 0..=0,
            Self::Challenge | Self::Response => CHALLENGE_BYTES..=CHALLENGE_BYTES,
            Self::KeepAlive | Self::RebindChallenge | Self::RebindAnswer => 8..=8,
            Self::Payload => 1..=MAX_RECEIVED_PAYLOAD_BYTES,
            Self::RebindRequest => REBIND_PADDING_BYTES..=REBIND_PADDING_BYTES,
        }
    }
}

/// Where a server should take a datagram. Nothing about it is authenticated yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// To the [`Gate`](crate::Gate).
    Request,
    /// To the gate too.
    Response,
    /// To the [`Link`](crate::Link) of its source address.
    Session,
    /// To the link of its source address or, if there is none, to the gate: a client may give up
    /// in mid-handshake.
    Disconnect,
    /// To the link with this index, whatever the source address. The index may be out of range.
    Rebind(ClientIndex),
}

/// Sorts a datagram that reached a server, by its first bytes and its length alone.
///
/// # Errors
/// [`Reject::Size`], [`Reject::Prefix`], [`Reject::Version`], or [`Reject::Unexpected`] for a type
/// that only servers send.
pub fn classify(datagram: &[u8]) -> Result<Class, Reject> {
    if is_request(datagram) {
        return Request::check(datagram).map(|()| Class::Request);
    }
    let header = Header::read(datagram)?;
    match header.kind {
        Kind::Response => Ok(Class::Response),
        Kind::KeepAlive | Kind::Payload => Ok(Class::Session),
        Kind::Disconnect => Ok(Class::Disconnect),
        Kind::RebindRequest | Kind::RebindAnswer => {
            Ok(Class::Rebind(ClientIndex(Reader::new(header.clear(datagram)).u32()?)))
        }
        Kind::Denied | Kind::Challenge | Kind::RebindChallenge => Err(Reject::Unexpected),
    }
}

pub(crate) fn is_request(datagram: &[u8]) -> bool {
    datagram.first() == Some(&0)
}

/// The unauthenticated front of a packet that is long enough to hold its header and a tag.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub kind: Kind,
    pub sequence: u64,
    clear_start: usize,
}

impl Header {
    pub fn read(datagram: &[u8]) -> Result<Self, Reject> {
        if !(2 + TAG_BYTES..=MAX_RECEIVED_BYTES).contains(&datagram.len()) {
            return Err(Reject::Size);
        }
        let kind = Kind::from_prefix(datagram[0])?;
        let width = usize::from(datagram[0] >> 4);
        if !(1..=8).contains(&width) {
            return Err(Reject::Prefix);
        }
        if datagram.len() < 1 + width + kind.clear_bytes() + TAG_BYTES {
            return Err(Reject::Size);
        }
        let sequence = Reader::new(&datagram[1..]).u64()? & (u64::MAX >> (64 - 8 * width));
        Ok(Self { kind, sequence, clear_start: 1 + width })
    }

    pub fn clear<'a>(&self, datagram: &'a [u8]) -> &'a [u8] {
        &datagram[self.clear_start..self.body_start()]
    }

    fn body_start(&self) -> usize {
        self.clear_start + self.kind.clear_bytes()
    }
}

/// Seals or opens the packets of one direction.
pub(crate) struct Cipher<'a> {
    pub key: &'a Key,
    pub protocol_id: u64,
}

impl Cipher<'_> {
    /// Authenticates and decrypts in place, and returns a body of a size that its type allows.
    pub fn open<'a>(&self, header: Header, datagram: &'a mut [u8]) -> Result<&'a mut [u8], Reject> {
        let mut associated = [0; 30];
        let associated =
            associated_data(self.protocol_id, datagram[0], header.clear(datagram), &mut associated);
        let body = self.key.open(header.sequence, associated, &mut datagram[header.body_start()..])?;
        if header.kind.body_bytes().contains(&body.len()) { Ok(body) } else { Err(Reject::Malformed) }
    }

    /// Writes a packet whose body is at hand, and returns its length.
    pub fn seal(&self, kind: Kind, sequence: u64, clear: &[u8], body: &[u8], out: &mut [u8]) -> usize {
        self.seal_with(kind, sequence, clear, out, |room| Writer::new(room).put(body).len())
    }

    /// Writes a packet whose body `fill` puts straight into `out`, and returns its length.
    pub fn seal_with(
        &self,
        kind: Kind,
        sequence: u64,
        clear: &[u8],
        out: &mut [u8],
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> usize {
        self.frame(kind, sequence, clear, out, fill).seal(out)
    }

    /// Like [`Cipher::seal_with`], but leaves the encryption for later.
    #[inline]
    pub fn frame(
        &self,
        kind: Kind,
        sequence: u64,
        clear: &[u8],
        out: &mut [u8],
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> Unsealed {
        debug_assert_eq!(clear.len(), kind.clear_bytes());
        let width = (sequence | 1).ilog2() as usize / 8 + 1;
        let prefix = (width as u8) << 4 | kind as u8;
        let body_start = Writer::new(out).u8(prefix).put(&sequence.to_le_bytes()[..width]).put(clear).len();
        let room =
            out.len().checked_sub(body_start + TAG_BYTES).expect("the buffer has no room for a packet");
        let body_len = fill(&mut out[body_start..][..room]);

        let (key, protocol_id) = (self.key.clone(), self.protocol_id);
        Unsealed {
            key,
            protocol_id,
            sequence,
            clear: 1 + width..body_start,
            length: body_start + body_len + TAG_BYTES,
        }
    }
}

/// A packet that is written and not yet encrypted. A server seals a burst of them together.
#[must_use = "the buffer holds plain text until it is sealed"]
pub struct Unsealed {
    key: Key,
    protocol_id: u64,
    sequence: u64,
    /// What is authenticated and not encrypted. The body follows it.
    clear: Range<usize>,
    length: usize,
}

impl Unsealed {
    /// The length of the datagram.
    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }

    /// Encrypts the buffer that the packet was written to, and returns the datagram's length.
    pub fn seal(self, buffer: &mut [u8]) -> usize {
        let mut associated = [0; 30];
        let associated =
            associated_data(self.protocol_id, buffer[0], &buffer[self.clear.clone()], &mut associated);
        self.key.seal(self.sequence, associated, &mut buffer[self.clear.end..self.length]);
        self.length
    }
}

#[inline]
fn associated_data<'a>(protocol_id: u64, prefix: u8, clear: &[u8], buffer: &'a mut [u8; 30]) -> &'a [u8] {
    let len = Writer::new(buffer).put(VERSION).u64(protocol_id).u8(prefix).put(clear).len();
    &buffer[..len]
}
