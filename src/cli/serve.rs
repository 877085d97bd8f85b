//! `serve`: the server, until it is told to stop.

mod memory;
mod reload;
#[cfg(test)]
mod tests;
mod warnings;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{ArgAction, value_parser};
use tickmesh_pmd::{Port, socket};
use tickmesh_shard_workers::{Access, Clock, Settings, SystemClock, Totals};
use tickmesh_sim::Game;
use tickmesh_sim::engine::{Rules, Ticket, WorldKey};

use self::reload::Reloader;
use crate::admin::{AdminOptions, Subject};
use crate::builder::OnServe;
use crate::cli::address::Addresses;
use crate::cli::config::{ConfigFile, InForce};
use crate::cli::options::{Mode, WorldOptions, parse_seconds};
use crate::cli::output;
use crate::cli::summary::{Summary, share};
use crate::handle::Running;
use crate::server::desyncs::DesyncFolder;
use crate::server::device::{Carrier, DeviceOptions, Io, Sockets, Watch, await_link};
use crate::server::keys::{self, AccessOptions};
use crate::server::listen::{Listen, ListenOptions};
use crate::server::mesh::{JoinParams, MeshNode, MeshOptions, await_confirmation};
use crate::server::outbox::Outbox;
use crate::server::recovery::{Recovery, StateOptions};
use crate::server::rotation::Rotation;
use crate::server::runtime::{CorePlacement, Hangup, Interrupt, WorkerThreads};
use crate::server::sinks::ReportSinks;
use crate::server::webtransport::{WebTransport, WebTransportOptions};
use crate::server::{ServerConfig, ServerParts};
use crate::storage::GameStorage;
use crate::{Failure, Startup};

/// How often the control plane takes the workers' reports. Saves and whatever goes to another node wait for that.
const REPORT_PERIOD: Duration = Duration::from_millis(2);
/// It does its other work after so many of those.
const REPORTS_PER_ROUND: u32 = 10;
const LEAST_DEFAULT_CLIENTS: u32 = 10_000;

#[derive(clap::Args, Debug)]
pub(crate) struct ServeArgs {
    /// A TOML file whose keys are these flags, with _ for -. A flag overrides its key
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    listen: ListenOptions,
    /// An address that tokens name this server by, if not --listen: behind NAT, or on 0.0.0.0. May be repeated
    #[arg(long, value_name = "HOST:PORT", value_parser = Addresses::parse)]
    public_address: Vec<Addresses>,
    /// How many clients may be connected [default: --players, or 10000 if that is more]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    max_clients: Option<u32>,
    /// Whether a new token for a connected client takes over its avatar
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    takeover: bool,
    /// The core for each worker, as in 2,3,4 [default: on DPDK, the last free ones near the NIC; on sockets, not pinned]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    cores: Vec<usize>,
    /// How long a join waits for the game's storage to load its character
    #[arg(long, value_name = "SECONDS", default_value_t = Settings::DEFAULT_LOAD_TIMEOUT_S, value_parser = value_parser!(u32).range(1..=600))]
    load_timeout: u32,
    /// How long a posted command's key keeps a retry from being applied
    #[arg(long, value_name = "SECONDS", default_value_t = Settings::DEFAULT_IDEMPOTENCY_WINDOW_S, value_parser = value_parser!(u32).range(60..))]
    idempotency_window: u32,
    #[command(flatten)]
    run: RunOptions,
    #[command(flatten)]
    access: AccessOptions,
    #[command(flatten)]
    device: DeviceOptions,
    #[command(flatten)]
    webtransport: WebTransportOptions,
    #[command(flatten)]
    admin: AdminOptions,
    #[command(flatten)]
    world: WorldOptions,
    #[command(flatten)]
    state: StateOptions,
    #[command(flatten)]
    mesh: MeshOptions,
    #[arg(skip)]
    pub invocation: Invocation,
}

#[derive(clap::Args, Debug)]
pub(crate) struct RunOptions {
    /// Stop after this long [default: at SIGINT or SIGTERM]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub duration: Option<Duration>,
    /// The time between lines of progress
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = parse_seconds)]
    progress_every: Duration,
    /// End with one line of JSON
    #[arg(long)]
    pub json: bool,
    /// Run no game, and send every datagram back, for `loadgen --blast`. It reflects whatever it is sent, to
    /// whatever source that names, so it belongs on a test network
    #[arg(long)]
    echo: bool,
}

/// What the parser of the command line adds to the flags.
#[derive(Debug, Default)]
pub(crate) struct Invocation {
    /// Set by `config check`, which prints these in place of serving.
    pub check_only: Option<InForce>,
    /// Caught as soon as the command is known, so that a reload during the start waits for the start.
    pub hangup: Hangup,
    /// What `config` held at the start.
    pub config_file: Option<Arc<ConfigFile>>,
    /// Every flag, with the program's own.
    pub matches: clap::ArgMatches,
}

/// All that is settled before a port is opened.
struct Plan<G> {
    rules: Rules<G>,
    settings: Settings,
    keys: Rotation,
    placement: CorePlacement,
    io: Io,
    interrupt: Interrupt,
    /// For a node of a mesh, the directory that all share.
    shared: Option<PathBuf>,
    webtransport: WebTransport,
}

impl ServeArgs {
    pub fn run<G: Game>(mut self, on_serve: Option<OnServe<G>>) -> Result<(), Failure> {
        let tokens_since = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let max_clients = self.max_clients.unwrap_or(self.world.players.max(LEAST_DEFAULT_CLIENTS));
        self.world.rooms.play.room_players.get_or_insert(Ticket::MAX_SEATS as u8);
        let (rules, settings) = self.world.resolve::<G>(u64::from_le_bytes(keys::entropy()?), max_clients)?;
        let (mut settings, io) =
            (Settings { takeover: self.takeover, tokens_since, ..settings }, self.device.io()?);
        settings.load_timeout = Duration::from_secs(self.load_timeout.into());
        settings.idempotency_window = Duration::from_secs(self.idempotency_window.into());
        if self.world.seed.is_none() && settings.rooms.is_none() {
            settings.genesis.key = Some(WorldKey::from_bytes(keys::entropy()?));
        }
        self.state.apply(&self.world, &mut settings)?;
        let shared = self.mesh.check(self.state.state_dir.as_deref())?.map(PathBuf::from);
        let listen = Listen { is_node: shared.is_some(), ..self.listen.resolve(io)? };
        self.webtransport.check(self.run.echo)?;
        let workers = usize::from(self.world.workers);
        let placement = CorePlacement::for_server(workers, &self.cores, &self.device)?;
        if let Some(in_force) = self.invocation.check_only.take() {
            print_in_force::<G>(in_force, &settings, io, listen.addresses[0]);
            return Ok(());
        }
        output::bound_wait();
        if self.run.echo {
            return crate::tools::echo::run(&self.device, &listen, workers, &placement, &self.run);
        }
        memory::check::<G>(&settings, workers)?;
        let recovery =
            if shared.is_some() { None } else { self.state.open::<G>(&self.world, &mut settings)? };
        let mesh_key_file = shared.as_deref().map(|it| self.mesh.key_file(it)).transpose()?;
        let keys = Rotation::new(&self.access, mesh_key_file)?;
        let (interrupt, webtransport) = (Interrupt::catch()?, WebTransport::new(&self.webtransport));
        let mut plan = Plan { rules, settings, keys, placement, io, interrupt, shared, webtransport };
        #[cfg(feature = "dpdk")]
        if io == Io::Dpdk {
            plan.webtransport.bind(&listen.addresses, || Ok(((), listen.addresses.clone())))?;
            let (device, ports) = crate::server::device::dpdk::open(&self.device, &listen, workers, 1)?;
            plan.placement.step_aside();
            let rules = self.device.flow_rules.then(|| device.flow_rules()).flatten();
            let _steering = rules.map(crate::server::device::steering::SteeringThread::start).transpose()?;
            return self.serve(&mut plan, &listen.addresses, &device, ports, recovery, on_serve);
        }
        let (ports, bound) = plan.webtransport.bind(&listen.addresses, || {
            let ports = socket::listen_on_all(&listen.addresses, workers).map_err(Failure::new)?;
            let bound = ports[0].local_addrs();
            Ok((ports, bound))
        })?;
        if let Some(bytes) = ports[0].capped_buffer() {
            log!(
                "the kernel caps socket buffers at {} kB, which a busy server outgrows: see `tickmesh doctor`",
                bytes >> 10
            );
        }
        self.serve(&mut plan, &bound, &Sockets::new(), ports, recovery, on_serve)
    }

    fn serve<G: Game, P>(
        &self,
        plan: &mut Plan<G>,
        bound: &[SocketAddr],
        carrier: &dyn Carrier,
        ports: Vec<P>,
        mut recovery: Option<Recovery>,
        on_serve: Option<OnServe<G>>,
    ) -> Result<(), Failure>
    where
        P: Port<Packet: Send> + Send + 'static,
    {
        plan.placement.step_aside();
        let ports = plan.webtransport.start(ports)?;
        let (Plan { rules, placement, interrupt, webtransport, .. }, mut settings) =
            (&*plan, plan.settings.clone());
        let (address, addresses) = (bound[0], self.token_addresses(bound));
        let access = Access {
            key: plan.keys.own_key.clone(),
            protocol_id: self.access.protocol_id,
            addresses,
            entropy: keys::entropy()?,
        };
        let mut startup = Startup::new(self.state.state_dir.is_some(), settings.idempotency_window);
        on_serve.map_or(Ok(()), |on_serve| on_serve(&self.invocation.matches, &mut startup))?;
        let Startup { handle, storage, needs_load, metrics, .. } = startup;
        if needs_load.is_some() && settings.rooms.is_some() {
            return Err(Failure::usage("this program's storage needs a shared world: leave out --mode"));
        }
        settings.needs_load = needs_load;
        let (admin, clock) = (self.admin.bind()?, SystemClock::start());
        let (mut mesh, mut membership) = (None, None);
        if let Some(state_dir) = &plan.shared {
            await_link(carrier, interrupt)?;
            let state = &self.state;
            let params =
                JoinParams { rules, access: &access, listen: address, state_dir, state, clock, interrupt };
            let (node, joined) = MeshNode::join(&self.mesh, params, &mut settings)?;
            recovery = self.state.for_node(&node.directory).open::<G>(&self.world, &mut settings)?;
            (mesh, membership) = (Some(node), Some(joined));
        }
        let settings = &settings;
        // Once a node has lost its lease, another stores its items. A late one could then overwrite a newer save.
        let gauges = mesh.as_ref().map(|mesh| Arc::clone(&mesh.gauges));
        let storage = storage.unwrap_or_else(|| GameStorage::of(&rules.game));
        let outbox = Outbox::start(storage, settings.load_timeout, move || {
            gauges.as_ref().is_none_or(|it| await_confirmation(it, clock))
        })?;
        let record_options = Some(self.world.record_options(false));
        let config = ServerConfig {
            rules,
            settings,
            access: &access,
            outbox,
            record_options,
            recovery,
            membership,
            placement,
        };
        let ServerParts { workers, mut sinks, stopper, keyring } = ServerParts::new(config, ports)?;
        plan.keys.begin(&keyring);
        let (inbox, key) = (sinks.inbox.clone(), Arc::clone(&plan.keys.issuing_key));
        handle.start(Running { inbox, key, protocol_id: access.protocol_id, addresses: access.addresses });
        let setup = &settings.genesis.setup;
        sinks.desyncs = Some(DesyncFolder::new(&self.world.rooms.desync_dir, setup.tick_hz));
        let subject = Subject {
            rules,
            settings,
            mode: self.world.rooms.play.mode,
            address,
            clock,
            metrics: metrics.into(),
        };
        let mut admin = admin.map(|admin| admin.start(&subject, &mut sinks)).transpose()?;
        let began = clock.now();
        sinks.open_window(began);
        let threads = WorkerThreads::start(workers, placement, plan.io, clock)?;
        let extent = match self.world.rooms.play.mode {
            Mode::World => format!("{} m across", rules.geometry.side.floor()),
            mode => format!("{} rooms", mode.name()),
        };
        log!(
            "serving {} ({}, {extent}, {} Hz) on {} over {}; {placement}",
            G::NAME,
            setup.workload,
            setup.tick_hz,
            Listen::spell(bound),
            carrier.describe(),
        );

        let (mut progress, mut stopped) = (Progress { at: began, ..Progress::default() }, None);
        let (mut watch, mut supervisor) =
            (Watch::new(carrier), crate::server::notify::Supervisor::ready(address));
        let mut warnings = warnings::Warnings::new(settings);
        let guard = admin.as_ref().map(|admin| Arc::clone(&admin.guard));
        let mut reloader = Reloader::new(&self.invocation.hangup, self.invocation.config_file.clone(), guard);
        while !threads.has_finished() {
            for _ in 0..REPORTS_PER_ROUND {
                std::thread::sleep(REPORT_PERIOD);
                sinks.poll();
            }
            let now = clock.now();
            watch.poll(now);
            warnings.poll(now, &sinks.sum());
            if reloader.poll() {
                plan.keys.reload(&keyring);
                webtransport.reload();
            }
            supervisor.poll(now, sinks.ticks);
            let is_drained =
                admin.as_mut().is_some_and(|admin| admin.poll(&mut sinks, carrier, || webtransport.drops()));
            let is_asked = interrupt.has_come()
                || handle.wants_stop()
                || is_drained
                || self.run.duration.is_some_and(|it| now >= began + it);
            if let Some((admin, mesh)) = admin.as_ref().zip(mesh.as_ref()) {
                admin.set_section("mesh", mesh.section());
            }
            let is_broken = sinks.is_broken() || carrier.check().is_err();
            if mesh.as_mut().map_or(is_asked, |mesh| mesh.poll(now, &sinks, is_asked)) || is_broken {
                stopped.get_or_insert(now);
                sinks.is_stopping = true;
                stopper.stop();
            } else if now >= progress.at + self.run.progress_every {
                progress = log_progress(&sinks, now, &progress);
            }
        }
        supervisor.stopping();
        let lease = mesh.as_ref().map_or(Ok(()), |mesh| mesh.check_lease(clock.now()));
        let outcome = threads.join().and(lease).and(sinks.finish()).and(carrier.check());

        let (mut summary, now) = (Summary::default(), stopped.unwrap_or_else(|| clock.now()));
        summary.line(
            "players",
            format!("{} at the end, {} joined in all", sinks.players, sinks.sum().counters.joins),
        );
        summary.add_server(&sinks, now);
        summary.add_timing(&sinks, now, setup.tick_hz);
        summary.set("pmd", carrier.pmd());
        summary.set("outbox", sinks.outbox.section());
        summary.set("link_up", carrier.link_up());
        let unsaved = sinks.desyncs.iter().map(|folder| ("desync.unsaved".to_owned(), folder.unsaved));
        let unsaved = unsaved.chain([output::logging::drops()]).chain(webtransport.drops());
        let of_mesh = mesh.map(|mesh| mesh.summarise(&mut summary)).into_iter().flatten();
        summary.add_checks(sinks.sum().drops().chain(carrier.drops()).chain(unsaved).chain(of_mesh));
        summary.print(self.run.json);
        outcome
    }

    fn token_addresses(&self, bound: &[SocketAddr]) -> Vec<SocketAddr> {
        let mut addresses = Addresses::flatten(&self.public_address);
        for &bound in bound {
            if !bound.ip().is_unspecified() {
                addresses.push(bound);
                continue;
            }
            if self.public_address.is_empty() {
                log!(
                    "warning: on {bound}, only tokens for loopback are taken: name the address that clients use with --public-address"
                );
            }
            addresses.extend([
                SocketAddr::from((Ipv4Addr::LOCALHOST, bound.port())),
                (Ipv6Addr::LOCALHOST, bound.port()).into(),
            ]);
        }
        addresses
    }
}

/// The counts at one line of progress.
#[derive(Default)]
struct Progress {
    at: Duration,
    ticks: u64,
    totals: Totals,
}

/// Logs what has happened since `before`. Returns the counts now.
fn log_progress<G: Game>(sinks: &ReportSinks<G>, now: Duration, before: &Progress) -> Progress {
    let (all, Progress { at: then, ticks, totals: earlier }) = (sinks.sum(), before);
    let rate = |count: u64| share(count as f64, (now - *then).as_secs_f64());
    let drops = all.drops().zip(earlier.drops()).filter(|(now, then)| now.1 > then.1);
    let drops: String =
        drops.map(|((name, now), (_, then))| format!(", dropped {name} {}", now - then)).collect();
    log!(
        "{:6.0} s  {} players, {:.0} Hz, {:.0} packets/s in, {:.0} out, {:.0} handoffs/s, busy {:.2}{}{drops}",
        now.as_secs_f64(),
        sinks.players,
        rate(sinks.ticks - ticks),
        rate(all.port.rx_packets - earlier.port.rx_packets),
        rate(all.port.tx_packets - earlier.port.tx_packets),
        rate(all.counters.handoffs - earlier.counters.handoffs),
        share((all.busy() - earlier.busy()).as_secs_f64(), (now - *then).as_secs_f64()),
        if all.counters.ticks_shedding > earlier.counters.ticks_shedding { ", shedding load" } else { "" },
    );
    Progress { at: now, ticks: sinks.ticks, totals: all }
}

fn print_in_force<G: Game>(mut in_force: InForce, settings: &Settings, io: Io, listen: SocketAddr) {
    let max_rate = Some(settings.rates.rate.max).filter(|&rate| rate < u32::MAX).unwrap_or(0);
    in_force.default_to("game", G::NAME);
    in_force.default_to("workload", &settings.genesis.setup.workload);
    in_force.default_to("io", io.name());
    in_force.default_to("listen", &listen.to_string());
    in_force.default_to("max_clients", &settings.max_clients.to_string());
    in_force.default_to("max_rate", &max_rate.to_string());
    output::print(&in_force.to_toml());
}
