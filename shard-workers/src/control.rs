//! Between a worker and the control thread: reports, counters, admin requests and checkpoint buffers.

mod admin;
mod counters;
mod inbox;
mod monitor;
mod parts;
mod profiler;
mod progress;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rtrb::{Consumer, Producer};
use tickmesh_bits::BitBuffer;
use tickmesh_sim::Game;

use self::admin::AdminInbox;
pub use self::admin::{AdminHandle, AdminRequest, ClientState, Drain, RequestId, RoomPlace};
pub use self::counters::{Counters, Rejects, Totals};
pub(crate) use self::inbox::{Call, INBOX_COMMANDS, InboxReader};
pub use self::inbox::{Inbox, LoadRequest, POST_TIMEOUT, PostError, PostResult, Recipient, Reply};
pub use self::monitor::{Interruption, Monitor, Report, Stopper};
pub use self::parts::Parts;
pub use self::profiler::{Profiler, WorkerProfile};
pub use self::progress::Progress;
use crate::exchange::Flags;

/// The most admin requests that one tick runs.
const REQUESTS_PER_TICK: usize = 4;

/// A worker's end. The worker fills blank reports and gets them back once read, so reporting allocates nothing.
pub struct Control<G: Game> {
    pub progress: Arc<Progress>,
    pub profiler: Profiler,
    blank: Consumer<Box<Report<G>>>,
    filled: Producer<Box<Report<G>>>,
    /// The report of the tick at hand.
    report: Option<Box<Report<G>>>,
    is_logging: bool,
    spare: Arc<Mutex<Parts>>,
    admin: AdminInbox,
    checkpoint_request: Arc<AtomicBool>,
    stop_request: Arc<AtomicBool>,
}

impl<G: Game> Control<G> {
    /// Takes a blank report for the next tick. Returns false if the monitor has them all.
    pub fn begin_report(&mut self) -> bool {
        self.report = self.blank.pop().ok();
        self.report.is_some()
    }

    pub fn has_lost_monitor(&self) -> bool {
        self.blank.is_abandoned()
    }

    pub fn is_reporting(&self) -> bool {
        self.report.is_some()
    }

    pub fn report(&mut self) -> &mut Report<G> {
        self.report.as_mut().expect("a tick begins with a blank report")
    }

    /// Where this tick's commands are logged, if the node keeps a journal.
    #[inline]
    pub fn command_log(&mut self) -> Option<&mut BitBuffer> {
        self.is_logging.then(|| &mut self.report().commands)
    }

    pub fn send_report(&mut self) {
        let report = self.report.take().expect("a tick begins with a blank report");
        assert!(self.filled.push(report).is_ok(), "the ring holds every report");
    }

    /// Memory for a checkpoint. It never waits: if the monitor has the buffer just now, a new one will do.
    pub fn take_spare(&self) -> Parts {
        self.spare.try_lock().map(|mut spare| std::mem::take(&mut *spare)).unwrap_or_default()
    }

    /// What the control thread has asked for. The first worker calls this, and tells the others at the barrier.
    pub fn take_requests(&self) -> Flags {
        Flags {
            stop: self.stop_request.load(Ordering::Relaxed),
            checkpoint: self.checkpoint_request.swap(false, Ordering::Relaxed),
            admin_requests: self.admin.waiting.slots().min(REQUESTS_PER_TICK) as u8,
            ..Flags::default()
        }
    }

    pub fn is_draining(&self) -> bool {
        self.admin.drain.has_begun()
    }

    /// The next of the admin requests that the barrier has announced.
    pub fn next_request(&mut self) -> AdminRequest {
        self.admin.waiting.pop().expect("the first worker gets its request last")
    }

    pub fn answer(&mut self, request: AdminRequest) {
        assert!(self.admin.done.push(request).is_ok(), "the ring holds every request under way");
    }
}
