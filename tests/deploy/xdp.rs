//! `--xdp` on a veth, with the server's kernel at one end and the players' at the other.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use crate::namespace::{Namespace, isolated, run};
use crate::support::{Home, Process, count, in_use};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));
const V4: &str = "198.18.0.1:40000";

/// Makes `game0` here, with four queues, and returns the namespace of its peer.
fn players() -> Namespace {
    let (players, queues) = (Namespace::new(), "numrxqueues 4 numtxqueues 4");
    run(&format!(
        "ip link add game0 {queues} type veth peer name players0 {queues} netns {}; ip link set game0 up; \
         ip address add 198.18.0.1/24 dev game0; ip address add 198.18.0.3/24 dev game0; \
         ip address add 2001:2::1/64 dev game0 nodad; ip address add 2001:2::3/64 dev game0 nodad",
        players.path()
    ));
    players.enter(|| {
        run("ethtool -K players0 tx off; ip address add 198.18.0.2/24 dev players0; \
             ip address add 2001:2::2/64 dev players0 nodad; ip link set players0 up")
    });
    players
}

fn serve(home: &Home, listen: &str) -> (Process, SocketAddr) {
    home.serve_with(&format!("--xdp game0 --listen {listen} --workers 2 --players 40 --mbufs 8191"))
}

fn is_attached() -> bool {
    run("ip link show game0").contains("xdp")
}

fn sender_to(address: SocketAddr) -> UdpSocket {
    let socket = UdpSocket::bind(if address.is_ipv4() { "198.18.0.2:0" } else { "[2001:2::2]:0" }).unwrap();
    socket.connect(address).unwrap();
    socket
}

#[track_caller]
fn assert_kernel_receives_udp(players: &Namespace, address: SocketAddr, payload: &[u8]) {
    let (socket, mut buffer) = (UdpSocket::bind(address).unwrap(), [0; 4000]);
    socket.set_read_timeout(PATIENCE).unwrap();
    players.enter(|| sender_to(address).send(payload).unwrap());
    assert_eq!(socket.recv(&mut buffer).unwrap(), payload.len());
}

fn only_the_games_port_is_taken(listen: &'static str, neighbour: &'static str) {
    isolated(|home| {
        let players = players();
        let (server, address) = serve(home, listen);
        assert!(is_attached());
        players.enter(|| home.play(address, 40, "--duration 0.5"));

        players.enter(|| run(&format!("ping -c 1 -w 30 {}", address.ip())));
        let (listener, mut greeting) = (TcpListener::bind(address).unwrap(), String::new());
        players.enter(|| TcpStream::connect(address).unwrap().write_all(b"hello").unwrap());
        listener.accept().unwrap().0.read_to_string(&mut greeting).unwrap();
        assert_eq!(greeting, "hello");
        // Its later fragments have our port's number where a UDP header would be.
        let lookalike = 40_000u16.to_be_bytes().repeat(1500);
        for other in
            [(address.ip(), 39_999).into(), (address.ip(), 40_001).into(), neighbour.parse().unwrap()]
        {
            assert_kernel_receives_udp(&players, other, b"x");
            assert_kernel_receives_udp(&players, other, &lookalike);
        }
        players.enter(|| sender_to(address).send(&lookalike).unwrap());
        players.enter(|| run(&format!("ping -c 1 -w 30 {}", address.ip())));

        let summary = server.stop().json(0);
        assert_eq!((&summary["pmd"], count(&summary["counters"]["joins"])), (&"af_xdp".into(), 40));
        assert_eq!(in_use(&summary, "rx_packets"), [true, true], "{summary}");
        assert_eq!(count(&summary["drops"]["device.left_to_kernel"]), 1);
        assert!(!summary["drops"].to_string().contains("port."), "we were given others' frames: {summary}");
        assert!(!is_attached());
    });
}

#[test]
fn the_game_runs_while_ping_tcp_and_other_udp_reach_the_kernel() {
    only_the_games_port_is_taken(V4, "198.18.0.3:40000");
}

#[test]
fn the_same_holds_on_ipv6() {
    only_the_games_port_is_taken("[2001:2::1]:40000", "[2001:2::3]:40000");
}

#[test]
fn kill_9_gives_the_port_back_to_the_kernel_and_a_restart_takes_it_again() {
    isolated(|home| {
        let players = players();
        let (server, address) = serve(home, V4);
        server.signal(libc::SIGKILL);
        server.finish();
        assert!(!is_attached());
        assert_kernel_receives_udp(&players, address, b"x");
        let _server = serve(home, V4);
        players.enter(|| home.play(address, 10, "--duration 0.3"));
    });
}

#[test]
fn a_lost_link_and_a_full_queue_are_logged_and_counted() {
    isolated(|home| {
        let players = players();
        let (mut server, address) = serve(home, V4);
        server.await_line("the link is up");
        players.enter(|| {
            run("ping -c 1 -w 30 198.18.0.1");
            server.signal(libc::SIGSTOP);
            let socket = sender_to(address);
            (0..6_000).for_each(|_| _ = socket.send(b"x").unwrap());
            server.signal(libc::SIGCONT);
            run("ip link set players0 down");
        });
        server.await_line("the link is down");
        assert!(server.await_line("device.missed rose by").contains("add workers"));
        let summary = server.stop().json(0);
        assert!(count(&summary["drops"]["device.missed"]) > 0 && summary["link_up"] == false, "{summary}");
    });
}

#[test]
fn what_stands_in_the_way_is_named_and_a_running_server_is_left_alone() {
    isolated(|home| {
        let players = players();
        let refusal = |flags: &str| home.run(&format!("serve --mbufs 1024 --duration 1 --xdp {flags}"));
        refusal("game9").refuses(1, &["game9", "ip link"]);
        refusal("lo").refuses(1, &["not Ethernet"]);
        refusal("game0 --listen 198.18.0.9:40000").refuses(1, &["cannot listen", "ip address"]);
        refusal("game0 --vlan 7").refuses(2, &["--vlan"]);
        let (_server, address) = serve(home, V4);
        refusal("game0 --listen 198.18.0.1:40000").refuses(1, &["in use"]);
        refusal("game0 --listen 198.18.0.1:40001").refuses(1, &["has one already"]);
        players.enter(|| home.play(address, 10, "--duration 0.3"));
    });
}

#[test]
fn the_server_exits_with_1_when_its_interface_is_removed() {
    isolated(|home| {
        let _players = players();
        let (server, _) = serve(home, V4);
        run("ip link delete game0");
        let ran = server.finish();
        assert!(ran.code == Some(1) && ran.stderr.contains("the device was removed"), "{ran:?}");
    });
}
