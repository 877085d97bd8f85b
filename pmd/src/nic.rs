//! What the server and `doctor` both need to know of a NIC, with or without DPDK.

use std::fs;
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
