//! The first phase of a tick: turning what sessions have received into commands, and stepping the shard.

use tickmesh_aoi::{Downstream, Upstream};
use tickmesh_pmd::Port;
use tickmesh_sim::engine::{
    Action, Command, Content, Owner, Pending, PendingChange, Rewind, Role, Shard, Slot,
};
use tickmesh_sim::{Audience, EntityId, Game, Tick};
use tickmesh_wire::bits::BitBuffer;
use tickmesh_wire::{ClientIndex, FarewellReason, Rates};

use super::exchange::Parcel;
use super::leavers::SETTLING_TICKS;
use super::{Desync, Worker, transmit};
use crate::abroad::Dispatch;
use crate::session::{Session, Standing};
use crate::{Clock, Counters, Settings};

/// Messages taken from one client in one tick. The rest wait, and in the end hold the client back.
const MESSAGES_PER_TICK: usize = 8;

/// The one way into the shard, so that the log holds exactly what was applied.
struct Intake<'a, G: Game> {
    shard: &'a mut Shard<G>,
    log: Option<&'a mut BitBuffer>,
    testified: &'a mut Vec<(ClientIndex, Desync<G::Entity>)>,
    ready: &'a mut Vec<(ClientIndex, u8)>,
}

impl<G: Game> Intake<'_, G> {
    #[inline]
    fn submit(&mut self, entity: EntityId, slot: Option<Slot>, action: Action<G>) {
        let command = Command { entity, action };
        if let Some(log) = &mut self.log {
            command.pack(*log);
            log.align();
        }
        match slot {
            Some(slot) => self.shard.command_at(slot, command.action),
            None => {
                assert!(self.shard.command(command).is_ok(), "a session's avatar is on the session's worker")
            }
        }
    }
}

impl<G: Game, P: Port> Worker<G, P> {
    pub(super) fn step(&mut self, clock: &impl Clock) {
        self.take_over_avatars();
        self.hold_newcomers();
        self.claim_avatars();
        self.submit_commands();
        self.submit_border(clock);
        self.submit_leaves();
        self.region.shard.step();
        let tick = self.region.shard.tick();
        self.leavers.note_effects(&self.region.shard.output().0.effects, tick);
        self.clear_border();
        self.seat_newcomers();
        self.kick_the_despawned();
        self.report_outgoing();
    }

    /// Reports the step's outbox items and spent tokens, so that they reach the log with its commands.
    fn report_outgoing(&mut self) {
        while let Some(token) = self.roster.spent_tokens.pop() {
            self.change_pending(PendingChange::Put(Pending::Token(token)));
            if self.border.is_some() {
                self.dispatch(Dispatch::TokenSpent(token));
            }
        }
        for place in 0..self.border.as_ref().map_or(0, |_| self.region.shard.output().0.outbox.len()) {
            let (source, _) = self.region.shard.output().0.outbox[place];
            self.dispatch(Dispatch::Persisted(source));
        }
        let report = self.report.as_mut().expect("a tick begins with a blank report");
        report.outbox.append(&mut self.region.shard.output().0.outbox);
    }

    fn change_pending(&mut self, change: PendingChange) {
        self.report.as_mut().expect("a tick begins with a blank report").pending.push(change);
    }

    /// Has the avatars leave whose effects have settled.
    fn submit_leaves(&mut self) {
        let within_node = (self.region.shard.tick() + 1).back(SETTLING_TICKS);
        let settled = self.border.as_ref().map_or(within_node, |border| border.settled.min(within_node));
        for avatar in self.leavers.due(&self.region.shard, settled) {
            self.submit(avatar, Action::Leave);
        }
    }

    fn begin_leave(&mut self, owner: Owner) {
        let tick = self.region.shard.tick() + 1;
        self.leavers.begin(owner, tick);
        self.tell_the_others(|| Parcel::Leaving(owner, tick));
    }

    /// Applies and logs one command, besides the sessions'.
    pub(super) fn submit(&mut self, entity: EntityId, action: Action<G>) {
        let log = self.report.as_mut().filter(|_| self.settings.journal.is_some()).map(|it| &mut it.commands);
        Intake { shard: &mut self.region.shard, log, testified: &mut self.testified, ready: &mut self.ready }
            .submit(entity, None, action);
    }

    fn submit_commands(&mut self) {
        self.leavers.unblock(self.reporter.progress.stored());
        let (settings, counters, tick) =
            (&*self.settings, &mut self.totals.counters, self.region.shard.tick());
        let log =
            self.report.as_mut().filter(|_| settings.journal.is_some()).map(|report| &mut report.commands);
        let mut intake = Intake {
            shard: &mut self.region.shard,
            log,
            testified: &mut self.testified,
            ready: &mut self.ready,
        };
        let avatars_stay = self.closing && settings.rejoin_grace.is_some_and(|grace| !grace.is_zero());
        let (mut staying, mut leaving) = (Vec::new(), Vec::new());
        for mut session in self.leaving.drain(..) {
            // What the client said last may have been acknowledged already, so the game must hear it.
            take_messages(&mut session, None, usize::MAX, &mut intake, settings, counters);
            let owners = if avatars_stay && !session.has_left { &mut staying } else { &mut leaving };
            owners.push(Owner { client_id: session.client_id, avatar: session.intent.avatar });
        }
        let deadline = if self.closing && !avatars_stay { Tick::NEVER } else { tick + 1 };
        for owner in self.unclaimed.due(deadline) {
            if intake.shard.store().find_owned(owner.avatar).is_some() {
                counters.avatars_abandoned += 1;
                leaving.push(owner);
            }
        }
        for &index in &self.arriving {
            let Some(session) = self.roster.get_mut(index) else { continue };
            if let Standing::Arriving { join, replaces: None } = &session.standing
                && tick >= session.joins_from
                && !self.leavers.blocks(join.client_id)
                && !self.closing
            {
                // A client is told its id, so the id must give away nothing of the world's seed.
                let cause = [tick.0, join.client_id, index.0.into()].map(u64::to_le_bytes);
                session.intent.avatar = EntityId(self.id_hasher.hash(cause.as_flattened()));
                intake.submit(session.intent.avatar, None, Action::Join(join.clone()));
                // What `join` spawns stands even if it refuses, so the token is spent either way.
                let token = session.token.take();
                self.roster.spent_tokens.extend(token);
            }
        }
        let longest = u64::from(settings.genesis.max_rewind_ms) * u64::from(settings.genesis.setup.tick_hz);
        let longest = Rewind((longest * u64::from(Rewind::PER_TICK) / 1000) as u16);
        self.roster.for_each_seated(|slot, session| {
            let (input, rewind) =
                session.intent.inputs.take(tick, session.intent.credible_delay, longest, counters).clone();
            intake.submit(session.intent.avatar, Some(slot), Action::Input(input, rewind));
            if session.intent.has_mail {
                take_messages(session, Some(slot), MESSAGES_PER_TICK, &mut intake, settings, counters);
            }
            if session.intent.told_backlogged != session.intent.backlogged {
                session.intent.told_backlogged = session.intent.backlogged;
                intake.submit(
                    session.intent.avatar,
                    Some(slot),
                    Action::Backlogged(session.intent.backlogged),
                );
            }
        });
        staying.into_iter().for_each(|owner| self.await_player(owner, Tick::NEVER));
        for owner in leaving {
            self.stop_awaiting(owner.avatar);
            self.begin_leave(owner);
        }
    }

    /// Gives each arriving session that replaces another the other's avatar, or sends it after it.
    fn take_over_avatars(&mut self) {
        for place in 0..self.arriving.len() {
            let index = self.arriving[place];
            let Some(session) = self.roster.get(index) else { continue };
            let Standing::Arriving { replaces: Some(old_index), .. } = session.standing else { continue };
            let old = self
                .roster
                .get(old_index)
                .filter(|old| old.client_id == session.client_id && old_index != index);
            match (old.map(Session::slot), self.addresses.owner(old_index.0)) {
                _ if old.is_some_and(|old| matches!(old.standing, Standing::Waiting | Standing::Parting)) => {
                    self.end_session(old_index, None)
                }
                (Some(Some(slot)), _) => self.transplant(old_index, index, slot),
                // The old session is itself still arriving, or on its way here.
                (Some(None), _) => {}
                (None, Some(owner))
                    if owner == self.me
                        && self.roster.get(old_index).is_none()
                        && !self.is_guest(old_index) => {}
                (None, Some(owner)) if owner != self.me => {
                    let session = self.roster.remove(index).expect("it was just seen");
                    self.send_session(owner, session);
                }
                (None, _) => {
                    let session = self.roster.get_mut(index).expect("it was just seen");
                    if let Standing::Arriving { replaces, .. } = &mut session.standing {
                        *replaces = None;
                    }
                    // The old session has ended. Within two exchanges, its worker says that its avatar is leaving.
                    session.joins_from = self.region.shard.tick() + 2;
                }
            }
            let is_done =
                |it: &Session<G>| !matches!(it.standing, Standing::Arriving { replaces: Some(_), .. });
            if self.roster.get(index).is_some_and(|session| session.has_left && is_done(session)) {
                self.end_session(index, None);
            }
        }
    }

    fn is_guest(&self, index: ClientIndex) -> bool {
        self.lobby.as_ref().is_some_and(|lobby| lobby.has_guest(index))
    }

    fn transplant(&mut self, old_index: ClientIndex, index: ClientIndex, slot: Slot) {
        let old = self.close_session(old_index, Some((FarewellReason::Replaced, "")));
        if let Some((old, session)) = old.zip(self.roster.get_mut(index)) {
            (session.intent.avatar, session.intent.told_backlogged) =
                (old.intent.avatar, old.intent.told_backlogged);
        }
        self.roster.seat(index, slot);
        self.totals.counters.takeovers += 1;
        self.welcome(index);
    }

    fn seat_newcomers(&mut self) {
        let mut arriving = std::mem::take(&mut self.arriving);
        arriving.retain(|&index| {
            let Some(session) = self.roster.get(index) else { return false };
            let Standing::Arriving { replaces, .. } = session.standing else { return false };
            if replaces.is_some() {
                return true;
            }
            if session.intent.avatar == EntityId::default() {
                return self.keep_newcomer_waiting(index);
            }
            let ((output, store), avatar) = (self.region.shard.output(), session.intent.avatar);
            if let Some(slot) = store.find(avatar) {
                if self.border.is_some() {
                    self.dispatch(Dispatch::Joined(Owner { client_id: session.client_id, avatar }));
                }
                self.roster.seat(index, slot);
                self.totals.counters.joins += 1;
                self.welcome(index);
            } else {
                let reason =
                    output.refusals.iter().find(|(id, _)| *id == avatar).map_or("", |(_, reason)| reason);
                self.totals.counters.refused += 1;
                self.end_session(index, Some((FarewellReason::Refused, reason)));
            }
            false
        });
        self.arriving = arriving;
        self.region.shard.output().0.refusals.clear();
    }

    /// Keeps a session alive whose account cannot join yet. Returns whether its client is still there.
    fn keep_newcomer_waiting(&mut self, index: ClientIndex) -> bool {
        let (session, now) = (self.roster.get_mut(index).expect("it was just seen"), self.watch.now);
        transmit::control(&mut self.port, now, &mut session.link, &session.flow);
        if !session.link.timed_out(now) {
            return true;
        }
        self.totals.counters.timeouts += 1;
        self.end_session(index, None);
        false
    }

    /// Counts the reliable messages of this step that were for the player of `avatar`, who is being removed.
    fn count_unheard(&mut self, avatar: EntityId) {
        for speech in
            self.region.shard.output().0.speech.iter().filter(|it| it.audience == Audience::Player(avatar))
        {
            if let Content::Reliable(message) = &speech.content {
                self.scratch.clear();
                Downstream::<G>::write_message(message, &mut self.scratch);
                self.totals.counters.message_bytes_abandoned += self.scratch.bytes().len() as u64;
            }
        }
    }

    fn kick_the_despawned(&mut self) {
        for place in 0..self.region.shard.store().removed().len() {
            let store = self.region.shard.store();
            let (slot, tick) = (store.removed()[place], self.region.shard.tick());
            let (avatar, session) = (store.record(slot).id, self.roster.at(slot));
            if store.record(slot).role == Role::Thing {
                continue;
            }
            let playing = session.and_then(|index| self.roster.get(index)).map(|it| it.client_id);
            if let Some(client_id) =
                playing.or(self.unclaimed.client_of(avatar)).or(self.leavers.client_of(avatar))
            {
                let owner = Owner { client_id, avatar };
                self.stop_awaiting(avatar);
                self.leavers.end(owner, tick);
                self.tell_the_others(|| Parcel::Left(owner, tick));
                self.change_pending(PendingChange::Put(Pending::Account(client_id)));
            }
            if let Some(index) = session {
                self.totals.counters.kicks += 1;
                self.count_unheard(avatar);
                self.close_session(index, Some((FarewellReason::Refused, "the game removed this player")));
            }
        }
    }
}

fn take_messages<G: Game>(
    session: &mut Session<G>,
    slot: Option<Slot>,
    most: usize,
    intake: &mut Intake<G>,
    settings: &Settings,
    counters: &mut Counters,
) {
    for _ in 0..most {
        let Some((_, bytes)) = session.link.poll_message() else { return session.intent.has_mail = false };
        match Upstream::<G>::read(bytes) {
            Ok(Upstream::Message(message)) => {
                counters.messages_received += 1;
                intake.submit(session.intent.avatar, slot, Action::Message(message));
            }
            Ok(Upstream::Rates(bytes_per_s, update_hz, command_hz)) => {
                session.wishes = Rates { bytes_per_s, update_hz, command_hz };
                session.pacing.grant(session.wishes, settings);
            }
            Ok(Upstream::Interest(interest)) => session.view.set_interest(interest),
            Ok(Upstream::Testimony(testimony)) => {
                match session.suspicion.close(session.client_id, *testimony) {
                    Some(desync) => intake.testified.push((session.index(), desync)),
                    None => counters.bad_payload += 1,
                }
            }
            Ok(Upstream::Ready(number)) if session.passport.is_some() => {
                intake.ready.push((session.index(), number))
            }
            Ok(Upstream::Ready(_)) | Err(_) => counters.bad_payload += 1,
        }
    }
}
