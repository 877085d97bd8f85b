//! The formats of netcode 1.03, a public standard by Glenn Fiedler. The state machines that speak
//! them are the gate, the connector and the link.

pub(crate) mod crypto;
pub(crate) mod handshake;
pub(crate) mod key;
pub(crate) mod packet;
pub(crate) mod token;

pub(crate) const VERSION: &[u8; 13] = b"NETCODE 1.03\0";

/// How often handshake packets, keep-alives, hellos and rebind requests are repeated.
pub(crate) const REPEAT_INTERVAL: std::time::Duration = std::time::Duration::from_millis(100);

/// A session's place on its server, below [`Gate::index_limit`](crate::Gate::index_limit).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ClientIndex(pub u32);

impl ClientIndex {
    /// The index as a position in a table.
    pub const fn as_usize(self) -> usize {
        self.0 as usize
    }
}
