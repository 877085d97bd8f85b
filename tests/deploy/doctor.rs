//! `doctor`, on hosts that lack one thing each.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::Value;

use crate::fake_host::{DEVICE, FakeHost, NIC, pool};
use crate::support::Home;

const FLAGS: &str = "--pci 3B:00.0 --workers 2";

/// A host that lacks nothing for two workers. Its drivers are this machine's.
fn ready_host() -> FakeHost {
    let (host, drivers) = (FakeHost::new(), tickmesh_pmd::dpdk::driver_folder().unwrap().to_str().unwrap());
    host.link(drivers, drivers);
    host.add_device(NIC, "vfio-pci");
    host.write(&pool(1, "free_hugepages"), "128");
    host.write("sys/devices/system/cpu/isolated", "6-7");
    host.write("proc/self/status", "CapEff:\t0\nCpus_allowed_list:\t0-5");
    host.write("proc/self/limits", "Max locked memory  unlimited  unlimited  bytes");
    host
}

/// Every finding that is not in order, as `status check: remedy`.
fn faults(host: &FakeHost, home: &Home, flags: &str) -> Vec<String> {
    let ran = home.run(&format!("doctor --json --root {} {flags}", host.path("").display()));
    let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    let faults = report["findings"].as_array().unwrap().iter().filter(|finding| finding["status"] != "ok");
    let line = |finding: &Value| {
        let [status, check, remedy] = ["status", "check", "remedy"].map(|key| finding[key].as_str().unwrap());
        format!("{status} {check}: {remedy}")
    };
    let faults: Vec<_> = faults.map(line).collect();
    let has_failed = faults.iter().any(|fault| fault.starts_with("fail"));
    assert_eq!((ran.code, &report["ok"]), (Some(has_failed.into()), &(!has_failed).into()));
    faults
}

#[track_caller]
fn assert_only(flags: &str, spoil: impl FnOnce(&FakeHost), expected: &str) {
    let host = ready_host();
    spoil(&host);
    let faults = faults(&host, &Home::new(), flags);
    assert!(matches!(&faults[..], [fault] if fault.starts_with(expected)), "{expected} in {faults:?}");
}

#[test]
fn each_lack_is_found_alone_with_its_remedy() {
    assert_eq!(faults(&ready_host(), &Home::new(), FLAGS), [""; 0]);
    let pages_on_the_other_node = |host: &FakeHost| {
        host.write(&pool(0, "free_hugepages"), "1000");
        host.write(&pool(1, "nr_hugepages"), "300");
        host.write(&pool(1, "free_hugepages"), "100");
    };
    assert_only(
        FLAGS,
        pages_on_the_other_node,
        "fail hugepages: sudo tickmesh-hugepages reserve 328 --node 1",
    );
    assert_only(
        FLAGS,
        |host| host.add_device(NIC, "e1000"),
        "fail binding: sudo tickmesh-nic bind 0000:3b:00.0",
    );
    assert_only(FLAGS, |host| host.remove("sys/class/iommu/dmar0"), "fail iommu: turn on VT-d");
    assert_only(
        FLAGS,
        |host| host.add_device("0000:3b:00.1", "e1000"),
        "fail iommu: sudo tickmesh-nic bind 0000:3b:00.1",
    );
    assert_only(FLAGS, |host| host.write(&format!("{DEVICE}/device"), "0xfffe"), "fail drivers: install");
    assert_only(
        FLAGS,
        |host| host.write("proc/self/limits", "Max locked memory 65536 65536"),
        "fail memlock: ulimit",
    );
    let cpu = |file: &str| format!("sys/devices/system/cpu/{file}");
    assert_only(
        FLAGS,
        |host| host.write(&cpu("isolated"), "7"),
        "warn isolation: boot with `isolcpus=managed_irq,domain,5,7 ",
    );
    assert_only(
        FLAGS,
        |host| host.write(&cpu("cpu6/topology/thread_siblings_list"), "6-7"),
        "warn cores: choose",
    );
    let slow = |host: &FakeHost| {
        (6..8).for_each(|core| host.write(&cpu(&format!("cpu{core}/cpufreq/scaling_governor")), "powersave"))
    };
    assert_only(FLAGS, slow, "warn governor: sudo cpupower --cpu 6,7");
    let quota = |host: &FakeHost| {
        host.write("proc/self/cgroup", "0::/games/one");
        host.write("sys/fs/cgroup/games/one/cpu.max", "max 100000");
        host.write("sys/fs/cgroup/games/cpu.max", "250000 100000");
    };
    assert_only(FLAGS, quota, "warn quota: allow 3 CPUs");
    assert_only(
        &format!("{FLAGS} --cores 2,7"),
        |host| {
            host.write(&cpu("isolated"), "2,7");
            host.write("proc/self/status", "CapEff:\t0\nCpus_allowed_list:\t0-1,3-6");
        },
        "warn numa: --cores 6,7",
    );
}

#[test]
fn what_the_named_device_does_not_need_is_no_failure() {
    let (host, home) = (FakeHost::new(), Home::new());
    host.write("proc/sys/net/core/rmem_max", "212992");
    let checks = |host, flags| {
        faults(host, &home, flags)
            .iter()
            .map(|fault| fault.split(':').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(checks(&host, ""), ["warn drivers", "warn hugepages", "warn memlock", "warn sockets"]);

    let ready = ready_host();
    ready.remove("sys/class/iommu/dmar0");
    assert_eq!(checks(&ready, "--vdev net_nonesuch0"), ["fail drivers", "warn hugepages"]);
    assert_eq!(checks(&ready, "--pci 3b:00.7"), ["fail hugepages", "fail binding"]);
    ready.write("proc/self/net/dev", "  eth0: 0 0");
    ready.write("proc/sys/kernel/osrelease", "6.1.0-9-amd64");
    assert_eq!(checks(&ready, "--xdp eth0"), ["warn hugepages", "fail xdp"]);
    ready.write("proc/self/status", "CapEff:\t000000c000003000\nCpus_allowed_list:\t0-5");
    assert_eq!(checks(&ready, "--xdp eth0"), ["warn hugepages"]);
    assert_eq!(checks(&ready, "--vdev net_tap0"), ["warn hugepages", "fail vdev"]);
    assert_eq!(checks(&ready, "--vdev net_af_packet0,iface=eth9"), ["warn hugepages", "fail vdev"]);
    assert_eq!(checks(&ready, "--vdev net_af_packet0,iface=eth0"), ["warn hugepages"]);
    ready.write("proc/sys/net/core/wmem_max", "212992");
    assert!(checks(&ready, "").contains(&"warn sockets".to_owned()), "the service has no CAP_NET_ADMIN");
}

#[test]
fn a_nic_that_keeps_its_kernel_driver_needs_verbs_two_capabilities_and_no_use_by_the_host() {
    let (host, home) = (ready_host(), Home::new());
    host.add_device(NIC, "mlx5_core");
    host.remove("sys/class/iommu/dmar0");
    host.write("proc/self/net/route", "game0\t00000000");
    host.write(&format!("{DEVICE}/infiniband_verbs/uverbs1/dev"), "231:193");
    for (remedy, file, text) in [
        ("remove the port from the host's network settings", "proc/self/net/route", "eth0\t00000000"),
        ("sudo modprobe -a ib_uverbs mlx5_ib", "dev/infiniband/uverbs1", ""),
        ("mlx5.conf", "proc/self/status", "CapEff:\t3000\nCpus_allowed_list:\t0-5"),
    ] {
        let faults = faults(&host, &home, FLAGS);
        assert!(
            matches!(&faults[..], [it] if it.starts_with("fail binding") && it.contains(remedy)),
            "{faults:?}"
        );
        host.write(file, text);
    }
    assert_eq!(faults(&host, &home, FLAGS), [""; 0]);
}

#[test]
fn workers_take_the_fast_cores_of_the_nics_node() {
    let host = ready_host();
    host.remove("sys/devices/system/cpu/isolated");
    host.write(&format!("{DEVICE}/numa_node"), "0");
    host.write(&pool(0, "free_hugepages"), "128");
    host.write("sys/devices/cpu_atom/cpus", "3,6-7");
    let faults = faults(&host, &Home::new(), FLAGS);
    assert!(matches!(&faults[..], [it] if it.contains("isolcpus=managed_irq,domain,1,2 ")), "{faults:?}");
}

/// This process has every right, and the service lacks one after another.
#[test]
fn with_the_services_settings_the_host_is_judged_for_the_service() {
    let (host, home) = (ready_host(), Home::new());
    let set_mode = |path: &str, mode| {
        std::fs::set_permissions(host.path(path), PermissionsExt::from_mode(mode)).unwrap()
    };
    host.write("proc/self/status", "CapEff:\t1ffffffffff\nCpus_allowed_list:\t0-5");
    host.write("usr/lib/systemd/system/tickmesh.service", include_str!("../../deploy/tickmesh.service"));
    host.write("etc/passwd", "tickmesh:x:900:900::/var/lib/tickmesh:/bin/false");
    host.write("sys/kernel/iommu_groups/12/name", "vfio-noiommu");
    host.write("etc/tickmesh/key", &"1234".repeat(16));
    for (path, mode) in [("dev/vfio/noiommu-12", 0o600), ("srv/world/lock", 0o600)] {
        host.write(path, "");
        set_mode(path, mode);
    }
    set_mode("etc/tickmesh/key", 0o600);
    let settings = "pci = '3b:00.0'\nworkers = 2\nkey_file = '/etc/tickmesh/key'\nstate_dir = '/srv/world'";
    host.write("etc/tickmesh/tickmesh.toml", settings);
    home.write("copy.toml", settings);
    assert_eq!(faults(&host, &home, "--config copy.toml"), [""; 0]);

    let drop_in =
        |name, text| host.write(&format!("etc/systemd/system/tickmesh.service.d/{name}.conf"), text);
    let remedies: [(&str, &dyn Fn()); 5] = [
        ("/usr/share/tickmesh/noiommu.conf", &|| {
            drop_in("a", "AmbientCapabilities=CAP_SYS_RAWIO CAP_SYS_ADMIN")
        }),
        ("--user tickmesh", &|| set_mode("dev/vfio/noiommu-12", 0o666)),
        ("chown tickmesh /etc/tickmesh/key", &|| set_mode("etc/tickmesh/key", 0o644)),
        ("ReadWritePaths=/srv/world", &|| drop_in("b", "[Service]\nReadWritePaths=/srv")),
        ("chown tickmesh", &|| set_mode("srv/world", 0o777)),
    ];
    let flags = format!("--config {}", host.path("etc/tickmesh/tickmesh.toml").display());
    for (remedy, apply) in remedies {
        let faults = faults(&host, &home, &flags);
        assert!(
            faults.first().is_some_and(|it| it.starts_with("fail") && it.contains(remedy)),
            "{remedy}: {faults:?}"
        );
        apply();
    }
    assert_eq!(faults(&host, &home, &flags), [""; 0]);

    host.write("etc/group", &format!("games:x:{}:", host.path("srv").metadata().unwrap().gid()));
    set_mode("srv/world", 0o770);
    drop_in("c", "SupplementaryGroups=games\nStateDirectory=more\nCPUQuota=200%");
    assert_eq!(
        faults(&host, &home, &format!("{flags} --record /var/lib/more/a.tmrec --state-dir /var/lib/more")),
        ["warn quota: allow 3 CPUs, or remove the limit"]
    );
    assert_eq!(faults(&host, &home, &flags).len(), 1);
    assert!(faults(&host, &home, &format!("{flags} --key-file /home/key"))[1].contains("move it under"));
}

#[test]
fn what_would_stop_serve_on_this_host_fails_doctor_too() {
    let home = Home::new();
    home.write("short.key", "1234");
    for flags in [
        "--listen 198.18.0.77:40000",
        "--key-file none.key",
        "--key-file short.key",
        "--cores 900",
        "--vlan 7",
        "--admin 198.18.0.77:40080",
        "--admin 0 --admin-token-file no/token",
        "--record no/a.tmrec",
        "--state-dir short.key",
        "--xdp lo",
    ] {
        let codes =
            ["doctor", "serve --duration 0.1"].map(|command| home.run(&format!("{command} {flags}")).code);
        assert!(!codes.contains(&Some(0)), "{flags}: {codes:?}");
    }
}

#[test]
fn an_e810_needs_its_firmware_file_and_many_queues_need_more_hugepages() {
    let (host, home) = (ready_host(), Home::new());
    host.write(&format!("{DEVICE}/device"), "0x159b");
    assert!(faults(&host, &home, FLAGS)[0].starts_with("fail drivers: install firmware"));
    host.write("lib/firmware/intel/ice/ddp/ice.pkg", "");
    assert_eq!(faults(&host, &home, FLAGS), [""; 0]);
    assert!(faults(&host, &home, "--pci 3b:00.0 --workers 32")[0].starts_with("fail hugepages"));
    assert!(!faults(&host, &home, "--pci 3b:00.0 --workers 32 --queues 8")[0].contains("hugepages"));
}

#[test]
fn the_servers_config_names_the_device_and_a_flag_overrides_it() {
    let (host, home) = (ready_host(), Home::new());
    home.write(
        "a.toml",
        "game = \"arena\"\ntick_hz = 30\npci = \"3b:00.0\"\nmbufs = 500000\nworkers = 2\ncores = [6, 7]",
    );
    assert_eq!(
        faults(&host, &home, "--config a.toml"),
        ["fail hugepages: sudo tickmesh-hugepages reserve 530 --node 1 --persist"]
    );
    assert_eq!(faults(&host, &home, "--config a.toml --mbufs 4095"), [""; 0]);
    home.write("a.toml", "wokers = 2");
    home.run("doctor --config a.toml").refuses(2, &["line 1", "`workers`"]);
    home.run("doctor --root nowhere").refuses(2, &["nowhere"]);
}

#[test]
fn this_machine_can_serve_on_sockets_and_has_dpdk() {
    let report = Home::new().run("doctor").output();
    assert!(report.contains("ok    dpdk       DPDK 2") && report.contains("ok    drivers"), "{report}");
}
