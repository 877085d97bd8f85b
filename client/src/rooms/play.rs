//! A client in its room: the turns that it has, the inputs and hashes that it owes, and what it makes of them.

use std::collections::VecDeque;
use std::time::Duration;

use tickmesh_rooms::{
    Arrival, Note, Receipt, Saved, SyncSettings, TurnLog, Upload, Welcome, World, message_room, read_turns,
    to_bytes,
};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::schema::{Malformed, from_bytes};
use tickmesh_sim::{Data, Game, Tick};
use tickmesh_wire::{Delivery, Link, LinkStats, Sequence};

use super::notices::Notices;
use super::pace::Pace;
use super::worlds::Worlds;
use super::{RoomNotice, RoomStats};

/// Turns that can wait to be run, and own inputs that are kept. More than the window and the delay together.
const RING: usize = 128;
/// Hashes that can wait for the server. Beyond it, the oldest goes uncompared.
const MAX_HASHES: usize = 64;
/// What a late player adds to its round trip, so that its first input is in time.
const ENTRY_MARGIN_TICKS: u64 = 4;
/// Datagrams in one tick's time that carry nothing but a saved world.
const MESSAGE_DATAGRAMS: u8 = 8;
/// The silence after which a packet is sent although it has nothing to repeat.
const QUIET: Duration = Duration::from_millis(100);

/// What the client still has to send to the server, and when.
struct Uploads<I> {
    has_news: bool,
    sent: Duration,
    message_datagrams: u8,
    /// World hashes that the server has not acknowledged.
    hashes: VecDeque<(Tick, u32)>,
    packet: Upload<I>,
}

pub(super) struct Play<G: Game> {
    pub welcome: Welcome,
    pub rules: Rules<G>,
    pub notices: Notices<G>,
    pub pace: Pace,
    /// `None` before the start, and for good if the client does not simulate.
    pub worlds: Option<Box<Worlds<G>>>,
    /// The last turn received, once the client has its start.
    pub known: Option<Tick>,
    simulates: bool,
    /// The last turn run.
    applied: Tick,
    turns: TurnLog<G::Input>,
    arrivals: VecDeque<Arrival>,
    own: Box<[G::Input]>,
    /// The tick of the last idle input that the client sent ahead in order to join. See [`Play::offer`].
    offered: Option<Tick>,
    receipt: Receipt,
    /// Whether the server has turns that did not fit in its packets.
    is_behind: bool,
    uploads: Uploads<G::Input>,
    scratch: Box<[G::Input]>,
}

impl<G: Game> Play<G> {
    pub fn new(rules: Rules<G>, welcome: Welcome, simulates: bool) -> Self {
        Self {
            notices: Notices::new(),
            pace: Pace::new(welcome.sync, rules.setup.tick_hz),
            worlds: None,
            known: None,
            simulates,
            applied: Tick(0),
            turns: TurnLog::new(welcome.seats.into(), RING),
            arrivals: VecDeque::new(),
            own: vec![G::Input::default(); RING].into(),
            offered: None,
            receipt: Receipt::default(),
            is_behind: false,
            uploads: Uploads {
                has_news: false,
                sent: Duration::ZERO,
                message_datagrams: 0,
                hashes: VecDeque::new(),
                packet: Upload::new(),
            },
            scratch: vec![G::Input::default(); welcome.seats.into()].into(),
            rules,
            welcome,
        }
    }

    /// Takes a data packet's messages and body.
    ///
    /// # Errors
    /// If the world to start from cannot be loaded.
    pub fn handle_data(
        &mut self,
        sequence: Sequence,
        body: &[u8],
        link: &mut Link,
        stats: &mut RoomStats,
    ) -> Result<(), Malformed> {
        while let Some((_, message)) = link.poll_message() {
            match from_bytes(message) {
                Ok(Note::Start(saved)) if self.known.is_none() => self.start(&saved)?,
                Ok(Note::Arrival(arrival)) if self.arrivals.len() < 16 * RING => {
                    self.arrivals.push_back(arrival)
                }
                Ok(Note::Desync(tick, client_ids)) => self.notices.push(RoomNotice::Desync(tick, client_ids)),
                _ => stats.malformed += 1,
            }
        }
        let Some(known) = self.known.as_mut().filter(|_| !body.is_empty()) else { return Ok(()) };
        let (before, mut is_stuck) = (*known, false);
        let outcome = read_turns(body, &mut self.scratch, |tick, turn| {
            // A turn that is not taken stays unacknowledged, and so comes again.
            let has_arrivals =
                || self.arrivals.iter().filter(|it| it.tick == tick).count() == turn.roll.joins.count();
            if tick == *known + 1 && tick.since(self.applied) <= RING as u64 && has_arrivals() {
                let (roll, inputs) = self.turns.turn_mut(tick);
                inputs.clone_from_slice(turn.inputs);
                (*roll, *known) = (turn.roll, tick);
            }
            is_stuck |= tick > *known;
        });
        stats.turns += known.since(before);
        let Ok((Receipt { held, hashed, lead }, has_more)) = outcome else {
            stats.malformed += 1;
            return Ok(());
        };
        link.acknowledge(sequence);
        self.receipt =
            Receipt { held: self.receipt.held.max(held), hashed: self.receipt.hashed.max(hashed), lead };
        (self.pace.lead, self.is_behind) = (lead, has_more || is_stuck);
        while self.uploads.hashes.pop_front_if(|(tick, _)| *tick <= hashed).is_some() {}
        Ok(())
    }

    fn start(&mut self, Saved { tick, state }: &Saved) -> Result<(), Malformed> {
        if *tick > Tick(u32::MAX.into()) {
            return Err(Malformed);
        }
        if self.simulates {
            let (rules, genesis) = (&self.rules, &self.welcome.genesis);
            let world = if *tick == Tick(0) {
                World::new(rules, genesis)
            } else {
                World::load(rules, genesis, *tick, state)?
            };
            self.worlds = Some(Box::new(Worlds::new(world, &self.welcome)));
        }
        self.arrivals.retain(|arrival| arrival.tick > *tick);
        (self.known, self.applied, self.pace.given) = (Some(*tick), *tick, *tick);
        // Until it has a turn, a late player cannot tell how far the room has come.
        (self.uploads.has_news, self.is_behind) = (true, *tick > Tick(0));
        Ok(())
    }

    /// Gives the inputs that are due, and runs the worlds as far as they may go.
    pub fn advance(
        &mut self,
        now: Duration,
        link: &mut Link,
        stats: &mut RoomStats,
        mut control: impl FnMut(Option<&World<G>>) -> G::Input,
    ) {
        let Some(known) = self.known else { return };
        if self.welcome.seat.is_none() {
            self.pace.watch(now, known);
            self.run_to(self.pace.given, link, stats);
            return;
        }
        let LinkStats { ping, jitter, .. } = link.stats();
        self.pace.follow_round_trip(ping + 4 * jitter);
        if self.receipt.held == Tick(0) && self.offered.is_none_or(|tick| tick <= known) {
            self.run_to(known, link, stats);
            if self.is_behind {
                return;
            }
            self.offer(now, known, ping);
        }
        if known == Tick(0) {
            // The first turn is everyone's signal to start.
            self.pace.restart(now, self.pace.given, known);
            return;
        }
        self.run_to(self.pace.shown(known), link, stats);
        while self.pace.take_tick(now, known) {
            let mut input = control(self.worlds.as_deref().map(Worlds::shown));
            input.conform();
            (self.own[self.pace.given.0 as usize % RING], self.uploads.has_news) = (input, true);
            self.run_to(self.pace.shown(known), link, stats);
        }
    }

    /// Gives idle inputs so far ahead that the last is in time. From the first that is, turns wait for this player.
    fn offer(&mut self, now: Duration, known: Tick, ping: Duration) {
        let trip = ping.div_duration_f32(self.pace.period) as u64 + ENTRY_MARGIN_TICKS;
        let ahead = if known == Tick(0) { 1 } else { trip.min(2 * u64::from(SyncSettings::MAX_TICKS)) };
        let last = (known + ahead).max(self.pace.given);
        for tick in self.pace.given.max(known).0 + 1..=last.0 {
            self.own[tick as usize % RING] = G::Input::default();
        }
        self.pace.restart(now, last, known);
        (self.offered, self.uploads.has_news) = (Some(last), true);
    }

    fn run_to(&mut self, target: Tick, link: &mut Link, stats: &mut RoomStats) {
        let confirmed = target.min(self.known.unwrap_or_default()).max(self.applied);
        let ticks = std::mem::replace(&mut self.applied, confirmed).0 + 1..=confirmed.0;
        let Some(worlds) = &mut self.worlds else {
            while self.arrivals.pop_front_if(|arrival| arrival.tick <= confirmed).is_some() {}
            return;
        };
        for tick in ticks.map(Tick) {
            let turn = self.turns.turn(tick);
            worlds.confirm(&turn, &mut self.arrivals, &mut self.notices, stats);
            let Some(seat) = self.welcome.seat else { continue };
            if tick.0.is_multiple_of(self.welcome.sync.hash_every.into()) {
                if self.uploads.hashes.len() == MAX_HASHES {
                    self.uploads.hashes.pop_front();
                }
                self.uploads.hashes.push_back((tick, worlds.confirmed.hash() as u32));
            }
            if turn.roll.saves.has(seat.into()) {
                let mut send =
                    |state| link.send_message(Delivery::Reliable, &to_bytes(&Saved { tick, state }));
                // An empty world tells the server that the real one is too large. If the queue is full, it asks again.
                if send(worlds.confirmed.save()) == Err(tickmesh_wire::SendError::TooLarge) {
                    let _ = send(Vec::new());
                }
            }
        }
        let own = |tick: Tick| self.own[tick.0 as usize % RING].clone();
        worlds.predict(target, own, &self.welcome, &mut self.notices, stats);
    }

    /// Writes a data packet, if one is due.
    pub fn write(&mut self, now: Duration, link: &mut Link, out: &mut [u8]) -> Option<usize> {
        let known = self.known.unwrap_or_default();
        let first_input = self.receipt.held.max(known) + 1;
        let given = if self.offered.is_some() { self.pace.given } else { Tick(0) };
        let is_urgent = first_input <= given || self.is_behind || self.known.is_none();
        let resend_after = if is_urgent { self.pace.period * 3 / 2 } else { QUIET };
        if !std::mem::take(&mut self.uploads.has_news) && now < self.uploads.sent + resend_after {
            self.uploads.message_datagrams =
                self.uploads.message_datagrams.checked_sub(link.has_messages_due(now).then_some(1)?)?;
            return Some(link.write_data(now, out, usize::MAX, |_, _| 0));
        }
        (self.uploads.sent, self.uploads.message_datagrams) = (now, MESSAGE_DATAGRAMS);
        let Uploads { packet: upload, hashes, .. } = &mut self.uploads;
        (upload.known, upload.first_input) = (known, first_input);
        upload.inputs.clear();
        upload.inputs.extend((first_input.0..=given.0).map(|tick| self.own[tick as usize % RING].clone()));
        upload.first_hash = hashes.front().map_or(known, |&(tick, _)| tick);
        upload.hashes = hashes.iter().map(|&(_, hash)| hash).take(upload.hashes.capacity()).collect();
        let body = |_, out: &mut [u8]| if self.known.is_some() { upload.write(out) } else { 0 };
        Some(link.write_data(now, out, message_room::<G::Input>(1), body))
    }
}
