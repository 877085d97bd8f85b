//! What a client's link can carry, told from its queueing delay and its loss.
//!
//! While a queue stands, the link is the bottleneck, so what it delivers is its bandwidth. The limit goes under
//! that by as much as the queue is long. Afterwards it creeps up past the measured bandwidth, and only beyond
//! that grows quickly: a narrow link stays nearly empty, and one that has recovered is soon used again.

use std::time::Duration;

use tickmesh_wire::LinkStats;

/// What IP and UDP add to each datagram. A bottleneck charges for it.
pub const HEADER_BYTES: u32 = 28;

const WINDOW: Duration = Duration::from_millis(250);
/// The delay, beyond what jitter and a datagram's own length explain, that counts as a queue. In seconds.
const QUEUE: f32 = 0.025;
/// A queue is drained over about this long.
const DRAIN: f32 = 0.4;
/// Round trips that must be measured before any counts as long, and long ones in a row that make a queue.
const CALIBRATION: u64 = 20;
const STREAK: u16 = 3;
/// The delay that counts as a queue before that.
const EARLY_QUEUE: f32 = 0.2;
/// More jitter than this is taken for a queue that comes and goes.
const MAX_JITTER: f32 = 0.03;
/// The loss that means the bad mode, and the loss that no radio explains, so that the limit falls too.
const LOSSY: f32 = 0.15;
const POLICED: f32 = 0.4;
/// The least limit, in bytes a second.
const FLOOR: f32 = 1_000.0;
/// Clean windows before the good mode returns, and before it is tried on a link that still seems narrow.
const PROBATION: u16 = 10;
const LONG_PROBATION: u16 = 80;
/// A delay that stays level for this many windows under a lowered limit is a longer route, not a queue.
const NEW_ROUTE: u16 = 8;

/// The link's totals at a moment. Bytes include headers.
#[derive(Clone, Copy, Debug, Default)]
struct Mark {
    at: Duration,
    acked: u64,
    lost: u64,
    acked_bytes: u64,
    sent_bytes: u64,
}

impl Mark {
    fn new(at: Duration, stats: &LinkStats) -> Self {
        Self {
            at,
            acked: stats.packets_acked,
            lost: stats.packets_lost,
            acked_bytes: stats.bytes_acked + stats.packets_acked * u64::from(HEADER_BYTES),
            sent_bytes: stats.bytes_sent + stats.packets_sent * u64::from(HEADER_BYTES),
        }
    }

    /// The mean length of the datagrams acknowledged since `earlier`.
    fn mean_length(&self, earlier: &Self) -> f32 {
        (self.acked_bytes - earlier.acked_bytes) as f32 / (self.acked - earlier.acked).max(1) as f32
    }

    /// Bytes a second that were acknowledged, and sent, since `earlier`.
    fn rates(&self, earlier: &Self) -> (f32, f32) {
        let seconds = self.at.saturating_sub(earlier.at).as_secs_f32().max(1e-3);
        (
            (self.acked_bytes - earlier.acked_bytes) as f32 / seconds,
            (self.sent_bytes - earlier.sent_bytes) as f32 / seconds,
        )
    }
}

#[derive(Debug)]
pub struct Congestion {
    /// Whether the link is in the bad mode.
    pub is_bad: bool,
    /// Bytes a second, headers included. Infinite until the link first shows a queue.
    pub limit: f32,
    samples: u64,
    base_ping: f32,
    /// A round trip over this is a long one.
    threshold: f32,
    long_pings: u16,
    window_ends: Duration,
    history: Box<History>,
}

/// What only a long round trip or the end of a window reads.
#[derive(Debug, Default)]
struct History {
    window: Mark,
    /// When the present run of long round trips began, and its first.
    streak: (Mark, f32),
    /// What the link delivered while it last had a queue.
    bandwidth: f32,
    calm_jitter: f32,
    /// The round trip when it last moved.
    level_ping: f32,
    loss: f32,
    had_queue: bool,
    silent_windows: u16,
    level_windows: u16,
    clean_windows: u16,
}

impl History {
    /// The delay that jitter explains: generously while it is small, so that a quiet link raises no false alarm.
    fn jitter_allowance(&self) -> f32 {
        (6.0 * self.calm_jitter).min(0.06).max(4.0 * self.calm_jitter)
    }
}

impl Congestion {
    pub fn new() -> Self {
        Self {
            is_bad: false,
            limit: f32::INFINITY,
            samples: 0,
            base_ping: f32::INFINITY,
            threshold: f32::INFINITY,
            long_pings: 0,
            window_ends: Duration::ZERO,
            history: Box::new(History { bandwidth: f32::INFINITY, ..History::default() }),
        }
    }

    /// Takes the link's figures, at each snapshot. Returns whether it has just fallen into the bad mode.
    #[inline]
    pub fn observe(&mut self, now: Duration, stats: &LinkStats, delay_is_ours: bool) -> bool {
        let was_bad = self.is_bad;
        if std::mem::replace(&mut self.samples, stats.ping_samples) != stats.ping_samples {
            let ping = stats.latest_ping.as_secs_f32();
            self.base_ping = self.base_ping.min(ping);
            if ping > self.threshold && !delay_is_ours {
                self.note_long_ping(Mark::new(now, stats), ping);
            } else if std::mem::take(&mut self.long_pings) >= STREAK {
                self.limit = (self.history.bandwidth * 0.8).max(FLOOR);
            }
        }
        if now >= self.window_ends {
            self.window_ends = now + WINDOW;
            self.end_window(Mark::new(now, stats), stats);
        }
        self.is_bad && !was_bad
    }

    fn note_long_ping(&mut self, mark: Mark, ping: f32) {
        self.long_pings = self.long_pings.saturating_add(1);
        if self.long_pings == 1 {
            self.history.streak = (mark, ping);
        } else if self.long_pings >= STREAK || ping > self.history.streak.1 + 2.0 * QUEUE {
            // A delay that climbs this fast cannot wait for more proof.
            self.long_pings = self.long_pings.max(STREAK);
            let (began, _) = &self.history.streak;
            // A delay may also be one long datagram on an idle link, which is then at least this fast.
            let passage = mark.mean_length(began) / (ping - self.base_ping);
            let bandwidth = mark.rates(began).0.max(passage);
            // A delay that does not yield may mean that the base was measured behind a queue. Only an empty link
            // shows the true one.
            let is_stubborn = self.history.level_windows >= NEW_ROUTE / 4;
            let share = if is_stubborn { 0.0 } else { 0.75 - (ping - self.threshold) / DRAIN };
            self.throttle(bandwidth, share.max(0.2));
        }
    }

    /// Takes `bandwidth` as what the link carries, and uses `share` of it.
    fn throttle(&mut self, bandwidth: f32, share: f32) {
        self.history.bandwidth = bandwidth.max(FLOOR);
        self.limit = (bandwidth * share).max(FLOOR);
        (self.is_bad, self.history.had_queue) = (true, true);
    }

    fn end_window(&mut self, mark: Mark, stats: &LinkStats) {
        let history = &mut *self.history;
        let before = std::mem::replace(&mut history.window, mark);
        if stats.ping_samples < CALIBRATION {
            history.calm_jitter = stats.jitter.as_secs_f32().min(MAX_JITTER);
            self.threshold = self.base_ping + EARLY_QUEUE;
            return;
        }
        let (acked, lost) =
            ((mark.acked - before.acked) as f32, mark.lost.saturating_sub(before.lost) as f32);
        let ((delivered, sending), ping) = (mark.rates(&before), stats.latest_ping.as_secs_f32());
        if acked + lost > 0.0 {
            history.loss += (lost / (acked + lost) - history.loss) / 12.0;
        }
        history.silent_windows = if acked > 0.0 { 0 } else { history.silent_windows.saturating_add(1) };
        // A queue makes round trips vary too, so what is measured near one may only lower the estimate.
        let change = (stats.jitter.as_secs_f32().min(MAX_JITTER) - history.calm_jitter) / 8.0;
        if change < 0.0 || (self.limit.is_infinite() && self.long_pings == 0) {
            history.calm_jitter += change;
        }
        let is_level = (ping - history.level_ping).abs() < QUEUE + history.calm_jitter * 2.0;
        if self.long_pings >= STREAK && is_level && acked > 0.0 && lost == 0.0 {
            history.level_windows += 1;
        } else {
            (history.level_windows, history.level_ping) = (0, ping);
        }
        if history.level_windows >= NEW_ROUTE {
            (self.base_ping, history.level_windows) = (ping, 0);
        }
        // On a narrow link even a lone datagram takes time to pass.
        let own_length = mark.mean_length(&before) / history.bandwidth;
        self.threshold = self.base_ping + QUEUE + history.jitter_allowance().max(own_length.min(0.05));

        if history.silent_windows >= 4 || history.loss > POLICED {
            let estimate =
                if history.bandwidth.is_finite() { history.bandwidth.midpoint(delivered) } else { delivered };
            self.throttle(estimate, 0.8);
        } else if self.long_pings == 0 && !history.had_queue {
            self.probe(sending, ping);
        }
        self.choose_mode(ping);
    }

    /// Whether datagrams pass without the delay that a narrow link gives even a lone one.
    fn is_prompt(&self, ping: f32) -> bool {
        ping <= self.base_ping + QUEUE.max(3.0 * self.history.calm_jitter)
    }

    /// Whether the link seems wider than it was.
    fn has_room(&self, ping: f32) -> bool {
        self.limit.is_infinite() || (self.limit >= self.history.bandwidth * 1.2 && self.is_prompt(ping))
    }

    fn probe(&mut self, sending: f32, ping: f32) {
        if self.has_room(ping) && self.limit >= 4.0 * sending {
            (self.limit, self.history.bandwidth) = (f32::INFINITY, f32::INFINITY);
        } else if self.has_room(ping) {
            self.limit *= 1.25;
        } else if self.is_prompt(ping) || sending > 0.85 * self.limit {
            // A limit that is not being used has not been tested, and does not grow.
            self.limit *= 1.03;
        }
    }

    fn choose_mode(&mut self, ping: f32) {
        let has_room = self.has_room(ping);
        let history = &mut *self.history;
        let is_lossy = history.loss > if self.is_bad { LOSSY / 2.0 } else { LOSSY };
        if std::mem::take(&mut history.had_queue) || is_lossy {
            (self.is_bad, history.clean_windows) = (true, 0);
        } else {
            history.clean_windows = history.clean_windows.saturating_add(1);
            // More and smaller snapshots would waste a narrow link on headers.
            self.is_bad &= history.clean_windows < if has_room { PROBATION } else { LONG_PROBATION };
        }
    }
}
