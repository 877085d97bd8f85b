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
    session: Session<G>,
    /// From when a node of a mesh first speaks of others.
    migration: Option<Box<Migration>>,
}

impl<G: Game> Client<G> {
    /// Starts to connect. `seed` must be random, and new for each client.
    pub fn new(token: ConnectToken, seed: [u8; 32], now: Duration, config: Config) -> Self {
        Self { session: Session::new(token, seed, now, config), migration: None }
    }

    /// Offers a game that is already built. The client uses it if the server's setup is the same.
    pub fn share_rules(&mut self, rules: &Rules<G>) {
        self.session.known_rules = Some(rules.clone());
    }

    /// Starts loading what the next call will need beyond the client itself. For a caller with thousands.
    #[inline]
    pub fn prefetch(&self) {
        self.session.link.iter().for_each(Link::prefetch);
        self.session.play.iter().for_each(Play::prefetch);
    }

    /// Takes a datagram, and decrypts it in place. Returns the tick of the snapshot that it completes, if any.
    #[inline]
    pub fn handle_datagram(&mut self, now: Duration, from: SocketAddr, datagram: &mut [u8]) -> Option<Tick> {
        if self.session.ended.is_some() {
            return None;
        }
        if let Some(migration) = &mut self.migration
            && self.session.link.as_ref().is_some_and(|link| link.remote() != from || link.timed_out(now))
        {
            return migration.handle_other_node(&mut self.session, now, from, datagram);
        }
        let Some(link) = &mut self.session.link else {
            match self.session.connector.as_mut()?.handle_datagram(now, from, datagram) {
                Ok(Some(link)) => (self.session.link, self.session.connector) = (Some(link), None),
                Ok(None) => {}
                Err(_) => self.session.stats.rejected += 1,
            }
            return None;
        };
        let (length, mut traffic) = (datagram.len(), self.session.traffic.as_deref_mut());
        let incoming = link.handle_datagram(now, from, datagram);
        if let Some(traffic) = traffic.as_mut().filter(|_| incoming.is_ok()) {
            traffic.note_received(now, length);
        }
        match (incoming, &mut self.session.play) {
            (Ok(Incoming::Data { sequence, body }), Some(play)) => {
                let completed = play.handle_data(
                    now,
                    (sequence, body),
                    link,
                    &self.session.config,
                    (&mut self.session.stats, traffic),
                );
                if !play.directions.is_empty() {
                    self.migration.get_or_insert_default().follow_directions(&mut self.session, now);
                }
                return completed;
            }
            (Ok(Incoming::Welcome(bytes)), None) => self.session.begin_play(now, bytes),
            (Ok(Incoming::KeepAlive | Incoming::Welcome(_)), Some(play)) => play.note_keep_alive(),
            (Ok(Incoming::Farewell { .. } | Incoming::Disconnect), _)
                if self.migration.as_mut().is_some_and(|migration| migration.expects_goodbye()) => {}
            (Ok(Incoming::Farewell { reason, text }), _) => {
                self.session.ended = Some(Ended::Farewell { reason, text: text.to_owned() })
            }
            (Ok(Incoming::Disconnect), _) => _ = self.session.disconnected_at.get_or_insert(now),
            (Ok(_), _) => {}
            (Err(_), _) => self.session.stats.rejected += 1,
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
        if self.session.link.as_ref().is_some_and(|link| link.fell_silent(now))
            && self.session.ended.is_none()
        {
            // The server has said so too, but a socket that nobody read has had no room for its farewell.
            (self.session.ended, self.session.disconnects_left) = (Some(Ended::client_silent()), DISCONNECTS);
        }
        if let Some(datagram) =
            self.migration.as_mut().and_then(|it| it.poll_other_nodes(&mut self.session, now, out))
        {
            return Some(datagram);
        }
        let hello = (!self.session.said_hello && self.session.link.is_some()).then(|| self.session.hello());
        let Some(link) = &mut self.session.link else { return self.session.poll_handshake(now, out) };
        let mut inputs = None;
        let length = if self.session.ended.is_some() {
            self.session.disconnects_left = self.session.disconnects_left.checked_sub(1)?;
            link.write_disconnect(now, out)
        } else if let Some(at) = self.session.disconnected_at {
            self.session.ended = (now >= at + FAREWELL_WAIT).then_some(Ended::Disconnected);
            return None;
        } else if link.timed_out(now) {
            if !self.migration.as_ref().is_some_and(|migration| migration.is_under_way()) {
                self.session.ended = Some(Ended::TimedOut);
            }
            return None;
        } else if let Some(hello) = hello {
            self.session.said_hello = true;
            link.write_hello(now, out, &hello)
        } else {
            let data = self
                .session
                .play
                .as_mut()
                .and_then(|play| play.write(now, link, self.session.stats.pace.command_hz, out));
            inputs = data.and_then(|(_, inputs)| inputs);
            data.map(|(length, _)| length).or_else(|| link.write_control(now, out))?
        };
        self.session.traffic.iter_mut().for_each(|traffic| traffic.note_sent(now, length, inputs));
        Some((link.remote(), length))
    }

    /// Leaves. Keep calling [`Client::poll_transmit`] until it has nothing more, so that the server hears of it.
    pub fn disconnect(&mut self) {
        if self.session.ended.is_none() {
            (self.session.ended, self.session.disconnects_left) = (Some(Ended::Left), DISCONNECTS);
        }
    }

    /// How far the client has come.
    #[inline]
    pub fn status(&self) -> Status {
        match (&self.session.ended, self.predicted()) {
            (Some(ended), _) => Status::Ended(ended.clone()),
            (None, Some(_)) if !self.migration.as_ref().is_some_and(|it| it.is_returning()) => {
                Status::Playing
            }
            (None, _) => Status::Connecting,
        }
    }

    /// Whether it is time for another tick's input.
    #[inline]
    pub fn input_due(&self, now: Duration) -> bool {
        self.session.ended.is_none() && self.session.play.as_ref().is_some_and(|play| play.input_due(now))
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
        self.session.play.as_ref()?.avatar_state(now.as_secs_f64())
    }

    /// The other entities to draw, as they were at [`Client::view_time`].
    pub fn entities(&self, now: Duration) -> impl Iterator<Item = (EntityId, G::Entity)> {
        self.session.play.iter().flat_map(move |play| play.entities(now.as_secs_f64(), &self.session.config))
    }

    /// The moment of the server's world that is drawn at `now`.
    pub fn view_time(&self, now: Duration) -> Option<ViewTime> {
        self.session.play.as_ref().map(|play| play.view_time(now.as_secs_f64(), &self.session.config))
    }

    /// How far behind the arriving snapshots others are drawn at `now`.
    pub fn interpolation(&self, now: Duration) -> Duration {
        let seconds = self
            .session
            .play
            .as_ref()
            .map(|play| play.timeline.delay(now.as_secs_f64(), &self.session.config));
        seconds
            .and_then(|it| Duration::try_from_secs_f64(it).ok())
            .unwrap_or(self.session.config.interpolation)
    }

    /// The recent datagrams, if [`Client::record_traffic`] has asked for them.
    pub fn traffic(&self) -> Option<&Traffic> {
        self.session.traffic.as_deref()
    }

    /// The states as they came, without prediction or interpolation.
    pub fn mirror(&self) -> Option<&Mirror<G::Entity>> {
        self.session.play.as_ref().map(|play| &play.mirror)
    }

    /// Changes what the client holds of the entity `id`, as a fault would. It is for trying desync detection out.
    pub fn corrupt(&mut self, id: EntityId, change: impl FnOnce(&mut G::Entity)) {
        if let Some(play) = &mut self.session.play {
            play.mirror.corrupt(Some(id).filter(|&id| id != play.avatar), change);
        }
    }

    /// Measurements and totals.
    pub fn stats(&self) -> Stats {
        let Some(link) = self.session.link.as_ref().map(Link::stats) else { return self.session.stats };
        Stats {
            ping: link.ping,
            jitter: link.jitter,
            loss_in: self.session.stats.loss_in.max(0.0),
            loss_out: link.loss,
            ..with_traffic(self.session.stats, &link)
        }
    }
}
