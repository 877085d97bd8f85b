//! The DPDK side of the device options.

use std::net::{SocketAddr, SocketAddrV4};

use tickmesh_pmd::dpdk::{
    self, Device, DeviceConfig, DeviceSpec, DpdkPort, Eal, EalConfig, Hugepages, RingLink, RingLinkConfig,
    Rss,
};

use super::{DeviceOptions, EalOptions, HugepageUse};
use crate::Failure;

/// What one mbuf takes, and what DPDK needs besides its pools.
const MBUF_BYTES: usize = 2_560;
const BASE_MB: usize = 96;

impl From<dpdk::Error> for Failure {
    fn from(error: dpdk::Error) -> Self {
        match error {
            dpdk::Error::Config(_) | dpdk::Error::UnknownDriver(_) => Self::usage(error),
            _ => Self::new(error),
        }
    }
}

impl EalOptions {
    fn start(&self, mbufs: usize, pci: Option<&String>) -> Result<Eal, Failure> {
        let hugepages = match self.hugepages {
            HugepageUse::Auto => Hugepages::Auto,
            HugepageUse::Required => Hugepages::Required,
            HugepageUse::Never => Hugepages::Never,
        };
        Ok(Eal::start(&EalConfig {
            memory_mb: BASE_MB + ((mbufs * MBUF_BYTES) >> 20),
            hugepages,
            pci: pci.cloned().into_iter().collect(),
            verbose: !self.eal.is_empty(),
            extra_arguments: self.eal.clone(),
        })?)
    }

    /// Joins a server and bots by real rings. Pools are kept for the process's life, so they are sized for
    /// `most_bots`, each with the datagrams of a long round trip in flight.
    pub fn open_ring_link(&self, workers: usize, bots: usize, most_bots: usize) -> Result<RingLink, Failure> {
        let mut config = RingLinkConfig::new(workers, bots);
        let mbufs = (self.mbufs as usize).max(6 * most_bots);
        (config.server.pool_mbufs, config.bots.pool_mbufs) = (mbufs, mbufs);
        Ok(RingLink::open(self.start(2 * mbufs, None)?, &config)?)
    }
}

impl DeviceOptions {
    /// Opens the device at `address`, with a port for each of `workers` and `endpoints` UDP ports.
    pub fn open(
        &self,
        address: SocketAddr,
        workers: usize,
        endpoints: usize,
    ) -> Result<(Device, Vec<DpdkPort>), Failure> {
        let spec = self
            .pci
            .clone()
            .map_or_else(|| DeviceSpec::Vdev(self.vdev.clone().unwrap_or_default()), DeviceSpec::Pci);
        let config = DeviceConfig {
            endpoints,
            max_queues: self.queues.map_or(usize::MAX, usize::from),
            pool_mbufs: self.eal.mbufs as usize,
            ..DeviceConfig::server(ipv4(address)?, workers)
        };
        Ok(Device::open(self.eal.start(config.pool_mbufs, self.pci.as_ref())?, &spec, &config)?)
    }

    /// The address as DPDK ports take it.
    pub fn ipv4(address: SocketAddr) -> Result<SocketAddrV4, Failure> {
        ipv4(address)
    }
}

fn ipv4(address: SocketAddr) -> Result<SocketAddrV4, Failure> {
    match address {
        SocketAddr::V4(address) => Ok(address),
        SocketAddr::V6(_) => {
            Err(Failure::usage(format!("{address} is IPv6, and DPDK ports speak IPv4: use --io socket")))
        }
    }
}

pub(super) fn describe(device: &Device) -> String {
    let info = device.info();
    let rss = match info.rss {
        Rss::Programmed => "RSS programmed",
        Rss::Unpredictable => "the device's own RSS",
        Rss::Off => "no RSS",
    };
    let queues = if info.queues == 1 { "1 queue".to_owned() } else { format!("{} queues", info.queues) };
    let checksums = if info.tx_checksum_offload { "checksum offload" } else { "software checksums" };
    let pages = if info.hugepages { "hugepages" } else { "ordinary pages" };
    format!("{} {}, {queues}, {rss}, {checksums}, {pages}", dpdk::version(), info.driver)
}

pub(super) fn drops(device: &Device) -> Vec<(String, u64)> {
    let counters = device.counters();
    let drops = [
        ("missed", counters.missed),
        ("no_mbuf", counters.no_mbuf),
        ("rx_errors", counters.rx_errors),
        ("tx_errors", counters.tx_errors),
    ];
    drops.map(|(name, count)| (format!("device.{name}"), count)).into()
}
