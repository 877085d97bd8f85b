//! Writing a state directory: ticks go to the newest segment, and each checkpoint begins another.

use std::fs;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tickmesh_sim::engine::{Genesis, Owner, PendingChange, PendingTable, Schema};
use tickmesh_sim::{Game, Tick};

use super::{Segment, Sidecar, StateDirectory};
use crate::fields::put_run;
use crate::frame::Kind;
use crate::writer::{QUEUE_BYTES, Synced, Writer};
use crate::{Checkpoint, Error, Header, TickEntry};

/// A quarter of the promised second, which leaves the rest for a large checkpoint and a slow sync.
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);

/// The world at the end of a tick, for a segment to start from.
#[derive(Clone, Debug)]
pub struct Snapshot {
    tick: Tick,
    hash: u64,
    body: Vec<u8>,
    owners: Vec<Owner>,
    pending: Vec<u8>,
    downtime: Duration,
}

impl Snapshot {
    /// From the world hash, each worker's part, and whose the avatars are.
    pub fn new<'a>(tick: Tick, hash: u64, parts: impl Iterator<Item = &'a [u8]>, owners: Vec<Owner>) -> Self {
        Self {
            tick,
            hash,
            body: Checkpoint::encode(parts),
            owners,
            pending: Vec::new(),
            downtime: Duration::ZERO,
        }
    }

    /// For a world that is restored after this `downtime`.
    #[must_use]
    pub fn after(self, downtime: Duration) -> Self {
        Self { downtime, ..self }
    }

    /// With this pending table, in place of an empty one.
    #[must_use]
    pub fn with_pending(self, table: &PendingTable) -> Self {
        Self { pending: table.pack(), ..self }
    }
}

/// A change in whether the world is being saved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Nothing is saved until a later checkpoint is, for this reason.
    Stopped(String),
    /// The checkpoint of this tick has been saved, and ends a stop.
    Resumed(Tick),
}

enum Job {
    Tick(Vec<u8>),
    Checkpoint(Snapshot),
    /// Something waits for the ticks so far to be on the disk.
    Sync,
    /// Asks for an answer once all jobs before it are done.
    Flush(Sender<()>),
    /// The queue was full, and ticks are missing here.
    Gap,
}

impl Job {
    fn cost(&self) -> usize {
        match self {
            Self::Tick(bytes) => bytes.len() + 64,
            Self::Checkpoint(_) => QUEUE_BYTES / 4,
            Self::Sync | Self::Flush(_) | Self::Gap => 0,
        }
    }
}

#[derive(Debug, Default)]
struct Gauges {
    queued_bytes: AtomicUsize,
    unsaved_ticks: AtomicU64,
    durable: AtomicU64,
    /// The tick of the newest checkpoint on the disk.
    checkpoint: AtomicU64,
    failed_checkpoints: AtomicU64,
}

/// Keeps a state directory current from a thread of its own, so that the disk never holds up the caller.
///
/// A failed write or a full queue stops the saving, and the next checkpoint starts it again.
#[derive(Debug)]
pub struct Journal {
    jobs: Sender<Job>,
    notices: Receiver<Notice>,
    gauges: Arc<Gauges>,
    is_skipping: bool,
    thread: JoinHandle<Result<(), String>>,
}

impl Journal {
    /// Returns once a new segment is on the disk. It starts from `genesis`, or from a world that was `restored`
    /// at that tick from the segment with the given number. The world knows the tokens spent from `tokens_since` on.
    ///
    /// # Errors
    /// The system's refusal.
    pub fn start<G: Game>(
        directory: StateDirectory,
        genesis: &Genesis,
        writer_version: &str,
        tokens_since: Duration,
        restored: Option<(u64, Snapshot)>,
    ) -> io::Result<Self> {
        let ((jobs, queue), (notify, notices), gauges) = (channel(), channel(), Arc::default());
        let (newest, snapshot) = restored.unzip();
        let mut writer = JournalWriter {
            directory,
            header: Header::new::<G>(genesis, writer_version),
            sidecar: Sidecar {
                tick: genesis.tick,
                hash: None,
                owners: Vec::new(),
                schema: Schema::of::<G>(),
                pending: Vec::new(),
                tokens_since: Some(tokens_since),
                began: None,
                downtime: Duration::ZERO,
            },
            newest,
            writer: None,
            failure: None,
            gauges: Arc::clone(&gauges),
            notify,
        };
        writer.begin_segment(snapshot)?;
        let thread = thread::Builder::new().name("journal".into()).spawn(move || writer.run(&queue))?;
        Ok(Self { jobs, notices, gauges, is_skipping: false, thread })
    }

    /// Saves the next tick: the world hash after it, each worker's packed commands, and its changes to the
    /// pending table.
    pub fn save_tick<'a>(
        &mut self,
        hash: u64,
        commands: impl Iterator<Item = &'a [u8]>,
        pending: &[PendingChange],
    ) {
        if !self.is_skipping && self.queued_bytes() < QUEUE_BYTES {
            let mut entry = TickEntry::encode(hash, commands);
            put_run(&mut entry, [&PendingChange::pack_all(pending)[..]]);
            self.send(Job::Tick(entry));
            return;
        }
        self.gauges.unsaved_ticks.fetch_add(1, Ordering::Relaxed);
        if !std::mem::replace(&mut self.is_skipping, true) {
            self.send(Job::Gap);
        }
    }

    /// Begins a segment with the world after the last tick. Returns whether it does: if the queue is half full,
    /// the ticks need the room more, and the last segment grows longer.
    pub fn save_checkpoint(&mut self, snapshot: Snapshot) -> bool {
        let has_room = self.queued_bytes() < QUEUE_BYTES / 2;
        if has_room {
            self.is_skipping = false;
            self.send(Job::Checkpoint(snapshot));
        }
        has_room
    }

    /// Has the ticks so far written now, without waiting for others to share their frame.
    pub fn sync(&self) {
        self.send(Job::Sync);
    }

    /// The tick of the newest checkpoint that is on the disk.
    pub fn checkpoint(&self) -> Tick {
        Tick(self.gauges.checkpoint.load(Ordering::Acquire))
    }

    /// How many checkpoints could not be written.
    pub fn failed_checkpoints(&self) -> u64 {
        self.gauges.failed_checkpoints.load(Ordering::Relaxed)
    }

    /// Waits until all so far has been written, or has failed. Returns false if that takes over `limit`.
    pub fn flush(&self, limit: Duration) -> bool {
        let (answer, answered) = channel();
        self.send(Job::Flush(answer));
        answered.recv_timeout(limit) != Err(RecvTimeoutError::Timeout)
    }

    /// What the operator should be told, if anything.
    pub fn poll_notice(&self) -> Option<Notice> {
        self.notices.try_recv().ok()
    }

    /// The last tick that is on the disk.
    pub fn durable(&self) -> Tick {
        Tick(self.gauges.durable.load(Ordering::Acquire))
    }

    /// Ticks that came while the saving had stopped.
    pub fn unsaved_ticks(&self) -> u64 {
        self.gauges.unsaved_ticks.load(Ordering::Relaxed)
    }

    /// Waits until everything is on the disk, and unlocks the directory.
    ///
    /// # Errors
    /// [`Error::Stopped`], if the last ticks were not saved.
    pub fn finish(self) -> Result<(), Error> {
        drop(self.jobs);
        self.thread.join().unwrap_or_else(|_| Err("its thread panicked".into())).map_err(Error::Stopped)
    }

    fn queued_bytes(&self) -> usize {
        self.gauges.queued_bytes.load(Ordering::Relaxed)
    }

    fn send(&self, job: Job) {
        self.gauges.queued_bytes.fetch_add(job.cost(), Ordering::Relaxed);
        // The thread goes only by a panic, which `finish` reports.
        let _ = self.jobs.send(job);
    }
}

/// The journal's thread.
struct JournalWriter {
    directory: StateDirectory,
    header: Header,
    sidecar: Sidecar,
    /// The last segment that is known to be sound.
    newest: Option<u64>,
    writer: Option<Writer<Synced>>,
    failure: Option<String>,
    gauges: Arc<Gauges>,
    /// Sending fails only once the [`Journal`] is gone, and then nobody is left to tell.
    notify: Sender<Notice>,
}

impl JournalWriter {
    fn run(mut self, jobs: &Receiver<Job>) -> Result<(), String> {
        loop {
            let written = |tick: Tick| self.gauges.durable.store(tick.0, Ordering::Release);
            let next = match &mut self.writer {
                Some(writer) => writer.next_job(jobs, written),
                None => Ok(jobs.recv().ok()),
            };
            match next {
                Ok(Some(job)) => self.work(job),
                Ok(None) => break,
                Err(error) => self.stop(format!("cannot write: {error}")),
            }
        }
        self.end_segment();
        self.failure.map_or(Ok(()), Err)
    }

    fn work(&mut self, job: Job) {
        self.gauges.queued_bytes.fetch_sub(job.cost(), Ordering::Relaxed);
        match (job, &mut self.writer) {
            (Job::Tick(bytes), Some(writer)) => writer.add_tick(&bytes),
            (Job::Tick(_), None) => _ = self.gauges.unsaved_ticks.fetch_add(1, Ordering::Relaxed),
            // A disk that is slower than the ticks then syncs several at once.
            (Job::Sync, Some(writer)) => writer.hurry(),
            (Job::Sync, None) => {}
            (Job::Flush(answer), writer) => {
                match writer.as_mut().map(Writer::flush) {
                    Some(Ok(tick)) => self.gauges.durable.store(tick.0, Ordering::Release),
                    Some(Err(error)) => self.stop(format!("cannot write: {error}")),
                    None => {}
                }
                _ = answer.send(());
            }
            (Job::Gap, _) => {
                self.end_segment();
                self.stop("the disk is too slow: the queue was full".into());
            }
            (Job::Checkpoint(snapshot), _) => {
                self.end_segment();
                match self.begin_segment(Some(snapshot)) {
                    Err(error) => {
                        self.stop(format!("cannot write a checkpoint: {error}"));
                        self.gauges.failed_checkpoints.fetch_add(1, Ordering::Relaxed);
                    }
                    Ok(()) if self.failure.take().is_some() => {
                        _ = self.notify.send(Notice::Resumed(self.sidecar.tick))
                    }
                    Ok(()) => {}
                }
            }
        }
    }

    fn end_segment(&mut self) {
        if let Some(Err(error)) = self.writer.take().map(|mut writer| writer.end()) {
            self.stop(format!("cannot write: {error}"));
        }
    }

    fn begin_segment(&mut self, snapshot: Option<Snapshot>) -> io::Result<()> {
        let segment = self.directory.next_segment()?;
        let writer = self.draft(&segment, snapshot).inspect_err(|_| {
            // On a full disk, it holds room that others need.
            segment.abandon();
        })?;
        self.directory.sync()?;
        fs::rename(segment.draft(), &segment.recording)?;
        self.directory.sync()?;
        self.writer = Some(writer);
        self.gauges.durable.store(self.sidecar.tick.0, Ordering::Release);
        self.gauges.checkpoint.store(self.sidecar.tick.0, Ordering::Release);
        let before = self.newest.replace(segment.number);
        // A file that will not go is no reason to stop saving, and the next segment tries again.
        let _ = self.directory.prune([before, self.newest]);
        Ok(())
    }

    fn draft(&mut self, segment: &Segment, snapshot: Option<Snapshot>) -> io::Result<Writer<Synced>> {
        let checkpoint = snapshot.map(|Snapshot { tick, hash, body, owners, pending, downtime }| {
            (self.sidecar.pending, self.sidecar.downtime) = (pending, downtime);
            (self.sidecar.tick, self.sidecar.hash, self.sidecar.owners) = (tick, Some(hash), owners);
            body
        });
        self.sidecar.began = std::time::UNIX_EPOCH.elapsed().ok();
        let (draft, mut file) = segment.create()?;
        file.write_all(self.sidecar.encode().as_bytes())?;
        file.sync_data()?;
        self.header.genesis.tick = self.sidecar.tick;
        let mut writer = Writer::start(Synced::new(draft)?, &self.header, FLUSH_INTERVAL)?;
        writer.ticks_kind = Kind::LoggedTicks;
        checkpoint.map_or(Ok(()), |body| writer.add_checkpoint(&body)).map(|()| writer)
    }

    fn stop(&mut self, reason: String) {
        self.writer = None;
        if self.failure.replace(reason.clone()).is_none() {
            _ = self.notify.send(Notice::Stopped(reason));
        }
    }
}
