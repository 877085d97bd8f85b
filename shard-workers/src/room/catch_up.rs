//! Bringing a newcomer into a room that has started: a saved world, then the turns since.
//!
//! The world is the referee's. Without one, a turn asks a player for theirs, and the server passes it on unread.
//! The world of a player who has been named in a desync is never passed on.

use tickmesh_rooms::{Note, Saved};
use tickmesh_sim::{Game, Tick};
use tickmesh_wire::{FarewellReason, MAX_MESSAGE_BYTES};

use super::{CATCH_UP_S, Desk, Member, Progress, Room};

/// How long a player has to send its world before another is asked.
const ASK_AGAIN_S: u64 = 3;
/// What a message holds, less a note's own fields.
const MAX_STATE_BYTES: usize = MAX_MESSAGE_BYTES - 32;

impl<G: Game> Room<G> {
    pub(super) fn tend_newcomers(&mut self, desk: &mut Desk<G>) {
        let mut is_awaited = false;
        for place in 0..self.members.len() {
            let Some(member) = &self.members[place] else { continue };
            let is_in = member.progress == Progress::Following
                && self.seats.get(place).is_none_or(|seat| seat.from.is_some());
            is_awaited |= member.progress == Progress::Waiting;
            if !self.remembers(member.acked + 1)
                || (!is_in && self.age - member.entered > CATCH_UP_S * desk.tick_hz())
            {
                desk.counters.kicks += 1;
                self.expel(place, FarewellReason::TooSlow, "it did not catch up with the room", desk);
            }
        }
        if !is_awaited {
            self.next_request = 0;
        } else if let Some(referee) = &self.referee {
            self.start(self.closed, referee.world.save(), |_, _| true, desk);
        } else if self.jury.ends_by.is_none() {
            self.ask_for_world(desk);
        }
    }

    fn ask_for_world(&mut self, desk: &mut Desk<G>) {
        let can_give = |it: &Member| it.simulates && it.progress != Progress::Waiting;
        let able = (0..self.seats()).filter(|&seat| {
            !self.jury.suspects.has(seat) && self.members[seat].as_ref().is_some_and(can_give)
        });
        if able.clone().next().is_none() {
            return self.refuse_the_waiting("no player is left who has the room's world", desk);
        }
        if self.age < self.next_request {
            return;
        }
        // Each takes a turn at being asked.
        let (round, seats) = ((self.age / (ASK_AGAIN_S * desk.tick_hz())) as usize, self.seats());
        let playing = able.filter(|&seat| self.seats[seat].from.is_some());
        if let Some(donor) = playing.min_by_key(|&seat| (seat + round) % seats) {
            self.coming.saves.set(donor, true);
            self.next_request = self.age + ASK_AGAIN_S * desk.tick_hz();
        }
    }

    fn refuse_the_waiting(&mut self, text: &'static str, desk: &mut Desk<G>) {
        for place in 0..self.members.len() {
            if self.members[place].as_ref().is_some_and(|member| member.progress == Progress::Waiting) {
                desk.counters.refused += 1;
                self.expel(place, FarewellReason::Refused, text, desk);
            }
        }
    }

    /// Takes a world from the member at `place`, if a turn asked for it. An empty one was too large to send.
    pub fn take_saved(&mut self, place: usize, Saved { tick, state }: Saved, desk: &mut Desk<G>) {
        let is_on_record = tick <= self.closed && self.remembers(tick) && place < self.seats();
        if !is_on_record || !self.log.turn(tick).roll.saves.has(place) {
            desk.counters.bad_payload += 1;
            return;
        }
        self.jury.hear(Some(place), tick, || state.clone());
        // One who came after that tick has missed the arrivals since.
        let is_served = |member: &Member| member.progress == Progress::Waiting && member.acked <= tick;
        let is_trusted = !self.jury.suspects.has(place) && self.jury.ends_by.is_none();
        if self.referee.is_none() && is_trusted && self.members.iter().flatten().any(is_served) {
            self.next_request = 0;
            self.start(tick, state, |_, member| is_served(member), desk);
        }
    }

    /// Gives the waiting members that are `chosen` the world after `tick`.
    pub(super) fn start(
        &mut self,
        tick: Tick,
        state: Vec<u8>,
        chosen: impl Fn(usize, &Member) -> bool,
        desk: &mut Desk<G>,
    ) {
        let members =
            self.members.iter_mut().enumerate().filter_map(|(place, it)| Some((place, it.as_mut()?)));
        let mut starting: Vec<_> = members
            .filter(|(place, member)| member.progress == Progress::Waiting && chosen(*place, member))
            .map(|(_, member)| member)
            .collect();
        let is_needed = tick > Tick(0) && starting.iter().any(|member| member.simulates);
        if is_needed && !(1..=MAX_STATE_BYTES).contains(&state.len()) {
            return self.refuse_the_waiting("the room's world is over 1 MiB, too large to join late", desk);
        }
        starting.iter_mut().for_each(|member| (member.progress, member.acked) = (Progress::Loading, tick));
        desk.counters.catch_ups += if is_needed { starting.len() as u64 } else { 0 };
        desk.post(starting, &Note::Start(Saved { tick, state }));
    }
}
