//! What every part of the peer links reads and writes.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tickmesh_shard_workers::mesh::{Instruction, MeshPartition};
use tickmesh_sim::engine::{Pending, PendingChange};
use tickmesh_sim::{EntityId, Game, Tick};

use super::item::Transfer;
use super::peer::Peers;
use crate::directory::{EntityDirectory, Place};
use crate::{NodeId, Status};

/// The cluster map, as the peer links need it.
pub struct Topology {
    pub epoch: u64,
    pub nodes: Vec<(NodeId, SocketAddr)>,
    pub failed: Vec<NodeId>,
    /// Those of them whose logs are not known to be unreadable.
    pub restorable: Vec<NodeId>,
    /// Whether this node is draining, and has lost its range.
    pub is_leaving: bool,
    /// The node that may evict this one before its lease has run out.
    pub monitor: Option<NodeId>,
    pub partition: Arc<MeshPartition>,
}

pub struct MeshState<G: Game> {
    pub me: NodeId,
    pub now: Duration,
    /// The tick in whose step the `instructions` will be carried out.
    pub tick: Tick,
    pub topology: Option<Topology>,
    pub peers: Peers<G>,
    pub directory: EntityDirectory,
    /// Entities and effects sent to nodes that failed before they confirmed them.
    pub orphans: BTreeMap<NodeId, Vec<Transfer<G>>>,
    pub instructions: Vec<Instruction<G>>,
    /// This tick's changes to the pending table.
    pub changes: Vec<PendingChange>,
    /// Whether something else waits for this tick to be on the disk.
    pub wants_sync: bool,
    /// Whether this node is leaving, and owns nothing.
    pub is_vacant: bool,
    pub status: Status,
}

impl<G: Game> MeshState<G> {
    pub fn new(me: NodeId, now: Duration) -> Self {
        let (tick, topology, peers, directory, orphans, instructions, changes, wants_sync, status) =
            Default::default();
        Self {
            me,
            now,
            tick,
            topology,
            peers,
            directory,
            orphans,
            instructions,
            changes,
            wants_sync,
            is_vacant: false,
            status,
        }
    }

    /// Whether entities of failed nodes are about to be restored.
    pub fn is_restoring(&self) -> bool {
        self.steady_epoch().is_none()
    }

    /// The cluster map's epoch, unless a restore is under way. A search is whole only if every node had the same.
    pub fn steady_epoch(&self) -> Option<u64> {
        self.topology.as_ref().filter(|it| it.restorable.is_empty()).map(|it| it.epoch)
    }

    /// Whether no recovery round is due or likely, so that the directory may forget what one would ask about.
    pub fn is_calm(&self) -> bool {
        self.topology.as_ref().is_some_and(|topology| topology.failed.is_empty())
            && self.peers.iter().all(|peer| peer.is_open && !peer.heartbeat.is_in_doubt)
    }

    /// What this node has sent to others, and must hold until they confirm it.
    pub fn unconfirmed(&self) -> impl Iterator<Item = &Transfer<G>> {
        self.peers.iter().flat_map(|peer| &peer.held).map(|(_, transfer)| transfer)
    }

    /// Notes, in the log too, that every copy of `id` below `generation` is stale.
    pub fn leave_tombstone(&mut self, id: EntityId, generation: u64) {
        self.directory.note(id, generation, Place::Ended);
        self.changes.push(PendingChange::Put(Pending::Tombstone { id, generation }));
    }
}
