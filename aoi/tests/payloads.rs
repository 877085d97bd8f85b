//! Payloads read back as written, and no damage to one panics its reader or passes an audit.

use proptest::prelude::*;
use tickmesh_aoi::{
    Downstream, Falloff, InputNumber, Mirror, Replicator, SnapshotBudget, StampedInput, Upstream, View,
    ViewSettings, ViewTime, as_seen, read_inputs, write_inputs,
};
use tickmesh_arena::{Arena, Entity, Input};
use tickmesh_bits::{BitBuffer, BitReader, BitSink};
use tickmesh_sim::engine::{Action, Command, Genesis, Rewind, Rules, Shard};
use tickmesh_sim::{Angle, EntityId, Fixed, Join, Setup, Tick};

const PLAYERS: u64 = 12;
const BUDGET: SnapshotBudget = SnapshotBudget {
    bytes: usize::MAX,
    allowance: usize::MAX,
    update_hz: 60,
    falloff: Falloff { is_tolerant: false, is_paced: false },
    slowdown: 0,
    lookahead: 0,
    last_input: InputNumber(0),
    input_margin: 0,
    choked: false,
};

/// One player's audited snapshots of a few ticks, each acknowledged at once, and the last tick's shard.
fn snapshots() -> (Rules<Arena>, Vec<Vec<u8>>, Shard<Arena>) {
    snapshots_with(BUDGET, None, |_, _, _| {})
}

/// The same, but for the snapshot `unsent`, for which there is no buffer.
fn snapshots_with(
    budget: SnapshotBudget,
    unsent: Option<u64>,
    finally: impl FnOnce(&Replicator, &mut View<Entity>, &Shard<Arena>),
) -> (Rules<Arena>, Vec<Vec<u8>>, Shard<Arena>) {
    let setup = Setup::new("field", PLAYERS as u32, 60);
    let genesis = Genesis { setup, seed: 1, key: None, tick: Tick(0), max_rewind_ms: 0 };
    let rules = genesis.rules::<Arena>().unwrap();
    let (mut shard, mut view) = (Shard::new(&rules, &genesis, true, 16), View::new(true));
    let mut replicator = Replicator::new(&rules, &ViewSettings::new(&rules.geometry), 16);
    let mut datagrams = Vec::new();
    for sequence in 0..4 {
        for client_id in 0..PLAYERS {
            let heading = Angle::degrees((client_id * (1 + sequence * (client_id % 2)) * 29) as i32);
            let action = match sequence {
                0 => Action::Join(Box::new(Join { client_id, user_data: [b'a'; 256] })),
                _ => Action::Input(
                    Input { heading, walk: 1, jump: client_id % 3 == 0, ..Input::default() },
                    Rewind::NONE,
                ),
            };
            shard.command(Command { entity: EntityId(1).child(client_id), action }).unwrap();
        }
        shard.step();
        shard.settle();
        replicator.update(&shard);
        let (slot, mut out) = (shard.store().find(EntityId(1).child(0)).unwrap(), vec![0; 1_100]);
        replicator.refresh(&mut view, &shard, slot, &budget);
        replicator.plan(&mut view, &shard, slot, &budget);
        if unsent == Some(sequence) {
            replicator.abandon(&mut view);
            continue;
        }
        let length = replicator.write(&mut view, &shard, slot, sequence, &mut out);
        assert!(replicator.is_written());
        datagrams.push(out[..length].to_vec());
        replicator.acknowledge(&mut view, std::iter::once(sequence));
    }
    finally(&replicator, &mut view, &shard);
    (rules, datagrams, shard)
}

fn mirror_after(rules: &Rules<Arena>, datagrams: &[Vec<u8>]) -> Mirror<Entity> {
    let mut mirror = Mirror::new(rules, Tick(0), true);
    assert!(datagrams.iter().all(|datagram| !mirror.receive(datagram).unwrap().mismatch));
    mirror
}

fn states(mirror: &Mirror<Entity>) -> Vec<(EntityId, Entity)> {
    mirror.entities().map(|track| (track.id(), track.state().clone())).collect()
}

#[test]
fn snapshots_decode_to_what_others_may_see() {
    let (rules, datagrams, shard) = snapshots();
    let (states, store) = (states(&mirror_after(&rules, &datagrams)), shard.store());
    assert_eq!(states.len() as u64, PLAYERS - 1);
    assert!(
        states.iter().all(|(id, state)| *state == as_seen(&store.record(store.find(*id).unwrap()).state, 6))
    );
}

#[test]
fn what_a_snapshot_without_a_buffer_held_goes_into_the_next() {
    let budget = SnapshotBudget { falloff: Falloff { is_tolerant: true, is_paced: false }, ..BUDGET };
    let (rules, datagrams, _) = snapshots_with(budget, Some(0), |_, _, _| {});
    assert_eq!(states(&mirror_after(&rules, &datagrams[..1])).len() as u64, PLAYERS - 1);
}

#[test]
fn a_check_of_a_distant_block_does_not_grow_the_view() {
    snapshots_with(BUDGET, None, |replicator, view, shard| {
        let (mut check, before) = (BitBuffer::with_capacity(32), view.heap_bytes());
        // The serial, the block and the tick, one member at rest with its hash, and 63 that the client does not have.
        for (value, bits) in [(0, 8), (2_047, 11), (shard.tick().0, 16), (1, 14), (0, 32), (0, 31)] {
            check.put(value, bits);
        }
        check.align();
        let avatar = EntityId(1).child(0);
        let (_, found) = replicator.verify(view, (shard, avatar), BitReader::new(check.bytes())).unwrap();
        assert_eq!((found.map(|it| it.entities), view.heap_bytes()), (Some(1), before));
    });
}

#[test]
fn any_flipped_bit_is_refused_whole_or_fails_the_audit_or_changes_no_state() {
    let (rules, datagrams, _) = snapshots();
    let mut failed_audits = 0;
    for (number, datagram) in datagrams.iter().enumerate() {
        let (before, intended) =
            (mirror_after(&rules, &datagrams[..number]), mirror_after(&rules, &datagrams[..=number]));
        // The first three bytes name the snapshot, and damage there makes it another one.
        for bit in 24..8 * datagram.len() {
            let (mut mirror, mut damaged) = (mirror_after(&rules, &datagrams[..number]), datagram.clone());
            damaged[bit / 8] ^= 1 << (bit % 8);
            match mirror.receive(&damaged) {
                Err(_) => assert_eq!(states(&mirror), states(&before)),
                Ok(receipt) if receipt.mismatch => failed_audits += 1,
                Ok(_) => assert_eq!(states(&mirror), states(&intended), "bit {bit} of snapshot {number}"),
            }
        }
    }
    assert!(failed_audits > 1_000);
}

proptest! {
    #[test]
    fn a_mirror_survives_any_tail_and_stays_drawable(keep in 0..40usize, tail: Vec<u8>, time in 0..4_096u64) {
        let (rules, datagrams, _) = snapshots();
        let mut mirror = mirror_after(&rules, &datagrams[..3]);
        let (before, head) = (states(&mirror), &datagrams[3][..keep.min(datagrams[3].len())]);
        if mirror.receive(&[head, &tail].concat()).is_err() {
            prop_assert_eq!(states(&mirror), before);
        }
        for track in mirror.entities() {
            prop_assert!(matches!(track.state_at(ViewTime(time), 2, Fixed::int(15)), Entity::Avatar(_)));
        }
    }

    #[test]
    fn inputs_read_back_across_the_wrap_of_their_numbers(first in 65_500..65_600u64, known in 65_490..65_600u64, steps in prop::collection::vec((0..3u8, 0..600u64), 1..=16)) {
        let mut view_time = ViewTime::at(Tick(65_530));
        let stamp = |&(input, advance): &(u8, u64)| {
            view_time.0 += advance;
            StampedInput { input, view_time }
        };
        let (inputs, mut out, mut read): (Vec<_>, _, _) = (steps.iter().map(stamp).collect(), BitBuffer::default(), Vec::new());
        write_inputs(InputNumber(first + inputs.len() as u64 - 1), inputs.iter(), &mut out);
        read_inputs(out.bytes(), InputNumber(known), Tick(65_540), |number, input: &StampedInput<u8>| read.insert(0, (number.0, input.clone()))).unwrap();
        prop_assert_eq!(read, (first..).zip(inputs).filter(|&(number, _)| number > known).collect::<Vec<_>>());
    }

    #[test]
    fn any_bytes_give_at_most_a_window_of_inputs_and_only_notes_that_write_back(bytes: Vec<u8>) {
        let mut count = 0;
        let _ = read_inputs::<Input>(&bytes, InputNumber(0), Tick(0), |_, _| count += 1);
        prop_assert!(count <= 16);
        let _ = Downstream::<Arena>::read(&bytes, Tick(0), InputNumber(0));
        if let Ok(note) = Upstream::<Arena>::read(&bytes) {
            let mut out = BitBuffer::default();
            note.write(&mut out);
            prop_assert_eq!(out.bytes(), &bytes[..]);
        }
    }
}
