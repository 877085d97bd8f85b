//! A client from its token to the end of its session.

mod passage;

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_aoi::{Interest, Mirror, Upstream, ViewTime, Welcome};
use tickmesh_sim::engine::{Rules, schema_hash};
use tickmesh_sim::schema::from_bytes;
use tickmesh_sim::{Data, EntityId, Game, Tick};
use tickmesh_wire::bits::BitBuffer;
use tickmesh_wire::{
    ConnectToken, Connector, Delivery, Hello, Incoming, Link, LinkStats, Rates, SendError, WIRE_VERSION,
};

use self::passage::Passage;
use crate::play::Play;
use crate::{Config, Ended, Interpolation, Notice, Stats, Status, Traffic};

/// A disconnect is not acknowledged, so it is sent this many times.
pub(crate) const DISCONNECTS: u8 = 3;
/// A server's disconnect may overtake the farewell that gives its reason, so the client waits this long for that.
pub(crate) const FAREWELL_WAIT: Duration = Duration::from_millis(100);

/// One player's connection to a world.
///
/// Every `now` is the time since one moment of the caller's choosing.
pub struct Client<G: Game> {
    link: Option<Link>,
    play: Option<Play<G>>,
    /// From when a node of a mesh first speaks of others.
    passage: Option<Box<Passage>>,
    config: Config,
    stats: Stats,
    traffic: Option<Box<Traffic>>,
    said_hello: bool,
    disconnects_left: u8,
    /// When the server's disconnect came.
    disconnected_at: Option<Duration>,
    ended: Option<Ended>,
    connector: Option<Box<Connector>>,
    known_rules: Option<Rules<G>>,
    scratch: BitBuffer,
    interest: Option<Interest>,
    seed: [u8; 32],
}

impl<G: Game> Client<G> {
    /// Starts to connect. `seed` must be random, and new for each client.
    pub fn new(token: ConnectToken, seed: [u8; 32], now: Duration, config: Config) -> Self {
        Self {
            link: None,
            play: None,
            passage: None,
            interest: None,
            seed,
            config: config.within_limits(),
            stats: Stats::default(),
            traffic: None,
            said_hello: false,
            disconnects_left: 0,
            disconnected_at: None,
            ended: None,
            connector: Some(Box::new(Connector::new(token, seed, now))),
            known_rules: None,
            scratch: BitBuffer::default(),
        }
    }

    /// Offers a game that is already built. The client uses it if the server's setup is the same.
    pub fn share_rules(&mut self, rules: &Rules<G>) {
        self.known_rules = Some(rules.clone());
    }

    /// Starts loading what the next call will need beyond the client itself. For a caller with thousands.
    #[inline]
    pub fn prefetch(&self) {
        self.link.iter().for_each(Link::prefetch);
        self.play.iter().for_each(Play::prefetch);
    }

    /// Takes a datagram, and decrypts it in place. Returns the tick of the snapshot that it completes, if any.
    #[inline]
    pub fn handle_datagram(&mut self, now: Duration, from: SocketAddr, datagram: &mut [u8]) -> Option<Tick> {
        if self.ended.is_some() {
            return None;
        }
        if self.passage.is_some() && self.is_from_another_node(now, from) {
            return self.handle_other_node(now, from, datagram);
        }
        let Some(link) = &mut self.link else {
            match self.connector.as_mut()?.handle_datagram(now, from, datagram) {
                Ok(Some(link)) => (self.link, self.connector) = (Some(link), None),
                Ok(None) => {}
                Err(_) => self.stats.rejected += 1,
            }
            return None;
        };
        let (length, mut traffic) = (datagram.len(), self.traffic.as_deref_mut());
        let incoming = link.handle_datagram(now, from, datagram);
        if let Some(traffic) = traffic.as_mut().filter(|_| incoming.is_ok()) {
            traffic.note_received(now, length);
        }
        match (incoming, &mut self.play) {
            (Ok(Incoming::Data { sequence, body }), Some(play)) => {
                let completed =
                    play.handle_data(now, (sequence, body), link, &self.config, (&mut self.stats, traffic));
                if !play.directions.is_empty() {
                    self.follow_directions(now);
                }
                return completed;
            }
            (Ok(Incoming::Welcome(bytes)), None) => self.begin_play(now, bytes),
            (Ok(Incoming::KeepAlive | Incoming::Welcome(_)), Some(play)) => play.note_keep_alive(),
            (Ok(Incoming::Farewell { .. } | Incoming::Disconnect), _)
                if self.passage.as_mut().is_some_and(|passage| passage.expects_goodbye()) => {}
            (Ok(Incoming::Farewell { reason, text }), _) => {
                self.ended = Some(Ended::Farewell { reason, text: text.to_owned() })
            }
            (Ok(Incoming::Disconnect), _) => _ = self.disconnected_at.get_or_insert(now),
            (Ok(_), _) => {}
            (Err(_), _) => self.stats.rejected += 1,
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
        if self.link.as_ref().is_some_and(|link| link.fell_silent(now)) && self.ended.is_none() {
            // The server has said so too, but a socket that nobody read has had no room for its farewell.
            (self.ended, self.disconnects_left) = (Some(Ended::client_silent()), DISCONNECTS);
        }
        if self.passage.is_some()
            && let Some(datagram) = self.poll_other_nodes(now, out)
        {
            return Some(datagram);
        }
        let hello = (!self.said_hello && self.link.is_some()).then(|| self.hello());
        let Some(link) = &mut self.link else { return self.poll_handshake(now, out) };
        let mut inputs = None;
        let length = if self.ended.is_some() {
            self.disconnects_left = self.disconnects_left.checked_sub(1)?;
            link.write_disconnect(now, out)
        } else if let Some(at) = self.disconnected_at {
            self.ended = (now >= at + FAREWELL_WAIT).then_some(Ended::Disconnected);
            return None;
        } else if link.timed_out(now) {
            if !self.passage.as_ref().is_some_and(|passage| passage.is_under_way()) {
                self.ended = Some(Ended::TimedOut);
            }
            return None;
        } else if let Some(hello) = hello {
            self.said_hello = true;
            link.write_hello(now, out, &hello)
        } else {
            let data =
                self.play.as_mut().and_then(|play| play.write(now, link, self.stats.pace.command_hz, out));
            inputs = data.and_then(|(_, inputs)| inputs);
            data.map(|(length, _)| length).or_else(|| link.write_control(now, out))?
        };
        self.traffic.iter_mut().for_each(|traffic| traffic.note_sent(now, length, inputs));
        Some((link.remote(), length))
    }

    #[cold]
    fn hello(&self) -> Hello {
        let Config { rates, audit, decode, .. } = self.config;
        Hello {
            wire_version: WIRE_VERSION,
            schema_hash: schema_hash::<G>(),
            rates,
            interpolation_ms: self.config.longest_interpolation().as_millis().min(u16::MAX.into()) as u16,
            audit: audit && decode,
        }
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

    fn begin_play(&mut self, now: Duration, bytes: &[u8]) {
        let welcome = from_bytes::<Welcome>(bytes).map_err(|_| "its welcome cannot be read".to_owned());
        let play = welcome.and_then(|welcome| {
            let known = self.known_rules.take().filter(|rules| *rules.setup == welcome.setup);
            self.stats.pace = welcome.pace;
            Ok(Play::new(now, known.map_or_else(|| Rules::new(&welcome.setup), Ok)?, &welcome, &self.config))
        });
        match play {
            Ok(play) => self.play = Some(play),
            Err(problem) => (self.ended, self.disconnects_left) = (Some(Ended::World(problem)), DISCONNECTS),
        }
    }

    /// Leaves. Keep calling [`Client::poll_transmit`] until it has nothing more, so that the server hears of it.
    pub fn disconnect(&mut self) {
        if self.ended.is_none() {
            (self.ended, self.disconnects_left) = (Some(Ended::Left), DISCONNECTS);
        }
    }

    /// How far the client has come.
    #[inline]
    pub fn status(&self) -> Status {
        match (&self.ended, self.predicted()) {
            (Some(ended), _) => Status::Ended(ended.clone()),
            (None, Some(_)) if !self.passage.as_ref().is_some_and(|it| it.is_returning()) => Status::Playing,
            (None, _) => Status::Connecting,
        }
    }

    /// Whether it is time for another tick's input.
    #[inline]
    pub fn input_due(&self, now: Duration) -> bool {
        self.ended.is_none() && self.play.as_ref().is_some_and(|play| play.input_due(now))
    }

    /// Gives one tick's input, and moves the predicted avatar by it.
    #[inline]
    pub fn push_input(&mut self, now: Duration, input: G::Input) {
        if let Some(play) = &mut self.play {
            play.push_input(now, input, &self.config);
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
        self.config.rates = rates;
        self.send_note(
            Delivery::Reliable,
            &Upstream::Rates(rates.bytes_per_s, rates.update_hz, rates.command_hz),
        )
    }

    /// Narrows what the server sends.
    ///
    /// # Errors
    /// As for [`Client::send`].
    pub fn set_interest(&mut self, interest: Interest) -> Result<(), SendError> {
        self.interest = Some(interest);
        self.send_note(Delivery::Reliable, &Upstream::Interest(interest))
    }

    fn send_note(&mut self, delivery: Delivery, note: &Upstream<G>) -> Result<(), SendError> {
        let link = self.link.as_mut().filter(|_| self.ended.is_none()).ok_or(SendError::Full)?;
        self.scratch.clear();
        note.write(&mut self.scratch);
        match self
            .passage
            .as_mut()
            .filter(|passage| delivery == Delivery::Reliable && passage.holds_messages())
        {
            Some(passage) => passage.hold(self.scratch.bytes())?,
            None => link.send_message(delivery, self.scratch.bytes())?,
        }
        self.traffic.iter_mut().for_each(|traffic| traffic.note_queued(self.scratch.bytes().len()));
        Ok(())
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Switches prediction on or off.
    pub fn set_prediction(&mut self, now: Duration, predict: bool) {
        self.config.predict = predict;
        if let Some(play) = &mut self.play {
            play.reconcile(now.as_secs_f64(), &self.config);
        }
    }

    /// Changes how others are drawn. `delay` is held to the longest that the client was made with, since lag
    /// compensation would credit no more.
    pub fn set_interpolation(&mut self, now: Duration, mode: Interpolation, delay: Duration) {
        let (before, longest) = (self.config, self.config.longest_interpolation());
        self.config = Config {
            interpolation_mode: mode,
            interpolation: delay.min(longest),
            max_interpolation: longest,
            ..before
        };
        if let Some(play) = &mut self.play {
            play.reframe(now.as_secs_f64(), &before, &self.config);
        }
    }

    /// Starts or stops keeping a record of each datagram, for [`Client::traffic`].
    pub fn record_traffic(&mut self, record: bool) {
        self.traffic = record.then(|| self.traffic.take().unwrap_or_default());
    }

    /// The next message or event from the game.
    #[inline]
    pub fn poll_notice(&mut self) -> Option<Notice<G>> {
        self.play.as_mut()?.notices.pop_front()
    }

    /// The game, as built for the server's world.
    pub fn rules(&self) -> Option<&Rules<G>> {
        self.play.as_ref().map(|play| &play.rules)
    }

    /// The avatar's id.
    pub fn avatar_id(&self) -> Option<EntityId> {
        self.play.as_ref().map(|play| play.avatar)
    }

    /// The avatar after the newest input; without prediction, as the server last sent it.
    #[inline]
    pub fn predicted(&self) -> Option<&G::Entity> {
        self.play.as_ref()?.predicted()
    }

    /// The avatar to draw: predicted, between ticks, with corrections smoothed.
    pub fn avatar(&self, now: Duration) -> Option<G::Entity> {
        self.play.as_ref()?.avatar_state(now.as_secs_f64())
    }

    /// The other entities to draw, as they were at [`Client::view_time`].
    pub fn entities(&self, now: Duration) -> impl Iterator<Item = (EntityId, G::Entity)> {
        self.play.iter().flat_map(move |play| play.entities(now.as_secs_f64(), &self.config))
    }

    /// The moment of the server's world that is drawn at `now`.
    pub fn view_time(&self, now: Duration) -> Option<ViewTime> {
        self.play.as_ref().map(|play| play.view_time(now.as_secs_f64(), &self.config))
    }

    /// How far behind the arriving snapshots others are drawn at `now`.
    pub fn interpolation(&self, now: Duration) -> Duration {
        let seconds = self.play.as_ref().map(|play| play.delay(now.as_secs_f64(), &self.config));
        seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()).unwrap_or(self.config.interpolation)
    }

    /// The recent datagrams, if [`Client::record_traffic`] has asked for them.
    pub fn traffic(&self) -> Option<&Traffic> {
        self.traffic.as_deref()
    }

    /// The states as they came, without prediction or interpolation.
    pub fn mirror(&self) -> Option<&Mirror<G::Entity>> {
        self.play.as_ref().map(|play| &play.mirror)
    }

    /// Changes what the client holds of the entity `id`, as a fault would. It is for trying desync detection out.
    pub fn corrupt(&mut self, id: EntityId, change: impl FnOnce(&mut G::Entity)) {
        if let Some(play) = &mut self.play {
            play.mirror.corrupt(Some(id).filter(|&id| id != play.avatar), change);
        }
    }

    /// Measurements and totals.
    pub fn stats(&self) -> Stats {
        let Some(link) = self.link.as_ref().map(Link::stats) else { return self.stats };
        Stats {
            ping: link.ping,
            jitter: link.jitter,
            loss_in: self.stats.loss_in.max(0.0),
            loss_out: link.loss,
            ..with_traffic(self.stats, &link)
        }
    }
}

fn with_traffic(stats: Stats, link: &LinkStats) -> Stats {
    Stats {
        packets_in: stats.packets_in + link.packets_received,
        bytes_in: stats.bytes_in + link.bytes_received,
        packets_out: stats.packets_out + link.packets_sent,
        bytes_out: stats.bytes_out + link.bytes_sent,
        ..stats
    }
}
