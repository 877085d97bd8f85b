//! What the server and `doctor` both need to know of a NIC, with or without DPDK.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

/// Kernel drivers that keep their device while DPDK uses it.
pub const SHARING_DRIVERS: [&str; 3] = ["mlx4_core", "mlx5_core", "mana"];
/// The descriptors that each receive or transmit queue asks for.
pub const DESCRIPTORS: u16 = 1_024;

/// The size of a pool of `wanted` mbufs, for queues with so many `descriptors` in all. A NIC may keep an mbuf in
/// every descriptor for good, so the pool grows if those would take over a quarter of it.
pub fn pool_size(wanted: usize, descriptors: usize) -> usize {
    wanted.max(descriptors + wanted - wanted / 4)
}

/// The address in a PCI spec, as sysfs and DPDK write it.
pub fn pci_address(spec: &str) -> String {
    let address = spec.split(',').next().unwrap_or_default().to_ascii_lowercase();
    if address.matches(':').count() == 1 { format!("0000:{address}") } else { address }
}

/// Whether a DPDK port may have `address`.
///
/// # Errors
/// The message that says why not.
pub fn check_address(address: SocketAddr) -> Result<(), String> {
    let ip = address.ip();
    let is_special = match ip {
        IpAddr::V4(ip) => ip.is_broadcast(),
        IpAddr::V6(ip) => ip.to_ipv4_mapped().is_some(),
    };
    if ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || is_special || address.port() == 0 {
        return Err(format!(
            "a DPDK port cannot have the address {address}: give it a unicast address of its own on the \
             device's network, and a UDP port, as in 198.18.0.1:40000 or [2001:db8::1]:40000"
        ));
    }
    Ok(())
}

/// The file through which VFIO hands out the IOMMU group `number`, on the host under `root`. Without an IOMMU the
/// kernel makes up a group, and says so in the file's name.
pub fn vfio_group(root: &Path, number: &str) -> String {
    let name = fs::read_to_string(root.join(format!("sys/kernel/iommu_groups/{number}/name")));
    let prefix = if name.is_ok_and(|name| name.trim() == "vfio-noiommu") { "noiommu-" } else { "" };
    format!("/dev/vfio/{prefix}{number}")
}

/// Why the host under `root` needs the PCI device at `address`, if it does. DPDK takes all unicast traffic from a port
/// that it shares with the kernel.
pub fn use_by_host(root: &Path, address: &str) -> Option<String> {
    let names = |folder: &Path| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|it| it.file_name().into_string().ok())
    };
    let read = |table: &str| fs::read_to_string(root.join("proc/self/net").join(table)).unwrap_or_default();
    let (interfaces, four, six) =
        (root.join("sys/bus/pci/devices").join(address).join("net"), read("route"), read("ipv6_route"));
    names(&interfaces).find_map(|name| {
        let upper =
            names(&interfaces.join(&name)).find_map(|it| it.strip_prefix("upper_").map(str::to_owned));
        // Every interface that is up has link-local and multicast routes.
        let six = six.lines().filter(|route| !route.starts_with("fe80") && !route.starts_with("ff"));
        let mut devices = four
            .lines()
            .filter_map(|route| route.split_whitespace().next())
            .chain(six.filter_map(|route| route.split_whitespace().last()));
        let carried = upper.or_else(|| devices.any(|device| device == name).then(|| "a route".to_owned()))?;
        Some(format!("{name} carries {carried}"))
    })
}
