//! Effects whose targets are on other nodes.
//!
//! A remote effect follows its addressee's trail, on the same streams that carried the addressee. Where there is no
//! trail it visits every node, and then looks for its source in the same way.
//!
//! It lands once, also through crashes. It first leaves once its tick is on the disk, so no crash can undo its cause.
//! Each node that takes it logs it, and keeps it until the next node has it on its own disk. Its generation grows
//! with each node, so a recovery round finds the one copy that counts.
//!
//! An effect that creates its target goes to the node of the first range once its search has failed. Only that node
//! creates, so its directory knows of every entity that was created while the search ran.

use std::collections::{BTreeMap, VecDeque};

use tickmesh_shard_workers::mesh::{Instruction, Offer};
use tickmesh_sim::engine::{
    Envelope, MigratingEntity, Outcome, Packed, Pending, PendingChange, PendingEffect, Receipt, Role, Rules,
    create, hash_of,
};
use tickmesh_sim::{EntityId, Game, Tick};

use super::MeshState;
use super::item::RemoteEffect;
use super::proxies::Proxies;
use crate::directory::Place;

pub struct RemoteEffects<G: Game> {
    rules: Rules<G>,
    pub effect_type: u64,
    /// How many have started from this node.
    started: u64,
    /// Those from this node's steps, until their tick is on the disk.
    unsynced: VecDeque<RemoteEffect<G::Effect>>,
    /// By number, those that the workers have been offered, each with the tick of that.
    offered: BTreeMap<u64, (Tick, RemoteEffect<G::Effect>)>,
    offers: u64,
    /// Those whose addressee may be among a failed node's entities, until these are restored.
    pub parked: Vec<RemoteEffect<G::Effect>>,
    /// Those that create their targets at the start of the next tick.
    creating: VecDeque<RemoteEffect<G::Effect>>,
}

impl<G: Game> RemoteEffects<G> {
    pub fn new(rules: &Rules<G>) -> Self {
        let (unsynced, offered, parked, creating) = Default::default();
        Self {
            rules: rules.clone(),
            creating,
            effect_type: Packed::type_hash::<G::Effect>(),
            started: 0,
            unsynced,
            offered,
            offers: 0,
            parked,
        }
    }

    pub fn waits_for_disk(&self) -> bool {
        !self.unsynced.is_empty()
    }

    /// All but those that have been sent.
    pub fn iter(&self) -> impl Iterator<Item = &RemoteEffect<G::Effect>> {
        self.unsynced
            .iter()
            .chain(self.offered.values().map(|(_, effect)| effect))
            .chain(&self.parked)
            .chain(&self.creating)
    }

    /// Takes an effect that found no target in the step of `tick`.
    pub fn start(&mut self, mesh: &mut MeshState<G>, envelope: Envelope<G::Effect>, tick: Tick) {
        self.started += 1;
        let id = EntityId(hash_of(mesh.me.0, &self.started));
        let (visited, epoch) = (vec![mesh.me.0], mesh.steady_epoch());
        let effect = RemoteEffect { born: tick, visited, epoch, ..RemoteEffect::new(id, 0, envelope) };
        let effect = self.take_effect(mesh, effect);
        self.unsynced.push_back(effect);
    }

    /// Makes this node the holder of `effect`, in its log too.
    pub fn take_effect(
        &mut self,
        mesh: &mut MeshState<G>,
        mut effect: RemoteEffect<G::Effect>,
    ) -> RemoteEffect<G::Effect> {
        effect.generation = effect.generation.saturating_add(1);
        mesh.directory.note(effect.id, effect.generation, Place::Ended);
        let row = PendingEffect::new(effect.id, effect.generation, &effect.envelope, self.effect_type);
        mesh.changes.push(PendingChange::Put(Pending::Effect(row)));
        effect
    }

    /// This node's copy has been applied, has been dropped, or is safe on another node.
    pub fn release_effect(&mut self, mesh: &mut MeshState<G>, effect: &RemoteEffect<G::Effect>) {
        let &RemoteEffect { id, generation, .. } = effect;
        // It may have come back meanwhile, and the row is then the newer copy's.
        if mesh.directory.get(id).is_some_and(|trace| trace.generation == generation) {
            mesh.leave_tombstone(id, generation);
        }
    }

    pub fn note_taken(&mut self, mesh: &mut MeshState<G>, offer: u64) {
        if let Some((_, effect)) = self.offered.remove(&offer) {
            self.release_effect(mesh, &effect);
        }
    }

    /// Sends on those that have waited for the disk, or for a failed node to be restored.
    pub fn route_the_waiting(&mut self, mesh: &mut MeshState<G>, proxies: &Proxies, durable: Tick) {
        while let Some(effect) = self.unsynced.pop_front_if(|effect| effect.born <= durable) {
            self.route(mesh, proxies, effect);
        }
        if !mesh.is_restoring() {
            let mut parked = std::mem::take(&mut self.parked);
            parked.sort_by_key(|effect| (effect.born, effect.envelope.source, effect.envelope.order));
            parked.into_iter().for_each(|effect| self.search_again(mesh, proxies, effect));
        }
    }

    /// Sends on the offers that no worker took in `tick`.
    pub fn route_the_untaken(&mut self, mesh: &mut MeshState<G>, proxies: &Proxies, tick: Tick) {
        while let Some(offer) = self.offered.first_entry().filter(|offer| offer.get().0 < tick) {
            let (_, effect) = offer.remove();
            self.route(mesh, proxies, effect);
        }
    }

    pub fn route(&mut self, mesh: &mut MeshState<G>, proxies: &Proxies, mut effect: RemoteEffect<G::Effect>) {
        let addressee = if effect.returned { effect.envelope.source } else { effect.envelope.target };
        let sent = match mesh.directory.get(addressee).map(|trace| (trace.place, trace.generation)) {
            Some((Place::Here, _)) => return self.offer(mesh, effect),
            Some((Place::Sending(node), _)) if node == mesh.me => return self.offer(mesh, effect),
            Some((Place::Sending(node) | Place::Sent(node), generation)) => Some((generation, node)),
            // A key may have a new entity elsewhere.
            Some((Place::Ended, _)) if !addressee.is_keyed() => return self.turn_back(mesh, proxies, effect),
            Some((Place::Ended, _)) | None => None,
        };
        // On a tie, the stream that carried the addressee is the one on which the effect cannot overtake it.
        let trail =
            proxies.source(addressee).into_iter().chain(sent).max_by_key(|&(generation, _)| generation);
        if let Some((generation, node)) = trail.filter(|&(generation, _)| Some(generation) > effect.followed)
            && let Some(peer) = mesh.peers.owners().find(|peer| peer.id == node)
        {
            effect.followed = Some(generation);
            return peer.send_effect(mesh.now, effect);
        }
        // A trail to a node that has left the mesh ends here.
        effect.followed = effect.followed.max(sent.map(|(generation, _)| generation));
        if !effect.visited.contains(&mesh.me.0) {
            return self.offer(mesh, effect);
        }
        let (is_restoring, epoch) = (mesh.is_restoring(), mesh.steady_epoch());
        let unvisited = mesh.peers.owners().filter(|peer| !effect.visited.contains(&peer.id.0));
        match unvisited.min_by_key(|peer| !peer.is_open) {
            Some(peer) => peer.send_effect(mesh.now, effect),
            None if is_restoring => self.parked.push(effect),
            // A restore or a new node may have put the addressee where the search had already been.
            None if effect.epoch != epoch => self.search_again(mesh, proxies, effect),
            None if !effect.returned && create(&self.rules, &effect.envelope, mesh.tick).is_some() => {
                let creator = mesh.topology.as_ref().map(|topology| topology.partition.now().nodes()[0]);
                match mesh.peers.owners().find(|peer| Some(peer.id) == creator) {
                    Some(peer) => peer.send_effect(mesh.now, effect),
                    None if creator == Some(mesh.me) => self.creating.push_back(effect),
                    None => self.parked.push(effect),
                }
            }
            None => self.turn_back(mesh, proxies, effect),
        }
    }

    /// The next entity that an effect creates. The caller admits it in this tick, so that the log has both or neither.
    pub fn poll_created(&mut self, mesh: &mut MeshState<G>) -> Option<MigratingEntity<G::Entity>> {
        while let Some(effect) = self.creating.pop_front() {
            let id = effect.envelope.target;
            let trace = mesh.directory.get(id);
            // An entity that has gone on from here may still exist, unless this effect has followed it and found nothing.
            let may_exist = trace.is_some_and(|it| match it.place {
                Place::Ended => false,
                Place::Here | Place::Sending(_) => true,
                Place::Sent(_) => effect.followed < Some(it.generation),
            });
            if may_exist || effect.epoch != mesh.steady_epoch() {
                self.parked.push(effect);
                continue;
            }
            let (state, vitals) =
                create(&self.rules, &effect.envelope, mesh.tick).expect("the game has said that it creates");
            self.release_effect(mesh, &effect);
            // Above that of every earlier entity of the key, whose tombstones must not count against this one.
            let generation = (mesh.tick.0 << 8).max(trace.map_or(0, |it| it.generation + 1));
            return Some(MigratingEntity {
                id,
                role: Role::Thing,
                vitals,
                generation,
                client_id: None,
                state,
            });
        }
        None
    }

    fn offer(&mut self, mesh: &mut MeshState<G>, mut effect: RemoteEffect<G::Effect>) {
        if !effect.visited.contains(&mesh.me.0) {
            effect.visited.push(mesh.me.0);
        }
        effect.epoch = effect.epoch.filter(|&epoch| Some(epoch) == mesh.steady_epoch());
        self.offers += 1;
        let (number, envelope, returned) = (self.offers, effect.envelope.clone(), effect.returned);
        mesh.instructions.push(Instruction::Offer(Offer { number, envelope, returned, is_direct: false }));
        self.offered.insert(self.offers, (mesh.tick, effect));
    }

    fn search_again(&mut self, mesh: &mut MeshState<G>, proxies: &Proxies, effect: RemoteEffect<G::Effect>) {
        let epoch = mesh.steady_epoch();
        self.route(mesh, proxies, RemoteEffect { followed: None, visited: Vec::new(), epoch, ..effect });
    }

    /// The addressee does not exist. If that is the source, both ends of the effect are gone.
    fn turn_back(&mut self, mesh: &mut MeshState<G>, proxies: &Proxies, effect: RemoteEffect<G::Effect>) {
        if let Some(post) = effect.envelope.post_id() {
            mesh.changes.push(PendingChange::Put(Pending::Receipt(Receipt::new(post, Outcome::NotFound))));
            self.release_effect(mesh, &effect);
        } else if effect.returned {
            mesh.status.effects_dropped += 1;
            self.release_effect(mesh, &effect);
        } else {
            self.search_again(mesh, proxies, RemoteEffect { returned: true, ..effect });
        }
    }
}
