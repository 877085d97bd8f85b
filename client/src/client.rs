//! A client from its token to the end of its session.

mod migration;
mod session;

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_aoi::{Interest, Mirror, Upstream, ViewTime};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{Data, EntityId, Game, Tick};
use tickmesh_wire::{ConnectToken, Delivery, Incoming, Link, Rates, SendError};

use self::migration::Migration;
use self::session::{Session, with_traffic};
use crate::connection::Connection;
use crate::{Config, Ended, Interpolation, Notice, Stats, Status, Traffic};

/// One player's connection to a world.
///
/// Every `now` is the time since one moment of the caller's choosing.
///
/// ```no_run
/// # mod tickmesh { pub use tickmesh_client as client; }
/// use std::net::UdpSocket;
/// use std::time::{Duration, Instant};
///
/// use tickmesh::client::{Client, Config, ConnectToken, Delivery, Ended, Notice, Status};
/// use tickmesh_sim::Game;
///
/// /// `token` comes from your backend, and `seed` from the system's random source.
/// fn play<G: Game>(token: ConnectToken, seed: [u8; 32], hello: G::Message) -> std::io::Result<Ended> {
///     let socket = UdpSocket::bind(if token.servers()[0].is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
///     socket.set_nonblocking(true)?;
///     let (start, mut buffer, mut hello) = (Instant::now(), [0; 1_500], Some(hello));
///     let mut client = Client::<G>::new(token, seed, start.elapsed(), Config::default());
///     loop {
///         while let Ok((length, from)) = socket.recv_from(&mut buffer) {
///             client.handle_datagram(start.elapsed(), from, &mut buffer[..length]);
///         }
///         let now = start.elapsed();
///         while client.input_due(now) {
///             client.push_input(now, G::Input::default()); // Read the controls here.
///         }
///         if client.status() == Status::Playing
///             && let Some(message) = hello.take()
///             && let Err(error) = client.send(Delivery::Reliable, message)
///         {
///             eprintln!("not sent: {error:?}");
///         }
///         while let Some((to, length)) = client.poll_transmit(now, &mut buffer) {
///             _ = socket.send_to(&buffer[..length], to); // A failure is one more lost datagram.
///         }
///         while let Some(notice) = client.poll_notice() {
///             match notice {
///                 Notice::Message(message) => println!("{message:?}"),
///                 Notice::Event(tick, event) => println!("{tick}: {event:?}"),
///             }
///         }
///         for entity in client.avatar(now).into_iter().chain(client.entities(now).map(|(_, it)| it)) {
///             println!("{entity:?}"); // Draw it here.
///         }
///         if let Status::Ended(why) = client.status() {
///             return Ok(why);
///         }
///         std::thread::sleep(Duration::from_millis(4));
///     }
/// }
/// # fn main() {}
/// ```
pub struct Client<G: Game> {
    session: Session<G>,
    /// Made when a node of a mesh first sends a redirect or a failover token.
    migration: Option<Box<Migration>>,
}

impl<G: Game> Client<G> {
    /// Starts to connect. `seed` must be random, and new for each client.
    pub fn new(token: ConnectToken, seed: [u8; 32], now: Duration, config: Config) -> Self {
        Self { session: Session::new(token, seed, now, config), migration: None }
    }

    /// Offers a game that is already built. The client uses it if the server's setup is the same.
    #[doc(hidden)]
    pub fn share_rules(&mut self, rules: &Rules<G>) {
        self.session.known_rules = Some(rules.clone());
    }

    /// Prefetches the heap memory that the next call will read. For a caller with thousands of clients.
    #[inline]
    #[doc(hidden)]
    pub fn prefetch(&self) {
        if let Some(link) = &self.session.connection.link {
            link.prefetch();
        }
        if let Some(play) = &self.session.play {
            play.inputs.prefetch();
        }
    }

    /// Takes a datagram, and decrypts it in place. Returns the tick of the snapshot that it completes, if any.
    #[inline]
    pub fn handle_datagram(&mut self, now: Duration, from: SocketAddr, datagram: &mut [u8]) -> Option<Tick> {
        let Self { session, migration } = self;
        if let Some(migration) = migration
            && let Connection { link: Some(link), ended: None, .. } = &session.connection
            && (link.remote() != from || link.timed_out(now))
        {
            return migration.handle_other_node(session, now, from, datagram);
        }
        let length = datagram.len();
        let incoming =
            session.connection.handle_datagram(now, from, datagram, &mut session.stats.rejected)?;
        if let Some(traffic) = &mut session.traffic {
            traffic.note_received(now, length);
        }
        match (incoming, &mut session.play) {
            (Incoming::Data { sequence, body }, Some(play)) => {
                let link = session.connection.link.as_mut()?;
                let counts = (&mut session.stats, session.traffic.as_deref_mut());
                let completed = play.handle_data(now, (sequence, body), link, &session.config, counts);
                if !play.directions.is_empty() {
                    migration.get_or_insert_default().follow_directions(session, now);
                }
                return completed;
            }
            (Incoming::Welcome(bytes), None) => session.begin_play(now, bytes),
            (Incoming::KeepAlive | Incoming::Welcome(_), Some(play)) => play.note_keep_alive(),
            (Incoming::Farewell { .. } | Incoming::Disconnect, _)
                if migration.as_mut().is_some_and(|migration| migration.expects_goodbye()) => {}
            (other, _) => session.connection.handle_close(now, other),
        }
        None
    }

    /// Writes the next datagram that is due, and returns where it goes and its length. Call it until `None`,
    /// at least as often as input packets should leave.
    ///
    /// # Panics
    /// If `out` is shorter than [`MAX_DATAGRAM_BYTES`](crate::MAX_DATAGRAM_BYTES).
    #[inline]
    pub fn poll_transmit(&mut self, now: Duration, out: &mut [u8]) -> Option<(SocketAddr, usize)> {
        if let Some(migration) = &mut self.migration {
            self.session.connection.end_if_silent(now);
            if let Some(datagram) = migration.poll_other_nodes(&mut self.session, now, out) {
                return Some(datagram);
            }
        }
        let is_migrating = self.migration.as_ref().is_some_and(|migration| migration.is_under_way());
        let Session { connection, play, config, stats, traffic, .. } = &mut self.session;
        let mut input_bytes = None;
        let write_data = |link: &mut Link, out: &mut [u8]| {
            let (length, inputs) = play.as_mut()?.write(now, link, stats.pace.command_hz, out)?;
            input_bytes = inputs;
            Some(length)
        };
        let (to, length) =
            connection.poll_transmit(now, out, is_migrating, || config.hello::<G>(), write_data)?;
        if let Some(traffic) = traffic
            && connection.link.is_some()
        {
            traffic.note_sent(now, length, input_bytes);
        }
        Some((to, length))
    }

    /// Leaves. Keep calling [`Client::poll_transmit`] until it has nothing more, so that the server hears of it.
    pub fn disconnect(&mut self) {
        self.session.connection.leave(Ended::Left);
    }

    /// How far the client has come.
    #[inline]
    pub fn status(&self) -> Status {
        let is_failing_over = self.migration.as_ref().is_some_and(|it| it.is_returning());
        self.session.connection.status(self.predicted().is_some() && !is_failing_over)
    }

    /// Whether it is time for another tick's input.
    #[inline]
    pub fn input_due(&self, now: Duration) -> bool {
        self.session.connection.ended.is_none()
            && self.session.play.as_ref().is_some_and(|play| play.input_due(now))
    }

    /// Gives one tick's input, and moves the predicted avatar by it.
    #[inline]
    pub fn push_input(&mut self, now: Duration, input: G::Input) {
        if let Some(play) = &mut self.session.play {
            play.push_input(now, input, &self.session.config);
        }
    }

    /// Queues a message for the game.
    ///
    /// # Errors
    /// If it is too large, or the queue is full or not yet open. Later messages are not affected.
    pub fn send(&mut self, delivery: Delivery, mut message: G::Message) -> Result<(), SendError> {
        message.conform();
        self.send_note(delivery, &Upstream::Message(message))
    }

    /// Asks for other rates. [`Stats::pace`] shows what is granted.
    ///
    /// # Errors
    /// As for [`Client::send`].
    pub fn set_rates(&mut self, rates: Rates) -> Result<(), SendError> {
        self.session.config.rates = rates;
        let Rates { bytes_per_s, update_hz, command_hz } = rates;
        self.send_note(Delivery::Reliable, &Upstream::Rates(bytes_per_s, update_hz, command_hz))
    }

    /// Narrows what the server sends.
    ///
    /// # Errors
    /// As for [`Client::send`].
    pub fn set_interest(&mut self, interest: Interest) -> Result<(), SendError> {
        self.session.interest = Some(interest);
        self.send_note(Delivery::Reliable, &Upstream::Interest(interest))
    }

    fn send_note(&mut self, delivery: Delivery, note: &Upstream<G>) -> Result<(), SendError> {
        self.session.send(delivery, note, self.migration.as_deref_mut())
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.session.config
    }

    /// Switches prediction on or off.
    pub fn set_prediction(&mut self, now: Duration, predict: bool) {
        self.session.config.predict = predict;
        if let Some(play) = &mut self.session.play {
            play.reconcile(now.as_secs_f64(), &self.session.config);
        }
    }

    /// Changes how others are drawn. `delay` is held to the longest that the client was made with, since lag
    /// compensation would credit no more.
    pub fn set_interpolation(&mut self, now: Duration, mode: Interpolation, delay: Duration) {
        let (before, longest) = (self.session.config, self.session.config.longest_interpolation());
        self.session.config = Config {
            interpolation_mode: mode,
            interpolation: delay.min(longest),
            max_interpolation: longest,
            ..before
        };
        if let Some(play) = &mut self.session.play {
            play.reframe(now.as_secs_f64(), &before, &self.session.config);
        }
    }

    /// Starts or stops keeping a record of each datagram, for [`Client::traffic`].
    pub fn record_traffic(&mut self, record: bool) {
        self.session.traffic = record.then(|| self.session.traffic.take().unwrap_or_default());
    }

    /// The next message or event from the game.
    #[inline]
    pub fn poll_notice(&mut self) -> Option<Notice<G>> {
        self.session.play.as_mut()?.notices.pop_front()
    }

    /// The game, as built for the server's world.
    pub fn rules(&self) -> Option<&Rules<G>> {
        self.session.play.as_ref().map(|play| &play.rules)
    }

    /// The avatar's id.
    pub fn avatar_id(&self) -> Option<EntityId> {
        self.session.play.as_ref().map(|play| play.avatar)
    }

    /// The avatar after the newest input; without prediction, as the server last sent it.
    #[inline]
    pub fn predicted(&self) -> Option<&G::Entity> {
        self.session.play.as_ref()?.predicted()
    }

    /// The avatar to draw: predicted, between ticks, with corrections smoothed.
    pub fn avatar(&self, now: Duration) -> Option<G::Entity> {
        self.session.play.as_ref()?.avatar_state(now.as_secs_f64(), &self.session.config)
    }

    /// The other entities to draw, as they were at [`Client::view_time`]. What the player controls or has just spawned
    /// is predicted, and a child is on its parent as that is drawn.
    pub fn entities(&self, now: Duration) -> impl Iterator<Item = (EntityId, G::Entity)> {
        self.session
            .play
            .iter()
            .flat_map(move |play| play.frame(now.as_secs_f64(), &self.session.config).entities())
    }

    /// Whether the entity `id` is drawn ahead of the view time, since the player controls it or has just spawned it.
    pub fn predicts(&self, id: EntityId) -> bool {
        self.session.play.as_ref().is_some_and(|play| play.predicts(id))
    }

    /// The moment of the server's world that is drawn at `now`.
    pub fn view_time(&self, now: Duration) -> Option<ViewTime> {
        self.session.play.as_ref().map(|play| play.view_time(now.as_secs_f64(), &self.session.config))
    }

    /// How far behind the arriving snapshots others are drawn at `now`.
    pub fn interpolation(&self, now: Duration) -> Duration {
        let Session { play, config, .. } = &self.session;
        let seconds = play.as_ref().map(|play| play.timeline.delay(now.as_secs_f64(), config));
        seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()).unwrap_or(config.interpolation)
    }

    /// The recent datagrams, if [`Client::record_traffic`] has asked for them.
    pub fn traffic(&self) -> Option<&Traffic> {
        self.session.traffic.as_deref()
    }

    /// The states as they came, without prediction or interpolation.
    #[doc(hidden)]
    pub fn mirror(&self) -> Option<&Mirror<G::Entity>> {
        self.session.play.as_ref().map(|play| &play.mirror)
    }

    /// Changes what the client holds of the entity `id`, as a fault would. It is for trying desync detection out.
    #[doc(hidden)]
    pub fn corrupt(&mut self, id: EntityId, change: impl FnOnce(&mut G::Entity)) {
        if let Some(play) = &mut self.session.play {
            play.mirror.corrupt(Some(id).filter(|&id| id != play.avatar), change);
        }
    }

    /// Measurements and totals.
    pub fn stats(&self) -> Stats {
        let Some(link) = self.session.connection.link.as_ref().map(Link::stats) else {
            return self.session.stats;
        };
        Stats {
            ping: link.ping,
            jitter: link.jitter,
            loss_in: self.session.stats.loss_in.max(0.0),
            loss_out: link.loss,
            ..with_traffic(self.session.stats, &link)
        }
    }
}
