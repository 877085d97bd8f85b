//! What workers report each tick, and where their reports come together.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rtrb::{Consumer, Producer, RingBuffer};
use tickmesh_sim::engine::{Owner, PendingChange};
use tickmesh_sim::{EntityId, Game, Tick};
use tickmesh_wire::bits::BitBuffer;

use crate::console::Hatch;
use crate::{Console, Desync, Drain, Parts, Progress, RoomEvent, Totals};

/// The reports that one worker can have unread. With none left it waits, since a report cannot be dropped.
const REPORTS: usize = 256;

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
    /// Its changes to the node's pending table, but for those items.
    pub pending: Vec<PendingChange>,
    /// Whether something waits for this tick to be on the disk, even if the pending table has not changed.
    pub wants_sync: bool,
    /// Whether the worker stopped in the middle of the tick. Only the commands mean anything then.
    pub is_unfinished: bool,
    /// Whether a panic stopped it.
    pub has_panicked: bool,
    /// Clients whose views had gone wrong.
    pub desyncs: Vec<Desync<G::Entity>>,
    /// What has happened in this worker's rooms since the tick before, in order.
    pub rooms: Vec<RoomEvent<G>>,
}

/// A worker's end: it fills blank reports and gets them back once read, so reporting allocates nothing.
pub(crate) struct Reporter<G: Game> {
    pub blank: Consumer<Box<Report<G>>>,
    pub filled: Producer<Box<Report<G>>>,
    checkpoint_request: Arc<AtomicBool>,
    spare: Arc<Mutex<Parts>>,
    pub hatch: Hatch,
    pub progress: Arc<Progress>,
}

impl<G: Game> Reporter<G> {
    /// Memory for a checkpoint. It never waits: if the monitor has the buffer just now, a new one will do.
    pub fn take_spare(&self) -> Parts {
        self.spare.try_lock().map(|mut spare| std::mem::take(&mut *spare)).unwrap_or_default()
    }

    /// Whether a checkpoint has been asked for. One worker gets each request, and tells the others in its mark.
    pub fn take_checkpoint_request(&self) -> bool {
        self.checkpoint_request.swap(false, Ordering::Relaxed)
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
type Inbox<G> = (Consumer<Box<Report<G>>>, Producer<Box<Report<G>>>);

/// The control plane's end of every worker's reports.
pub struct Monitor<G: Game> {
    workers: Vec<Inbox<G>>,
    spares: Vec<Spare>,
    #[expect(clippy::vec_box, reason = "the boxes go back through the rings")]
    current: Vec<Box<Report<G>>>,
    console: Option<Console>,
    drain: Drain,
    progress: Arc<Progress>,
    checkpoint_request: Arc<AtomicBool>,
}

impl<G: Game> Monitor<G> {
    pub(crate) fn new() -> Self {
        Self {
            workers: Vec::new(),
            current: Vec::new(),
            spares: Vec::new(),
            console: Some(Console::default()),
            drain: Drain::default(),
            progress: Arc::default(),
            checkpoint_request: Arc::default(),
        }
    }

    /// Has every worker report its part of a checkpoint, all at the end of one tick: the next to begin.
    /// Requests that come before that tick count as one.
    pub fn request_checkpoint(&self) {
        self.checkpoint_request.store(true, Ordering::Relaxed);
    }

    /// Adds a worker, whose reports start with room for `command_bytes` and `room_events`.
    pub(crate) fn add_worker(&mut self, command_bytes: usize, room_events: usize) -> Reporter<G> {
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
                pending: Vec::new(),
                wants_sync: false,
                is_unfinished: false,
                has_panicked: false,
                desyncs: Vec::new(),
                rooms: Vec::with_capacity(room_events),
            };
            assert!(read.push(Box::new(report)).is_ok(), "the ring holds every report");
        }
        self.workers.push((to_read, read));
        let hatch = self.console.as_mut().expect("workers are added first").add_worker(&self.drain);
        let spare = Arc::clone(&self.spares.push_mut(Spare::default()).buffer);
        Reporter {
            hatch,
            progress: Arc::clone(&self.progress),
            spare,
            blank,
            filled,
            checkpoint_request: Arc::clone(&self.checkpoint_request),
        }
    }

    /// The way to send the workers errands. There is only one.
    pub fn take_console(&mut self) -> Option<Console> {
        self.console.take()
    }

    /// Where the control thread tells the workers what is durable and stored. Nobody rejoins until it does.
    pub fn progress(&self) -> &Progress {
        &self.progress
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
