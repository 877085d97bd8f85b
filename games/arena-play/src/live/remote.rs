//! A real server, over a UDP socket.

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use tickmesh::client::{Client, ConnectToken};
use tickmesh_arena::Arena;
use tickmesh_wire::{PrivateKey, TokenParams, USER_DATA_BYTES};

use super::lag::Parcel;
use crate::options::Options;

/// More than a token or a key takes.
const LONGEST_FILE_BYTES: u64 = 16_384;
/// Datagrams read in one frame.
const BURST: usize = 1_024;

pub struct Remote(UdpSocket);

impl Remote {
    pub fn connect(options: &Options) -> Result<Option<(Self, Client<Arena>)>, String> {
        let token = match (&options.token, options.server) {
            (Some(path), _) => read_token(path)?,
            (None, Some(server)) => issue_token(options, server)?,
            (None, None) => return Ok(None),
        };
        let is_local = token.servers().iter().all(|server| server.ip().is_loopback());
        let own: IpAddr = match token.servers().first() {
            Some(server) if is_local => server.ip(),
            Some(SocketAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        };
        let socket =
            UdpSocket::bind((own, 0)).and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
        let socket = socket.map_err(|error| format!("cannot open a UDP socket: {error}"))?;
        Ok(Some((Self(socket), Client::new(token, entropy()?, Duration::ZERO, options.config()))))
    }

    pub fn send(&self, parcel: &Parcel) {
        // A failure is one more lost datagram.
        _ = self.0.send_to(&parcel.bytes, parcel.peer);
    }

    pub fn receive(&self) -> impl Iterator<Item = Parcel> {
        let mut buffer = [0; 1_500];
        let next = move || {
            let (length, peer) = self.0.recv_from(&mut buffer).ok()?;
            Some(Parcel { peer, bytes: buffer[..length].to_vec() })
        };
        std::iter::from_fn(next).take(BURST)
    }
}

fn entropy<const N: usize>() -> Result<[u8; N], String> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| format!("the system gives no random numbers: {error}"))?;
    Ok(bytes)
}

fn read_text(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    let mut read = |file: &mut dyn Read| file.take(LONGEST_FILE_BYTES).read_to_string(&mut text);
    let outcome = if path == Path::new("-") {
        read(&mut std::io::stdin())
    } else {
        std::fs::File::open(path).and_then(|mut file| read(&mut file))
    };
    outcome.map(|_| text).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn read_token(path: &Path) -> Result<ConnectToken, String> {
    let text: String = read_text(path)?.split_whitespace().collect();
    let bytes = BASE64_STANDARD.decode(text).map_err(|_| "it is not base64".to_owned());
    bytes
        .and_then(|bytes| ConnectToken::from_bytes(&bytes).map_err(|error| error.to_string()))
        .map_err(|why| format!("{} holds no token: {why}. `tickmesh token` prints one", path.display()))
}

fn issue_token(options: &Options, server: SocketAddr) -> Result<ConnectToken, String> {
    let text = read_text(&options.key_file)
        .map_err(|why| format!("{why}. Name the server's key with --key-file"))?;
    let key = PrivateKey::from_hex(text.trim().lines().next().unwrap_or_default())
        .map_err(|error| format!("{}: {error}", options.key_file.display()))?;
    let (created, mut user_data) =
        (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), [0; USER_DATA_BYTES]);
    user_data[..options.name.len()].copy_from_slice(options.name.as_bytes());
    let params = TokenParams {
        protocol_id: options.protocol_id,
        client_id: options.client_id.unwrap_or(u64::from_le_bytes(entropy()?)),
        servers: &[server],
        created,
        expires: created + 60,
        timeout_seconds: 10,
        user_data,
    };
    ConnectToken::issue(&key, &params, entropy()?).map_err(|error| error.to_string())
}
