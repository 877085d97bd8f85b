//! Connect tokens: a backend's permission for one client to join.
//!
//! ```text
//! connect token [2048]  version [13], protocol id u64, created u64, expires u64, nonce [24],
//!                       private token, shared part, zeros
//! private token [1024]  sealed { client id u64, shared part, user data [256], zeros }, tag [16]
//! shared part           timeout i32, count u32, addresses, key to server [32], key to client [32]
//! address               1, octets [4], port u16  |  2, eight u16 groups, port u16
//! time of issue [12]    "tmi1", Unix milliseconds u64
//! ```
//!
//! The standard does not let a server see `created`. The time of issue is our addition, in a place that the tag
//! covers and that other implementations take as it comes: the start of the nonce, or else in the user data.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use chacha20poly1305::{AeadInPlace, KeyInit, XChaCha20Poly1305};

use super::VERSION;
use super::crypto::{Key, KeyPair, Purpose, Random, TAG_BYTES};
use crate::cursor::{Reader, Writer};
use crate::{PrivateKey, Reject};

/// The size of a serialised [`ConnectToken`].
pub const CONNECT_TOKEN_BYTES: usize = 2048;
/// The size of the data that a backend passes to the server inside a token.
pub const USER_DATA_BYTES: usize = 256;

pub(crate) const PRIVATE_TOKEN_BYTES: usize = 1024;
const PLAIN_BYTES: usize = PRIVATE_TOKEN_BYTES - TAG_BYTES;
const MAX_SERVERS: usize = 32;
const ISSUE_TIME_MARK: &[u8] = b"tmi1";
/// Just ahead of a room's ticket.
const ISSUE_TIME_IN_USER_DATA: usize = 228;

/// What a backend decides when it issues a token.
#[derive(Clone, Debug)]
pub struct TokenParams<'a> {
    /// Must equal the server's.
    pub protocol_id: u64,
    /// The player, unique among those connected.
    pub client_id: u64,
    /// One to 32 servers, which the client tries in order.
    pub servers: &'a [SocketAddr],
    /// The time of issue, in Unix seconds.
    pub created: u64,
    /// The Unix second from which servers refuse the token. It does not end a session.
    pub expires: u64,
    /// The silence that ends a handshake or a session. Zero or less: none does.
    pub timeout_seconds: i32,
    /// Reaches the server unseen and unaltered by the client.
    pub user_data: [u8; USER_DATA_BYTES],
}

/// Why a token could not be issued or read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    /// The bytes are not [`CONNECT_TOKEN_BYTES`] long.
    #[error("the connect token has {0} bytes; it should have 2048")]
    Size(usize),
    /// It is of another version of netcode, or no token at all.
    #[error("not a netcode 1.03 connect token")]
    Version,
    /// Its list of servers is empty, too long or unreadable.
    #[error("a connect token must list 1 to 32 IPv4 or IPv6 servers")]
    Servers,
    /// It expires before it was created.
    #[error("the connect token expires before it was created")]
    Lifetime,
}

/// A client's ticket to one session. It holds keys, so it must reach the client over a secure channel.
#[derive(Clone, PartialEq, Eq)]
pub struct ConnectToken {
    pub(crate) created: u64,
    pub(crate) envelope: Envelope,
    pub(crate) sealed: Box<[u8; PRIVATE_TOKEN_BYTES]>,
    pub(crate) shared: SharedPart,
}

impl ConnectToken {
    /// Issues a token. Its keys and nonce come from `seed`, which must be secret and used only once.
    ///
    /// It counts as issued at the end of the second `created`. [`ConnectToken::issue_at`] is exact.
    ///
    /// # Errors
    /// [`TokenError::Servers`] or [`TokenError::Lifetime`].
    pub fn issue(key: &PrivateKey, params: &TokenParams<'_>, seed: [u8; 32]) -> Result<Self, TokenError> {
        Self::issue_at(key, params, Duration::new(params.created, 999_999_999), seed)
    }

    /// Like [`ConnectToken::issue`], at this `unix_time`. A server refuses a token from before its record of
    /// spent tokens began.
    ///
    /// # Errors
    /// [`TokenError::Servers`] or [`TokenError::Lifetime`].
    pub fn issue_at(
        key: &PrivateKey,
        params: &TokenParams<'_>,
        unix_time: Duration,
        seed: [u8; 32],
    ) -> Result<Self, TokenError> {
        let mut random = Random::new(seed, Purpose::Token);
        let keys = KeyPair { to_server: Key(random.bytes()), to_client: Key(random.bytes()) };
        let mut nonce: [u8; 24] = random.bytes();
        Writer::new(&mut nonce)
            .put(ISSUE_TIME_MARK)
            .u64(unix_time.as_millis().try_into().unwrap_or(u64::MAX));
        Self::assemble(key, params, keys, nonce)
    }

    pub(crate) fn assemble(
        key: &PrivateKey,
        params: &TokenParams<'_>,
        keys: KeyPair,
        nonce: [u8; 24],
    ) -> Result<Self, TokenError> {
        if !(1..=MAX_SERVERS).contains(&params.servers.len()) {
            return Err(TokenError::Servers);
        }
        if params.expires < params.created {
            return Err(TokenError::Lifetime);
        }
        let shared =
            SharedPart { timeout_seconds: params.timeout_seconds, servers: params.servers.to_vec(), keys };
        let envelope = Envelope { protocol_id: params.protocol_id, expires: params.expires, nonce };
        let private = PrivateToken { client_id: params.client_id, shared, user_data: params.user_data };
        let sealed = Box::new(private.seal(key, &envelope));
        Ok(Self { created: params.created, envelope, sealed, shared: private.shared })
    }

    /// Reads a token issued by any implementation of netcode 1.03.
    ///
    /// # Errors
    /// A [`TokenError`] that says what is wrong with the bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, TokenError> {
        if bytes.len() != CONNECT_TOKEN_BYTES {
            return Err(TokenError::Size(bytes.len()));
        }
        let fields = bytes.strip_prefix(VERSION).ok_or(TokenError::Version)?;
        // With the size known, only the list of servers can be unreadable.
        let token = Self::read(&mut Reader::new(fields)).map_err(|_| TokenError::Servers)?;
        if token.expires() < token.created {
            return Err(TokenError::Lifetime);
        }
        Ok(token)
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Reject> {
        let (protocol_id, created, expires) = (reader.u64()?, reader.u64()?, reader.u64()?);
        let envelope = Envelope { protocol_id, expires, nonce: reader.array()? };
        Ok(Self { created, envelope, sealed: Box::new(reader.array()?), shared: SharedPart::read(reader)? })
    }

    /// The token in its standard form.
    pub fn to_bytes(&self) -> [u8; CONNECT_TOKEN_BYTES] {
        let mut bytes = [0; CONNECT_TOKEN_BYTES];
        let mut writer = Writer::new(&mut bytes);
        writer.put(VERSION).u64(self.protocol_id()).u64(self.created).u64(self.expires());
        writer.put(&self.envelope.nonce).put(&*self.sealed);
        self.shared.write(&mut writer);
        bytes
    }

    /// The protocol id that it was issued for.
    pub fn protocol_id(&self) -> u64 {
        self.envelope.protocol_id
    }

    /// The time of issue, in Unix seconds.
    pub fn created(&self) -> u64 {
        self.created
    }

    /// The Unix second from which servers refuse it.
    pub fn expires(&self) -> u64 {
        self.envelope.expires
    }

    /// The servers to try, in order.
    pub fn servers(&self) -> &[SocketAddr] {
        &self.shared.servers
    }
}

impl fmt::Debug for ConnectToken {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ConnectToken")
            .field("protocol_id", &self.protocol_id())
            .field("expires", &self.expires())
            .field("servers", &self.servers())
            .finish_non_exhaustive()
    }
}

/// The clear fields that travel with a private token, and that its tag covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Envelope {
    pub protocol_id: u64,
    pub expires: u64,
    pub nonce: [u8; 24],
}

impl Envelope {
    fn associated_data(&self) -> [u8; 29] {
        let mut bytes = [0; 29];
        Writer::new(&mut bytes).put(VERSION).u64(self.protocol_id).u64(self.expires);
        bytes
    }
}

/// The part of a token that only servers can read.
pub(crate) struct PrivateToken {
    pub client_id: u64,
    pub shared: SharedPart,
    pub user_data: [u8; USER_DATA_BYTES],
}

impl PrivateToken {
    /// The time of issue in Unix milliseconds, if the issuer has given it.
    pub fn issued_ms(&self, envelope: &Envelope) -> Option<u64> {
        let read = |bytes: &[u8]| Reader::new(bytes.strip_prefix(ISSUE_TIME_MARK)?).u64().ok();
        read(&envelope.nonce).or_else(|| read(&self.user_data[ISSUE_TIME_IN_USER_DATA..]))
    }

    fn seal(&self, key: &PrivateKey, envelope: &Envelope) -> [u8; PRIVATE_TOKEN_BYTES] {
        let mut sealed = [0; PRIVATE_TOKEN_BYTES];
        let (plain, tag) = sealed.split_at_mut(PLAIN_BYTES);
        let mut writer = Writer::new(plain);
        self.shared.write(writer.u64(self.client_id));
        writer.put(&self.user_data);
        let computed = XChaCha20Poly1305::new(key.bytes().into())
            .encrypt_in_place_detached(&envelope.nonce.into(), &envelope.associated_data(), plain)
            .expect("a token is far below the cipher's size limit");
        tag.copy_from_slice(&computed);
        sealed
    }

    /// Decrypts in place. Under a wrong key `sealed` is left as it was, so another can be tried.
    pub fn open(
        key: &PrivateKey,
        envelope: &Envelope,
        sealed: &mut [u8; PRIVATE_TOKEN_BYTES],
    ) -> Option<Self> {
        let (plain, tag) = sealed.split_at_mut(PLAIN_BYTES);
        let (cipher, associated) = (XChaCha20Poly1305::new(key.bytes().into()), envelope.associated_data());
        cipher.decrypt_in_place_detached(&envelope.nonce.into(), &associated, plain, (&*tag).into()).ok()?;
        Self::read(&mut Reader::new(plain)).ok()
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Reject> {
        Ok(Self { client_id: reader.u64()?, shared: SharedPart::read(reader)?, user_data: reader.array()? })
    }
}

/// What the client and the server both learn from a token.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct SharedPart {
    timeout_seconds: i32,
    pub servers: Vec<SocketAddr>,
    pub keys: KeyPair,
}

impl SharedPart {
    pub fn timeout(&self) -> Option<Duration> {
        (self.timeout_seconds > 0).then(|| Duration::from_secs(self.timeout_seconds as u64))
    }

    fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&self.timeout_seconds.to_le_bytes()).u32(self.servers.len() as u32);
        for server in &self.servers {
            match server.ip() {
                IpAddr::V4(ip) => writer.u8(1).put(&ip.octets()),
                IpAddr::V6(ip) => writer.u8(2).put(ip.segments().map(u16::to_le_bytes).as_flattened()),
            };
            writer.u16(server.port());
        }
        writer.put(&self.keys.to_server.0).put(&self.keys.to_client.0);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Reject> {
        let timeout_seconds = i32::from_le_bytes(reader.array()?);
        let count = reader.u32()? as usize;
        if !(1..=MAX_SERVERS).contains(&count) {
            return Err(Reject::Malformed);
        }
        let servers = (0..count).map(|_| read_address(reader)).collect::<Result<_, _>>()?;
        let keys = KeyPair { to_server: Key(reader.array()?), to_client: Key(reader.array()?) };
        Ok(Self { timeout_seconds, servers, keys })
    }
}

fn read_address(reader: &mut Reader<'_>) -> Result<SocketAddr, Reject> {
    let ip = match reader.u8()? {
        1 => IpAddr::from(reader.array::<4>()?),
        2 => {
            let mut groups = [0; 8];
            for group in &mut groups {
                *group = reader.u16()?;
            }
            IpAddr::from(groups)
        }
        _ => return Err(Reject::Malformed),
    };
    Ok(SocketAddr::new(ip, reader.u16()?))
}
