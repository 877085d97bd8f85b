//! A gate with a clock and a backend, for handshake tests.

use std::net::SocketAddr;
use std::time::Duration;

use crate::*;

pub const PROTOCOL_ID: u64 = 0x7e57;
pub const KEY: PrivateKey = PrivateKey::from_bytes([7; 32]);
pub const UNIX_START: u64 = 1_800_000_000;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn address(host: u32) -> SocketAddr {
    SocketAddr::from(((0x0a00_0000 + host).to_be_bytes(), 5000))
}

pub fn server_address() -> SocketAddr {
    SocketAddr::from(([192, 0, 2, 1], 40000))
}

/// Collects what a `write_*` call wrote.
pub fn written(write: impl FnOnce(&mut [u8]) -> usize) -> Vec<u8> {
    let mut out = vec![0; 1500];
    let len = write(&mut out);
    out.truncate(len);
    out
}

pub fn config(max_clients: u32, takeover: bool) -> GateConfig {
    GateConfig {
        key: KEY,
        protocol_id: PROTOCOL_ID,
        public_addresses: vec![server_address()],
        max_clients,
        takeover,
    }
}

pub struct Server {
    pub gate: Gate,
    pub now: Duration,
    pub reserved: Vec<u64>,
    seeds_drawn: u64,
}

impl Server {
    pub fn new(max_clients: u32, takeover: bool) -> Self {
        Self {
            gate: Gate::new(config(max_clients, takeover), [1; 32]),
            now: Duration::ZERO,
            reserved: Vec::new(),
            seeds_drawn: 0,
        }
    }

    pub fn unix(&self) -> u64 {
        UNIX_START + self.now.as_secs()
    }

    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        self.gate.expire(self.now, self.unix());
    }

    fn seed(&mut self) -> [u8; 32] {
        self.seeds_drawn += 1;
        let mut seed = [0; 32];
        seed[..8].copy_from_slice(&self.seeds_drawn.to_le_bytes());
        seed
    }

    /// A token good for 30 s, with a timeout of 5 s.
    pub fn token(&mut self, client_id: u64) -> ConnectToken {
        self.token_with(&KEY, TokenParams { client_id, ..self.params(&[server_address()]) })
    }

    pub fn params<'a>(&self, servers: &'a [SocketAddr]) -> TokenParams<'a> {
        let (created, expires) = (self.unix(), self.unix() + 30);
        TokenParams {
            protocol_id: PROTOCOL_ID,
            client_id: 1,
            servers,
            created,
            expires,
            timeout_seconds: 5,
            user_data: [9; 256],
        }
    }

    pub fn token_with(&mut self, key: &PrivateKey, params: TokenParams<'_>) -> ConnectToken {
        ConnectToken::issue(key, &params, self.seed()).unwrap()
    }

    /// A connector, and its first request.
    pub fn begin(&mut self, token: &ConnectToken) -> (Connector, Vec<u8>) {
        let mut connector = Connector::new(token.clone(), self.seed(), self.now);
        let request = self.next_packet(&mut connector);
        (connector, request)
    }

    pub fn next_packet(&self, connector: &mut Connector) -> Vec<u8> {
        written(|out| connector.poll_transmit(self.now, out).unwrap().1)
    }

    /// Also checks, for every test, that a rejection writes nothing and a reply is the shorter.
    pub fn send(&mut self, from: SocketAddr, datagram: &[u8]) -> Result<(GateOutcome, Vec<u8>), Reject> {
        let mut reply = vec![0; 1200];
        let result = self.gate.handle_datagram_with(
            &self.reserved,
            self.now,
            self.unix(),
            from,
            &mut datagram.to_vec(),
            &mut reply,
        );
        let len = if let Ok(GateOutcome::Reply(len) | GateOutcome::Denied(len)) = result { len } else { 0 };
        assert!(len <= datagram.len() && reply[len..].iter().all(|&byte| byte == 0));
        reply.truncate(len);
        result.map(|outcome| (outcome, reply))
    }

    pub fn refusal(&mut self, from: SocketAddr, token: &ConnectToken) -> Option<Reject> {
        let (_, request) = self.begin(token);
        self.send(from, &request).err()
    }

    /// A connector that has been challenged, and its response.
    pub fn half_open(&mut self, from: SocketAddr, token: &ConnectToken) -> (Connector, Vec<u8>) {
        let (mut connector, request) = self.begin(token);
        let (_, mut challenge) = self.send(from, &request).unwrap();
        connector.handle_datagram(self.now, server_address(), &mut challenge).unwrap();
        let response = self.next_packet(&mut connector);
        (connector, response)
    }

    pub fn join(&mut self, from: SocketAddr, client_id: u64) -> (Link, Admission) {
        let token = self.token(client_id);
        self.join_with(from, &token)
    }

    pub fn join_with(&mut self, from: SocketAddr, token: &ConnectToken) -> (Link, Admission) {
        let (mut connector, response) = self.half_open(from, token);
        let Ok((GateOutcome::Admitted(mut admission), _)) = self.send(from, &response) else {
            panic!("not admitted")
        };
        let mut keep_alive = written(|out| admission.link.write_control(self.now, out).unwrap());
        let link = connector.handle_datagram(self.now, server_address(), &mut keep_alive).unwrap().unwrap();
        (link, admission)
    }
}
