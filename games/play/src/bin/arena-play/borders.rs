//! Where the listen server's shards meet. A real server tells its clients nothing of that.

use tickmesh_sim::engine::{Cells, morton};
use tickmesh_sim::{Fixed, Geometry, Vec3};

/// The ranges that workers start with: equal shares of the 2 m cells, in Morton order.
pub struct Borders {
    cells: Cells,
    /// The first code of each worker's range.
    starts: Vec<u32>,
    /// Each side of a cell that has another worker beyond it.
    pub lines: Vec<[Vec3; 2]>,
}

impl Borders {
    pub fn even(geometry: &Geometry, workers: usize) -> Self {
        let cells = Cells::new(geometry, Fixed::int(2), 1 << 14);
        let all = || (0..cells.across()).flat_map(|row| (0..cells.across()).map(move |column| (column, row)));
        let mut codes: Vec<_> = all().map(|(column, row)| morton::encode(column, row)).collect();
        codes.sort_unstable();
        let starts = (0..workers).map(|worker| codes[codes.len() * worker / workers]).collect();
        let mut borders = Self { cells, starts, lines: Vec::new() };
        let [east, north] = [Vec3::int(1, 0, 0), Vec3::int(0, 1, 0)].map(|way| way * cells.side());
        for corner in all().map(|(column, row)| Vec3::int(column.into(), row.into(), 0) * cells.side()) {
            for (across, along) in [(east, north), (north, east)] {
                if borders.owner(corner) != borders.owner(corner + across) {
                    borders
                        .lines
                        .push([corner + across, corner + across + along].map(|end| geometry.clamp(end)));
                }
            }
        }
        borders
    }

    pub fn owner(&self, position: Vec3) -> usize {
        self.starts.partition_point(|&start| start <= self.cells.code(position)) - 1
    }
}
