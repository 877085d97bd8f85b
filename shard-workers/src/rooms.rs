//! A worker's rooms, between their connections and the port.
//!
//! A turn is sent as soon as the input that completes it is opened, so relaying does not wait for a tick. The tick
//! is for all else: stalls, referees, newcomers, and repeating what has gone unacknowledged.

mod catch_up;
mod context;
mod members;
mod room;
mod turns;
mod vote;

use std::collections::HashMap;
use std::time::Duration;

use arrayvec::ArrayVec;
use siphasher::sip::SipHasher13;
use tickmesh_pmd::BURST;
use tickmesh_rooms::{Entry, Ticket, Upload, message_room};
use tickmesh_sim::engine::{Genesis, Rules};
use tickmesh_sim::schema::from_bytes;
use tickmesh_sim::{Game, Join, Random};
use tickmesh_wire::{ClientIndex, Delivery, FarewellReason};

use self::context::RoomContext;
pub use self::context::{Desync, RoomEvent, RoomSettings, StateDump};
use self::room::Room;
use crate::app::Env;
use crate::endpoint::{Accepted, Connection, Data, Endpoint, Event, Farewell};
use crate::exchange::Message;
use crate::{ClientState, Phase, RoomPlace, Settings};

/// Rooms that get their tick between two polls of the port. Fewer if they are refereed, which takes longer.
const BATCH: usize = 64;
/// The most datagrams that one member is sent at once.
const DATAGRAMS: usize = 8;
/// The silence after which a member that lacks no turn is sent a packet all the same.
const QUIET: Duration = Duration::from_millis(100);

/// A client's room, and its place among the members.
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
    context: RoomContext<G>,
    upload: Upload<G::Input>,
    /// The next slot to get this tick.
    cursor: usize,
    clients: u64,
    /// The silence after which unacknowledged turns are sent again.
    resend_after: Duration,
}

impl<G: Game> Rooms<G> {
    /// For the client indices under `indices`.
    pub fn new(settings: RoomSettings, rules: &Rules<G>, genesis: &Genesis, indices: usize) -> Self {
        Self {
            context: RoomContext::new(settings, rules, genesis),
            slots: Vec::new(),
            vacant: Vec::new(),
            by_id: HashMap::new(),
            places: vec![None; indices],
            upload: Upload::new(),
            cursor: 0,
            clients: 0,
            resend_after: Duration::from_millis(1_500) / genesis.setup.tick_hz.into(),
        }
    }

    /// Sends a new connection to the worker of its room. The one that it replaces may be in another room.
    pub fn accept(&mut self, accepted: Accepted, env: &mut Env<G>) {
        let (room, replaces) =
            (Ticket::read(&accepted.join.user_data).map_or(0, |it| it.room), accepted.replaces);
        let worker = Random::new(room).below(env.exchange.workers() as u32) as usize;
        env.send_connection(accepted.connection.index(), worker, Message::Member(Box::new(accepted)));
        // Behind the new connection, so that in its own room it finds its seat still taken, and keeps the avatar.
        if let Some((old, owner)) = replaces.and_then(|old| Some((old, env.endpoint.io.owner(old)?))) {
            env.exchange.send(owner, Message::Replaced(old));
        }
    }

    pub fn handle_message(&mut self, message: Message<G>, env: &mut Env<G>) {
        match message {
            Message::Member(accepted) => {
                let Accepted { connection, join, hello, .. } = *accepted;
                let index = env.endpoint.adopt(connection);
                match self.admit(index, hello.audit, &join, env) {
                    Ok(()) => self.welcome(index, env.endpoint),
                    Err(text) => self.close(index, Some((FarewellReason::Refused, text)), env),
                }
            }
            Message::Replaced(index) => self.context.expelled.push((index, FarewellReason::Replaced, "")),
            _ => unreachable!("the message is for the world, or for the worker"),
        }
        self.flush(env);
    }

    pub fn handle_burst(&mut self, events: ArrayVec<Event, BURST>, env: &mut Env<G>) {
        for event in events {
            match event {
                // An earlier event of the burst has ended the connection.
                event if event.client().is_none_or(|index| self.places[index.as_usize()].is_none()) => {}
                Event::Data(data) => self.take_upload(data, env),
                Event::Hello(index) => self.welcome(index, env.endpoint),
                Event::Disconnect(index) => {
                    env.counters.disconnects += 1;
                    self.close(index, None, env);
                }
                Event::Peer { .. } => unreachable!("a node of a mesh runs no rooms"),
            }
        }
    }

    /// Gives a batch of rooms their tick. Returns whether all have had it.
    pub fn serve_batch(&mut self, env: &mut Env<G>) -> bool {
        let batch = if self.context.settings.referee { BATCH / 16 } else { BATCH };
        let end = self.slots.len().min(self.cursor + batch);
        for slot in self.cursor..end {
            let Some(room) = &mut self.slots[slot] else { continue };
            let closed = room.turns.closed;
            if room.tick(&mut self.context) {
                let has_news = room.turns.closed > closed;
                self.serve(slot, has_news, env.endpoint);
            } else {
                self.by_id.remove(&room.id);
                self.slots[slot] = None;
                self.vacant.push(slot);
            }
        }
        self.cursor = if end == self.slots.len() { 0 } else { end };
        self.flush(env);
        env.endpoint.io.flush();
        env.lap(Phase::Step);
        self.cursor == 0
    }

    pub fn end_tick(&mut self, env: &mut Env<G>) {
        let report = env.control.report();
        report.rooms.append(&mut self.context.events);
        report.outbox.append(&mut self.context.outbox);
        report.totals.players = self.clients;
        env.counters.add(&std::mem::take(&mut self.context.counters));
    }

    pub fn close(&mut self, index: ClientIndex, farewell: Option<Farewell>, env: &mut Env<G>) {
        env.endpoint.close(index, farewell);
        if let Some(Place { slot, member }) = self.places[index.as_usize()].take() {
            self.clients -= 1;
            // A room that has expelled its last member may have closed already.
            self.slots[slot as usize].iter_mut().for_each(|room| room.members.part(member as usize, index));
        }
    }

    pub fn describe(&self, index: ClientIndex, client: ClientState) -> Option<ClientState> {
        let Place { slot, member } = self.places[index.as_usize()]?;
        let room = self.slots[slot as usize].as_ref()?;
        let place =
            RoomPlace { id: room.id, seats: room.seats(), place: member as usize, turn: room.turns.closed };
        Some(ClientState { room: Some(place), ..client })
    }

    fn admit(
        &mut self,
        index: ClientIndex,
        simulates: bool,
        join: &Join,
        env: &Env<G>,
    ) -> Result<(), &'static str> {
        let slot = self.find_or_open(join, env.settings, env.schedule.tick.0);
        let (slot, entry) = slot.inspect_err(|_| self.context.counters.room_unknown += 1)?;
        let Room { members, turns, .. } = self.slots[slot].as_mut().expect("a listed room is open");
        let member =
            members.admit(index, (entry, simulates), join, (turns.closed, turns.age), &mut self.context);
        let member = member.inspect_err(|_| self.context.counters.room_full += 1)?;
        self.places[index.as_usize()] = Some(Place { slot: slot as u32, member: member as u32 });
        self.clients += 1;
        self.context.counters.joins += 1;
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
        self.slots[slot] = Some(Room::open(&ticket, seed, &mut self.context));
        self.by_id.insert(ticket.room, slot);
        Ok((slot, ticket.entry))
    }

    fn welcome(&mut self, index: ClientIndex, endpoint: &mut Endpoint) {
        let Place { slot, member } = self.places[index.as_usize()].expect("the client is in a room");
        let room = self.slots[slot as usize].as_ref().expect("a room with a member is open");
        let welcome = room.welcome(member as usize, endpoint.connections[index].client_id, &self.context);
        endpoint.welcome(index, &welcome.write());
    }

    /// Takes a member's data packet, and relays the turns that it completes.
    fn take_upload(&mut self, Data { client, arrived, sequence, body }: Data, env: &mut Env<G>) {
        let Place { slot, member } = self.places[client.as_usize()].expect("the client is in a room");
        let room = self.slots[slot as usize].as_mut().expect("a room with a member is open");
        let (link, closed) = (&mut env.endpoint.connections[client].link, room.turns.closed);
        while let Some((_, message)) = link.poll_message() {
            match from_bytes(message) {
                Ok(saved) => room.take_saved(member as usize, saved, &mut self.context),
                Err(_) => env.counters.bad_payload += 1,
            }
        }
        if !body.is_empty() {
            if self.upload.read(body).is_ok() {
                link.acknowledge(sequence);
                room.take_upload(member as usize, &self.upload, arrived, &mut self.context);
            } else {
                env.counters.bad_payload += 1;
            }
        }
        if room.turns.closed > closed {
            self.serve(slot as usize, true, env.endpoint);
        }
        self.flush(env);
    }

    /// Queues the rooms' reliable messages, and closes the connections that the rooms have expelled.
    #[inline]
    fn flush(&mut self, env: &mut Env<G>) {
        self.queue_messages(env.endpoint);
        while let Some((index, reason, text)) = self.context.expelled.pop() {
            // A client can be expelled twice, or after it has disconnected.
            if env.endpoint.connections.get(index).is_some() {
                self.close(index, Some((reason, text)), env);
            }
        }
    }

    #[inline]
    fn queue_messages(&mut self, endpoint: &mut Endpoint) {
        for (index, message) in self.context.messages.drain(..) {
            if endpoint.connections[index].link.send_message(Delivery::Reliable, &message).is_err() {
                self.context.counters.kicks += 1;
                self.context.expelled.push((
                    index,
                    FarewellReason::TooSlow,
                    "its reliable messages piled up",
                ));
            }
        }
    }

    /// Sends a packet to each member of a room who is due one. With `has_news`, all are.
    #[inline]
    fn serve(&mut self, slot: usize, has_news: bool, endpoint: &mut Endpoint) {
        self.queue_messages(endpoint);
        let (Some(room), Endpoint { connections, io, .. }) = (&mut self.slots[slot], endpoint) else {
            return;
        };
        let now = io.now;
        let (closed, tick_hz, room_for_messages) =
            (room.turns.closed, self.context.tick_hz(), message_room::<G::Input>(room.seats()));
        for place in 0..room.members.places.len() {
            let Some(member) = &room.members.places[place] else { continue };
            let (mut wanted, silence) = (member.wants(), now.saturating_sub(member.sent));
            let patience = if wanted.is_some_and(|tick| tick <= closed) { self.resend_after } else { QUIET };
            let is_due = has_news || silence >= patience;
            if !is_due && !member.has_mail {
                continue;
            }
            let Connection { link, flow, .. } = &mut connections[member.client];
            if link.timed_out(now) {
                self.context.counters.timeouts += 1;
                room.members.expel(place, FarewellReason::TooSlow, "nothing came from it", &mut self.context);
                continue;
            }
            let mut sent = 0;
            while sent < DATAGRAMS
                && ((sent == 0 && is_due) || link.has_messages_due(now) || (sent > 0 && wanted.is_some()))
            {
                let first = wanted.take();
                let mut body = |_, out: &mut [u8]| {
                    let Some((length, next)) = first.map(|first| room.write(place, first, tick_hz, out))
                    else {
                        return 0;
                    };
                    wanted = Some(next).filter(|&next| next <= closed);
                    length
                };
                let budget = if first.is_some() { room_for_messages } else { usize::MAX };
                io.send(flow, |out| Some(link.write_data(now, out, budget, &mut body)));
                sent += 1;
            }
            self.context.counters.snapshots += u64::from(sent > 0);
            if let Some(member) = &mut room.members.places[place] {
                member.has_mail = link.reliable_backlog() > 0;
                member.sent = if sent > 0 { now } else { member.sent };
            }
        }
    }
}
