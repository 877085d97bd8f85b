//! Who is in a room: coming, returning and going.

use std::ops::Range;
use std::time::Duration;

use tickmesh_rooms::{Entry, Seats, Ticket};
use tickmesh_sim::{Game, Join, Tick};
use tickmesh_wire::{ClientIndex, FarewellReason};

use super::{Desk, Room, Seat};

/// In a game with an outbox, the turns for which an avatar stays without its player: the lower, so that what its
/// last inputs began can pass through other entities, and up to the upper while it has an effect in flight.
const SETTLING_TURNS: Range<u8> = 8..32;

/// How far a member has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    /// There is no world to give it yet.
    Waiting,
    /// Its start is on the way.
    Loading,
    /// It has started, and is sent turns.
    Following,
}

/// A session's place in a room.
pub(crate) struct Member {
    pub client: ClientIndex,
    /// When it was last sent a packet.
    pub sent: Duration,
    /// Whether reliable messages to it may be under way.
    pub has_mail: bool,
    /// The last turn that it has.
    pub(super) acked: Tick,
    pub(super) progress: Progress,
    /// Whether it runs the world. A load-test bot may not.
    pub(super) simulates: bool,
    /// The room's age when it came.
    pub(super) entered: u64,
}

impl Member {
    /// The first turn that it lacks, once it is sent turns.
    pub fn wants(&self) -> Option<Tick> {
        (self.progress == Progress::Following).then_some(self.acked + 1)
    }
}

impl<G: Game> Room<G> {
    /// By seat, and then the spectators.
    pub fn members(&mut self) -> &mut [Option<Member>] {
        &mut self.members
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.iter().all(Option::is_none)
    }

    /// Lets a client in, and returns its place among the members.
    ///
    /// # Errors
    /// Why there is no room for it.
    pub fn admit(
        &mut self,
        client: ClientIndex,
        (entry, simulates): (Entry, bool),
        join: &Join,
        desk: &mut Desk<G>,
    ) -> Result<usize, &'static str> {
        let place = match entry {
            Entry::Watch => self.find_stand(desk).ok_or("the room has no place for another spectator")?,
            Entry::Open | Entry::Join => self.take_seat(join, desk).ok_or("the room is full")?,
        };
        self.members[place] = Some(Member {
            client,
            sent: Duration::ZERO,
            has_mail: false,
            acked: self.closed,
            progress: Progress::Waiting,
            simulates,
            entered: self.age,
        });
        if self.closed == Tick(0) || !simulates {
            self.start(self.closed, Vec::new(), |other, _| other == place, desk);
        }
        Ok(place)
    }

    fn find_stand(&mut self, desk: &Desk<G>) -> Option<usize> {
        let stands = self.seats()..self.seats() + usize::from(desk.settings.max_spectators);
        let place = stands.into_iter().find(|&place| self.members.get(place).is_none_or(Option::is_none))?;
        self.members.resize_with(self.members.len().max(place + 1), || None);
        Some(place)
    }

    fn take_seat(&mut self, join: &Join, desk: &mut Desk<G>) -> Option<usize> {
        let holder = Some(join.client_id);
        let vacant = (0..self.seats()).filter(|&place| self.members[place].is_none());
        // A seat that nobody has had goes first, so that one who has dropped out may find theirs again.
        let place = (self.seats.iter().position(|seat| seat.holder == holder))
            .or_else(|| vacant.min_by_key(|&place| self.seats[place].holder.is_some()))?;
        if let Some(old) = self.members[place].take() {
            desk.counters.takeovers += 1;
            desk.expelled.push((old.client, FarewellReason::Replaced, ""));
        }
        // After a takeover the avatar stays, and the room does not wait while its player catches up.
        let (has_avatar, mut join) = (self.seats[place].has_avatar, Box::new(join.clone()));
        Ticket::punch(&mut join, place as u8);
        self.seats[place] =
            Seat { holder, has_avatar, join: (!has_avatar).then_some(join), ..Seat::default() };
        self.coming.saves.set(place, false);
        self.jury.forget(place);
        Some(place)
    }

    /// Notes that the session of `client`, which was at `place`, has ended.
    pub fn part(&mut self, place: usize, client: ClientIndex) {
        if self.members[place].take_if(|member| member.client == client).is_some() {
            self.vacate(place);
        }
    }

    /// Sends the member at `place` away.
    pub fn expel(&mut self, place: usize, reason: FarewellReason, text: &'static str, desk: &mut Desk<G>) {
        if let Some(member) = self.members[place].take() {
            desk.expelled.push((member.client, reason, text));
            self.vacate(place);
        }
    }

    fn vacate(&mut self, place: usize) {
        let Some(seat) = self.seats.get_mut(place) else { return };
        if seat.has_avatar {
            self.leaving.set(place, true);
            self.turns_leaving[place] = 0;
        }
        *seat = Seat { holder: seat.holder, ..Seat::default() };
        self.coming.saves.set(place, false);
        self.jury.forget(place);
    }

    /// The seats whose avatars leave in the next turn. `leave` may save an avatar, so its effects settle first.
    #[inline]
    pub(super) fn take_leaves(&mut self, desk: &mut Desk<G>) -> Seats {
        if self.leaving == Seats::NONE || !Desk::<G>::has_outbox() {
            return std::mem::take(&mut self.leaving);
        }
        self.run_referee(desk);
        let mut leaves = Seats::NONE;
        for seat in self.leaving.iter() {
            let is_busy = self.referee.as_ref().is_some_and(|it| it.world.has_pending_effects(seat));
            let wait = if is_busy { SETTLING_TURNS.end } else { SETTLING_TURNS.start };
            leaves.set(seat, self.turns_leaving[seat] >= wait);
            self.turns_leaving[seat] += 1;
        }
        self.leaving.0 &= !leaves.0;
        leaves
    }
}
