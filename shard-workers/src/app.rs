//! What a worker runs: its part of the shared world, or rooms.

use std::time::Duration;

use arrayvec::ArrayVec;
use tickmesh_pmd::BURST;
use tickmesh_sim::Game;
use tickmesh_wire::{ClientIndex, FarewellReason};

use crate::clock::Stopwatch;
use crate::control::Control;
use crate::endpoint::{Endpoint, Event, Farewell};
use crate::exchange::{Exchange, Message};
use crate::rooms::Rooms;
use crate::schedule::Schedule;
use crate::world::World;
use crate::{AdminRequest, ClientState, Clock, Counters, Phase, Settings};

/// What a worker lends to the world or the rooms for one call.
pub struct Env<'a, G: Game> {
    pub endpoint: &'a mut Endpoint,
    pub exchange: &'a mut Exchange<G>,
    pub control: &'a mut Control<G>,
    pub schedule: &'a mut Schedule,
    pub settings: &'a Settings,
    pub counters: &'a mut Counters,
    pub watch: &'a mut Stopwatch,
    pub clock: &'a dyn Clock,
    /// Whether the node has sent its players away, and is about to stop.
    pub is_closing: bool,
}

impl<G: Game> Env<'_, G> {
    #[inline]
    pub fn now(&self) -> Duration {
        self.endpoint.io.now
    }

    pub fn worker(&self) -> usize {
        self.endpoint.io.worker
    }

    /// Reads the clock, and charges the time since the last reading to `phase`.
    #[inline]
    pub fn lap(&mut self, phase: Phase) {
        self.endpoint.io.now = self.clock.lap(phase);
        self.watch.lap(self.now(), phase);
    }

    /// Empties the port's queue in the middle of long work.
    pub fn receive_early(&mut self) {
        self.endpoint.io.device.receive_early(self.clock.now());
    }

    /// Sends the connection of `index` to `worker` in `message`. Its datagrams go there from now on.
    pub fn send_connection(&mut self, index: ClientIndex, worker: usize, message: Message<G>) {
        self.endpoint.io.routes.set_owner(index.0, Some(worker));
        self.exchange.send(worker, message);
    }
}

pub enum App<G: Game> {
    World(Box<World<G>>),
    Rooms(Box<Rooms<G>>),
}

/// Calls the method of that name on whichever is running.
macro_rules! either {
    ($app:ident.$method:ident($($argument:expr),*)) => {
        match $app {
            App::World(world) => world.$method($($argument),*),
            App::Rooms(rooms) => rooms.$method($($argument),*),
        }
    };
}

impl<G: Game> App<G> {
    pub fn world(&self) -> Option<&World<G>> {
        if let Self::World(world) = self { Some(world) } else { None }
    }

    pub fn world_mut(&mut self) -> Option<&mut World<G>> {
        if let Self::World(world) = self { Some(world) } else { None }
    }

    /// Sends each connection that the acceptor has accepted to the worker that should have it.
    pub fn accept_all(&mut self, env: &mut Env<G>) {
        let accepted = env.endpoint.acceptor.as_mut().map(|acceptor| std::mem::take(&mut acceptor.accepted));
        for accepted in accepted.into_iter().flatten() {
            either!(self.accept(accepted, env));
        }
    }

    pub fn handle_burst(&mut self, events: ArrayVec<Event, BURST>, env: &mut Env<G>) {
        either!(self.handle_burst(events, env));
    }

    /// Takes the messages of this tick's exchange that have come. Returns whether there were any.
    pub fn receive_messages(&mut self, env: &mut Env<G>) -> bool {
        let mut count = 0;
        while let Some(message) = env.exchange.poll() {
            count += 1;
            match message {
                Message::Route(change) => env.endpoint.change_route(change),
                message => either!(self.handle_message(message, env)),
            }
        }
        count > 0
    }

    /// After the exchange, serves a batch of clients. Returns whether all have been served in this tick.
    pub fn serve_batch(&mut self, env: &mut Env<G>) -> bool {
        either!(self.serve_batch(env))
    }

    /// Adds to the tick's report.
    pub fn end_tick(&mut self, env: &mut Env<G>) {
        either!(self.end_tick(env));
    }

    pub fn close(&mut self, index: ClientIndex, farewell: Farewell, env: &mut Env<G>) {
        either!(self.close(index, Some(farewell), env));
    }

    /// Does what an operator has asked for, and leaves the answer in the `request`.
    pub fn answer(&mut self, request: &mut AdminRequest, env: &mut Env<G>) {
        match request {
            AdminRequest::List { indices, clients, end } => {
                clients.extend(indices.clone().filter_map(|index| self.describe(ClientIndex(index), env)));
                *end = env.endpoint.connections.end();
            }
            AdminRequest::Kick { index, client_id, text, found } => {
                let index = ClientIndex(*index);
                *found = self.describe(index, env).is_some_and(|client| client.client_id == *client_id);
                if *found {
                    env.counters.kicks += 1;
                    self.close(index, (FarewellReason::Refused, text), env);
                }
            }
            AdminRequest::Limit(_) => self.world_mut().into_iter().for_each(World::grant_rates_again),
            AdminRequest::MapSnapshot(snapshot) => {
                self.world().into_iter().for_each(|it| snapshot.draw(&it.region))
            }
            AdminRequest::Tap(tap) => env.endpoint.io.device.swap_tap(tap),
        }
    }

    /// The client at `index`, if it is here and has an avatar or a room.
    fn describe(&self, index: ClientIndex, env: &Env<G>) -> Option<ClientState> {
        let connection = env.endpoint.connections.get(index)?;
        let client = ClientState {
            index: index.0,
            client_id: connection.client_id,
            label: connection.label,
            address: connection.flow.remote,
            worker: env.worker(),
            link: connection.link.stats(),
            pace: Default::default(),
            choke: 0.0,
            visible: 0,
            avatar: None,
            room: None,
        };
        either!(self.describe(index, client))
    }
}
