//! A worker's rooms, between their sessions and the port.
//!
//! A turn is sent as soon as the input that completes it is opened, so relaying does not wait for a tick. The tick
//! is for all else: stalls, referees, newcomers, and repeating what has gone unacknowledged.

use std::collections::HashMap;
use std::time::Duration;

use siphasher::sip::SipHasher13;
use tickmesh_pmd::Port;
use tickmesh_rooms::{Entry, Ticket, Upload, message_room};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::schema::from_bytes;
use tickmesh_sim::{Game, Join, Random};
use tickmesh_wire::{ClientIndex, Delivery, FarewellReason, Sequence};

use super::exchange::Parcel;
use super::roster::Roster;
use super::{Worker, transmit};
use crate::room::{Desk, Room};
use crate::session::{Session, Standing};
use crate::{Clock, Phase, RoomPlace, Settings};

/// Rooms that are tended between two polls of the port. Fewer if they are refereed, which takes longer.
const BATCH: usize = 64;
/// The most datagrams that one member is sent at once.
const DATAGRAMS: usize = 8;
/// The silence after which a member that lacks no turn is sent a packet all the same.
const QUIET: Duration = Duration::from_millis(100);

/// A session's room, and its place among the members.
#[derive(Clone, Copy)]
struct Place {
    slot: u32,
    member: u32,
}

pub struct Rooms<G: Game> {
    slots: Vec<Option<Room<G>>>,
    vacant: Vec<usize>,
    by_id: HashMap<u64, usize>,
    /// By client index.
    places: Vec<Option<Place>>,
    desk: Desk<G>,
    upload: Upload<G::Input>,
    /// The next slot to tend in this tick.
    cursor: usize,
    sessions: u64,
    /// The silence after which unacknowledged turns are sent again.
    resend_after: Duration,
}

impl<G: Game> Rooms<G> {
    /// `None` on a node that runs a shared world.
    pub fn new(settings: &Settings, rules: &Rules<G>, indices: usize) -> Option<Box<Self>> {
        Some(Box::new(Self {
            desk: Desk::new(settings.rooms?, rules, &settings.genesis),
            slots: Vec::new(),
            vacant: Vec::new(),
            by_id: HashMap::new(),
            places: vec![None; indices],
            upload: Upload::new(),
            cursor: 0,
            sessions: 0,
            resend_after: Duration::from_millis(1_500) / settings.genesis.setup.tick_hz.into(),
        }))
    }

    fn find(&mut self, index: ClientIndex) -> Option<(&mut Room<G>, usize, &mut Desk<G>)> {
        let Place { slot, member } = (*self.places.get(index.as_usize())?)?;
        Some((self.slots[slot as usize].as_mut()?, member as usize, &mut self.desk))
    }

    pub fn place_of(&self, index: ClientIndex) -> Option<RoomPlace> {
        let Place { slot, member } = (*self.places.get(index.as_usize())?)?;
        let room = self.slots[slot as usize].as_ref()?;
        Some(RoomPlace { id: room.id(), seats: room.seats(), place: member as usize, turn: room.closed() })
    }

    /// Notes that a session has ended.
    pub fn part(&mut self, index: ClientIndex) {
        if let Some((room, member, _)) = self.find(index) {
            room.part(member, index);
        }
        self.sessions -= u64::from(self.places[index.as_usize()].take().is_some());
    }

    fn admit(
        &mut self,
        (index, simulates): (ClientIndex, bool),
        join: &Join,
        settings: &Settings,
        tick: u64,
    ) -> Result<(), &'static str> {
        let slot = self.find_or_open(join, settings, tick);
        let (slot, entry) = slot.inspect_err(|_| self.desk.counters.room_unknown += 1)?;
        let room = self.slots[slot].as_mut().expect("a listed room is open");
        let member = room.admit(index, (entry, simulates), join, &mut self.desk);
        let member = member.inspect_err(|_| self.desk.counters.room_full += 1)?;
        self.places[index.as_usize()] = Some(Place { slot: slot as u32, member: member as u32 });
        self.sessions += 1;
        self.desk.counters.joins += 1;
        Ok(())
    }

    fn find_or_open(
        &mut self,
        join: &Join,
        settings: &Settings,
        tick: u64,
    ) -> Result<(usize, Entry), &'static str> {
        let ticket =
            Ticket::read(&join.user_data).ok_or("this server runs rooms, and the token names none")?;
        if let Some(&slot) = self.by_id.get(&ticket.room) {
            return Ok((slot, ticket.entry));
        }
        if ticket.entry != Entry::Open {
            return Err("there is no such room");
        }
        if u32::from(ticket.seats) > settings.genesis.setup.players {
            return Err("this server has no rooms of that many seats");
        }
        // Its clients are told a room's seed, so that must give away nothing of another's.
        let cause = [ticket.room, tick].map(u64::to_le_bytes);
        let seed = SipHasher13::new_with_keys(settings.genesis.seed, 0).hash(cause.as_flattened());
        let slot = self.vacant.pop().unwrap_or(self.slots.len());
        self.slots.resize_with(self.slots.len().max(slot + 1), || None);
        self.slots[slot] = Some(Room::open(&ticket, seed, &mut self.desk));
        self.by_id.insert(ticket.room, slot);
        Ok((slot, ticket.entry))
    }

    /// Queues the reliable messages that the rooms have written.
    #[inline]
    fn post_letters(&mut self, roster: &mut Roster<G>) {
        for (index, letter) in self.desk.letters.drain(..) {
            let Some(session) = roster.get_mut(index) else { continue };
            if session.link.send_message(Delivery::Reliable, &letter).is_err() {
                self.desk.counters.kicks += 1;
                self.desk.expelled.push((index, FarewellReason::TooSlow, "its reliable messages piled up"));
            }
        }
    }

    /// Sends a packet to each member of a room who is due one. With `has_news`, all are.
    #[inline]
    fn serve<P: Port>(
        &mut self,
        slot: usize,
        has_news: bool,
        roster: &mut Roster<G>,
        port: &mut P,
        now: Duration,
    ) {
        self.post_letters(roster);
        let Some(room) = &mut self.slots[slot] else { return };
        let (closed, tick_hz, room_for_messages) =
            (room.closed(), self.desk.tick_hz(), message_room::<G::Input>(room.seats()));
        for place in 0..room.members().len() {
            let Some(member) = &room.members()[place] else { continue };
            let (mut wanted, silence) = (member.wants(), now.saturating_sub(member.sent));
            let patience = if wanted.is_some_and(|tick| tick <= closed) { self.resend_after } else { QUIET };
            let is_due = has_news || silence >= patience;
            if !is_due && !member.has_mail {
                continue;
            }
            let Some(Session { link, flow, .. }) = roster.get_mut(member.client) else { continue };
            if link.timed_out(now) {
                self.desk.counters.timeouts += 1;
                room.expel(place, FarewellReason::TooSlow, "nothing came from it", &mut self.desk);
                continue;
            }
            let mut sent = 0;
            while sent < DATAGRAMS
                && ((sent == 0 && is_due) || link.has_messages_due(now) || (sent > 0 && wanted.is_some()))
            {
                let first = wanted.take();
                let body = |_, out: &mut [u8]| {
                    let Some((length, next)) = first.map(|first| room.write(place, first, tick_hz, out))
                    else {
                        return 0;
                    };
                    wanted = Some(next).filter(|&next| next <= closed);
                    length
                };
                let budget = if first.is_some() { room_for_messages } else { usize::MAX };
                transmit::datagram(port, now, flow, |out| Some(link.write_data(now, out, budget, body)));
                sent += 1;
            }
            self.desk.counters.snapshots += u64::from(sent > 0);
            if let Some(member) = &mut room.members()[place] {
                member.has_mail = link.reliable_backlog() > 0;
                member.sent = if sent > 0 { now } else { member.sent };
            }
        }
    }
}

impl<G: Game, P: Port> Worker<G, P> {
    /// Sends a new session to the worker of its room. The one that it `replaces` may be in another room.
    pub(super) fn send_to_room(&mut self, mut session: Box<Session<G>>, simulates: bool) {
        let Standing::Arriving { join, replaces } = &mut session.standing else { return };
        let (room, replaces) = (Ticket::read(&join.user_data).map_or(0, |it| it.room), replaces.take());
        let worker = Random::new(room).below(self.exchange.workers() as u32) as usize;
        self.addresses.set_owner(session.index().0, Some(worker));
        self.exchange.stage(worker, Parcel::Entrant(session, simulates));
        // Behind the new session, so that in its own room it finds its seat still taken, and keeps the avatar.
        if let Some((old, owner)) = replaces.and_then(|old| Some((old, self.addresses.owner(old.0)?))) {
            self.exchange.stage(owner, Parcel::Replaced(old));
        }
    }

    /// Puts a session that has come to this worker into its room, or turns it away.
    pub(super) fn enter_room(&mut self, session: Box<Session<G>>, simulates: bool) {
        let (Some(rooms), Standing::Arriving { join, .. }) = (&mut self.rooms, &session.standing) else {
            return;
        };
        let (index, tick) = (session.index(), self.region.shard.tick().0);
        let outcome = rooms.admit((index, simulates), join, &self.settings, tick);
        self.roster.insert(session);
        rooms.post_letters(&mut self.roster);
        match outcome {
            Ok(()) => self.welcome_to_room(index),
            Err(text) => self.end_session(index, Some((FarewellReason::Refused, text))),
        }
        self.end_the_expelled();
    }

    pub(super) fn welcome_to_room(&mut self, index: ClientIndex) {
        let place = self.rooms.as_mut().and_then(|rooms| rooms.find(index));
        let (Some((room, member, desk)), Some(Session { link, flow, .. })) =
            (place, self.roster.get_mut(index))
        else {
            return;
        };
        let (now, welcome) = (self.watch.now, room.welcome(member, desk).write());
        transmit::datagram(&mut self.port, now, flow, |out| Some(link.write_welcome(now, out, &welcome)));
    }

    /// Takes the body of a data packet, and relays the turns that it completes.
    pub(super) fn take_upload(
        &mut self,
        index: ClientIndex,
        arrived: Duration,
        sequence: Sequence,
        body: &[u8],
    ) {
        let (Some(rooms), Some(Session { link, .. })) =
            (self.rooms.as_deref_mut(), self.roster.get_mut(index))
        else {
            return;
        };
        let Some(Place { slot, member }) = rooms.places[index.as_usize()] else { return };
        let (slot, member, desk) = (slot as usize, member as usize, &mut rooms.desk);
        let Some(room) = &mut rooms.slots[slot] else { return };
        let closed = room.closed();
        while let Some((_, message)) = link.poll_message() {
            match from_bytes(message) {
                Ok(saved) => room.take_saved(member, saved, desk),
                Err(_) => desk.counters.bad_payload += 1,
            }
        }
        if !body.is_empty() {
            if rooms.upload.read(body).is_ok() {
                link.acknowledge(sequence);
                room.take_upload(member, &rooms.upload, arrived, desk);
            } else {
                desk.counters.bad_payload += 1;
            }
        }
        if room.closed() > closed {
            rooms.serve(slot, true, &mut self.roster, &mut self.port, self.watch.now);
        }
        rooms.post_letters(&mut self.roster);
        self.end_the_expelled();
    }

    /// Tends a batch of rooms. Returns whether all have been tended in this tick.
    #[inline]
    pub(super) fn tend_rooms(&mut self, clock: &impl Clock) -> bool {
        let Some(rooms) = self.rooms.as_deref_mut() else { return true };
        let batch = if rooms.desk.settings.referee { BATCH / 16 } else { BATCH };
        let end = rooms.slots.len().min(rooms.cursor + batch);
        for slot in rooms.cursor..end {
            let Some(room) = &mut rooms.slots[slot] else { continue };
            let closed = room.closed();
            if room.tend(&mut rooms.desk) {
                let has_news = room.closed() > closed;
                rooms.serve(slot, has_news, &mut self.roster, &mut self.port, self.watch.now);
            } else {
                rooms.by_id.remove(&room.id());
                rooms.slots[slot] = None;
                rooms.vacant.push(slot);
            }
        }
        let is_done = end == rooms.slots.len();
        rooms.cursor = if is_done { 0 } else { end };
        if let Some(report) = self.report.as_mut().filter(|_| is_done) {
            report.rooms.append(&mut rooms.desk.events);
            report.outbox.append(&mut rooms.desk.outbox);
            self.totals.counters.add(&std::mem::take(&mut rooms.desk.counters));
        }
        self.end_the_expelled();
        self.port.flush(self.watch.now);
        self.watch.lap(clock, Phase::Step);
        is_done
    }

    /// The sessions that are in rooms.
    pub(super) fn room_sessions(&self) -> u64 {
        self.rooms.as_ref().map_or(0, |rooms| rooms.sessions)
    }

    #[inline]
    fn end_the_expelled(&mut self) {
        while let Some((index, reason, text)) =
            self.rooms.as_mut().and_then(|rooms| rooms.desk.expelled.pop())
        {
            self.end_session(index, Some((reason, text)));
        }
    }
}
