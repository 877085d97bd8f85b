//! The limit on datagrams from addresses without a session, so that a flood of them cannot starve the players.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// A node's limit for each lane.
const PER_S: u64 = 100_000;
const INTERVAL_NS: u64 = 1_000_000_000 / PER_S;
/// This much time's worth may come at once.
const BURST_NS: u64 = 20_000_000;

/// A flood in one holds up none of the others.
#[derive(Clone, Copy)]
pub enum Lane {
    Request,
    /// The other datagrams of a handshake.
    Handshake,
    Rebind,
}

/// The workers share one, since a device may bring everything to any one of them.
///
/// The allowance grows evenly. Were it granted once a tick, a flood would use it up at the same point of each,
/// and a client that repeats itself every sixth tick could come too late every time.
#[derive(Clone, Default)]
pub struct RateLimiter(Arc<SpentUntil>);

/// For each lane, in nanoseconds.
#[derive(Default)]
#[repr(align(128))]
struct SpentUntil([AtomicU64; 3]);

impl RateLimiter {
    #[inline]
    pub fn admits(&self, now: Duration, lane: Lane) -> bool {
        let now = now.as_nanos() as u64;
        let spend = |until: u64| (until < now + BURST_NS).then(|| now.max(until) + INTERVAL_NS);
        self.0.0[lane as usize].fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_passes_at_the_limit_all_through_a_tick_on_any_workers_and_holds_up_no_other_lane() {
        for workers in [1, 7] {
            let (limiters, mut by_millisecond) = (vec![RateLimiter::default(); workers], [0; 100]);
            for microsecond in 0..100_000 {
                let (now, limiter) =
                    (Duration::from_micros(microsecond as u64), &limiters[microsecond % workers]);
                by_millisecond[microsecond / 1_000] += u64::from(limiter.admits(now, Lane::Request));
                for lane in [Lane::Handshake, Lane::Rebind] {
                    assert!(microsecond % 100 != 0 || limiter.admits(now, lane));
                }
            }
            assert_eq!(by_millisecond[3..], [PER_S / 1_000; 97]);
        }
    }
}
