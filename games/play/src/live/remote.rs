//! A real server, over a UDP socket.

use std::fs::File;
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use tickmesh::client::{Client, ConnectToken};
use tickmesh_sim::Game;
use tickmesh_wire::{PrivateKey, TokenParams, USER_DATA_BYTES};

use super::lag::Datagram;
use crate::error::Error;
use crate::options::Options;

/// More than a token or a key takes.
const LONGEST_FILE_BYTES: u64 = 16_384;
/// Datagrams read in one frame.
const BURST: usize = 1_024;

pub struct Remote(UdpSocket);

impl Remote {
    pub fn connect<G: Game>(options: &Options) -> Result<Option<(Self, Client<G>)>, Error> {
        let token = match (&options.remote.token, options.remote.server) {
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
        let socket = UdpSocket::bind((own, 0)).map_err(Error::Socket)?;
        socket.set_nonblocking(true).map_err(Error::Socket)?;
        Ok(Some((Self(socket), Client::new(token, entropy()?, Duration::ZERO, options.rates.config()))))
    }

    pub fn send(&self, datagram: &Datagram) {
        // A failure is one more lost datagram.
        _ = self.0.send_to(&datagram.bytes, datagram.peer);
    }

    pub fn receive(&self) -> impl Iterator<Item = Datagram> {
        let mut buffer = [0; 1_500];
        let next = move || {
            let (length, peer) = self.0.recv_from(&mut buffer).ok()?;
            Some(Datagram { peer, bytes: buffer[..length].to_vec() })
        };
        std::iter::from_fn(next).take(BURST)
    }
}

fn entropy<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(Error::Entropy)?;
    Ok(bytes)
}

/// Reads a file, or standard input for "-".
fn read_text(path: &Path) -> io::Result<String> {
    let file: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    io::read_to_string(file.take(LONGEST_FILE_BYTES))
}

fn read_token(path: &Path) -> Result<ConnectToken, Error> {
    let text = read_text(path).map_err(|cause| Error::ReadToken { path: path.into(), cause })?;
    let bad_token = |cause| Error::BadToken { path: path.into(), cause };
    let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
    let bytes = bytes.map_err(|_| bad_token("it is not base64".into()))?;
    ConnectToken::from_bytes(&bytes).map_err(|error| bad_token(error.into()))
}

fn issue_token(options: &Options, server: SocketAddr) -> Result<ConnectToken, Error> {
    let path = &options.remote.key_file;
    let text = read_text(path).map_err(|cause| Error::ReadKey { path: path.clone(), cause })?;
    let key = PrivateKey::from_hex(text.trim().lines().next().unwrap_or_default())
        .map_err(|cause| Error::BadKey { path: path.clone(), cause })?;
    let (created, mut user_data) =
        (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), [0; USER_DATA_BYTES]);
    user_data[..options.name.len()].copy_from_slice(options.name.as_bytes());
    let params = TokenParams {
        protocol_id: options.remote.protocol_id,
        client_id: options.remote.client_id.unwrap_or(u64::from_le_bytes(entropy()?)),
        servers: &[server],
        created,
        expires: created + 60,
        timeout_seconds: 10,
        user_data,
    };
    Ok(ConnectToken::issue(&key, &params, entropy()?)?)
}
