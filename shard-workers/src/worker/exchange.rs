//! The second phase of a tick: trading ghosts, handoffs and effects with every other worker.
//!
//! Each ring ends its tick with a mark. While a worker waits for marks or for room it keeps draining its own
//! rings, so no two can wait for each other, and nothing here is ever dropped.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_pmd::Port;
use tickmesh_rss::AddressTable;
use tickmesh_sim::engine::{Owner, Slot};
use tickmesh_sim::{EntityId, Game, Tick};
use tickmesh_wire::{ClientIndex, FarewellReason};

use super::roster::Roster;
use super::{Activity, Stage, Worker};
use crate::abroad::Decree;
use crate::rings::Rings;
use crate::session::{Session, Standing};
use crate::world::{Post, Transfer, workers_in};
use crate::{Clock, Phase};

/// Parcels that are looked at before the first of them is unwrapped.
const PREVIEW: usize = 32;

/// The end of one worker's traffic for a tick, and what all must agree on for the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    pub stop: bool,
    /// How many of an operator's errands every worker runs at the end of this tick.
    pub errands: u8,
    /// Whether this tick ends with a checkpoint that was asked for.
    pub checkpoint: bool,
    /// Whether a node that is stopping needs another tick for avatars to leave.
    pub has_leavers: bool,
    /// How far to put the schedule back.
    pub slip: Duration,
    /// How far to bring it forward.
    pub haste: Duration,
}

/// What crosses a ring of the exchange.
pub enum Parcel<G: Game> {
    World(Transfer<G>),
    /// A session: behind its avatar's handoff, or new.
    Session(Box<Session<G>>),
    /// A new session for a room, and whether its client runs the world.
    Entrant(Box<Session<G>>, bool),
    /// The client of this session in a room has connected anew.
    Replaced(ClientIndex),
    /// For the lobby: this session has ended.
    Released(ClientIndex),
    /// For the lobby: this session is now at that address.
    Moved(ClientIndex, SocketAddr),
    /// This avatar waits for its player, until that tick.
    Unclaimed(Owner, Tick),
    /// This avatar waits no longer.
    Claimed(EntityId),
    /// This avatar settles from that tick on, and then leaves.
    Leaving(Owner, Tick),
    /// This avatar has left in that tick.
    Left(Owner, Tick),
    Decree(Decree<G>),
    Mark(Mark),
}

struct Courier<'a, G: Game> {
    rings: &'a mut Rings<Parcel<G>>,
    roster: &'a mut Roster<G>,
    addresses: &'a AddressTable,
    sessions_sent: u64,
}

impl<G: Game> Post<G> for Courier<'_, G> {
    #[inline]
    fn send(&mut self, worker: usize, transfer: Transfer<G>) {
        self.rings.stream(worker, Parcel::World(transfer));
    }

    fn handed_off(&mut self, slot: Slot, worker: usize) {
        if let Some(session) = self.roster.at(slot).and_then(|index| self.roster.remove(index)) {
            self.addresses.set_owner(session.index().0, Some(worker));
            self.rings.stage(worker, Parcel::Session(session));
            self.sessions_sent += 1;
        }
    }

    fn session_work(&self, slot: Slot) -> u32 {
        // Two AEAD calls and the packets' way cost about as much as a hundred members of a view.
        let session = self.roster.at(slot).and_then(|index| self.roster.get(index));
        session.map_or(0, |session| (100 + session.visible) * session.pacing.update_hz / 300)
    }
}

impl<G: Game, P: Port> Worker<G, P> {
    pub(super) fn send_session(&mut self, worker: usize, session: Box<Session<G>>) {
        self.addresses.set_owner(session.index().0, Some(worker));
        self.exchange.stage(worker, Parcel::Session(session));
    }

    pub(super) fn begin_exchange(&mut self, mark: Mark) {
        let mut courier = Courier {
            rings: &mut self.exchange,
            roster: &mut self.roster,
            addresses: &self.addresses,
            sessions_sent: 0,
        };
        self.region.export(&mut courier, &mut self.totals.counters);
        self.totals.counters.session_handoffs += courier.sessions_sent;
        let workers = self.exchange.workers();
        (0..workers).for_each(|worker| self.exchange.stage(worker, Parcel::Mark(mark)));
        self.exchange.flush();
        (self.verdict, self.stage) = (Mark::default(), Stage::Exchanging(u64::MAX >> (64 - workers)));
    }

    pub(super) fn continue_exchange(&mut self, clock: &impl Clock, mut awaited: u64) -> Activity {
        let mut progressed = self.exchange.flush() > 0;
        for worker in workers_in(awaited) {
            while awaited & 1 << worker != 0
                && let count @ 1.. = self.warm_ghosts(worker)
            {
                progressed = true;
                if (0..count).any(|_| self.exchange.pop(worker).is_some_and(|parcel| self.unwrap(parcel))) {
                    awaited &= !(1 << worker);
                }
            }
        }
        self.stage = Stage::Exchanging(awaited);
        if awaited == 0 && !self.exchange.is_holding(|parcel| matches!(parcel, Parcel::Mark(_))) {
            self.finish_exchange(clock);
        } else if progressed {
            self.watch.lap(clock, Phase::Exchange);
        } else {
            return if self.exchange.has_lost_a_worker() { self.abort() } else { Activity::Waiting };
        }
        Activity::Busy
    }

    /// Finds the places of the next ghosts from `worker`, so that the waits for memory overlap. Returns how many
    /// parcels it looked at.
    #[inline]
    fn warm_ghosts(&mut self, worker: usize) -> usize {
        self.exchange.preview(worker, PREVIEW, |parcel| {
            if let Parcel::World(Transfer::Ghost(record)) = parcel {
                self.region.shard.store().prefetch_for_put(record.id);
            }
        })
    }

    /// Returns whether the parcel was its sender's mark.
    #[inline]
    fn unwrap(&mut self, parcel: Parcel<G>) -> bool {
        match (parcel, &mut self.lobby) {
            (Parcel::World(transfer), _) => self.region.import(transfer),
            (Parcel::Session(session), _) => self.take_in(session),
            (Parcel::Entrant(session, simulates), _) => self.enter_room(session, simulates),
            (Parcel::Replaced(index), _) => self.end_session(index, Some((FarewellReason::Replaced, ""))),
            (Parcel::Released(index), Some(lobby)) => {
                lobby.release(index, &self.addresses, &mut self.totals.counters)
            }
            (Parcel::Moved(index, to), Some(lobby)) => {
                lobby.relist(index, to, &self.addresses, &mut self.totals.counters)
            }
            (Parcel::Released(_) | Parcel::Moved(..), None) => unreachable!("these go to the first worker"),
            (Parcel::Unclaimed(owner, deadline), _) => self.unclaimed.insert(owner, deadline),
            (Parcel::Claimed(avatar), _) => _ = self.unclaimed.remove(avatar),
            (Parcel::Leaving(owner, tick), _) => self.leavers.begin(owner, tick),
            (Parcel::Left(owner, tick), _) => self.leavers.end(owner, tick),
            (Parcel::Decree(decree), _) => self.take_decree(decree),
            (Parcel::Mark(mark), _) => {
                self.verdict = Mark {
                    stop: self.verdict.stop | mark.stop,
                    errands: self.verdict.errands | mark.errands,
                    checkpoint: self.verdict.checkpoint | mark.checkpoint,
                    has_leavers: self.verdict.has_leavers | mark.has_leavers,
                    slip: self.verdict.slip.max(mark.slip),
                    haste: self.verdict.haste.max(mark.haste),
                };
                return true;
            }
        }
        false
    }

    fn take_in(&mut self, mut session: Box<Session<G>>) {
        if let Standing::Seated(slot) = &mut session.standing {
            *slot = self
                .region
                .shard
                .store()
                .find(session.intent.avatar)
                .expect("an avatar's handoff precedes its session");
            self.moved_in.push(session.index());
        } else if !self.arriving.contains(&session.index()) {
            self.arriving.push(session.index());
        }
        self.roster.insert(session);
    }

    fn finish_exchange(&mut self, clock: &impl Clock) {
        self.region.settle();
        self.conclude_border();
        for index in self.moved_in.drain(..) {
            if let Some(session) = self.roster.get_mut(index) {
                session.view.relocate(self.region.shard.store());
            }
        }
        self.watch.lap(clock, Phase::Exchange);
        self.stage = Stage::Replicating;
        self.unpark(clock);
        self.close_inquiries();
        self.deliver_speech();
        self.replicator.update(&self.region.shard);
        self.list_due_sessions();
        self.watch.lap(clock, Phase::Pack);
    }
}
