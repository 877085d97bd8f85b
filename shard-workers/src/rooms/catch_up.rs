//! Bringing a newcomer into a room that has started: a saved world, then the turns since.
//!
//! The world is the referee's. Without one, a turn asks a player for theirs, and the server passes it on unread.
//! The world of a player who has been named in a desync is never passed on.

use tickmesh_rooms::{Saved, World};
use tickmesh_sim::Game;
use tickmesh_wire::FarewellReason;

use super::context::RoomContext;
use super::members::{Member, Members, Progress};
use super::turns::{CATCH_UP_S, Turns};
use super::vote::HashVote;

/// How long a player has to send its world before another is asked.
const ASK_AGAIN_S: u64 = 3;

#[derive(Default)]
pub struct CatchUp {
    /// The room's age at which a player may next be asked for its world.
    next_request: u64,
}

impl CatchUp {
    /// Finds a world for those who wait, and sends away those who have not caught up in time.
    pub fn tick<G: Game>(
        &mut self,
        members: &mut Members,
        turns: &Turns<G::Input>,
        vote: &HashVote,
        referee: Option<&World<G>>,
        context: &mut RoomContext<G>,
    ) {
        let mut is_awaited = false;
        for place in 0..members.places.len() {
            let Some(member) = &members.places[place] else { continue };
            let is_in = member.progress == Progress::Following
                && members.seats.get(place).is_none_or(|seat| seat.from.is_some());
            is_awaited |= member.progress == Progress::Waiting;
            if !turns.remembers(member.acked + 1)
                || (!is_in && turns.age - member.entered > CATCH_UP_S * context.tick_hz())
            {
                context.counters.kicks += 1;
                members.expel(place, FarewellReason::TooSlow, "it did not catch up with the room", context);
            }
        }
        if !is_awaited {
            self.next_request = 0;
        } else if let Some(world) = referee {
            members.start(turns.closed, world.save(), |_, _| true, context);
        } else if vote.ends_by.is_none() {
            self.ask_for_world(members, turns.age, vote, context);
        }
    }

    fn ask_for_world<G: Game>(
        &mut self,
        members: &mut Members,
        age: u64,
        vote: &HashVote,
        context: &mut RoomContext<G>,
    ) {
        let (seats, interval) = (members.seats.len(), ASK_AGAIN_S * context.tick_hz());
        let can_give = |it: &Member| it.simulates && it.progress != Progress::Waiting;
        let able = (0..seats)
            .filter(|&seat| !vote.suspects.has(seat) && members.places[seat].as_ref().is_some_and(can_give));
        if able.clone().next().is_none() {
            return members.refuse_the_waiting("no player is left who has the room's world", context);
        }
        // Each takes a turn at being asked.
        let playing = able.filter(|&seat| members.seats[seat].from.is_some());
        let donor = playing.min_by_key(|&seat| (seat + (age / interval) as usize) % seats);
        if let Some(donor) = donor.filter(|_| age >= self.next_request) {
            members.asked.set(donor, true);
            self.next_request = age + interval;
        }
    }

    /// Passes a trusted player's world on to those who can start from it. An empty one was too large to send.
    pub fn take_world<G: Game>(
        &mut self,
        Saved { tick, state }: Saved,
        members: &mut Members,
        context: &mut RoomContext<G>,
    ) {
        // One who came after that tick has missed the arrivals since.
        let is_served = |member: &Member| member.progress == Progress::Waiting && member.acked <= tick;
        if members.places.iter().flatten().any(is_served) {
            self.next_request = 0;
            members.start(tick, state, |_, member| is_served(member), context);
        }
    }
}
