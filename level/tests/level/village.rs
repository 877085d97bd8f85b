//! A level for the tests and the benchmark.

use tickmesh_level::Mesh;
use tickmesh_sim::{Fixed, Random, Vec3};

/// 128 m square and walled: uneven ground, and 36 plots, each with a hut or with stairs to a terrace.
pub fn village() -> Mesh {
    let mut random = Random::new(1);
    let heights: Vec<_> = (0..17 * 17).map(|_| random.bits() as u16).collect();
    let mut mesh = Mesh::from_heights(&heights, 17, Fixed::int(8), Fixed::ratio(1, 2)).unwrap();
    let decimetres = |axes: [i32; 3]| Vec3::from(axes.map(|axis| Fixed::ratio(axis, 10)));
    let mut add =
        |offset, min, max| mesh.extend(&Mesh::cuboid(decimetres(min), decimetres(max)).translated(offset));
    for side in [0, 127] {
        add(Vec3::int(side, 0, 0), [0, 0, 0], [10, 1280, 80]);
        add(Vec3::int(0, side, 0), [0, 0, 0], [1280, 10, 80]);
    }
    for plot in 0..36 {
        let [x, y] = [plot % 6, plot / 6].map(|place| 6 + place * 20 + random.below(7) as i32);
        let corner = Vec3::int(x, y, 0);
        if plot % 3 == 0 {
            for step in 0..8 {
                add(corner, [step * 4, 0, 0], [80, 40, step * 2 + 2]);
            }
        } else {
            add(corner, [0, 0, 0], [3, 60, 30]);
            add(corner, [77, 0, 0], [80, 60, 30]);
            add(corner, [0, 57, 0], [80, 60, 30]);
            add(corner, [0, 0, 0], [55, 3, 30]);
            add(corner, [0, 0, 30], [80, 60, 33]);
        }
    }
    mesh
}
