//! `serve` as a node of a mesh: its flags, joining, and the thread that deals with etcd.

mod chronicle;
pub(crate) mod deed;
mod options;
mod vault;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tickmesh_mesh::{Charter, Gauges, JoinError, NodeId, Registry, Steward};
use tickmesh_shard_workers::abroad::Membership;
use tickmesh_shard_workers::{Access, Clock, Settings, SystemClock};
use tickmesh_sim::Game;
use tickmesh_sim::engine::Rules;

use self::chronicle::Chronicle;
pub(crate) use self::options::MeshOptions;
use self::vault::SharedDirectory;
use crate::ledger::Ledger;
use crate::runtime::Interrupt;
use crate::summary::Summary;
use crate::{Failure, output};

/// How long a node tries to join. It outlasts the longest lease of a node that had the same address.
const JOIN_LIMIT: Duration = Duration::from_secs(30);
/// How long a node that is asked to stop tries to give its entities away.
const DRAIN_LIMIT: Duration = Duration::from_secs(20);
const STEWARD_PERIOD: Duration = Duration::from_millis(50);

/// What the control thread and the steward's share.
struct Desk {
    charter: Charter,
    has_successor: bool,
    /// The steward's trouble, for as long as it lasts.
    problem: Option<String>,
    wants_drain: bool,
    wants_end: bool,
}

fn lock(desk: &Mutex<Desk>) -> MutexGuard<'_, Desk> {
    desk.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A node's place in its mesh. Dropping it gives up the lease, so the workers must have stopped.
pub(crate) struct MeshNode {
    id: NodeId,
    /// Where this run of the node keeps its state.
    pub directory: PathBuf,
    gauges: Arc<Gauges>,
    desk: Arc<Mutex<Desk>>,
    thread: Option<JoinHandle<()>>,
    chronicle: Chronicle,
    asked_to_stop: Option<Duration>,
}

/// What a node joins with.
pub(crate) struct Applicant<'a, G> {
    pub rules: &'a Rules<G>,
    pub access: &'a Access,
    pub listen: SocketAddr,
    pub state_dir: &'a Path,
    /// Whether the world must exist already.
    pub resume: bool,
    pub discard_after: &'a [u64],
    pub clock: SystemClock,
    pub interrupt: &'a Interrupt,
}

impl MeshNode {
    /// Joins, and sets `settings` to start from the mesh's seed and tick.
    pub fn join<G: Game>(
        options: &MeshOptions,
        Applicant { rules, access, listen, state_dir, resume, discard_after, clock, interrupt }: Applicant<G>,
        settings: &mut Settings,
    ) -> Result<(Self, Membership<G>), Failure> {
        let (application, mut registry) = (options.application(listen, access)?, options.registry()?);
        let (began, mut said) = (clock.now(), String::new());
        let vault = SharedDirectory::<G>::new(state_dir, discard_after);
        let (steward, membership) = loop {
            let outcome = deed::check(state_dir, &mut *registry, resume).and_then(|()| {
                vault.check(&mut *registry)?;
                let times = (clock.now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
                Steward::join(&mut *registry, times, &application, (rules, access), settings)
            });
            match outcome {
                Ok(joined) => break joined,
                Err(JoinError::Refused(reason)) => return Err(Failure::usage(reason)),
                Err(JoinError::NotYet(reason))
                    if clock.now() >= began + JOIN_LIMIT || interrupt.has_come() =>
                {
                    return Err(Failure::new(format!("cannot join the mesh: {reason}")));
                }
                Err(JoinError::NotYet(reason)) if reason != said => {
                    output::log(&format!("mesh: waiting to join: {reason}"));
                    said = reason;
                }
                Err(JoinError::NotYet(_)) => {}
            }
            std::thread::sleep(2 * STEWARD_PERIOD);
        };
        let (id, gauges, charter) = (steward.id(), Arc::clone(steward.gauges()), steward.charter().clone());
        let (directory, is_founded, origin_ms) = (vault.of(id), charter.is_founded, charter.origin_ms);
        let chronicle = Chronicle::new(id, &charter, rules.geometry);
        let desk = Desk { charter, has_successor: true, problem: None, wants_drain: false, wants_end: false };
        let desk = Arc::new(Mutex::new(desk));
        let shared = Arc::clone(&desk);
        let thread = std::thread::Builder::new()
            .name("steward".to_owned())
            .spawn(move || attend(steward, &mut *registry, vault, &shared, clock))
            .map_err(|error| Failure::new(format!("cannot start a thread: {error}")))?;
        let node = Self { id, directory, gauges, desk, thread: Some(thread), chronicle, asked_to_stop: None };
        if is_founded {
            deed::check_origin(state_dir, origin_ms).map_err(Failure::usage)?;
        } else {
            let unwritable =
                |error| Failure::new(format!("cannot write in {}: {error}", state_dir.display()));
            deed::write(state_dir, origin_ms).map_err(unwritable)?;
        }
        Ok((node, membership))
    }

    /// Call it after each poll of the ledger. Returns whether the workers should stop: once this node has given
    /// everything away, or if it `is_asked` to and cannot.
    pub fn poll<G: Game>(&mut self, now: Duration, ledger: &Ledger<G>, is_asked: bool) -> bool {
        ledger.keeper.iter().for_each(|keeper| self.gauges.set_durable(keeper.durable()));
        if is_asked {
            ledger.monitor.drain().begin();
            self.asked_to_stop.get_or_insert(now);
        }
        let (status, mut desk) = (self.gauges.status(), lock(&self.desk));
        desk.wants_drain = ledger.monitor.drain().has_begun();
        self.chronicle.follow(now, &desk.charter, &status);
        status.is_vacated
            || self.asked_to_stop.is_some_and(|at| !desk.has_successor || now >= at + DRAIN_LIMIT)
    }

    pub fn gauges(&self) -> Arc<Gauges> {
        Arc::clone(&self.gauges)
    }

    /// The mesh, for the status document.
    pub fn section(&self) -> Value {
        self.chronicle.section(&self.gauges.status())
    }

    /// Fails if the workers stopped because the node had lost its right to act.
    pub fn verdict(&self, now: Duration) -> Result<(), Failure> {
        if self.gauges.lease_holds(now) {
            return Ok(());
        }
        let cause = self.gauges.status().failure.or_else(|| lock(&self.desk).problem.clone());
        Err(Failure::new(format!(
            "this node has lost its lease, and has stopped so that another can take over: {}. Start it again to rejoin",
            cause.as_deref().unwrap_or("it was held up, or the mesh has dropped it")
        )))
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
        lock(&self.desk).wants_end = true;
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The steward's thread.
fn attend<G: Game>(
    mut steward: Steward<G>,
    registry: &mut dyn Registry,
    mut vault: SharedDirectory<G>,
    desk: &Mutex<Desk>,
    clock: SystemClock,
) {
    while !lock(desk).wants_end {
        if lock(desk).wants_drain {
            steward.drain();
        }
        if let Some(outcome) = steward.poll(clock.now(), registry, &mut vault) {
            let (problem, mut desk) = (outcome.err(), lock(desk));
            match (&problem, &desk.problem) {
                (Some(problem), None) => output::log(&format!("warning: mesh: {problem}")),
                (None, Some(_)) => output::log("mesh: that is over"),
                _ => {}
            }
            desk.charter.clone_from(steward.charter());
            (desk.problem, desk.has_successor) = (problem, steward.has_successor());
        }
        std::thread::sleep(STEWARD_PERIOD);
    }
    if steward.gauges().lease_holds(clock.now())
        && let Err(error) = steward.resign(registry)
    {
        output::log(&format!("warning: mesh: the lease must run out by itself: {error}"));
    }
}
