//! `net_tap` against the kernel's own stack, in a network namespace that ends with the test.

use std::process::{Command, Stdio};

use tickmesh_pmd::dpdk::{Device, DeviceConfig, DpdkPort};
use tickmesh_pmd::{DropReason, Flow, Port, PortCounters, socket};

use super::{assert_all_free, assert_passes, have_root, is_child, open, rerun, server_config};
use crate::support::{CLIENTS, SERVER, START, collect, drain, echo, ms, send, until};

/// Runs `test` in a child whose only interface is the tap, with the kernel at 198.18.0.2.
fn with_tap(config: DeviceConfig, test: impl FnOnce(&Device, &mut [DpdkPort])) {
    if !is_child() {
        if have_root() {
            let mut unshare = Command::new("unshare");
            unshare.arg("--net").arg(std::env::current_exe().unwrap());
            assert_passes(&mut rerun(unshare));
        }
        return;
    }
    let (device, mut ports) = open("net_tap0,iface=game0", &config).unwrap();
    for command in ["address add 198.18.0.2/24 dev game0", "link set game0 up"] {
        assert!(Command::new("ip").args(command.split(' ')).status().unwrap().success());
    }
    test(&device, &mut ports);
    let pool = device.pool().clone();
    drop((device, ports));
    assert_all_free(&pool);
    assert!(!std::fs::read_to_string("/proc/self/net/dev").unwrap().contains("game0"));
}

fn total(ports: &[DpdkPort]) -> PortCounters {
    ports.iter().map(Port::counters).sum()
}

#[test]
fn the_kernel_resolves_and_pings_a_tap() {
    with_tap(server_config(2), |device, ports| {
        assert_eq!((device.info().driver.as_str(), device.info().queues), ("net_tap", 2));
        let arguments = "-c 3 -i 0.01 -s 1471 -w 20 198.18.0.1".split(' ');
        let mut ping = Command::new("ping").args(arguments).stdout(Stdio::null()).spawn().unwrap();
        until("ping to end", || {
            ports.iter_mut().for_each(|port| echo(port, START));
            ping.try_wait().unwrap().is_some()
        });
        assert!(ping.wait().unwrap().success());
        assert!(total(ports).arp_replies >= 1 && total(ports).ping_replies >= 3);
    });
}

fn kernel_sockets_are_echoed(checksum_offload: bool) {
    with_tap(DeviceConfig { checksum_offload, ..server_config(4) }, |device, ports| {
        assert_eq!(device.info().tx_checksum_offload, checksum_offload);
        let mut bots = socket::connect(SERVER, 64).unwrap();
        let payload = |n: u32| vec![n as u8; 1 + 23 * n as usize];
        (0..64).for_each(|n| send(&mut bots, START, &Flow::to(SERVER, n), &payload(n)));
        bots.flush(START);
        let mut replies = Vec::new();
        until("every reply", || {
            ports.iter_mut().for_each(|port| echo(port, START));
            replies.extend(drain(&mut bots, START));
            replies.len() == 64
        });
        assert!(replies.iter().all(|(flow, bytes)| *bytes == payload(flow.endpoint)));
        assert!(ports.iter().filter(|port| port.counters().rx_packets > 0).count() > 1);
    });
}

#[test]
fn the_kernel_accepts_our_software_checksums() {
    kernel_sockets_are_echoed(false);
}

#[test]
fn the_kernel_accepts_offloaded_checksums() {
    kernel_sockets_are_echoed(true);
}

#[test]
fn bots_on_a_tap_resolve_a_kernel_server_and_reach_it() {
    with_tap(DeviceConfig { endpoints: 10, ..server_config(1) }, |_, ports| {
        let mut server = socket::listen(CLIENTS, 1).unwrap().remove(0);
        ports[0].resolve([198, 18, 0, 2].into(), ms(20_000)).unwrap();
        (0..10).for_each(|endpoint| send(&mut ports[0], START, &Flow::to(CLIENTS, endpoint), b"x"));
        ports[0].flush(START);
        let mut sources: Vec<_> =
            collect(&mut server, 10).iter().map(|(flow, _)| flow.remote.port()).collect();
        sources.sort_unstable();
        assert!(sources.into_iter().eq(40_000..40_010));
    });
}

#[test]
fn the_kernels_fragments_are_counted_drops() {
    with_tap(server_config(1), |_, ports| {
        std::net::UdpSocket::bind(CLIENTS).unwrap().send_to(&[0; 2000], SERVER).unwrap();
        until("both fragments", || {
            echo(&mut ports[0], START);
            total(ports).dropped(DropReason::Fragmented) == 2
        });
        assert_eq!(total(ports).rx_packets, 0);
    });
}

#[test]
fn the_device_counts_what_it_has_no_mbuf_for() {
    with_tap(server_config(1), |device, ports| {
        let hoard: Vec<_> = std::iter::from_fn(|| ports[0].allocate()).collect();
        std::net::UdpSocket::bind(CLIENTS).unwrap().send_to(b"x", SERVER).unwrap();
        until("the count", || drain(&mut ports[0], START).is_empty() && device.counters().no_mbuf > 0);
        drop(hoard);
        assert_eq!(collect(&mut ports[0], 1)[0].1, b"x");
    });
}
