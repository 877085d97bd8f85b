//! Refusing a server that cannot fit in memory. A failed allocation would abort it without naming a setting.
//!
//! Workers reserve all that a full server needs at the start. The sizes here are estimates of that, from measurements.

use tickmesh_shard_workers::Settings;
use tickmesh_sim::{Game, State};

use crate::Failure;
use crate::server::host::Host;

/// The address space of a process without clients, and what each worker's threads and tables add.
const BASE_BYTES: u64 = 400 << 20;
const WORKER_BYTES: u64 = 128 << 20;

/// Fails if the process may not have the memory that `settings` need.
pub(super) fn check<G: Game>(settings: &Settings, workers: usize) -> Result<(), Failure> {
    let (clients, workers) = (u64::from(settings.max_clients), workers as u64);
    let reserved =
        BASE_BYTES + workers * WORKER_BYTES + clients * reserved_per_client::<G>(settings, workers);
    // Most of what is reserved stays untouched until players come.
    let resident = clients * (400 + 16 * workers);
    let process_limit = |label| Host::own().number_after("proc/self/limits", label);
    let needs = [
        (reserved, "address space", "`ulimit -v`", process_limit("Max address space")),
        (reserved, "address space", "`ulimit -d`", process_limit("Max data size")),
        (reserved, "address space", "vm.overcommit_memory=2", commit_limit()),
        (resident, "memory", "the cgroup", Host::own().cgroup_limit("memory.max", |text| text.parse().ok())),
        (resident, "memory", "this host", meminfo("MemTotal:")),
    ];
    for (needed, kind, limiter, limit) in needs {
        if let Some(limit) = limit.filter(|&limit| limit < needed) {
            return Err(usage!(
                "--max-clients {clients} with --workers {workers} needs about {} MB of {kind}, and {limiter} allows {} MB: \
                 lower --max-clients, or allow more",
                needed.div_ceil(1_000_000),
                limit / 1_000_000
            ));
        }
    }
    Ok(())
}

fn reserved_per_client<G: Game>(settings: &Settings, workers: u64) -> u64 {
    let mut kinds = Vec::new();
    G::Entity::layouts(&mut kinds);
    let lanes = kinds.iter().map(|kind| kind.lanes.len()).max().unwrap_or(0) as u64;
    let baseline_ticks = (u64::from(settings.genesis.setup.tick_hz) * 3 / 4).next_power_of_two();
    let baselines = baseline_ticks * 4 * (lanes + 8);
    let rewind = 64 * u64::from(settings.genesis.max_rewind_ticks() + 1);
    let entity = baselines + rewind + 4 * size_of::<G::Entity>() as u64;
    // Several workers have room for two entities for each client, and each has a table of all clients.
    let tables = workers.min(2) * entity + 8_500 + 32 * workers + settings.journal.map_or(0, |_| 2_000);
    // Large tables leave gaps in the allocator's arenas.
    tables * 3 / 2
}

fn meminfo(label: &str) -> Option<u64> {
    Host::own().number_after("proc/meminfo", label).map(|kilobytes| kilobytes.saturating_mul(1_024))
}

/// What the kernel can still promise, if it is set never to overcommit.
fn commit_limit() -> Option<u64> {
    Host::own().number("proc/sys/vm/overcommit_memory").filter(|&mode| mode == 2)?;
    Some(meminfo("CommitLimit:")?.saturating_sub(meminfo("Committed_AS:")?))
}
