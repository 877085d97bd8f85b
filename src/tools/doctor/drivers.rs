//! DPDK itself, and the plug-ins that it loads.

use serde_json::Value;

use super::{Finding, Host, Nic, Status};
use crate::server::device::DeviceOptions;

/// Every driver carries a line of JSON after this, with its name and the PCI devices that it takes.
const DESCRIPTION: &str = "PMD_INFO_STRING=";

/// Where the driver of Intel's 800 series looks for its DDP package.
const ICE_PACKAGES: [&str; 2] =
    ["lib/firmware/intel/ice/ddp/ice.pkg", "lib/firmware/updates/intel/ice/ddp/ice.pkg"];

/// The library's version, and the folder of its drivers.
#[cfg(feature = "dpdk")]
fn linked() -> Option<(&'static str, Option<&'static str>)> {
    use tickmesh_pmd::dpdk;
    Some((dpdk::version(), dpdk::driver_folder().and_then(|folder| folder.to_str())))
}

#[cfg(not(feature = "dpdk"))]
fn linked() -> Option<(&'static str, Option<&'static str>)> {
    None
}

pub(super) fn examine(host: &Host, device: &DeviceOptions, nic: Option<&Nic>) -> Vec<Finding> {
    let status = Status::lacking(device.names_device());
    let Some((version, folder)) = linked() else {
        let remedy = "build it with tickmesh's `dpdk` feature, which is on by default";
        return vec![Finding::fault("dpdk", status, "this program was built without DPDK", remedy)];
    };
    let mut findings = vec![Finding::ok("dpdk", version)];
    findings.extend(folder.map(|folder| plug_ins(host, folder, device, nic, status)));
    findings
}

fn plug_ins(host: &Host, folder: &str, device: &DeviceOptions, nic: Option<&Nic>, status: Status) -> Finding {
    let mut files = host.list(folder);
    files.dedup_by(|later, earlier| name_of(later) == name_of(earlier));
    let names: Vec<_> = files.iter().map(|file| name_of(file)).collect();
    let install = |name: &str| {
        // The folder is `pmds-23.0`. A package ends in that number, after a hyphen if its name ends in a digit.
        let abi = folder.rsplit('-').next().and_then(|abi| abi.split('.').next()).unwrap_or_default();
        let gap = if name.ends_with(|last: char| last.is_ascii_digit()) { "-" } else { "" };
        format!("sudo apt-get install librte-{}{gap}{abi}", name.replace('_', "-"))
    };
    let virtual_driver = device.vdev.as_deref().and_then(|spec| spec.split(',').next());
    let virtual_driver = virtual_driver
        .filter(|name| !names.iter().any(|driver| name.starts_with(driver)))
        .map(|name| name.trim_end_matches(|last: char| last.is_ascii_digit()));
    let mut needed = ["mempool_ring"].into_iter().chain(nic.map(|_| "bus_pci")).chain(virtual_driver);
    if let Some(name) = needed.find(|name| !names.contains(name)) {
        return Finding::fault("drivers", status, format!("{folder} has no {name}"), install(name));
    }
    let networks = || files.iter().filter(|file| name_of(file).starts_with("net_"));
    let Some(nic) = nic else {
        return Finding::ok("drivers", format!("{} network drivers in {folder}", networks().count()));
    };
    let (vendor, model) = nic.model;
    match networks().find_map(|file| driver_for(host, &format!("{folder}/{file}"), nic.model)) {
        Some(driver) if driver == "net_ice" && !ICE_PACKAGES.iter().any(|file| host.path(file).exists()) => {
            let remedy =
                "install firmware-misc-nonfree or linux-firmware, and unpack ice.pkg if it is compressed";
            Finding::fault(
                "drivers",
                status,
                format!("net_ice cannot start without /{}", ICE_PACKAGES[0]),
                remedy,
            )
        }
        Some(driver) => Finding::ok("drivers", format!("{driver} drives {vendor:04x}:{model:04x}")),
        None => Finding::fault(
            "drivers",
            status,
            format!("no driver in {folder} takes {vendor:04x}:{model:04x}"),
            "install its package from `apt-cache search librte-net`, or use --xdp, which takes any NIC",
        ),
    }
}

/// `net_tap` from `librte_net_tap.so.23`.
fn name_of(file: &str) -> &str {
    file.trim_start_matches("librte_").split('.').next().unwrap_or_default()
}

/// The driver in the library at `path` that takes this PCI model.
fn driver_for(host: &Host, path: &str, (vendor, model): (usize, usize)) -> Option<String> {
    let library = std::fs::read(host.path(path)).ok()?;
    let library = String::from_utf8_lossy(&library);
    let descriptions = library.split(DESCRIPTION).skip(1).filter_map(|rest| rest.split('\0').next());
    descriptions.filter_map(|text| serde_json::from_str::<Value>(text).ok()).find_map(|driver| {
        let takes = driver["pci_ids"].as_array()?.iter().any(|id| id[0] == vendor && id[1] == model);
        driver["name"].as_str().filter(|_| takes).map(str::to_owned)
    })
}
