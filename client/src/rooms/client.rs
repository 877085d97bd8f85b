//! A room's client from its token to the end of its session.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_rooms::{Welcome, World};
use tickmesh_sim::engine::{Rules, schema_hash};
use tickmesh_sim::{Game, Tick};
use tickmesh_wire::{ConnectToken, Connector, Hello, Incoming, Link, Rates, WIRE_VERSION};

use super::play::Play;
use super::{RoomNotice, RoomStats};
use crate::client::{DISCONNECTS, FAREWELL_WAIT};
use crate::{Ended, Status};

/// One player's or spectator's connection to a room.
///
/// Every `now` is the time since one moment of the caller's choosing.
pub struct RoomClient<G: Game> {
    link: Option<Link>,
    play: Option<Play<G>>,
    stats: RoomStats,
    simulates: bool,
    said_hello: bool,
    disconnects_left: u8,
    /// When the server's disconnect came.
    disconnected_at: Option<Duration>,
    ended: Option<Ended>,
    connector: Option<Box<Connector>>,
    known_rules: Option<Rules<G>>,
}

impl<G: Game> RoomClient<G> {
    /// Starts to connect, with a token that names a room. `seed` must be random, and new for each client.
    pub fn new(token: ConnectToken, seed: [u8; 32], now: Duration) -> Self {
        Self {
            link: None,
            play: None,
            stats: RoomStats::default(),
            simulates: true,
            said_hello: false,
            disconnects_left: 0,
            disconnected_at: None,
            ended: None,
            connector: Some(Box::new(Connector::new(token, seed, now))),
            known_rules: None,
        }
    }

    /// Makes a new client one that gives inputs and takes turns, and runs no world. For load tests.
    #[must_use]
    pub fn without_world(self) -> Self {
        Self { simulates: false, ..self }
    }

    /// Offers a game that is already built. The client uses it if the server's setup is the same.
    pub fn share_rules(&mut self, rules: &Rules<G>) {
        self.known_rules = Some(rules.clone());
    }

    /// Takes a datagram, and decrypts it in place.
    pub fn handle_datagram(&mut self, now: Duration, from: SocketAddr, datagram: &mut [u8]) {
        if self.ended.is_some() {
            return;
        }
        let Some(link) = &mut self.link else {
            match self.connector.as_mut().map(|connector| connector.handle_datagram(now, from, datagram)) {
                Some(Ok(Some(link))) => (self.link, self.connector) = (Some(link), None),
                Some(Err(_)) => self.stats.rejected += 1,
                _ => {}
            }
            return;
        };
        match (link.handle_datagram(now, from, datagram), &mut self.play) {
            (Ok(Incoming::Data { sequence, body }), Some(play)) => {
                if play.handle_data((sequence, body), link, &mut self.stats).is_err() {
                    self.leave(Ended::World("the room's saved world cannot be read".to_owned()));
                }
            }
            (Ok(Incoming::Welcome(bytes)), None) => match self.begin_play(bytes) {
                Ok(play) => self.play = Some(play),
                Err(problem) => self.leave(Ended::World(problem)),
            },
            (Ok(Incoming::Farewell { reason, text }), _) => {
                self.ended = Some(Ended::Farewell { reason, text: text.to_owned() });
            }
            (Ok(Incoming::Disconnect), _) => self.disconnected_at = self.disconnected_at.or(Some(now)),
            (Ok(_), _) => {}
            (Err(_), _) => self.stats.rejected += 1,
        }
    }

    fn begin_play(&mut self, bytes: &[u8]) -> Result<Play<G>, String> {
        let welcome = Welcome::read(bytes).map_err(|error| error.to_string())?;
        let known = self.known_rules.take().filter(|rules| *rules.setup == welcome.genesis.setup);
        Ok(Play::new(known.map_or_else(|| welcome.genesis.rules(), Ok)?, welcome, self.simulates))
    }

    /// Runs the ticks that are due, after rolling back if a prediction was wrong. Call it every frame.
    ///
    /// `control` is asked for each of the player's inputs, and is shown the world as it then is. That is `None` only
    /// for a client [`without_world`](RoomClient::without_world).
    pub fn advance(&mut self, now: Duration, control: impl FnMut(Option<&World<G>>) -> G::Input) {
        if let (Some(play), Some(link), None) = (&mut self.play, &mut self.link, &self.ended) {
            play.advance(now, link, &mut self.stats, control);
        }
    }

    /// Writes the next datagram that is due, and returns where it goes and its length. Call it until `None`.
    ///
    /// # Panics
    /// If `out` is shorter than [`MAX_DATAGRAM_BYTES`](crate::MAX_DATAGRAM_BYTES).
    pub fn poll_transmit(&mut self, now: Duration, out: &mut [u8]) -> Option<(SocketAddr, usize)> {
        if self.link.as_ref().is_some_and(|link| link.fell_silent(now)) {
            self.leave(Ended::client_silent());
        }
        let Some(link) = &mut self.link else { return self.poll_handshake(now, out) };
        let length = if self.ended.is_some() {
            self.disconnects_left = self.disconnects_left.checked_sub(1)?;
            link.write_disconnect(now, out)
        } else if let Some(at) = self.disconnected_at {
            self.ended = (now >= at + FAREWELL_WAIT).then_some(Ended::Disconnected);
            return None;
        } else if link.timed_out(now) {
            self.ended = Some(Ended::TimedOut);
            return None;
        } else if !std::mem::replace(&mut self.said_hello, true) {
            let hello = Hello {
                wire_version: WIRE_VERSION,
                schema_hash: schema_hash::<G>(),
                rates: Rates::default(),
                interpolation_ms: 0,
                audit: self.simulates,
            };
            link.write_hello(now, out, &hello)
        } else {
            let data = self.play.as_mut().and_then(|play| play.write(now, link, out));
            data.or_else(|| link.write_control(now, out))?
        };
        Some((link.remote(), length))
    }

    fn poll_handshake(&mut self, now: Duration, out: &mut [u8]) -> Option<(SocketAddr, usize)> {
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

    /// Leaves. Keep calling [`RoomClient::poll_transmit`] until it has nothing more, so that the server hears of it.
    pub fn disconnect(&mut self) {
        self.leave(Ended::Left);
    }

    fn leave(&mut self, why: Ended) {
        if self.ended.is_none() {
            (self.ended, self.disconnects_left) = (Some(why), DISCONNECTS);
        }
    }

    /// How far the client has come. It is connecting until its room has started, and it has the world.
    pub fn status(&self) -> Status {
        match &self.ended {
            Some(ended) => Status::Ended(ended.clone()),
            None if self.play.as_ref().is_some_and(|play| play.known > Some(Tick(0))) => Status::Playing,
            None => Status::Connecting,
        }
    }

    /// The room's terms and the client's seat, once it is in.
    pub fn welcome(&self) -> Option<&Welcome> {
        self.play.as_ref().map(|play| &play.welcome)
    }

    /// The game, as built for the server's rooms.
    pub fn rules(&self) -> Option<&Rules<G>> {
        self.play.as_ref().map(|play| &play.rules)
    }

    /// The world to draw. Under rollback it may rest on predicted inputs.
    pub fn world(&self) -> Option<&World<G>> {
        Some(self.play.as_ref()?.worlds.as_ref()?.shown())
    }

    /// The world as of the last tick that has been run on everyone's real inputs.
    pub fn confirmed(&self) -> Option<&World<G>> {
        Some(&self.play.as_ref()?.worlds.as_ref()?.confirmed)
    }

    /// The next thing that has happened.
    pub fn poll_notice(&mut self) -> Option<RoomNotice<G>> {
        self.play.as_mut()?.notices.queue.pop_front()
    }

    /// Measurements and totals.
    pub fn stats(&self) -> RoomStats {
        let (Some(link), Some(play)) = (self.link.as_ref().map(Link::stats), &self.play) else {
            return self.stats;
        };
        RoomStats {
            ping: link.ping,
            input_delay: play.pace.delay,
            lead_ticks: f32::from(play.pace.lead) / 16.0,
            stalls: play.pace.stalls,
            packets_in: link.packets_received,
            bytes_in: link.bytes_received,
            packets_out: link.packets_sent,
            bytes_out: link.bytes_sent,
            notices_dropped: play.notices.dropped,
            ..self.stats
        }
    }
}
