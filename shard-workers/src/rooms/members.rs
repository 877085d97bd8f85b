//! Who is in a room: coming, returning and going.

use std::time::Duration;

use tickmesh_rooms::{Entry, Note, Saved, Seats, Ticket};
use tickmesh_sim::{Game, Join, Tick};
use tickmesh_wire::{ClientIndex, FarewellReason, MAX_MESSAGE_BYTES};

use super::context::RoomContext;

/// What a message holds, less a note's own fields.
const MAX_STATE_BYTES: usize = MAX_MESSAGE_BYTES - 32;

/// How far a member has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// There is no world to give it yet.
    Waiting,
    /// Its start is on the way.
    Loading,
    /// It has started, and is sent turns.
    Following,
}

/// A client's place in a room.
pub struct Member {
    pub client: ClientIndex,
    /// When it was last sent a packet.
    pub sent: Duration,
    /// Whether reliable messages to it may be under way.
    pub has_mail: bool,
    /// The last turn that it has.
    pub acked: Tick,
    pub progress: Progress,
    /// Whether it runs the world. A load-test bot may not.
    pub simulates: bool,
    /// The room's age when it came.
    pub entered: u64,
}

impl Member {
    /// The first turn that it lacks, once it is sent turns.
    pub fn wants(&self) -> Option<Tick> {
        (self.progress == Progress::Following).then_some(self.acked + 1)
    }
}

/// A player's place in the order of inputs.
#[derive(Default)]
pub struct Seat {
    /// The last client to have had it.
    pub holder: Option<u64>,
    /// For the game's `join`, until its player's first turn.
    pub join: Option<Box<Join>>,
    pub has_avatar: bool,
    /// The first tick that waits for its input, once one has come in time.
    pub from: Option<Tick>,
    /// The tick of its last input.
    pub held: Tick,
    /// Ticks for which it has held the room up, less those made good.
    pub stalled: u32,
    /// When its inputs arrive, less their ticks' share of time, smoothed. Only differences between seats mean anything.
    pub phase_us: i64,
}

pub struct Members {
    pub seats: Box<[Seat]>,
    /// By seat, and then the spectators.
    pub places: Vec<Option<Member>>,
    /// The seats whose players have gone and whose avatars have yet to leave, and by seat the turns since.
    pub leaving: Seats,
    pub turns_leaving: [u8; Ticket::MAX_SEATS],
    /// The seats that the next turn asks for their worlds.
    pub asked: Seats,
    /// The seats that have changed hands since the hash vote last looked.
    pub changed: Seats,
}

impl Members {
    pub fn new(seats: usize) -> Self {
        Self {
            seats: (0..seats).map(|_| Seat::default()).collect(),
            places: (0..seats).map(|_| None).collect(),
            leaving: Seats::NONE,
            turns_leaving: [0; Ticket::MAX_SEATS],
            asked: Seats::NONE,
            changed: Seats::NONE,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.places.iter().all(Option::is_none)
    }

    /// The seats for which `test` holds.
    pub fn seats_where(&self, test: impl Fn(&Seat) -> bool) -> Seats {
        (0..self.seats.len()).filter(|&seat| test(&self.seats[seat])).collect()
    }

    /// The seats that turns wait for, or soon will.
    pub fn engaged(&self) -> Seats {
        self.seats_where(|seat| seat.from.is_some())
    }

    /// Lets a client in after the turn `closed`, at the room's `age`. Returns its place.
    ///
    /// # Errors
    /// Why there is no room for it.
    pub fn admit<G: Game>(
        &mut self,
        client: ClientIndex,
        (entry, simulates): (Entry, bool),
        join: &Join,
        (closed, age): (Tick, u64),
        context: &mut RoomContext<G>,
    ) -> Result<usize, &'static str> {
        let place = match entry {
            Entry::Watch => {
                self.add_spectator(context).ok_or("the room has no place for another spectator")?
            }
            Entry::Open | Entry::Join => self.take_seat(join, context).ok_or("the room is full")?,
        };
        let (sent, progress) = (Duration::ZERO, Progress::Waiting);
        self.places[place] =
            Some(Member { client, sent, has_mail: false, acked: closed, progress, simulates, entered: age });
        if closed == Tick(0) || !simulates {
            self.start(closed, Vec::new(), |other, _| other == place, context);
        }
        Ok(place)
    }

    fn add_spectator<G: Game>(&mut self, context: &RoomContext<G>) -> Option<usize> {
        let mut places = self.seats.len()..self.seats.len() + usize::from(context.settings.max_spectators);
        let place = places.find(|&place| self.places.get(place).is_none_or(Option::is_none))?;
        self.places.resize_with(self.places.len().max(place + 1), || None);
        Some(place)
    }

    fn take_seat<G: Game>(&mut self, join: &Join, context: &mut RoomContext<G>) -> Option<usize> {
        let holder = Some(join.client_id);
        let vacant = (0..self.seats.len()).filter(|&place| self.places[place].is_none());
        // A seat that nobody has had goes first, so that one who has dropped out may find theirs again.
        let place = (self.seats.iter().position(|seat| seat.holder == holder))
            .or_else(|| vacant.min_by_key(|&place| self.seats[place].holder.is_some()))?;
        if let Some(old) = self.places[place].take() {
            context.counters.takeovers += 1;
            context.expelled.push((old.client, FarewellReason::Replaced, ""));
        }
        // After a takeover the avatar stays, and the room does not wait while its player catches up.
        let (has_avatar, mut join) = (self.seats[place].has_avatar, Box::new(join.clone()));
        Ticket::set_seat(&mut join, place as u8);
        self.reset(
            place,
            Seat { holder, has_avatar, join: (!has_avatar).then_some(join), ..Seat::default() },
        );
        Some(place)
    }

    /// Notes that the connection of `client`, which was at `place`, has ended.
    pub fn part(&mut self, place: usize, client: ClientIndex) {
        if self.places[place].take_if(|member| member.client == client).is_some() {
            self.vacate(place);
        }
    }

    /// Sends the member at `place` away.
    pub fn expel<G: Game>(
        &mut self,
        place: usize,
        reason: FarewellReason,
        text: &'static str,
        context: &mut RoomContext<G>,
    ) {
        if let Some(member) = self.places[place].take() {
            context.expelled.push((member.client, reason, text));
            self.vacate(place);
        }
    }

    fn vacate(&mut self, place: usize) {
        let Some(&Seat { holder, has_avatar, .. }) = self.seats.get(place) else { return };
        if has_avatar {
            self.leaving.set(place, true);
            self.turns_leaving[place] = 0;
        }
        self.reset(place, Seat { holder, ..Seat::default() });
    }

    fn reset(&mut self, place: usize, seat: Seat) {
        self.seats[place] = seat;
        self.asked.set(place, false);
        self.changed.set(place, true);
    }

    /// Gives the waiting members that are `chosen` the world after `tick`.
    pub fn start<G: Game>(
        &mut self,
        tick: Tick,
        state: Vec<u8>,
        chosen: impl Fn(usize, &Member) -> bool,
        context: &mut RoomContext<G>,
    ) {
        let members =
            self.places.iter_mut().enumerate().filter_map(|(place, it)| Some((place, it.as_mut()?)));
        let mut starting: Vec<_> = members
            .filter(|(place, member)| member.progress == Progress::Waiting && chosen(*place, member))
            .map(|(_, member)| member)
            .collect();
        let is_needed = tick > Tick(0) && starting.iter().any(|member| member.simulates);
        if is_needed && !(1..=MAX_STATE_BYTES).contains(&state.len()) {
            return self
                .refuse_the_waiting("the room's world is over 1 MiB, too large to join late", context);
        }
        starting.iter_mut().for_each(|member| (member.progress, member.acked) = (Progress::Loading, tick));
        context.counters.catch_ups += if is_needed { starting.len() as u64 } else { 0 };
        context.post(starting, &Note::Start(Saved { tick, state }));
    }

    pub fn refuse_the_waiting<G: Game>(&mut self, text: &'static str, context: &mut RoomContext<G>) {
        for place in 0..self.places.len() {
            if self.places[place].as_ref().is_some_and(|member| member.progress == Progress::Waiting) {
                context.counters.refused += 1;
                self.expel(place, FarewellReason::Refused, text, context);
            }
        }
    }
}
