//! The distances from a viewer to the entities around it.

use tickmesh_sim::engine::{Chunk, Index, Slot};
use tickmesh_sim::{Angle, Fixed, Vec3};
use wide::f32x4;

use super::members::each;

const LANES: usize = 4;
/// A viewer aims at what is within this of the line that it faces, plus this share of the distance.
const AIM_WIDTH: Fixed = Fixed::ratio(3, 2);
const AIM_SPREAD: f32 = 1.0 / 32.0;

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

/// What a search of the index found, by chunk. Four chunks make a block, whose entries in range are one mask.
pub struct Nearby {
    /// Squared. An unused lane is infinitely far.
    distances: Vec<[f32; Chunk::CAPACITY]>,
    slots: Vec<[Slot; Chunk::CAPACITY]>,
}

impl Nearby {
    pub fn new(capacity: usize) -> Self {
        let chunks = 64 + capacity / Chunk::CAPACITY;
        Self { distances: Vec::with_capacity(chunks), slots: Vec::with_capacity(chunks) }
    }

    /// Calls `visit` with each slot within `radius` of `centre`, and its squared distance.
    #[inline(always)]
    pub fn visit(
        &mut self,
        index: &Index,
        (centre, layer): (Vec3, u32),
        radius: Fixed,
        mut visit: impl FnMut(Slot, f32),
    ) {
        measure(self, index, layer, centre, radius);
        let (distances, slots) = (
            self.distances.as_flattened().as_chunks::<64>().0,
            self.slots.as_flattened().as_chunks::<64>().0,
        );
        for (distances, slots) in distances.iter().zip(slots) {
            for index in each(0, within(distances, squared(radius))) {
                visit(slots[index % 64], distances[index % 64]);
            }
        }
    }
}

/// Fills `found` with whole blocks, from the cells around `centre`.
#[inline(never)]
fn measure(found: &mut Nearby, index: &Index, layer: u32, centre: Vec3, radius: Fixed) {
    let (origin, extent) = (centre.axes().map(Fixed::raw), Vec3::new(radius, radius, radius));
    found.distances.clear();
    found.slots.clear();
    index.visit_chunks(layer, centre - extent, centre + extent, |chunk, length| {
        let distances = found.distances.push_mut([0.0; Chunk::CAPACITY]);
        for (lane, distance) in distances.iter_mut().enumerate() {
            // An unused lane may hold anything.
            let along = |axis: usize| (chunk.axes[axis][lane].wrapping_sub(origin[axis]) as f32).powi(2);
            *distance = along(0)
                + along(1)
                + along(2)
                + if (lane as u32) < length as u32 { 0.0 } else { f32::INFINITY };
        }
        found.slots.push(chunk.slots);
    });
    let chunks = found.slots.len().next_multiple_of(64 / Chunk::CAPACITY);
    found.distances.resize(chunks, [f32::INFINITY; Chunk::CAPACITY]);
    found.slots.resize(chunks, [Slot(0); Chunk::CAPACITY]);
}

/// Calls `visit` with each slot that a viewer at `centre` aims at, seen from above, up to about `range`.
pub fn visit_aimed(
    index: &Index,
    (centre, layer): (Vec3, u32),
    facing: Angle,
    range: Fixed,
    mut visit: impl FnMut(Slot),
) {
    let (end, margin) = (centre + facing.direction() * range, AIM_WIDTH + range / 32);
    let low = Vec3 { x: centre.x.min(end.x) - margin, y: centre.y.min(end.y) - margin, ..centre };
    let high = Vec3 { x: centre.x.max(end.x) + margin, y: centre.y.max(end.y) + margin, ..centre };
    let ([cos, sin, _], origin) =
        (facing.direction().axes().map(|axis| axis.to_f64() as f32), centre.axes().map(Fixed::raw));
    index.visit_chunks(layer, low, high, |chunk, length| {
        let excess: [f32; Chunk::CAPACITY] = std::array::from_fn(|lane| {
            let [x, y] = [0, 1].map(|axis| chunk.axes[axis][lane].wrapping_sub(origin[axis]) as f32);
            let (along, across) = (x * cos + y * sin, (y * cos - x * sin).abs());
            (across - AIM_WIDTH.raw() as f32 - along * AIM_SPREAD).max(-along)
        });
        each(0, within(&excess, 0.0) & ((1 << length) - 1))
            .for_each(|lane| visit(chunk.slots[lane % Chunk::CAPACITY]));
    });
}
