//! Affinity and CPU time on Linux and macOS.

use std::io;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The size of a `cpu_set_t`.
pub const MAX_CORES: usize = 1_024;

/// In the kernel's notation.
pub fn isolated_cores() -> String {
    std::fs::read_to_string("/sys/devices/system/cpu/isolated").unwrap_or_default()
}

#[cfg(target_os = "linux")]
pub fn confine_to(cores: impl Iterator<Item = usize>) -> io::Result<()> {
    let mut set = rustix::thread::CpuSet::new();
    cores.for_each(|core| set.set(core));
    Ok(rustix::thread::sched_setaffinity(None, &set)?)
}

#[cfg(not(target_os = "linux"))]
pub fn confine_to(_cores: impl Iterator<Item = usize>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn thread_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

/// Timeouts are precise already.
#[cfg(not(target_os = "linux"))]
pub fn request_fine_timers() {}
