//! Settings for the EAL and for a device.

use std::net::{IpAddr, SocketAddr};

use super::Error;
use super::interfaces::Interfaces;
use crate::frame::{Interface, Mac};
use crate::nic;

/// Where DPDK's memory comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hugepages {
    /// Hugepages if enough are free, else ordinary pages. A PCI device makes them required.
    #[default]
    Auto,
    /// Hugepages, or an error.
    Required,
    /// Ordinary pages.
    Never,
}

/// How to start DPDK.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EalConfig {
    /// The memory for pools and rings. An mbuf takes 2.4 kB; the default, 512, holds three default pools.
    /// On ordinary pages an mbuf for DMA takes a whole page, so twice this is mapped, and touched as needed.
    pub memory_mb: usize,
    /// Where it comes from.
    pub hugepages: Hugepages,
    /// The PCI devices that will be opened, as in [`DeviceSpec::Pci`]. No other is touched.
    pub pci: Vec<String>,
    /// Whether DPDK's log goes to standard error. Otherwise only errors quote it.
    pub verbose: bool,
    /// More EAL arguments. One that chooses cores, memory or PCI devices replaces our choice of those.
    pub extra_arguments: Vec<String>,
}

impl Default for EalConfig {
    fn default() -> Self {
        Self {
            memory_mb: 512,
            hugepages: Hugepages::Auto,
            pci: Vec::new(),
            verbose: false,
            extra_arguments: Vec::new(),
        }
    }
}

/// Which device to open. A DPDK device's name may end in the driver's `,key=value` arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceSpec {
    /// A virtual device, such as `net_tap0,iface=game0`.
    Vdev(String),
    /// A PCI address, such as `0000:3b:00.0`, which [`EalConfig::pci`] must also list.
    Pci(String),
    /// An interface that the kernel keeps, such as `eth0`. An XDP program takes only our UDP ports from it.
    Xdp(String),
}

/// How to set a device up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceConfig {
    /// The address that it answers neighbours and pings for, and endpoint 0's UDP port.
    pub address: SocketAddr,
    /// The same in the other version of IP, for a device that serves both.
    pub second_address: Option<SocketAddr>,
    /// At most one router for each version of IP. Replies to other networks go to it, once it has answered
    /// [`Device::ask_gateways`](super::Device::ask_gateways).
    pub gateways: Vec<IpAddr>,
    /// Whether its ports ask, by ARP or neighbour discovery, for each host that a flow without a MAC goes to. Until
    /// that host answers, datagrams to it go to the gateway, or else are dropped and counted.
    pub finds_neighbours: bool,
    /// The VLAN, from 1 to 4,094, that it tags its frames for and takes frames from.
    pub vlan: Option<u16>,
    /// How many consecutive UDP ports it owns.
    pub endpoints: usize,
    /// How many ports to make. Each gets a pair of queues while the device has any left.
    pub workers: usize,
    /// The most pairs of queues to use, however many the device has.
    pub max_queues: usize,
    /// The mbufs in its pool, which [grows](nic::pool_size) for a device with many descriptors.
    pub pool_mbufs: usize,
    /// The descriptors in each queue, within the device's limits.
    pub descriptors: u16,
    /// The frames that may wait for each transmit queue, and in each ring from a worker without a queue.
    pub tx_backlog: usize,
    /// Whether the device sees to checksums where it can.
    pub checksum_offload: bool,
}

impl DeviceConfig {
    /// A server on one UDP port.
    pub fn server(address: SocketAddr, workers: usize) -> Self {
        Self {
            address,
            second_address: None,
            gateways: Vec::new(),
            finds_neighbours: false,
            vlan: None,
            endpoints: 1,
            workers,
            max_queues: usize::MAX,
            pool_mbufs: 65_535,
            descriptors: nic::DESCRIPTORS,
            tx_backlog: 16_384,
            checksum_offload: true,
        }
    }

    /// One port for many bots. Endpoint `i` has `first`'s UDP port plus `i`.
    pub fn clients(first: SocketAddr, endpoints: usize) -> Self {
        Self { endpoints, ..Self::server(first, 1) }
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = SocketAddr> + use<> {
        [self.address].into_iter().chain(self.second_address)
    }

    pub(super) fn interfaces(&self, mac: Mac) -> Interfaces {
        let interface =
            |address| Interface { mac, vlan: self.vlan, address, endpoints: self.endpoints as u16 };
        Interfaces { first: interface(self.address), second: self.second_address.map(interface) }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        for address in self.addresses() {
            nic::check_address(address).map_err(Error::Config)?;
            check_range("the number of UDP ports", self.endpoints, 65_536 - usize::from(address.port()))?;
        }
        check_range("the VLAN", self.vlan.unwrap_or(1).into(), 4094)?;
        check_range("the number of workers", self.workers, 1024)?;
        check_range("the number of queues", self.max_queues, usize::MAX)?;
        check_range("the number of mbufs", self.pool_mbufs, 1 << 26)?;
        check_range("the number of descriptors", self.descriptors.into(), 1 << 15)?;
        check_range("the transmit backlog", self.tx_backlog, 1 << 20)
    }
}

pub(super) fn check_range(what: &str, value: usize, most: usize) -> Result<(), Error> {
    match value {
        0 => Err(Error::Config(format!("{what} is 0: choose at least 1"))),
        _ if value > most => Err(Error::Config(format!("{what} is {value}: choose at most {most}"))),
        _ => Ok(()),
    }
}
