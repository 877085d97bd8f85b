//! What a map of the world is drawn from.

use std::ops::Range;

use tickmesh_sim::engine::{Cells, Role, Rules, Slot};
use tickmesh_sim::{EntityId, Fixed, Game, Geometry, State, Vec3};

use super::{Partition, Region};
use crate::{MAX_WORKERS, Settings};

/// The most squares along one side of a partition map.
const MOST_ACROSS: u16 = 512;

/// One entity on the map.
#[derive(Clone, Copy, Debug)]
pub struct Dot {
    /// Its id.
    pub id: EntityId,
    /// Where it is.
    pub position: Vec3,
    /// Whether it is a player's avatar.
    pub is_player: bool,
}

/// A worker's last handoffs.
#[derive(Clone, Copy, Debug)]
pub struct Crossings {
    count: u64,
    last: [(Vec3, u8); 32],
}

impl Crossings {
    pub(crate) const NONE: Self = Self { count: 0, last: [(Vec3::ZERO, 0); 32] };

    #[inline]
    pub(crate) fn note(&mut self, position: Option<Vec3>, worker: usize) {
        self.last[self.count as usize % self.last.len()] = (position.unwrap_or(Vec3::ZERO), worker as u8);
        self.count += 1;
    }

    /// Each one's number, its place, and the worker that took the entity, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (u64, Vec3, usize)> {
        (self.count.saturating_sub(self.last.len() as u64)..self.count).map(|number| {
            let (position, worker) = self.last[number as usize % self.last.len()];
            (number, position, worker.into())
        })
    }
}

/// A sample of one shard.
#[derive(Debug)]
pub struct MapSnapshot {
    /// The sampled entities.
    pub dots: Vec<Dot>,
    /// Where entities have lately left the shard.
    pub crossings: Crossings,
    stride: usize,
    starts: Vec<u32>,
    span: Range<u32>,
}

impl MapSnapshot {
    /// A blank map snapshot, for one entity in every `stride`, and at most `dots` of them.
    pub fn new(stride: usize, dots: usize) -> Self {
        Self {
            dots: Vec::with_capacity(dots),
            crossings: Crossings::NONE,
            stride: stride.max(1),
            starts: Vec::with_capacity(MAX_WORKERS),
            span: Partition::WHOLE,
        }
    }

    pub(crate) fn draw<G: Game>(&mut self, region: &Region<G>) {
        let (store, room) = (region.shard.store(), self.dots.capacity() - self.dots.len());
        // An entity keeps its slot, so one map snapshot after another shows the same ones.
        let slots = (0..store.slots() as u32).step_by(self.stride).map(Slot);
        let records = slots.filter(|&slot| store.owns(slot)).map(|slot| store.record(slot));
        let dots = records.filter(|record| record.role != Role::Spectator).filter_map(|record| {
            Some(Dot {
                id: record.id,
                position: record.state.position()?,
                is_player: record.role == Role::Player,
            })
        });
        self.dots.extend(dots.take(room));
        self.starts.extend_from_slice(region.partition().starts());
        // The workers' own partition learns the node's range only by rebalancing, which may be off.
        self.span = region.mesh.partition.as_ref().map_or(Partition::WHOLE, |mesh| mesh.span());
        self.crossings = region.crossings;
    }
}

/// The control plane's copy of the partition, as a raster.
#[derive(Debug)]
pub struct PartitionMap {
    partition: Partition,
    squares: Cells,
}

impl PartitionMap {
    /// The partition that a node of `workers` starts with.
    pub fn new<G: Game>(rules: &Rules<G>, settings: &Settings, workers: usize) -> Self {
        Self::of(&rules.geometry, workers, Region::sight(rules, settings.views.exit_radius()))
    }

    fn of(geometry: &Geometry, workers: usize, sight: Fixed) -> Self {
        let squares = Cells::new(geometry, Fixed::int(2), MOST_ACROSS);
        Self { partition: Partition::even(geometry, workers, sight), squares }
    }

    /// Takes the partition that `snapshot` was drawn under. Returns whether that is a change.
    pub fn follow(&mut self, snapshot: &MapSnapshot) -> bool {
        let has_changed =
            self.partition.starts() != snapshot.starts || self.partition.span() != snapshot.span;
        if has_changed {
            snapshot
                .starts
                .iter()
                .enumerate()
                .for_each(|(worker, &code)| self.partition.set_start(worker, code));
            self.partition.set_span(snapshot.span.clone());
            self.partition.survey();
        }
        has_changed
    }

    /// The number of squares in a row, and the side of each.
    pub fn grid(&self) -> (u16, Fixed) {
        (self.squares.across(), self.squares.side())
    }

    /// Row by row from the origin: each square's owner, and whether other workers hold ghosts of what is in it.
    /// A square outside this node's range is `None`.
    pub fn squares(&self) -> impl Iterator<Item = Option<(usize, bool)>> {
        let (across, side) = (i32::from(self.squares.across()), self.squares.side());
        (0..across * across).map(move |square| {
            let corner = Vec3::new(side * (square % across), side * (square / across), Fixed::ZERO);
            self.partition.span().contains(&self.partition.code(corner)).then(|| {
                let owner = self.partition.owner(Some(corner));
                (owner, self.partition.watchers(Some(corner)) != 1 << owner)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_workers_have_a_quarter_each_with_a_band_along_the_borders() {
        let (side, sight) = (Fixed::int(2_046), Fixed::int(100));
        let partition_map = PartitionMap::of(&Geometry { side, view_radius: sight, reach: sight }, 4, sight);
        let ((across, square), squares) = (partition_map.grid(), partition_map.squares().collect::<Vec<_>>());
        let at = |x: i32, y: i32| {
            squares[(y / square.floor() * i32::from(across) + x / square.floor()) as usize].unwrap()
        };
        assert_eq!([at(800, 800), at(930, 10), at(1_100, 10)], [(0, false), (0, true), (1, true)]);
        assert_eq!([at(10, 1_300), at(2_040, 2_040)], [(2, false), (3, false)]);
    }
}
