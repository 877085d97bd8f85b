//! IPv6, VLANs, gateways and announcements, against the kernel's own stack.

use crate::namespace::{isolated, run};
use crate::support::{count, in_use, until};

const MAC: &str = "02:00:00:00:00:01";
const ON_VETH: &str = "--vdev net_af_packet0,iface=dpdk0 --mbufs 8191";

/// A veth whose end `dpdk0` is for DPDK, and whose end `host0` is 198.18.0.2 and 2001:2::2.
fn veth() {
    run(&format!(
        "ip link add dpdk0 address {MAC} arp off type veth peer name host0; ethtool -K host0 tx off; \
         ip link set dpdk0 addrgenmode none; ip address add 198.18.0.2/24 dev host0; \
         ip address add 2001:2::2/64 dev host0 nodad; ip link set host0 up; ip link set dpdk0 up"
    ));
}

#[test]
fn the_kernel_finds_pings_and_plays_with_an_ipv6_server_on_both_queues_of_a_tap() {
    isolated(|home| {
        let flags = "--vdev net_tap0,iface=game0 --mbufs 16383 --workers 2 --players 40";
        let (server, address) = home.serve_with(&format!("{flags} --listen [2001:2::1]:40000"));
        run("ip address add 2001:2::2/64 dev game0 nodad; ip link set game0 up");
        run("ping -c 1 -w 30 -s 1452 2001:2::1");
        home.play(address, 40, "--duration 0.5");
        run("ip address add 2001:2::1/64 dev game0");
        until("the kernel to find our address taken", || {
            run("ip address").contains("dadfailed").then_some(())
        });
        let summary = server.stop().json(0);
        assert_eq!((in_use(&summary, "rx_packets"), &summary["link_up"]), (vec![true, true], &true.into()));
    });
}

#[test]
fn a_starting_server_corrects_its_neighbours_unasked() {
    isolated(|home| {
        veth();
        for (ip, listen) in [("198.18.0.1", "198.18.0.1:40000"), ("2001:2::1", "[2001:2::1]:40000")] {
            run(&format!("ip neighbour replace {ip} dev host0 lladdr 02:00:00:00:00:99 nud stale"));
            let _server = home.serve_with(&format!("{ON_VETH} --listen {listen}"));
            until("the entry to change", || {
                run(&format!("ip neighbour show {ip}")).contains(MAC).then_some(())
            });
        }
    });
}

#[test]
fn a_snooping_switch_learns_where_to_send_solicitations() {
    isolated(|home| {
        veth();
        run(
            "ip link add switch0 type bridge mcast_snooping 1; ip link set host0 master switch0; ip link set switch0 up",
        );
        let _server = home.serve_with(&format!("{ON_VETH} --listen [2001:2::12:3456]:40000"));
        until("our group", || {
            run("bridge mdb show").contains("port host0 grp ff02::1:ff12:3456").then_some(())
        });
    });
}

#[test]
fn dpdk_bots_reach_a_server_on_another_network_through_a_gateway_that_never_spoke_to_them() {
    isolated(|home| {
        veth();
        run("ip link set lo up; ip address add 198.19.0.1/32 dev lo; ip address add 2001:2:1::1/128 dev lo");
        for (listen, route) in [
            ("198.19.0.1:40000", "--source 198.18.0.1:1024 --gateway 198.18.0.2"),
            ("[2001:2:1::1]:40000", "--source [2001:2::1]:1024 --gateway 2001:2::2"),
        ] {
            let (_server, address) = home.serve_with(&format!("--listen {listen} --players 10"));
            home.play(address, 10, &format!("{ON_VETH} {route} --duration 0.3"));
        }
        home.run(&format!("loadgen --server [2001:2:1::1]:40000 {ON_VETH}"))
            .refuses(2, &["--source", "version"]);
    });
}

/// The kernel takes each tag off on the way and DPDK puts it back, so a tag that it could not read would not pass.
#[test]
fn a_server_on_a_vlan_plays_with_bots_on_it_and_counts_untagged_frames() {
    isolated(|home| {
        veth();
        for (listen, source) in
            [("198.18.0.1:40000", "198.18.0.3:1024"), ("[2001:2::1]:40000", "[2001:2::3]:1024")]
        {
            let (server, address) =
                home.serve_with(&format!("{ON_VETH} --vlan 100 --listen {listen} --players 10"));
            std::net::UdpSocket::bind("198.18.0.2:0")
                .unwrap()
                .send_to(b"untagged", "198.18.0.9:40000")
                .unwrap();
            let bots = format!("--vdev net_af_packet0,iface=host0 --mbufs 8191 --vlan 100 --source {source}");
            home.play(address, 10, &format!("{bots} --duration 0.3"));
            assert!(count(&server.stop().json(0)["drops"]["port.wrong_vlan"]) > 0);
        }
        home.run("serve --listen 198.18.0.2:0 --vlan 100").refuses(2, &["--vlan", "--pci"]);
    });
}
