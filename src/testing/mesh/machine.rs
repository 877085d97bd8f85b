//! One simulated machine of a mesh: its node, its supervisor, and its disk.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::task::Poll;
use std::time::Duration;

use tickmesh_mesh::{CheckpointStore, JoinError, MembershipAgent, NodeConfig, NodeId, SavedNode};
use tickmesh_pmd::sim::Direction;
use tickmesh_shard_workers::{Access, Totals};
use tickmesh_sim::engine::{Owner, PendingTable, Record, Rules};
use tickmesh_sim::{Game, Tick};
use tickmesh_wire::PrivateKey;

use super::Commons;
use crate::server::ServerParts;
use crate::server::sinks::RecordOptions;
use crate::testing::node::SimNode;
use crate::testing::{Timing, UNIX_EPOCH, VirtualClock};

/// How often a node's log reaches its disk, as a real one's does.
const SYNC_PERIOD: Duration = Duration::from_millis(250);
/// How long it takes if something waits for it.
const SYNC_DELAY: Duration = Duration::from_millis(3);
const MESH_KEY: [u8; 32] = [7; 32];
const JOIN_PERIOD: Duration = Duration::from_millis(100);
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// What each run of a node would leave if it died now.
pub struct Disks<G: Game> {
    /// Each with the time of its last tick.
    saved: BTreeMap<NodeId, (SavedNode<G>, Duration)>,
    rules: Rules<G>,
    pub now: Duration,
    pub reads_fail_until: Duration,
}

impl<G: Game> Disks<G> {
    pub fn new(rules: &Rules<G>) -> Self {
        Self {
            saved: BTreeMap::new(),
            rules: rules.clone(),
            now: Duration::ZERO,
            reads_fail_until: Duration::ZERO,
        }
    }
}

impl<G: Game> CheckpointStore<G> for Disks<G> {
    fn fetch(&mut self, node: NodeId) -> Poll<Result<SavedNode<G>, String>> {
        if self.now < self.reads_fail_until {
            return Poll::Ready(Err("the simulated disk has failed".to_owned()));
        }
        let (saved, at) = self.saved.get(&node).cloned().unwrap_or_default();
        Poll::Ready(Ok(saved.resumed(&self.rules, self.now - at)))
    }

    fn discard(&mut self, node: NodeId) {
        self.saved.remove(&node);
    }
}

/// What one run of a node has done.
#[derive(Clone, Debug)]
pub(crate) struct NodeTotals {
    pub totals: Totals,
    pub hash: u64,
    pub worker_cpu: Vec<Duration>,
    pub timing: Timing,
    pub bytes_to_nodes: u64,
    pub proxies: usize,
    pub restored: u64,
    pub max_update_age: Duration,
}

struct Run<G: Game> {
    node: SimNode<G>,
    agent: MembershipAgent<G>,
    next_sync: Duration,
    last_run: Duration,
    /// The last tick on its disk. The node learns of that a moment later, so a crash can come between.
    written: Tick,
    /// If it is draining, how long it will then be down.
    down_after_drain: Option<Duration>,
}

pub struct Machine<G: Game> {
    pub address: SocketAddr,
    pub paused_until: Duration,
    pub isolated_until: Duration,
    pub writes_fail_until: Duration,
    next_start: Duration,
    run: Option<Run<G>>,
}

impl<G: Game> Machine<G> {
    pub fn new(address: SocketAddr) -> Self {
        let (paused_until, isolated_until, writes_fail_until, next_start) = Default::default();
        Self { address, paused_until, isolated_until, writes_fail_until, next_start, run: None }
    }

    pub fn is_running(&self) -> bool {
        self.run.is_some()
    }

    pub fn node(&mut self) -> Option<&mut SimNode<G>> {
        self.run.as_mut().map(|run| &mut run.node)
    }

    pub fn may_act(&self, now: Duration) -> bool {
        self.run
            .as_ref()
            .map(|run| run.agent.gauges())
            .is_some_and(|it| it.lease_holds(now) && it.is_confirmed(now))
    }

    pub fn is_settled(&self, now: Duration, nodes: usize) -> bool {
        self.run.as_ref().filter(|run| self.may_act(now) && run.down_after_drain.is_none()).is_some_and(
            |run| {
                let (cluster_map, links) = (run.agent.cluster_map(), run.agent.gauges().status().links);
                cluster_map.failed.is_empty()
                    && cluster_map.starts().len() == nodes
                    && links.iter().filter(|link| link.is_open).count() + 1 == nodes
            },
        )
    }

    pub fn records(&self) -> impl Iterator<Item = &Record<G::Entity>> {
        self.run.iter().flat_map(|run| run.node.records())
    }

    pub fn list_owners(&self, owners: &mut Vec<Owner>) {
        self.run.iter().for_each(|run| run.node.list_owners(owners));
    }

    pub fn account(&self) -> Option<NodeTotals> {
        let Run {
            node: SimNode { server: ServerParts { sinks, .. }, worker_cpu, critical_path, .. },
            agent,
            ..
        } = self.run.as_ref()?;
        let status = agent.gauges().status();
        Some(NodeTotals {
            totals: sinks.sum(),
            hash: sinks.hash,
            worker_cpu: worker_cpu.clone(),
            timing: critical_path.timing,
            bytes_to_nodes: status.links.iter().map(|link| link.bytes_sent).sum(),
            proxies: status.proxies,
            restored: status.restored,
            max_update_age: sinks.window.max_update_age,
        })
    }

    pub fn drain(&mut self, down: Duration) {
        if let Some(run) = &mut self.run {
            run.down_after_drain = Some(down);
            run.node.server.sinks.monitor.drain().begin();
            run.agent.drain();
        }
    }

    pub fn stop(&mut self, commons: &mut Commons<G>, next_start: Duration) {
        self.next_start = next_start;
        let Some((mut account, mut run)) = self.account().zip(self.run.take()) else { return };
        commons.crowd.network.unplug(self.address);
        (account.totals.players, account.totals.entities, account.totals.ghosts) = (0, 0, 0);
        commons.ended.push(account);
        if let Err(failure) = run.node.server.sinks.finish() {
            commons.first_failure.get_or_insert(failure.to_string());
        }
    }

    fn start(&mut self, commons: &mut Commons<G>, now: Duration) -> Result<(), String> {
        let (address, mut settings, rules) =
            (self.address, commons.settings.clone(), commons.crowd.rules.clone());
        let config = NodeConfig {
            name: address.to_string(),
            address,
            public_address: address,
            second_public_address: None,
            lease: commons.lease,
        };
        let access = Access { key: PrivateKey::from_bytes(MESH_KEY), ..commons.crowd.access(address) };
        let times = (now, Duration::from_secs(UNIX_EPOCH) + now);
        self.next_start = now + JOIN_PERIOD;
        let (agent, membership) = match MembershipAgent::join(
            &mut commons.registry,
            times,
            &config,
            (&rules, &access),
            &mut settings,
        ) {
            Ok(joined) => joined,
            Err(JoinError::NotYet(_)) => return Ok(()),
            Err(JoinError::Refused(reason)) => return Err(reason),
        };
        self.next_start = Duration::MAX;
        commons.starts += 1;
        let numbered = |path: &std::path::PathBuf| {
            path.with_extension(commons.starts.to_string())
                .with_added_extension(path.extension().unwrap_or_default())
        };
        let record_options = Some(RecordOptions {
            record: commons.record.as_ref().map(numbered),
            is_simulated: true,
            ..RecordOptions::default()
        });
        let node = SimNode::new(
            &mut commons.crowd,
            (address, commons.workers),
            (&settings, &access),
            record_options,
            Some(membership),
        );
        let mut node = node.map_err(|failure| failure.to_string())?;
        node.server.keyring.set(vec![access.key.clone(), commons.crowd.key.clone()]);
        node.server.sinks.start_log(settings.genesis.tick, PendingTable::default());
        commons.crowd.network.set_link(address, Direction::Up, Some(commons.link));
        self.run = Some(Run {
            node,
            agent,
            next_sync: now + SYNC_PERIOD,
            last_run: now,
            written: settings.genesis.tick,
            down_after_drain: None,
        });
        Ok(())
    }

    /// Does all that is due, and brings `next` forward to its next tick. Returns whether it ran a tick.
    pub fn run(&mut self, commons: &mut Commons<G>, now: Duration, next: &mut Duration) -> bool {
        if now < self.paused_until {
            return false;
        }
        if self.run.is_none()
            && now >= self.next_start
            && let Err(problem) = self.start(commons, now)
        {
            commons.first_failure.get_or_insert(problem);
        }
        if self.run.as_ref().is_some_and(|run| !run.agent.gauges().lease_holds(now)) {
            self.stop(commons, now + RESTART_DELAY);
        }
        let Some(run) = &mut self.run else { return false };
        if !run.agent.gauges().is_confirmed(now) {
            // The workers pause by themselves. The outbox's thread does too, and here it runs whenever the node does.
            _ = run.agent.poll(now, &mut commons.registry, &mut commons.disks);
            return false;
        }
        let ticks = run.node.server.sinks.ticks;
        let has_synced = run.sync_disk(commons, now, now < self.writes_fail_until);
        run.node.run(&VirtualClock::at(now), Duration::MAX);
        *next = run.node.next_due.min(*next);
        let has_ticked = run.node.server.sinks.ticks > ticks;
        if let Some(drawn_error) = commons.crowd.drawn_error.as_mut().filter(|_| has_ticked) {
            drawn_error.record(run.node.server.sinks.tick, run.node.records());
        }
        // The registry's faults are the caller's doing.
        _ = run.agent.poll(now, &mut commons.registry, &mut commons.disks);
        if !run.agent.gauges().lease_holds(now) {
            self.stop(commons, now + RESTART_DELAY);
        } else if has_synced {
            let status = run.agent.gauges().status();
            if status.malformed > 0 {
                commons.first_failure.get_or_insert(format!("{} could not read another node", self.address));
            }
            if let Some(down) = run.down_after_drain.filter(|_| status.is_vacated) {
                run.write(commons);
                _ = run.agent.resign(&mut commons.registry);
                self.stop(commons, now + down);
            }
        }
        has_ticked
    }
}

impl<G: Game> Run<G> {
    /// Between ticks, writes the log if that is due and writes do not fail. Returns whether it has.
    fn sync_disk(&mut self, commons: &mut Commons<G>, now: Duration, writes_fail: bool) -> bool {
        let log = self.node.server.sinks.log.as_mut().expect("a node keeps its state");
        (log.durable, log.cannot_save) = (self.written, writes_fail);
        self.agent.gauges().set_durable(self.written);
        if std::mem::take(&mut log.wants_sync) {
            self.next_sync = self.next_sync.min(self.last_run + SYNC_DELAY);
        }
        self.last_run = now;
        self.node.server.sinks.poll();
        let is_due = now >= self.next_sync && !writes_fail && self.node.server.sinks.ticks > 0;
        if is_due {
            self.next_sync = now + SYNC_PERIOD;
            self.write(commons);
        }
        is_due
    }

    fn write(&mut self, commons: &mut Commons<G>) {
        let mut owners = Vec::new();
        self.node.list_owners(&mut owners);
        commons.saved_avatars.extend(owners.iter().map(|owner| owner.avatar));
        let pending = &self.node.server.sinks.log.as_ref().expect("a node keeps its state").pending;
        let saved = SavedNode::new(
            self.node.records(),
            self.node.shards().flat_map(|shard| shard.pending_effects()),
            &owners,
            pending,
        );
        commons.disks.saved.insert(self.agent.id(), (saved, commons.disks.now));
        self.written = self.node.server.sinks.tick;
    }
}
