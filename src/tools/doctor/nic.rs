//! The NIC: the IOMMU, its driver and who may open it; or, for XDP, the interface and our privileges.

use std::fs::File;
use std::io::ErrorKind;

use tickmesh_pmd::nic::{SHARING_DRIVERS, use_by_host};

use super::{Finding, Host, Status};
use crate::server::device::DeviceOptions;

const PCI: &str = "sys/bus/pci/devices";
const NETWORK_CLASS: usize = 0x02;
const BRIDGE_CLASS: usize = 0x06;
const UIO_DRIVERS: [&str; 2] = ["igb_uio", "uio_pci_generic"];
/// A NIC that keeps its kernel driver needs the first two.
const XDP_CAPABILITIES: [(u32, &str); 4] =
    [(12, "CAP_NET_ADMIN"), (13, "CAP_NET_RAW"), (38, "CAP_PERFMON"), (39, "CAP_BPF")];

pub(super) struct Nic {
    address: String,
    /// The vendor's id and the device's.
    pub model: (usize, usize),
    pub node: Option<usize>,
    driver: Option<String>,
    group: Option<String>,
}

impl Nic {
    /// The device that `--pci` names, or else the address that is not there.
    pub fn named(host: &Host, spec: &str) -> Result<Self, String> {
        let name = spec.split(',').next().unwrap_or_default().to_ascii_lowercase();
        let address = if name.matches(':').count() == 1 { format!("0000:{name}") } else { name };
        let number = |file| host.number(&format!("{PCI}/{address}/{file}"));
        let link = |file| host.link(&format!("{PCI}/{address}/{file}"));
        let Some(model) = number("vendor").zip(number("device")) else { return Err(address) };
        Ok(Self {
            model,
            node: number("numa_node"),
            driver: link("driver"),
            group: link("iommu_group"),
            address,
        })
    }

    fn has_driver(&self, among: &[&str]) -> bool {
        self.driver.as_deref().is_some_and(|driver| among.contains(&driver))
    }

    fn driver(&self) -> &str {
        self.driver.as_deref().unwrap_or("no driver")
    }
}

pub(super) fn examine(
    host: &Host,
    device: &DeviceOptions,
    named: Option<&Result<Nic, String>>,
) -> Vec<Finding> {
    match (named, &device.xdp) {
        (Some(Ok(nic)), _) if nic.has_driver(&SHARING_DRIVERS) => vec![sharing(host, nic)],
        (Some(Ok(nic)), _) => vec![iommu(host, Some(nic)), binding(host, nic)],
        (Some(Err(address)), _) => {
            let remedy = format!("name one that there is: {}", inventory(host));
            vec![Finding::fault("binding", Status::Fail, format!("there is no PCI device {address}"), remedy)]
        }
        (None, Some(interface)) => vec![xdp(host, interface)],
        (None, None) if device.names_device() => Vec::new(),
        (None, None) => {
            let detail = format!("no --pci was given; NICs: {}", inventory(host));
            vec![iommu(host, None), Finding::ok("binding", detail)]
        }
    }
}

fn class(host: &Host, address: &str) -> Option<usize> {
    host.number(&format!("{PCI}/{address}/class")).map(|class| class >> 16)
}

fn inventory(host: &Host) -> String {
    let nics = host.list(PCI).into_iter().filter(|address| class(host, address) == Some(NETWORK_CLASS));
    let nics = nics.filter_map(|address| Nic::named(host, &address).ok());
    let names: Vec<_> = nics.map(|nic| format!("{} ({})", nic.address, nic.driver())).collect();
    if names.is_empty() { "none on PCI".to_owned() } else { names.join(", ") }
}

fn iommu(host: &Host, nic: Option<&Nic>) -> Finding {
    if host.list("sys/class/iommu").is_empty() {
        let does_without = host.text("sys/module/vfio/parameters/enable_unsafe_noiommu_mode").as_deref()
            == Some("Y")
            || nic.is_some_and(|nic| nic.has_driver(&UIO_DRIVERS));
        return Finding::fault(
            "iommu",
            Status::lacking(nic.is_some() && !does_without),
            if does_without {
                "there is none: the NIC can write anywhere, and only root can drive it"
            } else {
                "there is none, and vfio-pci needs one"
            },
            "turn on VT-d or AMD-Vi in the firmware, and boot with `intel_iommu=on iommu=pt`; or use --xdp",
        );
    }
    let Some((nic, group)) = nic.and_then(|nic| Some((nic, nic.group.as_ref()?))) else {
        return Finding::ok("iommu", "it is on");
    };
    // VFIO hands out a group only when no kernel driver has any device in it.
    let members = host.list(&format!("sys/kernel/iommu_groups/{group}/devices"));
    let others =
        members.iter().filter(|&other| *other != nic.address && class(host, other) != Some(BRIDGE_CLASS));
    let mut others = others.filter_map(|other| Nic::named(host, other).ok());
    match others.find(|other| other.driver.is_some() && !other.has_driver(&["vfio-pci", "pci-stub"])) {
        None => Finding::ok("iommu", format!("{} is in group {group}", nic.address)),
        Some(other) => Finding::fault(
            "iommu",
            Status::Fail,
            format!(
                "{} shares group {group} with {}, which {} has",
                nic.address,
                other.address,
                other.driver()
            ),
            format!("sudo tickmesh-nic bind {}, or move the NIC to another slot", other.address),
        ),
    }
}

fn binding(host: &Host, nic: &Nic) -> Finding {
    let (address, detail) = (&nic.address, format!("{} is bound to {}", nic.address, nic.driver()));
    if nic.has_driver(&UIO_DRIVERS) {
        return Finding::ok("binding", detail);
    }
    if !nic.has_driver(&["vfio-pci"]) {
        return Finding::fault("binding", Status::Fail, detail, format!("sudo tickmesh-nic bind {address}"));
    }
    let group = format!("/dev/vfio/{}", nic.group.as_deref().unwrap_or("vfio"));
    match File::options().read(true).write(true).open(host.path(&group)).map_err(|error| error.kind()) {
        Err(ErrorKind::PermissionDenied) => Finding::fault(
            "binding",
            Status::Fail,
            format!("{detail}, but this user may not open {group}"),
            format!("sudo tickmesh-nic bind {address} --user $USER"),
        ),
        Err(ErrorKind::ResourceBusy) => Finding::fault(
            "binding",
            Status::Warn,
            format!("{detail}, and a process has it open"),
            format!("stop that before another starts: `sudo fuser -v {group}` names it"),
        ),
        _ => Finding::ok("binding", detail),
    }
}

/// A NIC that keeps its kernel driver, which DPDK reaches through RDMA verbs.
fn sharing(host: &Host, nic: &Nic) -> Finding {
    let fail = |detail: String, remedy: &str| Finding::fault("binding", Status::Fail, detail, remedy);
    let (address, lacking) = (&nic.address, lacking(host, &XDP_CAPABILITIES[..2]));
    let verbs = host.list(&format!("{PCI}/{address}/infiniband_verbs"));
    if let Some(reason) = use_by_host(&host.path(""), address) {
        let remedy = "remove the port from the host's network settings, or share it with --xdp";
        fail(format!("{reason}, and DPDK would take all of that traffic"), remedy)
    } else if !verbs.iter().any(|name| host.path(&format!("dev/infiniband/{name}")).exists()) {
        let module = nic.driver().trim_end_matches("_core");
        fail(
            format!("{address} has no device in /dev/infiniband"),
            &format!("sudo modprobe -a ib_uverbs {module}_ib"),
        )
    } else if !lacking.is_empty() {
        let remedy = "run as root, or as tickmesh.service with the drop-in /usr/share/tickmesh/mlx5.conf";
        fail(format!("this process lacks {}", lacking.join(", ")), remedy)
    } else {
        Finding::ok("binding", format!("{address} stays with {}, and the host does not use it", nic.driver()))
    }
}

fn lacking(host: &Host, capabilities: &[(u32, &'static str)]) -> Vec<&'static str> {
    capabilities.iter().filter(|it| !host.has_capability(it.0)).map(|it| it.1).collect()
}

fn xdp(host: &Host, interface: &str) -> Finding {
    let fail = |detail: String, remedy: &str| Finding::fault("xdp", Status::Fail, detail, remedy);
    let release = host.text("proc/sys/kernel/osrelease").unwrap_or_default();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    let lacking = lacking(host, &XDP_CAPABILITIES);
    // Unlike sysfs, this always shows our own network namespace.
    let interfaces = host.text("proc/self/net/dev").unwrap_or_default();
    if !interfaces.lines().any(|line| line.split_once(':').is_some_and(|(name, _)| name.trim() == interface))
    {
        fail(format!("there is no interface {interface}"), "name one that `ip link` lists")
    } else if host.path(&format!("sys/class/net/{interface}/bonding")).exists() {
        fail(format!("{interface} is a bond, whose frames reach no AF_XDP socket"), "use --io socket")
    } else if version < vec![5, 9] {
        fail(format!("the kernel is {release}"), "boot Linux 5.9 or later")
    } else if !lacking.is_empty() {
        let remedy = "run as root, or as tickmesh.service with the drop-in /usr/share/tickmesh/xdp.conf";
        fail(format!("this process lacks {}", lacking.join(", ")), remedy)
    } else {
        Finding::ok("xdp", format!("this process may attach to {interface}, on Linux {release}"))
    }
}
