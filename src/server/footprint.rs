//! The memory that the process holds.

use std::fmt;

use crate::server::device::Carrier;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    /// Without hugepages that were reserved, which the kernel counts apart.
    pub resident_bytes: u64,
    /// On DPDK.
    pub mbufs_in_use: Option<usize>,
}

impl Footprint {
    pub fn of(carriers: &[&dyn Carrier]) -> Self {
        Self {
            resident_bytes: resident_bytes().unwrap_or(0),
            mbufs_in_use: carriers.iter().map(|carrier| carrier.mbufs_in_use()).sum(),
        }
    }
}

#[cfg(target_os = "linux")]
fn resident_bytes() -> Option<u64> {
    Some(1_024 * crate::server::host::Host::own().number_after("proc/self/status", "VmRSS:")?)
}

#[cfg(not(target_os = "linux"))]
fn resident_bytes() -> Option<u64> {
    Some(memory_stats::memory_stats()?.physical_mem as u64)
}

impl fmt::Display for Footprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.1} MB resident", self.resident_bytes as f64 / 1e6)?;
        self.mbufs_in_use.map_or(Ok(()), |mbufs| write!(formatter, ", {mbufs} mbufs in use"))
    }
}
