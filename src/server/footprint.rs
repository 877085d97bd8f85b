//! The memory that the process holds.

use std::fmt;

use crate::server::device::Carrier;
use crate::server::host::Host;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    /// Without hugepages that were reserved, which the kernel counts apart.
    pub resident_bytes: u64,
    /// On DPDK.
    pub mbufs_in_use: Option<usize>,
}

impl Footprint {
    pub fn of(carriers: &[&dyn Carrier]) -> Self {
        let kilobytes = Host::own().number_after("proc/self/status", "VmRSS:").unwrap_or(0);
        Self {
            resident_bytes: 1_024 * kilobytes,
            mbufs_in_use: carriers.iter().map(|carrier| carrier.mbufs_in_use()).sum(),
        }
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.1} MB resident", self.resident_bytes as f64 / 1e6)?;
        self.mbufs_in_use.map_or(Ok(()), |mbufs| write!(formatter, ", {mbufs} mbufs in use"))
    }
}
