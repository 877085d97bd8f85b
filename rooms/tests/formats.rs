//! The ticket and the packets: fixed bytes, round trips, and noise.

use proptest::prelude::*;
use tickmesh_rooms::{
    Entry, Receipt, Roll, Seats, Ticket, TurnLog, Upload, message_room, read_turns, write_turns,
};
use tickmesh_sim::Tick;
use tickmesh_wire::MAX_UNRELIABLE_BYTES;

#[test]
fn a_ticket_has_the_documented_bytes() {
    let (ticket, mut user_data) =
        (Ticket { room: 0x0102, seats: 4, quorum: 3, entry: Entry::Watch }, [9; 256]);
    ticket.write(&mut user_data);
    assert_eq!(&user_data[239..], b"\x09TMR\x01\x02\x01\0\0\0\0\0\0\x04\x03\x02\0");
    assert_eq!(Ticket::read(&user_data), Some(ticket));
    for (offset, wrong) in [(243, 2), (252, 1), (252, 17), (253, 0), (253, 5), (254, 3)] {
        let mut damaged = user_data;
        damaged[offset] = wrong;
        assert_eq!(Ticket::read(&damaged), None);
    }
}

#[test]
fn an_upload_has_the_documented_bits() {
    let (upload, mut out) =
        (Upload { known: Tick(5), first_input: Tick(6), inputs: vec![0xffu8; 2], ..Upload::new() }, [0; 64]);
    let length = upload.write(&mut out);
    // From the lowest bit: 1 01 is +1; 1 1 and eight ones is a new input; 1 0 is the same again; 0 ends; 1 00 is no hash.
    assert_eq!(out[..length], [5, 0, 0, 0, 0b1111_1101, 0b0011_1111, 0b0000_0001]);
}

proptest! {
    /// The largest inputs in the largest room, in what messages leave of a datagram.
    #[test]
    fn turns_arrive_as_written_however_many_packets_they_take(
        turns in prop::collection::vec((any::<[u16; 4]>(), any::<bool>(), [0..3u64, 0..3u64]), 1..20),
        (held, hashed, lead) in (0..2_000u64, 0..2_000u64, any::<i8>()),
    ) {
        let (mut log, first) = (TurnLog::<[u64; 8]>::new(16, 32), Tick(1_000));
        for (tick, (masks, is_plain, words)) in (first.0..).zip(&turns) {
            let ([present, leaves, joins, saves], (roll, inputs)) = (masks.map(Seats), log.turn_mut(Tick(tick)));
            *roll = if *is_plain { Roll::plain(Seats::all(16)) } else { Roll { present, leaves, joins, saves } };
            inputs.iter_mut().zip(words.iter().cycle()).for_each(|(input, &word)| *input = [word; 8]);
        }
        let (receipt, end) = (Receipt { held: Tick(held), hashed: Tick(hashed), lead }, first + turns.len() as u64);
        let (mut out, mut next) = (vec![0; MAX_UNRELIABLE_BYTES - message_room::<[u64; 8]>(16)], first);
        while next < end {
            let (length, left_out) = write_turns(&mut out, &receipt, &log, next..=end.back(1));
            prop_assert!(left_out > next);
            let read = read_turns(&out[..length], &mut [[0u64; 8]; 16], |tick, turn| {
                assert_eq!((tick, turn.roll), (next, log.turn(tick).roll));
                assert!(turn.roll.present.iter().all(|seat| turn.inputs[seat] == log.turn(tick).inputs[seat]));
                next = tick + 1;
            });
            prop_assert_eq!((read, next), (Ok((receipt, left_out < end)), left_out));
        }
    }

    #[test]
    fn an_upload_arrives_with_the_inputs_that_fit(
        words in prop::collection::vec(0..3u64, 1..128),
        hashes in prop::collection::vec(any::<u32>(), 1..=16),
        (known, first_input, first_hash) in (0..1u64 << 30, 0..1u64 << 30, 0..1u64 << 30),
    ) {
        let (inputs, hashes) = (words.iter().map(|&word| [word; 8]).collect(), hashes.into_iter().collect());
        let mut sent = Upload { known: Tick(known), first_input: Tick(first_input), inputs, first_hash: Tick(first_hash), hashes };
        let (mut out, mut received) = (vec![0; MAX_UNRELIABLE_BYTES - message_room::<[u64; 8]>(1)], Upload::new());
        let length = sent.write(&mut out);
        received.read(&out[..length]).unwrap();
        sent.inputs.truncate(received.inputs.len().max(1));
        prop_assert_eq!(received, sent);
    }

    #[test]
    fn noise_names_no_seat_that_the_room_lacks(mut noise in prop::collection::vec(any::<u8>(), 8..64)) {
        // A sound head, so that the noise is read as turns.
        noise[4] = 0b0000_1001;
        let _ = Upload::<u8>::new().read(&noise);
        let _ = read_turns(&noise, &mut [0u8; 3], |_, turn| {
            let Roll { present, leaves, joins, saves } = turn.roll;
            assert!([present, leaves, joins, saves].iter().all(|seats| seats.0 < 8));
        });
    }
}
