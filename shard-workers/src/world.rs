//! A worker's part of the shared world, and the order of its tick.

mod checkpoint;
mod commands;
mod controlled;
mod desync;
mod joins;
mod loads;
mod mesh;
mod messages;
mod player;
mod players;
mod posts;
mod profile;
mod receipts;
mod replicate;
mod shard;

use std::time::Duration;

use arrayvec::ArrayVec;
use siphasher::sip::SipHasher13;
use tickmesh_bits::Malformed;
use tickmesh_bits::cache::prefetch;
use tickmesh_pmd::BURST;
use tickmesh_sim::engine::{Action, Owner, Pending, PendingChange, PendingTable, Slot};
use tickmesh_sim::{Downtime, EntityId, Game, Session};
use tickmesh_wire::{ClientIndex, Reservations};

use self::checkpoint::Checkpoints;
pub use self::controlled::ControlInput;
pub use self::desync::Desync;
pub use self::mesh::{AVATAR_GONE, Mesh, MeshPartition, Ranges};
use self::messages::Delivery;
pub use self::player::Player;
use self::player::State;
pub use self::players::AvatarChange;
use self::players::{Players, Transition};
use self::posts::Posts;
use self::profile::Profile;
pub use self::receipts::Receipts;
use self::replicate::Snapshots;
use self::shard::Post;
pub use self::shard::{
    Cluster, Crossings, Dot, Job, MapSnapshot, Partition, PartitionMap, Region, Transfer, exit_radius,
    proxy_worker,
};
use crate::app::Env;
use crate::control::InboxReader;
use crate::endpoint::{Accepted, Event, Farewell};
use crate::exchange::{Flags, Message};
use crate::mesh::Lease;
use crate::{ClientState, Counters, Phase, Settings, Totals, WorkerProfile};

/// The most that a stop waits for avatars to settle: so many ticks, and so many seconds more.
const CLOSING_TICKS: u32 = 64;
const CLOSING_S: u32 = 2;
/// What a datagram of a handshake costs the first worker, in steps of an entity.
const HANDSHAKE_WORK: u64 = 16;

pub struct World<G: Game> {
    pub region: Region<G>,
    players: Players<G>,
    /// On the first worker.
    posts: Option<Posts<G>>,
    /// On a node of a mesh.
    mesh: Option<Mesh<G>>,
    /// Commands for the next step. Each counts on the worker that then owns its entity.
    pub queued: Vec<(EntityId, Action<G>)>,
    delivery: Delivery,
    snapshots: Snapshots,
    checkpoints: Checkpoints,
    /// While the profiler is on.
    profile: Option<Box<Profile<G>>>,
    /// Makes avatars' ids.
    id_hasher: SipHasher13,
    /// The ticks since the node sent its players away.
    closing_ticks: u32,
    /// Ticks in which the players here must still be held to new rate limits.
    regrants: u8,
}

impl<G: Game> World<G> {
    /// For the client indices under `indices`, with memory for `capacity` entities.
    pub(crate) fn new(
        region: Region<G>,
        inbox: Option<InboxReader<G::Effect>>,
        settings: &Settings,
        id_key: [u8; 16],
        indices: usize,
        capacity: usize,
    ) -> Self {
        Self {
            players: Players::new(indices, capacity),
            posts: inbox.map(Posts::new),
            mesh: None,
            queued: Vec::new(),
            delivery: Delivery::new(capacity),
            snapshots: Snapshots::new(region.shard.rules(), settings, capacity),
            checkpoints: Checkpoints::default(),
            profile: None,
            id_hasher: SipHasher13::new_with_key(&id_key),
            closing_ticks: 0,
            regrants: 0,
            region,
        }
    }

    /// On a node of a mesh, hands out what other nodes have sent. Returns whether the step must wait for that.
    pub fn prepare_step(&mut self, env: &mut Env<G>) -> bool {
        self.mesh.as_mut().map(|mesh| mesh.begin_tick(&mut self.players, self.posts.as_mut(), env)).is_some()
    }

    /// The first phase of a tick: turns what has come from outside into commands, and steps the shard.
    pub fn step(&mut self, env: &mut Env<G>) {
        let Self { region, players, posts, mesh, .. } = self;
        joins::take_over_avatars(players, &region.shard, env);
        mesh.iter_mut().for_each(|mesh| mesh.search_for_avatars(&region.shard, players, env));
        joins::reclaim_avatars(players, &region.shard, env);
        commands::submit_queued(&mut self.queued, &mut region.shard, env);
        commands::begin_leaves(players, &mut region.shard, env);
        joins::submit_joins(players, &mut region.shard, &self.id_hasher, env);
        commands::submit_inputs(players, region, env);
        mesh.iter_mut().for_each(|mesh| mesh.before_step(region, players, env));
        posts.iter_mut().for_each(|posts| posts.before_step(&mut region.shard, mesh.is_some(), env));
        commands::submit_leaves(players, &mut region.shard, mesh.as_ref().map(Mesh::settled), env);

        region.shard.step_with(&mut || env.receive_early());

        players.avatars.leavers.note_effects(&region.shard.output().0.effects, env.schedule.tick);
        mesh.iter_mut().for_each(|mesh| mesh.after_step(region, players, env));
        joins::finish_joins(players, &mut region.shard, mesh.is_some(), env);
        commands::end_despawned(players, &mut region.shard, env);
        players.kick_listed(&region.shard, env);
        // Receipts, spent tokens and outbox items reach the log together with the commands that caused them.
        for receipt in region.shard.output().0.receipts.drain(..) {
            env.exchange.send(0, Message::Receipt(Box::new(receipt)));
        }
        let outbox = &mut region.shard.output().0.outbox;
        mesh.iter().for_each(|mesh| mesh.note_outgoing(&players.spent_tokens, outbox, env));
        let report = env.control.report();
        report
            .pending
            .extend(players.spent_tokens.drain(..).map(|token| PendingChange::Put(Pending::Token(token))));
        report.outbox.append(outbox);
    }

    /// The second phase: sends ghosts, handoffs and effects to the other workers, and adds to this worker's `flags`.
    /// Returns a bit for each worker that it has handed an entity.
    pub fn export(&mut self, flags: &mut Flags, env: &mut Env<G>) -> u64 {
        self.closing_ticks += u32::from(env.is_closing);
        flags.has_leavers = env.is_closing && self.has_leavers(env.settings);
        flags.catch_up = self.mesh.as_ref().map_or(Duration::ZERO, |mesh| mesh.catch_up(env.schedule));
        let mut counters = Counters::default();
        self.region.export(&mut Sender { players: &mut self.players, env }, &mut counters);
        env.counters.add(&counters);
        self.region.next_owners()
    }

    /// Takes what another worker, or this one, has exported.
    #[inline]
    pub fn handle_message(&mut self, message: Message<G>, env: &mut Env<G>) {
        if let Some(worker) = message.addressee().and_then(|id| self.region.next_owner(id)) {
            return env.exchange.send(worker, message);
        }
        match message {
            Message::Instruction(instruction) => {
                self.mesh.as_mut().expect("only a mesh has peer links").instructions.push(*instruction)
            }
            Message::Shard(transfer) => self.region.import(transfer),
            Message::Player(connection, player) => {
                if let Some(mesh) = self.mesh.as_mut().filter(|_| player.state == State::Searching) {
                    mesh.arrivals.adopt(player.client_id, connection.index());
                }
                self.players.adopt(connection, player, &self.region.shard, env)
            }
            Message::Avatar(change) => self.players.avatars.apply(change),
            Message::Left(owner) => self.posts().remove_avatar(owner),
            Message::Joined(owner) => self.posts().add_avatar(owner),
            Message::Receipt(receipt) => self.posts().log(*receipt, env),
            Message::Session(avatar, change) => self.queued.push((avatar, Action::Session(change))),
            Message::Control(input) => self.players.controls.arrived.push(input),
            Message::Mesh(broadcast) => {
                self.mesh
                    .as_mut()
                    .expect("only a mesh broadcasts")
                    .handle_broadcast(broadcast, &mut self.region);
            }
            _ => unreachable!("the message is for rooms, or for the worker"),
        }
    }

    fn posts(&mut self) -> &mut Posts<G> {
        self.posts.as_mut().expect("only the first worker is told of avatars and receipts")
    }

    /// Ends the exchange, once every worker has reached the barrier.
    pub fn settle(&mut self, env: &mut Env<G>) {
        self.region.settle();
        self.mesh.iter_mut().for_each(|mesh| mesh.end_tick(&mut self.region, self.posts.as_mut(), env));
        self.players.relocate_views(&self.snapshots.replicator, &self.region.shard);
    }

    /// The third phase begins: queues the tick's messages, and lists the players who are due a snapshot.
    pub fn prepare_snapshots(&mut self, env: &mut Env<G>) {
        if let Some(profile) = &mut self.profile {
            profile
                .charge_fields(|fields| fields.observe(self.region.shard.store(), self.region.shard.tick()));
        }
        self.delivery.deliver_all(&mut self.region, &mut self.players, self.profile.as_deref_mut(), env);
        self.players.kick_listed(&self.region.shard, env);
        self.snapshots.begin_tick(&self.region.shard, &self.players, env.settings);
        env.lap(Phase::Pack);
    }

    pub fn serve_batch(&mut self, env: &mut Env<G>) -> bool {
        let lease = self.mesh.as_ref().map(Mesh::lease);
        self.snapshots.serve_batch(
            &self.region.shard,
            &mut self.players,
            lease,
            self.profile.as_deref_mut(),
            env,
        )
    }

    pub fn end_tick(&mut self, env: &mut Env<G>) {
        if let Some(left) = self.regrants.checked_sub(1) {
            self.regrants = left;
            self.players.table.values_mut().for_each(|player| player.pacing.grant_again(env.settings));
        }
        if self.checkpoints.save_if_due(&self.region.shard, env) {
            self.list_owners(&mut env.control.report().owners);
        }
        let (shard, counters) = (&self.region.shard, &mut *env.counters);
        let (store, counted) = (shard.store(), shard.counters());
        (counters.values_clamped, counters.store_growths) = (counted.values_clamped, counted.store_growths);
        (counters.effects_undelivered, counters.effects_returned) =
            (counted.effects_undelivered, counted.effects_returned);
        counters.effects = counted.effects;
        let max_update_age = self.snapshots.take_max_update_age(env);
        let report = env.control.report();
        (report.hash, report.max_update_age) = (shard.hash(), max_update_age);
        report.totals.players = self.players.table.rows().len() as u64;
        (report.totals.entities, report.totals.ghosts) =
            (store.owned_count() as u64, store.ghost_count() as u64);
    }

    /// Starts a profile from the worker's `totals`, or ends one. Returns the profile that was under way.
    #[cold]
    pub fn switch_profile(&mut self, is_on: bool, totals: Totals) -> Option<WorkerProfile> {
        let ended = self.profile.take().map(|profile| profile.finish(&mut self.region.shard, totals));
        self.profile = is_on.then(|| Profile::start(&mut self.region.shard, totals));
        ended
    }

    /// Between ticks, does what has waited for the disk. Returns when to call again, if something still waits.
    pub fn idle(&mut self, env: &mut Env<G>) -> Option<Duration> {
        self.mesh.as_mut()?.idle(env)
    }

    /// Sends a new player to the worker that polls the client's datagrams.
    pub fn accept(
        &mut self,
        Accepted { connection, join, hello, replaces, token }: Accepted,
        env: &mut Env<G>,
    ) {
        let player = Box::new(Player::new(join, &hello, replaces, token, env.settings));
        let worker = env.endpoint.io.device.home_worker(&connection.flow);
        env.send_connection(connection.index(), worker, Message::Player(connection, player));
    }

    /// Starts loading the players whose datagrams are about to be opened.
    pub fn prefetch(&self, clients: impl Iterator<Item = ClientIndex>) {
        for player in clients.filter_map(|index| self.players.table.get(index)) {
            prefetch(&player.intent);
            prefetch(&player.pacing);
        }
    }

    pub fn handle_burst(&mut self, events: ArrayVec<Event, BURST>, env: &mut Env<G>) {
        let Self { region: Region { shard, .. }, players, mesh, snapshots, .. } = self;
        for event in events {
            match event {
                Event::Peer { arrived, flow, datagram } => {
                    mesh.as_mut()
                        .expect("only a mesh lists peers")
                        .handle_datagram(arrived, flow, datagram, env);
                }
                // A disconnect earlier in the burst has ended the connection.
                event if event.client().is_none_or(|index| players.table.get(index).is_none()) => {}
                Event::Data(data) => {
                    let link = &mut env.endpoint.connections[data.client].link;
                    if let Some(check) =
                        players.table[data.client].take_inputs(data, link, shard.tick(), env.counters)
                    {
                        desync::judge(data.client, check, &snapshots.replicator, shard, players, env);
                    }
                }
                Event::Hello(index) => players.welcome(index, shard, env),
                Event::Disconnect(index) => players.transition(index, Transition::Disconnected, shard, env),
            }
        }
    }

    /// Ends a connection. Its avatar begins to leave in the next step.
    pub fn close(&mut self, index: ClientIndex, farewell: Option<Farewell>, env: &mut Env<G>) {
        self.players.transition(index, Transition::Leave(farewell), &self.region.shard, env);
    }

    /// Makes this world a part of a mesh.
    pub fn join_mesh(&mut self, mesh: Mesh<G>) {
        (self.region.mesh.is_joined, self.mesh) = (true, Some(mesh));
    }

    /// On a node of a mesh, its right to act as an owner.
    #[inline]
    pub fn lease(&self) -> Option<&Lease> {
        self.mesh.as_ref().map(Mesh::lease)
    }

    pub fn restore(
        &mut self,
        parts: &[&[u8]],
        owners: &[Owner],
        pending: &PendingTable,
        downtime: Downtime,
        Settings { genesis, rejoin_grace, .. }: &Settings,
    ) -> Result<(), Malformed> {
        self.region.restore(genesis.tick, parts)?;
        self.snapshots.replicator.update(&self.region.shard);
        self.posts.iter_mut().for_each(|posts| posts.restore(genesis.tick, owners, pending));
        let shard = &self.region.shard;
        for (_, record) in shard.store().owned() {
            let resumed = shard.rules().resumed(&record.state, downtime);
            self.queued.extend(resumed.map(|state| (record.id, Action::Put(state))));
        }
        let (avatars, grace) =
            (&mut self.players.avatars, rejoin_grace.unwrap_or_default() * genesis.setup.tick_hz.into());
        owners
            .iter()
            .for_each(|&owner| avatars.apply(AvatarChange::Unclaimed(owner, genesis.tick + grace.as_secs())));
        self.queued.extend(owners.iter().map(|owner| (owner.avatar, Action::Session(Session::Disconnected))));
        for row in pending.rows() {
            if let Pending::Account(client_id) = row {
                avatars.leavers.block(*client_id, genesis.tick);
            }
        }
        Ok(())
    }

    pub fn list_owners(&self, owners: &mut Vec<Owner>) {
        self.players.list_owners(&self.region.shard, owners);
        self.mesh.iter().for_each(|mesh| mesh.list_departed(owners));
    }

    /// An avatar that waits for its player keeps that player's place on the server.
    pub fn reservations(&self) -> &dyn Reservations {
        &self.players.avatars.unclaimed
    }

    pub fn player_of(&self, avatar: EntityId) -> Option<(ClientIndex, &Player<G>)> {
        let index = self.players.table.at(self.region.shard.store().find(avatar)?)?;
        Some((index, &self.players.table[index]))
    }

    /// Holds the players to new rate limits. One who was accepted under the old ones may be on the way here until
    /// the next tick.
    pub fn grant_rates_again(&mut self) {
        self.regrants = 2;
    }

    pub fn describe(&self, index: ClientIndex, client: ClientState) -> Option<ClientState> {
        let player @ Player { pacing, visible, .. } = self.players.table.get(index)?;
        let record = self.region.shard.store().record(player.slot()?);
        let avatar = Some((record.id, tickmesh_sim::State::position(&record.state)));
        Some(ClientState { pace: pacing.told(), choke: pacing.choke(), visible: *visible, avatar, ..client })
    }

    /// Whether a stop should wait for an avatar here. Only in a mesh can one take too long to settle, and it then
    /// stays in the state directory.
    fn has_leavers(&self, settings: &Settings) -> bool {
        let limit = CLOSING_TICKS + CLOSING_S * u32::from(settings.genesis.setup.tick_hz);
        let is_here = |owner: Owner| self.region.shard.store().find_owned(owner.avatar).is_some();
        self.closing_ticks < limit
            && (!self.players.table.rows().is_empty() || self.players.avatars.leavers.owners().any(is_here))
    }
}

/// Carries a region's transfers, and sends each player after an avatar that is handed off.
struct Sender<'a, 'b, G: Game> {
    players: &'a mut Players<G>,
    env: &'a mut Env<'b, G>,
}

impl<G: Game> Post<G> for Sender<'_, '_, G> {
    #[inline]
    fn send(&mut self, worker: usize, transfer: Transfer<G>) {
        self.env.exchange.send(worker, Message::Shard(transfer));
    }

    fn handed_off(&mut self, slot: Slot, worker: usize) {
        if let Some(index) = self.players.table.at(slot) {
            self.players.send_to(worker, index, self.env);
            self.env.counters.session_handoffs += 1;
        }
    }

    fn session_work(&self, slot: Slot) -> u32 {
        // Two AEAD calls and the packets' way cost about as much as a hundred members of a view.
        let player = self.players.table.at(slot).map(|index| &self.players.table[index]);
        player.map_or(0, |player| (100 + player.visible) * player.pacing.update_hz / 600)
    }

    fn take_overhead(&mut self) -> u64 {
        let acceptor = self.env.endpoint.acceptor.as_mut();
        acceptor.map_or(0, |acceptor| HANDSHAKE_WORK * std::mem::take(&mut acceptor.handled))
    }
}
