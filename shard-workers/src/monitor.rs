//! What workers report each tick, and where their reports come together.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rtrb::{Consumer, Producer, RingBuffer};
use tickmesh_sim::{EntityId, Game, Tick};
use tickmesh_wire::bits::BitBuffer;

use crate::console::Hatch;
use crate::{Console, Desync, Drain, RoomEvent, Totals};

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
    /// This worker's part of a checkpoint, in the ticks that have one.
    pub checkpoint: Option<BitBuffer>,
    /// What the game gave to the outbox, with each item's source.
    pub outbox: Vec<(EntityId, G::Outbox)>,
    /// Clients whose views had gone wrong.
    pub desyncs: Vec<Desync<G::Entity>>,
    /// What has happened in this worker's rooms since the tick before, in order.
    pub rooms: Vec<RoomEvent<G>>,
}

/// A worker's end: it fills blank reports and gets them back once read, so reporting allocates nothing.
pub(crate) struct Reporter<G: Game> {
    pub blank: Consumer<Box<Report<G>>>,
    pub filled: Producer<Box<Report<G>>>,
    pub hatch: Hatch,
    checkpoint_request: Arc<AtomicBool>,
}

impl<G: Game> Reporter<G> {
    /// Whether a checkpoint has been asked for. One worker gets each request, and tells the others in its mark.
    pub fn take_checkpoint_request(&self) -> bool {
        self.checkpoint_request.swap(false, Ordering::Relaxed)
    }
}

/// One worker's reports to be read, and their way back.
type Inbox<G> = (Consumer<Box<Report<G>>>, Producer<Box<Report<G>>>);

/// The control plane's end of every worker's reports.
pub struct Monitor<G: Game> {
    workers: Vec<Inbox<G>>,
    #[expect(clippy::vec_box, reason = "the boxes go back through the rings")]
    current: Vec<Box<Report<G>>>,
    console: Option<Console>,
    drain: Drain,
    checkpoint_request: Arc<AtomicBool>,
}

impl<G: Game> Monitor<G> {
    pub(crate) fn new() -> Self {
        Self {
            workers: Vec::new(),
            current: Vec::new(),
            console: Some(Console::default()),
            drain: Drain::default(),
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
                outbox: Vec::with_capacity(16),
                desyncs: Vec::new(),
                rooms: Vec::with_capacity(room_events),
            };
            assert!(read.push(Box::new(report)).is_ok(), "the ring holds every report");
        }
        self.workers.push((to_read, read));
        let hatch = self.console.as_mut().expect("workers are added first").add_worker(&self.drain);
        Reporter { hatch, blank, filled, checkpoint_request: Arc::clone(&self.checkpoint_request) }
    }

    /// The way to send the workers errands. There is only one.
    pub fn take_console(&mut self) -> Option<Console> {
        self.console.take()
    }

    /// The node's one flag for draining.
    pub fn drain(&self) -> &Drain {
        &self.drain
    }

    /// The reports of the next tick, one for each worker, once all are in.
    pub fn poll(&mut self) -> Option<&mut [Box<Report<G>>]> {
        for (mut report, (_, read)) in self.current.drain(..).zip(&mut self.workers) {
            report.commands.clear();
            report.checkpoint = None;
            report.outbox.clear();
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
