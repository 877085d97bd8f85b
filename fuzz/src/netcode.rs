//! The handshake, with no key: each record is a datagram for a gate, one for a connector, a token or a key.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_wire::{
    ConnectToken, Connector, Gate, GateConfig, GateOutcome, MAX_DATAGRAM_BYTES, PrivateKey, classify,
};

use crate::host::{KEY, PROTOCOL_ID, SERVER, UNIX_SECONDS, token};
use crate::tape;

struct Ends {
    gate: Gate,
    connector: Connector,
    is_linked: bool,
}

impl Ends {
    fn new() -> Self {
        let config = GateConfig {
            key: KEY,
            protocol_id: PROTOCOL_ID,
            public_addresses: vec![SERVER],
            max_clients: 1,
            takeover: true,
        };
        let connector = Connector::new(token(1, [0; 256]), [3; 32], Duration::ZERO);
        Self { gate: Gate::with_history_capacity(config, [4; 32], 4), connector, is_linked: false }
    }

    /// Returns what the gate's side answers.
    fn give_gate(&mut self, port: u8, datagram: &[u8]) -> Vec<u8> {
        let (from, mut reply) = (SocketAddr::from(([198, 18, 0, 2], port.into())), [0; MAX_DATAGRAM_BYTES]);
        _ = classify(datagram);
        let length = match self.gate.handle_datagram(
            Duration::ZERO,
            UNIX_SECONDS,
            from,
            &mut datagram.to_vec(),
            &mut reply,
        ) {
            Ok(GateOutcome::Reply(length) | GateOutcome::Denied(length)) => length,
            Ok(GateOutcome::Admitted(mut admission)) => {
                admission.link.write_control(Duration::ZERO, &mut reply).unwrap_or(0)
            }
            Ok(GateOutcome::Abandoned) | Err(_) => 0,
        };
        assert!(length <= datagram.len(), "{} bytes drew {length}", datagram.len());
        reply[..length].to_vec()
    }

    fn give_connector(&mut self, datagram: &[u8]) {
        let link = self.connector.handle_datagram(Duration::ZERO, SERVER, &mut datagram.to_vec());
        self.is_linked |= matches!(link, Ok(Some(_)));
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (mut ends, mut tape, mut out) = (Ends::new(), Vec::new(), [0; MAX_DATAGRAM_BYTES]);
    while let Some((_, length)) = ends.connector.poll_transmit(Duration::ZERO, &mut out) {
        let reply = ends.give_gate(0, &out[..length]);
        ends.give_connector(&reply);
        tape::push(&mut tape, 0, &out[..length]);
        tape::push(&mut tape, 1, &reply);
    }
    tape::push(&mut tape, 2, &token(2, [1; 256]).to_bytes()[..]);
    tape::push(&mut tape, 3, KEY.to_hex().as_bytes());
    vec![tape]
}

pub fn run(input: &[u8]) -> bool {
    let mut ends = Ends::new();
    // A connector hears only the servers that it has asked.
    ends.connector.poll_transmit(Duration::ZERO, &mut [0; MAX_DATAGRAM_BYTES]);
    for (lead, record) in tape::records(input) {
        match lead % 4 {
            0 => _ = ends.give_gate(lead, record),
            1 => ends.give_connector(record),
            2 => {
                if let Ok(token) = ConnectToken::from_bytes(record) {
                    let mut connector = Connector::new(token, [3; 32], Duration::ZERO);
                    for seconds in [0, 10, 1_000] {
                        connector.poll_transmit(Duration::from_secs(seconds), &mut [0; MAX_DATAGRAM_BYTES]);
                    }
                }
            }
            _ => _ = PrivateKey::from_hex(&String::from_utf8_lossy(record)),
        }
    }
    ends.is_linked && ends.gate.clients() == 1
}
