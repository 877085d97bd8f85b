//! Entities that leave this node and that come to it.
//!
//! An entity leaves once the tick of its departure is on the disk, so no crash can undo what it takes along. This node
//! then holds it until the next node has it on its own disk.

use std::collections::VecDeque;
use std::time::Duration;

use tickmesh_shard_workers::mesh::{Instruction, Migration};
use tickmesh_sim::engine::{
    Action, Command, MigratingEntity, Owner, Packed, Pending, PendingChange, PendingKey,
};
use tickmesh_sim::{Game, Tick};

use super::MeshState;
use super::backlog::Backlog;
use super::item::{Arrival, Heard};
use crate::NodeId;
use crate::directory::Place;

/// An entity that has waited this long for the disk, or for its backlog, comes back and tries again later.
const DEPARTURE_LIMIT: Duration = Duration::from_secs(2);

/// An entity that has left this node's world, and waits to be sent.
struct Departure<E> {
    arrival: Arrival<E>,
    to: NodeId,
    tick: Tick,
    since: Duration,
}

pub struct Migrations<G: Game> {
    pub backlog: Backlog,
    departures: Vec<Departure<G::Entity>>,
    /// Entities that could not be sent, and come back with the next step.
    pub returning: VecDeque<Arrival<G::Entity>>,
    entity_type: u64,
}

impl<G: Game> Migrations<G> {
    pub fn new() -> Self {
        let (backlog, departures, returning) = Default::default();
        Self { backlog, departures, returning, entity_type: Packed::type_hash::<G::Entity>() }
    }

    pub fn waits_for_disk(&self) -> bool {
        !self.departures.is_empty()
    }

    /// The entities that have left the world, and have not been sent.
    pub fn unsent(&self) -> impl Iterator<Item = &MigratingEntity<G::Entity>> {
        self.returning
            .iter()
            .chain(self.departures.iter().map(|it| &it.arrival))
            .map(|arrival| &arrival.entity)
    }

    /// Logs an entity that has just left for the node `to`. Its player has `heard` those messages.
    pub fn depart(
        &mut self,
        mesh: &mut MeshState<G>,
        Migration { entity, last_input }: Migration<G::Entity>,
        heard: Vec<Heard>,
        to: NodeId,
    ) {
        mesh.directory.note(entity.id, entity.generation, Place::Sending(mesh.me));
        mesh.changes.push(PendingChange::Put(Pending::Departed(
            entity.id,
            Packed::new(&entity.state, self.entity_type),
        )));
        let arrival = Arrival { entity, last_input, heard };
        self.departures.push(Departure { arrival, to, tick: mesh.tick.back(1), since: mesh.now });
    }

    /// Sends the entities whose ticks are `durable`.
    pub fn send(&mut self, mesh: &mut MeshState<G>, durable: Tick) {
        let is_ready =
            |it: &Departure<G::Entity>| it.tick <= durable && !self.backlog.has(it.arrival.entity.id);
        for departure in
            self.departures.extract_if(.., |it| is_ready(it) || mesh.now >= it.since + DEPARTURE_LIMIT)
        {
            let MigratingEntity { id, generation, .. } = departure.arrival.entity;
            // The workers hear late that a node has gone. What they sent it meanwhile comes straight back.
            match mesh.peers.owners().find(|peer| peer.id == departure.to).filter(|_| is_ready(&departure)) {
                Some(peer) => {
                    mesh.directory.note(id, generation, Place::Sending(peer.id));
                    peer.send_entity(mesh.now, departure.arrival);
                }
                None => self.returning.push_back(departure.arrival),
            }
        }
    }
}

/// Notes that `entity` is this node's now. Returns false if it cannot be.
pub fn accept<G: Game>(mesh: &mut MeshState<G>, entity: &MigratingEntity<G::Entity>) -> bool {
    if mesh.directory.place(entity.id) == Some(Place::Here) || entity.generation >= 1 << 62 {
        mesh.status.malformed += 1;
        return false;
    }
    if mesh.directory.is_sending(entity.id) {
        mesh.changes.push(PendingChange::Remove(PendingKey::Id(entity.id)));
    }
    mesh.directory.note(entity.id, entity.generation, Place::Here);
    true
}

/// Lets go of an `entity` that is safe on another node. Returns whose avatar it is.
pub fn release<G: Game>(mesh: &mut MeshState<G>, entity: &MigratingEntity<G::Entity>) -> Option<Owner> {
    if mesh.directory.confirm(entity.id, entity.generation) {
        mesh.instructions.push(Instruction::Command(Command { entity: entity.id, action: Action::Release }));
        mesh.changes.push(PendingChange::Remove(PendingKey::Id(entity.id)));
    }
    entity.client_id.map(|client_id| Owner { client_id, avatar: entity.id })
}
