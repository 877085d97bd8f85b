//! Many bots on one port and one thread. Bot `i` is the port's endpoint `i`, so each has its own source port.

use std::time::Duration;

use tickmesh_client::rooms::SyncSettings;
use tickmesh_client::{Client, Config, Status};
use tickmesh_pmd::{BURST, Flow, Packet, Port, Received};
use tickmesh_sim::engine::{Rules, schema_hash};
use tickmesh_sim::{Game, Random, Tick};
use tickmesh_wire::cache::prefetch;

use crate::behaviour::Sample;
use crate::bot::{Bot, Scratch};
use crate::churn::{Change, Churn};
use crate::flood::Flood;
use crate::rooms::{RoomBot, RoomBots};
use crate::{Behaviour, FloodMix, RoomPlan, SwarmConfig, Tally};

/// Bots that start their handshake each second.
const JOINS_PER_S: f64 = 8_000.0;
/// How many bots ahead memory is asked for.
const FAR: usize = 3;

/// The bots. Each has a turn once per input packet, and the turns are spread evenly over time.
pub struct Swarm<G: Game, P: Port> {
    config: SwarmConfig,
    behaviour: Behaviour<G>,
    port: P,
    bots: Vec<Bot<G>>,
    /// If they play in rooms, these are the bots, and `bots` stays empty.
    rooms: Option<Box<RoomBots<G>>>,
    rules: Option<Rules<G>>,
    scratch: Scratch<G>,
    burst: Vec<Received<P::Packet>>,
    /// A buffer that the last bot turned out not to need.
    spare: Option<P::Packet>,
    started: Option<Duration>,
    is_leaving: bool,
    turns: u64,
    turns_skipped: u64,
    turns_per_s: f64,
    full_clients: Sample,
    churn: Option<Churn>,
    flood: Option<Box<Flood>>,
    /// What no present client has in its own counts.
    counted: Tally,
}

impl<G: Game, P: Port> Swarm<G, P> {
    /// Bots that start to join when first polled.
    pub fn new(config: SwarmConfig, behaviour: Behaviour<G>, port: P) -> Self {
        let churn = || Churn::new(behaviour.churn_per_s, Random::new(config.seed).fork(u64::MAX));
        Self {
            port,
            bots: Vec::with_capacity(config.bots),
            rooms: None,
            rules: None,
            scratch: Scratch::new(),
            burst: Vec::with_capacity(BURST),
            spare: None,
            started: None,
            is_leaving: false,
            turns: 0,
            turns_skipped: 0,
            turns_per_s: f64::from(config.rates.command_hz.max(30)) * config.bots as f64,
            full_clients: Sample::new(behaviour.full_clients, config.bots),
            churn: (behaviour.churn_per_s > 0).then(churn),
            flood: None,
            counted: Tally::default(),
            config,
            behaviour,
        }
    }

    /// Has the bots of a new swarm play in rooms, by `plan`, if there is one.
    pub fn seat_in_rooms(&mut self, plan: Option<RoomPlan>) {
        self.rooms =
            plan.map(|plan| Box::new(RoomBots::new(plan, self.config.bots, self.behaviour.full_clients)));
    }

    /// Has a new swarm send a flood too. Its port must have the mix's [endpoints](FloodMix::endpoints) as well.
    pub fn set_flood(&mut self, mix: FloodMix) {
        self.flood = Some(Box::new(Flood::new(mix, &self.config, schema_hash::<G>())));
    }

    /// Checks the bots of `room` against another run of its world, which has `hash` and `population` after `tick`.
    pub fn check_room(&mut self, room: u64, tick: Tick, hash: u64, population: usize) {
        if let Some(rooms) = &mut self.rooms {
            rooms.check(room.wrapping_sub(rooms.first_room()) as usize, (tick, hash), population);
        }
    }

    /// The game, once a bot has been welcomed.
    pub fn rules(&self) -> Option<&Rules<G>> {
        self.rooms
            .as_ref()
            .map_or_else(|| self.clients().find_map(Client::rules), |rooms| rooms.rules.as_ref())
    }

    /// How the server's rooms are played, once a bot is in one.
    pub fn room_sync(&self) -> Option<SyncSettings> {
        self.rooms.as_ref()?.bots.iter().flatten().find_map(|bot| Some(bot.client.welcome()?.sync))
    }

    fn room_bot(&mut self, number: usize) -> Option<&mut RoomBot<G>> {
        self.rooms.as_mut()?.bots.get_mut(number)?.as_mut()
    }

    /// Whether bot `number` decodes, verifies and predicts. The others decrypt and acknowledge.
    fn is_full(&self, number: usize) -> bool {
        self.full_clients.has(number)
    }

    /// The full clients that have been started.
    pub fn full_clients(&self) -> impl Iterator<Item = &Client<G>> {
        self.clients().enumerate().filter(|(number, _)| self.is_full(*number)).map(|(_, client)| client)
    }

    /// The clients that have been started.
    pub fn clients(&self) -> impl Iterator<Item = &Client<G>> {
        self.bots.iter().map(|bot| &bot.client)
    }

    /// The port.
    pub fn port(&mut self) -> &mut P {
        &mut self.port
    }

    /// Turns that were skipped because the swarm could not keep up.
    pub fn turns_skipped(&self) -> u64 {
        self.turns_skipped
    }

    /// Does a bounded piece of work, and returns whether there was any. `inspect` sees each full client that has
    /// just completed a snapshot, with that snapshot's tick.
    pub fn poll(&mut self, now: Duration, mut inspect: impl FnMut(&Client<G>, Tick)) -> bool {
        let received = self.port.receive(now, &mut self.burst);
        let mut burst = std::mem::take(&mut self.burst);
        let mut endpoints = [usize::MAX; BURST + FAR];
        endpoints
            .iter_mut()
            .zip(&burst)
            .for_each(|(endpoint, received)| *endpoint = received.flow.endpoint.into());
        endpoints[..FAR].iter().filter_map(|&number| self.bots.get(number)).for_each(prefetch);
        for (place, Received { flow, mut packet }) in burst.drain(..).enumerate() {
            self.look_ahead(endpoints[place + 1], endpoints[place + FAR]);
            let (number, is_full) = (usize::from(flow.endpoint), self.is_full(flow.endpoint.into()));
            if let Some(flood) = self.flood.as_mut().filter(|_| number >= self.config.bots) {
                flood.receive(now, &flow, packet.payload_mut());
            }
            if let Some(RoomBot { client, .. }) = self.room_bot(number) {
                client.handle_datagram(now, flow.remote, packet.payload_mut());
                if client.welcome().is_none() {
                    self.transmit(now, number);
                }
            }
            let Some(Bot { client, .. }) = self.bots.get_mut(number) else { continue };
            match client.handle_datagram(now, flow.remote, packet.payload_mut()) {
                Some(tick) if is_full => {
                    self.counted.views += 1;
                    self.counted.visible +=
                        client.mirror().map_or(0, |mirror| mirror.entities().count() as u64);
                    inspect(client, tick);
                }
                None if client.status() == Status::Connecting => self.transmit(now, number),
                _ => {}
            }
        }
        self.burst = burst;

        let elapsed = now.saturating_sub(*self.started.get_or_insert(now)).as_secs_f64();
        let acted = (self.rooms.is_none() && self.start_bots(now, elapsed))
            | self.take_turns(now, elapsed)
            | self.churn(now, elapsed)
            | self.flood.as_mut().is_some_and(|flood| flood.poll(now, elapsed, &mut self.port));
        if received || acted {
            self.port.flush(now);
        }
        received || acted
    }

    /// Asks for the memory of the bot that is `far` ahead, and for what the `next` one points to.
    #[inline]
    fn look_ahead(&self, next: usize, far: usize) {
        self.bots.get(far).into_iter().for_each(prefetch);
        self.bots.get(next).into_iter().for_each(|bot| bot.client.prefetch());
        self.rooms.iter().filter_map(|rooms| rooms.bots.get(far)).for_each(prefetch);
    }

    fn start_bots(&mut self, now: Duration, elapsed: f64) -> bool {
        // The first bot to be welcomed builds the game, and the others share it.
        if self.rules.is_none() {
            self.rules = self.bots.iter().take(BURST).find_map(|bot| bot.client.rules()).cloned();
            for (bot, rules) in self.bots.iter_mut().zip(self.rules.iter().cycle()) {
                bot.client.share_rules(rules);
            }
        }
        let first = self.bots.len();
        let wanted = ((elapsed * JOINS_PER_S) as usize + 1).min(self.config.bots).min(first + BURST);
        for number in first..wanted {
            let bot = Bot::new(
                self.client(now, number),
                self.behaviour.tracks.as_ref(),
                Random::new(self.config.seed).fork(number as u64),
            );
            self.bots.push(bot);
            self.transmit(now, number);
        }
        wanted > first
    }

    fn churn(&mut self, now: Duration, elapsed: f64) -> bool {
        let is_playing =
            |number: usize| self.bots.get(number).is_some_and(|bot| bot.client.status() == Status::Playing);
        match self.churn.as_mut().and_then(|churn| churn.poll((now, elapsed), self.config.bots, is_playing)) {
            Some(Change::Leave(number)) => self.bots[number].client.disconnect(),
            Some(Change::Restart(number)) => self.rejoin(now, number),
            None => return false,
        }
        true
    }

    /// Has a bot connect anew, with a new token. Its `number` is its place among [`Swarm::clients`].
    ///
    /// # Panics
    /// If it has not been started.
    pub fn rejoin(&mut self, now: Duration, number: usize) {
        self.counted.rejoins += 1;
        let client = self.client(now, number);
        self.counted.add_counts(&std::mem::replace(&mut self.bots[number].client, client).stats());
    }

    /// Ends the churn. The bots that it has taken out still come back.
    pub fn stop_churn(&mut self) {
        self.churn.iter_mut().for_each(Churn::stop);
    }

    fn client(&self, now: Duration, number: usize) -> Client<G> {
        let (token, seed) = self.config.credentials(now, (number, self.counted.rejoins), [0; 256]);
        let is_full = self.is_full(number);
        let config = Config {
            rates: self.config.rates,
            predict: is_full,
            decode: is_full || G::BOTS_SEE,
            audit: is_full,
            ..Config::default()
        };
        let mut client = Client::new(token, seed, now, config);
        self.rules.iter().for_each(|rules| client.share_rules(rules));
        client
    }

    fn take_turns(&mut self, now: Duration, elapsed: f64) -> bool {
        let (due, bots) = ((elapsed * self.turns_per_s) as u64, self.config.bots as u64);
        // A bot's turn gives all the inputs that are due, so whole rounds that were missed need no making up.
        let missed = due.saturating_sub(self.turns).saturating_sub(1) / bots.max(1) * bots;
        self.turns_skipped += missed;
        let turns = self.turns + missed..due.min(self.turns + missed + BURST as u64);
        self.turns = turns.end.max(self.turns);
        for turn in turns.clone() {
            let number = (turn % bots) as usize;
            self.look_ahead(number + 1, number + FAR);
            if let Some(bot) = self.bots.get_mut(number) {
                bot.play(now, self.behaviour.tracks.as_ref(), &mut self.scratch);
                self.transmit(now, number);
            } else if self.rooms.is_some() {
                self.take_turn_in_room(now, number, elapsed);
            }
        }
        !turns.is_empty()
    }

    fn take_turn_in_room(&mut self, now: Duration, number: usize, elapsed: f64) {
        let may_start = !self.is_leaving && number as f64 <= elapsed * JOINS_PER_S;
        let user_data = self.rooms.as_ref().filter(|_| may_start).and_then(|rooms| rooms.wants_token(number));
        let credentials = user_data.map(|user_data| self.config.credentials(now, (number, 0), user_data));
        let Some(rooms) = &mut self.rooms else { return };
        if let Some(credentials) = credentials {
            rooms.start(
                number,
                credentials,
                now,
                self.behaviour.tracks.as_ref(),
                Random::new(self.config.seed).fork(number as u64),
            );
        }
        rooms.play(now, number, self.behaviour.tracks.as_ref());
        // A bot in a room has a turn each tick.
        let turns_per_s =
            rooms.rules.as_ref().map(|rules| f64::from(rules.setup.tick_hz) * rooms.bots.len() as f64);
        self.turns_per_s = turns_per_s.map_or(self.turns_per_s, |rate| rate.max(self.turns_per_s));
        self.transmit(now, number);
    }

    #[inline]
    fn transmit(&mut self, now: Duration, number: usize) {
        while let Some(mut packet) = self.spare.take().or_else(|| self.port.allocate()) {
            let datagram = match self.bots.get_mut(number) {
                Some(bot) => bot.client.poll_transmit(now, packet.payload_mut()),
                None => {
                    self.room_bot(number).and_then(|bot| bot.client.poll_transmit(now, packet.payload_mut()))
                }
            };
            let Some((server, length)) = datagram else {
                self.spare = Some(packet);
                return;
            };
            self.flood.iter_mut().for_each(|flood| flood.overhear(number, &packet.payload()[..length]));
            self.port.send(now, packet, length, &Flow::to(server, number as u16));
        }
    }

    /// Has every bot leave. They say so on their next turns.
    pub fn disconnect(&mut self) {
        (self.is_leaving, self.churn, self.flood) = (true, None, None);
        if let Some(rooms) = &mut self.rooms {
            return rooms.bots.iter_mut().flatten().for_each(|bot| bot.client.disconnect());
        }
        self.config.bots = self.bots.len().max(1);
        self.bots.iter_mut().for_each(|bot| bot.client.disconnect());
    }

    /// Adds up what the bots have counted.
    pub fn tally(&self, now: Duration) -> Tally {
        if let Some(rooms) = &self.rooms {
            return rooms.tally(now);
        }
        let Scratch { notices, unsent, .. } = self.scratch;
        let flood = self.flood.as_ref().map(|flood| flood.tally()).unwrap_or_default();
        let mut tally = Tally { at: now, notices, messages_unsent: unsent, flood, ..self.counted.clone() };
        for (number, client) in self.clients().enumerate() {
            tally.add(client, self.churn.as_ref().is_some_and(|churn| churn.excuses(now, number)));
        }
        tally.pings.sort_unstable();
        tally
    }
}
