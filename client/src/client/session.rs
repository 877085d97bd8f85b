//! A client's session with the node that it plays on.

use std::time::Duration;

use tickmesh_aoi::{Interest, Upstream, Welcome};
use tickmesh_bits::BitBuffer;
use tickmesh_sim::Game;
use tickmesh_sim::engine::Rules;
use tickmesh_sim::schema::from_bytes;
use tickmesh_wire::{ConnectToken, Delivery, Link, LinkStats, Rates, SendError};

use super::Migration;
use crate::connection::Connection;
use crate::play::Play;
use crate::{Config, Ended, Stats, Traffic};

pub struct Session<G: Game> {
    pub connection: Connection,
    pub play: Option<Play<G>>,
    pub config: Config,
    pub stats: Stats,
    pub traffic: Option<Box<Traffic>>,
    pub known_rules: Option<Rules<G>>,
    pub scratch: BitBuffer,
    pub interest: Option<Interest>,
    pub seed: [u8; 32],
}

impl<G: Game> Session<G> {
    pub fn new(token: ConnectToken, seed: [u8; 32], now: Duration, config: Config) -> Self {
        Self {
            connection: Connection::new(token, seed, now),
            play: None,
            interest: None,
            seed,
            config: config.within_limits(),
            stats: Stats::default(),
            traffic: None,
            known_rules: None,
            scratch: BitBuffer::default(),
        }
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
            Err(problem) => self.connection.leave(Ended::World(problem)),
        }
    }

    /// Queues a message. A `migration` that is under way holds a reliable one back until its outcome is known.
    pub fn send(
        &mut self,
        delivery: Delivery,
        note: &Upstream<G>,
        migration: Option<&mut Migration>,
    ) -> Result<(), SendError> {
        let link = self
            .connection
            .link
            .as_mut()
            .filter(|_| self.connection.ended.is_none())
            .ok_or(SendError::Full)?;
        self.scratch.clear();
        note.write(&mut self.scratch);
        match migration.filter(|migration| delivery == Delivery::Reliable && migration.holds_messages()) {
            Some(migration) => migration.hold(self.scratch.bytes())?,
            None => link.send_message(delivery, self.scratch.bytes())?,
        }
        if let Some(traffic) = &mut self.traffic {
            traffic.note_queued(self.scratch.bytes().len());
        }
        Ok(())
    }

    /// Switches to `link`, which leads to another node, and tells that node what the client has asked for. Returns the old link.
    pub fn replace_link(&mut self, link: Link) -> Option<Link> {
        let former = self.connection.link.replace(link)?;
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
