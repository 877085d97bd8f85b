//! The caller's end of a recording that is being written.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tickmesh_sim::engine::Genesis;
use tickmesh_sim::{Game, Tick};

use crate::frame::{MAGIC, is_ended, read_up_to};
use crate::writer::{Job, QUEUE_BYTES, Synced, Writer};
use crate::{Checkpoint, Error, Header, Summary, TickEntry};

/// Half the promised second, so that compressing, writing and syncing fit in the other half.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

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
    set_aside: Option<PathBuf>,
    last_tick: Tick,
    failure: Arc<OnceLock<String>>,
    thread: Option<JoinHandle<Option<Summary>>>,
}

impl Recorder {
    /// Starts a recording of `G` at `path`, in place of any whole recording there. One that is cut off may be
    /// the only account of a crash, so it is [set aside](Recorder::set_aside).
    ///
    /// # Errors
    /// If the file cannot be made, holds something other than a recording, or is being recorded to.
    pub fn create<G: Game>(
        path: impl AsRef<Path>,
        genesis: &Genesis,
        writer_version: &str,
    ) -> Result<Self, Error> {
        let (file, set_aside) = claim(path.as_ref())?;
        let mut recorder = Self::spawn(Synced::new(file)?, Header::new::<G>(genesis, writer_version))?;
        recorder.set_aside = set_aside;
        Ok(recorder)
    }

    /// Where the cut-off recording that was at its path now is, if there was one.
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
        let (jobs, thread) = (Some(jobs), Some(thread));
        Ok(Self { jobs, freed, queued_bytes: 0, patient: false, set_aside: None, last_tick, failure, thread })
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
        self.failure.get().cloned()
    }

    /// Writes the end frame, and waits until everything is on the disk.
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
            let Some(bytes) = self.patient.then(|| self.freed.recv().ok()).flatten() else {
                return self
                    .stop(format!("the disk is too slow: the queue was full at tick {}", self.last_tick));
            };
            self.queued_bytes -= bytes;
        }
        self.queued_bytes += job.cost();
        self.send(job);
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
        self.thread.take()?.join().ok()?
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.join();
    }
}

/// Opens `path` empty, once it is known that nothing but a whole recording is lost. Also returns where a cut-off
/// one was moved to.
fn claim(path: &Path) -> Result<(File, Option<PathBuf>), Error> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    if file.metadata()?.is_file() {
        // A file system without locks is no reason not to record.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(Error::InUse);
        }
        if !MAGIC.starts_with(&read_up_to(&mut File::open(path)?, MAGIC.len())?) {
            return Err(Error::WouldDestroy);
        }
        if file.metadata()?.len() > 0 && !is_ended(&mut File::open(path)?)? {
            let moved = move_aside(&path.canonicalize()?)?;
            return claim(path).map(|(file, _)| (file, Some(moved)));
        }
        file.set_len(0)?;
    }
    Ok((file, None))
}

/// Renames `world.tmrec` to the first of `world.crashed-1.tmrec`, `world.crashed-2.tmrec` and so on that is free.
fn move_aside(path: &Path) -> io::Result<PathBuf> {
    let name = |number: u32| {
        let renamed = path.with_extension(format!("crashed-{number}"));
        renamed.with_added_extension(path.extension().unwrap_or_default())
    };
    let free = (1..=u32::MAX).map(name).find(|name| name.symlink_metadata().is_err());
    let free = free.ok_or(io::ErrorKind::AlreadyExists)?;
    fs::rename(path, &free).map(|()| free)
}
