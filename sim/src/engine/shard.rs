//! One worker's part of the world, and the order of its tick: commands, step, exchange, settle.

use super::history::{History, Target};
use super::mail::Mailroom;
use super::randomness::Randomness;
use super::{
    Action, Cells, Command, Envelope, Genesis, Grid, Mail, Rewind, Role, Rules, Slot, Speech, Store,
    Traveller, Vitals,
};
use crate::context::SpareLists;
use crate::{EntityId, Game, Geometry, Join, Tick};

/// The world at the end of the last tick, which is all that a step can read.
pub(crate) struct Past<G: Game> {
    pub tick: Tick,
    pub geometry: Geometry,
    pub store: Store<G::Entity>,
    pub grid: Grid,
    pub history: History,
    pub spare_lists: SpareLists,
    pub randomness: Randomness,
}

/// What a step produced besides new states. The caller drains the public lists before the next step.
pub struct Output<G: Game> {
    /// Effects, to be routed as [`Mail`].
    pub effects: Vec<Envelope<G::Effect>>,
    /// Mail for every shard, this one included.
    pub notices: Vec<Mail<G::Effect>>,
    /// Messages and events.
    pub speech: Vec<Speech<G>>,
    /// Items for [`Game::persist`], each with its source.
    pub outbox: Vec<(EntityId, G::Outbox)>,
    /// Joins that the game refused, and why.
    pub refusals: Vec<(EntityId, &'static str)>,
    /// Entities that have gone to another node.
    pub departed: Vec<Traveller<G::Entity>>,
    /// Effects whose targets may be on another node.
    pub strays: Vec<Envelope<G::Effect>>,
    pub(crate) spawns: Vec<(EntityId, G::Entity, Role, Vitals)>,
    pub(crate) clamped: u64,
}

/// Totals since a shard was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardCounters {
    /// Values that the game set outside their declared range, or outside the world.
    pub values_clamped: u64,
    /// Effects emitted.
    pub effects: u64,
    /// Effects that found no target. Only the lead shard counts them.
    pub effects_undelivered: u64,
    /// Those of them that were handed back, because their source still existed.
    pub effects_returned: u64,
    /// Times that the store outgrew its memory.
    pub store_growths: u64,
}

/// A part of the world that can be stepped. It knows nothing of other shards: between [`Shard::step`] and
/// [`Shard::settle`] its owner carries entities and mail to and from them.
pub struct Shard<G: Game> {
    pub(super) rules: Rules<G>,
    pub(super) past: Past<G>,
    pub(super) output: Output<G>,
    pub(super) mailroom: Mailroom<G::Effect>,
    /// Whether this is the one shard that does what must be done once per world.
    pub(super) lead: bool,
    pub(super) populated: bool,
    pub(super) inputs: Vec<Option<(G::Input, Rewind)>>,
    /// Rarer commands, each with its place in the log.
    pub(super) actions: Vec<(Slot, usize, Action<G>)>,
    pub(super) joins: Vec<(EntityId, Box<Join>)>,
    /// Whether the coming tick has an [`Action::Mesh`].
    pub(super) is_meshed: bool,
    pub(super) imports: Vec<(EntityId, Action<G>)>,
    pub(super) departing: Vec<Slot>,
    pub(super) stepped: Vec<(Slot, Option<G::Entity>, Vitals)>,
    pub(super) despawned: Vec<Slot>,
    /// Only the sum over all shards means anything, so a handoff need not move a share of it.
    pub(super) entity_hash: u64,
    pub(super) mail_hash: u64,
    pub(super) counters: ShardCounters,
    pub(super) solid: Vec<bool>,
}

impl<G: Game> Shard<G> {
    /// An empty shard with memory for `capacity` entities. Exactly one shard of a world is its `lead`.
    pub fn new(rules: &Rules<G>, genesis: &Genesis, lead: bool, capacity: usize) -> Self {
        let cells = Cells::for_index(&rules.geometry);
        let past = Past {
            tick: genesis.tick,
            geometry: rules.geometry,
            store: Store::new(cells, capacity),
            grid: Grid::new(cells, capacity),
            history: History::new(cells, genesis.max_rewind_ticks(), capacity),
            spare_lists: SpareLists::new(vec![Vec::with_capacity(capacity), Vec::with_capacity(capacity)]),
            randomness: Randomness::new(genesis.seed, genesis.key),
        };
        let output = Output {
            effects: Vec::with_capacity(capacity),
            notices: Vec::with_capacity(capacity),
            speech: Vec::with_capacity(capacity),
            outbox: Vec::with_capacity(capacity),
            refusals: Vec::new(),
            departed: Vec::new(),
            strays: Vec::new(),
            spawns: Vec::with_capacity(capacity),
            clamped: 0,
        };
        Self {
            rules: rules.clone(),
            past,
            output,
            mailroom: Mailroom::new(capacity),
            lead,
            populated: false,
            inputs: Vec::with_capacity(capacity),
            actions: Vec::with_capacity(capacity),
            joins: Vec::new(),
            is_meshed: false,
            imports: Vec::new(),
            departing: Vec::new(),
            stepped: Vec::with_capacity(capacity),
            despawned: Vec::with_capacity(capacity),
            entity_hash: 0,
            mail_hash: 0,
            counters: ShardCounters::default(),
            solid: Vec::with_capacity(capacity),
        }
    }

    /// The game.
    pub fn rules(&self) -> &Rules<G> {
        &self.rules
    }

    /// The last tick stepped.
    pub fn tick(&self) -> Tick {
        self.past.tick
    }

    /// The entities.
    pub fn store(&self) -> &Store<G::Entity> {
        &self.past.store
    }

    /// The entities, to add and remove ghosts and handoffs between a step and [`Shard::settle`].
    pub fn store_mut(&mut self) -> &mut Store<G::Entity> {
        &mut self.past.store
    }

    /// Positions as of the last [`Shard::settle`].
    pub fn grid(&self) -> &Grid {
        &self.past.grid
    }

    /// What the last step produced, and the store to route it by.
    pub fn output(&mut self) -> (&mut Output<G>, &Store<G::Entity>) {
        (&mut self.output, &self.past.store)
    }

    /// Once settled, this shard's share of the effects in flight, be it to their targets or back to their
    /// sources. The shares of all shards hold each exactly once.
    pub fn pending_effects(&self) -> impl Iterator<Item = &Envelope<G::Effect>> {
        let arrived = self.mailroom.arrived.iter().filter(|(_, broadcast)| self.lead || !broadcast);
        arrived.map(|(envelope, _)| envelope).chain(self.mailroom.returning.iter().filter(|_| self.lead))
    }

    /// Whether the entity in `slot` gets an effect in the coming step, or takes one back.
    pub fn has_effects_for(&self, slot: Slot) -> bool {
        self.mailroom.deliveries.binary_search_by_key(&slot, |delivery| delivery.slot).is_ok()
            || self.actions.iter().any(|(to, _, action)| *to == slot && matches!(action, Action::Deliver(..)))
    }

    /// This shard's share of the world hash, once settled. The world's is the wrapping sum of all shares.
    pub fn hash(&self) -> u64 {
        self.entity_hash.wrapping_add(self.mail_hash)
    }

    /// Totals so far.
    pub fn counters(&self) -> ShardCounters {
        ShardCounters {
            values_clamped: self.output.clamped,
            store_growths: self.past.store.growths(),
            ..self.counters
        }
    }

    /// Queues a command for the coming step. Any shard takes a join, and every shard must be given an
    /// [`Action::Mesh`].
    ///
    /// # Errors
    /// Gives the command back if this shard does not own its entity.
    pub fn command(&mut self, command: Command<G>) -> Result<(), Command<G>> {
        match (self.past.store.find_owned(command.entity), command.action) {
            (_, Action::Join(join)) => self.joins.push((command.entity, join)),
            (_, Action::Mesh(populates)) => {
                (self.is_meshed, self.populated) = (true, self.populated || !populates)
            }
            (_, action) if action.is_import() && self.lead => self.imports.push((command.entity, action)),
            (Some(slot), action) => self.command_at(slot, action),
            (None, action) => return Err(Command { entity: command.entity, action }),
        }
        Ok(())
    }

    /// Like [`Shard::command`], for a caller that knows the owned entity's slot. Not for a join.
    #[inline]
    pub fn command_at(&mut self, slot: Slot, action: Action<G>) {
        debug_assert!(self.past.store.owns(slot));
        self.past.store.rouse(slot);
        match action {
            Action::Input(input, rewind) => self.inputs[slot.index()] = Some((input, rewind)),
            action => self.actions.push((slot, self.actions.len(), action)),
        }
    }

    /// Takes mail from this tick's exchange.
    pub fn post(&mut self, mail: Mail<G::Effect>) {
        self.mailroom.post(mail);
    }

    /// Ends the tick, once every ghost, handoff and piece of mail is in.
    pub fn settle(&mut self) {
        self.index();
        let (game, Past { store, grid, history, tick, .. }) = (&self.rules.game, &mut self.past);
        let frame = history.advance();
        for point in grid.points().iter().filter(|point| self.solid[point.slot.index()]) {
            let record = store.record(point.slot);
            if let Some(hitbox) = game.hitbox(&record.state) {
                frame.push(
                    grid.cells().code(point.position),
                    Target {
                        id: record.id,
                        position: point.position,
                        stride: record.stride(*tick),
                        hitbox,
                        group: game.group(&record.state),
                        owned: store.owns(point.slot),
                    },
                );
            }
        }
    }

    /// Brings all that is derived from the store and the mail up to date.
    pub(super) fn index(&mut self) {
        let Past { store, grid, tick, randomness, .. } = &mut self.past;
        self.inputs.resize(store.slots(), None);
        self.solid.resize(store.slots(), false);
        for &slot in store.touched() {
            self.solid[slot.index()] = self.rules.game.hitbox(&store.record(slot).state).is_some();
        }
        grid.rebuild(store.places());
        self.mailroom.sort(store, randomness.effect_order(*tick));
        if self.lead {
            let hashes = self.mailroom.returning.iter().map(|envelope| envelope.hash(true));
            self.mail_hash = hashes.fold(self.mail_hash, u64::wrapping_add);
            self.counters.effects_undelivered += self.mailroom.returning.len() as u64;
        }
    }
}
