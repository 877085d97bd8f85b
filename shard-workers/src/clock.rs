//! Time, and where a worker's goes.

use std::time::{Duration, Instant, SystemTime};

/// The time that a worker is given. A simulator's is virtual.
pub trait Clock {
    /// Time since a moment that all workers of a node share.
    fn now(&self) -> Duration;
    /// Seconds since 1970, by which tokens expire.
    fn unix_seconds(&self) -> u64;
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
    /// Running the game.
    Step,
    /// Ghosts, handoffs, effects, and the index.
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
    pub now: Duration,
    pub spent_ns: [u64; Phase::ALL.len()],
    /// How time divided among phases in the snapshots that were timed in detail, recent ones counting most.
    shares_ns: [u64; Phase::ALL.len()],
}

impl Stopwatch {
    /// Starts timing, and charges nothing for the time since the last reading.
    #[inline]
    pub fn start(&mut self, clock: &impl Clock) {
        self.now = clock.now();
    }

    #[inline]
    fn elapsed_ns(&mut self, clock: &impl Clock) -> u64 {
        let before = std::mem::replace(&mut self.now, clock.now());
        self.now.saturating_sub(before).as_nanos() as u64
    }

    #[inline]
    pub fn lap(&mut self, clock: &impl Clock, phase: Phase) {
        self.spent_ns[phase as usize] += self.elapsed_ns(clock);
    }

    /// A lap that also stands as a sample for [`Stopwatch::lap_by_samples`].
    #[inline]
    pub fn sample(&mut self, clock: &impl Clock, phase: Phase) {
        let elapsed = self.elapsed_ns(clock);
        self.spent_ns[phase as usize] += elapsed;
        // A sample in which the thread lost its core says nothing of the shares.
        self.shares_ns[phase as usize] += elapsed.min(100_000);
    }

    /// Divides a lap as the samples divided. Reading the clock in every snapshot would cost a tenth of it.
    pub fn lap_by_samples(&mut self, clock: &impl Clock) {
        let (mut left, mut total) = (self.elapsed_ns(clock), self.shares_ns.iter().sum::<u64>());
        let decay = u32::from(total > 2_000_000);
        for (spent, share) in
            self.spent_ns.iter_mut().zip(&mut self.shares_ns).filter(|(_, share)| **share > 0)
        {
            let part = (u128::from(left) * u128::from(*share) / u128::from(total)) as u64;
            (*spent, left, total) = (*spent + part, left - part, total - *share);
            *share >>= decay;
        }
        self.spent_ns[Phase::Pack as usize] += left;
    }

    pub fn busy(&self) -> Duration {
        Duration::from_nanos(self.spent_ns.iter().sum())
    }
}
