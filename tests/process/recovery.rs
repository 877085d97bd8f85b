//! A server with a state directory: killed, stopped, damaged and misused.

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};
use std::{fs, thread};

use tickmesh::{SavedWorld, read_state};
use tickmesh_arena::Arena;
use tickmesh_replay::{Entry, Reader, Segment};
use tickmesh_shard_workers::Cluster;
use tickmesh_sim::engine::{Role, WorldKey};
use tickmesh_sim::{EntityId, Random};

use crate::player::Player;
use crate::support::{Home, Process, count, until};

const WORLD: &str = "--workload battle --players 200 --max-clients 100 --state-dir state";
const BOTS: usize = 20;
const TICKS_PER_S: u64 = 60;

fn saved(home: &Home) -> SavedWorld<Arena> {
    read_state(&home.path("state")).unwrap().unwrap()
}

fn segments(home: &Home) -> Vec<Segment> {
    Segment::list(&home.path("state")).unwrap()
}

fn start_bots(home: &Home, server: SocketAddr) -> Process {
    home.start(&format!("loadgen --server {server} --players {BOTS} --first-client-id 100 --duration 100"))
}

fn await_owners(home: &Home, owners: usize) {
    until("the avatars to be saved", || (saved(home).owners.len() == owners).then_some(()));
}

#[track_caller]
fn kill(server: Process) {
    server.signal(libc::SIGKILL);
    let ran = server.finish();
    assert_eq!(ran.code, None, "{}", ran.stderr);
}

#[test]
fn fifty_kills_at_random_moments_each_lose_at_most_a_second_and_no_avatar() {
    let (home, mut random) = (Home::new(), Random::new(8));
    let (server, address) = home.serve(WORLD);
    let (bots, player) = (start_bots(&home, address), Player::join(&home, address, "--client-id 7"));
    await_owners(&home, BOTS + 1);
    kill(server);
    drop(bots);
    let (mut before, mut most_lost) = (saved(&home), 0);

    for round in 0..50 {
        // Close checkpoints put kills inside their writing. Far ones leave the promise to the log alone.
        let (checkpoint_every, least_ms) = if round % 16 == 1 { (10.0, 1_200) } else { (0.03, 0) };
        let workers = 1 + random.below(3);
        let flags = format!("{WORLD} --resume --workers {workers} --checkpoint-every {checkpoint_every}");
        let mut seen = before.tick();
        if round % 4 == 0 {
            let server = home.start(&format!("serve --listen 127.0.0.1:0 --duration 100 {flags}"));
            thread::sleep(Duration::from_micros(random.below(60_000).into()));
            kill(server);
        } else {
            let (mut server, address) = home.serve(&flags);
            let line = server.await_line("resumed ");
            assert!(
                line.contains(&format!("tick {} with hash {:016x}", before.tick(), before.hash())),
                "{line}"
            );
            let (_bots, mut back) =
                (start_bots(&home, address), Player::join(&home, address, "--client-id 7"));
            assert_eq!(back.client.avatar_id(), player.client.avatar_id(), "round {round}");
            let end = Instant::now() + Duration::from_millis((least_ms + random.below(100)).into());
            back.play_until("the kill", |_| Instant::now() >= end);
            kill(server);
            seen = back.client.mirror().unwrap().tick();
            assert!(seen > before.tick());
        }
        // Without warnings, every tick of the log gave the hash that the killed server had.
        let after = saved(&home);
        assert_eq!((&after.warnings[..], &after.owners), (&[][..], &before.owners), "round {round}");
        assert!(after.tick() >= before.tick() && segments(&home).len() <= 3, "round {round}");
        most_lost = most_lost.max(seen.since(after.tick()));
        before = after;
    }
    println!("at most {most_lost} ticks were lost");
    assert!(most_lost <= TICKS_PER_S, "{most_lost} ticks were lost");
}

#[test]
fn a_stop_keeps_the_avatars_for_their_players_on_any_number_of_workers() {
    let home = Home::new();
    let (server, address) = home.serve(&format!("{WORLD} --workers 2"));
    let _bots = start_bots(&home, address);
    await_owners(&home, BOTS);
    let first = server.stop().json(0);
    let stopped = saved(&home);
    assert_eq!((stopped.tick().0, stopped.owners.len()), (count(&first["ticks"]), BOTS));
    assert_eq!(format!("{:016x}", stopped.hash()), first["world_hash"]);

    let (server, address) =
        home.serve(&format!("{WORLD} --workers 5 --checkpoint-every 0.4 --record resumed.tmrec"));
    let _newcomer = Player::join(&home, address, "--client-id 7");
    home.play(address, BOTS as u64, "--first-client-id 100 --duration 0.5");
    let second = server.stop().json(0);
    assert_eq!(second["resumed_tick"], first["ticks"]);
    assert_eq!(["avatars_reclaimed", "joins"].map(|name| count(&second["counters"][name])), [BOTS as u64, 1]);

    assert_eq!(fs::read_dir(home.path("state")).unwrap().count(), 5, "a lock, and two segments");
    for file in segments(&home).into_iter().map(|it| it.recording).chain([home.path("resumed.tmrec")]) {
        let outcome = home.run(&format!("replay verify {} --workers 3 --json", file.display())).json(0);
        assert_eq!((&outcome["world_hash"], &outcome["cut_off"]), (&second["world_hash"], &false.into()));
    }
}

#[test]
fn an_avatar_whose_player_stays_away_leaves_after_the_grace() {
    let home = Home::new();
    let (server, address) = home.serve(WORLD);
    let (_bots, player) = (start_bots(&home, address), Player::join(&home, address, "--client-id 7"));
    await_owners(&home, BOTS + 1);
    kill(server);
    let killed = saved(&home).tick();

    let (server, address) = home.serve(&format!("{WORLD} --workers 3 --rejoin-grace 1"));
    await_owners(&home, 0);
    let emptied = saved(&home);
    assert!(emptied.tick() >= killed + TICKS_PER_S && emptied.warnings.is_empty());
    assert!(emptied.entities().all(|record| record.role == Role::Thing));
    assert_ne!(Player::join(&home, address, "--client-id 7").client.avatar_id(), player.client.avatar_id());
    assert_eq!(server.stop().json(0)["counters"]["avatars_abandoned"], BOTS + 1);

    assert_eq!(saved(&home).owners.len(), 1);
    let (server, address) = home.serve(&format!("{WORLD} --rejoin-grace 0"));
    let _player = Player::join(&home, address, "--client-id 8");
    server.stop().json(0);
    assert_eq!(saved(&home).owners, []);
}

/// A world with one player, killed once its second segment has several frames of ticks.
fn crashed_world() -> (Home, [Segment; 2]) {
    let home = stopped_world("");
    let stopped = saved(&home).tick();
    let (server, _) = home.serve(WORLD);
    until("three frames of ticks", || (saved(&home).tick() > stopped + 45).then_some(()));
    kill(server);
    let newest_first = segments(&home).try_into().unwrap();
    (home, newest_first)
}

#[test]
fn one_flipped_bit_anywhere_loses_no_tick_and_the_damaged_files_are_kept() {
    let (home, [newest, _]) = crashed_world();
    let whole = saved(&home);
    for file in [&newest.recording, &newest.sidecar] {
        let sound = fs::read(file).unwrap();
        // The end of a recording is dense with heads of frames.
        let places =
            (0..sound.len() - 1).filter(|at| at % 101 == 0 || (at + 400 > sound.len() && at % 3 == 0));
        for at in places {
            let mut damaged = sound.clone();
            damaged[at] ^= 1 << (at % 8);
            fs::write(file, damaged).unwrap();
            let mended = saved(&home);
            assert_eq!((mended.hash(), &mended.owners), (whole.hash(), &whole.owners), "{file:?} at {at}");
            assert!(!mended.warnings.is_empty(), "{file:?} at {at}");
        }
        if file == &newest.recording {
            fs::write(file, sound).unwrap();
        }
    }
    let damaged = fs::read(&newest.sidecar).unwrap();
    let ran = home.serve(WORLD).0.stop();
    assert_eq!(ran.json(0)["resumed_tick"], whole.tick().0);
    assert!(ran.stderr.contains("warning: state/segment-00000003.jsonl"), "{}", ran.stderr);
    assert_eq!(fs::read(home.path("state/before-00000004/segment-00000003.jsonl")).unwrap(), damaged);
}

#[test]
fn a_torn_last_frame_is_left_out_and_damage_before_synced_ticks_is_refused_until_they_are_discarded() {
    let (home, [newest, older]) = crashed_world();
    let (whole, sound) = (saved(&home).tick(), fs::read(&newest.recording).unwrap());
    let mut reader = Reader::open(&newest.recording).unwrap();
    let (start, _) = (reader.header().genesis.tick, reader.next());
    let first_ticks = reader.bytes() as usize;
    let spoil = |bytes: std::ops::Range<usize>| {
        let mut damaged = sound.clone();
        damaged[bytes].iter_mut().for_each(|byte| *byte = !*byte);
        fs::write(&newest.recording, damaged).unwrap();
    };
    spoil(sound.len() - 8..sound.len());
    assert!((start..whole).contains(&saved(&home).tick()));

    let refuses = |code, words: &[&str]| {
        let before = crate::upgrade::contents(&home.path("state"));
        home.run(&format!("serve --listen 127.0.0.1:0 --duration 1 {WORLD}")).refuses(code, words);
        assert_eq!(crate::upgrade::contents(&home.path("state")), before);
    };
    let remedy = format!("--discard-after {start}");
    for bytes in [0..sound.len(), first_ticks..first_ticks + 4, first_ticks + 30..first_ticks + 34] {
        spoil(bytes);
        refuses(2, &["00003.tmrec is damaged", &remedy]);
    }
    let ran = home.serve(&format!("{WORLD} {remedy}")).0.stop();
    assert_eq!(ran.json(0)["resumed_tick"], start.0);
    assert!(home.path("state/before-00000004").join(older.recording.file_name().unwrap()).exists());

    segments(&home).iter().for_each(|segment| fs::write(&segment.sidecar, "damaged").unwrap());
    refuses(1, &["no world can be restored", "00005.jsonl", "00004.jsonl"]);
}

#[test]
fn a_server_whose_writes_fail_for_thirty_seconds_stops() {
    let home = Home::new();
    fs::create_dir_all(home.path("state/segment-00000002.jsonl")).unwrap();
    let ran = home.serve(&format!("{WORLD} --checkpoint-every 0.1")).0.finish();
    assert!((29 * TICKS_PER_S..40 * TICKS_PER_S).contains(&count(&ran.json(1)["ticks"])), "{}", ran.stdout);
    assert!(ran.stderr.contains("the last ticks are not in state"), "{}", ran.stderr);
}

#[test]
fn a_directory_that_does_not_fit_is_refused_and_left_as_it_is() {
    let home = Home::new();
    let refuses = |flags: &str, code, words: &[&str]| {
        home.run(&format!("serve --listen 127.0.0.1:0 --duration 1 {flags}")).refuses(code, words);
    };
    refuses("--resume", 2, &["--resume needs --state-dir"]);
    refuses("--resume --state-dir state", 1, &["state holds no world"]);
    refuses("--resume --state-dir .", 1, &["holds no world"]);
    refuses("--game duel --mode rollback --state-dir state", 2, &["cannot keep rooms"]);
    home.write("file", "");
    refuses("--state-dir file", 1, &["cannot use the state directory file"]);

    let (server, _) = home.serve(&format!("{WORLD} --seed 5"));
    refuses(WORLD, 1, &["another server is using it"]);
    server.stop().json(0);
    let before = segments(&home);
    refuses(
        "--state-dir state",
        2,
        &["--workload battle --players 200, not --workload arena --players 1000"],
    );
    refuses(&format!("{WORLD} --seed 6"), 2, &["--seed 5, not --seed 6"]);
    refuses("--game market --state-dir state", 2, &["\"arena\", not \"market\""]);
    home.run("bench --io socket --players 2 --state-dir state").refuses(2, &["holds a world"]);
    let sidecar = fs::read_to_string(&before[0].sidecar).unwrap();
    fs::write(&before[0].sidecar, sidecar.replacen("\"version\":2", "\"version\":9", 1)).unwrap();
    refuses(WORLD, 2, &["has version 9"]);
    assert_eq!(segments(&home), before);
}

#[test]
fn a_failed_checkpoint_is_reported_and_the_next_mends_it() {
    let home = Home::new();
    let obstacle = home.path("state/segment-00000002.jsonl");
    fs::create_dir_all(&obstacle).unwrap();
    let (mut server, _) = home.serve(&format!("{WORLD} --checkpoint-every 0.1"));
    server.await_line("error: the world is not being saved in state");
    fs::remove_dir(obstacle).unwrap();
    server.await_line("being saved in state again");
    let summary = server.stop().json(0);
    assert!(count(&summary["ticks_unsaved"]) > 0, "{summary}");
    assert_eq!(saved(&home).tick().0, count(&summary["ticks"]));
}

#[test]
fn a_restart_keeps_the_recording_of_a_crash_and_a_whole_one() {
    let home = Home::new();
    let (server, _) = home.serve("--record world.tmrec");
    until("the header", || tickmesh_replay::read_header(home.path("world.tmrec")).ok());
    kill(server);
    let crashed = fs::read(home.path("world.tmrec")).unwrap();
    for is_after_crash in [true, false] {
        let ran = home.serve("--record world.tmrec").0.stop();
        assert_eq!(ran.stderr.contains("world.crashed-"), is_after_crash, "{}", ran.stderr);
    }
    assert_eq!(fs::read(home.path("world.crashed-1.tmrec")).unwrap(), crashed);
    let whole = fs::read(home.path("world.tmrec")).unwrap();
    let ran = home.serve("--record world.tmrec").0.stop();
    assert!(ran.stderr.contains("world.earlier-2.tmrec"), "{}", ran.stderr);
    assert_eq!(fs::read(home.path("world.earlier-2.tmrec")).unwrap(), whole);
}

#[test]
fn a_benchmark_measures_its_checkpoints() {
    let flags =
        "--workload town --players 10 --world-players 20 --warm-up 0.1 --duration 0.5 --checkpoint-every 0.1";
    let summary = Home::new().run(&format!("bench --io socket {flags} --state-dir state --json")).json(0);
    assert!(count(&summary["checkpoints"]) > 0 && summary["checkpoint_max_ms"].is_number(), "{summary}");
    assert_eq!((count(&summary["checkpoint_entities"]), count(&summary["ticks_unsaved"])), (110, 0));
}

/// No hash covers history. With one entity, though, equal worlds save equal bytes.
#[test]
fn history_that_was_written_ahead_is_that_of_the_checkpoints_tick() {
    let home = Home::new();
    let flags = "--workload field --players 1 --tick-hz 120 --checkpoint-every 0.2 --record world.tmrec";
    let (server, address) = home.serve(&format!("{flags} --max-rewind-ms 250 --state-dir state"));
    let _bot = home.start(&format!("loadgen --server {address} --players 1 --duration 100"));
    await_owners(&home, 1);
    let joined = saved(&home).tick();
    until("a history of moves", || (saved(&home).tick() > joined + 80).then_some(()));
    server.stop().json(0);

    let reader = Reader::open(home.path("world.tmrec")).unwrap();
    let genesis = reader.header().genesis.clone();
    let rules = genesis.rules::<Arena>().unwrap();
    let (mut world, mut most_parts) = (Cluster::new(&rules, &genesis, 1), 0);
    for entry in reader {
        match entry.unwrap() {
            Entry::Tick(entry) => world.step(entry.commands().map(Result::unwrap)).unwrap(),
            Entry::Checkpoint(checkpoint) => {
                let restored = Cluster::restore(&rules, &genesis, 1, checkpoint.tick, &checkpoint.parts());
                assert_eq!(restored.unwrap().save(), world.save(), "tick {}", checkpoint.tick);
                most_parts = most_parts.max(checkpoint.parts().len());
            }
        }
    }
    assert_eq!(most_parts, 12);
}

/// Runs a world until one player is saved in it, and stops it.
fn stopped_world(flags: &str) -> Home {
    let home = Home::new();
    let (server, address) = home.serve(&format!("{WORLD} {flags}"));
    let _player = Player::join(&home, address, "--client-id 7");
    await_owners(&home, 1);
    server.stop().json(0);
    home
}

#[test]
fn a_new_world_is_announced_with_its_absolute_path_and_a_resumed_one_is_not() {
    let home = Home::new();
    let [first, second] = [(); 2].map(|()| home.serve(WORLD).0.stop().stderr);
    let path = home.path("state").canonicalize().unwrap();
    assert!(first.contains(&format!("starting a new world in {}", path.display())), "{first}");
    assert!(!second.contains("new world"), "{second}");
}

#[test]
fn a_second_server_is_refused_though_the_lock_file_was_deleted() {
    let home = Home::new();
    let (_server, _) = home.serve(WORLD);
    fs::remove_file(home.path("state/lock")).unwrap();
    home.run(&format!("serve --listen 127.0.0.1:0 --duration 1 {WORLD}"))
        .refuses(1, &["another server is using it"]);
}

#[test]
fn a_server_of_the_release_which_locks_only_the_file_is_kept_out_and_keeps_others_out() {
    let home = Home::new();
    let lock = || fs::File::open(home.path("state/lock")).ok();
    let (server, _) = home.serve(&format!("{WORLD} --checkpoint-every 0.1"));
    assert!(lock().unwrap().try_lock().is_err());
    fs::remove_file(home.path("state/lock")).unwrap();
    until("the lock to be taken again", || lock()?.try_lock().err());
    server.stop().json(0);
    let held = lock().unwrap();
    held.lock().unwrap();
    home.run(&format!("serve --listen 127.0.0.1:0 --duration 1 {WORLD}"))
        .refuses(1, &["another server is using it"]);
}

#[test]
fn a_state_directory_that_is_deleted_under_a_server_is_made_again_when_it_stops() {
    let home = Home::new();
    let (mut server, address) = home.serve(&format!("{WORLD} --checkpoint-every 100"));
    let _player = Player::join(&home, address, "--client-id 7");
    await_owners(&home, 1);
    fs::remove_dir_all(home.path("state")).unwrap();
    server.await_line("has been deleted");
    let summary = server.stop().json(0);
    let saved = saved(&home);
    assert_eq!(format!("{:016x}", saved.hash()), summary["world_hash"]);
    assert_eq!(saved.owners.len(), 1);
}

#[test]
fn sidecars_without_their_recordings_are_refused_by_name() {
    let home = stopped_world("");
    let (whole, all) = (saved(&home), segments(&home));
    fs::remove_file(&all[0].recording).unwrap();
    home.run(&format!("serve --listen 127.0.0.1:0 --duration 1 {WORLD}"))
        .refuses(2, &["00002.tmrec is damaged or missing", &format!("--discard-after {}", whole.tick())]);

    fs::remove_file(&all[1].recording).unwrap();
    let missing = all[0].recording.file_name().unwrap().to_str().unwrap();
    home.run(&format!("serve --listen 127.0.0.1:0 --duration 1 {WORLD}"))
        .refuses(1, &["no world can be restored", missing]);
    assert!(all.iter().all(|segment| segment.sidecar.exists()));
}

#[test]
fn a_flipped_bit_in_the_newest_version_falls_back_to_the_segment_before_and_all_files_are_private() {
    let home = stopped_world("--record world.tmrec");
    let (whole, newest) = (saved(&home), segments(&home).remove(0));
    let flip = |path, at: usize, bit: usize| {
        let mut bytes = fs::read(path).unwrap();
        bytes[at + bit / 8] ^= 1 << (bit % 8);
        fs::write(path, bytes).unwrap();
    };
    let digit = fs::read_to_string(&newest.sidecar).unwrap().find("\"version\":").unwrap() + 10;
    for (file, at, bits) in [(&newest.recording, 8, 32), (&newest.sidecar, digit, 8)] {
        for bit in 0..bits {
            flip(file, at, bit);
            let fallback = saved(&home);
            assert_eq!((fallback.hash(), fallback.warnings.len()), (whole.hash(), 1), "{file:?}, bit {bit}");
            flip(file, at, bit);
        }
    }
    flip(&newest.recording, 8, 0);
    let ran = home.serve(WORLD).0.stop();
    assert_eq!(ran.json(0)["resumed_tick"], whole.tick().0);
    assert!(ran.stderr.contains("going on from the segment before it"), "{}", ran.stderr);

    let copies = Segment::list(&home.path(&format!("state/before-{:08}", newest.number + 1))).unwrap();
    assert_eq!(copies.len(), 2);
    let files = segments(&home).into_iter().chain(copies).flat_map(|it| [it.recording, it.sidecar]);
    for file in files.chain([home.path("world.tmrec")]) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
    }
}

#[test]
fn the_longest_rewind_may_grow_and_shrink_at_a_resume() {
    let home = stopped_world("--max-rewind-ms 100");
    for rewind in [400, 0] {
        let before = saved(&home);
        home.serve(&format!("{WORLD} --resume --max-rewind-ms {rewind}")).0.stop().json(0);
        let after = saved(&home);
        assert_eq!((after.genesis.max_rewind_ms, &after.owners), (rewind, &before.owners));
        let first = segments(&home).pop().unwrap().recording;
        assert_eq!(home.run(&format!("replay verify {} --json", first.display())).json(0)["verified"], true);
    }
}

#[test]
fn a_new_world_has_a_key_that_its_seed_and_ids_do_not_give_and_keeps_it() {
    let world = |flags: &str| {
        let (home, flags) = (Home::new(), format!("--workload town --players 20 --state-dir state {flags}"));
        home.serve(&flags).0.stop().json(0);
        let key = saved(&home).genesis.key.unwrap();
        home.serve(&flags).0.stop().json(0);
        let saved = saved(&home);
        assert_eq!(saved.genesis.key, Some(key));
        (key, saved.genesis.seed, saved.entities().map(|record| record.id).collect::<Vec<_>>())
    };
    let (key, seed, ids) = world("");
    assert_ne!(key, WorldKey::from_seed(seed));
    assert!(!ids.is_empty() && (0..1_000).all(|count| !ids.contains(&EntityId(0).child(count))));
    assert_eq!(world("--seed 5"), world("--seed 5"));
}
