//! A recording's file: claiming its path, and starting again when another program truncates or deletes it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use tickmesh_sim::Tick;

use crate::frame::{self, HEAD_BYTES, Head, Kind, MAGIC, is_ended, read_up_to};
use crate::writer::QUEUE_BYTES;
use crate::{Error, FORMAT_VERSION, Header, Reader, private, system};

/// How long a pipe may be without a reader, or unread while the recorder waits for it.
pub(crate) const PIPE_PATIENCE: Duration = Duration::from_secs(5);

/// Opens a pipe or a device. Opening a FIFO blocks until it has a reader, so another thread does it.
pub(crate) fn open_stream(path: &Path) -> io::Result<File> {
    let ((sender, opened), path) = (channel(), path.to_owned());
    std::thread::Builder::new().spawn(move || _ = sender.send(File::options().write(true).open(path)))?;
    let no_reader = |_| io::Error::other(format!("it has had no reader for {} s", PIPE_PATIENCE.as_secs()));
    opened.recv_timeout(PIPE_PATIENCE).map_err(no_reader)?
}

/// Opens `path` empty. Also returns where the recording that was there has been moved to.
pub(crate) fn claim(path: &Path) -> Result<(File, Option<PathBuf>), Error> {
    let file = system::open_as_only_writer(path)?.ok_or(Error::InUse)?;
    if !MAGIC.starts_with(&read_up_to(&mut File::open(path)?, MAGIC.len())?) {
        return Err(Error::WouldDestroy);
    }
    if file.metadata()?.len() > 0 {
        let is_whole = is_ended(&mut File::open(path)?)?;
        let holds_nothing = is_whole && Reader::open(path).is_ok_and(|mut reader| reader.next().is_none());
        if !holds_nothing {
            let moved = move_aside(&path.canonicalize()?, if is_whole { "earlier" } else { "crashed" })?;
            return claim(path).map(|(file, _)| (file, Some(moved)));
        }
    }
    file.set_len(0)?;
    system::restrict(&file, path);
    private::sync_parent(path)?;
    Ok((file, None))
}

/// Renames `world.tmrec` to the first of `world.label-1.tmrec`, `world.label-2.tmrec` and so on that is free.
fn move_aside(path: &Path, label: &str) -> io::Result<PathBuf> {
    let name = |number: u32| {
        let renamed = path.with_extension(format!("{label}-{number}"));
        renamed.with_added_extension(path.extension().unwrap_or_default())
    };
    let free = (1..=u32::MAX).map(name).find(|name| name.symlink_metadata().is_err());
    let free = free.ok_or(io::ErrorKind::AlreadyExists)?;
    fs::rename(path, &free).map(|()| free)
}

/// A regular file that is flushed after each frame. If the file has been truncated or deleted, the recording
/// starts again at the same path, from its last checkpoint.
pub(crate) struct RecordingFile {
    path: PathBuf,
    file: File,
    length: u64,
    header: Header,
    /// What has been written since the last flush.
    frame: Vec<u8>,
    /// The frames from the last checkpoint on, unless its ticks have outgrown `replayable_limit`.
    replayable: Option<Vec<u8>>,
    replayable_limit: usize,
    /// Whether the file is lost, and a checkpoint must come before another can start.
    is_lost: bool,
    /// Takes the tick that each new file starts from.
    restarts: Sender<Tick>,
}

impl RecordingFile {
    pub fn new(path: &Path, file: File, header: Header, restarts: Sender<Tick>) -> Self {
        Self {
            path: path.to_owned(),
            file,
            length: 0,
            header,
            frame: Vec::new(),
            replayable: Some(Vec::new()),
            replayable_limit: QUEUE_BYTES,
            is_lost: false,
            restarts,
        }
    }

    fn remember(&mut self, head: Head, frame: &[u8]) {
        if head.kind == Kind::Checkpoint {
            (self.header.genesis.tick, self.replayable) = (head.tick, Some(Vec::new()));
            self.replayable_limit = frame.len() + QUEUE_BYTES;
        }
        self.replayable.take_if(|frames| frames.len() + frame.len() > self.replayable_limit);
        if let Some(frames) = &mut self.replayable {
            frames.extend_from_slice(frame);
        }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.length += bytes.len() as u64;
        let metadata = self.file.metadata()?;
        self.is_lost = metadata.len() < self.length || system::is_deleted(&self.file, &metadata)?;
        if self.is_lost {
            // Without these bytes, whatever is left is the start of a recording.
            self.file.set_len(metadata.len().saturating_sub(bytes.len() as u64))?;
        }
        self.file.sync_data()
    }

    fn restart(&mut self) -> io::Result<()> {
        let Some(frames) = &self.replayable else { return Ok(()) };
        let tick = self.header.genesis.tick;
        let header = frame::encode(Kind::Header, tick, &self.header.encode())?;
        let bytes = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &header, frames].concat();
        // `claim` takes the lock again, and reports it if this failed.
        let _ = self.file.unlock();
        (self.file, self.length) = (claim(&self.path).map_err(io::Error::other)?.0, 0);
        // A recorder that has gone has nobody to tell.
        let _ = self.restarts.send(tick);
        self.append(&bytes)
    }
}

impl Write for RecordingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.frame.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let frame = std::mem::take(&mut self.frame);
        // The first flush starts with the magic and the version, which are no frame's head.
        let head = frame.first_chunk::<HEAD_BYTES>().and_then(|head| Head::decode(head).ok());
        if let Some(head) = head {
            self.remember(head, &frame);
        }
        if !self.is_lost {
            self.append(&frame)?;
        }
        if self.is_lost {
            self.restart()?;
        }
        if self.is_lost && head.is_some_and(|head| head.kind == Kind::End) {
            return Err(io::Error::other(
                "the file was truncated or deleted, and no checkpoint has come since",
            ));
        }
        Ok(())
    }
}
