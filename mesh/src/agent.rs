//! A node's part in the registry: joining, the lease, its report, and amending the cluster map.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tickmesh_shard_workers::mesh::{Lease, Membership, MeshPartition, Ranges};
use tickmesh_shard_workers::{Access, Settings};
use tickmesh_sim::engine::Rules;
use tickmesh_sim::{Fixed, Game, Geometry, Tick};

use crate::cluster_map::{ClusterMapError, MAX_NODES, Report};
use crate::monitor::{CONFIRMATION, Monitor, monitor_of};
use crate::peer_links::{Epoch, Links, Topology, Update};
use crate::plan::{self, Living};
use crate::saved::FailedLogs;
use crate::{CheckpointStore, ClusterMap, Listing, Member, NodeId, Registry, RegistryError, Status, World};

/// The time between readings of the registry, and the same while players wait for a failover.
const PERIOD: Duration = Duration::from_millis(200);
const FAILOVER_PERIOD: Duration = Duration::from_millis(50);
/// The least time between two reports of the load, and the most while it changes at all.
const REPORT_PERIOD: std::ops::Range<Duration> = Duration::from_secs(2)..Duration::from_secs(10);
/// How long ranges stay as they are before they follow the load, and how long the last ones' watchers count.
const CALM: Duration = Duration::from_secs(15);
const OVERLAP: Duration = Duration::from_secs(8);
/// A node whose log has not advanced for this long lets its lease run out: it has hung, or its disk has.
const STALL: Duration = Duration::from_secs(10);

/// What a node's threads share.
#[derive(Debug, Default)]
pub struct Gauges {
    pub(crate) lease: Lease,
    durable: AtomicU64,
    pub(crate) status: Mutex<Status>,
}

impl Gauges {
    /// Notes that the node's log is on the disk up to `tick`.
    pub fn set_durable(&self, tick: Tick) {
        self.durable.store(tick.0, Ordering::Relaxed);
    }

    pub(crate) fn durable(&self) -> Tick {
        Tick(self.durable.load(Ordering::Relaxed))
    }

    /// The status that the peer links last published.
    pub fn status(&self) -> Status {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Whether the node may still act as an owner.
    pub fn lease_holds(&self, now: Duration) -> bool {
        self.lease.holds(now)
    }

    /// Whether it may do so now. If not, it must wait until it has heard that it is still a member.
    pub fn is_confirmed(&self, now: Duration) -> bool {
        self.lease.is_confirmed(now)
    }
}

/// A node that wants to join.
#[derive(Clone, Debug)]
pub struct NodeConfig {
    /// What the operator calls it.
    pub name: String,
    /// Where the other nodes reach it.
    pub address: SocketAddr,
    /// Where clients reach it.
    pub public_address: SocketAddr,
    /// The same for the other version of IP.
    pub second_public_address: Option<SocketAddr>,
    /// How long it goes on without the registry.
    pub lease: Duration,
}

/// Why a node is not in.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JoinError {
    /// It may be, if it tries again.
    #[error("{0}")]
    NotYet(String),
    /// It will not be, with this build and these settings.
    #[error("{0}")]
    Refused(String),
}

impl From<RegistryError> for JoinError {
    fn from(error: RegistryError) -> Self {
        match error {
            RegistryError::Unreachable(reason) => Self::NotYet(reason),
            RegistryError::Refused(reason) => Self::Refused(reason),
        }
    }
}

/// What an operator should know of one poll. The node plays on for as long as its lease holds.
#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    /// A request has failed.
    #[error(transparent)]
    Registry(#[from] RegistryError),
    /// The registry holds what this build cannot use.
    #[error("the mesh: {0}")]
    ClusterMap(#[from] ClusterMapError),
    /// The node has hung, or its disk has.
    #[error("no tick has reached the disk for {} s, so the lease is not renewed", STALL.as_secs())]
    Stalled,
    /// The registry has ended the lease.
    #[error("the lease has been revoked")]
    Revoked,
    /// A failed node's log cannot be read, for this reason.
    #[error("{0}. Their players wait. Put a backup in its directory, or delete that to give them up")]
    Unrestorable(String),
}

/// What decides whether the lease is renewed.
struct Renewal {
    lease: Duration,
    renewed: Duration,
    /// The last tick known to be on the disk, and since when.
    durable: Tick,
    durable_since: Duration,
}

/// Keeps a node in its mesh. Its calls block for as long as the registry's do, so it needs a thread of its own.
pub struct MembershipAgent<G: Game> {
    id: NodeId,
    gauges: Arc<Gauges>,
    updates: Sender<Update<G>>,
    cluster_map: ClusterMap,
    geometry: Geometry,
    sight: [Fixed; 2],
    renewal: Renewal,
    first_tick: Tick,
    next_poll: Duration,
    /// The last report, and when it was sent.
    reported: (Report, Duration),
    is_draining: bool,
    has_successor: bool,
    /// When the ranges last changed, and for a while what they were before.
    shifted: Duration,
    former: Option<Ranges>,
    logs: FailedLogs<G>,
    monitor: Monitor,
}

/// How far the world in a registry has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Founding {
    /// No node has ever joined.
    None,
    /// The first node has yet to save its world.
    Begun,
    /// It exists. The Unix time of its first tick, in milliseconds, tells it from any other.
    Done(u64),
}

impl Founding {
    /// Asks the registry.
    ///
    /// # Errors
    /// If it does not answer, or holds what this build cannot read.
    pub fn read(registry: &mut dyn Registry) -> Result<Self, JoinError> {
        let Some(bytes) = registry.read()?.cluster_map else { return Ok(Self::None) };
        let cluster_map = ClusterMap::read(&bytes).map_err(refused)?;
        Ok(if cluster_map.is_founded { Self::Done(cluster_map.origin_ms) } else { Self::Begun })
    }
}

fn refused(reason: impl std::fmt::Display) -> JoinError {
    JoinError::Refused(format!("the mesh refuses this node: {reason}"))
}

fn living(listing: &Listing) -> Living {
    listing
        .reports
        .iter()
        .map(|(&node, report)| (node, serde_json::from_slice(report).unwrap_or_default()))
        .collect()
}

fn write(report: &Report) -> Vec<u8> {
    serde_json::to_vec(report).expect("it has no map, so JSON holds it")
}

impl<G: Game> MembershipAgent<G> {
    /// Tries once to join, or to found the mesh. `unix` is the Unix time at `now` on the workers' clock. On success
    /// `settings` start from the mesh's seed and tick, and the workers should be added to the mesh and started soon.
    ///
    /// # Errors
    /// A [`JoinError`].
    pub fn join(
        registry: &mut dyn Registry,
        (now, unix): (Duration, Duration),
        config: &NodeConfig,
        (rules, access): (&Rules<G>, &Access),
        settings: &mut Settings,
    ) -> Result<(Self, Membership<G>), JoinError> {
        let listing = registry.read()?;
        let world = World::new::<G>(&settings.genesis, access);
        let mut cluster_map = admit(&listing, world, config, unix)?;
        if cluster_map.tokens_since_ms == 0 {
            cluster_map.tokens_since_ms = settings.tokens_since.as_millis() as u64;
        }
        let id = registry.grant(config.lease)?;
        let NodeConfig { name, address, public_address, second_public_address, lease } = config.clone();
        cluster_map.nodes.push(Member {
            id,
            name,
            address,
            public_address,
            second_public_address,
            is_unreadable: false,
        });
        let mut living = living(&listing);
        living.insert(id, Report::default());
        plan::evict(&mut cluster_map, &living);
        cluster_map.epoch += 1;
        registry.report(id, &write(&Report::default()))?;
        if !registry.amend(id, listing.revision, &cluster_map.write())? {
            registry.revoke(id)?;
            return Err(JoinError::NotYet("another node changed the cluster map meanwhile".to_owned()));
        }

        let age = unix.saturating_sub(Duration::from_millis(cluster_map.origin_ms));
        let first_tick = Tick((age.as_nanos() * u128::from(rules.setup.tick_hz) / 1_000_000_000) as u64);
        (settings.genesis.seed, settings.genesis.tick) = (cluster_map.world.seed, first_tick);
        settings.tokens_since = Duration::from_millis(cluster_map.tokens_since_ms);
        settings.genesis.key = cluster_map.world.random_key;
        let (gauges, (updates, inbox)) = (Arc::<Gauges>::default(), channel());
        let epoch = Epoch { workers: now, unix, world_age: age, tick_hz: rules.setup.tick_hz.into() };
        let peer_links = Links::new((id, address), epoch, (rules, access), Arc::clone(&gauges), inbox);
        let membership = Membership {
            peer_links: Box::new(peer_links),
            lease: gauges.lease.clone(),
            is_founder: !cluster_map.is_founded,
        };
        let mut agent = Self {
            id,
            gauges,
            updates,
            cluster_map,
            geometry: rules.geometry,
            sight: Ranges::sight(rules, settings),
            renewal: Renewal { lease, renewed: now, durable: Tick(0), durable_since: now },
            first_tick,
            next_poll: now,
            reported: (Report::default(), now),
            is_draining: false,
            has_successor: true,
            shifted: now,
            former: None,
            logs: FailedLogs::default(),
            monitor: Monitor::default(),
        };
        agent.extend_lease(now);
        agent.gauges.lease.confirm(now + CONFIRMATION);
        agent.publish();
        _ = agent
            .updates
            .send(Update::Suspects(agent.cluster_map.suspects.iter().map(|it| it.node).collect()));
        Ok((agent, membership))
    }

    /// This node.
    pub fn id(&self) -> NodeId {
        self.id
    }

    /// What it shares with the node's other threads.
    pub fn gauges(&self) -> &Arc<Gauges> {
        &self.gauges
    }

    /// The cluster map as last read.
    pub fn cluster_map(&self) -> &ClusterMap {
        &self.cluster_map
    }

    /// Asks the others to take this node's range. There is no way back.
    pub fn drain(&mut self) {
        self.is_draining = true;
    }

    /// Whether another node is there to take over.
    pub fn has_successor(&self) -> bool {
        self.has_successor
    }

    /// Gives up the lease, once the workers have stopped and their log is on the disk.
    ///
    /// # Errors
    /// If the registry does not answer. The lease then runs out by itself.
    pub fn resign(&self, registry: &mut dyn Registry) -> Result<(), RegistryError> {
        self.gauges.lease.end();
        registry.revoke(self.id)
    }

    /// Deals with the registry, if that is due. Call it at least five times a second.
    pub fn poll(
        &mut self,
        now: Duration,
        registry: &mut dyn Registry,
        store: &mut dyn CheckpointStore<G>,
    ) -> Option<Result<(), AgentError>> {
        (now >= self.next_poll && self.gauges.lease.holds(now)).then(|| self.attend(now, registry, store))
    }

    fn attend(
        &mut self,
        now: Duration,
        registry: &mut dyn Registry,
        store: &mut dyn CheckpointStore<G>,
    ) -> Result<(), AgentError> {
        self.next_poll = now + PERIOD;
        self.monitor.follow(now, self.id, &self.cluster_map);
        self.renew(now, registry)?;
        let status = self.gauges.status();
        self.report(now, &status, registry)?;
        let listing = registry.read()?;
        let cluster_map = ClusterMap::read(listing.cluster_map.as_deref().unwrap_or_default())?;
        let mut living = living(&listing);
        living.retain(|&node, _| cluster_map.has(node));
        for suspect in cluster_map.suspects.iter().filter(|it| self.monitor.has_stopped(now, it)) {
            living.remove(&suspect.node);
        }
        self.has_successor = living.iter().any(|(&node, it)| node != self.id && !it.is_draining);
        self.adopt(now, cluster_map);
        if !self.cluster_map.has(self.id) || self.amend_suspects(now, &status, listing.revision, registry)? {
            return Ok(());
        }
        let leader = self.cluster_map.nodes.iter().find(|node| living.contains_key(&node.id));
        if leader.is_none_or(|leader| leader.id != self.id) {
            return Ok(());
        }
        let mut cluster_map = self.cluster_map.clone();
        cluster_map.is_founded |= self.gauges.durable() > self.first_tick;
        let restored: Vec<_> =
            cluster_map.failed.extract_if(.., |node| status.settled.contains(&node.id)).collect();
        self.logs.mark_unreadable(&mut cluster_map.failed);
        plan::evict(&mut cluster_map, &living);
        let may_shift =
            now >= self.shifted + CALM && cluster_map.failed.iter().all(|node| node.is_unreadable);
        plan::share(&mut cluster_map, &living, &Ranges::even_starts(&self.geometry, MAX_NODES), may_shift);
        if cluster_map != self.cluster_map {
            cluster_map.epoch += 1;
            if registry.amend(self.id, listing.revision, &cluster_map.write())? {
                restored.iter().for_each(|node| store.discard(node.id));
                self.adopt(now, cluster_map);
            }
        }
        // The peer links restore the failed nodes, once their logs have been read.
        if let Some(saved) = self.logs.poll(now, &self.cluster_map.failed, store) {
            _ = self.updates.send(Update::Restore(saved));
        }
        self.logs.problem().map_or(Ok(()), |problem| Err(AgentError::Unrestorable(problem.to_owned())))
    }

    /// Takes this node off the list of suspects, and adds those that it no longer hears. Returns whether it tried.
    fn amend_suspects(
        &mut self,
        now: Duration,
        status: &Status,
        revision: u64,
        registry: &mut dyn Registry,
    ) -> Result<bool, RegistryError> {
        let mut cluster_map = self.cluster_map.clone();
        if !cluster_map.suspects(self.id) {
            self.gauges.lease.confirm(now + CONFIRMATION);
        }
        cluster_map.suspects.retain(|suspect| suspect.node != self.id);
        self.monitor.suspect(now, self.id, &status.links, &mut cluster_map, revision);
        let is_changed = cluster_map != self.cluster_map;
        if is_changed
            || !cluster_map.suspects.is_empty()
            || cluster_map.failed.iter().any(|it| !it.is_unreadable)
        {
            self.next_poll = now + FAILOVER_PERIOD;
        }
        if is_changed && registry.amend(self.id, revision, &cluster_map.write())? {
            self.adopt(now, cluster_map);
        }
        Ok(is_changed)
    }

    /// The registry counts from when it got the request, which is after `sent`. The margin is for clocks' rates, and
    /// for the work in hand.
    fn extend_lease(&mut self, sent: Duration) {
        self.renewal.renewed = sent;
        self.gauges.lease.extend(sent, sent + self.renewal.lease - self.renewal.lease / 16);
    }

    fn renew(&mut self, now: Duration, registry: &mut dyn Registry) -> Result<(), AgentError> {
        let (durable, renewal) = (self.gauges.durable(), &mut self.renewal);
        // A node that has paused runs no tick, which is no fault of its disk.
        let has_paused = !self.gauges.is_confirmed(now) && now < renewal.durable_since + STALL;
        if durable > renewal.durable || has_paused {
            (renewal.durable, renewal.durable_since) = (durable, now);
        }
        if now >= renewal.durable_since + STALL {
            return Err(AgentError::Stalled);
        }
        if now >= renewal.renewed + renewal.lease / 16 {
            if !registry.renew(self.id)? {
                self.gauges.lease.end();
                return Err(AgentError::Revoked);
            }
            self.extend_lease(now);
        }
        Ok(())
    }

    /// Each report is a revision that etcd keeps until it is compacted, so one goes only when it has news.
    fn report(
        &mut self,
        now: Duration,
        status: &Status,
        registry: &mut dyn Registry,
    ) -> Result<(), RegistryError> {
        let (report, (last, at)) =
            (Report { is_draining: self.is_draining, load: status.load.clone() }, &self.reported);
        let has_swung = report.work().abs_diff(last.work()) * 10 > last.work();
        let wait = if has_swung { REPORT_PERIOD.start } else { REPORT_PERIOD.end };
        if report.is_draining != last.is_draining || (report != *last && now >= *at + wait) {
            registry.report(self.id, &write(&report))?;
            self.reported = (report, now);
        }
        Ok(())
    }

    fn adopt(&mut self, now: Duration, cluster_map: ClusterMap) {
        if cluster_map.suspects != self.cluster_map.suspects {
            self.cluster_map.suspects.clone_from(&cluster_map.suspects);
            _ = self.updates.send(Update::Suspects(cluster_map.suspects.iter().map(|it| it.node).collect()));
        }
        let is_stale = self.former.take_if(|_| now >= self.shifted + OVERLAP).is_some();
        if !cluster_map.has(self.id) {
            self.gauges.lease.end();
        } else if cluster_map != self.cluster_map || is_stale {
            if cluster_map.ranges != self.cluster_map.ranges {
                (self.former, self.shifted) = (Some(self.ranges()), now);
            }
            self.cluster_map = cluster_map;
            self.publish();
        }
    }

    fn ranges(&self) -> Ranges {
        Ranges::new(&self.geometry, self.sight, &self.cluster_map.starts())
    }

    fn publish(&self) {
        let (cluster_map, ranges) = (&self.cluster_map, self.ranges());
        let holders = cluster_map.nodes.iter().filter(|node| ranges.nodes().contains(&node.id));
        let public_addresses = holders
            .map(|node| {
                (node.id, [node.public_address, node.second_public_address.unwrap_or(node.public_address)])
            })
            .collect();
        let restorable = cluster_map.failed.iter().filter(|node| !node.is_unreadable);
        let monitor = monitor_of(cluster_map, self.id);
        self.gauges.lease.set_monitored(monitor.is_some());
        let topology = Topology {
            monitor,
            epoch: cluster_map.epoch,
            nodes: cluster_map.nodes.iter().map(|node| (node.id, node.address)).collect(),
            failed: cluster_map.failed.iter().map(|node| node.id).collect(),
            restorable: restorable.map(|node| node.id).collect(),
            is_leaving: self.is_draining && !ranges.nodes().contains(&self.id),
            partition: Arc::new(MeshPartition::new(self.id, ranges, self.former.clone(), public_addresses)),
        };
        // The receiver is dropped only with the workers.
        _ = self.updates.send(Update::Topology(topology));
    }
}

/// The cluster map that a node of this `world` can add itself to.
fn admit(
    listing: &Listing,
    world: World,
    config: &NodeConfig,
    unix: Duration,
) -> Result<ClusterMap, JoinError> {
    let new = |world| Ok(ClusterMap::new(world, unix.as_millis() as u64));
    let Some(bytes) = &listing.cluster_map else { return new(world) };
    let mut cluster_map = ClusterMap::read(bytes).map_err(refused)?;
    let running: Vec<_> =
        cluster_map.nodes.iter().filter(|node| listing.reports.contains_key(&node.id)).collect();
    if running.is_empty() && !cluster_map.is_founded {
        return new(world);
    }
    let differences = cluster_map.world.differences(&world, !running.is_empty());
    if !differences.is_empty() {
        return Err(refused(differences.join("; ")));
    }
    if let Some(twin) = running.iter().find(|node| node.address == config.address) {
        let name = twin.name.escape_debug();
        return Err(JoinError::NotYet(format!("the node {name} has this address, until its lease runs out")));
    }
    if !cluster_map.is_founded {
        return Err(JoinError::NotYet("the first node is still starting".to_owned()));
    }
    if running.len() == MAX_NODES {
        return Err(refused(format!("it has {MAX_NODES} nodes, which is the limit")));
    }
    cluster_map.adopt_settings(world);
    Ok(cluster_map)
}
