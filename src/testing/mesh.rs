//! A whole mesh and its clients on one thread, in virtual time, from one seed.

mod machine;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tickmesh_client::{Client, Config};
use tickmesh_loadgen::Tally;
use tickmesh_mesh::{MemoryRegistry, Registry};
use tickmesh_pmd::sim::{Conditions, Direction, Network};
use tickmesh_shard_workers::{Recipient, Settings, Totals};
use tickmesh_sim::engine::{Record, Rules};
use tickmesh_sim::{EntityId, Game, OutboxId};
use tickmesh_wire::{ConnectToken, Rates};

pub(crate) use self::machine::NodeTotals;
use self::machine::{Disks, Machine};
use super::checkers::Checkers;
use super::crowd::Crowd;
use super::{DatabaseFaults, JOIN_LIMIT, Player, Posted, STEP};

/// Something that goes wrong, or that an operator does. Nodes are counted from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The node dies at once, as by `kill -9`, and is started again after this long.
    Crash(usize, Duration),
    /// The node does nothing for this long.
    Pause(usize, Duration),
    /// For this long the node reaches no other, and no registry.
    Isolate(usize, Duration),
    /// For this long the two nodes cannot reach each other.
    Sever(usize, usize, Duration),
    /// For this long no node reaches the registry.
    Outage(Duration),
    /// For this long the node cannot write its state.
    FailWrites(usize, Duration),
    /// For this long no failed node's state can be read.
    FailReads(Duration),
    /// The node gives everything away, stops, and is started again after this long.
    Drain(usize, Duration),
}

/// What the machines of a mesh have in common.
struct Commons<G: Game> {
    crowd: Crowd<G>,
    settings: Settings,
    workers: usize,
    lease: Duration,
    link: Conditions,
    record: Option<PathBuf>,
    registry: MemoryRegistry,
    disks: Disks<G>,
    /// Every avatar that a disk has held.
    saved_avatars: BTreeSet<EntityId>,
    /// The runs of nodes that have ended.
    ended: Vec<NodeTotals>,
    starts: usize,
    first_failure: Option<String>,
}

/// The real nodes and clients of a mesh over a simulated network, with etcd and the disks in memory. The same calls
/// give the same run. A node that loses its lease is started again a second later, as its supervisor would.
///
/// After every tick it runs its checkers: see [`MeshSimulation::first_failure`].
pub struct MeshSimulation<G: Game> {
    commons: Commons<G>,
    machines: Vec<Machine<G>>,
    now: Duration,
    step: Duration,
    outage_until: Duration,
    /// Pairs of nodes, each with when they reach each other again.
    severed: Vec<(usize, usize, Duration)>,
    checkers: Checkers,
}

impl<G: Game> MeshSimulation<G> {
    /// A mesh with no nodes yet. Each will have `workers`, and a `lease`.
    #[doc(hidden)]
    pub fn new(rules: &Rules<G>, settings: &Settings, workers: usize, lease: Duration) -> Self {
        let commons = Commons {
            crowd: Crowd::new(rules, settings.genesis.seed),
            settings: Settings {
                rejoin_grace: settings.rejoin_grace.or(Some(Duration::from_secs(60))),
                ..settings.clone()
            },
            workers,
            lease,
            link: Conditions::default(),
            record: None,
            registry: MemoryRegistry::default(),
            disks: Disks::new(rules),
            saved_avatars: BTreeSet::new(),
            ended: Vec::new(),
            starts: 0,
            first_failure: None,
        };
        let (machines, severed, checkers) = Default::default();
        Self {
            commons,
            machines,
            now: Duration::ZERO,
            step: STEP,
            outage_until: Duration::ZERO,
            severed,
            checkers,
        }
    }

    /// Has each run of a node that starts from now on record itself. For `world.tmrec`, the third is `world.3.tmrec`.
    /// The settings must have a journal.
    pub fn record(&mut self, path: &Path) {
        self.commons.record = Some(path.to_owned());
    }

    /// Sets how many workers each node has that starts from now on.
    pub fn set_workers(&mut self, workers: usize) {
        self.commons.workers = workers;
    }

    /// What each worker of a running node has counted.
    #[doc(hidden)]
    pub fn worker_totals(&mut self, node: usize) -> &[Totals] {
        self.machines[node].node().map_or(&[], |node| &node.server.sinks.totals)
    }

    /// Starts another node, and returns its number.
    ///
    /// # Panics
    /// If that makes more than 64.
    pub fn add_node(&mut self) -> usize {
        assert!(self.machines.len() < 64, "a mesh has at most 64 nodes");
        self.machines.push(Machine::new(Self::address(self.machines.len())));
        self.machines.len() - 1
    }

    fn address(node: usize) -> SocketAddr {
        ([198, 18, 1, node as u8 + 1], 40_000).into()
    }

    /// The network, to impair the clients' links.
    pub fn network(&self) -> &Network {
        &self.commons.crowd.network
    }

    /// Sets the conditions between nodes, which are perfect at first.
    pub fn set_node_links(&mut self, conditions: Conditions) {
        self.commons.link = conditions;
        for machine in self.machines.iter().filter(|machine| machine.is_running()) {
            self.network().set_link(machine.address, Direction::Up, Some(conditions));
        }
    }

    /// As [`Simulation::set_step`](crate::Simulation::set_step).
    pub fn set_step(&mut self, step: Duration) {
        self.step = step.max(STEP);
    }

    /// Starts `bots` of the game's own, which all join at `node`.
    pub fn start_bots(&mut self, node: usize, bots: usize, rates: Rates) {
        self.commons.crowd.start_bots(Self::address(node), bots, rates);
    }

    pub(crate) fn crowd(&mut self) -> &mut Crowd<G> {
        &mut self.commons.crowd
    }

    /// Starts a client that the caller steers, and that joins at `node`. Returns its number for
    /// [`MeshSimulation::player`].
    pub fn connect(&mut self, node: usize, client_id: u64, user_data: &[u8], config: Config) -> usize {
        let client = self.commons.crowd.client((Self::address(node), self.now), client_id, user_data, config);
        self.commons.crowd.add_player(client)
    }

    /// As [`Simulation::join`](crate::Simulation::join), at the first node.
    pub fn join(&mut self, client_id: u64, user_data: &[u8]) -> (usize, EntityId) {
        let (number, deadline) =
            (self.connect(0, client_id, user_data, Config::default()), self.now + JOIN_LIMIT);
        loop {
            match self.commons.crowd.players[number].avatar_once_playing(self.now >= deadline) {
                Some(avatar) => return (number, avatar),
                None => self.advance(),
            }
        }
    }

    /// Spawns an entity in the first node's next tick. It then goes to the node of its place.
    ///
    /// # Panics
    /// If that node is not running.
    pub fn place(&mut self, state: impl Into<G::Entity>) -> EntityId {
        let id = self.commons.crowd.new_id();
        self.machines[0].node().expect("the first node is running").put(id, state.into())
    }

    /// As [`Simulation::begin_post`](crate::Simulation::begin_post), at `node`.
    pub fn begin_post(
        &mut self,
        node: usize,
        recipient: Recipient,
        key: Option<&str>,
        command: G::Effect,
    ) -> Posted<G> {
        let inbox = self.machines[node].node().map(|node| &node.server.sinks.inbox);
        Posted::new(inbox, (recipient, key, self.commons.crowd.new_id().0), command)
    }

    /// As [`Simulation::edit`](crate::Simulation::edit).
    pub fn edit(&mut self, id: EntityId, change: impl FnOnce(&mut G::Entity)) {
        let (node, mut state) =
            self.entity(id).map(|(node, it)| (node, it.clone())).expect("the entity to edit exists");
        change(&mut state);
        self.machines[node].node().expect("a node with entities is running").put(id, state);
    }

    /// A token that is good at every node, and that tries `node` first.
    pub fn token(&mut self, node: usize, client_id: u64, user_data: &[u8]) -> ConnectToken {
        let count = self.machines.len();
        let servers: Vec<_> = (0..count.min(32)).map(|step| Self::address((node + step) % count)).collect();
        self.commons.crowd.token(&servers, self.now, client_id, user_data)
    }

    /// Like [`MeshSimulation::connect`], with a token from [`MeshSimulation::token`].
    pub fn connect_with(&mut self, token: ConnectToken, config: Config) -> usize {
        let client = self.commons.crowd.client_with(token, self.now, config);
        self.commons.crowd.add_player(client)
    }

    /// Makes the game's storage slow, or failing.
    pub fn set_database(&mut self, faults: DatabaseFaults) {
        self.commons.crowd.database.borrow_mut().faults = faults;
    }

    /// The outbox items that the game has stored, each once, in order.
    pub fn stored_items(&self) -> Vec<(OutboxId, G::Outbox)> {
        self.commons.crowd.database.borrow().items.clone()
    }

    /// Every avatar that has reached a disk, and so must survive any crash.
    pub fn saved_avatars(&self) -> impl Iterator<Item = EntityId> {
        self.commons.saved_avatars.iter().copied()
    }

    /// A client that [`MeshSimulation::connect`] started.
    pub fn player(&mut self, number: usize) -> &mut Player<G> {
        &mut self.commons.crowd.players[number]
    }

    /// Starts a fault now.
    pub fn inflict(&mut self, fault: Fault) {
        let now = self.now;
        match fault {
            Fault::Crash(node, down) => self.machines[node].stop(&mut self.commons, now + down),
            Fault::Pause(node, duration) => self.machines[node].paused_until = now + duration,
            Fault::Isolate(node, duration) => {
                self.machines[node].isolated_until = now + duration;
                (0..self.machines.len()).for_each(|other| self.inflict(Fault::Sever(node, other, duration)));
            }
            Fault::Sever(one, other, duration) => {
                self.network().sever(Self::address(one), Self::address(other), true);
                self.severed.push((one, other, now + duration));
            }
            Fault::Outage(duration) => self.outage_until = self.outage_until.max(now + duration),
            Fault::FailWrites(node, duration) => self.machines[node].writes_fail_until = now + duration,
            Fault::FailReads(duration) => self.commons.disks.reads_fail_until = now + duration,
            Fault::Drain(node, down) => self.machines[node].drain(down),
        }
    }

    /// Runs for `duration` of virtual time.
    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            self.advance();
        }
    }

    fn advance(&mut self) {
        let (now, commons) = (self.now, &mut self.commons);
        for (one, other, _) in self.severed.extract_if(.., |&mut (_, _, until)| until <= now) {
            commons.crowd.network.sever(Self::address(one), Self::address(other), false);
        }
        commons.registry.set_time(now);
        commons.disks.now = now;
        commons.crowd.database.borrow_mut().now = now;
        let (mut next, mut has_ticked) = (now + self.step, false);
        for machine in &mut self.machines {
            commons.registry.is_unreachable = now < self.outage_until.max(machine.isolated_until);
            has_ticked |= machine.run(commons, now, &mut next);
        }
        commons.crowd.run(now, |_, _| {});
        if has_ticked {
            self.check();
        }
        self.now = next.max(now + Duration::from_micros(1));
    }

    fn check(&mut self) {
        let (mut checkers, mut owners) = (std::mem::take(&mut self.checkers), Vec::new());
        self.machines.iter().for_each(|machine| machine.list_owners(&mut owners));
        let entities = self.entities().map(|(node, record)| (node, record.id));
        let outcome = checkers.check(entities, owners, self.clients(), &self.commons.crowd.database.borrow());
        if let Err(failure) = outcome {
            self.commons.first_failure.get_or_insert(format!("at {:?}, {failure}", self.now));
        }
        self.checkers = checkers;
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// The first thing that went wrong: an entity with two owners, an account with two avatars, a player who was told
    /// that an avatar is gone while it exists, an outbox item out of order or under another's id, a message that a node
    /// could not read, or a node that could not start.
    pub fn first_failure(&self) -> Option<&str> {
        self.commons.first_failure.as_deref()
    }

    /// Whether the node is running, and may act as an owner.
    pub fn is_up(&self, node: usize) -> bool {
        self.machines[node].may_act(self.now)
    }

    /// How many nodes the cluster map lists as suspects.
    #[doc(hidden)]
    pub fn suspects(&mut self) -> usize {
        let stored = self.commons.registry.read().ok().and_then(|listing| listing.cluster_map);
        let json: serde_json::Value =
            stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        json["suspects"].as_array().map_or(0, Vec::len)
    }

    /// Whether every node is up, has a range and hears every other, and no dead node waits to be restored.
    pub fn is_settled(&self) -> bool {
        self.machines.iter().all(|machine| machine.is_settled(self.now, self.machines.len()))
    }

    /// Every entity of the nodes that are up, with its node. One on its way between two is missing.
    pub fn entities(&self) -> impl Iterator<Item = (usize, &Record<G::Entity>)> {
        let up = self.machines.iter().enumerate().filter(|(_, machine)| machine.may_act(self.now));
        up.flat_map(|(node, machine)| {
            machine.records().filter(|it| !it.is_proxy()).map(move |record| (node, record))
        })
    }

    /// An entity's node and state.
    pub fn entity(&self, id: EntityId) -> Option<(usize, &G::Entity)> {
        self.entities().find(|(_, record)| record.id == id).map(|(node, record)| (node, &record.state))
    }

    /// What all runs of all nodes have counted, added up. Of players and entities, it has those that are running.
    pub fn totals(&self) -> Totals {
        self.accounts().iter().map(|account| &account.totals).sum()
    }

    pub(crate) fn accounts(&self) -> Vec<NodeTotals> {
        self.commons.ended.iter().cloned().chain(self.machines.iter().filter_map(Machine::account)).collect()
    }

    /// What the bots have counted.
    pub fn tally(&self) -> Tally {
        self.commons.crowd.tally(self.now)
    }

    /// The clients that [`MeshSimulation::connect`] started, then the bots'.
    pub fn clients(&self) -> impl Iterator<Item = &Client<G>> {
        self.commons.crowd.clients()
    }

    /// Stops every node where it is, and ends the recordings.
    pub fn finish(&mut self) {
        self.machines.iter_mut().for_each(|machine| machine.stop(&mut self.commons, Duration::MAX));
    }
}
