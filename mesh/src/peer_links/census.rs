//! A node's load along the Morton curve, and whether it owns anything at all.

/// A report of the load has about this many samples.
const LOAD_SAMPLES: usize = 64;

#[derive(Default)]
pub struct Census {
    /// The workers' samples of the census under way: a code, and the work on the stretch that ends there.
    pub samples: Vec<(u32, u64)>,
    /// Censuses in a row that have found nothing, since an entity last came.
    empty: u32,
}

impl Census {
    /// Sums the samples into `load`.
    pub fn finish(&mut self, load: &mut Vec<(u32, u32)>) {
        self.empty = if self.samples.is_empty() { self.empty.saturating_add(1) } else { 0 };
        self.samples.sort_unstable();
        let sum = |samples: &[(u32, u64)]| {
            let work = samples.iter().map(|&(_, work)| work).sum::<u64>();
            (samples[samples.len() - 1].0, work.try_into().unwrap_or(u32::MAX))
        };
        load.clear();
        load.extend(self.samples.chunks(self.samples.len().div_ceil(LOAD_SAMPLES).max(1)).map(sum));
        self.samples.clear();
    }

    pub fn note_arrival(&mut self) {
        self.empty = 0;
    }

    /// The first empty census may have been taken before the last entity came, so this takes two.
    pub fn is_empty(&self) -> bool {
        self.empty >= 2
    }
}
