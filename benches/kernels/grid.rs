//! Who is in view, among 10,000 players who each see about 100: the Morton grid against a linear scan.

use criterion::Criterion;
use tickmesh_sim::engine::{Cells, Grid, Point, Slot};
use tickmesh_sim::{Fixed, Geometry, Random, Vec3};

const PLAYERS: u32 = 10_000;
const SIDE: Fixed = Fixed::int(1772);
const RADIUS: Fixed = Fixed::int(100);

fn query(grid: &Grid, centre: Vec3) -> u32 {
    let mut slots = 0;
    grid.visit(centre, RADIUS, |point, _| slots += point.slot.0);
    slots
}

fn scan(points: &[Point], centre: Vec3) -> u32 {
    points.iter().filter(|point| point.position.is_within(RADIUS, centre)).map(|point| point.slot.0).sum()
}

pub fn bench(criterion: &mut Criterion) {
    let mut random = Random::new(1);
    let mut along = || random.between(Fixed::ZERO, SIDE);
    let point = |slot| Point { position: Vec3::new(along(), along(), Fixed::ZERO), slot: Slot(slot) };
    let points: Vec<_> = (0..PLAYERS).map(point).collect();
    let cells = Cells::for_index(&Geometry { side: SIDE, view_radius: RADIUS, reach: RADIUS });
    let entries = || points.iter().map(|&point| (cells.code(point.position), point));
    let mut grid = Grid::new(cells, points.len());
    grid.rebuild(entries());
    assert!(points[..100].iter().all(|point| query(&grid, point.position) == scan(&points, point.position)));

    let (mut group, mut centres) = (criterion.benchmark_group("grid"), points.iter().cycle());
    let mut next = || centres.next().unwrap().position;
    group.bench_function("query/tickmesh", |b| b.iter(|| query(&grid, next())));
    group.bench_function("query/linear_scan", |b| b.iter(|| scan(&points, next())));
    group.bench_function("rebuild/tickmesh", |b| b.iter(|| grid.rebuild(entries())));
}
