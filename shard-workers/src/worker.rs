//! A worker, and the stages of its tick: step, exchange, serve. Between any two pieces of work it receives.

use std::sync::Arc;
use std::time::Duration;

use tickmesh_aoi::View;
use tickmesh_bits::Malformed;
use tickmesh_pmd::{BURST, Port};
use tickmesh_sim::engine::{Owner, Pending, PendingTable, Shard};
use tickmesh_sim::{Downtime, EntityId, Game};
use tickmesh_wire::{ClientIndex, FarewellReason, LinkStats, Reservations};

use crate::app::{App, Env};
use crate::clock::Stopwatch;
use crate::control::{Control, Interruption};
use crate::endpoint::{Device, Endpoint};
use crate::exchange::{Exchange, Flags, Message};
use crate::mesh::Membership;
use crate::schedule::Schedule;
use crate::world::{Mesh, World};
use crate::{Access, AdminRequest, Clock, Counters, Phase, Settings, Totals};

/// The most bursts that are taken between two batches of snapshots.
const BURSTS_PER_BATCH: usize = 4;
/// The time between looks at a lease that awaits confirmation.
const LEASE_POLL: Duration = Duration::from_millis(2);

/// What a call to [`Worker::poll`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It did something, and may have more to do.
    Busy,
    /// It needs another worker, or the monitor, to get on.
    Waiting,
    /// Unless a datagram comes, it has nothing to do until then.
    IdleUntil(Duration),
    /// The node has stopped, or another of its workers has died.
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    BetweenTicks,
    /// A tick is due, and the monitor has yet to return a blank report.
    Stalled,
    /// On a node of a mesh, the step waits for what the peer links have for this worker.
    Preparing,
    Exchanging,
    Serving,
    /// Sending the clients away, from this index on.
    Dismissing(u32),
    Finished,
}

/// One core's share of the server: a pair of queues, and a shard with its players or some rooms.
pub struct Worker<G: Game, P: Port> {
    app: App<G>,
    endpoint: Endpoint<Device<P>>,
    exchange: Exchange<G>,
    schedule: Schedule,
    control: Control<G>,
    settings: Arc<Settings>,
    counters: Counters,
    watch: Stopwatch,
    stage: Stage,
    is_closing: bool,
    /// How often the profiler had been switched when this worker last followed it.
    profiler_switches: u64,
}

/// The worker's parts, as an [`Env`] around `$endpoint`. A method could not lend them and the app at once.
macro_rules! env {
    ($worker:ident, $endpoint:expr, $clock:expr) => {
        &mut Env {
            endpoint: $endpoint,
            exchange: &mut $worker.exchange,
            control: &mut $worker.control,
            schedule: &mut $worker.schedule,
            settings: &$worker.settings,
            counters: &mut $worker.counters,
            watch: &mut $worker.watch,
            clock: $clock,
            is_closing: $worker.is_closing,
        }
    };
}

impl<G: Game, P: Port> Worker<G, P> {
    pub(crate) fn new(
        app: App<G>,
        endpoint: Endpoint<Device<P>>,
        exchange: Exchange<G>,
        control: Control<G>,
        settings: Arc<Settings>,
    ) -> Self {
        let (schedule, counters, watch) =
            (Schedule::new(&settings), Counters::default(), Stopwatch::default());
        let stage = Stage::BetweenTicks;
        Self {
            app,
            endpoint,
            exchange,
            schedule,
            control,
            settings,
            counters,
            watch,
            stage,
            is_closing: false,
            profiler_switches: 0,
        }
    }

    /// Makes the `workers` of a new node a part of a mesh, before their first poll.
    ///
    /// # Panics
    /// If the node runs rooms.
    pub fn join_mesh(workers: &mut [Self], access: &Access, membership: Membership<G>) {
        let Membership { mut peer_links, lease, is_founder } = membership;
        let (proxy_links, mut peer_links) = (peer_links.proxy_links(workers.len()), Some(peer_links));
        for (worker, proxy_links) in workers.iter_mut().zip(proxy_links) {
            let Self { app, endpoint: Endpoint { acceptor, io, .. }, .. } = worker;
            acceptor.iter_mut().for_each(|acceptor| acceptor.is_meshed = true);
            let mesh =
                Mesh::new(peer_links.take(), proxy_links, lease.clone(), is_founder, access, io.worker);
            app.world_mut().expect("a mesh runs a shared world").join_mesh(mesh);
        }
    }

    /// Starts from the world that any number of workers saved at the genesis tick. Every worker of the node must
    /// be given the same, before its first poll. The avatars wait for their `owners` for the
    /// [`rejoin_grace`](Settings::rejoin_grace), and each must be in the world. The tokens in the `pending`
    /// table stay spent, and its accounts wait for their saves. The game hears of the `downtime`.
    ///
    /// # Errors
    /// If the parts are not a checkpoint of this game and genesis, or the node runs rooms.
    pub fn restore(
        &mut self,
        parts: &[&[u8]],
        owners: &[Owner],
        pending: &PendingTable,
        downtime: Downtime,
    ) -> Result<(), Malformed> {
        for row in pending.rows() {
            if let (Pending::Token(token), Some(acceptor)) = (row, &mut self.endpoint.acceptor) {
                acceptor.spent_before.insert(token.fingerprint);
            }
        }
        self.app.world_mut().ok_or(Malformed)?.restore(parts, owners, pending, downtime, &self.settings)
    }

    /// Does a bounded piece of work. It never blocks, so all of a node's workers can share one thread.
    pub fn poll(&mut self, clock: &dyn Clock) -> Activity {
        let (now, lease) = (clock.now(), self.app.world().and_then(World::lease));
        if self.stage == Stage::Finished || lease.is_some_and(|lease| !lease.holds(now)) {
            self.stage = Stage::Finished;
            return Activity::Finished;
        } else if lease.is_some_and(|lease| !lease.is_confirmed(now)) {
            return Activity::IdleUntil(now + LEASE_POLL);
        }
        self.endpoint.io.now = now;
        self.watch.start(now);
        // Clients keep sending at their own rate when snapshots are shed, so receiving must be able to outrun serving.
        let bursts = if self.stage == Stage::Serving { BURSTS_PER_BATCH } else { 1 };
        let has_received = (0..bursts).take_while(|_| self.receive(clock)).count() > 0;
        let activity = match self.stage {
            Stage::BetweenTicks | Stage::Stalled => self.begin_tick(clock, has_received),
            Stage::Preparing | Stage::Exchanging => self.exchange(clock),
            Stage::Serving => self.serve(clock),
            Stage::Dismissing(first) => self.dismiss(first, clock),
            Stage::Finished => Activity::Finished,
        };
        if has_received { Activity::Busy } else { activity }
    }

    /// Takes a burst, and does nothing else. Returns whether there was one.
    pub fn poll_receive(&mut self, clock: &dyn Clock) -> bool {
        self.endpoint.io.now = clock.now();
        self.watch.start(clock.now());
        self.stage == Stage::BetweenTicks && self.receive(clock)
    }

    /// Lets the port idle for at most `timeout`.
    pub fn wait(&mut self, timeout: Duration) {
        self.endpoint.io.device.port.wait(timeout);
    }

    /// Has the next step give the entity `id` this `state`, if this worker owns it, or spawn it, if it has no such entity.
    pub fn put(&mut self, id: EntityId, state: G::Entity) {
        if let Some(world) = self.app.world_mut() {
            world.queued.push((id, tickmesh_sim::engine::Action::Put(state)));
        }
    }

    /// Its part of the world, unless the node runs rooms. Between ticks it is settled.
    pub fn shard(&self) -> Option<&Shard<G>> {
        self.app.world().map(|world| &world.region.shard)
    }

    /// The view of the player of `avatar`, if that player is here.
    pub fn view(&self, avatar: EntityId) -> Option<&View<G::Entity>> {
        self.app.world()?.player_of(avatar).map(|(_, player)| &player.view)
    }

    /// Ping, jitter, loss and traffic of the player of `avatar`, if that player is here.
    pub fn link(&self, avatar: EntityId) -> Option<LinkStats> {
        self.app.world()?.player_of(avatar).map(|(index, _)| self.endpoint.connections[index].link.stats())
    }

    /// Adds whose this worker's avatars are. Between ticks, each avatar is on one worker's list.
    pub fn list_owners(&self, owners: &mut Vec<Owner>) {
        self.app.world().into_iter().for_each(|world| world.list_owners(owners));
    }

    /// Returns whether there was anything.
    #[inline]
    fn receive(&mut self, clock: &dyn Clock) -> bool {
        let has_received = self.endpoint.receive();
        if has_received {
            env!(self, &mut self.endpoint, clock).lap(Phase::Receive);
            self.open(clock);
        }
        has_received
    }

    fn open(&mut self, clock: &dyn Clock) {
        let mut reserved: &dyn Reservations = &();
        if let Some(world) = self.app.world() {
            world.prefetch(self.endpoint.inbound_clients());
            reserved = world.reservations();
        }
        self.endpoint.sort_inbound(clock, reserved);
        self.endpoint
            .open_inbound(|endpoint, events| self.app.handle_burst(events, env!(self, endpoint, clock)));
        let env = env!(self, &mut self.endpoint, clock);
        self.app.accept_all(env);
        if self.stage != Stage::Serving {
            env.endpoint.io.flush();
        }
        env.lap(Phase::Open);
    }

    fn begin_tick(&mut self, clock: &dyn Clock, has_received: bool) -> Activity {
        let (env, world) = (env!(self, &mut self.endpoint, clock), self.app.world_mut());
        let now = env.now();
        if !env.schedule.is_due(now, &env.control.progress) {
            let soon = world.and_then(|world| world.idle(env));
            return Activity::IdleUntil(soon.unwrap_or(Duration::MAX).min(env.schedule.due));
        }
        if has_received && env.schedule.allows_burst() {
            return Activity::Busy;
        }
        if !env.control.begin_report() {
            env.counters.report_stalls +=
                u64::from(std::mem::replace(&mut self.stage, Stage::Stalled) != Stage::Stalled);
            return if env.control.has_lost_monitor() { self.abort() } else { Activity::Waiting };
        }
        env.schedule.begin_tick();
        if world.is_some_and(|world| world.prepare_step(env)) {
            env.exchange.await_first_worker();
            env.lap(Phase::Step);
            self.stage = Stage::Preparing;
            return Activity::Busy;
        }
        self.step(clock)
    }

    fn step(&mut self, clock: &dyn Clock) -> Activity {
        self.follow_profiler(true);
        let env = env!(self, &mut self.endpoint, clock);
        let mut flags = Flags::default();
        if let Some(acceptor) = &mut env.endpoint.acceptor {
            acceptor.tick(clock.unix_seconds(), env.control.progress.cannot_save(), &mut env.endpoint.io);
            // Requests are counted first, so that one that is sent after a drain has begun finds clients denied.
            flags = env.control.take_requests();
            if env.control.is_draining() {
                acceptor.deny_all();
            }
        }
        self.app.accept_all(env);
        flags.slip = env.schedule.governor.slip(env.now() - env.schedule.due);
        let forwards_to = self.app.world_mut().map_or(0, |world| {
            world.step(env);
            world.export(&mut flags, env)
        });
        env.endpoint
            .io
            .route_changes
            .drain(..)
            .for_each(|change| env.exchange.send(0, Message::Route(change)));
        env.exchange.enter_barrier(flags, forwards_to);
        env.lap(Phase::Step);
        self.stage = Stage::Exchanging;
        Activity::Busy
    }

    fn exchange(&mut self, clock: &dyn Clock) -> Activity {
        let env = env!(self, &mut self.endpoint, clock);
        let has_progressed = self.app.receive_messages(env) | env.exchange.flush();
        if !env.exchange.is_complete() {
            if has_progressed {
                env.lap(Phase::Exchange);
                return Activity::Busy;
            }
            return if env.exchange.has_lost_a_worker() { self.abort() } else { Activity::Waiting };
        } else if self.stage == Stage::Preparing {
            return self.step(clock);
        }
        env.endpoint
            .acceptor
            .iter_mut()
            .for_each(|acceptor| acceptor.is_stopping |= env.exchange.agreed.stop);
        self.app.world_mut().into_iter().for_each(|world| world.settle(env));
        env.lap(Phase::Exchange);
        self.stage = Stage::Serving;
        let parked = self.endpoint.io.device.parked();
        for first in (0..parked).step_by(BURST) {
            self.endpoint.io.device.unpark(BURST.min(parked - first));
            self.open(clock);
        }
        if let Some(world) = self.app.world_mut() {
            world.prepare_snapshots(env!(self, &mut self.endpoint, clock));
        }
        Activity::Busy
    }

    fn serve(&mut self, clock: &dyn Clock) -> Activity {
        if self.app.serve_batch(env!(self, &mut self.endpoint, clock)) {
            self.answer_requests(clock);
            self.end_tick(clock);
        }
        Activity::Busy
    }

    fn answer_requests(&mut self, clock: &dyn Clock) {
        for _ in 0..self.exchange.agreed.admin_requests {
            let mut request = self.control.next_request();
            if let AdminRequest::Limit(settings) = &mut request {
                std::mem::swap(&mut self.settings, settings);
            }
            let env = env!(self, &mut self.endpoint, clock);
            self.app.answer(&mut request, env);
            env.control.answer(request);
            env.lap(Phase::Exchange);
        }
    }

    fn end_tick(&mut self, clock: &dyn Clock) {
        let env = env!(self, &mut self.endpoint, clock);
        env.endpoint.io.flush();
        env.lap(Phase::Send);
        self.app.end_tick(env);
        let (io, agreed) = (&self.endpoint.io, self.exchange.agreed);
        let latency = self.schedule.end_tick(io.now, self.watch.work(), agreed, &mut self.counters);
        self.counters.ticks_slipped = if io.worker == 0 { self.schedule.ticks_slipped() } else { 0 };

        let report = self.control.report();
        (report.tick, report.latency, report.closing) = (self.schedule.tick, latency, self.is_closing);
        let Totals { players, entities, ghosts, .. } = report.totals;
        self.control.report().totals = Totals { players, entities, ghosts, ..self.totals() };
        self.control.send_report();
        self.follow_profiler(false);
        self.stage = if agreed.stop || self.is_closing { Stage::Dismissing(0) } else { Stage::BetweenTicks };
    }

    /// What this worker has counted, without the figures that only its world or its rooms know.
    #[inline]
    fn totals(&self) -> Totals {
        let (io, mut counters) = (&self.endpoint.io, self.counters);
        counters.add(&io.counters);
        let (port, spent_ns) = (io.device.port.counters(), self.watch.spent_ns);
        Totals { counters, rejects: io.rejects, port, spent_ns, ..Totals::default() }
    }

    /// Turns the profile on or off, if the profiler has been switched to `is_on`.
    #[inline]
    fn follow_profiler(&mut self, is_on: bool) {
        let switches = self.control.profiler.switches();
        if switches != self.profiler_switches && is_on == (switches % 2 == 1) {
            let totals = self.totals();
            let profile = self.app.world_mut().and_then(|world| world.switch_profile(is_on, totals));
            if !is_on {
                self.control.profiler.send(switches, profile.unwrap_or_default());
            }
            self.profiler_switches = switches;
        }
    }

    /// Ends a burst's worth of connections, from the index `first` on.
    fn dismiss(&mut self, first: u32, clock: &dyn Clock) -> Activity {
        let env = env!(self, &mut self.endpoint, clock);
        if let Some(acceptor) = &mut env.endpoint.acceptor {
            acceptor.is_stopping = true;
            acceptor.close_pending(&mut env.endpoint.io);
        }
        let end = env.endpoint.connections.end().min(first + BURST as u32 / 4);
        for index in (first..end).map(ClientIndex) {
            if env.endpoint.connections.get(index).is_some() {
                self.app.close(index, (FarewellReason::Shutdown, ""), env);
            }
        }
        env.endpoint.io.flush();
        self.stage = if end < env.endpoint.connections.end() {
            Stage::Dismissing(end)
        } else if std::mem::replace(&mut self.is_closing, true) && !self.exchange.agreed.has_leavers {
            Stage::Finished
        } else {
            Stage::BetweenTicks
        };
        Activity::Busy
    }

    /// Stops at once, because a part of the node that it needs has gone.
    fn abort(&mut self) -> Activity {
        (self.is_closing, self.exchange.agreed.has_leavers, self.stage) = (true, false, Stage::Dismissing(0));
        Activity::Busy
    }
}

/// A tick that was cut short is reported too, so that a recording holds the commands that made the game panic.
impl<G: Game, P: Port> Drop for Worker<G, P> {
    fn drop(&mut self) {
        if self.control.is_reporting() {
            let cause = if std::thread::panicking() { Interruption::Panic } else { Interruption::Abort };
            let (hash, report) = (self.shard().map_or(0, Shard::hash), self.control.report());
            (report.interruption, report.hash) = (Some(cause), hash);
            self.control.send_report();
        }
    }
}
