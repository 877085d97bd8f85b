//! Morton codes and the index against brute force.

use tickmesh_sim::engine::{Index, Slot, morton};
use tickmesh_sim::{Fixed, Geometry, Random, Vec3};

#[test]
fn a_morton_code_interleaves_the_bits_and_decodes_again() {
    let mut random = Random::new(1);
    for x in 0..=u16::MAX {
        let y = random.bits() as u16;
        let pair = |bit: u32| (u32::from(x >> bit & 1) | u32::from(y >> bit & 1) << 1) << (2 * bit);
        let code = (0..16).map(pair).sum();
        assert_eq!((morton::encode(x, y), morton::decode(code)), (code, (x, y)));
    }
}

#[test]
fn the_index_finds_each_slot_in_a_radius_once_while_slots_come_move_and_go() {
    let mut random = Random::new(2);
    for (side, view) in [(1, 1), (64, 8), (100, 100), (793, 100), (1_024, 2), (32_000, 100)] {
        let geometry = Geometry { side: Fixed::int(side), view_radius: Fixed::int(view), reach: Fixed::ZERO };
        // Some fall outside, and so end up exactly on an edge.
        let place = |random: &mut Random| {
            let mut coordinate = || random.between(-geometry.side / 50, geometry.side + geometry.side / 50);
            geometry.clamp(Vec3::new(coordinate(), coordinate(), coordinate() / 20))
        };
        let (mut index, mut places) = (Index::new(&geometry, geometry.view_radius, 0), [None; 500]);
        for percent_present in [100, 0, 1, 40, 90] {
            for (slot, position) in (0..).map(Slot).zip(&mut places) {
                *position = (random.below(100) < percent_present).then(|| place(&mut random));
                match *position {
                    Some(position) => index.put(slot, slot.0 % 2, position),
                    None => index.remove(slot),
                }
            }
            for _ in 0..100 {
                let centre = place(&mut random);
                let radius = geometry.side / (1 + random.below(12) as i32);
                let mut found = Vec::new();
                index.visit(1, centre, radius, |slot, _| found.push(slot));
                found.sort_unstable();
                let is_near = |slot: &Slot| {
                    slot.0 % 2 == 1 && places[slot.index()].is_some_and(|at| centre.is_within(radius, at))
                };
                assert_eq!(found, (0..500).map(Slot).filter(is_near).collect::<Vec<_>>());
            }
        }
    }
}
