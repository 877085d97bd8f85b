//! One node in virtual time.

use std::net::SocketAddr;
use std::time::Duration;

use tickmesh_pmd::cpu;
use tickmesh_pmd::sim::SimPort;
use tickmesh_shard_workers::mesh::Membership;
use tickmesh_shard_workers::{Access, Activity, Clock, Settings, Worker};
use tickmesh_sim::engine::{Owner, Record, Shard};
use tickmesh_sim::{EntityId, Game};

use super::critical_path::CriticalPath;
use super::crowd::Crowd;
use super::database::Database;
use crate::Failure;
use crate::server::runtime::CorePlacement;
use crate::server::sinks::RecordOptions;
use crate::server::{ServerConfig, ServerParts};

pub struct SimNode<G: Game> {
    pub server: ServerParts<G, SimPort>,
    /// The CPU time that each worker has really used.
    pub worker_cpu: Vec<Duration>,
    pub critical_path: CriticalPath,
    /// When its next tick is due, or zero while one is under way.
    pub next_due: Duration,
    /// Whether every datagram that has arrived reaches its worker before any worker begins a tick.
    pub receives_first: bool,
}

impl<G: Game> SimNode<G> {
    /// A node of `workers` at `address` on the network of `crowd`.
    pub fn new(
        crowd: &mut Crowd<G>,
        (address, workers): (SocketAddr, usize),
        (settings, access): (&Settings, &Access),
        record_options: Option<RecordOptions>,
        membership: Option<Membership<G>>,
    ) -> Result<Self, Failure> {
        let ports = if workers == 0 { Vec::new() } else { crowd.network.server(address, workers) };
        let (rules, outbox) = (&crowd.rules, Database::outbox(&crowd.database));
        let config = ServerConfig {
            rules,
            settings,
            access,
            outbox,
            record_options,
            recovery: None,
            membership,
            placement: &CorePlacement::default(),
        };
        Ok(Self {
            server: ServerParts::new(config, ports)?,
            worker_cpu: vec![Duration::ZERO; workers],
            critical_path: CriticalPath::new(workers),
            next_due: Duration::ZERO,
            receives_first: false,
        })
    }

    /// Polls the workers in turn until all are idle, or their work has used the time up to `limit`. Returns whether
    /// they have ended a tick, and are between ticks now.
    pub fn run(&mut self, clock: &dyn Clock, limit: Duration) -> bool {
        while self.receives_first && self.next_due <= clock.now() && self.receive(clock) {}
        let (ticks_before, mut is_idle) = (self.server.sinks.ticks, false);
        while !is_idle && clock.now() < limit {
            (is_idle, self.next_due) = (true, Duration::MAX);
            let mut cpu_before = cpu::thread_time();
            for (number, (worker, spent)) in
                self.server.workers.iter_mut().zip(&mut self.worker_cpu).enumerate()
            {
                let mut activity = worker.poll(&self.critical_path.time(number, clock));
                if activity == Activity::Busy {
                    while activity == Activity::Busy && clock.now() < limit {
                        activity = worker.poll(&self.critical_path.time(number, clock));
                    }
                    let cpu_now = cpu::thread_time();
                    (*spent, is_idle) =
                        (*spent + cpu_now - std::mem::replace(&mut cpu_before, cpu_now), false);
                }
                match activity {
                    Activity::IdleUntil(due) => self.next_due = self.next_due.min(due),
                    Activity::Finished => {}
                    Activity::Busy | Activity::Waiting => self.next_due = Duration::ZERO,
                }
            }
            self.server.sinks.poll();
        }
        if self.server.sinks.ticks > ticks_before {
            self.critical_path.end_tick();
        }
        is_idle && self.server.sinks.ticks > ticks_before && self.next_due > clock.now()
    }

    /// Has each worker take a burst. Returns whether any had one.
    fn receive(&mut self, clock: &dyn Clock) -> bool {
        let mut has_received = false;
        for (number, (worker, spent)) in self.server.workers.iter_mut().zip(&mut self.worker_cpu).enumerate()
        {
            let before = cpu::thread_time();
            if worker.poll_receive(&self.critical_path.time(number, clock)) {
                (*spent, has_received) = (*spent + cpu::thread_time() - before, true);
            }
        }
        has_received
    }

    /// By worker. A node that runs rooms has none.
    pub fn shards(&self) -> impl Iterator<Item = &Shard<G>> {
        self.server.workers.iter().filter_map(Worker::shard)
    }

    pub fn records(&self) -> impl Iterator<Item = &Record<G::Entity>> {
        self.shards().flat_map(|shard| shard.store().owned().map(|(_, record)| record))
    }

    /// Has the next tick give the entity `id` this `state`, or spawn it.
    pub fn put(&mut self, id: EntityId, state: G::Entity) -> EntityId {
        let owner = self.shards().position(|shard| shard.store().find_owned(id).is_some());
        self.server.workers[owner.unwrap_or(0)].put(id, state);
        id
    }

    pub fn list_owners(&self, owners: &mut Vec<Owner>) {
        self.server.workers.iter().for_each(|worker| worker.list_owners(owners));
    }
}
