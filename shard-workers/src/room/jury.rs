//! Comparing the hashes of confirmed ticks, and collecting two worlds when they differ.
//!
//! By the time that a hash is judged, its world has moved on. So the next turn asks for both worlds, which are then
//! of one tick, about a round trip after the first that differed.

use tickmesh_rooms::{Note, Seats, Upload, World};
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{Game, Tick};
use tickmesh_wire::FarewellReason;

use super::{CATCH_UP_S, Desk, Desync, Room, RoomEvent, Testimony};

/// The hashed ticks that are kept open, for players who report late.
const BALLOTS: usize = 128;
/// How long a match whose right world is unknown goes on, for its two worlds to be collected.
const ENDING_S: u64 = 3;

#[derive(Clone, Copy, Default)]
struct Ballot {
    tick: Tick,
    cast: Seats,
    referee: Option<u32>,
}

/// One side of an inquiry.
struct Party {
    /// Its seat and client id; `None` is the referee.
    player: Option<(usize, u64)>,
    state: Option<Vec<u8>>,
}

struct Inquiry {
    /// The turn that asks for the worlds.
    tick: Tick,
    parties: [Party; 2],
    /// The room's age at which it is given up.
    deadline: u64,
}

pub(super) struct Jury {
    /// Seats that have been named. Their hashes no longer count.
    pub suspects: Seats,
    /// The room's age by which the match ends, once nobody can tell which world is right.
    pub ends_by: Option<u64>,
    /// By seat, the tick of its last hash.
    hashed: Box<[Tick]>,
    ballots: Box<[Ballot]>,
    /// By ballot, and then by seat.
    votes: Box<[u32]>,
    inquiry: Option<Box<Inquiry>>,
}

impl Jury {
    pub fn new(seats: usize) -> Self {
        Self {
            suspects: Seats::NONE,
            ends_by: None,
            hashed: vec![Tick(0); seats].into(),
            ballots: vec![Ballot::default(); BALLOTS].into(),
            votes: vec![0; BALLOTS * seats].into(),
            inquiry: None,
        }
    }

    pub fn hashed(&self, seat: usize) -> Tick {
        self.hashed[seat]
    }

    /// Strikes out all that `seat` has said, for its next holder.
    pub fn forget(&mut self, seat: usize) {
        self.hashed[seat] = Tick(0);
        self.suspects.set(seat, false);
        self.ballots.iter_mut().for_each(|ballot| ballot.cast.set(seat, false));
    }

    /// The place of the ballot of `tick`, unless a later one has taken it.
    fn open(&mut self, tick: Tick, every: u64) -> Option<usize> {
        let place = (tick.0 / every) as usize % BALLOTS;
        if self.ballots[place].tick < tick {
            self.ballots[place] = Ballot { tick, ..Ballot::default() };
        }
        (self.ballots[place].tick == tick).then_some(place)
    }

    pub fn hear_referee<G: Game>(&mut self, world: &World<G>, desk: &Desk<G>) {
        let (tick, every) = (world.tick(), u64::from(desk.settings.terms.hash_every));
        if let Some(place) = tick.0.is_multiple_of(every).then(|| self.open(tick, every)).flatten() {
            self.ballots[place].referee = Some(world.hash() as u32);
        }
        self.hear(None, tick, || world.save());
    }

    /// Keeps the world of `seat`, or of the referee, if the inquiry has asked for it.
    pub fn hear(&mut self, seat: Option<usize>, tick: Tick, state: impl FnOnce() -> Vec<u8>) {
        let mut parties = self.inquiry.iter_mut().filter(|it| it.tick == tick).flat_map(|it| &mut it.parties);
        if let Some(party) = parties.find(|party| party.player.map(|(seat, _)| seat) == seat) {
            party.state = Some(state());
        }
    }
}

impl<G: Game> Room<G> {
    #[inline]
    pub(super) fn take_hashes(&mut self, seat: usize, upload: &Upload<G::Input>, desk: &mut Desk<G>) {
        let every = u64::from(desk.settings.terms.hash_every);
        for (tick, &hash) in (upload.first_hash.0..).step_by(every as usize).map(Tick).zip(&upload.hashes) {
            if tick > self.closed || !tick.0.is_multiple_of(every) {
                desk.counters.bad_payload += 1;
                return;
            }
            // What the referee has not reached is left unacknowledged, and so comes again.
            if tick <= self.jury.hashed[seat]
                || self.referee.as_ref().is_some_and(|it| it.world.tick() < tick)
            {
                continue;
            }
            self.jury.hashed[seat] = tick;
            match self.jury.open(tick, every) {
                _ if self.jury.suspects.has(seat) => {}
                None => desk.counters.hash_too_late += 1,
                Some(place) => {
                    self.jury.votes[place * self.seats.len() + seat] = hash;
                    self.jury.ballots[place].cast.set(seat, true);
                    self.judge(place, desk);
                }
            }
        }
    }

    fn judge(&mut self, place: usize, desk: &mut Desk<G>) {
        let (ballot, votes) =
            (self.jury.ballots[place], &self.jury.votes[place * self.seats()..][..self.seats()]);
        let cast = Seats(ballot.cast.0 & !self.jury.suspects.0);
        let backing = |hash: u32| cast.iter().filter(|&seat| votes[seat] == hash).collect::<Seats>();
        let commonest = || cast.iter().map(|seat| votes[seat]).max_by_key(|&hash| backing(hash).count());
        let agreeing = ballot.referee.or_else(commonest).map_or(Seats::NONE, backing);
        desk.counters.hashes_compared += u64::from(ballot.referee.is_some() || cast.count() > 1);
        if agreeing == cast {
            return;
        }
        let votes_too = |&seat: &usize| {
            !self.jury.suspects.has(seat)
                && self.members[seat].as_ref().is_some_and(|member| member.simulates)
        };
        let electorate = Seats(cast.0 | self.engaged().iter().filter(votes_too).collect::<Seats>().0);
        let is_decided = ballot.referee.is_some() || 2 * agreeing.count() > electorate.count();
        if is_decided || cast == electorate {
            let differing = Seats(cast.0 & !agreeing.0);
            let witness = agreeing.iter().next().filter(|_| ballot.referee.is_none());
            self.open_inquiry([differing.iter().next(), witness], desk);
            self.name(if is_decided { differing } else { cast }, ballot.tick, is_decided, desk);
        }
    }

    fn name(&mut self, named: Seats, tick: Tick, is_decided: bool, desk: &mut Desk<G>) {
        self.jury.suspects.0 |= named.0;
        let client_ids = named.iter().filter_map(|seat| self.seats[seat].holder).collect();
        let desync = Desync { tick, client_ids, is_decided };
        if !is_decided {
            self.jury.ends_by.get_or_insert(self.age + ENDING_S * desk.tick_hz());
        }
        desk.counters.desyncs += 1;
        desk.post(self.members.iter_mut().flatten(), &Note::Desync(tick, desync.client_ids.clone()));
        desk.events.push(RoomEvent::Desync(self.id, Box::new(desync)));
    }

    fn open_inquiry(&mut self, seats: [Option<usize>; 2], desk: &mut Desk<G>) {
        if self.jury.inquiry.is_some() {
            desk.counters.evidence_missing += 1;
            return;
        }
        seats.iter().flatten().for_each(|&seat| self.coming.saves.set(seat, true));
        let party = |seat: Option<usize>| Party {
            player: seat.map(|seat| (seat, self.seats[seat].holder.unwrap_or_default())),
            state: None,
        };
        let (tick, deadline) = (self.closed + 1, self.age + CATCH_UP_S * desk.tick_hz());
        self.jury.inquiry = Some(Box::new(Inquiry { tick, parties: seats.map(party), deadline }));
    }

    /// Sends everyone away from a match whose right world is unknown, once the evidence is in.
    pub(super) fn end_if_undecided(&mut self, desk: &mut Desk<G>) {
        const WHY: &str = "the match is over: its players' worlds differ, with no referee or majority to say which is right";
        if self.jury.ends_by.is_some_and(|age| self.jury.inquiry.is_none() || self.age > age) {
            for place in 0..self.members.len() {
                self.expel(place, FarewellReason::Desynced, WHY, desk);
            }
        }
    }

    pub(super) fn tend_inquiry(&mut self, desk: &mut Desk<G>) {
        let is_empty = self.is_empty();
        let is_over = |inquiry: &mut Box<Inquiry>| {
            inquiry.parties.iter().all(|party| party.state.is_some())
                || self.age > inquiry.deadline
                || is_empty
        };
        let Some(inquiry) = self.jury.inquiry.take_if(is_over) else { return };
        let genesis = Genesis { tick: inquiry.tick, ..self.genesis(desk) };
        let testimonies = inquiry.parties.map(|Party { player, state }| {
            let state = state.filter(|state| !state.is_empty())?;
            Some(Testimony { client_id: player.map(|(_, id)| id), genesis: genesis.clone(), state })
        });
        match testimonies {
            [Some(suspect), Some(witness)] => {
                desk.events.push(RoomEvent::Evidence(self.id, Box::new([suspect, witness])));
            }
            _ => desk.counters.evidence_missing += 1,
        }
    }
}
