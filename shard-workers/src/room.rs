//! One room on the server: it orders its players' inputs into turns. It knows no session, port or clock, and
//! leaves all that it has to say on the [`Desk`].

mod catch_up;
mod desk;
mod jury;
mod members;

use std::collections::VecDeque;
use std::time::Duration;

pub(crate) use desk::Desk;
pub use desk::{Desync, RoomEvent, RoomSettings, Testimony};
pub(crate) use members::Member;
use tickmesh_rooms::{
    Arrival, HORIZON, Note, Receipt, Roll, Seats, Ticket, TurnLog, Upload, Welcome, World, write_turns,
};
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{EntityId, Game, Join, Tick};
use tickmesh_wire::FarewellReason;

use self::jury::Jury;
use self::members::Progress;

/// How long a newcomer has to catch up. The log keeps turns for a little longer.
const CATCH_UP_S: u64 = 14;
/// The most turns that a room can close at once, after a wait.
const MAX_CREDIT: u32 = 32;
/// The ticks of stalling that one closed turn makes good, so that a trickle of inputs is a stall too.
const STALL_FORGIVEN: u32 = 8;

/// A player's place in the order of inputs.
#[derive(Default)]
struct Seat {
    /// The last client to have had it.
    holder: Option<u64>,
    /// For the game's `join`, until its player's first turn.
    join: Option<Box<Join>>,
    has_avatar: bool,
    /// The first tick that waits for its input, once one has come in time.
    from: Option<Tick>,
    /// The tick of its last input.
    held: Tick,
    /// Ticks for which it has held the room up, less those made good.
    stalled: u32,
    /// When its inputs arrive, less their ticks' share of time, smoothed. Only differences between seats mean anything.
    phase_us: i64,
}

/// The server's own run of the room's world.
struct Referee<G: Game> {
    world: World<G>,
    arrivals: VecDeque<Arrival>,
}

pub(crate) struct Room<G: Game> {
    /// The last turn.
    closed: Tick,
    /// Turns that may close before the next tick. It keeps a room to real time, whatever its clients do.
    credit: u32,
    /// What is already known of the next turn.
    coming: Roll,
    /// The seats whose players have gone and whose avatars have yet to leave, and by seat the turns since.
    leaving: Seats,
    turns_leaving: [u8; Ticket::MAX_SEATS],
    seats: Box<[Seat]>,
    /// By seat, and then the spectators.
    members: Vec<Option<Member>>,
    /// The turns up to `closed`, and the inputs beyond.
    log: TurnLog<G::Input>,
    jury: Jury,
    referee: Option<Box<Referee<G>>>,
    /// The server's ticks since it opened.
    age: u64,
    /// The age at which a player may next be asked for its world.
    next_request: u64,
    is_journalled: bool,
    quorum: usize,
    id: u64,
    seed: u64,
}

impl<G: Game> Room<G> {
    pub fn open(ticket: &Ticket, seed: u64, desk: &mut Desk<G>) -> Self {
        let (seats, genesis) = (usize::from(ticket.seats), Genesis { seed, ..desk.genesis.clone() });
        let is_journalled = desk.journalled < desk.settings.journal;
        desk.counters.rooms_opened += 1;
        if is_journalled {
            desk.journalled += 1;
            desk.events.push(RoomEvent::Opened(ticket.room, Box::new(genesis.clone())));
        }
        let referee =
            || Box::new(Referee { world: World::new(&desk.rules, &genesis), arrivals: VecDeque::new() });
        Self {
            closed: Tick(0),
            credit: MAX_CREDIT,
            coming: Roll::default(),
            leaving: Seats::NONE,
            turns_leaving: [0; Ticket::MAX_SEATS],
            seats: (0..seats).map(|_| Seat::default()).collect(),
            members: (0..seats).map(|_| None).collect(),
            log: TurnLog::new(seats, (CATCH_UP_S * desk.tick_hz() + HORIZON) as usize),
            jury: Jury::new(seats),
            referee: desk.settings.referee.then(referee),
            age: 0,
            next_request: 0,
            is_journalled,
            quorum: ticket.quorum.into(),
            id: ticket.room,
            seed,
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn seats(&self) -> usize {
        self.seats.len()
    }

    pub fn closed(&self) -> Tick {
        self.closed
    }

    pub fn welcome(&self, place: usize, desk: &Desk<G>) -> Welcome {
        let seat = (place < self.seats()).then_some(place as u8);
        Welcome { genesis: self.genesis(desk), terms: desk.settings.terms, seats: self.seats() as u8, seat }
    }

    fn genesis(&self, desk: &Desk<G>) -> Genesis {
        Genesis { seed: self.seed, ..desk.genesis.clone() }
    }

    /// Whether the log still holds the turn of `tick`.
    fn remembers(&self, tick: Tick) -> bool {
        self.closed.since(tick) < self.log.span() - HORIZON
    }

    /// The seats that turns wait for, or soon will.
    fn engaged(&self) -> Seats {
        (0..self.seats()).filter(|&seat| self.seats[seat].from.is_some()).collect()
    }

    /// The seats that the next turn lacks.
    fn awaited(&self) -> Seats {
        let next = self.closed + 1;
        let is_awaited = |seat: &Seat| seat.from.is_some_and(|from| from <= next) && seat.held < next;
        (0..self.seats()).filter(|&seat| is_awaited(&self.seats[seat])).collect()
    }

    /// Takes a packet from the member at `place`, and closes the turns that it completes.
    #[inline]
    pub fn take_upload(
        &mut self,
        place: usize,
        upload: &Upload<G::Input>,
        arrived: Duration,
        desk: &mut Desk<G>,
    ) {
        let Some(member) = &mut self.members[place] else { return };
        if member.progress == Progress::Waiting || upload.known > self.closed {
            desk.counters.bad_payload += 1;
            return;
        }
        (member.progress, member.acked) = (Progress::Following, member.acked.max(upload.known));
        if place >= self.seats() {
            desk.counters.bad_payload += u64::from(!upload.inputs.is_empty());
            return;
        }
        self.take_inputs(place, upload, arrived, desk);
        self.take_hashes(place, upload, desk);
        self.close_turns(desk);
    }

    #[inline]
    fn take_inputs(
        &mut self,
        place: usize,
        upload: &Upload<G::Input>,
        arrived: Duration,
        desk: &mut Desk<G>,
    ) {
        let (held_before, was_engaged) = (self.seats[place].held, self.seats[place].from.is_some());
        for (tick, input) in (upload.first_input.0..).map(Tick).zip(&upload.inputs) {
            let (is_remembered, seat) = (self.remembers(tick), &mut self.seats[place]);
            let stored = &mut self.log.turn_mut(tick).1[place];
            match seat.from {
                _ if tick > self.closed + HORIZON => desk.counters.input_too_far += 1,
                Some(_) if tick > seat.held + 1 => desk.counters.input_too_far += 1,
                Some(from) if tick <= seat.held => {
                    desk.counters.input_conflict +=
                        u64::from(tick >= from && is_remembered && stored != input);
                }
                // A newcomer's inputs count from the first that is in time, once the seat's last avatar has left.
                None if tick <= self.closed || self.leaving.has(place) => {}
                _ => (*stored, seat.from, seat.held) = (input.clone(), seat.from.or(Some(tick)), tick),
            }
        }
        let seat = &mut self.seats[place];
        if seat.held > held_before {
            let phase_us = arrived.as_micros() as i64 - (seat.held.0 * 1_000_000 / desk.tick_hz()) as i64;
            seat.phase_us =
                if was_engaged { seat.phase_us + (phase_us - seat.phase_us) / 8 } else { phase_us };
        }
    }

    #[inline]
    fn close_turns(&mut self, desk: &mut Desk<G>) {
        let needed = if self.closed == Tick(0) { self.quorum } else { 1 };
        // An empty room needs no credit, so that a server which is stopping saves every avatar in its last tick.
        while (self.credit > 0 || self.is_empty())
            && self.awaited() == Seats::NONE
            && (self.engaged().count() >= needed || self.leaving != Seats::NONE)
        {
            self.credit = self.credit.saturating_sub(1);
            self.close_turn(desk);
        }
    }

    fn close_turn(&mut self, desk: &mut Desk<G>) {
        let (tick, mut roll) = (self.closed + 1, std::mem::take(&mut self.coming));
        roll.leaves = self.take_leaves(desk);
        for place in 0..self.seats() {
            let seat = &mut self.seats[place];
            if seat.from.is_none_or(|from| from > tick) {
                continue;
            }
            roll.present.set(place, true);
            seat.stalled = seat.stalled.saturating_sub(STALL_FORGIVEN);
            if let Some(join) = seat.join.take() {
                seat.has_avatar = true;
                roll.joins.set(place, true);
                self.announce(Arrival { tick, seat: place as u8, join: *join }, desk);
            }
        }
        (*self.log.turn_mut(tick).0, self.closed) = (roll, tick);
        desk.counters.turns += 1;
        desk.counters.inputs_applied += roll.present.count() as u64;
        if self.is_journalled {
            desk.events.push(RoomEvent::Turn(
                self.id,
                roll,
                self.log.turn(tick).inputs.iter().cloned().collect(),
            ));
        }
    }

    fn announce(&mut self, arrival: Arrival, desk: &mut Desk<G>) {
        self.referee.iter_mut().for_each(|referee| referee.arrivals.push_back(arrival.clone()));
        if self.is_journalled {
            desk.events.push(RoomEvent::Arrival(self.id, Box::new(arrival.clone())));
        }
        desk.post(self.members.iter_mut().flatten(), &Note::Arrival(arrival));
    }

    /// The room's work of one server tick. Returns false if nobody is left, and it has closed.
    pub fn tend(&mut self, desk: &mut Desk<G>) -> bool {
        self.age += 1;
        // An eighth more than real time, so that a room can make up for a wait.
        self.credit = (self.credit + 1 + u32::from(self.age.is_multiple_of(8))).min(MAX_CREDIT);
        self.end_if_undecided(desk);
        self.drop_stallers(desk);
        self.close_turns(desk);
        self.run_referee(desk);
        self.tend_newcomers(desk);
        self.tend_inquiry(desk);
        let is_open = !self.is_empty() || self.leaving != Seats::NONE;
        if !is_open {
            desk.counters.rooms_closed += 1;
            desk.journalled -= usize::from(self.is_journalled);
            desk.events.extend(self.is_journalled.then_some(RoomEvent::Closed(self.id)));
        }
        is_open
    }

    /// A turn names a dropped player's avatar as leaving, so all agree on the tick.
    fn drop_stallers(&mut self, desk: &mut Desk<G>) {
        for place in self.awaited().iter() {
            self.seats[place].stalled += 1;
            if u64::from(self.seats[place].stalled) * 1_000
                > u64::from(desk.settings.stall_limit_ms) * desk.tick_hz()
            {
                desk.counters.stallers_dropped += 1;
                self.expel(place, FarewellReason::TooSlow, "the room waited too long for this player", desk);
            }
        }
    }

    fn run_referee(&mut self, desk: &mut Desk<G>) {
        let Some(Referee { world, arrivals }) = self.referee.as_deref_mut() else { return };
        while world.tick() < self.closed {
            world.step(&self.log.turn(world.tick() + 1), arrivals, None);
            // Entity ids repeat from room to room, and a source is part of what tells saved items apart.
            let room = EntityId(self.seed);
            desk.outbox.extend(world.drain_outbox().map(|(source, item)| (room.child(source.0), item)));
            self.jury.hear_referee(world, desk);
        }
    }

    /// Writes the body of a packet for the member at `place`, with the turns from `first`. Returns its length, and
    /// the first turn that did not fit.
    #[inline]
    pub fn write(&self, place: usize, first: Tick, tick_hz: u64, out: &mut [u8]) -> (usize, Tick) {
        let receipt = self.seats.get(place).map_or(Receipt::default(), |seat| Receipt {
            held: seat.held,
            hashed: self.jury.hashed(place),
            lead: seat.from.map_or(0, |_| self.lead(seat, tick_hz)),
        });
        write_turns(out, &receipt, &self.log, first..=self.closed)
    }

    /// Leads add up to zero, so clients that correct for them keep the room at real time.
    fn lead(&self, of: &Seat, tick_hz: u64) -> i8 {
        let engaged = self.engaged();
        let ahead_us = engaged.iter().map(|seat| self.seats[seat].phase_us - of.phase_us).sum::<i64>();
        (ahead_us / engaged.count() as i64 * tick_hz as i64 * 16 / 1_000_000).clamp(-127, 127) as i8
    }
}
