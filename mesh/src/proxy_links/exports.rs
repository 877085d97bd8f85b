//! Telling other nodes of this node's entities that are near them. A ghost's handle is its slot in this worker's store.

use tickmesh_bits::{BitBuffer, ones};
use tickmesh_shard_workers::mesh::{exit_radius, proxy_worker};
use tickmesh_sim::engine::{IdMap, Record, Role, Shard, Slot};
use tickmesh_sim::{Data, EntityId, Game, State};

use super::PeerList;
use super::ghost::{Ghost, News, repack, write_difference};
use super::neighbour::{Dialler, Neighbour};

#[derive(Default)]
pub struct Exports {
    worker: usize,
    workers: usize,
    /// By slot, a bit for each node that has a ghost of it.
    holders: Vec<u64>,
    /// The nodes that were sent the last tick's changes. For any other, every slot must be looked at.
    current: u64,
    /// The entities that other nodes watch from any distance, each with a bit for each of those.
    subscribers: IdMap<u64>,
    resubscribed: Vec<EntityId>,
    packed: BitBuffer,
}

impl Exports {
    pub fn new(worker: usize, workers: usize) -> Self {
        Self { worker, workers, ..Self::default() }
    }

    /// Has the next export look at every slot.
    pub fn review(&mut self) {
        self.current = 0;
    }

    pub fn forget_peer(&mut self, index: usize) {
        self.holders.iter_mut().for_each(|holders| *holders &= !(1 << index));
    }

    pub fn set_subscribers(&mut self, id: EntityId, nodes: u64) {
        _ = if nodes == 0 { self.subscribers.remove(&id) } else { self.subscribers.insert(id, nodes) };
        self.resubscribed.push(id);
    }

    pub fn export<G: Game>(
        &mut self,
        shard: &Shard<G>,
        list: &PeerList,
        neighbours: &mut [Option<Neighbour>],
        dialler: &mut Dialler,
    ) {
        let (store, resubscribed) = (shard.store(), std::mem::take(&mut self.resubscribed));
        let is_free = |&index: &usize| neighbours[index].as_ref().is_some_and(|it| !it.is_congested());
        let open = ones(list.open).filter(is_free).fold(0, |open, index| open | 1 << index);
        let is_behind = open & !std::mem::replace(&mut self.current, open) != 0;
        self.holders.resize(store.slots(), 0);
        let mut export = |slot: Slot| {
            let record = store.record(slot);
            let is_shown = proxy_worker(record.id, self.workers) == self.worker
                && store.holds(slot)
                && !record.is_proxy()
                && record.role != Role::Spectator;
            let mut watchers = 0;
            if is_shown {
                watchers = list
                    .watchers(record.state.position(), exit_radius(&shard.rules().classes, record))
                    | self.subscribers.get(&record.id).unwrap_or(&0);
            }
            let packed = if watchers & open == 0 { &[] } else { repack(&record.state, &mut self.packed) };
            let holders = &mut self.holders[slot.index()];
            for index in ones((watchers | *holders) & open) {
                let neighbour = neighbours[index].as_mut().expect("only a peer's index is open");
                update(neighbour, (shard, slot), (watchers >> index & 1 == 1).then_some(packed), dialler);
            }
            *holders = *holders & !open | watchers & open;
        };
        if is_behind {
            (0..store.slots() as u32).map(Slot).for_each(&mut export);
        } else {
            store.removed().iter().chain(store.touched()).copied().for_each(&mut export);
        }
        resubscribed.into_iter().filter_map(|id| store.find(id)).for_each(export);
    }
}

/// Brings one node's ghost of `slot` up to date. `packed` is the state that the node should have, if any.
#[inline]
fn update<G: Game>(
    neighbour: &mut Neighbour,
    (shard, slot): (&Shard<G>, Slot),
    packed: Option<&[u8]>,
    dialler: &mut Dialler,
) {
    let (record @ &Record { id, generation, role, .. }, tick) = (shard.store().record(slot), shard.tick());
    let mut ghost = neighbour.exported.remove(&slot.0);
    if let Some(old) = ghost.take_if(|it| packed.is_none() || (it.id, it.generation) != (id, generation)) {
        let is_passed = old.id == id && (record.is_proxy() || packed.is_some());
        neighbour.begin((old.id, slot.0), if is_passed { News::Passed } else { News::Gone }, tick, dialler);
    }
    let Some(packed) = packed else { return };
    let mut ghost = ghost.filter(|it| it.packed.len() == packed.len()).unwrap_or_else(|| {
        let out = neighbour.begin((id, slot.0), News::Whole, tick, dialler);
        id.pack(out);
        generation.pack(out);
        role.pack(out);
        record.state.pack(out);
        Ghost { id, generation, role, packed: packed.to_vec() }
    });
    if ghost.packed != packed {
        write_difference(&ghost.packed, packed, neighbour.begin((id, slot.0), News::Changed, tick, dialler));
        ghost.packed.copy_from_slice(packed);
    }
    neighbour.exported.insert(slot.0, ghost);
}
