//! Time, and where a worker's goes.

use std::time::{Duration, Instant, SystemTime};

use crate::schedule::Work;

/// The time that a worker is given. A simulator's is virtual.
pub trait Clock {
    /// Time since a moment that all workers of a node share.
    fn now(&self) -> Duration;
    /// Seconds since 1970, by which tokens expire.
    fn unix_seconds(&self) -> u64;

    /// The time at the end of a piece of `phase`. A simulator notes here how long the piece really took.
    #[inline]
    fn lap(&self, _phase: Phase) -> Duration {
        self.now()
    }
}

/// The machine's clocks. Linux serves both without a system call.
#[derive(Clone, Copy, Debug)]
pub struct SystemClock(Instant);

impl SystemClock {
    /// A clock that reads zero now.
    pub fn start() -> Self {
        Self(Instant::now())
    }
}

impl Clock for SystemClock {
    #[inline]
    fn now(&self) -> Duration {
        self.0.elapsed()
    }

    fn unix_seconds(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
    }
}

/// What a worker can be busy with. A polling core always looks fully used, so load is told from these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Taking bursts from the port, and routing them.
    Receive,
    /// Decrypting, and taking in acknowledgements and inputs.
    Open,
    /// Running the game, and sending its results to the other workers.
    Step,
    /// Taking in ghosts, handoffs and effects, and the history.
    Exchange,
    /// Finding each view's members.
    Interest,
    /// Quantising, encoding and choosing updates.
    Pack,
    /// Framing and encrypting.
    Seal,
    /// Handing datagrams to the port.
    Send,
}

impl Phase {
    /// Every phase, in the order of a packet's way.
    pub const ALL: [Self; 8] = [
        Self::Receive,
        Self::Open,
        Self::Step,
        Self::Exchange,
        Self::Interest,
        Self::Pack,
        Self::Seal,
        Self::Send,
    ];

    /// Its name in summaries.
    pub fn name(self) -> &'static str {
        ["receive", "open", "step", "exchange", "interest", "pack", "seal", "send"][self as usize]
    }
}

/// Charges the time between readings of a clock to phases.
#[derive(Debug, Default)]
pub struct Stopwatch {
    /// The last reading.
    now: Duration,
    pub spent_ns: [u64; Phase::ALL.len()],
}

impl Stopwatch {
    /// Starts timing at `now`, and charges nothing for the time since the last reading.
    #[inline]
    pub fn start(&mut self, now: Duration) {
        self.now = now;
    }

    /// Charges the time up to `now` to `phase`.
    #[inline]
    pub fn lap(&mut self, now: Duration, phase: Phase) {
        self.spent_ns[phase as usize] +=
            now.saturating_sub(std::mem::replace(&mut self.now, now)).as_nanos() as u64;
    }

    /// All the time so far, and the part of it that grows with the update rate.
    pub fn work(&self) -> Work {
        let sending = [Phase::Pack, Phase::Seal, Phase::Send].map(|phase| self.spent_ns[phase as usize]);
        let [busy, sending] = [&self.spent_ns[..], &sending].map(|ns| Duration::from_nanos(ns.iter().sum()));
        Work { busy, sending }
    }
}
