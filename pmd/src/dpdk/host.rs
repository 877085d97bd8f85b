//! What this machine offers, read before DPDK fails on it with less to say.

use std::path::Path;
use std::{fs, io};

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::Error;
use crate::cpu;
use crate::nic::{self, pci_address};

/// Drivers that DPDK takes a device from.
const USERSPACE_DRIVERS: [&str; 3] = ["vfio-pci", "igb_uio", "uio_pci_generic"];

pub(super) const SYSFS: &str = "/sys";

/// Whether `needed_mb` of hugepages, of any size, are free and promised to nobody.
pub(super) fn check_hugepages(sysfs: &Path, needed_mb: usize) -> Result<(), Error> {
    let pools = sysfs.join("kernel/mm/hugepages");
    let read =
        |pool: &Path, file: &str| fs::read_to_string(pool.join(file)).ok()?.trim().parse::<usize>().ok();
    let free_kb = |pool: fs::DirEntry| {
        let name = pool.file_name();
        let page_kb: usize = name.to_str()?.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        let free = read(&pool.path(), "free_hugepages")?;
        Some(page_kb * free.saturating_sub(read(&pool.path(), "resv_hugepages")?))
    };
    let free_mb =
        fs::read_dir(&pools).into_iter().flatten().flatten().filter_map(free_kb).sum::<usize>() / 1024;
    if free_mb >= needed_mb {
        return Ok(());
    }
    let reserved = read(&pools.join("hugepages-2048kB"), "nr_hugepages").unwrap_or(0);
    Err(Error::NoHugepages { needed_mb, free_mb, pages: reserved + (needed_mb - free_mb).div_ceil(2) })
}

/// The device's name in a spec: what comes before the driver's arguments.
pub(super) fn device_name(spec: &str) -> &str {
    spec.split_once(',').map_or(spec, |(name, _)| name)
}

/// Whether a PCI device exists and DPDK may drive it.
pub(super) fn check_pci_device(sysfs: &Path, spec: &str) -> Result<(), Error> {
    let address = pci_address(spec);
    let device = sysfs.join("bus/pci/devices").join(&address);
    if !device.join("vendor").exists() {
        return Err(Error::NoSuchPciDevice(address));
    }
    let driver = linked(&device, "driver").unwrap_or_else(|| "no driver".into());
    if nic::SHARING_DRIVERS.contains(&driver.as_str()) {
        let reason = sysfs.parent().and_then(|root| nic::use_by_host(root, &address));
        return reason.map_or(Ok(()), |reason| Err(Error::UsedByHost { address, reason }));
    }
    if USERSPACE_DRIVERS.contains(&driver.as_str()) {
        Ok(())
    } else {
        Err(Error::NotBound { address, driver })
    }
}

/// The cores of a PCI device's NUMA node, if it has one.
pub(super) fn cores_near(sysfs: &Path, spec: &str) -> Vec<usize> {
    let read = |path: String| fs::read_to_string(sysfs.join(path)).unwrap_or_default().trim().to_owned();
    let node = read(format!("bus/pci/devices/{}/numa_node", pci_address(spec)));
    cpu::parse_list(&read(format!("devices/system/node/node{node}/cpulist")))
}

/// Whether we have the rights to a device, and its VFIO group, if it has one, is ours to open.
/// Once the EAL has it, it is busy.
pub(super) fn check_vfio_group(sysfs: &Path, spec: &str) -> Result<(), Error> {
    let address = pci_address(spec);
    let device = sysfs.join("bus/pci/devices").join(&address);
    let (driver, number) = (linked(&device, "driver").unwrap_or_default(), linked(&device, "iommu_group"));
    let group = number.map(|number| nic::vfio_group(sysfs.parent().unwrap_or(sysfs), &number));
    let is_unguarded = driver.contains("uio") || group.as_ref().is_some_and(|it| it.contains("noiommu"));
    if is_unguarded && lacks(CapabilitySet::SYS_RAWIO | CapabilitySet::SYS_ADMIN) {
        return Err(Error::NoIommu(address));
    }
    let Some(group) = group.filter(|_| driver == "vfio-pci") else { return Ok(()) };
    match fs::File::options().read(true).write(true).open(&group).map_err(|error| error.kind()) {
        Err(io::ErrorKind::PermissionDenied) => Err(Error::NoVfioAccess { address, group }),
        Err(io::ErrorKind::ResourceBusy) => Err(Error::VfioBusy { address, group }),
        _ => Ok(()),
    }
}

fn linked(device: &Path, link: &str) -> Option<String> {
    Some(fs::read_link(device.join(link)).ok()?.file_name()?.to_str()?.to_owned())
}

/// Whether this process may pin `needed_mb` for a device's DMA.
pub(super) fn check_locked_memory(needed_mb: usize) -> Result<(), Error> {
    match getrlimit(Resource::Memlock).current.map(|bytes| (bytes >> 20) as usize) {
        Some(limit_mb) if limit_mb < needed_mb && lacks(CapabilitySet::IPC_LOCK) => {
            Err(Error::LockedMemory { needed_mb, limit_mb })
        }
        _ => Ok(()),
    }
}

/// Whether this process may create a virtual device that reaches into the kernel.
pub(super) fn check_vdev(spec: &str) -> Result<(), Error> {
    let is_tap = spec.starts_with("net_tap");
    if is_tap && !Path::new("/dev/net/tun").exists() {
        return Err(Error::NoTun);
    }
    let is_raw = spec.starts_with("net_af_packet") || spec.starts_with("net_af_xdp");
    let capability = if is_tap && lacks(CapabilitySet::NET_ADMIN) {
        "cap_net_admin"
    } else if is_raw && lacks(CapabilitySet::NET_RAW) {
        "cap_net_raw"
    } else {
        return Ok(());
    };
    Err(Error::NoPermission { device: device_name(spec).into(), capability })
}

fn lacks(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| !sets.effective.contains(capability))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(path: &Path, text: &str) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    #[test]
    fn too_few_hugepages_gives_the_command_that_adds_the_rest() {
        let sysfs = tempfile::tempdir().unwrap();
        let pool = sysfs.path().join("kernel/mm/hugepages/hugepages-2048kB");
        for (file, pages) in
            [("nr_hugepages", "300\n"), ("free_hugepages", "120\n"), ("resv_hugepages", "20\n")]
        {
            write(&pool.join(file), pages);
        }
        assert_eq!(check_hugepages(sysfs.path(), 200), Ok(()));
        let message = check_hugepages(sysfs.path(), 512).unwrap_err().to_string();
        assert!(message.contains("200 MB are free") && message.contains("vm.nr_hugepages=456"), "{message}");
    }

    #[test]
    fn a_shared_port_is_refused_while_the_host_uses_it() {
        let root = tempfile::tempdir().unwrap();
        let (sysfs, tables) = (root.path().join("sys"), root.path().join("proc/self/net"));
        let device = sysfs.join("bus/pci/devices/0000:3b:00.0");
        write(&device.join("vendor"), "0x15b3\n");
        write(&device.join("net/eth1/mtu"), "1500\n");
        std::os::unix::fs::symlink("../../drivers/mlx5_core", device.join("driver")).unwrap();
        let check = || check_pci_device(&sysfs, "3b:00.0").map_err(|error| error.to_string());
        write(&tables.join("route"), "Iface\tDestination\neth10\t00000000\n");
        write(&tables.join("ipv6_route"), "fe800000 40 eth1\nff000000 08 eth1\n20010db8 40 eth0\n");
        assert_eq!(check(), Ok(()));
        for (file, text, reason) in [
            (tables.join("ipv6_route"), "20010db8 40     eth1\n", "eth1 carries a route"),
            (tables.join("route"), "eth1\t00000000\n", "eth1 carries a route"),
            (device.join("net/eth1/upper_bond0"), "", "eth1 carries bond0"),
        ] {
            write(&file, text);
            assert!(
                check().is_err_and(|error| error.contains(reason) && error.contains("--xdp")),
                "{reason}"
            );
            fs::remove_file(file).unwrap();
        }
    }

    #[test]
    fn a_pci_device_must_exist_and_be_bound_to_a_driver_that_dpdk_can_use() {
        let sysfs = tempfile::tempdir().unwrap();
        for (address, driver) in [("0000:3b:00.0", "ixgbe"), ("0000:3b:00.1", "vfio-pci")] {
            let device = sysfs.path().join("bus/pci/devices").join(address);
            write(&device.join("vendor"), "0x8086\n");
            std::os::unix::fs::symlink(format!("../../drivers/{driver}"), device.join("driver")).unwrap();
        }
        let check = |spec| check_pci_device(sysfs.path(), spec);
        assert_eq!(check("3B:00.1,rx_low_latency=1"), Ok(()));
        assert_eq!(check("3b:00.2"), Err(Error::NoSuchPciDevice("0000:3b:00.2".into())));
        let message = check("0000:3b:00.0").unwrap_err().to_string();
        assert!(
            message.contains("bound to ixgbe") && message.contains("tickmesh-nic bind 0000:3b:00.0"),
            "{message}"
        );
    }
}
