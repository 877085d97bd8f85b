//! Which worker owns a place, and which need ghosts of it.

use std::ops::Range;

use tickmesh_sim::engine::{Cells, morton};
use tickmesh_sim::{EntityId, Fixed, Geometry, Vec3};

/// How far past its worker's range an entity must go to be handed off.
const HYSTERESIS: Fixed = Fixed::int(2);

/// The side of the cells that ranges are made of: small, so that one crowd can be split.
const CELL: Fixed = Fixed::int(2);

/// The worker that owns the proxy of the entity `id`, or that tells other nodes of the entity.
#[inline]
pub fn proxy_worker(id: EntityId, workers: usize) -> usize {
    ((u64::from(id.0 as u32) * workers as u64) >> 32) as usize
}

/// A contiguous range of Morton codes for each worker.
#[derive(Clone, Debug)]
pub struct Partition {
    cells: Cells,
    /// Where each worker's range starts. The first starts at zero, and a range may be empty.
    starts: Vec<u32>,
    /// The codes that the ranges divide. In a mesh, these are the node's own.
    span: Range<u32>,
    /// By coarse cell, the worker whose range is nearest. It owns what is outside the span there. Were all of that the
    /// first and the last worker's, those two would need ghosts of the node's whole border.
    nearest: Vec<u8>,
    coarse: Cells,
    /// The usual one, and a deeper one if some class is seen from farther.
    bands: Vec<Band>,
    scratch: Vec<u64>,
}

#[derive(Clone, Debug)]
struct Band {
    sight: Fixed,
    /// By coarse cell, row by row: the workers whose range is within `sight` of it.
    watchers: Vec<u64>,
}

impl Partition {
    /// The span of a node that has the whole world.
    pub const WHOLE: Range<u32> = 0..u32::MAX;

    /// Equal areas for `workers`, each of which needs what is within `sight` of the entities that it owns.
    pub fn even(geometry: &Geometry, workers: usize, sight: Fixed) -> Self {
        let cells = Cells::new(geometry, CELL, 1 << 14);
        // Finer cells make the band narrower, and a survey longer.
        let coarse = Cells::new(geometry, geometry.view_radius / 6, 300);
        let coarse = if coarse.side() < cells.side() { cells } else { coarse };
        let area = u64::from(cells.across()).pow(2);
        let starts =
            (0..workers as u64).map(|worker| nth_code(cells.across(), area * worker / workers as u64));
        let scratch = vec![0; usize::from(coarse.across()).pow(2)];
        let (span, nearest) = (Self::WHOLE, vec![0; scratch.len()]);
        Self { cells, starts: starts.collect(), span, nearest, coarse, bands: Vec::new(), scratch }
            .with_sight(sight)
    }

    /// Also knows the watchers of what is seen from as far as `sight`, if that is farther than before.
    pub fn with_sight(mut self, sight: Fixed) -> Self {
        if self.bands.last().is_none_or(|band| band.sight < sight) {
            self.bands.push(Band { sight, watchers: self.scratch.clone() });
            self.survey();
        }
        self
    }

    pub fn workers(&self) -> usize {
        self.starts.len()
    }

    pub fn starts(&self) -> &[u32] {
        &self.starts
    }

    pub fn everyone(&self) -> u64 {
        u64::MAX >> (64 - self.workers())
    }

    /// Moves the start of one worker's range. [`Partition::survey`] must follow the last such move.
    pub fn set_start(&mut self, worker: usize, code: u32) {
        self.starts[worker] = code;
    }

    pub fn span(&self) -> Range<u32> {
        self.span.clone()
    }

    /// Has the ranges divide only `span`. [`Partition::survey`] must follow.
    pub fn set_span(&mut self, span: Range<u32>) {
        self.span = span;
    }

    #[inline]
    pub fn code(&self, position: Vec3) -> u32 {
        self.cells.code(position)
    }

    /// The worker whose range holds `position`. Global entities belong to the first.
    #[inline]
    pub fn owner(&self, position: Option<Vec3>) -> usize {
        position.map_or(0, |position| match self.code(position) {
            code if self.span.contains(&code) => owner_of(&self.starts, code),
            _ => self.nearest[self.coarse_cell(position)].into(),
        })
    }

    #[inline]
    fn coarse_cell(&self, at: Vec3) -> usize {
        usize::from(self.coarse.line(at.y)) * usize::from(self.coarse.across())
            + usize::from(self.coarse.line(at.x))
    }

    /// Who should own an entity at `position` that `current` owns now.
    #[inline]
    pub fn next_owner(&self, current: usize, position: Option<Vec3>) -> usize {
        let owner = self.owner(position);
        let lingers = |at: Vec3| {
            let near =
                [(1, 1), (1, -1), (-1, 1), (-1, -1)].map(|(x, y)| at + Vec3::int(x, y, 0) * HYSTERESIS);
            near.into_iter().any(|corner| self.owner(Some(corner)) == current)
        };
        if owner != current && position.is_some_and(lingers) { current } else { owner }
    }

    /// The workers that must know of an entity at `position`, its owner among them.
    #[inline]
    pub fn watchers(&self, position: Option<Vec3>) -> u64 {
        self.watchers_within(position, Fixed::ZERO)
    }

    /// The same for something that is seen or heard from `radius` away.
    #[inline]
    pub fn watchers_within(&self, position: Option<Vec3>, radius: Fixed) -> u64 {
        let band = self.bands.iter().find(|band| radius <= band.sight);
        band.zip(position).map_or(self.everyone(), |(band, at)| band.watchers[self.coarse_cell(at)])
    }

    /// Works out the watchers from the ranges.
    pub fn survey(&mut self) {
        let across = usize::from(self.coarse.across());
        let finer_bits = 2 * (self.coarse.side().raw() / self.cells.side().raw()).ilog2();
        let codes = |cell: usize| {
            let first = morton::encode((cell % across) as u16, (cell / across) as u16) << finer_bits;
            first..first + (1 << finer_bits)
        };
        let owners = |cell: usize| {
            let (first, end) = (codes(cell).start.max(self.span.start), codes(cell).end.min(self.span.end));
            (first < end).then(|| [first, end - 1].map(|code| owner_of(&self.starts, code)))
        };
        if self.span != Self::WHOLE {
            find_nearest(&mut self.scratch, across, |cell| owners(cell).map(|[low, _]| low));
            self.nearest.iter_mut().zip(&self.scratch).for_each(|(nearest, &found)| *nearest = found as u8);
        }
        for Band { sight, watchers } in &mut self.bands {
            for (cell, watchers) in watchers.iter_mut().enumerate() {
                *watchers = owners(cell)
                    .map_or(1 << self.nearest[cell], |[low, high]| u64::MAX >> (63 - high) & u64::MAX << low);
            }
            let depth = (sight.raw() as usize + HYSTERESIS.raw() as usize)
                .div_ceil(self.coarse.side().raw() as usize);
            // Widening by rows and transposing, twice, widens by a square.
            for _ in 0..2 {
                for (row, line) in watchers.chunks_mut(across).enumerate() {
                    widen(line, depth);
                    line.iter()
                        .enumerate()
                        .for_each(|(column, &mask)| self.scratch[column * across + row] = mask);
                }
                std::mem::swap(watchers, &mut self.scratch);
            }
        }
    }
}

#[inline]
fn owner_of(starts: &[u32], code: u32) -> usize {
    starts.partition_point(|&start| start <= code) - 1
}

/// Fills the low byte of each cell of a square with the nearest `owner`, by a distance transform.
fn find_nearest(cells: &mut [u64], across: usize, owner: impl Fn(usize) -> Option<usize>) {
    const STEP: u64 = 1 << 8;
    for cell in 0..cells.len() {
        let before = [(cell % across > 0).then(|| cell - 1), cell.checked_sub(across)];
        let own = owner(cell).map_or(1 << 32, |owner| owner as u64);
        cells[cell] = before.into_iter().flatten().fold(own, |best, other| best.min(cells[other] + STEP));
    }
    for cell in (0..cells.len()).rev() {
        let after = [((cell + 1) % across > 0).then_some(cell + 1), Some(cell + across)];
        let others = after.into_iter().flatten().filter_map(|other| cells.get(other));
        cells[cell] = others.fold(cells[cell], |best, other| best.min(other + STEP));
    }
}

/// Makes each mask the union of those within `reach` of it, doubling the distance covered with each pass.
fn widen(line: &mut [u64], reach: usize) {
    let mut covered = 0;
    while covered < reach.min(line.len()) {
        let step = (covered + 1).min(reach - covered);
        for index in step..line.len() {
            line[index - step] |= line[index];
        }
        for index in (step..line.len()).rev() {
            line[index] |= line[index - step];
        }
        covered += step;
    }
}

/// The code of the `rank`th cell in Morton order, among those of a square that is `across` cells wide.
fn nth_code(across: u16, mut rank: u64) -> u32 {
    let mut code = 0;
    for level in (0..across.next_power_of_two().ilog2()).rev() {
        for _ in 0..3 {
            let (x, y) = morton::decode(code);
            let inside = |from: u16| u64::from(across.saturating_sub(from).min(1 << level));
            let Some(rest) = rank.checked_sub(inside(x) * inside(y)) else { break };
            (rank, code) = (rest, code + (1 << (2 * level)));
        }
    }
    code
}

#[cfg(test)]
mod tests {
    use tickmesh_sim::Random;

    use super::*;

    fn world(side: i32) -> Geometry {
        Geometry { side: Fixed::int(side), view_radius: Fixed::int(100), reach: Fixed::int(100) }
    }

    fn anywhere(random: &mut Random, geometry: &Geometry) -> Vec3 {
        Vec3::new(
            random.between(Fixed::ZERO, geometry.side),
            random.between(Fixed::ZERO, geometry.side),
            Fixed::ZERO,
        )
    }

    #[test]
    fn ranges_start_with_equal_areas_whatever_the_side() {
        let (geometry, mut random) = (world(793), Random::new(1));
        let partition = Partition::even(&geometry, 7, Fixed::int(104));
        let mut counts = [0; 7];
        (0..70_000).for_each(|_| counts[partition.owner(Some(anywhere(&mut random, &geometry)))] += 1);
        assert!(counts.iter().all(|count| (9_500..10_500).contains(count)), "{counts:?}");
    }

    #[test]
    fn whoever_may_own_an_entity_watches_all_within_its_sight() {
        let mut random = Random::new(2);
        let worlds = [(1, 16), (60, 7), (793, 16), (2_048, 64), (32_000, 5)];
        let spans = [Partition::WHOLE, 30_001..90_007, 5..5];
        for ((side, workers), span) in worlds.into_iter().flat_map(|it| spans.clone().map(|span| (it, span)))
        {
            let (geometry, sight) = (world(side), Fixed::int(104));
            let mut partition = Partition::even(&geometry, workers, sight);
            partition.set_span(span);
            partition.survey();
            for _ in 0..20_000 {
                let viewer = anywhere(&mut random, &geometry);
                let owner = partition.next_owner(random.below(workers as u32) as usize, Some(viewer));
                let seen = geometry.clamp(viewer + random.angle().direction() * sight);
                assert_ne!(partition.watchers(Some(seen)) & 1 << owner, 0, "{viewer:?} sees {seen:?}");
            }
        }
    }

    #[test]
    fn what_is_outside_a_node_is_watched_only_by_the_workers_near_it() {
        // The node has the second quarter of the world, and each worker a quarter of that.
        let (mut partition, quarter) = (Partition::even(&world(2_046), 4, Fixed::int(104)), 1 << 18);
        partition.set_span(quarter..2 * quarter);
        (1..4).for_each(|worker| partition.set_start(worker, quarter + worker as u32 * quarter / 4));
        partition.survey();
        let watchers = |x, y| partition.watchers(Some(Vec3::int(x, y, 0)));
        assert_eq!([watchers(1_000, 200), watchers(1_000, 800), watchers(1_800, 1_050)], [1, 4, 8]);
    }

    #[test]
    fn the_inside_of_a_range_has_no_ghosts() {
        let partition = Partition::even(&world(2_046), 4, Fixed::int(104));
        assert_eq!(partition.watchers(Some(Vec3::int(1_024 - 130, 1_024 - 130, 0))), 1);
    }
}
