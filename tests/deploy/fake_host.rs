//! A folder that looks like a host with two NUMA nodes, an IOMMU and an Intel 8254x on node 1.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

pub const NIC: &str = "0000:3b:00.0";
pub const DEVICE: &str = "sys/bus/pci/devices/0000:3b:00.0";

pub struct FakeHost(TempDir);

pub fn pool(node: usize, file: &str) -> String {
    format!("sys/devices/system/node/node{node}/hugepages/hugepages-2048kB/{file}")
}

impl FakeHost {
    /// As it comes: no hugepages, and the NIC with the kernel, as `game0`.
    pub fn new() -> Self {
        let host = Self(TempDir::new().unwrap());
        for (node, cores) in [(0, "0-3"), (1, "4-7")] {
            host.write(&format!("sys/devices/system/node/node{node}/cpulist"), cores);
            host.write(&pool(node, "nr_hugepages"), "0");
            host.write(&pool(node, "free_hugepages"), "0");
        }
        for (path, text) in [
            ("sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", "0"),
            ("sys/devices/system/cpu/online", "0-7"),
            ("sys/class/iommu/dmar0", ""),
            ("sys/bus/pci/drivers/vfio-pci/bind", ""),
            ("proc/self/status", "CapEff:\t0000000000000000\nCpus_allowed_list:\t0-7"),
            ("proc/self/limits", "Max locked memory         8388608              8388608              bytes"),
        ] {
            host.write(path, text);
        }
        host.add_device(NIC, "e1000");
        host.write(&format!("{DEVICE}/net/game0/mtu"), "1500");
        host
    }

    /// A NIC in IOMMU group 12.
    pub fn add_device(&self, address: &str, driver: &str) {
        let device = format!("sys/bus/pci/devices/{address}");
        for (file, text) in
            [("vendor", "0x8086"), ("device", "0x100e"), ("class", "0x020000"), ("numa_node", "1")]
        {
            self.write(&format!("{device}/{file}"), text);
        }
        self.write(&format!("sys/bus/pci/drivers/{driver}/unbind"), "");
        self.write(&format!("sys/kernel/iommu_groups/12/devices/{address}"), "");
        self.link(&format!("{device}/driver"), &format!("../../drivers/{driver}"));
        self.link(&format!("{device}/iommu_group"), "../../../../kernel/iommu_groups/12");
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path.trim_start_matches('/'))
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default().trim_end().to_owned()
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.cleared(path), format!("{text}\n")).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.cleared(path)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }

    fn cleared(&self, path: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let _ = fs::remove_file(&path);
        path
    }
}
