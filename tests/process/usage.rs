//! Each mistake gets one message, which names its cause, and the right exit status.

use crate::support::Home;

#[test]
fn a_wrong_flag_is_wrong_usage() {
    let home = Home::new();
    let mistakes: [(_, &[_]); 12] = [
        ("serve --wrokers 2", &["--wrokers", "--workers"]),
        ("serve --workers 0", &["--workers", "1..=64"]),
        ("serve --tick-hz 500", &["--tick-hz", "20..=240"]),
        ("serve --listen 40000", &["--listen", "HOST:PORT"]),
        ("serve --duration 5s", &["--duration", "number of seconds"]),
        ("serve --workload feild", &["\"feild\"", "field"]),
        ("serve --game chess", &["\"chess\"", "arena"]),
        ("serve --cores 99999", &["core 99999"]),
        ("serve --io socket --vdev net_null0", &["--vdev", "--io dpdk"]),
        ("serve --io dpdk", &["needs a device", "--pci", "--vdev"]),
        ("bench --players 70000", &["--players", "64000"]),
        ("bench --max-players 10", &["--search"]),
    ];
    for (line, words) in mistakes {
        home.run(line).refuses(2, words);
    }
    assert!(!home.path("tickmesh.key").exists());
}

#[cfg(feature = "dpdk")]
#[test]
fn a_missing_driver_or_device_is_named_with_the_remedy() {
    let home = Home::new();
    home.run("serve --vdev net_nul0").refuses(2, &["no driver for `net_nul0`", "librte-net"]);
    home.run("serve --pci ffff:ff:1f.7").refuses(1, &["no PCI device ffff:ff:1f.7", "lspci"]);
    home.run("serve --vdev net_af_packet0,iface=no-such-link").refuses(1, &["`net_af_packet0"]);
    home.run("serve --vdev net_null0 --listen [::1]:4000").refuses(2, &["[::1]:4000", "unicast"]);
}

#[test]
fn a_port_that_another_server_has_is_refused_and_not_shared() {
    let home = Home::new();
    let (_server, address) = home.serve("--workers 2");
    home.run(&format!("serve --workers 2 --listen {address}")).refuses(1, &[&address.to_string(), "in use"]);
}

#[test]
fn a_recording_that_cannot_be_made_is_named() {
    Home::new()
        .run("serve --listen 127.0.0.1:0 --record no/a.tmrec")
        .refuses(1, &["no/a.tmrec", "No such file"]);
}
