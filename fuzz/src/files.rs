//! Recordings, checkpoints and a state directory's sidecars, with their checksums mended.

use std::io::Write;

use tempfile::{NamedTempFile, TempDir};
use tickmesh_client::Client;
use tickmesh_replay::{Ending, Entry, Journal, Reader, Recorder, Segment, Sidecar, StateDirectory};
use tickmesh_shard_workers::{Cluster, Parts};
use tickmesh_sim::engine::Upgrade;
use tickmesh_sim::{Game, Tick};

use crate::session::Scene;
use crate::{host, tape};

const PREAMBLE_BYTES: usize = 12;
const HEAD_BYTES: usize = 25;
/// A larger world is sound, and rightly takes memory.
const MOST_PLAYERS: u32 = 64;
const WORKERS: usize = 3;

/// A short recording of two players.
fn record<G: Game>() -> Vec<u8> {
    let folder = TempDir::new().expect("there is a folder for temporary files");
    let path = folder.path().join("seed.tmrec");
    let mut recorder =
        Recorder::create::<G>(&path, &host::genesis::<G>(), "fuzz").expect("it can be written").patient();
    let mut scene = Scene::<G, Client<G>>::new(|settings| settings.journal = Some(12));
    // The ticks of the handshake had no commands, and the hashes are not checked.
    let mut recorded = Tick(0);
    for _ in 0..40 {
        scene.play(|reports| {
            while recorded + 1 < reports[0].tick {
                recorded = recorded + 1;
                recorder.record_tick(recorded, 0, std::iter::empty());
            }
            recorded = reports[0].tick;
            recorder.record_tick(recorded, 0, reports.iter().map(|report| report.commands.bytes()));
            if reports[0].checkpoint.is_some() {
                recorder.record_checkpoint(
                    recorded,
                    reports.iter().flat_map(|it| &it.checkpoint).flat_map(Parts::iter),
                );
            }
        });
    }
    recorder.finish().expect("it can be written");
    std::fs::read(path).expect("it was just written")
}

fn entries<G: Game>() -> Vec<Entry> {
    Reader::new(&record::<G>()[..]).and_then(Iterator::collect).expect("it was just written")
}

/// A record is a frame: its kind as the lead byte, then its tick and its body before compression.
pub fn recordings<G: Game>() -> Vec<Vec<u8>> {
    let (file, mut tape) = (record::<G>(), Vec::new());
    tape::push(&mut tape, 0, &file[..PREAMBLE_BYTES]);
    let mut rest = &file[PREAMBLE_BYTES..];
    while let Some((head, after)) = rest.split_first_chunk::<HEAD_BYTES>() {
        let stored;
        (stored, rest) = after.split_at(u32::from_le_bytes([head[9], head[10], head[11], head[12]]) as usize);
        let plain = zstd::decode_all(stored).expect("it was just written");
        tape::push(&mut tape, head[0], &[&head[1..9], &plain].concat());
    }
    vec![tape]
}

/// A record with a lead of zero goes in as it is. With the high bit set, the body claims to be compressed already.
fn assemble(input: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    for (lead, record) in tape::records(input).take(16) {
        let Some((tick, body)) = record.split_first_chunk::<8>().filter(|_| lead != 0) else {
            file.extend(record);
            continue;
        };
        let (stored, plain_bytes) = match lead & 0x80 {
            0 => (zstd::bulk::compress(body, 1).expect("there is memory"), body.len() as u32),
            _ => (body.to_vec(), 1 << (2 * (lead >> 3 & 0xf))),
        };
        let lengths = [stored.len() as u32, plain_bytes, crc32fast::hash(&stored)].map(u32::to_le_bytes);
        let head = [&[lead & 7][..], tick, lengths.as_flattened()].concat();
        file.extend([&head[..], &crc32fast::hash(&head).to_le_bytes(), &stored].concat());
    }
    file
}

pub fn replay<G: Game>(input: &[u8]) -> bool {
    let file = assemble(input);
    let Ok(mut reader) = Reader::new(&file[..]) else { return false };
    let genesis = reader.header().genesis.clone();
    if reader.header().check::<G>().is_err() || genesis.setup.players > MOST_PLAYERS {
        return false;
    }
    let Ok(rules) = genesis.rules::<G>() else { return false };
    let (mut world, mut fits) = (Cluster::new(&rules, &genesis, WORKERS), true);
    for entry in reader.by_ref().take(100).flatten() {
        fits &= match entry {
            Entry::Tick(tick) => world.step(tick.commands().flatten()).is_ok(),
            Entry::Checkpoint(saved) => {
                Cluster::restore(&rules, &genesis, WORKERS, saved.tick, &saved.parts())
                    .map(|it| world = it)
                    .is_ok()
            }
        };
    }
    fits && reader.ending() == Some(Ending::Whole)
}

/// A record is a part.
pub fn checkpoints<G: Game>() -> Vec<Vec<u8>> {
    let as_tape = |entry| {
        let (Entry::Checkpoint(saved), mut tape) = (entry, Vec::new()) else { return None };
        saved.parts().into_iter().for_each(|part| tape::push(&mut tape, 0, part));
        Some(tape)
    };
    entries::<G>().into_iter().filter_map(as_tape).collect()
}

fn run_on<G: Game>(parts: &[&[u8]]) -> bool {
    let (rules, genesis) = (host::rules::<G>(), host::genesis::<G>());
    let Ok(mut world) = Cluster::restore(&rules, &genesis, WORKERS, Tick(12), parts) else { return false };
    (0..4).for_each(|_| world.step([]).expect("there is no command to misfit"));
    let saved = world.save();
    let parts: Vec<_> = saved.iter().map(Vec::as_slice).collect();
    let again =
        Cluster::restore(&rules, &genesis, 1, world.tick(), &parts).expect("what was saved can be restored");
    assert_eq!(again.hash(), world.hash());
    true
}

pub fn restore<G: Game>(input: &[u8]) -> bool {
    run_on::<G>(&tape::records(input).map(|(_, part)| part).collect::<Vec<_>>())
}

/// A sidecar's JSON, as of a build with other types. Then a zero, and a checkpoint's parts and commands as records.
pub fn sidecars<G: Game>() -> Vec<Vec<u8>> {
    let folder = TempDir::new().expect("there is a folder for temporary files");
    let directory = StateDirectory::lock(folder.path()).expect("it is new");
    let journal = Journal::start::<G>(directory, &host::genesis::<G>(), "fuzz", Default::default(), None)
        .expect("it can be written");
    journal.finish().expect("it can be written");
    let text =
        Segment::list(folder.path()).and_then(|segments| std::fs::read_to_string(&segments[0].sidecar));
    let text = text.expect("it was just written");
    let json = text.lines().nth(1).expect("it has two lines").replace(r#""text":""#, r#""text":"old "#);
    let mut input = [json.as_bytes(), &[0], &checkpoints::<G>()[0]].concat();
    for entry in entries::<G>() {
        if let Entry::Tick(tick) = entry {
            tape::push(&mut input, 1, tick.command_bytes());
        }
    }
    vec![input]
}

pub fn upgrade<G: Game>(input: &[u8]) -> bool {
    let Some(end) = input.iter().position(|&byte| byte == 0) else { return false };
    let (json, records) = (input[..end].trim_ascii(), || tape::records(&input[end + 1..]));
    let mut file = NamedTempFile::new().expect("there is a folder for temporary files");
    let head = format!("{{\"version\":{},\"crc32\":{}}}\n", Sidecar::VERSION, crc32fast::hash(json));
    file.write_all(&[head.as_bytes(), json].concat()).expect("it can be written");
    let Ok(sidecar) = Sidecar::read(file.path()) else { return false };
    let Ok(upgrade) = Upgrade::<G>::new(&sidecar.schema) else { return false };
    let (rules, genesis) = (host::rules::<G>(), host::genesis::<G>());
    let unread = records().filter(|&(lead, bytes)| lead != 0 && upgrade.commands(bytes).is_err()).count();
    let parts =
        records().filter(|&(lead, _)| lead == 0).map(|(_, part)| upgrade.part(part, &rules, &genesis));
    let Ok(parts) = parts.collect::<Result<Vec<_>, _>>() else { return false };
    run_on::<G>(&parts.iter().map(Vec::as_slice).collect::<Vec<_>>()) && unread == 0 && upgrade.is_needed()
}
