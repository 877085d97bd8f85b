//! Servers on a switch with a router: both versions of IP at once, gateways, and a mesh on AF_XDP.

use crate::namespace::{Namespace, isolated, run};
use crate::support::{Home, Process, count};

const ON_XDP: &str = "--xdp game0 --mbufs 8191";
const ON_DPDK: &str = "--vdev net_af_packet0,iface=game0 --mbufs 8191";
const HOST_1: [&str; 2] = ["198.18.0.1:40000", "[2001:2::1]:40000"];

/// Makes the switch here. This namespace is the router on it, at 198.18.0.254 and 2001:2::254.
fn switch() {
    run("ip link set lo up; ip link add switch0 address 02:00:00:00:00:fe type bridge mcast_snooping 0; \
         ethtool -K switch0 tx off; ip link set switch0 up; ip address add 198.18.0.254/24 dev switch0; \
         ip address add 2001:2::254/64 dev switch0 nodad");
}

/// Plugs in host `number`, by its `game0`. Its kernel has the host's addresses unless DPDK is to have them.
fn host(number: u8, device: &str) -> Namespace {
    let host = Namespace::new();
    run(&format!(
        "ip link add port{number} type veth peer name game0 address 02:00:00:00:00:0{number} netns {}; \
         ip link set port{number} master switch0 up",
        host.path()
    ));
    host.enter(|| {
        run("ethtool -K game0 tx off; ip link set game0 addrgenmode none; ip link set game0 up");
        if device != ON_DPDK {
            run(&format!(
                "ip address add 198.18.0.{number}/24 dev game0; ip address add 2001:2::{number}/64 dev game0 nodad"
            ));
        }
    });
    host
}

fn serve(home: &Home, host: &Namespace, number: u8, flags: &str) -> Process {
    let listen = format!("--listen 198.18.0.{number}:40000 --listen [2001:2::{number}]:40000");
    host.enter(|| home.serve_with(&format!("{listen} {flags}")).0)
}

fn start_bots(home: &Home, server: &str, players: u64, flags: &str) -> Process {
    let mut bots =
        home.start(&format!("loadgen --server {server} --players {players} --duration 100 --json {flags}"));
    bots.await_line("bots playing");
    bots
}

#[test]
fn players_on_ipv4_and_on_ipv6_share_one_world_on_every_kind_of_port() {
    for device in [ON_XDP, ON_DPDK, ""] {
        isolated(|home| {
            switch();
            let host = host(1, device);
            let server =
                serve(home, &host, 1, &format!("{device} --workers 2 --workload crowd --players 10"));
            let _first = start_bots(home, HOST_1[0], 8, "--workload crowd");
            let second = home.play(HOST_1[1].parse().unwrap(), 8, "--workload crowd --duration 0.5");
            assert!(second["mean_visible"].as_f64().unwrap() > 12.0, "{second}");
            run("ping -c 1 -w 30 198.18.0.1; ping -c 1 -w 30 2001:2::1");
            assert_eq!(count(&server.stop().json(0)["counters"]["joins"]), 16);
        });
    }
}

#[test]
fn addresses_that_do_not_fit_together_are_refused() {
    let home = Home::new();
    home.run("serve --listen 127.0.0.1:0 --listen 127.0.0.2:0").refuses(2, &["--listen", "one for IPv6"]);
    home.run("serve --vdev net_null0 --gateway 2001:2::1").refuses(2, &["--gateway", "version"]);
    home.write("a.toml", "listen = ['127.0.0.1:1', '[::1]:1']\ngateway = '127.0.0.1'");
    let in_force = home.run("config check a.toml").output();
    assert!(
        in_force.contains("listen = [\"127.0.0.1:1\", \"[::1]:1\"]") && in_force.contains("gateway = \"127")
    );
}

#[test]
fn replies_take_the_gateway_when_requests_come_by_a_hop_that_forwards_nothing_back() {
    for device in [ON_XDP, ON_DPDK] {
        isolated(|home| {
            switch();
            let host = host(1, device);
            // Players are at 198.19.0.2 and 2001:2:1::2. They send by `hop0`, to which the switch delivers nothing.
            run("ip link add hop0 arp off type veth peer name port9; ethtool -K hop0 tx off; \
                 ip link set port9 master switch0 up; bridge link set dev port9 learning off flood off; ip link set hop0 up; \
                 ip address add 198.19.0.2/32 dev lo; ip address add 2001:2:1::2/128 dev lo");
            for (server, players) in [("198.18.0.1", "198.19.0.2"), ("2001:2::1", "2001:2:1::2")] {
                run(&format!(
                    "ip neighbour add {server} dev hop0 lladdr 02:00:00:00:00:01; \
                     ip route add {server} dev hop0 src {players} table 7"
                ));
            }
            run("ip -4 rule add ipproto 17 table 7; ip -6 rule add ipproto 17 table 7");
            let server = serve(home, &host, 1, device);
            let unheard = home.run(&format!("loadgen --server {} --players 1 --duration 0.1", HOST_1[0]));
            assert!(unheard.code == Some(1) && count(&server.stop().json(0)["queues"][0]["tx_packets"]) > 0);

            let _server =
                serve(home, &host, 1, &format!("{device} --gateway 198.18.0.254 --gateway 2001:2::254"));
            for address in HOST_1 {
                home.play(address.parse().unwrap(), 5, "--duration 0.3");
            }
        });
    }
}

#[test]
fn a_gateway_that_does_not_answer_is_logged_and_play_goes_on() {
    isolated(|home| {
        switch();
        let host = host(1, ON_DPDK);
        let mut server = serve(home, &host, 1, &format!("{ON_DPDK} --gateway 198.18.0.99"));
        home.play(HOST_1[0].parse().unwrap(), 5, "--duration 0.3");
        server.await_line("--gateway 198.18.0.99 does not answer");
    });
}

#[test]
fn datagrams_that_the_kernels_send_queue_drops_are_counted() {
    isolated(|home| {
        switch();
        let host = host(1, "");
        let mut server = serve(home, &host, 1, "--workload crowd --players 40");
        let _bots = start_bots(home, HOST_1[0], 40, "--workload crowd");
        host.enter(|| run("tc qdisc add dev game0 root tbf rate 8kbit burst 2000 limit 2000"));
        server.await_line("device.host_send_drops rose by");
        assert!(count(&server.stop().json(0)["drops"]["device.host_send_drops"]) > 0);
    });
}

#[cfg(feature = "etcd")]
#[test]
fn two_nodes_on_xdp_find_each_other_and_pass_on_players_who_have_only_ipv6() {
    use crate::etcd::{Etcd, WORLD};

    isolated(|home| {
        switch();
        let (etcd, hosts) =
            (Etcd::start_on("198.18.0.254", home, "http", ""), [1, 2].map(|it| host(it, ON_XDP)));
        let flags = format!("{ON_XDP} --etcd {} {WORLD} --lease 20", etcd.url);
        let (mut first, second) = (serve(home, &hosts[0], 1, &flags), serve(home, &hosts[1], 2, &flags));
        first.await_line("the world is shared among 2");
        run("ip -4 rule add ipproto 17 blackhole");
        let bots = start_bots(home, HOST_1[1], 40, "");
        let first = first.stop().json(0);
        assert_eq!((&first["pmd"], &first["drained"]), (&"af_xdp".into(), &true.into()), "{first}");
        let (bots, second) = (bots.stop().json(0), second.stop().json(0));
        crate::support::assert_verified(&bots, 40);
        assert!(count(&bots["crossings"]) >= 40 && count(&bots["returns"]) == 0, "{bots}");
        assert_eq!(count(&second["entities_restored"]), 0, "{second}");
    });
}
