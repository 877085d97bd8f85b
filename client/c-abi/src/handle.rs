//! What a C program's client pointer leads to.

use std::ffi::{CString, c_void};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tickmesh_client::binding::{AnyClient, Endpoint};
use tickmesh_client::socket::{BackgroundClient, SocketClient};
use tickmesh_client::{Client, Config, ConnectToken, Notice, SendError, Status};
use tickmesh_sim::schema::{BitBuffer, BitSink, from_bytes};
use tickmesh_sim::{Data, EntityId, Game};

use crate::error::{Code, Error, Outcome, bad_argument, catch, null};
use crate::types::pack_room_notice;
use crate::values::{Layout, Layouts, Memory};

/// The longest session. A clock that goes further is not counting seconds.
const MOST_SECONDS: f64 = 1e8;
const IN_FOREGROUND: &str = "every call first brings the client back from the background";
const REFLECTS_WRONGLY: &str = "a `Data::reflect` that was written by hand does not match its `pack`";

pub enum Transport<G: Game> {
    Socket(Box<SocketClient<G, AnyClient<G>>>),
    Own(AnyClient<G>),
}

/// A client, and the memory that it lends to the program.
pub struct Handle<G: Game> {
    /// `None` while the client is in the `background`, and after it has panicked there.
    transport: Option<Transport<G>>,
    background: Option<BackgroundClient<G, AnyClient<G>>>,
    pub(crate) layouts: Layouts,
    pub(crate) input: G::Input,
    /// The time since the first moment that the program named.
    pub(crate) now: Duration,
    first_moment: Option<f64>,
    /// What the client died of. Its state may be half changed.
    pub(crate) panic: Option<String>,
    pub(crate) panic_text: Option<CString>,
    pub(crate) ending: Option<CString>,
    pub(crate) workload: Option<CString>,
    packed: BitBuffer,
    avatar: Memory,
    entities: Memory,
    notice: Memory,
}

impl<G: Game> Transport<G> {
    pub fn client(&mut self) -> &mut AnyClient<G> {
        match self {
            Self::Socket(client) => client,
            Self::Own(client) => client,
        }
    }

    pub fn own(&mut self) -> Outcome<&mut AnyClient<G>> {
        match self {
            Self::Socket(_) => Err(bad_argument("the client has a socket: connect with `own_transport` set")),
            Self::Own(client) => Ok(client),
        }
    }
}

/// Reads a token from its bytes, or from base64 with any white space and a terminating zero.
pub fn read_token(bytes: &[u8]) -> Outcome<ConnectToken> {
    let token = if bytes.starts_with(b"NETCODE ") {
        ConnectToken::from_bytes(bytes)
    } else {
        let text = bytes.strip_suffix(b"\0").unwrap_or(bytes).iter().copied();
        let decoded =
            BASE64_STANDARD.decode(text.filter(|byte| !byte.is_ascii_whitespace()).collect::<Vec<_>>());
        let problem =
            |error| Error(Code::BadToken, format!("not a connect token, as bytes or in base64: {error}"));
        ConnectToken::from_bytes(&decoded.map_err(problem)?)
    };
    token.map_err(|error| Error(Code::BadToken, error.to_string()))
}

impl<G: Game> Handle<G> {
    /// Without a `config`, the client joins a room.
    pub(crate) fn new(
        token: ConnectToken,
        config: Option<Config>,
        own_transport: bool,
        layouts: Layouts,
    ) -> Outcome<Self> {
        let (now, mut seed) = (Duration::ZERO, [0; 32]);
        let transport = if own_transport {
            getrandom::fill(&mut seed).map_err(|error| {
                Error(Code::System, format!("the system gives no random numbers: {error}"))
            })?;
            Transport::Own(AnyClient::new(token, seed, now, config))
        } else {
            let client = SocketClient::connect_any(token, now, config).map(Box::new);
            Transport::Socket(client.map_err(|error| Error(Code::System, error.to_string()))?)
        };
        Ok(Self {
            transport: Some(transport),
            background: None,
            layouts,
            input: G::Input::default(),
            now,
            first_moment: None,
            panic: None,
            panic_text: None,
            ending: None,
            workload: None,
            packed: BitBuffer::default(),
            avatar: Memory::default(),
            entities: Memory::default(),
            notice: Memory::default(),
        })
    }

    /// Runs `call`, unless the client is null or an earlier call has panicked.
    pub(crate) fn with(handle: Option<&mut Self>, call: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let handle = handle.ok_or_else(|| null("client"))?;
        if let Some(text) = &handle.panic {
            return Err(Error(Code::Panicked, text.clone()));
        }
        let outcome = catch(|| {
            handle.resume();
            call(handle)
        });
        if let Err(Error(Code::Panicked, text)) = &outcome {
            handle.panic = Some(text.clone());
        }
        outcome
    }

    /// The client, which [`Handle::with`] has brought back from the background.
    pub(crate) fn transport(&mut self) -> &mut Transport<G> {
        self.transport.as_mut().expect(IN_FOREGROUND)
    }

    /// Hands the client to a thread, until the next call.
    pub(crate) fn keep_alive(&mut self) -> Outcome {
        match self.transport.take_if(|transport| matches!(transport, Transport::Socket(_))) {
            Some(Transport::Socket(client)) => self.background = Some(client.keep_alive(self.now)),
            _ => return Err(bad_argument("the client has no socket: update it from a thread of your own")),
        }
        Ok(Code::Ok)
    }

    pub(crate) fn resume(&mut self) {
        if let Some(background) = self.background.take() {
            self.transport = Some(Transport::Socket(Box::new(background.resume())));
        }
    }

    /// Moves the clock on to the program's `moment`. It never goes back.
    pub(crate) fn advance(&mut self, moment: f64) -> Outcome<Duration> {
        let elapsed = moment - self.first_moment.unwrap_or(moment);
        if !moment.is_finite() || elapsed > MOST_SECONDS {
            return Err(bad_argument(format!(
                "`now` is {moment:?}, which is not a time in seconds on this client's clock"
            )));
        }
        self.first_moment.get_or_insert(moment);
        self.now = self.now.max(Duration::from_secs_f64(elapsed.max(0.0)));
        Ok(self.now)
    }

    /// Returns how many ticks took the input.
    pub(crate) fn update(&mut self) -> u32 {
        let mut taken = 0;
        let mut input = || {
            taken += 1;
            self.input.clone()
        };
        match self.transport.as_mut().expect(IN_FOREGROUND) {
            Transport::Socket(client) => client.update(self.now, input),
            Transport::Own(client) => client.give_inputs(self.now, &mut input),
        }
        taken
    }

    /// Runs `send` if the client is playing. The server takes no message before the avatar exists.
    pub(crate) fn tell(&mut self, send: impl FnOnce(&mut Client<G>) -> Result<(), SendError>) -> Outcome {
        let AnyClient::World(client) = self.transport().client() else {
            return Err(bad_argument("in a room, a client sends only its inputs"));
        };
        match client.status() {
            Status::Connecting => Err(Error(Code::NotPlaying, "the client is still connecting".to_owned())),
            Status::Ended(why) => Err(Error(Code::NotPlaying, format!("the session is over: {why}"))),
            Status::Playing => send(client).map(|()| Code::Ok).map_err(|error| {
                let code = if error == SendError::Full { Code::QueueFull } else { Code::TooLarge };
                Error(code, error.to_string())
            }),
        }
    }

    /// Reads the input or the message that C calls `name`.
    ///
    /// # Safety
    /// `source` is null, or points to a C value of the layout that `pick` gives, which is that of `T`.
    pub(crate) unsafe fn read<T: Data>(
        &mut self,
        name: &str,
        pick: fn(&Layouts) -> &Layout,
        source: *const c_void,
    ) -> Outcome<T> {
        if source.is_null() {
            return Err(null(name));
        }
        self.packed.clear();
        // SAFETY: the caller's promise.
        let packed = unsafe { crate::values::pack(pick(&self.layouts), source.cast(), &mut self.packed) };
        packed.map_err(|fault| bad_argument(format!("`{name}{}` {}", fault.path, fault.problem)))?;
        from_bytes(self.packed.bytes()).map_err(|_| {
            bad_argument(format!("the game's type refuses `{name}`: a `Vec` in it may take too much memory"))
        })
    }

    /// The avatar as C has it: exactly as predicted, or to be drawn.
    pub(crate) fn avatar(&mut self, is_exact: bool) -> Option<&[u8]> {
        let (now, client) = (self.now, self.transport().client());
        let (id, state) =
            if is_exact { client.predicted().map(|(id, it)| (id, it.clone())) } else { client.avatar(now) }?;
        self.avatar.clear();
        push_entity(&mut self.avatar, &self.layouts, &mut self.packed, id, &state);
        Some(self.avatar.bytes())
    }

    /// The other entities, as an array for C.
    pub(crate) fn entities(&mut self) -> &[u8] {
        self.entities.clear();
        self.transport.as_mut().expect(IN_FOREGROUND).client().visit_entities(self.now, |id, state| {
            push_entity(&mut self.entities, &self.layouts, &mut self.packed, id, state)
        });
        self.entities.bytes()
    }

    /// The input that ticks are given, as C has it.
    pub(crate) fn input(&mut self) -> &[u8] {
        self.packed.clear();
        self.input.pack(&mut self.packed);
        self.avatar.replace(&self.layouts.input, self.packed.bytes()).expect(REFLECTS_WRONGLY)
    }

    /// The next notice of the shared world, as C has it.
    pub(crate) fn notice(&mut self) -> Outcome<Option<&[u8]>> {
        let AnyClient::World(client) = self.transport().client() else {
            return Err(bad_argument("the client is in a room, which has room notices"));
        };
        let Some(notice) = client.poll_notice() else { return Ok(None) };
        self.packed.clear();
        self.packed.put_bool(matches!(notice, Notice::Event(..)));
        match notice {
            Notice::Message(message) => message.pack(&mut self.packed),
            Notice::Event(tick, event) => {
                tick.pack(&mut self.packed);
                event.pack(&mut self.packed);
            }
        }
        Ok(Some(self.notice.replace(&self.layouts.notice, self.packed.bytes()).expect(REFLECTS_WRONGLY)))
    }

    /// The next notice of a room, as C has it.
    pub(crate) fn room_notice(&mut self) -> Outcome<Option<&[u8]>> {
        let AnyClient::Room(client) = self.transport().client() else {
            return Err(bad_argument("the client is in no room: connect with `room` set"));
        };
        let Some(notice) = client.poll_notice() else { return Ok(None) };
        self.packed.clear();
        pack_room_notice(notice, &mut self.packed);
        Ok(Some(self.notice.replace(&self.layouts.room_notice, self.packed.bytes()).expect(REFLECTS_WRONGLY)))
    }
}

fn push_entity(
    memory: &mut Memory,
    layouts: &Layouts,
    packed: &mut BitBuffer,
    id: EntityId,
    state: &impl Data,
) {
    packed.clear();
    id.pack(packed);
    state.pack(packed);
    memory.push(&layouts.entity, packed.bytes()).expect(REFLECTS_WRONGLY);
}
