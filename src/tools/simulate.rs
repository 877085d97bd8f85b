//! `simulate`: the real server and real clients on one thread, in virtual time.

mod mesh;

use std::time::{Duration, Instant};

use clap::value_parser;
use tickmesh_loadgen::{Swarm, Tally};
use tickmesh_pmd::sim::{Bandwidth, BurstLoss, Conditions};
use tickmesh_shard_workers::Settings;
use tickmesh_sim::Game;

use super::loadgen::{check_tally, log_progress};
use crate::cli::options::{
    BotOptions, LinkOptions, MAX_BOTS, Mode, WorldOptions, parse_fraction, parse_seconds,
};
use crate::cli::summary::{Summary, bot_drops, rounded};
use crate::testing::Timing;
use crate::{Failure, Simulation};

const JOIN_LIMIT: Duration = Duration::from_secs(9);
const MEAN_BURST: f64 = 5.0;

const DEFAULT_TICKS: u64 = 600;
const WARM_UP: Duration = Duration::from_secs(2);
/// What a client's budget spends for each entity that enters its view, with the updates of the others meanwhile.
const NEW_ENTITY_BYTES: u64 = 40;

#[derive(clap::Args, Debug)]
pub(crate) struct SimulateArgs {
    /// How many ticks to run. Rates leave out the warm-up [default: 600, plus the time that a large view takes to arrive]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1 << 40))]
    ticks: Option<u64>,
    /// How long to play before measuring, once all are in [default: 2 plus that time, or the first half of a short run]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    warm_up: Option<Duration>,
    /// So many more bots all join at once when measuring begins. The bots' figures are of the others
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with_all = ["churn", "mode", "nodes", "crashes", "partitions", "write_failures"], value_parser = clap::value_parser!(u32).range(0..=MAX_BOTS as i64))]
    rush: u32,
    /// Size the world for this many players, however many bots play [default: --players, with those of --rush]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    world_players: Option<u32>,
    /// Add the bytes by kind and field, and the time by kind and callback
    #[arg(long, conflicts_with_all = ["mode", "nodes", "crashes", "partitions", "write_failures"])]
    profile: bool,
    /// End with one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    link: LinkOptions,
    #[command(flatten)]
    network: NetworkOptions,
    #[command(flatten)]
    world: WorldOptions,
    #[command(flatten)]
    bots: BotOptions,
    #[command(flatten)]
    mesh: mesh::MeshFaults,
}

/// Each applies to each direction of each client's link.
#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Network, in each direction")]
struct NetworkOptions {
    /// The chance that a datagram arrives twice
    #[arg(long, value_name = "FRACTION", default_value = "0", value_parser = parse_fraction)]
    duplication: f64,
    /// The chance that a datagram is held back by up to 100 ms
    #[arg(long, value_name = "FRACTION", default_value = "0", value_parser = parse_fraction)]
    reordering: f64,
    /// The chance that a datagram starts a run of losses, five long on average
    #[arg(long, value_name = "FRACTION", default_value = "0", value_parser = parse_fraction)]
    burst_loss: f64,
    /// Bytes a second, headers included, behind a queue of one second [default: no limit]
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u64).range(1_500..))]
    bandwidth: Option<u64>,
    /// The largest IP packet that passes [default: no limit]
    #[arg(long, value_name = "BYTES")]
    mtu: Option<usize>,
}

impl NetworkOptions {
    fn conditions(&self, link: LinkOptions) -> Conditions {
        Conditions {
            duplication: self.duplication,
            reordering: self.reordering,
            burst_loss: (self.burst_loss > 0.0)
                .then_some(BurstLoss { chance: self.burst_loss, mean_length: MEAN_BURST }),
            bandwidth: self.bandwidth.map(|bytes_per_s| Bandwidth { bytes_per_s, queue_bytes: bytes_per_s }),
            mtu: self.mtu,
            ..link.conditions()
        }
    }
}

impl SimulateArgs {
    pub fn run<G: Game>(self) -> Result<(), Failure> {
        let (mut world, clients) = (self.world.clone(), self.world.players + self.rush);
        world.players = self.world_players.unwrap_or(clients);
        let ((rules, mut settings), wanted) = (world.resolve::<G>(1, clients)?, self.world.players as usize);
        let mut behaviour = self.bots.behaviour(self.world.rooms.play.mode)?;
        if self.mesh.is_wanted() {
            return mesh::run(&self, &rules, &settings, wanted, behaviour);
        }
        let plan = self.world.rooms.play.plan(self.world.players, 1)?;
        // Every room is run again from its turns, and every bot's hashes are checked against that run.
        if let Some(rooms) = &mut settings.rooms {
            rooms.journal = usize::MAX;
        }
        if plan.is_some() {
            behaviour.full_clients.get_or_insert(1.0);
        }
        let arrival = view_arrival(&settings, wanted);
        let arrival_ticks =
            if self.ticks.is_some() { 0 } else { arrival.as_secs() * u64::from(self.world.tick_hz) };
        let ticks = self.ticks.unwrap_or(DEFAULT_TICKS) + arrival_ticks;
        let length = Duration::from_secs(ticks) / u32::from(self.world.tick_hz);
        if self.warm_up.is_some_and(|warm_up| warm_up >= length) {
            return Err(usage!("--warm-up leaves nothing to measure of a run of {length:?}: raise --ticks"));
        }
        let (workers, record_options) = (self.world.workers.into(), self.world.record_options(true));
        let mut simulation = Simulation::with_recording(&rules, &settings, workers, Some(record_options))?;
        simulation.network().set_conditions(self.network.conditions(self.link));
        simulation.ignore_worker_count();
        simulation.crowd.behaviour = behaviour;
        simulation.set_database(self.mesh.database());
        simulation.start_bots(clients as usize, self.bots.rates());
        if let Some(swarm) = &mut simulation.crowd.swarm {
            swarm.seat_in_rooms(plan);
            swarm.reserve_rush(self.rush as usize);
        }

        let (mut warm_at, latest_start) =
            (None, if self.warm_up.is_some() { ticks - 1 } else { (ticks + arrival_ticks) / 2 });
        while simulation.ticks() < latest_start && warm_at.is_none_or(|at| simulation.now() < at) {
            run_tick(&mut simulation);
            if simulation.totals().counters.joins.max(simulation.node.server.sinks.players) >= wanted as u64 {
                warm_at.get_or_insert(simulation.now() + self.warm_up.unwrap_or(WARM_UP + arrival));
            }
        }
        let (before, cpu_before) = (simulation.tally(), simulation.node.worker_cpu.to_vec());
        simulation.node.server.sinks.open_window(before.at);
        simulation.measure_drawn_error();
        let timing_before = simulation.node.critical_path.timing;
        // A short run is measured before all are in, and the rest then keep their pace.
        if let Some(swarm) = simulation.crowd.swarm.as_mut().filter(|_| self.rush > 0) {
            swarm.begin_rush(before.at);
        }
        let (mut logged_at, mut logged) = (Instant::now(), before.clone());
        let mut log = |simulation: &mut Simulation<G>| {
            if logged_at.elapsed() > Duration::from_secs(2) {
                let tally = simulation.tally();
                log_progress(&logged, &tally, &format!(", tick {} of {}", simulation.ticks(), ticks));
                (logged_at, logged) = (Instant::now(), tally);
            }
        };
        let profile = self.profile.then(|| simulation.profile(ticks - simulation.ticks(), &mut log));
        while simulation.ticks() < ticks {
            run_tick(&mut simulation);
            log(&mut simulation);
        }
        let after = simulation.tally();
        simulation.heal_database();
        let stored = simulation.node.server.sinks.finish();
        let mut summary = summarise(
            &mut simulation,
            (&before, &after),
            (&cpu_before, &timing_before),
            (wanted, self.world.rooms.play.mode),
        );
        summary.add_rush(self.rush, simulation.crowd.swarm.as_ref().and_then(Swarm::rush_joined));
        profile.iter().for_each(|profile| summary.add_profile(profile));
        summary.print(self.json);
        if let Some(mismatch) = &simulation.audit().first_mismatch {
            return Err(failure!("a client differs from the server: {mismatch}"));
        }
        // A short run may end before all are in, which is a result and no failure.
        let all_should_play = !after.ended.is_empty() || after.at >= JOIN_LIMIT;
        stored.and(check_tally(&after, if all_should_play { wanted as u64 } else { 0 }))
    }
}

/// About how long a client waits for the part of its first view that is beyond the default size, in whole seconds.
fn view_arrival(settings: &Settings, players: usize) -> Duration {
    let entities = (settings.views.max_view as u64).min(players as u64).saturating_sub(1_024);
    Duration::from_secs(entities * NEW_ENTITY_BYTES / u64::from(settings.rates.rate.max).max(1))
}

fn run_tick<G: Game>(simulation: &mut Simulation<G>) {
    simulation.run_ticks(1);
    if let (Some(matches), Some(swarm)) =
        (&mut simulation.node.server.sinks.matches, &mut simulation.crowd.swarm)
    {
        for (room, tick, hash, population) in matches.hashes.drain(..) {
            swarm.check_room(room, tick, hash, population);
        }
    }
}

fn summarise<G: Game>(
    simulation: &mut Simulation<G>,
    (before, after): (&Tally, &Tally),
    (cpu_before, timing_before): (&[Duration], &Timing),
    (wanted, mode): (usize, Mode),
) -> Summary {
    let mut summary = Summary::default();
    summary.add_server(&simulation.node.server.sinks, after.at);
    summary.add_bots(before, after, wanted);
    summary.add_room_bots(mode, before, after);
    summary.add_drawn_error(simulation.crowd.drawn_errors());
    let audit = simulation.audit();
    summary.set("verified_states", after.verified_states - before.verified_states + audit.states);
    summary.set("state_mismatches", after.state_mismatches + audit.mismatches);
    summary.set("verified_views", audit.views);

    let seconds = (after.at - before.at).as_secs_f64();
    let cpu = simulation.node.worker_cpu.iter().zip(cpu_before);
    let cpu: Vec<_> = cpu.map(|(now, then)| (*now - *then).as_secs_f64()).collect();
    let busiest = cpu.iter().copied().fold(0.0, f64::max);
    summary.line(
        "cpu",
        format!(
            "{:.3} s in all workers and {busiest:.3} s in the busiest, for {seconds:.2} s measured",
            cpu.iter().sum::<f64>()
        ),
    );
    summary.set("worker_cpu_s", cpu.iter().map(|&spent| rounded(spent, 5)).collect::<Vec<_>>());
    summary.add_projection(&[simulation.node.critical_path.timing.since(timing_before)], cpu.len(), seconds);
    summary.set("measured_s", rounded(seconds, 3));
    let network =
        simulation.network().counters().drops().map(|(name, count)| (format!("network.{name}"), count));
    summary
        .add_checks(simulation.totals().drops().chain(network).chain(bot_drops(after, &Default::default())));
    summary
}
