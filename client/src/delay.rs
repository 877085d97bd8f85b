//! An interpolation delay that follows the link. Times are in seconds.

use std::collections::VecDeque;

use crate::{Config, Interpolation};

/// Snapshots remembered: about four seconds' worth.
const WINDOW: usize = 128;
/// The delay does not shrink on the word of fewer.
const ENOUGH: usize = 16;
/// One wait in this many may be too long. Dead reckoning covers it, so a lone outage costs no lasting delay.
const TOLERATED_ONE_IN: usize = 32;
const HEADROOM: f64 = 0.004;
/// How much slower and faster than life others may move while the delay changes.
const GROWTH: f64 = 0.1;
const SHRINKAGE: f64 = 0.02;

#[derive(Debug)]
pub struct AdaptiveDelay {
    /// For each recent snapshot, the least delay at which the one before would have lasted until it came.
    needs: VecDeque<f32>,
    /// It was `from` at the time `at`, and is on its way to `target`.
    from: f64,
    at: f64,
    target: f64,
    longest: f64,
}

impl AdaptiveDelay {
    /// One that begins at the configured delay, if `config` asks for it.
    pub fn start(now: f64, config: &Config) -> Option<Box<Self>> {
        let (from, longest) =
            (config.interpolation.as_secs_f64(), config.longest_interpolation().as_secs_f64());
        (config.interpolation_mode == Interpolation::Adaptive).then(|| {
            Box::new(Self { needs: VecDeque::with_capacity(WINDOW), from, at: now, target: from, longest })
        })
    }

    pub fn observe(&mut self, now: f64, need: f64) {
        (self.from, self.at) = (self.at(now), now);
        if self.needs.len() == WINDOW {
            self.needs.pop_front();
        }
        self.needs.push_back(need as f32);
        let mut sorted = [0.0; WINDOW];
        sorted.iter_mut().zip(&self.needs).for_each(|(copy, need)| *copy = *need);
        let (count, worst_first) = (self.needs.len(), |a: &f32, b: &f32| b.total_cmp(a));
        let (_, need, _) = sorted[..count].select_nth_unstable_by(count / TOLERATED_ONE_IN, worst_first);
        let least = if count < ENOUGH { self.from } else { 0.0 };
        self.target = (f64::from(*need) + HEADROOM).max(least).min(self.longest);
    }

    pub fn at(&self, now: f64) -> f64 {
        let elapsed = (now - self.at).max(0.0);
        self.target.clamp(self.from - SHRINKAGE * elapsed, self.from + GROWTH * elapsed)
    }
}
