//! What can go wrong before the first packet, each with its remedy.

use std::net::IpAddr;
use std::time::Duration;

/// Why DPDK or a device could not be started.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error(
        "DPDK needs {needed_mb} MB of hugepages and {free_mb} MB are free: \
         reserve them with `sudo sysctl vm.nr_hugepages={pages}`, or for good with `tickmesh-hugepages reserve`"
    )]
    NoHugepages { needed_mb: usize, free_mb: usize, pages: usize },
    #[error("DPDK did not start with `{arguments}`: {cause}. Check the EAL arguments, or use `--io socket`")]
    Eal { arguments: String, cause: String },
    #[error("DPDK starts once in a process and already runs with other settings: restart to change them")]
    AlreadyStarted,
    #[error(
        "DPDK has no driver for `{0}`: a virtual device's name starts with its driver's, as in net_tap0, \
         net_af_packet0 or net_null0, and each driver is a package (`apt-cache search librte-net`)"
    )]
    UnknownDriver(String),
    #[error(
        "`{device}` needs {capability}: run as root, or grant it with `sudo setcap {capability}+ep` on this program"
    )]
    NoPermission { device: String, capability: &'static str },
    #[error("a tap needs /dev/net/tun: run `sudo modprobe tun`, or give the container that device")]
    NoTun,
    #[error("there is no PCI device {0}: `lspci -D` lists the addresses")]
    NoSuchPciDevice(String),
    #[error(
        "PCI device {address} is bound to {driver}, not vfio-pci: `sudo tickmesh-nic bind {address}` \
         (deploy/nic.sh in the source) takes it from the kernel"
    )]
    NotBound { address: String, driver: String },
    #[error(
        "the host uses PCI device {address} ({reason}), and DPDK would take all of that traffic, logins included: \
         remove the port from the host's network settings, or share it with --xdp"
    )]
    UsedByHost { address: String, reason: String },
    #[error("no permission to open {group}: run as root, or `sudo tickmesh-nic bind {address} --user $USER`")]
    NoVfioAccess { address: String, group: String },
    #[error(
        "PCI device {0} has no IOMMU, so it needs CAP_SYS_RAWIO and CAP_SYS_ADMIN: run as root, or as \
         tickmesh.service with the drop-in /usr/share/tickmesh/noiommu.conf"
    )]
    NoIommu(String),
    #[error("another process has PCI device {address} open: `sudo fuser -v {group}` names it")]
    VfioBusy { address: String, group: String },
    #[error(
        "the device needs {needed_mb} MB of locked memory and the limit is {limit_mb} MB: raise it with \
         `ulimit -l unlimited`, or with LimitMEMLOCK=infinity in a systemd unit"
    )]
    LockedMemory { needed_mb: usize, limit_mb: usize },
    #[error("cannot {step} on {interface}: {cause}. {remedy}")]
    Xdp { interface: String, step: &'static str, cause: String, remedy: &'static str },
    #[error("device `{0}` is already open in this process: give the second one another name")]
    DeviceInUse(String),
    #[error("cannot {step} `{device}`: {cause}. Check the device's arguments; DPDK's verbose log says more")]
    Device { device: String, step: &'static str, cause: String },
    #[error("DPDK has no memory for {what}: {cause}. Give it more memory, or make pools and rings smaller")]
    OutOfMemory { what: String, cause: String },
    #[error(
        "{peer} did not answer ARP or neighbour discovery within {timeout:?}: check that it is running, \
         that the link is up, and that both ends are on one Ethernet and VLAN, or else name a gateway"
    )]
    NoNeighbour { peer: IpAddr, timeout: Duration },
}
