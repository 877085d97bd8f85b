//! The files of a state directory, and its lock.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::{Error, private, system};

/// A killed server holds its lock until the kernel has taken it apart.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
const LOCK_FILE: &str = "lock";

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
    /// A sidecar that is newer than every recording, and has no draft, counts as a segment: its recording is lost.
    ///
    /// # Errors
    /// If the directory exists and cannot be read.
    pub fn list(directory: &Path) -> io::Result<Vec<Self>> {
        let files = files(directory)?;
        let newest = files.iter().filter(|(it, file)| it.recording == *file).map(|(it, _)| it.number).max();
        let counts = |(it, file): &(Self, PathBuf)| {
            let is_newer_sidecar = it.sidecar == *file && Some(it.number) > newest;
            it.recording == *file || (is_newer_sidecar && !it.draft().exists() && file.is_file())
        };
        let mut segments: Vec<_> = files.into_iter().filter(counts).map(|(it, _)| it).collect();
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

    /// Makes the draft and then the sidecar, so that no crash leaves what looks like a lost recording.
    pub(super) fn create(&self) -> io::Result<(File, File)> {
        private::create_file(&self.draft())?;
        // When appending, a write after a truncation leaves no hole, so the file's length shows the truncation.
        Ok((File::options().append(true).open(self.draft())?, private::create_file(&self.sidecar)?))
    }

    /// Deletes what [`Segment::create`] made, in the opposite order.
    pub(super) fn abandon(&self) {
        // The next attempt replaces a file that will not go.
        let _ = fs::remove_file(&self.sidecar);
        if !self.sidecar.is_file() {
            let _ = fs::remove_file(self.draft());
        }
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

/// Copies the segments in `directory` to a new directory at `parent/before-N`, whose name ends with `suffix`.
/// Returns its path. An earlier copy is never changed, and is used again if it holds the same.
///
/// # Errors
/// The system's refusal.
pub fn copy_segments(directory: &Path, parent: &Path, suffix: &str) -> io::Result<PathBuf> {
    let mut files = files(directory)?;
    files.retain(|(_, file)| file.is_file());
    let within = |copy: &Path, file: &Path| copy.join(file.file_name().unwrap_or_default());
    let holds_the_same = |copy: &Path| {
        let is_same = |file: &Path| Ok::<_, io::Error>(fs::read(file)? == fs::read(within(copy, file))?);
        files.iter().all(|(_, file)| is_same(file).unwrap_or(false))
    };
    let mut names =
        (next_number(directory)?..u64::MAX).map(|it| parent.join(format!("before-{it:08}{suffix}")));
    let copy = names.find(|copy| !copy.exists() || holds_the_same(copy)).ok_or(ErrorKind::AlreadyExists)?;
    if copy.exists() {
        return Ok(copy);
    }
    let draft = copy.with_added_extension("draft");
    private::create_directory(&draft)?;
    for (_, file) in &files {
        let mut target = private::create_file(&within(&draft, file))?;
        io::copy(&mut File::open(file)?, &mut target)?;
        target.sync_all()?;
    }
    private::sync_directory(&draft)?;
    fs::rename(draft, &copy)?;
    private::sync_directory(parent).map(|()| copy)
}

fn next_number(directory: &Path) -> io::Result<u64> {
    Ok(Segment::list(directory)?.first().map_or(0, |segment| segment.number) + 1)
}

fn lock(file: File) -> Result<File, Error> {
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            // Windows and some network file systems lock only files.
            Err(TryLockError::Error(_)) if file.metadata()?.is_dir() => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) if began.elapsed() > LOCK_PATIENCE => return Err(Error::Locked),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PATIENCE / 100),
        }
    }
}

fn lock_file_in(directory: &Path) -> Result<File, Error> {
    lock(system::open(File::options().write(true), &directory.join(LOCK_FILE))?)
}

/// Whether `path` still names the open `file`.
fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    match system::is_at(file, path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        outcome => outcome,
    }
}

/// A state directory that this process alone may write to, until the value is dropped.
#[derive(Debug)]
pub struct StateDirectory {
    path: PathBuf,
    /// A lock on the directory itself, which deleting a file cannot undo.
    directory: File,
    /// The lock that other hosts see on a network file system, and the only one that release 0.1.0 takes.
    lock_file: File,
}

impl StateDirectory {
    /// Locks the directory at `path`. A missing one is made, for this user only.
    ///
    /// # Errors
    /// [`Error::Locked`], or the system's refusal.
    pub fn lock(path: &Path) -> Result<Self, Error> {
        private::create_directory(path)?;
        Ok(Self {
            path: path.to_owned(),
            directory: lock(system::open_directory(path)?)?,
            lock_file: lock_file_in(path)?,
        })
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
        copy_segments(&self.path, &self.path, "")
    }

    /// The segment to write next. If the directory or its lock file has been deleted, it is first made again.
    pub(super) fn next_segment(&mut self) -> io::Result<Segment> {
        if !is_at(&self.directory, &self.path)? {
            let replacement = Self::lock(&self.path).map_err(io::Error::other)?;
            // These segments may be another world's, and pruning would delete them.
            if !Segment::list(&self.path)?.is_empty() {
                replacement.keep_copy()?;
            }
            *self = replacement;
        } else if !is_at(&self.lock_file, &self.path.join(LOCK_FILE))? {
            self.lock_file = lock_file_in(&self.path).map_err(io::Error::other)?;
        }
        Ok(Segment::new(&self.path, next_number(&self.path)?))
    }

    /// Makes the names of its files last through a power cut.
    pub(super) fn sync(&self) -> io::Result<()> {
        private::sync_directory(&self.path)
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
