//! Someone with a client's token who has seen its handshake, and so can open and seal its session's packets.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use tickmesh_wire::ConnectToken;

use crate::host::PROTOCOL_ID;

const VERSION_BYTES: usize = 13;
/// Where a token with one IPv4 server has its two keys.
const KEYS_OFFSET: usize = 1_100;

#[derive(Clone, Copy)]
pub enum Way {
    ToServer,
    ToClient,
}

pub struct Eavesdropper {
    version: Vec<u8>,
    keys: [LessSafeKey; 2],
}

/// A packet's type and sequence, and what follows them.
fn split(datagram: &[u8]) -> (u8, u64, &[u8]) {
    let (sequence, rest) = datagram[1..].split_at(usize::from(datagram[0] >> 4));
    (datagram[0] & 0xf, sequence.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)), rest)
}

fn nonce(sequence: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[4..].copy_from_slice(&sequence.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

impl Eavesdropper {
    pub fn new(token: &ConnectToken, request: &[u8], challenge: &[u8]) -> Self {
        let (token, shares) =
            (token.to_bytes(), [&request[request.len() - 8..], &split(challenge).2[..8]].concat());
        let keys = [KEYS_OFFSET, KEYS_OFFSET + 32].map(|start| {
            let key = chacha20::hchacha::<chacha20::cipher::consts::U10>(
                token[start..start + 32].into(),
                shares[..].into(),
            );
            LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &key).expect("the key has 32 bytes"))
        });
        Self { version: token[..VERSION_BYTES].to_vec(), keys }
    }

    fn associated(&self, prefix: u8) -> Aad<Vec<u8>> {
        Aad::from([&self.version[..], &PROTOCOL_ID.to_le_bytes(), &[prefix]].concat())
    }

    /// The type and body of a packet that has no clear field.
    pub fn open(&self, way: Way, datagram: &[u8]) -> (u8, Vec<u8>) {
        let (kind, sequence, sealed) = split(datagram);
        let mut sealed = sealed.to_vec();
        let body =
            self.keys[way as usize].open_in_place(nonce(sequence), self.associated(datagram[0]), &mut sealed);
        (kind, body.expect("the keys are the session's").to_vec())
    }

    pub fn seal(&self, way: Way, (kind, sequence): (u8, u64), body: &[u8]) -> Vec<u8> {
        let (prefix, mut sealed) = (8 << 4 | kind, body.to_vec());
        let key = &self.keys[way as usize];
        key.seal_in_place_append_tag(nonce(sequence), self.associated(prefix), &mut sealed)
            .expect("it is short");
        [&[prefix][..], &sequence.to_le_bytes(), &sealed].concat()
    }
}
