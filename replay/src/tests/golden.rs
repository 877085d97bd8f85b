//! A file of format 1, which every later release must open and replay. It is never made again.

use tickmesh_sim::engine::Residence;

use super::game::{self, Walk};
use super::read_all;
use crate::{Ending, Entry, Reader};

pub const GOLDEN: &[u8] = include_bytes!("../../fixtures/format-1.tmrec");

#[test]
fn the_golden_recording_has_its_header() {
    let reader = Reader::new(GOLDEN).unwrap();
    let header = reader.header();
    header.check::<Walk>().unwrap();
    assert_eq!((&header.genesis, header.writer_version.as_str()), (&game::genesis(), "0.1.0"));
}

#[test]
fn the_golden_recording_replays_through_its_checkpoints_to_its_hashes() {
    let (entries, ending) = read_all(GOLDEN).unwrap();
    assert_eq!((entries.len() as u64, ending), (game::TICKS + 3, Ending::Whole));
    let mut world = game::empty_world();
    for entry in entries {
        let hash = match entry {
            Entry::Tick(entry) => {
                game::step(&mut world, entry.commands().map(Result::unwrap));
                assert_eq!(world.tick(), entry.tick);
                entry.hash
            }
            Entry::Checkpoint(checkpoint) => {
                let saved = std::mem::replace(&mut world, game::empty_world());
                world.restore(checkpoint.tick, checkpoint.parts(), |_| Residence::Owned).unwrap();
                saved.hash()
            }
        };
        assert_eq!(world.hash(), hash, "at tick {}", world.tick());
    }
}
