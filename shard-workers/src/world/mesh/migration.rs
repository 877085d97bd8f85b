//! What a player on a node of a mesh has besides, and the tokens that one node issues for another.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_wire::{ConnectToken, PrivateKey, TokenParams};

use crate::Access;
use crate::endpoint::Connection;
use crate::mesh::{NodeId, Purpose};

#[derive(Default)]
pub struct MigrationState {
    pub purpose: Purpose,
    /// Whether no node has the avatar, so that the player may join.
    pub is_cleared: bool,
    /// Whether a node was found to have it.
    pub is_known: bool,
    /// When the player began to search or to part.
    pub since: Duration,
    pub next_query: Duration,
    /// The newest inputs, which cannot be read until the avatar brings their numbering.
    pub early_inputs: Vec<u8>,
    /// The number of the last redirect.
    pub redirect: u8,
    /// While that redirect is open, its node and its deadline.
    pub open_redirect: Option<(NodeId, Duration)>,
    /// The redirects sent since the client last answered one, or its avatar was last in this node's range.
    pub unanswered: u8,
    /// The node that last asked for the avatar, for another client.
    pub claimed_by: Option<NodeId>,
    /// The version of the addresses in the client's failover token, and when to renew that token.
    pub failover_version: u64,
    pub renew_failover: Duration,
    /// How many more times the last token may be sent outside the budget.
    pub pushes: u8,
}

impl MigrationState {
    pub fn new(purpose: Purpose) -> Box<Self> {
        Box::new(Self { purpose, ..Self::default() })
    }
}

/// One worker's source of tokens.
pub struct Issuer {
    key: PrivateKey,
    protocol_id: u64,
    seed: [u8; 32],
    issued: u64,
}

impl Issuer {
    pub fn new(access: &Access, worker: usize) -> Self {
        let mut seed: [u8; 32] = std::array::from_fn(|byte| access.entropy[byte]);
        seed[31] ^= worker as u8;
        Self { key: access.key.clone(), protocol_id: access.protocol_id, seed, issued: 0 }
    }

    /// A token for the client of `connection`, without its trailing zeros. `None` if there are no `servers`.
    pub fn issue(
        &mut self,
        connection: &Connection,
        purpose: Purpose,
        servers: &[SocketAddr],
        (created, lifetime): (u64, Duration),
    ) -> Option<Vec<u8>> {
        let params = TokenParams {
            protocol_id: self.protocol_id,
            client_id: connection.client_id,
            servers,
            created,
            expires: created + lifetime.as_secs(),
            timeout_seconds: connection.link.timeout().map_or(0, |timeout| timeout.as_secs() as i32),
            user_data: purpose.user_data(connection.label.text()),
        };
        let mut seed = self.seed;
        self.issued += 1;
        seed.iter_mut().zip(self.issued.to_le_bytes()).for_each(|(byte, label)| *byte ^= label);
        let bytes = ConnectToken::issue(&self.key, &params, seed).ok()?.to_bytes();
        Some(bytes[..=bytes.iter().rposition(|&byte| byte != 0)?].to_vec())
    }
}
