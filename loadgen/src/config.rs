//! Who a swarm's bots are, and the tokens that they come with.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_wire::{ConnectToken, PrivateKey, Rates, TokenParams, USER_DATA_BYTES};

const TOKEN_LIFETIME_S: u64 = 120;
const TIMEOUT_S: i32 = 5;

/// Who the bots are, and where they go.
#[derive(Clone, Debug)]
pub struct SwarmConfig {
    /// How many, at most the port's endpoints.
    pub bots: usize,
    /// The server.
    pub server: SocketAddr,
    /// The key that their tokens are sealed with.
    pub key: PrivateKey,
    /// The server's protocol id.
    pub protocol_id: u64,
    /// The first bot's client id. The others count up from it.
    pub first_client_id: u64,
    /// The Unix time at which `now` is zero.
    pub unix_epoch: u64,
    /// What each asks the server for.
    pub rates: Rates,
    /// Decides how they play.
    pub seed: u64,
    /// Secret, and new for each swarm. Their session keys come from it.
    pub entropy: [u8; 32],
}

impl SwarmConfig {
    /// A token for one `attempt` of bot `number`, and a seed for its client.
    pub(crate) fn credentials(
        &self,
        now: Duration,
        number: usize,
        attempt: u64,
        user_data: [u8; USER_DATA_BYTES],
    ) -> (ConnectToken, [u8; 32]) {
        let seed = |purpose: u64| {
            let (mut seed, labels) = (self.entropy, [number as u64, purpose, attempt].map(u64::to_le_bytes));
            seed.iter_mut().zip(labels.as_flattened()).for_each(|(byte, label)| *byte ^= label);
            seed
        };
        let created = self.unix_epoch + now.as_secs();
        let params = TokenParams {
            protocol_id: self.protocol_id,
            client_id: self.first_client_id.wrapping_add(number as u64),
            servers: &[self.server],
            created,
            expires: created + TOKEN_LIFETIME_S,
            timeout_seconds: TIMEOUT_S,
            user_data,
        };
        // `unix_epoch` is rounded down, and a token must not seem older than it is.
        let issued = Duration::from_secs(self.unix_epoch + 1) + now;
        let token =
            ConnectToken::issue_at(&self.key, &params, issued, seed(0)).expect("one server, and a lifetime");
        (token, seed(1))
    }
}
