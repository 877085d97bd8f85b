//! The secret that a backend and its servers share, and its form in a key file.

use std::fmt;
use std::str::FromStr;

const DIGITS: usize = 64;

/// The key that seals connect tokens. Whoever holds it can admit anyone as anyone.
#[derive(Clone, PartialEq, Eq)]
pub struct PrivateKey([u8; 32]);

/// Why a text is not a [`PrivateKey`]. No message quotes the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// There is nothing but white space.
    #[error("the key is empty; it should be 64 hex digits")]
    Empty,
    /// A character is not a hex digit.
    #[error("character {position} of the key is not a hex digit (0-9, a-f)")]
    NotHex {
        /// Counted from 1, after leading white space.
        position: usize,
    },
    /// There are too few or too many digits.
    #[error("the key has {digits} hex digits; it should have 64")]
    Length {
        /// How many there are.
        digits: usize,
    },
}

impl PrivateKey {
    /// A key of these bytes, which should come from a secure random source.
    pub const fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// Parses 64 hex digits in either case, ignoring a byte order mark and surrounding white space.
    ///
    /// # Errors
    /// A [`KeyError`] that says what is wrong with the text.
    pub fn from_hex(text: &str) -> Result<Self, KeyError> {
        let digits = text.trim_start_matches('\u{feff}').trim();
        if digits.is_empty() {
            return Err(KeyError::Empty);
        }
        if let Some(index) = digits.chars().position(|digit| !digit.is_ascii_hexdigit()) {
            return Err(KeyError::NotHex { position: index + 1 });
        }
        let mut bytes = [0; DIGITS / 2];
        hex::decode_to_slice(digits, &mut bytes).map_err(|_| KeyError::Length { digits: digits.len() })?;
        Ok(Self(bytes))
    }

    /// The key as 64 lower-case hex digits.
    pub fn to_hex(&self) -> String {
        hex::encode(self.0)
    }

    /// A number that tells keys apart, and gives nothing of one away.
    pub fn fingerprint(&self) -> u64 {
        let tag = ring::hmac::sign(
            &ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &self.0),
            b"tickmesh key fingerprint",
        );
        tag.as_ref().iter().take(8).fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    pub(crate) fn bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl FromStr for PrivateKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        Self::from_hex(text)
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("PrivateKey(..)")
    }
}
