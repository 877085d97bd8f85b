//! Making files and directories that only this user can read, and whose names last through a power cut.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::system;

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
    system::create_directories(path)?;
    missing.into_iter().try_for_each(sync_parent)
}

/// Opens an empty file at `path` for writing, in place of any that is there.
///
/// # Errors
/// The system's refusal.
pub fn create_file(path: &Path) -> io::Result<File> {
    system::open(File::options().write(true).truncate(true), path)
        .inspect(|file| system::restrict(file, path))
}

/// Opens a new file at `path` for writing.
///
/// # Errors
/// If there is one already, or the system's refusal.
pub fn create_new_file(path: &Path) -> io::Result<File> {
    system::create_new(path)
}

pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    match fs::canonicalize(path)?.parent().map_or(Ok(()), sync_directory) {
        // A parent that this user may write in and not read cannot be opened to be synced.
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput) => Ok(()),
        outcome => outcome,
    }
}

/// Makes the names in the directory at `path` last through a power cut.
///
/// # Errors
/// The system's refusal.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    #[cfg(test)]
    SYNCED.with_borrow_mut(|synced| synced.push(path.to_owned()));
    system::sync_directory(path)
}
