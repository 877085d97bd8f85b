//! The workers' side of a world that several nodes share.
//!
//! The first worker holds the [`PeerLinks`], which carry what must arrive exactly once: entities, effects and messages.
//! Most traffic keeps proxies current, and all workers share that by their [`ProxyLinks`]. An entity's id names its
//! [`proxy_worker`] on each node, which has a ghost of the entity while that is near another node, or owns its proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tickmesh_pmd::Flow;
use tickmesh_sim::engine::{
    Command, Envelope, MigratingEntity, OutgoingMessage, Owner, PendingChange, Receipt, Shard, SpentToken,
};
use tickmesh_sim::{Data, EntityId, Game, Join, Tick};
use tickmesh_wire::USER_DATA_BYTES;

use crate::Progress;
pub use crate::world::{MeshPartition, Ranges, Receipts, exit_radius, proxy_worker};

/// One run of one node. A node that starts again has a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub u64);

impl std::fmt::Display for NodeId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

/// Until when, by the workers' clock, the node may act as an owner. Then each worker stops where it is.
///
/// A node that another monitors must also be *confirmed* every few seconds, by the registry or by that monitor. Its
/// workers pause while it is not, so that the monitor can evict it long before its lease runs out.
#[derive(Clone, Debug, Default)]
pub struct Lease(Arc<Term>);

/// In nanoseconds.
#[derive(Debug, Default)]
struct Term {
    renewed: AtomicU64,
    end: AtomicU64,
    confirmed_until: AtomicU64,
    is_monitored: AtomicBool,
}

impl Lease {
    const ENDED: u64 = u64::MAX;
    /// The longest that a client which is still there is likely to go unheard.
    const CLIENT_GAP: Duration = Duration::from_millis(500);

    /// Takes a renewal that was `asked` for then: moves the end to `until`, unless the lease has been seen to run out.
    pub fn extend(&self, asked: Duration, until: Duration) {
        self.0.renewed.store(asked.as_nanos() as u64, Ordering::Relaxed);
        let later = |end| (end != Self::ENDED).then_some(until.as_nanos() as u64);
        _ = self.0.end.try_update(Ordering::Relaxed, Ordering::Relaxed, later);
    }

    /// Whether a client's silence since `last_heard` may be this node's own. Its avatar must then stay, to be restored.
    pub(crate) fn may_explain_silence(&self, last_heard: Duration) -> bool {
        Duration::from_nanos(self.0.renewed.load(Ordering::Relaxed)) < last_heard + Self::CLIENT_GAP
    }

    /// Lets the workers act until `until`, if the lease holds.
    pub fn confirm(&self, until: Duration) {
        self.0.confirmed_until.fetch_max(until.as_nanos() as u64, Ordering::Relaxed);
    }

    /// Says whether the node needs to be confirmed.
    pub fn set_monitored(&self, is_monitored: bool) {
        self.0.is_monitored.store(is_monitored, Ordering::Relaxed);
    }

    /// Whether no other node can have evicted this one at `now`, as long as the lease holds.
    #[inline]
    pub fn is_confirmed(&self, now: Duration) -> bool {
        (now.as_nanos() as u64) < self.0.confirmed_until.load(Ordering::Relaxed)
            || !self.0.is_monitored.load(Ordering::Relaxed)
    }

    /// Ends it for good.
    pub fn end(&self) {
        self.0.end.store(Self::ENDED, Ordering::Relaxed);
    }

    /// Whether it holds at `now`. Once it does not, it never will.
    #[inline]
    pub fn holds(&self, now: Duration) -> bool {
        let end = self.0.end.load(Ordering::Relaxed);
        if end <= now.as_nanos() as u64 {
            self.end();
            return false;
        }
        end != Self::ENDED
    }
}

/// A node's tokens end their user data with these and a [`Purpose`], so that none lets a player join anew.
const SUFFIX: &[u8] = b"\0tickmesh node 1";

/// Why a client has connected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// With a token from the studio's backend.
    #[default]
    Join,
    /// By redirect, ahead of its avatar.
    Redirect,
    /// By failover token.
    Failover,
}

impl Purpose {
    pub fn of(join: &Join) -> Self {
        match join.user_data.split_last() {
            Some((1, rest)) if rest.ends_with(SUFFIX) => Self::Redirect,
            Some((2, rest)) if rest.ends_with(SUFFIX) => Self::Failover,
            _ => Self::Join,
        }
    }

    /// The user data of a node's token for this purpose, which begins with the player's `label`.
    pub fn user_data(self, label: &str) -> [u8; USER_DATA_BYTES] {
        let mut bytes = [0; USER_DATA_BYTES];
        bytes[..label.len()].copy_from_slice(label.as_bytes());
        bytes[USER_DATA_BYTES - 1 - SUFFIX.len()..].copy_from_slice(&[SUFFIX, &[self as u8]].concat());
        bytes
    }
}

/// An entity that goes from one node to another.
#[derive(Debug)]
pub struct Migration<E> {
    /// The entity.
    pub entity: MigratingEntity<E>,
    /// If its player is crossing with it, the number of the last input applied.
    pub last_input: Option<u64>,
}

/// A message or an event from another node.
#[derive(Debug)]
pub struct RemoteMessage<G: Game> {
    /// What was sent.
    pub message: OutgoingMessage<G>,
    /// The one avatar that missed it on its way here, if it is sent again for that one alone.
    pub only: Option<EntityId>,
    /// Avatars that heard it before they came.
    pub except: Vec<EntityId>,
}

/// An avatar is wanted on the node where its client has connected, or another entity on that of its controller.
#[derive(Clone, Copy, Debug)]
pub struct MigrationRequest {
    /// The avatar, or the controlled entity.
    pub avatar: EntityId,
    /// That node, which may be this one.
    pub to: NodeId,
    /// Whether the client came by failover token, and so replaces only a connection that has fallen silent.
    pub is_failover: bool,
}

/// An effect from another node. Whoever owns its addressee applies it, and names its number.
#[derive(Clone, Debug)]
pub struct Offer<F> {
    /// That number.
    pub number: u64,
    /// The effect.
    pub envelope: Envelope<F>,
    /// Whether it is going back to its source.
    pub returned: bool,
    /// Whether it goes to the owner alone, and not to every worker.
    pub is_direct: bool,
}

impl<F> Offer<F> {
    pub(crate) fn addressee(&self) -> EntityId {
        if self.returned { self.envelope.source } else { self.envelope.target }
    }
}

/// What workers are told, for the next tick.
#[derive(Debug)]
pub enum Broadcast<G: Game> {
    /// The nodes' ranges, and as a bit for each of those whether it can be sent entities.
    Partition(Arc<MeshPartition>, u64),
    /// An effect.
    Offer(Offer<G::Effect>),
    /// Whoever owns the avatar sends it.
    MigrationRequest(MigrationRequest),
    /// On every node, the effects of the ticks up to this have landed, and so have the answers to them.
    Settled(Tick),
    /// These entities stay on this node, so that their later outbox items or messages cannot overtake earlier ones.
    Staying(Arc<BTreeSet<EntityId>>),
    /// Whether another node watches this entity.
    Watch(EntityId, bool),
}

impl<G: Game> Clone for Broadcast<G> {
    fn clone(&self) -> Self {
        match self {
            Self::Partition(partition, open) => Self::Partition(Arc::clone(partition), *open),
            Self::Offer(offer) => Self::Offer(offer.clone()),
            Self::MigrationRequest(request) => Self::MigrationRequest(*request),
            Self::Watch(id, is_watched) => Self::Watch(*id, *is_watched),
            Self::Settled(tick) => Self::Settled(*tick),
            Self::Staying(entities) => Self::Staying(Arc::clone(entities)),
        }
    }
}

/// What the nodes know of a client that has connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Data)]
pub enum Finding {
    /// It has no avatar, and all its saves are stored.
    Nothing,
    /// It has an avatar, is about to get one, or has saves that are not yet stored.
    Known,
    /// Its token has been spent.
    TokenSpent,
}

/// A search for the avatar of a client that has connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub struct AccountQuery {
    /// The client.
    pub client_id: u64,
    /// The fingerprint of its token, unless it came by failover token.
    pub token: Option<u64>,
    /// Whether its join must wait until its last saves are stored.
    pub awaits_saves: bool,
}

/// A search for the receipts of a posted command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Data)]
pub struct ReceiptQuery {
    /// The command.
    pub id: EntityId,
    /// The client whose avatar it is for, if it is for one.
    pub client_id: Option<u64>,
    /// Whether another node may have had the command before.
    pub is_keyed: bool,
}

/// What one node, or all, know of a posted command.
#[derive(Clone, Debug, Default, PartialEq, Data)]
pub struct Lookup {
    /// Its receipts, merged.
    pub receipt: Option<Receipt>,
    /// The avatar of its client.
    pub avatar: Option<EntityId>,
    /// Whether a receipt may have been missed, or another node may be about to make one.
    pub is_partial: bool,
}

/// What the peer links have the workers do.
#[derive(Debug)]
pub enum Instruction<G: Game> {
    /// Apply this in the coming step.
    Command(Command<G>),
    /// Take the entity in, and give it to its player or have it wait for them.
    Admit(Box<Migration<G::Entity>>),
    /// Bring this to the owner of its addressee.
    Offer(Offer<G::Effect>),
    /// Tell every worker.
    Broadcast(Broadcast<G>),
    /// Tell the listeners, before this tick's own messages.
    RemoteMessage(RemoteMessage<G>),
    /// What all nodes have answered about this client.
    Found(u64, Finding),
    /// Whether datagrams from this address are for the peer links.
    Listen(SocketAddr, bool),
}

impl<G: Game> Instruction<G> {
    /// The entity whose [`proxy_worker`] must carry it out. The first worker carries out the others.
    pub(crate) fn entity(&self) -> Option<EntityId> {
        match self {
            Self::Command(command) => Some(command.entity),
            Self::Admit(migration) => Some(migration.entity.id),
            Self::Offer(offer) => Some(offer.addressee()),
            _ => None,
        }
    }
}

/// What any worker tells the peer links, in the exchange of the tick in which it happened.
#[derive(Debug)]
pub enum LocalEvent<G: Game> {
    /// An entity has left for that node.
    Departed(Box<Migration<G::Entity>>, NodeId),
    /// This client has been cleared to join here, and has no avatar yet.
    Joining(u64),
    /// A caller waits for a posted command.
    ReceiptQuery(ReceiptQuery),
    /// A player has joined here.
    Joined(Owner),
    /// An avatar, or an entity from another node, has despawned.
    Ended(EntityId),
    /// An effect found no target here.
    Stray(Envelope<G::Effect>),
    /// The offer of this number was applied.
    Taken(u64),
    /// It may have listeners on other nodes.
    Message(OutgoingMessage<G>),
    /// A client has connected, and its avatar may be anywhere.
    AccountQuery(AccountQuery),
    /// A token has given its player an avatar.
    TokenSpent(SpentToken),
    /// This entity has made an outbox item.
    Persisted(EntityId),
    /// Whether a player here watches this entity.
    Watch(EntityId, bool),
    /// A player here controls this proxy's entity, which must come to this node.
    Fetch(EntityId),
    /// The work on a stretch of the Morton curve that ends at this code.
    Load(u32, u64),
    /// Every [`LocalEvent::Load`] of a census is in.
    Counted,
}

/// One worker's connections to other nodes. The first byte of a datagram is the worker that it is for. No call may block.
pub trait Connections: Send {
    /// Takes a datagram from an address that the node listens to. Returns whether it was sound, and meant for these.
    fn handle_datagram(&mut self, now: Duration, flow: Flow, datagram: &mut [u8]) -> bool;

    /// Writes the next datagram that is due, and returns where it goes and its length.
    fn poll_transmit(&mut self, now: Duration, out: &mut [u8]) -> Option<(Flow, usize)>;
}

/// One worker's links to the workers of neighbouring nodes.
pub trait ProxyLinks<G: Game>: Connections {
    /// After [`PeerLinks::begin_tick`], adds the commands about this worker's proxies for the step of `tick`.
    fn begin_tick(&mut self, now: Duration, tick: Tick, instructions: &mut Vec<Instruction<G>>);

    /// Sends what has changed in this worker's settled shard.
    fn end_tick(&mut self, shard: &Shard<G>);
}

/// A node's links to the others. Only the first worker calls them.
pub trait PeerLinks<G: Game>: Connections {
    /// Makes the proxy links of so many `workers`. It is called once, before all else.
    fn proxy_links(&mut self, workers: usize) -> Vec<Box<dyn ProxyLinks<G>>>;

    /// When the mesh runs `tick`.
    fn due(&self, tick: Tick) -> Duration;

    /// Says what is to be done in the step of `tick`.
    fn begin_tick(
        &mut self,
        now: Duration,
        tick: Tick,
        progress: &Progress,
        receipts: &Receipts,
        instructions: &mut Vec<Instruction<G>>,
    );

    /// Adds the searches for receipts that have ended in this tick. They hold only for the coming step.
    fn take_lookups(&mut self, lookups: &mut BTreeMap<EntityId, Lookup>);

    /// Takes news from the exchange.
    fn handle_event(&mut self, now: Duration, event: LocalEvent<G>);

    /// Ends the `tick`, and adds its changes to the `pending` table. Returns whether something waits for the tick to be
    /// on the disk.
    fn end_tick(&mut self, tick: Tick, pending: &mut Vec<PendingChange>) -> bool;

    /// Whether an entity or an effect waits for its tick to be on the disk.
    fn waits_for_disk(&self) -> bool;

    /// Between ticks, sends what has waited for the ticks up to `durable`. With a quick disk, it then reaches the other
    /// node before that node's next tick, as if it had not waited.
    fn release(&mut self, now: Duration, durable: Tick);

    /// Adds whose the avatars are that have left, and are not known to be safe elsewhere.
    fn list_departed(&self, owners: &mut Vec<Owner>);
}

/// What makes a node a part of a mesh.
pub struct Membership<G: Game> {
    /// Its connections to the other nodes.
    pub peer_links: Box<dyn PeerLinks<G>>,
    /// Its right to act.
    pub lease: Lease,
    /// Whether it populates the world.
    pub is_founder: bool,
}
