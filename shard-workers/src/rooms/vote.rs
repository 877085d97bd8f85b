//! Comparing the hashes of confirmed ticks, and collecting two worlds when they differ.
//!
//! By the time that a hash is judged, its world has moved on. So the next turn asks for both worlds, which are then
//! of one tick, about a round trip after the first that differed.

use tickmesh_rooms::{Seats, Upload, World};
use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{Game, Tick};

use super::context::{Desync, RoomContext, StateDump};
use super::members::Members;
use super::turns::{CATCH_UP_S, Turns};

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

/// One side of a dump request.
struct Party {
    /// Its seat and client id; `None` is the referee.
    player: Option<(usize, u64)>,
    state: Option<Vec<u8>>,
}

struct DumpRequest {
    /// The turn that asks for the worlds.
    tick: Tick,
    parties: [Party; 2],
    /// The room's age at which it is given up.
    deadline: u64,
}

pub struct HashVote {
    /// Seats that have been named. Their hashes no longer count.
    pub suspects: Seats,
    /// The room's age by which the match ends, once nobody can tell which world is right.
    pub ends_by: Option<u64>,
    /// By seat, the tick of its last hash.
    hashed: Box<[Tick]>,
    ballots: Box<[Ballot]>,
    /// By ballot, and then by seat.
    votes: Box<[u32]>,
    dump_request: Option<Box<DumpRequest>>,
}

impl HashVote {
    pub fn new(seats: usize) -> Self {
        Self {
            suspects: Seats::NONE,
            ends_by: None,
            hashed: vec![Tick(0); seats].into(),
            ballots: vec![Ballot::default(); BALLOTS].into(),
            votes: vec![0; BALLOTS * seats].into(),
            dump_request: None,
        }
    }

    pub fn hashed(&self, seat: usize) -> Tick {
        self.hashed[seat]
    }

    /// Forgets the hashes of the seats that have changed hands.
    #[inline]
    pub fn follow(&mut self, members: &mut Members) {
        for seat in std::mem::take(&mut members.changed).iter() {
            self.hashed[seat] = Tick(0);
            self.suspects.set(seat, false);
            self.ballots.iter_mut().for_each(|ballot| ballot.cast.set(seat, false));
        }
    }

    /// The place of the ballot of `tick`, unless a later one has taken it.
    fn open(&mut self, tick: Tick, every: u64) -> Option<usize> {
        let place = (tick.0 / every) as usize % BALLOTS;
        if self.ballots[place].tick < tick {
            self.ballots[place] = Ballot { tick, ..Ballot::default() };
        }
        (self.ballots[place].tick == tick).then_some(place)
    }

    pub fn take_referee<G: Game>(&mut self, world: &World<G>, context: &RoomContext<G>) {
        let (tick, every) = (world.tick(), u64::from(context.settings.sync.hash_every));
        if let Some(place) = tick.0.is_multiple_of(every).then(|| self.open(tick, every)).flatten() {
            self.ballots[place].referee = Some(world.hash() as u32);
        }
        self.take_world(None, tick, || world.save());
    }

    /// Keeps the world of `seat`, or of the referee, if the dump request has asked for it.
    pub fn take_world(&mut self, seat: Option<usize>, tick: Tick, state: impl FnOnce() -> Vec<u8>) {
        let mut parties =
            self.dump_request.iter_mut().filter(|it| it.tick == tick).flat_map(|it| &mut it.parties);
        if let Some(party) = parties.find(|party| party.player.map(|(seat, _)| seat) == seat) {
            party.state = Some(state());
        }
    }

    /// Takes the hashes of `seat` up to the tick `judgeable`. What is later goes unacknowledged, and so comes again.
    /// Returns the desyncs that they show.
    #[inline]
    pub fn take_hashes<G: Game>(
        &mut self,
        seat: usize,
        upload: &Upload<G::Input>,
        judgeable: Tick,
        members: &mut Members,
        turns: &Turns<G::Input>,
        context: &mut RoomContext<G>,
    ) -> Vec<Desync> {
        let (every, mut desyncs) = (u64::from(context.settings.sync.hash_every), Vec::new());
        for (tick, &hash) in (upload.first_hash.0..).step_by(every as usize).map(Tick).zip(&upload.hashes) {
            if tick > turns.closed || !tick.0.is_multiple_of(every) {
                context.counters.bad_payload += 1;
                break;
            } else if tick <= self.hashed[seat] || tick > judgeable {
                continue;
            }
            self.hashed[seat] = tick;
            match self.open(tick, every) {
                _ if self.suspects.has(seat) => {}
                None => context.counters.hash_too_late += 1,
                Some(place) => {
                    self.votes[place * self.hashed.len() + seat] = hash;
                    self.ballots[place].cast.set(seat, true);
                    desyncs.extend(self.count(place, members, turns, context));
                }
            }
        }
        desyncs
    }

    fn count<G: Game>(
        &mut self,
        place: usize,
        members: &mut Members,
        turns: &Turns<G::Input>,
        context: &mut RoomContext<G>,
    ) -> Option<Desync> {
        let (ballot, votes) = (self.ballots[place], &self.votes[place * self.hashed.len()..]);
        let cast = Seats(ballot.cast.0 & !self.suspects.0);
        let backing = |hash: u32| cast.iter().filter(|&seat| votes[seat] == hash).collect::<Seats>();
        let commonest = || cast.iter().map(|seat| votes[seat]).max_by_key(|&hash| backing(hash).count());
        let agreeing = ballot.referee.or_else(commonest).map_or(Seats::NONE, backing);
        context.counters.hashes_compared += u64::from(ballot.referee.is_some() || cast.count() > 1);
        if agreeing == cast {
            return None;
        }
        let votes_too = |&seat: &usize| {
            !self.suspects.has(seat) && members.places[seat].as_ref().is_some_and(|it| it.simulates)
        };
        let voters = Seats(cast.0 | members.engaged().iter().filter(votes_too).collect::<Seats>().0);
        let is_decided = ballot.referee.is_some() || 2 * agreeing.count() > voters.count();
        if !is_decided && cast != voters {
            return None;
        }
        let differing = Seats(cast.0 & !agreeing.0);
        let seats = [differing.iter().next(), agreeing.iter().next().filter(|_| ballot.referee.is_none())];
        if self.dump_request.is_some() {
            context.counters.evidence_missing += 1;
        } else {
            seats.iter().flatten().for_each(|&seat| members.asked.set(seat, true));
            let player = |seat: usize| (seat, members.seats[seat].holder.unwrap_or_default());
            let parties = seats.map(|seat| Party { player: seat.map(player), state: None });
            let (tick, deadline) = (turns.closed + 1, turns.age + CATCH_UP_S * context.tick_hz());
            self.dump_request = Some(Box::new(DumpRequest { tick, parties, deadline }));
        }
        let named = if is_decided { differing } else { cast };
        self.suspects.0 |= named.0;
        if !is_decided {
            self.ends_by.get_or_insert(turns.age + ENDING_S * context.tick_hz());
        }
        let client_ids = named.iter().filter_map(|seat| members.seats[seat].holder).collect();
        Some(Desync { tick: ballot.tick, client_ids, is_decided })
    }

    /// Whether a match whose right world is unknown must end now: its two worlds are in, or are late.
    pub fn ends_match(&self, age: u64) -> bool {
        self.ends_by.is_some_and(|deadline| self.dump_request.is_none() || age > deadline)
    }

    /// The two worlds of a desync, once both are in. `seed` is the room's.
    pub fn poll_dumps<G: Game>(
        &mut self,
        age: u64,
        is_empty: bool,
        seed: u64,
        context: &mut RoomContext<G>,
    ) -> Option<[StateDump; 2]> {
        let is_over = |it: &mut Box<DumpRequest>| {
            it.parties.iter().all(|it| it.state.is_some()) || age > it.deadline || is_empty
        };
        let request = self.dump_request.take_if(is_over)?;
        let genesis = Genesis { tick: request.tick, seed, ..context.genesis.clone() };
        let [suspect, reference] = request.parties.map(|Party { player, state }| {
            let state = state.filter(|state| !state.is_empty())?;
            Some(StateDump { client_id: player.map(|(_, id)| id), genesis: genesis.clone(), state })
        });
        let dumps = suspect.zip(reference).map(<[_; 2]>::from);
        context.counters.evidence_missing += u64::from(dumps.is_none());
        dumps
    }
}
