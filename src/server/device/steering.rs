//! The thread that keeps a NIC's flow rules.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use tickmesh_pmd::dpdk::FlowRules;

use crate::Failure;
use crate::server::runtime::spawn;

/// The time between polls, and the same while requests wait, which lets other threads have the device.
const PERIOD: Duration = Duration::from_millis(5);
const PAUSE: Duration = Duration::from_micros(200);

/// Dropping it ends the thread.
pub(crate) struct SteeringThread(Option<(Sender<()>, JoinHandle<()>)>);

impl SteeringThread {
    pub fn start(mut rules: FlowRules) -> Result<Self, Failure> {
        let (stop, stopped) = channel();
        let thread = spawn("flow-rules", move || {
            let mut has_warned = false;
            while stopped.recv_timeout(if rules.poll() { PAUSE } else { PERIOD })
                == Err(RecvTimeoutError::Timeout)
            {
                if rules.unmet() > 0 && !std::mem::replace(&mut has_warned, true) {
                    log!(
                        "the NIC has {} flow rules and has refused one, so workers forward those clients' datagrams",
                        rules.count()
                    );
                }
            }
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for SteeringThread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
