//! How often and how much one client is sent, and may send.

use std::time::Duration;

use tickmesh_aoi::{Falloff, Pace};
use tickmesh_sim::engine::Rewind;
use tickmesh_wire::{ClientIndex, Hello, LinkStats, Rates};

use super::congestion::{Congestion, HEADER_BYTES};
use crate::schedule::Governor;
use crate::{Counters, Detail, Settings};

/// Input packets that may come at once, after a stall on the way.
const COMMAND_BURST: u32 = 24;
/// Smaller snapshots would be mostly headers, so a client with a low rate gets fewer.
const WORTHWHILE_SNAPSHOT_BYTES: u32 = 200;
/// During a trial, snapshots become fewer rather than smaller than this, headers included. Those would carry nothing.
const LEAST_TRIAL_BYTES: f32 = 140.0;
/// With `Detail::Auto`, views of more than the upper are paced, until they are under the lower.
const CROWDED: std::ops::Range<u32> = 224..256;
/// And a client that has been choked keeps them for this many snapshots.
const CHOKE_MEMORY: u16 = 300;
/// The ping that lag compensation credits until it has measured one, as just after a client changes node.
const UNMEASURED_PING: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Pacing {
    /// Snapshots a second right now.
    pub update_hz: u32,
    /// When the client will have earned its whole burst of input packets back.
    commands_repaid: Duration,
    command_interval: Duration,
    /// How far behind the client draws, as far as lag compensation credits it.
    interpolation_ms: u16,
    requested: Rates,
    granted: Pace,
    /// What the client has last been told.
    told: Pace,
    /// Bytes that may be sent. Below zero, a debt.
    balance: i32,
    pub choked: bool,
    choke_memory: u16,
    /// A running mean of whether snapshots were withheld or cut short, in 1/65,536.
    choke: u16,
    crowded: bool,
    congestion: Congestion,
}

/// What one snapshot may spend, encryption included.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub available: usize,
    pub per_snapshot: usize,
}

impl Pacing {
    pub fn new(hello: &Hello, settings: &Settings) -> Self {
        let mut pacing = Self {
            update_hz: 0,
            commands_repaid: Duration::ZERO,
            command_interval: Duration::ZERO,
            interpolation_ms: u32::from(hello.interpolation_ms).min(settings.max_interpolation_ms) as u16,
            requested: hello.rates,
            granted: Pace::default(),
            told: Pace::default(),
            balance: 0,
            choked: false,
            choke_memory: 0,
            choke: 0,
            crowded: false,
            congestion: Congestion::new(),
        };
        pacing.grant_again(settings);
        pacing.told = pacing.granted;
        pacing
    }

    /// Clamps the client's last request to new limits.
    pub fn grant_again(&mut self, settings: &Settings) {
        self.grant(self.requested, settings);
    }

    /// Clamps the client's requested rates. A request for zero bytes is for as many as are allowed.
    pub fn grant(&mut self, requested: Rates, settings: &Settings) {
        let (limits, tick_hz) = (&settings.rates, settings.genesis.setup.tick_hz);
        let rate =
            limits.rate.grant(if requested.bytes_per_s == 0 { u32::MAX } else { requested.bytes_per_s });
        let affordable_hz = (rate / WORTHWHILE_SNAPSHOT_BYTES).min(requested.update_hz.into());
        let update_hz = limits.update_hz.grant(affordable_hz).min(tick_hz.into()) as u16;
        // One datagram holds sixteen inputs, and should have room to repeat each once.
        let command_hz = limits
            .command_hz
            .grant(requested.command_hz.into())
            .clamp(tick_hz.div_ceil(8).into(), tick_hz.into()) as u16;
        let rate = if rate == u32::MAX { 0 } else { rate };
        self.granted =
            Pace { rate, update_hz, current_update_hz: update_hz, command_hz, current_tick_hz: tick_hz };
        (self.requested, self.update_hz) = (requested, update_hz.into());
        self.command_interval = Duration::from_secs(1) / command_hz.into();
    }

    /// The rates that the client believes in.
    pub fn told(&self) -> Pace {
        self.told
    }

    /// Has the next snapshot tell the client its rates again.
    pub fn retell(&mut self) {
        self.told.current_update_hz = 0;
    }

    /// Whether an input packet at `now` is within a quarter more than the granted rate.
    #[inline]
    pub fn admits_inputs(&mut self, now: Duration) -> bool {
        let is_within = self.commands_repaid <= now + self.command_interval * COMMAND_BURST;
        if is_within {
            self.commands_repaid = self.commands_repaid.max(now) + self.command_interval * 4 / 5;
        }
        is_within
    }

    /// Adapts to the link and the load, before a snapshot. Returns the new rates if the client must be told.
    #[inline]
    pub fn adapt(
        &mut self,
        now: Duration,
        (index, stats): (ClientIndex, &LinkStats),
        (settings, governor): (&Settings, &Governor),
        counters: &mut Counters,
    ) -> Option<Pace> {
        let granted_hz = u32::from(self.granted.update_hz);
        self.update_hz =
            governor.update_hz(granted_hz, index).max(settings.rates.update_hz.min).min(granted_hz);
        if let Some(congested_hz) = settings.rates.congested_update_hz {
            counters.congestions += u64::from(self.congestion.observe(now, stats, governor.is_unsteady()));
            if self.congestion.is_bad {
                self.update_hz = self.update_hz.min(congested_hz);
            } else if self.congestion.is_on_trial() {
                let affordable_hz = (self.congestion.limit / LEAST_TRIAL_BYTES) as u32;
                self.update_hz = self.update_hz.min(affordable_hz.max(congested_hz));
            }
        }
        // Under overload the rate moves a little in every window, and a message for each step would add to the load.
        let told_hz = u32::from(self.told.current_update_hz);
        let is_news = self.update_hz == granted_hz
            || told_hz >= granted_hz
            || self.update_hz.abs_diff(told_hz) > told_hz / 10;
        let pace = Pace {
            current_update_hz: if is_news { self.update_hz } else { told_hz } as u16,
            current_tick_hz: governor.tick_hz,
            ..self.granted
        };
        (std::mem::replace(&mut self.told, pace) != pace).then_some(pace)
    }

    /// The update rate that sets the rings' periods. A period is a power of two, so a rate just under the granted
    /// one would halve it, and shedding a few snapshots would double the work on far entities.
    #[inline]
    pub fn ring_hz(&self) -> u32 {
        let granted_hz = u32::from(self.granted.update_hz);
        if 3 * self.update_hz >= 2 * granted_hz { granted_hz } else { self.update_hz }
    }

    /// The most delay that the client can truly have had.
    #[inline]
    pub fn credible_delay(&self, stats: &LinkStats, tick_hz: u16) -> Rewind {
        let ping = if stats.ping_samples == 0 { UNMEASURED_PING } else { stats.ping };
        let interpolation = Duration::from_millis(self.interpolation_ms.into());
        // An input may wait for its packet, and for one more if that is lost.
        let delay = ping + stats.jitter * 2 + interpolation + self.command_interval * 2;
        Rewind((delay.as_secs_f32() * f32::from(tick_hz) * f32::from(Rewind::PER_TICK)) as u16)
    }

    /// Earns one snapshot's bytes. `None` means no limit.
    #[inline]
    pub fn earn(&mut self) -> Option<Allowance> {
        let granted = if self.granted.rate == 0 { f32::INFINITY } else { self.granted.rate as f32 };
        let carried = self.congestion.limit - (HEADER_BYTES * self.update_hz) as f32;
        let rate = granted.min(carried.max(1.0));
        if rate.is_infinite() {
            self.balance = 0;
            return None;
        }
        // Little is saved up, since a burst is what fills a queue.
        let per_snapshot = (rate / self.update_hz as f32).min(1e6) as i32;
        self.balance = self.balance.min(per_snapshot / 8) + per_snapshot;
        Some(Allowance { available: self.balance.max(0) as usize, per_snapshot: per_snapshot as usize })
    }

    #[inline]
    pub fn spend(&mut self, bytes: usize) {
        self.balance = self.balance.saturating_sub(bytes as i32);
    }

    /// Bytes of this snapshot's allowance that are not yet spent.
    pub fn left(&self) -> usize {
        self.balance.max(0) as usize
    }

    /// Notes how the last snapshot went.
    #[inline]
    pub fn note_view(&mut self, visible: u32, deferred: bool) {
        self.crowded = visible > if self.crowded { CROWDED.start } else { CROWDED.end };
        self.choke_memory = if deferred { CHOKE_MEMORY } else { self.choke_memory.saturating_sub(1) };
        self.note_choke(deferred);
    }

    #[inline]
    pub fn note_choke(&mut self, choked: bool) {
        let step = if choked { u16::MAX.div_ceil(32) } else { 0 };
        self.choke = (self.choke - self.choke.div_ceil(32)).saturating_add(step);
    }

    /// The share of about the last 32 snapshots that were withheld or cut short.
    pub fn choke(&self) -> f32 {
        f32::from(self.choke) / f32::from(u16::MAX)
    }

    /// How this client's detail falls with distance. `allowed` is the game's choice.
    #[inline]
    pub fn falloff(&self, detail: Detail, allowed: bool, is_thinned: bool) -> Falloff {
        let is_short = self.choke_memory > 0;
        let is_paced = match detail {
            Detail::Auto => {
                (allowed && (self.crowded || is_short)) || (self.congestion.is_bad && is_short) || is_thinned
            }
            Detail::Rings => true,
            Detail::Full => false,
        };
        Falloff { is_tolerant: allowed && detail != Detail::Full, is_paced }
    }
}
