//! Morton codes and the grid against brute force.

use tickmesh_sim::engine::{Cells, Grid, Point, Slot, morton};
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
fn the_grid_finds_each_point_in_a_radius_once_in_worlds_of_every_size() {
    let mut random = Random::new(2);
    for (side, view) in [(1, 1), (64, 8), (100, 100), (793, 100), (1_024, 2), (32_000, 100)] {
        let geometry = Geometry { side: Fixed::int(side), view_radius: Fixed::int(view), reach: Fixed::ZERO };
        // Some fall outside, and so end up exactly on an edge.
        let place = |random: &mut Random| {
            let mut coordinate = || random.between(-geometry.side / 50, geometry.side + geometry.side / 50);
            geometry.clamp(Vec3::new(coordinate(), coordinate(), coordinate() / 20))
        };
        let cells = Cells::for_index(&geometry);
        let mut grid = Grid::new(cells, 0);
        for count in [500, 0, 1, 200] {
            let points: Vec<_> =
                (0..count).map(|slot| Point { position: place(&mut random), slot: Slot(slot) }).collect();
            grid.rebuild(points.iter().map(|point| (cells.code(point.position), *point)));
            assert!(grid.points().is_sorted_by_key(|point| cells.code(point.position)));
            for _ in 0..100 {
                let centre = place(&mut random);
                let radius = geometry.side / (1 + random.below(12) as i32);
                let mut found = Vec::new();
                grid.visit(centre, radius, |point, _| found.push(point.slot));
                found.sort_unstable();
                let near = points.iter().filter(|point| centre.is_within(radius, point.position));
                assert_eq!(found, near.map(|point| point.slot).collect::<Vec<_>>());
            }
        }
    }
}
