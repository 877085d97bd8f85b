//! Players on a node of a mesh: those who wait for an avatar, and those who go on to another node.
//!
//! A player crosses in five steps. The node invites the client, with a token. The client connects to the next node,
//! and waits there. It says that it is ready. The avatar departs, and the old session sends its last messages. The
//! avatar arrives, and the waiting session goes on from its last input.

use std::time::Duration;

use tickmesh_aoi::{Direction, Downstream, InputNumber};
use tickmesh_pmd::Port;
use tickmesh_sim::engine::Owner;
use tickmesh_sim::{Game, State};
use tickmesh_wire::{ClientIndex, Delivery, FarewellReason};

use super::border::Border;
use super::lobby::TOKEN_SPENT;
use super::{Worker, transmit};
use crate::Clock;
use crate::abroad::{Dispatch, Finding, NodeId, Seek};
use crate::session::{Passport, Purpose, Standing};

/// What a client that comes back by failover token is told, if no node has its avatar.
pub const AVATAR_GONE: &str = "the avatar is gone";

/// How long an invitation stands before the next is sent, and how long its token lasts.
const INVITATION: Duration = Duration::from_secs(6);
const INVITATION_TOKEN: Duration = Duration::from_secs(20);
/// The invitations that a client may leave unanswered. Its avatar then crosses without it.
const MOST_UNANSWERED: u8 = 2;
/// The time between a client's lifeboats, each of which lasts three times as long.
const LIFEBOAT: Duration = Duration::from_secs(30);
const SEEK_INTERVAL: Duration = Duration::from_millis(300);
/// How long a session waits for an avatar, by its purpose, and how long one may take to part.
const JOIN_WAIT: Duration = Duration::from_secs(15);
const CROSS_WAIT: Duration = Duration::from_secs(10);
const RETURN_WAIT: Duration = Duration::from_secs(35);
const PARTING_WAIT: Duration = Duration::from_secs(30);
/// Datagrams of messages that a parting session sends in one tick.
const PARTING_DATAGRAMS: usize = 8;

impl<G: Game, P: Port> Worker<G, P> {
    /// Has each new session wait on the first worker, until it is known where its avatar is.
    pub(super) fn hold_newcomers(&mut self) {
        for place in 0..self.border.as_ref().map_or(0, |_| self.arriving.len()) {
            let index = self.arriving[place];
            let Some(session) = self.roster.get_mut(index) else { continue };
            let Standing::Arriving { join, replaces: None } = &session.standing else { continue };
            let passport = session.passport.get_or_insert_with(|| Passport::new(Purpose::of(join)));
            if passport.is_cleared {
                continue;
            }
            if self.me != 0 {
                let session = self.roster.remove(index).expect("it was just seen");
                self.send_session(0, session);
                continue;
            }
            (passport.join, passport.since) = (Some(join.clone()), self.watch.now);
            session.standing = Standing::Waiting;
            self.border.iter_mut().for_each(|border| _ = border.waiting.insert(session.client_id, index));
            self.welcome(index);
        }
    }

    /// Takes the embassy's answer to a seek.
    pub(super) fn end_search(&mut self, border: &mut Border<G>, client_id: u64, finding: Finding) {
        let Some((index, passport)) = self.waiting(border, client_id) else { return };
        passport.is_known = finding != Finding::Nothing;
        match (finding, passport.purpose) {
            (Finding::Nothing, Purpose::Join | Purpose::Return) => self.stop_waiting(index, true),
            (Finding::TokenSpent, Purpose::Join) => {
                self.totals.counters.refused += 1;
                self.end_session(index, Some((FarewellReason::Refused, TOKEN_SPENT)));
            }
            _ => {}
        }
    }

    fn waiting(&mut self, border: &Border<G>, client_id: u64) -> Option<(ClientIndex, &mut Passport)> {
        let index = *border.waiting.get(&client_id)?;
        let session = self.roster.get_mut(index).filter(|it| it.client_id == client_id)?;
        Some((
            index,
            session.passport.as_deref_mut().filter(|_| matches!(session.standing, Standing::Waiting))?,
        ))
    }

    /// No avatar is coming. A session from the backend joins anew, if every node has denied having one.
    fn stop_waiting(&mut self, index: ClientIndex, is_denied: bool) {
        let Some(session) = self.roster.get_mut(index) else { return };
        let Some(passport) = &mut session.passport else { return };
        let refusal = match (passport.purpose, passport.is_known, passport.join.take()) {
            (Purpose::Join, false, Some(join)) if is_denied => {
                (session.standing, passport.is_cleared) = (Standing::Arriving { join, replaces: None }, true);
                return self.arriving.push(index);
            }
            (Purpose::Cross, ..) => "the avatar did not come",
            (_, true, _) => "the player is on another node, or is still being saved: try again",
            (Purpose::Join, ..) => "a node does not answer: try again",
            _ => AVATAR_GONE,
        };
        self.totals.counters.refused += 1;
        self.end_session(index, Some((FarewellReason::Refused, refusal)));
    }

    /// Seats the player of an avatar that has just arrived, or has it wait for them.
    pub(super) fn receive_avatar(&mut self, border: &mut Border<G>, owner: Owner, last_input: Option<u64>) {
        let (store, tick) = (self.region.shard.store(), self.region.shard.tick());
        let Some(slot) = store.find_owned(owner.avatar) else { return };
        let backlogged = store.record(slot).vitals.backlogged;
        let fits =
            |(_, passport): &(_, &mut Passport)| passport.purpose != Purpose::Cross || last_input.is_some();
        let Some((index, passport)) = self.waiting(border, owner.client_id).filter(fits) else {
            let grace = self.settings.rejoin_grace.unwrap_or_default().max(RETURN_WAIT);
            return self
                .await_player(owner, tick + (grace * self.settings.genesis.setup.tick_hz.into()).as_secs());
        };
        let (purpose, early_inputs) = (passport.purpose, std::mem::take(&mut passport.early_inputs));
        passport.join = None;
        self.roster.seat(index, slot);
        let (Some(session), counters) = (self.roster.get_mut(index), &mut self.totals.counters) else {
            return;
        };
        (session.intent.avatar, session.intent.told_backlogged) = (owner.avatar, backlogged);
        if let Some(number) = last_input.filter(|_| purpose == Purpose::Cross) {
            session.resume(InputNumber(number), &early_inputs, tick, counters);
        } else {
            counters.avatars_reclaimed += 1;
            self.welcome(index);
        }
    }

    /// Asks the client of a seated session to connect to `node`, unless it has just been asked.
    pub(super) fn invite(
        &mut self,
        border: &mut Border<G>,
        clock: &impl Clock,
        index: ClientIndex,
        node: NodeId,
    ) {
        let (Some(session), Some(frontier)) = (self.roster.get_mut(index), self.region.frontier()) else {
            return;
        };
        let (number, open) = session.passport.get_or_insert_with(|| Passport::new(Purpose::Join)).invitation;
        let stands = |(to, until)| self.watch.now < until && frontier.is_open(to, border.open);
        let Some(door) = frontier.door(node).filter(|_| session.playing && !open.is_some_and(stands)) else {
            return;
        };
        let passport = session.passport.as_mut().expect("it was just made");
        if open.is_some_and(|(to, _)| !frontier.is_open(to, border.open)) {
            // The client is not to blame for a node that has stopped answering.
            passport.unanswered = 0;
        }
        if passport.unanswered == MOST_UNANSWERED {
            // An avatar that stayed would meet nobody, and would hold a drain up.
            let avatar = session.intent.avatar;
            self.totals.counters.kicks += 1;
            self.close_session(
                index,
                Some((FarewellReason::Refused, "the client did not follow its avatar to the next node")),
            );
            return self.depart(border, avatar, node, None);
        }
        passport.unanswered += 1;
        let validity = (clock.unix_seconds(), INVITATION_TOKEN);
        let Some(token) = border.issuer.issue(session, Purpose::Cross, &[door], validity) else { return };
        let invitation = (number.wrapping_add(1), Some((node, self.watch.now + INVITATION)));
        session.passport.iter_mut().for_each(|passport| passport.invitation = invitation);
        self.direct(index, &Direction::Invitation(invitation.0, token));
    }

    /// Sends off the avatars whose clients have said in this tick that they are ready.
    pub(super) fn answer_the_ready(&mut self, border: &mut Border<G>) {
        while let Some((index, number)) = self.ready.pop() {
            let Some(session) = self.roster.get_mut(index).filter(|session| session.slot().is_some()) else {
                continue;
            };
            let invitation = session.passport.as_mut().filter(|passport| passport.invitation.0 == number);
            let node = invitation.and_then(|passport| passport.invitation.1.take()).map(|(node, _)| node);
            session
                .passport
                .iter_mut()
                .filter(|_| node.is_some())
                .for_each(|passport| passport.unanswered = 0);
            let avatar = session.intent.avatar;
            let is_open =
                |&node: &NodeId| self.region.frontier().is_some_and(|it| it.is_open(node, border.open));
            match node.filter(is_open).filter(|_| self.may_depart(border, avatar)) {
                Some(node) => self.depart(border, avatar, node, Some(index)),
                None => self.direct(index, &Direction::Stay(number)),
            }
        }
    }

    /// Parts a session from its avatar, which has departed. Returns the number of its last input applied.
    pub(super) fn see_off(&mut self, border: &mut Border<G>, index: ClientIndex) -> Option<u64> {
        let mut session = self.roster.remove(index)?;
        let last_input = session.intent.inputs.last_applied();
        (session.standing, session.has_left) = (Standing::Parting, true);
        session.passport.iter_mut().for_each(|passport| passport.since = self.watch.now);
        self.roster.insert(session);
        border.parting.push(index);
        self.direct(index, &Direction::Parted);
        Some(last_input.0)
    }

    fn direct(&mut self, index: ClientIndex, direction: &Direction) {
        self.scratch.clear();
        Downstream::<G>::write_direction(direction, &mut self.scratch);
        let send = |session: &mut crate::session::Session<G>| {
            session.link.send_message(Delivery::Reliable, self.scratch.bytes())
        };
        if let Some(Err(_)) = self.roster.get_mut(index).map(send) {
            self.overflowed.push(index);
        }
    }

    /// Serves the sessions that have no avatar, and once a second looks at each that has one.
    pub(super) fn tend_passports(&mut self, border: &mut Border<G>, clock: &impl Clock) {
        border.waiting.retain(|&client_id, &mut index| self.keep_waiting(client_id, index));
        border.parting.retain(|&index| self.keep_parting(index));
        let tick_hz = self.settings.genesis.setup.tick_hz;
        let first = (self.region.shard.tick().0 % u64::from(tick_hz)) as u32;
        let in_turn = (first..self.roster.end()).step_by(tick_hz.into()).map(ClientIndex);
        for index in std::mem::take(&mut self.roster.without_failover).into_iter().chain(in_turn) {
            let (Some(session), Some(frontier)) = (self.roster.get_mut(index), self.region.frontier()) else {
                continue;
            };
            let Some(slot) =
                session.slot().filter(|_| !border.departing.contains_key(&session.intent.avatar))
            else {
                continue;
            };
            let position = self.region.shard.store().record(slot).state.position();
            let (destination, doors) =
                (frontier.destination(position, border.open), frontier.doors_version());
            let lifeboat = &mut session.passport.get_or_insert_with(|| Passport::new(Purpose::Join)).lifeboat;
            if lifeboat.0 != doors || self.watch.now >= lifeboat.1 {
                *lifeboat = (doors, self.watch.now + LIFEBOAT);
                let (refuges, validity) =
                    (frontier.refuges(session.client_id), (clock.unix_seconds(), 3 * LIFEBOAT));
                if let Some(token) = border.issuer.issue(session, Purpose::Return, &refuges, validity) {
                    self.direct(index, &Direction::Lifeboat(token));
                }
            }
            let avatar = self.region.shard.store().record(slot).id;
            if let Ok(Some(node)) = destination
                && self.may_depart(border, avatar)
            {
                self.invite(border, clock, index, node);
            } else if let Some(passport) = self.roster.get_mut(index).and_then(|it| it.passport.as_mut()) {
                passport.unanswered = 0;
            }
        }
    }

    /// Returns whether the session still waits.
    fn keep_waiting(&mut self, client_id: u64, index: ClientIndex) -> bool {
        let now = self.watch.now;
        let Some(session) = self.roster.get_mut(index).filter(|it| it.client_id == client_id) else {
            return false;
        };
        let (Standing::Waiting, Some(passport)) = (&session.standing, &mut session.passport) else {
            return false;
        };
        transmit::control(&mut self.port, now, &mut session.link, &session.flow);
        let patience = match passport.purpose {
            Purpose::Join => JOIN_WAIT,
            Purpose::Cross => CROSS_WAIT,
            Purpose::Return => RETURN_WAIT,
        };
        if session.link.timed_out(now) {
            self.totals.counters.timeouts += 1;
            self.end_session(index, None);
        } else if now >= passport.since + patience {
            self.stop_waiting(index, false);
        } else if passport.purpose != Purpose::Cross && now >= passport.next_seek {
            passport.next_seek = now + SEEK_INTERVAL;
            let token = session.token.map(|token| token.fingerprint);
            self.dispatch(Dispatch::Seek(Seek { client_id, token }));
        }
        true
    }

    /// Returns whether the session is still parting.
    fn keep_parting(&mut self, index: ClientIndex) -> bool {
        let now = self.watch.now;
        let Some(session) = self.roster.get_mut(index) else { return false };
        let (Standing::Parting, Some(passport)) = (&session.standing, &session.passport) else {
            return false;
        };
        let link = &mut session.link;
        if link.reliable_backlog() == 0 || link.timed_out(now) || now >= passport.since + PARTING_WAIT {
            self.close_session(index, None);
            return false;
        }
        for _ in 0..PARTING_DATAGRAMS {
            if link.has_messages_due(now) {
                let write = |out: &mut [u8]| Some(link.write_data(now, out, usize::MAX, |_, _| 0));
                transmit::datagram(&mut self.port, now, &session.flow, write);
            }
        }
        transmit::control(&mut self.port, now, link, &session.flow);
        true
    }
}
