//! `serve` as a node of a mesh: its flags, joining, and the thread that deals with etcd.

mod membership_log;
mod options;
mod store;
pub(crate) mod world_id;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tickmesh_mesh::{ClusterMap, Gauges, JoinError, MembershipAgent, NodeId, Registry};
use tickmesh_shard_workers::mesh::Membership;
use tickmesh_shard_workers::{Access, Clock, Settings, SystemClock};
use tickmesh_sim::Game;
use tickmesh_sim::engine::Rules;

use self::membership_log::MembershipLog;
pub(crate) use self::options::MeshOptions;
use self::store::SharedDirectory;
use crate::Failure;
use crate::cli::summary::Summary;
use crate::server::recovery::StateOptions;
use crate::server::runtime::{self, Interrupt, lock};
use crate::server::sinks::ReportSinks;

/// How long a node tries to join. It outlasts the longest lease of a node that had the same address.
const JOIN_LIMIT: Duration = Duration::from_secs(30);
/// How long a node that is asked to stop tries to give its entities away.
const DRAIN_LIMIT: Duration = Duration::from_secs(20);
const AGENT_PERIOD: Duration = Duration::from_millis(50);

/// What the control thread shares with the membership agent's thread.
struct Shared {
    cluster_map: ClusterMap,
    has_successor: bool,
    /// The membership agent's trouble, for as long as it lasts.
    problem: Option<String>,
    wants_drain: bool,
    wants_end: bool,
}

/// A node's place in its mesh. Dropping it gives up the lease, so the workers must have stopped.
pub(crate) struct MeshNode {
    id: NodeId,
    /// Where this run of the node keeps its state.
    pub directory: PathBuf,
    pub gauges: Arc<Gauges>,
    shared: Arc<Mutex<Shared>>,
    thread: Option<JoinHandle<()>>,
    membership_log: MembershipLog,
    asked_to_stop: Option<Duration>,
}

/// What a node joins with.
pub(crate) struct JoinParams<'a, G> {
    pub rules: &'a Rules<G>,
    pub access: &'a Access,
    pub listen: SocketAddr,
    pub state_dir: &'a Path,
    pub state: &'a StateOptions,
    pub clock: SystemClock,
    pub interrupt: &'a Interrupt,
}

impl MeshNode {
    /// Joins, and sets `settings` to start from the mesh's seed and tick.
    pub fn join<G: Game>(
        options: &MeshOptions,
        params: JoinParams<G>,
        settings: &mut Settings,
    ) -> Result<(Self, Membership<G>), Failure> {
        let JoinParams { rules, access, listen, state_dir, state, clock, interrupt } = params;
        let (config, mut registry) = (options.config(listen, access)?, options.registry()?);
        let (began, mut said) = (clock.now(), String::new());
        let store = SharedDirectory::<G>::new(state_dir, state.successor(settings));
        let (agent, membership) = loop {
            let outcome = world_id::check(state_dir, &mut *registry, state.resume).and_then(|()| {
                store.check(&mut *registry)?;
                let times = (clock.now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
                MembershipAgent::join(&mut *registry, times, &config, (rules, access), settings)
            });
            match outcome {
                Ok(joined) => break joined,
                Err(JoinError::Refused(reason)) => return Err(Failure::usage(reason)),
                Err(JoinError::NotYet(reason))
                    if clock.now() >= began + JOIN_LIMIT || interrupt.has_come() =>
                {
                    return Err(failure!("cannot join the mesh: {reason}"));
                }
                Err(JoinError::NotYet(reason)) if reason != said => {
                    log!("mesh: waiting to join: {reason}");
                    said = reason;
                }
                Err(JoinError::NotYet(_)) => {}
            }
            std::thread::sleep(2 * AGENT_PERIOD);
        };
        let (id, gauges, cluster_map) = (agent.id(), Arc::clone(agent.gauges()), agent.cluster_map().clone());
        let (directory, is_founded, origin_ms) =
            (store.of(id), cluster_map.is_founded, cluster_map.origin_ms);
        let membership_log = MembershipLog::new(id, &cluster_map, rules.geometry);
        let shared =
            Shared { cluster_map, has_successor: true, problem: None, wants_drain: false, wants_end: false };
        let shared = Arc::new(Mutex::new(shared));
        let of_thread = Arc::clone(&shared);
        let thread =
            runtime::spawn("membership", move || run_agent(agent, &mut *registry, store, &of_thread, clock))?;
        let node =
            Self { id, directory, gauges, shared, thread: Some(thread), membership_log, asked_to_stop: None };
        if is_founded {
            world_id::check_origin(state_dir, origin_ms).map_err(Failure::usage)?;
        } else {
            let unwritable = |error| failure!("cannot write in {}: {error}", state_dir.display());
            world_id::write(state_dir, origin_ms).map_err(unwritable)?;
        }
        Ok((node, membership))
    }

    /// Call it after each poll of the report sinks. Returns whether the workers should stop: once this node has given
    /// everything away, or if it `is_asked` to and cannot.
    pub fn poll<G: Game>(&mut self, now: Duration, sinks: &ReportSinks<G>, is_asked: bool) -> bool {
        if let Some(writer) = &sinks.journal_writer {
            self.gauges.set_durable(writer.durable());
        }
        if is_asked {
            sinks.monitor.drain().begin();
            self.asked_to_stop.get_or_insert(now);
        }
        let (status, mut shared) = (self.gauges.status(), lock(&self.shared));
        shared.wants_drain = sinks.monitor.drain().has_begun();
        self.membership_log.follow(now, &shared.cluster_map, &status);
        status.is_vacated
            || self.asked_to_stop.is_some_and(|at| !shared.has_successor || now >= at + DRAIN_LIMIT)
    }

    /// The mesh, for the status document.
    pub fn section(&self) -> Value {
        self.membership_log.section(&self.gauges.status())
    }

    /// Fails if the workers stopped because the node had lost its right to act.
    pub fn check_lease(&self, now: Duration) -> Result<(), Failure> {
        if self.gauges.lease_holds(now) {
            return Ok(());
        }
        let cause = self.gauges.status().failure.or_else(|| lock(&self.shared).problem.clone());
        Err(failure!(
            "this node has lost its lease, and has stopped so that another can take over: {}. Start it again to rejoin",
            cause.as_deref().unwrap_or("it was held up, or the mesh has dropped it")
        ))
    }

    /// Adds to the summary, and returns the mesh's drops.
    pub fn summarise(&self, summary: &mut Summary) -> [(String, u64); 2] {
        let status = self.gauges.status();
        let sent: u64 = status.links.iter().map(|link| link.bytes_sent).sum();
        let (restored, outlived) = (status.restored, status.outlived);
        summary.line(
            "mesh",
            format!(
                "node {}; {restored} entities restored from dead nodes, and {outlived} that had moved on",
                self.id
            ),
        );
        summary.set("node", self.id.to_string());
        summary.set("node_bytes_sent", sent);
        summary.set("entities_restored", restored);
        summary.set("drained", status.is_vacated);
        [
            ("mesh.malformed".to_owned(), status.malformed),
            ("mesh.effect_without_ends".to_owned(), status.effects_dropped),
        ]
    }
}

impl Drop for MeshNode {
    fn drop(&mut self) {
        lock(&self.shared).wants_end = true;
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Waits while the node may have been evicted. Returns whether it may act, or else its lease has ended.
pub(crate) fn await_confirmation(gauges: &Gauges, clock: SystemClock) -> bool {
    while gauges.lease_holds(clock.now()) && !gauges.is_confirmed(clock.now()) {
        std::thread::sleep(AGENT_PERIOD);
    }
    gauges.lease_holds(clock.now())
}

/// The membership agent's thread.
fn run_agent<G: Game>(
    mut agent: MembershipAgent<G>,
    registry: &mut dyn Registry,
    mut store: SharedDirectory<G>,
    shared: &Mutex<Shared>,
    clock: SystemClock,
) {
    while !lock(shared).wants_end {
        if lock(shared).wants_drain {
            agent.drain();
        }
        if let Some(outcome) = agent.poll(clock.now(), registry, &mut store) {
            let (problem, mut shared) = (outcome.err().map(|error| error.to_string()), lock(shared));
            match (&problem, &shared.problem) {
                (Some(problem), None) => log!("warning: mesh: {problem}"),
                (None, Some(_)) => log!("mesh: that is over"),
                _ => {}
            }
            shared.cluster_map.clone_from(agent.cluster_map());
            (shared.problem, shared.has_successor) = (problem, agent.has_successor());
        }
        std::thread::sleep(AGENT_PERIOD);
    }
    if agent.gauges().lease_holds(clock.now())
        && let Err(error) = agent.resign(registry)
    {
        log!("warning: mesh: the lease must run out by itself: {error}");
    }
}
