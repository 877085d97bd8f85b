//! Hot fields as a row of 32-bit numbers, which is what replication keeps and takes differences of.

use std::marker::PhantomData;

use tickmesh_bits::{BitReader, BitWriter, Malformed};

use super::{Data, FieldClass, MAX_HOT_FIELD_BITS, Numeric, Quantiser};

/// One number of the row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane {
    /// Its width, at most 32.
    pub bits: u32,
    /// Whether it is an angle, which a client may draw within a tolerance.
    pub is_angle: bool,
}

/// The lanes of a field with a range or a precision: one for each of its numbers.
#[derive(Debug)]
pub struct NumericLanes<T>(Quantiser, PhantomData<T>);

impl<T: Numeric> NumericLanes<T> {
    /// For a field with this range and precision.
    pub const fn new(quantiser: Quantiser) -> Self {
        Self(quantiser, PhantomData)
    }

    /// How many lanes it takes.
    pub const fn count(&self) -> usize {
        T::AXES
    }

    /// Appends their descriptions.
    pub fn lanes(&self, out: &mut Vec<Lane>) {
        out.extend(std::iter::repeat_n(Lane { bits: self.0.bits(), is_angle: T::WRAPS }, T::AXES));
    }

    /// How the field is sent.
    pub fn class(&self) -> FieldClass {
        if T::WRAPS { FieldClass::Angle } else { FieldClass::Discrete }
    }

    /// Fills the first lanes, and returns the rest.
    #[inline]
    pub fn write<'a>(&self, value: &T, lanes: &'a mut [u32]) -> &'a mut [u32] {
        let (own, rest) = lanes.split_at_mut(T::AXES);
        for (axis, lane) in own.iter_mut().enumerate() {
            *lane = self.0.step_of(value.axis(axis));
        }
        rest
    }

    /// Reads the first lanes, and returns the rest.
    pub fn read<'a>(&self, value: &mut T, lanes: &'a [u32]) -> Result<&'a [u32], Malformed> {
        let (own, rest) = lanes.split_at(T::AXES);
        for (axis, &lane) in own.iter().enumerate() {
            value.set_axis(axis, self.0.raw_of(lane)?);
        }
        Ok(rest)
    }
}

/// The lanes of any other small field: its packed bits, 32 at a time.
#[derive(Debug, Default)]
pub struct PackedLanes<T>(PhantomData<T>);

impl<T: Data> PackedLanes<T> {
    /// For a field of type `T`.
    pub const fn new() -> Self {
        Self(PhantomData)
    }

    /// How many lanes it takes.
    pub const fn count(&self) -> usize {
        T::MAX_BITS.div_ceil(32)
    }

    /// Appends their descriptions.
    pub fn lanes(&self, out: &mut Vec<Lane>) {
        let width = |lane: usize| (T::MAX_BITS - lane * 32).min(32) as u32;
        out.extend((0..self.count()).map(|lane| Lane { bits: width(lane), is_angle: false }));
    }

    /// Fills the first lanes, and returns the rest.
    #[inline]
    pub fn write<'a>(&self, value: &T, lanes: &'a mut [u32]) -> &'a mut [u32] {
        let mut bytes = [0; MAX_HOT_FIELD_BITS / 8 + 8];
        value.pack(&mut BitWriter::new(&mut bytes));
        let (own, rest) = lanes.split_at_mut(self.count());
        for (lane, word) in own.iter_mut().zip(bytes.as_chunks().0) {
            *lane = u32::from_le_bytes(*word);
        }
        rest
    }

    /// Reads the first lanes, and returns the rest.
    pub fn read<'a>(&self, value: &mut T, lanes: &'a [u32]) -> Result<&'a [u32], Malformed> {
        let mut bytes = [0; MAX_HOT_FIELD_BITS / 8];
        let (own, rest) = lanes.split_at(self.count());
        for (word, lane) in bytes.as_chunks_mut().0.iter_mut().zip(own) {
            *word = lane.to_le_bytes();
        }
        *value = T::unpack(&mut BitReader::new(&bytes))?;
        Ok(rest)
    }
}
