//! Many bots on one port and one thread. Bot `i` is the port's endpoint `i`, so each has its own source port.

use std::ops::Range;
use std::time::Duration;

use tickmesh_bits::cache::prefetch;
use tickmesh_client::rooms::SyncSettings;
use tickmesh_client::{Client, Config, Status};
use tickmesh_pmd::{BURST, Flow, Packet, Port, Received};
use tickmesh_sim::engine::{Rules, hello_hash};
use tickmesh_sim::{Game, Random, Tick};

use crate::behaviour::{Inputs, Sample};
use crate::bot::Bot;
use crate::churn::{Change, Churn};
use crate::flood::Flood;
use crate::rooms::{RoomBot, RoomBots};
use crate::rush::Rush;
use crate::{Behaviour, FloodMix, RoomPlan, SwarmConfig, Tally};

/// At least so many bots start their handshake each second, and enough that all have started after so many seconds.
const JOINS_PER_S: f64 = 8_000.0;
const JOINING_S: f64 = 3.0;
/// How many bots ahead memory is asked for.
const FAR: usize = 3;

/// Which turns are due. Turn `n` belongs to bot `n % bots`.
#[derive(Default)]
struct Schedule {
    started: Option<Duration>,
    turns_per_s: f64,
    next: u64,
    skipped: u64,
}

impl Schedule {
    /// Takes up to a burst of the turns that are due after `elapsed` seconds.
    fn take_due(&mut self, elapsed: f64, bots: u64) -> Range<u64> {
        let due = (elapsed * self.turns_per_s) as u64;
        // A bot's turn gives all the inputs that are due, so whole rounds that were missed need no making up.
        let missed = due.saturating_sub(self.next).saturating_sub(1) / bots.max(1) * bots;
        self.skipped += missed;
        let turns = self.next + missed..due.min(self.next + missed + BURST as u64);
        self.next = turns.end.max(self.next);
        turns
    }
}

/// The bots. Each has a turn once per input packet, and the turns are spread evenly over time.
pub struct Swarm<G: Game, P: Port> {
    config: SwarmConfig,
    port: P,
    bots: Vec<Bot<G>>,
    /// If they play in rooms, these are the bots, and `bots` stays empty.
    rooms: Option<Box<RoomBots<G>>>,
    rules: Option<Rules<G>>,
    inputs: Inputs<G>,
    burst: Vec<Received<P::Packet>>,
    /// A buffer that the last bot turned out not to need.
    spare: Option<P::Packet>,
    is_leaving: bool,
    schedule: Schedule,
    /// As in [`Behaviour::full_clients`].
    full_share: Option<f64>,
    /// The bots that decode, verify and predict. The others only decrypt and acknowledge.
    full_clients: Sample,
    churn: Option<Churn>,
    flood: Option<Box<Flood>>,
    rush: Rush,
    /// What no present client has in its own counts.
    counted: Tally,
}

impl<G: Game, P: Port> Swarm<G, P> {
    /// Bots that start to join when first polled.
    pub fn new(config: SwarmConfig, behaviour: Behaviour<G>, port: P) -> Self {
        let churn = || Churn::new(behaviour.churn_per_s, Random::new(config.seed).fork(u64::MAX));
        let turns_per_s = f64::from(config.rates.command_hz.max(30)) * config.bots as f64;
        Self {
            port,
            bots: Vec::with_capacity(config.bots),
            rooms: None,
            rules: None,
            inputs: Inputs::new(config.seed, behaviour.tracks),
            burst: Vec::with_capacity(BURST),
            spare: None,
            is_leaving: false,
            schedule: Schedule { turns_per_s, ..Schedule::default() },
            full_share: behaviour.full_clients,
            full_clients: Sample::new(behaviour.full_clients, config.bots),
            churn: (behaviour.churn_per_s > 0).then(churn),
            flood: None,
            rush: Rush::default(),
            counted: Tally::default(),
            config,
        }
    }

    /// Has the bots of a new swarm play in rooms, by `plan`, if there is one.
    pub fn seat_in_rooms(&mut self, plan: Option<RoomPlan>) {
        self.rooms = plan.map(|plan| Box::new(RoomBots::new(plan, self.config.bots, self.full_share)));
    }

    /// Has a new swarm send a flood too. Its port must have the mix's [endpoints](FloodMix::endpoints) as well.
    pub fn set_flood(&mut self, mix: FloodMix) {
        self.flood = Some(Box::new(Flood::new(mix, &self.config, hello_hash::<G>(false))));
    }

    /// Keeps the last so many `bots` of a new swarm for [`Swarm::begin_rush`], and out of the tally.
    pub fn reserve_rush(&mut self, bots: usize) {
        self.rush.bots = bots;
    }

    /// Has those bots all join at once.
    pub fn begin_rush(&mut self, now: Duration) {
        self.rush.began = Some(now);
    }

    /// How long it took until all of them were playing.
    pub fn rush_joined(&self) -> Option<Duration> {
        self.rush.took
    }

    /// Checks the bots of `room` against another run of its world, which has `hash` and `population` after `tick`.
    pub fn check_room(&mut self, room: u64, tick: Tick, hash: u64, population: usize) {
        if let Some(rooms) = &mut self.rooms {
            rooms.check(room.wrapping_sub(rooms.plan.first_room) as usize, tick, hash, population);
        }
    }

    /// The game, once a bot has been welcomed.
    pub fn rules(&self) -> Option<&Rules<G>> {
        match &self.rooms {
            Some(rooms) => rooms.rules.as_ref(),
            None => self.clients().find_map(Client::rules),
        }
    }

    /// How the server's rooms are played, once a bot is in one.
    pub fn room_sync(&self) -> Option<SyncSettings> {
        self.rooms.as_ref()?.bots.iter().flatten().find_map(|bot| Some(bot.client.welcome()?.sync))
    }

    fn room_bot(&mut self, number: usize) -> Option<&mut RoomBot<G>> {
        self.rooms.as_mut()?.bots.get_mut(number)?.as_mut()
    }

    /// The full clients that have been started.
    pub fn full_clients(&self) -> impl Iterator<Item = &Client<G>> {
        self.clients()
            .enumerate()
            .filter_map(|(number, client)| self.full_clients.has(number).then_some(client))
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
        self.schedule.skipped
    }

    /// Does a bounded piece of work, and returns whether there was any. `inspect` sees each full client that has
    /// just completed a snapshot, with that snapshot's tick.
    pub fn poll(&mut self, now: Duration, mut inspect: impl FnMut(&Client<G>, Tick)) -> bool {
        let received = self.port.receive(now, &mut self.burst);
        let mut burst = std::mem::take(&mut self.burst);
        let mut endpoints = [usize::MAX; BURST + FAR];
        for (endpoint, received) in endpoints.iter_mut().zip(&burst) {
            *endpoint = received.flow.endpoint as usize;
        }
        endpoints[..FAR].iter().filter_map(|&number| self.bots.get(number)).for_each(prefetch);
        for (place, Received { flow, mut packet }) in burst.drain(..).enumerate() {
            self.look_ahead(endpoints[place + 1], endpoints[place + FAR]);
            let number = flow.endpoint as usize;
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
                Some(tick) if self.full_clients.has(number) => {
                    self.counted.views += 1;
                    self.counted.visible +=
                        client.mirror().map_or(0, |mirror| mirror.entities().count() as u64);
                    inspect(client, tick);
                }
                None if client.status() == Status::Connecting => {
                    // The first bot to be welcomed builds the game, and the others share it.
                    if let Some(rules) = client.rules().filter(|_| self.rules.is_none()).cloned() {
                        self.bots.iter_mut().for_each(|bot| bot.client.share_rules(&rules));
                        self.rules = Some(rules);
                    }
                    self.transmit(now, number);
                }
                _ => {}
            }
        }
        self.burst = burst;

        let elapsed = now.saturating_sub(*self.schedule.started.get_or_insert(now)).as_secs_f64();
        let acted = (self.rooms.is_none() && self.start_bots(now, elapsed))
            | self.take_turns(now, elapsed)
            | self.churn(now, elapsed)
            | self.flood.as_mut().is_some_and(|flood| flood.poll(now, elapsed, &mut self.port));
        if received || acted {
            self.port.flush(now);
        }
        received || acted
    }

    /// Prefetches bot `far` itself, and the buffers that bot `next` points to.
    #[inline]
    fn look_ahead(&self, next: usize, far: usize) {
        if let Some(bot) = self.bots.get(far) {
            prefetch(bot);
        }
        if let Some(bot) = self.bots.get(next) {
            bot.client.prefetch();
        }
        if let Some(bot) = self.rooms.as_ref().and_then(|rooms| rooms.bots.get(far)) {
            prefetch(bot);
        }
    }

    fn start_bots(&mut self, now: Duration, elapsed: f64) -> bool {
        let first = self.bots.len();
        let regular = self.config.bots.saturating_sub(self.rush.bots);
        self.rush.follow(now, |place| {
            self.bots.get(regular + place).is_some_and(|bot| bot.client.status() == Status::Playing)
        });
        let paced = ((elapsed * JOINS_PER_S.max(regular as f64 / JOINING_S)) as usize + 1).min(regular);
        let wanted = self.rush.began.map_or(paced, |_| self.config.bots).min(first + BURST);
        for number in first..wanted {
            self.bots
                .push(Bot { client: self.client(now, number), controller: self.inputs.controller(number) });
            self.transmit(now, number);
        }
        wanted > first
    }

    fn churn(&mut self, now: Duration, elapsed: f64) -> bool {
        let is_playing =
            |number: usize| self.bots.get(number).is_some_and(|bot| bot.client.status() == Status::Playing);
        match self.churn.as_mut().and_then(|churn| churn.poll(now, elapsed, self.config.bots, is_playing)) {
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
        if let Some(churn) = &mut self.churn {
            churn.stop();
        }
    }

    fn client(&self, now: Duration, number: usize) -> Client<G> {
        let (token, seed) = self.config.credentials(now, number, self.counted.rejoins, [0; 256]);
        let is_full = self.full_clients.has(number);
        let config = Config {
            rates: self.config.rates,
            predict: is_full,
            decode: is_full || G::BOTS_SEE,
            audit: is_full,
            ..Config::default()
        };
        let mut client = Client::new(token, seed, now, config);
        if let Some(rules) = &self.rules {
            client.share_rules(rules);
        }
        client
    }

    fn take_turns(&mut self, now: Duration, elapsed: f64) -> bool {
        let bots = self.config.bots as u64;
        let turns = self.schedule.take_due(elapsed, bots);
        for turn in turns.clone() {
            let number = (turn % bots) as usize;
            self.look_ahead(number + 1, number + FAR);
            if let Some(bot) = self.bots.get_mut(number) {
                bot.play(now, &mut self.inputs, &mut self.counted);
            } else if let Some(rooms) = &mut self.rooms {
                if !self.is_leaving && number as f64 <= elapsed * JOINS_PER_S {
                    rooms.start(now, number, &self.config, &self.inputs);
                }
                rooms.play(now, number, &mut self.inputs);
                // A bot in a room has a turn each tick.
                let tick_hz = rooms.rules.as_ref().map_or(0, |rules| rules.setup.tick_hz);
                self.schedule.turns_per_s = self.schedule.turns_per_s.max(f64::from(tick_hz) * bots as f64);
            } else {
                continue;
            }
            self.transmit(now, number);
        }
        !turns.is_empty()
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
            if let Some(flood) = &mut self.flood {
                flood.overhear(number, &packet.payload()[..length]);
            }
            self.port.send(now, packet, length, &Flow::to(server, number as u32));
        }
    }

    /// Has every bot leave. They say so on their next turns.
    pub fn disconnect(&mut self) {
        (self.is_leaving, self.churn, self.flood) = (true, None, None);
        if let Some(rooms) = &mut self.rooms {
            rooms.bots.iter_mut().flatten().for_each(|bot| bot.client.disconnect());
        } else {
            self.config.bots = self.bots.len().max(1);
            self.bots.iter_mut().for_each(|bot| bot.client.disconnect());
        }
    }

    /// Adds up what the bots have counted.
    pub fn tally(&self, now: Duration) -> Tally {
        if let Some(rooms) = &self.rooms {
            return rooms.tally(now);
        }
        let flood = self.flood.as_ref().map(|flood| flood.tally()).unwrap_or_default();
        let mut tally = Tally { at: now, flood, ..self.counted.clone() };
        for (number, client) in
            self.clients().enumerate().take(self.config.bots.saturating_sub(self.rush.bots))
        {
            tally.add(client, self.churn.as_ref().is_some_and(|churn| churn.may_be_away(now, number)));
        }
        tally.pings.sort_unstable();
        tally
    }
}
