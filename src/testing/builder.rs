//! Setting a simulation up for a game's own tests.

use std::sync::Arc;
use std::time::Duration;

use tickmesh_pmd::sim::Conditions;
use tickmesh_shard_workers::Settings;
use tickmesh_sim::engine::{Genesis, Rules, WorldKey};
use tickmesh_sim::{Game, Join, Setting, Setup, Tick};

use super::{MeshSimulation, Simulation};
use crate::Storage;

/// How long a node of a simulated mesh may be silent.
const LEASE: Duration = Duration::from_secs(3);

/// The settings of a [`Simulation`]. Without any, it is one worker on a perfect network, in the game's first workload.
#[must_use]
pub struct SimulationBuilder<G: Game> {
    genesis: Genesis,
    workers: usize,
    conditions: Conditions,
    audits: bool,
    storage: Option<Arc<dyn Storage<G>>>,
    needs_load: Option<fn(&Join) -> bool>,
}

/// Why a simulation cannot start. The sentence names the setting at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

impl<G: Game> SimulationBuilder<G> {
    pub(super) fn new() -> Self {
        let setup = Setup::new(G::WORKLOADS.first().unwrap_or(&""), 16, 60);
        let max_rewind_ms = Settings::DEFAULT_MAX_REWIND_MS;
        let genesis = Genesis { setup, seed: 0, key: None, tick: Tick(0), max_rewind_ms };
        Self {
            genesis,
            workers: 1,
            conditions: Conditions::default(),
            audits: true,
            storage: None,
            needs_load: None,
        }
        .seed(1)
    }

    /// The game's map or mode, and how many players it is sized for and admits. The default is 16.
    pub fn workload(mut self, workload: &str, players: u32) -> Self {
        (self.genesis.setup.workload, self.genesis.setup.players) = (workload.to_owned(), players);
        self
    }

    /// One key of the config's `[game]` table.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.genesis.setup.settings.insert(0, Setting { key: key.to_owned(), value: value.to_string() });
        self
    }

    /// The workers of each node.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// The source of all randomness, the network's included.
    pub fn seed(mut self, seed: u64) -> Self {
        (self.genesis.seed, self.genesis.key) = (seed, Some(WorldKey::from_seed(seed)));
        self
    }

    /// Every client's round trip, and the share of datagrams that is lost in each direction.
    pub fn link(self, round_trip: Duration, loss: f64) -> Self {
        Self { conditions: Conditions { latency: round_trip / 2, loss, ..Conditions::default() }, ..self }
    }

    /// Whether clients are compared with the server as they go. That keeps copies of the world, so turn it off for a
    /// large one.
    pub fn audit(self, audits: bool) -> Self {
        Self { audits, ..self }
    }

    /// The game's database, which every node calls on the simulation's own thread.
    pub fn storage<S: Storage<G>>(self, storage: S) -> Self {
        Self { storage: Some(Arc::new(storage)), needs_load: Some(S::needs_load), ..self }
    }

    /// One node, with no clients yet.
    ///
    /// # Errors
    /// If the game or the engine refuses a setting.
    pub fn build(self) -> Result<Simulation<G>, SetupError> {
        let (rules, settings) = self.resolve()?;
        let mut simulation = Simulation::new(&rules, &settings, self.workers).map_err(SetupError)?;
        simulation.network().set_conditions(self.conditions);
        simulation.crowd.set_storage(self.storage);
        simulation.auditor.is_on = self.audits;
        Ok(simulation)
    }

    /// A mesh of so many `nodes`, which have divided the world among them.
    ///
    /// # Errors
    /// If the game or the engine refuses a setting.
    pub fn build_mesh(self, nodes: usize) -> Result<MeshSimulation<G>, SetupError> {
        let (rules, settings) = self.resolve()?;
        let mut mesh = MeshSimulation::new(&rules, &settings, self.workers, LEASE);
        mesh.network().set_conditions(self.conditions);
        mesh.crowd().set_storage(self.storage);
        (0..nodes).for_each(|_| _ = mesh.add_node());
        mesh.set_node_links(Conditions::default());
        while !mesh.is_settled() && mesh.now() < 20 * LEASE {
            mesh.run_for(LEASE / 10);
        }
        match mesh.first_failure().or((!mesh.is_settled()).then_some("the nodes have not formed a mesh")) {
            Some(failure) => Err(SetupError(failure.to_owned())),
            None => Ok(mesh),
        }
    }

    fn resolve(&self) -> Result<(Rules<G>, Settings), SetupError> {
        self.genesis.setup.check_keys::<G>().map_err(SetupError)?;
        let rules = self.genesis.rules().map_err(SetupError)?;
        let settings = Settings { needs_load: self.needs_load, ..Settings::new(&self.genesis, &rules) };
        Ok((rules, settings))
    }
}
