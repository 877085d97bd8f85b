//! A world that is spread over several nodes, as one node's shards see it.
//!
//! Another node's entity is here as a *proxy*: it is read like any other, but takes no turn. All that comes from
//! another node is a command, so each node's log replays alone.

use tickmesh_wire::bits::{BitReader, BitSink, Malformed};

use super::{Action, Record, Role, Shard, Vitals};
use crate::{Data, EntityId, Game, State, Tick};

/// In a checkpoint, the value in place of a role that says a custody and a generation follow.
const TRAVELLED: u64 = 3;

/// Whose an entity is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub enum Custody {
    /// This node's.
    #[default]
    Ours,
    /// A proxy, kept whole until the node that it was sent to is known to have it.
    Leaving,
    /// A proxy that follows another node's word.
    Theirs,
}

/// An entity on its way to another node.
#[derive(Clone, Debug, PartialEq)]
pub struct Traveller<E> {
    /// Its id.
    pub id: EntityId,
    /// What it is to the engine.
    pub role: Role,
    /// The engine's state for it.
    pub vitals: Vitals,
    /// Higher after every change of node, so that old news of it can be told from new.
    pub generation: u64,
    /// The client whose avatar it is.
    pub client_id: Option<u64>,
    /// The game's state for it.
    pub state: E,
}

impl<E: Data> Traveller<E> {
    /// Writes it, with its state last.
    pub fn pack(&self, out: &mut impl BitSink) {
        self.id.pack(out);
        self.role.pack(out);
        self.vitals.pack(out);
        self.generation.pack(out);
        self.client_id.pack(out);
        self.state.pack(out);
    }

    /// Reads what [`Traveller::pack`] wrote.
    pub fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        let (id, role, vitals) = (Data::unpack(input)?, Data::unpack(input)?, Data::unpack(input)?);
        let (generation, client_id) = (Data::unpack(input)?, Data::unpack(input)?);
        Ok(Self { id, role, vitals, generation, client_id, state: Data::unpack(input)? })
    }
}

impl<E: State> Record<E> {
    /// Whether it stands in for another node's entity.
    #[inline]
    pub fn is_proxy(&self) -> bool {
        self.custody != Custody::Ours
    }

    /// A copy that names no client.
    pub fn to_traveller(&self) -> Traveller<E> {
        let Self { id, role, vitals, generation, .. } = *self;
        Traveller { id, role, vitals, generation, client_id: None, state: self.state.clone() }
    }
}

/// What a checkpoint holds of an entity besides its state.
pub(super) struct Papers {
    pub id: EntityId,
    pub role: Role,
    pub custody: Custody,
    pub generation: u64,
    pub vitals: Vitals,
}

impl Papers {
    #[inline]
    pub fn of<E>(&Record { id, role, custody, generation, vitals, .. }: &Record<E>) -> Self {
        Self { id, role, custody, generation, vitals }
    }

    #[inline]
    pub fn pack(&self, out: &mut impl BitSink) {
        self.id.pack(out);
        if self.custody != Custody::Ours || self.generation > 0 {
            out.put(TRAVELLED, Role::MAX_BITS as u32);
            self.custody.pack(out);
            self.generation.pack(out);
        }
        self.role.pack(out);
        self.vitals.pack(out);
    }

    pub fn unpack(input: &mut BitReader) -> Result<Self, Malformed> {
        let (id, mut ahead) = (Data::unpack(input)?, input.clone());
        let (mut custody, mut generation) = Default::default();
        if ahead.take(Role::MAX_BITS as u32)? == TRAVELLED {
            *input = ahead;
            (custody, generation) = (Data::unpack(input)?, Data::unpack(input)?);
        }
        Ok(Self { id, custody, generation, role: Data::unpack(input)?, vitals: Data::unpack(input)? })
    }

    /// The entity, appearing at `tick`.
    pub fn record<E: State>(self, state: E, tick: Tick) -> Record<E> {
        let mut record = Record::new(self.id, state, self.role, self.vitals, tick);
        (record.custody, record.generation) = (self.custody, self.generation);
        record.hash = record.compute_hash();
        record
    }
}

impl<G: Game> Shard<G> {
    /// Once every turn of `tick` is committed, sends off what departs and takes in what other nodes have sent.
    pub(super) fn cross_borders(&mut self, tick: Tick) {
        while let Some(slot) = self.departing.pop() {
            let record = self.past.store.record(slot);
            self.output.departed.push(record.to_traveller());
            self.refile(Papers { custody: Custody::Leaving, ..Papers::of(record) }, None, tick);
        }
        let mut imports = std::mem::take(&mut self.imports);
        for (id, action) in imports.drain(..) {
            let slot = self.past.store.find(id);
            if slot.is_some_and(|slot| !self.past.store.record(slot).is_proxy()) {
                continue;
            }
            match (action, slot) {
                (Action::Shadow(_, state), Some(slot)) => {
                    self.refile(Papers::of(self.past.store.record(slot)), Some(state), tick)
                }
                (Action::Release, Some(slot)) => {
                    let papers = Papers::of(self.past.store.record(slot));
                    let vitals = Vitals { wake: Tick::NEVER, ..papers.vitals };
                    self.refile(Papers { custody: Custody::Theirs, vitals, ..papers }, None, tick);
                }
                (Action::Shadow(role, state), None) => {
                    let vitals = Vitals { wake: Tick::NEVER, ..Vitals::default() };
                    let papers = Papers { id, role, custody: Custody::Theirs, generation: 0, vitals };
                    self.refile(papers, Some(state), tick);
                }
                (Action::Arrive(traveller), _) => {
                    let Traveller { role, vitals, generation, state, .. } = *traveller;
                    self.refile(
                        Papers { id, role, custody: Custody::Ours, generation, vitals },
                        Some(state),
                        tick,
                    );
                }
                (Action::Vanish, Some(slot)) => {
                    self.entity_hash = self.entity_hash.wrapping_sub(self.past.store.record(slot).hash);
                    self.past.store.remove(slot);
                }
                _ => {}
            }
        }
        self.imports = imports;
    }

    /// Stores an entity under new papers, and with `state` unless it keeps its own. It counts as changed.
    fn refile(&mut self, papers: Papers, mut state: Option<G::Entity>, tick: Tick) {
        self.output.clamped += state.as_mut().map_or(0, |state| self.rules.conform(state).into());
        let store = &mut self.past.store;
        let record = match (store.find(papers.id), state) {
            (Some(slot), state) => {
                let mut record = store.record(slot).clone();
                self.entity_hash = self.entity_hash.wrapping_sub(record.hash);
                if let Some(state) = state.or_else(|| (record.changed != tick).then(|| record.state.clone()))
                {
                    record.change(state, tick);
                }
                Papers {
                    id: _,
                    role: record.role,
                    custody: record.custody,
                    generation: record.generation,
                    vitals: record.vitals,
                } = papers;
                record.hash = record.compute_hash();
                record
            }
            (None, Some(state)) => papers.record(state, tick),
            (None, None) => return,
        };
        self.entity_hash = self.entity_hash.wrapping_add(record.hash);
        store.put(record, true);
    }
}
