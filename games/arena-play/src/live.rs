//! A game in play: the client, the fake lag, and the server behind it.

mod lag;
mod listen;
mod remote;
mod rival;

use std::time::Duration;

use tickmesh::client::{Client, MAX_DATAGRAM_BYTES};
use tickmesh_arena::Arena;

use self::lag::{Datagram, Lag};
use self::listen::Listen;
use self::remote::Remote;
use crate::error::Error;
use crate::options::Options;

/// The most that the listen server runs in one frame. A machine that needs more plays in slow motion.
const LONGEST_FRAME: Duration = Duration::from_millis(250);

enum Server {
    Listen(Box<Listen>),
    Remote(Remote),
}

pub struct Live {
    pub client: Client<Arena>,
    /// The client's clock.
    pub now: Duration,
    server: Server,
    /// What the clock should read. The listen server moves in whole steps, so `now` can be just past it.
    goal: Duration,
    outgoing: Lag,
    incoming: Lag,
}

impl Live {
    pub fn start(options: &Options) -> Result<Self, Error> {
        let (server, mut client) = match Remote::connect(options)? {
            Some((remote, client)) => (Server::Remote(remote), client),
            None => Listen::start(options).map(|(listen, client)| (Server::Listen(listen.into()), client))?,
        };
        client.record_traffic(true);
        let [outgoing, incoming] = [1, 2].map(|seed| Lag::new(&options.lag, seed));
        Ok(Self { client, now: Duration::ZERO, server, goal: Duration::ZERO, outgoing, incoming })
    }

    pub fn listen_server(&self) -> Option<&Listen> {
        if let Server::Listen(listen) = &self.server { Some(listen) } else { None }
    }

    /// Lets `elapsed` pass, and gives the client what has arrived.
    pub fn advance(&mut self, elapsed: Duration) {
        self.goal += if self.listen_server().is_some() { elapsed.min(LONGEST_FRAME) } else { elapsed };
        while self.now < self.goal {
            match &mut self.server {
                Server::Listen(listen) => {
                    self.now = listen.step();
                    listen.receive().for_each(|datagram| self.incoming.push(self.now, datagram));
                }
                Server::Remote(remote) => {
                    self.now = self.goal;
                    remote.receive().for_each(|datagram| self.incoming.push(self.now, datagram));
                }
            }
            self.release(self.now);
        }
        while let Some((arrived, mut datagram)) = self.incoming.pop(self.now) {
            self.client.handle_datagram(arrived, datagram.peer, &mut datagram.bytes);
        }
    }

    pub fn transmit(&mut self) {
        let mut buffer = [0; MAX_DATAGRAM_BYTES];
        while let Some((peer, length)) = self.client.poll_transmit(self.now, &mut buffer) {
            self.outgoing.push(self.now, Datagram { peer, bytes: buffer[..length].to_vec() });
        }
        self.release(self.now);
    }

    /// Says goodbye, without waiting for the fake lag.
    pub fn leave(&mut self) {
        self.client.disconnect();
        self.transmit();
        self.release(Duration::MAX);
    }

    fn release(&mut self, now: Duration) {
        while let Some((_, datagram)) = self.outgoing.pop(now) {
            match &mut self.server {
                Server::Listen(listen) => listen.send(&datagram),
                Server::Remote(remote) => remote.send(&datagram),
            }
        }
    }
}
