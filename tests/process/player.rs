//! One client on a socket of the test's own, with a token from the `token` command.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use tickmesh::client::{Client, Config, ConnectToken, Ended, FarewellReason, Status};
use tickmesh_arena::Arena;

use crate::support::{Home, until};

pub fn token(home: &Home, server: SocketAddr, flags: &str) -> ConnectToken {
    let token = home.run(&format!("token --server {server} --timeout 30 {flags}")).output();
    ConnectToken::from_bytes(&BASE64_STANDARD.decode(token.trim_end()).unwrap()).unwrap()
}

pub struct Player {
    pub client: Client<Arena>,
    pub socket: UdpSocket,
    /// Every datagram so far, as it crossed the wire.
    pub sent: Vec<Vec<u8>>,
    pub received: Vec<Vec<u8>>,
    began: Instant,
}

impl Player {
    /// Joins `server`, with `flags` for its token.
    pub fn join(home: &Home, server: SocketAddr, flags: &str) -> Self {
        let mut player = Self::start(token(home, server, flags));
        player.play_snapshots(5);
        player
    }

    /// A player who has sent nothing yet.
    pub fn start(token: ConnectToken) -> Self {
        let server = token.servers()[0];
        let local = if server.ip().is_loopback() { server.ip() } else { Ipv4Addr::UNSPECIFIED.into() };
        let (socket, began) = (UdpSocket::bind((local, 0)).unwrap(), Instant::now());
        socket.set_nonblocking(true).unwrap();
        let client =
            Client::new(token, [7; 32], began.elapsed(), Config { audit: true, ..Config::default() });
        Self { client, socket, sent: Vec::new(), received: Vec::new(), began }
    }

    /// Plays until `more` snapshots have come.
    #[track_caller]
    pub fn play_snapshots(&mut self, more: u64) {
        let enough = self.client.stats().snapshots + more;
        self.play_until("snapshots", |client| client.stats().snapshots >= enough);
        assert_eq!((self.client.status(), self.client.stats().state_mismatches), (Status::Playing, 0));
    }

    #[track_caller]
    pub fn assert_told_of_shutdown(&mut self) {
        self.play_until("the session to end", |_| false);
        let farewell = Ended::Farewell { reason: FarewellReason::Shutdown, text: String::new() };
        assert_eq!(self.client.status(), Status::Ended(farewell));
    }

    pub fn play_until(&mut self, what: &str, is_done: impl Fn(&Client<Arena>) -> bool) {
        let mut buffer = [0; 2_048];
        until(what, || {
            let now = self.began.elapsed();
            while let Ok((length, from)) = self.socket.recv_from(&mut buffer) {
                self.received.push(buffer[..length].to_vec());
                self.client.handle_datagram(now, from, &mut buffer[..length]);
            }
            if is_done(&self.client) || matches!(self.client.status(), Status::Ended(_)) {
                return Some(());
            }
            while self.client.input_due(now) {
                self.client.push_input(now, Default::default());
            }
            while let Some((to, length)) = self.client.poll_transmit(now, &mut buffer) {
                self.sent.push(buffer[..length].to_vec());
                self.socket.send_to(&buffer[..length], to).unwrap();
            }
            None
        });
    }
}
