use std::io::{self, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::{fs, iter, thread};

use proptest::prelude::*;
use tickmesh_sim::Tick;
use tickmesh_sim::engine::{Genesis, WorldKey};

use super::game::{self, Walk};
use super::read_all;
use crate::{Ending, Entry, Error, Header, Recorder, read_header};

/// A disk of `room` bytes that hands each write to the test, and waits for it once `backlog` writes are unread.
struct Disk {
    room: usize,
    written: SyncSender<Vec<u8>>,
}

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(self.room);
        self.room -= taken;
        self.written.send(bytes[..taken].to_vec()).map_err(io::Error::other)?;
        if taken == 0 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(taken) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn recorder_on_disk(room: usize, backlog: usize) -> (Recorder, Receiver<Vec<u8>>) {
    let (written, writes) = sync_channel(backlog);
    let header = Header::new::<Walk>(&game::genesis(), "test");
    (Recorder::spawn(Disk { room, written }, header).unwrap(), writes)
}

fn contents(writes: &Receiver<Vec<u8>>) -> (Vec<Entry>, Ending) {
    read_all(&writes.iter().flatten().collect::<Vec<_>>()).unwrap()
}

fn record_ticks(recorder: &mut Recorder, count: u64, commands: &[u8]) {
    (1..=count).for_each(|number| recorder.record_tick(Tick(100 + number), number, iter::once(commands)));
}

#[test]
fn a_finished_recording_says_what_it_holds_and_reads_back_with_its_header() {
    let folder = tempfile::TempDir::new().unwrap();
    let file = folder.path().join("walk.tmrec");
    fs::write(&file, [super::golden::GOLDEN, &[1; 9_000]].concat()).unwrap();
    let summary = game::record(&file);
    let bytes = fs::read(&file).unwrap();
    assert_eq!((summary.ticks, summary.bytes), (game::TICKS, bytes.len() as u64));
    assert_eq!(read_all(&bytes).unwrap().1, Ending::Whole);
    assert_eq!(read_header(&file).unwrap(), Header::new::<Walk>(&game::genesis(), "0.1.0"));
}

#[test]
fn a_header_keeps_the_worlds_key() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let genesis = Genesis { key: Some(WorldKey::from_bytes(*b"sixteen bytes!!!")), ..game::genesis() };
    Recorder::create::<Walk>(&file, &genesis, "").unwrap().finish().unwrap();
    let header = read_header(&file).unwrap();
    assert_eq!((header.genesis, header.format_version), (genesis, 2));
}

#[test]
fn a_recording_that_is_cut_short_under_its_writer_keeps_what_is_left_and_starts_again() {
    let folder = tempfile::TempDir::new().unwrap();
    let path = folder.path().join("walk.tmrec");
    let mut recorder = Recorder::create::<Walk>(&path, &game::genesis(), "").unwrap();
    record_ticks(&mut recorder, 3, b"");
    recorder.record_checkpoint(Tick(103), iter::once(&b"part"[..]));
    let entries =
        |path: &std::path::Path| read_all(&fs::read(path).unwrap()).map_or(0, |(entries, _)| entries.len());
    let is_written = (0..60_000).any(|_| {
        thread::sleep(std::time::Duration::from_millis(1));
        entries(&path) == 4
    });
    assert!(is_written);
    let file = fs::File::options().write(true).open(&path).unwrap();
    file.set_len(file.metadata().unwrap().len() - 1).unwrap();
    recorder.record_tick(Tick(104), 0, iter::empty());
    recorder.finish().unwrap();
    assert_eq!(read_header(&path).unwrap().genesis.tick, Tick(103));
    assert_eq!([entries(&path), entries(&folder.path().join("walk.crashed-1.tmrec"))], [2, 3]);
}

#[test]
fn a_file_that_is_no_recording_is_left_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "key").unwrap();
    assert!(matches!(Recorder::create::<Walk>(&file, &game::genesis(), ""), Err(Error::WouldDestroy)));
    assert_eq!(fs::read(&file).unwrap(), b"key");
}

#[test]
fn two_recorders_cannot_share_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let first = Recorder::create::<Walk>(&file, &game::genesis(), "").unwrap();
    assert!(matches!(Recorder::create::<Walk>(&file, &game::genesis(), ""), Err(Error::InUse)));
    assert_eq!(first.finish().unwrap().bytes, fs::read(&file).unwrap().len() as u64);
}

#[test]
fn a_tick_reaches_the_file_though_nothing_follows_it() {
    let (mut recorder, writes) = recorder_on_disk(usize::MAX, 16);
    record_ticks(&mut recorder, 1, b"");
    let preamble_header_and_ticks: Vec<_> = writes.iter().take(3).flatten().collect();
    assert_eq!(read_all(&preamble_header_and_ticks).unwrap().0.len(), 1);
}

#[test]
fn a_dropped_recorder_writes_what_it_holds_and_no_end() {
    let (mut recorder, writes) = recorder_on_disk(usize::MAX, 16);
    record_ticks(&mut recorder, 5, b"abc");
    drop(recorder);
    let (entries, ending) = contents(&writes);
    assert_eq!((entries.len(), ending), (5, Ending::CutOff));
}

#[test]
fn a_disk_that_fills_stops_the_recording_and_keeps_its_whole_frames() {
    let (recorder, writes) = recorder_on_disk(1_000, 1_000);
    let mut recorder = recorder.patient();
    for tick in (101..200).map(Tick) {
        recorder.record_tick(tick, 0, iter::empty());
        recorder.record_checkpoint(tick, iter::once(&b"part"[..]));
    }
    let (entries, ending) = contents(&writes);
    assert!(entries.len() > 10 && ending == Ending::CutOff);
    assert_eq!(recorder.failure().unwrap(), "cannot write: no storage space");
    assert!(matches!(recorder.finish(), Err(Error::Stopped(_))));
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_device_is_named_as_the_cause() {
    let mut recorder = Recorder::create::<Walk>("/dev/full", &game::genesis(), "").unwrap();
    record_ticks(&mut recorder, 3, b"");
    let error = recorder.finish().unwrap_err().to_string();
    assert!(error.contains("No space left on device"), "{error}");
}

#[test]
fn a_stalled_disk_stops_the_recording_and_not_the_caller() {
    let (mut recorder, writes) = recorder_on_disk(usize::MAX, 0);
    record_ticks(&mut recorder, 100, &vec![0; 1 << 20]);
    assert_eq!(recorder.failure().unwrap(), "the disk is too slow: the queue was full at tick 165");
    let (entries, ending) = contents(&writes);
    assert_eq!((entries.len(), ending), (64, Ending::CutOff));
}

#[test]
fn a_patient_recorder_outwaits_a_full_queue() {
    let (recorder, writes) = recorder_on_disk(usize::MAX, 0);
    let mut recorder = recorder.patient();
    record_ticks(&mut recorder, 64, &vec![0; 1 << 20]);
    let disk = thread::spawn(move || contents(&writes));
    (165..=200).for_each(|tick| recorder.record_tick(Tick(tick), 0, iter::once(&vec![0; 1 << 20][..])));
    assert_eq!(recorder.finish().unwrap().ticks, 100);
    let (entries, ending) = disk.join().unwrap();
    assert_eq!((entries.len(), ending), (100, Ending::Whole));
}

#[test]
fn a_skipped_tick_stops_the_recording() {
    let (mut recorder, writes) = recorder_on_disk(usize::MAX, 16);
    [101, 103, 102].into_iter().for_each(|tick| recorder.record_tick(Tick(tick), 0, iter::empty()));
    assert_eq!(recorder.failure().unwrap(), "it was given tick 103 in place of 102");
    assert_eq!(contents(&writes).0.len(), 1);
}

proptest! {
    #[test]
    fn what_is_recorded_is_read_back(
        ticks in prop::collection::vec(
            (any::<u64>(), prop::collection::vec(any::<Vec<u8>>(), 1..4), prop::bool::weighted(0.2)),
            0..20,
        ),
    ) {
        let (mut recorder, writes) = recorder_on_disk(usize::MAX, 100);
        recorder = recorder.patient();
        for (tick, (hash, pieces, saves)) in (101..).map(Tick).zip(&ticks) {
            recorder.record_tick(tick, *hash, pieces.iter().map(Vec::as_slice));
            if *saves {
                recorder.record_checkpoint(tick, pieces.iter().map(Vec::as_slice));
            }
        }
        prop_assert_eq!(recorder.finish().unwrap().ticks, ticks.len() as u64);
        let mut entries = contents(&writes).0.into_iter();
        for (tick, (hash, pieces, saves)) in (101..).map(Tick).zip(&ticks) {
            let Some(Entry::Tick(entry)) = entries.next() else { panic!("expected tick {tick}") };
            prop_assert_eq!((entry.tick, entry.hash, entry.command_bytes()), (tick, *hash, &pieces.concat()[..]));
            if *saves {
                let Some(Entry::Checkpoint(saved)) = entries.next() else { panic!("expected a checkpoint") };
                prop_assert!(saved.tick == tick && saved.parts() == *pieces);
            }
        }
        prop_assert!(entries.next().is_none());
    }
}
