//! A game in play: the client, the fake lag, and the server behind it.

mod lag;
mod listen;
mod remote;

use std::collections::VecDeque;
use std::time::Duration;

use macroquad::input::KeyCode;
use serde_json::{Value, json};
use tickmesh::Simulation;
use tickmesh::client::{Client, Ended, Interpolation, MAX_DATAGRAM_BYTES, Status, ViewTime};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{Game, Tick};

use self::lag::{Datagram, Lag};
use self::listen::Listen;
use self::remote::Remote;
use crate::error::Error;
use crate::input::toggle;
use crate::options::Options;

/// The most that the listen server runs in one frame. A machine that needs more plays in slow motion.
const LONGEST_FRAME: Duration = Duration::from_millis(250);

enum Server<G: Game> {
    Listen(Box<Listen<G>>),
    Remote(Remote),
}

pub struct Live<G: Game> {
    pub client: Client<G>,
    /// The client's clock.
    pub now: Duration,
    pub shows_netgraph: bool,
    server: Server<G>,
    /// What the clock should read. The listen server moves in whole steps, so `now` can be just past it.
    goal: Duration,
    outgoing: Lag,
    incoming: Lag,
    /// Events that the view has not yet come to.
    deferred: VecDeque<(Tick, G::Event)>,
}

impl<G: Game> Live<G> {
    /// Connects to the server that `options` name, or else starts a listen server. There, `add_bots` may connect bots of
    /// its own, and returns how many. The rest are the game's load-test bots.
    pub fn start(
        options: &Options,
        workload: &str,
        add_bots: impl FnOnce(&mut Simulation<G>, &Rules<G>) -> u32,
    ) -> Result<Self, Error> {
        let (server, mut client) = match Remote::connect(options)? {
            Some((remote, client)) => (Server::Remote(remote), client),
            None => Listen::start(options, workload, add_bots)
                .map(|(listen, client)| (Server::Listen(listen.into()), client))?,
        };
        client.record_traffic(true);
        let [outgoing, incoming] = [1, 2].map(|seed| Lag::new(&options.lag, seed));
        let (now, goal, deferred) = Default::default();
        Ok(Self { client, now, shows_netgraph: true, server, goal, outgoing, incoming, deferred })
    }

    pub fn listen_server(&mut self) -> Option<&mut Simulation<G>> {
        if let Server::Listen(listen) = &mut self.server { Some(&mut listen.simulation) } else { None }
    }

    /// Why the game cannot go on.
    pub fn failure(&self) -> Option<Error> {
        let Status::Ended(why) = self.client.status() else { return None };
        (why != Ended::Left).then_some(Error::Ended(why))
    }

    /// Lets `elapsed` pass, and gives the client what has arrived.
    pub fn advance(&mut self, elapsed: Duration) {
        self.goal += if let Server::Listen(_) = self.server { elapsed.min(LONGEST_FRAME) } else { elapsed };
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

    /// Keeps an event until the view comes to its tick.
    pub fn defer(&mut self, tick: Tick, event: G::Event) {
        self.deferred.push_back((tick, event));
    }

    pub fn poll_deferred(&mut self) -> Option<G::Event> {
        let shown = self.client.view_time(self.now)?;
        self.deferred.pop_front_if(|(tick, _)| ViewTime::at(*tick) <= shown).map(|(_, event)| event)
    }

    /// Takes the keys for the netgraph, prediction and interpolation. Returns what to tell the player.
    pub fn press(&mut self, key: KeyCode) -> Option<String> {
        let mut config = *self.client.config();
        match key {
            KeyCode::F2 => Some(toggle("Netgraph", &mut self.shows_netgraph)),
            KeyCode::F3 => {
                let remark = toggle("Prediction", &mut config.predict);
                self.client.set_prediction(self.now, config.predict);
                Some(remark)
            }
            KeyCode::F4 => {
                let mode = match config.interpolation_mode {
                    Interpolation::Fixed => Interpolation::Adaptive,
                    Interpolation::Adaptive => Interpolation::Off,
                    Interpolation::Off => Interpolation::Fixed,
                };
                self.client.set_interpolation(self.now, mode, config.interpolation);
                Some(format!("Interpolation {}", self.interpolation()))
            }
            _ => None,
        }
    }

    pub fn interpolation(&self) -> &'static str {
        match self.client.config().interpolation_mode {
            Interpolation::Off => "off",
            Interpolation::Fixed => "fixed",
            Interpolation::Adaptive => "adaptive",
        }
    }

    /// The link's figures, and the fields of the object `game`.
    pub fn summary(&self, game: Value) -> Value {
        let (client, now) = (&self.client, self.now);
        let (stats, rates) =
            (client.stats(), client.traffic().map(|it| it.throughput(now)).unwrap_or_default());
        let handoffs = match &self.server {
            Server::Listen(listen) => Some(listen.simulation.totals().counters.session_handoffs),
            Server::Remote(_) => None,
        };
        let link = json!({
            "seconds": now.as_secs_f64(),
            "visible": client.entities(now).count(),
            "prediction": client.config().predict,
            "interpolation": self.interpolation(),
            "interpolation_ms": client.interpolation(now).as_millis() as u64,
            "mispredictions": stats.mispredictions,
            "ping_ms": stats.ping.as_millis() as u64,
            "loss_in": stats.loss_in,
            "updaterate": rates.update_hz,
            "cmdrate": rates.command_hz,
            "tick_hz": rates.tick_hz,
            "handoffs": handoffs,
        });
        [game, link].iter().filter_map(Value::as_object).flat_map(Clone::clone).collect()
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
