//! Avatars that wait for their players, as after a restart, and bodies that outlive their sessions.

use std::collections::{BTreeMap, BTreeSet};

use tickmesh_sim::engine::Owner;
use tickmesh_sim::{EntityId, Tick};
use tickmesh_wire::Reservations;

/// The deadline of a body, which stays for as long as the game says, and keeps no place on the server for its player.
pub const WITHOUT_DEADLINE: Tick = Tick(u64::MAX - 1);

#[derive(Default)]
pub struct Unclaimed {
    /// Each one's client, and the tick in which it leaves.
    by_avatar: BTreeMap<EntityId, (u64, Tick)>,
    by_client: BTreeSet<(u64, EntityId)>,
    by_deadline: BTreeSet<(Tick, EntityId)>,
    /// Those of `by_client` that are no bodies.
    reserved: BTreeSet<(u64, EntityId)>,
}

impl Unclaimed {
    pub fn insert(&mut self, Owner { client_id, avatar }: Owner, deadline: Tick) {
        self.remove(avatar);
        self.by_avatar.insert(avatar, (client_id, deadline));
        self.by_client.insert((client_id, avatar));
        self.by_deadline.insert((deadline, avatar));
        self.reserved.extend((deadline != WITHOUT_DEADLINE).then_some((client_id, avatar)));
    }

    pub fn remove(&mut self, avatar: EntityId) {
        if let Some((client_id, deadline)) = self.by_avatar.remove(&avatar) {
            self.by_client.remove(&(client_id, avatar));
            self.by_deadline.remove(&(deadline, avatar));
            self.reserved.remove(&(client_id, avatar));
        }
    }

    /// The avatars whose deadline is `tick` or earlier.
    pub fn due(&self, tick: Tick) -> impl Iterator<Item = Owner> {
        let due = self.by_deadline.iter().take_while(move |(deadline, _)| *deadline <= tick);
        due.map(|&(_, avatar)| Owner { client_id: self.by_avatar[&avatar].0, avatar })
    }

    #[inline]
    pub fn has_bodies(&self) -> bool {
        self.reserved.len() < self.by_avatar.len()
    }

    /// Whose `avatar` is, if it is a body.
    pub fn body(&self, avatar: EntityId) -> Option<Owner> {
        let &(client_id, WITHOUT_DEADLINE) = self.by_avatar.get(&avatar)? else { return None };
        Some(Owner { client_id, avatar })
    }

    pub fn client_of(&self, avatar: EntityId) -> Option<u64> {
        self.by_avatar.get(&avatar).map(|&(client_id, _)| client_id)
    }

    pub fn owners(&self) -> impl Iterator<Item = Owner> {
        self.by_client.iter().map(|&(client_id, avatar)| Owner { client_id, avatar })
    }

    pub fn avatar_of(&self, client_id: u64) -> Option<EntityId> {
        let mut own = self.by_client.range((client_id, EntityId(0))..=(client_id, EntityId(u64::MAX)));
        own.next().map(|&(_, avatar)| avatar)
    }
}

impl Reservations for Unclaimed {
    fn total(&self) -> usize {
        self.reserved.len()
    }

    fn count(&self, test: &dyn Fn(u64) -> bool) -> usize {
        self.reserved.iter().filter(|&&(client_id, _)| test(client_id)).count()
    }

    fn contains(&self, client_id: u64) -> bool {
        self.avatar_of(client_id).is_some_and(|avatar| self.body(avatar).is_none())
    }
}
