//! Drawing ranges so that each holds the same counted work.
//!
//! Each worker sums its work into a few samples along the Morton curve. The first worker joins them, and cuts
//! the curve anew if that would lighten the busiest worker enough to be worth the handoffs.

use tickmesh_sim::engine::Genesis;

/// A new partition is announced at least this long ahead, so that its owners also hold the baselines in use.
const NOTICE_MS: u32 = 300;
/// The time between the end of one change of partition and the census for the next.
const CALM_MS: u32 = 500;
/// Samples from each worker.
const SAMPLES: u64 = 64;
/// The busiest worker's share, in percent of the mean, above which ranges are drawn anew.
const TOLERANCE_PERCENT: u64 = 108;

/// The work on the stretch of the curve that ends at `code`.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub code: u32,
    pub work: u64,
    pub worker: u8,
}

/// When work is counted, and the memory for it.
pub struct Census {
    /// Whether the workers' ranges follow the work.
    pub rebalances: bool,
    pub notice_ticks: u64,
    pub period: u64,
    /// This worker's entities, each a code and its work.
    pub workload: Vec<(u32, u32)>,
    /// On the first worker, what all have counted.
    pub samples: Vec<Sample>,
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
        }
    }
}

/// Sums `entities`, each a code and its work, into at most [`SAMPLES`] and one more.
pub fn summarise(worker: usize, entities: &mut [(u32, u32)], mut emit: impl FnMut(Sample)) {
    entities.sort_unstable();
    let stretch = entities.iter().map(|&(_, work)| u64::from(work)).sum::<u64>().div_ceil(SAMPLES);
    let mut work = 0;
    for (count, &(code, own)) in (1..).zip(&*entities) {
        work += u64::from(own);
        if work >= stretch || count == entities.len() {
            emit(Sample { code, work: std::mem::take(&mut work), worker: worker as u8 });
        }
    }
}

/// Calls `start` with each worker's new start but the first's, unless the present ranges are good enough.
pub fn redraw(samples: &mut [Sample], workers: usize, start: impl FnMut(usize, u32)) -> bool {
    samples.sort_unstable_by_key(|sample| (sample.code, sample.worker));
    let total: u64 = samples.iter().map(|sample| sample.work).sum();
    let mut loads = [0; crate::MAX_WORKERS];
    samples.iter().for_each(|sample| loads[usize::from(sample.worker)] += sample.work);
    let busiest = loads.into_iter().max().unwrap_or(0);
    // When the work is in a few lumps, new ranges may be no better.
    let is_worthwhile = busiest * workers as u64 * 100 > total * TOLERANCE_PERCENT
        && cut(samples, workers, total, |_, _| {}) * 103 < busiest * 100;
    if is_worthwhile {
        cut(samples, workers, total, start);
    }
    is_worthwhile
}

/// Cuts the curve into equal shares, between cells. Returns the largest share.
fn cut(samples: &[Sample], workers: usize, total: u64, mut start: impl FnMut(usize, u32)) -> u64 {
    let mut cells = samples.chunk_by(|a, b| a.code == b.code).peekable();
    let work_of = |cell: &[Sample]| cell.iter().map(|sample| sample.work).sum::<u64>();
    let (mut passed, mut next_code, mut largest) = (0, 0, 0);
    for worker in 1..workers {
        let (target, before) = (total * worker as u64 / workers as u64, passed);
        while let Some(cell) = cells.next_if(|cell| passed + work_of(cell) / 2 <= target) {
            (passed, next_code) = (passed + work_of(cell), cell[0].code + 1);
        }
        largest = largest.max(passed - before);
        start(worker, next_code);
    }
    largest.max(total - passed)
}
