//! The DPDK side of the device options.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tickmesh_pmd::dpdk::{
    self, Device, DeviceConfig, DeviceSpec, DpdkPort, Eal, EalConfig, Hugepages, RingLink, RingLinkConfig,
    Rss,
};
use tickmesh_pmd::frame::Mac;
use tickmesh_pmd::nic;

use super::{Carrier, DeviceOptions, EalOptions, HugepageUse, Route, memory_mb};
use crate::Failure;
use crate::server::claim::Claim;
use crate::server::listen::Listen;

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

/// Opens the device, with a port for each of `workers` and `endpoints` UDP ports.
pub fn open(
    options: &DeviceOptions,
    listen: &Listen,
    workers: usize,
    endpoints: usize,
) -> Result<(Device, Vec<DpdkPort>), Failure> {
    if let Some(spec) = &options.vdev {
        claim_interface(spec, &listen.addresses)?;
    }
    // VFIO lets only one process have a device, but uio and mlx5 let any number.
    if let Some(address) = options.pci.as_deref().map(nic::pci_address) {
        let in_use =
            || failure!("another process has PCI device {address} open: stop that, or choose another NIC");
        std::mem::forget(Claim::new(&format!("pci {address}")).ok_or_else(in_use)?);
    }
    let spec = match (options.pci.clone(), options.xdp.clone()) {
        (Some(address), _) => DeviceSpec::Pci(address),
        (_, Some(interface)) => DeviceSpec::Xdp(interface),
        _ => DeviceSpec::Vdev(options.vdev.clone().unwrap_or_default()),
    };
    let config = DeviceConfig {
        endpoints,
        vlan: options.vlan,
        max_queues: options.queues.map_or(usize::MAX, usize::from),
        pool_mbufs: options.eal.mbufs as usize,
        second_address: listen.addresses.get(1).copied(),
        gateways: listen.gateways.clone(),
        finds_neighbours: listen.is_node,
        ..DeviceConfig::server(listen.addresses[0], workers)
    };
    Ok(Device::open(options.eal.start(options.pool_mbufs(workers), options.pci.as_ref())?, &spec, &config)?)
}

/// Opens the device at `source` for a side that speaks first. Unless `mac` names the next hop, it is asked
/// for: `gateway`, or else `server` itself.
pub fn open_towards(
    route: &Route,
    endpoints: usize,
    mac: Option<Mac>,
) -> Result<(Device, DpdkPort), Failure> {
    let &Route { device: options, server, source, gateway } = route;
    if source.is_ipv4() != server.is_ipv4() {
        return Err(usage!(
            "--source {source} cannot reach --server {server}: give both the same version of IP"
        ));
    }
    if options.xdp.is_some() && mac.is_none() {
        return Err(Failure::usage(
            "with --xdp the kernel hears the neighbours, so no next hop can be found: use \
                 --vdev net_af_packet0,iface=NAME, or --blast with --next-hop",
        ));
    }
    let (device, mut ports) = open(options, &Listen::at(source), 1, endpoints)?;
    let mut port = ports.remove(0);
    match mac {
        Some(mac) => device.set_next_hop(mac),
        None => _ = port.resolve(gateway.unwrap_or(server.ip()), RESOLVE_LIMIT)?,
    }
    Ok((device, port))
}

/// The kernel lets a second process attach to a tap, and splits the flows between the two. Any other virtual device
/// gives each process every frame, so processes may share its interface but not an address.
fn claim_interface(spec: &str, addresses: &[SocketAddr]) -> Result<(), Failure> {
    let Some(interface) = spec.split(',').find_map(|argument| argument.strip_prefix("iface=")) else {
        return Ok(());
    };
    let (names, remedy) = match spec.starts_with("net_tap") {
        // The kernel gives each process a new tap for a name with `%d`.
        true if interface.contains('%') => return Ok(()),
        true => (vec![format!("tap {interface}")], "iface"),
        false => (addresses.iter().map(|address| format!("{address} on {interface}")).collect(), "address"),
    };
    for name in names {
        let in_use =
            || failure!("{name} is in use by another process: stop that, or choose another {remedy}");
        // Like DPDK itself, the claim lasts as long as the process.
        std::mem::forget(Claim::new(&name).ok_or_else(in_use)?);
    }
    Ok(())
}

impl Carrier for Device {
    fn describe(&self) -> String {
        let info = self.info();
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

    fn pmd(&self) -> serde_json::Value {
        self.info().driver.as_str().into()
    }

    fn ask_gateways(&self) -> Option<IpAddr> {
        Device::ask_gateways(self)
    }

    fn read_neighbours(&self) {
        Device::read_neighbours(self);
    }

    fn announce(&self) {
        Device::announce(self);
    }

    fn link_state(&self) -> Option<(bool, Option<u32>)> {
        let link = self.link();
        Some((link.up, link.megabits))
    }

    fn check(&self) -> Result<(), Failure> {
        self.fault()
            .map_or(Ok(()), |fault| Err(failure!("{fault}, so the server has stopped. Start it again")))
    }

    fn mbufs_in_use(&self) -> Option<usize> {
        Some(self.pool().capacity().saturating_sub(self.pool().free()))
    }

    fn drops(&self) -> Vec<(String, u64)> {
        let counters = self.counters();
        let drops = [
            ("missed", counters.missed),
            ("no_mbuf", counters.no_mbuf),
            ("rx_errors", counters.rx_errors),
            ("tx_errors", counters.tx_errors),
            ("left_to_kernel", counters.left_to_kernel),
        ];
        drops.map(|(name, count)| (format!("device.{name}"), count)).into()
    }
}
