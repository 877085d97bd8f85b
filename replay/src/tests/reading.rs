use proptest::prelude::*;
use tickmesh_sim::Tick;

use super::game::{self, Walk};
use super::golden::GOLDEN;
use super::read_all;
use crate::frame::{self, HEAD_BYTES, Head, Kind};
use crate::{Ending, Entry, Error, Header, MAX_FRAME_BYTES, Reader, TickEntry};

const FIRST: Tick = Tick(101);

/// Where each frame of the golden recording starts.
fn offsets() -> Vec<usize> {
    let next = |&at: &usize| {
        let head = Head::decode(GOLDEN[at..].first_chunk().unwrap()).unwrap();
        Some(at + HEAD_BYTES + head.stored_bytes as usize).filter(|&next| next < GOLDEN.len())
    };
    std::iter::successors(Some(12), next).collect()
}

fn after_header(bytes: &[u8]) -> Vec<u8> {
    [&GOLDEN[..offsets()[1]], bytes].concat()
}

fn fault_of(frame: &[u8]) -> &'static str {
    match read_all(&after_header(frame)) {
        Err(Error::Corrupt { frame: 1, fault, .. }) => fault,
        other => panic!("expected a corrupt frame, got {other:?}"),
    }
}

/// A frame of ticks with sound checksums and whatever length it likes.
fn forged(plain_bytes: usize, stored: &[u8]) -> Vec<u8> {
    let (stored_bytes, plain_bytes) = (stored.len() as u32, plain_bytes as u32);
    let head =
        Head { kind: Kind::Ticks, tick: FIRST, stored_bytes, plain_bytes, body_crc: crc32fast::hash(stored) };
    [&head.encode(), stored].concat()
}

#[test]
fn a_file_cut_anywhere_reads_to_its_last_whole_frame() {
    let ((all, _), offsets) = (read_all(GOLDEN).unwrap(), offsets());
    let entries_in_frames = [0, 8, 9, 17, 18, 26, 27];
    for length in 0..GOLDEN.len() {
        match (read_all(&GOLDEN[..length]), offsets[1..].iter().rposition(|&end| end <= length)) {
            (Err(Error::NoHeader), None) => {}
            (Ok((entries, Ending::CutOff)), Some(last)) => {
                assert_eq!(entries, all[..entries_in_frames[last]])
            }
            (other, _) => panic!("cut at {length}: {other:?}"),
        }
    }
}

#[test]
fn any_flipped_bit_is_refused_with_its_frame_and_offset() {
    let offsets = offsets();
    for bit in 0..GOLDEN.len() * 8 {
        let (mut bytes, at) = (GOLDEN.to_vec(), bit / 8);
        bytes[at] ^= 1 << (bit % 8);
        match (read_all(&bytes), at) {
            (Err(Error::NotARecording), ..8) | (Err(Error::DamagedVersion { header: 1, .. }), 8..12) => {}
            (Err(Error::Corrupt { frame, offset, .. }), 12..) => {
                let damaged = offsets.iter().rposition(|&start| start <= at).unwrap();
                assert_eq!((frame as usize, offset as usize), (damaged, offsets[damaged]));
            }
            (other, _) => panic!("bit {bit}: {other:?}"),
        }
    }
}

#[test]
fn a_tail_of_zeros_is_a_cut_off_but_a_hole_is_corrupt() {
    let start = offsets()[3];
    let mut bytes = GOLDEN.to_vec();
    bytes[start..start + HEAD_BYTES].fill(0);
    assert!(matches!(read_all(&bytes), Err(Error::Corrupt { frame: 3, .. })));
    bytes[start..].fill(0);
    let (entries, ending) = read_all(&bytes).unwrap();
    assert_eq!((entries.len(), ending), (9, Ending::CutOff));
}

#[test]
fn frames_that_are_missing_repeated_or_past_the_end_are_refused() {
    let at = offsets();
    let missing = [&GOLDEN[..at[3]], &GOLDEN[at[5]..]].concat();
    let repeated = [&GOLDEN[..at[2]], &GOLDEN[at[1]..]].concat();
    for (bytes, expected) in [(missing, 3), (repeated, 2), ([GOLDEN, GOLDEN].concat(), 7)] {
        assert!(matches!(read_all(&bytes), Err(Error::Corrupt { frame, .. }) if frame == expected));
    }
    assert_eq!(fault_of(&GOLDEN[at[0]..at[1]]), "it is a second header");
    assert!(matches!(
        read_all(&[&GOLDEN[..12], &GOLDEN[at[1]..]].concat()),
        Err(Error::Corrupt { frame: 0, .. })
    ));
}

#[test]
fn a_length_over_the_limit_is_refused_before_its_body_is_read() {
    assert_eq!(fault_of(&forged(MAX_FRAME_BYTES + 1, &[])), "its length is over the limit");
    let head = Head { kind: Kind::Ticks, tick: FIRST, stored_bytes: u32::MAX, plain_bytes: 1, body_crc: 0 };
    assert_eq!(fault_of(&head.encode()), "its length is over the limit");
}

#[test]
fn a_body_must_decompress_to_exactly_its_stated_length() {
    let bomb = zstd::bulk::compress(&vec![0; 32 << 20], 1).unwrap();
    let small = zstd::bulk::compress(&[0; 12], 1).unwrap();
    for frame in [forged(12, &bomb), forged(MAX_FRAME_BYTES, &small), forged(12, b"not zstd")] {
        assert_eq!(fault_of(&frame), "its body does not decompress to its stated length");
    }
    assert_eq!(read_all(&after_header(&forged(12, &small))).unwrap().0.len(), 1);
}

#[test]
fn a_body_that_asks_for_a_large_window_is_refused() {
    // A zstd frame with a window of 2^(10 + exponent) bytes, and one block of twelve zeros.
    let body = |exponent: u8| [0x28, 0xb5, 0x2f, 0xfd, 0, exponent << 3, 12 << 3 | 3, 0, 0, 0];
    assert!(read_all(&after_header(&forged(12, &body(13)))).is_ok());
    assert_eq!(fault_of(&forged(12, &body(14))), "its body does not decompress to its stated length");
}

#[test]
fn a_claimed_length_reserves_memory_only_as_bytes_arrive() {
    let bytes = frame::read_up_to(&mut &[1; 100][..], MAX_FRAME_BYTES).unwrap();
    assert!(bytes.len() == 100 && bytes.capacity() <= 64 << 10);
    let bytes = frame::read_up_to(&mut std::io::repeat(1), 300_000).unwrap();
    assert_eq!((bytes.len(), bytes.capacity()), (300_000, 300_000));
}

#[test]
fn lengths_inside_a_body_are_checked() {
    let ticks = |body: &[u8]| frame::encode(Kind::Ticks, FIRST, body).unwrap();
    let checkpoint = |body: &[u8]| frame::encode(Kind::Checkpoint, Tick(100), body).unwrap();
    for frame in [ticks(&[]), ticks(&[0xff; 12])] {
        assert_eq!(fault_of(&frame), "it is not a list of ticks");
    }
    for frame in [checkpoint(&[]), checkpoint(&[0xff; 4]), checkpoint(&vec![0; 1 << 20])] {
        assert_eq!(fault_of(&frame), "it is not a list of parts");
    }
}

#[test]
fn a_command_with_stray_padding_is_an_error_and_the_last() {
    let good = game::packed(&game::commands(2)[0]);
    let mut bad = good.clone();
    *bad.last_mut().unwrap() |= 0x80;
    let body = TickEntry::encode(0, [&good[..], &bad, &good].into_iter());
    let (entries, _) = read_all(&after_header(&frame::encode(Kind::Ticks, FIRST, &body).unwrap())).unwrap();
    let [Entry::Tick(entry)] = &entries[..] else { panic!("expected one tick") };
    assert_eq!(entry.commands::<Walk>().map(|command| command.is_ok()).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn another_game_or_schema_is_refused_by_name() {
    let ours = Header::new::<Walk>(&game::genesis(), "");
    let refusal = |header: Header| header.check::<Walk>().unwrap_err().to_string();
    assert_eq!(
        refusal(Header { game: "chess\x1b".into(), ..ours.clone() }),
        r#"the recording is of the game "chess\u{1b}", not "walk""#
    );
    let changed = refusal(Header { schema_text: ours.schema_text.replace("pokes", "prods"), ..ours.clone() });
    assert!(changed.contains("line 4 is \"prods: u32") && changed.contains("is \"pokes: u32"), "{changed}");
    let shorter = refusal(Header { schema_text: "game walk".into(), ..ours.clone() });
    assert!(shorter.contains("line 2 is missing"), "{shorter}");
}

proptest! {
    #[test]
    fn any_body_behind_sound_checksums_is_read_or_called_corrupt(
        kind in prop::sample::select(&[Kind::Header, Kind::Ticks, Kind::Checkpoint, Kind::End][..]),
        tick in prop_oneof![100..102_u64, Just(u64::MAX)],
        body in prop::collection::vec(prop_oneof![4 => Just(0), 1 => 0..20_u8, 1 => any::<u8>()], 0..48),
        first in any::<bool>(),
    ) {
        let frame = frame::encode(kind, Tick(tick), &body).unwrap();
        let bytes = if first { [&GOLDEN[..12], &frame].concat() } else { after_header(&frame) };
        let outcome = read_all(&bytes);
        prop_assert!(matches!(outcome, Ok(_) | Err(Error::Corrupt { .. })), "{outcome:?}");
    }

    #[test]
    fn any_bytes_are_commands_that_pack_to_the_same_bytes_or_an_error(
        bytes in prop::collection::vec(prop_oneof![3 => 0..5_u8, 1 => any::<u8>()], 0..64),
    ) {
        let body = TickEntry::encode(0, [&bytes[..]].into_iter());
        let file = after_header(&frame::encode(Kind::Ticks, FIRST, &body).unwrap());
        let Some(Ok(Entry::Tick(entry))) = Reader::new(&file[..]).unwrap().next() else { panic!("a tick") };
        let again: Vec<_> = entry.commands().flatten().flat_map(|command| game::packed(&command)).collect();
        prop_assert!(bytes.starts_with(&again));
        prop_assert_eq!(again == bytes, entry.commands::<Walk>().all(|command| command.is_ok()));
    }
}
