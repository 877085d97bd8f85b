//! Netcode connections, acknowledgements and messages.
//!
//! A backend issues a [`ConnectToken`]. A client's [`Connector`] presents it to a server's [`Gate`],
//! and each side ends up with a [`Link`], which carries encrypted, acknowledged packets and messages.
//! On a server, [`classify`] says where each datagram belongs.
//!
//! Nothing here owns a clock, a socket, a thread or a source of randomness. Time is a `Duration`
//! since any fixed moment, datagrams are slices, and randomness comes from seeds, so a whole run can
//! be repeated exactly. `docs/protocol.md` describes the formats.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use tickmesh_wire::*;
//!
//! // In production, the key and the three seeds come from the system's secure random source.
//! let (key, protocol_id) = (PrivateKey::from_bytes([1; 32]), 7);
//! let (server, client) = ("192.0.2.1:40000".parse()?, "192.0.2.2:50000".parse()?);
//! let (now, unix) = (std::time::Duration::ZERO, 1_800_000_000);
//! let params = TokenParams {
//!     protocol_id,
//!     client_id: 42,
//!     servers: &[server],
//!     created: unix,
//!     expires: unix + 30,
//!     timeout_seconds: 5,
//!     user_data: [0; USER_DATA_BYTES],
//! };
//! let mut connector = Connector::new(ConnectToken::issue(&key, &params, [2; 32])?, [3; 32], now);
//! let config = GateConfig { key, protocol_id, public_addresses: vec![server], max_clients: 64, takeover: true };
//! let mut gate = Gate::new(config, [4; 32]);
//!
//! let (mut up, mut down) = ([0; MAX_DATAGRAM_BYTES], [0; MAX_DATAGRAM_BYTES]);
//! let mut server_link = loop {
//!     let (_, len) = connector.poll_transmit(now, &mut up).ok_or("nothing to send")?;
//!     match gate.handle_datagram(now, unix, client, &mut up[..len], &mut down)? {
//!         GateOutcome::Reply(len) => connector.handle_datagram(now, server, &mut down[..len])?,
//!         GateOutcome::Admitted(admission) => break admission.link,
//!         _ => return Err("not admitted".into()),
//!     };
//! };
//! let len = server_link.write_control(now, &mut down).ok_or("no keep-alive")?;
//! let mut client_link = connector.handle_datagram(now, server, &mut down[..len])?.ok_or("no link")?;
//!
//! client_link.send_message(Delivery::Reliable, b"hi")?;
//! let len = client_link.write_data(now, &mut up, 100, |_sequence, _room| 0);
//! server_link.handle_datagram(now, client, &mut up[..len])?;
//! assert_eq!(server_link.poll_message(), Some((Delivery::Reliable, &b"hi"[..])));
//! # Ok(())
//! # }
//! ```

mod connector;
mod cursor;
mod gate;
mod link;
mod netcode;
mod reject;
mod sequence;
#[cfg(test)]
mod tests;

pub use connector::{ConnectError, Connector};
pub use gate::{Admission, Gate, GateConfig, GateOutcome, Reservations};
pub use link::{
    Delivery, FarewellReason, Hello, Incoming, Link, LinkStats, MAX_DATA_OVERHEAD_BYTES, MAX_MESSAGE_BYTES,
    MAX_UNRELIABLE_BYTES, MAX_WELCOME_BYTES, MessageLimits, MessageStats, REVERT_WINDOW, Rates, SendError,
    WIRE_VERSION,
};
pub use netcode::ClientIndex;
pub use netcode::key::{KeyError, PrivateKey};
pub use netcode::packet::{Class, MAX_DATAGRAM_BYTES, MAX_RECEIVED_BYTES, Unsealed, classify};
pub use netcode::token::{CONNECT_TOKEN_BYTES, ConnectToken, TokenError, TokenParams, USER_DATA_BYTES};
pub use reject::Reject;
pub use sequence::Sequence;
