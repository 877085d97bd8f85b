//! The sessions that one worker owns, found by client index or by their avatar's slot.

use tickmesh_pmd::Port;
use tickmesh_sim::Game;
use tickmesh_sim::engine::{Slot, SpentToken};
use tickmesh_wire::cache::prefetch;
use tickmesh_wire::{ClientIndex, Delivery, FarewellReason};

use super::exchange::Parcel;
use super::overheard::{Note, Overheard};
use super::{Worker, transmit};
use crate::session::{Purpose, Session, Standing};

const NOBODY: ClientIndex = ClientIndex(u32::MAX);
/// How many sessions ahead a pass over all of them asks for memory.
const LOOKAHEAD: usize = 16;

/// Who has the avatar in a slot. With it, finding who is due a snapshot touches no session.
#[derive(Clone, Copy, Debug)]
struct Seat {
    index: ClientIndex,
    update_hz: u32,
}

const EMPTY: Seat = Seat { index: NOBODY, update_hz: 0 };

pub struct Roster<G: Game> {
    sessions: Vec<Option<Box<Session<G>>>>,
    /// By slot of the store.
    seats: Vec<Seat>,
    seated: usize,
    /// Above every client index that has been here.
    end: u32,
    overheard: Overheard,
    /// Overheard messages that links have taken, and the worker has yet to count.
    messages_passed: u64,
    /// The tokens of the sessions that have got an avatar in this step.
    pub spent_tokens: Vec<SpentToken>,
    /// On a node of a mesh, those of them whose clients have no failover token yet.
    pub without_failover: Vec<ClientIndex>,
}

impl<G: Game> Roster<G> {
    pub fn new(indices: usize, capacity: usize) -> Self {
        Self {
            sessions: (0..indices).map(|_| None).collect(),
            seats: Vec::with_capacity(capacity),
            seated: 0,
            end: 0,
            overheard: Overheard::new(capacity),
            messages_passed: 0,
            spent_tokens: Vec::new(),
            without_failover: Vec::new(),
        }
    }

    /// Above every client index.
    pub fn capacity(&self) -> usize {
        self.sessions.len()
    }

    pub fn end(&self) -> u32 {
        self.end
    }

    pub fn seated(&self) -> usize {
        self.seated
    }

    #[inline]
    pub fn get(&self, index: ClientIndex) -> Option<&Session<G>> {
        self.sessions.get(index.as_usize())?.as_deref()
    }

    #[inline]
    pub fn get_mut(&mut self, index: ClientIndex) -> Option<&mut Session<G>> {
        self.sessions.get_mut(index.as_usize())?.as_deref_mut()
    }

    /// Starts loading the pointer to a session.
    #[inline]
    pub fn prefetch_entry(&self, index: ClientIndex) {
        self.sessions.get(index.as_usize()).into_iter().for_each(prefetch);
    }

    /// The session whose avatar is in `slot`.
    #[inline]
    pub fn at(&self, slot: Slot) -> Option<ClientIndex> {
        self.seats.get(slot.index()).map(|seat| seat.index).filter(|&index| index != NOBODY)
    }

    /// The session whose avatar is in `slot`, if it is due a snapshot in the tick at `place` in its second.
    /// Client indices spread the sessions over the ticks of their interval.
    #[inline]
    pub fn due_at(&self, slot: Slot, place: u32, tick_hz: u32) -> Option<ClientIndex> {
        let &Seat { index, update_hz } = self.seats.get(slot.index()).filter(|seat| seat.index != NOBODY)?;
        ((place + index.0) * update_hz % tick_hz < update_hz).then_some(index)
    }

    /// Notes the rate at which the session in `slot` is now served.
    #[inline]
    pub fn set_update_hz(&mut self, slot: Slot, update_hz: u32) {
        self.seats[slot.index()].update_hz = update_hz;
    }

    /// The slots of all avatars.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        (0..).map(Slot).zip(&self.seats).filter(|(_, seat)| seat.index != NOBODY).map(|(slot, _)| slot)
    }

    /// Calls `visit` with each session that has an avatar, in order of slot.
    #[inline]
    pub fn for_each_seated(&mut self, mut visit: impl FnMut(Slot, &mut Session<G>)) {
        for (slot, seat) in (0..).map(Slot).zip(&self.seats) {
            self.seats.get(slot.index() + 2 * LOOKAHEAD).inspect(|latest| self.prefetch_entry(latest.index));
            if let Some(later) =
                self.seats.get(slot.index() + LOOKAHEAD).and_then(|later| self.get(later.index))
            {
                later.intent.prefetch_head();
            }
            if let Some(soon) =
                self.seats.get(slot.index() + LOOKAHEAD / 2).and_then(|soon| self.get(soon.index))
            {
                soon.intent.inputs.prefetch_next();
            }
            if let Some(Some(session)) = self.sessions.get_mut(seat.index.as_usize()) {
                visit(slot, session);
            }
        }
    }

    /// Keeps an unreliable message, for [`Roster::address`] to name its listeners.
    pub fn store_note(&mut self, message: &[u8]) -> Note {
        if !self.overheard.has_room(message.len(), self.seated) {
            self.overheard.turn_over(|slot, message| {
                let session = self.sessions[self.seats[slot.index()].index.as_usize()].as_mut();
                self.messages_passed +=
                    u64::from(pass(session.expect("a session leaves with its notes"), message));
            });
        }
        self.overheard.store(message, self.seats.len())
    }

    /// Has the session in `slot`, if there is one, send the last note with its next snapshot.
    #[inline]
    pub fn address(&mut self, note: Note, slot: Slot) {
        if self.at(slot).is_some() {
            self.overheard.address(note, slot);
        }
    }

    #[inline]
    pub fn has_notes(&self, session: &Session<G>) -> bool {
        session.slot().is_some_and(|slot| self.overheard.has_any(slot))
    }

    /// Moves a session's notes into its link.
    #[inline]
    pub fn pass_notes(&mut self, index: ClientIndex) {
        let Some(Some(session)) = self.sessions.get_mut(index.as_usize()) else { return };
        if let Some(slot) = session.slot() {
            self.overheard.take(slot, |message| self.messages_passed += u64::from(pass(session, message)));
        }
    }

    pub fn take_messages_passed(&mut self) -> u64 {
        std::mem::take(&mut self.messages_passed)
    }

    pub fn indices(&self) -> impl Iterator<Item = ClientIndex> {
        self.sessions.iter().flatten().map(|session| session.index())
    }

    pub fn insert(&mut self, session: Box<Session<G>>) {
        if let Some(slot) = session.slot() {
            if self.seats.len() <= slot.index() {
                self.seats.resize(slot.index() + 1, EMPTY);
            }
            self.seats[slot.index()] = Seat { index: session.index(), update_hz: session.pacing.update_hz };
            self.seated += 1;
        }
        let index = session.index().as_usize();
        self.end = self.end.max(index as u32 + 1);
        self.sessions[index] = Some(session);
    }

    pub fn remove(&mut self, index: ClientIndex) -> Option<Box<Session<G>>> {
        self.pass_notes(index);
        let session = self.sessions.get_mut(index.as_usize())?.take()?;
        if let Some(slot) = session.slot() {
            self.seats[slot.index()] = EMPTY;
            self.seated -= 1;
        }
        Some(session)
    }

    /// Gives an arriving session the avatar in `slot`.
    pub fn seat(&mut self, index: ClientIndex, slot: Slot) {
        if let Some(mut session) = self.remove(index) {
            session.standing = Standing::Seated(slot);
            self.spent_tokens.extend(session.token.take());
            if session.passport.as_ref().is_some_and(|it| it.purpose == Purpose::Join) {
                self.without_failover.push(index);
            }
            self.insert(session);
        }
    }
}

/// The link counts what it has no room for.
#[inline]
fn pass<G: Game>(session: &mut Session<G>, message: &[u8]) -> bool {
    session.link.send_message(Delivery::Unreliable, message).is_ok()
}

impl<G: Game, P: Port> Worker<G, P> {
    /// Ends a session, with a `farewell` if its client may be listening. Its avatar leaves in the next step.
    pub(super) fn end_session(&mut self, index: ClientIndex, farewell: Option<(FarewellReason, &str)>) {
        if let Some(session) = self.close_session(index, farewell).filter(|session| session.slot().is_some())
        {
            self.leaving.push(session);
        }
    }

    /// Ends a session, and leaves its avatar to the caller.
    pub(super) fn close_session(
        &mut self,
        index: ClientIndex,
        farewell: Option<(FarewellReason, &str)>,
    ) -> Option<Box<Session<G>>> {
        let mut session = self.roster.remove(index)?;
        self.rooms.iter_mut().for_each(|rooms| rooms.part(index));
        if let Some((reason, text)) = farewell {
            transmit::farewell(
                &mut self.port,
                self.watch.now,
                &mut session.link,
                &session.flow,
                reason,
                text,
            );
        }
        session.count_message_drops(&mut self.totals.counters);
        self.totals.counters.message_bytes_abandoned += session.link.reliable_backlog() as u64;
        self.addresses.set_owner(index.0, None);
        self.exchange.stage(0, Parcel::Released(index));
        Some(session)
    }
}
