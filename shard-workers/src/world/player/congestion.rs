//! What a client's link can carry, told from its queueing delay and its loss.
//!
//! While a queue stands, the link is the bottleneck, so what it delivers is its bandwidth. The limit goes under
//! that by as much as the queue is long. Afterwards it creeps up past the measured bandwidth, and only beyond
//! that grows quickly: a narrow link stays nearly empty, and one that has recovered is soon used again.
//!
//! Loss without a queue comes from a radio or from a policer. A trial tells which: the limit goes under what the
//! link delivers for a moment, and only a policer's loss then ends.

use std::time::Duration;

use tickmesh_wire::LinkStats;

/// What IP and UDP add to each datagram. A bottleneck charges for it.
pub const HEADER_BYTES: u32 = 28;

const WINDOW: Duration = Duration::from_millis(250);
/// The delay, beyond what jitter and a datagram's own length explain, that counts as a queue. In seconds.
const QUEUE: f32 = 0.025;
/// A queue is drained over about this long.
const DRAIN: f32 = 0.4;
/// The share of the bandwidth that is used after a queue. The limit then creeps up again.
const RECOVERY_SHARE: f32 = 0.55;
/// Round trips that must be measured before any counts as long, and long ones in a row that make a queue.
const CALIBRATION: u64 = 20;
const STREAK: u16 = 3;
/// The delay that counts as a queue before that.
const EARLY_QUEUE: f32 = 0.2;
/// More jitter than this is taken for a queue that comes and goes.
const MAX_JITTER: f32 = 0.03;
/// The loss, beyond what is known to be random, that starts a trial.
const LOSSY: f32 = 0.15;
/// Under this many bytes a second a trial withholds whole snapshots, so it takes more loss to start one.
const SMALL_STREAM: f32 = 4_000.0;
const SMALL_STREAM_LOSSY: f32 = 0.4;
/// The share of what the link delivers that a trial sends.
const TRIAL_SHARE: f32 = 0.75;
/// A trial ends when it has lost this many datagrams more, or fewer, than lie between its two outcomes.
const TRIAL_MARGIN: f32 = 2.5;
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

/// A sequential test of whether a lower rate ends the loss.
#[derive(Clone, Copy, Debug)]
struct Trial {
    /// What the link delivered before the trial.
    bandwidth: f32,
    /// The limit to go back to, if the loss is random.
    limit: f32,
    /// Until then, acknowledgements tell of the earlier rate.
    counts_from: Duration,
    /// A loss between that of a policer which is obeyed, and the one that started the trial.
    dividing_loss: f32,
    /// Datagrams lost so far, less those that `dividing_loss` would have lost.
    excess: f32,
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
    /// Bytes a second, over about a second, so that one large snapshot does not make a stream large.
    sending: f32,
    calm_jitter: f32,
    /// The round trip when it last moved.
    level_ping: f32,
    /// The loss while there was no queue, and the part of it that a trial has shown to be random.
    loss: f32,
    random_loss: f32,
    /// When the present run of windows with a loss began.
    lossy_since: Mark,
    trial: Option<Trial>,
    /// Whether a trial has found a policer, since the limit was last infinite.
    is_policed: bool,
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
                self.limit = (self.history.bandwidth * RECOVERY_SHARE).max(FLOOR);
            }
        }
        if now >= self.window_ends {
            self.window_ends = now + WINDOW;
            self.end_window(Mark::new(now, stats), stats);
        }
        self.is_bad && !was_bad
    }

    /// Whether the limit is lowered to tell a policer from random loss.
    #[inline]
    pub fn is_on_trial(&self) -> bool {
        self.limit.is_finite() && self.history.trial.is_some()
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
            let migration = mark.mean_length(began) / (ping - self.base_ping);
            let bandwidth = mark.rates(began).0.max(migration);
            // A delay that does not yield may mean that the base was measured behind a queue. Only an empty link
            // shows the true one.
            let is_stubborn = self.history.level_windows >= NEW_ROUTE / 4;
            let share = if is_stubborn { 0.0 } else { RECOVERY_SHARE - (ping - self.threshold) / DRAIN };
            self.throttle(bandwidth, share.max(0.2));
        }
    }

    /// Takes `bandwidth` as what the link carries, and uses `share` of it.
    fn throttle(&mut self, bandwidth: f32, share: f32) {
        self.history.bandwidth = bandwidth.max(FLOOR);
        self.limit = (bandwidth * share).max(FLOOR);
        (self.is_bad, self.history.had_queue, self.history.trial) = (true, true, None);
    }

    fn end_window(&mut self, mark: Mark, stats: &LinkStats) {
        let history = &mut *self.history;
        let before = std::mem::replace(&mut history.window, mark);
        if stats.ping_samples < CALIBRATION {
            history.calm_jitter = stats.jitter.as_secs_f32().min(MAX_JITTER);
            (self.threshold, history.lossy_since) = (self.base_ping + EARLY_QUEUE, mark);
            return;
        }
        let (acked, lost) =
            ((mark.acked - before.acked) as f32, mark.lost.saturating_sub(before.lost) as f32);
        let ((delivered, sending), ping) = (mark.rates(&before), stats.latest_ping.as_secs_f32());
        if acked + lost > 0.0 && !history.had_queue {
            history.loss += (lost / (acked + lost) - history.loss) / 12.0;
            history.random_loss -= (history.random_loss - history.loss).max(0.0) / 64.0;
        }
        if lost == 0.0 || history.had_queue {
            history.lossy_since = mark;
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

        history.sending += (sending - history.sending) / 4.0;
        let is_small = history.sending < SMALL_STREAM && self.limit.is_infinite();
        let tolerated = history.random_loss + if is_small { SMALL_STREAM_LOSSY } else { LOSSY };
        if history.silent_windows >= 4 {
            let estimate =
                if history.bandwidth.is_finite() { history.bandwidth.midpoint(delivered) } else { delivered };
            self.throttle(estimate, 0.8);
        } else if let Some(trial) = history.trial.take() {
            let evidence =
                if before.at < trial.counts_from { 0.0 } else { lost - trial.dividing_loss * (acked + lost) };
            self.judge(Trial { excess: trial.excess + evidence, ..trial }, mark);
        } else if lost > 0.0 && history.loss > tolerated && !history.had_queue {
            self.start_trial(mark, stats.ping);
        } else if self.long_pings == 0 && !history.had_queue {
            self.probe(sending, ping);
        }
        self.choose_mode(ping);
    }

    fn start_trial(&mut self, mark: Mark, ping: Duration) {
        let history = &mut *self.history;
        let bandwidth = mark.rates(&history.lossy_since).0;
        history.trial = Some(Trial {
            bandwidth,
            limit: self.limit,
            counts_from: mark.at + ping,
            dividing_loss: 0.4 * history.loss,
            excess: 0.0,
        });
        self.limit = self.limit.min((bandwidth * TRIAL_SHARE).max(FLOOR));
    }

    /// Ends `trial` if its outcome is clear, and otherwise lets it go on.
    fn judge(&mut self, trial: Trial, mark: Mark) {
        let history = &mut *self.history;
        history.lossy_since = mark;
        if trial.excess >= TRIAL_MARGIN {
            // The mean was still rising when it started the trial.
            (self.limit, history.random_loss) = (trial.limit, history.loss + LOSSY / 2.0);
        } else if trial.excess <= -TRIAL_MARGIN {
            (history.is_policed, history.loss) = (true, 0.0);
            self.throttle(trial.bandwidth, TRIAL_SHARE);
        } else {
            history.trial = Some(trial);
        }
    }

    /// Whether datagrams pass without the delay that a narrow link gives even a lone one.
    fn is_prompt(&self, ping: f32) -> bool {
        ping <= self.base_ping + QUEUE.max(3.0 * self.history.calm_jitter)
    }

    /// Whether the link seems wider than it was.
    fn has_room(&self, ping: f32) -> bool {
        // A policer lets a burst through, so a rate just over its own shows nothing for a while.
        let proof = if self.history.is_policed { 2.0 } else { 1.2 };
        self.limit.is_infinite() || (self.limit >= self.history.bandwidth * proof && self.is_prompt(ping))
    }

    fn probe(&mut self, sending: f32, ping: f32) {
        if self.has_room(ping) && self.limit >= 4.0 * sending {
            (self.limit, self.history.bandwidth) = (f32::INFINITY, f32::INFINITY);
            self.history.is_policed = false;
        } else if self.has_room(ping) {
            self.limit *= 1.25;
        } else if (self.is_prompt(ping) && !(self.history.is_policed && self.is_bad))
            || sending > 0.85 * self.limit
        {
            // A limit that is not being used has not been tested, and does not grow. A policer is always prompt, so
            // behind one that waits for the good mode.
            self.limit *= 1.03;
        }
    }

    fn choose_mode(&mut self, ping: f32) {
        let has_room = self.has_room(ping);
        let history = &mut *self.history;
        if std::mem::take(&mut history.had_queue) {
            (self.is_bad, history.clean_windows) = (true, 0);
        } else {
            history.clean_windows = history.clean_windows.saturating_add(1);
            // More and smaller snapshots would waste a narrow link on headers.
            self.is_bad &= history.clean_windows < if has_room { PROBATION } else { LONG_PROBATION };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use tickmesh_sim::Random;

    use super::*;

    /// What a minute came to.
    #[derive(Debug)]
    struct Outcome {
        congestions: u32,
        /// The share of the wanted bytes that was sent, and the share of those that was lost after the first 10 s.
        sent: f32,
        lost: f32,
        delivered_per_s: f32,
    }

    /// The stream wants 15 kB/s. The link has a constant round trip, and a token bucket of `policed_rate`.
    fn run(seed: u64, loss_percent: u32, policed_rate: f32) -> Outcome {
        const WANTED: f32 = 15_000.0;
        let (mut congestion, mut random) = (Congestion::new(), Random::new(seed));
        let ping = Duration::from_millis(100);
        let mut stats = LinkStats { ping, latest_ping: ping, ..LinkStats::default() };
        let (mut in_flight, mut now, mut tokens, mut congestions) =
            (VecDeque::<(Duration, u64, bool)>::new(), Duration::ZERO, 0.0f32, 0);
        let mut early = stats;
        while now < Duration::from_secs(60) {
            early = if now < Duration::from_secs(10) { stats } else { early };
            while let Some((_, bytes, arrives)) = in_flight.pop_front_if(|(sent, _, _)| *sent + ping <= now) {
                stats.ping_samples += u64::from(arrives);
                stats.packets_acked += u64::from(arrives);
                stats.packets_lost += u64::from(!arrives);
                *if arrives { &mut stats.bytes_acked } else { &mut stats.bytes_lost } += bytes;
            }
            congestions += u32::from(congestion.observe(now, &stats, false));
            let hz = if congestion.is_bad { 10 } else { 30 };
            let length = (congestion.limit.min(WANTED) / hz as f32).min(700.0);
            tokens = (tokens + policed_rate / hz as f32).min(3_000.0);
            let passes = tokens >= length;
            tokens -= if passes { length } else { 0.0 };
            let bytes = length as u64 - u64::from(HEADER_BYTES);
            (stats.packets_sent, stats.bytes_sent) = (stats.packets_sent + 1, stats.bytes_sent + bytes);
            in_flight.push_back((now, bytes, passes && random.below(100) >= loss_percent));
            now += Duration::from_secs(1) / hz;
        }
        let (delivered_per_s, sent_per_s) = Mark::new(now, &stats).rates(&Mark::default());
        let lost =
            (stats.bytes_lost - early.bytes_lost) as f32 / (stats.bytes_sent - early.bytes_sent) as f32;
        Outcome { congestions, sent: sent_per_s / WANTED, lost, delivered_per_s }
    }

    #[test]
    fn random_loss_is_not_congestion() {
        let outcomes = [5, 15, 20, 30, 50].map(|loss_percent| {
            let runs: Vec<_> = (0..100).map(|seed| run(seed, loss_percent, f32::INFINITY)).collect();
            let congestions: u32 = runs.iter().map(|run| run.congestions).sum();
            (congestions, runs.iter().map(|run| run.sent).sum::<f32>() / 100.0)
        });
        println!("{outcomes:?}");
        // A trial is a statistical test, so it may err once in a hundred.
        assert!(outcomes.iter().all(|&(congestions, sent)| congestions <= 1 && sent > 0.97));
    }

    #[test]
    fn a_small_stream_is_freed_of_a_policer_that_it_never_reaches() {
        let (mut congestion, ping) = (Congestion::new(), Duration::from_millis(100));
        congestion.throttle(3_000.0, TRIAL_SHARE);
        congestion.history.is_policed = true;
        let mut stats = LinkStats { ping, latest_ping: ping, ..LinkStats::default() };
        for sent in 1..=600 {
            (stats.ping_samples, stats.packets_sent, stats.packets_acked) = (sent, sent, sent);
            (stats.bytes_sent, stats.bytes_acked) = (40 * sent, 40 * sent);
            congestion.observe(ping * sent as u32, &stats, false);
        }
        assert!(!congestion.is_bad && congestion.limit.is_infinite(), "{congestion:?}");
    }

    #[test]
    fn a_policer_is_congestion_and_most_of_its_rate_is_used() {
        let links = [(0, 2_000.0), (0, 5_000.0), (0, 10_000.0), (2, 5_000.0)];
        let outcomes = links.map(|(loss_percent, rate)| (rate, run(1, loss_percent, rate)));
        println!("{outcomes:?}");
        for (rate, outcome) in outcomes {
            assert!(outcome.congestions > 0 && outcome.lost < 0.2 && outcome.delivered_per_s > 0.7 * rate);
        }
    }
}
