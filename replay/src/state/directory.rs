//! The files of a state directory, and its lock.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::Error;

/// A killed server holds its lock until the kernel has taken it apart.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// One recording of a state directory, with its sidecar.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Later segments have higher numbers.
    pub number: u64,
    /// The recording. Once it is there, so are its checkpoint and its sidecar.
    pub recording: PathBuf,
    /// The [`Sidecar`](crate::Sidecar).
    pub sidecar: PathBuf,
}

impl Segment {
    /// The segments in `directory`, the newest first. It locks and changes nothing.
    ///
    /// # Errors
    /// If the directory exists and cannot be read.
    pub fn list(directory: &Path) -> io::Result<Vec<Self>> {
        let files = files(directory)?.into_iter();
        let mut segments: Vec<_> =
            files.filter(|(it, file)| it.recording == *file).map(|(it, _)| it).collect();
        segments.sort_by_key(|segment| std::cmp::Reverse(segment.number));
        Ok(segments)
    }

    fn new(directory: &Path, number: u64) -> Self {
        let file = |extension| directory.join(format!("segment-{number:08}.{extension}"));
        Self { number, recording: file("tmrec"), sidecar: file("jsonl") }
    }

    /// Where the recording is until its checkpoint is on the disk.
    pub(super) fn draft(&self) -> PathBuf {
        self.recording.with_extension("draft")
    }
}

/// Each file that belongs to a segment. Any other is not ours to touch.
fn files(directory: &Path) -> io::Result<Vec<(Segment, PathBuf)>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let identify = |file: PathBuf| {
        let number = file.file_stem()?.to_str()?.strip_prefix("segment-")?.parse().ok();
        let segment = Segment::new(directory, number.filter(|&number| number < 1 << 63)?);
        [&segment.recording, &segment.sidecar, &segment.draft()].contains(&&file).then_some((segment, file))
    };
    Ok(entries.iter().filter_map(|entry| identify(entry.path())).collect())
}

/// A state directory that this process alone may write to, until the value is dropped.
#[derive(Debug)]
pub struct StateDirectory {
    path: PathBuf,
    _lock: File,
}

impl StateDirectory {
    /// Locks the directory at `path`. A missing one is made, for this user only.
    ///
    /// # Errors
    /// [`Error::Locked`], or the system's refusal.
    pub fn lock(path: &Path) -> Result<Self, Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let lock = File::options().write(true).create(true).truncate(false).open(path.join("lock"))?;
        let began = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path: path.to_owned(), _lock: lock }),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) if began.elapsed() > LOCK_PATIENCE => {
                    return Err(Error::Locked);
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PATIENCE / 100),
            }
        }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Copies the segments into a directory inside this one, which is never pruned. Returns its path.
    ///
    /// # Errors
    /// The system's refusal.
    pub fn keep_copy(&self) -> io::Result<PathBuf> {
        let copy = self.path.join(format!("before-{:08}", self.next_segment()?.number));
        fs::create_dir_all(&copy)?;
        for (_, file) in files(&self.path)? {
            let target = copy.join(file.file_name().unwrap_or_default());
            fs::copy(&file, &target)?;
            File::open(target)?.sync_all()?;
        }
        File::open(&copy)?.sync_all().map(|()| copy)
    }

    pub(super) fn next_segment(&self) -> io::Result<Segment> {
        let newest = Segment::list(&self.path)?.first().map_or(0, |segment| segment.number);
        Ok(Segment::new(&self.path, newest + 1))
    }

    /// Makes the names of its files last through a power cut.
    pub(super) fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }

    /// Deletes every segment but the `kept`, and what a crash has left half made.
    pub(super) fn prune(&self, kept: [Option<u64>; 2]) -> io::Result<()> {
        let mut files = files(&self.path)?;
        files.retain(|(segment, _)| !kept.contains(&Some(segment.number)));
        // No recording is ever without its sidecar.
        files.sort_by_key(|(segment, file)| segment.sidecar == *file);
        files.into_iter().try_for_each(|(_, file)| fs::remove_file(file))
    }
}
