//! The main thread's two jobs in a benchmark: the bots, and the workers' reports.

use std::time::Duration;

use tickmesh_loadgen::{Swarm, Tally};
use tickmesh_pmd::Port;
use tickmesh_shard_workers::{Clock, Stopper, SystemClock};
use tickmesh_sim::Game;

use crate::admin::Admin;
use crate::server::device::Carrier;
use crate::server::footprint::Footprint;
use crate::server::sinks::ReportSinks;
use crate::tools::loadgen::log_progress;

pub const REPORT_PERIOD: Duration = Duration::from_millis(5);

pub struct Rig<'a, G: Game, B: Port> {
    pub swarm: Swarm<G, B>,
    pub sinks: ReportSinks<G>,
    pub admin: Option<(Admin, &'a Stopper)>,
    /// The server's, then the bots'.
    pub carriers: &'a [&'a dyn Carrier],
    pub clock: SystemClock,
    /// Whether to give the core away when idle.
    pub naps: bool,
    pub busy: Duration,
}

impl<G: Game, B: Port> Rig<'_, G, B> {
    pub fn run(&mut self, duration: Duration) -> Tally {
        let mut now = self.clock.now();
        let (end, mut next_report) = (now + duration, now);
        while now < end {
            let worked = self.swarm.poll(now, |_, _| {});
            if now >= next_report {
                self.sinks.poll();
                if let Some((admin, stopper)) = &mut self.admin
                    && admin.poll(&mut self.sinks, self.carriers[0], Vec::new)
                {
                    stopper.stop();
                }
                next_report = now + REPORT_PERIOD;
            }
            if !worked && self.naps {
                std::thread::sleep(Duration::from_micros(200));
            } else if !worked {
                // The bots' core may be the other half of a worker's.
                (0..64).for_each(|_| std::hint::spin_loop());
            }
            let began = std::mem::replace(&mut now, self.clock.now());
            self.busy += if worked { now - began } else { Duration::ZERO };
        }
        self.sinks.poll();
        self.swarm.tally(now)
    }

    pub fn run_while(
        &mut self,
        duration: Duration,
        start: &Tally,
        goes_on: impl Fn() -> bool,
        logs: bool,
    ) -> Tally {
        let mut tally = start.clone();
        while tally.at < start.at + duration && goes_on() {
            let next = self.run((start.at + duration - tally.at).min(Duration::from_secs(1)));
            if logs {
                let (handoffs, footprint) =
                    (self.sinks.sum().counters.handoffs, Footprint::of(self.carriers));
                log_progress(&tally, &next, &format!(", {handoffs} handoffs, {footprint}"));
            }
            tally = next;
        }
        tally
    }
}
