//! Every position, laid out for finding all those near a viewer.
//!
//! A circle crosses some thirty runs of the Morton grid, and each ends in a branch that cannot be predicted. Here it
//! crosses one run in each strip, and the axes are apart, so that four distances are taken at once.

use tickmesh_sim::engine::{Cells, Point, Slot};
use tickmesh_sim::{Fixed, Geometry, Vec3};
use wide::{f32x4, i32x4};

const LANES: usize = 4;

/// The square of a length, in the unit of [`Nearby::distances`]. No world's hash depends on these floats.
pub fn squared(length: Fixed) -> f32 {
    (length.raw() as f32).powi(2)
}

/// What a search found: all within its radius, and some more.
pub struct Nearby<'a> {
    /// Squared.
    pub distances: &'a [f32],
    pub slots: &'a [Slot],
}

pub struct Strips {
    rows: Cells,
    columns: Cells,
    /// The points of cell `c`, counted along each row in turn, are `starts[c]..starts[c + 1]`.
    starts: Vec<u32>,
    /// These and the next three have room for a last, partial vector.
    axes: [Vec<i32>; 3],
    slots: Vec<Slot>,
    found_distances: Vec<f32>,
    found_slots: Vec<Slot>,
}

impl Strips {
    pub fn new(geometry: &Geometry, radius: Fixed, capacity: usize) -> Self {
        let (rows, columns) = (Cells::new(geometry, radius / 2, 256), Cells::new(geometry, radius / 4, 256));
        Self {
            rows,
            columns,
            starts: vec![0; usize::from(rows.across()) * usize::from(columns.across()) + 2],
            axes: std::array::from_fn(|_| Vec::with_capacity(capacity + LANES)),
            slots: Vec::with_capacity(capacity + LANES),
            found_distances: Vec::with_capacity(capacity + LANES),
            found_slots: Vec::with_capacity(capacity + LANES),
        }
    }

    pub fn rebuild(&mut self, points: &[Point]) {
        let (rows, columns, room) = (self.rows, self.columns, points.len() + LANES);
        let cell = |at: Vec3| {
            usize::from(rows.line(at.y)) * usize::from(columns.across()) + usize::from(columns.line(at.x))
        };
        self.axes.iter_mut().for_each(|axis| axis.resize(room, 0));
        self.slots.resize(room, Slot(0));
        self.found_distances.resize(room, 0.0);
        self.found_slots.resize(room, Slot(0));

        // Counting two places up leaves each cell's start one place up, where scattering turns it into the next's.
        let starts = &mut self.starts[..];
        starts.fill(0);
        points.iter().for_each(|point| starts[cell(point.position) + 2] += 1);
        starts.iter_mut().fold(0, |total, start| {
            *start += total;
            *start
        });
        let ([east, north, up], slots) =
            (self.axes.each_mut().map(|axis| &mut axis[..room]), &mut self.slots[..room]);
        for &Point { position, slot } in points {
            let next = &mut starts[cell(position) + 1];
            let place = std::mem::replace(next, *next + 1) as usize;
            [east[place], north[place], up[place]] = position.axes().map(Fixed::raw);
            slots[place] = slot;
        }
    }

    #[inline]
    pub fn find(&mut self, centre: Vec3, radius: Fixed) -> Nearby<'_> {
        let (origin, side) = (centre.axes().map(|axis| i32x4::splat(axis.raw())), self.rows.side());
        let room = self.slots.len();
        let ([east, north, up], slots) =
            (self.axes.each_ref().map(|axis| &axis[..room]), &self.slots[..room]);
        let (distances, found) = (&mut self.found_distances[..room], &mut self.found_slots[..room]);
        let mut count = 0;
        for row in self.rows.lines(centre.y - radius, centre.y + radius) {
            let bottom = side * i32::from(row);
            let across = (bottom - centre.y).max(centre.y - bottom - side).max(Fixed::ZERO);
            let half_chord =
                Fixed::from_raw((squared(radius) - squared(across)).max(0.0).sqrt() as i32) + radius / 256;
            let (first, last) = self.columns.lines(centre.x - half_chord, centre.x + half_chord).into_inner();
            let starts = &self.starts[usize::from(row) * usize::from(self.columns.across())..];
            let (start, end) = (starts[usize::from(first)] as usize, starts[usize::from(last) + 1] as usize);
            let length = (end - start).next_multiple_of(LANES);
            let [east, north, up] = [east, north, up].map(|axis| axis[start..][..length].as_chunks().0);
            let slots = slots[start..][..length].as_chunks::<LANES>().0;
            let distances = distances[count..][..length].as_chunks_mut().0;
            let found = found[count..][..length].as_chunks_mut().0;
            for vector in 0..length / LANES {
                // Both ends are inside the world, so no difference overflows.
                let along = |axis: &[[i32; LANES]], origin| {
                    f32x4::from_i32x4(i32x4::from_array(axis[vector]) - origin)
                };
                let [x, y, z] = [along(east, origin[0]), along(north, origin[1]), along(up, origin[2])];
                (distances[vector], found[vector]) = ((x * x + y * y + z * z).to_array(), slots[vector]);
            }
            count += end - start;
        }
        Nearby { distances: &distances[..count], slots: &found[..count] }
    }
}

/// The members of a block whose distance is at most `limit`.
#[inline]
pub fn within(distances: &[f32; 64], limit: f32) -> u64 {
    distances.as_chunks().0.iter().rev().fold(0, |all, &distances| {
        all << LANES | u64::from(f32x4::from_array(distances).simd_le(f32x4::splat(limit)).to_bitmask())
    })
}
