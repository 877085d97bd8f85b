use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::game::{self, Walk};
use crate::private::SYNCED;
use crate::{Journal, Recorder, Segment, StateDirectory};

fn start_and_stop(directory: StateDirectory) {
    Journal::start::<Walk>(directory, &game::genesis(), "", Default::default(), None)
        .unwrap()
        .finish()
        .unwrap();
}

#[test]
fn the_parents_of_a_new_directory_and_of_a_new_recording_are_synced() {
    let folder = TempDir::new().unwrap();
    let top = folder.path().canonicalize().unwrap();
    StateDirectory::lock(&top.join("a/b")).unwrap();
    assert_eq!(SYNCED.take(), [top.join("a"), top.clone()]);
    Recorder::create::<Walk>(top.join("walk.tmrec"), &game::genesis(), "").unwrap();
    assert_eq!(SYNCED.take(), [top]);
}

#[test]
fn a_copy_never_replaces_another_and_is_not_made_twice() {
    let folder = TempDir::new().unwrap();
    start_and_stop(StateDirectory::lock(folder.path()).unwrap());
    let directory = StateDirectory::lock(folder.path()).unwrap();
    let sidecar = |directory: &Path| Segment::list(directory).unwrap().remove(0).sidecar;
    let (first, saved) = (directory.keep_copy().unwrap(), fs::read(sidecar(folder.path())).unwrap());
    assert_eq!(directory.keep_copy().unwrap(), first);
    fs::write(sidecar(folder.path()), "other").unwrap();
    let copies = [first, directory.keep_copy().unwrap()].map(|copy| fs::read(sidecar(&copy)).unwrap());
    assert_eq!(copies, [saved, b"other".to_vec()]);
}

#[test]
fn a_world_that_was_put_in_place_of_a_locked_directory_is_copied_before_it_is_pruned() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("state");
    let deleted = StateDirectory::lock(&path).unwrap();
    fs::remove_dir_all(&path).unwrap();
    start_and_stop(StateDirectory::lock(&path).unwrap());
    let other = fs::read(path.join("segment-00000001.tmrec")).unwrap();
    start_and_stop(deleted);
    assert_eq!(fs::read(path.join("before-00000002/segment-00000001.tmrec")).unwrap(), other);
}

#[test]
fn a_segment_that_a_crash_left_half_made_is_not_a_lost_one() {
    let folder = TempDir::new().unwrap();
    start_and_stop(StateDirectory::lock(folder.path()).unwrap());
    let recording = folder.path().join("segment-00000001.tmrec");
    fs::rename(&recording, recording.with_extension("draft")).unwrap();
    assert_eq!(Segment::list(folder.path()).unwrap(), []);
    fs::remove_file(recording.with_extension("draft")).unwrap();
    assert_eq!(Segment::list(folder.path()).unwrap()[0].recording, recording);
}
