//! Who is in view, among 10,000 players who each see about 100: the Morton index against a linear scan.

use criterion::Criterion;
use tickmesh_sim::engine::{Index, Slot};
use tickmesh_sim::{Fixed, Geometry, Random, Vec3};

const PLAYERS: u32 = 10_000;
const SIDE: Fixed = Fixed::int(1772);
const RADIUS: Fixed = Fixed::int(100);

fn query(index: &Index, centre: Vec3) -> u32 {
    let mut slots = 0;
    index.visit(0, centre, RADIUS, |slot, _| slots += slot.0);
    slots
}

fn scan(points: &[(Slot, Vec3)], centre: Vec3) -> u32 {
    points.iter().filter(|(_, position)| position.is_within(RADIUS, centre)).map(|(slot, _)| slot.0).sum()
}

pub fn bench(criterion: &mut Criterion) {
    let mut random = Random::new(1);
    let mut along = || random.between(Fixed::ZERO, SIDE);
    let points: Vec<_> =
        (0..PLAYERS).map(|slot| (Slot(slot), Vec3::new(along(), along(), Fixed::ZERO))).collect();
    let mut index =
        Index::new(&Geometry { side: SIDE, view_radius: RADIUS, reach: RADIUS }, RADIUS, points.len());
    points.iter().for_each(|&(slot, position)| index.put(slot, 0, position));
    assert!(points[..100].iter().all(|&(_, centre)| query(&index, centre) == scan(&points, centre)));

    let (mut group, mut centres) = (criterion.benchmark_group("index"), points.iter().cycle());
    let mut next = || centres.next().unwrap().1;
    group.bench_function("query/tickmesh", |b| b.iter(|| query(&index, next())));
    group.bench_function("query/linear_scan", |b| b.iter(|| scan(&points, next())));
}
