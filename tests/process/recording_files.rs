//! A server's recording, when another program takes the file away or does not read it.

use std::fs::{self, File};
use std::process::Command;

use tickmesh_replay::{Entry, Reader};

use crate::support::{Home, count, until};

fn home_with_fifo() -> Home {
    let home = Home::new();
    assert!(Command::new("mkfifo").arg(home.path("pipe")).status().unwrap().success());
    home
}

#[test]
fn a_recording_that_is_copied_and_truncated_or_deleted_goes_on_in_a_sound_file() {
    for (checkpoint_every, is_deleted) in [(0.2, false), (100.0, false), (0.2, true)] {
        let home = Home::new();
        let path = home.path("world.tmrec");
        let flags = format!("--players 20 --record world.tmrec --checkpoint-every {checkpoint_every}");
        let (mut server, _) = home.serve(&flags);
        let is_late = |entry| matches!(entry, Ok(Entry::Tick(entry)) if entry.tick.0 > 30);
        until("some ticks", || Reader::open(&path).ok()?.any(is_late).then_some(()));
        fs::copy(&path, home.path("copy.tmrec")).unwrap();
        if is_deleted { fs::remove_file(&path) } else { File::create(&path).map(drop) }.unwrap();
        server.await_line("world.tmrec was truncated or deleted");
        let summary = server.stop().json(0);
        let replay = home.run("replay verify world.tmrec --json").json(0);
        assert_eq!((&replay["world_hash"], &replay["cut_off"]), (&summary["world_hash"], &false.into()));
        assert_eq!(count(&replay["ticks"]) == count(&summary["ticks"]), checkpoint_every > 1.0);
        home.run("replay verify copy.tmrec --json").json(0);
    }
}

#[test]
fn a_fifo_without_a_reader_fails_the_start_by_name() {
    home_with_fifo()
        .run("serve --listen 127.0.0.1:0 --players 20 --duration 1 --record pipe")
        .refuses(1, &["cannot record to pipe", "no reader"]);
}

#[test]
fn a_fifo_that_is_not_read_does_not_keep_the_server_from_stopping() {
    let home = home_with_fifo();
    // Opening both ends does not block.
    let _unread = File::options().read(true).write(true).open(home.path("pipe")).unwrap();
    let (mut server, _) = home.serve("--workload town --players 200 --checkpoint-every 0.05 --record pipe");
    server.await_line("the recording has stopped");
    let ran = server.stop();
    assert_eq!(ran.code, Some(1), "{}", ran.stderr);
    assert!(ran.stderr.contains("the recording stopped early: pipe: "), "{}", ran.stderr);
}
