//! The node that scripts use.

use base64::prelude::{BASE64_STANDARD, Engine};
use godot::classes::node::ProcessMode;
use godot::classes::notify::NodeNotification;
use godot::global::Error;
use godot::prelude::*;
use tickmesh_client::{Config, ConnectToken, Delivery, Ended, Status};

use crate::config::TickmeshConfig;
use crate::error::{Failure, Outcome, catch};
use crate::extension::new_session;
use crate::reports::{self, Signals};
use crate::session::{Session, Update};
use crate::view::View;

/// One player's connection to a world or a room.
#[derive(GodotClass)]
#[class(base = Node)]
pub struct TickmeshClient {
    base: Base<Node>,
    /// How to play in a shared world. Without one, the client has the defaults.
    #[export]
    config: Option<Gd<TickmeshConfig>>,
    session: Box<dyn Session>,
    status: i64,
    view: View,
    waiting: Signals,
    is_emitting: bool,
    error_text: String,
}

#[godot_api]
impl INode for TickmeshClient {
    fn init(base: Base<Node>) -> Self {
        // The server would drop a client that paused with its scene.
        base.to_init_gd().set_process_mode(ProcessMode::ALWAYS);
        Self {
            base,
            config: None,
            session: new_session(),
            status: Self::STATUS_DISCONNECTED,
            view: View::default(),
            waiting: Signals::default(),
            is_emitting: false,
            error_text: String::new(),
        }
    }

    // A script on this node would replace `_process` and `_exit_tree`, but cannot replace these.
    fn on_notification(&mut self, what: NodeNotification) {
        match what {
            NodeNotification::INTERNAL_PROCESS => self.update(),
            NodeNotification::EXIT_TREE => self.disconnect_from_server(),
            _ => {}
        }
    }
}

#[godot_api]
impl TickmeshClient {
    #[constant]
    const STATUS_DISCONNECTED: i64 = 0;
    #[constant]
    const STATUS_CONNECTING: i64 = 1;
    #[constant]
    const STATUS_PLAYING: i64 = 2;

    // These have the numbers and the meanings of the C header's statuses.
    #[constant]
    pub const REASON_LEFT: i64 = 2;
    #[constant]
    pub const REASON_CLOSED: i64 = 3;
    #[constant]
    pub const REASON_NO_ANSWER: i64 = 4;
    #[constant]
    pub const REASON_SERVER_FULL: i64 = 5;
    #[constant]
    pub const REASON_WRONG_VERSION: i64 = 6;
    #[constant]
    pub const REASON_REFUSED: i64 = 7;
    #[constant]
    pub const REASON_REPLACED: i64 = 8;
    #[constant]
    pub const REASON_SHUTDOWN: i64 = 9;
    #[constant]
    pub const REASON_TIMED_OUT: i64 = 10;
    #[constant]
    pub const REASON_PANICKED: i64 = 11;
    #[constant]
    pub const REASON_CLIENT_SILENT: i64 = 12;

    /// The event happened, and has not been told before.
    #[constant]
    pub const EVENT_CERTAIN: i64 = 0;
    /// It happened on predicted inputs, and will be confirmed or cancelled.
    #[constant]
    pub const EVENT_PREDICTED: i64 = 1;
    #[constant]
    pub const EVENT_CONFIRMED: i64 = 2;
    #[constant]
    pub const EVENT_CANCELLED: i64 = 3;

    #[signal]
    fn status_changed(status: i64);
    #[signal]
    fn disconnected(reason: i64, text: GString);
    #[signal]
    fn world_loaded(world: VarDictionary);
    #[signal]
    fn entity_entered(id: i64, kind: GString, state: VarDictionary);
    #[signal]
    fn entity_exited(id: i64);
    #[signal]
    fn message_received(message: Variant);
    #[signal]
    fn event_received(event: Variant, tick: i64, certainty: i64);
    #[signal]
    fn updated(inputs_taken: i64);
    #[signal]
    fn player_joined(seat: i64, tick: i64);
    #[signal]
    fn player_left(seat: i64, tick: i64);
    #[signal]
    fn tick_confirmed(tick: i64, hash: i64);
    #[signal]
    fn desync_detected(tick: i64, client_ids: PackedInt64Array);

    /// Starts to join a shared world, with a token in base64.
    #[func]
    fn connect_to_server(&mut self, token: GString) -> Error {
        let outcome = self.checked_config().and_then(|config| self.begin(&token, Some(config)));
        self.report(outcome)
    }

    /// Starts to join the room that the token names.
    #[func]
    fn connect_to_room(&mut self, token: GString) -> Error {
        let outcome = self.begin(&token, None);
        self.report(outcome)
    }

    #[func]
    fn disconnect_from_server(&mut self) {
        if self.status != Self::STATUS_DISCONNECTED {
            _ = self.with_session(|session| {
                session.leave();
                Ok(())
            });
            self.end(Self::REASON_LEFT, &Ended::Left.to_string());
            self.emit_waiting();
        }
    }

    /// Keeps the client connected from a thread, until the next frame.
    #[func]
    fn keep_alive(&mut self) -> Error {
        let is_connected = self.status != Self::STATUS_DISCONNECTED;
        self.run(|session| if is_connected { session.keep_alive() } else { Err(Failure::not_connected()) })
    }

    /// Sets the input of every tick from now on. A field that is left out has its default.
    #[func]
    fn set_input(&mut self, input: Variant) -> Error {
        self.run(|session| session.set_input(&input))
    }

    #[func]
    fn send(&mut self, message: Variant, #[opt(default = true)] reliable: bool) -> Error {
        let delivery = if reliable { Delivery::Reliable } else { Delivery::Unreliable };
        self.run(|session| session.send(&message, delivery))
    }

    #[func]
    fn set_interest(&mut self, interest: Variant) -> Error {
        self.run(|session| session.set_interest(&interest))
    }

    /// Changes the rates, the prediction and the interpolation to those of `config`, in play.
    #[func]
    fn apply_config(&mut self) -> Error {
        let config = self.checked_config();
        self.run(|session| session.apply_config(config?))
    }

    #[func]
    fn get_status(&self) -> i64 {
        self.status
    }

    /// The cause of the last call that failed.
    #[func]
    fn get_error_text(&self) -> GString {
        GString::from(&self.error_text)
    }

    #[func]
    fn get_world(&self) -> VarDictionary {
        self.session.world()
    }

    #[func]
    fn get_view_tick(&self) -> f64 {
        self.view.tick
    }

    #[func]
    fn get_avatar_id(&self) -> i64 {
        self.view.avatar
    }

    #[func]
    fn get_avatar(&self) -> VarDictionary {
        self.view.state(self.view.avatar)
    }

    #[func]
    fn get_entity(&self, id: i64) -> VarDictionary {
        self.view.state(id)
    }

    #[func]
    fn get_entities(&self) -> VarDictionary {
        self.view.states()
    }

    /// Empty before the first connection. After the end, it has that session's totals.
    #[func]
    fn get_stats(&mut self) -> VarDictionary {
        let stats = self.with_session(|session| session.stats());
        self.emit_waiting();
        stats.unwrap_or_default()
    }
}

impl TickmeshClient {
    fn checked_config(&self) -> Outcome<Config> {
        self.config.as_ref().map_or(Ok(Config::default()), |it| it.bind().checked().map_err(Failure::invalid))
    }

    fn begin(&mut self, token: &GString, config: Option<Config>) -> Outcome {
        if !self.base().is_inside_tree() {
            return Err(Failure::new(Error::ERR_UNCONFIGURED, "add the client to the scene tree first"));
        }
        if self.status != Self::STATUS_DISCONNECTED {
            return Err(Failure::new(Error::ERR_ALREADY_IN_USE, "disconnect the client first"));
        }
        let token = read_token(token).map_err(|text| Failure::new(Error::ERR_INVALID_DATA, text))?;
        self.with_session(|session| session.connect(token, config))?;
        self.base_mut().set_process_internal(true);
        self.set_status(Self::STATUS_CONNECTING);
        Ok(())
    }

    fn update(&mut self) {
        match catch(|| self.session.update(&mut self.view, &mut self.waiting)) {
            Err(failure) => self.abandon(&failure),
            Ok(Update { status: Status::Ended(why), .. }) => {
                self.end(reports::reason(&why), &why.to_string())
            }
            Ok(Update { status, inputs_taken }) => {
                let is_playing = status == Status::Playing;
                self.set_status(if is_playing { Self::STATUS_PLAYING } else { Self::STATUS_CONNECTING });
                self.emit_waiting();
                // A handler may have disconnected.
                if self.status != Self::STATUS_DISCONNECTED {
                    self.waiting.push("updated", vslice![inputs_taken]);
                }
            }
        }
        self.emit_waiting();
    }

    fn set_status(&mut self, status: i64) {
        if std::mem::replace(&mut self.status, status) != status {
            self.waiting.push("status_changed", vslice![status]);
        }
    }

    fn end(&mut self, reason: i64, text: &str) {
        if self.status != Self::STATUS_DISCONNECTED {
            self.base_mut().set_process_internal(false);
            self.view.clear(&mut self.waiting);
            self.set_status(Self::STATUS_DISCONNECTED);
            self.waiting.push("disconnected", vslice![reason, text]);
        }
    }

    /// Replaces a session that has panicked, whose state may be half changed. Dropping it leaves the server.
    fn abandon(&mut self, panic: &Failure) {
        _ = catch(|| {
            self.session = new_session();
            Ok(())
        });
        self.end(Self::REASON_PANICKED, &panic.text);
    }

    fn with_session<T>(&mut self, call: impl FnOnce(&mut dyn Session) -> Outcome<T>) -> Outcome<T> {
        catch(|| call(&mut *self.session)).inspect_err(|failure| {
            if failure.code == Error::ERR_BUG {
                self.abandon(failure);
            }
        })
    }

    fn run(&mut self, call: impl FnOnce(&mut dyn Session) -> Outcome) -> Error {
        let outcome = self.with_session(call);
        self.report(outcome)
    }

    /// Ends a call. As in Godot's own classes, a failure is logged too.
    fn report(&mut self, outcome: Outcome) -> Error {
        self.emit_waiting();
        let Err(Failure { code, text }) = outcome else { return Error::OK };
        godot_error!("TickmeshClient: {text}");
        self.error_text = text;
        code
    }

    fn emit_waiting(&mut self) {
        // A handler may call this node, through `base_mut`. The next signal must wait until that handler returns.
        if std::mem::replace(&mut self.is_emitting, true) {
            return;
        }
        while let Some((name, arguments)) = self.waiting.pop() {
            self.base_mut().emit_signal(name, &arguments);
        }
        self.is_emitting = false;
    }
}

fn read_token(token: &GString) -> Result<ConnectToken, String> {
    let text: String = token.to_string().split_whitespace().collect();
    let bytes =
        BASE64_STANDARD.decode(text).map_err(|error| format!("not a connect token in base64: {error}"))?;
    ConnectToken::from_bytes(&bytes).map_err(|error| error.to_string())
}
