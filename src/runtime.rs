//! Workers on threads of their own, and the signals that stop them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use signal_hook::consts::{SIGINT, SIGTERM};
use tickmesh_pmd::{Port, cpu};
use tickmesh_shard_workers::{Manners, SystemClock, Worker, run_worker};
use tickmesh_sim::Game;

use crate::device::Io;
use crate::{Failure, output};

/// Whether SIGINT or SIGTERM has come. A second one ends the process at once.
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn catch() -> Result<Self, Failure> {
        let flag = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_shutdown(signal, 1, Arc::clone(&flag))
                .and_then(|_| signal_hook::flag::register(signal, Arc::clone(&flag)))
                .map_err(|error| Failure::new(format!("cannot catch signals: {error}")))?;
        }
        Ok(Self(flag))
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Which thread runs where.
#[derive(Clone, Debug)]
pub(crate) struct Seating {
    /// One for each worker.
    pub cores: Vec<usize>,
    /// A core that no worker has, for the control plane and the bots.
    pub spare: Option<usize>,
}

impl Seating {
    /// Seats `workers` on the `chosen` cores, or else on the last ones: the first gets most of the kernel's work.
    pub fn new(workers: usize, chosen: &[usize]) -> Result<Self, Failure> {
        let available = cpu::available_cores();
        if let Some(core) = chosen.iter().find(|core| !available.contains(core)) {
            return Err(Failure::usage(format!(
                "--cores names core {core}, and this process may use only {available:?}"
            )));
        }
        if !chosen.is_empty() && chosen.len() != workers {
            return Err(Failure::usage(format!(
                "--cores names {} cores for {workers} workers: give one for each",
                chosen.len()
            )));
        }
        let last = &available[available.len().saturating_sub(workers)..];
        let cores: Vec<_> =
            if chosen.is_empty() { last } else { chosen }.iter().copied().cycle().take(workers).collect();
        Ok(Self { spare: available.iter().copied().find(|core| !cores.contains(core)), cores })
    }

    /// Whether every worker has a core to itself, with one left for the rest.
    pub fn is_roomy(&self) -> bool {
        let is_shared = |(place, core)| self.cores[..place].contains(core);
        self.spare.is_some() && !self.cores.iter().enumerate().any(is_shared)
    }

    /// Keeps the calling thread, and those that it starts, off the workers' cores if it can.
    pub fn step_aside(&self) {
        if let Some(Err(error)) = self.spare.map(cpu::pin_to) {
            output::log(&format!("warning: {error}"));
        }
    }
}

/// The workers' threads. Each gives its worker back, so that no ring or port closes while another needs it.
pub(crate) struct Crew<G: Game, P: Port>(Vec<JoinHandle<Worker<G, P>>>);

impl<G: Game, P: Port<Packet: Send> + Send + 'static> Crew<G, P> {
    pub fn start(
        workers: Vec<Worker<G, P>>,
        seating: &Seating,
        io: Io,
        clock: SystemClock,
    ) -> Result<Self, Failure> {
        let manners = match io {
            Io::Socket => Manners::Sleep,
            Io::Dpdk if seating.is_roomy() => Manners::Spin,
            Io::Dpdk => Manners::Share,
        };
        let start = |(number, (mut worker, core)): (usize, (Worker<G, P>, usize))| {
            std::thread::Builder::new().name(format!("worker-{number}")).spawn(move || {
                if let Err(error) = cpu::pin_to(core) {
                    output::log(&format!("warning: worker {number}: {error}"));
                }
                run_worker(&mut worker, &clock, manners);
                worker
            })
        };
        let threads = workers
            .into_iter()
            .zip(seating.cores.iter().copied())
            .enumerate()
            .map(start)
            .collect::<Result<_, _>>();
        threads.map(Self).map_err(|error| Failure::new(format!("cannot start a worker's thread: {error}")))
    }

    pub fn has_finished(&self) -> bool {
        self.0.iter().all(JoinHandle::is_finished)
    }

    /// Waits for all, and closes their ports.
    pub fn join(self) -> Result<(), Failure> {
        let workers: Vec<_> = self.0.into_iter().map(JoinHandle::join).collect();
        match workers.iter().position(Result::is_err) {
            Some(number) => Err(Failure::new(format!(
                "worker {number} panicked, as shown above, and the server has stopped"
            ))),
            None => Ok(()),
        }
    }
}
