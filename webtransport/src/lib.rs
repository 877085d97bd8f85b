//! Carries a game's datagrams over WebTransport, unchanged: one WebTransport datagram is one game datagram.
//!
//! QUIC runs on a thread of its own. Two wait-free rings join that thread to each worker's [`Bridged`] port, so a
//! worker sees a browser as one more flow, whatever carries the other flows.

mod bots;
mod certificate;
mod drops;
mod hash_server;
mod listener;
mod port;
mod quic;
mod server;
mod sessions;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

pub use self::bots::connect;
pub use self::certificate::CertificateFiles;
pub use self::listener::{Listener, default_address};
pub use self::port::Bridged;
pub use self::quic::QuicThread;
pub use self::server::{ServerConfig, serve};
pub use self::sessions::Limits;

/// Takes one line for the program's log.
pub type Log = fn(&str);

/// Why WebTransport could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The game has the last port.
    #[error("WebTransport takes the port after the game's, and {0} has the last: choose another port")]
    LastPort(SocketAddr),
    /// The operating system refused the address.
    #[error("cannot listen for WebTransport on {protocol} {address}: {cause}")]
    Bind {
        /// UDP or TCP.
        protocol: &'static str,
        /// The address.
        address: SocketAddr,
        /// The operating system's answer.
        cause: io::Error,
    },
    /// A certificate's or a key's file cannot be used.
    #[error("cannot use {} for WebTransport: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The thread or its runtime did not start.
    #[error("cannot start WebTransport: {0}")]
    Start(#[from] io::Error),
}
