//! `bench`: a server and its bots in one process, on separate cores, in real time.

mod rig;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use tickmesh_loadgen::{Behaviour, FloodMix, Swarm, SwarmConfig, Tally};
use tickmesh_pmd::{Impaired, Impairment, Port, socket};
use tickmesh_shard_workers::{Access, Clock, Counters, SystemClock};
use tickmesh_sim::Game;
use tickmesh_wire::PrivateKey;

use self::rig::{REPORT_PERIOD, Rig};
use super::loadgen::check_tally;
use crate::Failure;
use crate::admin::{AdminOptions, Subject};
use crate::cli::options::{BotOptions, MAX_BOTS, Mode, WorldOptions, parse_seconds};
use crate::cli::output;
use crate::cli::summary::{Summary, bot_drops, rounded, share};
use crate::profile::Profile;
use crate::server::device::{Carrier, EalOptions, Io, Sockets};
use crate::server::footprint::Footprint;
use crate::server::keys;
use crate::server::outbox::Outbox;
use crate::server::recovery::StateOptions;
use crate::server::runtime::{CorePlacement, Interrupt, WorkerThreads};
use crate::server::{ServerConfig, ServerParts};
use crate::storage::GameStorage;

const JOIN_LIMIT: Duration = Duration::from_secs(20);
const SETTLING_STEP: Duration = Duration::from_millis(200);
const SETTLING_STEPS: u32 = 75;
/// The share of their time above which the bots, not the server, may be what fell short.
const BOTS_SATURATED: f64 = 0.95;

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct BenchArgs {
    /// What joins server and bots: DPDK's net_ring, or sockets on loopback
    #[arg(long, value_name = "KIND", default_value = if cfg!(feature = "dpdk") { "dpdk" } else { "socket" })]
    io: Io,
    /// How long to measure, after the warm-up [default: 10, or 20 with --search]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub duration: Option<Duration>,
    /// How long to play before measuring, once all are in. It is up to 15 s longer if the server then sheds load
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = parse_seconds)]
    warm_up: Duration,
    /// Give the bots round trips of 20 to 150 ms, and 1% loss each way
    #[arg(long)]
    wan: bool,
    /// On DPDK, add unwanted datagrams from the start, as in junk=1000000,requests=50000. The rates a second are of junk, forged (tags), replayed, (false) requests and chatter (from a connected client). deaf is a number of clients that never acknowledge
    #[arg(long, value_name = "MIX", conflicts_with_all = ["wan", "search"])]
    flood: Option<FloodMix>,
    /// So many more bots all join at once when measuring begins. The bots' figures are of the others
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with_all = ["search", "flood", "churn", "mode"], value_parser = clap::value_parser!(u32).range(0..=MAX_BOTS as i64))]
    rush: u32,
    /// Find the most players at which three of five runs hold, starting from --players
    #[arg(long, conflicts_with_all = ["record", "admin", "churn"])]
    search: bool,
    /// The most players that --search tries [default: 64000, the most bots that one process runs]
    #[arg(long, value_name = "N", requires = "search", value_parser = clap::value_parser!(u32).range(1..=MAX_BOTS as i64))]
    pub max_players: Option<u32>,
    /// The core for each worker, as in 2,3,4 [default: the last ones]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    cores: Vec<usize>,
    /// Keep the world in this empty directory, as serve does, and measure its checkpoints
    #[arg(long, value_name = "DIR", conflicts_with = "search")]
    state_dir: Option<PathBuf>,
    /// Size the world for this many players, however many bots play [default: --players, with those of --rush]
    #[arg(long, value_name = "N", conflicts_with = "search", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    world_players: Option<u32>,
    /// Add the bytes by kind and field, and the time by kind and callback. Measuring those slows the server
    #[arg(long, conflicts_with_all = ["search", "mode"])]
    profile: bool,
    /// End with one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub world: WorldOptions,
    #[command(flatten)]
    bots: BotOptions,
    #[command(flatten)]
    admin: AdminOptions,
    #[command(flatten)]
    eal: EalOptions,
}

/// One run's results.
pub(super) struct Outcome {
    pub summary: Summary,
    pub holds: bool,
    tally: Tally,
}

/// What joins the server and its bots.
struct Wiring<'a, P> {
    server: SocketAddr,
    /// The server's, then the bots'.
    carriers: &'a [&'a dyn Carrier],
    server_ports: Vec<P>,
}

impl BenchArgs {
    pub fn run<G: Game>(self) -> Result<(), Failure> {
        let behaviour = self.bots.behaviour::<G>(self.world.rooms.play.mode)?;
        if behaviour.full_clients == Some(0.0) {
            return Err(Failure::usage("a run holds only if some bots verify it: raise --full-clients"));
        }
        let interrupt = Interrupt::catch()?;
        let outcome = if self.search {
            super::search::search(&self, &behaviour, &interrupt)?
        } else {
            self.measure(self.world.bots()? + self.rush as usize, &behaviour, &interrupt)?
        };
        outcome.summary.print(self.json);
        if self.search && !outcome.holds {
            return Err(Failure::new("no run holds, even with one player"));
        }
        check_tally(&outcome.tally, if self.search { 0 } else { self.world.players.into() })
    }

    /// One run. DPDK's pools are sized for `most_bots`, which must be the same in every run of a process.
    pub(super) fn measure<G: Game>(
        &self,
        most_bots: usize,
        behaviour: &Behaviour<G>,
        interrupt: &Interrupt,
    ) -> Result<Outcome, Failure> {
        let (workers, bots) = (usize::from(self.world.workers), self.world.bots()?);
        self.world.resolve::<G>(1, self.world.players)?;
        let endpoints = bots + self.rush as usize + self.flood.map_or(0, |flood| flood.endpoints());
        if self.flood.is_some() && self.io != Io::Dpdk {
            return Err(Failure::usage("--flood runs over DPDK's rings: leave out --io socket"));
        } else if self.flood.is_some() && self.world.rooms.play.mode != Mode::World {
            return Err(Failure::usage("--flood is for a shared world: leave out --mode"));
        } else if endpoints > MAX_BOTS as usize && self.rush > 0 {
            return Err(usage!(
                "--players and --rush are {endpoints} bots, and one process runs at most {MAX_BOTS}"
            ));
        } else if endpoints > MAX_BOTS as usize {
            let most = MAX_BOTS as usize + bots - endpoints;
            return Err(usage!("--flood leaves source ports for {most} bots: lower --players"));
        }
        match (self.io.check()?, most_bots) {
            #[cfg(feature = "dpdk")]
            (Io::Dpdk, most_bots) => {
                let link = self.eal.open_ring_link(workers, endpoints, most_bots)?;
                let server = tickmesh_pmd::dpdk::RingLinkConfig::new(workers, bots).server.address;
                let wiring =
                    Wiring { server, carriers: &[&link.server, &link.bots], server_ports: link.server_ports };
                self.play_over(wiring, link.bots_port, behaviour, interrupt)
            }
            _ => {
                let ports = socket::listen((Ipv4Addr::LOCALHOST, 0).into(), workers).map_err(Failure::new)?;
                let wiring = Wiring {
                    server: ports[0].local_addr(),
                    carriers: &[&Sockets::new()],
                    server_ports: ports,
                };
                let bots = socket::connect(wiring.server, endpoints).map_err(Failure::new)?;
                self.play_over(wiring, bots, behaviour, interrupt)
            }
        }
    }

    fn play_over<G: Game>(
        &self,
        wiring: Wiring<impl Port<Packet: Send> + Send + 'static>,
        bots: impl Port,
        behaviour: &Behaviour<G>,
        interrupt: &Interrupt,
    ) -> Result<Outcome, Failure> {
        if self.wan {
            let (players, seed) = ((self.world.players + self.rush) as usize, self.world.seed.unwrap_or(1));
            let bots = Impaired::new(bots, players, &Impairment::WAN, seed);
            return self.play(wiring, bots, behaviour, interrupt);
        }
        self.play(wiring, bots, behaviour, interrupt)
    }

    fn play<G: Game>(
        &self,
        wiring: Wiring<impl Port<Packet: Send> + Send + 'static>,
        bots: impl Port,
        behaviour: &Behaviour<G>,
        interrupt: &Interrupt,
    ) -> Result<Outcome, Failure> {
        let Wiring { server, carriers, server_ports: ports } = wiring;
        let (mut world, carrier, mode) = (self.world.clone(), carriers[0], self.world.rooms.play.mode);
        world.players = self.world_players.unwrap_or(world.players + self.rush);
        let (rules, mut settings) = world.resolve::<G>(
            1,
            self.world.players + self.rush + self.flood.map_or(0, |flood| flood.clients() as u32),
        )?;
        let state = StateOptions::for_new_world(self.state_dir.as_deref())?;
        state.apply(&self.world, &mut settings)?;
        let recovery = state.open::<G>(&self.world, &mut settings)?;
        let placement = CorePlacement::new(ports.len(), &self.cores, None)?;
        let (key, wanted) = (PrivateKey::from_bytes(keys::entropy()?), self.world.bots()?);
        let access =
            Access { key: key.clone(), protocol_id: 1, addresses: vec![server], entropy: keys::entropy()? };
        placement.step_aside();
        let admin = self.admin.bind()?;
        let outbox = Outbox::start(GameStorage::of(&rules.game), settings.load_timeout, || true)?;
        let record_options = Some(self.world.record_options(false));
        let (rules, settings, access) = (&rules, &settings, &access);
        let config = ServerConfig {
            rules,
            settings,
            access,
            outbox,
            record_options,
            recovery,
            membership: None,
            placement: &placement,
        };
        let ServerParts { workers, mut sinks, stopper, .. } = ServerParts::new(config, ports)?;
        let (clock, setup) = (SystemClock::start(), &settings.genesis.setup);
        let config = SwarmConfig {
            bots: wanted + self.rush as usize,
            server,
            key,
            protocol_id: 1,
            first_client_id: 1,
            unix_epoch: clock.unix_seconds(),
            rates: self.bots.rates(),
            seed: settings.genesis.seed,
            entropy: keys::entropy()?,
        };
        let heading = format!(
            "{} ({}), {wanted} players{}, over {}",
            G::NAME,
            setup.workload,
            if self.wan { " on a WAN" } else { "" },
            carrier.describe()
        );
        output::log(&heading);
        if !placement.is_roomy() {
            log!("note: workers and bots share cores here, so the timings show less than the server can do");
        }
        let mut swarm = Swarm::new(config, behaviour.clone(), bots);
        swarm.seat_in_rooms(self.world.rooms.play.plan(self.world.players, 1)?);
        swarm.reserve_rush(self.rush as usize);
        if let Some(flood) = self.flood {
            swarm.set_flood(flood);
        }
        let subject = Subject { rules, settings, mode, address: server, clock, metrics: [].into() };
        let admin = admin.map(|admin| admin.start(&subject, &mut sinks)).transpose()?;
        let admin = admin.map(|admin| (admin, &stopper));
        let threads = WorkerThreads::start(workers, &placement, self.io, clock)?;
        let mut rig =
            Rig { swarm, sinks, admin, carriers, clock, naps: !placement.is_roomy(), busy: Duration::ZERO };
        let goes_on = || !interrupt.has_come() && !threads.has_finished();

        let mut before = Tally::default();
        while before.settled() < wanted as u64 && before.at < JOIN_LIMIT && goes_on() {
            before = rig.run(Duration::from_millis(200));
        }
        let all_in = before.at;
        before = rig.run_while(self.warm_up, &before, goes_on, false);
        // A rush of joins may have made the server shed load for a moment, which is part of the warm-up too.
        for _ in 0..SETTLING_STEPS {
            let shed = rig.sinks.sum().counters.ticks_shedding;
            before = rig.run(SETTLING_STEP);
            if rig.sinks.sum().counters.ticks_shedding == shed || !goes_on() {
                break;
            }
        }
        rig.sinks.open_window(before.at);
        rig.busy = Duration::ZERO;
        rig.swarm.begin_rush(before.at);
        let profiler = rig.sinks.monitor.profiler().clone();
        profiler.switch(self.profile);
        let first_footprint = Footprint::of(carriers);
        let after =
            rig.run_while(self.duration.unwrap_or(Duration::from_secs(10)), &before, goes_on, !self.search);
        profiler.switch(false);

        let mut summary = Summary::default();
        summary.line("run", heading);
        summary.set("workload", setup.workload.as_str());
        summary.set("io", self.io.name());
        summary.set("pmd", carrier.pmd());
        summary.set("wan", self.wan);
        let recent = summary.add_server(&rig.sinks, after.at);
        summary.add_timing(&rig.sinks, after.at, setup.tick_hz);
        summary.add_bots(&before, &after, wanted);
        summary.add_room_bots(mode, &before, &after);
        summary.set("all_joined_s", rounded(all_in.as_secs_f64(), 1));
        summary.add_rush(self.rush, rig.swarm.rush_joined());
        add_footprints(&mut summary, [first_footprint, Footprint::of(carriers)]);
        if self.flood.is_some() {
            add_flood(&mut summary, &before, &after);
        }
        summary.set(
            "bots_busy_s_per_s",
            rounded(share(rig.busy.as_secs_f64(), (after.at - before.at).as_secs_f64()), 3),
        );
        let of_bots = bot_drops(&after, &rig.swarm.port().counters());
        summary.add_checks(rig.sinks.sum().drops().chain(carrier.drops()).chain(of_bots));
        let holds = self.judge(&mut summary, &recent, rig.sinks.window.fewest_players);

        stopper.stop();
        while !threads.has_finished() {
            rig.run(REPORT_PERIOD);
        }
        if self.profile {
            let workers = std::iter::from_fn(|| profiler.poll()).collect();
            summary.add_profile(&Profile::new(workers, (after.at - before.at).as_secs_f64()));
        }
        threads.join().and(rig.sinks.finish()).map(|()| Outcome { summary, holds, tally: after })
    }

    /// Adds whether the run holds, and if not, why.
    fn judge(&self, summary: &mut Summary, recent: &Counters, fewest_players: u64) -> bool {
        let (players, loss) =
            (f64::from(self.world.players), if self.wan { Impairment::WAN.loss } else { 0.0 });
        let tick_ms = (10_000.0 / f64::from(self.world.tick_hz)).round() / 10.0;
        let is_plain_field = summary.json["workload"] == "field" && !self.wan;
        if self.bots.churn > 0 {
            summary.line("result", "not judged, since bots come and go".to_owned());
            for key in ["holds", "limited_by", "players_per_core"] {
                summary.set(key, Value::Null);
            }
            return false;
        }
        let conditions = [
            (summary.number("players").min(fewest_players as f64) >= players, "players are missing"),
            (summary.number("snapshots_delivered") >= 0.99 - loss, "too few snapshots were delivered"),
            (summary.number("tick_p99_ms") <= tick_ms, "ticks ran late"),
            (
                summary.number("verified_states") > 0.0 && summary.number("state_mismatches") == 0.0,
                "verification failed",
            ),
            (!is_plain_field || summary.number("max_update_age_ms") <= 100.0, "an update waited over 100 ms"),
            (recent.ticks_shedding == 0, "the server shed load"),
            (self.rush == 0 || !summary.json["rush_joined_s"].is_null(), "the rush is not all in"),
        ];
        let faults: Vec<_> =
            conditions.iter().filter(|(is_met, _)| !is_met).map(|(_, fault)| *fault).collect();
        let server_kept_up = summary.number("tick_p99_ms") <= tick_ms && recent.ticks_shedding == 0;
        let limit = if summary.number("bots_busy_s_per_s") > BOTS_SATURATED && server_kept_up {
            "bots"
        } else {
            "server"
        };
        let per_core = share(players, summary.number("busy_s_per_s")).round();
        if faults.is_empty() {
            let cost_us = 1e6 * summary.number("busy_s_per_s") / players;
            summary.line("result", format!("holds; a player costs {cost_us:.1} µs of a core each second"));
        } else {
            summary.line("result", format!("does not hold, limited by the {limit}: {}", faults.join("; ")));
        }
        summary.set("holds", faults.is_empty());
        summary.set("limited_by", if faults.is_empty() { Value::Null } else { limit.into() });
        summary.set("players_per_core", if faults.is_empty() { per_core.into() } else { Value::Null });
        faults.is_empty()
    }
}

fn add_footprints(summary: &mut Summary, [first, last]: [Footprint; 2]) {
    summary.line("memory", format!("{first} after the warm-up; {last} at the end"));
    summary.set("resident_bytes", [first.resident_bytes, last.resident_bytes]);
    summary.set("mbufs_in_use", first.mbufs_in_use.zip(last.mbufs_in_use).map(<[_; 2]>::from));
}

fn add_flood(summary: &mut Summary, before: &Tally, after: &Tally) {
    let (flood, seconds) = (after.flood, (after.at - before.at).as_secs_f64());
    let rate = |kind: usize| share((flood.sent[kind] - before.flood.sent[kind]) as f64, seconds).round();
    let rates = || FloodMix::RATES.into_iter().enumerate().map(|(kind, name)| (name, rate(kind)));
    let listed: Vec<_> = rates().map(|(name, rate)| format!("{rate} {name}")).collect();
    summary.line(
        "flood",
        format!(
            "{} a second; {} rogues are in; {} bytes went to strangers",
            listed.join(", "),
            flood.rogues,
            flood.bytes_to_strangers
        ),
    );
    summary.set("flood_per_s", rates().collect::<Value>());
    summary.set("rogues", flood.rogues);
    summary.set("bytes_to_strangers", flood.bytes_to_strangers);
}
