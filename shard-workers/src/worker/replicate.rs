//! The third phase of a tick: snapshots for the clients that are due, written and sealed in the port's buffers.

use tickmesh_aoi::{Downstream, Terms, Welcome};
use tickmesh_pmd::{Packet, Port};
use tickmesh_sim::{Data, Game, Setup};
use tickmesh_wire::{ClientIndex, Delivery, FarewellReason, MAX_DATA_OVERHEAD_BYTES, MAX_DATAGRAM_BYTES};

use super::{Worker, transmit};
use crate::session::{Purpose, Session};
use crate::{Clock, Phase};

/// Snapshots between two polls of the port.
const BATCH: usize = 32;
/// How many sessions ahead their memory is asked for.
const AHEAD: usize = 4;
/// What encryption and acknowledgements usually add to a datagram.
const OVERHEAD_BYTES: usize = 25;
/// Below this budget a snapshot would be all headers, so it is withheld.
const LEAST_SNAPSHOT_BYTES: usize = 64;
/// A link's dropped messages are added up once in this many snapshots, since the counts are in cold memory.
const DROP_COUNT_PERIOD: u32 = 16;
/// Datagrams of messages alone that may follow one snapshot.
const MESSAGE_DATAGRAMS: usize = 16;
/// The game is told when a client's reliable backlog passes the upper, and again when it is under the lower.
const BACKLOG_BYTES: std::ops::Range<usize> = 16 * 1024..64 * 1024;

impl<G: Game, P: Port> Worker<G, P> {
    /// Lists this tick's clients in Morton order, so that neighbours find each other's updates in the cache.
    pub(super) fn list_due_sessions(&mut self) {
        let tick_hz = self.settings.genesis.setup.tick_hz;
        let place = self.region.shard.tick().0 % u64::from(tick_hz);
        let (shard, roster) = (&self.region.shard, &self.roster);
        let (is_due, list) =
            (|slot| roster.due_at(slot, place as u32, tick_hz.into()), &mut self.due_sessions);
        shard
            .grid()
            .points()
            .iter()
            .filter_map(|point| is_due(point.slot))
            .for_each(|index| list.push(index));
        if shard.grid().points().len() < shard.store().owned_count() + shard.store().ghost_count() {
            list.extend(roster.slots().filter(|&slot| !shard.store().is_placed(slot)).filter_map(is_due));
        }
    }

    /// Asks for one line of each page that the next batch will read. A prefetch holds the core up until its address
    /// is translated, and translations overlap only when they are this close together.
    #[inline(never)]
    fn warm_pages(&self) {
        let sessions = || {
            self.due_sessions.iter().rev().skip(AHEAD).take(BATCH).filter_map(|&index| self.roster.get(index))
        };
        sessions().for_each(|session| session.intent.prefetch_head());
        sessions().for_each(|session| session.link.prefetch());
        sessions().for_each(|session| session.view.prefetch_pages());
    }

    /// Asks for the memory of the sessions that are served next: first each session, then what it points to.
    #[inline]
    fn look_ahead(&self) {
        let ahead = |places: usize| self.roster.get(*self.due_sessions.iter().nth_back(places)?);
        ahead(AHEAD - 1).into_iter().for_each(Session::prefetch_for_serving);
        ahead(2)
            .filter(|session| self.roster.has_notes(session))
            .inspect(|session| session.link.prefetch_queues());
        if let Some((session, slot)) = ahead(1).and_then(|session| Some((session, session.slot()?))) {
            self.replicator.prefetch(&session.view, &self.region.shard, slot);
        }
        ahead(0)
            .filter(|session| self.roster.has_notes(session))
            .inspect(|session| session.link.prefetch_outbox());
    }

    /// Serves a batch of clients. Returns whether all have been served.
    pub(super) fn replicate_some(&mut self, clock: &impl Clock) -> bool {
        self.warm_pages();
        for place in 0..BATCH {
            let Some(index) = self.due_sessions.pop() else { break };
            self.look_ahead();
            // The second is timed in detail, as the first pays for the poll before it.
            if place == 1 {
                self.watch.lap_by_samples(clock);
            }
            self.serve(index, (place == 1).then_some(clock));
        }
        self.watch.lap_by_samples(clock);
        self.due_sessions.is_empty()
    }

    /// Answers a hello, once there is an avatar to tell of.
    pub(super) fn welcome(&mut self, index: ClientIndex) {
        // A client that is crossing has its avatar already.
        let is_crossing =
            |session: &Session<G>| session.passport.as_ref().is_some_and(|it| it.purpose == Purpose::Cross);
        let Some(session) =
            self.roster.get_mut(index).filter(|session| session.slot().is_some() || is_crossing(session))
        else {
            return;
        };
        let (now, setup) = (self.watch.now, Setup::clone(&self.settings.genesis.setup));
        self.scratch.clear();
        Welcome {
            setup,
            avatar: session.intent.avatar,
            tick: self.region.shard.tick(),
            pace: session.pacing.told(),
        }
        .pack(&mut self.scratch);
        transmit::control(&mut self.port, now, &mut session.link, &session.flow);
        let welcome = self.scratch.bytes();
        transmit::datagram(&mut self.port, now, &session.flow, |out| {
            Some(session.link.write_welcome(now, out, welcome))
        });
    }

    #[inline]
    fn serve(&mut self, index: ClientIndex, timed: Option<&impl Clock>) {
        self.roster.pass_notes(index);
        let (Some(session), now) = (self.roster.get_mut(index), self.watch.now) else { return };
        if session.link.timed_out(now)
            && !self.border.as_ref().is_some_and(|border| border.may_be_cut_off(session.link.last_heard()))
        {
            self.totals.counters.timeouts += 1;
            return self.end_session(index, Some((FarewellReason::ClientSilent, "")));
        }
        let terms = if session.playing { self.negotiate(index) } else { None };
        if let Some((terms, message_bytes)) = terms {
            self.send_snapshot(index, &terms, message_bytes, timed);
        } else if let Some(session) = self.roster.get_mut(index) {
            session.pacing.spend(transmit::control(&mut self.port, now, &mut session.link, &session.flow));
        }
        if let Some((slot, update_hz)) =
            self.roster.get(index).and_then(|it| Some((it.slot()?, it.pacing.update_hz)))
        {
            self.roster.set_update_hz(slot, update_hz);
        }
    }

    /// Works out what the snapshot may spend on entities, and on messages. `None` withholds it.
    #[inline]
    fn negotiate(&mut self, index: ClientIndex) -> Option<(Terms, usize)> {
        let (session, counters, now) =
            (self.roster.get_mut(index)?, &mut self.totals.counters, self.watch.now);
        let (link, pacing) = (&mut session.link, &mut session.pacing);
        let stats = link.stats();
        session.intent.credible_delay =
            pacing.credible_delay(&stats, session.interpolation, self.settings.genesis.setup.tick_hz);
        if let Some(pace) = pacing.adapt(now, (index, &stats), (&self.settings, &self.governor), counters) {
            self.scratch.clear();
            Downstream::<G>::write_pace(&pace, &mut self.scratch);
            if link.send_message(Delivery::Reliable, self.scratch.bytes()).is_err() {
                pacing.retell();
            }
        }
        session.intent.backlogged = link.reliable_backlog()
            > if session.intent.backlogged { BACKLOG_BYTES.start } else { BACKLOG_BYTES.end };

        let (mut budget, mut allowance, mut message_bytes) = (usize::MAX, usize::MAX, MAX_DATAGRAM_BYTES / 2);
        if let Some(earned) = pacing.earn() {
            if earned.available < LEAST_SNAPSHOT_BYTES.min(earned.per_snapshot).max(1) {
                counters.snapshots_choked += 1;
                pacing.choked = true;
                pacing.note_choke(true);
                return None;
            }
            // Messages may take a third, and afterwards whatever the entities leave.
            let body = earned.available.saturating_sub(OVERHEAD_BYTES);
            message_bytes = if link.has_messages_due(now) { message_bytes.min(body / 3) } else { 0 };
            (budget, allowance) =
                (body - message_bytes, earned.per_snapshot.saturating_sub(OVERHEAD_BYTES + message_bytes));
        }
        let terms = Terms {
            budget,
            allowance,
            update_hz: pacing.ring_hz(),
            rings: pacing.uses_rings(
                self.settings.detail,
                self.region.shard.rules().game.streaming().detail_rings,
                self.governor.thins(|| session.view.moving() >= self.settings.crowded_view),
            ),
            slowdown: self.governor.slowdown(),
            last_input: session.intent.inputs.last_applied(),
            input_margin: session.intent.inputs.take_margin(),
            choked: std::mem::take(&mut pacing.choked),
        };
        Some((terms, message_bytes))
    }

    #[inline]
    fn send_snapshot(
        &mut self,
        index: ClientIndex,
        terms: &Terms,
        message_bytes: usize,
        timed: Option<&impl Clock>,
    ) {
        let Some((slot, session)) =
            self.roster.get_mut(index).and_then(|session| Some((session.slot()?, session)))
        else {
            return;
        };
        let (shard, replicator, now) = (&self.region.shard, &mut self.replicator, self.watch.now);
        let mut lap = |phase| timed.into_iter().for_each(|clock| self.watch.sample(clock, phase));
        let (link, view) = (&mut session.link, &mut session.view);
        view.acknowledge(std::iter::from_fn(|| link.poll_acked().map(|sequence| sequence.0)));
        lap(Phase::Pack);
        replicator.refresh(view, shard, slot, terms);
        lap(Phase::Interest);
        let outcome = replicator.plan(view, shard, slot, terms);

        let mut message_bytes =
            message_bytes.min(MAX_DATAGRAM_BYTES - MAX_DATA_OVERHEAD_BYTES - replicator.least_room());
        while !replicator.is_written() {
            // Without a buffer the rest counts as lost on the way, which the next snapshot mends.
            let Some(mut packet) = self.port.allocate() else { break };
            let length = link.write_data(
                now,
                packet.payload_mut(),
                std::mem::take(&mut message_bytes),
                |sequence, out| {
                    let length = replicator.write(view, shard, slot, sequence.0, out);
                    lap(Phase::Pack);
                    length
                },
            );
            lap(Phase::Seal);
            self.port.send(now, packet, length, &session.flow);
            session.pacing.spend(length);
            lap(Phase::Send);
        }
        for _ in 0..MESSAGE_DATAGRAMS {
            let room = if terms.budget == usize::MAX { MAX_DATAGRAM_BYTES } else { session.pacing.left() };
            if room < LEAST_SNAPSHOT_BYTES || !link.has_messages_due(now) {
                break;
            }
            let write = |out: &mut [u8]| Some(link.write_data(now, out, room - OVERHEAD_BYTES, |_, _| 0));
            session.pacing.spend(transmit::datagram(&mut self.port, now, &session.flow, write).unwrap_or(0));
        }

        let counters = &mut self.totals.counters;
        counters.snapshots += 1;
        counters.visible += u64::from(outcome.visible);
        counters.updates_deferred += u64::from(outcome.deferred);
        session.visible = outcome.visible;
        session.pacing.note_view(outcome.visible, outcome.deferred > 0);
        if view.snapshots().is_multiple_of(DROP_COUNT_PERIOD) {
            session.count_message_drops(counters);
        }
        self.longest_wait = self.longest_wait.max(outcome.longest_wait);
    }
}
