//! The baseline: DPDK's own forwarder, between two `net_null` devices.

use std::io::ErrorKind;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use crate::ours::MBUFS;
use crate::{Result, Run};

const POLL: Duration = Duration::from_millis(20);
const MOST_POLLS: usize = 1500;

/// Forwards on `core` for `duration` of CPU time. `None` if testpmd is not installed.
pub fn run(core: usize, duration: Duration) -> Result<Option<Run>> {
    let arguments = format!(
        "--lcores=0@{core},1@{core} --no-huge -m 256 --no-shconf --no-pci --no-telemetry --vdev=net_null0 \
         --vdev=net_null1 -- --forward-mode=io --burst=32 --mbcache=256 --total-num-mbufs={MBUFS} --no-mlockall"
    );
    let mut command = Command::new("dpdk-testpmd");
    command.args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = match command.spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        child => child?,
    };
    let mut times = None;
    for _ in 0..MOST_POLLS {
        thread::sleep(POLL);
        times = forwarder_times(child.id());
        if times.is_some_and(|(cpu, _)| cpu >= duration) || child.try_wait()?.is_some() {
            break;
        }
    }
    // This closes its input, at which it stops and prints its totals.
    let output = child.wait_with_output()?;
    match (forwarded(&String::from_utf8_lossy(&output.stdout)), times) {
        (Some(packets), Some((cpu, wall))) => Ok(Some(Run { packets, cpu, wall })),
        _ => Err(format!("dpdk-testpmd gave no totals: {}", String::from_utf8_lossy(&output.stderr)).into()),
    }
}

/// How long the busiest thread but the main one has run, and has been runnable. The forwarder sleeps until
/// it starts and never after, so the second is its time by the clock.
fn forwarder_times(process: u32) -> Option<(Duration, Duration)> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).ok()?.flatten();
    let times = threads.filter(|thread| thread.file_name() != *process.to_string()).filter_map(|thread| {
        let text = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        let mut fields = text.split(' ').map(|field| field.parse().ok().map(Duration::from_nanos));
        let (running, waiting) = (fields.next()??, fields.next()??);
        Some((running, running + waiting))
    });
    times.max()
}

fn forwarded(output: &str) -> Option<u64> {
    let (_, totals) = output.split_once("Accumulated forward statistics")?;
    totals.split_once("TX-packets:")?.1.split_whitespace().next()?.parse().ok()
}
