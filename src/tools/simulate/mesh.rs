//! `simulate --nodes`: a whole mesh, with partitions and crashes at times that follow from the seed.

use std::time::Duration;

use clap::value_parser;
use tickmesh_client::{Client, Ended, FarewellReason, Status};
use tickmesh_loadgen::{Behaviour, Swarm, Tally};
use tickmesh_pmd::sim::Conditions;
use tickmesh_shard_workers::{Settings, Totals};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{Game, Random};
use tickmesh_wire::ConnectError;

use super::{DEFAULT_TICKS, SimulateArgs, WARM_UP};
use crate::Failure;
use crate::cli::options::parse_fraction;
use crate::cli::summary::{Summary, bot_drops, milliseconds, rounded, share};
use crate::testing::{DatabaseFaults, Fault, MeshSimulation, NodeTotals};
use crate::tools::loadgen::check_tally;

const LEASE: Duration = Duration::from_secs(8);
/// The one-way delay between nodes.
const NODE_LATENCY: Duration = Duration::from_micros(250);
/// The longest that a mesh takes to form, and to come to rest after its last fault.
const SETTLE_LIMIT: Duration = Duration::from_secs(90);
const SLICE: Duration = Duration::from_millis(50);
/// With more than this many seconds' snapshots, a session has a failover token, and its avatar is on a disk.
const NEW_SESSION_S: u64 = 2;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Mesh")]
pub(super) struct MeshFaults {
    /// How many nodes share the world, each with --workers. The links between them have --loss, and little delay
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=64))]
    pub nodes: u32,
    /// How many times a node dies, to be started again within 10 s
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(0..=10_000))]
    crashes: u32,
    /// How many times, for up to 12 s, two nodes lose each other or one loses all the rest and etcd
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(0..=10_000))]
    partitions: u32,
    /// How many times, for up to 12 s, a node cannot write its state
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(0..=10_000))]
    write_failures: u32,
    /// The chance that a call to the game's storage fails
    #[arg(long, value_name = "FRACTION", default_value = "0", value_parser = parse_fraction)]
    save_failures: f64,
    /// The most that such a call takes
    #[arg(long, value_name = "MS", default_value_t = 0, value_parser = value_parser!(u64).range(0..=60_000))]
    save_latency_ms: u64,
}

impl MeshFaults {
    pub fn is_wanted(&self) -> bool {
        self.nodes > 1 || self.crashes + self.partitions + self.write_failures > 0
    }

    pub fn database(&self) -> DatabaseFaults {
        DatabaseFaults { failure: self.save_failures, latency: Duration::from_millis(self.save_latency_ms) }
    }

    /// The faults of a run, each with its time, the first last.
    fn schedule(&self, seed: u64, length: Duration) -> Vec<(Duration, Fault)> {
        let mut random = Random::new(seed).fork(self.nodes.into());
        let fault = |number: u32| {
            let [one, other] = [(); 2].map(|()| random.below(self.nodes) as usize);
            let [when, part] = [(); 2].map(|()| f64::from(random.below(1_000)) / 1_000.0);
            let fault = match Duration::from_secs(12).mul_f64(part) {
                duration if number < self.crashes => Fault::Crash(one, duration * 10 / 12),
                duration if number >= self.crashes + self.partitions => Fault::FailWrites(one, duration),
                duration if one == other => Fault::Isolate(one, duration),
                duration => Fault::Sever(one, other, duration),
            };
            (length.mul_f64(when), fault)
        };
        let mut faults: Vec<_> =
            (0..self.crashes + self.partitions + self.write_failures).map(fault).collect();
        faults.sort_by_key(|&(at, _)| std::cmp::Reverse(at));
        faults
    }
}

/// Whether a fault may rightly have ended this session, whose player would then ask the backend for a new token.
///
/// That holds only for one that was joining, or had just joined. Any other must get its avatar back by itself.
fn is_excused<G: Game>(mesh: &MeshSimulation<G>, client: &Client<G>) -> bool {
    let (Status::Ended(ended), stats) = (client.status(), client.stats()) else { return false };
    let is_new = stats.snapshots <= NEW_SESSION_S * u64::from(stats.pace.update_hz);
    match ended {
        Ended::Handshake(ConnectError::NoAnswerToRequest(_) | ConnectError::NoAnswerToResponse(_)) => true,
        // Its node died before it had sent a failover token.
        Ended::TimedOut => is_new,
        // A node could not save, or did not answer the search for its avatar. Or the new avatar had not reached a disk.
        Ended::Farewell { reason: FarewellReason::Refused, .. } | Ended::Disconnected => {
            client.avatar_id().is_none_or(|avatar| is_new && mesh.entity(avatar).is_none())
        }
        _ => false,
    }
}

/// Runs for a slice of time, or until `end`. After a fault, the bots that are excused connect anew.
fn advance<G: Game>(mesh: &mut MeshSimulation<G>, end: Duration, has_had_fault: bool) {
    mesh.run_for(SLICE.min(end.saturating_sub(mesh.now())));
    if has_had_fault {
        let bots = mesh.clients().enumerate();
        let excused: Vec<_> =
            bots.filter(|(_, bot)| is_excused(mesh, bot)).map(|(number, _)| number).collect();
        let now = mesh.now();
        if let Some(swarm) = &mut mesh.crowd().swarm {
            excused.into_iter().for_each(|number| swarm.rejoin(now, number));
        }
    }
}

fn run_until<G: Game>(mesh: &mut MeshSimulation<G>, end: Duration, has_had_fault: bool) {
    while mesh.now() < end {
        advance(mesh, end, has_had_fault);
    }
}

/// Runs until the mesh is settled and its bots `are_in`, or it is clear that this will not happen.
fn settle<G: Game>(mesh: &mut MeshSimulation<G>, has_had_fault: bool, are_in: impl Fn(&Tally) -> bool) {
    let end = mesh.now() + SETTLE_LIMIT;
    let is_done = |mesh: &MeshSimulation<G>| mesh.is_settled() && are_in(&mesh.tally());
    while mesh.now() < end && mesh.first_failure().is_none() && !is_done(mesh) {
        advance(mesh, end, has_had_fault);
    }
}

pub(super) fn run<G: Game>(
    args: &SimulateArgs,
    rules: &Rules<G>,
    settings: &Settings,
    bots: usize,
    behaviour: Behaviour<G>,
) -> Result<(), Failure> {
    if settings.rooms.is_some() {
        return Err(Failure::usage("--nodes share one world, and cannot run rooms: leave out --mode"));
    }
    let (mut mesh, conditions) = (
        MeshSimulation::new(rules, settings, args.world.workers.into(), LEASE),
        args.network.conditions(args.link),
    );
    args.world.record.iter().for_each(|path| mesh.record(path));
    mesh.network().set_conditions(conditions);
    mesh.set_database(args.mesh.database());
    mesh.set_node_links(Conditions { loss: conditions.loss, latency: NODE_LATENCY, ..Conditions::default() });
    (0..args.mesh.nodes).for_each(|_| _ = mesh.add_node());
    settle(&mut mesh, false, |_| true);
    mesh.crowd().behaviour = behaviour;
    mesh.start_bots(0, bots, args.bots.rates());
    settle(&mut mesh, false, |tally| tally.settled() >= bots as u64);
    mesh.run_for(args.warm_up.unwrap_or(WARM_UP));

    let (before, earlier, began) = (mesh.tally(), mesh.accounts(), mesh.now());
    mesh.crowd().measure_drawn_error();
    let length = Duration::from_secs(args.ticks.unwrap_or(DEFAULT_TICKS)) / u32::from(args.world.tick_hz);
    let mut faults = args.mesh.schedule(settings.genesis.seed, length);
    let mut has_had_fault = false;
    while let Some((at, fault)) = faults.pop() {
        run_until(&mut mesh, began + at, has_had_fault);
        mesh.inflict(fault);
        has_had_fault = true;
    }
    run_until(&mut mesh, began + length, has_had_fault);
    let (after, later, drawn_error) = (mesh.tally(), mesh.accounts(), mesh.crowd().drawn_errors());
    mesh.crowd().swarm.iter_mut().for_each(Swarm::stop_churn);
    settle(&mut mesh, has_had_fault, |tally| tally.settled() - tally.rejoining >= bots as u64);
    let (last, is_settled) = (mesh.tally(), mesh.is_settled());
    mesh.finish();

    let (mut summary, totals) = (Summary::default(), mesh.totals());
    add_nodes(args, &mut summary, (&earlier, &later), length);
    // Rates are those of the measured ticks. Players are counted once, when the mesh has come to rest.
    let Tally { playing, rejoining, rejoins, snapshots_due_per_s, ended, .. } = last.clone();
    let after = Tally { playing, rejoining, rejoins, snapshots_due_per_s, ended, ..after };
    summary.add_bots(&before, &after, bots);
    summary.add_drawn_error(drawn_error);
    summary.set("entities_restored", mesh.accounts().iter().map(|it| it.restored).sum::<u64>());
    let network = mesh.network().counters().drops().map(|(name, count)| (format!("network.{name}"), count));
    summary.add_checks(totals.drops().chain(network).chain(bot_drops(&last, &Default::default())));
    summary.print(args.json);
    match mesh.first_failure() {
        Some(failure) => Err(Failure::new(failure)),
        None if !is_settled => Err(Failure::new("the mesh did not come to rest after its faults")),
        None => check_tally(&last, bots as u64),
    }
}

/// Adds what the nodes have done from `before` to `after`.
fn add_nodes(
    args: &SimulateArgs,
    summary: &mut Summary,
    (before, after): (&[NodeTotals], &[NodeTotals]),
    length: Duration,
) {
    let sum = |accounts: &[NodeTotals]| accounts.iter().map(|account| &account.totals).sum::<Totals>();
    let (counters, recent) = (sum(after).counters, sum(after).counters.since(&sum(before).counters));
    let bytes = |accounts: &[NodeTotals]| accounts.iter().map(|account| account.bytes_to_nodes).sum::<u64>();
    let rate = share(bytes(after).saturating_sub(bytes(before)) as f64, length.as_secs_f64()).round();
    let running = &after[after.len().saturating_sub(args.mesh.nodes as usize)..];
    let proxies: usize = running.iter().map(|account| account.proxies).sum();
    let hash = running.iter().map(|account| account.hash).fold(0, u64::wrapping_add);
    summary.line(
        "mesh",
        format!(
            "{} nodes hold {proxies} proxies, and send each other {rate} bytes a second",
            args.mesh.nodes
        ),
    );
    summary.line(
        "handoffs",
        format!("{} entities between nodes, {} between workers", counters.node_handoffs, counters.handoffs),
    );
    summary.set("nodes", args.mesh.nodes);
    summary.set("ticks", args.ticks.unwrap_or(DEFAULT_TICKS));
    summary.set("world_hash", format!("{hash:016x}"));
    summary.set("handoffs", counters.handoffs);
    summary.set("node_handoffs", counters.node_handoffs);
    summary.set("node_bytes_per_s", rate);
    summary.set("proxies", proxies);
    let load = |it: &NodeTotals| serde_json::json!({"players": it.totals.players, "ghosts": it.totals.ghosts, "proxies": it.proxies});
    summary.set("node_loads", running.iter().map(load).collect::<Vec<_>>());
    summary.set("mean_visible", rounded(share(recent.visible as f64, recent.snapshots as f64), 1));
    let oldest = after.iter().map(|account| account.max_update_age).max().unwrap_or_default();
    summary.set("max_update_age_ms", rounded(milliseconds(oldest), 1));
    // A node that has started again has no place among the earlier ones.
    if after.len() == before.len() {
        let spent =
            after.iter().zip(before).flat_map(|(now, then)| now.worker_cpu.iter().zip(&then.worker_cpu));
        let seconds = spent.map(|(now, then)| rounded(now.saturating_sub(*then).as_secs_f64(), 5));
        summary.set("worker_cpu_s", seconds.collect::<Vec<_>>());
        let timings: Vec<_> =
            after.iter().zip(before).map(|(now, then)| now.timing.since(&then.timing)).collect();
        summary.add_projection(&timings, args.world.workers.into(), length.as_secs_f64());
    }
    summary.set("measured_s", rounded(length.as_secs_f64(), 3));
}
