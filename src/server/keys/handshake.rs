//! A handshake in memory between the client's connector and the server's gate, so that `token inspect` judges a
//! token by their checks and has none of its own.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tickmesh_wire::{
    Admission, ConnectToken, Connector, Gate, GateConfig, GateOutcome, MAX_DATAGRAM_BYTES, PrivateKey, Reject,
};

/// All that a server with no clients judges a token by.
#[derive(Clone)]
pub(super) struct Conditions<'a> {
    pub keys: &'a [PrivateKey],
    pub protocol_id: u64,
    pub unix_seconds: u64,
    pub addresses: Vec<SocketAddr>,
    /// The Unix time at which its record of spent tokens began.
    pub tokens_since: Duration,
}

impl Conditions<'_> {
    /// Presents `token` to such a server. No datagram leaves the process, so the seeds need not be secret.
    pub fn admit(&self, token: &ConnectToken) -> Result<Admission, Reject> {
        let config = GateConfig {
            key: self.keys[0].clone(),
            protocol_id: self.protocol_id,
            public_addresses: self.addresses.clone(),
            max_clients: 1,
            takeover: false,
        };
        let mut gate = Gate::new(config, [0; 32]);
        gate.set_keys(self.keys.to_vec());
        gate.refuse_issued_before(self.tokens_since);
        let (now, client) = (Duration::ZERO, SocketAddr::from((Ipv4Addr::LOCALHOST, 1)));
        let mut connector = Connector::new(token.clone(), [0; 32], now);
        let (mut datagram, mut reply) = ([0; MAX_DATAGRAM_BYTES], [0; MAX_DATAGRAM_BYTES]);
        for _step in ["request", "response"] {
            // The connector sends nothing for a token whose lifetime is zero.
            let (server, length) = connector.poll_transmit(now, &mut datagram).ok_or(Reject::TokenExpired)?;
            match gate.handle_datagram(now, self.unix_seconds, client, &mut datagram[..length], &mut reply)? {
                GateOutcome::Admitted(admission) => return Ok(admission),
                GateOutcome::Reply(length) => connector.handle_datagram(now, server, &mut reply[..length])?,
                GateOutcome::Denied(_) | GateOutcome::Abandoned => break,
            };
        }
        Err(Reject::Unexpected)
    }
}
