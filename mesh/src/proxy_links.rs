//! One worker's links to the workers of neighbouring nodes. They keep proxies current, and carry nothing else.
//!
//! An entity's id names one worker on each node, so all news of an entity from one node is on one reliable stream. A
//! link is made when it first has something to carry.

mod exports;
mod ghost;
mod neighbour;
mod proxies;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use tickmesh_bits::ones;
use tickmesh_pmd::Flow;
use tickmesh_shard_workers::MAX_WORKERS;
use tickmesh_shard_workers::mesh::{Connections, Instruction, MeshPartition, ProxyLinks};
use tickmesh_sim::engine::Shard;
use tickmesh_sim::{EntityId, Fixed, Game, Tick, Vec3};

use self::exports::Exports;
use self::neighbour::{Dialler, Neighbour};
use self::proxies::Proxies;
use crate::NodeId;
use crate::connection::Keys;
use crate::directory::Place;

/// Traffic is reported this many times a second.
const REPORT_HZ: u32 = 10;

/// Another node.
#[derive(Clone, Copy)]
pub struct PeerInfo {
    pub id: NodeId,
    pub address: SocketAddr,
    /// Zero until it has said.
    pub workers: usize,
}

/// The other nodes, by their indices among the peer links.
pub struct PeerList {
    pub partition: Arc<MeshPartition>,
    /// A bit for each that answers.
    pub open: u64,
    peers: Vec<Option<PeerInfo>>,
    /// For each of the partition's sets of ranges, each range's node as a bit.
    bits: Vec<Vec<u64>>,
}

impl PeerList {
    pub fn new(partition: &Arc<MeshPartition>, peers: Vec<Option<PeerInfo>>, open: u64) -> Self {
        let index = |node: &NodeId| peers.iter().position(|peer| peer.is_some_and(|peer| peer.id == *node));
        let bit = |node| index(node).map_or(0, |index| 1 << index);
        let bits = partition.all().map(|ranges| ranges.nodes().iter().map(bit).collect()).collect();
        Self { partition: Arc::clone(partition), open, peers, bits }
    }

    /// A bit for each node that must know of something at `position` that carries for `radius`.
    #[inline]
    pub fn watchers(&self, position: Option<Vec3>, radius: Fixed) -> u64 {
        let sets = self.partition.all().zip(&self.bits);
        sets.flat_map(|(ranges, bits)| ones(ranges.watchers(position, radius)).map(|place| bits[place]))
            .fold(0, |all, bit| all | bit)
    }
}

/// What the peer links tell a worker before its step.
pub enum Update {
    Peers(Arc<PeerList>),
    /// An entity has come, left or ended, in this generation.
    Moved(EntityId, u64, Place),
    /// A bit for each node that watches the entity from any distance.
    Subscribers(EntityId, u64),
}

/// What a worker tells the peer links in its step.
pub enum Report {
    /// The generation of a proxy and the node that keeps it current, if any does.
    Source(EntityId, Option<(u64, NodeId)>),
    /// The changes since the last such report.
    Traffic {
        node: NodeId,
        ghosts: isize,
        bytes: u64,
    },
    Malformed,
}

pub struct WorkerLinks {
    dialler: Dialler,
    tick_hz: u32,
    updates: Receiver<Update>,
    peer_list: Option<Arc<PeerList>>,
    /// By the same indices.
    neighbours: Vec<Option<Neighbour>>,
    exports: Exports,
    proxies: Proxies,
}

impl WorkerLinks {
    pub fn new(
        (worker, workers): (usize, usize),
        keys: Keys,
        tick_hz: u32,
        updates: Receiver<Update>,
        reports: Sender<Report>,
    ) -> Self {
        Self {
            dialler: Dialler { keys, worker: worker as u8, now: Duration::ZERO },
            tick_hz,
            updates,
            peer_list: None,
            neighbours: Vec::new(),
            exports: Exports::new(worker, workers),
            proxies: Proxies::new(reports),
        }
    }

    fn take_peers(&mut self, list: Arc<PeerList>) {
        self.neighbours.resize_with(list.peers.len(), || None);
        for (index, (neighbour, peer)) in self.neighbours.iter_mut().zip(&list.peers).enumerate() {
            if let Some(gone) = neighbour.take_if(|it| peer.is_none_or(|peer| peer.id != it.info.id)) {
                self.exports.forget_peer(index);
                self.proxies.forget_peer(&gone);
            }
            if let Some(peer) = *peer {
                neighbour.get_or_insert_with(|| Neighbour::new(peer)).info = peer;
            }
        }
        self.exports.review();
        self.peer_list = Some(list);
    }
}

impl Connections for WorkerLinks {
    fn handle_datagram(&mut self, now: Duration, flow: Flow, datagram: &mut [u8]) -> bool {
        let [_, worker, datagram @ ..] = datagram else { return false };
        let neighbour = self.neighbours.iter_mut().flatten().find(|it| it.info.address == flow.remote);
        neighbour.filter(|_| usize::from(*worker) < MAX_WORKERS).is_some_and(|neighbour| {
            neighbour.link(*worker, &mut self.dialler).connection.handle_datagram(now, flow, datagram)
        })
    }

    fn poll_transmit(&mut self, now: Duration, out: &mut [u8]) -> Option<(Flow, usize)> {
        let mut links = self.neighbours.iter_mut().flatten().flat_map(|it| &mut it.links);
        links.find_map(|link| link.connection.poll_transmit(now, out))
    }
}

impl<G: Game> ProxyLinks<G> for WorkerLinks {
    fn begin_tick(&mut self, now: Duration, tick: Tick, instructions: &mut Vec<Instruction<G>>) {
        self.dialler.now = now;
        self.proxies.advance(now);
        while let Ok(update) = self.updates.try_recv() {
            match update {
                Update::Peers(list) => self.take_peers(list),
                Update::Moved(id, generation, place) => self.proxies.note_move(id, generation, place),
                Update::Subscribers(id, nodes) => self.exports.set_subscribers(id, nodes),
            }
        }
        // What a neighbour has sent for a tick waits until this node has run that tick, so proxies move evenly.
        let early = tick..tick + u64::from(self.tick_hz);
        for neighbour in self.neighbours.iter_mut().flatten() {
            for link in &mut neighbour.links {
                self.proxies.read_from(neighbour.info.id, link, &early, instructions);
            }
            if tick.0.is_multiple_of((self.tick_hz / REPORT_HZ).max(1).into()) {
                neighbour.poll_traffic().into_iter().for_each(|report| self.proxies.report(report));
            }
        }
        self.proxies.fade(instructions);
    }

    fn end_tick(&mut self, shard: &Shard<G>) {
        let Some(list) = &self.peer_list else { return };
        self.exports.export(shard, list, &mut self.neighbours, &mut self.dialler);
        self.neighbours.iter_mut().flatten().flat_map(|it| &mut it.links).for_each(neighbour::Link::flush);
    }
}
