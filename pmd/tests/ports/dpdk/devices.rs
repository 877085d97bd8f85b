//! Devices opened by name.

use tickmesh_pmd::dpdk::{Device, DeviceConfig, DeviceSpec, Error, Rss};
use tickmesh_pmd::{BURST, Flow, Port};
use tickmesh_rss::Steering;

use super::{assert_all_free, eal, open, server_config};
use crate::support::{CLIENTS, SERVER, START, send};

const TO_CLIENT: Flow = Flow { mac: [2; 6], ..Flow::to(CLIENTS, 0) };

#[test]
fn net_null_leaks_no_mbuf_in_either_direction() {
    let (device, mut ports) = open("net_null_leaks", &server_config(2)).unwrap();
    let mut burst = Vec::new();
    for port in &mut ports {
        for _ in 0..1000 {
            assert!(port.receive(START, &mut burst));
            (0..40).for_each(|_| send(port, START, &TO_CLIENT, &[1; 100]));
            port.flush(START);
        }
        let counters = port.counters();
        assert_eq!((counters.total_dropped(), counters.rx_packets), (1000 * BURST as u64, 0));
        assert_eq!((counters.tx_packets, counters.tx_bytes), (40_000, 4_000_000));
    }
    assert_all_free(device.pool());
    assert_eq!(device.counters().tx_errors, 0);
}

#[test]
fn a_device_with_rss_takes_our_key_and_table() {
    let (device, ports) = open("net_null_rss", &server_config(4)).unwrap();
    assert_eq!((device.info().driver.as_str(), device.info().rss), ("net_null", Rss::Programmed));
    assert!(device.link().up);
    let steering = Steering::even(4);
    for source in (1024..1100).map(|port| (CLIENTS.ip(), port).into()) {
        assert_eq!(ports[0].home_worker(&Flow::to(source, 0)), steering.queue(source, SERVER));
    }
}

#[test]
fn workers_beyond_the_devices_queues_still_send_and_closing_empties_the_queues() {
    let (device, mut ports) = open("net_ring_loop", &server_config(20)).unwrap();
    assert_eq!((device.info().queues, ports.len()), (16, 20));
    for port in ports.iter_mut().rev() {
        send(port, START, &TO_CLIENT, b"x");
        port.flush(START);
    }
    assert_eq!(ports.iter().map(|port| port.counters().tx_packets).sum::<u64>(), 20);
    let pool = device.pool().clone();
    drop((device, ports));
    assert_all_free(&pool);
}

#[test]
fn a_device_has_one_owner_until_its_last_port_is_dropped() {
    let reopen = || open("net_null_twice", &server_config(1));
    let (device, ports) = reopen().unwrap();
    drop(device);
    assert_eq!(reopen().unwrap_err(), Error::DeviceInUse("net_null_twice".into()));
    drop(ports);
    assert!(reopen().is_ok());
}

#[test]
fn each_wrong_device_or_setting_gets_its_own_error() {
    let good = server_config(1);
    let error = |vdev, config: DeviceConfig| open(vdev, &config).unwrap_err();
    assert_eq!(error("net_nonesuch0,a=b", good.clone()), Error::UnknownDriver("net_nonesuch0".into()));
    assert!(matches!(error("net_null_args,nonsense=1", good.clone()), Error::Device { step: "attach", .. }));
    let huge = DeviceConfig { pool_mbufs: 1 << 26, ..good.clone() };
    assert!(matches!(error("net_null_memory", huge), Error::OutOfMemory { .. }));
    for config in [
        DeviceConfig { workers: 0, ..good.clone() },
        DeviceConfig { vlan: Some(4095), ..good.clone() },
        DeviceConfig { endpoints: 25_537, ..good.clone() },
        DeviceConfig::server("0.0.0.0:40000".parse().unwrap(), 1),
    ] {
        assert!(matches!(error("net_null_config", config), Error::Config(_)));
    }
    let absent = Device::open(eal(), &DeviceSpec::Pci("ffff:ff:1f.7".into()), &good).unwrap_err();
    assert_eq!(absent, Error::NoSuchPciDevice("ffff:ff:1f.7".into()));
}
