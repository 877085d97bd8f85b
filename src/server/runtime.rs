//! Workers on threads of their own, and the signals that stop them.

#[cfg_attr(windows, path = "runtime/ctrl_c.rs")]
mod signals;

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use tickmesh_pmd::{Port, cpu};
use tickmesh_shard_workers::{IdleStrategy, SystemClock, Worker, run_worker};
use tickmesh_sim::Game;

pub(crate) use self::signals::{Hangup, Interrupt, catch_file_size_limit};
use crate::Failure;
use crate::server::claim::Claim;
use crate::server::device::{DeviceOptions, Io};
use crate::server::host::Host;

/// Starts a thread called `name`.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, Failure> {
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(work);
    thread.map_err(|error| failure!("cannot start a thread: {error}"))
}

/// Ignores poison: a panic on another thread must not take the control thread with it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Which thread runs where.
#[derive(Debug, Default)]
pub(crate) struct CorePlacement {
    /// One for each worker, or none if the workers are not pinned.
    cores: Vec<usize>,
    /// The cores that no worker has, for the control plane's threads and the bots.
    spare: Vec<usize>,
    /// Whether workers that never rest would use up the cgroup's CPU quota, and be throttled.
    is_quota_tight: bool,
    /// These keep other processes from choosing our workers' cores.
    _claims: Vec<Claim>,
}

fn claim_core(core: usize) -> Option<Claim> {
    Claim::new(&format!("core/{core}"))
}

impl CorePlacement {
    /// Workers on sockets sleep between ticks, so the kernel places them unless cores are `chosen`. Unlike a claim,
    /// that also keeps apart the servers of different containers.
    pub fn for_server(workers: usize, chosen: &[usize], device: &DeviceOptions) -> Result<Self, Failure> {
        if device.io()? == Io::Socket && chosen.is_empty() {
            return Ok(Self::default());
        }
        Self::new(workers, chosen, device.numa_node(&Host::own()))
    }

    /// Pins `workers` to the `chosen` cores, or else to the best free ones for a NIC on `node`. Among equals those are
    /// the last, since the first gets most of the kernel's work. If other processes have left too few, it pins none.
    pub fn new(workers: usize, chosen: &[usize], node: Option<usize>) -> Result<Self, Failure> {
        let (host, mut available) = (Host::own(), cpu::available_cores().to_vec());
        host.rank_cores(&mut available, node);
        if let Some(core) = chosen.iter().find(|core| !available.contains(core)) {
            return Err(usage!("--cores names core {core}, and this process may use only {available:?}"));
        }
        if !chosen.is_empty() && chosen.len() != workers {
            return Err(usage!(
                "--cores names {} cores for {workers} workers: give one for each",
                chosen.len()
            ));
        }
        let wanted = if chosen.is_empty() { &available } else { chosen };
        let free = wanted.iter().rev().filter_map(|&core| Some((core, claim_core(core)?)));
        let (claimed, claims): (Vec<_>, Vec<_>) = free.take(workers).unzip();
        let cores: Vec<_> = if !chosen.is_empty() {
            chosen.to_vec()
        } else if claimed.len() == workers.min(available.len()) {
            claimed.into_iter().rev().cycle().take(workers).collect()
        } else {
            return Ok(Self::default());
        };
        let mut spare: Vec<_> = available
            .iter()
            .copied()
            .filter(|&core| !cores.contains(&core) && claim_core(core).is_some())
            .collect();
        // The kernel moves no thread between isolated cores.
        let isolated = host.cores("sys/devices/system/cpu/isolated");
        spare.truncate(spare.iter().take_while(|core| !isolated.contains(core)).count().max(1));
        let is_quota_tight = host.cpu_quota().is_some_and(|quota| quota <= workers);
        Ok(Self { cores, spare, is_quota_tight, _claims: claims })
    }

    /// Starts the thread of worker `number`, on its core.
    pub fn spawn_worker<T: Send + 'static>(
        &self,
        number: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<JoinHandle<T>, Failure> {
        let core = self.cores.get(number).copied();
        spawn(&format!("worker-{number}"), move || {
            if let Some(Err(error)) = core.map(cpu::pin_to) {
                log!("warning: worker {number}: {error}");
            }
            work()
        })
    }

    /// Whether every worker has a core to itself, with one left for the rest.
    pub fn is_roomy(&self) -> bool {
        let is_shared = |(place, core)| self.cores[..place].contains(core);
        !self.spare.is_empty() && !self.is_quota_tight && !self.cores.iter().enumerate().any(is_shared)
    }

    /// Moves the calling thread to the core of worker `number`, so that the memory which it writes is near that core.
    pub fn visit(&self, number: usize) {
        // The worker's own thread reports a core that cannot be had.
        _ = self.cores.get(number).copied().map(cpu::pin_to);
    }

    /// Keeps the calling thread, and those that it starts, off the workers' cores if it can.
    pub fn step_aside(&self) {
        let cores = if self.spare.is_empty() { cpu::available_cores() } else { &self.spare };
        if !self.cores.is_empty()
            && let Err(error) = cpu::confine_to(cores)
        {
            log!("warning: cannot keep the control plane on cores {cores:?}: {error}");
        }
    }
}

impl fmt::Display for CorePlacement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.cores[..], self.is_quota_tight) {
            ([], _) => formatter.write_str("workers not pinned"),
            (cores, true) => {
                write!(formatter, "workers on cores {cores:?}, resting between polls to keep the CPU quota")
            }
            (cores, false) => write!(formatter, "workers on cores {cores:?}"),
        }
    }
}

/// The workers' threads. Each gives its worker back, so that no ring or port closes while another needs it.
pub(crate) struct WorkerThreads<G: Game, P: Port>(Vec<JoinHandle<Worker<G, P>>>);

impl<G: Game, P: Port<Packet: Send> + Send + 'static> WorkerThreads<G, P> {
    pub fn start(
        workers: Vec<Worker<G, P>>,
        placement: &CorePlacement,
        io: Io,
        clock: SystemClock,
    ) -> Result<Self, Failure> {
        let idle = match io {
            Io::Socket => IdleStrategy::Sleep,
            Io::Dpdk if placement.is_roomy() => IdleStrategy::Spin,
            Io::Dpdk => IdleStrategy::Share,
        };
        let start = |(number, mut worker): (usize, Worker<G, P>)| {
            placement.spawn_worker(number, move || {
                run_worker(&mut worker, &clock, idle);
                worker
            })
        };
        workers.into_iter().enumerate().map(start).collect::<Result<_, _>>().map(Self)
    }

    pub fn has_finished(&self) -> bool {
        self.0.iter().all(JoinHandle::is_finished)
    }

    /// Waits for all, and closes their ports.
    pub fn join(self) -> Result<(), Failure> {
        let workers: Vec<_> = self.0.into_iter().map(JoinHandle::join).collect();
        match workers.iter().position(Result::is_err) {
            Some(number) => {
                Err(failure!("worker {number} panicked, as shown above, and the server has stopped"))
            }
            None => Ok(()),
        }
    }
}
