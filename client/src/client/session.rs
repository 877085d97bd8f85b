//! A client's session with the node that it plays on.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_aoi::{Interest, Upstream, Welcome};
use tickmesh_bits::BitBuffer;
use tickmesh_sim::Game;
use tickmesh_sim::engine::{Rules, schema_hash};
use tickmesh_sim::schema::from_bytes;
use tickmesh_wire::{
    ConnectToken, Connector, Delivery, Hello, Link, LinkStats, Rates, SendError, WIRE_VERSION,
};

use super::{DISCONNECTS, Migration};
use crate::play::Play;
use crate::{Config, Ended, Stats, Traffic};

pub struct Session<G: Game> {
    pub link: Option<Link>,
    pub play: Option<Play<G>>,
    pub config: Config,
    pub stats: Stats,
    pub traffic: Option<Box<Traffic>>,
    pub said_hello: bool,
    pub disconnects_left: u8,
    /// When the server's disconnect came.
    pub disconnected_at: Option<Duration>,
    pub ended: Option<Ended>,
    pub connector: Option<Box<Connector>>,
    pub known_rules: Option<Rules<G>>,
    pub scratch: BitBuffer,
    pub interest: Option<Interest>,
    pub seed: [u8; 32],
}

impl<G: Game> Session<G> {
    pub fn new(token: ConnectToken, seed: [u8; 32], now: Duration, config: Config) -> Self {
        Self {
            link: None,
            play: None,
            interest: None,
            seed,
            config: config.within_limits(),
            stats: Stats::default(),
            traffic: None,
            said_hello: false,
            disconnects_left: 0,
            disconnected_at: None,
            ended: None,
            connector: Some(Box::new(Connector::new(token, seed, now))),
            known_rules: None,
            scratch: BitBuffer::default(),
        }
    }

    #[cold]
    pub fn hello(&self) -> Hello {
        let Config { rates, audit, decode, .. } = self.config;
        Hello {
            wire_version: WIRE_VERSION,
            schema_hash: schema_hash::<G>(),
            rates,
            interpolation_ms: self.config.longest_interpolation().as_millis().min(u16::MAX.into()) as u16,
            audit: audit && decode,
        }
    }

    pub fn poll_handshake(&mut self, now: Duration, out: &mut [u8]) -> Option<(SocketAddr, usize)> {
        if self.ended.is_some() {
            return self.connector.take()?.abandon(out);
        }
        let connector = self.connector.as_mut()?;
        let datagram = connector.poll_transmit(now, out);
        if let Some(error) = connector.error() {
            (self.ended, self.connector) = (Some(Ended::Handshake(error)), None);
        }
        datagram
    }

    pub fn begin_play(&mut self, now: Duration, bytes: &[u8]) {
        let welcome = from_bytes::<Welcome>(bytes).map_err(|_| "its welcome cannot be read".to_owned());
        let play = welcome.and_then(|welcome| {
            let known = self.known_rules.take().filter(|rules| *rules.setup == welcome.setup);
            self.stats.pace = welcome.pace;
            Ok(Play::new(now, known.map_or_else(|| Rules::new(&welcome.setup), Ok)?, &welcome, &self.config))
        });
        match play {
            Ok(play) => self.play = Some(play),
            Err(problem) => (self.ended, self.disconnects_left) = (Some(Ended::World(problem)), DISCONNECTS),
        }
    }

    /// Queues a message. A `migration` that is under way holds a reliable one back until its outcome is known.
    pub fn send(
        &mut self,
        delivery: Delivery,
        note: &Upstream<G>,
        migration: Option<&mut Migration>,
    ) -> Result<(), SendError> {
        let link = self.link.as_mut().filter(|_| self.ended.is_none()).ok_or(SendError::Full)?;
        self.scratch.clear();
        note.write(&mut self.scratch);
        match migration.filter(|migration| delivery == Delivery::Reliable && migration.holds_messages()) {
            Some(migration) => migration.hold(self.scratch.bytes())?,
            None => link.send_message(delivery, self.scratch.bytes())?,
        }
        self.traffic.iter_mut().for_each(|traffic| traffic.note_queued(self.scratch.bytes().len()));
        Ok(())
    }

    /// Goes over to the `link` to another node, and tells that node what the client has asked for. Returns the old link.
    pub fn replace_link(&mut self, link: Link) -> Option<Link> {
        let former = self.link.replace(link)?;
        self.stats = with_traffic(self.stats, &former.stats());
        let Rates { bytes_per_s, update_hz, command_hz } = self.config.rates;
        let rates = Upstream::Rates(bytes_per_s, update_hz, command_hz);
        for note in [rates].into_iter().chain(self.interest.map(Upstream::Interest)) {
            // The queue has room: what was held takes half of it at most.
            _ = self.send(Delivery::Reliable, &note, None);
        }
        Some(former)
    }
}

pub fn with_traffic(stats: Stats, link: &LinkStats) -> Stats {
    Stats {
        packets_in: stats.packets_in + link.packets_received,
        bytes_in: stats.bytes_in + link.bytes_received,
        packets_out: stats.packets_out + link.packets_sent,
        bytes_out: stats.bytes_out + link.bytes_sent,
        ..stats
    }
}
