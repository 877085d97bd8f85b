//! When a client gives inputs, and which tick it shows.
//!
//! A *heartbeat* gives one tick's input. The tick shown is the input delay behind it, and may be at most the prediction
//! window past the last turn. Lockstep is a window of zero.

use std::ops::RangeInclusive;
use std::time::Duration;

use tickmesh_rooms::SyncSettings;
use tickmesh_sim::Tick;

/// The most time that missed heartbeats are made up for, as after a slow frame.
const MAX_DEBT: Duration = Duration::from_millis(250);
/// The heartbeats that are made up for after waiting for a turn.
const DEBT_AFTER_STALL: u32 = 4;
/// A lead of under half a tick is left alone: frames cannot be placed more finely.
const DEAD_LEAD: i32 = 8;
/// A lead of one tick stretches the heartbeat by a 40th, which is slow enough for a long round trip, up to a tenth.
const LEAD_DIVISOR: i32 = 16 * 40;
/// The heartbeats over which an adaptive delay looks for the worst lag, and those between two steps down.
const LAG_BEATS: u64 = 120;
const SHRINK_BEATS: u64 = 6;
/// Under rollback, the least adaptive delay, and the ticks of jitter and loss that it may cover beyond the round trip.
const LEAST_ROLLBACK_DELAY: u8 = 2;
const ROLLBACK_MARGIN: u64 = 6;
/// A spectator that is more ticks behind than the upper skips ahead to the lower.
const WATCH_LAG: std::ops::Range<u64> = 4..30;

pub(super) struct Pace {
    /// The tick of the last input, or a spectator's last tick.
    pub given: Tick,
    pub delay: u8,
    /// What the server last said of this client's lead, in 16ths of a tick.
    pub lead: i8,
    pub stalls: u64,
    pub period: Duration,
    sync: SyncSettings,
    /// What `delay` may become.
    delays: RangeInclusive<u8>,
    next_beat: Duration,
    is_stalled: bool,
    /// The most ticks that a heartbeat has been past the last turn, in this round of heartbeats and in the one before.
    worst_lags: [u64; 2],
}

impl Pace {
    pub fn new(sync: SyncSettings, tick_hz: u16) -> Self {
        let delays = match sync.input_delay {
            Some(delay) => delay..=delay,
            None if sync.window == 0 => 1..=SyncSettings::MAX_TICKS,
            None => LEAST_ROLLBACK_DELAY..=LEAST_ROLLBACK_DELAY,
        };
        Self {
            given: Tick(0),
            delay: *delays.start(),
            delays,
            lead: 0,
            stalls: 0,
            period: Duration::from_secs(1) / tick_hz.into(),
            sync,
            next_beat: Duration::ZERO,
            is_stalled: false,
            worst_lags: [0; 2],
        }
    }

    /// Lets an adaptive delay under rollback grow to what `round_trip` needs, and no further. Otherwise a moment's
    /// outage of another player would leave this one with slow controls for seconds.
    pub fn follow_round_trip(&mut self, round_trip: Duration) {
        if self.sync.input_delay.is_none() && self.sync.window > 0 {
            let ticks = round_trip.div_duration_f32(self.period) as u64 + ROLLBACK_MARGIN;
            let most =
                ticks.saturating_sub(self.sync.window.into()).min(SyncSettings::MAX_TICKS.into()) as u8;
            self.delays = LEAST_ROLLBACK_DELAY..=most.max(LEAST_ROLLBACK_DELAY);
        }
    }

    /// Starts the heartbeat anew, with inputs given up to `tick` and turns `known`.
    pub fn restart(&mut self, now: Duration, tick: Tick, known: Tick) {
        (self.given, self.next_beat) = (tick, now + self.period);
        let needed = tick.since(known).saturating_sub(self.sync.window.into());
        self.delay = needed.clamp((*self.delays.start()).into(), (*self.delays.end()).into()) as u8;
    }

    /// The tick that a player is shown.
    pub fn shown(&self, known: Tick) -> Tick {
        self.given.back(self.delay.into()).min(known + self.sync.window.into())
    }

    /// Takes a player's next heartbeat, if it is due and turns are `known` far enough.
    pub fn take_tick(&mut self, now: Duration, known: Tick) -> bool {
        if now < self.next_beat {
            return false;
        }
        let (lag, window) = ((self.given + 1).since(known), u64::from(self.sync.window));
        if lag > u64::from(self.delay) + window {
            // With one more tick of delay the picture holds still, but the input goes out, and nobody else waits.
            if self.delay >= *self.delays.end() {
                return self.stall(now);
            }
            self.delay += 1;
            self.stalls += 1;
        }
        self.tick(now);
        if self.given.0.is_multiple_of(LAG_BEATS) {
            self.worst_lags = [0, self.worst_lags[0]];
        }
        self.worst_lags[0] = self.worst_lags[0].max(lag);
        let is_slack = u64::from(self.delay) + window > self.worst_lags[0].max(self.worst_lags[1]);
        if is_slack && self.delay > *self.delays.start() && self.given.0.is_multiple_of(SHRINK_BEATS) {
            self.delay -= 1;
        }
        true
    }

    /// Moves a spectator on, at an even pace behind the turns, and a little faster while far behind.
    pub fn watch(&mut self, now: Duration, known: Tick) {
        if known.since(self.given) > WATCH_LAG.end {
            self.given = known.back(WATCH_LAG.start);
        }
        self.lead = -16 * known.since(self.given + WATCH_LAG.start).min(4) as i8;
        while now >= self.next_beat && self.given < known {
            self.tick(now);
        }
        // Waiting a whole heartbeat leaves a turn in hand, so that the next is not late as well.
        if now >= self.next_beat {
            self.stalls += u64::from(!std::mem::replace(&mut self.is_stalled, true));
            self.next_beat = now + self.period;
        }
    }

    fn stall(&mut self, now: Duration) -> bool {
        self.stalls += u64::from(!std::mem::replace(&mut self.is_stalled, true));
        self.next_beat = self.next_beat.max(now.saturating_sub(self.period * DEBT_AFTER_STALL));
        false
    }

    fn tick(&mut self, now: Duration) {
        let lead = i32::from(self.lead);
        let excess = (lead - lead.clamp(-DEAD_LEAD, DEAD_LEAD)).clamp(-LEAD_DIVISOR / 10, LEAD_DIVISOR / 10);
        let period = self.period * (LEAD_DIVISOR + excess) as u32 / LEAD_DIVISOR as u32;
        self.next_beat = self.next_beat.max(now.saturating_sub(MAX_DEBT)) + period;
        (self.given, self.is_stalled) = (self.given + 1, false);
    }
}
