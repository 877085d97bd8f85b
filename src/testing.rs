//! A whole node and its clients on one thread, in virtual time, from one seed.

mod audit;
mod builder;
mod checkers;
mod critical_path;
mod crowd;
mod database;
mod drawn_error;
mod mesh;
mod node;
mod player;
mod posted;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

pub use audit::Audit;
pub use builder::{SetupError, SimulationBuilder};
pub(crate) use critical_path::Timing;
pub use database::DatabaseFaults;
pub(crate) use mesh::NodeTotals;
pub use mesh::{Fault, MeshSimulation};
pub use player::Player;
pub use posted::Posted;
use tickmesh_client::{Client, Config};
use tickmesh_loadgen::{Swarm, Tally};
use tickmesh_pmd::sim::Network;
use tickmesh_shard_workers::{Clock, PostError, Recipient, Settings, Totals};
use tickmesh_sim::engine::{Envelope, Record, Rules};
use tickmesh_sim::{EntityId, Game, Holds, OutboxId};
use tickmesh_wire::{LinkStats, Rates};

use self::audit::Auditor;
use self::crowd::Crowd;
use self::node::SimNode;
use crate::Failure;
use crate::profile::Profile;
use crate::server::sinks::RecordOptions;

const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)), 40_000);
const UNIX_EPOCH: u64 = 1_800_000_000;
/// The most that time moves at once, unless it is set.
const STEP: Duration = Duration::from_millis(1);
const JOIN_LIMIT: Duration = Duration::from_secs(10);

struct VirtualClock {
    base: Duration,
    work: Box<dyn Fn() -> Duration>,
}

impl VirtualClock {
    fn at(base: Duration) -> Self {
        Self { base, work: Box::new(Duration::default) }
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Duration {
        self.base + (self.work)()
    }

    fn unix_seconds(&self) -> u64 {
        UNIX_EPOCH + self.now().as_secs()
    }
}

/// The real workers, bots and clients over a simulated network. The same calls give the same run.
///
/// Each client builds the game for itself, from the server's welcome. Every client that decodes is checked against the server as it goes: see [`Simulation::audit`].
pub struct Simulation<G: Game> {
    pub(crate) crowd: Crowd<G>,
    clock: VirtualClock,
    pub(crate) node: SimNode<G>,
    step: Duration,
    auditor: Auditor<G>,
}

impl<G: Game> Simulation<G> {
    /// Begins to set one up.
    pub fn builder() -> SimulationBuilder<G> {
        SimulationBuilder::new()
    }

    /// A node of `workers` on a perfect network, with no clients yet.
    ///
    /// # Errors
    /// A sentence that names the setting at fault.
    #[doc(hidden)]
    pub fn new(rules: &Rules<G>, settings: &Settings, workers: usize) -> Result<Self, String> {
        Self::with_recording(rules, settings, workers, None).map_err(|failure| failure.to_string())
    }

    pub(crate) fn with_recording(
        rules: &Rules<G>,
        settings: &Settings,
        workers: usize,
        record_options: Option<RecordOptions>,
    ) -> Result<Self, Failure> {
        let mut crowd = Crowd::new(rules, settings.genesis.seed);
        let access = crowd.access(SERVER);
        let node = SimNode::new(&mut crowd, (SERVER, workers), (settings, &access), record_options, None)?;
        let (clock, auditor) = (VirtualClock::at(Duration::ZERO), Auditor::new(rules, &settings.views));
        Ok(Self { crowd, clock, node, step: STEP, auditor })
    }

    /// The network, to impair it.
    pub fn network(&self) -> &Network {
        &self.crowd.network
    }

    /// Makes the game's storage slow, or failing.
    pub fn set_database(&mut self, faults: DatabaseFaults) {
        self.crowd.database.borrow_mut().faults = faults;
    }

    /// Ends the database's faults and waits, so that the end of a run stores what is left.
    pub(crate) fn heal_database(&mut self) {
        self.set_database(DatabaseFaults::default());
        // The call that is under way may still fail, and is then made again.
        for _ in 0..2 {
            self.crowd.database.borrow_mut().now += Duration::from_secs(3_600);
            self.node.server.sinks.poll();
        }
    }

    /// The outbox items that the game has stored, each once, in order.
    pub fn stored_items(&self) -> Vec<(OutboxId, G::Outbox)> {
        self.crowd.database.borrow().items.clone()
    }

    /// Makes work take time, which it otherwise does not. `total` gives all the time spent so far.
    pub fn charge_work(&mut self, total: impl Fn() -> Duration + 'static) {
        self.clock.work = Box::new(total);
    }

    /// Lets time move by up to `step` at once, instead of 1 ms. A long run is then cheaper, and a datagram may be
    /// read that much late. Ticks keep their times.
    pub fn set_step(&mut self, step: Duration) {
        self.step = step.max(STEP);
    }

    /// Starts `bots` of the game's own.
    ///
    /// # Panics
    /// If bots have been started before, or there are none.
    pub fn start_bots(&mut self, bots: usize, rates: Rates) {
        self.crowd.start_bots(SERVER, bots, rates);
    }

    /// A new client with a fresh token for this server, which times out after ten seconds of silence.
    ///
    /// # Panics
    /// If `user_data` is over 256 bytes.
    pub fn client<H: Game>(&mut self, client_id: u64, user_data: &[u8], config: Config) -> Client<H> {
        self.crowd.client((SERVER, self.now()), client_id, user_data, config)
    }

    /// Starts a client that the caller steers, at an address of its own. Returns its number for
    /// [`Simulation::player`].
    pub fn connect(&mut self, client_id: u64, user_data: &[u8], config: Config) -> usize {
        let client = self.client(client_id, user_data, config);
        self.crowd.add_player(client)
    }

    /// Connects a client with the default settings, and runs until it plays. Returns its number for
    /// [`Simulation::player`], and its avatar.
    ///
    /// # Panics
    /// If it is refused, or is not playing after ten seconds.
    pub fn join(&mut self, client_id: u64, user_data: &[u8]) -> (usize, EntityId) {
        let (number, deadline) =
            (self.connect(client_id, user_data, Config::default()), self.now() + JOIN_LIMIT);
        loop {
            match self.crowd.players[number].avatar_once_playing(self.clock.now() >= deadline) {
                Some(avatar) => return (number, avatar),
                None => self.run_ticks(1),
            }
        }
    }

    /// Spawns an entity, by a recorded command of the next tick, and runs that tick.
    pub fn place(&mut self, state: impl Into<G::Entity>) -> EntityId {
        self.place_all([state])[0]
    }

    /// Like [`Simulation::place`], for any number of entities in one tick.
    pub fn place_all(&mut self, states: impl IntoIterator<Item = impl Into<G::Entity>>) -> Vec<EntityId> {
        let ids = states.into_iter().map(|state| self.node.put(self.crowd.new_id(), state.into())).collect();
        self.run_ticks(1);
        ids
    }

    /// As [`Handle::post`](crate::Handle::post). It runs until the server has answered.
    ///
    /// # Errors
    /// The same.
    pub fn post(
        &mut self,
        recipient: Recipient,
        key: Option<&str>,
        command: G::Effect,
    ) -> Result<Option<G::Effect>, PostError> {
        let posted = self.begin_post(recipient, key, command);
        loop {
            match posted.poll() {
                Some(result) => return result,
                None => self.run_ticks(1),
            }
        }
    }

    /// Like [`Simulation::post`], and runs no tick.
    pub fn begin_post(&mut self, recipient: Recipient, key: Option<&str>, command: G::Effect) -> Posted<G> {
        Posted::new(Some(&self.node.server.sinks.inbox), (recipient, key, self.crowd.new_id().0), command)
    }

    /// Changes the entity `id` at the start of the next tick. It does not run that tick, so several can change in one.
    ///
    /// # Panics
    /// If there is no such entity.
    pub fn edit(&mut self, id: EntityId, change: impl FnOnce(&mut G::Entity)) {
        let mut state = self.entity(id).expect("the entity to edit exists").clone();
        change(&mut state);
        self.node.put(id, state);
    }

    /// The entity `id` on the server, if it exists and is of the kind `K`.
    pub fn get<K>(&self, id: EntityId) -> Option<&K>
    where
        G::Entity: Holds<K>,
    {
        self.entity(id)?.get()
    }

    /// The server's entities of the kind `K`, in order of id.
    pub fn all<K>(&self) -> Vec<(EntityId, &K)>
    where
        G::Entity: Holds<K>,
    {
        let mut all =
            Vec::from_iter(self.node.records().filter_map(|record| Some((record.id, record.state.get()?))));
        all.sort_unstable_by_key(|&(id, _)| id);
        all
    }

    /// A client that [`Simulation::connect`] or [`Simulation::join`] started.
    pub fn player(&mut self, number: usize) -> &mut Player<G> {
        &mut self.crowd.players[number]
    }

    /// Runs for `duration` of virtual time.
    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now() + duration;
        while self.now() < end {
            self.advance(true);
        }
    }

    /// Runs until `ticks` more have ended.
    ///
    /// # Panics
    /// If the server has been stopped.
    pub fn run_ticks(&mut self, ticks: u64) {
        let end = self.ticks() + ticks;
        while self.ticks() < end {
            assert!(self.node.next_due < Duration::MAX, "the server has stopped");
            self.advance(true);
        }
    }

    /// Lets `duration` pass with the server frozen.
    pub fn stall_server(&mut self, duration: Duration) {
        let end = self.now() + duration;
        while self.now() < end {
            self.advance(false);
        }
    }

    /// Asks the server to send its players away and stop, as a signal does.
    pub fn stop_server(&mut self) {
        self.node.server.stopper.stop();
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    /// The ticks that have ended.
    pub fn ticks(&self) -> u64 {
        self.node.server.sinks.ticks
    }

    /// The last tick's world hash.
    pub fn hash(&self) -> u64 {
        self.node.server.sinks.hash
    }

    /// Runs so many `ticks` under the profiler, calling `before_tick` before each. Returns the `profile` of `simulate`.
    #[doc(hidden)]
    pub fn profile(&mut self, ticks: u64, mut before_tick: impl FnMut(&mut Self)) -> Profile {
        let (profiler, began) = (self.node.server.sinks.monitor.profiler().clone(), self.now());
        let (cpu, timing) = (self.node.worker_cpu.iter().sum::<Duration>(), self.node.critical_path.timing);
        for left in (0..ticks).rev() {
            before_tick(self);
            // The workers end the profile with the tick in which they find it off.
            profiler.switch(left > 0);
            self.run_ticks(1);
        }
        let (workers, node) = (std::iter::from_fn(|| profiler.poll()).collect(), &self.node);
        let (spent, busy) =
            (node.critical_path.timing.since(&timing).spent, node.worker_cpu.iter().sum::<Duration>() - cpu);
        Profile::with_clock(workers, (self.now() - began).as_secs_f64(), spent, busy)
    }

    /// What the workers have counted, added up.
    pub fn totals(&self) -> Totals {
        self.node.server.sinks.sum()
    }

    /// The longest that a changed, visible entity has gone unsent to any client.
    pub fn max_update_age(&self) -> Duration {
        self.node.server.sinks.window.max_update_age
    }

    /// Starts to compare, in every tick, what the clients that decode would draw with the server's true states.
    pub fn measure_drawn_error(&mut self) {
        self.crowd.measure_drawn_error();
    }

    /// The `drawn_error_p99` of `simulate`, since [`Simulation::measure_drawn_error`]. It is `None` until a client
    /// has had something to draw.
    pub fn drawn_error_p99(&self) -> Option<f64> {
        self.crowd.drawn_errors()[0]
    }

    /// The same over the 100 entities that are nearest to each client.
    #[doc(hidden)]
    pub fn drawn_error_nearest_p99(&self) -> Option<f64> {
        self.crowd.drawn_errors()[1]
    }

    /// What each worker has counted.
    pub fn worker_totals(&self) -> &[Totals] {
        &self.node.server.sinks.totals
    }

    /// What the bots have counted.
    pub fn tally(&self) -> Tally {
        self.crowd.tally(self.now())
    }

    /// The bots' clients.
    pub fn bots(&self) -> impl Iterator<Item = &Client<G>> {
        self.crowd.bots()
    }

    /// The clients that [`Simulation::connect`] started, then the bots'.
    pub fn clients(&self) -> impl Iterator<Item = &Client<G>> {
        self.crowd.clients()
    }

    /// What the server measures of the link to the player of `avatar`.
    pub fn link(&self, avatar: EntityId) -> Option<LinkStats> {
        self.node.server.workers.iter().find_map(|worker| worker.link(avatar))
    }

    /// What comparing clients with the server has found.
    pub fn audit(&self) -> &Audit {
        &self.auditor.audit
    }

    /// Every entity on the server, with the worker that owns it.
    pub fn entities(&self) -> impl Iterator<Item = (usize, &Record<G::Entity>)> {
        let shards = self.node.shards().enumerate();
        shards.flat_map(|(worker, shard)| shard.store().owned().map(move |(_, record)| (worker, record)))
    }

    /// Every effect in flight between two ticks.
    pub fn pending_effects(&self) -> impl Iterator<Item = &Envelope<G::Effect>> {
        self.node.shards().flat_map(|shard| shard.pending_effects())
    }

    /// An entity's state on the server.
    pub fn entity(&self, id: EntityId) -> Option<&G::Entity> {
        let mut stores = self.node.shards().map(|shard| shard.store());
        stores.find_map(|store| Some(&store.record(store.find_owned(id)?).state))
    }

    /// Makes the run the same on any number of workers: each input arrives in the same tick, or is lost on all.
    pub(crate) fn ignore_worker_count(&mut self) {
        // The order of handshakes decides the clients' indices. A connection request is type 0, and a response type 3.
        self.network()
            .ignore_queue_count(|datagram| matches!(datagram.first().map(|it| it & 15), Some(0 | 3)));
        self.node.receives_first = true;
    }

    fn advance(&mut self, server_runs: bool) {
        let limit = self.now() + self.step;
        self.crowd.database.borrow_mut().now = self.now();
        if server_runs && self.node.run(&self.clock, limit) {
            if let Some(drawn_error) = &mut self.crowd.drawn_error {
                drawn_error.record(self.node.server.sinks.tick, self.node.records());
            }
            let bots = self.crowd.swarm.iter().flat_map(Swarm::full_clients);
            let decoding = bots.chain(self.crowd.players.iter().map(|player| &player.client));
            self.auditor.check_server(&self.node, decoding.filter_map(Client::avatar_id));
        }
        let now = self.now();
        self.crowd.run(now, |client, tick| self.auditor.check_client(client, tick));
        let next = if server_runs { self.node.next_due.min(limit) } else { limit };
        self.clock.base += next.saturating_sub(now);
    }
}
