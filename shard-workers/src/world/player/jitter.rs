//! Where inputs wait for their tick. At most one leaves per tick, so sending more buys no speed.

use tickmesh_aoi::{INPUT_WINDOW, InputNumber, StampedInput, ViewTime};
use tickmesh_sim::engine::Rewind;
use tickmesh_sim::{Data, Tick};

use crate::Counters;

/// At 60 Hz: a queue that never falls under the upper in a whole second is cut to the lower.
const STANDING: std::ops::Range<u32> = 2..4;
/// How long the last input repeats while no other comes. After that the player holds no key.
const REPEAT_MS: u32 = 250;

/// An input that is waiting.
#[derive(Clone, Debug, Default)]
struct Entry<I> {
    input: I,
    /// From its view time to its arrival, in 256ths of a tick.
    delay: u16,
    /// The low bits of the tick during which it arrived.
    arrived: u16,
}

/// With a small input, all but `entries` shares a cache line with the rest of a player's intent.
#[derive(Debug)]
#[repr(C)]
pub struct JitterBuffer<I> {
    /// The last number applied or given up. The next sixteen have a place.
    passed: u64,
    applied: InputNumber,
    /// Bit n is set if number `passed + 1 + n` is waiting.
    waiting: u32,
    last: (I, Rewind),
    /// The last input's rewind, before the limit on rewinds.
    lag: Rewind,
    /// The fewest inputs left waiting by any tick of the current second.
    least_left: u32,
    margin: u32,
    ticks_left: u16,
    /// Ticks for which `last` may still repeat.
    repeats_left: u16,
    tick_hz: u16,
    /// Whether inputs have come, and then none for so long that the last no longer repeats.
    pub is_silent: bool,
    entries: [Entry<I>; INPUT_WINDOW],
}

impl<I: Data + Default> JitterBuffer<I> {
    pub fn new(tick_hz: u16) -> Self {
        Self {
            passed: 0,
            applied: InputNumber(0),
            waiting: 0,
            last: Self::idle(),
            lag: Rewind::NONE,
            least_left: u32::MAX,
            margin: 0,
            ticks_left: tick_hz,
            repeats_left: 0,
            tick_hz,
            is_silent: false,
            entries: Default::default(),
        }
    }

    /// The input of a player who has given none lately. It is conformed, as the command log would make it.
    fn idle() -> (I, Rewind) {
        let mut input = I::default();
        input.conform();
        (input, Rewind::NONE)
    }

    /// Takes over from another node. The way here has lengthened the queue, which the client gets time to mend.
    pub fn resume(&mut self, applied: InputNumber) {
        (self.passed, self.applied, self.ticks_left) = (applied.0, applied, 5 * self.tick_hz);
    }

    /// The number up to which no input is missing.
    pub fn complete(&self) -> InputNumber {
        InputNumber(self.passed + u64::from(self.waiting.trailing_ones()))
    }

    pub fn last_applied(&self) -> InputNumber {
        self.applied
    }

    /// The whole ticks from what the client drew to when its last input was applied.
    pub fn lag_ticks(&self) -> u16 {
        self.lag.0.div_ceil(Rewind::PER_TICK)
    }

    /// Zero if it ran dry since the last call, else one more than the fewest inputs to spare.
    pub fn take_margin(&mut self) -> u32 {
        std::mem::replace(&mut self.margin, u32::MAX)
    }

    fn waiting(&self) -> u32 {
        self.waiting.count_ones()
    }

    /// Stores an input that came during `tick`, unless it is a repeat. A full buffer drops its oldest.
    #[inline]
    pub fn insert(
        &mut self,
        number: InputNumber,
        stamped: &StampedInput<I>,
        tick: Tick,
        counters: &mut Counters,
    ) {
        let Some(mut offset) = number.0.checked_sub(self.passed + 1) else { return };
        if offset >= INPUT_WINDOW as u64 {
            let (before, excess) = (self.waiting(), offset + 1 - INPUT_WINDOW as u64);
            self.pass(excess);
            let pushed_out = u64::from(before - self.waiting());
            counters.input_overflow += pushed_out;
            counters.input_lost += excess - pushed_out;
            offset -= excess;
        }
        if self.waiting & 1 << offset == 0 {
            self.waiting |= 1 << offset;
            let delay = ViewTime::at(tick).0.saturating_sub(stamped.view_time.0).min(u16::MAX.into()) as u16;
            self.entries[number.0 as usize % INPUT_WINDOW] =
                Entry { input: stamped.input.clone(), delay, arrived: tick.0 as u16 };
        }
    }

    /// The input for the tick after `tick`: the oldest waiting, or else the last again, or in the end the default.
    ///
    /// Its rewind is the delay that the client claims, up to `credible`, plus its wait here, up to `most` in all.
    #[inline]
    pub fn take(
        &mut self,
        tick: Tick,
        credible: Rewind,
        most: Rewind,
        counters: &mut Counters,
    ) -> &(I, Rewind) {
        self.trim(counters);
        if self.waiting == 0 {
            counters.inputs_repeated += u64::from(self.applied.0 > 0);
            (self.least_left, self.margin) = (0, 0);
            match self.repeats_left.checked_sub(1) {
                Some(left) => self.repeats_left = left,
                None => (self.last, self.is_silent) = (Self::idle(), self.applied.0 > 0),
            }
            return &self.last;
        }
        let missing = self.waiting.trailing_zeros();
        self.pass((missing + 1).into());
        counters.input_lost += u64::from(missing);
        counters.inputs_applied += 1;
        self.applied = InputNumber(self.passed);
        self.least_left = self.least_left.min(self.waiting());
        self.margin = self.margin.min(self.waiting() + 1);

        let entry = &self.entries[self.passed as usize % INPUT_WINDOW];
        let waited = (tick.0 as u16).wrapping_sub(entry.arrived).saturating_mul(Rewind::PER_TICK);
        self.lag = Rewind(entry.delay.min(credible.0).saturating_add(waited));
        let rewind = self.lag.min(most);
        counters.rewinds_clamped +=
            u64::from(most > Rewind::NONE && rewind.0 < entry.delay.saturating_add(waited));
        (self.last, self.is_silent) = ((entry.input.clone(), rewind), false);
        self.repeats_left = (u32::from(self.tick_hz) * REPEAT_MS / 1_000) as u16;
        &self.last
    }

    /// After a burst the queue would stay long for good, and all of it is delay. Once a second, skips the excess.
    #[inline]
    fn trim(&mut self, counters: &mut Counters) {
        self.ticks_left -= 1;
        if self.ticks_left == 0 {
            let (standing, scale) =
                (self.least_left.min(self.waiting()), u32::from(self.tick_hz).div_ceil(60).min(3));
            let excess = if standing >= STANDING.end * scale { standing - STANDING.start * scale } else { 0 };
            for _ in 0..excess {
                self.pass((self.waiting.trailing_zeros() + 1).into());
            }
            counters.input_trimmed += u64::from(excess);
            (self.least_left, self.ticks_left) = (u32::MAX, self.tick_hz);
        }
    }

    fn pass(&mut self, numbers: u64) {
        self.passed += numbers;
        self.waiting = self.waiting.unbounded_shr(numbers.min(32) as u32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOUR_TICKS: Rewind = Rewind(4 * Rewind::PER_TICK);

    #[derive(Default)]
    struct Rig {
        buffer: Option<JitterBuffer<u64>>,
        counters: Counters,
        tick: Tick,
    }

    impl Rig {
        fn send(&mut self, numbers: impl IntoIterator<Item = u64>) {
            for number in numbers {
                let stamped = StampedInput { input: number, view_time: ViewTime(0) };
                let buffer = self.buffer.get_or_insert_with(|| JitterBuffer::new(60));
                buffer.insert(InputNumber(number), &stamped, self.tick, &mut self.counters);
            }
        }

        fn run(&mut self) -> (u64, Rewind) {
            self.tick = self.tick + 1;
            *self.buffer.as_mut().unwrap().take(
                self.tick.back(1),
                FOUR_TICKS,
                Rewind(u16::MAX),
                &mut self.counters,
            )
        }
    }

    #[test]
    fn inputs_apply_once_each_in_order_and_the_last_repeats() {
        let mut rig = Rig::default();
        rig.send([2, 1, 2, 3, 1]);
        assert_eq!([(); 5].map(|()| rig.run().0), [1, 2, 3, 3, 3]);
        rig.send([3, 6]);
        assert_eq!(rig.run().0, 6);
        assert_eq!((rig.counters.inputs_repeated, rig.counters.input_lost), (2, 2));
    }

    #[test]
    fn the_last_input_repeats_for_250_ms_and_then_the_default_applies() {
        let mut rig = Rig::default();
        for number in [1, 2] {
            rig.send([number]);
            let applied: Vec<_> = (0..100).map(|_| rig.run().0).collect();
            assert_eq!(applied, [[number; 1 + 15].as_slice(), &[0; 84]].concat());
        }
    }

    #[test]
    fn the_input_before_the_first_is_within_its_declared_range() {
        #[derive(Clone, Debug, Default, PartialEq, Data)]
        struct Weapon(#[field(range = 1..=3)] u8);
        let mut buffer = JitterBuffer::<Weapon>::new(60);
        assert_eq!(buffer.take(Tick(1), FOUR_TICKS, FOUR_TICKS, &mut Counters::default()).0, Weapon(1));
    }

    #[test]
    fn a_full_buffer_drops_the_oldest() {
        let mut rig = Rig::default();
        rig.send(1..=20);
        assert_eq!((rig.run().0, rig.counters.input_overflow), (5, 4));
    }

    #[test]
    fn a_standing_queue_shrinks_again() {
        let mut rig = Rig::default();
        rig.send(1..=15);
        let lags: Vec<_> = (16..200).map(|number| (rig.send([number]), number - rig.run().0).1).collect();
        assert_eq!((lags[0], lags[150]), (15, STANDING.start.into()));
    }

    #[test]
    fn a_false_view_time_buys_no_rewind() {
        let mut rig = Rig { tick: Tick(100), ..Rig::default() };
        rig.send([1, 2]);
        assert_eq!([rig.run().1, rig.run().1], [FOUR_TICKS, Rewind(5 * Rewind::PER_TICK)]);
        assert_eq!(rig.counters.rewinds_clamped, 2);
    }
}
