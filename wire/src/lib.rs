//! The bit stream, netcode connections, acknowledgements and messages.
//!
//! A backend issues a [`ConnectToken`]. A client's [`Connector`] presents it to a server's [`Gate`],
//! and each side ends up with a [`Link`], which carries encrypted, acknowledged packets and messages.
//! On a server, [`classify`] says where each datagram belongs.
//!
//! Nothing here owns a clock, a socket, a thread or a source of randomness. Time is a `Duration`
//! since any fixed moment, datagrams are slices, and randomness comes from seeds, so a whole run can
//! be repeated exactly. `docs/protocol.md` describes the formats.

pub mod bits;
mod connector;
mod cursor;
mod gate;
mod link;
mod netcode;
mod reject;
mod sequence;

pub use connector::{ConnectError, Connector};
pub use gate::{Admission, Gate, GateConfig, Verdict};
pub use link::{
    Delivery, FarewellReason, Hello, Incoming, Link, LinkStats, MAX_DATA_OVERHEAD_BYTES, MAX_MESSAGE_BYTES,
    MAX_UNRELIABLE_BYTES, MAX_WELCOME_BYTES, MessageLimits, MessageStats, REVERT_WINDOW, Rates, SendError,
    WIRE_VERSION,
};
pub use netcode::ClientIndex;
pub use netcode::key::{KeyError, PrivateKey};
pub use netcode::packet::{Class, MAX_DATAGRAM_BYTES, MAX_RECEIVED_BYTES, classify};
pub use netcode::token::{CONNECT_TOKEN_BYTES, ConnectToken, TokenError, TokenParams, USER_DATA_BYTES};
pub use reject::Reject;
pub use sequence::Sequence;
