//! What must be true of a mesh after every tick, whatever has failed. Each function is one checker.

use std::collections::BTreeSet;

use tickmesh_client::{Client, Ended, Status};
use tickmesh_shard_workers::AVATAR_GONE;
use tickmesh_sim::engine::{IdMap, Owner};
use tickmesh_sim::{EntityId, Game};

use super::database::Database;

#[derive(Default)]
pub(super) struct Checkers {
    /// The node of each entity.
    nodes: IdMap<usize>,
    /// The avatars whose players have been told that they are gone.
    declared_gone: BTreeSet<EntityId>,
}

impl Checkers {
    /// Takes the `entities` of the nodes that are up, each with its node. Fails with what is wrong.
    pub fn check<'a, G: Game>(
        &mut self,
        entities: impl Iterator<Item = (usize, EntityId)>,
        mut owners: Vec<Owner>,
        clients: impl Iterator<Item = &'a Client<G>>,
        database: &Database<G>,
    ) -> Result<(), String> {
        self.one_owner_for_each_entity(entities)?;
        owners.retain(|owner| self.nodes.contains_key(&owner.avatar));
        if let Some(client_id) = account_with_two_avatars(owners) {
            return Err(format!("client {client_id} has two avatars"));
        }
        self.no_avatar_is_denied(clients)?;
        items_keep_their_ids_and_order(database)
    }

    fn one_owner_for_each_entity(
        &mut self,
        entities: impl Iterator<Item = (usize, EntityId)>,
    ) -> Result<(), String> {
        self.nodes.clear();
        for (node, id) in entities {
            if let Some(other) = self.nodes.insert(id, node) {
                return Err(format!("nodes {other} and {node} both own {id}"));
            }
        }
        Ok(())
    }

    /// An avatar that is restored later counts too.
    fn no_avatar_is_denied<'a, G: Game>(
        &mut self,
        clients: impl Iterator<Item = &'a Client<G>>,
    ) -> Result<(), String> {
        let is_denied = |client: &&Client<G>| matches!(client.status(), Status::Ended(Ended::Farewell { text, .. }) if text == AVATAR_GONE);
        self.declared_gone.extend(clients.filter(is_denied).filter_map(Client::avatar_id));
        match self.declared_gone.iter().find(|avatar| self.nodes.contains_key(avatar)) {
            Some(avatar) => {
                Err(format!("the avatar {avatar} exists, and its player was told that it is gone"))
            }
            None => Ok(()),
        }
    }
}

pub(super) fn account_with_two_avatars(mut owners: Vec<Owner>) -> Option<u64> {
    owners.sort_unstable_by_key(|owner| owner.client_id);
    let differ = |[one, other]: &&[Owner; 2]| one.client_id == other.client_id && one.avatar != other.avatar;
    owners.array_windows().find(differ).map(|[one, _]| one.client_id)
}

fn items_keep_their_ids_and_order<G: Game>(database: &Database<G>) -> Result<(), String> {
    match (database.conflict, database.overtaken) {
        (Some(id), _) => Err(format!("two outbox items have the id {id}")),
        (_, Some(id)) => Err(format!("the outbox item {id} was stored after a later one of its entity")),
        _ => Ok(()),
    }
}
