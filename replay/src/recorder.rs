//! The caller's end of a recording that is being written.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{Game, Tick};

use crate::file::{PIPE_PATIENCE, RecordingFile, claim, open_stream};
use crate::writer::{Job, QUEUE_BYTES, Writer};
use crate::{Checkpoint, Error, Header, Summary, TickEntry};

/// Half the promised second, so that compressing, writing and syncing fit in the other half.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);
/// How long the caller waits for a disk that takes nothing.
const DISK_PATIENCE: Duration = Duration::from_secs(60);

/// Writes a recording from a thread of its own, so that the disk never holds up the caller.
///
/// What is recorded reaches the disk within a second. A full disk or a full queue stops the recording, shows in
/// [`Recorder::failure`], and leaves a file that replays to its last whole frame. Dropping a recorder writes
/// what it holds, but no end frame, so the file reads as cut off.
#[derive(Debug)]
pub struct Recorder {
    /// Gone once the recording has stopped.
    jobs: Option<Sender<Job>>,
    freed: Receiver<usize>,
    queued_bytes: usize,
    patient: bool,
    patience: Duration,
    path: Option<PathBuf>,
    restarts: Option<Receiver<Tick>>,
    set_aside: Option<PathBuf>,
    last_tick: Tick,
    failure: Arc<OnceLock<String>>,
    thread: Option<JoinHandle<Option<Summary>>>,
}

impl Recorder {
    /// Starts a recording of `G` at `path`. A recording that is there already is [set aside](Recorder::set_aside).
    ///
    /// # Errors
    /// If the file cannot be made, holds something other than a recording, is being recorded to, or is a pipe
    /// without a reader.
    pub fn create<G: Game>(
        path: impl AsRef<Path>,
        genesis: &Genesis,
        writer_version: &str,
    ) -> Result<Self, Error> {
        let (path, header) = (path.as_ref(), Header::new::<G>(genesis, writer_version));
        let mut recorder;
        if path.metadata().is_ok_and(|it| !it.is_file()) {
            recorder = Self::spawn(open_stream(path)?, header)?;
            recorder.patience = PIPE_PATIENCE;
        } else {
            let ((file, set_aside), (restarted, restarts)) = (claim(path)?, channel());
            recorder = Self::spawn(RecordingFile::new(path, file, header.clone(), restarted), header)?;
            (recorder.set_aside, recorder.restarts) = (set_aside, Some(restarts));
        }
        recorder.path = Some(path.to_owned());
        Ok(recorder)
    }

    /// Where the recording that was at its path now is, if there was one.
    pub fn set_aside(&self) -> Option<&Path> {
        self.set_aside.as_deref()
    }

    pub(crate) fn spawn<W: Write + Send + 'static>(mut out: W, header: Header) -> io::Result<Self> {
        let ((jobs, queue), (free, freed)) = (channel(), channel());
        let (failure, last_tick) = (Arc::new(OnceLock::new()), header.genesis.tick);
        let reason = Arc::clone(&failure);
        let thread = thread::Builder::new().name("recorder".into()).spawn(move || {
            Writer::start(&mut out, &header, FLUSH_INTERVAL)
                .and_then(|writer| writer.run(&queue, &free))
                .map_err(|error| reason.set(format!("cannot write: {error}")))
                .ok()
        })?;
        Ok(Self {
            jobs: Some(jobs),
            freed,
            queued_bytes: 0,
            patient: false,
            patience: DISK_PATIENCE,
            path: None,
            restarts: None,
            set_aside: None,
            last_tick,
            failure,
            thread: Some(thread),
        })
    }

    /// Makes it wait on a full queue instead of stopping, for a caller in virtual time.
    #[must_use]
    pub fn patient(mut self) -> Self {
        self.patient = true;
        self
    }

    /// Records the next tick: the world hash after it, and each worker's packed commands.
    pub fn record_tick<'a>(&mut self, tick: Tick, hash: u64, commands: impl Iterator<Item = &'a [u8]>) {
        if self.admits(tick, self.last_tick + 1) {
            self.last_tick = tick;
            self.submit(Job::Tick(TickEntry::encode(hash, commands)));
        }
    }

    /// Records each worker's part of the world after `tick`, which was recorded just before.
    ///
    /// A checkpoint of the genesis tick, ahead of all ticks, is the world that the recording starts from.
    pub fn record_checkpoint<'a>(&mut self, tick: Tick, parts: impl Iterator<Item = &'a [u8]>) {
        if self.admits(tick, self.last_tick) {
            self.submit(Job::Checkpoint(Checkpoint::encode(parts)));
        }
    }

    /// Why the recording has stopped, if it has.
    pub fn failure(&self) -> Option<String> {
        let reason = self.failure.get()?;
        let Some(path) = &self.path else { return Some(reason.clone()) };
        Some(format!("{}: {reason}", path.display()))
    }

    /// A sentence for the operator, each time that another program has truncated or deleted the file.
    pub fn poll_notice(&self) -> Option<String> {
        let (tick, path) = (self.restarts.as_ref()?.try_recv().ok()?, self.path.as_ref()?.display());
        Some(format!("{path} was truncated or deleted, and now holds the recording from tick {tick} on"))
    }

    /// Writes the end frame, and waits until everything is on the disk, or until the file has long taken nothing.
    ///
    /// # Errors
    /// [`Error::Stopped`], if the recording stopped before its end.
    pub fn finish(mut self) -> Result<Summary, Error> {
        self.send(Job::End);
        match (self.join(), self.failure()) {
            (Some(summary), None) => Ok(summary),
            (_, reason) => Err(Error::Stopped(reason.unwrap_or_else(|| "its thread panicked".into()))),
        }
    }

    fn admits(&mut self, tick: Tick, expected: Tick) -> bool {
        if self.failure.get().is_none() && tick != expected {
            self.stop(format!("it was given tick {tick} in place of {expected}"));
        }
        self.failure.get().is_none()
    }

    fn submit(&mut self, job: Job) {
        self.queued_bytes -= self.freed.try_iter().sum::<usize>();
        while self.queued_bytes >= QUEUE_BYTES {
            // A writer that has gone gave its reason first, and the first reason stands.
            let Some(bytes) = self.patient.then(|| self.wait_for_room()).flatten() else {
                self.stop(format!("the disk is too slow: the queue was full at tick {}", self.last_tick));
                return;
            };
            self.queued_bytes -= bytes;
        }
        self.queued_bytes += job.cost();
        self.send(job);
    }

    /// The room that the writer frees next, unless it ends or stalls first.
    fn wait_for_room(&mut self) -> Option<usize> {
        let room = self.freed.recv_timeout(self.patience);
        if room == Err(RecvTimeoutError::Timeout) {
            self.stop(format!("it has taken nothing for {} s", self.patience.as_secs()));
            // The thread is blocked in a write, so it cannot be joined.
            self.thread = None;
        }
        room.ok()
    }

    fn send(&mut self, job: Job) {
        if self.jobs.as_ref().is_some_and(|jobs| jobs.send(job).is_err()) {
            self.stop("its thread has ended".into());
        }
    }

    fn stop(&mut self, reason: String) {
        self.failure.get_or_init(|| reason);
        self.jobs = None;
    }

    fn join(&mut self) -> Option<Summary> {
        self.jobs = None;
        while self.thread.is_some() && self.wait_for_room().is_some() {}
        self.thread.take()?.join().ok()?
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.join();
    }
}
