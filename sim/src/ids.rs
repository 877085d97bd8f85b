use std::fmt;
use std::ops::Add;

use crate::Random;

/// An entity's name, the same on every worker and client, and never used again unless it has a key.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntityId(pub u64);

impl EntityId {
    /// Stands for the level in a [`Hit`](crate::Hit). No entity has it.
    pub const LEVEL: Self = Self(0);
    /// The bits that every keyed id has. One other id in 256 has them too, which does no harm.
    const KEYED: u64 = 0xff << 32;

    pub(crate) fn keyed(hash: u64) -> Self {
        Self(hash | Self::KEYED)
    }

    /// Whether it may have come from [`Context::find`](crate::Context::find), and so may be used again.
    #[doc(hidden)]
    pub fn is_keyed(self) -> bool {
        self.0 & Self::KEYED == Self::KEYED
    }

    /// An id that follows from this one and `count`. In a world without a key, it is the entity's `count`th spawn.
    pub fn child(self, count: u64) -> Self {
        Self(Random::new(self.0).fork(count).bits())
    }
}

impl fmt::Debug for EntityId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl fmt::Display for EntityId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

/// The number of a step of the world. It never wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tick(pub u64);

impl Tick {
    /// Later than any tick that will run.
    pub const NEVER: Self = Self(u64::MAX);

    /// Ticks from `earlier` to this one, or zero if it is not earlier.
    #[inline]
    pub const fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The tick `ticks` before this one, or the first.
    #[inline]
    pub const fn back(self, ticks: u64) -> Self {
        Self(self.0.saturating_sub(ticks))
    }
}

impl Add<u64> for Tick {
    type Output = Self;
    #[inline]
    fn add(self, ticks: u64) -> Self {
        Self(self.0.saturating_add(ticks))
    }
}

impl fmt::Display for Tick {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A team, party or guild. The game gives the numbers their meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group(pub u32);
