//! A turn: all that enters a room's world in one tick.

use tickmesh_sim::{Data, Tick};

/// How many ticks past the last turn an input may be for.
pub const HORIZON: u64 = 128;

/// A set of seats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub struct Seats(pub u16);

impl Seats {
    /// No seat.
    pub const NONE: Self = Self(0);

    /// Every seat of a room of `count`.
    pub fn all(count: usize) -> Self {
        Self(((1u32 << count) - 1) as u16)
    }

    /// Whether `seat` is in the set.
    pub fn has(self, seat: usize) -> bool {
        self.0 >> seat & 1 == 1
    }

    /// Puts `seat` in, or takes it out.
    pub fn set(&mut self, seat: usize, is_in: bool) {
        self.0 = self.0 & !(1 << seat) | u16::from(is_in) << seat;
    }

    /// How many seats there are in it.
    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    /// The seats, lowest first.
    pub fn iter(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let seat = self.0.trailing_zeros() as usize;
            self.0 &= self.0.checked_sub(1)?;
            Some(seat)
        })
    }
}

impl FromIterator<usize> for Seats {
    fn from_iter<T: IntoIterator<Item = usize>>(seats: T) -> Self {
        Self(seats.into_iter().fold(0, |set, seat| set | 1 << seat))
    }
}

/// Who does what in a turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Data)]
pub struct Roll {
    /// Who has an input in it.
    pub present: Seats,
    /// Whose avatars leave.
    pub leaves: Seats,
    /// Who gets an avatar. Each has an [`Arrival`](crate::Arrival).
    pub joins: Seats,
    /// Who is to send the server the world as it is after this turn.
    pub saves: Seats,
}

impl Roll {
    /// A turn in which `present` give inputs, and nothing else happens.
    pub fn plain(present: Seats) -> Self {
        Self { present, ..Self::default() }
    }
}

/// One tick's roll and inputs.
#[derive(Debug)]
pub struct Turn<'a, I> {
    /// Who does what.
    pub roll: Roll,
    /// By seat. Those of absent seats mean nothing.
    pub inputs: &'a [I],
}

/// Turns in a ring, where each takes the place of an older one.
#[derive(Debug)]
pub struct TurnLog<I> {
    seats: usize,
    rolls: Box<[Roll]>,
    inputs: Box<[I]>,
}

impl<I: Clone + Default> TurnLog<I> {
    /// A ring of at least `ticks` turns.
    pub fn new(seats: usize, ticks: usize) -> Self {
        let ticks = ticks.next_power_of_two();
        Self {
            seats,
            rolls: vec![Roll::default(); ticks].into(),
            inputs: vec![I::default(); ticks * seats].into(),
        }
    }

    /// How many turns it holds.
    pub fn span(&self) -> u64 {
        self.rolls.len() as u64
    }

    /// The turn of `tick`, or whichever has its place.
    #[inline]
    pub fn turn(&self, tick: Tick) -> Turn<'_, I> {
        let place = self.place(tick);
        Turn { roll: self.rolls[place], inputs: &self.inputs[place * self.seats..][..self.seats] }
    }

    /// The place of the turn of `tick`, to fill it.
    #[inline]
    pub fn turn_mut(&mut self, tick: Tick) -> (&mut Roll, &mut [I]) {
        let place = self.place(tick);
        (&mut self.rolls[place], &mut self.inputs[place * self.seats..][..self.seats])
    }

    #[inline]
    fn place(&self, tick: Tick) -> usize {
        tick.0 as usize & (self.rolls.len() - 1)
    }
}
