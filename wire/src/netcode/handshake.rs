//! The contents of handshake packets.
//!
//! ```text
//! request [1086]   0, version [13], protocol id u64, expires u64, nonce [24], private token [1024], salt [8]
//! retry [1118]     a request, then HMAC-SHA256 of its salt under the token's key to the server [32]
//! challenge [308]  challenge sequence u64, sealed { client id u64, user data [256], zeros }, tag [16]
//! ```
//!
//! The challenge is the body of both the challenge packet and the response, which echoes it. The retry is our own:
//! other implementations ignore it for its size.

use super::VERSION;
use super::crypto::{Key, RetryProof, Salt};
use super::token::{Envelope, PRIVATE_TOKEN_BYTES, USER_DATA_BYTES};
use crate::cursor::{Reader, Writer};
use crate::{ConnectToken, Reject};

pub(crate) const REQUEST_BYTES: usize = 1086;
const RETRY_BYTES: usize = REQUEST_BYTES + size_of::<RetryProof>();
pub(crate) const CHALLENGE_BYTES: usize = 308;
const TOKEN_OFFSET: usize = 54;

pub(crate) struct Request<'a> {
    pub envelope: Envelope,
    pub sealed: &'a mut [u8; PRIVATE_TOKEN_BYTES],
    pub salt: Salt,
    /// If it is a retry.
    pub proof: Option<&'a RetryProof>,
}

impl<'a> Request<'a> {
    pub fn write(token: &ConnectToken, salt: Salt, out: &mut [u8]) -> usize {
        let Envelope { protocol_id, expires, nonce } = token.envelope;
        let mut writer = Writer::new(out);
        writer.u8(0).put(VERSION).u64(protocol_id).u64(expires).put(&nonce);
        writer.put(&*token.sealed).put(&salt).len()
    }

    pub fn write_retry(token: &ConnectToken, salt: Salt, out: &mut [u8]) -> usize {
        let len = Self::write(token, salt, out);
        len + Writer::new(&mut out[len..]).put(&token.shared.keys.retry_proof(salt)).len()
    }

    /// The checks that need no knowledge of the server.
    pub fn check(datagram: &[u8]) -> Result<(), Reject> {
        if !matches!(datagram.len(), REQUEST_BYTES | RETRY_BYTES) {
            return Err(Reject::Size);
        }
        if datagram[1..].starts_with(VERSION) { Ok(()) } else { Err(Reject::Version) }
    }

    pub fn read(datagram: &'a mut [u8]) -> Result<Self, Reject> {
        Self::check(datagram)?;
        let (clear, rest) = datagram.split_at_mut(TOKEN_OFFSET);
        let (sealed, rest) = rest.split_first_chunk_mut().ok_or(Reject::Size)?;
        let (&salt, proof) = rest.split_first_chunk().ok_or(Reject::Size)?;
        let mut reader = Reader::new(&clear[1 + VERSION.len()..]);
        let envelope =
            Envelope { protocol_id: reader.u64()?, expires: reader.u64()?, nonce: reader.array()? };
        Ok(Self { envelope, sealed, salt, proof: proof.first_chunk() })
    }

    /// Names the token in the history: half of its tag, which nobody without the key can choose.
    pub fn fingerprint(&self) -> u64 {
        u64::from_le_bytes(*self.sealed.last_chunk().expect("a token ends in its tag"))
    }
}

/// What the server hands the client to carry, so that a pending handshake need not store it.
pub(crate) struct Challenge {
    pub sequence: u64,
    pub client_id: u64,
    pub user_data: [u8; USER_DATA_BYTES],
}

impl Challenge {
    pub fn seal(&self, key: &Key) -> [u8; CHALLENGE_BYTES] {
        let mut bytes = [0; CHALLENGE_BYTES];
        Writer::new(&mut bytes).u64(self.sequence).u64(self.client_id).put(&self.user_data);
        key.seal(self.sequence, &[], &mut bytes[8..]);
        bytes
    }

    pub fn open(key: &Key, bytes: &mut [u8]) -> Result<Self, Reject> {
        let (sequence, sealed) = bytes.split_first_chunk_mut().ok_or(Reject::Malformed)?;
        let sequence = u64::from_le_bytes(*sequence);
        let mut reader = Reader::new(key.open(sequence, &[], sealed).map_err(|_| Reject::WrongChallenge)?);
        Ok(Self { sequence, client_id: reader.u64()?, user_data: reader.array()? })
    }
}
