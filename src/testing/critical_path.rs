//! How long a node's ticks would take with a core for each worker. This is a projection: all workers run on one thread.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tickmesh_shard_workers::{Clock, Phase};

/// What a worker does from the start of a tick to the barrier, and from there to the start of the next.
const SECTIONS: [&[Phase]; 2] = [
    &[Phase::Step],
    &[Phase::Exchange, Phase::Interest, Phase::Pack, Phase::Seal, Phase::Send, Phase::Receive, Phase::Open],
];

type Spent = [Duration; Phase::ALL.len()];

/// Sums over the ticks so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timing {
    /// The slowest worker's time in each section of each tick.
    pub critical_path: Duration,
    /// By phase, the time of all workers.
    pub spent: Spent,
}

impl Timing {
    pub fn since(&self, earlier: &Self) -> Self {
        let spent = std::array::from_fn(|phase| self.spent[phase] - earlier.spent[phase]);
        Self { critical_path: self.critical_path - earlier.critical_path, spent }
    }

    pub fn busy(&self) -> Duration {
        self.spent.iter().sum()
    }
}

pub(crate) struct CriticalPath {
    pub timing: Timing,
    /// By worker, in the tick at hand.
    spent: Vec<Spent>,
}

impl CriticalPath {
    pub fn new(workers: usize) -> Self {
        Self { timing: Timing::default(), spent: vec![Spent::default(); workers] }
    }

    /// The virtual `clock` for one poll of `worker`, which notes the real time of each phase.
    pub fn time<'a>(&'a mut self, worker: usize, clock: &'a dyn Clock) -> impl Clock + 'a {
        let spent = Cell::from_mut(&mut self.spent[worker][..]).as_slice_of_cells();
        TimedClock { clock, spent, last: Cell::new(Instant::now()) }
    }

    pub fn end_tick(&mut self) {
        for section in SECTIONS {
            let of_worker =
                |spent: &Spent| section.iter().map(|&phase| spent[phase as usize]).sum::<Duration>();
            self.timing.critical_path += self.spent.iter().map(of_worker).max().unwrap_or_default();
        }
        for spent in &mut self.spent {
            self.timing.spent.iter_mut().zip(std::mem::take(spent)).for_each(|(sum, part)| *sum += part);
        }
    }
}

struct TimedClock<'a> {
    clock: &'a dyn Clock,
    spent: &'a [Cell<Duration>],
    last: Cell<Instant>,
}

impl Clock for TimedClock<'_> {
    fn now(&self) -> Duration {
        self.clock.now()
    }

    fn unix_seconds(&self) -> u64 {
        self.clock.unix_seconds()
    }

    fn lap(&self, phase: Phase) -> Duration {
        let now = Instant::now();
        self.spent[phase as usize].update(|spent| spent + (now - self.last.replace(now)));
        self.clock.now()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_section_takes_as_long_as_its_slowest_worker() {
        let mut path = CriticalPath::new(2);
        for (worker, phase, ms) in [
            (0, Phase::Step, 5),
            (1, Phase::Step, 1),
            (1, Phase::Pack, 3),
            (1, Phase::Receive, 1),
            (0, Phase::Seal, 2),
        ] {
            path.spent[worker][phase as usize] = Duration::from_millis(ms);
        }
        path.end_tick();
        path.end_tick();
        assert_eq!([path.timing.critical_path, path.timing.busy()], [9, 12].map(Duration::from_millis));
    }
}
