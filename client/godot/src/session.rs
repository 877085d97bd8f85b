//! The Rust client of one game, behind an interface that takes and gives Godot's values.

use std::time::{Duration, Instant};

use godot::builtin::AnyDictionary;
use godot::global::Error;
use godot::prelude::*;
use tickmesh_client::binding::{AnyClient, Endpoint};
use tickmesh_client::socket::{BackgroundClient, SocketClient};
use tickmesh_client::{Client, Config, ConnectToken, Delivery, Interest, Shape, Status};
use tickmesh_sim::schema::BitBuffer;
use tickmesh_sim::schema::reflect::Type;
use tickmesh_sim::{Data, EntityId, Fixed, Game};

use crate::error::{Failure, Outcome};
use crate::reports::{self, Signals};
use crate::values::{from_godot, to_godot};
use crate::view::View;

/// What one frame's update came to.
pub struct Update {
    pub status: Status,
    pub inputs_taken: u32,
}

/// What the node asks of a game's client.
pub trait Session {
    /// Without a `config`, the client joins a room.
    fn connect(&mut self, token: ConnectToken, config: Option<Config>) -> Outcome;
    fn leave(&mut self);
    /// Receives, gives inputs and sends. Then fills `view`, and queues the frame's signals.
    fn update(&mut self, view: &mut View, signals: &mut Signals) -> Outcome<Update>;
    /// Hands the client to a thread, until the next update.
    fn keep_alive(&mut self) -> Outcome;
    fn set_input(&mut self, input: &Variant) -> Outcome;
    fn send(&mut self, message: &Variant, delivery: Delivery) -> Outcome;
    fn set_interest(&mut self, interest: &Variant) -> Outcome;
    fn apply_config(&mut self, config: Config) -> Outcome;
    fn world(&self) -> VarDictionary;
    fn stats(&mut self) -> Outcome<VarDictionary>;
}

type Socket<G> = SocketClient<G, AnyClient<G>>;
type Level<G> = Box<dyn Fn(&G) -> Variant>;

pub struct GameSession<G: Game> {
    /// `None` before the first connection, and while the client is in the `background`.
    client: Option<Socket<G>>,
    background: Option<BackgroundClient<G, AnyClient<G>>>,
    start: Instant,
    input: G::Input,
    level: Level<G>,
    /// Empty until the client plays.
    world: VarDictionary,
    packed: BitBuffer,
    entity_type: Type,
    input_type: Type,
    message_type: Type,
    event_type: Type,
}

impl<G: Game> GameSession<G> {
    pub fn new(level: Level<G>) -> Self {
        Self {
            client: None,
            background: None,
            start: Instant::now(),
            input: G::Input::default(),
            level,
            world: VarDictionary::new(),
            packed: BitBuffer::default(),
            entity_type: G::Entity::reflect(),
            input_type: G::Input::reflect(),
            message_type: G::Message::reflect(),
            event_type: G::Event::reflect(),
        }
    }

    /// Ends the background thread, and says whether there was one.
    fn resume(&mut self) -> bool {
        self.background.take().map(|background| self.client = Some(background.resume())).is_some()
    }

    /// Runs `call` with the client. A client in the background goes back there, so that no call cuts `keep_alive` short.
    fn with_client<T>(&mut self, call: impl FnOnce(&mut Socket<G>, Duration) -> Outcome<T>) -> Outcome<T> {
        let was_in_background = self.resume();
        let outcome = call(self.client.as_mut().ok_or_else(Failure::not_connected)?, self.start.elapsed());
        if was_in_background {
            self.keep_alive()?;
        }
        outcome
    }

    /// Runs `call` if the client plays in a shared world. The server takes no message before the avatar exists.
    fn tell(&mut self, call: impl FnOnce(&mut Client<G>, Duration) -> Outcome) -> Outcome {
        self.with_client(|client, now| match (client.status(), &mut **client) {
            (Status::Ended(why), _) => Err(Failure::unavailable(&format!("the session is over: {why}"))),
            (_, AnyClient::Room(_)) => Err(Failure::unavailable("in a room, a client sends only its inputs")),
            (Status::Connecting, _) => Err(Failure::unavailable("the client is still connecting")),
            (Status::Playing, AnyClient::World(client)) => call(client, now),
        })
    }
}

impl<G: Game> Session for GameSession<G> {
    fn connect(&mut self, token: ConnectToken, config: Option<Config>) -> Outcome {
        let client = SocketClient::connect_any(token, self.start.elapsed(), config);
        self.client = Some(client.map_err(|error| Failure::new(Error::ERR_CANT_CREATE, error))?);
        self.world = VarDictionary::new();
        Ok(())
    }

    fn leave(&mut self) {
        self.resume();
        if let Some(client) = &mut self.client {
            client.leave();
            client.update(self.start.elapsed(), G::Input::default);
        }
    }

    fn update(&mut self, view: &mut View, signals: &mut Signals) -> Outcome<Update> {
        self.resume();
        let client = self.client.as_mut().ok_or_else(Failure::not_connected)?;
        let (now, mut inputs_taken) = (self.start.elapsed(), 0);
        client.update(now, || {
            inputs_taken += 1;
            self.input.clone()
        });
        let status = client.status();
        if status == Status::Playing && self.world.is_empty() {
            self.world = reports::world(client, &self.level).unwrap_or_default().into_read_only();
            signals.push("world_loaded", vslice![self.world]);
        }
        if !self.world.is_empty() {
            let avatar = client.avatar(now);
            view.avatar = avatar.as_ref().map_or(0, |(id, _)| id.0.cast_signed());
            view.tick = client.view_tick(now).unwrap_or_default();
            let mut show = |id: EntityId, state: &G::Entity| {
                self.packed.clear();
                state.pack(&mut self.packed);
                view.show(id.0.cast_signed(), &self.entity_type, self.packed.bytes(), signals);
            };
            if let Some((id, state)) = &avatar {
                show(*id, state);
            }
            client.visit_entities(now, show);
            view.end_frame(signals);
        }
        // Notices wait for `world_loaded`, unless it will never come.
        if !self.world.is_empty() || status != Status::Connecting {
            reports::take_notices(client, [&self.message_type, &self.event_type], signals);
        }
        Ok(Update { status, inputs_taken })
    }

    fn keep_alive(&mut self) -> Outcome {
        self.resume();
        let (mut client, now) =
            (self.client.take().ok_or_else(Failure::not_connected)?, self.start.elapsed());
        // The thread waits before its first update, which frequent calls would put off for ever.
        client.update(now, G::Input::default);
        self.background = Some(client.keep_alive(now));
        Ok(())
    }

    fn set_input(&mut self, input: &Variant) -> Outcome {
        let mut whole = input.clone();
        if let (Type::Struct(_), Ok(given)) = (&self.input_type, input.try_to::<AnyDictionary>())
            && let Ok(mut fields) = to_godot(&self.input_type, &G::Input::default()).try_to::<VarDictionary>()
        {
            given.iter_shared().for_each(|(name, value)| fields.set(&name, &value));
            whole = fields.to_variant();
        }
        self.input = from_godot("input", &self.input_type, &whole).map_err(Failure::invalid)?;
        Ok(())
    }

    fn send(&mut self, message: &Variant, delivery: Delivery) -> Outcome {
        let message = from_godot("message", &self.message_type, message).map_err(Failure::invalid)?;
        self.tell(|client, _| Ok(client.send(delivery, message)?))
    }

    fn set_interest(&mut self, interest: &Variant) -> Outcome {
        let mut interest: Interest =
            from_godot("interest", &Interest::reflect(), interest).map_err(Failure::invalid)?;
        // An extent has no direction, so the axis that points the other way in Godot keeps its sign.
        if let Shape::Box { half_extent } = &mut interest.shape {
            half_extent.y = Fixed::from_raw(half_extent.y.raw().saturating_neg());
        }
        self.tell(|client, _| Ok(client.set_interest(interest)?))
    }

    fn apply_config(&mut self, config: Config) -> Outcome {
        self.tell(|client, now| {
            client.set_prediction(now, config.predict);
            client.set_interpolation(now, config.interpolation_mode, config.interpolation);
            Ok(client.set_rates(config.rates)?)
        })
    }

    fn world(&self) -> VarDictionary {
        self.world.clone()
    }

    fn stats(&mut self) -> Outcome<VarDictionary> {
        self.with_client(|client, _| Ok(reports::stats(client, client.socket_errors())))
    }
}
