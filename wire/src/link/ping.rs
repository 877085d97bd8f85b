//! The round trip: smoothed as in RFC 6298, with a minimum that forgets.

use std::time::Duration;

/// The minimum is that of the current period and the one before it.
const MINIMUM_PERIOD_S: u64 = 5;
/// Covers a peer that answers only ten times a second.
const ACK_DELAY_ALLOWANCE_US: u32 = 110_000;
const UNMEASURED_RESEND_US: u32 = 500_000;
const MIN_REORDER_MARGIN_US: u32 = 1_000;
/// Keeps the arithmetic below within 32 bits.
const MAX_SAMPLE_US: u32 = 60_000_000;

#[derive(Default)]
pub(super) struct Ping {
    pub samples: u64,
    pub smoothed_us: u32,
    pub latest_us: u32,
    pub jitter_us: u32,
    period: u32,
    minima_us: [u32; 2],
}

impl Ping {
    pub fn record(&mut self, now: Duration, sample_us: u32) {
        let sample_us = sample_us.min(MAX_SAMPLE_US);
        let period = (now.as_secs() / MINIMUM_PERIOD_S) as u32;
        if self.samples == 0 {
            self.smoothed_us = sample_us;
            self.minima_us = [sample_us; 2];
        }
        self.minima_us = match period.wrapping_sub(self.period) {
            0 => [self.minima_us[0].min(sample_us), self.minima_us[1]],
            1 => [sample_us, self.minima_us[0]],
            _ => [sample_us; 2],
        };
        self.period = period;
        self.jitter_us = (3 * self.jitter_us + self.smoothed_us.abs_diff(sample_us)) / 4;
        self.smoothed_us = (7 * self.smoothed_us + sample_us + 4) / 8;
        self.latest_us = sample_us;
        self.samples += 1;
    }

    pub fn minimum_us(&self) -> u32 {
        self.minima_us[0].min(self.minima_us[1])
    }

    /// The age at which a packet that the peer has skipped is more likely lost than overtaken.
    pub fn overtaken_after_us(&self) -> u32 {
        let margin = (self.smoothed_us / 8).max(2 * self.jitter_us).max(MIN_REORDER_MARGIN_US);
        self.smoothed_us.max(self.latest_us) + margin
    }

    /// How long to wait for an acknowledgement when nothing at all comes back.
    pub fn resend_after(&self) -> Duration {
        Duration::from_micros(u64::from(match self.samples {
            0 => UNMEASURED_RESEND_US,
            _ => self.smoothed_us + 4 * self.jitter_us + ACK_DELAY_ALLOWANCE_US,
        }))
    }
}
