//! The DPDK side of the device options.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tickmesh_pmd::dpdk::{
    self, Device, DeviceConfig, DeviceSpec, DpdkPort, Eal, EalConfig, Hugepages, RingLink, RingLinkConfig,
    Rss,
};
use tickmesh_pmd::frame::Mac;

use super::{DeviceOptions, EalOptions, HugepageUse, memory_mb};
use crate::Failure;
use crate::server::claim::Claim;

const RESOLVE_LIMIT: Duration = Duration::from_secs(10);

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
            memory_mb: memory_mb(mbufs),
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
        if let Some(spec) = &self.vdev {
            claim_interface(spec, address)?;
        }
        let spec = match (self.pci.clone(), self.xdp.clone()) {
            (Some(address), _) => DeviceSpec::Pci(address),
            (_, Some(interface)) => DeviceSpec::Xdp(interface),
            _ => DeviceSpec::Vdev(self.vdev.clone().unwrap_or_default()),
        };
        let config = DeviceConfig {
            endpoints,
            vlan: self.vlan,
            max_queues: self.queues.map_or(usize::MAX, usize::from),
            pool_mbufs: self.eal.mbufs as usize,
            ..DeviceConfig::server(address, workers)
        };
        Ok(Device::open(self.eal.start(config.pool_mbufs, self.pci.as_ref())?, &spec, &config)?)
    }

    /// With a larger pool, for datagrams that will be held back.
    pub fn with_more_mbufs(&self, more: usize) -> Self {
        let mut options = self.clone();
        options.eal.mbufs = options.eal.mbufs.saturating_add(more.try_into().unwrap_or(u32::MAX));
        options
    }

    /// Opens the device at `source` for a side that speaks first. Unless `mac` names the next hop, it is asked
    /// for: `gateway`, or else `server` itself.
    pub fn open_towards(
        &self,
        (source, endpoints): (SocketAddr, usize),
        server: SocketAddr,
        gateway: Option<IpAddr>,
        mac: Option<Mac>,
    ) -> Result<(Device, DpdkPort), Failure> {
        if source.is_ipv4() != server.is_ipv4() {
            return Err(Failure::usage(format!(
                "--source {source} cannot reach --server {server}: give both the same version of IP"
            )));
        }
        if self.xdp.is_some() && mac.is_none() {
            return Err(Failure::usage(
                "with --xdp the kernel hears the neighbours, so no next hop can be found: use \
                 --vdev net_af_packet0,iface=NAME, or --blast with --next-hop",
            ));
        }
        let (device, mut ports) = self.open(source, 1, endpoints)?;
        let mut port = ports.remove(0);
        match mac {
            Some(mac) => device.set_next_hop(mac),
            None => _ = port.resolve(gateway.unwrap_or(server.ip()), RESOLVE_LIMIT)?,
        }
        Ok((device, port))
    }
}

/// The kernel lets a second process attach to a tap, and splits the flows between the two. Any other virtual device
/// gives each process every frame, so processes may share its interface but not an address.
fn claim_interface(spec: &str, address: SocketAddr) -> Result<(), Failure> {
    let Some(interface) = spec.split(',').find_map(|argument| argument.strip_prefix("iface=")) else {
        return Ok(());
    };
    let (name, remedy) = match spec.starts_with("net_tap") {
        // The kernel gives each process a new tap for a name with `%d`.
        true if interface.contains('%') => return Ok(()),
        true => (format!("tap {interface}"), "iface"),
        false => (format!("{address} on {interface}"), "address"),
    };
    let in_use = || {
        Failure::new(format!("{name} is in use by another process: stop that, or choose another {remedy}"))
    };
    // Like DPDK itself, the claim lasts as long as the process.
    Claim::new(&name).map(std::mem::forget).ok_or_else(in_use)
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
    let mode = info.xdp_mode.map_or(String::new(), |mode| format!(" in {mode} mode"));
    format!("{} {}{mode}, {queues}, {rss}, {checksums}, {pages}", dpdk::version(), info.driver)
}

pub(super) fn drops(device: &Device) -> Vec<(String, u64)> {
    let counters = device.counters();
    let drops = [
        ("missed", counters.missed),
        ("no_mbuf", counters.no_mbuf),
        ("rx_errors", counters.rx_errors),
        ("tx_errors", counters.tx_errors),
        ("left_to_kernel", counters.left_to_kernel),
    ];
    drops.map(|(name, count)| (format!("device.{name}"), count)).into()
}
