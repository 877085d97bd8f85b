//! What workers report each tick, and where their reports come together.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rtrb::{Consumer, Producer, RingBuffer};
use tickmesh_bits::BitBuffer;
use tickmesh_sim::engine::{Owner, PendingChange};
use tickmesh_sim::{EntityId, Game, Tick};

use super::Control;
use crate::{
    AdminHandle, Desync, Drain, LoadRequest, Parts, PostResult, Profiler, Progress, Reply, RoomEvent, Totals,
};

/// The reports that one worker can have unread. With none left it waits, since a report cannot be dropped.
const REPORTS: usize = 256;

/// Why a worker did not finish a tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    /// It panicked.
    Panic,
    /// Its lease ran out, or another part of the node died.
    Abort,
}

type Answered<F> = (Reply<F>, PostResult<F>);

/// One worker's account of one tick.
pub struct Report<G: Game> {
    /// The tick.
    pub tick: Tick,
    /// This worker's share of the world hash.
    pub hash: u64,
    /// From when the tick was due to when its last snapshot was sent.
    pub latency: Duration,
    /// The longest that a changed, visible entity had gone unsent to a client served in this tick.
    pub max_update_age: Duration,
    /// Everything counted so far.
    pub totals: Totals,
    /// Whether the node is stopping, and so sending its players away.
    pub closing: bool,
    /// The commands applied here, each padded to whole bytes. Empty unless the node keeps a journal.
    pub commands: BitBuffer,
    /// This worker's parts of a checkpoint, in the ticks that have one.
    pub checkpoint: Option<Parts>,
    /// With a checkpoint, whose this worker's avatars are.
    pub owners: Vec<Owner>,
    /// With a checkpoint, how much of `latency` it took.
    pub checkpoint_took: Duration,
    /// The bytes to have ready for the next checkpoint.
    pub(crate) checkpoint_estimate: usize,
    /// What the game gave to the outbox, with each item's source.
    pub outbox: Vec<(EntityId, G::Outbox)>,
    /// The characters that the game's storage is to load.
    pub loads: Vec<LoadRequest<G::Entity>>,
    /// The results of posted commands, for their callers.
    pub replies: Vec<Answered<G::Effect>>,
    /// Its changes to the node's pending table, but for those items.
    pub pending: Vec<PendingChange>,
    /// Whether something waits for this tick to be on the disk, even if the pending table has not changed.
    pub wants_sync: bool,
    /// Why the worker stopped in the middle of the tick, if it did. Only the commands mean anything then.
    pub interruption: Option<Interruption>,
    /// Clients whose views had gone wrong.
    pub desyncs: Vec<Desync<G::Entity>>,
    /// What has happened in this worker's rooms since the tick before, in order.
    pub rooms: Vec<RoomEvent<G>>,
}

/// Asks a node to send its players away and stop.
#[derive(Clone, Debug)]
pub struct Stopper(Arc<AtomicBool>);

impl Stopper {
    /// All workers then finish at the same tick. Asking again does nothing.
    pub fn stop(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// The buffer for one worker's next checkpoint. The monitor grows it, since the page faults of fresh memory
/// would cost the worker more than the checkpoint does.
#[derive(Default)]
struct Spare {
    buffer: Arc<Mutex<Parts>>,
    bytes: usize,
}

impl Spare {
    fn tend(&mut self, returned: Option<Parts>, estimate: usize) {
        if (returned.is_some() || estimate > self.bytes)
            && let Ok(mut buffer) = self.buffer.lock()
        {
            returned.into_iter().for_each(|returned| *buffer = returned);
            self.bytes = estimate + estimate / 4;
            buffer.reset(self.bytes);
        }
    }
}

/// One worker's reports to be read, and their way back.
type ReportRings<G> = (Consumer<Box<Report<G>>>, Producer<Box<Report<G>>>);

/// The control plane's end of every worker's reports.
pub struct Monitor<G: Game> {
    workers: Vec<ReportRings<G>>,
    spares: Vec<Spare>,
    #[expect(clippy::vec_box, reason = "the boxes go back through the rings")]
    current: Vec<Box<Report<G>>>,
    admin_handle: Option<AdminHandle>,
    drain: Drain,
    progress: Arc<Progress>,
    profiler: Profiler,
    checkpoint_request: Arc<AtomicBool>,
    stop_request: Arc<AtomicBool>,
}

impl<G: Game> Monitor<G> {
    pub(crate) fn new() -> Self {
        Self {
            workers: Vec::new(),
            current: Vec::new(),
            spares: Vec::new(),
            admin_handle: Some(AdminHandle::default()),
            drain: Drain::default(),
            progress: Arc::default(),
            profiler: Profiler::default(),
            checkpoint_request: Arc::default(),
            stop_request: Arc::default(),
        }
    }

    /// Has every worker report its part of a checkpoint, all at the end of one tick: the next to begin.
    /// Requests that come before that tick count as one.
    pub fn request_checkpoint(&self) {
        self.checkpoint_request.store(true, Ordering::Relaxed);
    }

    /// Adds a worker, whose reports start with room for `command_bytes` and `room_events`.
    pub(crate) fn add_worker(&mut self, command_bytes: usize, room_events: usize) -> Control<G> {
        let ((filled, to_read), (mut read, blank)) = (RingBuffer::new(REPORTS), RingBuffer::new(REPORTS));
        for _ in 0..REPORTS {
            let report = Report {
                tick: Tick::default(),
                hash: 0,
                latency: Duration::ZERO,
                max_update_age: Duration::ZERO,
                totals: Totals::default(),
                closing: false,
                commands: BitBuffer::with_capacity(command_bytes),
                checkpoint: None,
                owners: Vec::new(),
                checkpoint_took: Duration::ZERO,
                checkpoint_estimate: 0,
                outbox: Vec::with_capacity(16),
                loads: Vec::new(),
                replies: Vec::new(),
                pending: Vec::new(),
                wants_sync: false,
                interruption: None,
                desyncs: Vec::new(),
                rooms: Vec::with_capacity(room_events),
            };
            assert!(read.push(Box::new(report)).is_ok(), "the ring holds every report");
        }
        self.workers.push((to_read, read));
        let admin = self.admin_handle.as_mut().expect("workers are added first").add_worker(&self.drain);
        let spare = Arc::clone(&self.spares.push_mut(Spare::default()).buffer);
        Control {
            report: None,
            is_logging: command_bytes > 0,
            stop_request: Arc::clone(&self.stop_request),
            admin,
            progress: Arc::clone(&self.progress),
            profiler: self.profiler.clone(),
            spare,
            blank,
            filled,
            checkpoint_request: Arc::clone(&self.checkpoint_request),
        }
    }

    /// The way to send the workers admin requests. There is only one.
    pub fn take_admin_handle(&mut self) -> Option<AdminHandle> {
        self.admin_handle.take()
    }

    /// Where the control thread tells the workers what is durable and stored. Nobody rejoins until it does.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// The switch of the workers' profiler.
    pub fn profiler(&self) -> &Profiler {
        &self.profiler
    }

    /// The node's off switch.
    pub(crate) fn stopper(&self) -> Stopper {
        Stopper(Arc::clone(&self.stop_request))
    }

    /// The node's one flag for draining.
    pub fn drain(&self) -> &Drain {
        &self.drain
    }

    /// The reports of the next tick, one for each worker, once all are in.
    pub fn poll(&mut self) -> Option<&mut [Box<Report<G>>]> {
        for (report, spare) in self.current.iter_mut().zip(&mut self.spares) {
            spare.tend(report.checkpoint.take(), report.checkpoint_estimate);
        }
        for (mut report, (_, read)) in self.current.drain(..).zip(&mut self.workers) {
            report.commands.clear();
            report.owners = Vec::new();
            report.outbox.clear();
            report.loads.clear();
            report.replies.clear();
            report.pending.clear();
            report.wants_sync = false;
            report.desyncs.clear();
            report.rooms.clear();
            assert!(read.push(report).is_ok(), "the ring holds every report");
        }
        if self.workers.iter().any(|(to_read, _)| to_read.is_empty()) {
            return None;
        }
        self.current.extend(self.workers.iter_mut().filter_map(|(to_read, _)| to_read.pop().ok()));
        Some(&mut self.current)
    }
}
