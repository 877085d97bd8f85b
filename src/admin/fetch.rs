//! Asking an admin server for a document.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::Value;

use super::http::Timed;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: u64 = 16 << 20;

/// The JSON at `path`. The error of a refusal is the server's own sentence.
pub(crate) fn get(server: SocketAddr, path: &str, token: Option<&str>) -> io::Result<Value> {
    let mut peer = Timed::new(TcpStream::connect_timeout(&server, PATIENCE)?, PATIENCE);
    let credential = token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
    peer.write_all(
        format!("GET {path} HTTP/1.1\r\nHost: {server}\r\nConnection: close\r\n{credential}\r\n").as_bytes(),
    )?;
    let mut bytes = Vec::new();
    peer.take(MAX_RESPONSE_BYTES).read_to_end(&mut bytes)?;

    let stranger = || io::Error::other("it does not answer as tickmesh's admin server does");
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(length)) = head.parse(&bytes) else { return Err(stranger()) };
    let body: Value = serde_json::from_slice(&bytes[length..]).map_err(|_| stranger())?;
    match head.code {
        Some(200) => Ok(body),
        _ => Err(body["error"].as_str().map_or_else(stranger, io::Error::other)),
    }
}
