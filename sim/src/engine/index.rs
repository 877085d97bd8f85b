//! The spatial index: positions by their layer and the Morton code of their cell.
//!
//! The index is sparse, so an empty cell takes no memory. It is updated in place, so an entity at rest costs a tick
//! nothing. A cell is a list of chunks with one array for each axis, so a search can take several distances at once.

use std::collections::HashMap;
use std::hash::BuildHasherDefault;

use arrayvec::ArrayVec;
use tickmesh_bits::cache::prefetch;

use super::store::IdHasher;
use super::{Cells, Slot, morton};
use crate::{Fixed, Geometry, Vec3};

const NONE: u32 = u32::MAX;

/// Some of the entities of one cell.
#[derive(Clone, Debug, Default)]
#[repr(C, align(64))]
pub struct Chunk {
    /// The raw x, y and z of each entry.
    pub axes: [[i32; Chunk::CAPACITY]; 3],
    /// The slot of each entry.
    pub slots: [Slot; Chunk::CAPACITY],
}

impl Chunk {
    /// The most entries in one chunk.
    pub const CAPACITY: usize = 16;

    #[inline]
    fn position(&self, lane: usize) -> Vec3 {
        let [x, y, z] = [0, 1, 2].map(|axis| Fixed::from_raw(self.axes[axis][lane]));
        Vec3::new(x, y, z)
    }
}

/// A slot's cell, and its entry: a chunk's number times [`Chunk::CAPACITY`], plus the lane.
#[derive(Clone, Copy, Debug)]
struct Place {
    layer: u32,
    code: u32,
    entry: u32,
}

/// Slots by position.
#[derive(Clone, Debug)]
pub struct Index {
    cells: Cells,
    /// By [`key`], the cell's last entry. Only the chunk of that entry can have free lanes.
    last: HashMap<u64, u32, BuildHasherDefault<IdHasher>>,
    chunks: Vec<Chunk>,
    /// By chunk, the full chunk that precedes it in its cell.
    previous: Vec<u32>,
    spare: Vec<u32>,
    places: Vec<Place>,
}

/// Names a cell, and is its own hash.
#[inline]
fn key(layer: u32, code: u32) -> u64 {
    (u64::from(layer) << 32 | u64::from(code)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26)
}

#[inline]
fn split(entry: u32) -> (usize, usize) {
    (entry as usize / Chunk::CAPACITY, entry as usize % Chunk::CAPACITY)
}

impl Index {
    /// An empty index for searches of about `radius`. It takes `capacity` slots before it allocates again.
    pub fn new(geometry: &Geometry, radius: Fixed, capacity: usize) -> Self {
        let cells = Cells::new(geometry, radius, u16::MAX);
        let occupied = capacity.min(usize::from(cells.across()).pow(2));
        let chunks = occupied + capacity / Chunk::CAPACITY;
        Self {
            cells,
            // Under half full, the map clears its tombstones in place and does not allocate.
            last: HashMap::with_capacity_and_hasher(2 * occupied, Default::default()),
            chunks: Vec::with_capacity(chunks),
            previous: Vec::with_capacity(chunks),
            spare: Vec::with_capacity(chunks),
            places: Vec::with_capacity(capacity),
        }
    }

    /// The Morton code of the cell that holds `slot`, if the index lists the slot.
    #[inline]
    pub fn code(&self, slot: Slot) -> Option<u32> {
        self.place(slot).map(|place| place.code)
    }

    #[inline]
    fn place(&self, slot: Slot) -> Option<Place> {
        self.places.get(slot.index()).copied().filter(|place| place.entry != NONE)
    }

    #[inline]
    pub(super) fn prefetch(&self, slot: Slot) {
        self.places.get(slot.index()).into_iter().for_each(prefetch);
    }

    #[inline]
    pub(super) fn prefetch_entry(&self, slot: Slot) {
        self.place(slot).into_iter().for_each(|place| prefetch(&self.chunks[split(place.entry).0]));
    }

    /// Lists `slot` at `position` in `layer`, in place of where it was.
    #[inline]
    pub fn put(&mut self, slot: Slot, layer: u32, position: Vec3) {
        let code = self.cells.code(position);
        if self.place(slot).is_none_or(|place| (place.layer, place.code) != (layer, code)) {
            self.remove(slot);
            self.append(slot, layer, code);
        }
        self.write(self.places[slot.index()].entry, slot, position);
    }

    /// Takes `slot` out, if it is listed. The cell's last entry fills the gap.
    pub fn remove(&mut self, slot: Slot) {
        let Some(Place { layer, code, entry: gap }) = self.place(slot) else { return };
        let (cell, last) = (key(layer, code), self.last[&key(layer, code)]);
        let (chunk, lane) = split(last);
        let moved = self.chunks[chunk].slots[lane];
        self.write(gap, moved, self.chunks[chunk].position(lane));
        self.places[moved.index()].entry = gap;
        self.places[slot.index()].entry = NONE;
        match (lane, self.previous[chunk]) {
            (0, NONE) => self.last.remove(&cell),
            (0, previous) => self.last.insert(cell, (previous + 1) * Chunk::CAPACITY as u32 - 1),
            _ => self.last.insert(cell, last - 1),
        };
        self.spare.extend((lane == 0).then_some(chunk as u32));
    }

    fn append(&mut self, slot: Slot, layer: u32, code: u32) {
        let entry = match self.last.get(&key(layer, code)).copied() {
            Some(last) if split(last).1 + 1 < Chunk::CAPACITY => last + 1,
            full => {
                let chunk = self.spare.pop().unwrap_or_else(|| {
                    self.chunks.push(Chunk::default());
                    self.previous.push(NONE);
                    self.chunks.len() as u32 - 1
                });
                self.previous[chunk as usize] = full.map_or(NONE, |last| split(last).0 as u32);
                chunk * Chunk::CAPACITY as u32
            }
        };
        self.last.insert(key(layer, code), entry);
        self.places.resize(self.places.len().max(slot.index() + 1), Place { layer: 0, code: 0, entry: NONE });
        self.places[slot.index()] = Place { layer, code, entry };
    }

    #[inline]
    fn write(&mut self, entry: u32, slot: Slot, position: Vec3) {
        let (chunk, lane) = split(entry);
        let Chunk { axes, slots } = &mut self.chunks[chunk];
        [axes[0][lane], axes[1][lane], axes[2][lane]] = position.axes().map(Fixed::raw);
        slots[lane] = slot;
    }

    /// Calls `visit` with each chunk of the cells that touch the rectangle from `low` to `high`, and with the number
    /// of its lanes that are in use.
    #[inline(always)]
    pub fn visit_chunks(&self, layer: u32, low: Vec3, high: Vec3, mut visit: impl FnMut(&Chunk, usize)) {
        if self.last.is_empty() {
            return;
        }
        let (mut rows, columns) = (self.cells.lines(low.y, high.y), self.cells.lines(low.x, high.x));
        let (mut row, mut column) = (rows.next().filter(|_| !columns.is_empty()), *columns.start());
        while row.is_some() {
            // Cells are looked up some at a time, so that the waits for their chunks overlap.
            let mut found = ArrayVec::<u32, 32>::new();
            while let Some(line) = row.filter(|_| !found.is_full()) {
                if let Some(&last) = self.last.get(&key(layer, morton::encode(column, line))) {
                    prefetch(&self.chunks[split(last).0]);
                    found.push(last);
                }
                (row, column) =
                    if column < *columns.end() { (row, column + 1) } else { (rows.next(), *columns.start()) };
            }
            for &last in &found {
                let (mut chunk, mut length) = (split(last).0 as u32, split(last).1 + 1);
                while chunk != NONE {
                    visit(&self.chunks[chunk as usize], length);
                    (chunk, length) = (self.previous[chunk as usize], Chunk::CAPACITY);
                }
            }
        }
    }

    /// Calls `visit` with each slot within `radius` of `centre` and its raw squared distance, in no set order.
    #[inline]
    pub fn visit(&self, layer: u32, centre: Vec3, radius: Fixed, mut visit: impl FnMut(Slot, u64)) {
        let (limit, extent) =
            (u64::from(radius.raw().max(0).cast_unsigned()).pow(2), Vec3::new(radius, radius, radius));
        self.visit_chunks(layer, centre - extent, centre + extent, |chunk, length| {
            for lane in 0..length {
                let distance_squared = (chunk.position(lane) - centre).length_squared_raw();
                if distance_squared <= limit {
                    visit(chunk.slots[lane], distance_squared);
                }
            }
        });
    }

    /// Calls `visit` with each slot in the rectangle from `low` to `high`, in no set order.
    #[inline]
    pub(super) fn visit_between(&self, layer: u32, low: Vec3, high: Vec3, mut visit: impl FnMut(Slot)) {
        self.visit_chunks(layer, low, high, |Chunk { axes: [x, y, _], slots }, length| {
            let (across, along) = (low.x.raw()..=high.x.raw(), low.y.raw()..=high.y.raw());
            let inside = (0..length).filter(|&lane| across.contains(&x[lane]) & along.contains(&y[lane]));
            inside.for_each(|lane| visit(slots[lane]));
        });
    }

    /// Becomes `other`, and keeps its own memory.
    pub(super) fn copy_from(&mut self, Self { cells: _, last, chunks, previous, spare, places }: &Self) {
        self.last.clone_from(last);
        self.chunks.clone_from(chunks);
        self.previous.clone_from(previous);
        self.spare.clone_from(spare);
        self.places.clone_from(places);
    }
}
