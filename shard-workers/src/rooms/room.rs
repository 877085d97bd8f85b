//! One room on the server: it orders its players' inputs into turns. It knows no connection, port or clock, and
//! leaves its messages and events in the [`RoomContext`].

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use tickmesh_rooms::{
    Arrival, HORIZON, Note, Receipt, Roll, Saved, Seats, Ticket, Upload, Welcome, World, write_turns,
};
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{EntityId, Game, Tick};
use tickmesh_wire::FarewellReason;

use super::catch_up::CatchUp;
use super::context::{RoomContext, RoomEvent};
use super::members::{Members, Progress, Seat};
use super::turns::Turns;
use super::vote::HashVote;

/// In a game with an outbox, the turns for which an avatar stays without its player: the lower, so that what its
/// last inputs began can pass through other entities, and up to the upper while it has an effect in flight.
const SETTLING_TURNS: Range<u8> = 8..32;
/// The most turns that a room can close at once, after a wait.
const MAX_CREDIT: u32 = 32;
/// The ticks of stalling that one closed turn makes good, so that a trickle of inputs is a stall too.
const STALL_FORGIVEN: u32 = 8;

/// The server's own run of the room's world.
struct Referee<G: Game> {
    world: World<G>,
    arrivals: VecDeque<Arrival>,
}

pub struct Room<G: Game> {
    pub id: u64,
    pub turns: Turns<G::Input>,
    pub members: Members,
    /// Turns that may close before the next tick. It keeps a room to real time, whatever its clients do.
    credit: u32,
    vote: HashVote,
    catch_up: CatchUp,
    referee: Option<Box<Referee<G>>>,
    is_journalled: bool,
    quorum: usize,
    seed: u64,
}

impl<G: Game> Room<G> {
    pub fn open(ticket: &Ticket, seed: u64, context: &mut RoomContext<G>) -> Self {
        let (seats, genesis) = (usize::from(ticket.seats), Genesis { seed, ..context.genesis.clone() });
        let is_journalled = context.journalled < context.settings.journal;
        context.counters.rooms_opened += 1;
        if is_journalled {
            context.journalled += 1;
            context.events.push(RoomEvent::Opened(ticket.room, Box::new(genesis.clone())));
        }
        let referee =
            || Box::new(Referee { world: World::new(&context.rules, &genesis), arrivals: VecDeque::new() });
        Self {
            turns: Turns::new(seats, context.tick_hz()),
            members: Members::new(seats),
            credit: MAX_CREDIT,
            vote: HashVote::new(seats),
            catch_up: CatchUp::default(),
            referee: context.settings.referee.then(referee),
            is_journalled,
            quorum: ticket.quorum.into(),
            id: ticket.room,
            seed,
        }
    }

    pub fn seats(&self) -> usize {
        self.members.seats.len()
    }

    pub fn welcome(&self, place: usize, client_id: u64, context: &RoomContext<G>) -> Welcome {
        let seat = (place < self.seats()).then_some(place as u8);
        Welcome {
            genesis: Genesis { seed: self.seed, ..context.genesis.clone() },
            sync: context.settings.sync,
            seats: self.seats() as u8,
            seat,
            client_id,
        }
    }

    /// The seats that the next turn lacks.
    fn awaited(&self) -> Seats {
        let next = self.turns.closed + 1;
        self.members.seats_where(|seat| seat.from.is_some_and(|from| from <= next) && seat.held < next)
    }

    /// Takes a packet from the member at `place`, and closes the turns that it completes.
    #[inline]
    pub fn take_upload(
        &mut self,
        place: usize,
        upload: &Upload<G::Input>,
        arrived: Duration,
        context: &mut RoomContext<G>,
    ) {
        let Some(member) = &mut self.members.places[place] else { return };
        if member.progress == Progress::Waiting || upload.known > self.turns.closed {
            context.counters.bad_payload += 1;
            return;
        }
        (member.progress, member.acked) = (Progress::Following, member.acked.max(upload.known));
        if place >= self.seats() {
            context.counters.bad_payload += u64::from(!upload.inputs.is_empty());
            return;
        }
        self.take_inputs(place, upload, arrived, context);
        self.vote.follow(&mut self.members);
        let judgeable = self.referee.as_ref().map_or(Tick::NEVER, |referee| referee.world.tick());
        for desync in self.vote.take_hashes(place, upload, judgeable, &mut self.members, &self.turns, context)
        {
            context.counters.desyncs += 1;
            context.post(
                self.members.places.iter_mut().flatten(),
                &Note::Desync(desync.tick, desync.client_ids.clone()),
            );
            context.events.push(RoomEvent::Desync(self.id, Box::new(desync)));
        }
        self.close_turns(context);
    }

    /// Takes a world from the member at `place`, if a turn asked for it.
    pub fn take_saved(&mut self, place: usize, saved: Saved, context: &mut RoomContext<G>) {
        let is_on_record =
            saved.tick <= self.turns.closed && self.turns.remembers(saved.tick) && place < self.seats();
        if !is_on_record || !self.turns.log.turn(saved.tick).roll.saves.has(place) {
            context.counters.bad_payload += 1;
            return;
        }
        self.vote.follow(&mut self.members);
        self.vote.take_world(Some(place), saved.tick, || saved.state.clone());
        if self.referee.is_none() && !self.vote.suspects.has(place) && self.vote.ends_by.is_none() {
            self.catch_up.take_world(saved, &mut self.members, context);
        }
    }

    #[inline]
    fn take_inputs(
        &mut self,
        place: usize,
        upload: &Upload<G::Input>,
        arrived: Duration,
        context: &mut RoomContext<G>,
    ) {
        let (held_before, was_engaged) =
            (self.members.seats[place].held, self.members.seats[place].from.is_some());
        for (tick, input) in (upload.first_input.0..).map(Tick).zip(&upload.inputs) {
            let (is_remembered, seat) = (self.turns.remembers(tick), &mut self.members.seats[place]);
            let stored = &mut self.turns.log.turn_mut(tick).1[place];
            match seat.from {
                _ if tick > self.turns.closed + HORIZON => context.counters.input_too_far += 1,
                Some(_) if tick > seat.held + 1 => context.counters.input_too_far += 1,
                Some(from) if tick <= seat.held => {
                    context.counters.input_conflict +=
                        u64::from(tick >= from && is_remembered && stored != input);
                }
                // A newcomer's inputs count from the first that is in time, once the seat's last avatar has left.
                None if tick <= self.turns.closed || self.members.leaving.has(place) => {}
                _ => (*stored, seat.from, seat.held) = (input.clone(), seat.from.or(Some(tick)), tick),
            }
        }
        let seat = &mut self.members.seats[place];
        if seat.held > held_before {
            let phase_us = arrived.as_micros() as i64 - (seat.held.0 * 1_000_000 / context.tick_hz()) as i64;
            seat.phase_us =
                if was_engaged { seat.phase_us + (phase_us - seat.phase_us) / 8 } else { phase_us };
        }
    }

    #[inline]
    fn close_turns(&mut self, context: &mut RoomContext<G>) {
        let needed = if self.turns.closed == Tick(0) { self.quorum } else { 1 };
        // An empty room needs no credit, so that a server which is stopping saves every avatar in its last tick.
        while (self.credit > 0 || self.members.is_empty())
            && self.awaited() == Seats::NONE
            && (self.members.engaged().count() >= needed || self.members.leaving != Seats::NONE)
        {
            self.credit = self.credit.saturating_sub(1);
            self.close_turn(context);
        }
    }

    fn close_turn(&mut self, context: &mut RoomContext<G>) {
        let (tick, saves) = (self.turns.closed + 1, std::mem::take(&mut self.members.asked));
        let mut roll = Roll { saves, leaves: self.take_leaves(context), ..Roll::default() };
        for place in 0..self.seats() {
            let seat = &mut self.members.seats[place];
            if seat.from.is_none_or(|from| from > tick) {
                continue;
            }
            roll.present.set(place, true);
            seat.stalled = seat.stalled.saturating_sub(STALL_FORGIVEN);
            if let Some(join) = seat.join.take() {
                seat.has_avatar = true;
                roll.joins.set(place, true);
                self.announce(Arrival { tick, seat: place as u8, join: *join }, context);
            }
        }
        (*self.turns.log.turn_mut(tick).0, self.turns.closed) = (roll, tick);
        context.counters.turns += 1;
        context.counters.inputs_applied += roll.present.count() as u64;
        if self.is_journalled {
            context.events.push(RoomEvent::Turn(
                self.id,
                roll,
                self.turns.log.turn(tick).inputs.iter().cloned().collect(),
            ));
        }
    }

    /// The seats whose avatars leave in the next turn. `leave` may save an avatar, so its effects settle first.
    #[inline]
    fn take_leaves(&mut self, context: &mut RoomContext<G>) -> Seats {
        if self.members.leaving == Seats::NONE || !RoomContext::<G>::has_outbox() {
            return std::mem::take(&mut self.members.leaving);
        }
        self.run_referee(context);
        let (Members { leaving, turns_leaving, .. }, mut leaves) = (&mut self.members, Seats::NONE);
        for seat in leaving.iter() {
            let is_busy = self.referee.as_ref().is_some_and(|it| it.world.has_pending_effects(seat));
            leaves.set(
                seat,
                turns_leaving[seat] >= if is_busy { SETTLING_TURNS.end } else { SETTLING_TURNS.start },
            );
            turns_leaving[seat] += 1;
        }
        leaving.0 &= !leaves.0;
        leaves
    }

    fn announce(&mut self, arrival: Arrival, context: &mut RoomContext<G>) {
        self.referee.iter_mut().for_each(|referee| referee.arrivals.push_back(arrival.clone()));
        if self.is_journalled {
            context.events.push(RoomEvent::Arrival(self.id, Box::new(arrival.clone())));
        }
        context.post(self.members.places.iter_mut().flatten(), &Note::Arrival(arrival));
    }

    /// The room's work of one server tick. Returns false if nobody is left, and it has closed.
    pub fn tick(&mut self, context: &mut RoomContext<G>) -> bool {
        self.turns.age += 1;
        // An eighth more than real time, so that a room can make up for a wait.
        self.credit = (self.credit + 1 + u32::from(self.turns.age.is_multiple_of(8))).min(MAX_CREDIT);
        if self.vote.ends_match(self.turns.age) {
            const WHY: &str = "the match is over: its players' worlds differ, with no referee or majority to say which is right";
            for place in 0..self.members.places.len() {
                self.members.expel(place, FarewellReason::Desynced, WHY, context);
            }
        }
        self.drop_stallers(context);
        self.close_turns(context);
        self.run_referee(context);
        self.vote.follow(&mut self.members);
        let referee = self.referee.as_ref().map(|referee| &referee.world);
        self.catch_up.tick(&mut self.members, &self.turns, &self.vote, referee, context);
        let dumps = self.vote.poll_dumps(self.turns.age, self.members.is_empty(), self.seed, context);
        context.events.extend(dumps.map(|dumps| RoomEvent::Evidence(self.id, Box::new(dumps))));
        let is_open = !self.members.is_empty() || self.members.leaving != Seats::NONE;
        if !is_open {
            context.counters.rooms_closed += 1;
            context.journalled -= usize::from(self.is_journalled);
            context.events.extend(self.is_journalled.then_some(RoomEvent::Closed(self.id)));
        }
        is_open
    }

    /// A turn names a dropped player's avatar as leaving, so all agree on the tick.
    fn drop_stallers(&mut self, context: &mut RoomContext<G>) {
        for place in self.awaited().iter() {
            self.members.seats[place].stalled += 1;
            if u64::from(self.members.seats[place].stalled) * 1_000
                > u64::from(context.settings.stall_limit_ms) * context.tick_hz()
            {
                context.counters.stallers_dropped += 1;
                self.members.expel(
                    place,
                    FarewellReason::TooSlow,
                    "the room waited too long for this player",
                    context,
                );
            }
        }
    }

    fn run_referee(&mut self, context: &mut RoomContext<G>) {
        let Some(Referee { world, arrivals }) = self.referee.as_deref_mut() else { return };
        while world.tick() < self.turns.closed {
            world.step(&self.turns.log.turn(world.tick() + 1), arrivals, None);
            // Entity ids repeat from room to room, and a source is part of what tells saved items apart.
            let room = EntityId(self.seed);
            context.outbox.extend(world.drain_outbox().map(|(source, item)| (room.child(source.0), item)));
            self.vote.take_referee(world, context);
        }
    }

    /// Writes the body of a packet for the member at `place`, with the turns from `first`. Returns its length, and
    /// the first turn that did not fit.
    #[inline]
    pub fn write(&self, place: usize, first: Tick, tick_hz: u64, out: &mut [u8]) -> (usize, Tick) {
        let receipt = self.members.seats.get(place).map_or(Receipt::default(), |seat| Receipt {
            held: seat.held,
            hashed: if self.members.changed.has(place) { Tick(0) } else { self.vote.hashed(place) },
            lead: seat.from.map_or(0, |_| self.lead(seat, tick_hz)),
        });
        write_turns(out, &receipt, &self.turns.log, first..=self.turns.closed)
    }

    /// Leads add up to zero, so clients that correct for them keep the room at real time.
    fn lead(&self, of: &Seat, tick_hz: u64) -> i8 {
        let engaged = self.members.engaged();
        let ahead_us =
            engaged.iter().map(|seat| self.members.seats[seat].phase_us - of.phase_us).sum::<i64>();
        (ahead_us / engaged.count() as i64 * tick_hz as i64 * 16 / 1_000_000).clamp(-127, 127) as i8
    }
}
