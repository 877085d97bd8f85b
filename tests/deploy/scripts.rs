//! deploy/hugepages.sh and deploy/nic.sh on a fake host. scripts/rehearse.sh runs them on a real kernel.

use std::process::Command;

use crate::fake_host::{DEVICE, FakeHost, NIC, pool};
use crate::namespace::{isolated, run};

const AT_BOOT: &str = "etc/tmpfiles.d/tickmesh-hugepages.conf";

/// Runs a script, and checks its exit status and that it has said `words`.
#[track_caller]
fn script(host: &FakeHost, line: &str, code: i32, words: &str) {
    let (name, arguments) = line.split_once(' ').unwrap();
    let mut command = Command::new(format!("{}/deploy/{name}.sh", env!("CARGO_MANIFEST_DIR")));
    let output = command.args(arguments.split(' ')).env("TICKMESH_ROOT", host.path("")).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.code() == Some(code) && said.contains(words), "{line}: {}: {said}", output.status);
}

fn pages(host: &FakeHost) -> [String; 2] {
    [0, 1].map(|node| host.read(&pool(node, "nr_hugepages")))
}

#[test]
fn hugepages_are_reserved_by_node_kept_for_boot_and_put_back_as_they_were() {
    let host = FakeHost::new();
    host.write(&pool(0, "nr_hugepages"), "7");
    script(
        &host,
        "hugepages reserve 512 --persist --mount /mnt/huge --dry-run",
        0,
        "would set node 1 to 512",
    );
    assert!(pages(&host) == ["7", "0"] && ["etc", "var", "mnt"].iter().all(|path| !host.path(path).exists()));

    script(&host, "hugepages reserve 512 --persist", 0, "set node 0 to 512 pages of 2M, from 7");
    script(&host, "hugepages reserve 512 --persist", 0, "node 0 has 512 pages of 2M already");
    script(&host, "hugepages reserve 64 --node 1 --persist", 0, "set node 1 to 64");
    let line = |node, pages| format!("w /{} - - - - {pages}", pool(node, "nr_hugepages"));
    assert_eq!(host.read(AT_BOOT), [line(0, 512), line(1, 64)].join("\n"));
    script(&host, "hugepages status", 0, "node 1: 64 pages of 2M, 0 free, 64 at boot");

    host.write(
        "etc/fstab",
        "/dev/sda1 / ext4 defaults 0 1\ntickmesh-hugepages /mnt/huge hugetlbfs pagesize=2M 0 0",
    );
    script(&host, "hugepages undo --dry-run", 0, "would remove");
    assert_eq!(pages(&host), ["512", "64"]);
    script(&host, "hugepages undo", 0, "back to 7");
    assert!(pages(&host) == ["7", "0"] && !host.path(AT_BOOT).exists());
    assert_eq!(host.read("etc/fstab"), "/dev/sda1 / ext4 defaults 0 1");
    script(&host, "hugepages undo", 0, "nothing to undo");
}

#[test]
fn a_node_that_gives_too_few_pages_leaves_every_node_as_it_was() {
    let host = FakeHost::new();
    host.link(&pool(1, "nr_hugepages"), "/dev/null");
    script(&host, "hugepages reserve 512 --persist", 1, "the kernel gave 0 of 512 pages on node 1");
    assert!(pages(&host)[0] == "0" && !host.path(AT_BOOT).exists());
}

#[test]
fn wrong_arguments_are_refused_by_name() {
    let host = FakeHost::new();
    for (line, code, words) in [
        ("hugepages reserve", 2, "PAGES"),
        ("hugepages reserve 1.5", 2, "'1.5'"),
        ("hugepages reserve 1 --size 4M", 2, "2M or 1G"),
        ("hugepages reserve 1 --node", 2, "needs a value"),
        ("hugepages reserve 1 --mount huge", 2, "absolute"),
        ("hugepages reserve 1 --size 1G", 1, "no 1G pages"),
        ("hugepages reserve 1 --node 0 --node 2", 1, "no NUMA node 2"),
        ("nic bind", 2, "name the NIC"),
        ("nic bind 3b:00.7", 1, "no PCI device or interface '3b:00.7'"),
        ("nic bind game0 --user no-such-user", 1, "no user"),
    ] {
        script(&host, line, code, words);
    }
    assert_eq!(pages(&host), ["0", "0"]);
}

#[test]
fn a_nic_that_the_host_uses_is_not_taken_unless_by_force() {
    isolated(|_| {
        let host = FakeHost::new();
        script(&host, "nic bind game0", 1, "cannot be read");
        run("ip link add game0 type veth peer name other0; ip link set game0 up; ip link set other0 up");
        script(&host, "nic bind game0 --dry-run", 0, "would move 0000:3b:00.0 from e1000 to vfio-pci");
        for address in ["198.18.0.1/24", "2001:2::1/64"] {
            run(&format!("ip address add {address} dev game0"));
            script(&host, "nic bind 3B:00.0", 1, "game0 carries a route");
            script(
                &host,
                "nic status",
                0,
                "8086:100e, e1000 as game0, node 1, IOMMU group 12; game0 carries",
            );
            script(&host, "nic bind game0 --force --dry-run", 0, "would move");
            run(&format!("ip address delete {address} dev game0"));
        }
        host.link(&format!("{DEVICE}/net/game0/upper_bond0"), "../bond0");
        script(&host, "nic bind game0", 1, "game0 carries bond0");
        assert!(!host.path(&format!("{DEVICE}/driver_override")).exists());
    });
}

#[test]
fn a_nic_that_vfio_cannot_have_stays_with_the_kernel() {
    let host = FakeHost::new();
    // No kernel is behind these files, so the driver never changes.
    script(&host, "nic bind game0 --force", 1, "vfio-pci did not take");
    assert_eq!(
        [host.read(&format!("{DEVICE}/driver_override")), host.read("sys/bus/pci/drivers_probe")],
        ["", NIC]
    );
    script(&host, "nic unbind game0", 0, "with e1000 already");
    host.remove(&format!("{DEVICE}/iommu_group"));
    script(&host, "nic bind game0 --force", 1, "intel_iommu=on");
    host.write("etc/systemd/system/tickmesh.service.d/noiommu.conf", "");
    script(&host, "nic bind game0 --force --dry-run", 0, "from e1000 to uio_pci_generic");
    host.add_device(NIC, "mlx5_core");
    script(&host, "nic bind game0 --force", 1, "needs no binding");
    host.add_device(NIC, "vfio-pci");
    script(&host, "nic bind 3b:00.0", 0, "already");
    host.write("sys/kernel/iommu_groups/12/name", "vfio-noiommu");
    script(&host, "nic bind 3b:00.0 --user root --dry-run", 0, "/dev/vfio/noiommu-12 to root");
}
