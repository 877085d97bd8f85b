//! Bots that come and go: which one is next, and which are on their way back.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tickmesh_sim::Random;

/// How long a bot that has said goodbye stays away.
const ABSENCE: Duration = Duration::from_millis(200);
/// A bot that is not back after this long counts as lost.
const PATIENCE: Duration = Duration::from_secs(12);

pub(crate) enum Change {
    Leave(usize),
    /// The bot connects anew. If it has not left, it has crashed, and takes its session over.
    Restart(usize),
}

pub(crate) struct Churn {
    per_s: f64,
    random: Random,
    chosen: u64,
    absent: VecDeque<(Duration, usize)>,
    went_at: BTreeMap<usize, Duration>,
}

impl Churn {
    pub fn new(per_s: u32, random: Random) -> Self {
        Self { per_s: per_s.into(), random, chosen: 0, absent: VecDeque::new(), went_at: BTreeMap::new() }
    }

    /// The next change that is due among `bots`. Only one that `is_playing` goes.
    pub fn poll(
        &mut self,
        now: Duration,
        elapsed: f64,
        bots: usize,
        is_playing: impl Fn(usize) -> bool,
    ) -> Option<Change> {
        if let Some((_, number)) = self.absent.pop_front_if(|(since, _)| now >= *since + ABSENCE) {
            return Some(Change::Restart(number));
        }
        if self.chosen >= (elapsed * self.per_s) as u64 {
            return None;
        }
        self.chosen += 1;
        let number = Some(self.random.below(bots as u32) as usize).filter(|&number| is_playing(number))?;
        self.went_at.insert(number, now);
        if self.random.one_in(2) {
            return Some(Change::Restart(number));
        }
        self.absent.push_back((now, number));
        Some(Change::Leave(number))
    }

    /// Sends no more bots away. Those that are away still come back.
    pub fn stop(&mut self) {
        self.per_s = 0.0;
    }

    /// Whether bot `number` went so lately that it need not be back yet.
    pub fn may_be_away(&self, now: Duration, number: usize) -> bool {
        self.went_at.get(&number).is_some_and(|&since| now < since + PATIENCE)
    }
}
