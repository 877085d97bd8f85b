//! The server's side: from a settled shard to each client's datagrams.

mod budget;
mod code;
mod codes;
mod flights;
mod members;
mod membership;
mod pack;
mod plan;
mod recency;
mod replicas;
mod settings;
mod strips;
mod unusual;
mod verify;
mod view;

use tickmesh_sim::engine::{Rules, Shard, Slot};
use tickmesh_sim::{Game, Tick};
use tickmesh_wire::cache::prefetch;

pub use settings::{Ring, Terms, ViewSettings};
pub use verify::Discrepancy;
pub use view::View;

use crate::codec::row::Layout;

/// What planning a snapshot found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    /// Entities in the view.
    pub visible: u32,
    /// Updates that the budget held back.
    pub deferred: u32,
    /// The longest that a changed member has gone unsent, in ticks.
    pub longest_wait: u64,
}

/// One worker's replication: a short history of every entity, and this tick's encoded updates.
///
/// Each tick, call [`update`](Self::update). Then for each client that is due, call
/// [`refresh`](Self::refresh) and [`plan`](Self::plan), and [`write`](Self::write) until
/// [`is_written`](Self::is_written).
pub struct Replicator<G: Game> {
    rules: Rules<G>,
    settings: ViewSettings,
    layout: Layout,
    tick: Tick,
    replicas: replicas::Replicas,
    codes: codes::Codes,
    search: membership::Search,
    plan: plan::Plan,
}

impl<G: Game> Replicator<G> {
    /// With memory for `capacity` entities.
    pub fn new(rules: &Rules<G>, settings: &ViewSettings, capacity: usize) -> Self {
        let layout = Layout::new(rules);
        Self {
            rules: rules.clone(),
            settings: settings.clone(),
            tick: Tick::default(),
            replicas: replicas::Replicas::new(&layout, capacity),
            codes: codes::Codes::new(&layout, capacity),
            search: membership::Search::new(rules, settings, capacity),
            plan: plan::Plan::new(),
            layout,
        }
    }

    /// Starts loading what a snapshot will need beyond `view` itself, which should be in the cache by now.
    #[inline]
    pub fn prefetch(&self, view: &View<G::Entity>, shard: &Shard<G>, slot: Slot) {
        // The processor follows a longer list by itself.
        let members::Members { blocks, slots, flights, .. } = &view.members;
        prefetch(&blocks[..blocks.len().min(16)]);
        prefetch(&slots[..slots.len().min(256)]);
        flights.prefetch();
        shard.store().state(slot).into_iter().for_each(prefetch);
        self.replicas.details.get(slot.index()).into_iter().for_each(prefetch);
    }

    /// Takes in the tick that `shard` has just settled. It must see every tick.
    pub fn update(&mut self, shard: &Shard<G>) {
        self.tick = shard.tick();
        self.replicas.update(&self.rules, &self.layout, shard.store(), self.tick);
        let source = codes::Source { layout: &self.layout, replicas: &self.replicas, tick: self.tick };
        self.codes.begin_tick(&source, shard.store());
        self.search.begin_tick(shard, &self.replicas.upset);
    }
}

/// The client for whom a snapshot is being made.
struct Viewer<'a, G: Game> {
    slot: Slot,
    state: &'a G::Entity,
    shard: &'a Shard<G>,
}

impl<'a, G: Game> Viewer<'a, G> {
    fn new(shard: &'a Shard<G>, slot: Slot) -> Self {
        Self { slot, state: &shard.store().record(slot).state, shard }
    }

    #[inline]
    fn can_see(&self, slot: Slot) -> bool {
        // Without a bounds check that could panic, a game that hides nothing pays nothing.
        self.shard.store().state(slot).is_none_or(|state| self.shard.rules().game.can_see(self.state, state))
    }
}
