//! A node's links to the others, on its first worker. This file holds the order of a tick, and joins the parts.

mod accounts;
mod backlog;
mod census;
mod effects;
mod horizon;
mod item;
mod messages;
mod migrations;
mod peer;
mod players;
mod proxies;
mod receipts;
mod recovery;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use tickmesh_bits::{BitReader, Malformed};
use tickmesh_pmd::Flow;
use tickmesh_shard_workers::mesh::{
    Broadcast, Connections, Instruction, LocalEvent, Lookup, Migration, MigrationRequest, PeerLinks,
    ProxyLinks, Receipts,
};
use tickmesh_shard_workers::{Access, MAX_WORKERS, Progress};
use tickmesh_sim::engine::{Owner, Pending, PendingChange, Rules};
use tickmesh_sim::{EntityId, Game, Tick};

use self::census::Census;
use self::effects::RemoteEffects;
use self::horizon::Horizon;
use self::item::{Arrival, Heartbeat, Item, Note, Transfer};
use self::messages::RemoteMessages;
use self::migrations::Migrations;
use self::peer::Peer;
use self::players::Players;
use self::proxies::Proxies;
use self::receipts::ReceiptSearches;
use self::recovery::Recovery;
use self::state::MeshState;
pub use self::state::Topology;
use crate::connection::{Keys, PEER_LINK};
use crate::directory::Place;
use crate::monitor::CONFIRMATION;
use crate::{Gauges, LinkStatus, NodeId, SavedNode, Status};

/// The status is published this many times a second.
const STATUS_HZ: u32 = 10;

/// News from the membership agent.
pub enum Update<G: Game> {
    Topology(Topology),
    /// The nodes that must not be confirmed.
    Suspects(Vec<NodeId>),
    /// What the failed nodes had saved, for this one to restore.
    Restore(Vec<(NodeId, SavedNode<G>)>),
}

/// One moment by three clocks, and the rate of ticks.
#[derive(Clone, Copy)]
pub struct Epoch {
    pub workers: Duration,
    pub unix: Duration,
    pub world_age: Duration,
    pub tick_hz: u32,
}

pub struct Links<G: Game> {
    mesh: MeshState<G>,
    proxies: Proxies,
    migrations: Migrations<G>,
    effects: RemoteEffects<G>,
    messages: RemoteMessages<G>,
    players: Players,
    receipt_searches: ReceiptSearches,
    recovery: Recovery<G>,
    horizon: Horizon,
    census: Census,
    /// The entities that players here watch from any distance.
    watched: BTreeSet<EntityId>,
    suspects: Vec<NodeId>,
    keys: Keys,
    epoch: Epoch,
    gauges: Arc<Gauges>,
    updates: Receiver<Update<G>>,
    /// The open ranges as the workers were last told, unless the partition has changed since.
    announced: Option<u64>,
    /// The message that is being read.
    buffer: Vec<u8>,
}

impl<G: Game> Links<G> {
    pub fn new(
        me: (NodeId, SocketAddr),
        epoch: Epoch,
        (rules, access): (&Rules<G>, &Access),
        gauges: Arc<Gauges>,
        updates: Receiver<Update<G>>,
    ) -> Self {
        Self {
            mesh: MeshState::new(me.0, epoch.workers),
            proxies: Proxies::new(),
            migrations: Migrations::new(),
            effects: RemoteEffects::new(rules),
            messages: RemoteMessages::new(me.0),
            players: Players::default(),
            receipt_searches: ReceiptSearches::default(),
            recovery: Recovery::default(),
            horizon: Horizon::default(),
            census: Census::default(),
            watched: BTreeSet::new(),
            suspects: Vec::new(),
            keys: Keys::new(me, access),
            epoch,
            gauges,
            updates,
            announced: None,
            buffer: Vec::new(),
        }
    }

    /// Drops the peers that have left the cluster map, and connects to the new ones.
    fn take_topology(&mut self, topology: Topology) {
        let (mesh, mut has_changed) = (&mut self.mesh, false);
        while let Some((index, mut peer)) =
            mesh.peers.take(|peer| topology.nodes.iter().all(|&(node, _)| node != peer.id))
        {
            mesh.instructions.push(Instruction::Listen(peer.address, false));
            self.proxies.forget_peer(mesh, index);
            self.messages.forget(peer.id);
            // A node sends all its accounts before its first heartbeat.
            if peer.heartbeat.tick > Tick(0) {
                self.players.of_failed.insert(peer.id, std::mem::take(&mut peer.accounts));
            }
            mesh.orphans.insert(peer.id, peer.into_unconfirmed());
            has_changed = true;
        }
        for &(node, address) in &topology.nodes {
            if node != mesh.me && mesh.peers.index(node).is_none() {
                let mut peer =
                    Peer::new(node, address, self.keys.connect((node, address), PEER_LINK, mesh.now));
                peer.send_accounts(&self.players.all_accounts());
                self.watched.iter().for_each(|&id| peer.send(&Item::Note(Note::Watch(id, true))));
                mesh.peers.add(peer);
                mesh.instructions.push(Instruction::Listen(address, true));
                self.messages.note(node, 0);
                has_changed = true;
            }
        }
        self.players.of_failed.retain(|node, _| topology.failed.contains(node));
        let restored: Vec<_> =
            mesh.orphans.extract_if(.., |node, _| !topology.failed.contains(node)).collect();
        restored.iter().flat_map(|(_, orphans)| orphans).for_each(|orphan| self.confirm(orphan));
        (self.mesh.topology, self.announced) = (Some(topology), None);
        if has_changed {
            self.players.abandon_searches();
            self.recovery.ask_again(&mut self.mesh);
        }
    }

    /// Takes what has come from one node, but nothing of a tick that this one has yet to run.
    fn read_from(&mut self, index: usize, receipts: &Receipts) {
        let is_supplement = |message: &[u8]| {
            matches!(Item::<G>::read(&mut BitReader::new(message)), Ok(Some(Item::Note(Note::Supplement))))
        };
        let (mut message, mut has_ended) = (std::mem::take(&mut self.buffer), false);
        while let Some(peer) = self.mesh.peers.get_mut(index)
            && (!peer.unread.is_empty() || peer.connection.poll_message(&mut peer.unread))
            && (!has_ended || is_supplement(&peer.unread))
        {
            message.clear();
            std::mem::swap(&mut message, &mut peer.unread);
            match self.read_message(index, &message, receipts) {
                Ok(ended) => has_ended |= ended.is_some_and(|tick| tick + 1 == self.mesh.tick),
                Err(Malformed) => self.mesh.status.malformed += 1,
            }
        }
        self.buffer = message;
    }

    /// Returns the tick that the message ends, if it does.
    fn read_message(
        &mut self,
        index: usize,
        message: &[u8],
        receipts: &Receipts,
    ) -> Result<Option<Tick>, Malformed> {
        let (mut input, mut ended) = (BitReader::new(message), None);
        while let Some(item) = Item::<G>::read(&mut input)? {
            let mesh = &mut self.mesh;
            let peer = mesh.peers.get_mut(index).expect("the message has come from this peer");
            let from = peer.id;
            match item {
                Item::Arrival(arrival) => {
                    peer.count_arrival(mesh.tick);
                    let last_message = self.messages.last_from(from, arrival.entity.id);
                    if let Some(serial) = last_message.filter(|&serial| serial > peer.heartbeat.delivered) {
                        self.migrations.backlog.add_sender(arrival.entity.id, from, serial);
                    }
                    self.admit(arrival);
                }
                Item::RemoteEffect(effect) => {
                    peer.count_arrival(mesh.tick);
                    let effect = self.effects.take_effect(mesh, effect);
                    self.effects.route(mesh, &self.proxies, effect);
                }
                Item::Message(serial, follows, message) => {
                    self.messages.receive(from, serial, follows, message)
                }
                Item::Orphan(serial, orphan) => self.recovery.take_orphan(serial, orphan),
                Item::Note(Note::AccountQuery { serial, query }) => {
                    self.players.answer_query(mesh, from, serial, query)
                }
                Item::Note(Note::AccountAnswer(answer)) => self.players.take_answer(mesh, from, answer),
                Item::Note(Note::ReceiptQuery { serial, query }) => {
                    self.receipt_searches.answer(mesh, (&self.players, receipts), from, (serial, query))
                }
                Item::Note(Note::ReceiptAnswer { serial, id, lookup, epoch }) => {
                    self.receipt_searches.take_answer(from, (serial, id), lookup, epoch)
                }
                Item::Note(Note::Accounts(changes)) => {
                    changes.into_iter().for_each(|change| peer.accounts.apply(change))
                }
                Item::Note(Note::Watch(id, is_watched)) => {
                    self.proxies.subscribe(mesh, index, id, is_watched)
                }
                Item::Note(Note::Fetch(avatar)) => {
                    let request = MigrationRequest { avatar, to: from, is_failover: false };
                    mesh.instructions.push(Instruction::Broadcast(Broadcast::MigrationRequest(request)));
                }
                Item::Note(Note::Recovery(question)) => self.recovery.take_question(from, question),
                Item::Note(Note::Claims { serial, claims, is_last }) => {
                    self.recovery.take_claims(from, serial, &claims, is_last)
                }
                Item::Note(Note::Supplement) => {}
                Item::Note(Note::Heartbeat(heartbeat)) => {
                    if !(1..=MAX_WORKERS).contains(&heartbeat.workers.into()) {
                        return Err(Malformed);
                    } else if !self.suspects.contains(&from) {
                        peer.confirmed_ms = heartbeat.sent_ms;
                    }
                    if heartbeat.confirmed_ms > 0
                        && mesh.topology.as_ref().is_some_and(|it| it.monitor == Some(from))
                    {
                        let sent = Duration::from_millis(heartbeat.confirmed_ms).min(mesh.now);
                        self.gauges.lease.confirm(sent + CONFIRMATION);
                    }
                    (peer.heartbeat, ended) = (heartbeat, Some(heartbeat.tick));
                    self.messages.note(from, heartbeat.last_serial);
                    while let Some(transfer) = self.mesh.peers.get_mut(index).and_then(Peer::pop_confirmed) {
                        self.confirm(&transfer);
                    }
                }
            }
        }
        Ok(ended)
    }

    fn depart(&mut self, mut migration: Migration<G::Entity>, to: NodeId) {
        let entity = &mut migration.entity;
        (entity.generation, entity.client_id) = (entity.generation + 1, self.players.depart(entity.id));
        let heard = migration.last_input.map(|_| self.messages.heard_by(entity.id)).unwrap_or_default();
        self.migrations.depart(&mut self.mesh, migration, heard, to);
    }

    fn admit(&mut self, Arrival { entity, last_input, heard }: Arrival<G::Entity>) {
        if !migrations::accept(&mut self.mesh, &entity) {
            return;
        }
        self.census.note_arrival();
        if let Some(client_id) = entity.client_id {
            self.players.add(Owner { client_id, avatar: entity.id });
        }
        if last_input.is_some() {
            self.messages.catch_up(self.mesh.now, entity.id, heard, &mut self.mesh.instructions);
        }
        self.mesh.instructions.push(Instruction::Admit(Box::new(Migration { entity, last_input })));
    }

    /// An entity or effect that left is no longer this node's concern.
    fn confirm(&mut self, transfer: &Transfer<G>) {
        match transfer {
            Transfer::Effect(effect) => self.effects.release_effect(&mut self.mesh, effect),
            Transfer::Entity(entity) => {
                if let Some(owner) = migrations::release(&mut self.mesh, entity) {
                    self.players.release(self.mesh.now, owner);
                }
            }
        }
    }

    /// Takes over this tick's share of what failed nodes had saved.
    fn restore(&mut self, durable: Tick, unix_s: u64) {
        let (mut rows, mut copies) = (Vec::new(), Vec::new());
        self.recovery.restore(&mut self.mesh, (durable, unix_s), &mut rows, &mut copies);
        for copy in copies {
            match copy {
                Transfer::Entity(entity) => {
                    self.admit(Arrival { entity, last_input: None, heard: Vec::new() })
                }
                Transfer::Effect(effect) => {
                    let effect = self.effects.take_effect(&mut self.mesh, effect);
                    self.effects.parked.push(effect);
                }
            }
        }
        rows.into_iter().for_each(|row| self.inherit(row));
    }

    /// Takes over a row of a failed node's pending table.
    fn inherit(&mut self, row: Pending) {
        match row {
            Pending::Item(id, _) => self.migrations.backlog.add_item(id.source(), self.mesh.tick),
            Pending::Account(client_id) => self.players.await_saves(client_id, self.mesh.tick),
            Pending::Token(token) => self.players.spend(token),
            Pending::Receipt(_) => {}
            Pending::Tombstone { id, generation } => {
                if self.mesh.directory.get(id).is_none_or(|it| {
                    it.generation < generation && !matches!(it.place, Place::Here | Place::Sending(_))
                }) {
                    self.mesh.leave_tombstone(id, generation);
                }
                return;
            }
            // These are restored as copies.
            Pending::Effect(_) | Pending::Departed(..) => return,
        }
        self.mesh.changes.push(PendingChange::Put(row));
    }

    /// This node holds no remote effect from before the tick that this returns.
    fn oldest_effect(&self) -> Tick {
        if self.mesh.is_restoring() {
            return Tick(0);
        }
        let sent = self.mesh.unconfirmed().filter_map(|it| match it {
            Transfer::Effect(effect) => Some(effect),
            Transfer::Entity(_) => None,
        });
        self.effects.iter().chain(sent).map(|effect| effect.born).fold(self.mesh.tick, Tick::min)
    }

    /// Tells the workers which ranges are open, if that has changed, and up to which tick effects have settled.
    fn announce(&mut self) {
        let (oldest, mesh) = (self.oldest_effect(), &mut self.mesh);
        if let Some(Topology { partition, .. }) = &mesh.topology {
            let is_open = |node: &NodeId| {
                mesh.peers.find(*node).is_some_and(|it| it.is_open && !it.heartbeat.is_vacant)
            };
            let nodes = partition.now().nodes();
            let open = nodes.iter().rev().fold(0, |open, node| open << 1 | u64::from(is_open(node)));
            if self.announced.replace(open) != Some(open) {
                mesh.instructions
                    .push(Instruction::Broadcast(Broadcast::Partition(Arc::clone(partition), open)));
            }
        }
        let newest = mesh.peers.iter().map(|peer| peer.heartbeat.tick).fold(mesh.tick, Tick::max);
        let oldest = mesh.peers.iter().map(|peer| peer.heartbeat.oldest_effect).fold(oldest, Tick::min);
        // An avatar may have come from a node that is ahead of this one, and its effects have that node's ticks.
        let settled = self.horizon.advance(newest, oldest).back(newest.since(mesh.tick));
        mesh.instructions.push(Instruction::Broadcast(Broadcast::Settled(settled)));
    }

    /// Ends the tick's message to each node.
    fn send_heartbeats(&mut self, tick: Tick) {
        let (oldest_effect, mesh) = (self.oldest_effect(), &mut self.mesh);
        let is_empty = self.census.is_empty()
            && !self.migrations.waits_for_disk()
            && mesh.unconfirmed().next().is_none();
        mesh.is_vacant |= is_empty && mesh.topology.as_ref().is_some_and(|topology| topology.is_leaving);
        let last_serial = self.messages.last_serial;
        let common = Heartbeat {
            tick,
            oldest_effect,
            last_serial,
            delivered: mesh.peers.owners().map(|peer| peer.heartbeat.passed_on).fold(last_serial, u64::min),
            avatars: self.players.count(),
            workers: self.proxies.workers(),
            sent_ms: mesh.now.as_millis() as u64,
            informed_epoch: self.players.informed_epoch(mesh),
            is_in_doubt: mesh.peers.iter().any(|peer| peer.has_held_long(mesh.now)),
            is_vacant: mesh.is_vacant,
            ..Heartbeat::default()
        };
        let (account_changes, durable) = (self.players.take_changes(), self.gauges.durable());
        for peer in mesh.peers.iter_mut() {
            peer.send_accounts(&account_changes);
            let heartbeat = Heartbeat {
                echo: peer.heartbeat.tick,
                confirmed_ms: peer.confirmed_ms,
                confirmed: peer.durable_arrivals(durable),
                passed_on: self.messages.passed_on(peer.id),
                knows_vacant: peer.heartbeat.is_vacant,
                ..common
            };
            if !peer.end_tick(mesh.now, heartbeat) {
                mesh.status.failure =
                    Some(format!("too much waits for the node at {}, which does not answer", peer.address));
            }
        }
        mesh.status.is_vacated = mesh.is_vacant
            && is_empty
            && mesh.peers.iter().all(|peer| peer.heartbeat.knows_vacant && peer.has_delivered_all())
            && self.effects.iter().next().is_none()
            && mesh.orphans.values().all(Vec::is_empty)
            && !self.recovery.is_running();
    }

    /// Copies the status to the control thread, unless that is reading it. It reuses the lists' memory.
    fn publish_status(&self) {
        let (Ok(mut shared), status) = (self.gauges.status.try_lock(), &self.mesh.status) else { return };
        let (mut links, mut load) = (std::mem::take(&mut shared.links), std::mem::take(&mut shared.load));
        links.clear();
        links.extend(self.mesh.peers.iter().map(|peer| {
            let (stats, ghosts, avatars) = (peer.connection.stats(), peer.ghosts, peer.heartbeat.avatars);
            LinkStatus {
                node: peer.id,
                is_open: peer.is_open,
                ping: stats.ping,
                avatars,
                ghosts,
                bytes_sent: stats.bytes_sent + peer.proxy_bytes,
                has_answered: peer.heartbeat.echo > Tick(0),
            }
        }));
        load.clone_from(&status.load);
        if status.failure.is_some() {
            self.gauges.lease.end();
        }
        *shared = Status {
            links,
            load,
            avatars: self.players.count(),
            proxies: self.proxies.count(),
            joins_wait: self.players.joins_wait(&self.mesh),
            failure: status.failure.clone(),
            settled: status.settled.clone(),
            ..*status
        };
    }
}

impl<G: Game> Connections for Links<G> {
    fn handle_datagram(&mut self, now: Duration, flow: Flow, datagram: &mut [u8]) -> bool {
        let Some((&mut PEER_LINK, datagram)) = datagram.split_first_chunk_mut() else { return false };
        let peer = self.mesh.peers.iter_mut().find(|peer| peer.address == flow.remote);
        peer.is_some_and(|peer| peer.connection.handle_datagram(now, flow, datagram))
    }

    fn poll_transmit(&mut self, now: Duration, out: &mut [u8]) -> Option<(Flow, usize)> {
        self.mesh.peers.iter_mut().find_map(|peer| peer.connection.poll_transmit(now, out))
    }
}

impl<G: Game> PeerLinks<G> for Links<G> {
    fn proxy_links(&mut self, workers: usize) -> Vec<Box<dyn ProxyLinks<G>>> {
        (0..workers)
            .map(|_| Box::new(self.proxies.add_worker(workers, self.keys.fork(), self.epoch.tick_hz)) as _)
            .collect()
    }

    fn due(&self, tick: Tick) -> Duration {
        let (ticks, hz) = (tick.back(1).0, u64::from(self.epoch.tick_hz));
        let age = Duration::new(ticks / hz, (ticks % hz * 1_000_000_000 / hz) as u32);
        (self.epoch.workers + age).saturating_sub(self.epoch.world_age)
    }

    fn begin_tick(
        &mut self,
        now: Duration,
        tick: Tick,
        progress: &Progress,
        receipts: &Receipts,
        instructions: &mut Vec<Instruction<G>>,
    ) {
        let passed = now.saturating_sub(std::mem::replace(&mut self.mesh.now, now));
        let (durable, stored) = (progress.durable(), progress.stored());
        self.mesh.tick = tick;
        self.messages.begin_tick(now);
        while let Ok(update) = self.updates.try_recv() {
            match update {
                Update::Topology(topology) => self.take_topology(topology),
                Update::Suspects(suspects) => self.suspects = suspects,
                Update::Restore(saved) => self.recovery.open_round(&mut self.mesh, saved),
            }
        }
        let (mesh, backlog) = (&mut self.mesh, &mut self.migrations.backlog);
        let unix_s = (self.epoch.unix + now.saturating_sub(self.epoch.workers)).as_secs();
        self.players.expire(tick, stored, unix_s);
        mesh.peers.iter_mut().for_each(|peer| peer.accounts.spent.expire(unix_s));
        backlog.advance(stored, |node, serial| {
            mesh.peers.find(node).is_none_or(|it| it.heartbeat.delivered >= serial)
        });
        mesh.instructions
            .extend(backlog.poll_staying(tick).map(|it| Instruction::Broadcast(Broadcast::Staying(it))));
        self.migrations.send(mesh, durable);
        while let Some(arrival) = self.migrations.returning.pop_front() {
            self.admit(arrival);
        }

        (0..self.mesh.peers.indices()).for_each(|index| self.read_from(index, receipts));
        self.mesh.peers.iter_mut().for_each(|peer| peer.judge(tick, self.epoch.tick_hz));
        self.messages.pass_on(now, &mut self.mesh.instructions);
        self.effects.route_the_waiting(&mut self.mesh, &self.proxies, durable);
        while let Some(entity) = self.effects.poll_created(&mut self.mesh) {
            self.admit(Arrival { entity, last_input: None, heard: Vec::new() });
        }
        self.recovery.answer_recovery(&mut self.mesh, durable);
        self.restore(durable, unix_s);

        self.players.forget_departed(now, &self.mesh.directory);
        if self.mesh.is_calm() {
            self.mesh.directory.age(passed, &mut self.mesh.changes);
        }
        self.announce();
        self.proxies.update_workers(&mut self.mesh);
        instructions.append(&mut self.mesh.instructions);
        self.mesh.tick = tick + 1;
    }

    fn take_lookups(&mut self, lookups: &mut BTreeMap<EntityId, Lookup>) {
        self.receipt_searches.finish(&self.mesh, lookups);
    }

    fn handle_event(&mut self, now: Duration, event: LocalEvent<G>) {
        let mesh = &mut self.mesh;
        mesh.now = mesh.now.max(now);
        let tick = mesh.tick.back(1);
        match event {
            LocalEvent::Departed(migration, node) => self.depart(*migration, node),
            LocalEvent::Joining(client_id) => self.players.reserve(client_id, tick),
            LocalEvent::ReceiptQuery(query) => self.receipt_searches.ask_all(mesh, &self.players, query),
            LocalEvent::Joined(owner) => self.players.add(owner),
            LocalEvent::Ended(id) => {
                if let Some(trace) = mesh.directory.get(id).filter(|trace| trace.place == Place::Here) {
                    mesh.leave_tombstone(id, trace.generation + 1);
                }
                self.players.remove(id, tick);
            }
            LocalEvent::Stray(envelope) => self.effects.start(mesh, envelope, tick),
            LocalEvent::Taken(number) => self.effects.note_taken(mesh, number),
            LocalEvent::Message(message) => self.messages.fresh.push(message),
            LocalEvent::AccountQuery(query) => self.players.ask_all(mesh, query),
            LocalEvent::TokenSpent(token) => self.players.spend(token),
            LocalEvent::Persisted(source) => self.migrations.backlog.add_item(source, tick),
            LocalEvent::Watch(id, is_watched) => {
                _ = if is_watched { self.watched.insert(id) } else { self.watched.remove(&id) };
                mesh.peers.iter_mut().for_each(|peer| peer.send(&Item::Note(Note::Watch(id, is_watched))));
            }
            LocalEvent::Fetch(id) => {
                if let Some(peer) = self.proxies.source(id).and_then(|(_, node)| mesh.peers.find_mut(node)) {
                    peer.send(&Item::Note(Note::Fetch(id)));
                }
            }
            LocalEvent::Load(code, work) => self.census.samples.push((code, work)),
            LocalEvent::Counted => self.census.finish(&mut mesh.status.load),
        }
    }

    fn end_tick(&mut self, tick: Tick, pending: &mut Vec<PendingChange>) -> bool {
        self.proxies.take_reports(&mut self.mesh);
        self.effects.route_the_untaken(&mut self.mesh, &self.proxies, tick);
        self.messages.send_fresh(&mut self.mesh, &self.proxies);
        self.send_heartbeats(tick);
        if tick.0.is_multiple_of((self.epoch.tick_hz / STATUS_HZ).into())
            || self.mesh.status.failure.is_some()
        {
            self.publish_status();
        }
        pending.append(&mut self.mesh.changes);
        std::mem::take(&mut self.mesh.wants_sync)
    }

    fn waits_for_disk(&self) -> bool {
        self.effects.waits_for_disk() || self.migrations.waits_for_disk()
    }

    fn release(&mut self, now: Duration, durable: Tick) {
        let mesh = &mut self.mesh;
        mesh.now = mesh.now.max(now);
        mesh.peers.iter_mut().for_each(Peer::begin_supplement);
        self.migrations.send(mesh, durable);
        self.effects.route_the_waiting(mesh, &self.proxies, durable);
        mesh.peers.iter_mut().for_each(Peer::end_supplement);
    }

    fn list_departed(&self, owners: &mut Vec<Owner>) {
        let sent = self.mesh.unconfirmed().chain(self.mesh.orphans.values().flatten());
        let sent = sent.filter_map(|it| if let Transfer::Entity(entity) = it { Some(entity) } else { None });
        let entities = sent.chain(self.migrations.unsent());
        owners.extend(entities.filter_map(|it| Some(Owner { client_id: it.client_id?, avatar: it.id })));
    }
}
