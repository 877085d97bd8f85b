//! Thin covers over library ciphers: packet keys, their derivation, and seeded randomness.

use chacha20::cipher::consts::U10;
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;

use crate::Reject;

pub(crate) const TAG_BYTES: usize = 16;

/// The client's share of a session's key derivation.
pub(crate) type Salt = [u8; 8];
/// The server's share of a session's key derivation.
pub(crate) type ServerNonce = [u8; 8];

/// Shows that a request comes from the token's owner, and not from someone who overheard an earlier one.
pub(crate) type RetryProof = [u8; 32];

/// A ChaCha20-Poly1305 key.
///
/// `ring`'s key object is sized for AES-GCM tables, over 500 bytes, while ChaCha20 has no key
/// schedule. Building one on the stack for each packet keeps those lines out of every session.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Key(pub [u8; 32]);

impl Key {
    /// Encrypts all of `sealed` but its last 16 bytes, which receive the tag.
    pub fn seal(&self, sequence: u64, associated: &[u8], sealed: &mut [u8]) {
        let (plain, tag) = sealed.split_at_mut(sealed.len() - TAG_BYTES);
        let computed = self
            .cipher()
            .seal_in_place_separate_tag(nonce(sequence), Aad::from(associated), plain)
            .expect("a packet is far below the cipher's size limit");
        tag.copy_from_slice(computed.as_ref());
    }

    /// Decrypts in place. A failure leaves `sealed` unusable.
    pub fn open<'a>(
        &self,
        sequence: u64,
        associated: &[u8],
        sealed: &'a mut [u8],
    ) -> Result<&'a mut [u8], Reject> {
        self.cipher()
            .open_in_place(nonce(sequence), Aad::from(associated), sealed)
            .map_err(|_| Reject::Forged)
    }

    fn cipher(&self) -> LessSafeKey {
        LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &self.0).expect("the key has 32 bytes"))
    }
}

fn nonce(sequence: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[4..].copy_from_slice(&sequence.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

/// One key for each direction.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct KeyPair {
    pub to_server: Key,
    pub to_client: Key,
}

impl KeyPair {
    /// Turns a token's keys into those of one attempt. Both ends contribute, so a token that is
    /// presented twice, even across a restart, never seals two packets under one key and nonce.
    pub fn derive(&self, salt: Salt, server_nonce: ServerNonce) -> Self {
        let mut input = [0; 16];
        input[..8].copy_from_slice(&salt);
        input[8..].copy_from_slice(&server_nonce);
        let derive = |key: &Key| Key(chacha20::hchacha::<U10>(&key.0.into(), &input.into()).into());
        Self { to_server: derive(&self.to_server), to_client: derive(&self.to_client) }
    }

    /// The proof for a request with `salt`, from a token's own keys.
    pub fn retry_proof(&self, salt: Salt) -> RetryProof {
        hmac::sign(&self.retry_key(), &salt).as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }

    pub fn check_retry_proof(&self, salt: Salt, proof: &RetryProof) -> Result<(), Reject> {
        hmac::verify(&self.retry_key(), &salt, proof).map_err(|_| Reject::Forged)
    }

    fn retry_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.to_server.0)
    }
}

/// Unpredictable bytes, given an unpredictable seed.
pub(crate) struct Random(ChaCha20Rng);

/// Separates the streams of different users, should a caller give them one seed.
pub(crate) enum Purpose {
    Token,
    Gate,
    Connector,
}

impl Random {
    pub fn new(seed: [u8; 32], purpose: Purpose) -> Self {
        let mut generator = ChaCha20Rng::from_seed(seed);
        generator.set_stream(purpose as u64 + 1);
        Self(generator)
    }

    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.fill_bytes(&mut bytes);
        bytes
    }
}
