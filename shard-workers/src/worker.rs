//! A worker, and the order of its tick: step, exchange, replicate. Between any two pieces of work it receives.

mod border;
mod checkpoint;
mod crossing;
mod desync;
mod errands;
mod exchange;
mod leavers;
mod lobby;
mod overheard;
mod receive;
mod replicate;
mod rooms;
mod roster;
mod speech;
mod step;
mod transmit;
mod turnstile;
mod unclaimed;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

pub use crossing::AVATAR_GONE;
pub use desync::Desync;
pub(crate) use desync::Suspicion;
pub(crate) use lobby::Lobby;
use siphasher::sip::SipHasher13;
use tickmesh_aoi::{Replicator, View};
use tickmesh_pmd::{BURST, Port, Received};
use tickmesh_rss::AddressTable;
use tickmesh_sim::engine::{Owner, Shard, Slot};
use tickmesh_sim::{EntityId, Game};
use tickmesh_wire::bits::BitBuffer;
use tickmesh_wire::{ClientIndex, FarewellReason, LinkStats};

use self::border::Border;
use self::checkpoint::Draft;
use self::exchange::{Mark, Parcel};
use self::leavers::Leavers;
use self::receive::Inbound;
use self::rooms::Rooms;
use self::roster::Roster;
pub(crate) use self::turnstile::Turnstile;
use self::unclaimed::Unclaimed;
use crate::clock::Stopwatch;
use crate::monitor::Reporter;
use crate::overload::{Governor, Work};
use crate::rings::Rings;
use crate::session::Session;
use crate::tap::Tapped;
use crate::world::Region;
use crate::{Clock, Phase, Report, Settings, Totals};

/// Bursts that a due tick waits for, so that inputs which have already arrived are not a tick late.
const BURSTS_BEFORE_STEP: u32 = 64;
/// The most bursts that are taken between two batches of snapshots.
const BURSTS_PER_BATCH: u32 = 4;
/// Datagrams that can wait for sessions in transit.
const PARKING: usize = 4_096;
/// The most that a stop waits for avatars to settle: so many ticks, and so many seconds more.
const CLOSING_TICKS: u32 = 64;
const CLOSING_S: u32 = 2;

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
    /// Waiting for the end-of-tick marks of these workers.
    Exchanging(u64),
    Replicating,
    /// Sending the players away, before the last tick.
    Dismissing,
    Finished,
}

/// What a worker is built from.
pub(crate) struct Fittings<G: Game, P: Port> {
    pub me: usize,
    pub port: P,
    pub region: Region<G>,
    pub settings: Arc<Settings>,
    pub addresses: Arc<AddressTable>,
    pub turnstile: Turnstile,
    pub id_key: [u8; 16],
    pub exchange: Rings<Parcel<G>>,
    pub forward: Rings<Inbound<P::Packet>>,
    pub lobby: Option<Box<Lobby>>,
    pub reporter: Reporter<G>,
    pub capacity: usize,
    pub indices: usize,
}

/// One core's share of the server: a pair of queues, a shard, and the sessions whose avatars are in it.
pub struct Worker<G: Game, P: Port> {
    me: usize,
    port: Tapped<P>,
    settings: Arc<Settings>,
    addresses: Arc<AddressTable>,
    /// Makes avatars' ids.
    id_hasher: SipHasher13,
    region: Region<G>,
    replicator: Replicator<G>,
    roster: Roster<G>,
    turnstile: Turnstile,
    unclaimed: Unclaimed,
    leavers: Leavers,
    /// On a node of a mesh.
    border: Option<Box<Border<G>>>,
    lobby: Option<Box<Lobby>>,
    /// On a node that runs rooms. Its shard is then empty, and only counts the ticks.
    rooms: Option<Box<Rooms<G>>>,
    exchange: Rings<Parcel<G>>,
    forward: Rings<Inbound<P::Packet>>,
    reporter: Reporter<G>,
    governor: Governor,
    watch: Stopwatch,
    totals: Totals,

    stage: Stage,
    /// When the first tick was due, moved later by every slip. Unknown before the first poll.
    epoch: Option<Duration>,
    slipped: Duration,
    /// How far the schedule has been brought forward, to keep up with a mesh.
    hastened: Duration,
    /// When the tick at hand was due.
    due: Duration,
    /// What the workers' marks of this tick said, taken together.
    verdict: Mark,
    closing: bool,
    /// The ticks that it has run since it began to close.
    closing_ticks: u32,
    bursts_while_due: u32,
    work_before_tick: Work,
    is_stalled: bool,
    report: Option<Box<Report<G>>>,
    draft: Option<Draft>,

    burst: Vec<Received<P::Packet>>,
    inbound: Vec<Inbound<P::Packet>>,
    parked: VecDeque<Inbound<P::Packet>>,
    /// Sessions without an avatar yet.
    arriving: Vec<ClientIndex>,
    /// Sessions that came with their avatars in this exchange.
    moved_in: Vec<ClientIndex>,
    /// Sessions that have ended, whose avatars have yet to leave.
    leaving: Vec<Box<Session<G>>>,
    /// Sessions still to be served in this tick, the next last.
    due_sessions: Vec<ClientIndex>,
    /// Avatars that the grid leaves out: spectators, and any without a position.
    unplaced: Vec<Slot>,
    /// The most ticks that an update sent in this tick had waited.
    longest_wait: u64,
    overflowed: Vec<ClientIndex>,
    /// Desyncs whose clients have answered in this step.
    testified: Vec<(ClientIndex, Desync<G::Entity>)>,
    /// Sessions whose clients have accepted an invitation in this step, with its number.
    ready: Vec<(ClientIndex, u8)>,
    scratch: BitBuffer,
}

impl<G: Game, P: Port> Worker<G, P> {
    pub(crate) fn new(fittings: Fittings<G, P>) -> Self {
        let Fittings {
            me,
            port,
            mut region,
            settings,
            addresses,
            turnstile,
            id_key,
            exchange,
            forward,
            lobby,
            reporter,
            capacity,
            indices,
        } = fittings;
        let rooms = Rooms::new(&settings, region.shard.rules(), indices);
        if rooms.is_some() {
            region.restore(settings.genesis.tick, &[]).expect("no parts make an empty world");
        }
        Self {
            rooms,
            replicator: Replicator::new(region.shard.rules(), &settings.views, capacity),
            roster: Roster::new(indices, capacity),
            turnstile,
            unclaimed: Unclaimed::default(),
            leavers: Leavers::default(),
            border: None,
            governor: Governor::new(settings.shed_overload, settings.genesis.setup.tick_hz),
            id_hasher: SipHasher13::new_with_key(&id_key),
            watch: Stopwatch::default(),
            totals: Totals::default(),
            stage: Stage::BetweenTicks,
            epoch: None,
            slipped: Duration::ZERO,
            hastened: Duration::ZERO,
            due: Duration::ZERO,
            verdict: Mark::default(),
            closing: false,
            closing_ticks: 0,
            bursts_while_due: 0,
            work_before_tick: Work::default(),
            is_stalled: false,
            report: None,
            draft: None,
            burst: Vec::with_capacity(BURST),
            inbound: Vec::with_capacity(BURST * (exchange.workers() + 1)),
            parked: VecDeque::with_capacity(PARKING),
            arriving: Vec::new(),
            moved_in: Vec::with_capacity(capacity),
            leaving: Vec::new(),
            due_sessions: Vec::with_capacity(capacity),
            unplaced: Vec::with_capacity(capacity),
            longest_wait: 0,
            overflowed: Vec::new(),
            testified: Vec::new(),
            ready: Vec::new(),
            scratch: BitBuffer::with_capacity(2_048),
            me,
            port: Tapped { port, tap: None },
            settings,
            addresses,
            region,
            lobby,
            exchange,
            forward,
            reporter,
        }
    }

    /// Does a bounded piece of work. It never blocks, so all of a node's workers can share one thread.
    pub fn poll(&mut self, clock: &impl Clock) -> Activity {
        if self.stage == Stage::Finished {
            return Activity::Finished;
        }
        self.watch.start(clock);
        if self.border.as_ref().is_some_and(|border| !border.lease.holds(self.watch.now)) {
            self.stage = Stage::Finished;
            return Activity::Finished;
        }
        let received = self.receive(clock);
        // Clients keep sending at their own rate when snapshots are shed, so receiving must be able to outrun serving.
        for _ in 1..if received && self.stage == Stage::Replicating { BURSTS_PER_BATCH } else { 0 } {
            if !self.receive(clock) {
                break;
            }
        }
        let activity = match self.stage {
            Stage::BetweenTicks => self.begin_tick(clock, received),
            Stage::Exchanging(awaited) => self.continue_exchange(clock, awaited),
            Stage::Replicating => {
                if self.replicate_some(clock) && self.tend_rooms(clock) {
                    self.end_tick(clock);
                }
                Activity::Busy
            }
            Stage::Dismissing => {
                if self.dismiss_some() {
                    self.stage = if self.is_last_tick() { Stage::Finished } else { Stage::BetweenTicks };
                    self.closing = true;
                }
                Activity::Busy
            }
            Stage::Finished => Activity::Finished,
        };
        if received { Activity::Busy } else { activity }
    }

    /// Lets the port idle for at most `timeout`.
    pub fn wait(&mut self, timeout: Duration) {
        self.port.wait(timeout);
    }

    /// Its part of the world. Between ticks it is settled.
    pub fn shard(&self) -> &Shard<G> {
        &self.region.shard
    }

    /// The view of the player of `avatar`, if that session is here.
    pub fn view(&self, avatar: EntityId) -> Option<&View<G::Entity>> {
        self.session_of(avatar).map(|session| &session.view)
    }

    /// Ping, jitter, loss and traffic of the player of `avatar`, if that session is here.
    pub fn link(&self, avatar: EntityId) -> Option<LinkStats> {
        self.session_of(avatar).map(|session| session.link.stats())
    }

    fn session_of(&self, avatar: EntityId) -> Option<&Session<G>> {
        self.roster.get(self.roster.at(self.region.shard.store().find(avatar)?)?)
    }

    fn begin_tick(&mut self, clock: &impl Clock, received: bool) -> Activity {
        let (now, genesis) = (self.watch.now, &self.settings.genesis);
        let (ticks_run, tick_hz) =
            (self.region.shard.tick().since(genesis.tick), u64::from(genesis.setup.tick_hz));
        let elapsed =
            Duration::new(ticks_run / tick_hz, (ticks_run % tick_hz * 1_000_000_000 / tick_hz) as u32);
        self.due = (*self.epoch.get_or_insert_with(|| self.reporter.progress.epoch(now)) + elapsed)
            .saturating_sub(self.hastened);
        if now < self.due {
            return Activity::IdleUntil(self.release_durable().map_or(self.due, |soon| soon.min(self.due)));
        }
        if received && self.bursts_while_due < BURSTS_BEFORE_STEP {
            self.bursts_while_due += 1;
            return Activity::Busy;
        }
        let Ok(report) = self.reporter.blank.pop() else {
            self.totals.counters.report_stalls += u64::from(!std::mem::replace(&mut self.is_stalled, true));
            return if self.reporter.blank.is_abandoned() { self.abort() } else { Activity::Waiting };
        };
        (self.report, self.bursts_while_due, self.is_stalled) = (Some(report), 0, false);

        let stop = self.tend_lobby(clock);
        let errands = self.take_orders();
        self.step(clock);
        self.watch.lap(clock, Phase::Step);
        let checkpoint = self.reporter.take_checkpoint_request();
        self.closing_ticks += u32::from(self.closing);
        self.begin_exchange(Mark {
            has_leavers: self.closing && self.has_leavers(),
            stop,
            checkpoint,
            errands,
            slip: self.governor.slip(now - self.due),
            haste: self.haste(),
        });
        self.watch.lap(clock, Phase::Exchange);
        Activity::Busy
    }

    fn end_tick(&mut self, clock: &impl Clock) {
        self.run_errands(clock);
        self.port.flush(self.watch.now);
        self.watch.lap(clock, Phase::Send);
        let sending =
            [Phase::Pack, Phase::Seal, Phase::Send].map(|phase| self.watch.spent_ns[phase as usize]);
        let work = Work { busy: self.watch.busy(), sending: Duration::from_nanos(sending.iter().sum()) };
        let before = std::mem::replace(&mut self.work_before_tick, work);
        self.governor.observe(
            Work { busy: work.busy - before.busy, sending: work.sending - before.sending },
            self.watch.now.saturating_sub(self.due),
            self.verdict.slip,
        );
        self.epoch = self.epoch.map(|epoch| epoch + self.verdict.slip);
        self.hastened += self.verdict.haste;
        self.update_totals();

        let mut report = self.report.take().expect("a tick begins with a blank report");
        self.save_if_due(clock, &mut report);
        let shard = &self.region.shard;
        (report.tick, report.hash, report.totals) = (shard.tick(), shard.hash(), self.totals);
        (report.latency, report.closing) = (self.watch.now.saturating_sub(self.due), self.closing);
        // The oldest change was made one tick after the snapshot before, and went out no later than now.
        let period = Duration::from_secs(1) / self.settings.genesis.setup.tick_hz.into();
        let waited = std::mem::take(&mut self.longest_wait).checked_sub(1);
        report.max_update_age = waited.map_or(Duration::ZERO, |ticks| period * ticks as u32 + report.latency);
        assert!(self.reporter.filled.push(report).is_ok(), "the ring holds every report");
        self.stage = if self.verdict.stop || self.closing { Stage::Dismissing } else { Stage::BetweenTicks };
    }

    fn update_totals(&mut self) {
        self.totals.players = self.roster.seated() as u64 + self.room_sessions();
        let (shard, totals) = (&self.region.shard, &mut self.totals);
        let (counters, of_shard) = (&mut totals.counters, shard.counters());
        counters.ticks_shedding += u64::from(self.governor.is_shedding());
        if self.me == 0 {
            self.slipped += self.verdict.slip;
            counters.ticks_slipped = (self.slipped * self.settings.genesis.setup.tick_hz.into()).as_secs();
        }
        counters.messages_sent += self.roster.take_messages_passed();
        counters.values_clamped = of_shard.values_clamped;
        counters.effects = of_shard.effects;
        counters.effects_undelivered = of_shard.effects_undelivered;
        counters.effects_returned = of_shard.effects_returned;
        counters.store_growths = of_shard.store_growths;
        (totals.port, totals.spent_ns) = (self.port.counters(), self.watch.spent_ns);
        (totals.entities, totals.ghosts) =
            (shard.store().owned_count() as u64, shard.store().ghost_count() as u64);
    }

    fn is_last_tick(&self) -> bool {
        self.closing && !self.verdict.has_leavers
    }

    /// Whether a stop should wait for an avatar here. Only in a mesh can one take too long to settle, and it then
    /// stays in the state directory.
    fn has_leavers(&self) -> bool {
        let limit = CLOSING_TICKS + CLOSING_S * u32::from(self.settings.genesis.setup.tick_hz);
        let is_here = |owner: Owner| self.region.shard.store().find_owned(owner.avatar).is_some();
        self.closing_ticks < limit && (self.roster.seated() > 0 || self.leavers.owners().any(is_here))
    }

    /// Ends a burst's worth of sessions. Returns whether none are left.
    fn dismiss_some(&mut self) -> bool {
        self.dismiss_guests();
        if self.due_sessions.is_empty() {
            self.due_sessions.extend(self.roster.indices());
        }
        for _ in 0..BURST / 4 {
            let Some(index) = self.due_sessions.pop() else { break };
            self.end_session(index, Some((FarewellReason::Shutdown, "")));
        }
        self.port.flush(self.watch.now);
        self.due_sessions.is_empty()
    }

    /// Stops at once, because a part of the node that it needs has gone.
    fn abort(&mut self) -> Activity {
        (self.closing, self.verdict.has_leavers, self.stage) = (true, false, Stage::Dismissing);
        Activity::Busy
    }
}

/// A tick that was cut short is reported too, so that a recording holds the commands that made the game panic.
impl<G: Game, P: Port> Drop for Worker<G, P> {
    fn drop(&mut self) {
        if let Some(mut report) = self.report.take() {
            (report.is_unfinished, report.has_panicked) = (true, std::thread::panicking());
            report.hash = self.region.shard.hash();
            _ = self.reporter.filled.push(report);
        }
    }
}
