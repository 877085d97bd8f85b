//! A sharded world on one thread, fed by a command log.

use std::collections::{BTreeSet, VecDeque};

use tickmesh_aoi::ViewSettings;
use tickmesh_bits::{BitBuffer, Malformed};
use tickmesh_sim::engine::{Action, Command, Genesis, Record, Rules, Shard};
use tickmesh_sim::{EntityId, Game, Tick};

use super::{Partition, Post, Region, Transfer};
use crate::{Counters, MAX_WORKERS};

const CAPACITY: usize = 256;

struct Queue<G: Game>(VecDeque<(usize, Transfer<G>)>);

impl<G: Game> Post<G> for Queue<G> {
    fn send(&mut self, worker: usize, transfer: Transfer<G>) {
        self.0.push_back((worker, transfer));
    }
}

/// The same shards, ghosts, handoffs and rebalancing as a node's, without sessions, ports or threads.
pub struct Cluster<G: Game> {
    regions: Vec<Region<G>>,
    queue: Queue<G>,
    counters: Counters,
    outbox: Vec<(EntityId, G::Outbox)>,
}

impl<G: Game> Cluster<G> {
    /// An empty world on `workers` shards, before its first tick.
    ///
    /// # Panics
    /// Unless `workers` is from 1 to [`MAX_WORKERS`].
    pub fn new(rules: &Rules<G>, genesis: &Genesis, workers: usize) -> Self {
        assert!((1..=MAX_WORKERS).contains(&workers), "a world has from 1 to {MAX_WORKERS} workers");
        let sight = Region::sight(rules, ViewSettings::new(&rules.geometry).exit_radius());
        let partition = Partition::even(&rules.geometry, workers, sight);
        Self {
            regions: (0..workers)
                .map(|me| Region::new(rules, genesis, &partition, me, true, CAPACITY))
                .collect(),
            queue: Queue(VecDeque::new()),
            counters: Counters::default(),
            outbox: Vec::new(),
        }
    }

    /// The world as any number of workers saved it at `tick`.
    ///
    /// # Errors
    /// If the parts are not a checkpoint of this game and genesis.
    pub fn restore(
        rules: &Rules<G>,
        genesis: &Genesis,
        workers: usize,
        tick: Tick,
        parts: &[&[u8]],
    ) -> Result<Self, Malformed> {
        let mut cluster = Self::new(rules, genesis, workers);
        cluster.regions.iter_mut().try_for_each(|region| region.restore(tick, parts))?;
        Ok(cluster)
    }

    /// Each shard's part of a checkpoint.
    pub fn save(&self) -> Vec<Vec<u8>> {
        let part = |shard: &Shard<G>| {
            let mut buffer = BitBuffer::default();
            shard.save(&mut buffer);
            buffer.bytes().to_vec()
        };
        self.shards().map(part).collect()
    }

    /// Runs one tick with `commands`.
    ///
    /// # Errors
    /// The id of an entity that a command names and the world lacks, or that a join names and the world has.
    /// The tick has then run without that command.
    pub fn step(&mut self, commands: impl IntoIterator<Item = Command<G>>) -> Result<(), EntityId> {
        let (mut outcome, mut joins) = (Ok(()), BTreeSet::new());
        for command in commands {
            if command.action.is_import() || matches!(command.action, Action::Mesh(_)) {
                let regions = if command.action.is_import() { 1 } else { self.regions.len() };
                self.regions[..regions]
                    .iter_mut()
                    .for_each(|region| _ = region.shard.command(command.clone()));
                continue;
            }
            let owner = self
                .regions
                .iter()
                .position(|region| region.shard.store().find_owned(command.entity).is_some());
            let is_join = matches!(command.action, Action::Join(_));
            let may_be_new = matches!(command.action, Action::Put(_));
            if (is_join == owner.is_some() && !may_be_new) || (is_join && !joins.insert(command.entity)) {
                outcome = Err(command.entity);
                continue;
            }
            let worker = owner.unwrap_or(command.entity.0 as usize % self.regions.len());
            outcome =
                outcome.and(self.regions[worker].shard.command(command).map_err(|command| command.entity));
        }
        self.outbox.clear();
        for region in &mut self.regions {
            region.shard.step();
            let (output, _) = region.shard.output();
            output.refusals.clear();
            output.departed.clear();
            output.strays.clear();
            self.outbox.append(&mut output.outbox);
            region.export(&mut self.queue, &mut self.counters);
        }
        self.queue.0.drain(..).for_each(|(worker, transfer)| self.regions[worker].import(transfer));
        for region in &mut self.regions {
            region.settle();
            region.messages.clear();
        }
        outcome
    }

    /// The last tick run.
    pub fn tick(&self) -> Tick {
        self.regions[0].shard.tick()
    }

    /// The world hash.
    pub fn hash(&self) -> u64 {
        self.shards().map(Shard::hash).fold(0, u64::wrapping_add)
    }

    /// The shards.
    pub fn shards(&self) -> impl Iterator<Item = &Shard<G>> {
        self.regions.iter().map(|region| &region.shard)
    }

    /// Every entity, in order of id.
    pub fn entities(&self) -> Vec<&Record<G::Entity>> {
        let mut entities: Vec<_> =
            self.shards().flat_map(|shard| shard.store().owned().map(|(_, record)| record)).collect();
        entities.sort_by_key(|record| record.id);
        entities
    }

    /// What the last tick gave to the outbox, with each item's source.
    pub fn outbox(&self) -> &[(EntityId, G::Outbox)] {
        &self.outbox
    }

    /// Handoffs, ghost updates and rebalances so far.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }
}
