//! The recorder's thread: it gathers ticks into frames, compresses them and writes them.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use tickmesh_sim::Tick;

use crate::frame::{self, Kind, MAGIC};
use crate::{FORMAT_VERSION, Header, system};

const FLUSH_BYTES: usize = 1 << 20;

/// The queue's size, in the units of [`Job::cost`].
pub(crate) const QUEUE_BYTES: usize = 64 << 20;

/// What a finished recording holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Ticks recorded.
    pub ticks: u64,
    /// The file's size.
    pub bytes: u64,
}

pub(crate) enum Job {
    Tick(Vec<u8>),
    Checkpoint(Vec<u8>),
    End,
}

impl Job {
    /// The room that it takes in the queue. A checkpoint counts as a quarter of the queue whatever its size, so
    /// that a large world's does not crowd out the ticks behind it.
    pub fn cost(&self) -> usize {
        match self {
            Self::Tick(bytes) => bytes.len() + 64,
            Self::Checkpoint(_) => QUEUE_BYTES / 4,
            Self::End => 0,
        }
    }
}

/// A file that is on the disk once it has been flushed.
pub(crate) struct Synced {
    file: File,
    length: u64,
}

impl Synced {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { length: file.metadata()?.len(), file })
    }
}

impl Write for Synced {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|&written| self.length += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.sync_data()?;
        let metadata = self.file.metadata()?;
        let is_intact = !system::is_deleted(&self.file, &metadata)? && metadata.len() >= self.length;
        if is_intact { Ok(()) } else { Err(io::Error::other("the file has been deleted or truncated")) }
    }
}

/// Flushes `W` after every frame.
pub(crate) struct Writer<W> {
    out: W,
    /// How long a tick may wait for others to share its frame.
    flush_interval: Duration,
    /// The kind of the frames that hold ticks.
    pub ticks_kind: Kind,
    /// The last tick written.
    tick: Tick,
    written: Summary,
    pending: Vec<u8>,
    pending_ticks: u64,
    flush_due: Option<Instant>,
}

impl<W: Write> Writer<W> {
    pub fn start(mut out: W, header: &Header, flush_interval: Duration) -> io::Result<Self> {
        let preamble = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
        out.write_all(&preamble)?;
        let (tick, written) = (header.genesis.tick, Summary { ticks: 0, bytes: preamble.len() as u64 });
        let mut writer = Self {
            out,
            flush_interval,
            ticks_kind: Kind::Ticks,
            tick,
            written,
            pending: Vec::new(),
            pending_ticks: 0,
            flush_due: None,
        };
        writer.write(Kind::Header, tick, &header.encode())?;
        Ok(writer)
    }

    /// Works until the queue closes, and reports the room that each job frees.
    pub fn run(mut self, jobs: &Receiver<Job>, freed: &Sender<usize>) -> io::Result<Summary> {
        while let Some(job) = self.next_job(jobs, |_| {})? {
            // A recorder that has gone needs no room.
            let _ = freed.send(job.cost());
            match job {
                Job::Tick(bytes) => self.add_tick(&bytes),
                Job::Checkpoint(body) => self.add_checkpoint(&body)?,
                Job::End => self.end()?,
            }
        }
        self.flush()?;
        Ok(self.written)
    }

    /// Has the ticks that wait written as soon as no job does.
    pub fn hurry(&mut self) {
        self.flush_due = self.flush_due.map(|_| Instant::now());
    }

    pub fn add_tick(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
        self.pending_ticks += 1;
        self.flush_due.get_or_insert_with(|| Instant::now() + self.flush_interval);
    }

    pub fn add_checkpoint(&mut self, body: &[u8]) -> io::Result<()> {
        self.flush()?;
        self.write(Kind::Checkpoint, self.tick, body)
    }

    pub fn end(&mut self) -> io::Result<()> {
        self.flush()?;
        self.write(Kind::End, self.tick, &[])
    }

    /// Waits for a job, and meanwhile writes the ticks that have waited long enough. Tells `written` the last tick
    /// that is on the disk.
    pub fn next_job<J>(&mut self, jobs: &Receiver<J>, written: impl Fn(Tick)) -> io::Result<Option<J>> {
        let wait = self.flush_due.map(|due| due.saturating_duration_since(Instant::now()));
        if let Some(wait) = wait.filter(|_| self.pending.len() < FLUSH_BYTES) {
            match jobs.recv_timeout(wait) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return Ok(received.ok()),
            }
        }
        written(self.flush()?);
        Ok(jobs.recv().ok())
    }

    /// Writes the ticks that wait, and returns the last.
    pub fn flush(&mut self) -> io::Result<Tick> {
        if self.flush_due.take().is_some() {
            let (body, ticks) = (std::mem::take(&mut self.pending), std::mem::take(&mut self.pending_ticks));
            self.write(self.ticks_kind, self.tick + 1, &body)?;
            self.tick = self.tick + ticks;
            self.written.ticks += ticks;
        }
        Ok(self.tick)
    }

    fn write(&mut self, kind: Kind, tick: Tick, body: &[u8]) -> io::Result<()> {
        let frame = frame::encode(kind, tick, body)?;
        self.out.write_all(&frame)?;
        self.written.bytes += frame.len() as u64;
        self.out.flush()
    }
}
