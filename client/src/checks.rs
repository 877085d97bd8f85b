//! When to tell the server what the view holds.

use std::time::Duration;

use tickmesh_aoi::{Mirror, ViewChecksums};
use tickmesh_bits::BitSink;
use tickmesh_sim::{EntityId, State};

use crate::Config;

/// A server judges a client's checks no more often than every 30 ms, and jitter brings some closer together.
const LEAST_INTERVAL: Duration = Duration::from_millis(66);

pub struct Checks<E> {
    pub checksums: ViewChecksums<E>,
    /// The time in which the whole view is checked.
    period: Duration,
    next: Duration,
}

impl<E: State> Checks<E> {
    /// `None` if `config` asks for no checks.
    pub fn start(now: Duration, config: &Config) -> Option<Box<Self>> {
        let (period, next) = (config.check_period, now.saturating_add(config.check_period));
        (config.decode && !period.is_zero())
            .then(|| Box::new(Self { checksums: ViewChecksums::default(), period, next }))
    }

    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.next
    }

    pub fn write(&mut self, now: Duration, mirror: &Mirror<E>, avatar: EntityId, out: &mut impl BitSink) {
        let blocks = self.checksums.write_check(mirror, avatar, out);
        self.next = now.saturating_add((self.period / blocks as u32).max(LEAST_INTERVAL));
    }
}
