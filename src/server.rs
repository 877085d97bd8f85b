//! A node's parts, and the one place where they are put together: for `serve`, for `bench` and for the simulations.

#[cfg_attr(not(target_os = "linux"), path = "server/system/no_claim.rs")]
pub mod claim;
pub mod desyncs;
pub mod device;
pub mod footprint;
pub mod host;
pub mod keys;
pub mod listen;
pub mod loader;
pub mod mesh;
#[cfg_attr(not(target_os = "linux"), path = "server/system/no_notify.rs")]
pub mod notify;
pub mod outbox;
pub mod recovery;
pub mod rotation;
pub mod runtime;
pub mod sinks;
#[cfg_attr(unix, path = "server/system/unix.rs")]
#[cfg_attr(windows, path = "server/system/windows.rs")]
pub mod system;
pub mod webtransport;

use tickmesh_pmd::Port;
use tickmesh_shard_workers::mesh::Membership;
use tickmesh_shard_workers::{Access, Keyring, Node, Settings, Stopper, Worker};
use tickmesh_sim::Game;
use tickmesh_sim::engine::Rules;

use self::outbox::Outbox;
use self::recovery::Recovery;
use self::runtime::CorePlacement;
use self::sinks::{RecordOptions, ReportSinks};
use crate::Failure;

/// What a node is made from, besides its ports.
pub(crate) struct ServerConfig<'a, G: Game> {
    pub rules: &'a Rules<G>,
    pub settings: &'a Settings,
    pub access: &'a Access,
    pub outbox: Outbox<G>,
    /// The recordings to write.
    pub record_options: Option<RecordOptions>,
    /// For a node with a state directory.
    pub recovery: Option<Recovery>,
    /// For a node of a mesh.
    pub membership: Option<Membership<G>>,
    pub placement: &'a CorePlacement,
}

/// A node that is ready for its first poll.
pub(crate) struct ServerParts<G: Game, P: Port> {
    pub workers: Vec<Worker<G, P>>,
    pub sinks: ReportSinks<G>,
    pub stopper: Stopper,
    pub keyring: Keyring,
}

impl<G: Game, P: Port> ServerParts<G, P> {
    /// With one worker for each of `ports`.
    pub fn new(config: ServerConfig<G>, ports: Vec<P>) -> Result<Self, Failure> {
        let ServerConfig { rules, settings, access, outbox, record_options, recovery, membership, placement } =
            config;
        let Node { mut workers, monitor, inbox, stopper, keyring } =
            Node::on_cores(rules, settings, access, ports, &|worker| placement.visit(worker))
                .map_err(Failure::usage)?;
        placement.step_aside();
        if let Some(membership) = membership {
            Worker::join_mesh(&mut workers, access, membership);
        }
        let mut sinks = ReportSinks::new(monitor, inbox, outbox, workers.len());
        sinks.tick = settings.genesis.tick;
        if let Some(record_options) = record_options {
            sinks.record(rules, settings, record_options)?;
        }
        if let Some(recovery) = recovery {
            recovery.start(settings, &mut workers, placement, &mut sinks)?;
        }
        Ok(Self { workers, sinks, stopper, keyring })
    }
}
