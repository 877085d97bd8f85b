//! A worker's part in a mesh. The world calls it before and after its step, and when the exchange ends.

mod arrivals;
mod departures;
mod migration;
mod partition;

use std::time::Duration;

use tickmesh_bits::ones;
use tickmesh_pmd::Flow;
use tickmesh_sim::engine::{Action, Command, Owner, Pending, PendingChange, Role, Shard, Slot, SpentToken};
use tickmesh_sim::{EntityId, Game, Tick};

pub use self::arrivals::AVATAR_GONE;
use self::arrivals::Arrivals;
use self::departures::Departures;
pub use self::migration::MigrationState;
pub use self::partition::{MeshPartition, Ranges};
use super::commands::submit;
use super::players::Players;
use super::posts::Posts;
use super::shard::{Region, Transfer, WatchChange, proxy_worker};
use crate::Access;
use crate::app::Env;
use crate::endpoint::Io;
use crate::exchange::Message;
use crate::mesh::{
    Broadcast, Connections, Instruction, Lease, LocalEvent, Offer, PeerLinks, ProxyLinks, RemoteMessage,
};
use crate::schedule::Schedule;

/// The time between looks at the disk while something waits for it.
const DISK_POLL: Duration = Duration::from_millis(2);

pub struct Mesh<G: Game> {
    /// Only the first worker has them.
    links: Option<Box<dyn PeerLinks<G>>>,
    proxy_links: Box<dyn ProxyLinks<G>>,
    lease: Lease,
    is_founder: bool,
    pub arrivals: Arrivals,
    departures: Departures,
    /// The durable tick, as the links last heard of it between ticks.
    released: Tick,
    settled: Tick,
    /// For this worker, in the coming step.
    pub instructions: Vec<Instruction<G>>,
    /// The offers to send on after the step, when their addressees may have arrived.
    offers: Vec<Offer<G::Effect>>,
    /// Offers and migration requests, for the next step.
    broadcasts: Vec<Broadcast<G>>,
}

/// Tells the peer links of `event` in the next exchange.
pub fn notify<G: Game>(env: &mut Env<G>, event: LocalEvent<G>) {
    env.exchange.send(0, Message::Shard(Transfer::Event(event)));
}

/// The slot of an entity that is this worker's, and no proxy.
pub(super) fn find_ours<G: Game>(shard: &Shard<G>, id: EntityId) -> Option<Slot> {
    shard.store().find_owned(id).filter(|&slot| !shard.store().record(slot).is_proxy())
}

fn transmit(links: &mut dyn Connections, io: &mut Io) {
    let now = io.now;
    while let Some(length) = io.device.send(now, &mut |out| links.poll_transmit(now, out)) {
        io.counters.peer_bytes += length as u64;
    }
}

impl<G: Game> Mesh<G> {
    pub fn new(
        links: Option<Box<dyn PeerLinks<G>>>,
        proxy_links: Box<dyn ProxyLinks<G>>,
        lease: Lease,
        is_founder: bool,
        access: &Access,
        worker: usize,
    ) -> Self {
        Self {
            links,
            proxy_links,
            offers: Vec::new(),
            lease,
            is_founder,
            arrivals: Arrivals::default(),
            departures: Departures::new(access, worker),
            released: Tick(0),
            settled: Tick(0),
            instructions: Vec::new(),
            broadcasts: Vec::new(),
        }
    }

    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// On every node, the effects of the ticks up to this have landed, and so have the answers to them.
    pub fn settled(&self) -> Tick {
        self.settled
    }

    /// How far to bring the schedule forward, so that all nodes run a tick at the same time.
    pub fn catch_up(&self, schedule: &Schedule) -> Duration {
        self.links.as_ref().map_or(Duration::ZERO, |links| schedule.catch_up(links.due(schedule.tick)))
    }

    pub fn list_departed(&self, owners: &mut Vec<Owner>) {
        self.links.iter().for_each(|links| links.list_departed(owners));
    }

    pub fn handle_datagram(&mut self, arrived: Duration, flow: Flow, datagram: &mut [u8], env: &mut Env<G>) {
        let peer_links = self.links.as_deref_mut().map(|links| links as &mut dyn Connections);
        for links in peer_links.into_iter().chain([&mut *self.proxy_links as &mut dyn Connections]) {
            if links.handle_datagram(arrived, flow, datagram) {
                return transmit(links, &mut env.endpoint.io);
            }
        }
        env.counters.bad_node_datagram += 1;
    }

    /// On the first worker, reads the peer links, and sends each instruction about an entity to its proxy worker.
    pub fn begin_tick(&mut self, players: &mut Players<G>, posts: Option<&mut Posts<G>>, env: &mut Env<G>) {
        let Some((links, posts)) = self.links.as_mut().zip(posts) else { return };
        let (now, tick) = (env.now(), env.schedule.tick);
        links.begin_tick(now, tick, &env.control.progress, &posts.receipts, &mut self.instructions);
        links.take_lookups(&mut posts.lookups);
        for instruction in self.instructions.extract_if(.., |it| it.entity().is_some()) {
            let worker = instruction.entity().map_or(0, |id| proxy_worker(id, env.exchange.workers()));
            if let Instruction::Admit(migration) = &instruction {
                self.arrivals.send_player(migration, worker, players, env);
            }
            env.exchange.send(worker, Message::Instruction(Box::new(instruction)));
        }
    }

    /// New ranges count from the end of this exchange, on every worker alike.
    pub fn handle_broadcast(&mut self, broadcast: Broadcast<G>, region: &mut Region<G>) {
        match broadcast {
            Broadcast::Partition(partition, open) => {
                self.departures.set_open(open);
                region.mesh.announce(partition);
            }
            Broadcast::Watch(id, is_watched) => {
                region.watches.incoming.push(WatchChange { id, worker: None, is_watched })
            }
            Broadcast::Settled(tick) => self.settled = tick,
            Broadcast::Staying(entities) => self.departures.set_staying(entities),
            broadcast => self.broadcasts.push(broadcast),
        }
    }

    /// Has each newcomer wait until it is known where their avatar is.
    pub fn search_for_avatars(&mut self, shard: &Shard<G>, players: &mut Players<G>, env: &mut Env<G>) {
        self.arrivals.begin_searches(shard, players, env);
    }

    /// Adds the mesh's commands to those of the coming step.
    pub fn before_step(&mut self, region: &mut Region<G>, players: &mut Players<G>, env: &mut Env<G>) {
        let (shard, action) = (&mut region.shard, Action::Mesh(self.is_founder));
        // Every shard takes this command, and the log holds it once.
        if env.worker() == 0 {
            submit(shard, env.control, EntityId(0), action);
        } else {
            _ = shard.command(Command { entity: EntityId(0), action });
        }
        for broadcast in self.broadcasts.drain(..) {
            match broadcast {
                Broadcast::Offer(offer) => {
                    if find_ours(shard, offer.addressee()).is_some() {
                        submit(
                            shard,
                            env.control,
                            offer.addressee(),
                            Action::Deliver(offer.envelope, offer.returned),
                        );
                        notify(env, LocalEvent::Taken(offer.number));
                    }
                }
                Broadcast::MigrationRequest(request) => {
                    self.departures.handle_request(request, shard, players, env)
                }
                _ => unreachable!("the others take effect at once"),
            }
        }
        self.proxy_links.begin_tick(env.now(), env.schedule.tick, &mut self.instructions);
        for instruction in self.instructions.drain(..) {
            let (shard, io) = (&mut region.shard, &mut env.endpoint.io);
            match instruction {
                Instruction::Command(Command { entity, action }) => {
                    submit(shard, env.control, entity, action)
                }
                Instruction::Admit(migration) => self.arrivals.admit(*migration, shard, env),
                Instruction::Offer(offer) => self.offers.push(offer),
                Instruction::Broadcast(broadcast) => {
                    env.exchange.send_to_all(|| Message::Mesh(broadcast.clone()))
                }
                Instruction::RemoteMessage(RemoteMessage { message, only, except }) => {
                    let copy = || RemoteMessage { message: message.clone(), only, except: except.clone() };
                    for worker in ones(region.listeners(&message)) {
                        env.exchange.send(worker, Message::Shard(Transfer::RemoteMessage(copy())));
                    }
                }
                Instruction::Found(client_id, finding) => {
                    self.arrivals.end_search(client_id, finding, shard, players, env)
                }
                Instruction::Listen(address, true) => io.list(address, io.peer_index),
                Instruction::Listen(address, false) => io.routes.remove(address, io.peer_index.0),
            }
        }
        let shard = &mut region.shard;
        self.arrivals.keep_searching(shard, players, env);
        if let Some(partition) = &region.mesh.partition {
            self.departures.before_step(partition, shard, players, env);
        }
    }

    /// Sends off what has departed in the step, and gives the avatars that have arrived to their players.
    pub fn after_step(&mut self, region: &mut Region<G>, players: &mut Players<G>, env: &mut Env<G>) {
        for offer in self.offers.drain(..) {
            let message = |is_direct| Message::Mesh(Broadcast::Offer(Offer { is_direct, ..offer.clone() }));
            match region.owner(offer.addressee()) {
                Some(owner) => env.exchange.send(owner, message(true)),
                None => env.exchange.send_to_all(|| message(false)),
            }
        }
        let shard = &mut region.shard;
        self.departures.after_step(shard, players, env);
        self.arrivals.after_step(shard, players, env);
        let (output, store) = shard.output();
        for record in store.removed().iter().map(|&slot| store.record(slot)) {
            if !record.is_proxy() && (record.generation > 0 || record.role != Role::Thing) {
                notify(env, LocalEvent::Ended(record.id));
            }
        }
        output.strays.drain(..).for_each(|envelope| notify(env, LocalEvent::Stray(envelope)));
    }

    /// Tells the links of the step's spent `tokens` and `outbox` items.
    pub fn note_outgoing(&self, tokens: &[SpentToken], outbox: &[(EntityId, G::Outbox)], env: &mut Env<G>) {
        tokens.iter().for_each(|&token| notify(env, LocalEvent::TokenSpent(token)));
        outbox.iter().for_each(|&(source, _)| notify(env, LocalEvent::Persisted(source)));
    }

    /// Once the shard is settled, lets the links end their tick.
    pub fn end_tick(&mut self, region: &mut Region<G>, posts: Option<&mut Posts<G>>, env: &mut Env<G>) {
        let (io, report) = (&mut env.endpoint.io, env.control.report());
        self.proxy_links.end_tick(&region.shard);
        transmit(&mut *self.proxy_links, io);
        if let Some((links, posts)) = self.links.as_deref_mut().zip(posts) {
            let (tick, logged) = (region.shard.tick(), report.pending.len());
            region.mesh.events.drain(..).for_each(|event| links.handle_event(io.now, event));
            report.wants_sync = links.end_tick(tick, &mut report.pending);
            // The links log receipts too: a failed node's, and those of commands that have found no target.
            for change in &mut report.pending[logged..] {
                if let PendingChange::Put(Pending::Receipt(receipt)) = change {
                    *change = posts.receipts.add(receipt.clone(), tick);
                }
            }
            transmit(links, io);
        }
        io.flush();
    }

    /// Between ticks, sends what has waited for the disk. Returns when to call again, if something still waits.
    pub fn idle(&mut self, env: &mut Env<G>) -> Option<Duration> {
        let links = self.links.as_deref_mut().filter(|links| links.waits_for_disk())?;
        let (durable, io) = (env.control.progress.durable(), &mut env.endpoint.io);
        if std::mem::replace(&mut self.released, durable) < durable {
            links.release(io.now, durable);
            transmit(links, io);
            io.flush();
        }
        Some(io.now + DISK_POLL)
    }
}
