//! Whose avatars are here, and finding the avatar of a client that has connected to another node than its own.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tickmesh_shard_workers::mesh::{AccountQuery, Broadcast, Finding, Instruction, MigrationRequest};
use tickmesh_sim::engine::{IdMap, Owner, SpentToken};
use tickmesh_sim::{EntityId, Game, Tick};

use super::accounts::{AccountChange, Accounts, SpentTokens};
use super::item::{Answer, Item, Note};
use super::{MeshState, Topology};
use crate::NodeId;
use crate::directory::{EntityDirectory, Place};

/// How long after it is safe elsewhere an avatar still counts as known here. A search asks the nodes at slightly
/// different times, and must not miss one that moves meanwhile.
const LINGER: Duration = Duration::from_secs(1);

/// A client that has been cleared to join counts as known for this many ticks, in which its avatar appears.
const RESERVED_TICKS: u64 = 8;

struct Search {
    serial: u64,
    is_join: bool,
    began: Duration,
    awaited: Vec<NodeId>,
    finding: Finding,
    /// The cluster map's epoch, if every answer had the same, and no failed node to restore.
    epoch: Option<u64>,
}

#[derive(Default)]
pub struct Players {
    /// The client of each avatar that is here.
    clients: IdMap<u64>,
    /// By client: its avatar, which is here or has just left.
    avatars: BTreeMap<u64, EntityId>,
    released: VecDeque<(Duration, Owner)>,
    searches: BTreeMap<u64, Search>,
    serial: u64,
    /// By client: the tick in which it was cleared to join.
    reserved: BTreeMap<u64, Tick>,
    /// By client: the tick in which its avatar left, until that tick's outbox is stored.
    unsaved: BTreeMap<u64, Tick>,
    spent: SpentTokens,
    /// The clients and the tokens of which the other nodes have yet to be told.
    changed: BTreeSet<u64>,
    newly_spent: Vec<SpentToken>,
    /// What failed nodes last said of their accounts. A node that was never heard is missing.
    pub of_failed: BTreeMap<NodeId, Accounts>,
}

impl Players {
    pub fn count(&self) -> u32 {
        self.clients.len() as u32
    }

    pub fn add(&mut self, Owner { client_id, avatar }: Owner) {
        self.clients.insert(avatar, client_id);
        self.avatars.insert(client_id, avatar);
        self.changed.insert(client_id);
    }

    /// The client's avatar, if it is here or has just gone to another node.
    pub fn avatar_of(&self, client_id: u64) -> Option<EntityId> {
        self.avatars.get(&client_id).copied()
    }

    /// Keeps the client from joining on any other node for some ticks after `tick`.
    pub fn reserve(&mut self, client_id: u64, tick: Tick) {
        if self.reserved.insert(client_id, tick).is_none() {
            self.changed.insert(client_id);
        }
    }

    /// An entity has despawned in `tick`.
    pub fn remove(&mut self, avatar: EntityId, tick: Tick) {
        if let Some(client_id) = self.clients.remove(&avatar) {
            self.unlist(Owner { client_id, avatar });
            self.await_saves(client_id, tick);
        }
    }

    /// Keeps the client from joining on any node until the outbox of `tick` is stored.
    pub fn await_saves(&mut self, client_id: u64, tick: Tick) {
        self.unsaved.insert(client_id, tick);
        self.changed.insert(client_id);
    }

    pub fn spend(&mut self, token: SpentToken) {
        self.spent.insert(token);
        self.newly_spent.push(token);
    }

    /// Forgets the reservations, saves and tokens that are past, in `tick` and at the Unix time `unix_s`.
    pub fn expire(&mut self, tick: Tick, stored: Tick, unix_s: u64) {
        let lapsed = self.reserved.extract_if(.., |_, cleared| tick.since(*cleared) >= RESERVED_TICKS);
        let saved = self.unsaved.extract_if(.., |_, left| *left <= stored);
        self.changed.extend(lapsed.chain(saved).map(|(client_id, _)| client_id));
        self.spent.expire(unix_s);
    }

    /// Returns the client of an entity that leaves, if it has one.
    pub fn depart(&mut self, avatar: EntityId) -> Option<u64> {
        self.clients.remove(&avatar)
    }

    pub fn release(&mut self, now: Duration, owner: Owner) {
        self.released.push_back((now + LINGER, owner));
    }

    pub fn forget_departed(&mut self, now: Duration, directory: &EntityDirectory) {
        while let Some((_, owner)) = self.released.pop_front_if(|(until, _)| *until <= now) {
            if !matches!(directory.place(owner.avatar), Some(Place::Here | Place::Sending(_))) {
                self.unlist(owner);
            }
        }
    }

    fn unlist(&mut self, Owner { client_id, avatar }: Owner) {
        if self.avatars.get(&client_id) == Some(&avatar) {
            self.avatars.remove(&client_id);
            self.changed.insert(client_id);
        }
    }

    /// The nodes have changed. A session that still waits asks again.
    pub fn abandon_searches(&mut self) {
        self.changed.extend(std::mem::take(&mut self.searches).into_keys());
    }

    fn holds(&self, client_id: u64) -> bool {
        self.is_playing(client_id) || self.unsaved.contains_key(&client_id)
    }

    fn is_playing(&self, client_id: u64) -> bool {
        self.avatars.contains_key(&client_id) || self.reserved.contains_key(&client_id)
    }

    /// What the other nodes have yet to be told.
    pub fn take_changes(&mut self) -> Vec<AccountChange> {
        let (changed, spent) = (std::mem::take(&mut self.changed), std::mem::take(&mut self.newly_spent));
        let change = |client_id| {
            if self.holds(client_id) || self.searches.contains_key(&client_id) {
                AccountChange::Held(client_id)
            } else {
                AccountChange::Released(client_id)
            }
        };
        spent.into_iter().map(AccountChange::Spent).chain(changed.into_iter().map(change)).collect()
    }

    /// What a new node must be told.
    pub fn all_accounts(&self) -> Vec<AccountChange> {
        let held = self.avatars.keys().chain(self.reserved.keys()).chain(self.unsaved.keys());
        held.copied().map(AccountChange::Held).chain(self.spent.iter().map(AccountChange::Spent)).collect()
    }

    /// Says what this node knows of the client, and has its avatar sent `to` the asking node if it is here.
    fn look_up<G: Game>(
        &mut self,
        mesh: &mut MeshState<G>,
        query @ AccountQuery { client_id, token, awaits_saves }: AccountQuery,
        to: NodeId,
    ) -> Finding {
        if token.is_some_and(|token| self.spent.contains(token)) {
            return Finding::TokenSpent;
        }
        let avatar = self.avatars.get(&client_id).copied();
        if let Some(avatar) = avatar.filter(|avatar| self.clients.contains_key(avatar)) {
            mesh.instructions.push(Instruction::Broadcast(Broadcast::MigrationRequest(MigrationRequest {
                avatar,
                to,
                is_failover: token.is_none(),
            })));
        }
        let is_here = if awaits_saves { self.holds(client_id) } else { self.is_playing(client_id) };
        let is_known = is_here || self.of_failed.values().any(|it| it.covers(query));
        if is_known { Finding::Known } else { Finding::Nothing }
    }

    pub fn ask_all<G: Game>(&mut self, mesh: &mut MeshState<G>, query: AccountQuery) {
        if self.searches.contains_key(&query.client_id) {
            return;
        }
        self.serial += 1;
        let (serial, finding, epoch) = (self.serial, self.look_up(mesh, query, mesh.me), mesh.steady_epoch());
        let ask = |peer: &mut super::Peer<G>| {
            peer.send(&Item::Note(Note::AccountQuery { serial, query }));
            peer.id
        };
        // A node that has been drained still knows its spent tokens and its unstored saves.
        let awaited = mesh.peers.iter_mut().map(ask).collect();
        let search =
            Search { serial, is_join: query.token.is_some(), began: mesh.now, awaited, finding, epoch };
        self.searches.insert(query.client_id, search);
        self.take_answer(mesh, mesh.me, Answer { serial, client_id: query.client_id, finding, epoch });
    }

    pub fn answer_query<G: Game>(
        &mut self,
        mesh: &mut MeshState<G>,
        asker: NodeId,
        serial: u64,
        query: AccountQuery,
    ) {
        let (mut finding, client_id) = (self.look_up(mesh, query, asker), query.client_id);
        // If the client is joining on both nodes at once, the node with the lower id has it.
        if let Some(own) = self.searches.get_mut(&client_id).filter(|it| it.is_join && query.token.is_some())
        {
            let loser = if mesh.me < asker { &mut finding } else { &mut own.finding };
            *loser = Finding::Known.max(*loser);
        }
        let answer = Answer { serial, client_id, finding, epoch: mesh.steady_epoch() };
        if let Some(peer) = mesh.peers.find_mut(asker) {
            // The asker may fail between the join and its word of that.
            peer.accounts.apply(AccountChange::Held(client_id));
            peer.answer(&Item::Note(Note::AccountAnswer(answer)));
        }
    }

    /// The cluster map's epoch, if this node has a copy of every failed node's accounts. Else zero.
    pub fn informed_epoch<G: Game>(&self, mesh: &MeshState<G>) -> u64 {
        let is_informed = |it: &&Topology| it.failed.iter().all(|node| self.of_failed.contains_key(node));
        mesh.topology.as_ref().filter(is_informed).map_or(0, |topology| topology.epoch)
    }

    /// Whether a failed node's log cannot be read, and no running node knows whose avatars it holds.
    pub fn joins_wait<G: Game>(&self, mesh: &MeshState<G>) -> bool {
        let epochs =
            mesh.peers.iter().map(|peer| peer.heartbeat.informed_epoch).chain([self.informed_epoch(mesh)]);
        mesh.steady_epoch().is_some_and(|epoch| epochs.into_iter().all(|informed| informed != epoch))
    }

    pub fn take_answer<G: Game>(&mut self, mesh: &mut MeshState<G>, from: NodeId, answer: Answer) {
        let Answer { serial, client_id, finding, epoch } = answer;
        let (own_epoch, joins_wait) = (mesh.steady_epoch(), self.joins_wait(mesh));
        let Some(search) = self.searches.get_mut(&client_id).filter(|it| it.serial == serial) else {
            return;
        };
        search.awaited.retain(|&node| node != from);
        search.finding = finding.max(search.finding);
        search.epoch = search.epoch.filter(|&it| Some(it) == epoch && Some(it) == own_epoch);
        if !search.awaited.is_empty() {
            return;
        }
        // No avatar was found, but a restore, a new node or a slow answer may have hidden it. The session asks again.
        let is_whole = search.epoch.is_some() && !joins_wait && mesh.now < search.began + LINGER;
        if search.finding != Finding::Nothing || is_whole {
            mesh.instructions.push(Instruction::Found(client_id, search.finding));
            if search.is_join && search.finding == Finding::Nothing {
                self.reserved.insert(client_id, mesh.tick);
            }
        }
        self.searches.remove(&client_id);
        self.changed.insert(client_id);
    }
}
