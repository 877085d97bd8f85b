//! A misbehaving client with a valid token: it sends too much, or never acknowledges.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_wire::{Connector, Delivery, Hello, Incoming, Link, WIRE_VERSION};

use crate::SwarmConfig;

/// The time between the datagrams that keep its session alive.
const PERIOD: Duration = Duration::from_millis(33);

enum Stage {
    Away,
    Connecting(Box<Connector>),
    Greeting(Box<Link>),
    Playing(Box<Link>),
}

pub struct Rogue {
    endpoint: usize,
    is_deaf: bool,
    stage: Stage,
    attempts: u64,
    next_turn: Duration,
}

impl Rogue {
    pub fn new(endpoint: usize, is_deaf: bool) -> Self {
        Self { endpoint, is_deaf, stage: Stage::Away, attempts: 0, next_turn: Duration::ZERO }
    }

    pub fn is_in(&self) -> bool {
        matches!(self.stage, Stage::Playing(_))
    }

    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.next_turn
    }

    /// Handles a datagram. After a farewell, the rogue connects again.
    pub fn receive(&mut self, now: Duration, from: SocketAddr, datagram: &mut [u8]) {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Away) {
            Stage::Away => Stage::Away,
            Stage::Connecting(mut connector) => match connector.handle_datagram(now, from, datagram) {
                Ok(Some(link)) => Stage::Greeting(Box::new(link)),
                _ => Stage::Connecting(connector),
            },
            Stage::Greeting(mut link) => match link.handle_datagram(now, from, datagram) {
                Ok(Incoming::Welcome(_)) => Stage::Playing(link),
                Ok(Incoming::Farewell { .. }) => Stage::Away,
                _ => Stage::Greeting(link),
            },
            Stage::Playing(link) if self.is_deaf => Stage::Playing(link),
            Stage::Playing(mut link) => match link.handle_datagram(now, from, datagram) {
                Ok(Incoming::Farewell { .. }) => Stage::Away,
                _ => Stage::Playing(link),
            },
        };
    }

    /// Writes what it needs to get in and stay in. Returns the endpoint and the length.
    pub fn keep_up(
        &mut self,
        now: Duration,
        config: &SwarmConfig,
        schema_hash: u64,
        out: &mut [u8],
    ) -> Option<(usize, usize)> {
        self.next_turn = now + PERIOD;
        let length = match &mut self.stage {
            Stage::Connecting(connector) if connector.error().is_none() => {
                connector.poll_transmit(now, out)?.1
            }
            Stage::Away | Stage::Connecting(_) => {
                self.attempts += 1;
                let (token, seed) = config.credentials(now, self.endpoint, self.attempts, [0; 256]);
                self.stage = Stage::Connecting(Box::new(Connector::new(token, seed, now)));
                return None;
            }
            Stage::Greeting(link) => {
                let rates = config.rates;
                let hello = Hello {
                    wire_version: WIRE_VERSION,
                    schema_hash,
                    rates,
                    interpolation_ms: 0,
                    audit: false,
                };
                link.write_hello(now, out, &hello)
            }
            Stage::Playing(link) => link.write_data(now, out, 0, |_, _| 0),
        };
        Some((self.endpoint, length))
    }

    /// Writes a packet that has `noise` as a message of each kind, and as its inputs.
    pub fn chatter(&mut self, now: Duration, noise: &[u8], out: &mut [u8]) -> Option<(usize, usize)> {
        let Stage::Playing(link) = &mut self.stage else { return None };
        // A full queue is the server holding it back, as it should.
        _ = [Delivery::Reliable, Delivery::Unreliable].map(|delivery| link.send_message(delivery, noise));
        let length = link.write_data(now, out, 2 * noise.len() + 16, |_, body| {
            body[..noise.len()].copy_from_slice(noise);
            noise.len()
        });
        Some((self.endpoint, length))
    }
}
