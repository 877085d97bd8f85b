//! Payloads read back as written, and no damage to one panics its reader or passes an audit.

use proptest::prelude::*;
use tickmesh_aoi::{
    Downstream, InputNumber, Mirror, Replicator, SnapshotBudget, StampedInput, Upstream, View, ViewSettings,
    ViewTime, as_seen, read_inputs, write_inputs,
};
use tickmesh_arena::{Arena, Entity, Input};
use tickmesh_bits::BitBuffer;
use tickmesh_sim::engine::{Action, Command, Genesis, Rewind, Rules, Shard};
use tickmesh_sim::{Angle, EntityId, Fixed, Join, Setup, Tick};

const PLAYERS: u64 = 12;
const BUDGET: SnapshotBudget = SnapshotBudget {
    bytes: usize::MAX,
    allowance: usize::MAX,
    update_hz: 60,
    rings: false,
    slowdown: 0,
    lookahead: 0,
    last_input: InputNumber(0),
    input_margin: 0,
    choked: false,
};

/// One player's audited snapshots of a few ticks, each acknowledged at once, and the last tick's shard.
fn snapshots() -> (Rules<Arena>, Vec<Vec<u8>>, Shard<Arena>) {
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
        replicator.refresh(&mut view, &shard, slot, &BUDGET);
        replicator.plan(&mut view, &shard, slot, &BUDGET);
        let length = replicator.write(&mut view, &shard, slot, sequence, &mut out);
        assert!(replicator.is_written());
        datagrams.push(out[..length].to_vec());
        view.acknowledge(std::iter::once(sequence));
    }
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
    fn inputs_read_back_across_the_wrap_of_their_numbers(first in 65_500..65_600u64, steps in prop::collection::vec((0..3u8, 0..600u64), 1..=16)) {
        let mut view_time = ViewTime::at(Tick(65_530));
        let stamp = |&(input, advance): &(u8, u64)| {
            view_time.0 += advance;
            StampedInput { input, view_time }
        };
        let (inputs, mut out, mut read): (Vec<_>, _, _) = (steps.iter().map(stamp).collect(), BitBuffer::default(), Vec::new());
        write_inputs(InputNumber(first), inputs.iter(), &mut out);
        read_inputs(out.bytes(), InputNumber(65_490), Tick(65_540), |number, input: &StampedInput<u8>| read.push((number.0, input.clone()))).unwrap();
        prop_assert_eq!(read, (first..).zip(inputs).collect::<Vec<_>>());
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
