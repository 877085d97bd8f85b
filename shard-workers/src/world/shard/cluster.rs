//! A sharded world without a network, fed by a command log.

use std::collections::BTreeSet;

use tickmesh_aoi::ViewSettings;
use tickmesh_bits::{BitBuffer, Malformed};
use tickmesh_sim::engine::{Action, Command, Genesis, Record, Rules, Shard};
use tickmesh_sim::{EntityId, Game, Tick};

use super::{Partition, Post, Region, Transfer, proxy_worker};
use crate::{Counters, MAX_WORKERS};

const CAPACITY: usize = 256;

/// One shard's share of a phase of a tick.
pub type Job<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Transfers, by the worker that they go to or come from.
struct Queues<G: Game>(Vec<Vec<Transfer<G>>>);

impl<G: Game> Post<G> for Queues<G> {
    fn send(&mut self, worker: usize, transfer: Transfer<G>) {
        self.0[worker].push(transfer);
    }
}

/// A region, with what a worker would hold for it.
struct Part<G: Game> {
    region: Region<G>,
    outgoing: Queues<G>,
    incoming: Queues<G>,
    counters: Counters,
    outbox: Vec<(EntityId, G::Outbox)>,
}

impl<G: Game> Part<G> {
    fn step(&mut self) {
        self.region.shard.step();
        let (output, _) = self.region.shard.output();
        output.refusals.clear();
        output.departed.clear();
        output.strays.clear();
        output.receipts.clear();
        self.outbox.append(&mut output.outbox);
        self.region.export(&mut self.outgoing, &mut self.counters);
    }

    fn import(&mut self) {
        for transfer in self.incoming.0.iter_mut().flat_map(|queue| queue.drain(..)) {
            match transfer.addressee().and_then(|id| self.region.next_owner(id)) {
                Some(worker) => self.outgoing.send(worker, transfer),
                None => self.region.import(transfer),
            }
        }
    }

    fn settle(&mut self) {
        self.import();
        self.region.settle();
        self.region.messages.clear();
    }
}

/// The same shards, ghosts, handoffs and rebalancing as a node's, without sessions, ports or threads.
pub struct Cluster<G: Game> {
    parts: Vec<Part<G>>,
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
        let queues = || Queues((0..workers).map(|_| Vec::new()).collect());
        let part = |me| Part {
            region: Region::new(rules, genesis, &partition, me, true, CAPACITY),
            outgoing: queues(),
            incoming: queues(),
            counters: Counters::default(),
            outbox: Vec::new(),
        };
        Self { parts: (0..workers).map(part).collect(), counters: Counters::default(), outbox: Vec::new() }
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
        cluster.parts.iter_mut().try_for_each(|part| part.region.restore(tick, parts))?;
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
        self.step_on(commands, &mut |jobs| jobs.into_iter().for_each(|job| job()))
    }

    /// Like [`Cluster::step`]. It gives `run` the jobs between each two barriers, which may run side by side.
    ///
    /// # Errors
    /// The same.
    pub fn step_on(
        &mut self,
        commands: impl IntoIterator<Item = Command<G>>,
        run: &mut dyn FnMut(Vec<Job>),
    ) -> Result<(), EntityId> {
        let (outcome, workers) = (self.submit(commands), self.parts.len());
        for phase in [Part::step, Part::import, Part::settle] {
            run(self.parts.iter_mut().map(|part| Box::new(move || phase(part)) as Job).collect());
            for (from, to) in (0..workers).flat_map(|from| (0..workers).map(move |to| (from, to))) {
                let sent = std::mem::take(&mut self.parts[from].outgoing.0[to]);
                self.parts[from].outgoing.0[to] =
                    std::mem::replace(&mut self.parts[to].incoming.0[from], sent);
            }
        }
        self.outbox.clear();
        for part in &mut self.parts {
            self.outbox.append(&mut part.outbox);
            self.counters.add(&std::mem::take(&mut part.counters));
        }
        outcome
    }

    fn submit(&mut self, commands: impl IntoIterator<Item = Command<G>>) -> Result<(), EntityId> {
        let (mut outcome, mut joins, workers) = (Ok(()), BTreeSet::new(), self.parts.len());
        for command in commands {
            if matches!(command.action, Action::Mesh(_)) {
                self.parts.iter_mut().for_each(|part| _ = part.region.shard.command(command.clone()));
                continue;
            } else if matches!(command.action, Action::Post(_)) {
                _ = self.parts[0].region.shard.command(command);
                continue;
            }
            let owner = self.shards().position(|shard| shard.store().find_owned(command.entity).is_some());
            let is_join = matches!(command.action, Action::Join(_));
            let may_be_new =
                matches!(command.action, Action::Put(_) | Action::Load(_)) || command.action.is_import();
            if (is_join == owner.is_some() && !may_be_new) || (is_join && !joins.insert(command.entity)) {
                outcome = Err(command.entity);
                continue;
            }
            let shard = &mut self.parts[owner.unwrap_or(proxy_worker(command.entity, workers))].region.shard;
            outcome = outcome.and(shard.command(command).map_err(|command| command.entity));
        }
        outcome
    }

    /// The last tick run.
    pub fn tick(&self) -> Tick {
        self.parts[0].region.shard.tick()
    }

    /// The world hash.
    pub fn hash(&self) -> u64 {
        self.shards().map(Shard::hash).fold(0, u64::wrapping_add)
    }

    /// The shards.
    pub fn shards(&self) -> impl Iterator<Item = &Shard<G>> {
        self.parts.iter().map(|part| &part.region.shard)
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
