//! Files on Windows: private by their access control list, and kept from other writers by their share mode.

#[path = "windows/acl.rs"]
mod acl;

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;

use winapi_util::file::information;
use windows_sys::Win32::Foundation::{ERROR_SHARING_VIOLATION, GENERIC_WRITE};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_BACKUP_SEMANTICS, FILE_SHARE_DELETE, FILE_SHARE_READ, READ_CONTROL, WRITE_DAC,
};

/// Makes the missing directories of `path`, each private.
pub fn create_directories(path: &Path) -> io::Result<()> {
    let missing: Vec<_> =
        path.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists()).collect();
    fs::create_dir_all(path)?;
    missing.into_iter().rev().try_for_each(|it| acl::make_private(&open_entry(it, READ_CONTROL | WRITE_DAC)?))
}

/// Opens a private file for writing, and fails if there is one.
pub fn create_new(path: &Path) -> io::Result<File> {
    // A new file has its folder's list. With no sharing, nobody can open it before it has its own.
    let access = GENERIC_WRITE | READ_CONTROL | WRITE_DAC;
    let file = File::options().write(true).create_new(true).access_mode(access).share_mode(0).open(path)?;
    let outcome = acl::make_private(&file);
    drop(file);
    outcome.inspect_err(|_| _ = fs::remove_file(path))?;
    File::options().write(true).open(path)
}

/// Opens the file at `path`. A missing one is made, and is private.
pub fn open(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    match create_new(path).map(drop) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => options.open(path),
    }
}

/// The same, or `None` if another writer has the file. Readers can still open it, which a lock would prevent.
pub fn open_as_only_writer(path: &Path) -> io::Result<Option<File>> {
    match open(File::options().write(true).share_mode(FILE_SHARE_READ | FILE_SHARE_DELETE), path) {
        Err(error) if error.raw_os_error() == Some(ERROR_SHARING_VIOLATION as i32) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Makes a file private that existed before it was opened.
pub fn restrict(_file: &File, path: &Path) {
    // Another user's file keeps the list that its owner chose.
    let _ = open_entry(path, READ_CONTROL | WRITE_DAC).and_then(|file| acl::make_private(&file));
}

/// Opens a file or a directory.
fn open_entry(path: &Path, access: u32) -> io::Result<File> {
    File::options().access_mode(access).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

pub fn open_directory(path: &Path) -> io::Result<File> {
    open_entry(path, 0)
}

pub fn sync_directory(path: &Path) -> io::Result<()> {
    // NTFS can flush a directory, and other file systems refuse.
    let _ = open_entry(path, GENERIC_WRITE).and_then(|directory| directory.sync_all());
    Ok(())
}

pub fn is_deleted(file: &File, _metadata: &Metadata) -> io::Result<bool> {
    Ok(information(file)?.number_of_links() == 0)
}

/// Whether `path` names the open `file`.
pub fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let identity = |file: &File| information(file).map(|it| (it.volume_serial_number(), it.file_index()));
    Ok(identity(file)? == identity(&open_entry(path, 0)?)?)
}
