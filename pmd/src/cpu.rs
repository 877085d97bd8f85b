//! Cores and CPU time.

#[cfg_attr(unix, path = "cpu/unix.rs")]
#[cfg_attr(windows, path = "cpu/windows.rs")]
mod system;

use std::sync::OnceLock;
use std::time::Duration;

#[cfg(not(target_os = "linux"))]
pub(crate) use system::request_fine_timers;

/// The cores that this process may use, in order, and then those that `isolcpus` keeps for it: no process
/// starts with these in its affinity.
///
/// The first call asks the kernel about the calling thread and later ones repeat that answer, so pinning
/// does not shrink it. [`pin_to`] and DPDK's start both make that call first.
pub fn available_cores() -> &'static [usize] {
    static CORES: OnceLock<Vec<usize>> = OnceLock::new();
    CORES.get_or_init(|| match core_affinity::get_core_ids() {
        Some(cores) if !cores.is_empty() => {
            let isolated = system::isolated_cores();
            let isolated = parse_list(isolated.trim());
            let mut cores: Vec<_> = cores.into_iter().map(|core| core.id).collect();
            // Whoever has put us on an isolated core has chosen our cores already.
            if !isolated.iter().any(|core| cores.contains(core)) {
                cores.extend(isolated.into_iter().filter(|&core| admits(core)));
            }
            cores
        }
        _ => vec![0],
    })
}

/// The cores in the kernel's notation, as in `0-3,8`.
pub fn parse_list(text: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    text.split(',').filter_map(range).flatten().map(usize::from).collect()
}

/// Whether our cpuset lets a thread onto `core`. A thread of its own tries, so that the caller stays where it is.
fn admits(core: usize) -> bool {
    std::thread::Builder::new().spawn(move || move_to(core)).is_ok_and(|trial| trial.join().unwrap_or(false))
}

fn move_to(core: usize) -> bool {
    core < system::MAX_CORES && core_affinity::set_for_current(core_affinity::CoreId { id: core })
}

/// The thread could not be pinned, and runs where it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot pin a thread to core {0}: this process may use cores {cores:?}", cores = available_cores())]
pub struct PinError(usize);

/// Keeps the calling thread, and the threads that it later starts, on `core`.
///
/// # Errors
/// If the core does not exist or lies outside the process's cpuset.
pub fn pin_to(core: usize) -> Result<(), PinError> {
    available_cores();
    move_to(core).then_some(()).ok_or(PinError(core))
}

/// Lets the kernel place the calling thread, and the threads that it later starts, on any of `cores`.
///
/// # Errors
/// If none of them lies in the process's cpuset.
pub fn confine_to(cores: &[usize]) -> std::io::Result<()> {
    available_cores();
    system::confine_to(cores.iter().copied().filter(|&core| core < system::MAX_CORES))
}

/// The CPU time that the calling thread has used. This is a system call.
pub fn thread_time() -> Duration {
    system::thread_time()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn pinning_moves_the_thread_and_keeps_the_list_of_cores() {
        let cores = available_cores().to_vec();
        let last = *cores.last().unwrap();
        pin_to(last).unwrap();
        assert_eq!(core_affinity::get_core_ids().unwrap(), [core_affinity::CoreId { id: last }]);
        assert_eq!(available_cores(), cores);
        assert_eq!(pin_to(1 << 20), Err(PinError(1 << 20)));
    }

    #[test]
    fn thread_time_advances_with_work() {
        let start = thread_time();
        assert!((0..10_000_000).any(|_| thread_time() > start));
    }
}
