//! Asking every node for the receipts of a posted command, so that the mesh applies the command once.
//!
//! A node logs a command's first receipt in the step that follows its search. If two nodes search at once, at least one
//! sees the other's query or receipt. Of two that see each other's queries, the node with the lower id goes on.

use std::collections::BTreeMap;
use std::time::Duration;

use tickmesh_shard_workers::POST_TIMEOUT;
use tickmesh_shard_workers::mesh::{Lookup, ReceiptQuery, Receipts};
use tickmesh_sim::engine::Receipt;
use tickmesh_sim::{EntityId, Game};

use super::MeshState;
use super::item::{Item, Note};
use super::players::Players;
use crate::NodeId;

struct Search {
    serial: u64,
    query: ReceiptQuery,
    began: Duration,
    awaited: Vec<NodeId>,
    /// The cluster map's epoch, unless a failed node was yet to be restored.
    epoch: Option<u64>,
    found: Lookup,
}

#[derive(Default)]
pub struct ReceiptSearches {
    searches: BTreeMap<EntityId, Search>,
    serial: u64,
}

impl ReceiptSearches {
    /// Begins a search, unless that command has one, or some node could not answer.
    pub fn ask_all<G: Game>(&mut self, mesh: &mut MeshState<G>, players: &Players, query: ReceiptQuery) {
        if self.searches.contains_key(&query.id) || mesh.peers.iter().any(|peer| !peer.is_open) {
            return;
        }
        self.serial += 1;
        let (serial, began, epoch) = (self.serial, mesh.now, mesh.steady_epoch());
        mesh.peers.iter_mut().for_each(|peer| peer.answer(&Item::Note(Note::ReceiptQuery { serial, query })));
        let awaited = mesh.peers.iter().map(|peer| peer.id).collect();
        let found =
            Lookup { avatar: query.client_id.and_then(|it| players.avatar_of(it)), ..Lookup::default() };
        self.searches.insert(query.id, Search { serial, query, began, awaited, epoch, found });
    }

    pub fn answer<G: Game>(
        &mut self,
        mesh: &mut MeshState<G>,
        (players, receipts): (&Players, &Receipts),
        asker: NodeId,
        (serial, ReceiptQuery { id, client_id, .. }): (u64, ReceiptQuery),
    ) {
        let avatar = client_id.and_then(|it| players.avatar_of(it));
        let mut lookup = Lookup { receipt: receipts.get(id), avatar, is_partial: false };
        if let Some(own) = self.searches.get_mut(&id) {
            let loser = if mesh.me < asker { &mut lookup } else { &mut own.found };
            loser.is_partial = true;
        }
        let note = Note::ReceiptAnswer { serial, id, lookup, epoch: mesh.steady_epoch() };
        mesh.peers.find_mut(asker).expect("the query has come from this peer").answer(&Item::Note(note));
    }

    pub fn take_answer(
        &mut self,
        from: NodeId,
        (serial, id): (u64, EntityId),
        answer: Lookup,
        epoch: Option<u64>,
    ) {
        let Some(search) = self.searches.get_mut(&id).filter(|it| it.serial == serial) else { return };
        search.awaited.retain(|&node| node != from);
        let Lookup { receipt, avatar, is_partial } = &mut search.found;
        *receipt = receipt.take().into_iter().chain(answer.receipt).reduce(Receipt::merge);
        *avatar = avatar.or(answer.avatar);
        *is_partial |= answer.is_partial || epoch != search.epoch;
    }

    /// Ends the searches that every node has answered. Call it only once this tick's queries have all been answered.
    pub fn finish<G: Game>(&mut self, mesh: &MeshState<G>, lookups: &mut BTreeMap<EntityId, Lookup>) {
        let epoch = mesh.steady_epoch();
        // A failed node whose log cannot be read may have had any key.
        let has_unreadable = mesh.topology.as_ref().is_some_and(|it| !it.failed.is_empty());
        for (id, mut search) in self.searches.extract_if(.., |_, search| search.awaited.is_empty()) {
            search.found.is_partial |=
                epoch.is_none() || epoch != search.epoch || (has_unreadable && search.query.is_keyed);
            lookups.insert(id, search.found);
        }
        // A caller that still waits has the search begin anew.
        self.searches.retain(|_, search| search.epoch == epoch && mesh.now < search.began + POST_TIMEOUT);
    }
}
