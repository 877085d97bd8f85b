//! `tickmesh check-determinism`: one command log, run in step in worlds that must not be told apart.

mod bots;
#[cfg(test)]
pub(crate) mod flawed;
#[cfg(test)]
mod tests;

use serde_json::json;
use tickmesh_shard_workers::Cluster;
use tickmesh_sim::engine::{Command, Genesis, Rules, WorldKey};
use tickmesh_sim::{Game, Tick};

use self::bots::Bots;
use crate::Failure;
use crate::tools::replay::compare::Difference;
use crate::tools::replay::panics::guard;
use crate::tools::replay::{Outcome, worker_count};

const TICK_HZ: u16 = 60;
const MAX_REWIND_MS: u16 = 250;
/// About how many times a check saves and restores the world.
const RESTORES: u64 = 10;

/// Runs the game's bots on different worker counts and through save and restore, and compares every entity
/// after every tick. Names the first tick, entity and field that diverge, and then exits with 1.
#[derive(Debug, clap::Args)]
pub(crate) struct DeterminismArgs {
    /// The game's workload [default: its first]
    #[arg(long, value_name = "W")]
    workload: Option<String>,
    #[command(flatten)]
    game: crate::cli::options::GameOptions,
    /// Bots, which join, play, send messages, leave and come back
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    players: u32,
    /// Ticks to run, at 60 to the second
    #[arg(long, value_name = "N", default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..))]
    ticks: u64,
    /// Seeds the world and the bots
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Worker counts to compare. The first runs twice
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,2,7,16", value_parser = worker_count())]
    workers: Vec<usize>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

/// How a run differs from the first, and so what its divergence points to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Variation {
    Repeat,
    Workers,
    Restore,
}

impl Variation {
    fn name(self) -> &'static str {
        match self {
            Self::Repeat => "repeat",
            Self::Workers => "workers",
            Self::Restore => "restore",
        }
    }

    fn likely_causes(self) -> &'static str {
        match self {
            Self::Repeat => {
                "the order of a HashMap or HashSet; a static or a thread-local; a clock, an address, or random \
                 numbers that are not from `Context::random`"
            }
            Self::Workers => {
                "mutable state in the game that entities share (an atomic, a Mutex), which shows the order in \
                 which they step; the order of a HashMap or HashSet"
            }
            Self::Restore => {
                "a hand-written `Data` that does not pack all of its value, or unpacks it differently; state \
                 kept in the game instead of in an entity"
            }
        }
    }
}

struct Run<G: Game> {
    variation: Variation,
    name: String,
    workers: usize,
    world: Cluster<G>,
}

/// The first run, whose world the bots play in, and those that are held against it.
struct Check<G: Game> {
    genesis: Genesis,
    bots: Bots<G>,
    first: Cluster<G>,
    others: Vec<Run<G>>,
    commands: usize,
    restores: usize,
}

impl DeterminismArgs {
    /// Runs the check on `G`.
    pub fn run<G: Game>(self) -> Result<(), Failure> {
        self.check::<G>()?.conclude(self.json)
    }

    fn check<G: Game>(&self) -> Result<Outcome, Failure> {
        let workload = self.workload.as_deref().or(G::WORKLOADS.first().copied()).unwrap_or_default();
        let setup = self.game.setup::<G>(workload, self.players, TICK_HZ)?;
        let key = Some(WorldKey::from_seed(self.seed));
        let genesis = Genesis { setup, seed: self.seed, key, tick: Tick(0), max_rewind_ms: MAX_REWIND_MS };
        let mut check = Check::<G>::new(genesis, &self.workers, self.ticks)?;
        let divergence = check.run(self.ticks)?;

        let (ticks, hash) = (check.first.tick().0, format!("{:016x}", check.first.hash()));
        let handoffs: u64 = check.unbroken_worlds().map(|world| world.counters().handoffs).sum();
        let mut json = json!({
            "deterministic": divergence.is_none(),
            "game": G::NAME,
            "workload": workload,
            "workers": self.workers,
            "ticks": ticks,
            "commands": check.commands,
            "handoffs": handoffs,
            "restores": check.restores,
            "world_hash": hash,
        });
        let Some((index, difference)) = divergence else {
            let text = format!(
                "{} ({workload}) did not diverge in {ticks} ticks on {:?} workers, with {} commands, {handoffs} \
                 handoffs and {} restores; world hash {hash}",
                G::NAME,
                self.workers,
                check.commands,
                check.restores,
            );
            return Ok(Outcome { passed: true, text, json });
        };

        // Effects show in their targets a tick later.
        let sequel = if difference.entity.is_none() { check.sequel(index)? } else { None };
        let Run { variation, name, .. } = &check.others[index];
        let first = run_name(self.workers[0]);
        let names = [first.as_str(), name];
        let findings: Vec<_> =
            [&difference].into_iter().chain(&sequel).map(|it| it.describe(names)).collect();
        let text = format!(
            "{} ({workload}, seed {}) is not deterministic: the runs {} and {} diverge\n{}\nLikely causes: {}.",
            G::NAME,
            self.seed,
            names[0],
            names[1],
            findings.join("\n"),
            variation.likely_causes(),
        );
        json["variation"] = variation.name().into();
        json["difference"] = difference.json();
        json["sequel"] = sequel.as_ref().map(Difference::json).into();
        Ok(Outcome { passed: false, text, json })
    }
}

impl<G: Game> Check<G> {
    fn new(genesis: Genesis, counts: &[usize], ticks: u64) -> Result<Self, Failure> {
        let world = |workers| Ok::<_, Failure>(Cluster::new(&fresh_rules(&genesis)?, &genesis, workers));
        let run = |(index, &workers)| {
            let (variation, name) = match index {
                0 => (Variation::Repeat, format!("{} again", run_name(workers))),
                _ => (Variation::Workers, run_name(workers)),
            };
            Ok(Run { variation, name, workers, world: world(workers)? })
        };
        Ok(Self {
            bots: Bots::new(fresh_rules(&genesis)?, &genesis, ticks),
            first: world(counts[0])?,
            others: counts.iter().enumerate().map(run).collect::<Result<_, Failure>>()?,
            commands: 0,
            restores: 0,
            genesis,
        })
    }

    /// Runs to the end, or to the first divergence: which of the others it is in, and what it is.
    fn run(&mut self, ticks: u64) -> Result<Option<(usize, Difference)>, Failure> {
        // An odd period does not stay in phase with a game's own rounds and timers.
        let period = (ticks / RESTORES) | 1;
        for tick in 1..=ticks {
            self.step()?;
            let mut divergence = self.divergence();
            if divergence.is_none() && (tick - 1) % period == 0 {
                self.save_and_restore()?;
                divergence = self.divergence();
            }
            if divergence.is_some() {
                return Ok(divergence);
            }
        }
        Ok(None)
    }

    fn step(&mut self) -> Result<(), Failure> {
        let tick = self.first.tick() + 1;
        let commands: Vec<Command<G>> =
            guard(tick, || self.bots.play(&self.first)).map_err(|error| failure!("{error} (in a bot)"))?;
        self.commands += commands.len();
        // A command that a world refuses is for an entity that differs, which the comparison reports.
        let step = |world: &mut Cluster<G>| guard(tick, || world.step(commands.iter().cloned()).is_ok());
        step(&mut self.first).map_err(Failure::new)?;
        for Run { name, world, .. } in &mut self.others {
            step(world).map_err(|error| failure!("{error} (in the run {name}, not the first)"))?;
        }
        Ok(())
    }

    fn divergence(&self) -> Option<(usize, Difference)> {
        let differences = self.others.iter().map(|run| Difference::between(&self.first, &run.world));
        differences.enumerate().find_map(|(index, difference)| Some((index, difference?)))
    }

    fn sequel(&mut self, index: usize) -> Result<Option<Difference>, Failure> {
        self.step()?;
        Ok(Difference::between(&self.first, &self.others[index].world).filter(|next| next.entity.is_some()))
    }

    /// Saves each run in turn, and restores it on the next one's worker count.
    fn save_and_restore(&mut self) -> Result<(), Failure> {
        self.others.pop_if(|run| run.variation == Variation::Restore);
        let source = &self.others[self.restores % self.others.len()];
        let workers = self.others[(self.restores + 1) % self.others.len()].workers;
        let (tick, rules) = (self.first.tick(), fresh_rules(&self.genesis)?);
        let restore = || {
            let parts = source.world.save();
            let parts: Vec<_> = parts.iter().map(Vec::as_slice).collect();
            Cluster::restore(&rules, &self.genesis, workers, tick, &parts)
        };
        let world = guard(tick, restore).map_err(Failure::new)?.map_err(|error| {
            let causes = Variation::Restore.likely_causes();
            failure!("the world saved at tick {tick} does not restore: {error}\nLikely causes: {causes}.")
        })?;
        let name = format!("restored at tick {tick} {}", run_name(workers));
        self.others.push(Run { variation: Variation::Restore, name, workers, world });
        self.restores += 1;
        Ok(())
    }

    fn unbroken_worlds(&self) -> impl Iterator<Item = &Cluster<G>> {
        self.others.iter().filter(|run| run.variation != Variation::Restore).map(|run| &run.world)
    }
}

/// Every run builds the game anew, as separate processes would, so that nothing in it is shared by luck.
fn fresh_rules<G: Game>(genesis: &Genesis) -> Result<Rules<G>, Failure> {
    guard(genesis.tick, || genesis.rules()).map_err(Failure::new)?.map_err(Failure::usage)
}

fn run_name(workers: usize) -> String {
    format!("on {workers} worker{}", if workers == 1 { "" } else { "s" })
}
