//! The peer links' side of the workers' proxy links: what those are told before a step, and what they report.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use tickmesh_shard_workers::mesh::{Broadcast, Instruction, proxy_worker};
use tickmesh_sim::engine::IdMap;
use tickmesh_sim::{EntityId, Game};

use super::MeshState;
use crate::NodeId;
use crate::connection::Keys;
use crate::proxy_links::{PeerInfo, PeerList, Report, Update, WorkerLinks};

pub struct Proxies {
    pub peer_list: Option<Arc<PeerList>>,
    /// Each proxy's generation, and the node that keeps it current.
    sources: IdMap<(u64, NodeId)>,
    /// The entities that other nodes watch from any distance, each with those nodes' indices.
    subscribers: IdMap<u64>,
    workers: Vec<Sender<Update>>,
    reports: (Sender<Report>, Receiver<Report>),
}

impl Proxies {
    pub fn new() -> Self {
        let (peer_list, sources, subscribers, workers) = Default::default();
        Self { peer_list, sources, subscribers, workers, reports: channel() }
    }

    /// The links of the next of so many `workers`.
    pub fn add_worker(&mut self, workers: usize, keys: Keys, tick_hz: u32) -> WorkerLinks {
        let (sender, updates) = channel();
        self.workers.push(sender);
        WorkerLinks::new((self.workers.len() - 1, workers), keys, tick_hz, updates, self.reports.0.clone())
    }

    pub fn workers(&self) -> u8 {
        self.workers.len() as u8
    }

    pub fn count(&self) -> usize {
        self.sources.len()
    }

    /// The node that keeps a proxy current, and the generation that it has.
    pub fn source(&self, id: EntityId) -> Option<(u64, NodeId)> {
        self.sources.get(&id).copied()
    }

    fn tell_worker_of(&self, id: EntityId, update: Update) {
        // A receiver is dropped only with its worker.
        _ = self.workers[proxy_worker(id, self.workers.len())].send(update);
    }

    /// Notes whether the node at `index` watches the entity `id`.
    pub fn subscribe<G: Game>(
        &mut self,
        mesh: &mut MeshState<G>,
        index: usize,
        id: EntityId,
        is_watched: bool,
    ) {
        let before = self.subscribers.remove(&id).unwrap_or(0);
        let after = before & !(1 << index) | u64::from(is_watched) << index;
        self.subscribers.extend((after != 0).then_some((id, after)));
        if (before == 0) != (after == 0) {
            mesh.instructions.push(Instruction::Broadcast(Broadcast::Watch(id, after != 0)));
        }
        self.tell_worker_of(id, Update::Subscribers(id, after));
    }

    /// The node that had `index` has gone.
    pub fn forget_peer<G: Game>(&mut self, mesh: &mut MeshState<G>, index: usize) {
        let mut watched: Vec<_> = self.subscribers.keys().copied().collect();
        watched.sort_unstable();
        watched.into_iter().for_each(|id| self.subscribe(mesh, index, id, false));
    }

    /// Before the workers step, tells them of the peers and of the entities that have changed node.
    pub fn update_workers<G: Game>(&mut self, mesh: &mut MeshState<G>) {
        let Some(topology) = &mesh.topology else { return };
        let open =
            mesh.peers.indexed_mut().fold(0, |open, (index, peer)| open | u64::from(peer.is_open) << index);
        if !self
            .peer_list
            .as_ref()
            .is_some_and(|it| it.open == open && Arc::ptr_eq(&it.partition, &topology.partition))
        {
            let info = |index| {
                let peer = mesh.peers.get(index)?;
                Some(PeerInfo { id: peer.id, address: peer.address, workers: peer.heartbeat.workers.into() })
            };
            let peers = (0..mesh.peers.indices()).map(info).collect();
            let list = self.peer_list.insert(Arc::new(PeerList::new(&topology.partition, peers, open)));
            self.workers.iter().for_each(|worker| _ = worker.send(Update::Peers(Arc::clone(list))));
        }
        for (id, generation, place) in mesh.directory.moves.drain(..) {
            self.tell_worker_of(id, Update::Moved(id, generation, place));
        }
    }

    /// After the barrier, takes what the workers have reported in their steps.
    pub fn take_reports<G: Game>(&mut self, mesh: &mut MeshState<G>) {
        for report in self.reports.1.try_iter() {
            match report {
                Report::Source(id, Some(source)) => _ = self.sources.insert(id, source),
                Report::Source(id, None) => _ = self.sources.remove(&id),
                Report::Traffic { node, ghosts, bytes } => {
                    if let Some(peer) = mesh.peers.find_mut(node) {
                        peer.ghosts = peer.ghosts.saturating_add_signed(ghosts);
                        peer.proxy_bytes += bytes;
                    }
                }
                Report::Malformed => mesh.status.malformed += 1,
            }
        }
    }
}
