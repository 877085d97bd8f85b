//! The NIC: the IOMMU, its driver and who may open it; or, for XDP, the interface and our privileges.

use std::fs::File;
use std::io::ErrorKind;

use tickmesh_pmd::nic::{SHARING_DRIVERS, pci_address, use_by_host, vfio_group};

use super::account::{Account, Capability, READ, WRITE};
use super::{Finding, Host, Status};
use crate::server::device::DeviceOptions;

const PCI: &str = "sys/bus/pci/devices";
const ETHERNET: usize = 1;
const NETWORK_CLASS: usize = 0x02;
const BRIDGE_CLASS: usize = 0x06;
const UIO_DRIVERS: [&str; 2] = ["igb_uio", "uio_pci_generic"];
const NET_ADMIN: Capability = (12, "CAP_NET_ADMIN");
const NET_RAW: Capability = (13, "CAP_NET_RAW");
const FOR_XDP: [Capability; 4] = [NET_ADMIN, NET_RAW, (38, "CAP_PERFMON"), (39, "CAP_BPF")];
/// To open the device, and to learn physical addresses.
const WITHOUT_IOMMU: [Capability; 2] = [(17, "CAP_SYS_RAWIO"), (21, "CAP_SYS_ADMIN")];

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
        let address = pci_address(spec);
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
    account: &Account,
    device: &DeviceOptions,
    named: Option<&Result<Nic, String>>,
) -> Vec<Finding> {
    match (named, &device.xdp) {
        (Some(Ok(nic)), _) if nic.has_driver(&SHARING_DRIVERS) => vec![sharing(host, account, nic)],
        (Some(Ok(nic)), _) => vec![iommu(host, Some(nic)), binding(host, account, nic)],
        (Some(Err(address)), _) => {
            let remedy = format!("name one that there is: {}", inventory(host));
            vec![Finding::fault("binding", Status::Fail, format!("there is no PCI device {address}"), remedy)]
        }
        (None, Some(interface)) => vec![xdp(host, account, interface)],
        (None, None) if let Some(spec) = &device.vdev => vdev(host, account, spec).into_iter().collect(),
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
                "there is none, so the NIC can write to any memory"
            } else {
                "there is none, and vfio-pci needs one"
            },
            "turn on VT-d or AMD-Vi in the firmware, and boot with `intel_iommu=on iommu=pt`; or use --xdp; \
             or see \"Without an IOMMU\" in deploy.md",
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

fn binding(host: &Host, account: &Account, nic: &Nic) -> Finding {
    let (address, detail) = (&nic.address, format!("{} is bound to {}", nic.address, nic.driver()));
    let fail = |detail: String, remedy: String| Finding::fault("binding", Status::Fail, detail, remedy);
    let (is_uio, user) = (nic.has_driver(&UIO_DRIVERS), account.service_user().unwrap_or("$USER"));
    if !is_uio && !nic.has_driver(&["vfio-pci"]) {
        let remedy = match account.service_user() {
            Some(_) => format!("sudo systemctl enable --now tickmesh-nic@{address}"),
            None => format!("sudo tickmesh-nic bind {address}"),
        };
        return fail(detail, remedy);
    }
    let group = match is_uio {
        true => format!("/dev/{}", host.list(&format!("{PCI}/{address}/uio")).concat()),
        false => vfio_group(&host.path(""), nic.group.as_deref().unwrap_or("vfio")),
    };
    if let Some(lack) = account.lacks(&WITHOUT_IOMMU).filter(|_| is_uio || group.contains("noiommu")) {
        return fail(format!("{detail} without an IOMMU, and {lack}"), account.remedy("noiommu"));
    }
    let denied = || {
        let remedy = format!("sudo tickmesh-nic bind {address} --user {user}");
        fail(format!("{detail}, but {} may not open {group}", account.name()), remedy)
    };
    match File::options().read(true).write(true).open(host.path(&group)).map_err(|error| error.kind()) {
        Err(ErrorKind::PermissionDenied) if account.service_user().is_none() => denied(),
        _ if account.service_user().is_some() && !account.may(READ | WRITE, &host.path(&group)) => denied(),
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
fn sharing(host: &Host, account: &Account, nic: &Nic) -> Finding {
    let fail = |detail: String, remedy: &str| Finding::fault("binding", Status::Fail, detail, remedy);
    let address = &nic.address;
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
    } else if let Some(lack) = account.lacks(&[NET_ADMIN, NET_RAW]) {
        fail(lack, &account.remedy("mlx5"))
    } else {
        Finding::ok("binding", format!("{address} stays with {}, and the host does not use it", nic.driver()))
    }
}

/// Nothing for a virtual device that needs nothing of the kernel.
fn vdev(host: &Host, account: &Account, spec: &str) -> Option<Finding> {
    let fail = |detail: String, remedy: &str| Some(Finding::fault("vdev", Status::Fail, detail, remedy));
    let is_tap = spec.starts_with("net_tap");
    let needed = if is_tap { NET_ADMIN } else { spec.starts_with("net_af_").then_some(NET_RAW)? };
    let interface = spec.split(',').find_map(|argument| argument.strip_prefix("iface="));
    if is_tap && !host.path("dev/net/tun").exists() {
        fail("there is no /dev/net/tun".to_owned(), "sudo modprobe tun, or give the container that device")
    } else if let Some(name) = interface.filter(|name| !is_tap && !has_interface(host, name)) {
        fail(format!("there is no interface {name}"), "name one that `ip link` lists")
    } else {
        fail(account.lacks(&[needed])?, "run it by hand, as root")
    }
}

/// Unlike sysfs, this always shows our own network namespace.
fn has_interface(host: &Host, name: &str) -> bool {
    let interfaces = host.text("proc/self/net/dev").unwrap_or_default();
    interfaces.lines().any(|line| line.split_once(':').is_some_and(|(own, _)| own.trim() == name))
}

fn xdp(host: &Host, account: &Account, interface: &str) -> Finding {
    let fail = |detail: String, remedy: &str| Finding::fault("xdp", Status::Fail, detail, remedy);
    let release = host.text("proc/sys/kernel/osrelease").unwrap_or_default();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    if !has_interface(host, interface) {
        fail(format!("there is no interface {interface}"), "name one that `ip link` lists")
    } else if host.number(&format!("sys/class/net/{interface}/type")).is_some_and(|kind| kind != ETHERNET) {
        fail(format!("{interface} is not Ethernet"), "name another, or use --io socket")
    } else if version < vec![5, 9] {
        fail(format!("the kernel is {release}"), "boot Linux 5.9 or later")
    } else if let Some(lack) = account.lacks(&FOR_XDP) {
        fail(lack, &account.remedy("xdp"))
    } else if let Some(upper) = host.link(&format!("sys/class/net/{interface}/master")) {
        let detail = format!("{interface} is a member of {upper}, and gets only its share of the frames");
        Finding::fault("xdp", Status::Warn, detail, format!("--xdp {upper}"))
    } else {
        Finding::ok("xdp", format!("{} may attach to {interface}, on Linux {release}", account.name()))
    }
}
