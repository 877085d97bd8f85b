//! Making files and directories that only this user can read, and whose names last through a power cut.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

const FILE_MODE: u32 = 0o600;

#[cfg(test)]
thread_local! {
    /// The directories that this thread has synced. No test can cut the power.
    pub(crate) static SYNCED: std::cell::RefCell<Vec<std::path::PathBuf>> = Default::default();
}

/// Makes the directory at `path`, and those above it that are missing.
///
/// # Errors
/// The system's refusal.
pub fn create_directory(path: &Path) -> io::Result<()> {
    let missing: Vec<_> =
        path.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists()).collect();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    missing.into_iter().try_for_each(sync_parent)
}

/// Opens an empty file at `path` for writing, in place of any that is there.
///
/// # Errors
/// The system's refusal.
pub fn create_file(path: &Path) -> io::Result<File> {
    options().write(true).truncate(true).open(path).inspect(restrict)
}

pub(crate) fn options() -> OpenOptions {
    let mut options = File::options();
    options.create(true).mode(FILE_MODE);
    options
}

/// Makes a file private that existed before it was opened.
pub(crate) fn restrict(file: &File) {
    // Another user's file, or one on a file system without modes, keeps the mode that its owner chose.
    let _ = file.set_permissions(Permissions::from_mode(FILE_MODE));
}

pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    match fs::canonicalize(path)?.parent().map_or(Ok(()), sync_directory) {
        // A parent that this user may write in and not read cannot be opened to be synced.
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput) => Ok(()),
        outcome => outcome,
    }
}

pub(crate) fn sync_directory(path: &Path) -> io::Result<()> {
    #[cfg(test)]
    SYNCED.with_borrow_mut(|synced| synced.push(path.to_owned()));
    File::open(path)?.sync_all()
}
