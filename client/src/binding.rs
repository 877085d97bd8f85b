//! What the bindings for other languages share: one client for a world or a room, and the calls that carry its datagrams.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_sim::engine::Rules;
use tickmesh_sim::{EntityId, Game};

use crate::rooms::{RoomClient, RoomStats};
use crate::{Client, Config, ConnectToken, Stats, Status};

/// A client of any kind, as its transport sees it.
pub trait Endpoint<G: Game>: Send + 'static {
    /// Takes a datagram, and decrypts it in place.
    fn receive(&mut self, now: Duration, from: SocketAddr, datagram: &mut [u8]);

    /// Calls `input` once for each tick that is due.
    fn give_inputs(&mut self, now: Duration, input: &mut dyn FnMut() -> G::Input);

    /// Writes the next datagram that is due, and returns where it goes and its length.
    fn transmit(&mut self, now: Duration, out: &mut [u8]) -> Option<(SocketAddr, usize)>;

    /// Ends the session.
    fn leave(&mut self);
}

impl<G: Game> Endpoint<G> for Client<G> {
    fn receive(&mut self, now: Duration, from: SocketAddr, datagram: &mut [u8]) {
        self.handle_datagram(now, from, datagram);
    }

    fn give_inputs(&mut self, now: Duration, input: &mut dyn FnMut() -> G::Input) {
        while self.input_due(now) {
            self.push_input(now, input());
        }
    }

    fn transmit(&mut self, now: Duration, out: &mut [u8]) -> Option<(SocketAddr, usize)> {
        self.poll_transmit(now, out)
    }

    fn leave(&mut self) {
        self.disconnect();
    }
}

/// A client of the shared world, or of a room.
pub enum AnyClient<G: Game> {
    /// Of the shared world.
    World(Box<Client<G>>),
    /// Of a room.
    Room(Box<RoomClient<G>>),
}

/// Evaluates `$call` with whichever client it is.
macro_rules! either {
    ($any:expr, $client:ident => $call:expr) => {
        match $any {
            AnyClient::World($client) => $call,
            AnyClient::Room($client) => $call,
        }
    };
}

impl<G: Game> AnyClient<G> {
    /// Starts to connect: to a world with a `config`, and to a room without one.
    pub fn new(token: ConnectToken, seed: [u8; 32], now: Duration, config: Option<Config>) -> Self {
        match config {
            Some(config) => Self::World(Box::new(Client::new(token, seed, now, config))),
            None => Self::Room(Box::new(RoomClient::new(token, seed, now))),
        }
    }

    /// How far the client has come.
    pub fn status(&self) -> Status {
        either!(self, client => client.status())
    }

    /// The game, as built for the server's world.
    pub fn rules(&self) -> Option<&Rules<G>> {
        either!(self, client => client.rules())
    }

    /// The avatar to draw. A spectator in a room has none.
    pub fn avatar(&self, now: Duration) -> Option<(EntityId, G::Entity)> {
        match self {
            Self::World(client) => client.avatar_id().zip(client.avatar(now)),
            Self::Room(_) => self.predicted().map(|(id, state)| (id, state.clone())),
        }
    }

    /// The avatar exactly after the newest input.
    pub fn predicted(&self) -> Option<(EntityId, &G::Entity)> {
        match self {
            Self::World(client) => client.avatar_id().zip(client.predicted()),
            Self::Room(client) => client.world()?.avatar(client.welcome()?.seat?),
        }
    }

    /// Calls `visit` with each other entity to draw.
    pub fn visit_entities(&self, now: Duration, mut visit: impl FnMut(EntityId, &G::Entity)) {
        match self {
            Self::World(client) => client.entities(now).for_each(|(id, state)| visit(id, &state)),
            Self::Room(client) => {
                let (own, all) = (
                    self.predicted().map(|(id, _)| id),
                    client.world().into_iter().flat_map(|it| it.entities()),
                );
                all.filter(|&(id, _)| Some(id) != own).for_each(|(id, state)| visit(id, state));
            }
        }
    }

    /// The moment that is drawn, in ticks.
    pub fn view_tick(&self, now: Duration) -> Option<f64> {
        match self {
            Self::World(client) => {
                client.view_time(now).map(|it| it.tick().0 as f64 + it.ticks_after(it.tick()).to_f64())
            }
            Self::Room(client) => client.world().map(|world| world.tick().0 as f64),
        }
    }

    /// Measurements and totals. What both kinds of client count is in the first, and the rest is zero for the other kind.
    pub fn stats(&self) -> (Stats, RoomStats) {
        match self {
            Self::World(client) => (client.stats(), RoomStats::default()),
            Self::Room(client) => {
                let of_room = client.stats();
                let RoomStats {
                    ping, packets_in, bytes_in, packets_out, bytes_out, rejected, malformed, ..
                } = of_room;
                (
                    Stats {
                        ping,
                        packets_in,
                        bytes_in,
                        packets_out,
                        bytes_out,
                        rejected,
                        malformed,
                        ..Stats::default()
                    },
                    of_room,
                )
            }
        }
    }
}

impl<G: Game> Endpoint<G> for AnyClient<G> {
    fn receive(&mut self, now: Duration, from: SocketAddr, datagram: &mut [u8]) {
        match self {
            Self::World(client) => _ = client.handle_datagram(now, from, datagram),
            Self::Room(client) => client.handle_datagram(now, from, datagram),
        }
    }

    fn give_inputs(&mut self, now: Duration, input: &mut dyn FnMut() -> G::Input) {
        match self {
            Self::World(client) => client.give_inputs(now, input),
            Self::Room(client) => client.advance(now, |_| input()),
        }
    }

    fn transmit(&mut self, now: Duration, out: &mut [u8]) -> Option<(SocketAddr, usize)> {
        either!(self, client => client.poll_transmit(now, out))
    }

    fn leave(&mut self) {
        either!(self, client => client.disconnect());
    }
}
