//! The distances from a viewer to the entities around it, four at a time.

use tickmesh_sim::engine::{Chunk, Index, Slot};
use tickmesh_sim::{Fixed, Vec3};
use wide::{f32x4, i32x4};

const LANES: usize = 4;

/// The square of a length, in the unit of [`Nearby`]'s distances. No world's hash depends on these floats.
pub fn squared(length: Fixed) -> f32 {
    (length.raw() as f32).powi(2)
}

/// The bits of the `distances` that are at most `limit`.
#[inline]
pub fn within<const N: usize>(distances: &[f32; N], limit: f32) -> u64 {
    distances.as_chunks().0.iter().rev().fold(0, |all, &distances| {
        all << LANES | u64::from(f32x4::from_array(distances).simd_le(f32x4::splat(limit)).to_bitmask())
    })
}

/// What a search of the index found, by chunk. Lists of chunks let the caller walk 64 entries with one branch.
pub struct Nearby {
    /// Squared. An unused lane is infinitely far.
    distances: Vec<[f32; Chunk::CAPACITY]>,
    slots: Vec<[Slot; Chunk::CAPACITY]>,
}

impl Nearby {
    const CHUNKS_A_BLOCK: usize = 64 / Chunk::CAPACITY;

    pub fn new(capacity: usize) -> Self {
        let chunks = 64 + capacity / Chunk::CAPACITY;
        Self { distances: Vec::with_capacity(chunks), slots: Vec::with_capacity(chunks) }
    }

    /// Calls `visit` with each slot within `radius` of `centre`, and its squared distance.
    #[inline]
    pub fn visit(&mut self, index: &Index, centre: Vec3, radius: Fixed, mut visit: impl FnMut(Slot, f32)) {
        let (origin, extent) =
            (centre.axes().map(|axis| i32x4::splat(axis.raw())), Vec3::new(radius, radius, radius));
        self.distances.clear();
        self.slots.clear();
        index.visit_chunks(centre - extent, centre + extent, |chunk, length| {
            let mut distances = [0.0; Chunk::CAPACITY];
            for (vector, distances) in distances.as_chunks_mut().0.iter_mut().enumerate() {
                // Both ends are inside the world, so no difference overflows.
                let along = |axis: usize| {
                    f32x4::from_i32x4(
                        i32x4::from_array(chunk.axes[axis].as_chunks().0[vector]) - origin[axis],
                    )
                };
                let lanes = f32x4::from_array(std::array::from_fn(|lane| (vector * LANES + lane) as f32));
                let [x, y, z] = [along(0), along(1), along(2)];
                let unused = lanes.simd_ge(f32x4::splat(length as f32)) & f32x4::splat(f32::INFINITY);
                *distances = (x * x + y * y + z * z + unused).to_array();
            }
            self.distances.push(distances);
            self.slots.push(chunk.slots);
        });
        let chunks = self.slots.len().next_multiple_of(Self::CHUNKS_A_BLOCK);
        self.distances.resize(chunks, [f32::INFINITY; Chunk::CAPACITY]);
        self.slots.resize(chunks, [Slot(0); Chunk::CAPACITY]);
        let blocks = self
            .distances
            .as_flattened()
            .as_chunks::<64>()
            .0
            .iter()
            .zip(self.slots.as_flattened().as_chunks::<64>().0);
        for (distances, slots) in blocks {
            for index in super::members::each(0, within(distances, squared(radius))) {
                visit(slots[index % 64], distances[index % 64]);
            }
        }
    }
}
