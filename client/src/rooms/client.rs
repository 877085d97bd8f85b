//! A room's client from its token to the end of its session.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_rooms::{Welcome, World};
use tickmesh_sim::engine::{Rules, hello_hash};
use tickmesh_sim::{Game, Tick};
use tickmesh_wire::{ConnectToken, Hello, Incoming, Link, Rates, WIRE_VERSION};

use super::play::Play;
use super::{RoomNotice, RoomStats};
use crate::connection::Connection;
use crate::{Ended, Status};

/// One player's or spectator's connection to a room.
///
/// Every `now` is the time since one moment of the caller's choosing. The [module](super) shows a whole loop.
///
/// ```no_run
/// # use tickmesh_client::rooms::RoomClient;
/// # fn frame<G: tickmesh_sim::Game>(client: &mut RoomClient<G>, now: std::time::Duration) {
/// client.advance(now, |_world| G::Input::default()); // Read the controls here.
/// let _world_to_draw = client.world();
/// # }
/// ```
pub struct RoomClient<G: Game> {
    connection: Connection,
    play: Option<Play<G>>,
    stats: RoomStats,
    simulates: bool,
    known_rules: Option<Rules<G>>,
}

impl<G: Game> RoomClient<G> {
    /// Starts to connect, with a token that names a room. `seed` must be random, and new for each client.
    pub fn new(token: ConnectToken, seed: [u8; 32], now: Duration) -> Self {
        Self {
            connection: Connection::new(token, seed, now),
            play: None,
            stats: RoomStats::default(),
            simulates: true,
            known_rules: None,
        }
    }

    /// Makes a new client one that gives inputs and takes turns, and runs no world. For load tests.
    #[must_use]
    #[doc(hidden)]
    pub fn without_world(self) -> Self {
        Self { simulates: false, ..self }
    }

    /// Offers a game that is already built. The client uses it if the server's setup is the same.
    #[doc(hidden)]
    pub fn share_rules(&mut self, rules: &Rules<G>) {
        self.known_rules = Some(rules.clone());
    }

    /// Takes a datagram, and decrypts it in place.
    pub fn handle_datagram(&mut self, now: Duration, from: SocketAddr, datagram: &mut [u8]) {
        let incoming = self.connection.handle_datagram(now, from, datagram, &mut self.stats.rejected);
        let (Some(incoming), Some(link)) = (incoming, &mut self.connection.link) else { return };
        match (incoming, &mut self.play) {
            (Incoming::Data { sequence, body }, Some(play)) => {
                if play.handle_data(sequence, body, link, &mut self.stats).is_err() {
                    self.connection.leave(Ended::World("the room's saved world cannot be read".to_owned()));
                }
            }
            (Incoming::Welcome(bytes), None) => match self.begin_play(bytes) {
                Ok(play) => self.play = Some(play),
                Err(problem) => self.connection.leave(Ended::World(problem)),
            },
            (other, _) => self.connection.handle_close(now, other),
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
    /// for a load-test client, which runs no world.
    pub fn advance(&mut self, now: Duration, control: impl FnMut(Option<&World<G>>) -> G::Input) {
        if let Some(play) = &mut self.play
            && let Connection { link: Some(link), ended: None, .. } = &mut self.connection
        {
            play.advance(now, link, &mut self.stats, control);
        }
    }

    /// Writes the next datagram that is due, and returns where it goes and its length. Call it until `None`.
    ///
    /// # Panics
    /// If `out` is shorter than [`MAX_DATAGRAM_BYTES`](crate::MAX_DATAGRAM_BYTES).
    pub fn poll_transmit(&mut self, now: Duration, out: &mut [u8]) -> Option<(SocketAddr, usize)> {
        let hello = || Hello {
            wire_version: WIRE_VERSION,
            schema_hash: hello_hash::<G>(true),
            rates: Rates::default(),
            interpolation_ms: 0,
            audit: self.simulates,
        };
        let write_data = |link: &mut Link, out: &mut [u8]| self.play.as_mut()?.write(now, link, out);
        self.connection.poll_transmit(now, out, false, hello, write_data)
    }

    /// Leaves. Keep calling [`RoomClient::poll_transmit`] until it has nothing more, so that the server hears of it.
    pub fn disconnect(&mut self) {
        self.connection.leave(Ended::Left);
    }

    /// How far the client has come. It is connecting until its room has started, and it has the world.
    pub fn status(&self) -> Status {
        self.connection.status(self.play.as_ref().is_some_and(|play| play.known > Some(Tick(0))))
    }

    /// The room's settings and the client's seat, once the server has admitted the client.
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
        let (Some(link), Some(play)) = (self.connection.link.as_ref().map(Link::stats), &self.play) else {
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
