//! Drawing ranges so that a tick ends early.
//!
//! The workers step, wait for each other, and send. So a tick takes the slowest step plus the slowest send. Each worker
//! sums both kinds of work into a few samples along the Morton curve. The first worker joins them, and cuts the curve
//! anew if that would shorten a tick enough to be worth the handoffs.

use std::ops::AddAssign;

use tickmesh_sim::engine::Genesis;

/// A new partition is announced at least this long ahead, so that its owners also hold the baselines in use.
const NOTICE_MS: u32 = 300;
/// The time between the end of one change of partition and the census for the next.
const CALM_MS: u32 = 500;
/// Samples from each worker.
const SAMPLES: u64 = 64;
/// A tick's length, in percent of that with equal shares, above which ranges are drawn anew.
const TOLERANCE_PERCENT: u64 = 108;
/// Where stepping and sending lie in different places, no cut evens out both. The best of these weightings is taken.
const WEIGHTS: [Work; 5] =
    [Work::new(1, 1), Work::new(2, 1), Work::new(1, 2), Work::new(4, 1), Work::new(1, 4)];

/// Counted work in one tick, in eighths of an entity's step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// Before the barrier.
    pub step: u64,
    /// After it.
    pub send: u64,
}

impl Work {
    pub const fn new(step: u64, send: u64) -> Self {
        Self { step, send }
    }

    pub fn total(self) -> u64 {
        self.step + self.send
    }

    fn weighted(self, weights: Self) -> u64 {
        self.step * weights.step + self.send * weights.send
    }

    fn max(self, other: Self) -> Self {
        Self::new(self.step.max(other.step), self.send.max(other.send))
    }
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        *self = Self::new(self.step + other.step, self.send + other.send);
    }
}

/// The work on the stretch of the curve that ends at `code`.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub code: u32,
    pub work: Work,
    pub worker: u8,
}

/// When work is counted, and the memory for it.
pub struct Census {
    /// Whether the workers' ranges follow the work.
    pub rebalances: bool,
    pub notice_ticks: u64,
    pub period: u64,
    /// This worker's entities, each a code and its work.
    pub workload: Vec<(u32, Work)>,
    /// On the first worker, what all have counted.
    pub samples: Vec<Sample>,
    /// On the first worker, the items of the peer links since the last census.
    pub link_items: u64,
    /// The first worker's duties at the last census.
    last_duties: u64,
}

impl Census {
    pub fn new(genesis: &Genesis, rebalances: bool, workers: usize, capacity: usize) -> Self {
        let notice_ticks = u64::from(genesis.max_rewind_ticks().max(genesis.setup.ticks(NOTICE_MS))) + 2;
        Self {
            rebalances,
            notice_ticks,
            period: notice_ticks + u64::from(genesis.setup.ticks(CALM_MS)) + 2,
            workload: Vec::with_capacity(capacity),
            samples: Vec::with_capacity((SAMPLES as usize + 2) * workers),
            link_items: 0,
            last_duties: 0,
        }
    }

    /// Counts the first worker's `duties` since the last census. A burst would be over before any range had moved, so
    /// only what has lasted for two censuses counts.
    pub fn add_duties(&mut self, duties: u64) {
        let lasting = duties.min(std::mem::replace(&mut self.last_duties, duties));
        self.samples.push(Sample { code: 0, work: Work::new(0, lasting / self.period), worker: 0 });
    }
}

/// Sums `entities`, each a code and its work, into at most [`SAMPLES`] and one more.
pub fn summarise(worker: usize, entities: &mut [(u32, Work)], mut emit: impl FnMut(Sample)) {
    entities.sort_unstable_by_key(|&(code, _)| code);
    let stretch = entities.iter().map(|(_, work)| work.total()).sum::<u64>().div_ceil(SAMPLES);
    let mut work = Work::default();
    for (count, &(code, own)) in (1..).zip(&*entities) {
        work += own;
        if work.total() >= stretch || count == entities.len() {
            emit(Sample { code, work: std::mem::take(&mut work), worker: worker as u8 });
        }
    }
}

/// Calls `start` with each worker's new start but the first's, unless the present ranges are good enough. A sample
/// with code zero stays with the first worker, so that code stands for its own duties too.
pub fn redraw(samples: &mut [Sample], workers: usize, start: impl FnMut(usize, u32)) -> bool {
    samples.sort_unstable_by_key(|sample| (sample.code, sample.worker));
    let mut loads = [Work::default(); crate::MAX_WORKERS];
    samples.iter().for_each(|sample| loads[usize::from(sample.worker)] += sample.work);
    let total: u64 = loads.iter().map(|load| load.total()).sum();
    let length = loads.into_iter().fold(Work::default(), Work::max).total();
    if length * workers as u64 * 100 <= total * TOLERANCE_PERCENT {
        return false;
    }
    let cuts = WEIGHTS.map(|weights| (cut(samples, workers, weights, |_, _| {}), weights));
    let (best, weights) = cuts.into_iter().min_by_key(|&(length, _)| length).expect("there are weights");
    // When the work is in a few lumps, new ranges may be no better.
    let is_worthwhile = best * 103 < length * 100;
    if is_worthwhile {
        cut(samples, workers, weights, start);
    }
    is_worthwhile
}

/// Cuts the curve between cells, into equal shares by `weights`. Returns the length of a tick.
fn cut(samples: &[Sample], workers: usize, weights: Work, mut start: impl FnMut(usize, u32)) -> u64 {
    let weigh = |samples: &[Sample]| samples.iter().map(|it| it.work.weighted(weights)).sum::<u64>();
    let mut cells = samples.chunk_by(|a, b| a.code == b.code).peekable();
    let (mut left, mut next_code, mut slowest) = (weigh(samples), 0, Work::default());
    for worker in 0..workers {
        let (share, mut load) = (left / (workers - worker) as u64, Work::default());
        while let Some(cell) =
            cells.next_if(|cell| cell[0].code == 0 || load.weighted(weights) + weigh(cell) / 2 <= share)
        {
            cell.iter().for_each(|sample| load += sample.work);
            next_code = cell[0].code + 1;
        }
        (left, slowest) = (left - load.weighted(weights), slowest.max(load));
        if worker + 1 < workers {
            start(worker + 1, next_code);
        }
    }
    slowest.total()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starts(samples: impl Iterator<Item = (u32, Work)>, workers: usize) -> Vec<u32> {
        let mut samples: Vec<_> = samples.map(|(code, work)| Sample { code, work, worker: 0 }).collect();
        let mut starts = Vec::new();
        assert!(redraw(&mut samples, workers, |_, code| starts.push(code)));
        starts
    }

    #[test]
    fn the_first_worker_gets_less_of_the_world_for_its_own_duties() {
        let with_duties =
            |duties| (1..=300).map(|code| (code, Work::new(0, 10))).chain([(0, Work::new(0, duties))]);
        assert_eq!(starts(with_duties(600), 4), [31, 121, 211]);
        assert_eq!(starts(with_duties(9_000), 4), [1, 101, 201]);
    }

    #[test]
    fn the_lighter_kind_of_work_gets_more_workers_than_its_share_of_the_sum() {
        // Equal sums would give the stepping one worker of ten, and a tick of 1,000 + 1,000.
        let work = |code| if code <= 1_000 { Work::new(1, 0) } else { Work::new(0, 9) };
        let starts = starts((1..=2_000).map(|code| (code, work(code))), 10);
        assert!(starts[1] <= 1_001, "{starts:?}");
    }
}
