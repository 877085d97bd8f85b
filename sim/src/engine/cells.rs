//! The world's division into cells.

use std::ops::RangeInclusive;

use super::morton;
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
