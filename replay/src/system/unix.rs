//! Files on Linux and macOS: private by their mode, and locked by `flock`.

use std::fs::{DirBuilder, File, Metadata, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

const FILE_MODE: u32 = 0o600;

/// Makes the missing directories of `path`, each private.
pub fn create_directories(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a private file for writing, and fails if there is one.
pub fn create_new(path: &Path) -> io::Result<File> {
    open(File::options().write(true).create_new(true), path)
}

/// Opens the file at `path`. A missing one is made, and is private.
pub fn open(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    options.create(true).mode(FILE_MODE).open(path)
}

/// The same, or `None` if another writer has the file. Readers can still open it.
pub fn open_as_only_writer(path: &Path) -> io::Result<Option<File>> {
    // When appending, a write after a truncation leaves no hole, so the file's length shows the truncation.
    let file = open(File::options().append(true), path)?;
    // A file system without locks is no reason not to write.
    Ok((!matches!(file.try_lock(), Err(TryLockError::WouldBlock))).then_some(file))
}

/// Makes a file private that existed before it was opened.
pub fn restrict(file: &File, _path: &Path) {
    // Another user's file, or one on a file system without modes, keeps the mode that its owner chose.
    let _ = file.set_permissions(Permissions::from_mode(FILE_MODE));
}

pub fn open_directory(path: &Path) -> io::Result<File> {
    File::open(path)
}

pub fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub fn is_deleted(_file: &File, metadata: &Metadata) -> io::Result<bool> {
    Ok(metadata.nlink() == 0)
}

/// Whether `path` names the open `file`.
pub fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let (held, found) = (file.metadata()?, path.metadata()?);
    Ok((found.dev(), found.ino()) == (held.dev(), held.ino()))
}
