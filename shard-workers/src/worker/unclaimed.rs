//! Avatars that wait for their players, as after a restart.
//!
//! Every worker holds the whole table, and whoever owns an avatar tells the others of a change to its entry. So a
//! handoff cannot carry an avatar past the session that is looking for it, and a newcomer need not look at all.

use std::collections::{BTreeMap, BTreeSet};

use tickmesh_pmd::Port;
use tickmesh_sim::engine::Owner;
use tickmesh_sim::{EntityId, Game, Tick};

use super::Worker;
use super::exchange::Parcel;
use crate::session::Standing;

#[derive(Default)]
pub struct Unclaimed {
    /// Each one's client, and the tick in which it leaves.
    by_avatar: BTreeMap<EntityId, (u64, Tick)>,
    by_client: BTreeSet<(u64, EntityId)>,
    by_deadline: BTreeSet<(Tick, EntityId)>,
}

impl Unclaimed {
    pub fn insert(&mut self, Owner { client_id, avatar }: Owner, deadline: Tick) {
        self.remove(avatar);
        self.by_avatar.insert(avatar, (client_id, deadline));
        self.by_client.insert((client_id, avatar));
        self.by_deadline.insert((deadline, avatar));
    }

    /// Returns whether it was listed.
    pub fn remove(&mut self, avatar: EntityId) -> bool {
        let Some((client_id, deadline)) = self.by_avatar.remove(&avatar) else { return false };
        self.by_client.remove(&(client_id, avatar));
        self.by_deadline.remove(&(deadline, avatar))
    }

    /// The avatars whose deadline is `tick` or earlier.
    pub fn due(&self, tick: Tick) -> impl Iterator<Item = Owner> {
        let due = self.by_deadline.iter().take_while(move |(deadline, _)| *deadline <= tick);
        due.map(|&(_, avatar)| Owner { client_id: self.by_avatar[&avatar].0, avatar })
    }

    pub fn client_of(&self, avatar: EntityId) -> Option<u64> {
        self.by_avatar.get(&avatar).map(|&(client_id, _)| client_id)
    }

    pub fn owners(&self) -> impl Iterator<Item = Owner> {
        self.by_client.iter().map(|&(client_id, avatar)| Owner { client_id, avatar })
    }

    pub fn waiting(&self) -> usize {
        self.by_avatar.len()
    }

    pub fn avatar_of(&self, client_id: u64) -> Option<EntityId> {
        let mut own = self.by_client.range((client_id, EntityId(0))..=(client_id, EntityId(u64::MAX)));
        own.next().map(|&(_, avatar)| avatar)
    }
}

impl<G: Game, P: Port> Worker<G, P> {
    /// Keeps an avatar for the next session of its client, or has it leave in the tick `deadline`.
    ///
    /// This worker must own the avatar, and no session may have it. The others know after the next exchange.
    pub(super) fn await_player(&mut self, owner: Owner, deadline: Tick) {
        debug_assert!(self.region.shard.store().find_owned(owner.avatar).is_some());
        self.unclaimed.insert(owner, deadline);
        self.tell_the_others(|| Parcel::Unclaimed(owner, deadline));
    }

    /// Takes an avatar off every worker's table, if it is on it.
    pub(super) fn stop_awaiting(&mut self, avatar: EntityId) {
        if self.unclaimed.remove(avatar) {
            self.tell_the_others(|| Parcel::Claimed(avatar));
        }
    }

    pub(super) fn tell_the_others(&mut self, parcel: impl Fn() -> Parcel<G>) {
        for worker in (0..self.exchange.workers()).filter(|&worker| worker != self.me) {
            self.exchange.stage(worker, parcel());
        }
    }

    /// Gives each arriving session the avatar that waits for it, or sends it on to look at the next worker.
    pub(super) fn claim_avatars(&mut self) {
        for place in 0..self.arriving.len() {
            let index = self.arriving[place];
            let Some(session) = self.roster.get_mut(index) else { continue };
            let Standing::Arriving { replaces: None, .. } = session.standing else { continue };
            let Some(avatar) = self.unclaimed.avatar_of(session.client_id) else { continue };
            let store = self.region.shard.store();
            if let Some(slot) = store.find_owned(avatar) {
                session.intent.avatar = avatar;
                session.intent.told_backlogged = store.record(slot).vitals.backlogged;
                self.stop_awaiting(avatar);
                self.roster.seat(index, slot);
                self.totals.counters.avatars_reclaimed += 1;
                self.welcome(index);
            } else if let Some(session) = self.roster.remove(index) {
                self.send_session((self.me + 1) % self.exchange.workers(), session);
            }
        }
    }
}
