//! Entities near a border: ours as ghosts for other nodes, and theirs as proxies here.
//!
//! The stream is reliable, so a ghost is sent as the bytes of its packed state that differ from the last sent.

use std::collections::VecDeque;
use std::time::Duration;

use tickmesh_bits::{BitBuffer, BitReader, BitSink, Malformed, ones};
use tickmesh_shard_workers::mesh::{Broadcast, Instruction, MeshPartition, exit_radius};
use tickmesh_sim::engine::{Action, Command, IdMap, Record, Role, Shard, Slot};
use tickmesh_sim::schema::from_bytes;
use tickmesh_sim::{Data, EntityId, Fixed, Game, State, Vec3};

use super::MeshState;
use super::directory::Place;
use super::item::GhostNews;
use super::peer::{Peer, Peers};
use crate::NodeId;

/// How long a proxy outlasts its owner's word that it has passed the entity on, for the next owner to speak of it.
const FADE: Duration = Duration::from_millis(250);

pub struct Ghost<E> {
    id: EntityId,
    generation: u64,
    role: Role,
    state: E,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Node(NodeId),
    /// It goes at this time, unless a node speaks of it.
    Fading(Duration),
}

#[derive(Default)]
pub struct Proxies {
    /// Each proxy's generation, and who keeps it current.
    proxies: IdMap<(u64, Source)>,
    fading: VecDeque<(Duration, EntityId)>,
    /// By slot of the first worker's store, which is also the handle: the indices of the nodes that have a ghost of it.
    holders: Vec<u64>,
    /// For each of the frontier's sets of ranges, each range's node as a bit.
    indices: Vec<Vec<u64>>,
    /// The indices for which every slot must be looked at.
    behind: u64,
    /// The entities that other nodes watch from any distance, each with those nodes' indices.
    subscribers: IdMap<u64>,
    /// Those whose subscribers have changed in this tick.
    resubscribed: Vec<EntityId>,
    old: BitBuffer,
    new: BitBuffer,
    patched: Vec<u8>,
}

fn repack<'a>(state: &impl Data, buffer: &'a mut BitBuffer) -> &'a [u8] {
    buffer.clear();
    state.pack(buffer);
    buffer.bytes()
}

/// For each eight bytes: whether any differs; if so a mask of them, and those bytes.
fn write_difference(old: &[u8], new: &[u8], out: &mut impl BitSink) {
    for (old, new) in old.chunks(8).zip(new.chunks(8)) {
        let mask = old.iter().zip(new).rev().fold(0, |mask, (old, new)| mask << 1 | u64::from(old != new));
        out.put_bool(mask != 0);
        if mask != 0 {
            out.put(mask, 8);
            ones(mask).for_each(|place| out.put(new[place].into(), 8));
        }
    }
}

fn read_difference(bytes: &mut [u8], input: &mut BitReader) -> Result<(), Malformed> {
    for group in bytes.chunks_mut(8) {
        let mask = if input.take_bool()? { input.take(8)? } else { 0 };
        for place in ones(mask) {
            *group.get_mut(place).ok_or(Malformed)? = input.take(8)? as u8;
        }
    }
    Ok(())
}

impl Proxies {
    pub fn count(&self) -> usize {
        self.proxies.len()
    }

    /// The node that keeps a proxy current, and the generation that it has.
    pub fn source(&self, id: EntityId) -> Option<(u64, NodeId)> {
        let &(generation, Source::Node(node)) = self.proxies.get(&id)? else { return None };
        Some((generation, node))
    }

    pub fn follow_topology<G: Game>(&mut self, partition: &MeshPartition, peers: &Peers<G>) {
        let index = |&node: &NodeId| peers.index(node).map_or(0, |index| 1 << index);
        self.indices = partition.all().map(|ranges| ranges.nodes().iter().map(index).collect()).collect();
        self.behind = u64::MAX;
    }

    pub fn catch_up(&mut self, index: usize) {
        self.behind |= 1 << index;
    }

    /// The indices of the nodes that must know of something at `position` that carries for `radius`.
    pub fn watchers(&self, partition: &MeshPartition, position: Option<Vec3>, radius: Fixed) -> u64 {
        let sets = partition.all().zip(&self.indices);
        sets.flat_map(|(ranges, indices)| ones(ranges.watchers(position, radius)).map(|place| indices[place]))
            .fold(0, |all, index| all | index)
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
        self.resubscribed.push(id);
    }

    pub fn let_fade(&mut self, id: EntityId, generation: u64, now: Duration) {
        self.proxies.insert(id, (generation, Source::Fading(now + FADE)));
        self.fading.push_back((now + FADE, id));
    }

    /// The entity is this node's now.
    pub fn adopt(&mut self, id: EntityId) {
        self.proxies.remove(&id);
    }

    /// Brings one node's ghost of a slot up to date. `record` is what it should have. Returns whether it has one.
    fn export<G: Game>(
        &mut self,
        peer: &mut Peer<G>,
        handle: u32,
        record: Option<&Record<G::Entity>>,
        in_slot: &Record<G::Entity>,
    ) -> bool {
        let is_same = |ghost: &Ghost<_>| {
            record.is_some_and(|it| (it.id, it.generation) == (ghost.id, ghost.generation))
        };
        if let Some(ghost) = peer.exported.get(&handle).filter(|ghost| !is_same(ghost)) {
            let is_passed = ghost.id == in_slot.id && (in_slot.is_proxy() || record.is_some());
            peer.send_ghost(if is_passed { GhostNews::Passed } else { GhostNews::Gone }, handle);
            peer.exported.remove(&handle);
        }
        let Some(&Record { id, generation, role, ref state, .. }) = record else { return false };
        if let Some(ghost) = peer.exported.get_mut(&handle) {
            if ghost.state == *state {
                return true;
            }
            let (old, new) = (repack(&ghost.state, &mut self.old), repack(state, &mut self.new));
            if old.len() == new.len() {
                ghost.state.clone_from(state);
                write_difference(old, new, peer.send_ghost(GhostNews::Changed, handle));
                return true;
            }
        }
        let out = peer.send_ghost(GhostNews::Whole, handle);
        id.pack(out);
        generation.pack(out);
        role.pack(out);
        state.pack(out);
        peer.exported.insert(handle, Ghost { id, generation, role, state: state.clone() });
        true
    }

    pub fn export_ghosts<G: Game>(&mut self, mesh: &mut MeshState<G>, shard: &Shard<G>) {
        let store = shard.store();
        let open =
            mesh.peers.indexed_mut().fold(0, |open, (index, peer)| open | u64::from(peer.is_open) << index);
        self.holders.resize(store.slots(), 0);
        if std::mem::take(&mut self.behind) & open != 0 {
            (0..store.slots() as u32).for_each(|slot| self.export_slot(mesh, shard, Slot(slot), open));
        } else {
            for &slot in store.removed().iter().chain(store.touched()) {
                self.export_slot(mesh, shard, slot, open);
            }
        }
        while let Some(id) = self.resubscribed.pop() {
            if let Some(slot) = store.find(id) {
                self.export_slot(mesh, shard, slot, open);
            }
        }
    }

    fn export_slot<G: Game>(&mut self, mesh: &mut MeshState<G>, shard: &Shard<G>, slot: Slot, open: u64) {
        let (Some(topology), record) = (&mesh.topology, shard.store().record(slot)) else { return };
        let is_shown = shard.store().holds(slot) && !record.is_proxy() && record.role != Role::Spectator;
        let near = self.watchers(
            &topology.partition,
            record.state.position(),
            exit_radius(&shard.rules().classes, record),
        );
        let watchers = if is_shown { near | self.subscribers.get(&record.id).unwrap_or(&0) } else { 0 };
        for index in ones((watchers | self.holders[slot.index()]) & open) {
            let peer = mesh.peers.get_mut(index).expect("only a peer's index is open");
            let holds = self.export(peer, slot.0, (watchers >> index & 1 == 1).then_some(record), record);
            let holders = &mut self.holders[slot.index()];
            *holders = *holders & !(1 << index) | u64::from(holds) << index;
        }
    }

    pub fn read_ghost<G: Game>(
        &mut self,
        mesh: &mut MeshState<G>,
        index: usize,
        news: GhostNews,
        handle: u32,
        input: &mut BitReader,
    ) -> Result<(), Malformed> {
        let peer = mesh.peers.get_mut(index).expect("the message has come from this peer");
        let ghost = match news {
            GhostNews::Whole => {
                let (id, generation) = (Data::unpack(input)?, Data::unpack(input)?);
                let ghost = Ghost { id, generation, role: Data::unpack(input)?, state: Data::unpack(input)? };
                peer.imported.entry(handle).insert_entry(ghost).into_mut()
            }
            GhostNews::Changed => {
                let ghost = peer.imported.get_mut(&handle).ok_or(Malformed)?;
                repack(&ghost.state, &mut self.old).clone_into(&mut self.patched);
                read_difference(&mut self.patched, input)?;
                ghost.state = from_bytes(&self.patched)?;
                ghost
            }
            GhostNews::Gone | GhostNews::Passed => {
                let (node, Ghost { id, generation, .. }) =
                    (peer.id, peer.imported.remove(&handle).ok_or(Malformed)?);
                match news {
                    _ if self.source(id) != Some((generation, node)) => {}
                    GhostNews::Passed => self.let_fade(id, generation, mesh.now),
                    _ if mesh.directory.is_sending(id) => self.let_fade(id, generation, mesh.now),
                    _ => self.remove(mesh, id),
                }
                return Ok(());
            }
        };
        // Two nodes' streams pass each other, so the last owner's word can come after the next one's.
        let trace = mesh.directory.get(ghost.id);
        let is_old = trace.is_some_and(|it| it.place == Place::Here || it.generation > ghost.generation)
            || self.proxies.get(&ghost.id).is_some_and(|&(generation, _)| generation > ghost.generation);
        if !is_old {
            self.proxies.insert(ghost.id, (ghost.generation, Source::Node(peer.id)));
            let action = Action::PutProxy(ghost.role, ghost.state.clone());
            mesh.instructions.push(Instruction::Command(Command { entity: ghost.id, action }));
        }
        Ok(())
    }

    fn remove<G: Game>(&mut self, mesh: &mut MeshState<G>, id: EntityId) {
        self.proxies.remove(&id);
        mesh.instructions.push(Instruction::Command(Command { entity: id, action: Action::RemoveProxy }));
    }

    pub fn fade_proxies<G: Game>(&mut self, mesh: &mut MeshState<G>) {
        while let Some((at, id)) = self.fading.pop_front_if(|(at, _)| *at <= mesh.now) {
            let Some(&(generation, _)) = self.proxies.get(&id).filter(|it| it.1 == Source::Fading(at)) else {
                continue;
            };
            // Should this node die, its log must hold an entity that has not arrived.
            if mesh.directory.is_sending(id) {
                self.let_fade(id, generation, mesh.now);
            } else {
                self.remove(mesh, id);
            }
        }
    }

    /// The node that had `index` has died.
    pub fn forget_peer<G: Game>(&mut self, mesh: &mut MeshState<G>, index: usize, peer: &Peer<G>) {
        let mut watched: Vec<_> = self.subscribers.keys().copied().collect();
        watched.sort_unstable();
        watched.into_iter().for_each(|id| self.subscribe(mesh, index, id, false));
        self.holders.iter_mut().for_each(|holders| *holders &= !(1 << index));
        for ghost in peer.imported.values() {
            if self.source(ghost.id) == Some((ghost.generation, peer.id)) {
                self.let_fade(ghost.id, ghost.generation, mesh.now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_costs_what_changed_and_restores_the_new_bytes() {
        let (mut old, mut new, mut out) = ([7; 43], [7; 43], BitBuffer::default());
        (new[1], new[2], new[42]) = (1, 2, 3);
        write_difference(&old, &new, &mut out);
        assert_eq!(out.bits(), 6 + 2 * 8 + 3 * 8);
        read_difference(&mut old, &mut BitReader::new(out.bytes())).unwrap();
        assert_eq!(old, new);
        assert_eq!(read_difference(&mut [0; 2], &mut BitReader::new(&[0xff; 16])), Err(Malformed));
    }
}
