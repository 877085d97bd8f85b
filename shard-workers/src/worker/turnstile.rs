//! The limit on handshake datagrams, so that a flood of them cannot starve the players.

use std::time::Duration;

/// A node's limit for requests, and as much again for the other datagrams of a handshake.
const PER_S: u32 = 100_000;
/// This much time's worth may come at once.
const BURST: Duration = Duration::from_millis(20);

/// One worker's share of the limit.
///
/// The allowance grows evenly. Were it granted once a tick, a flood would use it up at the same point of each,
/// and a client that repeats itself every sixth tick could come too late every time.
pub struct Turnstile {
    interval: Duration,
    /// Until when the allowance is spent: for the others, and for requests.
    spent_until: [Duration; 2],
}

impl Turnstile {
    pub fn new(workers: usize) -> Self {
        Self { interval: Duration::from_secs(workers as u64) / PER_S, spent_until: [Duration::ZERO; 2] }
    }

    #[inline]
    pub fn admits(&mut self, now: Duration, is_request: bool) -> bool {
        let spent_until = &mut self.spent_until[usize::from(is_request)];
        let admits = *spent_until < now + BURST;
        if admits {
            *spent_until = now.max(*spent_until) + self.interval;
        }
        admits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_requests_passes_at_the_limit_all_through_a_tick_and_holds_up_no_response() {
        let (mut turnstile, mut by_millisecond) = (Turnstile::new(2), [0; 100]);
        for microsecond in 0..100_000 {
            let now = Duration::from_micros(microsecond);
            by_millisecond[microsecond as usize / 1_000] += u32::from(turnstile.admits(now, true));
            assert!(microsecond % 100 != 0 || turnstile.admits(now, false));
        }
        assert_eq!(by_millisecond[2..], [PER_S / 2_000; 98]);
    }
}
