//! Affinity, CPU time and timers on Windows. A new thread there has the process's affinity, not its parent's.
#![allow(unsafe_code)]

use std::io;
use std::sync::Once;
use std::time::Duration;

use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::Media::timeBeginPeriod;
use windows_sys::Win32::System::Threading::{GetCurrentThread, GetThreadTimes, SetThreadAffinityMask};

/// The size of a processor group.
pub const MAX_CORES: usize = usize::BITS as usize;

/// Windows isolates none.
pub fn isolated_cores() -> String {
    String::new()
}

pub fn confine_to(cores: impl Iterator<Item = usize>) -> io::Result<()> {
    let mask = cores.fold(0, |mask, core| mask | 1 << core);
    // SAFETY: the current thread's handle is always valid.
    let before = unsafe { SetThreadAffinityMask(GetCurrentThread(), mask) };
    if before == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Windows counts it in steps of about 16 ms.
pub fn thread_time() -> Duration {
    let [mut created, mut exited, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the current thread's handle is always valid, and each pointer is to a `FILETIME` of its own.
    unsafe { GetThreadTimes(GetCurrentThread(), &mut created, &mut exited, &mut kernel, &mut user) };
    let units = |time: FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    Duration::from_nanos(100 * (units(kernel) + units(user)))
}

/// Has timeouts end within a millisecond from now on. By default they may be 16 ms late, which is a whole tick.
pub fn request_fine_timers() {
    static REQUEST: Once = Once::new();
    // SAFETY: the call takes no pointer.
    REQUEST.call_once(|| _ = unsafe { timeBeginPeriod(1) });
}
