//! The spatial index: every entity's position, sorted by the Morton code of its cell.

use std::ops::RangeInclusive;

use super::{Slot, morton};
use crate::{Fixed, Geometry, Vec3};

/// A division of the world into square cells whose side is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cells {
    shift: u32,
    last: u16,
}

impl Cells {
    /// Cells of at most `side` metres, unless the world would then be more than `most_across` of them wide.
    pub fn new(geometry: &Geometry, side: Fixed, most_across: u16) -> Self {
        let world = geometry.side.raw().cast_unsigned();
        let mut shift = side.max(Fixed::ONE).raw().ilog2();
        while world >> shift >= u32::from(most_across) {
            shift += 1;
        }
        Self { shift, last: (world >> shift) as u16 }
    }

    /// The cells that a shard's entities are indexed by.
    pub fn for_index(geometry: &Geometry) -> Self {
        Self::new(geometry, geometry.view_radius / 2, 256)
    }

    /// The side of one cell.
    pub fn side(self) -> Fixed {
        Fixed::from_raw(1 << self.shift)
    }

    /// Cells along one side of the world.
    pub fn across(self) -> u16 {
        self.last + 1
    }

    /// One more than the highest code. Unless [`Cells::across`] is a power of two, some codes are unused.
    pub fn codes(self) -> usize {
        morton::encode(self.last, self.last) as usize + 1
    }

    /// The column or row that `coordinate` is in, or the nearest one.
    #[inline]
    pub fn line(self, coordinate: Fixed) -> u16 {
        (coordinate.raw() >> self.shift).clamp(0, self.last.into()) as u16
    }

    /// The columns or rows from `low` to `high`.
    #[inline]
    pub fn lines(self, low: Fixed, high: Fixed) -> RangeInclusive<u16> {
        self.line(low)..=self.line(high)
    }

    /// The code of the cell that holds `position`.
    #[inline]
    pub fn code(self, position: Vec3) -> u32 {
        morton::encode(self.line(position.x), self.line(position.y))
    }
}

/// An entry of the [`Grid`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    /// Where the entity is.
    pub position: Vec3,
    /// Where its record is.
    pub slot: Slot,
}

/// Points by cell, in one flat array. Rebuilding by counting sort costs less than keeping lists current,
/// and leaves neighbours adjacent in memory.
#[derive(Debug)]
pub struct Grid {
    cells: Cells,
    /// The points of cell `c` are `points[starts[c]..starts[c + 1]]`.
    starts: Vec<u32>,
    points: Vec<Point>,
}

impl Grid {
    /// An empty grid that takes `capacity` points before it allocates again.
    pub fn new(cells: Cells, capacity: usize) -> Self {
        Self { cells, starts: vec![0; cells.codes() + 2], points: Vec::with_capacity(capacity) }
    }

    pub(super) fn copy_from(&mut self, Self { cells: _, starts, points }: &Self) {
        self.starts.clone_from(starts);
        self.points.clone_from(points);
    }

    /// Its cells.
    pub fn cells(&self) -> Cells {
        self.cells
    }

    /// All points, in Morton order.
    pub fn points(&self) -> &[Point] {
        &self.points
    }

    /// Replaces the contents with `entries`, each a point and its cell's code.
    pub fn rebuild(&mut self, entries: impl Iterator<Item = (u32, Point)> + Clone) {
        // Counting two places up leaves each cell's start one place up, where scattering turns it into the next's.
        self.starts.fill(0);
        entries.clone().for_each(|(code, _)| self.starts[code as usize + 2] += 1);
        let mut total = 0;
        for start in &mut self.starts {
            total += *start;
            *start = total;
        }
        self.points.resize(total as usize, Point::default());
        entries.for_each(|(code, point)| {
            let next = &mut self.starts[code as usize + 1];
            self.points[*next as usize] = point;
            *next += 1;
        });
    }

    /// Calls `visit` with runs of points that together hold all those within `radius` of `centre`, and more.
    #[inline]
    pub fn visit_runs(&self, centre: Vec3, radius: Fixed, mut visit: impl FnMut(&[Point])) {
        if self.points.is_empty() {
            return;
        }
        let (first, last) = self.cells.lines(centre.x - radius, centre.x + radius).into_inner();
        for row in self.cells.lines(centre.y - radius, centre.y + radius) {
            let row_bits = morton::spread(row) << 1;
            let mut column = first;
            while column <= last {
                // An even column and the next are consecutive codes.
                let width = if column % 2 == 0 && column < last { 2 } else { 1 };
                let code = (row_bits | morton::spread(column)) as usize;
                visit(
                    &self.points[self.starts[code] as usize..self.starts[code + usize::from(width)] as usize],
                );
                column += width;
            }
        }
    }

    /// Calls `visit` with each point within `radius` of `centre` and its raw squared distance, in no set order.
    #[inline]
    pub fn visit(&self, centre: Vec3, radius: Fixed, mut visit: impl FnMut(&Point, u64)) {
        let limit = u64::from(radius.raw().max(0).cast_unsigned()).pow(2);
        self.visit_runs(centre, radius, |run| {
            for point in run {
                let distance_squared = (point.position - centre).length_squared_raw();
                if distance_squared <= limit {
                    visit(point, distance_squared);
                }
            }
        });
    }
}
