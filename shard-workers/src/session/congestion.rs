//! What a client's link can carry, told from its queueing delay and its loss.
//!
//! The limit drops below the measured rate at the first sign of a queue. It then creeps past the rate at which
//! the queue began, and only beyond that grows quickly, so a narrow link stays nearly empty and a recovered one
//! is soon used again.

use std::time::Duration;

use tickmesh_wire::LinkStats;

/// What IP and UDP add to each datagram. A bottleneck charges for it.
pub const HEADER_BYTES: u32 = 28;

const WINDOW: Duration = Duration::from_millis(250);
/// The queueing delay, beyond what jitter and a datagram's own length explain, that counts as congestion.
const QUEUE: f32 = 0.030;
/// The loss that means the bad mode, and the loss that no radio explains, so that the limit falls too.
const LOSSY: f32 = 0.15;
const POLICED: f32 = 0.35;
/// The least limit, in bytes a second.
const FLOOR: f32 = 1_200.0;
/// Clean windows before the good mode returns, at first and at most.
const PROBATION: std::ops::RangeInclusive<u16> = 8..=20;
/// A link that stays slow for this many windows at the floor has a new route, not a queue.
const NEW_ROUTE: u16 = 12;

/// The link's totals when the window began.
#[derive(Clone, Copy, Debug, Default)]
struct Mark {
    at: Duration,
    acked: u64,
    lost: u64,
    acked_bytes: u64,
    sent_bytes: u64,
}

#[derive(Debug)]
pub struct Congestion {
    /// Whether the link is in the bad mode.
    pub is_bad: bool,
    /// Bytes a second, headers included. Infinite until the link first shows a queue.
    pub limit: f32,
    /// The least round trip in this window, in seconds.
    least_ping: f32,
    samples: u64,
    mark: Mark,
    base_ping: f32,
    calm_jitter: f32,
    delivered: f32,
    /// The rate at which a queue last began.
    ceiling: f32,
    loss: f32,
    hold_until: Duration,
    silent_windows: u16,
    floored_windows: u16,
    clean_windows: u16,
    probation: u16,
}

impl Congestion {
    pub fn new() -> Self {
        Self {
            is_bad: false,
            limit: f32::INFINITY,
            least_ping: f32::INFINITY,
            samples: 0,
            mark: Mark::default(),
            base_ping: f32::INFINITY,
            calm_jitter: 0.0,
            delivered: 0.0,
            ceiling: f32::INFINITY,
            loss: 0.0,
            hold_until: Duration::ZERO,
            silent_windows: 0,
            floored_windows: 0,
            clean_windows: 0,
            probation: *PROBATION.start(),
        }
    }

    /// Takes the link's figures, at each snapshot. Returns whether it has just fallen into the bad mode.
    #[inline]
    pub fn observe(&mut self, now: Duration, stats: &LinkStats) -> bool {
        if std::mem::replace(&mut self.samples, stats.ping_samples) != stats.ping_samples {
            self.least_ping = self.least_ping.min(stats.latest_ping.as_secs_f32());
        }
        now >= self.mark.at + WINDOW && self.judge(now, stats)
    }

    fn judge(&mut self, now: Duration, stats: &LinkStats) -> bool {
        let with_headers = |bytes: u64, packets: u64| bytes + packets * u64::from(HEADER_BYTES);
        let mark = Mark {
            at: now,
            acked: stats.packets_acked,
            lost: stats.packets_lost,
            acked_bytes: with_headers(stats.bytes_acked, stats.packets_acked),
            sent_bytes: with_headers(stats.bytes_sent, stats.packets_sent),
        };
        let before = std::mem::replace(&mut self.mark, mark);
        let ping = std::mem::replace(&mut self.least_ping, f32::INFINITY);
        if stats.ping_samples == 0 {
            return false;
        }
        let seconds = (now - before.at).as_secs_f32();
        let (acked, lost) =
            ((mark.acked - before.acked) as f32, mark.lost.saturating_sub(before.lost) as f32);
        let (acked_bytes, sent_bytes) =
            ((mark.acked_bytes - before.acked_bytes) as f32, (mark.sent_bytes - before.sent_bytes) as f32);
        self.delivered += (acked_bytes / seconds - self.delivered) / 2.0;
        self.loss += (lost - self.loss * (acked + lost)) / (acked + lost).max(96.0);
        self.base_ping = self.base_ping.min(ping);
        self.silent_windows = if ping.is_finite() { 0 } else { self.silent_windows.saturating_add(1) };

        let own_length = acked_bytes / acked.max(1.0) / self.ceiling;
        let queue = if ping.is_finite() { ping - self.base_ping - own_length } else { 0.0 };
        let is_queueing = queue > QUEUE + 2.0 * self.calm_jitter || self.silent_windows >= 4;
        if !is_queueing {
            self.calm_jitter += (stats.jitter.as_secs_f32().min(0.05) - self.calm_jitter)
                / if before.acked < 60 { 1.0 } else { 16.0 };
        }
        if is_queueing || self.loss > POLICED {
            self.back_off(now, stats.latest_ping, ping);
        } else if queue < QUEUE / 2.0 + self.calm_jitter {
            self.probe(sent_bytes / seconds);
        }
        self.choose_mode(is_queueing || self.loss > if self.is_bad { LOSSY / 2.0 } else { LOSSY })
    }

    fn back_off(&mut self, now: Duration, round_trip: Duration, ping: f32) {
        self.floored_windows =
            if self.limit <= FLOOR && ping.is_finite() { self.floored_windows + 1 } else { 0 };
        if self.floored_windows >= NEW_ROUTE {
            (self.base_ping, self.floored_windows) = (ping, 0);
        }
        if now < self.hold_until {
            return;
        }
        // Only while the link is what holds the sender back does delivery measure the link.
        if self.limit >= self.ceiling * 0.8 || self.limit.is_infinite() {
            self.ceiling = self.delivered.min(self.limit).max(FLOOR);
        }
        self.limit = (self.limit.min(self.delivered) * 0.7).max(FLOOR);
        // The cut shows only after a round trip.
        self.hold_until = now + round_trip.min(Duration::from_secs(1));
    }

    fn probe(&mut self, sending: f32) {
        self.floored_windows = 0;
        if self.limit < self.ceiling * 0.8 {
            self.limit = (self.limit * 1.25).min(self.ceiling * 0.8);
        } else if self.limit < self.ceiling * 1.2 {
            self.limit *= 1.025;
        } else if self.limit < 4.0 * sending {
            self.limit *= 1.3;
        } else {
            (self.limit, self.ceiling) = (f32::INFINITY, f32::INFINITY);
        }
    }

    fn choose_mode(&mut self, is_troubled: bool) -> bool {
        if is_troubled {
            let (fell, good_windows) = (!self.is_bad, std::mem::take(&mut self.clean_windows));
            if fell {
                let relapsed = good_windows < 2 * *PROBATION.end() && self.hold_until > Duration::ZERO;
                self.probation =
                    if relapsed { (self.probation + 4).min(*PROBATION.end()) } else { *PROBATION.start() };
            }
            self.is_bad = true;
            return fell;
        }
        self.clean_windows = self.clean_windows.saturating_add(1);
        // More and smaller snapshots would waste a narrow link on headers, so wait until it has room again.
        self.is_bad &= self.clean_windows < self.probation || self.limit < self.ceiling * 1.2;
        false
    }
}
