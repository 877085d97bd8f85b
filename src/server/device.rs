//! Choosing and opening what carries the datagrams.

use std::net::{IpAddr, SocketAddr};

use clap::ValueEnum;
use serde_json::Value;
use tickmesh_pmd::nic;

use crate::Failure;
use crate::server::host::Host;

#[cfg(feature = "dpdk")]
pub mod dpdk;
#[cfg(feature = "dpdk")]
mod rss_audit;
#[cfg(feature = "dpdk")]
pub mod steering;
mod watch;

#[cfg(feature = "dpdk")]
pub(crate) use rss_audit::audit_rss;
pub(crate) use watch::{Watch, await_link};

/// What one mbuf takes, and what DPDK needs besides its pools.
const MBUF_BYTES: usize = 2_560;
const BASE_MB: usize = 96;

fn memory_mb(mbufs: usize) -> usize {
    BASE_MB + ((mbufs * MBUF_BYTES) >> 20)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Io {
    /// The kernel's UDP sockets
    Socket,
    /// A DPDK poll-mode driver
    Dpdk,
}

impl Io {
    pub fn name(self) -> &'static str {
        if self == Self::Socket { "socket" } else { "dpdk" }
    }

    /// Fails if this program was built without it.
    pub fn check(self) -> Result<Self, Failure> {
        if self == Self::Dpdk && !Host::IS_LINUX {
            return Err(Failure::usage(
                "tickmesh uses DPDK only on Linux: use --io socket, and name no device",
            ));
        }
        if self == Self::Dpdk && !cfg!(feature = "dpdk") {
            return Err(Failure::usage(
                "this program was built without DPDK: turn on tickmesh's `dpdk` feature, or use --io socket",
            ));
        }
        Ok(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum HugepageUse {
    /// If enough are free. A PCI device needs them
    Auto,
    /// Or fail
    Required,
    /// Ordinary pages
    Never,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "DPDK")]
pub(crate) struct EalOptions {
    /// Whether DPDK's memory is hugepages
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    hugepages: HugepageUse,
    /// Packet buffers in each pool. It grows if a NIC's queues would keep over a quarter of them
    #[arg(long, value_name = "N", default_value_t = 65_535, value_parser = clap::value_parser!(u32).range(1_024..=16_000_000))]
    mbufs: u32,
    /// One more argument for DPDK's EAL, as in --eal=--log-level=debug. It also shows DPDK's own log
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    eal: Vec<String>,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Network")]
pub(crate) struct DeviceOptions {
    /// What carries the datagrams [default: dpdk with --vdev, --pci or --xdp, else socket]
    #[arg(long, value_name = "KIND")]
    io: Option<Io>,
    /// A virtual DPDK device, such as net_tap0,iface=game0
    #[arg(long, value_name = "SPEC", conflicts_with = "pci")]
    pub vdev: Option<String>,
    /// A NIC that is bound to vfio-pci, such as 0000:3b:00.0
    #[arg(long, value_name = "SPEC")]
    pub pci: Option<String>,
    /// An interface that the kernel keeps, such as eth0. An XDP program takes only the game's UDP port from it
    #[arg(long, value_name = "NAME", conflicts_with_all = ["pci", "vdev"])]
    pub xdp: Option<String>,
    /// With --pci or --vdev, the VLAN to tag frames for [default: none]
    #[arg(long, value_name = "ID", conflicts_with = "xdp", value_parser = clap::value_parser!(u16).range(1..=4_094))]
    vlan: Option<u16>,
    /// The most pairs of queues to use [default: one for each worker]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    queues: Option<u16>,
    /// On a NIC, whether flow rules bring each client's datagrams straight to its worker
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub flow_rules: bool,
    #[command(flatten)]
    eal: EalOptions,
}

impl DeviceOptions {
    /// DPDK's own options, if it was asked for and no device was named.
    #[cfg(feature = "dpdk")]
    pub fn without_device(&self) -> Option<&EalOptions> {
        (self.io == Some(Io::Dpdk) && !self.names_device()).then_some(&self.eal)
    }

    /// With a larger pool, for datagrams that will be held back.
    #[cfg(feature = "dpdk")]
    pub fn with_more_mbufs(&self, more: usize) -> Self {
        let mut options = self.clone();
        options.eal.mbufs = options.eal.mbufs.saturating_add(more.try_into().unwrap_or(u32::MAX));
        options
    }

    pub fn names_device(&self) -> bool {
        self.vdev.is_some() || self.pci.is_some() || self.xdp.is_some()
    }

    /// About how many mbufs the device's pool has, with so many `workers`.
    fn pool_mbufs(&self, workers: usize) -> usize {
        let queues =
            if self.xdp.is_some() { 0 } else { self.queues.map_or(workers, |most| workers.min(most.into())) };
        nic::pool_size(self.eal.mbufs as usize, queues * 2 * usize::from(nic::DESCRIPTORS))
    }

    /// The memory that DPDK takes for one device.
    pub fn memory_mb(&self, workers: usize) -> usize {
        memory_mb(self.pool_mbufs(workers))
    }

    /// The NUMA node of the NIC that the options name, if `host` knows it.
    pub fn numa_node(&self, host: &Host) -> Option<usize> {
        let of_pci =
            self.pci.as_deref().map(|spec| format!("sys/bus/pci/devices/{}", nic::pci_address(spec)));
        let device =
            of_pci.or_else(|| self.xdp.as_deref().map(|name| format!("sys/class/net/{name}/device")))?;
        host.number(&format!("{device}/numa_node"))
    }

    pub fn needs_hugepages(&self) -> bool {
        self.pci.is_some() || self.eal.hugepages == HugepageUse::Required
    }

    pub fn io(&self) -> Result<Io, Failure> {
        match (self.io, self.names_device()) {
            (Some(Io::Socket), true) => Err(Failure::usage(
                "--vdev, --pci and --xdp are DPDK devices: leave them out, or use --io dpdk",
            )),
            (Some(Io::Dpdk), false) if !Host::IS_LINUX => Io::Dpdk.check(),
            (Some(Io::Dpdk), false) => Err(Failure::usage(
                "--io dpdk needs a device: a NIC as --pci 0000:3b:00.0, or a virtual one as --vdev net_tap0,iface=game0",
            )),
            (_, true) => Io::Dpdk.check(),
            (_, false) if self.vlan.is_some() => Err(Failure::usage(
                "--vlan is for --pci and --vdev: on sockets, listen on an address of the VLAN's own interface",
            )),
            (_, false) => Ok(Io::Socket),
        }
    }
}

/// The way to a server, for a side that speaks first.
#[cfg_attr(not(feature = "dpdk"), expect(dead_code, reason = "only DPDK has a source and a gateway"))]
pub(crate) struct Route<'a> {
    pub device: &'a DeviceOptions,
    pub server: SocketAddr,
    pub source: SocketAddr,
    pub gateway: Option<IpAddr>,
}

/// An open device, as the control plane sees it. The defaults are those of [`Sockets`].
pub(crate) trait Carrier {
    fn describe(&self) -> String;

    /// DPDK's own name for the driver.
    fn pmd(&self) -> Value {
        Value::Null
    }

    /// Asks the gateways for their MACs, and returns one that has never answered.
    fn ask_gateways(&self) -> Option<IpAddr> {
        None
    }

    /// Passes on the neighbours' answers that have gone to the kernel.
    fn read_neighbours(&self) {}

    /// Tells the neighbours our address.
    fn announce(&self) {}

    /// Whether the link is up, and its speed in Mbit/s if that is known.
    fn link_state(&self) -> Option<(bool, Option<u32>)> {
        None
    }

    fn link_up(&self) -> Option<bool> {
        self.link_state().map(|(is_up, _)| is_up)
    }

    /// Fails once the device can carry nothing more.
    fn check(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// How many of its pool's mbufs are out.
    fn mbufs_in_use(&self) -> Option<usize> {
        None
    }

    /// What the device dropped, unseen by the workers.
    fn drops(&self) -> Vec<(String, u64)> {
        Vec::new()
    }
}

/// The kernel's UDP sockets, which have no driver, link or pool.
pub(crate) struct Sockets {
    earlier_send_drops: u64,
}

impl Sockets {
    pub fn new() -> Self {
        Self { earlier_send_drops: Host::own().udp_send_drops() }
    }
}

impl Carrier for Sockets {
    fn describe(&self) -> String {
        "kernel sockets".to_owned()
    }

    /// The kernel tells a socket that such a datagram was sent, and counts it only for the whole host.
    fn drops(&self) -> Vec<(String, u64)> {
        let drops = Host::own().udp_send_drops().saturating_sub(self.earlier_send_drops);
        vec![("device.host_send_drops".to_owned(), drops)]
    }
}
