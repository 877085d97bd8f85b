//! Hugepages, locked memory and socket buffers.

use super::{Account, Finding, Host, Nic, Status};
use crate::server::device::DeviceOptions;

/// What an AF_XDP socket locks.
const XDP_QUEUE_MB: usize = 8;
/// What each socket asks for.
const SOCKET_BUFFER: usize = 16 << 20;

pub(super) fn examine(
    host: &Host,
    account: &Account,
    device: &DeviceOptions,
    workers: usize,
    nic: Option<&Nic>,
) -> Vec<Finding> {
    let (needed_mb, node) = (device.memory_mb(workers), nic.and_then(|nic| nic.node));
    let queues = |name| {
        host.list(&format!("sys/class/net/{name}/queues")).iter().filter(|it| it.starts_with("rx-")).count()
    };
    let locked_mb = device.xdp.as_ref().map_or(needed_mb, |name| XDP_QUEUE_MB * queues(name));
    let mut findings =
        vec![hugepages(host, device, needed_mb, node), locked(account, device, locked_mb as u64)];
    findings.extend((!device.names_device()).then(|| socket_buffers(host)));
    findings
}

/// A NIC's pool is on its own node, so only that node's pages count.
fn hugepages(host: &Host, device: &DeviceOptions, needed_mb: usize, node: Option<usize>) -> Finding {
    let (pools, place, flag) = match node {
        Some(node) => (
            format!("sys/devices/system/node/node{node}/hugepages"),
            format!(" on node {node}"),
            format!(" --node {node}"),
        ),
        None => ("sys/kernel/mm/hugepages".to_owned(), String::new(), String::new()),
    };
    let pages = |pool: &str, file: &str| host.number(&format!("{pools}/{pool}/{file}")).unwrap_or(0);
    let free_kb = |pool: &String| {
        let page_kb: usize = pool.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        let free = pages(pool, "free_hugepages").saturating_sub(pages(pool, "resv_hugepages"));
        Some(page_kb.saturating_mul(free))
    };
    let free_mb: usize = host.list(&pools).iter().filter_map(free_kb).map(|kb| kb / 1024).sum();
    let detail = format!("{free_mb} MB are free{place}, and DPDK takes {needed_mb} MB");
    if free_mb >= needed_mb {
        return Finding::ok("hugepages", detail);
    }
    let total = pages("hugepages-2048kB", "nr_hugepages").saturating_add((needed_mb - free_mb).div_ceil(2));
    let remedy = format!("sudo tickmesh-hugepages reserve {total}{flag} --persist");
    Finding::fault("hugepages", Status::lacking(device.needs_hugepages()), detail, remedy)
}

fn locked(account: &Account, device: &DeviceOptions, needed_mb: u64) -> Finding {
    match account.locked_memory_mb() {
        None => Finding::ok("memlock", format!("{} may lock any amount of memory", account.name())),
        Some(limit_mb) if limit_mb >= needed_mb => {
            Finding::ok("memlock", format!("the limit is {limit_mb} MB"))
        }
        Some(limit_mb) => Finding::fault(
            "memlock",
            Status::lacking(device.pci.is_some() || device.xdp.is_some()),
            format!("the limit is {limit_mb} MB, and a NIC locks {needed_mb} MB"),
            "ulimit -l unlimited, or run it as tickmesh.service, which has no limit",
        ),
    }
}

/// Root could force larger buffers, but the service's user cannot.
fn socket_buffers(host: &Host) -> Finding {
    let limits = ["rmem_max", "wmem_max"].map(|name| host.number(&format!("proc/sys/net/core/{name}")));
    match limits.into_iter().flatten().min() {
        Some(limit) if limit < SOCKET_BUFFER => Finding::fault(
            "sockets",
            Status::Warn,
            format!("the kernel caps socket buffers at {} kB", limit >> 10),
            format!("sudo sysctl net.core.rmem_max={SOCKET_BUFFER} net.core.wmem_max={SOCKET_BUFFER}"),
        ),
        _ => Finding::ok("sockets", format!("socket buffers may have {} MB", SOCKET_BUFFER >> 20)),
    }
}
